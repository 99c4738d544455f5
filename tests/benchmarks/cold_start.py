"""A first `evidence` against a first `pm.sample_smc`, each in a new process with empty caches.

python -m tests.benchmarks.cold_start
"""

import os
import subprocess
import sys
import tempfile
import time

CASES = ["normal_mean", "regression", "logistic", "hierarchy", "jeffreys_normal"]


def first_call(tool, name):
    import pymc as pm

    import pymc_razor as pmr
    from tests import cases

    model, _ = getattr(cases, name)()
    began = time.perf_counter()
    if tool == "evidence":
        pmr.evidence(model, random_seed=1, progressbar=False)
    else:
        pm.sample_smc(model=model, chains=2, cores=1, random_seed=1, progressbar=False)
    return time.perf_counter() - began


def in_new_process(tool, name):
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-m", __spec__.name, tool, name]
        return float(subprocess.run(command, env=environment, capture_output=True, check=True).stdout.split()[-1])


if __name__ == "__main__":
    if sys.argv[1:]:
        print(first_call(*sys.argv[1:]))
    else:
        print(f"{'model':<18}{'evidence':>10}{'sample_smc':>12}{'ratio':>8}")
        for name in CASES:
            ours, theirs = (in_new_process(tool, name) for tool in ("evidence", "sample_smc"))
            print(f"{name:<18}{ours:>9.1f}s{theirs:>11.1f}s{ours / theirs:>8.2f}", flush=True)

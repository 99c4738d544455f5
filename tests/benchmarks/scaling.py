"""Where the time goes, and how it grows with the rows.

python -m tests.benchmarks.scaling [density] [rows] [imports]
"""

import dataclasses
import multiprocessing
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pymc as pm
from scipy import special

import pymc_razor as pmr
from pymc_razor.model.posterior.building import posterior_of

QUIET = {"random_seed": 1, "progressbar": False}


def logistic(rows):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, 5))
    with pm.Model() as model:
        y = rng.random(rows) < special.expit(design @ rng.normal(0, 0.5, 5))
        pm.Bernoulli("y", logit_p=design @ pm.Normal("beta", 0, 10, shape=5), observed=y)
    return model


def density():
    """The share of SMC's time that is spent in the density of a compiled logistic regression with 500 rows."""
    model, spent = logistic(500), []
    pmr.evidence(model, method="smc", **QUIET)
    view = posterior_of(model).sampling

    def counted(function):
        def call(x):
            began, result = time.process_time(), function(x)
            spent.append(time.process_time() - began)
            return result

        return call

    view.target = dataclasses.replace(
        view.target, value=counted(view.target.value), gradient=counted(view.target.gradient)
    )
    for precision in (0.05, 0.002):
        spent.clear()
        began = time.process_time()
        for seed in range(6):
            pmr.evidence(model, method="smc", precision=precision, random_seed=seed, progressbar=False)
        whole = time.process_time() - began
        print(f"density, precision {precision}: {sum(spent) / whole:.0%} of {whole / 6:.2f} s")


def swap_and_integrate(count):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(count, 5))
    with pm.Model() as model:
        y = design @ rng.normal(size=5) + rng.normal(size=count)
        pm.Normal("y", design @ pm.Uniform("beta", -10, 10, shape=5), pm.Uniform("sigma", 0.1, 10), observed=y)
    began = time.process_time()
    assert pmr.evidence(pmr.jeffreys(model), **QUIET).reliable
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def rows():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        (fewer, _), (more, memory) = pool.map(swap_and_integrate, [10**5, 10**6])
    print(f"rows: {fewer:.1f} s for 1e5 and {more:.1f} s for 1e6, ratio {more / fewer:.1f}, {memory:.2f} GB at most")


def imports():
    code = "from time import process_time as t; a = t(); import pymc; b = t(); import pymc_razor; print(b - a, t() - b)"
    runs = [list(map(float, subprocess.check_output([sys.executable, "-c", code]).split())) for _ in range(7)]
    base, extra = np.median(runs, axis=0)
    print(f"imports: pymc {base:.2f} s, and pymc_razor {extra / base:.1%} more")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["density", "rows", "imports"]:
        globals()[name]()

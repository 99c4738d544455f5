"""The evidence of multilevel models, against the time of their fit and against R's bridgesampling on that fit.

python -m tests.benchmarks.latent

Each tool is timed on a freshly built model, after a first run that warms its caches.
The fit is `pm.sample` with four chains on one core. Then some models are timed at three sizes each.
"""

import logging
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm

import pymc_razor as pmr
from pymc_razor.compat import arviz_groups
from pymc_razor.estimators.integrate import as_rows
from pymc_razor.model.data.draws import draws_of
from pymc_razor.model.posterior.building import posterior_of
from tests import latent_cases as cases
from tests.benchmarks import peers
from tests.benchmarks.speed import timed
from tests.judging import QUIET

CASES = {
    "correlated slopes, 18 groups": partial(cases.slopes, groups=18),
    "the same, centred": partial(cases.slopes, groups=18, centred=True),
    "one way, 200 groups": partial(cases.one_way, groups=200),
    "logistic, 200 groups": partial(cases.logistic_groups, groups=200),
    "volatility, 100 steps": partial(cases.series_of, "volatility", steps=100),
}
# Functions of a seed and a size, with the sizes.
GROWING = {
    "One way": (cases.one_way, (1000, 10_000, 100_000)),
    "Correlated slopes": (cases.slopes, (200, 2000, 20_000)),
    "Memberships": (cases.memberships, (1000, 10_000, 100_000)),
    "Logistic groups": (cases.logistic_groups, (200, 2000, 20_000)),
    "Volatility": (partial(cases.series_of, "volatility"), (100, 1000, 10_000)),
}


def against_the_fit(case):
    model, exact = case()[0], case()[1]()
    pm.sample(10, tune=10, chains=1, model=model, **QUIET)
    pmr.evidence(case()[0], **QUIET)
    idata, fit = timed(pm.sample, model=case()[0], chains=4, cores=1, **QUIET)
    result, seconds = timed(pmr.evidence, case()[0], **QUIET)
    row = {"ours, s": seconds, "our error": result.log_evidence - exact, "fit, s": fit}
    if peers.is_installed("bridgesampling"):
        own = posterior_of(model).own.coordinates
        draws = own.unconstrained(as_rows(draws_of(model, own, arviz_groups(idata))), np.random.default_rng(0))
        value, row["R, s"] = peers.bridgesampling(model, 1, draws)
        row["R's error"] = value - exact
    return row


def at_size(build, size):
    warnings.simplefilter("ignore")
    pmr.evidence(build(0, 30)[0], **QUIET)
    result, seconds = timed(pmr.evidence, build(0, size)[0], **QUIET)
    outcome = f"error {result.error:.3f}" if result.reliable else "flagged"
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, outcome


def main():
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    print(pd.DataFrame({name: against_the_fit(case) for name, case in CASES.items()}).T.round(3).to_string())
    # Each size gets a new process, whose memory is then its own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name, (build, sizes) in GROWING.items():
            for size, (seconds, memory, result) in zip(sizes, pool.map(partial(at_size, build), sizes), strict=True):
                print(f"{name}, {size:,}: {seconds:.1f} s, {memory:.1f} GB, {result}", flush=True)


if __name__ == "__main__":
    main()

"""The evidence of multilevel models, against the time of their fit and against R's bridgesampling on that fit.

python -m tests.benchmarks.latent

Each tool is timed on a freshly built model, after a first run that warms its caches.
The fit is `pm.sample` with four chains on one core.
"""

import logging
import warnings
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


def main():
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    print(pd.DataFrame({name: against_the_fit(case) for name, case in CASES.items()}).T.round(3).to_string())
    for name, (model, exact) in [
        *((f"One way, {groups:,} groups", cases.one_way(groups=groups)) for groups in (1000, 10_000, 100_000)),
        *((f"Volatility, {steps:,} steps", cases.series_of("volatility", steps=steps)) for steps in (1000, 10_000)),
    ]:
        result, seconds = timed(pmr.evidence, model, **QUIET)
        print(f"{name}: {seconds:.1f} s, off by {result.log_evidence - exact():.4f}", flush=True)


if __name__ == "__main__":
    main()

"""`jeffreys` and then `evidence`, against the evidence of the same model under ordinary priors.

python -m tests.benchmarks.jeffreys
"""

import warnings

import numpy as np
import pandas as pd
import pymc as pm

import pymc_razor as pmr
from tests.benchmarks.speed import timed
from tests.judging import QUIET


def coefficients(is_flat, count):
    return pm.Uniform("beta", -2, 2, shape=count) if is_flat else pm.Normal("beta", shape=count)


def negative_binomial(is_flat, rows=800):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(rows), rng.normal(size=(rows, 4))]
    y = rng.negative_binomial(3, 3 / (3 + np.exp(x @ [1, 0.5, -0.3, 0, 0.2])))
    with pm.Model() as model:
        alpha = pm.Uniform("alpha", 0.1, 50) if is_flat else pm.HalfNormal("alpha", 10)
        pm.NegativeBinomial("y", mu=pm.math.exp(x @ coefficients(is_flat, 5)), alpha=alpha, observed=y)
    return model


def truncated(is_flat, rows=400):
    """It has no closed form for its information."""
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(rows), rng.normal(size=(rows, 2))]
    y = pm.draw(pm.TruncatedNormal.dist(x @ [1, 0.5, -0.3], 1, lower=0), random_seed=0)
    with pm.Model() as model:
        sigma = pm.Uniform("sigma", 0.3, 3) if is_flat else pm.HalfNormal("sigma")
        pm.TruncatedNormal("y", x @ coefficients(is_flat, 3), sigma, lower=0, observed=y)
    return model


def proportions(is_flat, count=200):
    with pm.Model() as model:
        p = pm.Uniform("p", shape=count) if is_flat else pm.Beta("p", 0.5, 0.5, shape=count)
        pm.Binomial("y", 20, p, observed=np.random.default_rng(0).integers(1, 20, count))
    return model


CASES = [negative_binomial, truncated, proportions]


def measure(case):
    swapped, swapping = timed(pmr.jeffreys, case(True), random_seed=1)
    result, seconds = timed(pmr.evidence, swapped, **QUIET)
    plain = timed(pmr.evidence, case(False), **QUIET)[1]
    row = {"jeffreys, s": swapping, "evidence, s": seconds, "ordinary, s": plain, "ratio": (swapping + seconds) / plain}
    return row | {"ln Z": result.log_evidence, "error": result.error, "flags": len(result.diagnostics)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    pmr.evidence(pmr.jeffreys(proportions(True, 2)), **QUIET)
    print(pd.DataFrame({case.__name__: measure(case) for case in CASES}).T.round(3).to_string())

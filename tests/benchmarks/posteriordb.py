"""Models of posteriordb (github.com/stan-dev/posteriordb) on their real data, with proper priors.

python -m tests.benchmarks.posteriordb FOLDER [NAME ...]

The folder holds the data as unzipped JSON files. No exact evidence is known, so each is set against a second run by
SMC with another seed.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pymc_razor as pmr
from tests.benchmarks.speed import timed
from tests.judging import QUIET

ORDERED = {"transform": pm.distributions.transforms.ordered}


def eight_schools(y, sigma, **_):
    pm.Normal("y", pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8), sigma, observed=y)


def kidiq(kid_score, mom_hs, mom_iq, **_):
    x = np.c_[np.ones(len(mom_hs)), mom_hs, mom_iq, mom_hs * mom_iq]
    pm.Normal("y", x @ pm.Normal("beta", 0, [100, 50, 2, 2]), pm.HalfCauchy("sigma", 2.5), observed=kid_score)


def radon_mn(county_idx, floor_measure, log_radon, log_uppm, **_):
    county = pm.Normal("county", pm.Normal("mean", 0, 10), pm.HalfNormal("tau"), shape=85)
    mean = county[county_idx - 1] + np.c_[floor_measure, log_uppm] @ pm.Normal("beta", 0, 10, shape=2)
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=log_radon)


def rats_data(rat, x, y, xbar, **_):
    own = pm.Normal("own", pm.Normal("mean", 0, [300, 100]), pm.HalfNormal("tau", [50, 5]), shape=(30, 2))
    pm.Normal("y", own[rat - 1, 0] + own[rat - 1, 1] * (x - xbar), pm.HalfNormal("sigma", 20), observed=y)


def dogs(y, **_):
    beta, shocks = pm.Normal("beta", 0, 100, shape=3), y.cumsum(axis=1) - y
    pm.Bernoulli("y", logit_p=beta[0] + beta[1] * (np.arange(y.shape[1]) - shocks) + beta[2] * shocks, observed=y)


def arK(y, **_):
    rho, first = pm.Normal("rho", 0, 10, shape=6), pm.Normal.dist(shape=5)
    pm.AR("y", rho, pm.HalfCauchy("sigma", 2.5), constant=True, init_dist=first, observed=y)


def garch(y, sigma1, **_):
    mu, floor, shock = pm.Normal("mu", 0, 10), pm.HalfNormal("floor", 5), pm.Uniform("shock")
    series = pm.GARCH11.dist(floor, shock, pm.Uniform("memory", 0, 1 - shock), sigma1, steps=len(y) - 1)
    pm.Potential("y", pm.logp(series, y - mu))


def low_dim_gauss_mix(y, **_):
    mu, sigma = pm.Normal("mu", 0, 2, shape=2, initval=[-1, 1], **ORDERED), pm.HalfNormal("sigma", 2, shape=2)
    pm.NormalMixture("y", pm.Dirichlet("w", [5, 5]), mu, sigma, observed=y)


def hmm_example(y, **_):
    moves = pt.log(pm.Dirichlet("moves", np.ones((2, 2))))
    seen = pm.logp(pm.Normal.dist(pm.Normal("mu", [3, 10])), y[:, None])

    def step(row, last, moves):
        return pt.logsumexp(last[:, None] + moves, axis=0) + row

    forward = pytensor.scan(step, seen[1:], seen[0] - np.log(2), moves, return_updates=False)
    pm.Potential("y", pt.logsumexp(forward[-1]))


def gp_pois_regr(x, k, **_):
    kernel = pm.HalfNormal("size", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 25, 4))
    pm.Poisson("y", pt.exp(pm.gp.Latent(cov_func=kernel).prior("f", x[:, None] * 1.0)), observed=k)


def hudson_lynx_hare(y, y_init, **_):
    """Runge and Kutta's rule, with four steps a year."""

    def slope(z, r):
        return z * pt.stack([r[0] - r[1] * z[1], r[3] * z[0] - r[2]])

    def step(z, r):
        a = slope(z, r)
        b = slope(z + a / 8, r)
        c = slope(z + b / 8, r)
        return z + (a + 2 * b + 2 * c + slope(z + c / 4, r)) / 24

    rates = pm.TruncatedNormal("rates", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
    first = pm.LogNormal("first", np.log(10), 1, shape=2)
    course = pytensor.scan(step, None, first, rates, 4 * len(y), return_updates=False)[3::4]
    median = pt.clip(pt.concatenate([first[None], course]), 1e-9, 1e9)
    pm.LogNormal("y", pt.log(median), pm.LogNormal("sigma", -1, 1, shape=2), observed=np.vstack([y_init, y]))


def irt_2pl(y, **_):
    ability = pm.Normal("ability", shape=y.shape[1])
    slope = pm.LogNormal("slope", 0, 0.5, shape=(len(y), 1))
    pm.Bernoulli("y", logit_p=slope * (ability - pm.Normal("hardness", 0, 2, shape=(len(y), 1))), observed=y)


MODELS = [eight_schools, kidiq, radon_mn, rats_data, dogs, arK, garch, low_dim_gauss_mix, hmm_example]
MODELS += [gp_pois_regr, hudson_lynx_hare, irt_2pl]


def measure(write, folder):
    with pm.Model() as model:
        write(**{key: np.array(v) for key, v in json.loads((folder / f"{write.__name__}.json").read_text()).items()})
    result, seconds = timed(pmr.evidence, model, **QUIET)
    other = pmr.evidence(model, method="smc", random_seed=2, progressbar=False)
    row = {"s": seconds, "ln Z": result.log_evidence, "error": result.error}
    row |= {"SMC less that": other.log_evidence - result.log_evidence, "its error": other.error}
    return row | {"flags": len(result.diagnostics + other.diagnostics)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for write in (write for write in MODELS if write.__name__ in (sys.argv[2:] or [write.__name__])):
        print(write.__name__, pd.Series(measure(write, Path(sys.argv[1]))).round(3).to_dict(), flush=True)

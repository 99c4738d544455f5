"""A swapped model, reparametrised, has the same volume, evidence and series."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from tests.judging import METHODS, QUIET, assert_right, assert_volume

# Each is a map from a parameter to a positive one, and its inverse.
MAPS = {
    "identity": (lambda t: t, lambda x: x),
    "log": (pt.exp, np.log),
    "reciprocal": (lambda t: 1 / t, lambda x: 1 / x),
    "cube": (lambda t: 1e-4 * t**3, lambda x: np.cbrt(1e4 * x)),
}


def positive(name, kind, lower, upper):
    forward, back = MAPS[kind]
    return forward(pm.Uniform(name, *np.sort(back(np.array([lower, upper])))))


@pytest.mark.slow
@pytest.mark.parametrize("kind", MAPS)
@pytest.mark.parametrize("seed", range(2))
def test_a_poisson_rate(seed, kind):
    y = np.random.default_rng(seed).poisson(2.5, 12)
    with pm.Model() as model:
        pm.Poisson("y", positive("t", kind, 0.04, 25.0), observed=y)
    swapped, total, log_volume = pmr.jeffreys(model), y.sum(), np.log(2 * (5 - 0.2))
    assert_volume(pmr.volume(swapped), log_volume)
    exact = special.gammaln(total + 0.5) - (total + 0.5) * np.log(12) - special.gammaln(y + 1).sum() - log_volume
    for method in METHODS:
        result = pmr.evidence(swapped, method=method, **QUIET)
        assert_right(result, exact)
    # Stirling's series for Gamma(total + 1/2) gives the last term.
    terms = {
        "fit": stats.poisson.logpmf(y, y.mean()).sum(),
        "dimension": -np.log(12) / 2,
        "robustness": 0,
        "volume": np.log(2 * np.pi) / 2 - log_volume,
        "curvature": -1 / (24 * total),
    }
    assert result.terms == pytest.approx(terms, abs=5e-5)
    assert sum(result.terms.values()) == pytest.approx(result.log_evidence, abs=1e-10)


@pytest.mark.parametrize("kind", MAPS)
def test_a_normal_mean_and_scale(kind):
    y = np.random.default_rng(3).normal(4, 2, 18)
    with pm.Model() as model:
        pm.Normal("y", pt.sinh(pm.Uniform("m", -5, 5)), positive("s", kind, 0.1, 50.0), observed=y)
    swapped, log_volume = pmr.jeffreys(model), np.log(np.sqrt(2) * 2 * np.sinh(5) * (10 - 0.02))
    assert_volume(pmr.volume(swapped), log_volume)
    result = pmr.evidence(swapped, method="series", **QUIET)
    # The integral is a Gamma(N / 2) times elementary factors, and Stirling's series gives 1 / (6 N).
    assert result.terms["curvature"] == pytest.approx(1 / (6 * 18), abs=1e-4)
    assert result.terms["robustness"] == pytest.approx(0, abs=1e-5)
    integral = special.gammaln(9) - 9 * np.log(9 * y.var()) - 8.5 * np.log(2 * np.pi) - np.log(6)
    assert_right(result, integral - log_volume)


@pytest.mark.slow
def test_a_simplex_and_its_sticks():
    counts = np.array([9, 14, 7])
    exact = stats.dirichlet_multinomial.logpmf(counts, np.full(3, 0.5), 30)
    with pm.Model() as whole:
        pm.Multinomial("y", 30, pm.Dirichlet("p", np.ones(3)), observed=counts)
    with pm.Model() as sticks:
        a, b = pm.Uniform("a"), pt.sigmoid(pm.Flat("b"))
        pm.Multinomial("y", 30, pt.stack([a, (1 - a) * b, (1 - a) * (1 - b)]), observed=counts)
    for model in (whole, sticks):
        result = pmr.evidence(pmr.jeffreys(model, random_seed=1), method="series", **QUIET)
        assert_right(result, exact)
        assert result.terms["curvature"] == pytest.approx(
            -1 / (12 * 30) - (1 / counts).sum() / 24 - 3 / (8 * 30), abs=1e-4
        )


def test_the_count_of_observations_moves_terms_and_not_their_sum():
    with pm.Model() as model:
        pm.Binomial("y", 40, pm.Uniform("p"), observed=13)
    one, forty = (pmr.evidence(pmr.jeffreys(model, n_obs=n), method="series", **QUIET) for n in (1, 40))
    assert (one.terms["dimension"], forty.terms["dimension"]) == pytest.approx((0, -np.log(40) / 2))
    assert one.log_evidence == pytest.approx(forty.log_evidence, abs=1e-6)

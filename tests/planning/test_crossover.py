"""Crossovers against the roots of closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, special, stats

import pymc_razor as pmr
from tests.planning.families import built, coin, coin_razor, fair, linear, linear_razor

pytestmark = pytest.mark.slow


def roots(gap, high=1e7):
    n = np.geomspace(1, high, 1500)
    values = np.array([gap(size) for size in n])
    return np.array([optimize.brentq(gap, n[i], n[i + 1]) for i in np.flatnonzero(values[:-1] * values[1:] < 0)])


def lead_of_fair(*stages):
    return -sum(n * stats.entropy([p, 1 - p], [0.5, 0.5]) for p, n in stages) - coin_razor(*stages)


def assert_found(found, exact, errors=1):
    assert found["complete"] and found["reliable"].all()
    assert len(found) == len(exact)
    assert np.all(np.abs(found.values - exact) <= errors * found["error"].values), (found, exact)
    assert np.all(found["error"] < 0.02 * found)


def steady(p):
    divergence, entropy = stats.entropy([p, 1 - p], [0.5, 0.5]), stats.entropy([p, 1 - p])
    return lambda n: -n * (divergence + entropy) - special.betaln(n * p + 0.5, n * (1 - p) + 0.5) + np.log(np.pi)


@pytest.mark.parametrize(
    "p, log_bf, favours",
    [(0.6, 0, "b"), (0.5, 0, ""), (0.5, np.log(10), "a"), (0.51, np.log(10), "ab"), (0.6, -np.log(10), "b")],
)
def test_a_coin(p, log_bf, favours):
    found = pmr.crossover(fair(), coin(), stats.bernoulli(p), log_bf=log_bf)
    assert_found(found, roots(lambda n: steady(p)(n) - log_bf))
    assert "".join(found["favours"].values) == favours


def test_two_crossings_between_neighbouring_sizes_of_the_first_grid():
    log_bf = -optimize.minimize_scalar(lambda n: -steady(0.55)(n), bounds=(10, 1000)).fun - 0.004
    exact = roots(lambda n: steady(0.55)(n) - log_bf)
    assert 1 < exact[1] / exact[0] < 1.5
    assert_found(pmr.crossover(fair(), coin(), stats.bernoulli(0.55), log_bf=log_bf), exact)


def test_the_search_ends_at_n_max():
    assert_found(pmr.crossover(fair(), coin(), stats.bernoulli(0.6), n_max=130), [])


def test_the_preference_follows_a_truth_that_changes():
    found = pmr.crossover(
        fair(), coin(), [(stats.bernoulli(0.5), 5000), (stats.bernoulli(0.9), 400), (stats.bernoulli(0.5), None)]
    )
    exact = roots(lambda n: lead_of_fair((0.9, np.clip(n - 5000, 0, 400)), (0.5, n - np.clip(n - 5000, 0, 400))))
    assert_found(found, exact)


def test_a_model_without_a_jeffreys_prior_takes_the_unit_of_the_other():
    free = pmr.jeffreys(built(lambda: pm.Binomial("y", 20, pm.Uniform("p"), observed=3)), n_obs=20)
    fixed = built(lambda: pm.Binomial("y", 20, 0.5, observed=3))
    assert_found(pmr.crossover(fixed, free, stats.binom(20, 0.6)), roots(steady(0.6)))


def test_sampled_models():
    x = np.random.default_rng(0).standard_normal((20, 5))
    mean = x @ [1, -1, 0.5, 0.5, 0.2]
    found = pmr.crossover(linear(x[:, :4]), linear(x), stats.norm(mean), n_max=1e4, random_seed=1)
    assert_found(found, roots(lambda n: linear_razor(x[:, :4], mean, n) - linear_razor(x, mean, n), 1e4), errors=4)


def test_equal_razors_are_flagged():
    other = built(lambda: pm.Bernoulli("y", 1 - pm.Beta("q", 0.5, 0.5), observed=[1]))
    with pytest.warns(pmr.ReliabilityWarning, match="unresolved"):
        found = pmr.crossover(coin(), other, stats.bernoulli(0.3), n_max=100)
    assert not found["complete"] and not len(found)

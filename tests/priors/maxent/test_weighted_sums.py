"""Matched priors on sums with unequal weights, which are lumpy or ruled by one entry, and on very long counts."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.priors.maxent import additive, by_counting, unwrapping
from tests.priors.maxent.test_marginals import follows, matched
from tests.priors.maxent.tools import value

pytestmark = pytest.mark.slow

COSTS = np.array([7000, 14000, 21000, 7001, 1, 2, 4, 3, 14000, 6])
BASKETS = np.array(list(itertools.product([0, 1], repeat=len(COSTS))))


def shopping():
    return matched(pm.Bernoulli.dist(0.4, shape=10), lambda x: x @ COSTS, pm.DiscreteUniform.dist(28003, 28012))


def test_a_lumpy_count_has_mass_one_and_its_own_draws():
    model = shopping()
    masses = np.exp(value(pm.logp(model["x"], BASKETS)))
    np.testing.assert_allclose(np.bincount(BASKETS @ COSTS, masses)[28003:28013], 0.1)
    draws = pmr.implied_prior(model, "x", lambda x: x, draws=2000, random_seed=1)
    np.testing.assert_allclose(draws.mean("draw"), masses @ BASKETS, atol=0.04)


def test_draws_favour_no_way_of_giving_change():
    coins = np.array([1, 5, 10, 25, 50, 100])
    model = matched(pm.Binomial.dist(3, 0.25, shape=6), lambda x: x @ coins, pm.DiscreteUniform.dist(200, 203))
    purses = np.array(list(itertools.product(range(4), repeat=6)))
    purses = purses[(purses @ coins >= 200) & (purses @ coins <= 203)]
    masses, totals = stats.binom(3, 0.25).pmf(purses).prod(axis=1), purses @ coins
    masses /= 4 * np.bincount(totals, masses)[totals]
    draws = pmr.implied_prior(model, "x", lambda x: x, draws=8000, random_seed=1)
    errors = np.sqrt((masses @ purses**2 - (masses @ purses) ** 2) / 8000)
    assert np.all(np.abs(draws.mean("draw") - masses @ purses) < 4 * errors)


def test_a_saddlepoint_that_cannot_follow_a_count_gives_way(monkeypatch):
    monkeypatch.setattr(by_counting, "MOST_WORK", 0)
    model = shopping()
    assert model["x"].owner.op.matched.solution.method == "enumeration"
    assert np.exp(value(pm.logp(model["x"], BASKETS))).sum() == pytest.approx(1)


def test_a_count_that_is_too_long_to_convolve():
    model = matched(pm.Binomial.dist(1000, 0.3, shape=300), pt.sum, pm.DiscreteUniform.dist(0, 300_000))
    t = np.array([0, 1, 1023, 1024, 90_000, 250_001, 299_999, 300_000])
    exact = -np.log(300_001) - stats.binom(300_000, 0.3).logpmf(t)
    np.testing.assert_allclose(pmr.log_tilt(model, "x", t[:, None]), exact, atol=1e-4)


def test_a_count_without_end_goes_on_beyond_its_table():
    model = matched(pm.Poisson.dist(2, shape=4), lambda k: 3 - k.sum(), 3 - pm.Poisson.dist(20))
    t = np.array([0, 30, 5000])
    exact = stats.poisson(20).logpmf(t) - stats.poisson(8).logpmf(t)
    np.testing.assert_allclose(pmr.log_tilt(model, "x", 3 - t[:, None]), exact, atol=1e-4)


def test_a_difference_of_counts():
    signs = np.array([1, 1, -1])
    model = matched(pm.Poisson.dist(40, shape=3), lambda k: k @ signs, pm.DiscreteUniform.dist(-50, 50))
    t = np.array([-50, 0, 50])
    exact = -np.log(101) - stats.skellam(80, 40).logpmf(t)
    np.testing.assert_allclose(pmr.log_tilt(model, "x", t[:, None]), exact, atol=1e-4)


@pytest.mark.parametrize("large", [[300], [40, 40]])
def test_draws_given_a_sum_that_a_few_entries_rule(large):
    weights = np.r_[large, np.ones(40)]
    model = matched(pm.Normal.dist(shape=len(weights)), lambda x: x @ weights, pm.Normal.dist(5, 2))
    share = 40 / (weights @ weights)
    rest = stats.norm(5 * share, np.sqrt(40 * (1 - share) + (2 * share) ** 2))
    assert follows(model, lambda x: x[len(large) :].sum(), rest, 1000)
    assert follows(model, lambda x: x @ weights, stats.norm(5, 2))


def test_a_sum_that_is_misread_is_enumerated(monkeypatch):
    monkeypatch.setattr(additive, "_move", lambda node, values, carried: values[0][1:])
    family = pmr.Canonical(lambda s: s[:-1].sum(), pm.Bernoulli.dist([0.1, 0.5, 0.9]))
    assert value(family.means([0.0])) == pytest.approx(0.6)


def test_a_function_of_a_sum_that_is_misread_is_left_to_other_methods(monkeypatch):
    monkeypatch.setattr(unwrapping, "_expand_squares", lambda graphs, x: [graph + 1 for graph in graphs])
    model = matched(pm.Bernoulli.dist(0.5, shape=6), pt.sum, pm.DiscreteUniform.dist(1, 6))
    assert pmr.log_tilt(model, "x", [2]) == pytest.approx(np.log(64 / 6 / special.comb(6, 2)))

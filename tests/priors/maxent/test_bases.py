"""Bases that are easy to misread: rounded, clipped, with a fixed total or with several peaks."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.numerics.exponential_family.space import Space
from pymc_razor.priors.maxent import functions
from pymc_razor.priors.maxent.canonical import family_of
from tests.judging import QUIET
from tests.priors.maxent.tools import die, value

pytestmark = pytest.mark.slow


def test_one_roll_of_a_die():
    rolls = pm.draw(pmr.MaxEnt.dist(die(), means=[2.0]), 200, random_seed=1)
    assert rolls.shape == (200,) and rolls.mean() == pytest.approx(2, abs=0.35)


def test_a_rounded_base_is_summed_as_far_as_its_masses_are_known():
    family = pmr.Canonical(lambda k: k, pt.ceil(pm.Exponential.dist(2)))
    assert value(family.log_partition([1.5])) == pytest.approx(np.log(np.expm1(-2) / np.expm1(-0.5)) + 1.5)
    with pytest.raises(pmr.RazorError, match="beyond the reach"):
        family.log_partition([1.999])


def test_a_clipped_base_is_refused_even_if_its_graph_is_misread(monkeypatch):
    base = pt.clip(pm.Normal.dist(), -1, 2)
    with pytest.raises(pmr.UnsupportedModelError, match="point masses beside"):
        pmr.Canonical(lambda x: x, base)
    monkeypatch.setattr(functions, "_has_atoms", lambda rv: False)
    with pytest.raises(pmr.UnsupportedModelError, match=r"adds up to 0\.8185"):
        pmr.Canonical(lambda x: x, base)


def test_counts_with_a_fixed_total():
    scores, chances = np.array([0, 1, 1, 2, 5, 8, 9]), np.arange(1, 8) / 28
    family = pmr.Canonical(lambda k: k @ scores, pm.Multinomial.dist(12, chances))
    assert value(family.log_partition([-0.4])) == pytest.approx(12 * np.log(chances @ np.exp(-0.4 * scores)))
    assert np.all(pm.draw(pmr.MaxEnt.dist(family, means=[20.0], shape=(50, 7)), random_seed=1).sum(axis=1) == 12)


def normals(weights, means, scales):
    parts = [pm.MvNormal.dist(mean, scale**2 * np.eye(len(mean))) for mean, scale in zip(means, scales, strict=True)]
    return pm.Mixture.dist(weights, parts)


PEAKS = {
    "far": ([0.7, 0.28, 0.02], [[0, 0], [300, -40], [-25, 10]], [1, 2, 0.5]),
    "diagonal": ([0.5, 0.5], [[0, 0], [20, 20]], [1, 1]),
    "spike": ([0.5, 0.5], [[0, 0], [1, 0.5]], [3, 0.003]),
    "three_entries": ([0.4, 0.6], [[-15, 0, 3], [15, 9, 0]], [1, 0.5]),
}


@pytest.mark.parametrize("name", PEAKS)
def test_every_peak_of_a_vector_base_counts(name):
    weights, means, scales = (np.array(part, float) for part in PEAKS[name])
    family = pmr.Canonical(lambda x: x[0] - x[1], normals(weights, means, scales))
    for multiplier in (0.005, -0.3):
        logs = np.log(weights) + multiplier * (means[:, 0] - means[:, 1]) + (multiplier * scales) ** 2
        assert value(family.log_partition([multiplier])) == pytest.approx(special.logsumexp(logs), abs=2e-5)
    draws = pm.draw(pmr.MaxEnt.dist(family, multipliers=[0.0], shape=(1500, means.shape[1])), random_seed=1)
    near = np.linalg.norm(draws - means[1], axis=1) < 5 * scales[1]
    assert near.mean() == pytest.approx(weights[1], abs=0.05)


def test_a_spike_in_each_entry_is_within_the_stated_error():
    """Given their scales a and b, the mean of exp(m x y) over two normals is 1 / sqrt(1 - (m a b)^2)."""
    weights, scales = np.array([0.4, 0.6]), np.array([0.02, 1.5])
    family = pmr.Canonical(lambda x: x[0] * x[1], pm.NormalMixture.dist(weights, [0, 0], scales, shape=2))
    exact = np.log(weights @ (1 - (0.2 * np.outer(scales, scales)) ** 2) ** -0.5 @ weights)
    found = value(family.log_partition([0.2]))
    error = family_of(family).dual.moments(np.array([[0.2]])).error[0]
    assert abs(found - exact) < error < 1e-5
    draws = pm.draw(pmr.MaxEnt.dist(family, multipliers=[0.0], shape=(2000, 2)), random_seed=1)
    assert stats.kstest(draws.ravel(), lambda x: stats.norm.cdf(x[:, None] / scales) @ weights).pvalue > 1e-3


def test_a_peak_that_the_lattices_miss_is_noticed(monkeypatch):
    monkeypatch.setattr(Space, "_is_hidden", lambda self, target, frames, v: np.zeros(len(v), bool))
    with pytest.raises(pmr.UnsupportedModelError, match=r"adds up to 0\.7"):
        pmr.Canonical(lambda x: x[0], normals([0.7, 0.3], [[0, 0], [300, -40]], [1, 1]))


def test_a_multiplier_that_can_only_be_zero():
    family = pmr.Canonical(lambda x: [x, x**2, x**3], pm.Flat.dist())
    np.testing.assert_allclose(value(family.multipliers([1, 5, 13])), [0.25, -0.125, 0], atol=1e-7)
    with pytest.raises(pmr.RazorError, match="No distribution"):
        family.multipliers([1, 5, 14])


def test_pm_sample_moves_vectors_of_counts():
    spins = pmr.Canonical(lambda s: pt.eq(s[1:], s[:-1]).sum(), pm.Bernoulli.dist(0.3, shape=5))
    shares = pmr.Canonical(lambda k: k[0], pm.Multinomial.dist(30, [0.2, 0.3, 0.5]))
    with pm.Model() as model:
        pmr.MaxEnt("s", spins, multipliers=[0.7])
        pmr.MaxEnt("k", shares, multipliers=[np.log(4)])
        pm.Normal("m")
    found = pm.sample(1200, tune=100, chains=1, model=model, compute_convergence_checks=False, **QUIET).posterior
    outcomes = np.array(list(itertools.product([0, 1], repeat=5)))
    logs = stats.bernoulli(0.3).logpmf(outcomes).sum(axis=1) + 0.7 * (np.diff(outcomes) == 0).sum(axis=1)
    assert float(found["s"].mean()) == pytest.approx(special.softmax(logs) @ outcomes.mean(axis=1), abs=0.025)
    counts = found["k"].values[0]
    assert np.all(counts.sum(axis=1) == 30)
    assert (counts[:, 0].mean(), counts[:, 0].std()) == pytest.approx((15, 7.5**0.5), abs=0.7)


@pytest.mark.parametrize("function", [np.ptp, np.median, np.mean, lambda x: pt.sum(x == 1)])
def test_a_function_that_needs_arrays_is_refused_as_a_feature(function):
    with pytest.raises(TypeError, match=r"`features`.*in place of NumPy"):
        pmr.Canonical(function, pm.Bernoulli.dist(0.5, shape=5))


@pytest.mark.parametrize(
    ("statistic", "mean"), [(np.median, 0.5), (np.max, 0.9), (lambda p: pt.log(np.ptp(p)), -1 / 8 - 1 / 9)]
)
def test_a_function_that_needs_arrays_is_called_on_each_draw(statistic, mean):
    with pm.Model() as model:
        pm.Uniform("p", shape=9)
    draws = pmr.implied_prior(model, "p", statistic, draws=1000, random_seed=1)
    assert draws.shape == (1000,) and float(draws.mean()) == pytest.approx(mean, abs=0.02)

"""Priors with a chosen distribution for a statistic, against the exact density of that statistic under the base."""

import functools

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.numerics.exponential_family import flat
from pymc_razor.priors.maxent.accuracy import numerical_error
from tests.judging import QUIET, assert_right
from tests.priors.maxent.tools import value

pytestmark = pytest.mark.slow

LEVELS = np.array([1e-4, 0.01, 0.2, 0.5, 0.8, 0.99, 0.9999])


def matched(base, statistic, target):
    with pm.Model() as model:
        pmr.match_marginal("x", base, statistic, target)
    return model


def follows(model, statistic, exact, draws=500):
    found = pmr.implied_prior(model, "x", statistic, draws=draws, random_seed=1)
    return stats.kstest(found, exact.cdf).pvalue > 1e-3


# The base, the statistic, the target in PyMC and in SciPy, and the statistic's log density under the base.
SUMS = {
    "mean_of_uniforms": (
        pm.Uniform.dist(0, 100, shape=100),
        lambda x: x.mean(),
        pm.LogNormal.dist(2, 0.4),
        stats.lognorm(0.4, scale=np.exp(2)),
        stats.irwinhall(100).logpdf,
    ),
    "log_mean_on_a_flat_base": (
        pm.HalfFlat.dist(shape=30),
        lambda x: pt.log(x.mean()),
        pm.Uniform.dist(-5, 5),
        stats.uniform(-5, 10),
        lambda t: 30 * (t + np.log(30)) - special.gammaln(30),
    ),
    "length": (
        pm.Normal.dist(shape=20),
        pt.linalg.norm,
        pm.HalfNormal.dist(3),
        stats.halfnorm(0, 3),
        stats.chi(20).logpdf,
    ),
    "root_of_a_matrix": (
        pm.Exponential.dist(1, shape=(4, 5)),
        lambda x: x.sum() ** 0.5,
        pm.Gamma.dist(4, 1),
        stats.gamma(4),
        lambda t: stats.gamma(20).logpdf(t**2) + np.log(2 * t),
    ),
}


@functools.cache
def sum_model(name):
    return matched(*SUMS[name][:3])


@pytest.mark.parametrize("name", SUMS)
def test_sums(name):
    _, statistic, _, target, under_base = SUMS[name]
    model, t = sum_model(name), target.ppf(LEVELS)
    np.testing.assert_allclose(pmr.log_tilt(model, "x", t[:, None]), target.logpdf(t) - under_base(t), atol=1e-4)
    assert follows(model, statistic, target)


def test_draws_follow_the_base_given_the_statistic():
    assert follows(sum_model("log_mean_on_a_flat_base"), lambda x: x[3] / x.sum(), stats.beta(1, 29), 2000)


def test_vectors_with_equal_statistics_have_equal_density_relative_to_the_base():
    x, rng = sum_model("length")["x"], np.random.default_rng(0)
    for length in rng.uniform(0.5, 8, 5):
        vectors = length * stats.uniform_direction(20).rvs(2, random_state=rng)
        relative = value(pm.logp(x, vectors)) - stats.norm.logpdf(vectors).sum(axis=1)
        np.testing.assert_allclose(
            relative, stats.halfnorm(0, 3).logpdf(length) - stats.chi(20).logpdf(length), atol=1e-4
        )


def test_two_statistics():
    def statistic(x):
        return [x.mean(), x.std()]

    model = matched(pm.Normal.dist(shape=30), statistic, [pm.Normal.dist(0, 3), pm.LogNormal.dist(0, 0.7)])
    targets = stats.norm(0, 3), stats.lognorm(0.7)
    mean, spread = targets[0].ppf(LEVELS), targets[1].ppf(np.roll(LEVELS, 3))
    exact = targets[0].logpdf(mean) - stats.norm(0, 30**-0.5).logpdf(mean)
    exact += targets[1].logpdf(spread) - stats.chi(29, scale=30**-0.5).logpdf(spread)
    np.testing.assert_allclose(pmr.log_tilt(model, "x", np.c_[mean, spread]), exact, atol=2e-3)
    draws = pmr.implied_prior(model, "x", statistic, draws=300, random_seed=1).values
    assert all(stats.kstest(column, own.cdf).pvalue > 1e-3 for column, own in zip(draws.T, targets, strict=True))


@pytest.mark.parametrize(
    ("base", "statistic", "exact"),
    [
        (pm.Bernoulli.dist(0.1, shape=60), lambda s: s.sum(), stats.binom(60, 0.1)),
        (pm.Normal.dist(shape=30), lambda x: (x > 1).sum(), stats.binom(30, stats.norm.sf(1))),
        (pm.Bernoulli.dist(0.5, shape=12), lambda s: pt.eq(s[1:], s[:-1]).sum(), stats.binom(11, 0.5)),
    ],
)
def test_counts_are_exact(base, statistic, exact):
    values = np.arange(exact.support()[1] + 1)
    model = matched(base, statistic, pm.DiscreteUniform.dist(0, values[-1]))
    found = pmr.log_tilt(model, "x", values[:, None])
    np.testing.assert_allclose(found, -np.log(len(values)) - exact.logpmf(values), atol=1e-7)
    draws = pmr.implied_prior(model, "x", statistic, draws=600, random_seed=1).values.astype(int)
    assert stats.chisquare(np.bincount(draws, minlength=len(values))).pvalue > 1e-3


def test_a_statistic_that_is_sampled():
    model, target = matched(pm.Uniform.dist(shape=3), pt.median, pm.Beta.dist(3, 6)), stats.beta(3, 6)
    t = target.ppf(np.linspace(0.005, 0.995, 200))
    errors = pmr.log_tilt(model, "x", t[:, None]) - target.logpdf(t) + stats.beta(2, 2).logpdf(t)
    stated = model["x"].owner.op.normaliser_error
    assert np.sqrt(np.mean(errors**2)) < 3 * stated < 0.05
    assert np.exp(errors).mean() == pytest.approx(1, abs=3 * stated)
    assert follows(model, pt.median, target, 2000)
    assert follows(model, lambda x: x.min() / pt.median(x), stats.uniform(), 2000)
    with pytest.warns(pmr.ReliabilityWarning, match="extrapolated"):
        pmr.log_tilt(model, "x", [1e-6])
    with cloudpickle.loads(cloudpickle.dumps(model)) as fitted:
        pm.Normal("y", pt.log(fitted["x"]), 0.01, observed=np.linspace(-15, -13, fitted["x"].type.shape[0]))
    with pytest.warns(pmr.ReliabilityWarning, match="extrapolation"):
        pmr.evidence(fitted, **QUIET)


def test_a_jump_that_the_grid_cannot_follow_counts_in_the_error(monkeypatch):
    monkeypatch.setattr(flat, "WORK", 1.5e7)
    base = pm.Mixture.dist([0.5, 0.5], [pm.Uniform.dist(0, 1), pm.Uniform.dist(0, 4)], shape=2)
    with pytest.warns(pmr.ReliabilityWarning, match="found by sampling"):
        model = matched(base, pt.max, pm.Uniform.dist(0.9, 1.1))
    t = np.linspace(0.901, 1.099, 200)
    exact = np.log(5) - np.log(2 * np.where(t < 1, 0.625**2 * t, (0.5 + t / 8) / 8))
    with pytest.warns(pmr.ReliabilityWarning, match="has an error"):
        errors = pmr.log_tilt(model, "x", t[:, None]) - exact
    stated = model["x"].owner.op.normaliser_error
    assert np.sqrt(np.mean(errors**2)) < 2 * stated
    # Draws at the jump bring more error than the target does on average.
    assert numerical_error(ModelGraph(model), {"x": np.array([[0.5, 0.99], [0.5, 1.01]])}) > stated / 2


def test_a_small_part_of_the_target_is_cut_off():
    model = matched(pm.Uniform.dist(shape=30), lambda x: x.mean(), pm.Normal.dist(0.5, 0.1))
    assert pmr.log_tilt(model, "x", [1.01]) == -np.inf
    exact = stats.norm(0.5, 0.1).logpdf(0.1) - stats.irwinhall(30).logpdf(3) - np.log(30)
    assert pmr.log_tilt(model, "x", [0.1]) == pytest.approx(exact, abs=1e-3)


def test_evidence_and_nuts():
    """Given the total, which is a gamma mixture of Poissons, all ways to share it out are equally likely."""
    counts = np.array([3, 5, 1, 0, 9, 4, 2, 7])
    with pm.Model(coords={"site": range(8)}) as model:
        rates = pmr.match_marginal("x", pm.HalfFlat.dist(shape=8), pt.sum, pm.Gamma.dist(2, 0.1), dims="site")
        pm.Poisson("counts", rates, observed=counts)
    exact = stats.nbinom(2, 0.1 / 1.1).logpmf(counts.sum()) - np.log(special.comb(counts.sum() + 7, 7))
    assert_right(pmr.evidence(cloudpickle.loads(cloudpickle.dumps(model)), **QUIET), exact)
    idata = pm.sample(600, tune=300, chains=1, model=model, compute_convergence_checks=False, **QUIET)
    totals = idata.posterior["x"].sum("site").values[0, ::3]
    assert stats.kstest(totals, stats.gamma(2 + counts.sum(), scale=1 / 1.1).cdf).pvalue > 1e-3

"""Priors that push most entries towards zero: Dirichlet probabilities, horseshoes and heavy-tailed effects."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.model.latent import conjugate, rules
from tests.judging import QUIET, assert_right, log_integral

COUNTS = np.array([[9, 0, 3, 0], [2, 0, 7, 3], [12, 0, 0, 0], [5, 0, 1, 6], [0, 0, 0, 0]])


def counted(counts, shapes):
    """The log probability of each row of counts under a Dirichlet, without the multinomial coefficient."""
    whole = special.gammaln(shapes.sum(axis=-1)) - special.gammaln(shapes.sum(axis=-1) + counts.sum(axis=-1))
    return whole + (special.gammaln(shapes + counts) - special.gammaln(shapes)).sum(axis=-1)


def is_exact(result):
    return "Dirichlet given the rest" in result.route[0]


@pytest.mark.parametrize("seed", range(4))
def test_counts_under_any_dirichlet_are_exact_and_so_are_the_draws(seed):
    rng = np.random.default_rng(seed)
    shapes = 10 ** rng.uniform(-2, 2, (rng.integers(3, 6), rng.integers(4, 30)))
    counts = rng.poisson(10 ** rng.uniform(-1, 3, shapes.shape))
    with pm.Model() as model:
        pm.Multinomial("y", counts.sum(axis=1), pm.Dirichlet("p", shapes), observed=counts)
    result = pmr.evidence(model, **QUIET)
    assert result.log_evidence == pytest.approx(stats.dirichlet_multinomial.logpmf(counts, shapes, counts.sum(1)).sum())
    own, draws = shapes + counts, result.idata.posterior["p"].values
    ranks = stats.beta.cdf(draws, own, own.sum(axis=1, keepdims=True) - own)
    assert stats.kstest(ranks[..., own > 0.05].ravel(), "uniform").statistic < 0.02


@pytest.mark.parametrize("method", ["auto", pytest.param("series", marks=pytest.mark.slow)])
def test_categories_in_groups_under_a_free_concentration(method):
    """No group has seen the second category, whose shape is too small to survive the subtraction of one."""
    group, category = (np.repeat(index.ravel(), COUNTS.ravel()) for index in np.indices(COUNTS.shape))
    base = np.array([0.5, 1e-20, 0.3, 0.2])
    with pm.Model() as model:
        p = pm.Dirichlet("p", pm.LogNormal("concentration", 1, 1) * base, shape=COUNTS.shape)
        pm.Categorical("y", p[group], observed=category)
    exact = log_integral(
        lambda u: counted(COUNTS, np.exp(u)[:, None, None] * base).sum(1) + stats.norm.logpdf(u, 1), (-6, 8)
    )
    result = pmr.evidence(model, method=method, **QUIET)
    assert is_exact(result)
    assert_right(result, exact)


@pytest.mark.slow
@pytest.mark.parametrize("misread", [False, True])
def test_probabilities_that_have_another_part_are_sampled(misread, monkeypatch):
    """After the first counts the shapes are all 3, so that two shares together have a mean of one in six."""
    with pm.Model() as model:
        pm.Multinomial("y", 24, p := pm.Dirichlet("p", np.ones(12)), observed=np.full(12, 2))
        pm.Bernoulli("either", p[0] + p[1], observed=1)
    for module in (conjugate, rules) if misread else ():
        monkeypatch.setattr(module, "counted_by", lambda found, _: [term for owner, term in found.terms if not owner])
    result = pmr.evidence(model, **QUIET)
    assert not is_exact(result)
    assert_right(result, stats.dirichlet_multinomial.logpmf(np.full(12, 2), np.ones(12), 24) - np.log(6))


@pytest.mark.slow
def test_a_simplex_with_many_tiny_shares_is_sampled_in_few_steps(all_sampled):
    counts = np.r_[150, 60, 30, 9, 4, 2, 1, 1, np.zeros(32, int)]
    with pm.Model() as model:
        pm.Multinomial("y", counts.sum(), pm.Dirichlet("p", np.full(40, 0.5)), observed=counts)
    exact = stats.dirichlet_multinomial.logpmf(counts, np.full(40, 0.5), counts.sum())
    assert_right(pmr.evidence(model, budget=1_000_000, **QUIET), exact)


@pytest.mark.slow
@pytest.mark.parametrize("is_centred", [False, True])
def test_a_horseshoe_takes_few_steps_in_either_form(is_centred):
    y = np.r_[np.random.default_rng(0).normal(size=22), 5, -6, 4]
    with pm.Model() as model:
        spreads = pm.HalfCauchy("global", 1), pm.HalfCauchy("local", 1, shape=25)
        z = pm.Normal("z", 0, spreads[0] * spreads[1] if is_centred else 1, shape=25)
        pm.Normal("y", z if is_centred else z * spreads[0] * spreads[1], 1, observed=y)
    local = np.arange(-18, 18, 0.1)

    def log_f(u):
        """The logarithm of a half-Cauchy variable has the hyperbolic secant density."""
        fits = stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(u[:, None, None] + local)))
        each = special.logsumexp(fits + stats.hypsecant.logpdf(local), axis=2) + np.log(0.1)
        return each.sum(axis=1) + stats.hypsecant.logpdf(u)

    assert_right(pmr.evidence(model, budget=1_000_000, **QUIET), log_integral(log_f, (-10, 5)))


@pytest.mark.slow
def test_effects_whose_spread_can_be_zero_keep_that_mass(all_sampled):
    y = np.array([0.3, -0.9, 0.1, 1.2])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", shape=4) * (0.5 * pm.Poisson("count", 4)), 1, observed=y)
    counts = np.arange(60)
    fits = stats.norm.logpdf(y, 0, np.hypot(1, counts / 2)[:, None]).sum(axis=1)
    assert_right(pmr.evidence(model, **QUIET), special.logsumexp(fits + stats.poisson.logpmf(counts, 4)))


@pytest.mark.slow
@pytest.mark.parametrize(("tails", "outlier"), [("t", 0), ("t", 3), ("Laplace", 0)])
def test_centred_effects_with_heavy_tails_take_few_steps(tails, outlier):
    """Both priors are normals with a random variance, which is integrated here on a grid of its logarithm."""
    rng = np.random.default_rng(0)
    errors = rng.uniform(0.05, 0.5, 30)
    y = 0.3 + errors * rng.normal(size=30) + outlier * (np.arange(30) == 0)
    with pm.Model() as model:
        mean, spread = pm.Normal("mean"), pm.LogNormal("spread", -3, 2)
        if tails == "t":
            effects, variance = (
                pm.StudentT("effect", nu=3, mu=mean, sigma=spread, shape=30),
                stats.invgamma(1.5, 0, 1.5),
            )
        else:
            effects, variance = pm.Laplace("effect", mean, spread, shape=30), stats.expon(0, 2)
        pm.Normal("y", effects, errors, observed=y)
    variances = np.exp(np.arange(-12, 24, 0.4))

    def log_f(m, u):
        widths = np.sqrt(errors[:, None] ** 2 + np.exp(2 * u)[..., None, None] * variances)
        each = stats.norm.pdf(y[:, None], m[..., None, None], widths) @ (0.4 * variances * variance.pdf(variances))
        return np.log(each).sum(axis=-1) + stats.norm.logpdf(m) + stats.norm.logpdf(u, -3, 2)

    assert_right(pmr.evidence(model, budget=50_000, **QUIET), log_integral(log_f, (0.05, 0.55), (-12, 0), nodes=60))

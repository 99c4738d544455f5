"""Latent layers integrated out, against dense covariances and brute-force sums."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import scan
from scipy import special, stats

import pymc_razor as pmr
from tests.judging import QUIET, assert_right, assert_volume, log_integral

pytestmark = pytest.mark.slow

GROUP, OTHER = np.array([0, 0, 0, 1, 2, 2, 3]), np.array([0, 1, 2, 0, 1, 2, 2])
X = np.linspace(-1, 1, 7)
SAME, SAME_OTHER = GROUP[:, None] == GROUP, OTHER[:, None] == OTHER
POINT = {"mu": 0.4, "tau": 0.9, "other": 1.7, "sigma": 0.6}


def slopes(function, point):
    return [
        (function(**point | {name: value + 1e-6}) - function(**point | {name: value - 1e-6})) / 2e-6
        for name, value in point.items()
    ]


def effect(name, mean, sd, size, centred):
    return pm.Normal(name, mean, sd, shape=size) if centred else mean + sd * pm.Normal(name, shape=size)


def nested(mu, tau, other, centred):
    return effect("b", effect("a", mu, tau, 4, centred)[GROUP], other, 7, centred)


LAYERS = {
    "nested": (nested, lambda tau, other: tau**2 * SAME + other**2 * np.eye(7)),
    "crossed": (
        lambda mu, tau, other, c: effect("a", mu, tau, 4, c)[GROUP] + effect("b", 0, other, 3, c)[OTHER],
        lambda tau, other: tau**2 * SAME + other**2 * SAME_OTHER,
    ),
    "random slopes": (
        lambda mu, tau, other, c: effect("a", mu, tau, 4, c)[GROUP] + effect("b", 0, other, 4, c)[GROUP] * X,
        lambda tau, other: SAME * (tau**2 + other**2 * np.outer(X, X)),
    ),
    "walk and zero sum": (
        lambda mu, tau, other, c: (
            pm.GaussianRandomWalk("a", 0, tau, init_dist=pm.Normal.dist(mu, 1), shape=7)
            + pm.ZeroSumNormal("b", other, shape=3)[OTHER]
        ),
        lambda tau, other: 1 + tau**2 * np.minimum.outer(range(7), range(7)) + other**2 * (SAME_OTHER - 1 / 3),
    ),
}


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_linear_gaussian_layers(name, centred):
    layer, covariance = LAYERS[name]
    with pm.Model() as model:
        mean = layer(pm.Flat("mu"), pm.HalfFlat("tau"), pm.HalfFlat("other"), centred)
        pm.Normal("y", mean, pm.HalfFlat("sigma") * np.exp(X), observed=np.zeros(7))

    def cov(mu, tau, other, sigma):
        return covariance(tau, other) + np.diag(sigma**2 * np.exp(2 * X))

    inverse = np.linalg.inv(cov(**POINT))
    exact = np.array(
        [[np.trace(inverse @ a @ inverse @ b) / 2 for a in slopes(cov, POINT)] for b in slopes(cov, POINT)]
    )
    exact[0, 0] = inverse.sum()
    found = pmr.fisher_information(model)(POINT)
    np.testing.assert_allclose(found, exact, rtol=1e-6, atol=1e-9)


def summed(outcomes, pmf, point):
    """The information in one group, from all its outcomes and a fine grid over its effect."""
    grid = np.linspace(-9, 9, 3001)

    def mass(mu, slope, tau):
        each = pmf(outcomes[..., None], mu + slope * X[: outcomes.shape[1], None] + tau * grid)
        return each.prod(axis=1) @ stats.norm.pdf(grid) * (grid[1] - grid[0])

    changes = np.array(slopes(mass, point))
    return (changes / np.maximum(mass(**point), 1e-300)) @ changes.T


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_random_intercept_under_counts(family, centred):
    point = {"mu": -0.3, "slope": 0.7, "tau": 2.5 if family == "binomial" else 0.5}
    group, x = np.array([0, 0, 1, 1, 2]), X[[0, 1, 0, 1, 0]]
    with pm.Model() as model:
        mu, slope, tau = pm.Flat("mu"), pm.Flat("slope"), pm.HalfFlat("tau")
        eta = effect("a", mu, tau, 3, centred)[group] + slope * x
        if family == "binomial":
            pm.Binomial("y", 6, logit_p=eta, observed=np.zeros(5))
        else:
            pm.Poisson("y", pt.exp(eta), observed=np.zeros(5))

    def pmf(y, eta):
        return (
            stats.binom.pmf(y, 6, 1 / (1 + np.exp(-eta))) if family == "binomial" else stats.poisson.pmf(y, np.exp(eta))
        )

    counts = range(7 if family == "binomial" else 24)
    exact = sum(
        n * summed(np.array(list(itertools.product(counts, repeat=m))), pmf, point) for n, m in [(2, 2), (1, 1)]
    )
    found = pmr.fisher_information(model)(point)
    np.testing.assert_allclose(found, exact, rtol=1e-5)


@pytest.mark.parametrize("form", ["Bernoulli", "named binomial", "exposure"])
def test_a_random_intercept_however_its_link_is_written_and_under_wide_bounds(form):
    point, group = {"mu": -0.3, "slope": 0.7, "tau": 0.5}, np.arange(5)
    with pm.Model() as model:
        mu, slope, tau = pm.Uniform("mu", -50, 50), pm.Flat("slope"), pm.Uniform("tau", 0, 50)
        eta = effect("a", mu, tau, 5, centred=False) + slope * X[0]
        if form == "Bernoulli":
            pm.Bernoulli("y", logit_p=eta[group], observed=group % 2)
        elif form == "named binomial":
            pm.Binomial("y", 3, pm.Deterministic("p", pm.math.invlogit(eta))[group], observed=group % 4)
        else:
            pm.Poisson("y", pm.Deterministic("rate", 3 * pt.exp(eta)[group] / 2), observed=group)

    def pmf(y, eta):
        if form == "exposure":
            return stats.poisson.pmf(y, 1.5 * np.exp(eta))
        return stats.binom.pmf(y, 1 if form == "Bernoulli" else 3, 1 / (1 + np.exp(-eta)))

    exact = 5 * summed(np.arange(30)[:, None], pmf, point)
    np.testing.assert_allclose(pmr.fisher_information(model)(point), exact, rtol=1e-5)


@pytest.mark.parametrize(
    "effects, covariance",
    [
        (
            lambda tau: (tau * pm.ZeroSumNormal("z", shape=(4, 3), n_zerosum_axes=2))[GROUP, OTHER],
            (SAME - 1 / 4) * (SAME_OTHER - 1 / 3),
        ),
        (lambda tau: pt.einsum("ij,j->i", tau * np.eye(4)[GROUP], pm.Normal("z", shape=4)), SAME),
        (lambda tau: pt.linalg.kron(tau * pt.ones((2, 1)), pm.Normal("z", shape=(4, 1)))[GROUP + 4, 0], SAME),
    ],
    ids=["zero sums on two axes", "einsum", "kron"],
)
def test_other_linear_maps_of_the_effects(effects, covariance):
    with pm.Model() as model:
        pm.Normal("y", effects(pm.HalfFlat("tau")), 1, observed=X)
    values = np.linalg.eigvalsh(1.0 * covariance)
    exact = 2 * np.sum((0.8 * values / (1 + 0.8**2 * values)) ** 2)
    assert pmr.fisher_information(model)({"tau": 0.8})[0, 0] == pytest.approx(exact)


def test_the_innovations_of_a_scan_are_not_silently_conditioned_on():
    with pm.Model() as model:
        tau, z = pm.HalfFlat("tau"), pm.Normal("z", shape=7)
        path = scan(lambda e, last, s: last / 2 + s * e, z, np.float64(0), tau, return_updates=False)
        pm.Normal("y", path, 1, observed=X)
    with pytest.raises(pmr.UnsupportedModelError, match=r"latent=\[\] to condition on 'z'"):
        pmr.fisher_information(model)


CONJUGATE = {
    "beta-binomial": (
        lambda a, b: pm.Binomial("y", [5, 12], pm.Beta("p", a, b, shape=2), observed=[1, 2]),
        lambda a, b: pm.BetaBinomial("y", a, b, [5, 12], observed=[1, 2]),
    ),
    "gamma-Poisson": (
        lambda a, b: pm.Poisson("y", pm.Gamma("p", a, b, shape=2) * np.array([1, 3]), observed=[1, 2]),
        lambda a, b: pm.NegativeBinomial("y", mu=a / b * np.array([1, 3]), alpha=a, observed=[1, 2]),
    ),
    "gamma-normal": (
        lambda a, b: pm.Normal("y", 0, pm.Gamma("p", a, b, shape=2) ** -0.5, observed=[1, 2]),
        lambda a, b: pm.StudentT("y", nu=2 * a, sigma=pt.sqrt(b / a), observed=[1, 2]),
    ),
}


@pytest.mark.parametrize("name", CONJUGATE)
def test_one_effect_for_each_observation_against_the_marginal_distribution(name):
    found = []
    for body in CONJUGATE[name]:
        with pm.Model() as model:
            body(pm.HalfFlat("a"), pm.HalfFlat("b"))
        found.append(pmr.fisher_information(model)({"a": 2.5, "b": 1.0}))
    np.testing.assert_allclose(*found, rtol=1e-5)


@pytest.mark.parametrize("centred", [True, False])
def test_a_probit_with_an_effect_for_each_observation(centred):
    point = {"mu": -0.3, "slope": 0.7, "tau": 0.8}
    with pm.Model() as model:
        mu, slope, tau = pm.Flat("mu"), pm.Flat("slope"), pm.HalfFlat("tau")
        pm.Binomial("y", 6, pm.math.invprobit(effect("a", mu, tau, 3, centred) + slope * X[0]), observed=np.zeros(3))
    exact = 3 * summed(np.arange(7)[:, None], lambda y, eta: stats.binom.pmf(y, 6, stats.norm.cdf(eta)), point)
    np.testing.assert_allclose(pmr.fisher_information(model, latent=["a"])(point), exact, rtol=1e-5)


def test_huge_counts_show_the_effects_themselves():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("a", pm.Flat("mu"), pm.HalfFlat("tau"), shape=5)), observed=np.zeros(5))
    found = pmr.fisher_information(model)({"mu": 30.0, "tau": 2.0})
    np.testing.assert_allclose(found, np.diag([5 / 4, 10 / 4]), atol=1e-5)


@pytest.mark.parametrize("centred", [True, False])
def test_the_evidence_of_a_swapped_hierarchy(centred):
    y = np.array([0.3, -1.2, 2.5, 1.9, 0.1, 3.0])
    with pm.Model() as model:
        pm.Normal("y", effect("a", pm.Uniform("mu", -20, 20), pm.Uniform("tau", 0, 20), 6, centred), 1, observed=y)
    swapped = pmr.jeffreys(model)

    def log_root(mu, tau):
        return np.log(np.sqrt(2) * tau) - 1.5 * np.log1p(tau**2)

    def log_joint(mu, tau):
        return log_root(mu, tau) + stats.norm.logpdf(y, mu[..., None], np.hypot(1, tau)[..., None]).sum(axis=-1)

    log_volume = np.log(40 * np.sqrt(2) * (1 - 401**-0.5))
    assert_volume(pmr.volume(swapped), log_volume)
    assert_right(pmr.evidence(swapped, **QUIET), log_integral(log_joint, (-20, 20), (0, 20), nodes=400) - log_volume)


def test_outcomes_give_the_prior_of_one_layer():
    with pm.Model() as model:
        rates = pm.Exponential("rates", pm.Uniform("b", 0.1, 10), shape=4)
        pm.Poisson("y", rates / 2, observed=[[1, 0, 4, 2], [0, 0, 0, 0]])
    with pytest.raises(pmr.UnsupportedModelError, match=r"latent 'rates'.*outcomes=\['rates'\]"):
        pmr.jeffreys(model)
    swapped = pmr.jeffreys(model, outcomes=["rates"])
    assert_volume(pmr.volume(swapped), np.log(np.log(100)))
    exact = log_integral(lambda b: 3 * np.log(b) - 11 * np.log1p(b), (0.1, 10)) - np.log(2**7 * np.log(100))
    assert_right(pmr.evidence(swapped, **QUIET), exact)


def test_a_mean_that_pymc_divides_by_a_spread_is_not_an_effect():
    """With shape a = m^2 / s^2 and rate a / m, a row's information about s is (2 a / s)^2 (trigamma(a) - 1 / a)."""
    with pm.Model() as model:
        pm.Gamma("y", mu=pm.Normal("m", 5, 1, shape=2), sigma=pm.HalfFlat("s"), observed=[4.0, 6.0])
    shapes = np.array([3.0, 6.0]) ** 2 / 4
    exact = (shapes**2 * (special.polygamma(1, shapes) - 1 / shapes)).sum()
    assert pmr.fisher_information(model)({"s": 2.0, "m": [3.0, 6.0]})[0, 0] == pytest.approx(exact)


def test_effects_far_wider_than_the_noise_keep_their_information():
    errors = np.array([0.2, 0.5, 0.4, 1, 0.7])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effect", pm.Flat("mu"), pm.HalfFlat("tau"), shape=5), errors, observed=np.ones(5))

    def diagonal(tau):
        precisions = 1 / (errors**2 + np.asarray(tau)[..., None] ** 2)
        return precisions.sum(axis=-1), 2 * tau**2 * (precisions**2).sum(axis=-1)

    information = pmr.fisher_information(model)
    np.testing.assert_allclose(np.diag(information({"mu": 0.0, "tau": 1e9})), diagonal(1e9), rtol=1e-9)
    exact = log_integral(lambda u: np.log(np.prod(diagonal(np.exp(u)), axis=0)) / 2 + u, (-20, 25), nodes=400)
    assert_volume(pmr.volume(pmr.jeffreys(model, bounds={"mu": (-5, 5)})), exact + np.log(10 / 5))

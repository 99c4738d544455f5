"""ln Z against closed forms, and the properties that every canonical family has."""

import functools
import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import pymc_razor as pmr
from tests.priors.maxent.tools import die, gamma, normal, positive, value

pytestmark = pytest.mark.slow

log, gammaln = np.log, special.gammaln
WIDE = np.exp([-5.0, 0.0, 5.0])
WEIGHTS = np.linspace(1, 2, 50)

# The features, the base, and pairs of multipliers and ln Z.
CLOSED_FORMS = {
    "exponential": (lambda x: 2 * x, pm.HalfFlat.dist(), [([-s], -log(2 * s)) for s in (1e-12, *WIDE, 1e12)]),
    "narrow_and_far": (
        lambda x: [x**2, x],
        pm.Flat.dist(),
        [
            ([-0.5 / s**2, m / s**2], (m / s) ** 2 / 2 + log(2 * np.pi * s**2) / 2)
            for m, s in [(100, WIDE[0]), (-100, WIDE[2]), (1e6, 1e3), (1e-5, 1e-7)]
        ],
    ),
    "normal_base": (
        lambda x: [x, x**2],
        pm.Normal.dist(),
        [([m / s**2, 0.5 - 0.5 / s**2], (m / s) ** 2 / 2 + log(s)) for m, s in [(-3.7, 2.3), (8.4, 2.1), (5, 0.01)]],
    ),
    "singular_at_zero": (
        lambda x: [x, pt.log(x)],
        pm.HalfFlat.dist(),
        [([-b, a - 1], gammaln(a) - a * log(b)) for a, b in [(0.001, 1), (0.1, 1e-4), (1e4, 1), (148, 0.007)]],
    ),
    "singular_at_both_ends": (
        lambda x: [pt.log(x), pt.log1p(-x)],
        pm.Uniform.dist(),
        [([a - 1, b - 1], special.betaln(a, b)) for a, b in [(0.5, 0.5), (0.01, 0.01), (1e3, 0.05), (2, 1e6)]],
    ),
    "kinked": (lambda x: abs(x - 1234.5), pm.Flat.dist(), [([-s], log(2 / s)) for s in WIDE]),
    "step": (lambda x: x > 2.5, pm.Normal.dist(), [([a], np.log1p(stats.norm.sf(2.5) * np.expm1(a))) for a in (-3, 5)]),
    "heavy_tailed": (
        lambda x: pt.log1p(x**2),
        pm.Flat.dist(),
        [([-a], special.betaln(0.5, a - 0.5)) for a in (0.501, 1, 148)],
    ),
    "two_spikes": (
        lambda x: x,
        pm.NormalMixture.dist([0.5, 0.5], [-500, 731], [0.01, 0.01]),
        [([a], np.logaddexp(-500 * a, 731 * a) + a**2 * 5e-5 - log(2)) for a in (0.001, -0.003)],
    ),
    "poisson": (lambda k: k, pm.Poisson.dist(1), [([a], np.expm1(a)) for a in (-5, 1, 5, 12)]),
    "geometric": (lambda k: k, pm.Geometric.dist(0.5), [([log(2) - e], -log(np.expm1(e))) for e in (1e-6, 1, 10)]),
    "periodic_count": (
        lambda k: pt.eq(k % 97, 5),
        pm.DiscreteUniform.dist(1, 97_000),
        [([a], log((96 + np.exp(a)) / 97)) for a in (-3, 2)],
    ),
    "periodic_unbounded_count": (
        lambda k: pt.eq(k % 97, 5),
        pm.Poisson.dist(1e5),
        [([a], log((96 + np.exp(a)) / 97)) for a in (-3, 2)],
    ),
    "one_far_count": (
        lambda k: pt.eq(3 * k, 3 * 5003),
        pm.Poisson.dist(5000),
        [([5], np.log1p(stats.poisson(5000).pmf(5003) * np.expm1(5)))],
    ),
    "spins": (
        lambda s: pt.eq(s[1:], s[:-1]).sum(),
        pm.Bernoulli.dist(0.5, shape=12),
        [([a], 11 * log((1 + np.exp(a)) / 2)) for a in (-2, 0.8)],
    ),
    "multinomial": (lambda k: k[0], pm.Multinomial.dist(10, [0.2, 0.3, 0.5]), [([1], 10 * log(0.8 + 0.2 * np.e))]),
    "pair_of_counts": (
        lambda k: k[0] * k[1],
        pm.Poisson.dist(2, shape=2),
        [([-0.3], log(stats.poisson(2).expect(lambda k: np.exp(2 * np.expm1(-0.3 * k)))))],
    ),
    "additive": (
        lambda x: [x.sum(), (x**2).mean()],
        pm.Flat.dist(shape=500),
        [([1, -250], 250 * (1 + log(2 * np.pi)))],
    ),
    "dot_product": (lambda x: x @ WEIGHTS, pm.HalfFlat.dist(shape=50), [([-1], -log(WEIGHTS).sum())]),
    "correlated": (
        lambda x: [x[0] * x[1], (x**2).sum()],
        pm.Flat.dist(shape=2),
        [([r, -a], log(2 * np.pi) - log(4 * a**2 - r**2) / 2) for r, a in [(1.99, 1), (100, 148)]],
    ),
    "three_entries": (lambda x: x[0] * x[1] + x[2], pm.Normal.dist(shape=3), [([0.5], 0.125 - log(0.75) / 2)]),
    "simplex": (
        pt.log,
        pm.Dirichlet.dist(np.ones(3)),
        [(a - 1, gammaln(a).sum() - gammaln(a.sum()) + log(2)) for a in np.array([[2, 3, 4], [0.3, 0.5, 100]])],
    ),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_the_log_partition_and_the_way_back(name):
    features, base, pairs = CLOSED_FORMS[name]
    family = pmr.Canonical(features, base)
    for multipliers, exact in pairs:
        assert value(family.log_partition(multipliers)) == pytest.approx(exact, rel=1e-12, abs=1e-7)
        np.testing.assert_allclose(value(family.multipliers(family.means(multipliers))), multipliers, rtol=1e-5)


def test_a_kink_between_two_entries():
    family = pmr.Canonical(lambda x: abs(x[0] - x[1]), pm.Normal.dist(shape=2))
    for a in (2.0, -148.0):
        exact = log(2) + a**2 + stats.norm.logcdf(a * np.sqrt(2))
        assert value(family.log_partition([a])) == pytest.approx(exact, abs=1e-4)


def test_an_inaccurate_log_partition_is_flagged():
    family = pmr.Canonical(pt.floor, pm.Exponential.dist(1))
    with pytest.warns(pmr.ReliabilityWarning, match="ln Z has an error"):
        found = value(family.log_partition([0.95]))
    assert found == pytest.approx(log(np.expm1(-1) / np.expm1(-0.05)), abs=1e-2)


# The features, the base, its ends, and a maker of random multipliers.
RANDOM = {
    "bounded": (lambda x: x, pm.Uniform.dist(0, 100), (0, 100), lambda r, n: r.normal(0, 0.5, (n, 1))),
    "gamma": (
        lambda x: [x, pt.log(x)],
        pm.HalfFlat.dist(),
        (0, np.inf),
        lambda r, n: np.c_[-r.lognormal(0, 1, n), r.lognormal(1, 0.5, n) - 1],
    ),
    "four_moments": (
        lambda x: [x, x**2, x**3, x**4],
        pm.Flat.dist(),
        (-30, 30),
        lambda r, n: np.c_[r.normal(0, 1, (n, 3)), -r.lognormal(-0.5, 0.5, n)],
    ),
    "kinked": (
        lambda x: [x, abs(x - 1)],
        pm.Normal.dist(),
        (-30, 30),
        lambda r, n: r.normal(0, 2, (n, 2)),
    ),
    "overdispersed_counts": (
        lambda k: [k, pt.gammaln(k + 1)],
        pm.Poisson.dist(1),
        (0, 5000),
        lambda r, n: np.c_[r.normal(0, 1, n), r.uniform(-2, 0.5, n)],
    ),
}


@functools.cache
def random_family(name):
    return pmr.Canonical(*RANDOM[name][:2])


@pytest.mark.parametrize("name", RANDOM)
def test_means_to_multipliers_and_back_is_the_identity(name):
    family, multipliers = random_family(name), RANDOM[name][3](np.random.default_rng(1), 60)
    means = value(family.means(multipliers))
    solved = value(family.multipliers(means))
    np.testing.assert_allclose(value(family.means(solved)), means, rtol=1e-8, atol=1e-9)
    np.testing.assert_allclose(solved, multipliers, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", RANDOM)
def test_each_density_integrates_to_one_and_has_its_means(name):
    features, base, (lower, upper), random = RANDOM[name]
    family = random_family(name)
    if base.dtype == "int64":
        nodes, weights = np.arange(lower, upper, dtype=float), 1
    else:
        edges = np.r_[0, np.geomspace(1e-14, 1e4, 400)] if np.isinf(upper) else np.linspace(lower, upper, 601)
        t, w = special.roots_legendre(12)
        half = np.diff(edges)[:, None] / 2
        nodes, weights = (edges[:-1, None] + half * (1 + t)).ravel(), (half * w).ravel()
    x = pt.constant(nodes)
    at_nodes = value(pt.atleast_2d(pt.as_tensor(features(x))))
    for multipliers in random(np.random.default_rng(2), 5):
        masses = weights * np.exp(value(pm.logp(pmr.MaxEnt.dist(family, multipliers=multipliers), x)))
        assert masses.sum() == pytest.approx(1, abs=1e-8)
        np.testing.assert_allclose(at_nodes @ masses, value(family.means(multipliers)), rtol=1e-7, atol=1e-8)
        covariance = np.cov(at_nodes, aweights=masses, ddof=0)
        np.testing.assert_allclose(value(family.fisher(multipliers)), np.atleast_2d(covariance), rtol=1e-6, atol=1e-8)


def test_a_density_of_two_entries_integrates_to_one():
    family = pmr.Canonical(lambda x: [x[0] * x[1], x.sum()], pm.Beta.dist(2, 3, shape=2))
    t, w = special.roots_sh_legendre(40)
    grid = np.array(list(itertools.product(t, t)))
    for multipliers in np.random.default_rng(3).normal(0, 4, (3, 2)):
        density = np.exp(value(pm.logp(pmr.MaxEnt.dist(family, multipliers=multipliers), grid)))
        assert np.outer(w, w).ravel() @ density == pytest.approx(1, abs=1e-7)


def test_vectors_with_equal_statistics_have_equal_density_relative_to_the_base():
    rng, base = np.random.default_rng(4), pm.StudentT.dist(4)
    family = pmr.Canonical(lambda x: [x, x**2], base)
    for _ in range(5):
        member = pmr.MaxEnt.dist(family, multipliers=[rng.normal(), -rng.lognormal()])
        a, b = stats.zscore(rng.normal(size=(2, 20)), axis=1) * rng.lognormal() + rng.normal()
        first, second = (value(pm.logp(member, x).sum()) - stats.t(4).logpdf(x).sum() for x in (a, b))
        assert first == pytest.approx(second, abs=1e-9)


@pytest.mark.parametrize(
    ("fast", "general", "means"),
    [
        (positive, lambda x: x + 1 - 1, WIDE[:, None]),
        (normal, lambda x: [x + 1 - 1, x**2], np.c_[[3, -100, 1e5], np.square([3, -100, 1e5]) + WIDE**2]),
    ],
)
def test_closed_forms_agree_with_quadrature(fast, general, means):
    base = pm.HalfFlat.dist() if fast is positive else pm.Flat.dist()
    fast, general = fast(), pmr.Canonical(general, base)
    assert type(fast._family.formulas) is not type(general._family.formulas)
    multipliers = value(fast.multipliers(means))
    np.testing.assert_allclose(value(general.multipliers(means)), multipliers, rtol=1e-7)
    for method in ("log_partition", "means", "fisher"):
        found = [value(getattr(family, method)(multipliers)) for family in (fast, general)]
        np.testing.assert_allclose(*found, rtol=1e-7, atol=1e-9)
    for order in (3, 4):
        found = [family._family.dual.moments(multipliers, order).cumulants[order] for family in (fast, general)]
        scale = np.sqrt(np.einsum("rii->ri", value(fast.fisher(multipliers))))
        unit = np.array([functools.reduce(np.multiply.outer, [row] * order) for row in scale])
        np.testing.assert_allclose(found[0] / unit, found[1] / unit, atol=1e-5)


def test_one_multiplier_at_a_time_matches_the_truncated_exponential():
    """These go through Chebyshev series, and batches do not."""
    family, rng = random_family("bounded"), np.random.default_rng(5)
    for a in rng.choice([-1, 1], 30) * 10 ** rng.uniform(-3, 0.8, 30):
        mean = -100 / np.expm1(-100 * a) - 1 / a
        assert value(family.log_partition([a])) == pytest.approx(log(np.expm1(100 * a) / (100 * a)), abs=1e-8)
        assert value(family.means([a]))[0] == pytest.approx(mean, rel=1e-9)
        assert value(family.multipliers([mean]))[0] == pytest.approx(a, rel=1e-7)


def test_gradients_of_every_method():
    family, shape, rate = gamma(), 3.0, 2.0
    multipliers = pt.constant([-rate, shape - 1]).copy()
    means = np.array([shape / rate, special.digamma(shape) - log(rate)])
    fisher = np.array([[shape / rate**2, 1 / rate], [1 / rate, special.polygamma(1, shape)]])
    np.testing.assert_allclose(value(pt.grad(family.log_partition(multipliers), multipliers)), means, rtol=1e-8)
    np.testing.assert_allclose(value(pt.grad(family.means(multipliers)[1], multipliers)), fisher[1], rtol=1e-8)
    third = value(pt.grad(family.fisher(multipliers)[0, 0], multipliers))
    np.testing.assert_allclose(third, [2 * shape / rate**3, 1 / rate**2], rtol=1e-7)
    given = pt.constant(means).copy()
    np.testing.assert_allclose(value(pt.grad(family.multipliers(given)[0], given)), np.linalg.inv(fisher)[0], rtol=1e-7)


def test_second_derivatives_through_the_solve():
    mean = pt.constant([2.5]).copy()
    slope = pt.grad(pmr.Canonical(lambda k: k, pm.Poisson.dist(1)).multipliers(mean)[0], mean)
    assert value(pt.grad(slope[0], mean))[0] == pytest.approx(-1 / 2.5**2, rel=1e-7)


def test_draws_follow_the_density():
    rng = np.random.default_rng(6)
    draws = pmr.MaxEnt.dist(gamma(), multipliers=[[-2, -0.9], [-1e-3, 500]], shape=(4000, 2)).owner
    x = draws.op.rng_fn(rng, value(draws.inputs[2]), (4000, 2))
    assert stats.kstest(x[:, 0], stats.gamma(0.1, scale=0.5).cdf).pvalue > 1e-3
    assert stats.kstest(x[:, 1], stats.gamma(501, scale=1e3).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "statistic", "exact"),
    [
        ("poisson", lambda k: k, stats.poisson(np.exp(-5))),
        ("geometric", lambda k: k, stats.geom(-np.expm1(-1e-6))),
        ("spins", lambda s: pt.eq(s[1:], s[:-1]).sum(), stats.binom(11, special.expit(-2))),
        ("dot_product", lambda x: x[-1], stats.expon(scale=0.5)),
        ("correlated", lambda x: x[0] + x[1], stats.norm(0, np.sqrt(200))),
        ("simplex", lambda x: x[0], stats.beta(2, 7)),
    ],
)
def test_draws_from_each_kind_of_base(name, statistic, exact):
    features, base, pairs = CLOSED_FORMS[name]
    with pm.Model() as model:
        pmr.MaxEnt("x", pmr.Canonical(features, base), multipliers=pairs[0][0])
    draws = pmr.implied_prior(model, "x", statistic, random_seed=1).values
    points = exact.ppf([0.05, 0.3, 0.5, 0.7, 0.95])
    np.testing.assert_allclose(np.mean(draws[:, None] <= points, axis=0), exact.cdf(points), atol=2 / np.sqrt(4000))


def test_jaynes_die():
    """Jaynes' Brandeis problem, against a root of its polynomial."""
    faces = np.arange(1, 7)
    roots = np.roots((faces - 4.5)[::-1])
    ratio = roots[np.isreal(roots) & (roots.real > 0)].real
    found = np.exp(pm.logp(pmr.MaxEnt.dist(die(), means=[4.5]), np.arange(8)).eval())
    np.testing.assert_allclose(found, np.r_[0, ratio**faces / np.sum(ratio**faces), 0], atol=1e-9)


def test_a_family_without_a_name():
    family, multipliers = pmr.Canonical(lambda x: [x, x**2, x**4], pm.Flat.dist()), [0.3, 2.0, -0.5]
    z = integrate.quad(lambda x: np.exp(np.dot(multipliers, [x, x**2, x**4])), -8, 8)[0]
    assert value(family.log_partition(multipliers)) == pytest.approx(log(z), abs=1e-8)

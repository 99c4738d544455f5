"""Each distribution's information against scores that are simulated, or summed, from PyMC's own `logp`."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.shape_utils import change_dist_size
from scipy import integrate, special, stats

import pymc_razor as pmr
from pymc_razor.information import likelihoods
from tests.distributions import UNIVARIATE

pytestmark = pytest.mark.slow

PLAIN = pytensor.compile.Mode("py", "merge")
WITHOUT_INFORMATION = {"Uniform", "DiscreteUniform", "HyperGeometric"}
CLOSED = ["Normal", "Gamma", "InverseGamma", "Beta", "Weibull", "StudentT", "NegativeBinomial", "Geometric"]
CLOSED += ["Gumbel", "Laplace", "Logistic", "Cauchy", "ZeroInflatedNegativeBinomial", "HurdlePoisson", "HurdleGamma"]

CENSORED = {
    f"{base.__name__} censored to {limits}": (
        lambda a, b, base=base, limits=limits: pm.Censored.dist(base.dist(a, b), *limits),
        {"a": 1.3, "b": 0.8},
    )
    for base, limits in [
        (pm.Normal, (0.5, 2.0)),
        (pm.Normal, (4.0, None)),
        (pm.LogNormal, (None, 2.0)),
        (pm.Weibull, (None, 0.3)),
        (pm.Weibull, (None, 9.0)),
    ]
}


def at(make, point):
    return make(**{name: pt.constant(np.float64(value)) for name, value in point.items()})


def information(make, point, y):
    with pm.Model() as model:
        dist = make(**{name: pm.Flat(name, initval=value) for name, value in point.items()})
        model.register_rv(change_dist_size(dist, len(y)), "y", observed=y)
    return pmr.fisher_information(model)(point) / len(y)


def scores(make, point, y):
    def logp(name, step):
        return pm.logp(at(make, point | {name: point[name] + step}), y).eval(mode=PLAIN)

    steps = {name: 1e-5 * (1 if name == "mu" else abs(value)) for name, value in point.items()}
    return np.array([(logp(name, h) - logp(name, -h)) / (2 * h) for name, h in steps.items()])


def assert_agrees_with_draws(found, s):
    products = s[:, None] * s
    noise = products.std(axis=-1) / np.sqrt(s.shape[1]) + 1e-6 * np.sqrt(np.outer(np.diag(found), np.diag(found)))
    assert np.all(np.abs(products.mean(axis=-1) - found) < 4.5 * noise)


@pytest.mark.parametrize("name", sorted(set(UNIVARIATE) - WITHOUT_INFORMATION))
def test_against_simulated_scores(name):
    make, point = UNIVARIATE[name]
    y = pm.draw(change_dist_size(at(make, point), 5000), random_seed=1, mode="FAST_COMPILE")
    assert_agrees_with_draws(information(make, point, y[:3]), scores(make, point, y))


@pytest.mark.parametrize("name", [*CLOSED, *CENSORED])
def test_a_closed_form_equals_the_general_rule(name, monkeypatch):
    make, point = (UNIVARIATE | CENSORED)[name]
    y = pm.draw(change_dist_size(at(make, point), 2), random_seed=1, mode="FAST_COMPILE")
    closed = information(make, point, y)
    monkeypatch.setattr(likelihoods, "_closed_terms", lambda *_: None)
    size = np.sqrt(np.outer(np.diag(closed), np.diag(closed)))
    np.testing.assert_allclose(information(make, point, y) / size, closed / size, atol=1e-6)


@pytest.mark.parametrize(
    "make, rate, outcomes",
    [
        (lambda a: pm.Censored.dist(pm.Poisson.dist(a), None, 4), 3.0, np.arange(5)),
        (lambda a: pm.Censored.dist(pm.Poisson.dist(a), 2, 120), 100.0, np.arange(2, 121)),
        (lambda a: pm.Truncated.dist(pm.Poisson.dist(a), lower=1), 300.0, np.arange(100, 600)),
        (lambda a: pm.Truncated.dist(pm.Geometric.dist(a), lower=3), 0.01, np.arange(3, 4000)),
    ],
)
def test_counts_against_a_plain_sum(make, rate, outcomes):
    mass = np.exp(pm.logp(at(make, {"a": rate}), outcomes).eval(mode=PLAIN))
    exact = mass @ scores(make, {"a": rate}, outcomes)[0] ** 2
    assert information(make, {"a": rate}, outcomes[:1])[0, 0] == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("nu", [1.5, 59.0, 61.0, 300.0])
def test_students_degrees_of_freedom(nu):
    def squared_score(y):
        level = special.psi((nu + 1) / 2) - special.psi(nu / 2) - 1 / nu
        return (level - np.log1p(y**2 / nu) + (nu + 1) * y**2 / (nu * (nu + y**2))) ** 2 / 4 * stats.t.pdf(y, nu)

    exact = integrate.quad(squared_score, -np.inf, np.inf, epsabs=0, epsrel=1e-9)[0]
    assert information(pm.StudentT.dist, {"nu": nu}, np.zeros(1))[0, 0] == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_custom_density_with_kinks_away_from_its_mode(scale):
    """Huber's density, whose information about its location is P(|z| < 1) / scale^2."""
    normaliser = np.sqrt(2 * np.pi) * (2 * stats.norm.cdf(1) - 1) + 2 * np.exp(-0.5)

    def logp(y, mu):
        z = pt.abs(y - mu) / scale
        return -pt.switch(z < 1, z**2 / 2, z - 0.5) - np.log(normaliser * scale)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Flat("mu"), logp=logp, observed=[0.0])
    exact = np.sqrt(2 * np.pi) * (2 * stats.norm.cdf(1) - 1) / normaliser / scale**2
    assert pmr.fisher_information(model)({"mu": 37 * scale})[0, 0] == pytest.approx(exact, rel=1e-6)


def test_a_custom_density_that_does_not_state_its_support():
    with pm.Model() as model:
        pm.CustomDist("y", pm.HalfFlat("rate"), logp=lambda y, r: pt.log(r) - r * y, observed=[0.4, 2.0])
    assert pmr.fisher_information(model)({"rate": 3.0})[0, 0] == pytest.approx(2 / 9)


@pytest.mark.parametrize("lifetime", [pm.Exponential.dist, lambda rate: pm.Gamma.dist(1, rate)])
def test_parameters_that_differ_from_row_to_row(lifetime):
    x, limit = np.array([0.0, 1.0, 2.0]), np.array([1.0, np.inf, 0.2])
    with pm.Model() as model:
        pm.Censored("y", lifetime(pt.exp(pm.Flat("b") * x)), None, limit, observed=[0.5, 0.5, 0.2])
    exact = x**2 @ -np.expm1(-np.exp(0.4 * x) * limit)
    assert pmr.fisher_information(model)({"b": 0.4})[0, 0] == pytest.approx(exact, rel=1e-7)


def test_dirichlet():
    a = np.array([0.4, 2.0, 30.0])
    with pm.Model() as model:
        pm.Dirichlet("y", pm.HalfFlat("a", shape=3), observed=np.full((5, 3), 1 / 3))
    exact = np.diag(special.polygamma(1, a)) - special.polygamma(1, a.sum())
    np.testing.assert_allclose(pmr.fisher_information(model)({"a": a}), 5 * exact, rtol=1e-10)


def test_the_hyperparameters_of_a_gaussian_process():
    x = np.linspace(0, 3, 7)[:, None]
    with pm.Model() as model:
        kernel = pm.HalfFlat("eta") ** 2 * pm.gp.cov.ExpQuad(1, pm.HalfFlat("length"))
        process = pm.gp.Marginal(mean_func=pm.gp.mean.Constant(pm.Flat("level")), cov_func=kernel)
        process.marginal_likelihood("y", x, np.zeros(7), sigma=pm.HalfFlat("noise"), jitter=0)
    shape = np.exp(-((x - x.T) ** 2) / (2 * 0.8**2))
    inverse = np.linalg.inv(1.5**2 * shape + 0.3**2 * np.eye(7))
    slopes = [3 * shape, 1.5**2 * shape * (x - x.T) ** 2 / 0.8**3, 0 * shape, 0.6 * np.eye(7)]
    exact = np.array([[np.trace(inverse @ a @ inverse @ b) / 2 for a in slopes] for b in slopes])
    exact[2, 2] = inverse.sum()
    found = pmr.fisher_information(model)({"eta": 1.5, "length": 0.8, "level": 1.0, "noise": 0.3})
    np.testing.assert_allclose(found, exact, rtol=1e-7, atol=1e-9)


def test_a_registered_formula_is_used_and_checked():
    """Nothing can contradict it, as the `logp` has neither a sampler nor a mass of one."""
    with pm.Model() as model:
        y = pm.CustomDist("y", pm.Flat("a"), pm.Flat("b"), logp=lambda y, a, b: -((y - a - b) ** 2), observed=[0.0])
    pmr.register_information(y)(lambda a, b: [[2, a], [a, 3]])
    np.testing.assert_allclose(pmr.fisher_information(model)({"a": 0.5, "b": 0}), [[2, 0.5], [0.5, 3]])
    pmr.register_information(y)(lambda a, b: [[2]])
    with pytest.raises(pmr.RazorError, match="2 x 2"):
        pmr.fisher_information(model)


@pytest.mark.parametrize(
    "likelihood, cause",
    [
        (lambda t: pm.Uniform("y", 0, t, observed=[0.5]), "support of 'y' moves with 't'"),
        (lambda t: pm.Pareto("y", 2, t, observed=[5.0]), "support"),
        (lambda t: pm.Truncated("y", pm.Logistic.dist(), t, observed=[5.0]), "support"),
        (
            lambda t: pm.CustomDist("y", t, logp=lambda y, t: pt.switch(y > t, t - y, -np.inf), observed=[5.0]),
            "support",
        ),
        (lambda t: pm.CustomDist("y", t, logp=lambda y, t: -((y - t) ** 2), observed=[0.5]), "mass of 1.77"),
        (lambda t: pm.Potential("y", -t), "Potential 'y'"),
        (lambda t: pm.Binomial("y", pm.Poisson("n", t, observed=3), 1 / (1 + t), observed=1), "observed 'n'"),
    ],
)
def test_likelihoods_that_are_refused(likelihood, cause):
    with pm.Model() as model:
        likelihood(pm.HalfFlat("t"))
    with pytest.raises(pmr.UnsupportedModelError, match=cause):
        pmr.jeffreys(model, bounds={"t": (0.6, 3)})


def test_too_many_rows_for_quadrature_are_refused_at_once():
    with pm.Model() as model:
        x = np.arange(1, 6001)
        pm.SkewNormal("y", mu=pm.Flat("b") * x, sigma=np.sqrt(x), alpha=np.cos(x), observed=np.zeros(6000))
    with pytest.raises(pmr.UnsupportedModelError, match="limit is 5,000"):
        pmr.jeffreys(model)


def test_a_mass_that_fails_where_the_prior_lives_is_refused():
    def logp(y, s):
        return pm.logp(pm.Normal.dist(0, s), y) + pt.maximum(s - 2, 0)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Uniform("s", 0.5, 3), logp=logp, observed=[0.3])
    with pytest.raises(pmr.UnsupportedModelError, match="total mass of 1 at s = 2"):
        pmr.jeffreys(model, random_seed=1)

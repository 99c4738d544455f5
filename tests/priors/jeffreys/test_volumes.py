"""Volumes against closed forms, finite ones told from infinite ones."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from tests.judging import QUIET, assert_volume, log_integral

pytestmark = pytest.mark.slow

ORDERED = pm.distributions.transforms.ordered
X = np.random.default_rng(0).normal(size=(30, 19))
YEARS = np.vander(np.arange(1990.0, 2020), 3)


def log_root_det(design):
    return np.log(np.abs(np.diag(np.linalg.qr(design / np.sqrt(len(design)), mode="r")))).sum()


def swap(body, **options):
    with pm.Model() as model:
        body()
    return pmr.jeffreys(model, random_seed=1, **options)


def two_coins(**options):
    p = pm.Uniform("p", shape=2, **options)
    pm.Bernoulli("y", p, observed=[0, 1])
    return p


FINITE = {
    "probit coin": (lambda: pm.Bernoulli("y", pm.math.invprobit(pm.Flat("t")), observed=[1]), {}, np.log(np.pi)),
    "odds": (lambda: pm.Bernoulli("y", 1 / (1 + pm.HalfFlat("t")), observed=[1]), {}, np.log(np.pi)),
    "tiny units": (lambda: pm.Bernoulli("y", logit_p=1e6 * pm.Flat("t"), observed=[1]), {}, np.log(np.pi)),
    "wide ratio": (
        lambda: pm.Exponential("y", pm.HalfFlat("r"), observed=[1.0]),
        {"bounds": {"r": (1e-30, 1e20)}},
        np.log(50 * np.log(10)),
    ),
    "array bounds": (
        lambda: pm.Poisson("y", pm.HalfFlat("r", shape=2), observed=[1, 2]),
        {"bounds": {"r": ([0, 1], [4, 9])}},
        np.log(4 * 4 / 2),
    ),
    "half a line": (
        lambda: pm.Bernoulli("y", logit_p=pm.Flat("t", shape=2), observed=[1, 0]),
        {"bounds": {"t": ([0, -np.inf], [np.inf, 0])}},
        np.log(np.pi**2 / 8),
    ),
    "saturated logistic regression": (
        lambda: pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("b") * np.array([300, 302]), observed=[1, 0]),
        {},
        np.log(np.pi**2 / 2),
    ),
    "simplex of 21": (
        lambda: pm.Categorical("y", pm.Dirichlet("p", np.ones(21)), observed=[1]),
        {},
        10.5 * np.log(np.pi) - special.gammaln(10.5),
    ),
    "eight coupled parameters": (
        lambda: pm.Categorical("y", logit_p=pt.concatenate([pm.Flat("t", shape=8), [0.0]]), observed=[1]),
        {},
        4.5 * np.log(np.pi) - special.gammaln(4.5),
    ),
    "20 parameters": (
        lambda: pm.Normal("y", X @ pm.Uniform("b", -1, 1, shape=19), pm.Uniform("s", 1, 2), observed=np.zeros(30)),
        {},
        log_root_det(X) + 19.5 * np.log(2) + np.log((1 - 2.0**-19) / 19),
    ),
    "ordered cutpoints": (
        lambda: pm.OrderedLogistic("y", 0.0, pm.Flat("c", shape=3, transform=ORDERED), observed=[0, 1, 1, 2, 3]),
        {},
        2 * np.log(np.pi),
    ),
    "a power of zero": (
        lambda: pm.Normal("y", np.array([0, 2.0]) ** pm.Uniform("b", 0.5, 3), observed=[0.0, 3.0]),
        {},
        np.log((8 - np.sqrt(2)) / np.sqrt(2)),
    ),
    "independent blocks": (
        lambda: pm.Normal("y", pm.Uniform("m", -3, 3), pm.Uniform("s", 2, 20), observed=[0.0, 3.0]),
        {"blocks": [["m"], ["s"]]},
        np.log(6 * np.sqrt(2) * np.log(10)),
    ),
    "collinear design": (
        lambda: pm.Normal("y", YEARS @ pm.Uniform("b", shape=3), 1, observed=np.zeros(30)),
        {},
        log_root_det(YEARS),
    ),
    "ordered": (lambda: two_coins(transform=ORDERED, initval=[0.2, 0.7]), {}, np.log(np.pi**2 / 4)),
    "constrained": (
        lambda: pm.Potential("cut", pt.switch(two_coins().sum() < 1, 0, -np.inf)),
        {"constraints": ["cut"]},
        np.log(np.pi**2 / 4),
    ),
    "the family ends inside the box": (
        lambda: pm.Poisson("y", pm.Uniform("r", -3, 4), observed=[1]),
        {},
        np.log(4),
    ),
}


@pytest.mark.parametrize("name", FINITE)
def test_finite(name):
    body, options, exact = FINITE[name]
    assert_volume(pmr.volume(swap(body, **options)), exact)


def test_a_logistic_regression_is_finite_without_bounds():
    x = np.array([-1.0, 0.0, 0.5, 2.0])

    def log_root(s, t):
        eta = np.sinh(s)[..., None] + np.sinh(t)[..., None] * x
        w = special.log_expit(eta) + special.log_expit(-eta)
        pairs = [w[..., i] + w[..., j] + 2 * np.log(x[i] - x[j]) for i in range(4) for j in range(i)]
        return special.logsumexp(pairs, axis=0) / 2 - np.log(4) + np.log(np.cosh(s) * np.cosh(t))

    model = swap(lambda: pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("b") * x, observed=[0, 1, 0, 1]))
    assert_volume(pmr.volume(model), log_integral(log_root, (-6, 6), (-6, 6), nodes=700))


def test_three_coefficients_without_bounds():
    """A grid misses the spikes. Plain importance sampling from a mixture with a part for each does not."""
    design, rng = np.c_[np.ones(7), X[:7, :2]], np.random.default_rng(0)
    triples = np.array(list(itertools.combinations(range(7), 3)))
    log_dets = np.linalg.slogdet(design[triples])[1]
    chosen = design[triples[np.arange(350_000) % len(triples)]]
    eta = np.linalg.solve(chosen, rng.logistic(0, 2.5, (len(chosen), 3, 1)))[..., 0] @ design.T

    def log_sum(each, power):
        return special.logsumexp(each[:, triples].sum(axis=-1) + power * log_dets, axis=1)

    log_root = log_sum(stats.logistic.logpdf(eta), 2) / 2 - 1.5 * np.log(7)
    weights = np.exp(log_root - log_sum(stats.logistic.logpdf(eta, 0, 2.5), 1)) * len(triples)
    assert stats.sem(weights) < 0.002 * weights.mean()
    model = swap(lambda: pm.Bernoulli("y", logit_p=design @ pm.Flat("b", shape=3), observed=np.arange(7) % 2))
    assert_volume(pmr.volume(model), np.log(weights.mean()))


def test_complexity_does_not_depend_on_how_observations_are_counted():
    for n_obs in (None, 50):
        volume = pmr.volume(swap(lambda: pm.Binomial("y", 50, pm.Uniform("p"), observed=3), n_obs=n_obs))
        assert volume.complexity == pytest.approx(np.log(np.pi) + np.log(50 / (2 * np.pi)) / 2, abs=1e-5)
    assert volume.log_volume == pytest.approx(np.log(np.pi), abs=1e-5)


def _unbounded_ridge():
    a, b = pm.Flat("a"), pm.Flat("b")
    pm.Bernoulli("y", logit_p=a - b, observed=1)
    pm.Normal("z", a + b, observed=0.0)


INFINITE = [
    (lambda: pm.Normal("y", pm.Flat("t"), observed=[1.0]), {"t": (0, np.inf)}, "upper end of 't'"),
    (lambda: pm.Exponential("y", pm.HalfFlat("t"), observed=[1.0]), {"t": (0, 1)}, "lower end of 't'"),
    (lambda: pm.Exponential("y", pm.HalfFlat("t"), observed=[1.0]), {"t": (1, np.inf)}, "upper end of 't'"),
    (lambda: pm.Normal("y", 0, pt.exp(pm.Flat("t")), observed=[1.0]), {"t": (-np.inf, 3)}, "lower end of 't'"),
    (lambda: pm.Normal("y", pt.arcsinh(pm.Flat("t")), observed=[1.0]), {"t": (0, np.inf)}, "upper end of 't'"),
    (lambda: pm.Geometric("y", pm.Uniform("t"), observed=[2]), {}, "lower end of 't'"),
    (lambda: pm.Poisson("y", pt.exp(pm.Flat("t") + pm.Flat("b") * X[:, 0]), observed=np.ones(30)), {}, "end of 't'"),
    (_unbounded_ridge, {}, "end of 'a'"),
]


@pytest.mark.parametrize("body, bounds, end", INFINITE)
def test_infinite(body, bounds, end):
    model = swap(body, bounds=bounds)
    assert pmr.volume(model).log_volume == np.inf
    with pytest.raises(pmr.ImproperPriorError, match=f"{end}.*bounds="):
        pmr.evidence(model, **QUIET)

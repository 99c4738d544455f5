"""Mixtures of canonical distributions: their priors, their evidence, and the constraint that they impose."""

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.compiler.program import evaluate
from tests.judging import METHODS, QUIET, assert_right, log_integral
from tests.priors.maxent.tools import die, gamma, log_uniform_mixture, normal, positive

pytestmark = pytest.mark.slow

BOUNDS = (np.exp(-5), np.exp(5))
ROLLS = np.array([1, 2, 6, 6, 5, 4, 6, 3, 5, 6, 4, 5, 6, 2, 5])
FACES = np.arange(1, 7)


def die_likelihood(multiplier):
    return multiplier * ROLLS.sum() - len(ROLLS) * special.logsumexp(np.outer(multiplier, FACES), axis=1)


def die_log_variance(multiplier):
    p = special.softmax(np.outer(multiplier, FACES), axis=1)
    return np.log((p * (FACES - (p @ FACES)[:, None]) ** 2).sum(axis=1))


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"means": pt.exp(pm.Uniform.dist(-5, 5))},
        lambda: {"multipliers": [-pt.exp(pm.Uniform("log_rate", -5, 5))]},
        lambda: {"means": "jeffreys", "bounds": BOUNDS},
        lambda: {"multipliers": "jeffreys", "bounds": (-BOUNDS[1], -BOUNDS[0])},
    ],
)
def test_four_ways_to_write_the_exponential_hierarchy(options):
    with pm.Model() as model:
        pmr.hierarchical_maxent("x", positive(), shape=100, **(given := options()))
    assert f"x_{next(iter(given))}" in model.named_vars
    means = np.array([0.007, 0.5, 150])
    np.testing.assert_allclose(pmr.log_tilt(model, "x", means[:, None]), log_uniform_mixture(100, means), atol=1e-4)
    draws = pmr.implied_prior(model, "x", lambda x: pt.log(x.mean()), random_seed=1)
    noise = np.log(stats.gamma(100, scale=0.01).ppf(np.linspace(0.001, 0.999, 500)))
    assert stats.kstest(draws, lambda t: stats.uniform(-5, 10).cdf(t[:, None] - noise).mean(axis=1)).pvalue > 1e-3


def test_the_tilt_of_the_gaussian_hierarchy():
    with pm.Model() as model:
        mu, sigma = pm.Uniform.dist(-100, 100), pt.exp(pm.Uniform.dist(-5, 5))
        pmr.hierarchical_maxent("x", normal(), means=[mu, mu**2 + sigma**2], shape=100)
    assert len(model.free_RVs) == 3
    for mean, variance in [(50, 1e-3), (-20, 100)]:
        exact = special.gammaln(49.5) - 49.5 * np.log(100 * np.pi * variance) - np.log(2 * 10 * 2000)
        assert pmr.log_tilt(model, "x", [mean, mean**2 + variance]) == pytest.approx(exact, abs=2e-3)


def test_the_tilt_is_relative_to_the_base_and_ignores_the_data():
    with pm.Model() as model:
        pmr.hierarchical_maxent("x", die(), multipliers=pm.Normal.dist(), observed=ROLLS)
    exact = log_integral(lambda a: die_likelihood(a) + stats.norm.logpdf(a), (-4, 4)) + len(ROLLS) * np.log(6)
    assert pmr.log_tilt(model, "x", [ROLLS.mean()]) == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize(("kind", "method"), [("means", "series"), ("multipliers", "smc"), ("multipliers", "bridge")])
def test_jeffreys_prior_is_the_same_on_means_and_on_multipliers(kind, method):
    with pm.Model() as model:
        pmr.hierarchical_maxent("x", die(), observed=ROLLS, **{kind: "jeffreys"})
    volume = log_integral(lambda a: die_log_variance(a) / 2, (-40, 40), nodes=900)
    exact = log_integral(lambda a: die_likelihood(a) + die_log_variance(a) / 2, (-3, 3)) - volume
    assert_right(pmr.evidence(model, method=method, **QUIET), exact)


def test_jeffreys_prior_on_two_multipliers():
    y = np.random.default_rng(0).gamma(3, 2, 30)
    with pm.Model() as model:
        pmr.hierarchical_maxent("x", gamma(), multipliers="jeffreys", bounds=([-5, 0], [-0.05, 10]), observed=y)

    def prior(a, b):
        return np.log(a * special.polygamma(1, a) - 1) / 2 - np.log(b)

    def joint(a, b):
        return prior(a, b) + stats.gamma.logpdf(y[:, None, None], a, scale=1 / b).sum(axis=0)

    box = (1, 11), (0.05, 5)
    assert_right(pmr.evidence(model, **QUIET), log_integral(joint, *box) - log_integral(prior, *box))


@pytest.mark.parametrize("method", METHODS)
def test_a_hierarchy_as_a_likelihood_against_a_flat_one(method):
    y = np.random.default_rng(0).exponential(7, 20)
    with pm.Model() as hierarchical:
        pmr.hierarchical_maxent("x", positive(), means="jeffreys", bounds=BOUNDS, observed=y)
    with pm.Model() as flat:
        pm.Uniform("x", 0, 100, observed=y)
    table = pmr.compare({"hierarchical": hierarchical, "flat": flat}, method=method, **QUIET)
    exact = [log_uniform_mixture(20, y.mean()), -20 * np.log(100)]
    assert ((table["log_evidence"] - exact).abs() <= 4 * table["error"] + 1e-4).all()


@pytest.mark.parametrize("method", ["smc", "bridge"])
def test_a_hierarchy_as_a_prior_against_a_flat_one(method):
    counts = np.array([30, 52, 11, 20, 90])
    with pm.Model() as hierarchical:
        rates = pmr.hierarchical_maxent("x", positive(), means="jeffreys", bounds=BOUNDS, shape=5)
        pm.Poisson("counts", rates, observed=counts)
    with pm.Model() as flat:
        pm.Poisson("counts", pm.Uniform("x", 0, 1000, shape=5), observed=counts)
    table = pmr.compare({"hierarchical": hierarchical, "flat": flat}, method=method, **QUIET)
    exact = log_integral(lambda t: counts.sum() * t - (counts.sum() + 5) * np.logaddexp(0, t), (-5, 5)) - np.log(10)
    assert list(table.index) == ["hierarchical", "flat"]
    assert not table["warning"].any()
    assert ((table["log_evidence"] - [exact, -5 * np.log(1000)]).abs() <= 4 * table["error"] + 1e-4).all()


def test_nuts_samples_a_hierarchy_without_a_closed_form():
    """The family is the exponential with the rate -2 * multiplier, so the posterior is a gamma."""
    y, family = np.array([0.4, 2.2, 1.3, 0.1, 3.0]), pmr.Canonical(lambda x: 2 * x, pm.HalfFlat.dist())
    with pm.Model(coords={"future": list("ab")}):
        x = pmr.hierarchical_maxent("x", family, means=2 / pm.Gamma("rate", 2, 1), dims="future")
        pmr.MaxEnt("y", family, means=pm.modelcontext(None)["x_means"], observed=y)
        posterior = pm.sample(600, tune=300, chains=1, compute_convergence_checks=False, **QUIET).posterior
    assert posterior[x.name].dims[-1] == "future"
    assert stats.kstest(posterior["rate"].values[0, ::4], stats.gamma(7, scale=1 / 8).cdf).pvalue > 1e-3
    assert stats.kstest(posterior["x"].values[0, ::4, 0], stats.lomax(7, scale=8).cdf).pvalue > 1e-3


def test_gradients_in_the_value_and_the_means():
    x, means = pt.constant(1.7).copy(), pt.constant([1.5, special.digamma(3) - np.log(2)]).copy()
    by_value, by_means = evaluate(pt.grad(pm.logp(pmr.MaxEnt.dist(gamma(), means=means), x), [x, means]))
    fisher = np.array([[0.75, 0.5], [0.5, special.polygamma(1, 3)]])
    assert by_value == pytest.approx(2 / 1.7 - 2, rel=1e-7)
    np.testing.assert_allclose(by_means, np.linalg.solve(fisher, [1.7, np.log(1.7)] - evaluate([means])[0]), rtol=1e-6)


def test_shapes_transforms_and_initial_points():
    pair = pmr.Canonical(lambda x: x[0] * x[1], pm.Uniform.dist(2, 3, shape=2))
    with pm.Model() as model:
        pmr.MaxEnt("batch", gamma(), multipliers=[-pt.arange(1.0, 4), 2.0], shape=(4, 3))
        pmr.MaxEnt("pairs", pair, multipliers=[1.0], shape=(5, 2))
        pmr.MaxEnt("roll", die(), means=[4.5])
    point = model.initial_point()
    assert {name: start.shape for name, start in point.items()} == {
        "batch_log__": (4, 3),
        "pairs_interval__": (5, 2),
        "roll": (),
    }
    assert np.isfinite(evaluate([model.logp()], {v: point[v.name] for v in model.value_vars})[0])


def test_a_model_survives_copying_and_pickling():
    with pm.Model() as model:
        pmr.hierarchical_maxent("x", die(), means=pm.Uniform.dist(1, 6), observed=ROLLS)
    exact = log_integral(lambda a: die_likelihood(a) + die_log_variance(a), (-3, 3)) - np.log(5)
    assert_right(pmr.evidence(cloudpickle.loads(cloudpickle.dumps(model.copy())), **QUIET), exact)


def test_parameters_outside_the_family_have_no_density():
    given = pt.dvector()
    for family, kind, bad in [
        (die(), "means", [6.5]),
        (positive(), "means", [-1.0]),
        (positive(), "multipliers", [0.0]),
        (normal(), "means", [2.0, 1.0]),
        (gamma(), "means", [1.0, 0.5]),
        (gamma(), "multipliers", [-1.0, -1.5]),
        (gamma(), "multipliers", [np.nan, 1.0]),
    ]:
        assert evaluate([pm.logp(pmr.MaxEnt.dist(family, **{kind: given}), 2)], {given: np.array(bad)})[0] == -np.inf


def test_whole_parameters_whose_sum_overflows_a_byte():
    """PyMC 5 stores these in eight bits, and its own log densities are then NaN or infinite."""
    for base in (pm.Uniform.dist(-100, 100), pm.Beta.dist(100, 100)):
        assert evaluate([pmr.Canonical(lambda x: x, base).log_partition([0.0])])[0] == pytest.approx(0, abs=1e-9)
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", -100, 100), 1, observed=[1.0])
    assert_right(pmr.evidence(model, **QUIET), -np.log(200))


def test_the_tilt_of_a_conjugate_normal_hierarchy_far_from_its_prior():
    with pm.Model() as model:
        variance = pm.InverseGamma("variance", 3, 2)
        mu = pm.Normal("mu", 1, variance**0.5)
        pmr.hierarchical_maxent("x", normal(), means=[mu, mu**2 + variance], shape=4)
    x = np.array([[90.0, 70, 85, 60], [1, 2, 0, 1]])
    exact = stats.multivariate_t(np.ones(4), 2 / 3 * (np.eye(4) + 1), df=6).logpdf(x)
    np.testing.assert_allclose(pmr.log_tilt(model, "x", np.c_[x.mean(1), (x**2).mean(1)]), exact, atol=1e-3)


@pytest.mark.parametrize("count", [1, 2])
def test_the_tilt_counts_a_spike_in_the_hyperprior(count):
    with pm.Model() as model:
        shifts = pm.NormalMixture("shifts", [0.4, 0.6], [0.3, 0], [1e-4, 2], shape=count)
        pmr.hierarchical_maxent("x", normal(), multipliers=[shifts.sum(), -0.5], shape=9)
    spikes = np.arange(count + 1)
    spreads = np.sqrt(1 / 9 + 1e-8 * spikes + 4 * (count - spikes))
    density = stats.binom(count, 0.4).pmf(spikes) @ stats.norm(0.3 * spikes, spreads).pdf(0.5)
    exact = np.log(density / stats.norm(0, 1 / 3).pdf(0.5)) + 9 * stats.norm.logpdf(1)
    assert pmr.log_tilt(model, "x", [0.5, 1]) == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("mu", [0.0, 2.0])
def test_an_infinite_tilt_is_not_given_as_a_number(mu):
    """Equal entries make the integral over the variance diverge at zero."""
    with pm.Model() as model:
        pmr.hierarchical_maxent("x", normal(), means=[mu, mu**2 + pm.Exponential("variance", 1)], shape=5)
    with pytest.warns(pmr.ReliabilityWarning, match="has an error of"):
        pmr.log_tilt(model, "x", [mu, mu**2])

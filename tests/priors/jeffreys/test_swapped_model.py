"""The result of `jeffreys` is an ordinary model."""

import logging

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import optimize, special, stats

import pymc_razor as pmr
from tests.judging import QUIET, assert_right, log_integral

pytestmark = pytest.mark.slow

X = np.linspace(-1, 1, 12)
Y = np.random.default_rng(0).normal(2 * X, 0.5)
BOUNDS = {"slope": (-20, 20), "sigma": (0.05, 10)}
PLAIN = {"mode": "FAST_COMPILE"}


def line():
    with pm.Model(coords={"row": range(12), "term": ["x"]}) as model:
        slope, sigma = pm.Flat("slope", dims="term", initval=[1.0]), pm.HalfFlat("sigma")
        mean = pm.Deterministic("mean", slope[0] * pm.Data("x", X, dims="row"), dims="row")
        pm.Normal("y", mean, sigma, observed=Y, dims="row")
    return model


@pytest.fixture(scope="module")
def exact():
    def log_joint(slope, sigma):
        return stats.norm.logpdf(Y, slope[..., None] * X, sigma[..., None]).sum(axis=-1) - 2 * np.log(sigma)

    return log_integral(log_joint, (-4, 8), (0.05, 5)) - np.log(40 * 19.9)


@pytest.fixture
def swapped():
    return pmr.jeffreys(line(), bounds=BOUNDS)


def prior_draws(model, size=2000):
    return pm.sample_prior_predictive(size, model=model, random_seed=1, compile_kwargs=dict(PLAIN))["prior"]


def test_it_keeps_the_structure_and_leaves_the_input_alone(caplog):
    model = line()
    with caplog.at_level(logging.INFO, "pymc_razor"), model:
        swapped = pmr.jeffreys(bounds=BOUNDS)
    assert "'slope', 'sigma'" in caplog.text
    assert list(swapped.named_vars) == list(model.named_vars)
    assert (swapped.coords, swapped.named_vars_to_dims) == (model.coords, model.named_vars_to_dims)
    assert not swapped.potentials
    assert "Jeffreys" in swapped.str_repr()
    swapped.set_data("x", 2 * X)
    np.testing.assert_array_equal(model["x"].get_value(), X)
    assert "Flat" in str(type(model["slope"].owner.op))


def test_nuts_and_predictions(swapped, exact):
    idata = pm.sample(model=swapped, chains=2, cores=1, **QUIET)
    residual = Y @ Y - (X @ Y) ** 2 / (X @ X)
    assert float((residual / idata["posterior"]["sigma"] ** 2).mean()) == pytest.approx(12, abs=0.7)
    assert_right(pmr.evidence(swapped, idata, **QUIET), exact)
    swapped.set_data("x", np.array([10.0]), coords={"row": [0]})
    predicted = pm.sample_posterior_predictive(idata, model=swapped, predictions=True, **QUIET)["predictions"]["y"]
    assert float(predicted.mean()) == pytest.approx(10 * X @ Y / (X @ X), abs=0.4)


def test_prior_draws_with_the_default_backend(swapped):
    prior = pm.sample_prior_predictive(3000, model=swapped, random_seed=1)["prior"]
    assert stats.kstest(1 / prior["sigma"].values.ravel(), stats.uniform(0.1, 19.9).cdf).pvalue > 1e-3
    assert stats.kstest(prior["slope"].values.ravel(), stats.uniform(-20, 40).cdf).pvalue > 1e-3


def softmax():
    return pm.Deterministic("p", pt.special.softmax(pt.concatenate([pm.Flat("t", shape=3), [0.0]]), axis=0))


@pytest.mark.parametrize("simplex", [softmax, lambda: pm.Dirichlet("p", np.ones(4))])
def test_prior_draws_of_coupled_variables(simplex):
    with pm.Model() as model:
        pm.Categorical("y", simplex(), observed=[0, 1])
    draws = prior_draws(pmr.jeffreys(model, random_seed=1))["p"].values[0]
    assert all(stats.kstest(column, stats.beta(0.5, 1.5).cdf).pvalue > 1e-3 for column in draws.T)


def test_single_precision_models(exact):
    with pytensor.config.change_flags(floatX="float32"):
        swapped = pmr.jeffreys(line(), bounds=BOUNDS)
        assert swapped.initial_point()["sigma_interval__"].dtype == "float32"
        assert_right(pmr.evidence(swapped, **QUIET), exact)


def test_an_infinite_volume_has_a_density_but_no_draws():
    model = pmr.jeffreys(line())
    assert np.isfinite(model.compile_logp(**PLAIN)(model.initial_point()))
    with pytest.raises(pmr.ImproperPriorError, match="bounds"):
        prior_draws(model, 2)


@pytest.mark.parametrize(
    "copy", [pm.Model.copy, freeze_dims_and_data, lambda model: cloudpickle.loads(cloudpickle.dumps(model))]
)
def test_copies_keep_their_evidence(swapped, exact, copy):
    assert_right(pmr.evidence(copy(swapped), **QUIET), exact)
    assert pmr.volume(copy(swapped)) == pmr.volume(swapped)


def test_changed_data_and_fixed_variables_are_noticed(swapped, exact):
    with pytest.raises(pmr.UnsupportedModelError, match=r"'slope'.*pm.do"):
        pmr.evidence(pm.do(swapped, {"slope": [2.0]}), **QUIET)
    swapped.set_data("x", 2 * X)
    with pytest.raises(pmr.DataMismatchError, match="'x'"):
        pmr.evidence(swapped, **QUIET)
    swapped.set_data("x", X)
    assert_right(pmr.evidence(swapped, **QUIET), exact)


def test_the_map_of_separated_data_is_firths_estimate():
    design, y = np.c_[np.ones(6), np.arange(6.0) - 2], np.array([0, 0, 0, 1, 1, 1])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Flat("b", shape=2), observed=y)

    def modified_score(b):
        p = special.expit(design @ b)
        weighted = design * (p * (1 - p))[:, None]
        leverage = np.diag(weighted @ np.linalg.solve(design.T @ weighted, design.T))
        return design.T @ (y - p + leverage * (0.5 - p))

    found = pm.find_MAP(model=pmr.jeffreys(model, random_seed=1), start={"b": np.zeros(2)}, progressbar=False)
    np.testing.assert_allclose(found["b"], optimize.fsolve(modified_score, np.zeros(2)), atol=1e-3)


def test_the_general_rule_gives_pymc_a_gradient_and_survives_pickling():
    with pm.Model() as model:
        pm.Censored("y", pm.Gamma.dist(1, pm.Uniform("r", 0.1, 9)), None, 1.0, observed=[0.2, 1.0, 0.6])
    swapped = cloudpickle.loads(cloudpickle.dumps(pmr.jeffreys(model)))

    def log_density(u):
        rate = 0.1 + 8.9 * special.expit(u)
        return np.log(-np.expm1(-rate)) / 2 + np.log(rate) - 1.8 * rate + special.log_expit(u) + special.log_expit(-u)

    found = swapped.compile_dlogp()({swapped.value_vars[0].name: -1.0})
    assert found[0] == pytest.approx((log_density(-1 + 1e-6) - log_density(-1 - 1e-6)) / 2e-6, abs=1e-4)


class TestKeptPriors:
    def test_a_factor_in_the_kept_variable_drops_out(self):
        with pm.Model() as model:
            pm.Normal("y", pm.Uniform("mu", -9, 9), pm.HalfNormal("sigma", 2, initval=1.0), observed=Y)
        swapped = pmr.jeffreys(model).copy()

        def log_joint(mu, sigma):
            return stats.norm.logpdf(Y, mu[..., None], sigma[..., None]).sum(axis=-1) + stats.halfnorm.logpdf(
                sigma, 0, 2
            )

        assert_right(pmr.evidence(swapped, **QUIET), log_integral(log_joint, (-9, 9), (0.1, 9)) - np.log(18))
        with pytest.raises(pmr.UnsupportedModelError, match="depends on 'sigma'"):
            pmr.volume(swapped)

    def test_a_volume_that_depends_on_the_kept_variable(self):
        """Given a, the prior makes p = sigmoid(a + b) a Beta(1/2, 1/2), wherever a is."""
        with pm.Model() as model:
            p = pm.Deterministic("p", pt.sigmoid(pm.Normal("a", 1, 2) + pm.Flat("b")))
            pm.Binomial("y", 10, p, observed=7)
        swapped = pmr.jeffreys(model, random_seed=1)
        assert_right(pmr.evidence(swapped, **QUIET), stats.betabinom.logpmf(7, 10, 0.5, 0.5))
        prior = prior_draws(swapped, 1000)
        assert stats.kstest(prior["a"].values.ravel(), stats.norm(1, 2).cdf).pvalue > 1e-3
        assert stats.kstest(prior["p"].values.ravel(), stats.beta(0.5, 0.5).cdf).pvalue > 1e-3

    def test_two_conditional_factors_and_a_plain_one(self):
        with pm.Model() as model:
            logits = pm.Normal("a") * np.array([1.0, -0.5, 0.0]) + pm.Flat("b", shape=3)
            pm.Binomial("y", 10, logit_p=logits, observed=[7, 2, 5])
        exact = stats.betabinom.logpmf([7, 2, 5], 10, 0.5, 0.5).sum()
        assert_right(pmr.evidence(pmr.jeffreys(model, random_seed=1), **QUIET), exact)

    def test_too_large_an_integral_is_refused(self):
        with pm.Model() as model:
            logits = pm.Normal("a") + np.vander(X, 3) @ pm.Flat("b", shape=3)
            pm.Bernoulli("y", logit_p=logits, observed=Y > 0)
        with pytest.raises(pmr.UnsupportedModelError, match="limits are 2 parameters"):
            pmr.jeffreys(model)


def test_blocks_give_the_independence_prior():
    swapped = pmr.jeffreys(line(), bounds=BOUNDS, blocks=[["slope"], ["sigma"]])

    def log_joint(slope, sigma):
        return stats.norm.logpdf(Y, slope[..., None] * X, sigma[..., None]).sum(axis=-1) - np.log(sigma)

    exact = log_integral(log_joint, (-4, 8), (0.05, 5)) - np.log(40 * np.log(200))
    assert_right(pmr.evidence(swapped, **QUIET), exact)

"""The chain rule from a model's variables to its likelihoods' parameters."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, special, stats

import pymc_razor as pmr

X = np.random.default_rng(0).normal(size=(9, 2))
BETA = np.array([0.4, -0.7])
ETA = X @ BETA


def assert_information(model, point, exact, **options):
    np.testing.assert_allclose(pmr.fisher_information(model, **options)(point), exact, rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize(
    "likelihood, weights",
    [
        (lambda e: pm.Bernoulli("y", logit_p=e, observed=np.zeros(9)), special.expit(ETA) * special.expit(-ETA)),
        (
            lambda e: pm.Binomial("y", np.arange(9), pm.math.invprobit(e), observed=np.zeros(9)),
            np.arange(9) * stats.norm.pdf(ETA) ** 2 / (stats.norm.cdf(ETA) * stats.norm.sf(ETA)),
        ),
        (lambda e: pm.Poisson("y", pt.exp(e), observed=np.zeros((3, 9))), 3 * np.exp(ETA)),
        (lambda e: pm.Poisson("y", 5 + e, observed=np.zeros(9)), 1 / (5 + ETA)),
        (lambda e: pm.Gamma("y", alpha=3, beta=3 / pt.exp(e), observed=np.ones(9)), 3),
        (lambda e: pm.Exponential("y", scale=pt.exp(e), observed=np.ones(9)), 1),
        (lambda e: pm.Normal("y", pt.sin(e), tau=4, observed=np.ones(9)), 4 * np.cos(ETA) ** 2),
        (lambda e: pm.LogNormal("y", 0, pt.exp(e), observed=np.ones(9)), 2),
    ],
)
def test_regressions(likelihood, weights):
    with pm.Model() as model:
        likelihood(pm.Data("X", X) @ pm.Flat("beta", shape=2))
    assert_information(model, {"beta": BETA}, (X.T * weights) @ X)


def test_indexing_several_likelihoods_and_the_order_of_rows():
    with pm.Model() as model:
        sigma, mu = pm.HalfFlat("sigma"), pm.Flat("mu", shape=3)
        pm.Normal("y", mu[[0, 0, 2, 1, 2, 2]], sigma, observed=np.zeros(6))
        pm.Poisson("k", sigma, observed=[1, 2])
    point = {"sigma": 2.0, "mu": np.zeros(3)}
    assert_information(model, point, np.diag([12 / 4 + 1, 2 / 4, 1 / 4, 3 / 4]))
    assert_information(model, point, np.diag([2 / 4, 1 / 4, 3 / 4, 4]), var_names=["mu", "sigma"])


def test_a_batch_of_simplices_drops_each_last_entry():
    p = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    with pm.Model() as model:
        pm.Multinomial("y", [4, 9], pm.Dirichlet("p", np.ones((2, 3))), observed=[[4, 0, 0], [3, 3, 3]])
    blocks = [n * (np.diag(1 / row[:2]) + 1 / row[2]) for n, row in zip([4, 9], p, strict=True)]
    assert_information(model, {"p": p}, linalg.block_diag(*blocks))


def test_softmax_regression():
    slopes = np.array([[0.3, -0.2], [0.5, 0.1]])
    with pm.Model() as model:
        logits = pt.concatenate([X @ pm.Flat("b", shape=(2, 2)), np.zeros((9, 1))], axis=1)
        pm.Categorical("y", logit_p=logits, observed=np.zeros(9))
    p = special.softmax(np.c_[X @ slopes, np.zeros(9)], axis=1)[:, :2]
    exact = sum(np.kron(np.outer(x, x), np.diag(q) - np.outer(q, q)) for x, q in zip(X, p, strict=True))
    assert_information(model, {"b": slopes}, exact)


@pytest.mark.parametrize("seed", range(3))
def test_another_parametrisation_transforms_as_a_metric(seed):
    mean, sd = np.random.default_rng(seed).uniform(0.5, 3, 2)
    with pm.Model() as model:
        pm.Gamma("y", mu=pm.HalfFlat("mean"), sigma=pm.HalfFlat("sd"), observed=[1.0])
    a, b = (mean / sd) ** 2, mean / sd**2
    change = np.array([[2 * a / mean, -2 * a / sd], [b / mean, -2 * b / sd]])
    natural = np.array([[special.polygamma(1, a), -1 / b], [-1 / b, a / b**2]])
    assert_information(model, {"mean": mean, "sd": sd}, change.T @ natural @ change)


@pytest.mark.parametrize(
    "likelihood", [lambda s, y: pm.Exponential("y", 1 / s, observed=y), lambda s, y: pm.Weibull("y", 1, s, observed=y)]
)
def test_missing_observations_carry_no_information(likelihood):
    with pm.Model() as model:
        likelihood(pm.HalfFlat("s"), [1.0, np.nan, 2.0, 3.0])
    assert_information(model, {"s": 2.0}, [[3 / 4]])


def test_with_nothing_flat_it_is_about_all_variables():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[0.0, 1.0])
        assert_information(None, {"mu": 0, "sigma": 2}, np.diag([0.5, 1.0]))


@pytest.mark.parametrize(
    "point, cause",
    [
        ({}, "depends on 'sigma'"),
        ({"sigma": -1}, "not defined"),
        ({"sigma": [1, 2]}, "shape"),
        ({"sgma": 1}, "'sigma'"),
    ],
)
def test_a_bad_point(point, cause):
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfFlat("sigma"), observed=[0.0])
    with pytest.raises(pmr.RazorError, match=cause):
        pmr.fisher_information(model)(point)

"""Posteriors that are derived from a model's own, against the integrals of a normal mean."""

import dataclasses

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from pymc_razor.estimators.integrate import integrate
from pymc_razor.estimators.methods import Options
from pymc_razor.model.coordinates.prior_draws import prior_draws
from pymc_razor.model.posterior.building import posterior_of

Y = 1.3


@pytest.fixture(scope="module")
def posterior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2).sum(), 1, observed=Y)
    return posterior_of(model)


def assert_integral(posterior, exact):
    found = integrate(posterior, Options(0.02, np.random.default_rng(0)))
    assert not found.diagnostics
    assert found.log_value == pytest.approx(exact, abs=4 * found.error + 1e-6)


def test_a_posterior_cannot_be_changed(posterior):
    with pytest.raises(dataclasses.FrozenInstanceError):
        posterior.likelihood_terms = ()


def test_a_power_of_the_likelihood(posterior):
    """A quarter power of a unit normal density is a normal density of variance 4, times a constant."""
    constant = np.log(8 * np.pi) / 2 - np.log(2 * np.pi) / 8
    assert_integral(posterior.powered(0.25), constant + stats.norm.logpdf(Y, 0, 6**0.5))


def test_another_likelihood_leaves_the_first_as_it_was(posterior):
    mu = posterior.model_graph.free["mu"].symbol
    assert_integral(posterior.with_likelihood(mu[0]), 0.5)
    assert_integral(posterior, stats.norm.logpdf(Y, 0, 3**0.5))


def test_a_cut_prior_is_not_renormalised(posterior):
    cut = pt.switch(posterior.model_graph.free["mu"].symbol[0] > 0, 0.0, -np.inf)
    assert_integral(posterior.with_prior({**posterior.prior_terms, "cut": cut}).with_likelihood(), np.log(0.5))


def test_a_slice(posterior):
    held = dataclasses.replace(posterior, point={"mu": np.array([0.5, np.nan])})
    assert_integral(held, stats.norm.logpdf(0.5) + stats.norm.logpdf(Y, 0.5, 2**0.5))


@pytest.mark.parametrize(("n", "eta"), [(2, 0.7), (3, 1.0), (5, 4.0)])
def test_draws_of_an_lkj_factor_have_its_spreads_and_correlations(n, eta):
    with pm.Model() as model:
        pm.LKJCholeskyCov("packed", n=n, eta=eta, sd_dist=pm.Exponential.dist(scale=10.0 ** np.arange(n)))
    factors = np.zeros((4000, n, n))
    draws = prior_draws(posterior_of(model).model_graph, 4000, np.random.default_rng(0))
    factors[:, *np.tril_indices(n)] = draws["packed"]
    spreads = np.linalg.norm(factors, axis=2)
    correlations = (factors @ factors.mT / spreads[:, None] / spreads[..., None])[:, *np.tril_indices(n, -1)]
    shape = eta - 1 + n / 2
    ranks = np.hstack(
        [stats.expon.cdf(spreads / 10.0 ** np.arange(n)), stats.beta.cdf(correlations, shape, shape, -1, 2)]
    )
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-4

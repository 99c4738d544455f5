"""The learning coefficient, and pilot data as the razor's truth."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from tests.judging import log_integral


def assert_coefficients(result, exact, largest):
    errors = result["learning_coefficient_error"]
    assert (np.abs(result["learning_coefficient"] - exact) < 4 * errors + 1e-5).all(), result["learning_coefficient"]
    assert (errors < largest).all()


@pytest.mark.parametrize("dim", [1, 3, pytest.param(6, marks=pytest.mark.slow)])
def test_a_normal_mean_at_every_sample_size(dim):
    """The truth is wider than the model, so the least divergence is not zero."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=dim), 1, observed=np.zeros(dim))
    rows = np.array([0.5, 3, 40, 1e4])
    exact = dim * (rows / (1 + rows) + 0.8**2 * rows / (1 + rows) ** 2) / 2
    assert_coefficients(
        pmr.razor(model, stats.norm(0.8, 1.3), dim * rows, random_seed=1), exact, 0.01 if dim < 4 else 0.1
    )


@pytest.mark.slow
def test_a_product_of_two_parameters_costs_less_than_one():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Normal("b"), 1, observed=[0.0])
    # R is proportional to exp(x) K0(x) / sqrt(n), with x = 1 / 4n.
    x = 1 / (4 * (n := np.array([10, 1e4])))
    assert_coefficients(pmr.razor(model, stats.norm(), n), 0.5 + x * (1 - special.k1(x) / special.k0(x)), 0.01)


def test_a_best_fit_on_the_boundary_costs_a_whole_unit():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu"), 1, observed=[0.0])
    result = pmr.razor(model, stats.norm(-1), 1e5)
    assert result["learning_coefficient"].item() == pytest.approx(1, abs=0.002)
    assert np.isnan(pmr.razor(model, [(stats.norm(), 5), (stats.norm(1), None)], 10)["learning_coefficient"]).all()


def test_pilot_counts_are_their_own_distribution():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[0])
    table = stats.rv_discrete(values=([0, 2, 5], [0.25, 0.5, 0.25]))
    found, exact = (pmr.razor(model, truth, [3, 300])["log_razor"] for truth in ([2, 0, 5, 2], table))
    np.testing.assert_allclose(found, exact, atol=2e-3)


def test_the_razor_of_a_pilot_regression_is_its_powered_likelihood():
    x, y = np.array([-1, 0.5, 2]), np.array([-0.4, 0.9, 1.1])
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("b") * x, 1, observed=np.zeros(3))
    exact = log_integral(
        lambda b: stats.norm.logpdf(b) + 4 * stats.laplace.logpdf(y, b[:, None] * x).sum(axis=1), (-2, 3)
    )
    assert pmr.razor(model, y, 12)["log_razor"].item() == pytest.approx(exact, abs=2e-3)

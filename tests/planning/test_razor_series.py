"""The razor's series, and its saddles."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from tests.planning.families import built, coin, coin_razor, fair, linear, linear_razor, normal, normal_razor

FIVE = ["fit", "dimension", "robustness", "volume", "curvature"]


def assert_within_error(result, exact):
    assert result["reliable"].all()
    assert np.all(np.abs(result["log_razor"].values - exact) <= result["error"].values + 1e-9)


def test_the_five_terms_of_a_coin():
    n, p = np.array([20, 200, 1e6]), 0.6
    result = pmr.razor(coin(), stats.bernoulli(p), n, method="series")
    # From Stirling's series for the beta function.
    expected = [0, -np.log(n) / 2, 0, np.log(2 / np.pi) / 2, -(2 + 1 / (p * (1 - p))) / (24 * n)]
    for name, value in zip(FIVE, expected, strict=True):
        np.testing.assert_allclose(result[name], value, atol=2e-6)
    np.testing.assert_allclose(sum(result[name] for name in FIVE), result["log_razor"])
    np.testing.assert_allclose(result["place"].sel(saddle=0, parameter="p"), p, atol=1e-8)
    assert_within_error(result, coin_razor((p, n)))


def test_a_truth_outside_the_family_has_a_fit_and_a_robustness():
    x, n, truth = np.ones(1), np.array([100, 1e4]), stats.norm(0, 2)
    flat = built(lambda: pm.Normal("y", 0, pm.Uniform("sigma", 0.1, 10), observed=x))
    result = pmr.razor(pmr.jeffreys(flat), stats.laplace(), n, method="series")
    np.testing.assert_allclose(result["fit"], -n * (np.log(4 * np.pi * np.e) / 2 - stats.laplace.entropy()))
    # Under a Laplace likelihood J is 1, and the divergence's curvature is twice the truth's density.
    flat = built(lambda: pm.Laplace("y", pm.Uniform("mu", -9, 9), 1, observed=x))
    result = pmr.razor(pmr.jeffreys(flat), truth, n, method="series")
    np.testing.assert_allclose(result["robustness"], -np.log(2 * truth.pdf(0)) / 2, atol=1e-5)


def test_a_proper_prior_has_its_own_term():
    x, n = np.random.default_rng(0).standard_normal((12, 5)), [10, 1e5]
    result = pmr.razor(linear(x), stats.norm(x[:, 0] ** 2), n, method="series", random_seed=1)
    assert "volume" not in result
    np.testing.assert_allclose(result["log_razor"], [linear_razor(x, x[:, 0] ** 2, size) for size in n], atol=1e-4)
    assert result["parameter"].values.tolist() == [f"b[{i}]" for i in range(5)]


def test_a_bound_that_cuts_the_peak_has_its_own_term():
    n, truth = np.array([100, 1e5]), stats.norm(4.85)
    result = pmr.razor(normal(), truth, n, method="series")
    assert result["boundary"][0] < -0.02
    assert result["boundary"][1] == 0
    assert_within_error(result, normal_razor(4.85, 1, truth.entropy(), n))


def test_a_changing_truth_moves_the_saddle():
    n = np.array([100, 400])
    result = pmr.razor(coin(), [(stats.bernoulli(0.7), 100), (stats.bernoulli(0.3), None)], n, method="series")
    np.testing.assert_allclose(result["place"].values.ravel(), [0.7, 0.4], atol=1e-7)
    assert_within_error(result, coin_razor((0.7, 100), (0.3, n - 100)))


def test_a_broad_saddle_hands_over_to_a_narrow_one():
    def mean(theta, exp):
        return [(theta + 1) * (theta - 1) * exp(theta), 0.05 * (theta - 1)]

    model = built(
        lambda: pm.Normal("y", pm.math.stack(mean(pm.Uniform("t", -2, 2), pm.math.exp)), 0.2, observed=[0.0, 0.0])
    )
    n, theta = np.geomspace(10, 1000, 7), -2 + 1e-4 * (np.arange(40_000) + 0.5)
    result = pmr.razor(model, stats.norm(0, 0.2), n, method="series")
    heights = -n[:, None] * np.sum(np.square(mean(theta, np.exp)), axis=0) / (4 * 0.2**2)
    assert_within_error(result, special.logsumexp(heights, axis=1) + np.log(1e-4 / 4))
    broad = special.softmax(heights, axis=1)[:, theta < 0.4].sum(axis=1)
    assert broad[0] > 0.7 and broad[-1] < 1e-6
    np.testing.assert_allclose(result["share"].sel(saddle=0), broad, atol=0.01)
    np.testing.assert_allclose(result["share"].sum("saddle"), 1)
    np.testing.assert_allclose(result["place"][-1, :, 0], [-1, 1], atol=0.02)


def test_too_few_observations_are_flagged():
    with pytest.warns(pmr.ReliabilityWarning, match="n = 2. truncation"):
        result = pmr.razor(coin(), stats.bernoulli(0.05), [2, 2000], method="series", precision=0.001)
    assert result["reliable"].values.tolist() == [False, True]


def test_a_maximum_on_a_wall_is_flagged():
    model = built(lambda: pm.Uniform("y", 0, pm.Pareto("end", 2, 0.5), observed=[0.1]))
    with pytest.warns(pmr.ReliabilityWarning, match="no_maximum"):
        assert pmr.razor(model, stats.uniform(0, 3), 50, method="series")["error"].item() == np.inf


def test_without_parameters_only_the_fit_is_left():
    result = pmr.razor(fair(), stats.bernoulli(0.6), 50, method="series")
    assert result["fit"].item() == pytest.approx(-50 * stats.entropy([0.6, 0.4], [0.5, 0.5]))
    assert result["log_razor"].item() == result["fit"].item()

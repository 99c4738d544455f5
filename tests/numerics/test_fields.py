"""Fields whose values are the logs of independent gamma variables, so that their integral and their law are known."""

import numpy as np
import pytest
from scipy import sparse, special, stats

from pymc_razor.numerics.laplace.assembly import Assembly
from pymc_razor.numerics.laplace.field import Field
from pymc_razor.numerics.laplace.matching import matched
from pymc_razor.numerics.laplace.switching import Switching, tuned_switching
from pymc_razor.numerics.laplace.tilt import fit_tilt, is_tilted


def log_gammas(size, start=0.0):
    """What is given is the shape, as a column."""
    identity = sparse.eye_array(size, dtype=bool, format="csr")
    return Field(
        lambda given, z: ((given[0] * z - np.exp(z)).sum(axis=1), given[0] - np.exp(z)),
        lambda given, z: z,
        lambda given, z: given[0][:, None] - np.exp(z),
        lambda given, count: np.empty((count, 0, size)),
        Assembly(identity, identity, np.zeros(size, int)),
        False,
        np.full(size, start),
    )


@pytest.mark.parametrize("start", [0.0, -10.0, 200.0, 800.0])
def test_the_fit_is_stirlings_formula_from_any_start(start):
    shapes = np.array([0.5, 3.0, 4000.0])
    with np.errstate(all="ignore"):
        fit = log_gammas(5, start).fit([shapes[:, None]], 3)
    np.testing.assert_allclose(fit.mode, np.log(shapes)[:, None].repeat(5, axis=1), atol=1e-7)
    stirling = (shapes - 0.5) * np.log(shapes) - shapes + np.log(2 * np.pi) / 2
    np.testing.assert_allclose(fit.log_mass, 5 * stirling, atol=0.002)


@pytest.mark.parametrize("flow", [Switching(), Switching(18, 3), Switching(12, 1, 0.05), Switching(12, 2, -0.02)])
def test_any_flow_gives_the_integral_and_the_law(flow):
    field, given, rng = log_gammas(12), [np.full((6000, 1), 3.0)], np.random.default_rng(0)
    fit = field.fit(given, 6000)
    z, log_weights, _ = flow(field, given, fit, rng)
    weights = np.exp(log_weights + fit.log_mass - 12 * special.gammaln(3))
    assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / 6000**0.5)
    assert weights.std() < 1
    chosen = z[rng.choice(6000, 2000, p=weights / weights.sum())]
    assert stats.kstest(np.exp(chosen.ravel()), "gamma", (3,)).statistic < 0.015


@pytest.mark.parametrize("flow", [Switching(), Switching(6, 3)])
def test_moves_keep_the_law_and_forget_the_start(flow):
    field, given, rng = log_gammas(12), [np.full((6000, 1), 3.0)], np.random.default_rng(0)
    start = np.log(rng.gamma(3, size=(6000, 12)))
    z = flow.moved(field, given, field.fit(given, 6000), start, rng)
    assert stats.kstest(np.exp(z.ravel()), "gamma", (3,)).pvalue > 1e-3
    assert abs(np.corrcoef(z.ravel(), start.ravel())[0, 1]) < 0.25


def test_the_matched_gaussian_is_the_variational_one_near_where_it_was_found():
    """For a shape a, the precision is a. The mean is log(a) less half the variance where the match was found."""
    field, shapes = log_gammas(400), np.array([[1.8], [2.0], [2.2]])
    laplace = field.fit([shapes], 3)
    fit = matched(field, [np.full((8, 1), 2.0)], 8)(field, [shapes], laplace)
    np.testing.assert_allclose(fit.mode.mean(axis=1), np.log(shapes[:, 0]) - 1 / 4, atol=0.03)
    np.testing.assert_allclose(np.exp(fit.factor.log_det / 200), shapes[:, 0], rtol=0.03)
    np.testing.assert_allclose(fit.log_mass, laplace.log_mass)


def test_turns_divide_the_variance_of_the_weights():
    """They are on separate orbits. Nine on one would not halve it."""
    field, given = log_gammas(50), [np.full((500, 1), 4.0)]
    one, nine = (Switching(18, n)(field, given, field.fit(given, 500), np.random.default_rng(0))[1] for n in (1, 9))
    assert nine.var() < one.var() / 2


def test_one_short_flow_does_for_thousands_of_values():
    """Without a flow the log weights would have a variance of 5 / 12 / 30 for each value, which is 28 in all."""
    field, given = log_gammas(2000), [np.full((100, 1), 30.0)]
    fit = field.fit(given, 100)
    flow = tuned_switching(lambda f: [a[None] for a in f(field, given, fit, np.random.default_rng(0))[1:]], 1.0)
    assert flow.leaps * flow.turns <= 18
    log_weights = flow(field, given, fit, np.random.default_rng(1))[1]
    assert special.logsumexp(log_weights + fit.log_mass, b=0.01) == pytest.approx(2000 * special.gammaln(30), abs=0.15)


def test_a_tilt_follows_a_trend_and_levels_off():
    def given(x):
        return [np.exp(x)[:, None].repeat(3, axis=1), x, np.ones(len(x), bool)]

    x, noise = np.r_[0, np.linspace(-0.05, 0.05, 6)], 0.1 * np.random.default_rng(0).normal(size=(7, 30))
    assert is_tilted(20 * x[:, None] + noise) and not is_tilted(noise)
    tilt = fit_tilt(given(x), 20 * x[:, None] + noise)
    np.testing.assert_allclose(tilt(given(np.array([0, 0.04, -0.04]))), [0, 0.8, -0.8], atol=0.06)
    assert np.abs(tilt(given(np.array([-700.0, 700.0])))).max() < 15

"""Changes of coordinates that straighten ridges and shorten tails, on plain functions of arrays."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from pymc_razor.execution.quiet import quietly
from pymc_razor.numerics.core.proposals import Student
from pymc_razor.numerics.core.straightening import Straightening
from pymc_razor.numerics.core.stretching import Shear
from pymc_razor.numerics.core.target import Integral, Target
from pymc_razor.numerics.integration import changes
from pymc_razor.numerics.integration.checks import check_coverage, check_ridges
from pymc_razor.numerics.integration.given_draws import FromGivenDraws, Thinning
from pymc_razor.numerics.integration.route import Attempt
from pymc_razor.numerics.integration.routes import BY_SMC, automatic
from tests.judging import flags
from tests.numerics import shapes

ROUTES = pytest.mark.parametrize("routes", [automatic, BY_SMC], ids=["auto", "smc"])
# Several times what any of these needs, and a small part of what a thin ridge takes as it stands.
LIMIT = 10**6


@pytest.fixture(autouse=True)
def _quiet():
    with quietly():
        yield


def random_straightening(rng):
    slices = [Student(rng.normal(size=3), np.eye(3) + 0.2 * rng.normal(size=(3, 3)), 5) for _ in range(6)]
    return Straightening.through(1, np.array([0, 2, 3]), np.linspace(-1, 1, 6), slices)


def random_shear(rng):
    return Shear(rng.normal(size=4), np.eye(4) + np.tril(rng.normal(size=(4, 4)), -1))


@pytest.mark.parametrize("make", [random_straightening, random_shear])
def test_a_map_has_its_inverse_its_jacobian_and_its_gradient(make):
    rng = np.random.default_rng(0)
    coordinates, z, steps = make(rng), rng.uniform(-1.3, 1.3, (20, 4)), 1e-6 * np.eye(4)
    np.testing.assert_allclose(coordinates.forward(coordinates.backward(z)), z, atol=1e-9)
    plain = Target(4, lambda x: np.sin(x).sum(axis=1), lambda x: (np.sin(x).sum(axis=1), np.cos(x)))
    jacobians = (coordinates.backward(z[:, None] + steps) - coordinates.backward(z[:, None] - steps)) / 2e-6
    expected = plain.value(coordinates.backward(z)) + np.linalg.slogdet(jacobians)[1]
    np.testing.assert_allclose(coordinates.target(plain).value(z), expected, atol=1e-6)
    for mapped in (coordinates.target(plain), coordinates.target(plain, jacobian=False)):
        differences = np.transpose([mapped.value(z + step) - mapped.value(z - step) for step in steps]) / 2e-6
        np.testing.assert_allclose(mapped.gradient(z)[1], differences, atol=1e-4)


@ROUTES
@pytest.mark.parametrize(
    "make",
    [
        shapes.banana,
        shapes.product,
        shapes.shared_scale,
        shapes.twisted_sheet,
        shapes.neals_funnel,
        shapes.poisson_groups,
        pytest.param(lambda: shapes.poisson_groups(groups=12, spread=0.7), id="strong data"),
        pytest.param(lambda: shapes.poisson_groups(spread=0.1, centred=True), id="centred", marks=pytest.mark.slow),
        pytest.param(
            lambda: shapes.side_by_side(shapes.banana(), shapes.shared_scale()), id="two", marks=pytest.mark.slow
        ),
    ],
)
def test_ridges_and_funnels_are_integrated(make, routes):
    target, exact = make()
    result, _ = shapes.estimate(target, routes, 0, LIMIT)
    assert not result.diagnostics
    assert result.log_value == pytest.approx(exact, abs=4 * result.error)


@pytest.mark.parametrize("has_gradient", [True, False])
def test_draws_come_back_in_the_first_coordinates_and_span_the_ridge(has_gradient):
    target, exact = shapes.banana(width=0.01)
    result, _ = shapes.estimate(target if has_gradient else replace(target, gradient=None), automatic, 0, LIMIT)
    x, y = result.draws.reshape(-1, 2).T
    assert result.log_value == pytest.approx(exact, abs=4 * result.error)
    assert (x.std(), (y - x**2).std() / 0.01) == pytest.approx((1, 1), abs=0.1)


@ROUTES
def test_a_long_tail_gets_its_share_of_the_draws(routes):
    target, exact = shapes.side_by_side(shapes.log_gammas([0.1]), shapes.log_gammas([50] * 20))
    result, _ = shapes.estimate(target, routes, 0, LIMIT)
    assert result.log_value == pytest.approx(exact, abs=4 * result.error)
    assert np.mean(result.draws[..., 0] < stats.loggamma.ppf(0.02, 0.1)) == pytest.approx(0.02, abs=0.012)


@pytest.mark.slow
@ROUTES
def test_the_error_bar_holds_under_a_long_tail(routes):
    target, exact = shapes.log_gammas([0.136])
    results = [shapes.estimate(target, routes, seed)[0] for seed in range(60)]
    z = np.array([(result.log_value - exact) / result.error for result in results])
    assert abs(z.mean()) < 3 / np.sqrt(len(z))
    assert 0.7 < z.std() < 1.3


@ROUTES
def test_a_shortened_tail_does_not_lead_into_rounding_error(routes):
    """Effects of 1 + tau z lose z once tau is below 1e-16, and the density then has infinite mass."""

    def gradient(x):
        tau = np.exp(x[:, :1])
        z = (1 + tau * x[:, 1:] - 1) / tau
        return x[:, 0] - tau[:, 0] - (z**2).sum(axis=1) / 2, np.column_stack([1 - tau[:, 0], -z])

    result, _ = shapes.estimate(Target(21, lambda x: gradient(x)[0], gradient), routes, 0, LIMIT)
    assert not result.diagnostics
    assert result.log_value == pytest.approx(20 * shapes.LOG_ROOT_TWO_PI, abs=4 * result.error)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_sheet_that_bends_both_ways_keeps_its_coordinates(seed):
    survey = shapes.survey_of(shapes.product(3, width=0.1)[0], seed)
    with quietly():
        assert survey.ridges
        assert changes.for_bends(survey) is None
        assert changes.for_ridges(survey) is None


def test_a_nearly_normal_peak_keeps_its_coordinates():
    survey = shapes.survey_of(shapes.log_gammas([20, 30], [[1, 1], [0, 1]])[0], 0)
    assert [choose(survey) for choose in changes.BEFORE_SAMPLING] == [None] * len(changes.BEFORE_SAMPLING)


@pytest.mark.parametrize("reach, expected", [(np.inf, set()), (1.3, {"missed_mass"})])
def test_draws_that_stop_short_on_a_ridge_are_flagged(reach, expected):
    (target, exact), rng = shapes.banana(width=0.01), np.random.default_rng(0)
    x = stats.truncnorm.rvs(-reach, reach, size=(4, 1000), random_state=rng)
    result = Integral(exact, 0.01, "bridge", draws=np.dstack([x, rng.normal(x**2, 0.01)]))
    checked = check_ridges(shapes.survey_of(target, 0), Attempt(FromGivenDraws(), Thinning(1, 0.01), result))
    assert flags(checked) == expected


def test_draws_that_stay_out_of_a_funnel_are_flagged():
    """The mouth's own draws stand in for chains that never enter the neck."""
    target, exact = shapes.poisson_groups(groups=6, spread=0, centred=True)
    result, _ = shapes.estimate(target, automatic, 0, LIMIT)
    assert not check_coverage(shapes.survey_of(target, 0), result).diagnostics
    x = result.draws.reshape(-1, target.dim)
    mouth = x[np.argsort(x[:, 0])[-3000:]]
    checked = check_coverage(shapes.survey_of(target, 0), Integral(exact, 0.01, "bridge", draws=mouth[None]))
    assert "neck of a funnel" in checked.diagnostics[0].remedy

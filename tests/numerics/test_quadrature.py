"""The maps and the rules on a line, against integrals that are known in closed form."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_razor.numerics.laplace.groups import Frames, GroupQuadrature, hermite_rule
from pymc_razor.numerics.laplace.rough_groups import over_counts
from pymc_razor.numerics.quadrature.laws import ScalarLaw, ScalarQuadrature
from pymc_razor.numerics.quadrature.line import quadrature
from pymc_razor.numerics.quadrature.maps import Interval
from pymc_razor.numerics.quadrature.rules import gauss_legendre, lobatto_nodes, sinh_rule, subdivide, tensor_grid
from tests.judging import log_integral

LOWER, UPPER = np.array([-np.inf, 2.0, -np.inf, -1.0]), np.array([np.inf, np.inf, 3.0, 4.0])


def test_each_kind_of_interval_has_its_own_map_and_that_map_s_derivative():
    interval, v = Interval(LOWER, UPPER), np.linspace(-5, 5, 11)[:, None] + np.zeros(4)
    with np.errstate(all="ignore"):
        y, line = interval.from_line(v), v[:, 0]
        slopes = (interval.from_line(v + 1e-5) - interval.from_line(v - 1e-5)) / 2e-5
        np.testing.assert_allclose(y.T, [line, 2 + np.exp(line), 3 - np.exp(-line), 5 * special.expit(line) - 1])
        np.testing.assert_allclose(interval.to_line(y), v, atol=1e-12)
        np.testing.assert_allclose(np.exp(interval.log_slope(v)), slopes, rtol=1e-7)
        np.testing.assert_allclose(interval.slope_at(y), slopes, rtol=1e-7)


def test_an_end_at_zero_is_approached_with_all_digits():
    assert Interval(-7.0, 0.0).from_line(np.array(600.0)) == pytest.approx(-7 * np.exp(-600), rel=1e-14, abs=0)


def test_gauss_s_rule_on_parts_of_panels_is_exact_for_a_polynomial():
    nodes, weights = gauss_legendre(subdivide(np.array([[0.0, 0.5], [0.5, 2.0]]), 3), 4)
    assert (weights * nodes**7).sum() == pytest.approx(2**8 / 8, rel=1e-14)


def test_lobatto_s_five_nodes():
    np.testing.assert_allclose(lobatto_nodes(5), [-1, -np.sqrt(3 / 7), 0, np.sqrt(3 / 7), 1], atol=1e-15)


@pytest.mark.parametrize("bend", [1.0, 3.0])
def test_the_sinh_rule_integrates_light_and_heavy_tails_in_two_dimensions(bend):
    z, log_weights = sinh_rule(0.125 * np.arange(-800, 801), 0.125, bend)
    x, weights = tensor_grid([z, z]), np.exp(np.add.outer(log_weights, log_weights)).ravel()
    assert weights @ (np.exp(-(x[:, 0] ** 2)) / (1 + x[:, 1] ** 2)) == pytest.approx(np.pi**1.5, rel=1e-12)


def test_adaptive_quadrature_resolves_a_kink():
    with np.errstate(divide="ignore"):
        found = quadrature(lambda x: -np.abs(x - 0.3), np.array([-40.0, 0.0, 40.0]))
    assert found.log_value == pytest.approx(np.log(2), abs=1e-8)


@pytest.mark.parametrize(
    "truth", [stats.norm(1e3, 0.01), stats.gamma(0.3), stats.beta(2, 5), stats.t(1.5), stats.geom(1e-4)]
)
def test_a_truth_s_rule_has_its_entropy_without_a_good_guess(truth):
    is_discrete, (lower, upper) = hasattr(truth.dist, "pmf"), np.array(truth.support(), float)[:, None]
    density = truth.logpmf if is_discrete else truth.logpdf
    with np.errstate(all="ignore"):
        law = ScalarLaw(density, lower, upper, is_discrete, np.empty((0, 1)), np.zeros((1, 1)), [density])
        rule, _ = ScalarQuadrature(law).rules(lambda y: 0 * y[None], np.empty((1, 0, 1)), np.array([1e-11]))
    assert rule.weights.sum() == pytest.approx(1, abs=1e-9)
    assert rule.entropy == pytest.approx(truth.entropy(), abs=1e-9)


@pytest.mark.parametrize("spread", [1.4, 3.0, 8.0])
def test_a_group_is_found_beside_the_wall_of_an_exponential(spread):
    """The rule starts many times too wide, so that some of its nodes have rates of millions."""
    time, counts = np.array([-1.0, 0, 1, 2]), np.array([0, 4, 3, 9])

    def log_density(level, slope):
        score = 1 + level[..., None] / 2 + spread * slope[..., None] * time
        return score @ counts - np.exp(score).sum(axis=-1) - (level**2 + slope**2) / 2

    anchor = Frames(np.full((1, 1, 2), 0.5), np.eye(2)[None, None])
    quadrature = GroupQuadrature(lambda _, x: log_density(x[..., 0], x[..., 1]), hermite_rule(7, 2), anchor)
    with np.errstate(all="ignore"):
        found = special.logsumexp(quadrature.terms({}, 1)[1])
    assert found == pytest.approx(log_integral(log_density, (-6, 6), (-3 / spread, 3 / spread)), abs=1e-3)


@pytest.mark.parametrize(
    ("wall", "near_share", "largest", "fineness"),
    [(0, 0.0, 1e8, 1), (150, 0.0, 1e8, 1), (100_000, 0.0, 1e8, 1), (0, 0.5, 3000, 1), (150, 0.5, 2000, 3)],
    ids=["one peak", "a wall", "a far wall", "two peaks", "the audit sees a spike at a wall"],
)
def test_counts_are_summed_wherever_their_mass_lies(wall, near_share, largest, fineness):
    means = np.geomspace(0.01, largest, 30)[:, None] * [1.0, 0.3]

    def densities(given, counts):
        beyond = counts[..., 0] - wall
        far, near = stats.poisson.logpmf(beyond, given[0][:, None]), stats.poisson.logpmf(beyond, 300)
        return np.logaddexp(np.log1p(-near_share) + far, np.log(near_share) + near)

    with np.errstate(all="ignore"):
        values, terms, lengths = over_counts(densities, [means], len(means), 2, fineness)
    assert (values % 1 == 0).all() and (lengths % 2 == 1).all()
    np.testing.assert_allclose(special.logsumexp(terms, axis=1), 0, atol=2e-3)

"""Differences, bisection and widths, against densities whose answers are known in closed form."""

import numpy as np
import pytest

from pymc_razor.numerics.core.bisection import bisect
from pymc_razor.numerics.core.differences import quadratic_at
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.core.widths import corner, count_within_width, locate, locate_at_all_scales

PRECISION = np.array([[2.0, 0.7], [0.7, 1.0]])


@pytest.mark.parametrize("has_gradient", [True, False])
def test_the_expansion_of_a_log_density_is_its_taylor_series(has_gradient):
    def value(x):
        return -np.einsum("ni,ij,nj->n", x, PRECISION, x) / 2 - np.exp(x[:, 0])

    def gradient(x):
        return value(x), -x @ PRECISION - np.exp(x[:, :1]) * [1, 0]

    point, factor = np.array([0.3, -1.0]), np.array([[1.0, 0.0], [0.5, 2.0]])
    found = quadratic_at(Target(2, value, gradient if has_gradient else None), point, factor, 1e-3, 1e-4)
    curvature = factor.T @ (PRECISION + np.diag([np.exp(0.3), 0])) @ factor
    assert found.value == value(point[None])[0]
    np.testing.assert_allclose(found.gradient, gradient(point[None])[1][0] @ factor, rtol=1e-6)
    np.testing.assert_allclose(found.curvature, curvature, rtol=1e-6)
    np.testing.assert_allclose(found.falls, 1e-6 * np.diag(curvature), rtol=1e-6)


def test_bisection_ends_on_neighbouring_floats_however_wide_the_bracket():
    walls = np.array([-3e200, -1e-200, 0.0, np.pi])
    inside, outside = bisect(lambda x: x <= walls, np.full(4, -1e300), np.full(4, 1e300))
    assert np.array_equal(inside, walls)
    assert np.array_equal(outside, np.nextafter(walls, np.inf))


def test_bisection_between_points_finds_the_edge_of_a_disc():
    far = np.array([[3.0, 4.0], [-12.0, 5.0]])
    inside, _ = bisect(lambda x: (x**2).sum(axis=1, keepdims=True) < 1, np.zeros(2), far, 45)
    np.testing.assert_allclose(inside, far / [[5], [13]], rtol=1e-11)


def test_a_width_is_where_the_slower_side_has_fallen_by_one():
    scales = 1.5 * 10.0 ** np.arange(-5, 6)
    target = Target(len(scales), lambda x: -np.maximum(x / scales, -100 * x / scales).sum(axis=1))
    distances, axes = 10.0 ** np.arange(-9, 9), np.arange(len(scales))[::-1]
    counts = count_within_width(target, np.zeros(len(scales)), axes, distances)
    assert np.array_equal(counts, np.searchsorted(distances, scales[axes]))


def test_a_peak_at_a_kink_and_a_wall_is_found():
    target = Target(2, lambda x: np.where(x[:, 1] >= 2, -np.abs(x[:, 0] - 5) / 0.01 - x[:, 1] / 30, -np.inf))
    found, scales = corner(target, np.array([4.9, 100.0])), np.array([0.01, 30])
    assert np.all(np.abs(found.centre - [5, 2]) < 0.5 * scales)
    assert np.all(np.abs(np.log(np.diag(found.factor) / scales)) < 1)


def test_normal_densities_of_all_places_and_sizes_are_located():
    means, spreads = np.array([0.0, -40.0, 1e3, 3.0]), np.array([1.0, 1e-3, 50.0, 1e8])
    centre, width, _ = locate(
        lambda rows, x: -(((x - means[rows, None]) / spreads[rows, None]) ** 2) / 2, np.zeros((4, 1))
    )
    assert np.all(np.abs(centre - means) < 1.5 * spreads)
    assert np.all(np.abs(np.log(width / (np.sqrt(2) * spreads))) < 0.7)


def test_the_search_at_all_scales_passes_over_a_lesser_peak():
    centre, width = locate_at_all_scales(
        lambda x: np.logaddexp(-((x / 0.01) ** 2) - 5, -(((x - 300) / 100) ** 2)), np.zeros((1, 1))
    )
    assert abs(centre[0] - 300) < 50
    assert 50 < width[0] < 200

"""Coordinates in which the density of a statistic is smooth, and a table of that density."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import interpolate

from pymc_razor.array_types import Array
from pymc_razor.numerics.quadrature.maps import Interval


@dataclass(eq=False)
class Axis(Interval):
    """The range of one statistic, and a coordinate on it in which a power law is a straight line."""

    centre: float = 0.0
    scale: float = 1.0
    """Without ends, the coordinate is linear within this distance of the centre, and logarithmic beyond."""
    is_discrete: bool = False

    def place(self, t: Array) -> tuple[Array, Array, Array]:
        """The coordinate, its derivative, and the derivative of the log of that."""
        if self.is_discrete:
            return t, np.ones(t.shape), np.zeros(t.shape)
        if np.isinf(self.lower) and np.isinf(self.upper):
            z = (t - self.centre) / self.scale
            return np.arcsinh(z), 1 / (self.scale * np.hypot(1, z)), -z / (self.scale * (1 + z**2))
        below, above = t - self.lower, self.upper - t
        return self.to_line(t), 1 / below + 1 / above, 1 / above - 1 / below

    def value(self, y: Array) -> Array:
        if np.isinf(self.lower) and np.isinf(self.upper):
            return self.centre + self.scale * np.sinh(y)
        return self.from_line(y)


def places(axes: Sequence[Axis], t: Array) -> Array:
    return np.column_stack([axis.place(column)[0] for axis, column in zip(axes, t.T, strict=True)])


class Surface:
    """A cubic spline through values on a grid, which goes on linearly beyond it."""

    def __init__(self, knots: Sequence[Array], values: Array) -> None:
        self.lower, self.upper = np.array([line[[0, -1]] for line in knots]).T
        splines = []
        for axis, line in enumerate(knots):
            splines.append(interpolate.make_interp_spline(line, values, axis=axis))
            values = np.moveaxis(splines[-1].c, 0, axis)
        self._spline = interpolate.NdBSpline(tuple(spline.t for spline in splines), values, 3)

    def __call__(self, y: Array, axis: int | None = None) -> Array:
        """The values at finite points, or their derivatives along an axis."""
        inside = np.clip(y, self.lower, self.upper)
        excess, result = y - inside, np.zeros(len(y))
        if axis is not None:
            excess[:, axis] = 1
        for orders in itertools.product([0, 1], repeat=y.shape[1]):
            if axis is None or orders[axis]:
                factor = excess[:, np.flatnonzero(orders)].prod(axis=1)
                if (rows := np.flatnonzero(factor)).size:
                    result[rows] += factor[rows] * self._spline(inside[rows], nu=orders)
        return result


@dataclass(frozen=True, eq=False)
class Tabulated:
    """The log density of some statistics, from that of their coordinates."""

    axes: Sequence[Axis]
    surface: Surface

    def covers(self, t: Array) -> Array:
        """Which rows are on the grid, beyond which the density is only continued."""
        y = places(self.axes, t)
        return np.all((y >= self.surface.lower) & (y <= self.surface.upper), axis=1)

    def __call__(self, t: Array, gradient: bool = False) -> Array:
        """The log density, or else its gradient. NaN outside the ends."""
        y, slopes, bends = np.stack([axis.place(column) for axis, column in zip(self.axes, t.T, strict=True)], axis=-1)
        inside = np.isfinite(y).all(axis=1)
        y = np.where(inside[:, None], y, 0)
        if not gradient:
            return np.where(inside, self.surface(y) + np.log(slopes).sum(axis=1), np.nan)
        derivatives = np.column_stack([self.surface(y, axis) for axis in range(y.shape[1])])
        return np.where(inside[:, None], derivatives * slopes + bends, np.nan)

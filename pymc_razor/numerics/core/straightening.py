"""Coordinates in which a bent ridge or a funnel is a straight tube of even width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import interpolate

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Student
from pymc_razor.numerics.core.stretching import CoordinateMap
from pymc_razor.numerics.core.target import Target

# The splines of the triangles may be simplified as far as that moves a point by this many widths of its slice.
TOLERANCE = 0.01


def _weighted_products(weights: Array, matrices: Array, v: Array) -> Array:
    """Each row of `v` times its own sum of the matrices, whose weights are the same row of `weights`."""
    return sum((weight[:, None] * (v @ m.T) for weight, m in zip(weights.T, matrices, strict=True)), np.zeros(v.shape))


@dataclass(frozen=True)
class Straightening(CoordinateMap):
    """x = centre(t) + triangle(t) (width(t) z) along the `free` axes, where t is the coordinate along `axis`.

    The three are splines through their values on some slices. Beyond the last slices the centre and the logarithm of
    the width go on in straight lines, and the triangle stays as it is. Its diagonal is one, so the map has an inverse.
    """

    axis: int
    free: Array
    spline: interpolate.CubicSpline
    """Its columns are the centre, the log width, and the weight of each of `triangles`."""
    triangles: Array
    """A few matrices with entries below the diagonal only, of which that part of the triangle is a weighted sum."""

    @staticmethod
    def through(axis: int, free: Array, knots: Array, shapes: Sequence[Student]) -> "Straightening":
        """The map under which the slice at each of the ascending `knots` has centre 0 and unit scale matrix."""
        # A coordinate whose spread passes through zero would make the triangle singular if it came first.
        spreads = np.log2([np.linalg.norm(shape.factor, axis=1) for shape in shapes])
        order = np.argsort(np.floor(np.ptp(spreads, axis=0)), kind="stable")
        factors = np.array([np.linalg.qr(shape.factor[order].T, mode="r").T for shape in shapes])
        widths = np.diagonal(factors, axis1=1, axis2=2)
        units = np.abs(widths[:, :, None] / widths[:, None]).min(axis=0)
        triangles = np.tril(factors / widths[:, None], -1) / units
        weights, sizes, basis = np.linalg.svd(triangles.reshape(len(knots), -1), full_matrices=False)
        rank = max(1, int((sizes > TOLERANCE).sum()))
        centres = np.array([shape.centre[order] for shape in shapes])
        columns = [centres, np.log(np.abs(widths)), (weights * sizes)[:, :rank]]
        triangles = np.tril(basis[:rank].reshape(rank, *units.shape) * units, -1)
        return Straightening(axis, free[order], interpolate.CubicSpline(knots, np.hstack(columns)), triangles)

    def _curves(self, t: Array) -> tuple[list[Array], list[Array]]:
        """The centre, the log width and the triangles' weights at each t, and the slopes of the three."""
        inside, size = np.clip(t, self.spline.x[0], self.spline.x[-1]), len(self.free)
        beyond, slopes = (t - inside)[:, None], self.spline(inside, 1)
        slopes[:, 2 * size :] *= beyond == 0
        values = self.spline(inside) + beyond * slopes
        return np.hsplit(values, [size, 2 * size]), np.hsplit(slopes, [size, 2 * size])

    def forward(self, x: Array) -> Array:
        z = np.array(x, float).reshape(-1, x.shape[-1])
        centre, log_width, weights = self._curves(z[:, self.axis])[0]
        v = z[:, self.free] - centre
        for i in range(1, len(self.free)):
            v[:, i] -= (weights * (v[:, :i] @ self.triangles[:, i, :i].T)).sum(axis=1)
        z[:, self.free] = v * np.exp(-log_width)
        return z.reshape(x.shape)

    def _expand(self, z: Array) -> tuple[Array, Array, Callable[[Array, bool], Array]]:
        """The old coordinates, the log Jacobian, and a function that takes gradients there to the new coordinates."""
        (centre, log_width, weights), (drift, growth, turn) = self._curves(z[:, self.axis])
        x, width = np.array(z, float), np.exp(log_width)
        v = z[:, self.free] * width
        x[:, self.free] = centre + v + _weighted_products(weights, self.triangles, v)

        def pull_back(gradients: Array, jacobian: bool) -> Array:
            across = gradients[:, self.free]
            in_v = across + _weighted_products(weights, self.triangles.swapaxes(1, 2), across)
            along = across * (drift + _weighted_products(turn, self.triangles, v)) + (in_v * v + jacobian) * growth
            gradients[:, self.axis] += along.sum(axis=1)
            gradients[:, self.free] = in_v * width
            return gradients

        return x, log_width.sum(axis=1), pull_back

    def backward(self, z: Array) -> Array:
        return self._expand(z.reshape(-1, z.shape[-1]))[0].reshape(z.shape)

    def target(self, target: Target, *, jacobian: bool = True) -> Target:
        def value(z: Array) -> Array:
            x, log_jacobian, _ = self._expand(z)
            return target.value(x) + jacobian * log_jacobian

        def gradient(z: Array) -> tuple[Array, Array]:
            assert target.gradient is not None
            x, log_jacobian, pull_back = self._expand(z)
            values, gradients = target.gradient(x)
            return values + jacobian * log_jacobian, pull_back(gradients, jacobian)

        return replace(target, value=value, gradient=target.gradient and gradient)

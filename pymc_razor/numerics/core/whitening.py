"""A normal density with a scale for each coordinate and a few slanting axes, for targets too large for a covariance."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from pymc_razor.array_types import Array

MOST_AXES = 256
FITTED_ROWS = 1536
# An axis is kept if the force along it has this variance, which a width that is off by a third gives it, and
# this many times the variance along a typical one.
LEAST_FORCE, ABOVE_TYPICAL = 0.3, 2.0
ROUNDS = 3


@dataclass(frozen=True)
class Whitening:
    """The linear map that takes a standard normal to this one."""

    centre: Array
    scale: Array
    axes: Array
    """Orthonormal rows, in units of `scale`."""
    widths: Array
    """The standard deviation along each of those."""

    @staticmethod
    def diagonal(centre: Array, scale: Array) -> "Whitening":
        return Whitening(centre, scale, np.zeros((0, len(centre))), np.zeros(0))

    @property
    def log_det(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.widths).sum())

    def _stretch(self, z: Array, factors: Array) -> Array:
        return z + (z @ self.axes.T * (factors - 1)) @ self.axes if len(factors) else z

    def colour(self, e: Array) -> Array:
        return self.centre + self.scale * self._stretch(e, self.widths)

    def whiten(self, x: Array) -> Array:
        return self._stretch((x - self.centre) / self.scale, 1 / self.widths)

    def whiten_gradient(self, gradients: Array) -> Array:
        return self._stretch(gradients * self.scale, self.widths)


def _axes(forces: Array) -> Array:
    """The directions of the largest forces in three quarters of the rows, if the other rows bear them out."""
    seen, held = np.split(forces, [3 * len(forces) // 4])
    count = min(MOST_AXES, len(seen) // 2, forces.shape[1] // 2)
    mixes = linalg.eigh(seen @ seen.T, subset_by_index=[len(seen) - count, len(seen) - 1])[1]
    axes = np.linalg.qr(seen.T @ mixes[:, ::-1])[0].T
    along = ((held @ axes.T) ** 2).mean(axis=0)
    typical = ((held**2).mean(axis=0).sum() - along.sum()) / (forces.shape[1] - count)
    return axes[along > max(LEAST_FORCE, ABOVE_TYPICAL * typical)]


def _ratio(x: Array, gradients: Array) -> Array:
    """For each column, the width of a normal that has these deviations and gradients."""
    ratios = np.sqrt(np.linalg.norm(x, axis=0) / np.linalg.norm(gradients, axis=0))
    return np.where((ratios > 0) & (ratios < np.inf), ratios, 1.0)


def fit_whitening(x: Array, gradients: Array) -> Whitening:
    """The normal that fits draws, as rows of which neighbours may be alike, and the log density's gradients at them.

    Under a standard normal a point and its gradient cancel. What is left of their sum is a *force*, which lies along
    the directions that are too wide or too narrow. The covariance within those is the geometric mean of the draws'
    and the inverse of the gradients', which is exact for a normal target, whether or not the draws have mixed.
    """
    centre, slope = x.mean(axis=0), gradients.mean(axis=0)
    x, gradients = x - centre, gradients - slope
    scale, rows = _ratio(x, gradients), slice(None, None, -(-len(x) // FITTED_ROWS))
    for left in reversed(range(ROUNDS)):
        z, pulls = x / scale, gradients * scale
        axes = _axes(z[rows] + pulls[rows])
        if left:
            scale = scale * _ratio(z - z @ axes.T @ axes, pulls - pulls @ axes.T @ axes)
    if not len(axes):
        return Whitening.diagonal(centre, scale)
    root = np.linalg.qr(np.vstack([pulls @ axes.T, 1e-6 * np.eye(len(axes))]), mode="r")
    _, sizes, turn = np.linalg.svd(z @ axes.T @ root.T, full_matrices=False)
    turn, widths, _ = np.linalg.svd(linalg.solve_triangular(root, turn.T * np.sqrt(sizes + 1e-12)))
    return Whitening(centre, scale, turn.T @ axes, widths)

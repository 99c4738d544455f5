"""Coordinates in which a density that bends in many directions at once, as a parabola does in one, is straight."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import covariance_factor
from pymc_razor.numerics.core.stretching import CoordinateMap
from pymc_razor.numerics.core.target import Target

# Under a normal density no quadratic has a variance below half its mean squared slope. The draws lie close to a
# level surface of one that has less than this.
THIN = 0.08


@dataclass(frozen=True)
class Bend(CoordinateMap):
    """x = z + q(u) @ shifts, where u = (z - centre) @ along and each entry of q is a quadratic in u.

    No shift changes u, so the map keeps volumes, and its inverse subtracts what it adds.
    """

    centre: Array
    along: Array
    shifts: Array
    forms: Array
    """A symmetric matrix for each shift."""

    def _halves(self, z: Array) -> tuple[Array, Array]:
        """For each point its offset, and half the gradient in u of each quadratic."""
        u, size = (z - self.centre) @ self.along, self.along.shape[1]
        halves = (u @ self.forms.reshape(-1, size).T).reshape(*u.shape[:-1], -1, size)
        return np.einsum("...ki,...i->...k", halves, u) @ self.shifts, halves

    def forward(self, x: Array) -> Array:
        return x - self._halves(x)[0]

    def backward(self, z: Array) -> Array:
        return z + self._halves(z)[0]

    def target(self, target: Target, *, jacobian: bool = True) -> Target:
        def gradient(z: Array) -> tuple[Array, Array]:
            assert target.gradient is not None
            offsets, halves = self._halves(z)
            values, gradients = target.gradient(z + offsets)
            return values, gradients + 2 * np.einsum("nk,nki->ni", gradients @ self.shifts.T, halves) @ self.along.T

        return replace(target, value=lambda z: target.value(self.backward(z)), gradient=target.gradient and gradient)


def _products(z: Array) -> Array:
    """The products of two coordinates, each scaled to a mean squared slope of one where z is white."""
    rows, columns = np.triu_indices(z.shape[1])
    return z[:, rows] * z[:, columns] / np.where(rows == columns, 2, np.sqrt(2))


def _as_forms(coefficients: Array, size: int) -> Array:
    """The symmetric matrices of the quadratics whose coefficients on `_products` are the columns."""
    rows, columns = np.triu_indices(size)
    forms = np.zeros((coefficients.shape[1], size, size))
    forms[:, rows, columns] = coefficients.T / np.where(rows == columns, 2, np.sqrt(2))
    return (forms + forms.swapaxes(1, 2)) / 2


def fit_bend(x: Array) -> Bend | None:
    """The map that straightens rough draws, if they lie close to parabolas.

    The quadratics that hardly vary over the draws are linear in some directions, which need not be coordinates.
    Along those the draws are shifted, by their regression on the squares and products of the others.
    """
    centre, dim = x.mean(axis=0), x.shape[1]
    factor = covariance_factor(x - centre, np.full(len(x), 1 / len(x)))
    z = np.linalg.solve(factor, (x - centre).T).T
    variances, vectors = np.linalg.eigh(np.cov(np.hstack([z, _products(z)]), rowvar=False))
    if not (count := min(int((variances < THIN).sum()), dim - 1)):
        return None
    forms = _as_forms(vectors[dim:, :count], dim)
    curvatures, directions = np.linalg.eigh(np.einsum("kij,kjl->il", forms, forms))
    # Any direction that the quadratics do not read at all is linear too, and gets no shift to speak of.
    flat = 1 + int(np.argmax(np.diff(np.log(curvatures + 1e-3 * curvatures[-1]))))
    linear, u = directions[:, :flat], z @ directions[:, flat:]
    fitted = np.linalg.lstsq(np.column_stack([np.ones(len(u)), u, _products(u)]), z @ linear)[0]
    along = np.linalg.solve(factor.T, directions[:, flat:])
    return Bend(centre, along, (factor @ linear).T, _as_forms(fitted[1 + dim - flat :], dim - flat))

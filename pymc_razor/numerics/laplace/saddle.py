"""The expansion of an integral about a peak, to the first order beyond Laplace's.

In coordinates that make the Hessian of the energy E the identity, the integral of exp(P - E) is
Laplace's approximation times 1 + c, where v_i = E_ijj and

    c = -E_iijj / 8 + v.v / 8 + E_ijk E_ijk / 12 + P_ii / 2 + P_i P_i / 2 - P_i v_i / 2.

With P = F / 2 this is the c / N of `docs/mathematics.md`.
"""

from collections.abc import Callable

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import quadratic_at, slope
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.modes import Mode

# In standard deviations. Richardson's rule on this step and its half leaves an error of order step^4.
STEP = 0.1


def _richardson(differences: Callable[[float], tuple[Array, Array]]) -> tuple[Array, Array]:
    (a, b), (fine_a, fine_b) = differences(STEP), differences(STEP / 2)
    return (4 * fine_a - a) / 3, (4 * fine_b - b) / 3


def _energy_derivatives(target: Target, mode: Mode) -> tuple[Array, Array]:
    """E_ijk and E_iijj, from the gradient along each axis and each sum of two axes."""
    dim, centre, factor = target.dim, mode.shape.centre, mode.shape.factor
    derivatives = slope(target, factor, 1e-3)
    rows, columns = np.triu_indices(dim, 1)
    axes = np.eye(dim)
    directions = np.vstack([axes, axes[rows] + axes[columns]])

    def force(z: Array) -> Array:
        log_densities, gradients = derivatives(centre + z @ factor.T)
        return np.where(np.isfinite(log_densities)[:, None], -gradients, np.nan)

    at_peak = force(np.zeros((1, dim)))
    # Its error is divided by step^2 below, so it is extrapolated too.
    coarse, fine = (quadratic_at(target, centre, factor, h, 1e-3).curvature for h in (STEP / 5, STEP / 10))
    hessian = (4 * fine - coarse) / 3

    def differences(h: float) -> tuple[Array, Array]:
        ahead, behind = force(h * directions), force(-h * directions)
        second = (ahead + behind - 2 * at_peak) / h**2  # E_i.. twice along the direction
        cubic = 3 * (ahead - behind - 2 * h * directions @ hessian) / h**3  # E_i... three times
        third = np.empty((dim, dim, dim))
        third[np.arange(dim), np.arange(dim)] = second[:dim]
        third[rows, columns] = third[columns, rows] = (second[dim:] - second[rows] - second[columns]) / 2
        # Along e_i + e_j, entry i of `cubic` is E_iiii + 3 E_iiij + 3 E_iijj + E_ijjj.
        single, pair = cubic[:dim], cubic[dim:][np.arange(len(rows)), rows]
        fourth = np.diag(np.diag(single))
        mixed = (pair - single[rows, rows] - 3 * single[rows, columns] - single[columns, rows]) / 3
        fourth[rows, columns] = fourth[columns, rows] = mixed
        return third, fourth

    return _richardson(differences)


def correction(target: Target, mode: Mode, weight: Target | None = None) -> float:
    """The c above, for E = -`target` with its peak at `mode`, and P = `weight`."""
    third, fourth = _energy_derivatives(target, mode)
    v = np.einsum("ijj->i", third)
    c = -fourth.sum() / 8 + v @ v / 8 + (third**2).sum() / 12
    if weight is not None:
        centre, axes = mode.shape.centre, mode.shape.factor.T
        middle = weight.value(centre[None])

        def differences(h: float) -> tuple[Array, Array]:
            ahead, behind = weight.value(centre + h * axes), weight.value(centre - h * axes)
            return (ahead - behind) / (2 * h), (ahead + behind - 2 * middle) / h**2

        first, second = _richardson(differences)
        c += second.sum() / 2 + first @ first / 2 - first @ v / 2
    return float(c)

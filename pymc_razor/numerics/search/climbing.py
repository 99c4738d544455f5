"""Climbs up a log density, many at a time."""

from collections.abc import Callable

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import slope
from pymc_razor.numerics.core.target import Target

# A step has left a wall if the gradient falls to this share of what it was.
WALL = 0.1
# However stiff the first direction is, no climb ends while one that it has not explored has a steeper slope than this.
LEVEL = 0.03


def batched_bfgs(
    target: Target,
    x: Array,
    scale: Array,
    iterations: int = 150,
    gain: float = 1e-7,
    is_open: Callable[[Array], Array] | None = None,
) -> tuple[Array, Array, Array]:
    """Self-scaling BFGS (Oren and Luenberger 1974) from every row of `x` at once, so that each iteration is one batch.

    A climb ends when a step promises less than `gain`, or at a point of which `is_open` is false. Coordinates whose
    `scale` is 0 are held. Returns the end points, their heights, and the inverse Hessians in units of `scale`.
    """
    evaluate = slope(target, np.diag(scale), 1e-6 if target.cost else 1e-7)
    origin, x, unit = x, x.copy(), np.where(scale > 0, scale, 1)
    log_density, gradient = evaluate(x)
    inverse = np.tile(np.eye(target.dim), (len(x), 1, 1))
    length = 1 / np.maximum(np.abs(gradient).max(axis=1), 1)
    fresh, smallest = np.ones(len(x), bool), min(gain / LEVEL**2, 1.0)
    active = np.flatnonzero(np.isfinite(log_density))
    for _ in range(iterations + 6 * target.dim):
        direction = (inverse[active] @ gradient[active, :, None])[..., 0]
        rise = np.vecdot(direction, gradient[active])
        going = (np.isfinite(rise) & (rise * np.minimum(length[active], 1) > gain)) | fresh[active]
        going &= (length[active] > 0) & (np.abs(gradient[active]).max(axis=1) > 0)
        going &= is_open(x[active]) if is_open else True
        active, direction, rise = active[going], direction[going], rise[going]
        if not active.size:
            break
        # No step goes further than a few widths of the region that is searched, plus the way come so far.
        reach = 5 + np.abs((x[active] - origin[active]) / unit).max(axis=1)
        length[active] = np.minimum(length[active], reach / np.abs(direction).max(axis=1))
        step = length[active, None] * direction
        new_height, new_gradient = evaluate(x[active] + step * scale)
        better = new_height > log_density[active] + 1e-4 * length[active] * rise
        length[active[~better]] *= 0.2
        rows, step, change = active[better], step[better], (gradient[active] - new_gradient)[better]
        x[rows] += step * scale
        log_density[rows], gradient[rows] = new_height[better], new_gradient[better]
        if fresh.any():
            # A first step down a steep wall says nothing of the curvature at its foot, so the climb begins again.
            steepness = np.abs(gradient[rows]).max(axis=1)
            again = fresh[rows] & (steepness > 1) & (steepness < WALL * np.abs(change).max(axis=1))
            length[rows[again]] = 1 / steepness[again]
            rows, step, change = rows[~again], step[~again], change[~again]
        curvature = np.vecdot(step, change)
        bent = curvature > 1e-10 * np.sqrt(np.vecdot(step, step)) * np.sqrt(np.vecdot(change, change))
        length[rows[~bent]] *= 3
        rows, step, change, curvature = rows[bent], step[bent], change[bent], curvature[bent, None]
        pulled = (inverse[rows] @ change[..., None])[..., 0] / curvature
        # The first step sets the size of the whole matrix, and later ones may only enlarge it.
        size = np.maximum(1 / np.vecdot(pulled, change), np.where(fresh[rows], smallest, 1.0))
        pulled *= size[:, None]
        half = (1 + np.vecdot(pulled, change)[:, None]) / (2 * curvature) * step - pulled
        update = np.array([half, step]).transpose(1, 2, 0) @ np.array([step, half]).swapaxes(0, 1)
        inverse[rows] = size[:, None, None] * inverse[rows] + update
        length[rows] = np.where(fresh[rows] | (target.dim == 1), 1, np.minimum(10 * length[rows], 1))
        fresh[rows] = False
        fresh[active[length[active] * rise < 1e-12]] = False
    return x, log_density, inverse

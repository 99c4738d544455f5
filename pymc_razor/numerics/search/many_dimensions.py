"""Further climbs for densities of so many coordinates that few can each afford an inverse Hessian."""

import numpy as np
from scipy import optimize

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import slope
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.modes import DENSE_ENTRIES, STARTS, Search, hopeless_below, with_climbs

STEPS = 80
# A climb that has come within this squared distance of a known peak, for each dimension, is on its way to it.
NEAR = 1.0
MOST_STRAYS = 4


def limited_memory_climb(target: Target, start: Array, scale: Array) -> Array:
    """Where a few hundred steps of L-BFGS lead."""

    def depth(z: Array) -> tuple[float, Array]:
        assert target.gradient is not None
        heights, gradients = target.gradient(start + scale * z[None])
        return min(-heights[0], 1e300), -scale * gradients[0]

    return start + scale * optimize.minimize(depth, 0 * start, method="L-BFGS-B", jac=True, options={"maxiter": 300}).x


def _ascend(target: Target, found: Search, x: Array) -> tuple[Array, Array]:
    """The ends of the climbs that do not come near a known peak, and their heights.

    The steps are Barzilai and Borwein's (1988), in coordinates in which the largest peak is round.
    """
    factor = found.modes[0].shape.factor
    evaluate = slope(target, factor, 1e-4)
    heights, gradients = evaluate(x)
    lengths = np.ones(len(x))
    for _ in range(STEPS):
        is_away = np.all([mode.shape.squared_distance(x) > NEAR * target.dim for mode in found.modes], axis=0)
        x, heights, gradients, lengths = (a[is_away & np.isfinite(heights)] for a in (x, heights, gradients, lengths))
        if not len(x):
            break
        steps = lengths[:, None] * gradients
        new_heights, new_gradients = evaluate(trials := x + steps @ factor.T)
        curvature = (steps * (gradients - new_gradients)).sum(axis=1)
        better = new_heights > heights
        lengths = np.where(
            better, np.where(curvature > 0, (steps**2).sum(axis=1) / curvature, 4 * lengths), lengths / 8
        )
        x[better], heights[better], gradients[better] = trials[better], new_heights[better], new_gradients[better]
    return x, heights


def climb_lightly(task: SearchTask, found: Search) -> Search:
    """Make up the full number of starts with climbs that share one peak's shape, and finish those that stray."""
    target, scale = task.target, task.search_density.scale
    count = int(task.effort * (STARTS - DENSE_ENTRIES / target.dim**2))
    if count < 1 or not found.modes or target.gradient is None or task.budget.left < 10 * STEPS * count:
        return found
    starts = task.search_density.sample(count, task.rng)
    if task.clues.draws is not None:
        starts[::2] = task.clues.draws[task.rng.integers(len(task.clues.draws), size=len(starts[::2]))]
    with task.budget.ignoring_undefined():
        ends, heights = _ascend(target, found, starts)
    strays = [i for i in np.argsort(-heights)[:MOST_STRAYS] if heights[i] > hopeless_below(found.top, target.dim)]
    return with_climbs(target, found, ends[strays], scale, 1) if strays else found

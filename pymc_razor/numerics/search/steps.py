"""The lumps of a density that changes in steps, on which no climb moves and no curvature shows a shape."""

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import covariance_factor
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.target import log_mean_exp, normalised
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.modes import ENOUGH_HITS, NEGLIGIBLE, Kind, Mode, Search, corner_near

# A lump's shape is fitted in so many rounds of weighted draws, with so many for each coordinate.
ROUNDS, DRAWS = 4, 128
DOF = 4.0


def _fitted(task: SearchTask, corner: Student) -> Mode:
    """The lump about a corner. Widths along the axes end at the first step down, and miss a lump that lies aslant."""
    shape, dim = Student(corner.centre, 2 * corner.factor, DOF), task.target.dim
    for _ in range(ROUNDS):
        x = (proposal := Mixture((shape,), np.ones(1))).sample(DRAWS * dim, task.rng)
        log_weights = np.maximum(task.target.value(x) - proposal.value(x), -1e300)
        # No single draw may decide the shape.
        weights = normalised(np.minimum(log_weights, np.sort(log_weights)[-4 * dim]))
        shape = Student(weights @ x, covariance_factor(x - weights @ x, weights), DOF)
    return Mode(shape, log_mean_exp(log_weights) - Mode(shape, 0.0).log_mass, ENOUGH_HITS, Kind.CORNER)


def with_lumps_near(task: SearchTask, found: Search, points: Array, heights: Array, most: int) -> Search:
    """Add the lumps near the higher of some points, as far as they lie apart. At `most` so many are looked at."""

    def is_known(point: Array) -> bool:
        return any(mode.shape.squared_distance(point[None])[0] < len(point) for mode in found.modes)

    for i in np.argsort(-heights):
        if most and heights[i] > found.top - NEGLIGIBLE and not is_known(points[i]):
            corner, most = corner_near(task.target, points[i]), most - 1
            found = found.with_points(corner.shape.centre[None], np.array([corner.log_density]))
            if not is_known(corner.shape.centre) and not is_known((new := _fitted(task, corner.shape)).shape.centre):
                found = found.with_modes([*found.modes, new])
    return found

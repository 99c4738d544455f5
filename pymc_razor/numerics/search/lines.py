"""The values of a density along whole coordinates, on grids that are refined until they show every peak."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import LARGEST_BATCH, embedded, values_along
from pymc_razor.numerics.search.clues import SearchTask

# Operations on array entries for the first grids of all the coordinates together, and for the refined grid of one.
FIRST_WORK, REFINED_WORK = 1e7, 2e10
FIRST_POINTS, REFINED_POINTS = (16, 4096), (4096, 2**20)
# A rise or a fall of fewer nats is taken for noise.
FLAT = 1e-3
# Turning points that are this many cells apart, or fewer, show that there may be others between them.
TOO_CLOSE = 2
# The cells on either side of such a pair that are halved with it.
MARGIN = 4
# A cell of a rugged line is halved too if it is this many times as wide as is usual among so many neighbours.
COARSER, NEIGHBOURS = 3.0, 65
# The share of the prior's range that may stay unresolved, as the shortest periods do under a prior that reaches zero.
UNRESOLVED_SHARE = 3e-4
NARROWEST_CELL = 1e-9
# A line with this many peaks is rugged.
RUGGED = 12
# A logistic density with this many scales of the search density as its own has about the same spread.
LOGISTIC_SCALE = 0.6


@dataclass(frozen=True)
class Line:
    """The log density at ascending places along one axis, with the other coordinates held."""

    axis: int
    places: Array
    values: Array

    @cached_property
    def _turns(self) -> tuple[Array, Array]:
        """The indices of the turning points, and which of them are tops."""
        values = np.maximum(self.values, -1e300)
        steps = np.diff(values)
        moving = np.flatnonzero(np.abs(steps) > FLAT + 1e-9 * np.abs(values[1:]))
        is_rising = np.r_[True, steps[moving] > 0, False]
        changes = np.flatnonzero(is_rising[1:] != is_rising[:-1])
        return np.r_[0, moving + 1][changes], is_rising[changes]

    @property
    def tops(self) -> Array:
        """The indices of the local maxima."""
        turns, is_top = self._turns
        return turns[is_top]

    @property
    def is_rugged(self) -> bool:
        return len(self.tops) >= RUGGED

    @property
    def unresolved(self) -> Array:
        """Which cells lie near turning points that are too close together for the grid, or are too wide."""
        turns = self._turns[0]
        is_close = np.zeros(len(self.places), bool)
        is_close[turns[:-1][np.diff(turns) <= TOO_CLOSE]] = True
        # By chance a stretch of a rugged line looks smooth on a coarse grid. Its cells then stand out among the rest.
        log_widths = np.log(np.maximum(np.diff(self.places), 1e-300))
        is_coarse = log_widths > ndimage.uniform_filter1d(log_widths, NEIGHBOURS) + np.log(COARSER)
        return ndimage.maximum_filter1d(is_close, 2 * MARGIN + 1)[:-1] | (is_coarse & self.is_rugged)


def shares_below(task: SearchTask, axis: int, places: Array) -> Array:
    """About the share of the prior that lies below each place on an axis."""
    return special.expit((places - task.search_density.centre[axis]) / LOGISTIC_SCALE / task.search_density.scale[axis])


def even_places(task: SearchTask, axes: Array, count: int) -> Array:
    """For each axis a row of ascending places, one at random in each of `count` about equal shares of the prior."""
    shares = (np.arange(count) + task.rng.uniform(0.1, 0.9, (len(axes), count))) / count
    centre, scale = task.search_density.centre[axes, None], task.search_density.scale[axes, None]
    return centre + LOGISTIC_SCALE * scale * special.logit(shares)


def first_lines(task: SearchTask, point: Array, axes: Array) -> list[Line]:
    """A line through `point` along each of `axes`, as fine as little work allows."""
    count = task.effort * np.clip(FIRST_WORK / (task.clues.work * task.target.dim), *FIRST_POINTS)
    places = even_places(task, axes, int(max(min(count, task.budget.left / (16 * task.target.dim)), 2)))
    places = np.sort(np.column_stack([places, point[axes]]), axis=1)
    values = values_along(task.target.value, point, np.repeat(axes, places.shape[1]), places.ravel()).reshape(
        places.shape
    )
    return [Line(int(axis), *rows) for axis, *rows in zip(axes, places, values, strict=True)]


def most_points(task: SearchTask) -> float:
    """The most points that one scan may take."""
    return min(task.effort * np.clip(REFINED_WORK / task.clues.work, *REFINED_POINTS), task.budget.left / 8)


def refine(task: SearchTask, point: Array, line: Line) -> tuple[Line, bool]:
    """The line with its cells halved wherever it is unresolved, and whether that came to an end."""
    most = most_points(task)
    while True:
        widths = np.diff(shares_below(task, line.axis, line.places))
        cells = np.flatnonzero(line.unresolved & (widths > NARROWEST_CELL))
        if (is_resolved := widths[cells].sum() < UNRESOLVED_SHARE) or len(line.places) + len(cells) > most:
            return line, is_resolved
        task.budget.report("scanning for peaks", len(line.places) / most)
        new = line.places[cells] + np.diff(line.places)[cells] * task.rng.uniform(0.4, 0.6, len(cells))
        values = values_along(task.target.value, point, np.full(len(new), line.axis), new)
        line = Line(line.axis, np.insert(line.places, cells + 1, new), np.insert(line.values, cells + 1, values))


def is_stepped(task: SearchTask, point: Array, line: Line) -> bool:
    """Whether the density is all but level in the middle of the cells over which it changes most."""
    changes = np.nan_to_num(np.abs(np.diff(line.values)), posinf=0.0)
    cells = np.argsort(-changes)[:RUGGED]
    places = line.places[cells] + np.diff(line.places)[cells] * np.array([[0.5], [0.5001]])
    here, beside = np.split(values_along(task.target.value, point, np.full(places.size, line.axis), places.ravel()), 2)
    return bool(np.median(np.abs(here - beside) / changes[cells]) < 1e-6)


def oddness(task: SearchTask, point: Array, axes: Array, places: Array) -> tuple[Array, Array]:
    """The log density at copies of `point` with some axes at the rows of `places`, and how unusual each copy is.

    Where the data hold a period, the density pulls hard on the amplitude and the phase, even if theirs at `point` are
    so wrong that it is low there. So the sum of the squared deviations of the density and of its gradient is a
    periodogram for any model. It stands in for integrating the amplitudes out.
    """
    target, others = task.target, np.delete(np.arange(len(point)), axes)
    values, scores, usual = [], [], None
    order = task.rng.permutation(len(places))
    for rows in np.array_split(order, 1 + len(places) * len(point) // LARGEST_BATCH):
        x = embedded(places[rows], axes, point)
        heights, gradients = target.gradient(x) if target.gradient else (target.value(x), np.zeros(x.shape))
        features = np.column_stack([np.maximum(heights, -1e100), gradients[:, others]])
        usual = np.quantile(features[:4096], [0.25, 0.5, 0.75], axis=0) if usual is None else usual
        spread = np.where(usual[2] - usual[0] > 1e-9 * np.abs(usual[1]), usual[2] - usual[0], np.inf)
        values.append(heights)
        scores.append(np.where(np.isfinite(heights), (((features - usual[1]) / spread) ** 2).sum(axis=1), 0))
    return np.concatenate(values)[np.argsort(order)], np.concatenate(scores)[np.argsort(order)]

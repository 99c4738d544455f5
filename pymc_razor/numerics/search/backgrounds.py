"""The mass that lies in countless small peaks along rugged axes, as when the data show no period or a faint one."""

import itertools
from collections.abc import Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import covariance_factor, tail_dof
from pymc_razor.numerics.core.proposals import SearchDensity, Student
from pymc_razor.numerics.core.target import embedded, log_mean_exp
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.modes import (
    ENOUGH_HITS,
    Kind,
    Mode,
    Search,
    corner_near,
    factor_from,
    hopeless_below,
    newton_refine,
)

CLIMBS = 24
SEVERAL = 4
# In widths of a peak.
APART = 10.0
# Beyond this many groups of rugged axes, only each alone and all together are tried.
MOST_COMBINED = 3


def climb_holding(task: SearchTask, starts: Array, axes: Array, iterations: int) -> tuple[Array, Array, Array]:
    """`batched_bfgs` from each start, with its values along `axes` held."""
    scale = np.where(np.isin(np.arange(task.target.dim), axes), 0, task.search_density.scale)
    return batched_bfgs(task.target, starts, scale, iterations - 6 * task.target.dim, gain=1e-3)


def _at_random_places(task: SearchTask, point: Array, axes: Array, count: int) -> tuple[Array, Array, Array]:
    """Climbs from `point`, with some axes held at random values."""
    along = SearchDensity(task.search_density.centre[axes], task.search_density.scale[axes])
    return climb_holding(task, embedded(along.sample(count, task.rng), axes, point), axes, 80)


def quiet_point(task: SearchTask, point: Array, axes: Array) -> Array:
    """A point like this one at which some rugged axes matter little, as a period does when its amplitude is small."""
    ends, heights, _ = _at_random_places(task, point, axes, CLIMBS // 3)
    middle = np.median(ends[np.isfinite(heights)], axis=0) if np.isfinite(heights).any() else point
    return middle if np.isfinite(task.target.value(middle[None])[0]) else point


def _lesser_peaks(found: Search, axes: Array) -> list[Mode]:
    """The listed peaks that lie apart from the highest point along these axes, and along no other rugged one."""
    others, lesser = np.setdiff1d(found.rugged_axes, axes), []
    for peak in found.smooth_peaks:
        is_apart = np.abs(peak.shape.centre - found.highest) > APART * np.linalg.norm(peak.shape.factor, axis=1)
        lesser += [peak] * bool(is_apart[axes].any() and not is_apart[others].any())
    return lesser


def _background(task: SearchTask, found: Search, axes: Array) -> Mode | None:
    """The lump that is left of the highest point if some axes take any values, and the others make the best of them."""
    target, whole = task.target, task.search_density
    along, free = SearchDensity(whole.centre[axes], whole.scale[axes]), np.delete(np.arange(target.dim), axes)
    ends, heights, inverses = _at_random_places(task, found.highest, axes, CLIMBS)
    # A few climbs at random say little of the many peaks just below those that are listed. If several are listed,
    # those hold about as much as the smallest of them together.
    lesser = _lesser_peaks(found, axes)
    least = lesser[-1].log_mass + np.log(len(lesser)) if len(lesser) >= SEVERAL else -np.inf
    rows = np.flatnonzero(heights > (hopeless_below(found.top, target.dim) if least == -np.inf else -np.inf))
    if len(rows) < CLIMBS // 4:
        return None
    # Most of the mass is in the larger of the peaks that are not listed, which are like the smaller of those that are.
    tops = np.vstack([ends[rows], *(peak.shape.centre for peak in lesser[-CLIMBS:])])
    factor, log_mass = np.diag(whole.scale), log_mean_exp(heights - along.value(ends[:, axes]))
    if free.size:
        middle = rows[np.argsort(heights[rows])[len(rows) // 2]]
        held, guess = target.restricted(free, ends[middle]), inverses[middle][np.ix_(free, free)]
        across = newton_refine(held, ends[middle, free], factor_from(guess, whole.scale[free]))
        across = across or corner_near(held, ends[middle, free])
        log_mass += across.log_mass - across.log_density
        deviations = (tops - tops.mean(axis=0))[:, free] / np.sqrt(len(tops))
        factor[np.ix_(free, free)] = covariance_factor(np.vstack([deviations, across.shape.factor.T]), np.ones(1))
    shape = Student(embedded(along.centre, axes, tops.mean(axis=0)), factor, tail_dof(target.dim))
    return Mode(shape, max(log_mass, least) - Mode(shape, 0.0).log_mass, ENOUGH_HITS, Kind.BACKGROUND)


def with_backgrounds(task: SearchTask, found: Search, groups: Sequence[Array]) -> Search:
    """Add the background along each group of rugged axes, and along several together where each alone matters."""
    alone = [(axes, mode) for axes in groups if (mode := _background(task, found, axes))]
    found = found.with_modes([*found.modes, *(mode for _, mode in alone)])
    groups = [axes for axes, mode in alone if any(mode is kept for kept in found.modes)]
    for size in range(2, len(groups) + 1) if len(groups) <= MOST_COMBINED else [len(groups)]:
        together = [_background(task, found, np.concatenate(some)) for some in itertools.combinations(groups, size)]
        found = found.with_modes([*found.modes, *filter(None, together)])
    return found

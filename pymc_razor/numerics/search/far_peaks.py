"""The search for peaks that the data make far out in the tail of a prior."""

from dataclasses import replace
from functools import partial

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.modes import NEGLIGIBLE, Search, find_modes
from pymc_razor.numerics.search.scans import widths

# A peak this wide, as a share of the prior, was made by the prior, which may be holding it away from the data.
PRIOR_LIKE = 0.2
# In widths of the prior: further than its own draws and the wide density go.
BEYOND = 6.0
SCAN_STARTS, LINE_POINTS = 6, 64
# A posterior that has fallen by this many nats just beyond the prior's bulk does not rise again.
STEEP = 80.0
# Iterations of a climb that only has to show where it is going, and the least gain for which it goes on.
CLIMB, GAIN = 30, 1e-3


def _is_beyond(x: Array, search_density: SearchDensity, widths: float = BEYOND) -> Array:
    return np.any(np.abs(x - search_density.centre) > widths * search_density.scale, axis=1)


def _scan(point: Array, search_density: SearchDensity) -> Array:
    """Points beyond the prior's bulk along each axis."""
    return np.vstack([point + np.diag(reach * BEYOND * search_density.scale) for reach in (-3, -1.5, 1.5, 3)])


def _far_starts(target: Target, point: Array, search_density: SearchDensity) -> Array:
    """The highest points of the scan. On a line a finer one sees all there is, and only where it rises is of use."""
    if target.dim > 1:
        scan = _scan(point, search_density)
        return scan[np.argsort(-target.value(scan))[: int(np.clip(1.5e5 / target.dim**2, 2, SCAN_STARTS))]]
    scan = point + np.array([[-1], [1]]) * np.linspace(0.5, 4, LINE_POINTS) * BEYOND * search_density.scale
    log_densities = target.value(scan.reshape(-1, 1)).reshape(2, -1)
    is_rising = log_densities[:, 1:] > log_densities[:, :-1]
    return scan[:, 1:][is_rising][np.argsort(-log_densities[:, 1:][is_rising])[:SCAN_STARTS], None]


def may_hide_peaks(target: Target, found: Search, search_density: SearchDensity) -> bool:
    """Whether the posterior is about as wide as the prior in some direction, and falls slowly beyond it."""
    if not found.complete:
        return True
    top = found.modes[0]
    if np.all(np.linalg.norm(top.shape.factor, axis=1) < PRIOR_LIKE * search_density.scale):
        return False
    return bool(target.value(_scan(top.shape.centre, search_density)).max() > top.log_density - STEEP)


def data_peaks(target: Target, likelihood: Target, point: Array, search_density: SearchDensity) -> Array:
    """The tops of the posterior that lie beyond the prior's bulk, as rows with the highest first.

    Under a narrow prior with heavy tails the data make a second peak there, to which no start near the prior leads.
    The climbs start from the top of the likelihood alone, and from the highest points of a scan far along each axis.
    """
    scale = np.maximum(widths(likelihood, point, np.arange(target.dim)), search_density.scale)
    tops = batched_bfgs(likelihood, point[None], scale, CLIMB, GAIN)[0]
    # A climb that is back in the prior's bulk is one of those that the search from the prior makes.
    is_far = partial(_is_beyond, search_density=search_density, widths=BEYOND / 2)
    if len(tops := tops[_is_beyond(tops, search_density)]):
        steps = np.minimum(scale, np.abs(tops[0] - search_density.centre) + search_density.scale) / 16
        tops = batched_bfgs(target, tops, steps, is_open=is_far)[0]
    ends = tops
    if len(starts := _far_starts(target, point, search_density)):
        ends = np.vstack([tops, batched_bfgs(target, starts, search_density.scale, CLIMB, GAIN, is_far)[0]])
    ends = ends[_is_beyond(ends, search_density)]
    return ends[np.argsort(-target.value(ends))] if len(ends) else ends


def follow_the_data(task: SearchTask, found: Search) -> Search:
    """Add the peaks that climbs reach from the likelihood's own top, where the prior may hide them."""
    target, search_density, rng = task.trail.following(task.target), task.search_density, task.rng
    if not may_hide_peaks(target, found, search_density) or (likelihood := task.clues.likelihood()) is None:
        return found
    likelihood = task.aside(likelihood)
    ends = data_peaks(target, likelihood, found.modes[0].shape.centre if found.modes else task.hints[0], search_density)
    for mode in found.modes:
        ends = ends[mode.shape.squared_distance(ends) > 1]
    if len(ends) and found.modes:
        # A low point that the data like no better than the peak is only the prior's own tail, as at a tiny spread.
        fits = likelihood.value(np.vstack([found.modes[0].shape.centre, ends]))
        ends = ends[~(fits[1:] < fits[0]) | (target.value(ends) > found.modes[0].log_density - 2 * NEGLIGIBLE)]
    # Where only some coordinates follow the data, the posterior may be higher than where all do.
    floor = max((mode.log_density for mode in found.modes), default=-np.inf) - 3 * NEGLIGIBLE - 20 * target.dim
    if not len(ends) or not target.value(ends[:1])[0] > floor:
        return found
    follows = rng.random((256, target.dim)) < rng.random((256, 1))
    crossed = np.where(follows, ends[rng.integers(len(ends), size=256)], search_density.sample(256, rng))
    return find_modes(replace(task, hints=np.vstack([task.hints, ends])), found, crossed)

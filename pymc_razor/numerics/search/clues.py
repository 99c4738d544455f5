"""What is known about a posterior beyond its values, and the search that uses it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Proposal, SearchDensity, Student
from pymc_razor.numerics.core.stretching import Stretch
from pymc_razor.numerics.core.target import Budget, Target
from pymc_razor.numerics.search.modes import NEGLIGIBLE, Mode, Search, batched_bfgs, find_modes
from pymc_razor.numerics.search.scans import widths

# A peak this wide, as a share of the prior, was made by the prior, which may be holding it away from the data.
PRIOR_LIKE = 0.2
# In widths of the prior: further than its own draws and the wide density go.
BEYOND = 6.0
SCAN_STARTS = 6
# A posterior that has fallen by this many nats just beyond the prior's bulk does not rise again.
STEEP = 80.0
# Iterations of a climb that only has to show where it is going.
CLIMB = 30


@dataclass(frozen=True)
class Clues:
    """Each function is called only when it is needed, because it compiles something."""

    draws: Array | None = None
    """Rough draws from the prior, as rows, from all the components of its mixtures alike."""
    spikes: Stretch | None = None
    """For the axes on which the prior has several parts."""
    likelihood: Callable[[], Target | None] = lambda: None
    prior: Callable[[], Proposal | None] = lambda: None
    """The prior as a start for tempering, which has the posterior's own funnels and spikes."""

    def restricted(self, axes: Array, point: Array) -> "Clues":
        """For the density along some coordinates, with the others held at `point`."""
        return Clues(
            None if self.draws is None else self.draws[:, axes],
            self.spikes and self.spikes.restricted(axes),
            lambda: (whole := self.likelihood()) and whole.restricted(axes, point),
        )

    def stretched(self, stretch: Stretch, dim: int) -> "Clues":
        return Clues(
            None if self.draws is None else stretch.forward(self.draws),
            None,
            lambda: (plain := self.likelihood()) and stretch.target(plain, jacobian=False),
            lambda: (plain := self.prior()) and stretch.proposal(plain, dim),
        )


def _is_beyond(x: Array, search_density: SearchDensity) -> Array:
    return np.any(np.abs(x - search_density.centre) > BEYOND * search_density.scale, axis=1)


def _scan(point: Array, search_density: SearchDensity) -> Array:
    """Points beyond the prior's bulk along each axis."""
    return np.vstack([point + np.diag(reach * BEYOND * search_density.scale) for reach in (-3, -1.5, 1.5, 3)])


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
    tops = batched_bfgs(likelihood, point[None], scale, CLIMB)[0]
    tops = tops[_is_beyond(tops, search_density)]
    if len(tops):
        tops = batched_bfgs(
            target, tops, np.minimum(scale, np.abs(tops[0] - search_density.centre) + search_density.scale) / 16
        )[0]
    scan = _scan(point, search_density)
    log_densities = target.value(scan)
    chosen = np.argsort(-log_densities)[: int(np.clip(1.5e5 / target.dim**2, 2, SCAN_STARTS))]
    ends = np.vstack([tops, batched_bfgs(target, scan[chosen], search_density.scale, CLIMB)[0]])
    ends = ends[_is_beyond(ends, search_density)]
    return ends[np.argsort(-target.value(ends))] if len(ends) else ends


def far_stretch(found: Search, search_density: SearchDensity, clues: Clues, axes: Array) -> tuple[Stretch, bool] | None:
    """The stretch for those of `axes` with mass beyond the prior's bulk, and whether some stays within it too."""
    peaks = np.array([mode.shape.centre for mode in found.modes]).reshape(-1, len(search_density.scale))
    is_far = np.abs(peaks - search_density.centre) > BEYOND * search_density.scale
    chosen = np.intersect1d(axes, np.flatnonzero(is_far.any(axis=0) & ~is_far.all(axis=0)))
    if not (is_split := bool(chosen.size)) and clues.draws is not None:
        # Far out in a power law, what matters is the logarithm, and it straightens ridges such as x = 1 / y.
        is_heavy = (np.abs(clues.draws - search_density.centre) > 2 * BEYOND * search_density.scale).any(axis=0)
        is_out = np.abs(found.highest - search_density.centre) > BEYOND * search_density.scale
        is_broad = (
            np.linalg.norm(found.modes[0].shape.factor, axis=1) > search_density.scale if found.complete else True
        )
        chosen = np.intersect1d(axes, np.flatnonzero(is_heavy & is_out & is_broad))
    return (
        (Stretch(chosen, search_density.centre[chosen], search_density.scale[chosen]), is_split)
        if chosen.size
        else None
    )


def _with_discrete_held(
    target: Target,
    likelihood: Target,
    points: Array,
    search_density: SearchDensity,
    budget: Budget,
    rng: np.random.Generator,
) -> tuple[Mode, ...]:
    """The data's far peaks, each at the discrete values of one of `points` and spread over all the others."""
    smooth, modes = np.setdiff1d(np.arange(target.dim), target.discrete_axes), []
    part = SearchDensity(search_density.centre[smooth], search_density.scale[smooth])
    for point in points[np.isfinite(target.value(points))]:
        held = target.restricted(smooth, point)
        ends = data_peaks(held, likelihood.restricted(smooth, point), point[smooth], part)
        for mode in find_modes(held, part, ends, budget, rng).modes if len(ends) else ():
            centre, factor = point.copy(), np.diag(search_density.scale)
            centre[smooth], factor[np.ix_(smooth, smooth)] = mode.shape.centre, mode.shape.factor
            modes.append(replace(mode, shape=Student(centre, factor, mode.shape.dof)))
    return tuple(sorted(modes, key=lambda mode: -mode.log_mass))


def search(
    target: Target, search_density: SearchDensity, hints: Array, clues: Clues, budget: Budget, rng: np.random.Generator
) -> Search:
    """The peaks that climbs reach from the prior, and from the likelihood's top where the prior may hide it."""
    found = find_modes(target, search_density, hints, budget, rng, clues.draws)
    if len(target.discrete_axes) == target.dim or not may_hide_peaks(target, found, search_density):
        return found
    if (likelihood := clues.likelihood()) is None:
        return found
    # Where the likelihood alone is undefined is no concern of the posterior's.
    likelihood = replace(budget, nan_points=[]).metered(likelihood)
    if target.discrete_axes:
        points = np.vstack([hints[:1], search_density.sample(3, rng) if clues.draws is None else clues.draws[:3]])
        return replace(found, modes=_with_discrete_held(target, likelihood, points, search_density, budget, rng))
    ends = data_peaks(target, likelihood, found.modes[0].shape.centre if found.modes else hints[0], search_density)
    for mode in found.modes:
        ends = ends[mode.shape.squared_distance(ends) > 1]
    # Where only some coordinates follow the data, the posterior may be higher than where all do.
    floor = max((mode.log_density for mode in found.modes), default=-np.inf) - 3 * NEGLIGIBLE - 20 * target.dim
    if not len(ends) or not target.value(ends[:1])[0] > floor:
        return found
    follows = rng.random((256, target.dim)) < rng.random((256, 1))
    crossed = np.where(follows, ends[rng.integers(len(ends), size=256)], search_density.sample(256, rng))
    return find_modes(target, search_density, np.vstack([hints, ends]), budget, rng, crossed)

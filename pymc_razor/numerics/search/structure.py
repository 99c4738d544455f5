"""The searches that the structure of a model suggests: on the components of its mixtures, and by its symmetries."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import covariance_factor
from pymc_razor.numerics.core.proposals import Student
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import Components, SearchTask
from pymc_razor.numerics.search.modes import (
    DENSE_ENTRIES,
    ENOUGH_HITS,
    NEGLIGIBLE,
    Kind,
    Mode,
    Search,
    claims,
    corner_near,
    factor_from,
    hopeless_below,
    is_at,
    newton_refine,
    with_climbs,
    with_peaks_near,
)

MOST_COMPONENTS = 24
COMPONENT_STARTS = 3
# The peak of a component is a lump of its own if the known ones give this many nats less density somewhere on it.
UNEXPLAINED = 1.5
# One that comes within this many nats of the top of a known peak is that peak.
WHOLE_PEAK = 0.02
TRIAL_DRAWS = 32
MOST_SWAPS = 12
MOST_BACKGROUNDS = 12
MANY_HITS = 40
SHORT_STEP = 1e-3


def _is_unexplained(target: Target, found: Search, mode: Mode, rng: np.random.Generator) -> bool:
    """Whether a component's peak holds mass that the known modes do not.

    Draws from it also audit the reading of the graph, by which the whole is nowhere lower than its component.
    """
    x = mode.shape.centre + rng.standard_normal((TRIAL_DRAWS, target.dim)) @ mode.shape.factor.T
    own, known = claims([mode], x)[0], np.logaddexp.reduce(claims(found.modes, x), initial=-np.inf)
    return bool(np.median(np.minimum(own, target.value(x) + 1) - known) > UNEXPLAINED)


def _with_component(
    task: SearchTask, found: Search, component: Target, end: Array, height: float, inverse: Array
) -> Search:
    """Add what lies at the `end` of a climb on one component: a peak of the whole, or a lump beneath it."""
    target, scale = task.target, task.search_density.scale
    homes = [mode for mode in found.modes if is_at(mode, end[None])[0]]
    if homes and height > homes[0].log_density - WHOLE_PEAK:
        return found
    if not target.value(end[None])[0] > hopeless_below(found.top, target.dim):
        # Far lower, but it may be far broader too.
        if not height + np.log(scale).sum() + target.dim > found.top_mass - NEGLIGIBLE:
            return found
    elif not homes:
        found = with_climbs(target, found, end[None], scale / 100, ENOUGH_HITS)
    if (mode := newton_refine(component, end, factor_from(inverse, scale))) is not None:
        mode = replace(mode, hits=ENOUGH_HITS, kind=Kind.SHOULDER)
    elif found.is_smooth or not height > found.top - NEGLIGIBLE:
        return found
    else:
        mode = corner_near(component, end)
    is_new = mode.log_mass > found.top_mass - NEGLIGIBLE and _is_unexplained(target, found, mode, task.rng)
    return found.with_modes([*found.modes, mode]) if is_new else found


def _numbered(components: Components, dim: int) -> Target:
    """All the components as one density, whose last coordinate is the number of one."""

    def gradient(x: Array) -> tuple[Array, Array]:
        own = components.target(x[:, -1].astype(int)).gradient
        assert own is not None
        values, gradients = own(x[:, :-1])
        return values, np.column_stack([gradients, np.zeros(len(x))])

    return Target(dim + 1, lambda x: gradient(x)[0], gradient)


def climb_components(task: SearchTask, found: Search) -> Search:
    """Climb each component of the graph's mixtures alone. A narrow one is then as easy to find as a broad one."""
    target, scale, rng = task.target, task.search_density.scale, task.rng
    if (components := task.clues.components()) is None:
        return found
    numbers = np.arange(min(np.ceil(task.effort * MOST_COMPONENTS), components.count))
    together = task.aside(_numbered(components, target.dim))
    # A sum that is subtracted, as a softmax's is, makes no mixture.
    at_top = together.value(np.column_stack([np.tile(found.highest, (len(numbers), 1)), numbers]))
    numbers = numbers[~(at_top > found.top + 1e-6 * (1 + abs(found.top)))]
    for some in np.array_split(numbers, 1 + int(len(numbers) * target.dim**2 / DENSE_ENTRIES)):
        if not len(some):
            continue
        starts = task.search_density.sample(len(some) * COMPONENT_STARTS, rng)
        starts[::COMPONENT_STARTS] = found.highest
        climbs = batched_bfgs(together, np.c_[starts, some.repeat(COMPONENT_STARTS)], np.r_[scale, 0], 60, gain=1e-4)
        for rows in np.arange(len(starts)).reshape(len(some), -1):
            best = rows[np.argmax(climbs[1][rows])]
            end, height, inverse = (array[best] for array in climbs)
            component = task.aside(components.target(end[-1:].astype(int)))
            found = _with_component(task, found, component, end[:-1], height, inverse[:-1, :-1])
    return found


def _image(move: Callable[[Array], Array], shape: Student, rng: np.random.Generator) -> Student:
    """The shape of a broad lump after a map, from the images of its draws."""
    x = move(shape.centre + rng.standard_normal((64 * len(shape.centre), len(shape.centre))) @ shape.factor.T)
    x = x[np.isfinite(x).all(axis=1)]
    return Student(x.mean(axis=0), covariance_factor(x - x.mean(axis=0), np.full(len(x), 1 / len(x))), shape.dof)


def _with_images(task: SearchTask, found: Search, peaks: Sequence[Mode], move: Callable[[Array], Array]) -> Search:
    """Add the images of some peaks under a map, as far as it leaves the density about as high."""
    with task.budget.ignoring_undefined():
        values = task.target.value(images := move(np.array([peak.shape.centre for peak in peaks])))
    rows = np.flatnonzero(values > np.array([peak.log_density for peak in peaks]) - NEGLIGIBLE)

    def factor(i: int) -> Array:
        shape = peaks[int(rows[i])].shape
        return (move(shape.centre + SHORT_STEP * shape.factor.T) - images[rows[i]]).T / SHORT_STEP

    # An image is as well known as its original, and no better.
    hits = np.array([ENOUGH_HITS * (peak.hits >= ENOUGH_HITS) for peak in peaks])[rows]
    return with_peaks_near(task.target, found, images[rows], values[rows], factor, hits) if rows.size else found


def follow_symmetries(task: SearchTask, found: Search) -> Search:
    """Add the images of the peaks under each symmetry of the model, and those of the images."""
    followed: list[Student] = []
    backgrounds = [mode for mode in found.modes if mode.kind is Kind.BACKGROUND]
    # One peak that every climb has reached has no images.
    is_alone = found.complete and len(found.modes) == 1 and not found.rugged_axes and found.modes[0].hits > MANY_HITS
    for _ in range(0 if is_alone else MOST_SWAPS):
        if not (peaks := [mode for mode in found.smooth_peaks if not any(mode.shape is s for s in followed)]):
            break
        followed += [peak.shape for peak in peaks]
        for move in task.clues.symmetries:
            found = _with_images(task, found, peaks, move)
    for move in task.clues.symmetries:
        for mode in backgrounds[:MOST_BACKGROUNDS]:
            ends = np.vstack([mode.shape.centre, move(mode.shape.centre[None])])
            if abs(np.ptp(task.target.value(ends))) < 0.1 and mode.shape.squared_distance(ends)[1] > task.target.dim:
                backgrounds.append(replace(mode, shape=_image(move, mode.shape, task.rng)))
    return found.with_modes([*(mode for mode in found.modes if mode.kind is not Kind.BACKGROUND), *backgrounds])

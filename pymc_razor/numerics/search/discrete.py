"""The search of a density with discrete coordinates, which are held at several values in turn."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import tail_dof
from pymc_razor.numerics.core.proposals import SearchDensity, Student
from pymc_razor.numerics.core.target import embedded
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.lines import first_lines
from pymc_razor.numerics.search.modes import ENOUGH_HITS, Kind, Mode, Search
from pymc_razor.numerics.search.scans import widths

HELD_VALUES = 4
MOST_MOVES = 4
# Other discrete values are searched too if they raise the best point by this many nats.
WORTH_MOVING = 3.0
CANDIDATES = 64


def _far_apart(task: SearchTask, axes: Array, count: int) -> Array:
    """Possible points whose values along `axes` differ as much as those of the prior's draws allow."""
    draws = task.search_density.sample(CANDIDATES, task.rng) if task.clues.draws is None else task.clues.draws
    points = np.vstack([task.hints, draws[:CANDIDATES]])
    is_possible = np.isfinite(task.target.value(points))
    points, chosen = points[is_possible], list(range(is_possible[: len(task.hints)].sum()))[:CANDIDATES] or [0]
    z = points[:, axes] / task.search_density.scale[axes]
    while len(chosen) < min(count, len(points)):
        chosen.append(int(np.abs(z[:, None] - z[chosen]).sum(axis=2).min(axis=1).argmax()))
    return points[chosen[: len(points)]]


def _moved(task: SearchTask, point: Array, axes: Array) -> Array:
    """The point with each discrete value at the best that a scan finds, or only one if together they are worse."""
    lines = first_lines(task, point, axes)
    best = np.array([line.places[np.argmax(line.values)] for line in lines])
    gains = np.array([line.values.max() for line in lines]) - task.target.value(point[None])[0]
    trials = embedded(np.where([gains > 0, gains == gains.max()], best, point[axes]), axes, point)
    return trials[np.argmax(task.target.value(trials))]


def with_discrete_held(task: SearchTask, search: Callable[[SearchTask], Search]) -> Search:
    """The modes that `search` finds among the continuous coordinates, and tops to which scans of the others lead."""
    target, whole, discrete = task.target, task.search_density, np.array(task.target.discrete_axes)
    smooth, found = np.setdiff1d(np.arange(target.dim), discrete), Search((), whole.centre, is_lumpy=True)

    def with_search_at(point: Array) -> Search:
        inner = Search((Mode(Student(np.zeros(0), np.zeros((0, 0)), 1.0), target.value(point[None])[0]),), np.zeros(0))
        if smooth.size:
            part = SearchDensity(whole.centre[smooth], whole.scale[smooth])
            held = target.restricted(smooth, point), part, point[None, smooth], task.clues.restricted(smooth, point)
            inner = search(SearchTask(*held, task.budget, task.rng, task.effort / HELD_VALUES))
        modes, highest = list(found.modes), embedded(inner.highest[None], smooth, point)
        factor = np.diag(whole.scale)
        factor[discrete, discrete] = np.minimum(widths(target, highest[0], discrete) / 2, whole.scale[discrete])
        for mode in inner.modes:
            factor[np.ix_(smooth, smooth)] = mode.shape.factor
            shape = Student(embedded(mode.shape.centre, smooth, point), factor.copy(), tail_dof(target.dim))
            is_known = any(
                abs(m.log_density - mode.log_density) < 1
                and shape.squared_distance(m.shape.centre[None])[0] < 4 * target.dim
                for m in modes
            )
            kind = Kind.BACKGROUND if mode.kind is Kind.BACKGROUND else Kind.CORNER
            modes += [Mode(shape, mode.log_density, ENOUGH_HITS if inner.is_resolved else mode.hits, kind)] * (
                not is_known
            )
        rugged = smooth[list(inner.rugged_axes)].tolist() if inner.is_smooth and not inner.is_lumpy else []
        both = replace(
            found, rugged_axes=tuple({*found.rugged_axes, *rugged}), is_resolved=found.is_resolved and inner.is_resolved
        )
        return both.with_modes(modes).with_points(highest, target.value(highest))

    with task.budget.ignoring_undefined():
        for point in _far_apart(task, discrete, int(np.ceil(task.effort * HELD_VALUES))):
            found = with_search_at(point)
        for _ in range(MOST_MOVES if found.top > -np.inf else 0):
            point = _moved(task, found.highest, discrete)
            if not target.value(point[None])[0] > found.top + WORTH_MOVING:
                break
            found = with_search_at(point)
    return found

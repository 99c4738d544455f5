"""The search by dense scans along the coordinates, which finds a period among its aliases or the place of a line."""

import itertools
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import LARGEST_BATCH, embedded
from pymc_razor.numerics.search.backgrounds import climb_holding, quiet_point, with_backgrounds
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.lines import Line, even_places, first_lines, is_stepped, most_points, oddness, refine
from pymc_razor.numerics.search.modes import (
    ENOUGH_HITS,
    MOST_MODES,
    NEGLIGIBLE,
    Search,
    affordable_starts,
    corner_near,
    with_climbs,
)
from pymc_razor.numerics.search.steps import with_lumps_near

# Climbs from the most promising points of one rugged scan, and from the bumps of all the others.
CANDIDATES, BUMPS = 192, 48
# A scan ranks its peaks only roughly, so up to this many times as many are first climbed with the rugged axes held.
# Such a climb costs about the second number of points, and together they may cost as much as the scan.
SCREENED, POINTS_PER_CLIMB = 12, 24
RESTARTS = 24
# The scans are made again from a point that is this many nats higher than the one that they went through.
MUCH_HIGHER = 1.0
MOST_ROUNDS = 8
# More rugged axes than this are left to the samplers, as their peaks are too many to list.
MOST_RUGGED = 8
# Two axes are scanned together if the profile along one correlates less than this between two values of the other.
ALIKE = 0.4
PROFILE_POINTS = 512
# The points in each cell of such a scan. Among steps no climb leads to a peak, so a point must fall on it.
COVER, STEPPED_COVER = 4, 32


def _or_corner(task: SearchTask, before: Search, found: Search) -> Search:
    """With the new highest point as a corner, if it is no smooth peak."""
    if found.is_smooth or not found.top > before.top + MUCH_HIGHER:
        return found
    return found.with_modes([*found.modes, corner_near(task.target, found.highest)])


def _candidates(task: SearchTask) -> int:
    return int(max(affordable_starts(task, CANDIDATES), 8))


def _climb_rugged(task: SearchTask, found: Search, starts: Array, axes: Array, cells: Array, hits: int) -> Search:
    """Climb with the rugged axes held, and then free the best, with steps no longer than the `cells` of their grids."""
    ends, heights, _ = climb_holding(task, starts, axes, 25)
    if found.is_stepped:
        return with_lumps_near(task, found, ends, heights, _candidates(task))
    scale = embedded(cells, axes, task.search_density.scale / 10)
    best = np.argsort(-heights)[: min((2 * len(ends) + 2) // 3, _candidates(task))]
    return with_climbs(task.target, found, ends[best], scale, hits)


def _best(task: SearchTask, values: Array, scores: Array, by_value: Array, by_score: Array) -> Array:
    """The indices of the points from which to climb: the highest of some, and the oddest of others."""
    count = int(np.clip(len(values) / POINTS_PER_CLIMB, _candidates(task), SCREENED * _candidates(task)))
    highest, oddest = by_value[np.argsort(-values[by_value])], by_score[np.argsort(-scores[by_score])]
    return np.union1d(highest[: count // 4], oddest[: count - count // 4])


def _cell(line: Line) -> float:
    return float(np.quantile(np.diff(line.places), 0.25))


def _along_line(task: SearchTask, found: Search, base: Array, line: Line, is_resolved: bool) -> Search:
    axes = np.array([line.axis])
    _, scores = oddness(task, quiet_point(task, base, axes), axes, line.places[:, None])
    rows = _best(task, line.values, scores, line.tops, Line(line.axis, line.places, scores).tops)
    starts = embedded(line.places[rows, None], axes, base)
    return _climb_rugged(task, found, starts, axes, np.array([_cell(line)]), ENOUGH_HITS if is_resolved else 1)


def _over_plane(task: SearchTask, found: Search, lines: list[Line]) -> Search:
    """Scan several axes together, at random points of the product of their grids."""
    axes, needed = np.array([line.axis for line in lines]), float(np.prod([2.0 * len(line.tops) for line in lines]))
    count = int(min((STEPPED_COVER if found.is_stepped else COVER) * needed, most_points(task)))
    task.budget.report("scanning for peaks", 0.5)
    places = np.column_stack([task.rng.choice(line.places, count) for line in lines])
    values, scores = oddness(task, quiet_point(task, found.highest, axes), axes, places)
    if found.is_stepped:
        # No climb will sort the points, and a faint signal ranks them less well than the best one so far does.
        batches = np.array_split(places, 1 + count * task.target.dim // LARGEST_BATCH)
        values = np.concatenate([task.target.value(embedded(some, axes, found.highest)) for some in batches])
    rows = _best(task, values, scores, np.arange(count), np.arange(count))
    starts, cells = embedded(places[rows], axes, found.highest), np.array([_cell(line) for line in lines])
    found = _climb_rugged(task, found, starts, axes, cells, ENOUGH_HITS if count >= needed else 1)
    return replace(found, is_resolved=found.is_resolved and count >= needed)


def _groups(task: SearchTask, base: Array, axes: Array) -> list[Array]:
    """The rugged axes in groups, within which the place of a peak along one depends on the others."""
    linked = np.eye(len(axes), dtype=bool)
    for i, j in itertools.combinations(range(len(axes)), 2):
        along, others = even_places(task, axes[[i]], PROFILE_POINTS)[0], even_places(task, axes[[j]], 8)[0]
        places = np.column_stack([np.tile(along, len(others)), np.repeat(others, len(along))])
        profiles = task.target.value(embedded(places, axes[[i, j]], base)).reshape(len(others), -1)
        # Differences, because a trend would make any two alike. Signs, because a few large ones would decide.
        signs = np.sign(np.nan_to_num(np.diff(profiles), nan=0.0))
        linked[i, j] = np.median((signs[1:] * signs[:-1]).mean(axis=1)) < ALIKE
    count, labels = connected_components(linked, directed=False)
    return [axes[labels == label] for label in range(count)]


def _restart(task: SearchTask, found: Search, lines: list[Line]) -> Search:
    """Climb from fresh values of the other coordinates, at the largest peaks' values along the rugged axes."""
    axes, count = np.array([line.axis for line in lines]), int(max(affordable_starts(task, RESTARTS), 2))
    tops = np.array([found.highest, *(mode.shape.centre for mode in found.smooth_peaks[:3])])
    tops, starts = tops[np.arange(count) % len(tops)], task.search_density.sample(count, task.rng)
    starts = np.where(task.rng.random(starts.shape) < task.rng.uniform(0.2, 1, (count, 1)), starts, tops)
    starts[:, axes] = tops[:, axes]
    return _climb_rugged(task, found, starts, axes, np.array([_cell(line) for line in lines]), ENOUGH_HITS)


def _with_crossings(task: SearchTask, found: Search, base: Array, moves: Array) -> Search:
    """Add the peaks that take several of the `moves` from `base` at once, each of which leads to a peak alone."""
    seen: list[Array] = []
    while len(found.modes) < MOST_MODES:
        fresh = [m.shape.centre for m in found.smooth_peaks if not any(m.shape.centre is centre for centre in seen)]
        seen += fresh
        starts = (np.array(fresh).reshape(-1, 1, len(base)) + moves).reshape(-1, len(base))
        starts = starts[task.target.value(starts) > found.top - 2 * NEGLIGIBLE] if len(starts) else starts
        if not len(starts):
            return found
        scale = np.min([1 / np.linalg.norm(mode.shape.inverse, axis=0) for mode in found.modes], axis=0)
        found = with_climbs(task.target, found, task.rng.permutation(starts)[: 2 * MOST_MODES], scale, ENOUGH_HITS)
    return found


def _from_bumps(task: SearchTask, found: Search, base: Array, lines: list[Line]) -> Search:
    """Climb from the tops of lines that have only a few, except for the one at `base`."""
    tops = [
        (line, i)
        for line in lines
        for i in np.delete(line.tops, np.abs(line.places[line.tops] - base[line.axis]).argmin())
    ]
    tops = sorted(tops, key=lambda top: -top[0].values[top[1]])[: int(max(affordable_starts(task, BUMPS), 4))]
    tops += [(line, int(line.values.argmax())) for line in lines if line.values.max() > found.top + MUCH_HIGHER]
    if not tops:
        return found
    starts = np.array([embedded(line.places[[i]], np.array([line.axis]), base) for line, i in tops])
    before, found = found, with_climbs(task.target, found, starts, task.search_density.scale / 100, ENOUGH_HITS)
    new = [mode for mode in found.smooth_peaks if not any(mode.shape is old.shape for old in before.modes)]
    if len(new) > 1 and before.is_smooth:
        found = _with_crossings(task, found, base, np.array([mode.shape.centre - base for mode in new]))
    # In a funnel every climb ends higher than the last, so only the scan's own values show a corner.
    return (
        _or_corner(task, before, found) if max(line.values[i] for line, i in tops) > before.top + MUCH_HIGHER else found
    )


def scan_coordinates(task: SearchTask, found: Search) -> Search:
    """Scan each coordinate through the highest point and climb from what stands out, until that point stays."""
    rugged: dict[int, Line] = {}
    groups: list[Array] = []
    with task.budget.ignoring_undefined():
        for _ in range(MOST_ROUNDS if found.top > -np.inf else 0):
            base, before = found.highest, found
            lines = [line for line in first_lines(task, base, np.arange(task.target.dim)) if line.tops.size]
            if sum(line.is_rugged for line in lines) > MOST_RUGGED:
                return replace(found, is_lumpy=True)
            refined = [refine(task, base, line) if len(line.tops) > 1 else (line, True) for line in lines]
            found = _from_bumps(task, found, base, [line for line, _ in refined if not line.is_rugged])
            found = replace(found, is_resolved=all(is_resolved for line, is_resolved in refined if line.is_rugged))
            for line, is_resolved in (pair for pair in refined if pair[0].is_rugged):
                rugged[line.axis] = line
                has_steps = found.is_stepped or is_stepped(task, base, line)
                found = replace(found, rugged_axes=tuple(rugged), is_stepped=has_steps)
                found = _or_corner(task, found, _along_line(task, found, base, line, is_resolved))
            if rugged:
                groups = _groups(task, found.highest, np.array(list(rugged)))
                for axes in (axes for axes in groups if len(axes) > 1):
                    found = _or_corner(task, found, _over_plane(task, found, [rugged[axis] for axis in axes]))
                found = _restart(task, found, list(rugged.values()))
            if not found.top > before.top + MUCH_HIGHER or not (found.is_smooth or rugged):
                break
        return with_backgrounds(task, found, groups)

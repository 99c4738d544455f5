"""Every zero of a difference of two convex functions that are known only within errors.

The log of a Laplace transform is convex, so it lies below each chord and above the neighbouring chords'
extensions. That bounds the difference between any two points, and shows where a zero can hide.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pymc_razor.array_types import Array

PER_DECADE = 5
PIECES = 4
MOST_ROUNDS = 8
MOST_POINTS = 600
# No interval is refined for the sake of a smaller doubt about the values than this.
SMALLEST_DOUBT = 2e-4

Evaluate: TypeAlias = Callable[[Array], tuple[Array, Array, Array]]
"""From ascending points to both functions' values as two rows, their difference's error, and its largest error."""


@dataclass(frozen=True)
class Crossing:
    """A place at which the difference changes sign."""

    place: float
    error: float
    is_rising: bool
    span: tuple[float, float]
    """The nearest points at which the sign is sure."""
    is_sharp: bool
    """Whether the difference is monotonic between them, so that there is one zero and not several."""


def _sag(x: Array, values: Array, breaks: Array) -> Array:
    """How far below its chord a function that is convex between `breaks` can lie, in each interval."""
    bends = np.where(np.isin(x[1:-1], breaks), np.inf, np.maximum(np.diff(np.diff(values) / np.diff(x)), 1e-300))
    return np.diff(x) / (1 / np.r_[np.inf, bends] + 1 / np.r_[bends, np.inf])


def _inside(low: Array, high: Array) -> Array:
    return np.geomspace(low, high, PIECES + 1)[1:-1].ravel()


def first_points(low: float, high: float, breaks: Array) -> Array:
    ends = np.union1d([low, high], breaks[(breaks > low) & (breaks < high)])
    counts = 3 + (PER_DECADE * np.log10(ends[1:] / ends[:-1])).astype(int)
    return np.unique(np.concatenate([np.geomspace(*row) for row in zip(ends, ends[1:], counts, strict=False)]))


def crossings(evaluate: Evaluate, x: Array, breaks: Array) -> tuple[list[Crossing], list[tuple[float, float, float]]]:
    """The zeros of the first function minus the second, and each stretch that may hide more, with its doubt."""
    values, errors, doubts = evaluate(x)
    for round_ in range(MOST_ROUNDS + 1):
        gap, (sag_a, sag_b) = values[0] - values[1], (_sag(x, row, breaks) for row in values)
        lowest = np.minimum((gap - doubts)[:-1], (gap - doubts)[1:]) - sag_a
        highest = np.maximum((gap + doubts)[:-1], (gap + doubts)[1:]) + sag_b
        may_cross, sags = (lowest <= 0) & (highest >= 0), np.maximum(sag_a, sag_b)
        is_open = may_cross & (sags > np.maximum(np.maximum(doubts[:-1], doubts[1:]), SMALLEST_DOUBT))
        if not is_open.any() or round_ == MOST_ROUNDS or len(x) + (PIECES - 1) * is_open.sum() > MOST_POINTS:
            break
        new = np.setdiff1d(_inside(x[:-1][is_open], x[1:][is_open]), x)
        order, more = np.argsort(np.r_[x, new]), evaluate(new)
        x, values, errors, doubts = (
            np.concatenate(pair, axis=-1)[..., order]
            for pair in zip((x, values, errors, doubts), (new, *more), strict=True)
        )
    found, unresolved = [], []
    starts, stops = (np.flatnonzero(np.diff(np.r_[0, may_cross, 0]) == step) for step in (1, -1))
    for first, last in zip(starts, stops, strict=True):
        sure = first + np.flatnonzero((np.abs(gap) > doubts)[first : last + 1])
        changes = [(i, j) for i, j in itertools.pairwise(sure) if gap[i] * gap[j] < 0]
        for i, j in changes:
            zeros = [k for k in range(i, j) if gap[k] * gap[k + 1] <= 0 and gap[k] != gap[k + 1]]
            places = [x[k] + (x[k + 1] - x[k]) * gap[k] / (gap[k] - gap[k + 1]) for k in zeros]
            slope = abs(gap[j] - gap[i]) / (x[j] - x[i])
            error = (errors[i : j + 1].max() + sags[zeros].max()) / slope + np.ptp(places) / 2
            is_sharp = not is_open[i:j].any() and x[j - 1] <= 2 * x[i + 1]
            found.append(Crossing(float(np.median(places)), float(error), bool(gap[j] > 0), (x[i], x[j]), is_sharp))
        reaches_end = not len(sure) or sure[0] != first or sure[-1] != last
        if not changes or reaches_end or is_open[first:last].any():
            unresolved.append((float(x[first]), float(x[last]), float(doubts[first : last + 1].max())))
    return found, unresolved

"""Where a density is high and how wide it is there, from its values alone.

A width is the distance over which the density falls by a factor of about e, on its slower side. Unlike a
curvature it exists at a kink and beside a wall.
"""

from collections.abc import Callable

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import tail_dof
from pymc_razor.numerics.core.proposals import Student
from pymc_razor.numerics.core.target import Target

MOST_MOVES = 120
# More axes in one batch would take memory that grows as the square of the dimension.
AXES_AT_ONCE = 8
_DISTANCES = np.geomspace(1e-13, 1e6, 58)
_LADDER = 4.0 ** np.arange(-22, 26)


def _count_high(log_densities: Array, top: Array | float) -> Array:
    """How far a density stays within a factor of e of `top`. The first axes are the side and the distance."""
    is_high = (log_densities > top - 1) & (log_densities < np.inf)
    return np.logical_and.accumulate(is_high, axis=1).sum(axis=1).max(axis=0)


def count_within_width(target: Target, point: Array, axes: Array, distances: Array) -> Array:
    """For each of `axes`, how many of the ascending `distances` from `point` are shorter than the width."""
    top, counts = target.value(point[None])[0], np.zeros(len(axes), int)
    for start in range(0, len(axes), AXES_AT_ONCE):
        some = axes[start : start + AXES_AT_ONCE]
        x = np.tile(point, (len(some), 2 * len(distances), 1)).astype(float)
        x[np.arange(len(some)), :, some] += np.r_[distances, -distances]
        values = target.value(x.reshape(-1, len(point))).reshape(len(some), 2, -1)
        counts[start : start + AXES_AT_ONCE] = _count_high(np.moveaxis(values, 0, -1), top)
    return counts


def corner(target: Target, point: Array) -> Student:
    """The place and widths of a peak that is not smooth, by a search along the axes, which follows walls."""

    def widths(point: Array) -> Array:
        return _DISTANCES.take(count_within_width(target, point, np.arange(target.dim), _DISTANCES), mode="clip")

    steps, log_density = widths(point), target.value(point[None])[0]
    moves = np.r_[8.0, 1, 1 / 8, -8, -1, -1 / 8][None, :, None] * np.eye(target.dim)[:, None]
    for _ in range(MOST_MOVES):
        trials = (point + moves * steps).reshape(-1, target.dim)
        log_densities = target.value(trials)
        if log_densities.max() > log_density + 0.01:
            point, log_density = trials[log_densities.argmax()], log_densities.max()
        elif np.array_equal(steps, steps := widths(point)):
            break
    return Student(point, np.diag(steps), tail_dof(target.dim))


def locate(log_density: Callable[[Array, Array], Array], guesses: Array) -> tuple[Array, Array, Array]:
    """For many densities on the line at once: a point near the top of each, its width there, and its log value.

    `guesses` has a row of starting points for each density. `log_density` takes the indices of some densities and
    a row of points for each. Each step costs two evaluations, and the search ends on the nearest peak.
    """
    rows = np.arange(len(guesses))
    log_densities = log_density(rows, guesses)
    centre, top = guesses[rows, log_densities.argmax(axis=1)], log_densities.max(axis=1)
    width = np.ones(len(rows))
    for _ in range(MOST_MOVES):
        sides = centre[rows, None] + width[rows, None] * [-1, 1]
        log_densities = log_density(rows, sides)
        drop = np.nan_to_num(top[rows] - log_densities.max(axis=1), nan=0.0)
        moves = drop < -0.25
        centre[rows[moves]] = sides[moves, log_densities[moves].argmax(axis=1)]
        top[rows[moves]] = log_densities[moves].max(axis=1)
        # The fall on the gentler side, and on both together, so that a wall or a slope does not mislead.
        fall = np.minimum(np.nan_to_num(top[rows] - log_densities.mean(axis=1), nan=0.0), 2 * np.maximum(drop, 0) + 0.5)
        going = moves | (fall > 2.5) | (fall < 0.4)
        width[rows[going]] *= np.where(moves, 1.7, np.clip(np.maximum(fall, 1e-9) ** -0.5, 1 / 30, 30))[going]
        rows = rows[going & (width[rows] < 1e300) & (width[rows] > 1e-300)]
        if not rows.size:
            break
    return centre, width, top


def locate_at_all_scales(log_density: Callable[[Array], Array], guesses: Array) -> tuple[Array, Array]:
    """The centres and widths of densities that may be bumpy, as a histogram is. Each has a column of `guesses`.

    Every step tries a hundred distances, so it costs more than one of `locate`, and passes over lesser peaks.
    """
    steps = np.r_[0, _LADDER, -_LADDER][:, None]
    centre = guesses[log_density(guesses).argmax(axis=0), np.arange(guesses.shape[1])]
    for _ in range(MOST_MOVES):
        log_densities = log_density(centre + steps)
        moves = log_densities.max(axis=0) > log_densities[0] + 0.05
        if not moves.any():
            break
        centre = centre + moves * steps[log_densities.argmax(axis=0), 0]
    width = _LADDER[np.maximum(_count_high(log_densities[1:].reshape(2, len(_LADDER), -1), log_densities[0]) - 1, 0)]
    # The ladder's rungs are a factor of four apart, and a normal density falls as the square.
    fall = log_densities[0] - log_density(centre + np.array([[-1], [1]]) * width).max(axis=0)
    return centre, width * np.clip(np.nan_to_num(np.maximum(fall, 1e-9) ** -0.5, nan=1.0), 1, 4)

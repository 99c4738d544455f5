"""The trapezoid rule about the smooth peaks of a `SampleSizeFamily`, for many sample sizes on the same grid.

The grid is even in t, where z = BEND sinh(t / BEND) counts the narrowest peak's standard deviations. For a
smooth integrand, halving the step squares the error. The error given is half the spread of the rules of
twice the step, which would hold even for a jump.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Student, log_shares
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.curves.estimates import Estimate, mean_energy, points_from_nodes, representatives
from pymc_razor.numerics.curves.family import SampleSizeFamily, log_integrand
from pymc_razor.numerics.quadrature.rules import sinh_rule, tensor_grid

BEND = 3.0
# Twice this step integrates a normal density to about 1e-4.
STEP = 0.64
REACH = 4.5
FURTHEST = 12 * BEND
MOST_POINTS = (2_000, 60_000, 800_000)
MOST_ROUNDS = 24
LARGEST_CONTRAST = 3.0
# The share of the tolerance that may lie on each face of the grid.
FACE = 0.02


@dataclass(frozen=True)
class _Trapezoid:
    """One frame's grid, and its sums for each sample size."""

    frame: Student
    ends: Array
    """In t, with the lower ones in the first row."""
    x: Array
    base: Array
    fits: Array
    log_values: Array
    """For each sample size, like the next two."""
    errors: Array
    axis_errors: Array
    marginals: list[Array]
    """For each axis, the largest share of the mass at each of its nodes."""
    lines: list[Array]

    def holds(self, x: Array) -> Array:
        t = BEND * np.arcsinh(self.frame.whiten(x) / BEND)
        return np.all((t > self.ends[0]) & (t < self.ends[1]), axis=1)


def _align(frame: Student) -> Student:
    """With the axes that are nearest to the coordinates' own, along which skewness usually lies."""
    left, _, right = np.linalg.svd(frame.factor / np.linalg.norm(frame.factor, axis=1)[:, None])
    return Student(frame.centre, frame.factor @ (left @ right).T, frame.dof)


def _grid(
    family: SampleSizeFamily, loads: Array, frames: Sequence[Student], own: int, ends: Array, steps: Array
) -> _Trapezoid:
    frame, dim = frames[own], len(steps)
    lines = [
        h * np.arange(np.floor(a / h + 0.1), np.ceil(b / h - 0.1) + 1) for a, b, h in zip(*ends, steps, strict=True)
    ]
    nodes, log_weights = zip(*(sinh_rule(t, h, BEND) for t, h in zip(lines, steps, strict=True)), strict=True)
    x = frame.centre + tensor_grid(nodes) @ frame.factor.T
    prior, fits = family.parts_where_possible(x)
    base = prior + functools.reduce(np.add.outer, log_weights).ravel()
    base += frame.log_det + (log_shares(frames, x)[own] if len(frames) > 1 else 0)
    log_values, sums, marginals = [], [], []
    for load in loads:
        log_densities = log_integrand(base, fits, load[None])[0]
        log_densities[~(log_densities < np.inf)] = -np.inf
        top = log_densities.max()
        # Underflow is slow, and nothing so small matters.
        cube = np.exp(np.maximum(log_densities - top, -60)).reshape([len(t) for t in lines])
        total, signed = cube.sum(), cube
        for t in lines:
            signed = np.tensordot(signed, np.array([np.ones(len(t)), (-1.0) ** np.arange(len(t))]), (0, 1))
        log_values.append(top + np.log(total))
        sums.append(np.abs(signed) / total)
        marginals.append([np.einsum(cube, range(dim), [axis]) / total for axis in range(dim)])
    by_axis = [np.array(column) for column in zip(*marginals, strict=True)]
    # An alternating sum can vanish by luck of phase. The modulus of a wave three nodes long cannot.
    waves = np.array([2 * np.abs(m @ np.exp(2j * np.pi / 3 * np.arange(m.shape[1]))) ** 3 for m in by_axis]).T
    alternating = np.array(sums)
    axis_errors = (
        waves + np.array([alternating.take(1, 1 + i).reshape(len(loads), -1).sum(axis=1) for i in range(dim)]).T / 2
    )
    errors = alternating.reshape(len(loads), -1)[:, 1:].sum(axis=1) / 2 + waves.sum(axis=1)
    ends = np.array([[t[0], t[-1]] for t in lines]).T
    return _Trapezoid(frame, ends, x, base, fits, np.array(log_values), errors, axis_errors, by_axis, lines)


def _fitted_ends(grid: _Trapezoid, limit: float, steps: Array) -> Array:
    """The first nodes on each side with less than `limit` on and beyond them, or further out if there are none."""
    ends = grid.ends.copy()
    for axis, (t, marginal) in enumerate(zip(grid.lines, grid.marginals, strict=True)):
        for side, order in ((0, 1), (1, -1)):
            light = int(np.sum(np.cumsum(marginal[:, ::order], axis=1).max(axis=0) < limit))
            ends[side, axis] = t[::order][light - 1] if light else ends[side, axis] - order * 2 * steps[axis]
    return ends


def _refine(
    family: SampleSizeFamily, loads: Array, frames: Sequence[Student], own: int, spread: float, tolerance: float
) -> _Trapezoid | None:
    dim, limit = family.prior.dim, FACE * tolerance
    ends = BEND * np.arcsinh(REACH * spread / BEND) * np.array([[-1.0] * dim, [1.0] * dim])
    # The ends are found on a coarse grid.
    steps, is_coarse = np.full(dim, 2 * STEP), True
    for _ in range(MOST_ROUNDS):
        if np.prod((ends[1] - ends[0]) / steps) > MOST_POINTS[dim - 1] or np.abs(ends).max() > FURTHEST:
            break
        grid = _grid(family, loads, frames, own, ends, steps)
        if not np.isfinite(grid.log_values).all():
            break
        ends = _fitted_ends(grid, limit, np.full(dim, 2 * STEP))
        is_inside = np.all(ends[0] >= grid.ends[0]) and np.all(ends[1] <= grid.ends[1])
        allowed = tolerance - 2 * dim * limit
        if is_coarse:
            steps, is_coarse = (steps / 2, False) if is_inside else (steps, True)
        elif grid.errors.max() > allowed:
            # The error falls as exp(-c / step).
            worst = np.clip(grid.axis_errors.max(axis=0), 1e-300, 0.5)
            steps = steps * np.where(
                worst > allowed / dim, np.clip(np.log(worst) / np.log(allowed / dim / 1.5), 0.4, 0.9), 1
            )
        elif is_inside:
            return grid
    return None


def trapezoid(
    family: SampleSizeFamily,
    sizes: Array,
    frames: Sequence[Student],
    tolerance: float,
    afar: tuple[Array, Array, Array],
) -> list[Estimate] | None:
    """The integrals at ascending `sizes`, or None if a grid of modest size does not reach `tolerance`.

    `afar` holds points from all over, their log importance weights under the prior, and their fits. They show
    whether there is a plateau beyond the grids.
    """
    loads, frames, grids = family.loads(sizes), [_align(frame) for frame in frames], []
    shares = np.exp(log_shares(frames, np.array([frame.centre for frame in frames])))
    for own, other in zip(*np.nonzero(shares > 1e-3 * tolerance), strict=True):
        # A much narrower peak within this one's reach would slip between its nodes.
        if np.linalg.norm(frames[other].inverse @ frames[own].factor, 2) > LARGEST_CONTRAST:
            return None
    for own in range(len(frames)):
        grid = _refine(family, loads, frames, own, np.sqrt((sizes[-1] + 1) / (sizes[0] + 1)), 0.9 * tolerance)
        if grid is None:
            return None
        grids.append(grid)
    parts = np.array([grid.log_values for grid in grids])
    log_values = log_sum_exp(parts, axis=0)
    faces = [sum(marginal[:, 0] + marginal[:, -1] for marginal in grid.marginals) for grid in grids]
    errors = (np.exp(parts - log_values) * (np.array([grid.errors for grid in grids]) + faces)).sum(axis=0)
    is_outside = ~np.any([grid.holds(afar[0]) for grid in grids], axis=0)
    log_densities = log_integrand(afar[1][is_outside], afar[2][:, is_outside], loads)
    outside = np.exp(np.where(log_densities < np.inf, log_densities, -np.inf) - log_values[:, None]).sum(axis=1)
    if not np.all(outside < 0.1 * tolerance):
        return None
    x, base = np.vstack([grid.x for grid in grids]), np.concatenate([grid.base for grid in grids])
    fits, chosen = np.hstack([grid.fits for grid in grids]), representatives(sizes)
    samples = {i: points_from_nodes(log_integrand(base, fits, loads[[i]])[0], x.__getitem__) for i in np.unique(chosen)}
    energies = (log_integrand(0 * x[:, 0], fits, load[None])[0] for load in loads)
    return [
        Estimate(float(v), float(e), samples[i], mean_energy(base + energy, energy, e))
        for v, e, i, energy in zip(log_values, errors + outside, chosen, energies, strict=True)
    ]

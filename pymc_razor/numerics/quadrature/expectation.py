"""The expected squared score of many univariate distributions at once, by adaptive quadrature.

Each row of parameters has its own support, which is mapped to the line, and its own centre and
width there, which are found from the density alone. Panels in t, where v = centre + width sinh(t),
are halved until their Legendre series have converged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_razor.array_types import Array

NODES = 16
_X, _W = np.polynomial.legendre.leggauss(NODES)
_SUM_AND_LAST_COEFFICIENTS = np.c_[np.ones(NODES), np.polynomial.legendre.legvander(_X, NODES - 1)[:, -2:] * NODES / 2]
# In t. Three panels on a side hold a normal density, and all of them a tail as heavy as y^-1.4.
_EDGES = np.array([0, 1.2, 2.2, 3.2, 6, 12, 24, 48.0])
NEGLIGIBLE = 27.0
# A smooth panel's error is about the square of this. At a kink it is not, and halving goes on further.
SMOOTH_TOLERANCE, KINK_TOLERANCE = 3e-5, 1e-8
MOST_HALVINGS = 32
MOST_PANELS = 64
MASS_TOLERANCE = 1e-4
LARGEST_BIAS = 1e-5
# The integers next to each end that are summed one by one. Beyond them a sum is an integral, and a
# smooth window shares the mass between the two with an error below 1e-9.
INTEGERS = 40
_WINDOW_AT, _WINDOW_WIDTH = 28.0, 1.8

Posterior = Callable[[Array, Array], Array]
Scored = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Family:
    """Functions of parameters `a`, of shape (rows, columns), and of outcomes `y`, one row for each."""

    layout: Callable[[Array], Sequence[Array]]
    """The support's lower and upper ends, the places of point masses, and guesses at the bulk."""
    components: Sequence[Posterior]
    """The log densities of the humps of the continuous part, at one outcome each."""
    body: Scored
    """The continuous part's log density at NODES outcomes, and its scores on a first axis."""
    atoms: Scored | None
    """The same for the point masses."""
    is_discrete: bool


@dataclass(frozen=True)
class Moments:
    mass: Array
    score: Array
    information: Array


class _Line:
    """The map from the real line onto each row's support."""

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower[:, None], upper[:, None]
        self.kind = np.isfinite(lower) + 2 * np.isfinite(upper)

    def _by_kind(self, rows: Array, x: Array, *cases: Callable[[Array, Array, Array], Array]) -> Array:
        result, kinds = np.empty(x.shape), self.kind[rows]
        if kinds.size and kinds.min() == kinds.max():
            return cases[kinds[0]](x, self.lower[rows], self.upper[rows])
        for kind, case in enumerate(cases):
            if (chosen := kinds == kind).any():
                result[chosen] = case(x[chosen], self.lower[rows[chosen]], self.upper[rows[chosen]])
        return result

    def outcome(self, rows: Array, v: Array) -> tuple[Array, Array]:
        """y and ln dy/dv, which is -inf where y rounds to an end."""
        y = self._by_kind(
            rows,
            v,
            lambda v, a, b: v,
            lambda v, a, b: a + np.exp(v),
            lambda v, a, b: b - np.exp(-v),
            lambda v, a, b: a * special.expit(-v) + b * special.expit(v),
        )
        log_slope = self._by_kind(
            rows,
            v,
            lambda v, a, b: 0 * v,
            lambda v, a, b: v,
            lambda v, a, b: -v,
            lambda v, a, b: np.log(b - a) - np.abs(v) - 2 * np.log1p(np.exp(-np.abs(v))),
        )
        return y, np.where((y > self.lower[rows]) & (y < self.upper[rows]), log_slope, -np.inf)

    def place(self, rows: Array, y: Array) -> Array:
        return self._by_kind(
            rows,
            y,
            lambda y, a, b: y,
            lambda y, a, b: np.log(y - a),
            lambda y, a, b: -np.log(b - y),
            lambda y, a, b: np.log((y - a) / (b - y)),
        )


def _past_window(y: Array, lower: Array, upper: Array) -> Array:
    return special.ndtr((y - lower - _WINDOW_AT) / _WINDOW_WIDTH) * special.ndtr(
        (upper - y - _WINDOW_AT) / _WINDOW_WIDTH
    )


def _locate(log_density: Callable[[Array, Array], Array], guesses: Array) -> tuple[Array, Array, Array]:
    """For each row, a point near the top of `log_density`, a width over which it falls by about 1, and the top."""
    rows = np.arange(len(guesses))
    log_densities = log_density(rows, guesses)
    centre, top = guesses[rows, log_densities.argmax(axis=1)], log_densities.max(axis=1)
    width = np.ones(len(rows))
    for _ in range(120):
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


def _rooted(log_mass: Array, scores: Array) -> Array:
    """The square root of each node's mass times 1 and times each score, along a first axis."""
    root = np.exp(np.where(log_mass < np.inf, log_mass / 2, -np.inf))
    result = np.zeros((len(scores) + 1, *root.shape))
    result[0] = root
    np.multiply(scores, root, out=result[1:], where=root > 1e-50)
    return result


def _add(table: Array, rows: Array, rooted: Array) -> None:
    """Add to each row's second moments of (1, scores)."""
    for i, j in zip(*np.triu_indices(len(rooted)), strict=True):
        table[:, i, j] += np.bincount(rows, np.einsum("nk,nk->n", rooted[i], rooted[j]), len(table))
        table[:, j, i] = table[:, i, j]


def _first_panels(
    family: Family, a: Array, rows: Array, line: _Line, guesses: Array, shift: float
) -> tuple[Array, Array, Array, Array]:
    """Each row's centre and width, and panels as rows and pairs of edges that cover all its humps."""
    starts = np.nan_to_num(np.c_[line.place(rows, guesses), guesses, 0 * rows], posinf=0.0, neginf=0.0)
    offsets = np.sinh(np.r_[-_EDGES[:0:-1], _EDGES])
    edges = []
    for component in family.components:

        def log_density(which: Array, v: Array, component: Posterior = component) -> Array:
            y, log_slope = line.outcome(rows[which], v)
            values = component(a[rows[which]].repeat(v.shape[1], axis=0), y.ravel()).reshape(v.shape) + log_slope
            return np.where(values < np.inf, values, -np.inf)

        centre, width, top = _locate(log_density, starts)
        v = centre[:, None] + width[:, None] * (offsets + shift)
        holds = log_density(np.arange(len(rows)), v) + np.log1p(np.abs(offsets)) > top[:, None] - NEGLIGIBLE
        # An edge is needed if there is mass at its inner neighbour or further out.
        middle = len(_EDGES) - 1
        needed = np.ones(v.shape, bool)
        needed[:, :middle] = np.logical_or.accumulate(holds[:, : middle + 1], axis=1)[:, 1:]
        needed[:, middle + 1 :] = np.logical_or.accumulate(holds[:, : middle - 1 : -1], axis=1)[:, :0:-1]
        edges.append(np.where(needed & np.isfinite(top)[:, None], v, np.nan))
    t = np.sort(np.arcsinh((np.hstack(edges) - centre[:, None]) / width[:, None]), axis=1)
    which, left = np.nonzero(t[:, 1:] > t[:, :-1])
    return centre, width, which, np.column_stack([t[which, left], t[which, left + 1]])


def _integrate(family: Family, a: Array, rows: Array, line: _Line, guesses: Array, table: Array, shift: float) -> None:
    centre, width, which, panels = _first_panels(family, a, rows, line, guesses, shift)
    for halving in range(MOST_HALVINGS):
        if not which.size:
            return
        own, half = rows[which], (panels[:, 1:] - panels[:, :1]) / 2
        t = panels[:, :1] + half * (1 + _X)
        y, log_slope = line.outcome(own, centre[which, None] + width[which, None] * np.sinh(t))
        log_density, scores = family.body(a[own], y)
        log_mass = log_density + log_slope + np.log(width[which, None] * np.cosh(t) * half * _W)
        if family.is_discrete:
            log_mass += np.log(_past_window(y, line.lower[own], line.upper[own]))
        rooted = _rooted(log_mass, scores)
        series = rooted**2 @ _SUM_AND_LAST_COEFFICIENTS
        if halving == 0:
            totals = np.einsum("rjj->jr", table) + [np.bincount(own, part, len(table)) for part in series[..., 0]]
            totals[0] = 1
        error = ((np.abs(series[..., 1]) + np.abs(series[..., 2])) / np.maximum(totals[:, own], 1e-300)).sum(axis=0)
        again = error > (SMOOTH_TOLERANCE if halving < 3 else KINK_TOLERANCE)
        # A row whose panels keep multiplying is all rounding noise, or has a singularity that is not integrable.
        abandoned = again & ((np.bincount(which, again)[which] > MOST_PANELS) | (halving == MOST_HALVINGS - 1))
        table[rows[np.bincount(which, error * abandoned, len(rows)) > MASS_TOLERANCE]] = np.nan
        again &= ~abandoned
        _add(table, own, rooted * ~again[:, None])
        middle = panels[again].mean(axis=1)
        panels = np.column_stack([panels[again, 0], middle, middle, panels[again, 1]]).reshape(-1, 2)
        which = which[again].repeat(2)


def _bias(table: Array) -> Array:
    """The largest mean score of each row, in units of that score's spread."""
    return np.max(np.abs(table[:, 0, 1:]) / np.sqrt(np.einsum("rjj->rj", table)[:, 1:] + 1e-300), axis=1)


def moments(family: Family, a: Array, columns: int) -> Moments:
    """For each row, the total mass and the first two moments of the `columns` scores."""
    lower, upper, points, guesses = family.layout(a)
    table, rows = np.zeros((len(a), columns + 1, columns + 1)), np.arange(len(a))
    if family.atoms is not None and family.is_discrete:
        steps = np.arange(INTEGERS)
        high = rows[np.isfinite(upper) & (upper >= lower + INTEGERS)]
        for some, y in [(rows, lower[:, None] + steps), (high, upper[high, None] - steps)]:
            if some.size:
                low, top = lower[some, None], upper[some, None]
                counted = (y <= top) & ((some is rows) | (y >= low + INTEGERS))
                log_mass, scores = family.atoms(a[some], np.clip(y, low, top))
                _add(table, some, _rooted(log_mass + np.log(counted * (1 - _past_window(y, low, top))), scores))
        rows = rows[(table[:, 0, 0] < 1 - 1e-11) & (upper - lower > _WINDOW_AT)]
    elif family.atoms is not None:
        log_mass, scores = family.atoms(a, np.where(np.isfinite(points), points, 0.0))
        _add(table, rows, _rooted(np.where(np.isfinite(points), log_mass, -np.inf), scores))
    if rows.size:
        line, again = _Line(lower, upper), table.copy()
        _integrate(family, a, rows, line, guesses[rows], table, 0.0)
        # A kink between a panel's edge and its outermost node goes unseen, except in the mean score.
        if (rows := rows[_bias(table[rows]) > LARGEST_BIAS]).size:
            _integrate(family, a, rows, line, guesses[rows], again, 0.3)
            rows = rows[_bias(again[rows]) < _bias(table[rows])]
            table[rows] = again[rows]
    return Moments(table[:, 0, 0], table[:, 0, 1:], table[:, 1:, 1:])

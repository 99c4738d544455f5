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
from pymc_razor.numerics.core.widths import locate
from pymc_razor.numerics.quadrature.maps import Interval
from pymc_razor.numerics.quadrature.rules import gauss_legendre, subdivide

NODES = 16
_X = np.polynomial.legendre.leggauss(NODES)[0]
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

Hump = Callable[[Array, Array], Array]
Scored = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class ScoredFamily:
    """A parametric family of scalar distributions, with the derivatives of its log density, which are its scores.

    Each function takes parameters `a`, with a row for each distribution, and outcomes `y` with the same rows.
    """

    layout: Callable[[Array], Sequence[Array]]
    """The support's lower and upper ends, the places of point masses, and guesses at the bulk."""
    components: Sequence[Hump]
    """The log densities of the humps of the continuous part, at one outcome each."""
    body: Scored
    """The continuous part's log density at NODES outcomes, and its scores on a first axis."""
    atoms: Scored | None
    """The same for the point masses."""
    is_discrete: bool


@dataclass(frozen=True)
class ScoreMoments:
    """For each distribution: its total mass, its mean scores and their second moments."""

    mass: Array
    score: Array
    information: Array


def _outcomes(support: Interval, rows: Array, v: Array) -> tuple[Array, Array]:
    """For a row of v in each of some supports: y, and ln dy/dv, which is -inf where y rounds to an end."""
    own = Interval(support.lower[rows], support.upper[rows])
    y = own.from_line(v)
    return y, np.where(own.holds(y), own.log_slope(v), -np.inf)


def _past_window(y: Array, lower: Array, upper: Array) -> Array:
    return special.ndtr((y - lower - _WINDOW_AT) / _WINDOW_WIDTH) * special.ndtr(
        (upper - y - _WINDOW_AT) / _WINDOW_WIDTH
    )


def _root_terms(log_mass: Array, scores: Array) -> Array:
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
    family: ScoredFamily, a: Array, rows: Array, support: Interval, guesses: Array, shift: float
) -> tuple[Array, Array, Array, Array]:
    """Each row's centre and width, and panels as rows and pairs of edges that cover all its humps."""
    starts = np.nan_to_num(
        np.c_[Interval(support.lower[rows], support.upper[rows]).to_line(guesses), guesses, 0 * rows],
        posinf=0.0,
        neginf=0.0,
    )
    offsets = np.sinh(np.r_[-_EDGES[:0:-1], _EDGES])
    edges = []
    for component in family.components:

        def log_density(which: Array, v: Array, component: Hump = component) -> Array:
            y, log_slope = _outcomes(support, rows[which], v)
            values = component(a[rows[which]].repeat(v.shape[1], axis=0), y.ravel()).reshape(v.shape) + log_slope
            return np.where(values < np.inf, values, -np.inf)

        centre, width, top = locate(log_density, starts)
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


def _integrate(
    family: ScoredFamily, a: Array, rows: Array, support: Interval, guesses: Array, table: Array, shift: float
) -> None:
    centre, width, which, panels = _first_panels(family, a, rows, support, guesses, shift)
    for halving in range(MOST_HALVINGS):
        if not which.size:
            return
        own, (t, weights) = rows[which], gauss_legendre(panels, NODES)
        y, log_slope = _outcomes(support, own, centre[which, None] + width[which, None] * np.sinh(t))
        log_density, scores = family.body(a[own], y)
        log_mass = log_density + log_slope + np.log(width[which, None] * np.cosh(t) * weights)
        if family.is_discrete:
            log_mass += np.log(_past_window(y, support.lower[own], support.upper[own]))
        rooted = _root_terms(log_mass, scores)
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
        panels, which = subdivide(panels[again], 2), which[again].repeat(2)


def _bias(table: Array) -> Array:
    """The largest mean score of each row, in units of that score's spread."""
    return np.max(np.abs(table[:, 0, 1:]) / np.sqrt(np.einsum("rjj->rj", table)[:, 1:] + 1e-300), axis=1)


def moments(family: ScoredFamily, a: Array, columns: int) -> ScoreMoments:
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
                _add(table, some, _root_terms(log_mass + np.log(counted * (1 - _past_window(y, low, top))), scores))
        rows = rows[(table[:, 0, 0] < 1 - 1e-11) & (upper - lower > _WINDOW_AT)]
    elif family.atoms is not None:
        log_mass, scores = family.atoms(a, np.where(np.isfinite(points), points, 0.0))
        _add(table, rows, _root_terms(np.where(np.isfinite(points), log_mass, -np.inf), scores))
    if rows.size:
        support, again = Interval(lower[:, None], upper[:, None]), table.copy()
        _integrate(family, a, rows, support, guesses[rows], table, 0.0)
        # A kink between a panel's edge and its outermost node goes unseen, except in the mean score.
        if (rows := rows[_bias(table[rows]) > LARGEST_BIAS]).size:
            _integrate(family, a, rows, support, guesses[rows], again, 0.3)
            rows = rows[_bias(again[rows]) < _bias(table[rows])]
            table[rows] = again[rows]
    return ScoreMoments(table[:, 0, 0], table[:, 0, 1:], table[:, 1:, 1:])

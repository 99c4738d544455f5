"""Parts of a scalar support, each of which lays nodes on its own panels.

A panel has NODES nodes, which include its ends, and a guard outside each end. With the guards, a peak
anywhere in the panel shows as a local maximum however narrow it is.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.measure import LARGEST_FEATURE, Columns, Undefined
from pymc_razor.numerics.quadrature.maps import Interval
from pymc_razor.numerics.quadrature.panels import LARGEST_INTEGER
from pymc_razor.numerics.quadrature.rules import lobatto_nodes, subdivide

NODES = 16
CHILDREN = 4
LOBATTO = lobatto_nodes(NODES)
_WITH_GUARDS = np.r_[-1.06, LOBATTO, 1.06]
# First panels in v, the log of the distance from an end. The last ones hold a tail as heavy as x^-1.00001.
_EDGES = np.array([0, 1.5, 3, 4.5, 6, 8, 11, 15, 20, 28, 40, 60, 100, 200, 690, 5e3, 1e5, 1e7])
# An end other than zero is approached to this share of its size, where a distance still has 12 bits.
NEAREST = 2.0**-40


@functools.cache
def rule(length: float) -> tuple[Array, Array]:
    """Nodes for a run of so many integers, or for (-1, 1) if `length` is 0, and three columns of weights.

    The first column gives the sum. The others give the last two Legendre coefficients, which bound its error.
    """
    if length == NODES:
        return np.arange(length), np.c_[np.ones(NODES), np.zeros((NODES, 2))]
    if length == NODES * CHILDREN:
        # Too short for distinct Lobatto nodes, so it counts as all error.
        return np.round(np.linspace(0, length - 1, NODES)), np.full((NODES, 3), length / NODES)
    nodes = np.round((1 + LOBATTO) / 2 * (length - 1)) if length else LOBATTO
    coefficients = np.linalg.inv(legendre.legvander(2 * nodes / (length - 1) - 1 if length else nodes, NODES - 1))
    degree = np.arange(NODES)
    if not length:
        sums = 2.0 * (degree == 0)
    elif length <= 2**16:
        sums = legendre.legvander(np.linspace(-1, 1, int(length)), NODES - 1).sum(axis=0)
    else:  # Euler and Maclaurin.
        sums = (length - 1) * (degree == 0) + (degree % 2 == 0) * (1 + degree * (degree + 1) / (6 * (length - 1)))
    return nodes, np.c_[sums @ coefficients, sums[0] * coefficients[-2:].T]


@dataclass(frozen=True)
class _End:
    """How a segment goes on beyond `limit`, where floating point gives out."""

    limit: float
    slopes: Array
    """Of each column in v. Zero for one that has settled."""
    is_log: Array
    """Which columns are linear in v, so that going on at that slope is exact."""


class Segment(Interval):
    """An interval with at least one finite end, in a coordinate v that is the log of the distance near each."""

    def __init__(self, lower: float, upper: float, columns: Columns) -> None:
        self.lower, self.upper, self._columns = lower, upper, columns
        width = upper - lower
        near = [max(min(NEAREST * abs(end), 2.0**-20 * width), 1e-300) for end in (lower, upper)]
        far = 1e300
        low = self.to_line(lower + near[0] if np.isfinite(lower) else upper - far)
        high = self.to_line(upper - near[1] if np.isfinite(upper) else lower + far)
        v = np.linspace(low, high, int(2 * (high - low)) + 2)
        values = columns(self.from_line(v))
        self.is_empty = not np.any(values[:, 0] > -np.inf)
        usable = np.abs(values[:, 1:]) < LARGEST_FEATURE
        # NaN far out is the difference of two overflows. Nearer in, the feature is not defined.
        spoilt = np.isnan(values[:, 1:]) & (np.abs(v) < 5)[:, None] | ~usable.any(axis=0)
        if (found := v[spoilt.any(axis=1) & (values[:, 0] > -np.inf)]).size:
            raise Undefined(float(self.from_line(found[np.abs(found).argmin()])))
        reached = v[usable.all(axis=1) & (values[:, 0] < np.inf)]
        low, high = (reached[0], reached[-1]) if len(reached) > 1 else (low, high)
        step = min(5.0, (high - low) / 8)
        self.ends = self._end(float(low), step), self._end(float(high), -step)

    def _end(self, limit: float, step: float) -> _End:
        x = self.from_line(limit + step * np.arange(3))
        outer, inner = np.diff(self._columns(x), axis=0) / np.diff(self.to_line(x))[:, None]
        slopes = np.where(np.isfinite(outer) & (np.abs(outer) > np.maximum(np.abs(inner) / 2, 1e-12)), outer, 0)
        return _End(limit, slopes, np.abs(outer - inner) < 1e-3 * np.abs(slopes))

    def at(self, v: Array) -> tuple[Array, Array]:
        """The outcomes, and their columns with the base's density in v."""
        low, high = self.ends
        inside = np.clip(v, low.limit, high.limit)
        x = self.from_line(inside)
        values = self._columns(x)
        # x is rounded, which matters to a logarithm of its distance from an end.
        rounding = inside - self.to_line(x)
        for end, side in (low, v < 0), (high, v >= 0):
            values += (side * (v - inside))[:, None] * end.slopes + (side * rounding)[:, None] * end.slopes * end.is_log
        values[:, 0] += self.log_slope(v)
        return x, values

    def roots(self, marks: Array) -> Array:
        """The first panels, with an edge at each mark so that a spike there is seen."""
        inside = marks[self.holds(marks)]
        edges = np.unique(np.r_[-_EDGES, _EDGES, [end.limit for end in self.ends], self.to_line(inside)])
        return np.c_[edges[:-1], edges[1:]]

    def nodes(self, edges: Array) -> tuple[Array, Array, Array]:
        """Each panel's nodes and guards, the log of its weights' unit, and the length to ask `rule` for."""
        half = (edges[:, 1] - edges[:, 0]) / 2
        return edges.mean(axis=1)[:, None] + half[:, None] * _WITH_GUARDS, np.log(half), np.zeros(len(edges))

    def is_guess(self, edges: Array) -> Array:
        """For each panel and column, whether it lies beyond a limit and is not known there."""
        low, high = self.ends
        beyond = (edges[:, 1:] <= low.limit, low), (edges[:, :1] >= high.limit, high)
        return np.logical_or(*(side & (end.slopes != 0) & ~end.is_log for side, end in beyond))

    def between(self, edges: Array, levels: Array) -> Array:
        return edges[:, 0] + levels * (edges[:, 1] - edges[:, 0])

    def extremes(self) -> Array:
        """Rows of features that hold their limits at the two ends."""
        ends = self._columns(np.array([self.lower, self.upper]).clip(-1e300, 1e300))[:, 1:]
        growth = np.array([-self.ends[0].slopes, self.ends[1].slopes])[:, 1:]
        reached = self.at(np.array([end.limit for end in self.ends]))[1]
        # The value at the end itself is the limit unless the feature jumps there.
        limits = np.where(np.isclose(ends, reached[:, 1:], rtol=1e-6, atol=1e-9), ends, reached[:, 1:])
        return np.where(growth == 0, limits, np.copysign(np.inf, growth))[reached[:, 0] > -np.inf]


class FarIntegers(Segment):
    """The integers beyond LARGEST_INTEGER on one side, where the sum becomes an integral."""

    def __init__(self, side: int, columns: Columns) -> None:
        self.lower, self.upper = (0.0, np.inf) if side > 0 else (-np.inf, 0.0)
        self._side = side
        self._columns = functools.partial(_at_integers, columns)
        end = self._end(side * np.log(LARGEST_INTEGER), -5.0 * side)
        inner = _End(side * 30.0, 0 * end.slopes, end.is_log)
        self.ends = (inner, end) if side > 0 else (end, inner)

    def roots(self, marks: Array) -> Array:
        start = np.log(LARGEST_INTEGER)
        edges = np.sort(self._side * np.r_[start, _EDGES[start < _EDGES]])
        return np.c_[edges[:-1], edges[1:]]


def _at_integers(columns: Columns, x: Array) -> Array:
    values = columns(np.round(x).clip(-LARGEST_INTEGER, LARGEST_INTEGER))
    values[:, 1:] = values[:, 1:].clip(-LARGEST_FEATURE, LARGEST_FEATURE)
    return values


class Integers:
    """A run of integers. A panel holds those from its first edge on, and is summed through a few of them."""

    def __init__(self, lower: float, upper: float, columns: Columns) -> None:
        self.lower, self.upper, self._columns = max(lower, -LARGEST_INTEGER), min(upper, LARGEST_INTEGER), columns
        self._origin = float(np.clip(0, self.lower, self.upper))
        x = (self._origin + np.arange(-NODES, NODES)).clip(self.lower, self.upper)
        values = columns(x)
        if (found := np.argwhere(~np.isfinite(values[:, 1:]) & (values[:, :1] > -np.inf))).size:
            raise Undefined(x[found[0, 0]])

    def at(self, v: Array) -> tuple[Array, Array]:
        x = v.clip(self.lower, self.upper)
        values = _at_integers(self._columns, x)
        values[x != v, 0] = -np.inf
        return x, values

    def roots(self, marks: Array) -> Array:
        offsets = np.r_[0, np.outer(NODES * float(CHILDREN) ** np.arange(25), np.arange(1, CHILDREN)).ravel()[:-2]]
        edges = self._origin + np.unique(np.r_[-offsets, offsets])
        panels = np.c_[edges[:-1], edges[1:]]
        while True:
            panels = panels[(panels[:, 1] > self.lower) & (panels[:, 0] <= self.upper)]
            marked = np.any((panels[:, :1] <= marks) & (marks < panels[:, 1:]), axis=1)
            marked &= np.diff(panels)[:, 0] > NODES
            if not marked.any():
                return panels[np.argsort(panels[:, 0])]
            panels = np.vstack([panels[~marked], subdivide(panels[marked], CHILDREN)])

    def nodes(self, edges: Array) -> tuple[Array, Array, Array]:
        lengths = edges[:, 1] - edges[:, 0]
        distinct, which = np.unique(lengths, return_inverse=True)
        inner, guard = np.array([rule(length)[0] for length in distinct])[which], np.ceil(lengths / 32)
        return edges[:, :1] + np.c_[-guard, inner, lengths - 1 + guard], np.zeros(len(edges)), lengths

    def is_guess(self, edges: Array) -> Array:
        return np.zeros((len(edges), 1), bool)

    def between(self, edges: Array, levels: Array) -> Array:
        return edges[:, 0] + np.floor(levels * (edges[:, 1] - edges[:, 0]))

    def extremes(self) -> Array:
        values = self.at(np.array([self.lower, self.upper]))[1]
        return values[values[:, 0] > -np.inf, 1:]

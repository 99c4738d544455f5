"""Quadrature rules for expectations under many univariate distributions, each row with its own panels.

Arrays have panels or nodes on their first axis and rows on their second. All rows hold the same
number of panels, and one that needs fewer has some of no width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.records import ParallelArrays
from pymc_razor.numerics.quadrature.maps import Interval

NODES = 14
_X, _W = np.polynomial.legendre.leggauss(NODES)
# In t. The last is as far as the square of an outcome stays within floating point.
_REACH = np.array([1.2, 2.2, 3.2, 5, 8, 13, 20, 32, 50, 80, 130, 220, 340])
# Beyond this, floating point does not hold every integer.
LARGEST_INTEGER = 2.0**52
# A jump in a density takes one round for each bit of its place.
MOST_ROUNDS = 50
# Those that halving may add to the first ones, of which a histogram has one for each bin.
MOST_PANELS = 400
# Errors below this share that halving spreads over both halves, without shrinking them, are rounding.
NOISE = 1e-8
# A panel in the tail is dropped if it holds less than this share of the tolerance.
NEGLIGIBLE = 1e-2


@dataclass(eq=False)
class Continuum(Interval):
    """Each row's interval in the coordinate t in which panels are laid, where v = centre + width sinh(t)."""

    centre: Array
    width: Array

    def outcome(self, t: Array) -> Array:
        return self.from_line(self.centre + self.width * np.sinh(t))

    def place(self, y: Array) -> Array:
        return np.arcsinh((self.to_line(y) - self.centre) / self.width)

    def edges(self) -> Array:
        return np.r_[-_REACH[::-1], 0, _REACH][:, None] + 0 * self.centre

    def middle(self, low: Array, high: Array) -> Array:
        return (low + high) / 2

    def nodes(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Outcomes and the lengths that they stand for, with a new axis before that of the rows."""
        half = (high - low)[..., None, :] / 2
        t = low[..., None, :] + half * (1 + _X[:, None])
        y = self.outcome(t)
        return y, self.slope_at(y) * self.width * np.cosh(t) * half * _W[:, None]


@dataclass(frozen=True)
class Lattice:
    """The integers in each row's support. A panel runs from its low edge to just below its high one."""

    lower: Array
    upper: Array
    centre: Array
    width: Array

    def place(self, y: Array) -> Array:
        return np.clip(
            np.round(y), np.maximum(self.lower, -LARGEST_INTEGER), np.minimum(self.upper + 1, LARGEST_INTEGER)
        )

    def edges(self) -> Array:
        t = np.r_[_REACH[:3], np.arange(4.5, 38, 1.5)]
        edges = self.place(self.centre + np.maximum(self.width, NODES / 2) * np.sinh(np.r_[-t[::-1], 0, t])[:, None])
        return np.where(self.upper - self.lower < NODES, np.where(edges > self.lower, self.upper + 1, edges), edges)

    def middle(self, low: Array, high: Array) -> Array:
        return np.floor((low + high) / 2)

    def nodes(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Integers, with the weights that make the sum of any polynomial of degree below NODES exact."""
        count, steps = (high - low)[..., None], np.arange(NODES)
        offsets = steps + np.round(np.maximum(count - NODES, 0) * (1 + _X) / 2)
        weights, long = (steps < count).astype(float), count[..., 0] > NODES
        # Gram's polynomials are orthogonal over the panel's integers, so all but the first sum to zero.
        size = count[long]
        x = (2 * offsets[long] + 1) / size - 1
        gram = [np.ones_like(x), x]
        for k in range(1, NODES - 1):
            gram.append(((2 * k + 1) * x * gram[k] - k * (1 - (k / size) ** 2) * gram[k - 1]) / (k + 1))
        weights[long] = size * np.linalg.solve(np.stack(gram, axis=1), np.eye(NODES)[0])
        return np.swapaxes(low[..., None] + offsets, -1, -2), np.swapaxes(weights, -1, -2)


Domain: TypeAlias = Continuum | Lattice
PanelSums: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""From panels' edges to the integrals of some columns over each, on a last axis, and which of them are exempt
from refinement."""


@dataclass(frozen=True)
class Panels(ParallelArrays):
    """The panels of every row, with what has been measured on each."""

    low: Array
    high: Array
    values: Array
    """The columns' integrals, in units of their tolerances."""
    errors: Array

    def select(self, index: Array) -> "Panels":
        return self.take(index, np.arange(self.low.shape[1]))

    def only(self, kept: Array) -> "Panels":
        """The `kept` panels of each row, in order."""
        kept = kept & (self.high > self.low)
        order = np.argsort(np.where(kept, self.low, np.inf), axis=0)[: max(kept.sum(axis=0).max(), 1)]
        found, live = self.select(order), np.take_along_axis(kept, order, axis=0)
        end = np.where(live, found.high, found.low[:1]).max(axis=0)
        edges = (np.where(live, edge, end) for edge in (found.low, found.high))
        return Panels(*edges, np.where(live[..., None], found.values, 0), np.where(live, found.errors, 0))  # type: ignore[call-arg]


def _measure(axis: Domain, sums: PanelSums, low: Array, high: Array, tolerance: Array) -> Panels:
    middle = axis.middle(low, high)
    values, exempt = sums(np.concatenate([low, low, middle]), np.concatenate([high, middle, high]))
    whole, left, right = np.split(values / tolerance, 3)
    errors = np.where(np.any(np.split(exempt, 3), axis=0), 0, np.abs(left + right - whole))
    return Panels(low, high, whole, np.nan_to_num(errors, nan=0.0).max(axis=2))


def _halve(axis: Domain, sums: PanelSums, panels: Panels, tolerance: Array) -> Panels:
    noise, most = NOISE / tolerance[:, 0], len(panels.low) + MOST_PANELS
    open_ = panels.errors > 1
    for _ in range(MOST_ROUNDS):
        count = min(int(open_.sum(axis=0).max()), most - len(panels.low))
        if count <= 0:
            break
        order = np.argsort(-panels.errors * open_, axis=0)
        worst, rest = panels.select(order[:count]), panels.select(order[count:])
        middle = axis.middle(worst.low, worst.high)
        new = _measure(axis, sums, np.concatenate([worst.low, middle]), np.concatenate([middle, worst.high]), tolerance)
        is_noise = (np.minimum(*np.split(new.errors, 2)) > worst.errors / 100) & (worst.errors < noise)
        open_ = np.concatenate(
            [np.take_along_axis(open_, order[count:], axis=0), (new.errors > 1) & ~np.tile(is_noise, (2, 1))]
        )
        panels = Panels.join([rest, new])
    return panels.only(panels.high > panels.low)


def _merge(axis: Domain, sums: PanelSums, panels: Panels, tolerance: Array) -> Panels:
    """Join neighbours wherever one panel does as well as both, which undoes the cascade of halves at a kink."""
    idle = 0
    for round_ in range(MOST_ROUNDS):
        left = np.arange(round_ % 2, len(panels.low) - 1, 2)
        if idle == 2 or not left.size:
            break
        values, exempt = sums(panels.low[left], panels.high[left + 1])
        both = panels.values[left] + panels.values[left + 1]
        errors = np.nan_to_num(np.abs(values / tolerance - both), nan=np.inf).max(axis=2)
        allowed = np.maximum(1, panels.errors[left] + panels.errors[left + 1])
        joins = (errors <= allowed) & ~exempt.any(axis=2) & (panels.high[left + 1] > panels.low[left + 1])
        idle = 0 if joins.any() else idle + 1
        panels.high[left] = np.where(joins, panels.high[left + 1], panels.high[left])
        panels.values[left] = np.where(joins[..., None], both, panels.values[left])
        kept = np.ones(panels.low.shape, bool)
        kept[left + 1] = ~joins
        panels = panels.only(kept)
    return panels


def adapt_edges(axis: Domain, sums: PanelSums, edges: Array, values: Array, tolerance: Array) -> Array:
    """Edges between which every column's integral meets its `tolerance`, of shape (rows, columns).

    `values` are the integrals between the first `edges`. The first column must be the mass.
    """
    holds = (np.abs(values) > NEGLIGIBLE * tolerance).any(axis=2)
    inner = np.logical_or.accumulate(holds) & np.logical_or.accumulate(holds[::-1])[::-1]
    # A density that ends within a panel may lie between its edge and its first node.
    beside = np.pad(np.abs(values[..., 0]) > NOISE, ((1, 1), (0, 0)))
    first = Panels(edges[:-1], edges[1:], values, np.zeros(holds.shape)).only(inner | beside[2:] | beside[:-2])
    panels = _measure(axis, sums, first.low, first.high, tolerance)
    panels = _merge(axis, sums, _halve(axis, sums, panels, tolerance), tolerance)
    return np.concatenate([panels.low, panels.high[-1:]])


def halve_all(axis: Domain, edges: Array) -> Array:
    """With every panel halved."""
    return np.sort(np.concatenate([edges, axis.middle(edges[:-1], edges[1:])]), axis=0)

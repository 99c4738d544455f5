"""A grid of cells over the statistics, and the log density on it that a record of moves implies.

In equilibrium as many chains pass from one cell to another as back. So the flows between cells give the ratio
of their masses, however the chains happen to be shared out (Wang and Swendsen 2002).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, spatial, special

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.axes import Axis, places
from pymc_razor.numerics.quadrature.rules import tensor_grid

CELLS = {1: 128, 2: 36}
"""Along each continuous axis, by the number of axes."""
# Parts of a cell along each of those, over which the visits show whether the grid is fine enough.
CUTS = {1: 4, 2: 2}
# The share of the target beyond each end of the grid, where the log density is continued linearly.
LEFT_OUT = {1: 1e-5, 2: 1e-4}
# Weights of the squared second differences of the log density, which continues it into unvisited cells, and
# of the squared first differences of a correction, which keeps that finite where flows go one way only.
BENDING, CAUTION = 1e-2, 1e-4
FEWEST_DRAWS = 20
NEWTON_STEPS = 12


@dataclass(frozen=True)
class Traffic:
    """How often some chains were in each cell, and how they moved between cells."""

    visits: Array
    flows: sparse.csr_array
    """The expected numbers of moves from the cell of each row to that of each column."""

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.visits + other.visits, self.flows + other.flows)


def _differences(shape: Sequence[int], orders: Array) -> sparse.csr_array:
    result = sparse.eye_array(1)
    for length, order in zip(shape, orders, strict=True):
        result = sparse.kron(result, np.diff(np.eye(length), order, axis=0))
    return sparse.csr_array(result)


class StatisticGrid:
    """A grid over the statistics that covers the bulk of the base, the target, and the way between them."""

    def __init__(self, axes: Sequence[Axis], base: Array, target: Array) -> None:
        self.axes, dim = axes, len(axes)
        base, target = (y[np.isfinite(y).all(axis=1)] for y in (places(axes, base), places(axes, target)))
        spans = np.vstack(
            [np.quantile(base, [0.005, 0.995], axis=0), np.quantile(target, [LEFT_OUT[dim], 1 - LEFT_OUT[dim]], axis=0)]
        )
        self.knots = [
            np.arange(min(np.floor(span.min()), own.min()) - 2, max(span.max(), own.max()) + 3)
            if axis.is_discrete
            else np.linspace(span.min(), span.max(), CELLS[dim])
            for axis, span, own in zip(axes, spans.T, target.T, strict=True)
        ]
        self.shape = tuple(map(len, self.knots))
        self.size = int(np.prod(self.shape))
        self._cuts = tuple(1 if axis.is_discrete else CUTS[dim] for axis in axes)
        self.parts = int(np.prod(self._cuts))
        self._origin, self.widths = np.array([(line[0], line[1] - line[0]) for line in self.knots]).T
        self.allowed = np.ones(self.size + 1, bool)
        self.allowed[-1] = False
        if dim == 2:
            seen = np.unique(np.r_[self._of(base), self._of(target)])
            corners = np.array(np.unravel_index(seen[seen < self.size], self.shape)).T
            hull = spatial.ConvexHull(
                (corners[:, None] + 1.1 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])).reshape(-1, 2)
            )
            grid = np.c_[tensor_grid(list(map(np.arange, self.shape))), np.ones(self.size)]
            self.allowed[:-1] = np.all(grid @ hull.equations.T <= 0, axis=1)

    def _of(self, y: Array) -> Array:
        index = np.round((y - self._origin) / self.widths)
        inside = np.all((index >= 0) & (index < self.shape), axis=1)
        cells = np.full(len(y), self.size)
        cells[inside] = np.ravel_multi_index(tuple(index[inside].astype(int).T), self.shape)
        return np.where(self.allowed[cells], cells, self.size)

    def of(self, t: Array) -> Array:
        """The cell of each row of statistics, or `size` if it has none."""
        return self._of(places(self.axes, t))

    def part_of(self, t: Array) -> Array:
        """For each row of statistics, in which of its cell's `parts` it lies. Along a count a cell is not divided."""
        inside = np.nan_to_num(((places(self.axes, t) - self._origin) / self.widths + 0.5) % 1)
        return np.ravel_multi_index(tuple((inside * self._cuts).astype(int).T), self._cuts, mode="clip")

    def correction(self, values: Array, record: Traffic, ratios: Array, counts: Array) -> Array:
        """What to add to the log density `values`, under whose reciprocal the record was made.

        `ratios` are direct estimates of the correction, from `counts` independent draws in each cell.
        """
        units = np.eye(len(self.shape), dtype=int)
        bends = sparse.vstack([_differences(self.shape, a + b) for a in units for b in units])
        slopes = sparse.vstack([_differences(self.shape, a) for a in units])
        weights = np.where(counts >= FEWEST_DRAWS, counts, 0.0)
        fixed = BENDING * bends.T @ bends + CAUTION * slopes.T @ slopes + sparse.diags_array(weights)
        pull = weights * np.where(weights > 0, ratios, 0) - BENDING * bends.T @ (bends @ values)
        pairs = sparse.triu(record.flows + record.flows.T, 1).tocoo()
        kept = (record.visits[pairs.row] > 0) & (record.visits[pairs.col] > 0)
        i, j, both = pairs.row[kept], pairs.col[kept], pairs.data[kept]
        onward = record.flows[i, j] if len(i) else both
        odds = np.log(record.visits[i] / record.visits[j])
        steps = sparse.csr_array(
            (np.repeat([1.0, -1.0], len(i)), (np.tile(np.arange(len(i)), 2), np.r_[j, i])), (len(i), self.size)
        )

        def loss(change: Array) -> float:
            logits = odds + steps @ change
            return float(both @ np.logaddexp(0, logits) - onward @ logits + change @ (fixed @ change / 2 - pull))

        # The share of a pair's moves that go one way is a logistic regression on the correction.
        change = np.zeros(self.size)
        for _ in range(NEWTON_STEPS):
            share = special.expit(odds + steps @ change)
            hessian = fixed + steps.T @ sparse.diags_array(both * share * (1 - share)) @ steps
            gradient = fixed @ change - pull + steps.T @ (both * share - onward)
            step, before = linalg.cho_solve(linalg.cho_factor(hessian.toarray()), gradient), loss(change)
            while loss(change - step) > before and np.abs(step).max() > 1e-6:
                step /= 2
            change -= step
            if step @ gradient < 1:
                break
        return change

"""Bases with few enough outcomes to sum."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.measure import (
    EPSILON,
    Moments,
    Undefined,
    chunks,
    cumulants_of,
    pick,
    rises,
    whole_line,
)

# Entries of the largest array in one pass.
CHUNK = 2**20
# The share of the mass on the rim of a box below which the rest is left out.
RIM = 1e-12


class Table:
    """The measure of a base whose outcomes are listed.

    Outcomes with equal features are summed once, so a spin chain costs as much as its few energies.
    """

    def __init__(self, outcomes: Array, columns: Array, rim: Array | None = None) -> None:
        """`columns` has a row for each outcome: its log mass, and then its features.

        `rim` has those of the outcomes beyond which there may be more. Their tilted mass counts as error.
        """
        self._rim = columns[:0] if rim is None else rim
        possible = columns[:, 0] > -np.inf
        outcomes, columns = outcomes[possible], columns[possible]
        if (spoilt := np.argwhere(~np.isfinite(columns[:, 1:]))).size:
            raise Undefined(outcomes[spoilt[0, 0]])
        order = np.lexsort(columns[:, :0:-1].T)
        self.outcomes, columns = outcomes[order], columns[order]
        is_new = np.r_[True, np.any(columns[1:, 1:] != columns[:-1, 1:], axis=1)]
        self.features = columns[is_new, 1:]
        """The distinct rows of features."""
        self.log_masses = np.logaddexp.reduceat(columns[:, 0], np.flatnonzero(is_new))
        self._classes = np.cumsum(is_new) - 1
        self._log_shares = columns[:, 0] - self.log_masses[self._classes]
        self._shares = np.exp(self._log_shares)
        self.count = self.features.shape[1]
        self.starts = int(np.clip(CHUNK // len(self.features), 8, 512))
        self.ranges = np.array([self.features.min(axis=0), self.features.max(axis=0)])

    def _weights(self, multipliers: Array) -> tuple[Array, Array]:
        log_densities = self.log_masses + multipliers @ self.features.T
        top = log_densities.max(axis=1)
        weights = np.exp(log_densities - top[:, None])
        total = weights.sum(axis=1)
        return top + np.log(total), weights / total[:, None]

    def moments(self, multipliers: Array, order: int) -> Moments:
        result = Moments.unknown(len(multipliers), self.count, order)
        for rows in chunks(len(multipliers), CHUNK // (len(self.features) * self.count ** (order - 1))):
            log_z, weights = self._weights(multipliers[rows])
            cumulants = cumulants_of(weights, self.features.T[None], np.arange(len(weights)), order)
            result.put(rows, Moments([log_z, *cumulants], EPSILON * np.abs(multipliers[rows] * cumulants[0]).sum(1)))
        if len(self._rim):
            log_densities = self._rim[:, 0] + multipliers @ self._rim[:, 1:].T - result.cumulants[0][:, None]
            result.error[:] += len(self.outcomes) * np.exp(log_densities).sum(axis=1)
        return result

    def within(self, multipliers: Array, windows: Array) -> Moments:
        """Of the scalar outcomes above the first of each row of `windows` and up to the second."""
        result, features = Moments.unknown(len(multipliers), self.count, 2), self.features[self._classes]
        for rows in chunks(len(multipliers), CHUNK // features.size):
            inside = (self.outcomes > windows[rows, :1]) & (self.outcomes <= windows[rows, 1:])
            log_densities = self.log_masses[self._classes] + self._log_shares + multipliers[rows] @ features.T
            log_z = np.logaddexp.reduce(log_densities, axis=1, where=inside, initial=-np.inf)
            weights = np.where(inside, np.exp(log_densities - log_z[:, None]), 0)
            cumulants = cumulants_of(weights, features.T[None], np.arange(len(weights)), 2)
            result.put(rows, Moments([log_z, *cumulants], np.zeros(len(weights))))
        return result

    def member(self, classes: Array, levels: Array) -> Array:
        """The base's outcome at a quantile, among those with the features in a row of `features`."""
        return self.outcomes[pick(self._shares, self._classes, classes, levels)]

    def _at(self, multipliers: Array, rows: Array, levels: Array) -> Array:
        classes, size = np.empty(len(rows), int), len(self.features)
        for some in chunks(len(multipliers), CHUNK // size):
            weights, own = self._weights(multipliers[some])[1], (rows >= some.start) & (rows < some.stop)
            owners = np.arange(len(weights)).repeat(size)
            classes[own] = pick(weights.ravel(), owners, rows[own] - some.start, levels[0, own]) % size
        return self.member(classes, levels[1])

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        return self._at(multipliers, rows, rng.random((2, len(rows))))

    def centre(self, multipliers: Array) -> Array:
        return self._at(multipliers, np.arange(len(multipliers)), np.full((2, len(multipliers)), 0.5))


class Growing:
    """Unbounded counts, summed over the smallest of some boxes whose rim holds no mass."""

    starts = 16

    def __init__(self, boxes: Sequence[Callable[[], tuple[Array, Array, Array]]], rays: Array) -> None:
        """Each box gives its outcomes, their columns, and which of them are on the rim. `rays` go far beyond."""
        self._boxes, self._rays = boxes, rays
        self._tables: dict[int, tuple[Table, Table]] = {}
        self.count = self._table(0)[0].count
        self.ranges = whole_line(self.count)

    def _table(self, level: int) -> tuple[Table, Table]:
        if level not in self._tables:
            outcomes, columns, rim = self._boxes[level]()
            self._tables[level] = Table(outcomes, columns), Table(outcomes[rim], columns[rim])
        return self._tables[level]

    def _shared_out(self, multipliers: Array) -> Iterator[tuple[Table, Array]]:
        """Each table with the rows that it is the first to hold."""
        rows = np.arange(len(multipliers))
        for level in range(len(self._boxes)):
            if not rows.size:
                return
            whole, rim = self._table(level)
            share = rim.moments(multipliers[rows], 2).cumulants[0] - whole.moments(multipliers[rows], 2).cumulants[0]
            yield whole, rows[share < np.log(RIM)]
            rows = rows[~(share < np.log(RIM))]

    def moments(self, multipliers: Array, order: int) -> Moments:
        result = Moments.unknown(len(multipliers), self.count, order)
        for table, rows in self._shared_out(multipliers):
            result.put(rows, table.moments(multipliers[rows], order))
        diverges = np.array([rises(self._rays, row) for row in multipliers])
        for r, cumulant in enumerate(result.cumulants):
            cumulant[diverges] = np.nan if r else np.inf
        return result

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        result = np.zeros((len(rows), *self._table(0)[0].outcomes.shape[1:]))
        for table, own in self._shared_out(multipliers):
            chosen = np.isin(rows, own)
            result[chosen] = table.draw(multipliers[own], np.searchsorted(own, rows[chosen]), rng)
        return result

    def centre(self, multipliers: Array) -> Array:
        return self._table(0)[0].centre(multipliers)

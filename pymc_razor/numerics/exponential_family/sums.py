"""A vector of independent entries whose features are sums over the entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.measure import Measure, Moments


@dataclass(frozen=True)
class EntryGroup:
    """The entries that share a base and the functions of which their terms are linear combinations."""

    measure: Measure
    entries: Array
    loadings: Array
    """The distinct matrices from the functions to the features, along a first axis."""
    which: Array
    """For each entry, its matrix."""

    @property
    def copies(self) -> Array:
        return np.bincount(self.which)

    def own(self, multipliers: Array) -> Array:
        """The multipliers of the functions, for each row and then each matrix."""
        return np.einsum("rk,ukm->rum", multipliers, self.loadings).reshape(-1, self.measure.count)


class Sums:
    """The measure of a vector of independent entries, over which cumulants add. Its outcomes are raveled."""

    def __init__(self, parts: Sequence[EntryGroup], offset: Array) -> None:
        self.parts, self.offset, self.count = parts, offset, len(offset)
        self.size = sum(len(part.entries) for part in parts)
        self.starts = max(8, min(part.measure.starts for part in parts) // sum(len(p.loadings) for p in parts))

    @cached_property
    def ranges(self) -> Array:
        ends = np.tile(self.offset, (2, 1))
        for part in self.parts:
            terms = np.where(part.loadings == 0, 0, part.loadings * part.measure.ranges[:, None, None])
            ends += np.einsum("u,eukm->ek", part.copies, np.sort(terms, axis=0))
        return ends

    def moments(self, multipliers: Array, order: int) -> Moments:
        rows = len(multipliers)
        cumulants = [np.zeros((rows, *[self.count] * r)) for r in range(order + 1)]
        cumulants[0] += multipliers @ self.offset
        cumulants[1] += self.offset
        error = np.zeros(rows)
        for part in self.parts:
            found, copies = part.measure.moments(part.own(multipliers), order), part.copies
            error += found.error.reshape(rows, -1) @ copies
            for r, cumulant in enumerate(found.cumulants):
                cumulant = cumulant.reshape(rows, len(copies), *cumulant.shape[1:])
                for _ in range(r):
                    cumulant = np.einsum("rum...,ukm->ru...k", cumulant, part.loadings)
                cumulants[r] += np.einsum("u,ru...->r...", copies, cumulant)
        return Moments(cumulants, error)

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        result = np.empty((len(rows), self.size))
        for part in self.parts:
            own = (len(part.loadings) * rows[:, None] + part.which).ravel()
            result[:, part.entries] = part.measure.draw(part.own(multipliers), own, rng).reshape(len(rows), -1)
        return result

    def centre(self, multipliers: Array) -> Array:
        result = np.empty((len(multipliers), self.size))
        for part in self.parts:
            result[:, part.entries] = part.measure.centre(part.own(multipliers)).reshape(len(result), -1)[:, part.which]
        return result

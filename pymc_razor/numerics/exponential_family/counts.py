"""Distributions of statistics that take whole values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.measure import chunks

# Weights that are held at once.
CHUNK = 2**20


class Masses:
    """A log mass for each of some rows of whole numbers."""

    def __init__(self, values: Array, log_masses: Array) -> None:
        self.values, self._log_masses = values, np.r_[log_masses, np.nan]
        keys = self._keys(values)
        self._order = np.argsort(keys)
        self._sorted = keys[self._order]

    @staticmethod
    def _keys(values: Array) -> Array:
        # Complex numbers sort by one part and then the other.
        rounded = np.round(values, 6)
        return rounded[:, 0] + 1j * rounded[:, -1]

    def index(self, t: Array) -> Array:
        """The row of `values` for each row of t, or -1."""
        if not len(self._sorted):
            return np.full(len(t), -1)
        keys = self._keys(t)
        found = np.minimum(np.searchsorted(self._sorted, keys), len(self._sorted) - 1)
        return np.where(self._sorted[found] == keys, self._order[found], -1)

    def __call__(self, t: Array, gradient: bool = False) -> Array:
        if gradient:
            return np.zeros(t.shape)
        return self._log_masses[self.index(t)]


@dataclass(frozen=True, eq=False)
class Patched:
    """Masses from tables at the ends of a count's range, and from a density on its lattice between them."""

    tables: Masses
    density: Callable[[Array, bool], Array]
    gap: tuple[float, float]
    """The last value of one table and the first of the other, which may be infinite."""
    origin: float
    unit: int
    is_checked: bool = False
    """Whether the density was seen to agree with exact masses."""

    def in_gap(self, t: Array) -> Array:
        return (t[:, 0] > self.gap[0]) & (t[:, 0] < self.gap[1]) & (np.round(t[:, 0] - self.origin, 6) % self.unit == 0)

    def covers(self, t: Array) -> Array:
        return ~self.in_gap(t) | self.is_checked

    def __call__(self, t: Array, gradient: bool = False) -> Array:
        result = self.tables(t, gradient)
        if not gradient and (between := self.in_gap(t)).any():
            distinct, which = np.unique(t[between], return_inverse=True)
            result[between] = self.density(distinct[:, None], False)[which.ravel()] + np.log(self.unit)
        return result


@dataclass(frozen=True)
class CountTerm:
    """Independent copies of a count from 0 up."""

    steps: Array
    """Its values, which may repeat."""
    log_masses: Array
    copies: int

    @property
    def stride(self) -> int:
        return max(int(np.gcd.reduce(self.steps)), 1)

    def mirror(self) -> "CountTerm":
        """The same count, measured down from its greatest value."""
        return CountTerm(self.steps.max() - self.steps, self.log_masses, self.copies)


def _convolve(a: Array, b: Array, length: int, stride: int = 1) -> Array:
    """With the values of `a` so many apart. In logarithms, since the tails are beyond floating point."""
    result = np.full(min(stride * (len(a) - 1) + len(b), length), -np.inf)
    if len(b) < len(a):
        for shift in np.flatnonzero(b > -np.inf):
            part = result[shift::stride][: len(a)]
            np.logaddexp(part, b[shift] + a[: len(part)], out=part)
        return result
    for index in np.flatnonzero(a > -np.inf):
        part = result[stride * index :][: len(b)]
        np.logaddexp(part, a[index] + b[: len(part)], out=part)
    return result


def work_of(terms: Sequence[CountTerm], length: int) -> float:
    """About how many additions `sum_of` takes."""
    work, reached = 0.0, 1.0
    for term in terms:
        size = min(float(term.steps.max()) * term.copies, length) / term.stride + 1
        work += size * reached + size**2 * np.log2(term.copies) / (10 if size * term.stride < length else 1)
        reached = min(reached + size * term.stride, length)
    return work


def sum_of(terms: Sequence[CountTerm], length: int) -> Array:
    """The first log masses of the terms' sum, from 0 up."""
    result = np.zeros(1)
    for term in terms:
        stride, copies, kept = term.stride, term.copies, term.steps < length
        most = (length - 1) // stride + 1
        power, own = np.full(term.steps[kept].max() // stride + 1, -np.inf), np.zeros(1)
        np.logaddexp.at(power, term.steps[kept] // stride, term.log_masses[kept])
        while copies:
            if copies % 2:
                own = _convolve(own, power, most)
            if copies := copies // 2:
                power = _convolve(power, power, most)
        result = _convolve(own, result, length, stride)
    return result


def tilted_sum(terms: Sequence[CountTerm], multiplier: float, values: Array, period: int) -> Array:
    """The log masses of the terms' sum at values near its mean under a tilt, by Fourier's transform.

    The `period` must be many standard deviations of the tilted sum.
    """
    transform, log_z = np.ones(period // 2 + 1, complex), 0.0
    for term in terms:
        tilted = term.log_masses + multiplier * term.steps
        log_z += term.copies * special.logsumexp(tilted)
        transform *= np.fft.rfft(np.bincount(term.steps % period, special.softmax(tilted), period)) ** term.copies
    return np.log(np.maximum(np.fft.irfft(transform, period)[values % period], 0)) + log_z - multiplier * values


class Splits:
    """Exact draws of single terms, given that their sum is some value below `length`."""

    def __init__(self, terms: Sequence[CountTerm], length: int) -> None:
        self._terms, self.length = terms, length
        self._kept = [np.flatnonzero(term.steps < length) for term in terms]
        self.work = float(length) * sum(map(len, self._kept))

    @cached_property
    def _before(self) -> Array:
        """For each term, the log masses of the sum of those before it. The last column is for impossible sums."""
        tables = np.full((len(self._terms), self.length + 1), -np.inf)
        tables[0, 0] = 0
        for term, kept, table, after in zip(self._terms, self._kept, tables, tables[1:], strict=False):
            for step, log_mass in zip(term.steps[kept], term.log_masses[kept], strict=True):
                np.logaddexp(after[step:-1], log_mass + table[: self.length - step], out=after[step:-1])
        return tables

    def draw(self, sums: Array, rng: np.random.Generator) -> Array:
        """For each sum and term, an index into the term's `steps`. It is arbitrary if the sum is impossible."""
        result, left = np.empty((len(sums), len(self._terms)), int), sums.copy()
        for i, (term, kept) in reversed(list(enumerate(zip(self._terms, self._kept, strict=True)))):
            for rows in chunks(len(sums), CHUNK // len(kept)):
                logs = term.log_masses[kept] + self._before[i, np.maximum(left[rows, None] - term.steps[kept], -1)]
                result[rows, i] = kept[np.argmax(logs + rng.gumbel(size=logs.shape), axis=1)]
            left -= term.steps[result[:, i]]
        return result

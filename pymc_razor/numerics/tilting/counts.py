"""Exact distributions of statistics that take whole values."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.compat import Array


class Masses:
    """A log mass for each of some rows of whole numbers."""

    def __init__(self, values: Array, log_masses: Array) -> None:
        self.values, self._log_masses = values, log_masses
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
        keys = self._keys(t)
        found = np.minimum(np.searchsorted(self._sorted, keys), len(self._sorted) - 1)
        return np.where(self._sorted[found] == keys, self._order[found], -1)

    def __call__(self, t: Array, gradient: bool = False) -> Array:
        if gradient:
            return np.zeros(t.shape)
        index = self.index(t)
        return np.where(index >= 0, self._log_masses[index], np.nan)


def _convolved(a: Array, b: Array, length: int) -> Array:
    """In logarithms, since the tails are beyond floating point."""
    a, b = sorted((a, b), key=len)
    result = np.full(min(len(a) + len(b) - 1, length), -np.inf)
    for shift in np.flatnonzero(a[:length] > -np.inf):
        part = result[shift : shift + len(b)]
        np.logaddexp(part, a[shift] + b[: len(part)], out=part)
    return result


def sum_of(terms: Sequence[tuple[Array, int]], length: int) -> Array:
    """The log masses of 0, 1, ... for a sum of copies of independent counts, each given by its log masses."""
    result = np.zeros(1)
    for log_masses, copies in terms:
        while copies:
            if copies % 2:
                result = _convolved(result, log_masses, length)
            if copies := copies // 2:
                log_masses = _convolved(log_masses, log_masses, length)
    return result

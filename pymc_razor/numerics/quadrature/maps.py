"""The map between an interval and the whole line, on which a power law at an end becomes an exponential tail."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pymc_razor.array_types import Array


@dataclass(eq=False)
class Interval:
    """The outcomes y between two ends, with the coordinate v = ln(y - lower) - ln(upper - y).

    An infinite end has no term, and without any ends v is y. The ends are numbers, or arrays that broadcast
    against the outcomes, so that each row may have an interval of its own.
    """

    lower: Any
    upper: Any

    @cached_property
    def _kinds(self) -> tuple[Array, list[int]]:
        kinds = np.isfinite(self.lower) + 2 * np.isfinite(self.upper)
        return kinds, np.flatnonzero(np.bincount(np.ravel(kinds))).tolist() or [0]

    def _by_ends(self, *cases: Callable[[], Array]) -> Array:
        """The cases are: no end, a lower one, an upper one, and both. Only those that occur are computed."""
        kinds, (first, *others) = self._kinds
        result = cases[first]()
        for other in others:
            result = np.where(kinds == other, cases[other](), result)
        return result

    def from_line(self, v: Array) -> Array:
        a, b = self.lower, self.upper

        def between() -> Array:
            # Measured from the nearer end, so that an end at zero is approached with all digits.
            distance = (b - a) * special.expit(-np.abs(v))
            return np.where(v < 0, a + distance, b - distance)

        return self._by_ends(lambda: v, lambda: a + np.exp(v), lambda: b - np.exp(-v), between)

    def to_line(self, y: Any) -> Array:
        a, b = self.lower, self.upper
        return self._by_ends(
            lambda: y, lambda: np.log(y - a), lambda: -np.log(b - y), lambda: np.log(y - a) - np.log(b - y)
        )

    def log_slope(self, v: Array) -> Array:
        """ln dy/dv, which is exact even where y rounds to an end."""
        return self._by_ends(
            lambda: 0 * v,
            lambda: v,
            lambda: -v,
            lambda: np.log(self.upper - self.lower) - np.abs(v) - 2 * np.log1p(np.exp(-np.abs(v))),
        )

    def slope_at(self, y: Array) -> Array:
        """dy/dv from y as it was rounded, which cancels the rounding in a density that is singular at an end."""
        a, b = self.lower, self.upper
        return self._by_ends(lambda: 1 + 0 * y, lambda: y - a, lambda: b - y, lambda: (y - a) * (b - y) / (b - a))

    def holds(self, y: Array) -> Array:
        """Which outcomes lie strictly between the ends."""
        return (y > self.lower) & (y < self.upper)

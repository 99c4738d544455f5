"""The distribution function and the quantiles of a canonical family of one variable.

Rows hold the multipliers, and then an outcome or a probability.
"""

from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.bisection import middle
from pymc_razor.numerics.exponential_family.dual import LARGEST_ERROR, Dual
from pymc_razor.numerics.exponential_family.line import Line
from pymc_razor.numerics.exponential_family.measure import Columns
from pymc_razor.numerics.exponential_family.table import Table

# Of the log of a quantile's tail probability.
TOLERANCE = 1e-8
# Bisection alone takes 64 steps. Newton's method has every other one, after the first few.
FIRST_STEPS, MOST_STEPS = 12, 150


@dataclass(frozen=True, eq=False)
class Cumulative:
    """Tail probabilities and quantiles. Each tail is integrated by itself, so that a small one keeps its digits."""

    dual: Dual
    columns: Columns
    is_discrete: bool
    ends: tuple[float, float]

    def _tail(self, rows: Array, is_upper: Array) -> tuple[Array, Array]:
        """The log probability up to each outcome, or above it, and its gradient."""
        measure, (log_z, mean, _) = self.dual.measure, self.dual.moments(rows[:, :-1].copy()).cumulants[:3]
        assert isinstance(measure, Line | Table)
        result, gradient = np.full(len(rows), np.nan), np.zeros(rows.shape)
        if (known := np.flatnonzero(np.isfinite(log_z) & ~np.isnan(rows[:, -1]))).size:
            multipliers, x, log_z, is_upper = rows[known, :-1], rows[known, -1], log_z[known], is_upper[known]
            found = measure.within(multipliers, np.c_[np.where(is_upper, x, -np.inf), np.where(is_upper, np.inf, x)])
            log_part, mean_part, _ = found.cumulants
            is_known = (found.error <= LARGEST_ERROR) | (log_part == -np.inf)
            result[known] = np.where(is_known, np.minimum(log_part - log_z, 0), np.nan)
            gradient[known, :-1] = mean_part - mean[known]
            if not self.is_discrete:
                values = self.columns(x)
                log_densities = values[:, 0] + (values[:, 1:] * multipliers).sum(axis=1)
                gradient[known, -1] = np.where(is_upper, -1, 1) * np.exp(log_densities - log_part)
        return result, np.where(np.isfinite(gradient), gradient, 0)

    def _distinct_tails(self, rows: Array, is_upper: bool, gradient: bool) -> Array:
        distinct, which = np.unique(rows, axis=0, return_inverse=True)
        return self._tail(distinct, np.full(len(distinct), is_upper))[gradient][which.ravel()]

    def below(self, rows: Array, gradient: bool) -> Array:
        return self._distinct_tails(rows, False, gradient)

    def above(self, rows: Array, gradient: bool) -> Array:
        return self._distinct_tails(rows, True, gradient)

    def quantile(self, rows: Array, gradient: bool) -> Array:
        """The least outcome at which the distribution function reaches each probability."""
        if gradient:
            x = self.quantile(rows, False)
            slopes = self.below(np.c_[rows[:, :-1], x], True)
            return 0 * rows if self.is_discrete else np.c_[-slopes[:, :-1], 1 / rows[:, -1]] / slopes[:, -1:]
        multipliers, levels = rows[:, :-1].copy(), rows[:, -1]
        exists = np.isfinite(self.dual.moments(multipliers).cumulants[0])
        result = np.select([exists & (levels == 0), exists & (levels == 1)], self.ends, np.nan)
        if (inner := exists & (levels > 0) & (levels < 1)).any():
            result[inner] = self._solve(multipliers[inner], levels[inner])
        return result

    def _solve(self, multipliers: Array, levels: Array) -> Array:
        """Newton's method on the log of the smaller tail, within a bracket that bisection falls back on."""
        distinct, which = np.unique(multipliers, axis=0, return_inverse=True)
        x, is_upper = self.dual.measure.centre(distinct)[which.ravel()].astype(float), levels > 0.5
        wanted, sign = np.log(np.where(is_upper, 1 - levels, levels)), np.where(is_upper, -1, 1)
        ends = np.clip([self.ends[0] - self.is_discrete, self.ends[1]], -1e300, 1e300)
        (low, high), rows = np.repeat(ends[:, None], len(x), axis=1), np.arange(len(x))
        for step in range(MOST_STEPS):
            found, gradient = self._tail(np.c_[multipliers[rows], x[rows]], is_upper[rows])
            # A tail that is too small to be computed is smaller than the one that is wanted.
            miss = np.nan_to_num(found, nan=-np.inf, neginf=-np.inf) - wanted[rows]
            reached = sign[rows] * miss >= -1e-12
            low[rows], high[rows] = np.where(reached, low[rows], x[rows]), np.where(reached, x[rows], high[rows])
            new = middle(low[rows], high[rows])
            if self.is_discrete:
                new = np.maximum(np.floor(new), low[rows] + 1)
            elif step < FIRST_STEPS or step % 2:
                newton = x[rows] - miss / gradient[:, -1]
                new = np.where((newton > low[rows]) & (newton < high[rows]), newton, new)
            is_close = (np.abs(miss) < TOLERANCE) & (not self.is_discrete)
            is_closed = (new <= low[rows]) | (new >= high[rows])
            x[rows] = np.where(is_close, x[rows], np.where(is_closed, high[rows], new))
            if not (rows := rows[~is_close & ~is_closed]).size:
                break
        return x

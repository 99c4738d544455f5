"""The density of a sum of independent terms, far into its tails (Daniels 1954)."""

from collections.abc import Callable

import numpy as np
from scipy import spatial

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.axes import Axis, Surface, Tabulated
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.numerics.exponential_family.measure import whitener

# In standard deviations: the step for the derivative of the correction, and half the window of the check.
STEP, WINDOW = 1e-2, 0.03
TABLE_SIZES = (129, 513, 2049)
TABLE_TOLERANCE = 1e-6


class Saddlepoint:
    """The log density of some sums under a base.

    The tilt that moves their mean to s makes them nearly normal there, however rare s is under the base.
    """

    def __init__(self, dual: Dual) -> None:
        self.dual = dual
        self._table: Tabulated | None = None
        self._covered = (np.inf, -np.inf)

    def corrections(self, multipliers: Array) -> Array:
        """For each row, the three terms of order 1 / n in the log density at the tilted mean."""
        _, _, covariance, third, fourth = self.dual.moments(multipliers, 4).cumulants
        root = whitener(covariance)[0]
        for _ in range(3):
            third = np.einsum("ri...,rai->r...a", third, root)
        for _ in range(4):
            fourth = np.einsum("ri...,rai->r...a", fourth, root)
        trace = np.einsum("riij->rj", third)
        return np.c_[np.einsum("riijj->r", fourth) / 8, -(trace**2).sum(1) / 8, -(third**2).sum((1, 2, 3)) / 12]

    def _direct(self, sums: Array, gradient: bool) -> Array:
        multipliers = self.dual.solve(sums)
        log_z, _, covariance, third, _ = self.dual.moments(multipliers, 4).cumulants
        root, log_det = whitener(covariance)
        if not gradient:
            leading = log_z - (multipliers * sums).sum(axis=1) - (log_det + sums.shape[1] * np.log(2 * np.pi)) / 2
            return leading + self.corrections(multipliers).sum(axis=1)
        precision = np.swapaxes(root, 1, 2) @ root
        leading = -multipliers - np.einsum("rij,rijk,rkl->rl", precision, third, precision) / 2
        # A step along a row of `root` moves the sums by one standard deviation.
        beside = multipliers[:, None] + STEP * np.array([root, -root])
        ahead, behind = self.corrections(beside.reshape(-1, sums.shape[1])).sum(axis=1).reshape(2, *sums.shape)
        return leading + np.einsum("ra,rai->ri", np.nan_to_num(ahead - behind) / (2 * STEP), root)

    def __call__(self, sums: Array, gradient: bool = False) -> Array:
        """The log density, or else its gradient. NaN where no tilt has that mean."""
        result = np.full(sums.shape if gradient else len(sums), np.nan)
        covered = (sums[:, 0] >= self._covered[0]) & (sums[:, 0] <= self._covered[1])
        if self._table is not None and covered.any():
            result[covered] = self._table(sums[covered], gradient)
        if not covered.all():
            result[~covered] = self._direct(sums[~covered], gradient)
        return result

    def tabulate(self, sums: Array) -> None:
        """For one sum, keep a spline over the span of these values, if one is as good as the formula."""
        low, centre, high = np.quantile(sums, [0.25, 0.5, 0.75])
        lower, upper = self.dual.measure.ranges[:, 0]
        axis = Axis(lower, upper, centre, max(high - low, 1e-300))
        span = np.array([sums.min(), sums.max()])
        first, last = axis.place(span)[0]
        for size in TABLE_SIZES if span[0] < span[1] else ():
            y = np.linspace(first, last, size)
            t = axis.value(y)
            values = self._direct(t[:, None], False) - np.log(axis.place(t)[1])
            if not np.isfinite(values).all():
                return
            # Halving the spacing divides the error by 16.
            if np.abs(Surface([y[::2]], values[::2])(y[:, None]) - values).max() < 16 * TABLE_TOLERANCE:
                self._table, self._covered = Tabulated([axis], Surface([y], values)), (span[0], span[1])
                return

    def misfit(self, point: Array, halves: Callable[[Array], tuple[Array, Array]]) -> tuple[float, float]:
        """The relative error of the formula at a point as a simulation shows it, and that figure's own error.

        `halves` gives draws of two halves of the sum under some multipliers. Every pair of them is a draw of it.
        """
        multipliers = self.dual.solve(point[None])
        root = whitener(self.dual.moments(multipliers).cumulants[2])[0][0]
        expected = np.exp(self.corrections(multipliers).sum()) * (2 * WINDOW / np.sqrt(2 * np.pi)) ** len(point)
        first, second = halves(multipliers)
        origin = first.mean(axis=0)
        a, b = (first - origin) @ root.T, (point - origin - second) @ root.T
        shares = np.array(
            [spatial.KDTree(p).query_ball_point(q, WINDOW, p=np.inf, return_length=True) for p, q in ((a, b), (b, a))]
        ) / (len(a) * expected)
        return float(shares.mean() - 1), float(np.sqrt(shares.var(axis=1).sum() / len(a)))

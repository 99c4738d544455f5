"""Chebyshev series in place of quadrature, for a sampler that asks about one multiplier at a time.

The intervals are fixed in advance and filled when first needed, so no result depends on an earlier call.
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.dual import TOLERANCE, Dual
from pymc_razor.numerics.exponential_family.measure import EPSILON, Measure, Moments

_DEGREES = np.arange(17)
_NODES = chebyshev.chebpts2(len(_DEGREES))
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _DEGREES[-1]))
# On the last two coefficients of ln Z, of the mean in standard deviations, and of the log variance.
CONVERGED = np.array([1e-9, 1e-9, 1e-8])
MOST_HALVINGS, MOST_STEPS = 8, 8


class Interpolated(Dual):
    """A `Dual` for one feature that answers single queries from series, which is far quicker than quadrature.

    Batches, higher cumulants and places where no series converges go to the measure itself.
    """

    def __init__(self, measure: Measure) -> None:
        super().__init__(measure)
        self._fits: dict[tuple[float, float], tuple[Array | None, bool]] = {}

    def _fit(self, start: float, width: float) -> tuple[Array | None, bool]:
        """The series on an interval if it converges, and whether one on a half could."""
        found = self._compute(start + width * (1 + _NODES[:, None]) / 2, 2)
        log_z, mean, variance = (cumulant.ravel() for cumulant in found.cumulants)
        series = _TO_COEFFICIENTS @ np.c_[log_z, mean, np.log(variance), np.full(len(mean), found.error.max())]
        units = np.array([1, np.minimum(np.sqrt(variance.min()), np.abs(mean).max()), 1])
        is_converged = np.all(np.abs(series[-2:, :3]) <= CONVERGED * units)
        return series if is_converged else None, bool(np.any(found.error < CONVERGED[0]))

    def _at(self, multiplier: float) -> Array | None:
        """ln Z, the mean, the log variance and the error."""
        if not 1e-300 < abs(multiplier) < 1e300:
            return None
        width = math.ldexp(0.5, math.frexp(multiplier)[1])
        for _ in range(MOST_HALVINGS + 1):
            start = width * math.floor(multiplier / width)
            if (start, width) not in self._fits:
                self._fits[start, width] = self._fit(start, width)
            series, has_hope = self._fits[start, width]
            if series is not None:
                return np.cos(_DEGREES * math.acos(2 * (multiplier - start) / width - 1)) @ series
            if not has_hope:
                break
            width /= 2
        return None

    def moments(self, multipliers: Array, order: int = 2) -> Moments:
        if len(multipliers) != 1 or order > 2 or (found := self._at(float(multipliers[0, 0]))) is None:
            return super().moments(multipliers, order)
        return Moments([found[:1], found[None, 1:2], np.exp(found[None, None, 2:3])], found[3:])

    def solve(self, means: Array) -> Array:
        known, multipliers, _ = self._guide
        if len(means) == 1 and len(known) and known[0] < (target := float(means[0, 0])) < known[-1]:
            multiplier = float(np.interp(target, known, multipliers))
            for _ in range(MOST_STEPS):
                if (found := self._at(multiplier)) is None:
                    break
                miss, variance = target - float(found[1]), math.exp(found[2])
                multiplier += miss / variance
                allowed = TOLERANCE * min(math.sqrt(variance), abs(multiplier) * variance)
                if abs(miss) < allowed + 8 * EPSILON * abs(target):
                    return np.array([[multiplier]])
        return super().solve(means)

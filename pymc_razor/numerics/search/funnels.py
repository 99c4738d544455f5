"""The neck of a funnel, which samplers enter too seldom although it holds mass."""

from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import covariance_factor
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.ridges import Ridge, walk

# A climb that ends this many standard deviations from the draws, along one axis, has gone down a funnel.
FAR = 4.0
# The axis is as a rule the logarithm of a scale, and splines follow slices that are this far apart in it.
LONGEST_STEP = 0.4
# The slices of a funnel with finite mass lose more than this many nats towards the end of its neck.
CLOSING = 0.02
SHARES = np.array([0.005, 0.02, 0.05])


@dataclass(frozen=True)
class Funnel:
    """A region that narrows along one axis, described by its slices across that axis."""

    ridge: Ridge
    sign: int
    """The direction in which it narrows."""
    rise: float
    """How much more log mass the slices have in the neck's last quarter than in the one before."""

    @property
    def is_endless(self) -> bool:
        """Whether the neck keeps its mass however far it goes, so that the integral is infinite."""
        return self.rise > -CLOSING

    def missed(self, draws: Array) -> float:
        """How much more mass the slices put at the narrow end than the draws do."""
        return float(np.max(self.ridge.mass_beyond(draws, self.sign, SHARES) - 1.5 * SHARES))


def funnels(target: Target, highest: Array, draws: Array, widest: Array) -> list[Funnel]:
    """Those that the climb to `highest` went down. While one is sliced, the others are held at their middles.

    Draws spread all along a neck that never closes, so their spread is taken to be at most `widest`.
    """
    x = draws.reshape(-1, target.dim)
    middle, spread, discrete_axes = np.median(x, axis=0), np.minimum(x.std(axis=0), widest), list(target.discrete_axes)
    is_smooth = ~np.isin(np.arange(target.dim), discrete_axes)
    if is_smooth.sum() < 2:
        return []
    if discrete_axes:
        # No search has climbed. The discrete values are held at those of the highest draw.
        some, smooth = x[:: max(1, len(x) // 256)], np.flatnonzero(is_smooth)
        highest = some[np.argmax(target.value(some))].copy()
        highest[smooth] = batched_bfgs(target.restricted(smooth, highest), highest[None, smooth], spread[smooth])[0][0]
        middle[discrete_axes] = highest[discrete_axes]
    is_far = is_smooth & (np.abs(highest - middle) > FAR * spread)
    free, result = np.flatnonzero(is_smooth & ~is_far), []
    if not is_far.any() or not free.size:
        return []
    factor = covariance_factor((x - middle)[:, free], np.full(len(x), 1 / len(x)))
    middle[free] = batched_bfgs(target.restricted(free, middle), middle[None, free], spread[free])[0][0]
    for axis in np.flatnonzero(is_far):
        sign, step = int(np.sign(highest - middle)[axis]), spread[axis] / 2
        stride = sign * min(step, LONGEST_STEP) * np.eye(target.dim)[axis]
        outward, inward = (walk(target, middle, free, factor, way, is_even=True) for way in (-stride, stride))
        if len(inward) > 1 and inward[-1].peak.log_density > inward[0].peak.log_density:
            # Medians, because the last slices are as narrow as rounding allows.
            before, end = np.array_split(np.array([cut.peak.log_mass for cut in inward]), 4)[2:]
            rise = float(np.median(end) - np.median(before)) if end.size else -np.inf
            result.append(Funnel(Ridge(int(axis), free, tuple((outward[:0:-1] + inward)[::sign])), sign, rise))
    return result

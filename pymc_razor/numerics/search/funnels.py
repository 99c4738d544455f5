"""The neck of a funnel, which samplers enter too seldom although it holds mass.

Across a funnel the density has one smooth peak, so Laplace's method gives the mass of each slice.
"""

from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import covariance_factor, tail_dof
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.target import Target, normalised
from pymc_razor.numerics.search.modes import Mode, batched_bfgs, newton_refine

# A climb that ends this many standard deviations from the draws, along one axis, has gone down a funnel.
FAR = 4.0
# Slices are followed until their mass has fallen by this many nats.
DEPTH = 7.0
MOST_SLICES = 150
# With more parameters the slices are too far apart to start a sampler from, and serve only as a check.
MOST_FINELY_SLICED = 150
# The slices of a funnel with finite mass lose more than this many nats towards the end of its neck.
CLOSING = 0.02
SHARES = np.array([0.005, 0.02, 0.05])


@dataclass(frozen=True)
class Funnel:
    """A region that narrows along one axis, described by its slices across that axis."""

    axis: int
    sign: int
    """The direction in which it narrows."""
    slices: Mixture
    """One part for each slice, from the mouth to the neck."""
    rise: float
    """How much more log mass the slices have in the neck's last quarter than in the one before."""

    @property
    def is_endless(self) -> bool:
        """Whether the neck keeps its mass however far it goes, so that the integral is infinite."""
        return self.rise > -CLOSING

    def missed(self, draws: Array) -> float:
        """How much more mass the slices put at the narrow end than the draws do."""
        depths = self.sign * np.array([part.centre[self.axis] for part in self.slices.parts])
        beyond = np.cumsum(self.slices.weights[::-1])[::-1] - self.slices.weights / 2
        ends = np.quantile(self.sign * draws[..., self.axis], 1 - SHARES)
        return float(np.max(np.interp(ends, depths, beyond, right=0) - 1.5 * SHARES))


def _walk(target: Target, x: Array, free: Array, factor: Array, stride: Array) -> list[tuple[Array, Mode]]:
    """The peaks of the slices at x, x + stride, and so on."""
    found: list[tuple[Array, Mode]] = []
    while len(found) < MOST_SLICES and (peak := newton_refine(target.restricted(free, x), x[free], factor)):
        x, factor = x.copy(), peak.shape.factor
        x[free] = peak.shape.centre
        found.append((x, peak))
        if peak.log_mass < max(other.log_mass for _, other in found) - DEPTH:
            break
        x = x + stride
    return found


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
        step = min(step, target.dim**-0.5) if target.dim <= MOST_FINELY_SLICED else step
        stride = sign * step * np.eye(target.dim)[axis]
        outward, inward = (_walk(target, middle, free, factor, way) for way in (-stride, stride))
        if len(inward) > 1 and inward[-1][1].log_density > inward[0][1].log_density:
            peaks, parts = outward[:0:-1] + inward, []
            for centre, peak in peaks:
                whole = np.diag(np.where(np.arange(target.dim) == axis, 0.7 * step, spread))
                whole[np.ix_(free, free)] = peak.shape.factor
                parts.append(Student(centre, whole, tail_dof(target.dim)))
            masses = np.array([peak.log_mass for _, peak in peaks])
            # Medians, because the last slices are as narrow as rounding allows.
            before, end = np.array_split(masses[-len(inward) :], 4)[2:]
            rise = float(np.median(end) - np.median(before)) if end.size else -np.inf
            result.append(Funnel(int(axis), sign, Mixture(tuple(parts), normalised(masses)), rise))
    return result

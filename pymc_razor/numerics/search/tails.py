"""Whether a density's tails have finite mass.

Rays are followed in t, where x = centre + scale sinh(t). A power law in x is then an exponential in
t, and a divergence as slow as a logarithm is a constant. Along a ray, -inf means that the density is
zero and NaN that floating point has run out.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.modes import newton_refine

RAY_STEP = 0.25
# sinh(36) is 2e15: beyond that the centre is lost in rounding.
RAY = np.arange(0, 36, RAY_STEP)
# A density that gives out nearer than this many scales has met a flat stretch, not an overflow.
NEAREST_OVERFLOW = 12.0
# A tail that falls more slowly than exp(-0.02 t) cannot be told from one that does not fall.
SLOWEST_DECAY = 0.02
FARTHEST_NOISE = 1e3
NOISE_DEPTH = 8.0
# The share by which rounding spoils the last values before an end such as p = 1.
ROUNDING = 0.05
# A ridge is followed through this many doublings of the distance, or until it has lost this many nats.
DOUBLINGS = 16
FADED = 7.0


@dataclass(frozen=True)
class Tail:
    """One end of a line through the density."""

    reach: float
    """How far in t the density can be trusted."""
    log_beyond: float
    """The mass past `reach`, by extrapolation; inf if it diverges."""
    log_doubt: float = -np.inf
    """The uncertainty of that mass."""


def along(target: Target, point: Array, axis: int, scale: float, t: Array) -> Array:
    """The log density in t on the line through `point`."""
    x = np.tile(point, (len(t), 1))
    x[:, axis] += scale * np.sinh(t)
    return target.value(x) + np.log(scale * np.cosh(t))


def tail(target: Target, point: Array, axis: int, scale: float, sign: int) -> Tail:
    values = along(target, point, axis, scale, sign * RAY)
    last = int(np.flatnonzero(np.isfinite(values)).max(initial=0))
    if last + 1 < len(RAY) and (values[last + 1] == -np.inf or np.sinh(RAY[last + 1]) < NEAREST_OVERFLOW):
        return Tail(RAY[last + 1], -np.inf)
    # The very last values carry the rounding that ends the ray.
    outer, middle, inner = values[[last - 1, last - 2, last - 3]]
    decay, earlier = (middle - outer) / RAY_STEP, (inner - middle) / RAY_STEP
    if not np.isfinite(decay + earlier):
        return Tail(RAY[min(last + 1, len(RAY) - 1)], -np.inf)
    if max(decay, earlier) < SLOWEST_DECAY:
        # Where probabilities round to 0 or 1, a density that has died away lingers as noise before it ends.
        if np.sinh(RAY[last]) < FARTHEST_NOISE and outer < np.nanmax(values[:last]) - NOISE_DEPTH:
            return Tail(RAY[last - 1], outer, outer)
        return Tail(RAY[last - 1], np.inf)
    beyond = outer - np.log(max(decay, SLOWEST_DECAY))
    return Tail(RAY[last - 1], beyond, beyond + np.log(max(abs(decay - earlier) / max(decay, earlier), ROUNDING)))


def divergent_ends(target: Target, points: Array, scale: Array) -> list[tuple[int, int]]:
    """The axes and directions in which the lines through all of `points` have infinite mass."""
    return [
        (axis, sign)
        for axis in range(target.dim)
        for sign in (-1, 1)
        if all(tail(target, point, axis, scale[axis], sign).log_beyond == np.inf for point in points)
    ]


def _profile(target: Target, direction: Array, start: Array) -> list[float]:
    """The log mass for each unit of ln r in the planes at r, 2 r, 4 r, ... along `direction`."""
    basis, masses = scipy.linalg.null_space(direction[None]), []
    before, factor, width = np.zeros(target.dim), np.eye(target.dim - 1), 0.0
    for _ in range(DOUBLINGS):
        plane = target.mapped(start, basis)
        (top,), (log_density,), _ = batched_bfgs(plane, np.zeros((1, plane.dim)), np.ones(plane.dim))
        if not np.isfinite(log_density):
            break
        if mode := newton_refine(plane, top, factor):
            top, factor, width = mode.shape.centre, mode.shape.factor, mode.shape.log_det
        masses.append(log_density + width + np.log(start @ direction))
        if masses[-1] < max(masses) - FADED:
            break
        found = start + basis @ top
        start, before = found + (found - before) * (found @ direction) / ((found - before) @ direction), found
    return masses


def divergent_ridges(target: Target, draws: Array, scale: Array) -> list[tuple[int, int]]:
    """The ends that a ridge of infinite mass leads to, though it follows no axis.

    Draws that try to cover such a ridge are stretched along it, so their longest axis points the way.
    """
    middle = np.median(draws, axis=0)
    z = (draws - middle) / scale
    axis = np.linalg.svd(z, full_matrices=False)[2][0]
    ends = []
    for direction in (axis, -axis):
        masses = _profile(target.mapped(middle, np.diag(scale)), direction, z[np.argmax(z @ direction)])
        if len(masses) >= 4 and masses[-1] > max(masses[-4] - 2 * SLOWEST_DECAY, max(masses) - FADED):
            ends += [(int(i), int(np.sign(direction[i]))) for i in np.flatnonzero(np.abs(direction) > 0.05)]
    return ends

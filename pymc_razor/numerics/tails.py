"""Whether a density's tails have finite mass.

Rays are followed in t, where x = centre + scale sinh(t). A power law in x is then an exponential in
t, and a divergence as slow as a logarithm is a constant. Along a ray, -inf means that the density is
zero and NaN that floating point has run out.
"""

from dataclasses import dataclass

import numpy as np

from pymc_razor.compat import Array
from pymc_razor.numerics.target import Target

RAY_STEP = 0.25
# sinh(36) is 2e15: beyond that the centre is lost in rounding.
RAY = np.arange(0, 36, RAY_STEP)
# A density that gives out nearer than this many scales has met a flat stretch, not an overflow.
NEAREST_OVERFLOW = 12.0
# A tail that falls more slowly than exp(-0.02 t) cannot be told from one that does not fall.
SLOWEST_DECAY = 0.02
# The share by which rounding spoils the last values before an end such as p = 1.
ROUNDING = 0.05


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
        return Tail(RAY[last - 1], np.inf)
    beyond = outer - np.log(max(decay, SLOWEST_DECAY))
    return Tail(RAY[last - 1], beyond, beyond + np.log(max(abs(decay - earlier) / max(decay, earlier), ROUNDING)))


def divergent_ends(target: Target, points: Array, scale: Array) -> list[tuple[int, int]]:
    """The axes and directions in which a line through one of `points` has infinite mass."""
    return [
        (axis, sign)
        for axis in range(target.dim)
        for sign in (-1, 1)
        if any(tail(target, point, axis, scale[axis], sign).log_beyond == np.inf for point in points)
    ]

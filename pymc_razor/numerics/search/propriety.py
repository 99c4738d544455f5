"""Whether a density with a peak has a finite mass, from its marginal far out along each coordinate."""

from collections.abc import Iterable

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.modes import newton_refine
from pymc_razor.numerics.search.scans import widths
from pymc_razor.numerics.search.tails import SLOWEST_DECAY

STEPS = 48
# A marginal that has fallen by this many nats, as a mass for each unit of ln r, has an end.
FADED = 6.0
# The steps stop growing while the slices' widths change by more than this many nats from one to the next.
FAST_CHANGE = 2.0


def _is_endless(target: Target, point: Array, scale: Array, axis: int, sign: int) -> bool:
    """Laplace's method integrates each slice across the axis, and starts from the one before."""
    others, point = np.delete(np.arange(target.dim), axis), point.copy()
    factor, log_det, step, distances, masses = np.diag(scale[others]), 0.0, scale[axis], [0.0], list[float]()
    for _ in range(STEPS):
        point[axis] += sign * step
        plane, before = target.restricted(others, point), log_det
        if others.size:
            whitened = plane.mapped(point[others], factor)
            top = (
                point[others]
                + factor @ batched_bfgs(whitened, np.zeros((1, len(others))), np.ones(len(others)), 30, 1e-3)[0][0]
            )
            if mode := newton_refine(plane, top, factor):
                top, factor, log_det = mode.shape.centre, mode.shape.factor, mode.shape.log_det
            point[others] = top
        if not np.isfinite(height := target.value(point[None])[0]):
            break
        distances.append(distances[-1] + step)
        masses.append(height + log_det + np.log(distances[-1]))
        if masses[-1] < max(masses) - FADED:
            return False
        step *= 2 if len(masses) == 1 or abs(log_det - before) < FAST_CHANGE else 1
    return len(masses) > 3 and masses[-3] - masses[-1] < SLOWEST_DECAY * np.log(distances[-1] / distances[-3])


def endless_axes(target: Target, start: Array, axes: Iterable[int]) -> list[int]:
    """Those of `axes` along which the mass is infinite. `start` is a point near the peak."""
    scale = widths(target, start, np.arange(target.dim))
    return [axis for axis in axes if any(_is_endless(target, start, scale, axis, sign) for sign in (1, -1))]

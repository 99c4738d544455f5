"""What a density looks like along single coordinates, at every scale."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.statistics import PARETO_K, tail_shape
from pymc_razor.numerics.core.stretching import Stretch
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.core.widths import count_within_width

_DISTANCES = np.geomspace(1e-12, 1e12, 49)
# In widths of a peak. Beyond the third a Student's t with 2.5 degrees of freedom has HEAVY_SHARE of its mass.
_TAIL = 3.0 ** np.arange(1, 13)
HEAVY_SHARE = 3e-4
# Past a valley this many nats deep, what rises again is another peak or mere rounding error.
VALLEY = 40.0
# A spike with less of the mass than this is not one.
SMALLEST_SPIKE = 1e-6
# In quartile ranges: about as far as 1% of a Cauchy's draws go.
LONG_REACH = 30.0


def _along(target: Target, point: Array, axis: int, distances: Array) -> Array:
    """The log density on either side of `point`, in two rows. It is -inf where it is undefined."""
    x = np.tile(point, (2 * len(distances), 1))
    x[:, axis] += np.r_[distances, -distances]
    values = target.value(x).reshape(2, -1)
    return np.where(values < np.inf, values, -np.inf)


def widths(target: Target, point: Array, axes: Array) -> Array:
    """How far along each axis the density takes to fall by a factor of e, on its slower side."""
    counts = count_within_width(target, point, axes, _DISTANCES)
    return np.where((counts > 0) & (counts < len(_DISTANCES)), 2 * _DISTANCES[counts - 1], 1.0)


def heavy_tails(target: Target, peak: Array, axes: Array, width: Array) -> Stretch | None:
    """The stretch for those of `axes` along which mass lies dozens of widths from a peak."""
    offsets = np.zeros((len(axes), 2, len(_TAIL), target.dim))
    offsets[np.arange(len(axes)), :, :, axes] = width[:, None, None] * np.array([_TAIL, -_TAIL])
    log_density, shares = target.value(peak[None])[0], np.zeros(len(axes))
    going = np.ones((len(axes), 2), bool)
    for k, distance in enumerate(_TAIL):
        if not going.any():
            break
        fall = np.full(going.shape, np.inf)
        fall[going] = log_density - target.value(peak + offsets[:, :, k][going])
        going = np.abs(fall) < VALLEY
        shares += (k > 2) * np.where(going, np.exp(-fall) * distance * np.log(3) / np.sqrt(2 * np.pi), 0).sum(axis=1)
    heavy = shares > HEAVY_SHARE
    return Stretch(axes[heavy], peak[axes[heavy]], 2 * width[heavy]) if heavy.any() else None


def seen_tails(draws: Array | None, skipped: Sequence[int], are_heavy: bool) -> Stretch | None:
    """The stretch for the tails that draws show to be heavy, or for all if some `are_heavy` for sure."""
    if draws is None:
        return None
    x = draws.reshape(-1, draws.shape[-1])
    x = x[:: max(1, len(x) // 4096)]
    low, middle, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)
    # A sampler cuts off the tail that it cannot follow, which lowers its Pareto shape but leaves it long.
    is_long = np.quantile(np.abs(x - middle), 0.99, axis=0) > LONG_REACH * (high - low)
    axes = [
        axis
        for axis in np.setdiff1d(np.flatnonzero(high > low), skipped)
        if are_heavy or is_long[axis] or tail_shape(np.log(np.abs(x[:, axis] - middle[axis]))) > PARETO_K
    ]
    return Stretch(np.array(axes), middle[axes], (high - low)[axes]) if axes else None


def spikes(prior: Target, point: Array, draws: Array, suspects: Array, certain: Array) -> Stretch | None:
    """The stretch about the narrowest part of a prior, along the axes on which it has parts of unlike widths.

    A spike is looked for along each of `suspects`: at 0, at `point`, and where the prior's `draws` are densest. The
    axes that are `certain` to have several parts are stretched in any case.
    """
    found = []
    for axis in suspects:
        column, count = np.sort(draws[:, axis]), len(draws) // 32
        densest = column[np.argmin(column[count:] - column[:-count]) + count // 2 :][:1] if count else column[:0]
        options = []
        for centre in (*densest, point[axis], 0.0):
            start = np.where(np.arange(prior.dim) == axis, centre, point)
            masses = np.logaddexp(*_along(prior, start, axis, _DISTANCES)) + np.log(_DISTANCES)
            humps = (masses[1:-1] > masses[:-2] + 0.01) & (masses[1:-1] >= masses[2:])
            humps &= masses[1:-1] > masses.max() + np.log(SMALLEST_SPIKE)
            if humps.sum() > (axis not in certain):
                options.append((_DISTANCES[1:-1][humps][0], centre))
        found += [(axis, *min(options))] if options else []
    axes, scale, centre = np.array(found).reshape(-1, 3).T
    return Stretch(axes.astype(int), centre, scale) if found else None

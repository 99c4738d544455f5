"""Many integrals of one form at once, each by importance sampling about its own peak.

The target's last coordinate numbers the integrals. One that fails a check is NaN, and is left to the full search.
"""

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import slope
from pymc_razor.numerics.core.proposals import SearchDensity, Student
from pymc_razor.numerics.core.target import Target, log_sum_exp
from pymc_razor.numerics.search.climbing import batched_bfgs

# The proposal is a t density, a wider and heavier one, and the search density, with these shares of every batch.
DOFS, WIDENING, SHARES = (6.0, 2.0), 2.0, np.array([12, 3, 1]) / 16
BATCH, MOST_BATCHES = 256, 24
# Climbs from all over, which look for a second peak.
SCOUTS = 2
# No point may carry more than this share of an integral.
LARGEST_WEIGHT = 0.02
NUMBERS_AT_ONCE = 2**21


def _peaks(target: Target, x: Array, scale: Array) -> tuple[Array, Array, Array]:
    """The tops that climbs reach, their heights, and the shapes there. A flat direction gets the prior's width."""
    dim, units = target.dim - 1, np.diag(np.r_[scale, 0])[:, :-1]
    tops, heights, inverses = batched_bfgs(target, x, np.r_[scale, 0], 60, gain=1e-4)
    steps = 1e-2 * np.sqrt(np.clip(np.abs(np.einsum("sii->si", inverses))[:, :dim], 1e-16, 1))
    gradient, columns = slope(target, np.diag(np.r_[scale, 0]), 1e-6), []
    for unit, step in zip(units.T, steps.T[..., None], strict=True):
        columns.append((gradient(tops - step * unit)[1] - gradient(tops + step * unit)[1])[:, :dim] / (2 * step))
    curvature = np.nan_to_num(np.stack(columns, axis=1), posinf=0.0, neginf=0.0)
    sizes, axes = np.linalg.eigh(curvature + curvature.mT)
    return tops[:, :dim], heights, scale[:, None] * axes / np.sqrt(np.maximum(sizes / 2, 0.25))[:, None]


def _weighted(
    target: Target, broad: SearchDensity, numbers: Array, centre: Array, factor: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A batch of points for each integral, and their log weights."""
    (count, dim), (near, wide, far) = centre.shape, (BATCH * SHARES).astype(int)
    dofs, widths = (np.repeat(pair, [near, wide]) for pair in (DOFS, (1, WIDENING)))
    spread = widths * np.sqrt(dofs / rng.chisquare(dofs, (count, near + wide)))
    local = centre[:, None] + (rng.standard_normal((count, near + wide, dim)) * spread[..., None]) @ factor.mT
    x = np.concatenate([local, broad.sample(count * far, rng).reshape(count, far, dim)], axis=1)
    squares, log_det = (
        (((x - centre[:, None]) @ np.linalg.inv(factor).mT) ** 2).sum(axis=2),
        np.linalg.slogdet(factor)[1],
    )
    parts = [
        Student(centre[0], width * np.eye(dim), dof).at_distance(squares / width**2) - log_det[:, None]
        for dof, width in zip(DOFS, (1, WIDENING), strict=True)
    ]
    parts.append(broad.value(x.reshape(-1, dim)).reshape(count, -1))
    values = target.value(np.column_stack([x.reshape(-1, dim), numbers.repeat(BATCH)])).reshape(count, -1)
    return x, values - log_sum_exp(np.array(parts) + np.log(SHARES)[:, None, None], axis=0)


def _refitted(x: Array, log_weights: Array, centre: Array, factor: Array) -> tuple[Array, Array]:
    """Moved towards the weighted points, as far as their effective number warrants."""
    weights = np.nan_to_num(special.softmax(log_weights, axis=1))[..., None]
    trust = np.nan_to_num(weights.sum(axis=1) / (1 + 4 * x.shape[2] * (weights**2).sum(axis=1)))
    mean = (weights * x).sum(axis=1)
    z = (x - mean[:, None]) @ np.linalg.inv(factor).mT
    spread = trust[..., None] * 0.8 * (z * weights).mT @ z + (1.001 - trust[..., None]) * np.eye(x.shape[2])
    return centre + trust * (mean - centre), factor @ np.linalg.cholesky(spread)


def _some_integrals(
    target: Target, broad: SearchDensity, start: Array, numbers: Array, precision: float, rng: np.random.Generator
) -> Array:
    count, dim = len(numbers), target.dim - 1
    starts = np.vstack([np.tile(start, (count, 1)), broad.sample(SCOUTS * count, rng)])
    found = _peaks(target, np.column_stack([starts, np.tile(numbers, 1 + SCOUTS)]), broad.scale)
    tops, heights, factors = (array.reshape(1 + SCOUTS, count, *array.shape[1:]) for array in found)
    best = np.argmax(heights, axis=0), np.arange(count)
    centre, factor = tops[best], factors[best]
    masses = heights + np.linalg.slogdet(factors)[1]
    distances = (np.linalg.solve(factor, (tops - centre)[..., None]) ** 2).sum(axis=(2, 3))
    is_single = ~np.any((masses > masses[best] - 7) & (distances > 16 + 2 * dim), axis=0)
    for _ in range(1 + (dim > 2)):
        centre, factor = _refitted(*_weighted(target, broad, numbers, centre, factor, rng), centre, factor)
    result, active = np.full((2, count), np.nan), np.flatnonzero(is_single & np.isfinite(heights[best]))
    log_weights = np.empty((len(active), 0))
    for done in range(1, MOST_BATCHES + 1):
        if not active.size:
            break
        new = _weighted(target, broad, numbers[active], centre[active], factor[active], rng)[1]
        log_weights = np.hstack([log_weights, new])
        shares = special.softmax(log_weights, axis=1)
        errors = np.sqrt(np.maximum((shares**2).sum(axis=1) - 1 / shares.shape[1], 0))
        is_done = (errors <= precision) & (shares.max(axis=1) < LARGEST_WEIGHT) & (done > 1)
        result[:, active[is_done]] = log_sum_exp(log_weights[is_done], axis=1) - np.log(done * BATCH), errors[is_done]
        active, log_weights = active[~is_done], log_weights[~is_done]
    return result


def many_integrals(
    target: Target, broad: SearchDensity, start: Array, count: int, precision: float, rng: np.random.Generator
) -> Array:
    """The log integrals in a first row, and their errors in a second. `start` is a point that is typical of them."""
    parts = np.array_split(np.arange(count), 1 + count * BATCH * target.dim // NUMBERS_AT_ONCE)
    return np.hstack([_some_integrals(target, broad, start, numbers, precision, rng) for numbers in parts])

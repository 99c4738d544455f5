"""The distribution of statistics that are sums: by a saddlepoint unless they are counts."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import spatial, stats

from pymc_razor.array_types import Array, Tensor
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.numerics.exponential_family.saddlepoint import Saddlepoint
from pymc_razor.priors.maxent.additive import NotAdditive
from pymc_razor.priors.maxent.by_counting import by_counting
from pymc_razor.priors.maxent.functions import Law
from pymc_razor.priors.maxent.marginal import Solution
from pymc_razor.priors.maxent.summands import Summands
from pymc_razor.priors.maxent.targets import MarginalTarget, refuse_lost

# Where the square of the correction is below this, it stands for the error. Above, a simulation measures that.
SMALL_CORRECTION = 1e-3
CHECKED_POINTS = 7
# A draw's sums are within this share of the target's quartile range from those that were drawn for it.
CLOSENESS = 0.02
# The saddlepoint gives way to sampling if it is further off than this, by the number of statistics.
LARGEST_MISFIT = {1: 0.01, 2: 0.05}
# A sample shows a large share of the target that is out of reach, and peeling hulls a small one.
SAMPLE, MOST_HULLS, MOST_VERTICES = 128, 4, 64


def _outermost(points: Array) -> Array:
    """Some rows on the convex hull, from all round it."""
    if points.shape[1] == 1:
        return np.array([points.argmin(), points.argmax()])
    vertices = spatial.ConvexHull(points / np.abs(points).max(axis=0), qhull_options="QJ").vertices
    return vertices[:: 1 + len(vertices) // MOST_VERTICES]


def _share_beyond_tilts(dual: Dual, sums: Array, statistics: Array) -> float:
    """The share of these sums that no tilt has as its mean. The means form a convex set, so hulls decide."""
    left = np.flatnonzero(np.all((sums > dual.measure.ranges[0]) & (sums < dual.measure.ranges[1]), axis=1))
    if (failed := np.isnan(dual.solve(sums[left[:SAMPLE]])[:, 0])).sum() > 2:
        return float(failed.mean())
    lacking = 0
    for _ in range(MOST_HULLS):
        outer = np.union1d(_outermost(sums[left]), _outermost(statistics[left]))
        if not (failed := outer[np.isnan(dual.solve(sums[left[outer]])[:, 0])]).size:
            break
        left, lacking = np.delete(left, failed), lacking + len(failed)
    return lacking / len(sums)


def _error(saddlepoint: Saddlepoint, sums: Summands, draws: Array, rng: np.random.Generator) -> tuple[float, bool]:
    """The error of the log density over the target, and whether a simulation shows it to be too large."""
    draws = draws[:256][np.isfinite(saddlepoint(draws[:256]))]
    squares = np.abs(saddlepoint.corrections(sums.dual.solve(draws))).sum(axis=1) ** 2
    expected, size = float(np.sqrt(np.mean(squares**2))), sums.law.size
    size = int(
        np.clip(2**17 // size, 64, 2**11) if expected < SMALL_CORRECTION else np.clip(2**19 // size, 2**11, 2**15)
    )
    points = draws[np.argsort(draws[:, 0])[np.linspace(0.03, 0.97, CHECKED_POINTS).dot(len(draws)).astype(int)]]
    misfits, noise = np.array([saddlepoint.misfit(p, functools.partial(sums.halves, size, rng)) for p in points]).T
    measured = float(np.sqrt(np.mean(misfits**2)))
    if np.any(np.abs(misfits) > 4 * noise):
        return measured, bool(np.abs(misfits).max() > LARGEST_MISFIT[draws.shape[1]])
    return min(expected, max(measured, float(noise.mean()))), False


def by_sums(
    law: Law, statistics: Sequence[Tensor], target: MarginalTarget, draws: Array, rng: np.random.Generator
) -> Solution:
    """`draws` are the target's. Raises NotAdditive if these statistics are better left to another method."""
    sums, count = Summands(law, statistics), len(statistics)
    if target.is_discrete:
        if count > 1 or np.any(sums.found.inverse(draws[:64])[:, :1] != draws[:64]):
            raise NotAdditive
        return by_counting(sums, target, draws)
    cut = target.refuse_outside(sums.ends(), draws)
    wanted = sums.found.inverse(draws)[:, :-1]
    inside = np.all((wanted > sums.measure.ranges[0]) & (wanted < sums.measure.ranges[1]), axis=1)
    where = "The base rules out those values, or those combinations of them, or makes them too rare to tilt towards."
    # A few draws can fall outside by chance.
    refuse_lost((np.sum(~inside) - 3) / len(draws) - cut, where, is_partial=True)
    if lacking := _share_beyond_tilts(sums.dual, wanted, draws):
        if count == 1 and law.is_proper:
            raise NotAdditive
        refuse_lost(lacking - 1 / len(draws), where, is_partial=lacking < 1 / SAMPLE)
    saddlepoint = Saddlepoint(sums.dual)
    if count == 1:
        saddlepoint.tabulate(wanted[inside, 0])
    error, is_poor = _error(saddlepoint, sums, wanted[inside], rng)
    if is_poor and law.is_proper:
        raise NotAdditive
    given = functools.partial(sums.draw_given, CLOSENESS * stats.iqr(wanted[inside], axis=0))
    return Solution("saddlepoint", sums.support, saddlepoint, given, error, cut, sums.found.inverse)

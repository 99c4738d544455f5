"""The distribution of statistics that are sums: by convolution for counts, and otherwise by a saddlepoint."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import spatial

from pymc_razor.compat import Array, Tensor
from pymc_razor.errors import RazorError
from pymc_razor.numerics.tilting.conditional import given_sums
from pymc_razor.numerics.tilting.counts import Masses, sum_of
from pymc_razor.numerics.tilting.dual import Dual
from pymc_razor.numerics.tilting.line import Line
from pymc_razor.numerics.tilting.saddlepoint import Saddlepoint
from pymc_razor.numerics.tilting.sums import Sums
from pymc_razor.priors.maxent.additive import NotAdditive, kinds_of
from pymc_razor.priors.maxent.functions import Law
from pymc_razor.priors.maxent.marginal import Solution
from pymc_razor.priors.maxent.measures import MOST_KINDS, summed
from pymc_razor.priors.maxent.targets import Target, refuse_lost
from pymc_razor.priors.maxent.unwrapping import unwrapped

# Values of a count that are convolved, in time that grows as the square, and of one entry that are summed.
LONGEST_CONVOLUTION, LONGEST_ENTRY = 2**13, 2**16
# Where the square of the correction is below this, it stands for the error. Above, a simulation measures that.
SMALL_CORRECTION = 1e-3
CHECKED_POINTS = 7
# The saddlepoint gives way to sampling if it is further off than this, by the number of statistics.
LARGEST_MISFIT = {1: 0.01, 2: 0.05}
# A sample shows a large share of the target that is out of reach, and peeling hulls a small one.
SAMPLE, MOST_HULLS, MOST_VERTICES = 128, 4, 64


class _Sums:
    def __init__(self, law: Law, statistics: Sequence[Tensor]) -> None:
        self.law, self.found = law, unwrapped(statistics, law.x)
        self.kinds, self.offset = kinds_of(law, self.found.sums, MOST_KINDS)
        measured = summed(self.kinds, self.offset, law)
        assert isinstance(measured.measure, Sums)
        self.measure, self.support, self.dual = measured.measure, measured.support, Dual(measured.measure)
        if not len(self.dual.anchors[0]) or law.size < 2 * len(statistics):
            raise NotAdditive
        if self.dual.dependence() is not None:
            raise RazorError("A statistic is constant on the base, or determined by the other. Remove it.")

    def terms(self, x: Array) -> Array:
        result = np.empty((*x.shape, len(self.offset)))
        for kind in self.kinds:
            functions = kind.columns(x[:, kind.entries].ravel())[:, 1:].reshape(len(x), len(kind.entries), -1)
            result[:, kind.entries] = np.einsum("ekm,rem->rek", kind.loadings, functions)
        return result + self.offset / self.law.size

    def halves(self, size: int, rng: np.random.Generator, multipliers: Array) -> tuple[Array, Array]:
        terms = self.terms(self.measure.draw(multipliers, np.zeros(size, int), rng))
        return terms[:, ::2].sum(axis=1), terms[:, 1::2].sum(axis=1)

    def ends(self) -> Array:
        """The range of each statistic, where that is known."""
        ends = self.found.forward(self.measure.ranges)
        direction = np.diff(self.found.forward(np.sort(self.dual.anchors[1].cumulants[1], axis=0)), axis=0)
        falls = np.nansum(np.sign(direction), axis=0) < 0
        ends = np.where(falls, ends[::-1], ends)
        ends = np.where(np.isnan(ends) | ~np.array(self.found.is_alone), [[-np.inf], [np.inf]], ends)
        return np.where(ends[0] < ends[1], ends, [[-np.inf], [np.inf]])

    def given(self, margin: float, t: Array, rng: np.random.Generator) -> Array:
        """A count can be at an end of its range, which no mean can, so means keep a margin from those."""
        sums = self.found.inverse(t)[:, :-1]
        means = sums.clip(*(self.measure.ranges + np.array([[margin], [-margin]]))) if margin else sums
        return given_sums(self.dual, self.terms, self.law.size, sums, means, rng)


def _term_masses(sums: _Sums) -> list[tuple[Array, Array, int]]:
    """For each group of like entries: the values of its term, their log masses, and the number of entries."""
    groups = []
    for kind, part in zip(sums.kinds, sums.measure.parts, strict=True):
        if sums.law.is_discrete:
            lower, upper = (end.ravel()[kind.entries[0]] for end in (sums.support.lower, sums.support.upper))
            first = max(lower, min(upper - LONGEST_ENTRY, -LONGEST_ENTRY // 2))
            columns = kind.columns(np.arange(first, min(upper, first + LONGEST_ENTRY) + 1))
            if not np.logaddexp.reduce(columns[:, 0]) > -1e-9:
                raise NotAdditive
        else:
            assert isinstance(part.measure, Line)
            if not np.isfinite(part.measure.moments(np.zeros((1, part.measure.count)), 2).cumulants[0][0]):
                raise NotAdditive
            outcomes, weights = part.measure.nodes(np.zeros(part.measure.count))
            columns = np.c_[np.log(weights), kind.columns(outcomes)[:, 1:]]
        columns = columns[columns[:, 0] > -np.inf]
        for loading, copies in zip(part.loadings, part.copies, strict=True):
            values = columns[:, 1:] @ loading[0]
            if not np.allclose(values - values[0], np.round(values - values[0]), rtol=0, atol=1e-9):
                raise NotAdditive
            groups.append((values, columns[:, 0], int(copies)))
    return groups


def _by_convolution(sums: _Sums, target: Target, draws: Array) -> Solution | None:
    """None if there are too many values, and the saddlepoint can stand in."""
    groups = _term_masses(sums)
    lowest = sums.offset[0] + sum(values.min() * copies for values, _, copies in groups)
    highest = sums.offset[0] + sum(values.max() * copies for values, _, copies in groups)
    steps = [np.round(values - values.min()).astype(int) for values, _, _ in groups]
    if min(highest, draws.max()) - lowest >= LONGEST_CONVOLUTION:
        if np.gcd.reduce(np.concatenate(steps)) > 1:
            raise NotAdditive
        return None
    # An unbounded count is followed well beyond every draw of the target.
    length = int(min(highest - lowest + 1, LONGEST_CONVOLUTION, 1024 + 4 * max(draws.max() - lowest, 0)))
    terms = []
    for own, (_, log_masses, copies) in zip(steps, groups, strict=True):
        terms.append((np.full(min(own.max() + 1, length), -np.inf), copies))
        np.logaddexp.at(terms[-1][0], own[own < length], log_masses[own < length])
    log_masses = sum_of(terms, length)
    possible = np.flatnonzero(log_masses > -np.inf)
    masses = Masses(lowest + possible[:, None], log_masses[possible])
    cut = target.refuse_beside(masses.values)
    return Solution("convolution", sums.support, masses, functools.partial(sums.given, 0.25), 0.0, cut)


def _outermost(points: Array) -> Array:
    """Some rows on the convex hull, from all round it."""
    if points.shape[1] == 1:
        return np.array([points.argmin(), points.argmax()])
    vertices = spatial.ConvexHull(points / np.abs(points).max(axis=0), qhull_options="QJ").vertices
    return vertices[:: 1 + len(vertices) // MOST_VERTICES]


def _untilted(dual: Dual, sums: Array, statistics: Array) -> float:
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


def _error(saddlepoint: Saddlepoint, sums: _Sums, draws: Array, rng: np.random.Generator) -> tuple[float, bool]:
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


def by_sums(law: Law, statistics: Sequence[Tensor], target: Target, draws: Array, rng: np.random.Generator) -> Solution:
    """`draws` are the target's. Raises NotAdditive if these statistics are better left to another method."""
    sums, count = _Sums(law, statistics), len(statistics)
    if target.is_discrete:
        if count > 1 or np.any(sums.found.inverse(draws[:64])[:, :1] != draws[:64]):
            raise NotAdditive
        if exact := _by_convolution(sums, target, draws):
            return exact
    cut = target.refuse_outside(sums.ends(), draws)
    wanted = sums.found.inverse(draws)[:, :-1]
    inside = np.all((wanted > sums.measure.ranges[0]) & (wanted < sums.measure.ranges[1]), axis=1)
    where = "The base rules out those values, or those combinations of them, or makes them too rare to tilt towards."
    # A few draws can fall outside by chance.
    refuse_lost((np.sum(~inside) - 3) / len(draws) - cut, where, is_partial=True)
    if lacking := _untilted(sums.dual, wanted, draws):
        if count == 1 and law.is_proper:
            raise NotAdditive
        refuse_lost(lacking - 1 / len(draws), where, is_partial=lacking < 1 / SAMPLE)
    saddlepoint = Saddlepoint(sums.dual)
    if count == 1:
        saddlepoint.tabulate(wanted[inside, 0])
    if target.is_discrete:
        some = wanted[inside][:256]
        error = float(np.mean(np.abs(saddlepoint.corrections(sums.dual.solve(some))).sum(axis=1) ** 2))
    else:
        error, is_poor = _error(saddlepoint, sums, wanted[inside], rng)
        if is_poor and law.is_proper:
            raise NotAdditive
    given = functools.partial(sums.given, 0.0)
    return Solution("saddlepoint", sums.support, saddlepoint, given, error, cut, sums.found.inverse)

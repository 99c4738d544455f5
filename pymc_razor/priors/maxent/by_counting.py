"""The distribution of a sum that takes whole values: by convolution, and by a saddlepoint where that is too long."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.counts import (
    CountTerm,
    Masses,
    Patched,
    Splits,
    sum_of,
    tilted_sum,
    work_of,
)
from pymc_razor.numerics.exponential_family.line import Line
from pymc_razor.numerics.exponential_family.saddlepoint import Saddlepoint
from pymc_razor.priors.maxent.additive import NotAdditive
from pymc_razor.priors.maxent.marginal import Solution
from pymc_razor.priors.maxent.summands import Summands
from pymc_razor.priors.maxent.targets import MarginalTarget, refuse_lost

# Values of one entry that are summed, and of the sum that are tabulated. Additions in a convolution: some seconds.
LONGEST_ENTRY, LONGEST_TABLE, MOST_WORK = 2**16, 2**22, 2e8
# Values at each end that are convolved in any case, since a saddlepoint is poor there.
MARGIN = 1024
# The saddlepoint is checked at runs of neighbouring values, by Fourier transforms of so many values in all.
CHECKED_RUNS, RUN, MOST_TRANSFORMED = 7, 16, 2**28
LARGEST_MISFIT = 0.01
# Draws are exact for up to so many entries, if their tables take no more additions than this.
MOST_SPLIT, MOST_SPLIT_WORK = 256, 2**25


class _Group(NamedTuple):
    """Like entries. For each outcome of one: the value of its term, and its log mass."""

    entries: Array
    outcomes: Array
    values: Array
    log_masses: Array


def _groups(sums: Summands) -> list[_Group]:
    groups = []
    for kind, part in zip(sums.kinds, sums.measure.parts, strict=True):
        if sums.law.is_discrete:
            lower, upper = (end.ravel()[kind.entries[0]] for end in (sums.support.lower, sums.support.upper))
            first = max(lower, min(upper - LONGEST_ENTRY, -LONGEST_ENTRY // 2))
            columns = kind.columns(outcomes := np.arange(first, min(upper, first + LONGEST_ENTRY) + 1))
            if not np.logaddexp.reduce(columns[:, 0]) > -1e-9:
                raise NotAdditive
        else:
            assert isinstance(part.measure, Line)
            if not np.isfinite(part.measure.moments(np.zeros((1, part.measure.count)), 2).cumulants[0][0]):
                raise NotAdditive
            outcomes, weights = part.measure.nodes(np.zeros(part.measure.count))
            columns = np.c_[np.log(weights), kind.columns(outcomes)[:, 1:]]
        outcomes, columns = (array[columns[:, 0] > -np.inf] for array in (outcomes, columns))
        for loading in part.loadings:
            values = columns[:, 1:] @ loading[0]
            if not np.allclose(values - values[0], np.round(values - values[0]), rtol=0, atol=1e-9):
                raise NotAdditive
            entries = kind.entries[(kind.loadings == loading).all(axis=(1, 2))]
            groups.append(_Group(entries, outcomes, values, columns[:, 0]))
    return groups


class _Given:
    """Draws outcomes with given sums, exactly where it can.

    A search among candidates would favour the ways to a sum that are easy to find.
    """

    def __init__(
        self,
        sums: Summands,
        groups: Sequence[_Group],
        terms: Sequence[CountTerm],
        origin: float,
        unit: int,
        length: float,
    ) -> None:
        self._sums, self._origin, self._unit, self._splits = sums, origin, unit, None
        if sums.law.is_discrete and sums.size <= MOST_SPLIT and length <= LONGEST_TABLE:
            owners = {entry: i for i, group in enumerate(groups) for entry in group.entries}
            self._outcomes = [groups[owners[entry]].outcomes for entry in range(sums.size)]
            splits = Splits([terms[owners[entry]] for entry in range(sums.size)], int(length))
            self._splits = splits if splits.work <= MOST_SPLIT_WORK else None

    def __call__(self, t: Array, rng: np.random.Generator) -> Array:
        x, steps = np.empty((len(t), self._sums.size)), np.round((t[:, 0] - self._origin) / self._unit).astype(np.int64)
        is_exact = np.zeros(len(t), bool)
        if self._splits:
            is_exact = steps < self._splits.length
            picks = self._splits.draw(steps[is_exact], rng).T
            x[is_exact] = np.transpose([own[pick] for own, pick in zip(self._outcomes, picks, strict=True)])
        if not is_exact.all():
            x[~is_exact] = self._sums.draw_given(np.zeros(1), t[~is_exact], rng)
        return x


def _is_affordable(terms: Sequence[CountTerm], length: float) -> bool:
    return length <= LONGEST_TABLE and work_of(terms, int(length)) <= MOST_WORK


def _lengths(sides: Sequence[Sequence[CountTerm]], span: float, reaches: Array) -> list[int]:
    """How many values to convolve from each end. `reaches` are how far the target's draws go from it."""
    ends = [side for side in (0, 1) if np.isfinite(reaches[side])]
    for wanted in (np.full(2, span), 4 * reaches + MARGIN, 1.1 * reaches + MARGIN):
        for side in ends:
            if _is_affordable(sides[side], length := min(wanted[side], span)):
                return [int(length) * (side == other) for other in (0, 1)]
    lengths = [int(min(MARGIN, span / 2)) * (side in ends) for side in (0, 1)]
    return [length * _is_affordable(terms, length) for terms, length in zip(sides, lengths, strict=True)]


def _misfits(sums: Summands, terms: Sequence[CountTerm], table: Patched, points: Array) -> Array:
    """The errors of the saddlepoint about these sums. A formula that is smooth cannot follow a lumpy count."""
    multipliers = sums.dual.solve(points[:, None])
    spreads = np.sqrt(sums.dual.moments(multipliers).cumulants[2][:, 0, 0]) / table.unit
    periods = 2 ** np.ceil(np.log2(20 * spreads + 8 * RUN))
    count = np.sum(np.cumsum(periods * len(terms)) <= MOST_TRANSFORMED)
    if not count or not periods.max() <= 4 * LONGEST_TABLE:
        return np.array([np.inf])
    misfits = []
    for point, multiplier, spread, period in zip(points[:count], multipliers[:, 0], spreads, periods, strict=False):
        reach = int(min(RUN, 2 * spread))
        steps = round((point - table.origin) / table.unit) + np.arange(-reach, reach + 1)
        t = table.origin + table.unit * steps[:, None]
        exact = tilted_sum(terms, multiplier * table.unit, steps, int(period))
        misfits.append((table(t) - exact)[table.in_gap(t)])
    return np.nan_to_num(np.abs(np.concatenate(misfits)), nan=np.inf, posinf=np.inf)


def _cut(sums: Summands, table: Patched, target: MarginalTarget, draws: Array) -> float:
    """The share of the target at values that the sum cannot take."""
    lower, upper = ends = sums.measure.ranges.round(6)
    beyond = target.refuse_outside(ends, draws)
    draws = draws[(draws >= lower) & (draws <= upper)]
    is_short = np.ptp(draws) <= LONGEST_TABLE
    values = np.arange(draws.min(), draws.max() + 1)[:, None] if is_short else draws[:, None]
    holes = values[~table.in_gap(values) & np.isnan(table.tables(values))]
    share = float(np.exp(target.log_densities(holes)).sum() if is_short else len(holes) / len(values))
    refuse_lost(beyond + share, f"It never takes {len(holes):,} of those values, such as {holes[:3, 0].tolist()}.")
    return beyond + share


def by_counting(sums: Summands, target: MarginalTarget, draws: Array) -> Solution:
    """`draws` are the target's. Raises NotAdditive if the sum is better left to another method."""
    groups = _groups(sums)
    origin = sums.offset[0] + sum(group.values.min() * len(group.entries) for group in groups)
    steps = [np.round(group.values - group.values.min()).astype(np.int64) for group in groups]
    unit = max(int(np.gcd.reduce(np.concatenate(steps))), 1)
    by_group = [CountTerm(own // unit, g.log_masses, len(g.entries)) for own, g in zip(steps, groups, strict=True)]
    terms = sorted(by_group, key=lambda term: term.steps.max())
    last = origin + unit * sum(float(term.steps.max()) * term.copies for term in terms)
    # A count without end is tabulated from its other end only.
    lower, upper = np.where(np.isclose(sums.measure.ranges[:, 0], [origin, last]), [origin, last], [-np.inf, np.inf])
    span, sides = (upper - lower) / unit + 1, [terms, [term.mirror() for term in terms]]
    lengths = _lengths(sides, span, np.maximum([draws.max() - lower, upper - draws.min()], 0) / unit)
    logs = [sum_of(side, length) if length else np.zeros(0) for side, length in zip(sides, lengths, strict=True)]
    values = np.r_[origin + unit * np.arange(len(logs[0])), last - unit * np.arange(len(logs[1]))]
    possible = np.concatenate(logs) > -np.inf
    masses = Masses(values[possible, None], np.concatenate(logs)[possible])
    given = _Given(sums, groups, by_group, origin, unit, min(max(draws.max() - lower, 0) / unit + 1, span))
    if sum(lengths) >= span:
        return Solution("convolution", sums.support, masses, given, 0.0, target.refuse_beside(masses.values))
    gap = lower + unit * (lengths[0] - 1), upper - unit * (lengths[1] - 1)
    table = Patched(masses, saddlepoint := Saddlepoint(sums.dual), gap, origin, unit)
    cut, between = _cut(sums, table, target, draws), np.sort(draws[table.in_gap(draws), 0])
    if not between.size:
        first = gap[0] + unit if lengths[0] else gap[1] - unit
        is_checked = _misfits(sums, terms, table, np.array([first])).max() < LARGEST_MISFIT / 10
        return Solution("convolution", sums.support, replace(table, is_checked=bool(is_checked)), given, 0.0, cut)
    saddlepoint.tabulate(between)
    # The ends come first, where the formula is worst.
    levels = np.r_[0, 1, np.linspace(0.1, 0.9, CHECKED_RUNS - 2)]
    misfits = _misfits(sums, terms, table, np.quantile(between, levels, method="nearest"))
    if not misfits.max() < LARGEST_MISFIT:
        raise NotAdditive
    error = float(np.sqrt(np.mean(misfits**2)))
    return Solution("saddlepoint", sums.support, replace(table, is_checked=True), given, error, cut)

"""The distribution of a sum that takes whole values: by convolution, and by a saddlepoint where that is too long."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_razor.compat import Array
from pymc_razor.numerics.tilting.counts import Masses, Patched, Term, sum_of, tilted_sum, work_of
from pymc_razor.numerics.tilting.line import Line
from pymc_razor.numerics.tilting.saddlepoint import Saddlepoint
from pymc_razor.priors.maxent.additive import NotAdditive
from pymc_razor.priors.maxent.marginal import Solution
from pymc_razor.priors.maxent.summands import Summands
from pymc_razor.priors.maxent.targets import Target, refuse_lost

# Values of one entry that are summed, and of the sum that are tabulated. Additions in a convolution: some seconds.
LONGEST_ENTRY, LONGEST_TABLE, MOST_WORK = 2**16, 2**22, 2e8
# Values at each end that are convolved in any case, since a saddlepoint is poor there.
MARGIN = 1024
# The saddlepoint is checked at runs of neighbouring values, by Fourier transforms of so many values in all.
CHECKED_RUNS, RUN, MOST_TRANSFORMED = 7, 16, 2**28
LARGEST_MISFIT = 0.01


def _term_masses(sums: Summands) -> list[tuple[Array, Array, int]]:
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


def _is_affordable(terms: Sequence[Term], length: float) -> bool:
    return length <= LONGEST_TABLE and work_of(terms, int(length)) <= MOST_WORK


def _lengths(sides: Sequence[Sequence[Term]], span: float, reaches: Array) -> list[int]:
    """How many values to convolve from each end. `reaches` are how far the target's draws go from it."""
    ends = [side for side in (0, 1) if np.isfinite(reaches[side])]
    for wanted in (np.full(2, span), 4 * reaches + MARGIN, 1.1 * reaches + MARGIN):
        for side in ends:
            if _is_affordable(sides[side], length := min(wanted[side], span)):
                return [int(length) * (side == other) for other in (0, 1)]
    lengths = [int(min(MARGIN, span / 2)) * (side in ends) for side in (0, 1)]
    return [length * _is_affordable(terms, length) for terms, length in zip(sides, lengths, strict=True)]


def _misfits(sums: Summands, terms: Sequence[Term], table: Patched, points: Array) -> Array:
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


def _cut(sums: Summands, table: Patched, target: Target, draws: Array) -> float:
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


def by_counting(sums: Summands, target: Target, draws: Array) -> Solution:
    """`draws` are the target's. Raises NotAdditive if the sum is better left to another method."""
    groups = _term_masses(sums)
    origin = sums.offset[0] + sum(values.min() * copies for values, _, copies in groups)
    steps = [np.round(values - values.min()).astype(np.int64) for values, _, _ in groups]
    unit = max(int(np.gcd.reduce(np.concatenate(steps))), 1)
    terms = [Term(own // unit, logs, copies) for own, (_, logs, copies) in zip(steps, groups, strict=True)]
    terms.sort(key=lambda term: term.steps.max())
    last = origin + unit * sum(float(term.steps.max()) * term.copies for term in terms)
    # A count without end is tabulated from its other end only.
    lower, upper = np.where(np.isclose(sums.measure.ranges[:, 0], [origin, last]), [origin, last], [-np.inf, np.inf])
    span, sides = (upper - lower) / unit + 1, [terms, [term.reversed() for term in terms]]
    lengths = _lengths(sides, span, np.maximum([draws.max() - lower, upper - draws.min()], 0) / unit)
    logs = [sum_of(side, length) if length else np.zeros(0) for side, length in zip(sides, lengths, strict=True)]
    values = np.r_[origin + unit * np.arange(len(logs[0])), last - unit * np.arange(len(logs[1]))]
    possible = np.concatenate(logs) > -np.inf
    masses = Masses(values[possible, None], np.concatenate(logs)[possible])
    given = functools.partial(sums.given, np.zeros(1))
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

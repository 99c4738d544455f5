"""Draws of independent entries given their sums.

Tilting leaves the distribution given the sums as it is. So draw candidates under the tilt that has the wanted
sums as its mean, and join the two blocks of entries that come closest. Smaller blocks then close the gap.
A block that had to strain for that would no longer follow its distribution, so the draw is then made afresh.
"""

from typing import Protocol

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.numerics.exponential_family.measure import chunks, whitener

# Entries of the candidates in one pass.
CHUNK = 2**19
SMALLEST_ROUNDS = 8
# The widest gap that blocks may close, in their standard deviations.
REACH = 0.5
# A count must be hit. After so many attempts, any means will do.
PATIENCE = 12
# An entry leads if it has this share of the variance, and so many times that of a typical other entry.
LEADING_SHARE, LEADING_RATIO = 0.2, 4.0
# Its candidates, for each candidate of the rest.
LEADING_CANDIDATES = 64


class Entries(Protocol):
    """A vector of independent entries, and some sums over them."""

    dual: Dual
    size: int

    def terms(self, x: Array) -> Array:
        """The terms of the sums, with shape (outcomes, entries, sums)."""

    def entry(self, entry: int, multipliers: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """So many draws of one entry for each row of multipliers, and their terms."""


def _block_sizes(size: int, count: int) -> list[int]:
    sizes = [max(size // 2, 1)]
    while sizes[-1] > count:
        sizes.append(max(sizes[-1] // 3, count))
    return sizes + sizes[-1:] * SMALLEST_ROUNDS


def _closest(terms: Array, movable: Array, reach: float, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """For each row and entry, the candidate to take so that the terms, whitened, sum to nearly zero.

    Then the gap that is left, and whether it ever was out of the blocks' reach.
    """
    rows, candidates, size, count = terms.shape
    chosen, every, was_far = np.zeros((rows, size), int), np.arange(rows), np.zeros(rows, bool)
    current = terms[:, 0].copy()
    for i, block in enumerate(_block_sizes(len(movable), count) if len(movable) > 1 else ()):
        order = rng.permutation(movable)
        first, second = order[:block], order[block : 2 * block + (2 * block + 1 == len(movable))]
        gap = current.sum(axis=1)
        rest = gap - current[:, first].sum(axis=1) - current[:, second].sum(axis=1)
        a, b = terms[:, :, first].sum(axis=2) + rest[:, None], terms[:, :, second].sum(axis=2)
        distances = sum((a[:, :, None, k] + b[:, None, :, k]) ** 2 for k in range(count))
        distances = np.reshape(distances, (rows, -1))
        # Exact hits are common for counts, and none of them may be preferred.
        best = np.argmin(np.maximum(distances, 1e-20 * rng.random(distances.shape)), axis=1)
        squared, variance = (gap**2).sum(axis=1), (a.var(axis=1) + b.var(axis=1)).sum(axis=1)
        is_far = (squared > reach**2 * variance + 1e-20) & (i > 0 or len(movable) < size)
        was_far |= is_far
        better = np.flatnonzero((distances[every, best] < squared - 1e-20) & ~is_far)[:, None]
        for entries, pick in zip((first, second), np.divmod(best[better], candidates), strict=True):
            chosen[better, entries], current[better, entries] = pick, terms[better, pick, entries]
    return chosen, current.sum(axis=1), was_far | (len(movable) < size)


def _leader(terms: Array) -> int | None:
    """The entry that carries so much of the variance that its few candidates would leave wide gaps."""
    shares = np.median(terms.var(axis=1).sum(axis=2), axis=0)
    typical = np.sort(shares)[(len(shares) - 1) // 2]
    return int(shares.argmax()) if shares.max() > max(LEADING_SHARE * shares.sum(), LEADING_RATIO * typical) else None


def _attempt(
    entries: Entries,
    sums: Array,
    multipliers: Array,
    root: Array,
    tolerance: Array,
    reach: float,
    rng: np.random.Generator,
) -> Array:
    (rows, count), size, candidates = sums.shape, entries.size, _candidates(entries.size)
    every, movable = np.arange(rows), np.arange(size)

    def whiten(terms: Array) -> Array:
        terms = terms.reshape(rows, -1, count) - sums[:, None] / size
        return (terms @ np.swapaxes(root, 1, 2)).reshape(rows, candidates, -1, count)

    x = entries.dual.measure.draw(multipliers, every.repeat(candidates), rng)
    x, terms = x.reshape(rows, candidates, size), whiten(entries.terms(x))
    if tolerance.any() and (leader := _leader(terms)) is not None:
        own, own_terms = entries.entry(leader, multipliers, candidates * LEADING_CANDIDATES, rng)
        movable, own_terms = np.delete(movable, leader), whiten(own_terms)
        gaps = own_terms + terms[:, :, movable].sum(axis=2, keepdims=True)
        best = (gaps**2).sum(axis=3).reshape(rows, -1).argmin(axis=1)
        for array, more in ((x, own.reshape(rows, -1)), (terms, own_terms.reshape(rows, -1, count))):
            array[:, 0] = array[every, best // LEADING_CANDIDATES]
            array[:, 0, leader] = more[every, best]
    chosen, gap, is_doubtful = _closest(terms, movable, reach, rng)
    misses = np.abs(np.linalg.solve(root, gap[..., None])[..., 0]) > (tolerance if tolerance.any() else 1e-6)
    failed = misses.any(axis=1) & (is_doubtful | (not tolerance.any()))
    return np.where(failed[:, None], np.nan, np.take_along_axis(x, chosen[:, None], axis=1)[:, 0])


def _candidates(size: int) -> int:
    return 16 if size >= 32 else 48


def given_sums(entries: Entries, sums: Array, means: Array, tolerance: Array, rng: np.random.Generator) -> Array:
    """A raveled outcome for each row of `sums`. NaN where no tilt has that row of `means`, or attempts fail."""
    result, candidates = np.full((len(sums), entries.size), np.nan), _candidates(entries.size)
    for some in chunks(len(sums), CHUNK // (candidates * max(entries.size, LEADING_CANDIDATES))):
        multipliers = entries.dual.solve(means[some])
        root = whitener(entries.dual.moments(multipliers).cumulants[2])[0]
        rows = np.flatnonzero(np.isfinite(root).all(axis=(1, 2)))
        for reach in [REACH] if tolerance.any() else [*[REACH] * PATIENCE, np.inf]:
            if rows.size:
                found = _attempt(entries, sums[some][rows], multipliers[rows], root[rows], tolerance, reach, rng)
                result[some.start + rows], rows = found, rows[np.isnan(found[:, 0])]
    return result

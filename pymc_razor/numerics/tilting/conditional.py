"""Draws of independent entries given their sums.

Tilting leaves the distribution given the sums as it is. So draw candidates under the tilt that has the wanted
sums as its mean, and join the two blocks of entries that come closest. Smaller blocks then close the gap.
"""

from collections.abc import Callable

import numpy as np

from pymc_razor.compat import Array
from pymc_razor.numerics.tilting.dual import Dual
from pymc_razor.numerics.tilting.measure import chunks, whitener

# Entries of the candidates in one pass.
CHUNK = 2**19
SMALLEST_ROUNDS = 8


def _block_sizes(size: int, count: int) -> list[int]:
    sizes = [max(size // 2, 1)]
    while sizes[-1] > count:
        sizes.append(max(sizes[-1] // 3, count))
    return sizes + sizes[-1:] * SMALLEST_ROUNDS


def _closest(terms: Array, rng: np.random.Generator) -> Array:
    """For each row and entry, the candidate to take so that the terms, whitened, sum to nearly zero."""
    rows, candidates, size, count = terms.shape
    chosen, every = np.zeros((rows, size), int), np.arange(rows)
    current = terms[:, 0].copy()
    for block in _block_sizes(size, count):
        order = rng.permutation(size)
        first, second = order[:block], order[block : 2 * block + (2 * block + 1 == size)]
        gap = current.sum(axis=1)
        rest = gap - current[:, first].sum(axis=1) - current[:, second].sum(axis=1)
        a, b = terms[:, :, first].sum(axis=2) + rest[:, None], terms[:, :, second].sum(axis=2)
        distances = sum((a[:, :, None, k] + b[:, None, :, k]) ** 2 for k in range(count))
        distances = np.reshape(distances, (rows, -1))
        # Exact hits are common for counts, and none of them may be preferred.
        best = np.argmin(np.maximum(distances, 1e-20 * rng.random(distances.shape)), axis=1)
        better = np.flatnonzero(distances[every, best] < (gap**2).sum(axis=1) - 1e-20)[:, None]
        for entries, pick in zip((first, second), np.divmod(best[better], candidates), strict=True):
            chosen[better, entries], current[better, entries] = pick, terms[better, pick, entries]
    return chosen


def given_sums(
    dual: Dual, terms_of: Callable[[Array], Array], size: int, sums: Array, means: Array, rng: np.random.Generator
) -> Array:
    """A raveled outcome for each row of `sums`, or NaN where no tilt has that row of `means`.

    `terms_of` maps outcomes to the terms of the sums, with shape (outcomes, entries, sums).
    """
    result, candidates = np.full((len(sums), size), np.nan), 16 if size >= 32 else 48
    for some in chunks(len(sums), CHUNK // (candidates * max(size, candidates))):
        multipliers = dual.solve(means[some])
        root = whitener(dual.moments(multipliers).cumulants[2])[0]
        if not (rows := np.flatnonzero(np.isfinite(root).all(axis=(1, 2)))).size:
            continue
        x = dual.measure.draw(multipliers[rows], np.arange(len(rows)).repeat(candidates), rng)
        terms = terms_of(x).reshape(len(rows), candidates * size, -1) - sums[some][rows, None] / size
        chosen = _closest((terms @ np.swapaxes(root[rows], 1, 2)).reshape(len(rows), candidates, size, -1), rng)
        x = x.reshape(len(rows), candidates, size)
        result[some.start + rows] = np.take_along_axis(x, chosen[:, None], axis=1)[:, 0]
    return result

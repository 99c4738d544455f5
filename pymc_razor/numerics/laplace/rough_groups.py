"""Rules for independent groups of one value whose densities are far from normal, or are over the counts.

Each returns values, the logs of their shares of each group's integral, and the lengths that they stand for, all of
shape (point, node, group). All the groups take their k-th node at once, and a point that needs fewer nodes than
another is padded with shares of zero.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.laplace.field import Given, take
from pymc_razor.numerics.quadrature.rules import lobatto_nodes

Densities: TypeAlias = Callable[[Given, Array], Array]
"""Each group's log density, from shape (point, node, group, 1) to (point, node, group)."""

NODES = 9
_PLACES = lobatto_nodes(NODES)
# From a panel's values to their Legendre coefficients. The first is their mean, and the last two bound its error.
_COEFFICIENTS = np.linalg.inv(np.polynomial.legendre.legvander(_PLACES, NODES - 1))
# The edges of the first panels on either side of the centre, in arsinh of the distance.
EDGES = np.array([0.8, 1.6, 2.3, 3.0, 3.8, 5.0, 7.5, 12.0])
# Of that bound, as a share of the group's mass. The error of a smooth density is about its square.
TOLERANCE = 1e-3
# In each round, so many of each group's panels are halved.
HALVED, MOST_ROUNDS = 2, 24
# A node that stands this many nats above the mean of its neighbours may lie beside a far higher peak.
SHARP = 2.0
# The counts that are summed one by one, the nodes of a window over the others, and how far that is looked for.
SMALL_COUNTS, WINDOW, LARGEST_COUNT = 40, 128, 1e12
# Terms that are this many nats below the largest count for nothing.
FADED = 18.0


def _finite(values: Array) -> Array:
    """Nodes so far out that floating point fails count for nothing."""
    return np.where(values < np.inf, values, -np.inf)


def _log_errors(logs: Array) -> Array:
    """From the log integrand at the nodes of some panels, which lie along axis 2."""
    top = np.maximum(logs.max(axis=2), -1e300)
    bound = np.abs(np.einsum("kn,pang->kpag", _COEFFICIENTS[-2:], np.exp(logs - top[:, :, None]))).sum(axis=0)
    inner = logs[:, :, 1:-1]
    rises = 2 * inner - logs[:, :, 2:] - logs[:, :, :-2]
    is_sharp = (inner == top[:, :, None]) & (rises > 2 * SHARP) & (rises < np.inf)
    return np.where(is_sharp.any(axis=2), np.inf, top + np.log(bound))


def by_panels(
    densities: Densities, given: Given, count: int, centre: Array, scale: Array, fineness: int
) -> tuple[Array, Array, Array]:
    """Lobatto's rule on panels about each group's `centre`, which are halved where they miss."""
    first = np.r_[-EDGES[::-1], 0, EDGES]
    edges = np.interp(np.arange(2 * len(EDGES) * fineness + 1) / fineness, np.arange(len(first)), first)
    shape = count, len(edges) - 1 + 2 * HALVED * MOST_ROUNDS, len(centre)
    (low, high), (masses, errors) = np.zeros((2, *shape)), np.full((2, *shape), -np.inf)
    rows, new, pieces = np.arange(count), slice(0, len(edges) - 1), []
    low[:, new], high[:, new] = edges[:-1, None], edges[1:, None]

    def nodes(rows: Array | slice, panels: slice) -> tuple[Array, Array]:
        widths = (high[rows, panels] - low[rows, panels])[:, :, None]
        t = low[rows, panels, None] + widths * (_PLACES[:, None] + 1) / 2
        return centre + scale * np.sinh(t), scale * np.cosh(t) * widths

    while True:
        x, slopes = nodes(rows, new)
        found = densities(take(given, rows), x.reshape(len(x), -1, len(centre), 1)).reshape(x.shape)
        logs, terms = _finite(found) + np.log(slopes), np.full((count, *x.shape[1:]), -np.inf)
        terms[rows] = logs + np.log(_COEFFICIENTS[0, :, None])
        masses[rows, new], errors[rows, new] = log_sum_exp(terms[rows], axis=2), _log_errors(logs)
        pieces.append(terms)
        allowed = log_sum_exp(masses[rows, : new.stop], axis=1) + np.log(TOLERANCE / fineness**4)
        rows = rows[(errors[rows, : new.stop].max(axis=1) > allowed).any(axis=1)]
        if not rows.size or new.stop == shape[1]:
            break
        worst = np.argsort(-errors[rows, : new.stop], axis=1, kind="stable")[:, :HALVED]
        halved, new = (rows[:, None, None], worst, np.arange(len(centre))), slice(new.stop, new.stop + 2 * HALVED)
        middle = (low[halved] + high[halved]) / 2
        low[rows, new], high[rows, new] = np.hstack([low[halved], middle]), np.hstack([middle, high[halved]])
        # A panel that has been halved has no width, and so no error that could make it count again.
        masses[halved], errors[halved], high[halved] = -np.inf, -np.inf, low[halved]
    x, slopes = nodes(slice(None), slice(new.stop))
    parts = x, np.where(slopes > 0, np.hstack(pieces), -np.inf), slopes * _COEFFICIENTS[0, :, None]
    values, terms, lengths = (part.reshape(count, -1, len(centre)) for part in parts)
    return values, terms, lengths


def _span(places: Array, logs: Array, start: Array) -> tuple[Array, Array]:
    """The last places on either side of the mass. A peak between two places may stand higher than either shows."""
    padded = np.pad(np.maximum(logs, -1e300), ((0, 0), (1, 1), (0, 0)), constant_values=-1e300)
    left, right = logs - padded[:, :-2], logs - padded[:, 2:]
    reach = np.where((left >= 0) & (right >= 0), logs + 2 * np.maximum(left, right), logs)
    is_high = reach >= logs.max(axis=1, keepdims=True) - FADED
    first, last = is_high.argmax(axis=1, keepdims=True), logs.shape[1] - is_high[:, ::-1].argmax(axis=1, keepdims=True)
    edges = np.hstack([start, places, places[:, -1:]])
    return np.take_along_axis(edges, first, 1), np.take_along_axis(edges, last + 1, 1)


def over_counts(
    densities: Densities, given: Given, count: int, groups: int, fineness: int
) -> tuple[Array, Array, Array]:
    """The small counts one by one, and the larger ones at even strides over a window that closes in on their mass."""

    def measure(rows: Array, values: Array) -> Array:
        return _finite(densities(take(given, rows), values[..., None]))

    small = SMALL_COUNTS * fineness
    first = np.r_[np.arange(small), np.geomspace(small, LARGEST_COUNT, small).round()]
    values = np.tile(first[:, None], (count, 1, groups))
    (own, places), (exact, logs) = np.hsplit(values, 2), np.hsplit(measure(np.arange(count), values), 2)
    has_faded = (logs[:, 0] < exact.max(axis=1) - FADED) & (logs[:, 1:] <= logs[:, :-1]).all(axis=1)
    if not (rows := np.flatnonzero(~has_faded.all(axis=1))).size:
        return own, exact, np.ones(own.shape)
    starts, strides = np.full((count, 1, groups), float(small)), np.ones((count, 1, groups))
    (low, high), strides[rows] = _span(places[rows], logs[rows], starts[rows]), LARGEST_COUNT
    # Strides can step over a spike, so the finer rule, which audits this one, takes thousands of counts one by one.
    size = int(min(WINDOW * fineness**3, high.max() - small + 1))
    low = np.where(high - small < size, small, low)
    window, terms = np.zeros((count, size, groups)), np.full((count, size, groups), -np.inf)
    while True:
        # A stride is odd, so that each value is in the middle of the counts that it stands for.
        new = 2 * np.ceil(((high - low + 1) / size - 1) / 2) + 1
        is_closer = new < 0.7 * strides[rows]
        starts[rows], strides[rows] = np.where(is_closer, low, starts[rows]), np.where(is_closer, new, strides[rows])
        if not (rows := rows[is_closer.any(axis=(1, 2))]).size:
            break
        window[rows] = places = starts[rows] + strides[rows] * (np.arange(size)[:, None] + 0.5) - 0.5
        logs = measure(rows, places)
        terms[rows], (low, high) = logs + np.log(strides[rows]), _span(places, logs, starts[rows])
    lengths = np.hstack([np.ones(own.shape), np.broadcast_to(strides, window.shape)])
    return np.hstack([own, window]), np.hstack([exact, terms]), lengths

"""Where a condition changes, to the last digit."""

from collections.abc import Callable

import numpy as np

from pymc_razor.array_types import Array


def _rank(x: Array) -> Array:
    """Integers in the order of the floats, with no gaps."""
    return np.abs(x).view(np.int64) * np.sign(x).astype(np.int64)


def _float(rank: Array) -> Array:
    return np.abs(rank).view(np.float64) * np.sign(rank)


def middle(first: Array, second: Array) -> Array:
    """The float with as many others on each side, between each pair."""
    a, b = _rank(first), _rank(second)
    return _float((a >> 1) + (b >> 1) + (a & b & 1))


def bisect(holds: Callable[[Array], Array], inside: Array, outside: Array) -> tuple[Array, Array]:
    """Neighbouring floats between each pair of points, of which the condition holds at the first only."""
    a, b = np.array(inside, float), np.array(outside, float)
    for _ in range(65):
        found = holds(between := middle(a, b))
        a, b = np.where(found, between, a), np.where(found, b, between)
    return a, b

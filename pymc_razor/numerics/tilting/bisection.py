"""Where a condition changes, to the last digit."""

from collections.abc import Callable

import numpy as np

from pymc_razor.compat import Array


def _rank(x: Array) -> Array:
    """Integers in the order of the floats, with no gaps."""
    return np.abs(x).view(np.int64) * np.sign(x).astype(np.int64)


def _float(rank: Array) -> Array:
    return np.abs(rank).view(np.float64) * np.sign(rank)


def bisect(holds: Callable[[Array], Array], inside: Array, outside: Array) -> tuple[Array, Array]:
    """Neighbouring floats between each pair of points, of which the condition holds at the first only."""
    a, b = _rank(np.array(inside, float)), _rank(np.array(outside, float))
    for _ in range(65):
        middle = (a >> 1) + (b >> 1) + (a & b & 1)
        found = holds(_float(middle))
        a, b = np.where(found, middle, a), np.where(found, b, middle)
    return _float(a), _float(b)

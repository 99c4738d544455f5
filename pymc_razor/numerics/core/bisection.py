"""Bisection for the place where a condition changes, for many brackets at once.

SciPy's root finders need a continuous function, and these conditions are walls and jumps.
"""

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


def bisect(
    holds: Callable[[Array], Array], inside: Array, outside: Array, halvings: int | None = None
) -> tuple[Array, Array]:
    """Narrow each bracket, so that the condition still holds at its first end and fails at its second.

    By default the ends become neighbouring floats, however wide the bracket was. With `halvings`, its length is
    halved so many times. The ends may then be points as rows, if `holds` returns a column.
    """
    a, b = np.array(inside, float), np.array(outside, float)
    for _ in range(halvings or 65):
        found = holds(between := (a + b) / 2 if halvings else middle(a, b))
        a, b = np.where(found, between, a), np.where(found, b, between)
    return a, b

"""The fixed rules and grids from which the adaptive ones are built.

A panel is an interval that one rule covers. An array of panels has a row of (lower, upper) for each.
"""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from scipy import special

from pymc_razor.array_types import Array

_legendre = functools.cache(np.polynomial.legendre.leggauss)


def gauss_legendre(panels: Array, count: int) -> tuple[Array, Array]:
    """The nodes and the weights of Gauss's rule, with a row of `count` for each panel."""
    (nodes, weights), half = _legendre(count), (panels[:, 1:] - panels[:, :1]) / 2
    return panels[:, :1] + half * (1 + nodes), half * weights


def lobatto_nodes(count: int) -> Array:
    """The nodes of Lobatto's rule from -1 to 1. They include both ends, so no wall can hide beside one."""
    return np.r_[-1, special.roots_jacobi(count - 2, 1, 1)[0], 1]


def subdivide(panels: Array, parts: int) -> Array:
    """Cut each panel into equal parts, which come in order."""
    cuts = panels[:, :1] + np.diff(panels) * np.linspace(0, 1, parts + 1)
    return np.stack([cuts[:, :-1], cuts[:, 1:]], axis=-1).reshape(-1, 2)


def sinh_rule(t: Any, step: Any, bend: float = 1.0, ops: ModuleType = np) -> tuple[Any, Any]:
    """The nodes z = bend sinh(t / bend) and their log weights, for values of t that are `step` apart.

    This is the trapezoid rule in t. Its nodes are even within `bend` of zero and ever sparser beyond, so a few
    dozen cover a peak and its tails, and its error on a smooth integrand falls exponentially with 1 / step.
    `ops` is NumPy, or a module with the same functions for symbolic arrays.
    """
    return bend * ops.sinh(t / bend), ops.log(step * ops.cosh(t / bend))


def tensor_grid(lines: Sequence[Any]) -> Array:
    """Every point that takes one coordinate from each line, as rows. The last coordinate changes fastest."""
    return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).reshape(-1, len(lines))


def compositions(total: int, size: int) -> Array:
    """Every row of `size` counts that add up to `total`."""
    rows, left = np.zeros((1, 0), np.min_scalar_type(-total - 1)), np.array([total])
    for _ in range(size - 1):
        owner = np.arange(len(left)).repeat(left + 1)
        counts = np.arange(len(owner)) - np.searchsorted(owner, owner)
        rows, left = np.c_[rows[owner], counts.astype(rows.dtype)], left[owner] - counts
    return np.c_[rows, left.astype(rows.dtype)]

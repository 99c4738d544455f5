"""A costly smooth function of one or two numbers, as polynomials on cells that are fitted when first entered."""

import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from pymc_razor.array_types import Array

NODES = 12
TOLERANCE = 1e-8
# A cell that misses is halved along each axis, this many times at most, or fewer if the function fails in a part of it.
DEPTH, DEPTH_AT_FAILURES = 7, 2
# The first cells have a width of 1 in arsinh(ln|x| / 2), which lies within this of 0 for every double.
REACH = 7
# Beyond this in the same units, where |x| is over 1e64 or under its inverse, only searches go, and nothing is fitted.
FITTED_REACH = 5
_UNFITTED, _UNFIT, _SPLIT, _FITTED = range(4)
_PLACES = chebyshev.chebpts1(NODES)
# From the values at those places to the coefficients of the powers.
_FITTING = np.linalg.inv(np.vander(_PLACES, increasing=True))
# Where in a cell the fit is checked.
_CHECKS = np.array([[-0.97, 0.33], [-0.29, -0.96], [0.04, 0.57], [0.58, -0.31], [0.96, 0.95]])


def _look_up(u: Array, states: Array, links: Array, coefficients: Array, result: Array, waiting: Array) -> None:
    """Fill in the result of each row that ends in a fitted cell. Note the cell and depth of one that awaits its fit."""
    for row in range(len(u)):
        a, b = u[row, 0], u[row, -1]
        if not (0 <= a < 4 * REACH and 0 <= b < 4 * REACH):
            continue
        cell, depth = int(a) * 4 * REACH + int(b), 0
        while states[cell] == _SPLIT:
            a, b, depth = 2 * a, 2 * b, depth + 1
            cell = links[cell] + 2 * (int(a) & 1) + (int(b) & 1)
        waiting[row, 0], waiting[row, 1] = cell if states[cell] == _UNFITTED else -1, depth
        a, b = 2 * (a - int(a)) - 1, 2 * (b - int(b)) - 1
        for output in range(result.shape[1] if states[cell] == _FITTED else 0):
            total, square = 0.0, coefficients[links[cell], output]
            for i in range(NODES):
                inner = 0.0
                for j in range(NODES):
                    inner = inner * b + square[NODES - 1 - i, NODES - 1 - j]
                total = total * a + inner
            result[row, output] = total


@functools.cache
def _compiled_look_up() -> Callable[..., None]:
    import numba

    return numba.njit(_look_up, nogil=True, fastmath={"contract"})


class Table:
    """Interpolates `function`, which takes rows of `inputs` numbers to rows of `outputs`, to about `TOLERANCE`.

    What a cell holds does not depend on the order in which cells are entered, so neither does any result.
    """

    def __init__(self, function: Callable[[Array], Array], inputs: int, outputs: int) -> None:
        self._function, self._inputs, self._outputs, self._lock = function, inputs, outputs, threading.Lock()
        is_near = np.abs(np.arange(4 * REACH) % (2 * REACH) + 0.5 - REACH) < FITTED_REACH
        self._states = np.where(np.outer(is_near, is_near).ravel(), _UNFITTED, _UNFIT)
        self._links = np.zeros(len(self._states), int)
        """For a cell that is split its first child, and for one that is fitted its row of the coefficients."""
        self._coefficients, self._fitted = np.zeros((16, outputs, NODES, NODES)), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._function, self._inputs, self._outputs)

    def _fit(self, cell: int, corner: Array, depth: int) -> None:
        """`corner` counts cells of this depth from the start, on an axis that has the negative numbers last."""
        grid, checks = np.array(list(itertools.product(_PLACES, repeat=self._inputs))), _CHECKS[:, : self._inputs]
        is_negative, u = np.divmod((corner + (np.vstack([grid, checks]) + 1) / 2) / 2**depth, 2 * REACH)
        values = self._function((1 - 2 * is_negative) * np.exp(2 * np.sinh(u - REACH)))
        square = np.broadcast_to(values[: len(grid)].T.reshape(self._outputs, NODES, -1), (self._outputs, NODES, NODES))
        # The large entries of the fitting matrix would magnify the rounding of a constant part.
        coefficients = _FITTING @ (square - square[:, :1, :1]) @ _FITTING.T
        coefficients[:, 0, 0] += square[:, 0, 0]
        first, second = (np.vander(checks[:, axis], NODES, increasing=True) for axis in (0, -1))
        misses = np.abs(np.einsum("ri,oij,rj->ro", first, coefficients, second) - values[len(grid) :])
        if misses.max() < TOLERANCE:
            if self._fitted == len(self._coefficients):
                self._coefficients = np.concatenate([self._coefficients] * 2)
            self._coefficients[self._fitted], self._links[cell], self._states[cell] = (
                coefficients,
                self._fitted,
                _FITTED,
            )
            self._fitted += 1
        elif np.isfinite(values).any() and depth < (DEPTH if np.isfinite(values).all() else DEPTH_AT_FAILURES):
            self._states[cell], self._links[cell] = _SPLIT, len(self._states)
            self._states, self._links = np.r_[self._states, [_UNFITTED] * 4], np.r_[self._links, [0] * 4]
        else:
            self._states[cell] = _UNFIT

    def __call__(self, x: Array) -> Array:
        """The outputs for the rows of `x`. They are NaN wherever no polynomial fits, and the function must be asked."""
        result, waiting = np.full((len(x), self._outputs), np.nan), np.full((len(x), 2), -1)
        with np.errstate(all="ignore"), self._lock:
            u = np.ascontiguousarray(np.arcsinh(np.log(np.abs(x)) / 2) + np.where(x < 0, 3 * REACH, REACH))
            _compiled_look_up()(u, self._states, self._links, self._coefficients, result, waiting)
            rows = np.flatnonzero(waiting[:, 0] >= 0)
            for row in rows[np.unique(waiting[rows, 0], return_index=True)[1]]:
                self._fit(waiting[row, 0], np.floor(u[row] * 2 ** waiting[row, 1]), waiting[row, 1])
        if rows.size:
            result[rows] = self(x[rows])
        return result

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
# A smooth function's miss falls a thousandfold when its cell is halved. One that falls by less than the first factor
# is the function's own noise, and is put up with below the second.
LEAST_GAIN, LARGEST_NOISE = 4.0, 1e-4
# A cell that misses is halved along each axis, this many times at most, or fewer if the function fails in a part of it.
DEPTH, DEPTH_AT_FAILURES = 7, 2
# The edges of the first cells, in ln|x|. Only searches go beyond them, and nothing is fitted there.
EDGES = np.r_[-(2.0 ** np.arange(7, 0, -1)), 0, 2.0 ** np.arange(1, 8)]
CELLS = len(EDGES) - 1
_UNFITTED, _UNFIT, _SPLIT, _FITTED = range(4)
_PLACES = chebyshev.chebpts1(NODES)
# From the values at those places to the coefficients of the powers.
_FITTING = np.linalg.inv(np.vander(_PLACES, increasing=True))
# Where in a cell the fit is checked.
_CHECKS = np.array([[-0.97, 0.33], [-0.29, -0.96], [0.04, 0.57], [0.58, -0.31], [0.96, 0.95]])


def _look_up(x: Array, logs: Array, states: Array, links: Array, coefficients: Array, result: Array) -> Array:
    """Fill in each row of `result`, with NaN unless its cell is fitted. Returns the rows whose cells await their fits.

    `logs` holds ln|x|. Each of the returned rows holds its number, its cell, and that cell's depth and corner.
    """

    def place(value: float, log: float) -> float:
        """In first cells from the start, on an axis that has the negative numbers last. NaN beyond the edges."""
        size, low, width, cells = abs(log), 0.0, 2.0, 0.0
        while size >= low + width and cells < CELLS // 2:
            low, width, cells = low + width, low + width, cells + 1
        cells = CELLS // 2 + np.copysign(cells + (size - low) / width, log)
        return cells + CELLS * (value < 0) if size < EDGES[-1] - 1e-9 else np.nan

    waiting, count, second = np.empty((len(x), 5), np.int64), 0, 0.0
    # Rows often share their second number, and so the polynomial in the first that is left of a cell.
    seconds, lines = np.full(len(coefficients), np.nan), np.empty(coefficients.shape[:3])
    for row in range(len(x)):
        for output in range(result.shape[1]):
            result[row, output] = np.nan
        if x.shape[1] == 2 and (row == 0 or x[row, 1] != x[row - 1, 1]):
            second = place(x[row, 1], logs[row, 1])
        a, b = place(x[row, 0], logs[row, 0]), second
        if np.isnan(a + b):
            continue
        cell, depth = int(a) * 2 * CELLS + int(b), 0
        while states[cell] == _SPLIT:
            a, b, depth = 2 * a, 2 * b, depth + 1
            cell = links[cell] + 2 * (int(a) & 1) + (int(b) & 1)
        if states[cell] == _UNFITTED:
            waiting[count], count = (row, cell, depth, int(a), int(b)), count + 1
        if states[cell] != _FITTED:
            continue
        a, b, link = 2 * (a - int(a)) - 1, 2 * (b - int(b)) - 1, links[cell]
        is_new, seconds[link] = seconds[link] != b, b
        for output in range(result.shape[1]):
            for i in range(NODES if is_new else 0):
                total = 0.0
                for j in range(NODES):
                    total = total * b + coefficients[link, output, i, NODES - 1 - j]
                lines[link, output, i] = total
            even = odd = 0.0
            for i in range(NODES - 2, -1, -2):
                even, odd = even * (a * a) + lines[link, output, i], odd * (a * a) + lines[link, output, i + 1]
            result[row, output] = even + a * odd
    return waiting[:count]


@functools.cache
def _compiled_look_up() -> Callable[..., Array]:
    import numba

    return numba.njit(_look_up, cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


class Table:
    """Interpolates `function`, which takes rows of `inputs` numbers to rows of `outputs`, to about `TOLERANCE`.

    What a cell holds does not depend on the order in which cells are entered, so neither does any result.
    """

    def __init__(self, function: Callable[[Array], Array], inputs: int, outputs: int) -> None:
        self._function, self._inputs, self._outputs, self._lock = function, inputs, outputs, threading.Lock()
        self._states, self._misses = np.full((2 * CELLS) ** 2, _UNFITTED), np.full((2 * CELLS) ** 2, np.inf)
        """The miss of a cell is that of the one from which it was split."""
        self._links = np.zeros(len(self._states), int)
        """For a cell that is split its first child, and for one that is fitted its row of the coefficients."""
        self._coefficients, self._fitted = np.zeros((16, outputs, NODES, NODES)), 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._function, self._inputs, self._outputs)

    def _fit(self, cell: int, corner: Array, depth: int) -> None:
        """`corner` counts cells of this depth from the start, on an axis that has the negative numbers last."""
        grid, checks = np.array(list(itertools.product(_PLACES, repeat=self._inputs))), _CHECKS[:, : self._inputs]
        is_negative, u = np.divmod((corner + (np.vstack([grid, checks]) + 1) / 2) / 2**depth, CELLS)
        values = self._function((1 - 2 * is_negative) * np.exp(np.interp(u, np.arange(CELLS + 1), EDGES)))
        square = np.broadcast_to(values[: len(grid)].T.reshape(self._outputs, NODES, -1), (self._outputs, NODES, NODES))
        # The large entries of the fitting matrix would magnify the rounding of a constant part.
        coefficients = _FITTING @ (square - square[:, :1, :1]) @ _FITTING.T
        coefficients[:, 0, 0] += square[:, 0, 0]
        first, second = (np.vander(checks[:, axis], NODES, increasing=True) for axis in (0, -1))
        miss = np.abs(np.einsum("ri,oij,rj->ro", first, coefficients, second) - values[len(grid) :]).max()
        if miss < TOLERANCE or self._misses[cell] / LEAST_GAIN < miss < LARGEST_NOISE:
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
            self._misses = np.r_[self._misses, [miss] * 4]
        else:
            self._states[cell] = _UNFIT

    def __call__(self, x: Array) -> Array:
        """The outputs for the rows of `x`. They are NaN wherever no polynomial fits, and the function must be asked."""
        x, result = np.ascontiguousarray(x, float), np.empty((len(x), self._outputs))
        with np.errstate(all="ignore"), self._lock:
            cells = self._states, self._links, self._coefficients
            waiting = _compiled_look_up()(x, np.log(np.abs(x)), *cells, result)
            for _, cell, depth, *corner in waiting[np.unique(waiting[:, 1], return_index=True)[1]]:
                self._fit(cell, np.array(corner[: self._inputs]), depth)
        if len(waiting):
            result[waiting[:, 0]] = self(x[waiting[:, 0]])
        return result

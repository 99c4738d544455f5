"""Sums of squares that cost the same however many rows of data there are.

Residuals that are linear in a few numbers are c M, for a short row c and a constant matrix M. With
M' = Q R their length is that of c R'. The coefficients are measured from their least-squares values, so that
data far from zero lose no digits to cancellation.
"""

from typing import TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.instructions import Slot, constant
from pymc_razor.compiler.numpy_backend import KERNELS, spread, with_batch_axis
from pymc_razor.compiler.tape import Tape

# Fewer rows cost no more than their compressed form, and more coefficients make the factorisation slow.
FEWEST_ROWS = 32
MOST_COEFFICIENTS = 256
# Numbers in M: 320 MB.
LARGEST_MATRIX = 4 * 10**7
# How far back through the instructions a residual is followed.
DEPTH = 40
_LINEAR_IN_FIRST = ("Neg", "TrueDiv", "Reshape", "Transpose", "Broadcast", "Take")

Terms: TypeAlias = dict[Slot, Array]
"""From coefficients to the arrays that their entries multiply, stacked along the first axis."""


class _NotLinear(Exception):
    """The slot is not a linear function of few enough numbers."""


class _Reader:
    """Writes slots as sums of coefficients times constant arrays."""

    def __init__(self, tape: Tape, size: int) -> None:
        self.tape, self.one = tape, constant(1.0)
        self.most = min(size // 2, MOST_COEFFICIENTS, LARGEST_MATRIX // size)
        self.known: dict[Slot, Terms] = {}

    def terms(self, x: Slot, depth: int = DEPTH) -> Terms:
        if x not in self.known:
            self.known[x] = self._read(x, depth)
            if sum(map(len, self.known[x].values())) > self.most:
                raise _NotLinear
        return self.known[x]

    def _read(self, x: Slot, depth: int) -> Terms:
        shape, size = x.shape, x.size
        if not x.varies:
            return {self.one: x.example[None].astype(float)}
        if size == 0:
            return {}
        if size < self.most:
            return {x: np.eye(size).reshape(size, *shape)}
        origin = self.tape.origins.get(x)
        if origin is None or len(origin.outputs) > 1 or x.dtype.kind != "f" or not depth:
            raise _NotLinear
        op, inputs = origin.op, origin.inputs
        if op in ("Add", "Sub"):
            total: Terms = {}
            for i, read in enumerate(inputs):
                sign = -1 if op == "Sub" and i else 1
                for coefficient, basis in self.terms(read, depth - 1).items():
                    total[coefficient] = total.get(coefficient, 0) + sign * spread(basis, shape)
            return total
        # Single numbers that multiply or divide everything go into the coefficients.
        may_scale = {"Mul": range(len(inputs)), "TrueDiv": [1]}.get(op, ())
        varying = [i for i, read in enumerate(inputs) if read.varies]
        scales = [i for i in varying if i in may_scale and inputs[i].size == 1]
        inner = [i for i in varying if i not in scales] or [i for i in range(len(inputs)) if i not in scales][:1]
        is_linear = op in ("Mul", "Dot") or (inner == [0] and op in _LINEAR_IN_FIRST)
        if len(inner) > 1 or not is_linear or (op == "Take" and len(inputs) > 1):
            raise _NotLinear
        arrays = [np.ones((1, *r.shape)) if r.varies else with_batch_axis(r.example) for r in inputs]
        result, function = {}, KERNELS[op](inputs, *origin.attributes)
        for coefficient, basis in self.terms(inputs[inner[0]], depth - 1).items():
            arrays[inner[0]] = basis
            for i in scales:
                scale = self.tape.reshape(inputs[i], (1,) * len(coefficient.shape))
                coefficient = self.tape.apply(op, coefficient, scale)
            result[coefficient] = spread(function(*arrays), shape)
        return result


def _scale_outside(tape: Tape, x: Slot) -> Slot | None:
    """For `x` that is a single number times the rest, which alone is compressed."""
    inputs = tape.made_by(x, "Mul", "TrueDiv")
    large = [i for i, read in enumerate(inputs) if read.size > 1]
    if len(large) != 1 or (large != [0] and tape.made_by(x, "TrueDiv")) or not inputs[large[0]].varies:
        return None
    short = compress(tape, inputs[large[0]])
    return short and tape.repeat(tape.origins[x], [short if i in large else slot for i, slot in enumerate(inputs)])


def _centre(tape: Tape, terms: Terms, one: Slot) -> Terms:
    """The same sum, with its constant term made as small as it can be."""
    others = {coefficient: arrays for coefficient, arrays in terms.items() if coefficient is not one}
    if one not in terms or not others:
        return terms
    matrix = np.concatenate([arrays.reshape(len(arrays), -1) for arrays in others.values()])
    lengths = np.linalg.norm(matrix, axis=1) + 1e-300
    gram = (matrix @ matrix.T) / lengths / lengths[:, None]
    best = np.linalg.pinv(gram, rtol=1e-12, hermitian=True) @ (matrix @ -terms[one].ravel() / lengths) / lengths
    result = {one: terms[one] + (best @ matrix).reshape(terms[one].shape)}
    for coefficient, arrays in others.items():
        origin, best = constant(best[: len(arrays)].reshape(coefficient.shape)), best[len(arrays) :]
        result[tape.apply("Sub", coefficient, origin)] = arrays
    return result


def compress(tape: Tape, x: Slot) -> Slot | None:
    """A much shorter vector with the same sum of squares as `x`, if `x` is linear in a few numbers."""
    if x.size < FEWEST_ROWS or x.dtype.kind != "f":
        return None
    if short := _scale_outside(tape, x):
        return short
    reader = _Reader(tape, x.size)
    try:
        terms = reader.terms(x)
    except _NotLinear:
        return None
    if not all(np.all(np.abs(arrays) < 1e150) for arrays in terms.values()):
        return None
    terms = _centre(tape, terms, reader.one)
    matrix = np.concatenate([arrays.reshape(len(arrays), -1) for arrays in terms.values()])
    factor, shape = np.linalg.qr(matrix.T, mode="r").T, (1,) * (x.example.ndim - 1) + (len(matrix),)
    blocks = np.split(factor, np.cumsum([len(arrays) for arrays in terms.values()])[:-1])
    return tape.emit("Linear", (blocks, shape), list(terms))[0]

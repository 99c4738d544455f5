"""Sums of squares that cost the same however many rows of data there are.

Residuals that are linear in a few numbers are c M, for a short row c and a constant matrix M. With
M' = Q R their length is that of c R'. The coefficients are measured from their least-squares values, so that
data far from zero lose no digits to cancellation.
"""

from typing import TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compat import MOVES
from pymc_razor.compiler.rules.rule import Slot, spread
from pymc_razor.compiler.tape import Tape, constant, with_batch_axis

FEWEST_ROWS = 32
MOST_COEFFICIENTS = 256
# Numbers in M: 320 MB.
LARGEST_MATRIX = 4 * 10**7
DEPTH = 40

Terms: TypeAlias = dict[Slot, Array]
"""From coefficients to the arrays that their entries multiply, stacked along the first axis."""


class _NotLinear(Exception):
    pass


class _Reader:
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
        shape, size = x.example.shape, x.example.size
        if not x.varies:
            return {self.one: x.example[None].astype(float)}
        if size == 0:
            return {}
        if size < self.most:
            return {x: np.eye(size).reshape(size, *shape)}
        origin = self.tape.origins.get(x)
        if origin is None or len(origin.writes) > 1 or x.example.dtype.kind != "f" or not depth:
            raise _NotLinear
        kind, reads = origin.kind, origin.reads
        if kind in ("Add", "Sub"):
            total: Terms = {}
            for i, read in enumerate(reads):
                sign = -1 if kind == "Sub" and i else 1
                for coefficient, basis in self.terms(read, depth - 1).items():
                    total[coefficient] = total.get(coefficient, 0) + sign * spread(basis, shape)
            return total
        # Single numbers that multiply or divide everything go into the coefficients.
        may_scale = {"Mul": range(len(reads)), "TrueDiv": [1]}.get(kind, ())
        varying = [i for i, read in enumerate(reads) if read.varies]
        scales = [i for i in varying if i in may_scale and reads[i].example.size == 1]
        inner = [i for i in varying if i not in scales] or [i for i in range(len(reads)) if i not in scales][:1]
        is_linear = kind in ("Mul", "Dot") or (inner == [0] and kind in ("Neg", "TrueDiv", "Reshape", *MOVES))
        if len(inner) > 1 or not is_linear or (kind in ("Join", "MakeVector") and len(reads) > 1):
            raise _NotLinear
        arrays = [np.ones((1, *r.example.shape)) if r.varies else with_batch_axis(r.example) for r in reads]
        result = {}
        for coefficient, basis in self.terms(reads[inner[0]], depth - 1).items():
            arrays[inner[0]] = basis
            for i in scales:
                coefficient = self._scaled(coefficient, kind, reads[i])
            result[coefficient] = spread(origin.step(*arrays), shape)
        return result

    def _scaled(self, coefficient: Slot, kind: str, scale: Slot) -> Slot:
        shape = (1,) * coefficient.example.ndim
        (scale,) = self.tape.record("Reshape", lambda a: a.reshape(len(a), *shape), [scale], key=("Reshape", shape))
        return self.tape.record(kind, np.multiply if kind == "Mul" else np.divide, [coefficient, scale])[0]


def _scale_outside(tape: Tape, x: Slot) -> Slot | None:
    """For `x` that is a single number times the rest, which alone is compressed."""
    reads = tape.made_by(x, "Mul", "TrueDiv")
    large = [i for i, read in enumerate(reads) if read.example.size > 1]
    if len(large) != 1 or (large != [0] and tape.made_by(x, "TrueDiv")) or not reads[large[0]].varies:
        return None
    short, origin = compressed(tape, reads[large[0]]), tape.origins[x]
    inputs = [short if i in large else read for i, read in enumerate(reads)]
    return short and tape.record(origin.kind, origin.step, inputs)[0]  # type: ignore[arg-type]


def _centred(tape: Tape, terms: Terms, one: Slot) -> Terms:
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
        origin, best = constant(best[: len(arrays)].reshape(coefficient.example.shape)), best[len(arrays) :]
        result[tape.record("Sub", np.subtract, [coefficient, origin])[0]] = arrays
    return result


def compressed(tape: Tape, x: Slot) -> Slot | None:
    """A much shorter vector with the same sum of squares as `x`, if `x` is linear in a few numbers."""
    if x.example.size < FEWEST_ROWS or x.example.dtype.kind != "f":
        return None
    if short := _scale_outside(tape, x):
        return short
    reader = _Reader(tape, x.example.size)
    try:
        terms = reader.terms(x)
    except _NotLinear:
        return None
    if not all(np.all(np.abs(arrays) < 1e150) for arrays in terms.values()):
        return None
    terms = _centred(tape, terms, reader.one)
    matrix = np.concatenate([arrays.reshape(len(arrays), -1) for arrays in terms.values()])
    factor, shape = np.linalg.qr(matrix.T, mode="r").T, (1,) * (x.example.ndim - 1) + (len(matrix),)
    blocks = np.split(factor, np.cumsum([len(arrays) for arrays in terms.values()])[:-1])

    def step(*coefficients: Array) -> Array:
        parts = (c.reshape(len(c), -1) @ block for c, block in zip(coefficients, blocks, strict=True))
        return sum(parts, start=np.zeros(())).reshape(-1, *shape)

    return tape.record("Linear", step, list(terms))[0]

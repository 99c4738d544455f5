"""Arithmetic on slots that keeps work off the large arrays.

A slot may stand for a larger array to which it broadcasts. Slots that are combined have the same
number of axes, or are constants with none.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.passes.squares import compressed
from pymc_razor.compiler.rules.elementwise import reduction
from pymc_razor.compiler.rules.rule import Slot, spread
from pymc_razor.compiler.tape import Tape, constant

# How far back through the steps a sum is moved.
DEPTH = 12
_UFUNCS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "TrueDiv": np.divide}


def apply(tape: Tape, kind: str, a: Slot, b: Slot) -> Slot:
    return tape.record(kind, functools.partial(_UFUNCS[kind], dtype=float), [a, b], key=kind)[0]


def is_number(slot: Slot, value: float) -> bool:
    return not slot.varies and slot.example.size == 1 and slot.example.item() == value


def _factors(tape: Tape, x: Slot) -> tuple[Slot | None, Slot | None]:
    """A factor that is one number at each point, and the rest."""
    if x.example.size == 1:
        return x, None
    reads = tape.made_by(x, "Mul")
    return (reads[0], reads[1]) if len(reads) == 2 and reads[0].example.size == 1 else (None, x)


def times(tape: Tape, a: Slot, b: Slot) -> Slot:
    """The product, with its single numbers gathered in front."""

    def product(x: Slot | None, y: Slot | None) -> Slot | None:
        if x is None or y is None:
            return x or y
        return y if is_number(x, 1) else x if is_number(y, 1) else apply(tape, "Mul", x, y)

    (small_a, large_a), (small_b, large_b) = _factors(tape, a), _factors(tape, b)
    result = product(product(small_a, small_b), product(large_a, large_b))
    assert result is not None
    return result


def reshaped(tape: Tape, x: Slot, shape: tuple[int, ...]) -> Slot:
    if x.example.shape == shape:
        return x
    return tape.record("Reshape", lambda a: a.reshape(len(a), *shape), [x], key=("Reshape", shape))[0]


def filled(tape: Tape, x: Slot, shape: tuple[int, ...]) -> Slot:
    """The whole array that a slot stands for."""
    if x.example.shape == shape:
        return x
    return tape.record("Alloc", lambda a: spread(a, shape), [x], key=("Alloc", shape))[0]


def padded(x: Slot, ndim: int) -> tuple[int, ...]:
    return (1,) * (ndim - x.example.ndim) + x.example.shape


def summed(tape: Tape, x: Slot, whole: tuple[int, ...], axes: Sequence[int], depth: int = DEPTH) -> Slot:
    """The sum over some axes, which are kept, of `x` broadcast to the shape `whole`."""
    shape = padded(x, len(whole))
    copies = math.prod(whole[axis] for axis in axes if shape[axis] == 1)
    if long := tuple(axis for axis in axes if shape[axis] != 1):
        key = ("summed", x, long)
        if key not in tape.memory:
            moved = _moved_sum(tape, x, long, depth) if depth and x.example.size else None
            step = reduction(np.add, shape, long, np.dtype(float), keep=True)
            tape.memory[key] = moved or tape.record("Total", step, [x])[0]
        x = tape.memory[key]
    return times(tape, constant(float(copies)), x) if copies else constant(0.0)


def _moved_sum(tape: Tape, x: Slot, axes: tuple[int, ...], depth: int) -> Slot | None:
    """The sum with what is constant along its axes taken outside, if there is any such part."""
    origin, shape = tape.origins.get(x), x.example.shape
    if origin is None or x.example.dtype.kind != "f":
        return None
    kind, reads = origin.kind, origin.reads

    def inner(part: Slot) -> Slot:
        return summed(tape, part, shape, axes, depth - 1)

    def is_level(part: Slot) -> bool:
        return all(padded(part, len(shape))[axis] == 1 for axis in axes)

    if kind == "Neg":
        return times(tape, constant(-1.0), inner(reads[0]))
    if kind == "Sqr":
        return _inner_product(tape, reads[0], reads[0], axes)
    if kind == "Check":
        return tape.record(kind, origin.step, [inner(reads[0]), *reads[1:]])[0]
    if kind == "Switch" and is_level(reads[0]):
        return tape.record(kind, np.where, [reads[0], *map(inner, reads[1:])])[0]
    if kind not in _UFUNCS:
        return None
    level, others = [r for r in reads if is_level(r)], [r for r in reads if not is_level(r)]
    if kind == "TrueDiv":
        return apply(tape, kind, inner(reads[0]), reads[1]) if is_level(reads[1]) else None
    if kind == "Sub":
        return apply(tape, kind, *map(inner, reads)) if level else None
    # Terms that vary along the axes are still added first: their separate sums could be far larger than the total.
    combine = functools.partial(apply, tape, kind)
    if level:
        return functools.reduce(
            combine, [*(level if kind == "Mul" else map(inner, level)), inner(functools.reduce(combine, others))]
        )
    return _inner_product(tape, functools.reduce(combine, others[1:]), others[0], axes) if kind == "Mul" else None


def _inner_product(tape: Tape, a: Slot, b: Slot, axes: tuple[int, ...]) -> Slot | None:
    """The sum of a product over all its entries, without forming it."""
    shape = a.example.shape
    if b.example.shape != shape or math.prod(shape[axis] for axis in axes) != a.example.size:
        return None
    if a is b and (short := compressed(tape, a)):
        a = b = short

    def step(x: Array, y: Array) -> Array:
        products = np.vecdot(x.reshape(len(x), -1), y.reshape(len(y), -1), dtype=float)
        return products.reshape(-1, *(1,) * len(shape))

    return tape.record("Inner", step, [a, b])[0]

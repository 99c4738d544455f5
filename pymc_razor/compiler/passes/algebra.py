"""Products and sums of slots, arranged so that as little work as possible is done on large arrays.

A slot may stand for a larger array to which it broadcasts. Slots that are combined have the same
number of axes, or are constants with none.
"""

import functools
import math
from collections.abc import Sequence

from pymc_razor.compiler.instructions import Slot, constant
from pymc_razor.compiler.passes.squares import compress
from pymc_razor.compiler.tape import FLOAT, Tape

# How far back through the instructions a sum is moved.
DEPTH = 12


def is_number(slot: Slot, value: float) -> bool:
    return not slot.varies and slot.size == 1 and slot.example.item() == value


def padded_shape(x: Slot, ndim: int) -> tuple[int, ...]:
    return (1,) * (ndim - len(x.shape)) + x.shape


def _factors(tape: Tape, x: Slot) -> tuple[Slot | None, Slot | None]:
    """A factor that is one number at each point, and the rest."""
    if x.size == 1:
        return x, None
    inputs = tape.made_by(x, "Mul")
    return (inputs[0], inputs[1]) if len(inputs) == 2 and inputs[0].size == 1 else (None, x)


def multiply(tape: Tape, a: Slot, b: Slot) -> Slot:
    """The product, with its single numbers gathered in front."""

    def product(x: Slot | None, y: Slot | None) -> Slot | None:
        if x is None or y is None:
            return x or y
        return y if is_number(x, 1) else x if is_number(y, 1) else tape.apply("Mul", x, y)

    (small_a, large_a), (small_b, large_b) = _factors(tape, a), _factors(tape, b)
    result = product(product(small_a, small_b), product(large_a, large_b))
    assert result is not None
    return result


def sum_over(tape: Tape, x: Slot, whole: tuple[int, ...], axes: Sequence[int], depth: int = DEPTH) -> Slot:
    """The sum over some axes, which are kept, of `x` broadcast to the shape `whole`."""
    shape = padded_shape(x, len(whole))
    copies = math.prod(whole[axis] for axis in axes if shape[axis] == 1)
    if long := tuple(axis for axis in axes if shape[axis] != 1):
        key = ("sum_over", x, long)
        if key not in tape.memory:
            moved = _move_sum(tape, x, long, depth) if depth and x.size else None
            tape.memory[key] = moved or tape.emit("Sum", (long, FLOAT, True), [x])[0]
        x = tape.memory[key]
    return multiply(tape, constant(float(copies)), x) if copies else constant(0.0)


def _move_sum(tape: Tape, x: Slot, axes: tuple[int, ...], depth: int) -> Slot | None:
    """The sum with what is constant along its axes taken outside, if there is any such part."""
    origin = tape.origins.get(x)
    if origin is None or x.dtype.kind != "f":
        return None
    op, inputs = origin.op, origin.inputs

    def inner(part: Slot) -> Slot:
        return sum_over(tape, part, x.shape, axes, depth - 1)

    def is_level(part: Slot) -> bool:
        return all(padded_shape(part, len(x.shape))[axis] == 1 for axis in axes)

    if op == "Neg":
        return multiply(tape, constant(-1.0), inner(inputs[0]))
    if op == "Sqr":
        return _inner_product(tape, inputs[0], inputs[0], axes)
    if op == "Check":
        return tape.repeat(origin, [inner(inputs[0]), *inputs[1:]])
    if op == "Switch" and is_level(inputs[0]):
        return tape.apply(op, inputs[0], *map(inner, inputs[1:]))
    if op == "TrueDiv" and is_level(inputs[1]):
        return tape.apply(op, inner(inputs[0]), inputs[1])
    if op not in ("Add", "Sub", "Mul"):
        return None
    level, others = [r for r in inputs if is_level(r)], [r for r in inputs if not is_level(r)]
    if op == "Sub":
        return tape.apply(op, *map(inner, inputs)) if level else None
    # Terms that vary along the axes are still added first: their separate sums could be far larger than the total.
    combine = functools.partial(tape.apply, op)
    if level:
        return functools.reduce(
            combine, [*(level if op == "Mul" else map(inner, level)), inner(functools.reduce(combine, others))]
        )
    return _inner_product(tape, functools.reduce(combine, others[1:]), others[0], axes) if op == "Mul" else None


def _inner_product(tape: Tape, a: Slot, b: Slot, axes: tuple[int, ...]) -> Slot | None:
    """The sum of a product over all its entries, without forming it."""
    if b.shape != a.shape or math.prod(a.shape[axis] for axis in axes) != a.size:
        return None
    if a is b and (short := compress(tape, a)):
        a = b = short
    return tape.emit("Inner", (), [a, b])[0]

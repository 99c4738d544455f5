"""Cheaper ways to the values of some instructions, which the shapes and the constants reveal."""

import numpy as np

from pymc_razor.compiler.instructions import Instruction, Slot, constant
from pymc_razor.compiler.passes.algebra import is_number, sum_over
from pymc_razor.compiler.tape import Tape

_UNARY = ("Neg", "Softplus", "Log", "Exp", "Sigmoid")
# The second operands that change nothing, as in a standard normal's (x - 0) / 1.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "TrueDiv": 1}


def _negative_of(tape: Tape, x: Slot) -> Slot | None:
    """The slot that was negated to make `x`, if there is one."""
    inputs = tape.made_by(x, "Mul")
    if len(inputs) == 2 and is_number(inputs[0], -1):
        return inputs[1]
    return next(iter(tape.made_by(x, "Neg")), None)


def _choose_first(tape: Tape, mask: Slot, a: Slot, b: Slot) -> Slot | None:
    """With a constant mask, as in a Bernoulli likelihood, choose between the arguments and compute one branch only."""
    first, second = tape.origins.get(a), tape.origins.get(b)
    if not mask.shape == a.shape == b.shape:
        return None
    if _negative_of(tape, a) is b or _negative_of(tape, b) is a:
        return tape.apply("Mul", constant(np.where(mask.example, 1.0, -1.0)), a)
    if (x := _negative_of(tape, a)) and (y := _negative_of(tape, b)):
        inside = _choose_first(tape, mask, x, y)
        return inside and tape.apply("Mul", constant(-1.0), inside)
    if first and second and first.op == second.op and first.op in _UNARY:
        inside = _choose_first(tape, mask, first.inputs[0], second.inputs[0])
        return inside and tape.repeat(first, [inside])
    return None


def _is_always_below(tape: Tape, low: Slot, high: Slot) -> bool:
    """Whether ``low <= high`` is one of PyMC's checks on a probability or a rate that cannot fail."""
    return bool(
        (is_number(low, 0) and tape.made_by(high, "Sigmoid", "Exp"))
        or (is_number(high, 1) and tape.made_by(low, "Sigmoid"))
    )


def shortcut(tape: Tape, instruction: Instruction) -> Slot | None:
    """A slot that has the value of the instruction's output and costs less, if one is known."""
    op, inputs, output = instruction.op, instruction.inputs, instruction.outputs[0]
    if op in _NEUTRAL and len(inputs) == 2 and is_number(inputs[1], _NEUTRAL[op]):
        return inputs[0] if (inputs[0].shape, inputs[0].dtype) == (output.shape, output.dtype) else None
    if op == "Sum" and output.dtype.kind == "f" and not output.shape:
        return tape.reshape(sum_over(tape, inputs[0], inputs[0].shape, range(len(inputs[0].shape))), ())
    if op == "Switch" and output.dtype.kind == "f" and not inputs[0].varies:
        return _choose_first(tape, *inputs)
    if op == "Pow" and output.dtype.kind == inputs[0].dtype.kind == "f" and is_number(inputs[1], 2):
        return tape.apply("Sqr", inputs[0])
    if op in ("GE", "LE") and _is_always_below(tape, *(inputs if op == "LE" else inputs[::-1])):
        return tape.broadcast(constant(np.True_), output.shape)
    if op == "AND" and all(slot.dtype == bool for slot in inputs):
        open_ = [slot for slot in inputs if slot.varies or not slot.example.all()]
        return open_[0] if len(open_) == 1 and open_[0].shape == output.shape else None
    return None

"""Cheaper ways to the values of some nodes, which the shapes and the constants reveal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_razor.compiler.passes.algebra import apply, filled, is_number, reshaped, summed
from pymc_razor.compiler.rules.rule import Slot
from pymc_razor.compiler.tape import Tape, constant

_UNARY = ("Neg", "Softplus", "Log", "Exp", "Sigmoid")


def _shape(reads: Sequence[Slot]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(slot.example.shape for slot in reads))


def _negated(tape: Tape, x: Slot) -> Slot | None:
    reads = tape.made_by(x, "Mul")
    if len(reads) == 2 and is_number(reads[0], -1):
        return reads[1]
    return next(iter(tape.made_by(x, "Neg")), None)


def _chosen(tape: Tape, mask: Slot, a: Slot, b: Slot) -> Slot | None:
    """With a constant mask, as in a Bernoulli likelihood, choose first and compute one branch only."""
    first, second = tape.origins.get(a), tape.origins.get(b)
    if not mask.example.shape == a.example.shape == b.example.shape:
        return None
    if _negated(tape, a) is b or _negated(tape, b) is a:
        return apply(tape, "Mul", constant(np.where(mask.example, 1.0, -1.0)), a)
    if (x := _negated(tape, a)) and (y := _negated(tape, b)):
        inside = _chosen(tape, mask, x, y)
        return inside and apply(tape, "Mul", constant(-1.0), inside)
    if first and second and first.kind == second.kind and first.kind in _UNARY:
        inside = _chosen(tape, mask, first.reads[0], second.reads[0])
        return inside and tape.record(first.kind, first.step, [inside], first.node)[0]
    return None


def _always_holds(tape: Tape, kind: str, x: Slot, y: Slot) -> bool:
    """Whether a comparison is one of PyMC's checks on a probability or a rate that cannot fail."""
    low, high = (y, x) if kind == "GE" else (x, y)
    return bool(
        (is_number(low, 0) and tape.made_by(high, "Sigmoid", "Exp"))
        or (is_number(high, 1) and tape.made_by(low, "Sigmoid"))
    )


def shortcut(tape: Tape, kind: str, node: Any, reads: Sequence[Slot]) -> Slot | None:
    is_float = node.outputs[0].type.dtype.startswith("float")
    if kind == "Sum" and is_float and node.outputs[0].type.ndim == 0:
        whole = reads[0].example.shape
        return reshaped(tape, summed(tape, reads[0], whole, range(len(whole))), ())
    if kind == "Switch" and is_float and not reads[0].varies:
        return _chosen(tape, *reads)
    if kind == "Pow" and is_float and is_number(reads[1], 2) and reads[0].example.dtype.kind == "f":
        return tape.record("Sqr", np.square, reads[:1], key="Sqr")[0]
    if kind in ("GE", "LE") and _always_holds(tape, kind, *reads):
        return filled(tape, constant(np.True_), _shape(reads))
    if kind == "AND" and all(slot.example.dtype == bool for slot in reads):
        open_ = [slot for slot in reads if slot.varies or not slot.example.all()]
        return open_[0] if len(open_) == 1 and open_[0].example.shape == _shape(reads) else None
    return None

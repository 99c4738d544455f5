"""Reverse-mode differentiation, which adds the instructions for a gradient to a tape.

An *adjoint* of a slot is the derivative of the final scalar in that slot. Adjoints are carried from the last
instruction to the first. PyTensor takes longer to differentiate a small model's graph than we take to integrate it,
so the common instructions have a derivative in `DERIVATIVES`, and PyTensor is asked only about single nodes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant

from pymc_razor.compiler.instructions import Instruction, Slot, constant
from pymc_razor.compiler.passes.algebra import multiply, padded_shape, sum_over
from pymc_razor.compiler.tracing import Tracer

DERIVATIVES: dict[str, Callable[..., Slot]] = {}
ZERO = constant(0.0)


def derivative(*ops: str) -> Callable[[Callable[..., Slot]], Callable[..., Slot]]:
    """Register ``pull(backward, instruction, i, *adjoints)`` for the instructions with these names.

    It is given the adjoint of each output, and returns what they add to the adjoint of input `i`. An adjoint may be
    smaller than its slot, and then stands for its broadcast to the slot's shape.
    """

    def register(pull: Callable[..., Slot]) -> Callable[..., Slot]:
        DERIVATIVES.update(dict.fromkeys(ops, pull))
        return pull

    return register


@dataclass(frozen=True)
class Backward:
    """The tape on which a gradient is being written, and the arithmetic that derivatives share."""

    tape: Tracer
    careful: bool

    def multiply(self, a: Slot, b: Slot) -> Slot:
        return self.tape.emit("MulOrZero", (), [a, b])[0] if self.careful else multiply(self.tape, a, b)

    def unbroadcast(self, adjoint: Slot, whole: tuple[int, ...], x: Slot) -> Slot:
        """The adjoint of `x`, from that of `x` broadcast to the shape `whole`."""
        shape = padded_shape(x, len(whole))
        total = sum_over(self.tape, adjoint, whole, [axis for axis, n in enumerate(whole) if shape[axis] != n])
        return self.tape.reshape(total, total.shape[max(len(total.shape) - len(x.shape), 0) :])


def _ask_pytensor(tape: Tracer, step: Instruction, wanted: list[int], adjoints: Mapping[int, Slot]) -> dict[int, Slot]:
    """What the adjoints of some outputs add to those of the `wanted` inputs, by the Op's own gradient."""
    if step.node is None:
        raise NotImplementedError(f"The instruction {step.op} has no derivative.")
    inputs = [v if isinstance(v, Constant) else v.type() for v in step.node.inputs]
    outputs = Apply(step.node.op, inputs, [v.type() for v in step.node.outputs]).outputs
    known = {outputs[j]: outputs[j].type() for j in adjoints}
    wanted = [i for i in wanted if i < len(inputs)]
    options = {"known_grads": known, "disconnected_inputs": "ignore"}
    graphs = pt.grad(None, [inputs[i] for i in wanted], **options) if wanted else []
    slots = dict(zip(inputs, step.inputs, strict=False)) | dict(zip(outputs, step.outputs, strict=True))
    slots |= {known[outputs[j]]: tape.broadcast(g, step.outputs[j].shape) for j, g in adjoints.items()}
    return dict(zip(wanted, tape.trace(graphs, slots), strict=True))


def adjoints_of(
    tape: Tracer, seeds: Sequence[tuple[Slot, Slot]], inputs: Sequence[Slot], *, careful: bool
) -> list[Slot]:
    """The adjoints of `inputs`, as further instructions on a tape, from pairs of an output and its adjoint.

    If `careful`, zero times anything is zero, so that a branch that is not taken cannot spoil the result.
    """
    active, forward, backward = set(inputs), list(tape.instructions), Backward(tape, careful)
    for step in forward:
        if not active.isdisjoint(step.inputs):
            if any(slot.dtype.kind == "c" for slot in step.outputs):
                raise NotImplementedError("PyTensor has no derivatives of complex numbers.")
            active.update(slot for slot in step.outputs if slot.dtype.kind == "f")
    adjoints: dict[Slot, Slot] = {}

    def add(x: Slot, part: Slot) -> None:
        if x in active and (part.varies or part.example.any()):
            adjoints[x] = tape.apply("Add", adjoints[x], part) if x in adjoints else part

    for output, seed in seeds:
        add(output, seed)
    for step in reversed(forward):
        given = {j: adjoints.pop(slot) for j, slot in enumerate(step.outputs) if slot in adjoints}
        if not given:
            continue
        wanted = [i for i, slot in enumerate(step.inputs) if slot in active]
        if pull := DERIVATIVES.get(step.op):
            parts = {
                i: pull(backward, step, i, *(given.get(j, ZERO) for j in range(len(step.outputs)))) for i in wanted
            }
        else:
            parts = _ask_pytensor(tape, step, wanted, given) if wanted else {}
        for i, part in parts.items():
            add(step.inputs[i], part)
    return [tape.broadcast(adjoints.get(slot, ZERO), slot.shape) for slot in inputs]

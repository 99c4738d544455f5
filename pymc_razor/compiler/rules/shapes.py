"""Ops that read or change an array's shape, and leave its entries as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_razor.compat import is_kind
from pymc_razor.compiler.instructions import Instruction, Slot, constant, fixed_value
from pymc_razor.compiler.numpy_backend import Kernel, kernel, spread
from pymc_razor.compiler.passes.differentiation import Backward, derivative
from pymc_razor.compiler.tracing import Tracer, translation


@translation("ViewOp", "DeepCopyOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "TypeCastingOp")
def _translate_view(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    return inputs[:1]


@translation("Shape", "Shape_i")
def _translate_shape(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    shape = np.array(inputs[0].shape, dtype="int64")
    return [constant(shape[node.op.i] if is_kind(node.op, "Shape_i") else shape)]


@translation("Reshape")
def _translate_reshape(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    return [tape.reshape(inputs[0], np.reshape(inputs[0].example, fixed_value(inputs[1])).shape)]


@kernel("Reshape")
def _reshape(inputs: Sequence[Slot], shape: tuple[int, ...]) -> Kernel:
    return lambda x: x.reshape(len(x), *shape)


@derivative("Reshape")
def _through_reshape(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    tape, shape = backward.tape, step.inputs[0].shape
    if adjoint.size == 1:
        return tape.reshape(adjoint, (1,) * len(shape))
    return tape.reshape(tape.broadcast(adjoint, step.outputs[0].shape), shape)


@translation("DimShuffle")
def _translate_shuffle(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    (x,), order = inputs, node.op.new_order
    shape, kept = tuple(1 if axis == "x" else x.shape[axis] for axis in order), [a for a in order if a != "x"]
    if kept != sorted(kept):
        (x,) = tape.emit("Transpose", ((*kept, *(a for a in range(len(x.shape)) if a not in kept)),), [x])
    return [tape.reshape(x, shape)]


@kernel("Transpose")
def _transpose(inputs: Sequence[Slot], order: tuple[int, ...]) -> Kernel:
    axes = (0, *(axis + 1 for axis in order))
    return lambda x: x.transpose(axes)


@derivative("Transpose")
def _through_transpose(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    inverse = tuple(np.argsort(step.attributes[0]).tolist())
    return backward.tape.emit("Transpose", (inverse,), [adjoint])[0] if adjoint.shape else adjoint


@translation("Alloc")
def _translate_alloc(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    return [tape.broadcast(inputs[0], tuple(int(fixed_value(length)) for length in inputs[1:]))]


@kernel("Broadcast")
def _broadcast(inputs: Sequence[Slot], shape: tuple[int, ...]) -> Kernel:
    return lambda x: spread(x, shape)


@derivative("Broadcast")
def _through_broadcast(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    return backward.unbroadcast(adjoint, step.outputs[0].shape, step.inputs[0])

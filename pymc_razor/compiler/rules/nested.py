"""Ops that hold another graph or Op inside them, and Ops that only change a gradient."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import has_own_gradient, is_kind
from pymc_razor.compiler.instructions import Block, Instruction, Slot
from pymc_razor.compiler.lowering import lower
from pymc_razor.compiler.numpy_backend import Kernel, NumpyFunction, kernel
from pymc_razor.compiler.tape import Tape
from pymc_razor.compiler.tracing import Tracer, translation


@translation("OpFromGraph")
def _translate_inner_graph(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    results = tape.trace(node.op.inner_outputs, dict(zip(node.op.inner_inputs, inputs, strict=True)))
    is_marked = any(slot.varies for slot in results) and has_own_gradient(node.op)
    return _with_own_gradient(tape, node, inputs, results) if is_marked else results


@translation("ZeroGrad", "DisconnectedGrad", "UndefinedGrad", "GradClip", "GradScale")
def _translate_gradient_marker(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    return _with_own_gradient(tape, node, inputs, inputs)


def _with_own_gradient(tape: Tape, node: Any, inputs: Sequence[Slot], results: Sequence[Slot]) -> Sequence[Slot]:
    """Copies of a node's results, whose gradient comes from its Op and not from the instructions that made them."""
    copies = tuple(Slot(slot.example, varies=True) for slot in results)
    return tape.append(Instruction("OwnGradient", (len(inputs),), (*inputs, *results), copies, node))


@kernel("OwnGradient")
def _pass_on(inputs: Sequence[Slot], skipped: int) -> Kernel:
    return lambda *arrays: list(arrays[skipped:])


@translation("Blockwise")
def _translate_blockwise(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """The Op's core becomes the body. An input that is the same in every block becomes a constant of the body."""
    outer = node.op.batch_ndim(node)
    shape = np.broadcast_shapes(*(slot.shape[:outer] for slot in inputs))
    if math.prod(shape) == 1 and is_kind(node.op.core_op, "Dot"):
        (product,) = tape.emit("Dot", (), [tape.reshape(slot, slot.shape[outer:]) for slot in inputs])
        return [tape.reshape(product, shape + product.shape)]
    cores: list[Tensor] = []
    examples = {}
    for variable, slot in zip(node.inputs, inputs, strict=True):
        example = slot.example[(0,) * outer] if slot.size else np.zeros(slot.shape[outer:], slot.dtype)
        if slot.varies or not slot.size or np.any(slot.example != example):
            cores.append(pt.tensor(dtype=variable.type.dtype, shape=variable.type.shape[outer:]))
            examples[cores[-1]] = example
        else:
            cores.append(pt.constant(example, dtype=variable.type.dtype))
    body = lower(examples, node.op.core_op.make_node(*cores).outputs)
    return tape.emit("Blockwise", (body, shape, [i for i, core in enumerate(cores) if core in examples]), inputs, node)


@kernel("Blockwise")
def _blockwise(inputs: Sequence[Slot], body: Block, shape: tuple[int, ...], passed: list[int]) -> Kernel:
    """The leading axes, of this shape, are merged into the batch, and the body is run on the `passed` inputs."""
    function, first = NumpyFunction(body), 1 + len(shape)

    def run(*arrays: Array) -> list[Array]:
        size = max(map(len, arrays))
        chosen = [arrays[i] for i in passed]
        merged = [np.broadcast_to(a, (size, *shape, *a.shape[first:])).reshape(-1, *a.shape[first:]) for a in chosen]
        return [r.reshape(size, *shape, *r.shape[1:]) for r in function.run(size * math.prod(shape), merged)]

    return run

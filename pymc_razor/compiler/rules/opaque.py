"""Ops that an instruction carries whole, and that are computed by their own implementation."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array
from pymc_razor.compat import kind_names
from pymc_razor.compiler.instructions import Block, Slot, Unbatchable
from pymc_razor.compiler.interpreter import UNDEFINED, perform
from pymc_razor.compiler.numpy_backend import Kernel, kernel
from pymc_razor.compiler.tracing import Tracer, translation

_is_raising = ContextVar("is_raising", default=False)


@contextmanager
def raising() -> Iterator[None]:
    """A context in which a user's own Op that has no value at a point raises its exception, and does not give NaN."""
    token = _is_raising.set(True)
    try:
        yield
    finally:
        _is_raising.reset(token)


@translation("ARange", "Nonzero", "Unique", "Eye", "MakeSlice", "AllocEmpty", "Scan")
def _refuse(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """These loop, or have a shape that depends on their inputs' values."""
    raise Unbatchable


@translation("Op")
def _translate_unknown(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """An Op without a rule is called for each point, unless it sets `takes_batches` to say that it need not be."""
    if getattr(node.op, "takes_batches", False):
        return tape.emit("Perform", (node,), inputs, node)
    if any(type(variable.type) is not pt.TensorType for variable in node.outputs):
        raise Unbatchable
    shapes = [np.shape(value) for value in perform(node, [slot.example for slot in inputs])]
    return tape.emit("Pointwise", (node, shapes), inputs, node)


@kernel("Perform")
def _perform(inputs: Sequence[Slot], node: Any) -> Kernel:
    return lambda *arrays: perform(node, arrays)


def _point_by_point(
    function: Callable[[list[Any]], Any], inputs: Sequence[Slot], shapes: list[Any], is_users: bool = False
) -> Kernel:
    """A kernel from a function of one point's inputs. Where it fails the outputs are NaN, of these shapes."""

    def at(point: int, arrays: Sequence[Array]) -> Any:
        try:
            return function([a[point, ...] if s.varies else s.example for a, s in zip(arrays, inputs, strict=True)])
        except UNDEFINED:
            if is_users and _is_raising.get():
                raise
            return [np.full(shape, np.nan) for shape in shapes]

    def run(*arrays: Array) -> list[Array]:
        size = max(len(a) for a, slot in zip(arrays, inputs, strict=True) if slot.varies)
        return [np.stack(column) for column in zip(*(at(i, arrays) for i in range(size)), strict=True)]

    return run


@kernel("Pointwise")
def _pointwise(inputs: Sequence[Slot], node: Any, shapes: list[Any]) -> Kernel:
    is_users = kind_names(node.op)[:1] in ((), ("FromFunctionOp",))
    return _point_by_point(functools.partial(perform, node), inputs, shapes, is_users)


@kernel("WholeGraph")
def _whole_graph(inputs: Sequence[Slot], function: Any, dtypes: list[str], shapes: list[Any]) -> Kernel:
    return _point_by_point(lambda values: function(*map(np.array, values[1:], dtypes)), inputs, shapes)


def unbatched_ops(block: Block) -> set[str]:
    """The names of the Ops in a block, and in the bodies inside it, that cost a Python call for each point."""
    names = set()
    for step in block.instructions:
        if step.op in ("Pointwise", "WholeGraph"):
            names.add(str(step.node.op) if step.node else "a loop, or a shape that depends on a variable")
        names.update(*(unbatched_ops(body) for body in step.attributes if isinstance(body, Block)))
    return names


@translation("RandomVariable")
def _translate_draw(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    size = inputs[1].example
    if size is None:
        pairs = zip(inputs[2:], node.op.ndims_params, strict=True)
        size = np.broadcast_shapes(*(p.shape[: len(p.shape) - core] for p, core in pairs))
    # The size is a list, which keeps the tape from taking two draws with the same parameters for one.
    return tape.emit("Draw", (node.op, tape.rng, [int(length) for length in size]), inputs)


@kernel("Draw")
def _draw(inputs: Sequence[Slot], op: Any, rng: np.random.Generator, size: list[int]) -> Kernel:
    return lambda counter, _, *parameters: [counter, np.asarray(op.rng_fn(rng, *parameters, (len(counter), *size)))]

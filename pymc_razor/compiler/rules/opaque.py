"""Ops that an instruction carries whole, and that are computed by their own implementation."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant

from pymc_razor.array_types import Array
from pymc_razor.compat import POLYA_GAMMA_DENSITY, is_kind, kind_names
from pymc_razor.compiler.instructions import Block, Slot, Unbatchable, fixed_value
from pymc_razor.compiler.interpreter import UNDEFINED, perform
from pymc_razor.compiler.numpy_backend import Kernel, kernel
from pymc_razor.compiler.tracing import Tracer, translation
from pymc_razor.execution.workers import Divisible

_is_raising = ContextVar("is_raising", default=False)


@contextmanager
def raising() -> Iterator[None]:
    """A context in which a user's own Op that has no value at a point raises its exception, and does not give NaN."""
    token = _is_raising.set(True)
    try:
        yield
    finally:
        _is_raising.reset(token)


@translation("ARange", "Nonzero", "Unique", "Eye", "MakeSlice", "AllocEmpty")
def _refuse(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """These have a shape that depends on their inputs' values."""
    raise Unbatchable


@translation("Op")
def _translate_unknown(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """An Op without a rule is called for each point, unless it sets `takes_batches` to say that it need not be."""
    is_entrywise = is_kind(node.op, "SplineWrapper", POLYA_GAMMA_DENSITY)
    if is_entrywise:
        inputs = [tape.broadcast(slot, np.broadcast_shapes(*(s.shape for s in inputs))) for slot in inputs]
    if is_entrywise or getattr(node.op, "takes_batches", False):
        return tape.emit("Perform", (_alone(node),), inputs, node)
    if any(type(variable.type) is not pt.TensorType for variable in node.outputs):
        raise Unbatchable
    shapes = [np.shape(value) for value in perform(node, [slot.example for slot in inputs])]
    return tape.emit("Pointwise", (_alone(node), shapes), inputs, node)


def _alone(node: Any) -> Any:
    """A copy of a node without the graph behind it, so that it is small enough to send to a worker."""
    return Apply(
        node.op, [v if isinstance(v, Constant) else v.type() for v in node.inputs], [v.type() for v in node.outputs]
    )


@kernel("Perform")
def _perform(inputs: Sequence[Slot], node: Any) -> Kernel:
    return lambda *arrays: perform(node, arrays)


def _at_each(function: Callable[[list[Any]], Any], fixed: dict[int, Any], shapes: Any, *arrays: Array) -> list[Array]:
    """Where the function fails its outputs are NaN, of these shapes. Without `shapes` it raises."""

    def at(values: Iterator[Array]) -> Any:
        try:
            return function([fixed[i] if i in fixed else next(values) for i in range(len(fixed) + len(arrays))])
        except UNDEFINED:
            if shapes is None:
                raise
            return [np.full(shape, np.nan) for shape in shapes]

    rows = [at(a[i % len(a), ...] for a in arrays) for i in range(max(map(len, arrays)))]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _point_by_point(
    function: Callable[[list[Any]], Any], inputs: Sequence[Slot], shapes: list[Any], is_users: bool = False
) -> Kernel:
    """A kernel from a function of one point's inputs."""
    fixed = {i: slot.example for i, slot in enumerate(inputs) if not slot.varies}
    shared = Divisible(functools.partial(_at_each, function, fixed, shapes), 1, calls_python=True)

    def run(*arrays: Array) -> list[Array]:
        varying = [array for i, array in enumerate(arrays) if i not in fixed]
        return _at_each(function, fixed, None, *varying) if is_users and _is_raising.get() else shared(*varying)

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
    return {
        str(step.attributes[0].op)
        if step.op == "Pointwise"
        else "a shape or a count of steps that depends on a variable"
        for step in block.walk()
        if step.op in ("Pointwise", "WholeGraph")
    }


@translation("RandomVariable")
def _translate_draw(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    size = fixed_value(inputs[1])
    if size is None:
        pairs = zip(inputs[2:], node.op.ndims_params, strict=True)
        size = np.broadcast_shapes(*(p.shape[: len(p.shape) - core] for p, core in pairs))
    # The size is a list, which keeps the tape from taking two draws with the same parameters for one.
    return tape.emit("Draw", (node.op, tape.rng, [int(length) for length in size]), inputs)


@kernel("Draw")
def _draw(inputs: Sequence[Slot], op: Any, rng: np.random.Generator, size: list[int]) -> Kernel:
    return lambda counter, _, *parameters: [counter, np.asarray(op.rng_fn(rng, *parameters, (len(counter), *size)))]

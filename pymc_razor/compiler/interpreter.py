"""Graphs evaluated by PyTensor's own Python implementations, one point at a time.

This shares no rule, rewrite or shortcut with the batched compiler, so it can audit it.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pytensor
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Tensor
from pymc_razor.compat import inner_graph, is_kind

Rounding: TypeAlias = Callable[[Any, Sequence[Any], Any], Any]
"""From a node, its inputs and one of its outputs to the output that is used in its place."""

UNDEFINED = (ArithmeticError, AssertionError, IndexError, ValueError)
"""What an Op raises at a point where it has no value."""

_EXACT = ("Switch", "Second", "Identity", "Neg", "Abs", "Sign", "Maximum", "Minimum", "Clip", "Floor", "Ceil", "Trunc")


@functools.lru_cache(maxsize=64)
def _python_loop(op: Any, types: tuple[Any, ...]) -> Any:
    """A Scan as a function for which nothing is compiled, not even its body."""
    inner, outer = [variable.type() for variable in op.inner_inputs], [kind() for kind in types]
    plain = type(op)(inner, inner_graph(op.make_node(*outer), inner), op.info, mode="FAST_COMPILE")
    options = {"mode": Mode("py", None), "on_unused_input": "ignore", "allow_input_downcast": True}
    return pytensor.function(outer, plain.make_node(*outer).outputs, **options)


def perform(node: Any, values: Sequence[Any]) -> list[Any]:
    """The node's outputs at one point, from the Op's own Python implementation."""
    if is_kind(node.op, "Scan"):
        return list(_python_loop(node.op, tuple(variable.type for variable in node.inputs))(*values))
    if is_kind(node.op, "IfElse"):
        return list(values[1 : 1 + len(node.outputs)] if values[0] else values[1 + len(node.outputs) :])
    if is_kind(node.op, "CAReduce") and not node.inputs[0].ndim:
        return [np.asarray(values[0], node.outputs[0].dtype)]  # Its own implementation asks NumPy for an axis.
    if is_kind(node.op, "Elemwise") and node.outputs[0].dtype.startswith("float"):
        # NumPy picks its precision from the inputs, and would take the logarithm of an int8 in half precision.
        values = [np.asarray(value, np.result_type(value, float)) for value in values]
    elif is_kind(node.op, "Elemwise") and is_kind(node.op.scalar_op, "Add"):
        values = [np.asarray(value, node.outputs[0].dtype) for value in values]  # It would add booleans as "or".
    outputs: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), outputs)
    return [cell[0] for cell in outputs]


def other_rounding(direction: int, seed: int) -> Rounding:
    """A rounding that moves each inexact result by a few last digits: up, down, or at random if `direction` is 0.

    Digits that such moves change cannot be trusted. A result that underflowed or overflowed becomes finite.
    """
    rng = np.random.default_rng(seed)

    def perturb(node: Any, inputs: Sequence[Any], value: Any) -> Any:
        scalar = getattr(node.op, "scalar_op", None)
        is_inexact = not is_kind(scalar, *_EXACT) if scalar else is_kind(node.op, "Dot", "Blockwise", "CumOp")
        if not is_inexact or getattr(value, "dtype", np.dtype(bool)).kind != "f":
            return value
        limits = np.finfo(value.dtype)
        # Below the smallest normal number the last digit is no longer in proportion to the value.
        share = limits.eps * np.maximum(1, limits.tiny / np.maximum(np.abs(value), limits.smallest_subnormal))
        moved = np.array(value * (1 + 3 * share * (direction or rng.standard_normal(value.shape))), value.dtype)
        if is_kind(node.op, "Elemwise") and not is_kind(scalar, "Add", "Sub", "Log", "Log1p"):
            ordinary = np.all(np.broadcast_arrays(*(np.isfinite(x) & (x != 0) for x in inputs)), axis=0)
            moved = np.where(ordinary, np.where(moved == 0, limits.tiny, moved).clip(limits.min, limits.max), moved)
        return moved.astype(value.dtype)

    return perturb


class Interpreter:
    """Evaluates graphs.

    Parameters
    ----------
    rounding
        Changes the nodes' results, to show how far rounding could move the answer.
    invalid
        The value of a log density whose parameters fail PyMC's checks.
    """

    def __init__(self, rounding: Rounding | None = None, invalid: float = -np.inf) -> None:
        self.rounding, self.invalid = rounding, invalid
        self._constants: dict[Tensor, Any] = {}
        self._copies: dict[Any, Any] = {}

    def __call__(self, outputs: Sequence[Tensor], given: Mapping[Tensor, Any]) -> list[Any]:
        """The outputs' values. One that could not be computed is the exception that was raised."""
        values = {variable: np.asarray(value, variable.type.dtype) for variable, value in given.items()}
        return self._run(outputs, values)

    def _run(self, outputs: Sequence[Tensor], values: dict[Tensor, Any]) -> list[Any]:
        def value(variable: Tensor) -> Any:
            if variable in values:
                return values[variable]
            if variable not in self._constants:
                self._constants[variable] = (
                    variable.get_value() if isinstance(variable, SharedVariable) else variable.data
                )
            return self._constants[variable]

        with np.errstate(all="ignore"):
            for node in toposort(outputs, blockers=[*values, *self._constants]):
                results = self._node(node, [value(variable) for variable in node.inputs])
                store = values if any(variable in values for variable in node.inputs) else self._constants
                store.update(zip(node.outputs, results, strict=True))
        return [value(variable) for variable in outputs]

    def _node(self, node: Any, inputs: list[Any]) -> list[Any]:
        op = node.op
        # A failure in the branch that is not taken does no harm.
        for failure in inputs[: 1 if is_kind(op, "IfElse") else None]:
            if isinstance(failure, Exception):
                return [failure] * len(node.outputs)
        if getattr(op, "can_be_replaced_by_ninf", False) and node.outputs[0].type.dtype.startswith("float"):
            return [inputs[0] if all(inputs[1:]) else np.full_like(inputs[0], self.invalid)]
        if isinstance(op, OpFromGraph):
            return self._run(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        try:
            # An Op may keep notes on its node, which must not end up in the user's model.
            if node not in self._copies:
                self._copies[node] = Apply(
                    op, node.inputs, [variable.type.make_variable() for variable in node.outputs]
                )
            copy = self._copies[node]
            results = self._blockwise(copy, inputs) if is_kind(op, "Blockwise") else perform(copy, inputs)
        except UNDEFINED as failure:
            return [failure] * len(node.outputs)
        return [self.rounding(node, inputs, value) for value in results] if self.rounding else results

    def _blockwise(self, node: Any, inputs: list[Any]) -> list[Any]:
        """The outputs of a Blockwise node, block by block, because its own implementation would compile the core."""
        outer = node.op.batch_ndim(node)
        core = node.op.core_op.make_node(*(v.type.clone(shape=v.type.shape[outer:])() for v in node.inputs))
        shape = np.broadcast_shapes(*(x.shape[:outer] for x in inputs))
        whole = [np.broadcast_to(x, shape + x.shape[outer:]) for x in inputs]
        rows = [self._node(core, [np.array(x[index]) for x in whole]) for index in np.ndindex(shape)]
        for failure in (row[0] for row in rows if isinstance(row[0], Exception)):
            raise failure
        columns = zip(*rows, strict=True) if rows else ()
        return [np.reshape(column, shape + np.shape(column[0])) for column in columns] or perform(node, inputs)

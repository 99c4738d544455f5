"""What a rule is, and the table of rules.

A rule turns one node of a graph into a NumPy function. Every array that the function sees has one
more axis in front than the graph says: the batch, or length 1 for a constant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compat import kind_names
from pymc_razor.compiler.instructions import Unbatchable
from pymc_razor.compiler.interpreter import UNDEFINED, perform


@dataclass(frozen=True, eq=False)
class Slot:
    """A value in a program: a constant, or something that varies over the batch."""

    example: Any
    """The constant, or the value at one point. It has no batch axis."""
    varies: bool


Step: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[[Any, Sequence[Slot]], Step | Slot]
"""From a node and its inputs to a step, or straight to a slot that holds the output."""

_RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    """Register a rule for the Ops with these class names."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def rule_for(op: object) -> Rule | None:
    """The most specific rule for an Op. One of ours may say that its `perform` takes batches as it is."""
    if getattr(op, "takes_batches", False):
        return lambda node, slots: lambda *arrays: perform(node, arrays)[0]
    return next((_RULES[kind] for kind in kind_names(op) if kind in _RULES), None)


def constants(slots: Sequence[Slot]) -> list[Any]:
    """The values of inputs that decide a shape, and so must not vary."""
    if any(slot.varies for slot in slots):
        raise Unbatchable
    return [slot.example for slot in slots]


def spread(array: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast the part behind the batch axis to `shape`."""
    padding = (1,) * (len(shape) + 1 - array.ndim)
    padded = array.reshape(array.shape[:1] + padding + array.shape[1:])
    return np.broadcast_to(padded, array.shape[:1] + shape)


def pointwise(node: Any, slots: Sequence[Slot]) -> Step:
    """The step for an Op without a rule: its own implementation, once for each point."""
    shapes = [np.shape(value) for value in perform(node, [slot.example for slot in slots])]

    def at(point: int, arrays: Sequence[Array]) -> list[Any]:
        values = [a[point, ...] if s.varies else s.example for a, s in zip(arrays, slots, strict=True)]
        try:
            return perform(node, values)
        except UNDEFINED:
            return [np.full(shape, np.nan) for shape in shapes]

    def step(*arrays: Array) -> Any:
        size = max(len(a) for a, s in zip(arrays, slots, strict=True) if s.varies)
        results = [np.stack(column) for column in zip(*(at(i, arrays) for i in range(size)), strict=True)]
        return results[0] if len(results) == 1 else results

    return step

"""The compiler's own form of a computation: a straight list of instructions that read and write slots.

All of it is plain data, so that the passes, differentiation and any back end can read the same list. Shapes describe
one point. When a list is run, every array has one more axis in front: the batch, or length 1 for a constant.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


class Unbatchable(Exception):
    """The graph has a shape or a number of steps that changes from point to point."""


@dataclass(frozen=True, eq=False)
class Slot:
    """A value in a program: either a constant, or an array that varies from point to point."""

    example: Any
    """The constant, or the value at one point. A constant need not be an array, and then has no shape or dtype."""
    varies: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    @property
    def dtype(self) -> np.dtype:
        return self.example.dtype

    @property
    def size(self) -> int:
        return self.example.size


@dataclass(frozen=True, eq=False)
class Instruction:
    """One operation on slots, such as ``Sum`` over some axes."""

    op: str
    """The name under which its kernel and its derivative are registered."""
    attributes: tuple[Any, ...]
    """What is fixed when the graph is compiled, such as axes, a table of positions, or a `Block` as a body."""
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    node: Any = None
    """The PyTensor node to ask for a derivative if none is registered. Its inputs are then the first of `inputs`."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the node, which holds the whole graph and is of no use once the gradient is written."""
        return Instruction, (self.op, self.attributes, self.inputs, self.outputs)

    @property
    def bodies(self) -> list["Block"]:
        return [part for part in self.attributes if isinstance(part, Block)]

    @property
    def repeats(self) -> int:
        """How often its body is run for each call."""
        return self.attributes[1] if self.op == "Loop" else 1

    @property
    def work(self) -> int:
        """Roughly the operations on array entries that one point takes."""
        return sum(slot.size for slot in self.outputs) + self.repeats * sum(body.work for body in self.bodies)


@dataclass(frozen=True, eq=False)
class Block:
    """A whole computation, or the body of an instruction. Each slot is written once, before it is read."""

    inputs: tuple[Slot, ...]
    """The first has no value, only the length of the batch. The graph's own inputs follow."""
    instructions: tuple[Instruction, ...]
    outputs: tuple[Slot, ...]

    @property
    def work(self) -> int:
        return sum(step.work for step in self.instructions)

    @property
    def calls(self) -> int:
        """The NumPy calls that one batch takes."""
        return sum(1 + step.repeats * sum(body.calls for body in step.bodies) for step in self.instructions)

    def walk(self) -> Iterator[Instruction]:
        """Its instructions, and those in the bodies inside it."""
        for step in self.instructions:
            yield step
            yield from (inner for body in step.bodies for inner in body.walk())


def constant(value: Any) -> Slot:
    """The slot of a constant. Floats are held in double precision."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        value = np.asarray(value)
        value = value.astype(float, copy=False) if value.dtype.kind == "f" else value
    return Slot(value, varies=False)


def always_hold(conditions: Iterable[Slot]) -> bool:
    """Whether the conditions of a check are constants that are true."""
    return all(not slot.varies and np.all(slot.example) for slot in conditions)


def fixed_value(slot: Slot) -> Any:
    """The value of an input that decides a shape, and so must not vary."""
    if slot.varies:
        raise Unbatchable
    return slot.example

"""A list of instructions while it is being written."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps

from pymc_razor.compiler.instructions import Block, Instruction, Slot
from pymc_razor.compiler.numpy_backend import KERNELS, with_batch_axis

FLOAT = np.dtype(float)
NAMED_SCALARS = {
    type(op).__name__: op
    for op in (
        *(ps.add, ps.sub, ps.neg, ps.mul, ps.true_div, ps.sqr, ps.pow, ps.exp, ps.log, ps.sigmoid, ps.softplus),
        *(ps.switch, ps.eq, ps.neq, ps.ge, ps.le, ps.and_),
    )
}
"""The elementwise instructions that passes look for or write. All others are called ``Elementwise``."""


def _identity(slot: Slot) -> Hashable:
    """Constants of one entry are the same if their values are."""
    value = slot.example
    is_number = not slot.varies and isinstance(value, np.ndarray) and value.size == 1
    return (value.shape, value.dtype, value.tobytes()) if is_number else slot


class Tape:
    """Instructions in the order in which they were emitted.

    Each is run at once on its inputs' examples, which gives the shapes and dtypes of its outputs. One whose inputs are
    all constants leaves only its result, and one that is already on the tape is not added again.
    """

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.origins: dict[Slot, Instruction] = {}
        """The instruction that writes each slot. Constants and the program's inputs have none."""
        self.memory: dict[Hashable, Any] = {}
        """Results that are worth finding again, by a key that says how they were made."""

    def append(self, instruction: Instruction) -> tuple[Slot, ...]:
        """Add an instruction whose outputs are known already, and return them."""
        self.instructions.append(instruction)
        self.origins.update(dict.fromkeys(instruction.outputs, instruction))
        return instruction.outputs

    def emit(self, op: str, attributes: tuple[Any, ...], inputs: Sequence[Slot], node: Any = None) -> tuple[Slot, ...]:
        """Add an instruction, and return its outputs. One with a list or an array as an attribute is always new."""
        key: Hashable = (op, attributes, *map(_identity, inputs))
        try:
            if key in self.memory:
                return self.memory[key]
        except TypeError:
            key = object()
        result = KERNELS[op](inputs, *attributes)(*[with_batch_axis(slot.example) for slot in inputs])
        varies = any(slot.varies for slot in inputs)
        outputs = tuple(Slot(value[0, ...], varies) for value in (result if type(result) is list else [result]))
        if varies:
            self.append(Instruction(op, attributes, tuple(inputs), outputs, node))
        self.memory[key] = outputs
        return outputs

    def repeat(self, instruction: Instruction, inputs: Sequence[Slot]) -> Slot:
        """The output of the same instruction on other inputs."""
        return self.emit(instruction.op, instruction.attributes, inputs)[0]

    def apply(self, op: str, *inputs: Slot, dtype: np.dtype = FLOAT) -> Slot:
        """The output of one of `NAMED_SCALARS`. Its inputs have the same number of axes, or are constants with none."""
        return self.emit(op, (NAMED_SCALARS[op], tuple(slot.dtype for slot in inputs), (dtype,)), inputs)[0]

    def reshape(self, x: Slot, shape: tuple[int, ...]) -> Slot:
        return x if x.shape == shape else self.emit("Reshape", (shape,), [x])[0]

    def broadcast(self, x: Slot, shape: tuple[int, ...]) -> Slot:
        return x if x.shape == shape else self.emit("Broadcast", (shape,), [x])[0]

    def made_by(self, slot: Slot, *ops: str) -> tuple[Slot, ...]:
        """The inputs of the instruction that wrote `slot`, if it has one of these names."""
        origin = self.origins.get(slot)
        return origin.inputs if origin and origin.op in ops else ()

    def block(self, inputs: Sequence[Slot], outputs: Sequence[Slot]) -> Block:
        """The finished list, without the instructions that the outputs do not need."""
        needed, kept = set(outputs), []
        for instruction in reversed(self.instructions):
            if not needed.isdisjoint(instruction.outputs):
                needed.update(instruction.inputs)
                kept.append(instruction)
        return Block(tuple(inputs), tuple(reversed(kept)), tuple(outputs))

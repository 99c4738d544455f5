"""Instructions for a few entries of a block's outputs, which leave out the work for all the others."""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.instructions import Block, Slot, constant
from pymc_razor.compiler.numpy_backend import KERNELS
from pymc_razor.compiler.tape import FLOAT, NAMED_SCALARS, Tape

_ELEMENTWISE = ("Elementwise", "MulOrZero", *NAMED_SCALARS)
_REARRANGING = ("Reshape", "Broadcast", "Transpose", "Take")


class _Picker:
    """Writes parts of a block on a tape, with some of its inputs fixed."""

    def __init__(self, tape: Tape, block: Block, fixed: Mapping[int, Array]) -> None:
        self.tape, self.origins = tape, {slot: step for step in block.instructions for slot in step.outputs}
        self.known = {block.inputs[1 + i]: constant(value) for i, value in fixed.items()}
        self.picked: dict[tuple[Slot, bytes], Slot] = {}

    def whole(self, slot: Slot) -> Slot:
        if slot not in self.known and (step := self.origins.get(slot)):
            outputs = self.tape.emit(step.op, step.attributes, [self.whole(read) for read in step.inputs], step.node)
            self.known.update(zip(step.outputs, outputs, strict=True))
        return self.known.get(slot, slot)

    def pick(self, slot: Slot, places: Array) -> Slot:
        """A vector of the entries at these places of the flattened slot."""
        if (key := (slot, places.tobytes())) not in self.picked:
            self.picked[key] = self._pick(slot, places)
        return self.picked[key]

    def _pick(self, slot: Slot, places: Array) -> Slot:
        tape, step = self.tape, self.origins.get(slot)

        def numbered(read: Slot) -> Array:
            return np.arange(read.size).reshape(read.shape)

        if step and step.op in _ELEMENTWISE:
            reads = [self.pick(x, np.broadcast_to(numbered(x), slot.shape).flat[places]) for x in step.inputs]
            return tape.repeat(step, reads)
        if step and step.op in _REARRANGING and len(step.inputs) == 1:
            moved = KERNELS[step.op](step.inputs, *step.attributes)(numbered(step.inputs[0])[None])
            return self.pick(step.inputs[0], moved.flat[places])
        if step and step.op == "Dot" and slot.dtype == FLOAT:
            (left, right), (i, j) = step.inputs, np.unravel_index(places, slot.shape)
            factors = self.pick(left, numbered(left)[i].ravel()), self.pick(right, numbered(right).T[j].ravel())
            products = tape.reshape(tape.apply("Mul", *factors), (len(places), left.shape[1]))
            return tape.emit("Sum", ((1,), FLOAT, False), [products])[0]
        return tape.emit("Take", (places,), [self.whole(slot)])[0]


def picked(block: Block, cases: Sequence[tuple[Mapping[int, Array], Array]]) -> Block:
    """A block with one output: entries of its outputs, laid end to end, for each of several cases in turn.

    A case gives values for some inputs, by their numbers, and the ascending places of its entries. Every case must
    fix the same inputs, and the new block has only the others.
    """
    tape, parts, slots = Tape(), [], block.outputs
    starts = np.cumsum([0, *(slot.size for slot in slots)])
    for fixed, places in cases:
        picker, groups = _Picker(tape, block, fixed), np.split(places, np.searchsorted(places, starts[1:-1]))
        parts += [
            picker.pick(s, some - first) for s, some, first in zip(slots, groups, starts, strict=False) if some.size
        ]
    result = tape.emit("Take", (np.arange(sum(part.size for part in parts)),), parts)
    return tape.block([slot for i, slot in enumerate(block.inputs) if i - 1 not in cases[0][0]], result)

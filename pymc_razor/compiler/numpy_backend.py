"""The back end that runs each instruction as one NumPy call on a chunk of the batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.instructions import Block

# A batch is cut so that its largest array has about this many entries. Larger ones leave the cache, and with
# smaller ones threads spend their time waiting for the interpreter.
CHUNK_ENTRIES = 2**17
# A loop or machine code makes its calls, or fills its lanes, for all points of a chunk, so it has at least this many.
FEWEST_POINTS = {"Loop": 256, "Native": 8}

Kernel: TypeAlias = Callable[..., Any]
"""A function from an instruction's input arrays to its output, or to a list of its outputs. All have a batch axis."""

KERNELS: dict[str, Callable[..., Kernel]] = {}


def kernel(*ops: str) -> Callable[[Callable[..., Kernel]], Callable[..., Kernel]]:
    """Register ``make(inputs, *attributes)``, which returns the kernel of the instructions with these names."""

    def register(make: Callable[..., Kernel]) -> Callable[..., Kernel]:
        KERNELS.update(dict.fromkeys(ops, make))
        return make

    return register


def with_batch_axis(value: Any) -> Any:
    return value[None] if isinstance(value, np.ndarray) else value


def spread(array: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast the part behind the batch axis to `shape`."""
    padding = (1,) * (len(shape) + 1 - array.ndim)
    return np.broadcast_to(array.reshape(array.shape[:1] + padding + array.shape[1:]), array.shape[:1] + shape)


class NumpyFunction:
    """A block as a function of arrays. Its slots become numbered registers, which are freed after their last use."""

    def __init__(self, block: Block) -> None:
        numbers = {slot: i for i, slot in enumerate(dict.fromkeys(block.inputs + block.outputs))}
        needed = set(block.outputs)
        self._calls: list[tuple[Any, ...]] = []
        for step in reversed(block.instructions):
            last = [slot for slot in step.inputs if slot.varies and slot not in needed]
            needed.update(step.inputs)
            groups = [[numbers.setdefault(s, len(numbers)) for s in some] for some in (step.inputs, step.outputs, last)]
            self._calls.append((KERNELS[step.op](step.inputs, *step.attributes), *groups))
        self._calls.reverse()
        self._registers = [None if slot.varies else with_batch_axis(slot.example) for slot in numbers]
        self._outputs = [numbers[slot] for slot in block.outputs]
        self._block, largest = block, max(1, *(slot.size for slot in numbers if slot.varies))
        fewest = max((FEWEST_POINTS.get(step.op, 1) for step in block.instructions), default=1)
        self.chunk = max(1, min(fewest, 64 * CHUNK_ENTRIES // largest), CHUNK_ENTRIES // largest // fewest * fewest)
        """The number of points that are taken together."""

    def __reduce__(self) -> tuple[Any, ...]:
        return NumpyFunction, (self._block,)

    def run(self, size: int, arrays: Sequence[Array]) -> list[Array]:
        """The outputs at `size` points, all at once."""
        registers = self._registers.copy()
        registers[: len(arrays) + 1] = [np.empty(size), *arrays]
        for function, reads, writes, last in self._calls:
            result = function(*[registers[i] for i in reads])
            if type(result) is list:
                for i, value in zip(writes, result, strict=True):
                    registers[i] = value
            else:
                registers[writes[0]] = result
            for i in last:
                registers[i] = None
        results: list[Any] = [registers[i] for i in self._outputs]
        return [r if len(r) == size else np.broadcast_to(r, (size, *r.shape[1:])) for r in results]

    @np.errstate(all="ignore")
    def __call__(self, counter: Array, *arrays: Array) -> list[Array]:
        """The outputs at as many points as `counter` has entries, chunk by chunk."""
        if 0 < len(counter) <= self.chunk:
            # This copies in the same memory order as joining chunks does, so that later sums round alike.
            return [np.concatenate([result]) for result in self.run(len(counter), arrays)]
        cuts = [slice(start, start + self.chunk) for start in range(0, len(counter), self.chunk)]
        chunks = [self.run(len(counter[cut]), [array[cut] for array in arrays]) for cut in cuts]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

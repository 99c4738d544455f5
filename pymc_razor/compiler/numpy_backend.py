"""The back end that runs each instruction as one NumPy call on a chunk of the batch."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.instructions import Block
from pymc_razor.execution.threads import map_in_threads

# A batch is cut so that its largest array has about this many entries. Larger ones leave the cache, and with
# smaller ones threads spend their time waiting for the interpreter.
CHUNK_ENTRIES = 2**17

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
        self._chunk = max(1, CHUNK_ENTRIES // max(1, *(slot.size for slot in numbers if slot.varies)))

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

    def run_in_chunks(self, size: int, arrays: Sequence[Array], *, in_threads: bool) -> list[Array]:
        """The outputs at `size` points. The chunks, and so the results, do not depend on the number of threads."""

        def chunk(start: int) -> list[Array]:
            with np.errstate(all="ignore"):
                return self.run(min(self._chunk, size - start), [a[start : start + self._chunk] for a in arrays])

        starts = range(0, size, self._chunk)
        chunks = map_in_threads(chunk, starts) if in_threads else map(chunk, starts)
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

"""The record of a graph's steps, made while it is run on one example."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_razor.compiler.rules.rule import Slot, Step


@dataclass(frozen=True, eq=False)
class Record:
    """One step, with the slots that it reads and writes."""

    kind: str
    """The name of its Op, or of its scalar Op if it is elementwise. Empty for a user's own."""
    step: Step
    reads: tuple[Slot, ...]
    writes: tuple[Slot, ...]
    node: Any
    """The node that it computes. None for a step that the compiler made up."""


def constant(value: Any) -> Slot:
    if isinstance(value, np.ndarray | np.generic | int | float):
        value = np.asarray(value)
        value = value.astype(float, copy=False) if value.dtype.kind == "f" else value
    return Slot(value, varies=False)


def with_batch_axis(value: Any) -> Any:
    return value[None] if isinstance(value, np.ndarray) else value


def _identity(slot: Slot) -> Hashable:
    value = slot.example
    is_number = not slot.varies and isinstance(value, np.ndarray) and value.size == 1
    return (value.shape, value.dtype, value.tobytes()) if is_number else slot


class Tape:
    """Steps in order. Those on constants are folded, and none is recorded twice."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.origins: dict[Slot, Record] = {}
        self.memory: dict[Hashable, Any] = {}

    def record(
        self, kind: str, step: Step, reads: Sequence[Slot], node: Any = None, key: Hashable = None
    ) -> tuple[Slot, ...]:
        """The step's outputs. Steps with equal keys and inputs are taken to be the same."""
        key = None if key is None else (key, *map(_identity, reads))
        if key in self.memory:
            return self.memory[key]
        result = step(*(with_batch_axis(slot.example) for slot in reads))
        varies = any(slot.varies for slot in reads)
        writes = tuple(
            Slot(value[0, ...], varies) for value in (result if node and len(node.outputs) > 1 else [result])
        )
        if varies:
            self.records.append(Record(kind, step, tuple(reads), writes, node))
            self.origins.update(dict.fromkeys(writes, self.records[-1]))
        if key is not None:
            self.memory[key] = writes
        return writes

    def made_by(self, slot: Slot, *kinds: str) -> tuple[Slot, ...]:
        """The inputs of the step that wrote `slot`, if it is of one of these kinds."""
        origin = self.origins.get(slot)
        return origin.reads if origin and origin.kind in kinds else ()

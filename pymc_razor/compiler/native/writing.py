"""A block of instructions as loops over entries, in which each array that is read only once is never stored."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compat import kind_names
from pymc_razor.compiler.instructions import Block, Instruction, Slot
from pymc_razor.compiler.native import functions
from pymc_razor.compiler.native.assembler import Assembler, Index, number
from pymc_razor.compiler.native.functions import COPIES, FUNCTIONS, LOGIC, WHOLE, ZERO
from pymc_razor.compiler.tape import FLOAT, NAMED_SCALARS

# A product of matrices is left to BLAS if the constant one, or each of two that vary, has both sides this long.
LONG_SIDE = 24

Indices: TypeAlias = tuple[Index, ...]
Entries: TypeAlias = Callable[[Indices], str]
"""Writes the code for one entry of an array, and returns its name."""

_REDUCTIONS = {
    "Sum": (WHOLE["Add"], 0.0),
    "Prod": (WHOLE["Mul"], 1.0),
    "Max": (WHOLE["Maximum"], -np.inf),
    "Min": (WHOLE["Minimum"], np.inf),
    "All": (LOGIC["AND"], 1.0),
    "Any": (LOGIC["OR"], 0.0),
}
VIEWS = ("Reshape", "Broadcast", "Transpose", "OwnGradient")


def _function(step: Instruction) -> Callable[..., str] | None:
    """What computes one entry of an elementwise instruction, if anything here does."""
    is_scalar_op, dtype = step.op in ("Elementwise", *NAMED_SCALARS), step.outputs[0].dtype
    name = next(iter(kind_names(step.attributes[0])), "") if is_scalar_op else step.op
    if name in COPIES:
        copied = step.inputs[-2:] if name == "Switch" else step.inputs[-1:]
        return COPIES[name] if all(np.can_cast(slot.dtype, dtype) for slot in copied) else None
    tables: dict[Any, Mapping[str, Callable[..., str]]] = {
        FLOAT: FUNCTIONS,
        np.dtype("int64"): WHOLE,
        np.dtype(bool): LOGIC,
    }
    return tables.get(dtype, {}).get(name)


def is_written(step: Instruction) -> bool:
    """Whether there is code for this instruction."""
    slots = (*step.inputs, *step.outputs)
    if not all(isinstance(slot.example, np.ndarray) and slot.size and slot.dtype.kind in "biuf" for slot in slots):
        return False
    if step.op == "Loop":
        return all(map(is_written, step.attributes[0].instructions))
    if step.op == "Scatter":
        return not step.inputs[2].varies and step.attributes[0] != "add once" and step.outputs[0].dtype == FLOAT
    if step.op in ("Dot", "Linear"):
        sides = [m.shape for m in (step.attributes[0] if step.op == "Linear" else step.inputs)]
        return step.outputs[0].dtype == FLOAT and max(map(min, sides)) < LONG_SIDE
    if step.op in (*_REDUCTIONS, "CumOp"):
        return step.outputs[0].dtype in (FLOAT, np.dtype("int64")) or step.op in ("All", "Any")
    return step.op in (*VIEWS, "Take", "Put", "Check", "Inner", "LogSumExp") or _function(step) is not None


def _strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _within(index: Indices, shape: Sequence[int]) -> Indices:
    """The index into an array of this shape that broadcasts to the one which `index` is into."""
    index = (0,) * len(shape) + index
    return tuple(0 if length == 1 else i for i, length in zip(index[len(index) - len(shape) :], shape, strict=True))


class Writer:
    """Writes blocks. Arrays are kept one after another in the function's work space, which is `size` vectors long."""

    def __init__(self) -> None:
        self.a, self.size = Assembler(), 0
        self._entries: dict[Slot, Entries] = {}
        self._starts: dict[Slot, int] = {}

    def reserve(self, slot: Slot) -> int:
        """Make room for a slot, from which it is read from now on, and return where that starts."""
        start = self._starts[slot] = self.size
        self.size += slot.size
        self._entries[slot] = lambda index: self.a.load(self._place(slot, index, start))
        return start

    def _place(self, slot: Slot, index: Indices, start: int = 0) -> Index:
        return self.a.flat(index, _strides(slot.shape), start)

    def _constant(self, array: Array) -> Entries:
        if (array == array.flat[0]).all():
            return lambda _: number(array.flat[0])
        array, a = np.array(array, float, order="C"), self.a
        return lambda index: a.splat(a.entry(array, "double", a.flat(index, _strides(array.shape))))

    def _lookup(self, table: Array) -> Callable[[Indices], Index]:
        """The entries of a table of whole numbers, by arithmetic if they rise evenly along each axis."""
        table, first = np.array(table, np.int64, order="C"), int(table.flat[0])
        steps = [int(table.take(min(1, n - 1), axis).flat[0]) - first for axis, n in enumerate(table.shape)]
        if np.array_equal(table, first + np.tensordot(steps, np.indices(table.shape), 1)):
            return lambda index: self.a.flat(index, steps, first)
        return lambda index: self.a.entry(table, "i64", self.a.flat(index, _strides(table.shape)))

    def at(self, slot: Slot, index: Indices) -> str:
        """The entry of a slot, or of its broadcast to the array that `index` is into."""
        if slot not in self._entries:
            self._entries[slot] = self._constant(slot.example)
        entries, index = self._entries[slot], _within(index, slot.shape)
        if (entries, index) not in self.a.known:
            self.a.known[entries, index] = entries(index)
        return self.a.known[entries, index]

    def copy(self, slot: Slot, start: Index) -> None:
        """Store the entries of a slot from `start` on."""
        a, strides = self.a, [1, *_strides(slot.shape)]
        a.loops(slot.shape, lambda index: a.store(a.flat((start, *index), strides), self.at(slot, index)))

    def stored(self, slot: Slot) -> int:
        """Where a slot starts in the work space. It is put there if it is not yet."""
        if slot not in self._starts:
            self.copy(slot, self.size)
            self.reserve(slot)
        return self._starts[slot]

    def _settle(self, slot: Slot) -> None:
        """Work a slot out now, so that reading it costs little however often that is done."""
        if slot.varies and slot.size == 1:
            value = self.at(slot, ())
            self._entries[slot] = lambda _: value
        elif slot.varies:
            self.stored(slot)

    def _unravel(self, place: Index, shape: Sequence[int]) -> Indices:
        index: Indices = ()
        for axis, length in reversed(list(enumerate(shape))):
            place, i = (
                (place, 0)
                if length == 1
                else (0, place)
                if max(shape[:axis], default=1) == 1
                else self.a.divmod(place, length)
            )
            index = (i, *index)
        return index

    def _reshape(self, step: Instruction) -> Entries:
        (x,), shape = step.inputs, step.outputs[0].shape
        if [n for n in x.shape if n > 1] != [n for n in shape if n > 1]:
            return lambda index: self.at(x, self._unravel(self.a.flat(index, _strides(shape)), x.shape))

        def entry(index: Indices) -> str:
            long = (i for i, length in zip(index, shape, strict=True) if length > 1)
            return self.at(x, tuple(next(long) if length > 1 else 0 for length in x.shape))

        return entry

    def _take(self, step: Instruction) -> Entries:
        if len(step.inputs) == 1:
            start = self.stored(step.inputs[0])
        else:
            start = self.size
            for slot in step.inputs:
                self.copy(slot, self.size)
                self.size += slot.size
        places = self._lookup(step.attributes[0] + start)
        return lambda index: self.a.load(places(index))

    def _fold(self, name: str, shape: Sequence[int], entry: Callable[[Indices], str]) -> str:
        combine, first = _REDUCTIONS[name]
        return self.a.loops(shape, lambda index, total: combine(self.a, total, entry(index)), number(first))

    def _reduce(self, step: Instruction) -> Entries:
        a, (x,), axes = self.a, step.inputs, step.attributes[0]
        shape = [length if axis in axes else 1 for axis, length in enumerate(x.shape)]

        def entry(outer: Indices) -> str:
            kept = iter(outer)
            whole = outer if len(outer) == len(shape) else [0 if k in axes else next(kept) for k in range(len(shape))]

            def term(inner: Indices) -> str:
                return self.at(x, tuple(inner[k] if k in axes else whole[k] for k in range(len(shape))))

            if step.op != "LogSumExp":
                return self._fold(step.op, shape, term)
            top = WHOLE["Clip"](a, self._fold("Max", shape, term), number(-1e308), number(1e308))
            total = self._fold("Sum", shape, lambda inner: functions.exp(a, a.arithmetic("sub", term(inner), top)))
            return a.arithmetic("add", functions.log(a, total), top)

        return entry

    def _products(self, shape: Sequence[int], left: Entries, right: Entries, first: str = ZERO) -> str:
        return self.a.loops(shape, lambda k, total: self.a.intrinsic("fmuladd", left(k), right(k), total), first)

    def _linear(self, step: Instruction) -> Entries:
        shape = step.outputs[0].shape
        parts = [
            (x, self._constant(m.reshape(*x.shape, *shape)))
            for x, m in zip(step.inputs, step.attributes[0], strict=True)
        ]

        def column(matrix: Entries, index: Indices, row: Indices) -> str:
            return matrix((*row, *index))

        def entry(index: Indices) -> str:
            total = ZERO
            for x, matrix in parts:
                total = self._products(x.shape, partial(self.at, x), partial(column, matrix, index), total)
            return total

        return entry

    def _check(self, step: Instruction) -> Entries:
        a, (x, *conditions) = self.a, step.inputs
        holds = functions.is_true(a, LOGIC["AND"](a, *(self.at(slot, ()) for slot in conditions)))
        return lambda index: a.choose(holds, self.at(x, index), number(step.attributes[0]))

    def _lazily(self, step: Instruction) -> Entries:
        """The entries of the output of an instruction that can work out each alone."""
        op, inputs, at = step.op, step.inputs, self.at
        if op == "Broadcast":
            return lambda index: at(inputs[0], index)
        if op == "Transpose":
            return lambda index: at(inputs[0], tuple(index[k] for k in np.argsort(step.attributes[0])))
        if op == "Inner":
            return lambda _: self._products(inputs[0].shape, lambda k: at(inputs[0], k), lambda k: at(inputs[1], k))
        if op == "Dot":
            (x, y), inner = inputs, inputs[0].shape[1:]
            return lambda index: self._products(inner, lambda k: at(x, (index[0], *k)), lambda k: at(y, (*k, index[1])))
        if function := _function(step):
            return lambda index: function(self.a, *(at(slot, index) for slot in inputs))
        methods = {"Reshape": self._reshape, "Take": self._take, "Linear": self._linear, "Check": self._check}
        return methods.get(op, self._reduce)(step)

    def _add_at(
        self, shape: Sequence[int], place: Callable[[Indices], Index], entry: Entries, is_set: bool = False
    ) -> None:
        def add(index: Indices) -> None:
            where, value = place(index), entry(index)
            self.a.store(where, value if is_set else self.a.arithmetic("add", self.a.load(where), value))

        self.a.loops(shape, add)

    def _put(self, step: Instruction) -> None:
        (x,), (places, targets, _), (output,) = step.inputs, step.attributes, step.outputs
        sources, start = self._lookup(places) if len(places) else None, self.reserve(output)
        self.a.loop(output.size, lambda i: self.a.store(self.a.flat([i], [1], start), ZERO))
        if sources:
            self._add_at(
                places.shape, self._lookup(targets + start), lambda k: self.at(x, self._unravel(sources(k), x.shape))
            )

    def _scatter(self, step: Instruction) -> None:
        (x, y, table), start = step.inputs, self.reserve(step.outputs[0])
        self.copy(x, start)
        self._add_at(
            table.shape, self._lookup(table.example + start), lambda k: self.at(y, k), "set" in step.attributes
        )

    def _running_total(self, step: Instruction) -> None:
        (x,), (axis, mode), start = step.inputs, step.attributes, self.reserve(step.outputs[0])

        def along(index: Indices) -> None:
            def add(i: Index, total: str) -> str:
                here = (*index[:axis], i, *index[axis + 1 :])
                self.a.store(self._place(x, here, start), total := self.a.arithmetic(mode, total, self.at(x, here)))
                return total

            self.a.loop(x.shape[axis], add, number(mode == "mul"))

        self.a.loops((*x.shape[:axis], 1, *x.shape[axis + 1 :]), along)

    def _in_row(self, slot: Slot, row: Indices, index: Indices) -> str:
        return self.at(slot, (*row, *index))

    def _loop(self, step: Instruction) -> None:
        a, (body, steps, states, sequences, is_backward) = self.a, step.attributes
        own, stacks = body.inputs[1:], [self.reserve(slot) for slot in step.outputs]
        for slot in step.inputs[states + sequences : -1]:
            self._settle(slot)
        starts = [self.reserve(slot) for slot in own[:states]]
        for first, start in zip(step.inputs, starts, strict=False):
            self.copy(first, start)

        def one(count: Index) -> None:
            time = a.flat([count], [-1], steps - 1) if is_backward else count
            for i in range(states, len(own)):
                row, outer = (time,) * (i < states + sequences), step.inputs[i]
                self._starts.pop(own[i], None)
                self._entries[own[i]] = partial(self._in_row, outer, row)
            self.write(body)
            rows = [a.flat([time], [slot.size], start) for slot, start in zip(body.outputs, stacks, strict=True)]
            for slot, row in zip(body.outputs, rows, strict=True):
                self.copy(slot, row)
            for slot, start, row in zip(own, starts, rows, strict=False):
                a.loop(
                    slot.size, lambda i, s=start, r=row: a.store(a.flat([i], [1], s), a.load(a.flat([i, r], [1, 1])))
                )

        a.loop(steps, one)

    def write(self, block: Block) -> None:
        """Write the instructions of a block whose inputs can be read. Its outputs can be read afterwards."""
        reads = collections.Counter(block.outputs)
        for step in reversed(block.instructions):
            for slot in step.inputs:
                # Each entry is read several times if it is broadcast, and a view hands its own count on.
                is_again = step.op in ("Dot", "Linear", "LogSumExp", "Scatter") and step.outputs[0].size > (
                    step.op != "LogSumExp"
                )
                is_spread = slot.size < step.outputs[0].size and step.op not in ("Take", "Put", "Loop")
                reads[slot] += 2 if is_again or is_spread else reads[step.outputs[0]] if step.op in VIEWS[:3] else 1
        stateful = {"Put": self._put, "Scatter": self._scatter, "CumOp": self._running_total, "Loop": self._loop}
        for step in block.instructions:
            for slot in step.outputs:
                self._starts.pop(slot, None)
            if step.op in stateful:
                stateful[step.op](step)
                continue
            for k, slot in enumerate(step.outputs):
                same = step.inputs[k - len(step.outputs)]
                is_copy = step.op == "OwnGradient"
                self._entries[slot] = partial(self.at, same) if is_copy else self._lazily(step)
                if slot.size == 1 or (reads[slot] > 1 and step.op not in (*VIEWS[:3], "Take")):
                    self._settle(slot)

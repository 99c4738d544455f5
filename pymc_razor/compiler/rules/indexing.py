"""Ops that pick entries, join arrays or write entries into them.

However an Op spells its index, it becomes a table of *positions* in the flattened array.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pymc_razor.array_types import Array
from pymc_razor.compat import is_kind, numpy_index
from pymc_razor.compiler.instructions import Instruction, Slot, Unbatchable, constant, fixed_value
from pymc_razor.compiler.interpreter import perform
from pymc_razor.compiler.numpy_backend import Kernel, kernel, spread
from pymc_razor.compiler.passes.differentiation import ZERO, Backward, derivative
from pymc_razor.compiler.tape import Tape
from pymc_razor.compiler.tracing import Tracer, translation


def _flatten(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))


@translation("Join", "MakeVector", "Split", "ExtractDiag", "Repeat", "FillDiagonal")
def _translate_rearrangement(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """Number the input entries and let the Op show where each number lands."""
    moved = list(range(len(inputs)))
    if is_kind(node.op, "Split", "Repeat"):
        moved = [0]
    elif is_kind(node.op, "Join") and node.inputs[0].type.ndim == 0:
        moved = moved[1:]  # PyTensor 2 passes the axis as the first input.
    values, count = [None if i in moved else fixed_value(slot) for i, slot in enumerate(inputs)], 0
    for i in moved:
        values[i], count = np.arange(count, count + inputs[i].size).reshape(inputs[i].shape), count + inputs[i].size
    numbers = [v.type.clone(dtype="int64")() if i in moved else v for i, v in enumerate(node.inputs)]
    tables = [np.arange(count)] if is_kind(node.op, "MakeVector") else perform(node.op.make_node(*numbers), values)
    return [tape.emit("Take", (np.asarray(table),), [inputs[i] for i in moved])[0] for table in tables]


@kernel("Take")
def _take(inputs: Sequence[Slot], table: Array) -> Kernel:
    """The entries at fixed positions of the inputs laid end to end."""

    def run(*arrays: Array) -> Array:
        size = max(map(len, arrays))
        parts = [_flatten(a if len(a) == size else a.repeat(size, axis=0)) for a in arrays]
        return np.concatenate(parts, axis=1).take(table, axis=1)

    return run if len(inputs) > 1 else lambda x: _flatten(x).take(table, axis=1)


@derivative("Take")
def _through_take(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    table = step.attributes[0].ravel() - sum(slot.size for slot in step.inputs[:i])
    places = np.flatnonzero((table >= 0) & (table < step.inputs[i].size))
    adjoint = backward.tape.broadcast(adjoint, step.outputs[0].shape)
    return backward.tape.emit("Put", (places, table[places], step.inputs[i].shape), [adjoint])[0]


@kernel("Put")
def _put(inputs: Sequence[Slot], places: Array, targets: Array, shape: tuple[int, ...]) -> Kernel:
    """Zeros of this shape, to which the input's entries at `places` are added at `targets`."""
    size = math.prod(shape)
    if len(np.unique(targets)) < len(targets):
        adding = sparse.csr_array((np.ones(len(places)), (targets, places)), shape=(size, inputs[0].size))
        return lambda x: (adding @ _flatten(x).T).T.reshape(len(x), *shape)

    def run(x: Array) -> Array:
        result = np.zeros((len(x), size))
        result[:, targets] = _flatten(x)[:, places]
        return result.reshape(len(x), *shape)

    return run


def _positions(tape: Tape, op: Any, shape: tuple[int, ...], indices: Sequence[Slot]) -> tuple[Slot, Slot | None]:
    """The positions that a Subtensor Op selects, and a slot that says whether its varying indices are in range."""
    index = numpy_index(op, indices)

    def at_zero(entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(*(None if end is None else fixed_value(end) for end in (entry.start, entry.stop, entry.step)))
        if entry.varies and entry.dtype == bool:
            raise Unbatchable
        return np.zeros_like(entry.example) if entry.varies else entry.example

    base_index = [at_zero(entry) for entry in index]
    base = np.asarray(np.arange(math.prod(shape)).reshape(shape)[tuple(base_index)])
    varying, layouts, axis = [], [], 0
    for i, entry in enumerate(index):
        if isinstance(entry, Slot) and entry.varies:
            # Which entry of this index does each selected position read?
            marks = np.arange(entry.size).reshape((-1,) + (1,) * (len(shape) - axis - 1))
            marked = np.broadcast_to(marks, (*shape[:axis], entry.size, *shape[axis + 1 :]))
            probe = (*base_index[:i], np.arange(entry.size).reshape(entry.shape), *base_index[i + 1 :])
            varying.append(entry)
            layouts.append((marked[probe], shape[axis], math.prod(shape[axis + 1 :])))
        is_mask = getattr(base_index[i], "dtype", None) == np.bool_
        axis += base_index[i].ndim if is_mask else base_index[i] is not None
    if not varying:
        return constant(base), None
    positions, in_range = tape.emit("Positions", (base, layouts), varying)
    return positions, in_range


@kernel("Positions")
def _varying_positions(inputs: Sequence[Slot], base: Array, layouts: list[tuple[Array, int, int]]) -> Kernel:
    """`base` is for indices of zero. An index's layout has the entries that are read, its axis's length and stride."""

    def run(*indices: Array) -> list[Array]:
        positions, in_range = base[None], np.ones(1, bool)
        for index, (entries, length, stride) in zip(map(_flatten, indices), layouts, strict=True):
            positions = positions + index.take(entries, axis=1) % length * stride
            in_range = in_range & ((index < length) & (index >= -length)).all(axis=1)
        return [positions, in_range]

    return run


def _undefined_unless(tape: Tracer, result: Slot, in_range: Slot | None) -> Sequence[Slot]:
    """The result, made NaN where an index is out of range. An integer has no NaN, so the program's outputs get it."""
    if in_range and result.dtype.kind == "f":
        return tape.emit("Check", (np.nan,), [result, in_range])
    tape.conditions += [in_range] if in_range else []
    return [result]


def _pick(tape: Tape, x: Slot, positions: Slot) -> Slot:
    return (
        tape.emit("Gather", (), [x, positions]) if positions.varies else tape.emit("Take", (positions.example,), [x])
    )[0]


@translation("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
def _translate_subtensor(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    positions, in_range = _positions(tape, node.op, inputs[0].shape, inputs[1:])
    return _undefined_unless(tape, _pick(tape, inputs[0], positions), in_range)


@kernel("Gather")
def _gather(inputs: Sequence[Slot]) -> Kernel:
    """The entries of the first input at the positions in the second, which vary."""
    return lambda x, table: np.take_along_axis(_flatten(x), _flatten(table), axis=1).reshape(table.shape)


@derivative("Gather")
def _through_gather(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    x, positions = step.inputs
    return backward.tape.emit("Scatter", ("add",), [constant(np.zeros(x.shape)), adjoint, positions])[0]


@translation("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")
def _translate_increment(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    positions, in_range = _positions(tape, node.op, inputs[0].shape, inputs[2:])
    mode = "set" if node.op.set_instead_of_inc else "add once" if getattr(node.op, "ignore_duplicates", 0) else "add"
    return _undefined_unless(tape, tape.emit("Scatter", (mode,), [*inputs[:2], positions])[0], in_range)


@kernel("Scatter")
def _scatter(inputs: Sequence[Slot], mode: str) -> Kernel:
    """The first input, with the second set or added at the positions in the third."""
    shape, length = inputs[0].shape, inputs[0].size

    def run(x: Array, y: Array, table: Array) -> Array:
        size = max(len(x), len(y), len(table))
        where = (_flatten(table) + length * np.arange(size)[:, None]).ravel()
        what = np.broadcast_to(spread(y, table.shape[1:]), (size, *table.shape[1:])).ravel()
        result = np.broadcast_to(x, (size, *shape)).flatten()
        if mode == "add":
            np.add.at(result, where, what)
        else:
            result[where] = what if mode == "set" else result[where] + what
        return result.reshape(size, *shape)

    return run


@derivative("Scatter")
def _through_scatter(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    tape, (x, y, positions) = backward.tape, step.inputs
    if i:
        return backward.unbroadcast(_pick(tape, tape.broadcast(adjoint, x.shape), positions), positions.shape, y)
    return (
        tape.repeat(step, [tape.broadcast(adjoint, x.shape), ZERO, positions]) if "set" in step.attributes else adjoint
    )

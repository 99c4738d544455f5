"""Rules for Ops that move entries around."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compat import is_kind, numpy_index
from pymc_razor.compiler.interpreter import perform
from pymc_razor.compiler.rules.rule import Slot, Step, Unbatchable, constants, rule, spread


def _flat(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))


@rule("ViewOp", "DeepCopyOp", "SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "TypeCastingOp")
def _same(node: Any, slots: Sequence[Slot]) -> Slot:
    return slots[0]


@rule("ZeroGrad", "DisconnectedGrad", "UndefinedGrad", "GradClip", "GradScale")
def _same_but_for_gradient(node: Any, slots: Sequence[Slot]) -> Step:
    return lambda x: x


@rule("Shape", "Shape_i")
def _shape(node: Any, slots: Sequence[Slot]) -> Slot:
    shape = np.array(np.shape(slots[0].example), dtype="int64")
    return Slot(np.asarray(shape[node.op.i]) if is_kind(node.op, "Shape_i") else shape, varies=False)


@rule("ARange", "Nonzero", "Unique", "Eye", "Tri", "MakeSlice", "AllocEmpty", "Scan")
def _ragged(node: Any, slots: Sequence[Slot]) -> Step:
    raise Unbatchable


@rule("DimShuffle")
def _shuffle(node: Any, slots: Sequence[Slot]) -> Step:
    order = node.op.new_order
    kept = [axis for axis in order if axis != "x"]
    dropped = [axis for axis in range(node.inputs[0].ndim) if axis not in kept]
    axes = (0, *(axis + 1 for axis in kept + dropped))
    index = (slice(None), *(None if axis == "x" else slice(None) for axis in order), *(0 for _ in dropped))
    return lambda x: x.transpose(axes)[index]


@rule("Reshape")
def _reshape(node: Any, slots: Sequence[Slot]) -> Step:
    shape = np.reshape(slots[0].example, constants(slots[1:])[0]).shape
    return lambda x, _: x.reshape(len(x), *shape)


@rule("Alloc")
def _alloc(node: Any, slots: Sequence[Slot]) -> Step:
    shape = tuple(int(length) for length in constants(slots[1:]))
    return lambda x, *_: spread(x, shape)


@rule("Join", "MakeVector", "Split", "ExtractDiag", "Repeat", "FillDiagonal")
def _rearrange(node: Any, slots: Sequence[Slot]) -> Step:
    """Number the input entries and let the Op show where each number lands."""
    moved = list(range(len(slots)))
    if is_kind(node.op, "Split", "Repeat"):
        moved = [0]
    elif is_kind(node.op, "Join") and node.inputs[0].type.ndim == 0:
        moved = moved[1:]  # PyTensor 2 passes the axis as the first input.
    constants([slot for i, slot in enumerate(slots) if i not in moved])
    values, count = [slot.example for slot in slots], 0
    for i in moved:
        size = np.size(values[i])
        values[i], count = np.arange(count, count + size).reshape(np.shape(values[i])), count + size
    inputs = [v.type.clone(dtype="int64")() if i in moved else v for i, v in enumerate(node.inputs)]
    tables = [np.arange(count)] if is_kind(node.op, "MakeVector") else perform(node.op.make_node(*inputs), values)

    def step(*arrays: Array) -> Any:
        parts = [_flat(arrays[i]) for i in moved]
        size = max(map(len, parts))
        parts = [part if len(part) == size else part.repeat(size, axis=0) for part in parts]
        source = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        results = [source.take(table, axis=1) for table in tables]
        return results[0] if len(results) == 1 else results

    return step


def _positions(
    op: Any, shape: tuple[int, ...], slots: Sequence[Slot]
) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """Two functions of a Subtensor Op's index inputs: the flat positions selected, and whether any is past the end."""
    index = numpy_index(op, slots)

    def fixed(entry: Any) -> Any:
        if isinstance(entry, slice):
            ends = (entry.start, entry.stop, entry.step)
            return slice(*(None if end is None else constants([end])[0] for end in ends))
        if entry.varies and entry.example.dtype == bool:
            raise Unbatchable
        return np.zeros_like(entry.example) if entry.varies else entry.example

    base_index = [fixed(entry) for entry in index]
    base = np.arange(np.prod(shape, dtype=int)).reshape(shape)[tuple(base_index)]
    moving, axis = [], 0
    for i, entry in enumerate(index):
        if isinstance(entry, Slot) and entry.varies:
            # Which entry of this index does each selected position read?
            size = entry.example.size
            marks = np.arange(size).reshape((-1,) + (1,) * (len(shape) - axis - 1))
            marked = np.broadcast_to(marks, (*shape[:axis], size, *shape[axis + 1 :]))
            probe = (*base_index[:i], np.arange(size).reshape(entry.example.shape), *base_index[i + 1 :])
            stride = np.prod(shape[axis + 1 :], dtype=int)
            moving.append((list(slots).index(entry), marked[probe], shape[axis], stride))
        is_mask = getattr(base_index[i], "dtype", None) == np.bool_
        axis += base_index[i].ndim if is_mask else base_index[i] is not None

    def positions(*indices: Array) -> Array:
        result = np.asarray(base)[None]
        for i, reads, length, stride in moving:
            result = result + _flat(indices[i]).take(reads, axis=1) % length * stride
        return result

    def outside(*indices: Array) -> Array:
        return np.any([((_flat(indices[i]) >= n) | (_flat(indices[i]) < -n)).any(axis=1) for i, _, n, _ in moving], 0)

    return positions, outside


def _guarded(step: Step, node: Any, outside: Callable[..., Array], first: int) -> Step:
    """The step, undefined at the points where an index among its inputs from `first` on is past the end."""
    if not node.outputs[0].type.dtype.startswith("float"):
        step.fault = lambda *arrays: outside(*arrays[first:])  # type: ignore[attr-defined]
        return step

    def guarded(*arrays: Array) -> Array:
        result, undefined = step(*arrays), outside(*arrays[first:])
        return (
            np.where(undefined.reshape((-1,) + (1,) * (result.ndim - 1)), np.nan, result) if undefined.any() else result
        )

    return guarded


@rule("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
def _gather(node: Any, slots: Sequence[Slot]) -> Step:
    positions, outside = _positions(node.op, slots[0].example.shape, slots[1:])
    if not any(slot.varies for slot in slots[1:]):
        table = positions()[0]
        return lambda x, *_: _flat(x).take(table, axis=1)

    def step(x: Array, *indices: Array) -> Array:
        table = positions(*indices)
        return np.take_along_axis(_flat(x), _flat(table), axis=1).reshape(table.shape)

    return _guarded(step, node, outside, 1)


@rule("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")
def _scatter(node: Any, slots: Sequence[Slot]) -> Step:
    shape, length = slots[0].example.shape, slots[0].example.size
    positions, outside = _positions(node.op, shape, slots[2:])

    def step(x: Array, y: Array, *indices: Array) -> Array:
        table = positions(*indices)
        size = max(len(x), len(y), len(table))
        where = (_flat(table) + length * np.arange(size)[:, None]).ravel()
        what = np.broadcast_to(spread(y, table.shape[1:]), (size, *table.shape[1:])).ravel()
        result = np.broadcast_to(x, (size, *shape)).flatten()
        if node.op.set_instead_of_inc:
            result[where] = what
        elif getattr(node.op, "ignore_duplicates", False):
            result[where] += what
        else:
            np.add.at(result, where, what)
        return result.reshape(size, *shape)

    return _guarded(step, node, outside, 2) if any(slot.varies for slot in slots[2:]) else step

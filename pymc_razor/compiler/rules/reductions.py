"""Ops that work along axes: sums and other reductions, running totals, sorting and the softmax."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.compat import is_kind
from pymc_razor.compiler.instructions import Instruction, Slot, Unbatchable, fixed_value
from pymc_razor.compiler.numpy_backend import Kernel, kernel
from pymc_razor.compiler.passes.algebra import padded_shape
from pymc_razor.compiler.passes.differentiation import Backward, derivative
from pymc_razor.compiler.rules.elementwise import wide_dtype
from pymc_razor.compiler.tape import FLOAT, Tape
from pymc_razor.compiler.tracing import Tracer, translation

# NumPy reduces an axis this short several times faster slice by slice.
SHORT_AXIS = 6
Axes = tuple[int, ...]
_UFUNCS: dict[str, np.ufunc] = {
    "Sum": np.add,
    "Prod": np.multiply,
    "Max": np.maximum,
    "Min": np.minimum,
    "All": np.logical_and,
    "Any": np.logical_or,
}


def reduced_axes(op: Any, ndim: int) -> Axes:
    axes = range(ndim) if op.axis is None or ndim == 0 else np.atleast_1d(op.axis)
    return tuple(int(axis) % ndim for axis in axes)


def _behind_batch(axes: Axes) -> Axes:
    return tuple(axis + 1 for axis in axes)


@translation(*_UFUNCS)
def _translate_reduction(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    axes = reduced_axes(node.op, node.inputs[0].ndim)
    return tape.emit_node(node, inputs, axes, wide_dtype(node.outputs[0].type.dtype), False)


def _reduction(ufunc: np.ufunc, inputs: Sequence[Slot], axes: Axes, dtype: np.dtype, keep: bool) -> Kernel:
    """With `keep`, the reduced axes stay with length 1."""
    shape, shifted = inputs[0].shape, _behind_batch(axes)
    long = [axis for axis in axes if shape[axis] != 1]
    if len(long) != 1 or not 1 < shape[long[0]] <= SHORT_AXIS:
        return lambda x: ufunc.reduce(x, axis=shifted, dtype=dtype, keepdims=keep)
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape) if keep or axis not in axes)
    slices = [(*(slice(None),) * (long[0] + 1), i) for i in range(shape[long[0]])]
    pairwise = functools.partial(ufunc, dtype=dtype)
    return lambda x: functools.reduce(pairwise, [x[index] for index in slices]).reshape(len(x), *kept)


for _name, _ufunc in _UFUNCS.items():
    kernel(_name)(functools.partial(_reduction, _ufunc))


def _restore_axes(tape: Tape, x: Slot, step: Instruction) -> Slot:
    """A reduction's output or its adjoint, with the reduced axes in their places again."""
    axes, ndim = step.attributes[0], len(step.inputs[0].shape)
    if len(step.outputs[0].shape) == ndim:
        return x
    lengths = iter(padded_shape(x, ndim - len(axes)))
    return tape.reshape(x, tuple(1 if axis in axes else next(lengths) for axis in range(ndim)))


@derivative("Sum")
def _through_sum(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    return _restore_axes(backward.tape, adjoint, step)


@translation("LogSumExp", "ProdWithoutZeros", "Softmax", "LogSoftmax", "SoftmaxGrad")
def _translate_along_axes(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    if inputs[0].dtype.kind == "c" and is_kind(node.op, "LogSumExp"):
        raise Unbatchable
    return tape.emit_node(node, inputs, reduced_axes(node.op, node.inputs[0].ndim))


@kernel("LogSumExp")
def _log_sum_exp(inputs: Sequence[Slot], axes: Axes) -> Kernel:
    largest, total = _reduction(np.maximum, inputs, axes, FLOAT, True), _reduction(np.add, inputs, axes, FLOAT, False)

    def run(x: Array) -> Array:
        top = np.clip(largest(x), -1e308, 1e308)
        sums = total(np.exp(x - top))
        return np.log(sums) + top.reshape(sums.shape)

    return run


@derivative("LogSumExp")
def _through_log_sum_exp(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    tape = backward.tape
    shares = tape.apply("Exp", tape.apply("Sub", step.inputs[0], _restore_axes(tape, step.outputs[0], step)))
    return backward.multiply(_restore_axes(tape, adjoint, step), shares)


@kernel("ProdWithoutZeros")
def _product_without_zeros(inputs: Sequence[Slot], axes: Axes) -> Kernel:
    return lambda x: np.where(x == 0, 1, x).prod(axis=_behind_batch(axes)) * x.any(axis=_behind_batch(axes))


@kernel("Softmax")
def _softmax(inputs: Sequence[Slot], axes: Axes) -> Kernel:
    return functools.partial(special.softmax, axis=_behind_batch(axes))


@kernel("LogSoftmax")
def _log_softmax(inputs: Sequence[Slot], axes: Axes) -> Kernel:
    return functools.partial(special.log_softmax, axis=_behind_batch(axes))


@kernel("SoftmaxGrad")
def _softmax_gradient(inputs: Sequence[Slot], axes: Axes) -> Kernel:
    return lambda outer, p: p * (outer - (outer * p).sum(axis=_behind_batch(axes), keepdims=True))


@translation("CumOp")
def _translate_running_total(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    return tape.emit_node(node, inputs, *reduced_axes(node.op, node.inputs[0].ndim), node.op.mode)


@kernel("CumOp")
def _running_total(inputs: Sequence[Slot], axis: int, mode: str) -> Kernel:
    return functools.partial((np.add if mode == "add" else np.multiply).accumulate, axis=axis + 1)


@translation("SortOp", "ArgSortOp")
def _translate_sort(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    axis = int(fixed_value(inputs[1]) if len(inputs) > 1 else node.op.axis) % node.inputs[0].ndim
    return tape.emit("Sort", (axis, node.op.kind, is_kind(node.op, "ArgSortOp")), inputs, node)


@kernel("Sort")
def _sort(inputs: Sequence[Slot], axis: int, algorithm: Any, gives_order: bool) -> Kernel:
    return lambda x, *_: (np.argsort if gives_order else np.sort)(x, axis=axis + 1, kind=algorithm)

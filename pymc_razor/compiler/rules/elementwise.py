"""Rules for elementwise Ops and reductions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.compat import is_kind, kind_names
from pymc_razor.compiler.rules.rule import Slot, Step, Unbatchable, constants, rule

# NumPy reduces an axis this short several times faster slice by slice.
SHORT_AXIS = 6


def _chain(ufunc: np.ufunc) -> Step:
    return lambda *terms: functools.reduce(ufunc, terms)


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


# Scalar Ops that name no NumPy function, take many arguments, or have a faster form than SciPy's.
_SCALAR: dict[str, Step] = {
    "Add": _chain(np.add),
    "Mul": _chain(np.multiply),
    "AND": _chain(np.bitwise_and),
    "OR": _chain(np.bitwise_or),
    "Maximum": _chain(np.maximum),
    "Minimum": _chain(np.minimum),
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "Second": lambda model, x: np.broadcast_to(x, np.broadcast_shapes(np.shape(model), np.shape(x))),
    "Identity": lambda x: x,
    "Cast": lambda x: x,
    "RoundHalfAwayFromZero": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": _softplus,
    "Log1mexp": _log1mexp,
    "TriGamma": lambda x: special.zeta(2, x),
    "MulWithoutZeros": lambda x, y: np.where(x == 0, y, np.where(y == 0, x, x * y)),
}


def _wide(dtype: str) -> np.dtype:
    """Every float is computed in double precision, whatever the graph asks for."""
    return np.dtype("float64" if dtype.startswith("float") else "complex128" if dtype.startswith("complex") else dtype)


def _scalar_graph(fgraph: Any) -> Step:
    """The inner graph of a scalar Op, on arrays."""
    nodes = [(node, _scalar_step(node.op, node)) for node in fgraph.toposort()]
    fixed = {v: v.data for v in fgraph.variables if isinstance(v, Constant)}

    def step(*arrays: Array) -> list[Array]:
        values = fixed | dict(zip(fgraph.inputs, arrays, strict=True))
        for node, function in nodes:
            result = function(*(values[v] for v in node.inputs))
            values.update(zip(node.outputs, result if len(node.outputs) > 1 else [result], strict=True))
        return [values[v] for v in fgraph.outputs]

    return step


def _scalar_loop(op: Any) -> Step:
    """A scalar loop, as in the derivatives of the incomplete gamma and beta functions."""
    body = _scalar_graph(op.fgraph)
    dtypes = [_wide(v.type.dtype) for v in op.fgraph.outputs]
    carried = len(dtypes) - op.is_while

    def step(*arrays: Array) -> list[Array]:
        shape = np.broadcast_shapes(*map(np.shape, arrays))
        limit, *state = (np.broadcast_to(a, shape).ravel() for a in arrays)
        results = [s.astype(dtype) for s, dtype in zip(state[:carried], dtypes, strict=False)]
        results += [np.zeros(limit.size, bool)] * op.is_while
        # An entry whose input is NaN never meets the stopping rule, and its result is NaN anyway.
        sane = ~np.any([np.isnan(s) for s in state[carried:]], axis=0)
        active, count = np.flatnonzero((limit > 0) & sane), 0
        while active.size:
            updates = body(*(s[active] for s in results[:carried] + state[carried:]))
            for result, update in zip(results, updates, strict=True):
                result[active] = update
            count += 1
            going = limit[active] > count
            active = active[going & ~results[-1][active] if op.is_while else going]
        return [result.reshape(shape) for result in results]

    return step


def _scalar_step(op: Any, node: Any) -> Step:
    """A scalar Op as a function of arrays, with the result types that `node` declares."""
    dtypes = [_wide(v.type.dtype) for v in node.outputs]
    if is_kind(op, "ScalarLoop", "Composite"):
        inner = _scalar_loop(op) if is_kind(op, "ScalarLoop") else _scalar_graph(op.fgraph)
        return inner if len(dtypes) > 1 else lambda *arrays: inner(*arrays)[0]
    known = next((_SCALAR[kind] for kind in kind_names(op) if kind in _SCALAR), None)
    if known is None and (spec := getattr(op, "nfunc_spec", None)):
        name = spec[0].rpartition(".")[2]
        known = getattr(special if spec[0].startswith("scipy") else np, name, None)
    function = known or np.vectorize(op.impl, otypes=dtypes)
    if len(dtypes) > 1 or all(v.type.dtype == dtypes[0] for v in node.inputs):
        return function
    dtype = dtypes[0]
    if is_kind(op, "Switch"):
        return lambda condition, x, y: np.asarray(np.where(condition, x, y), dtype)
    has_complex = any(v.type.dtype.startswith("complex") for v in node.inputs)
    if has_complex or (dtype.kind not in "fc" and not is_kind(op, "Add", "Mul", "Sub")):
        return lambda *arrays: np.asarray(function(*arrays)).astype(dtype, copy=False)
    # NumPy would take the logarithm of a small integer in half precision, and add booleans as "or".
    return lambda *arrays: function(*[np.asarray(a, dtype) for a in arrays])


@rule("ScalarOp")
def _scalar(node: Any, slots: Sequence[Slot]) -> Step:
    return _scalar_step(node.op, node)


@rule("Elemwise")
def _elemwise(node: Any, slots: Sequence[Slot]) -> Step | Slot:
    op = node.op.scalar_op
    shape = np.broadcast_shapes(*(np.shape(slot.example) for slot in slots))
    dtype = _wide(node.outputs[0].type.dtype)
    chosen = slots[1] if is_kind(op, "Second") else None
    if is_kind(op, "Switch") and not slots[0].varies:
        condition = slots[0].example
        chosen = slots[1] if np.all(condition) else None if np.any(condition) else slots[2]
    if chosen is not None and not chosen.varies:
        return Slot(np.broadcast_to(np.asarray(chosen.example, dtype), shape), varies=False)
    if chosen is not None and chosen.example.shape == shape and chosen.example.dtype == dtype:
        return chosen
    if is_kind(op, "Pow") and dtype.kind == "f" and not slots[1].varies and slots[1].example.size == 1:
        # NumPy has fast paths for squares and roots, but only if the exponent is a scalar.
        exponent = float(slots[1].example.item())
        return lambda base, _: np.asarray(base, dtype) ** exponent
    return _scalar_step(op, node)


def reduced_axes(op: Any, ndim: int) -> tuple[int, ...]:
    axes = range(ndim) if op.axis is None or ndim == 0 else np.atleast_1d(op.axis)
    return tuple(int(axis) % ndim for axis in axes)


def _axes(op: Any, ndim: int) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in reduced_axes(op, ndim))


def reduction(ufunc: np.ufunc, shape: tuple[int, ...], axes: Sequence[int], dtype: np.dtype, *, keep: bool) -> Step:
    """Reduces some of the axes of an array whose shape at each point is `shape`."""
    long = [axis for axis in axes if shape[axis] != 1]
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(shape) if keep or axis not in axes)
    if len(long) != 1 or not 1 < shape[long[0]] <= SHORT_AXIS:
        return lambda x: ufunc.reduce(x, axis=tuple(axis + 1 for axis in axes), dtype=dtype, keepdims=keep)
    slices = [(*(slice(None),) * (long[0] + 1), i) for i in range(shape[long[0]])]
    pairwise = functools.partial(ufunc, dtype=dtype)
    return lambda x: functools.reduce(pairwise, [x[index] for index in slices]).reshape(len(x), *kept)


_REDUCTIONS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "AND": np.logical_and,
    "OR": np.logical_or,
}


@rule("Sum", "Prod", "Max", "Min", "All", "Any")
def _reduce(node: Any, slots: Sequence[Slot]) -> Step:
    ufunc = _REDUCTIONS[type(node.op.scalar_op).__name__]
    axes, dtype = reduced_axes(node.op, node.inputs[0].ndim), _wide(node.outputs[0].type.dtype)
    return reduction(ufunc, slots[0].example.shape, axes, dtype, keep=False)


@rule("LogSumExp")
def _log_sum_exp(node: Any, slots: Sequence[Slot]) -> Step:
    if slots[0].example.dtype.kind == "c":
        raise Unbatchable
    shape, axes = slots[0].example.shape, reduced_axes(node.op, node.inputs[0].ndim)
    largest = reduction(np.maximum, shape, axes, np.dtype(float), keep=True)
    total = reduction(np.add, shape, axes, np.dtype(float), keep=False)

    def step(x: Array) -> Array:
        top = np.clip(largest(x), -1e308, 1e308)
        sums = total(np.exp(x - top))
        return np.log(sums) + top.reshape(sums.shape)

    return step


@rule("ProdWithoutZeros")
def _product_without_zeros(node: Any, slots: Sequence[Slot]) -> Step:
    axes = _axes(node.op, node.inputs[0].ndim)
    return lambda x: np.where(x == 0, 1, x).prod(axis=axes) * x.any(axis=axes)


@rule("CumOp")
def _accumulate(node: Any, slots: Sequence[Slot]) -> Step:
    ufunc = np.add if node.op.mode == "add" else np.multiply
    (axis,) = _axes(node.op, node.inputs[0].ndim)
    return lambda x: ufunc.accumulate(x, axis=axis)


@rule("SortOp", "ArgSortOp")
def _sort(node: Any, slots: Sequence[Slot]) -> Step:
    function = np.argsort if is_kind(node.op, "ArgSortOp") else np.sort
    axis = int(constants(slots[1:])[0] if len(slots) > 1 else node.op.axis) % node.inputs[0].ndim
    return lambda x, *_: function(x, axis=axis + 1, kind=node.op.kind)


@rule("Softmax", "LogSoftmax")
def _softmax(node: Any, slots: Sequence[Slot]) -> Step:
    function = special.softmax if is_kind(node.op, "Softmax") else special.log_softmax
    return functools.partial(function, axis=_axes(node.op, node.inputs[0].ndim))


@rule("SoftmaxGrad")
def _softmax_gradient(node: Any, slots: Sequence[Slot]) -> Step:
    axes = _axes(node.op, node.inputs[0].ndim)
    return lambda outer, p: p * (outer - (outer * p).sum(axis=axes, keepdims=True))


@rule("CheckAndRaise")
def _check(node: Any, slots: Sequence[Slot]) -> Step | Slot:
    """A batch cannot raise for one point: invalid parameters give -inf, and failed assertions NaN."""
    if all(not slot.varies and np.all(slot.example) for slot in slots[1:]):
        return slots[0]
    failure = -np.inf if getattr(node.op, "can_be_replaced_by_ninf", False) else np.nan
    if not node.outputs[0].type.dtype.startswith("float"):
        return slots[0]

    def step(x: Array, *conditions: Array) -> Array:
        holds = functools.reduce(np.logical_and, conditions)
        return np.where(holds.reshape((-1,) + (1,) * (x.ndim - 1)), x, failure)

    return step


@rule("IfElse")
def _branch(node: Any, slots: Sequence[Slot]) -> Step:
    count = len(node.outputs)
    if any(x.example.shape != y.example.shape for x, y in zip(slots[1:], slots[1 + count :], strict=False)):
        raise Unbatchable

    def step(condition: Array, *branches: Array) -> Any:
        pairs = zip(branches[:count], branches[count:], strict=True)
        results = [np.where(condition.reshape((-1,) + (1,) * (x.ndim - 1)), x, y) for x, y in pairs]
        return results[0] if count == 1 else results

    return step

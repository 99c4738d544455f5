"""Elementwise functions, branches and checks.

The attributes of an elementwise instruction are PyTensor's scalar Op, and the dtypes of its inputs and outputs.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from scipy import special

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind, kind_names
from pymc_razor.compiler.instructions import Instruction, Slot, Unbatchable, always_hold, constant
from pymc_razor.compiler.interpreter import perform
from pymc_razor.compiler.numpy_backend import Kernel, kernel
from pymc_razor.compiler.passes.differentiation import ZERO, Backward, derivative
from pymc_razor.compiler.tape import FLOAT, NAMED_SCALARS
from pymc_razor.compiler.tracing import Tracer, translation


def _chain(ufunc: np.ufunc) -> Kernel:
    return lambda *terms: functools.reduce(ufunc, terms)


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Array) -> Array:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


# Scalar Ops that name no NumPy function, take many arguments, or have a faster form than SciPy's.
_SCALAR: dict[str, Kernel] = {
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
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "TrueDiv": np.divide}
Dtypes = tuple[np.dtype, ...]


@functools.cache
def wide_dtype(dtype: Any) -> np.dtype:
    """Every float is computed in double precision, whatever the graph asks for."""
    return np.dtype({"f": float, "c": complex}.get(np.dtype(dtype).kind, dtype))


def _dtypes(node: Any) -> tuple[Dtypes, Dtypes]:
    """Those that a node declares for its inputs, and those in which its outputs are computed."""
    return tuple(np.dtype(v.type.dtype) for v in node.inputs), tuple(wide_dtype(v.type.dtype) for v in node.outputs)


def _scalar_graph(fgraph: Any) -> Kernel:
    """The inner graph of a scalar Op, on arrays."""
    nodes = [(node, _scalar_function(node.op, *_dtypes(node))) for node in fgraph.toposort()]
    fixed = {v: v.data for v in fgraph.variables if isinstance(v, Constant)}

    def run(*arrays: Array) -> list[Array]:
        values = fixed | dict(zip(fgraph.inputs, arrays, strict=True))
        for node, function in nodes:
            result = function(*(values[v] for v in node.inputs))
            values.update(zip(node.outputs, result if type(result) is list else [result], strict=True))
        return [values[v] for v in fgraph.outputs]

    return run


def _scalar_loop(op: Any) -> Kernel:
    """A scalar loop, as in the derivatives of the incomplete gamma and beta functions."""
    body = _scalar_graph(op.fgraph)
    dtypes = [wide_dtype(v.type.dtype) for v in op.fgraph.outputs]
    carried = len(dtypes) - op.is_while

    def run(*arrays: Array) -> list[Array]:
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

    return run


def _scalar_function(op: Any, given: Dtypes, wanted: Dtypes) -> Kernel:
    """A scalar Op as a function of arrays, from inputs of the `given` dtypes to outputs of the `wanted` ones."""
    kinds, dtype = kind_names(op), wanted[0]
    if kinds and kinds[0] in _ARITHMETIC and len(given) == 2 and dtype == FLOAT:
        return functools.partial(_ARITHMETIC[kinds[0]], dtype=float)
    if is_kind(op, "ScalarLoop", "Composite"):
        return _scalar_loop(op) if is_kind(op, "ScalarLoop") else _scalar_graph(op.fgraph)
    known = next((_SCALAR[kind] for kind in kinds if kind in _SCALAR), None)
    if known is None and (spec := getattr(op, "nfunc_spec", None)):
        known = getattr(special if spec[0].startswith("scipy") else np, spec[0].rpartition(".")[2], None)
    function = known or np.vectorize(op.impl, otypes=wanted)
    if len(wanted) > 1:
        return lambda *arrays: list(function(*arrays))
    if all(other == dtype for other in given):
        return function
    if is_kind(op, "Switch"):
        return lambda condition, x, y: np.asarray(np.where(condition, x, y), dtype)
    if any(other.kind == "c" for other in given) or (dtype.kind not in "fc" and not is_kind(op, "Add", "Mul", "Sub")):
        return lambda *arrays: np.asarray(function(*arrays)).astype(dtype, copy=False)
    # NumPy would take the logarithm of a small integer in half precision, and add booleans as "or".
    return lambda *arrays: function(*[np.asarray(a, dtype) for a in arrays])


@translation("Elemwise", "ScalarOp")
def _translate(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    op, (given, wanted) = getattr(node.op, "scalar_op", node.op), _dtypes(node)
    name = next(iter(kind_names(op)), "")
    chosen = inputs[1] if name == "Second" else None
    if name == "Switch" and not inputs[0].varies:
        condition = inputs[0].example
        chosen = inputs[1] if np.all(condition) else None if np.any(condition) else inputs[2]
    if chosen is not None:
        shape = np.broadcast_shapes(*(slot.shape for slot in inputs))
        if not chosen.varies:
            return [Slot(np.broadcast_to(np.asarray(chosen.example, wanted[0]), shape), varies=False)]
        if chosen.shape == shape and chosen.dtype == wanted[0]:
            return [chosen]
    name = name if name in NAMED_SCALARS else "Elementwise" if len(wanted) == 1 else "MultiElementwise"
    return tape.emit(name, (op, given, wanted), inputs, node)


@kernel("Elementwise", "MultiElementwise", *NAMED_SCALARS)
def _elementwise(inputs: Sequence[Slot], op: Any, given: Dtypes, wanted: Dtypes) -> Kernel:
    if type(op) is type(NAMED_SCALARS["Pow"]) and wanted[0] == FLOAT and not inputs[1].varies and inputs[1].size == 1:
        # NumPy has fast paths for squares and roots, but only if the exponent is a scalar.
        exponent = float(inputs[1].example.item())
        return lambda base, _: np.asarray(base, float) ** exponent
    return _scalar_function(op, given, wanted)


@kernel("MulOrZero")
def _product_or_zero(inputs: Sequence[Slot]) -> Kernel:
    """A product in which zero times anything, even NaN, is zero."""
    return lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b)


@functools.lru_cache(maxsize=512)
def _partial_graph(op: Any, dtypes: Dtypes, i: int) -> tuple[list[Tensor], Tensor]:
    """A scalar Op's derivative in input `i`, as a graph of scalars. It serves for arrays of any shape."""
    inputs = [pt.scalar(dtype=dtype.name) for dtype in dtypes]
    return inputs, pt.grad(pt.elemwise.Elemwise(op)(*inputs), inputs[i], disconnected_inputs="ignore")


def _partial_by_pytensor(tape: Tracer, step: Instruction, i: int) -> list[Slot]:
    inputs, graph = _partial_graph(*step.attributes[:2], i)
    return tape.trace([graph], dict(zip(inputs, step.inputs, strict=True)))


def _partial_of_quotient(tape: Tracer, step: Instruction, i: int) -> list[Slot]:
    inverse = tape.apply("TrueDiv", constant(1.0), step.inputs[1])
    return [inverse, constant(-1.0), step.outputs[0]] if i else [inverse]


def _partial_of_switch(tape: Tracer, step: Instruction, i: int) -> list[Slot]:
    is_taken = tape.apply("NEQ" if i == 1 else "EQ", step.inputs[0], constant(False), dtype=np.dtype(bool))
    return [tape.apply("Mul", is_taken, constant(1.0)) if i else ZERO]


# Each gives factors whose product is an instruction's derivative in its input i.
_PARTIALS: dict[str, Callable[[Tracer, Instruction, int], list[Slot]]] = {
    "Add": lambda tape, step, i: [],
    "Sub": lambda tape, step, i: [constant(-1.0)] * i,
    "Neg": lambda tape, step, i: [constant(-1.0)],
    "Mul": lambda tape, step, i: [*step.inputs[:i], *step.inputs[i + 1 :]],
    "Sqr": lambda tape, step, i: [constant(2.0), step.inputs[0]],
    "TrueDiv": _partial_of_quotient,
    "Switch": _partial_of_switch,
}


@derivative("Elementwise", *NAMED_SCALARS)
def _chain_rule(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    factors = _PARTIALS.get(step.op, _partial_by_pytensor)(backward.tape, step, i)
    product = functools.reduce(backward.multiply, factors, adjoint)
    return backward.unbroadcast(product, step.outputs[0].shape, step.inputs[i])


@translation("IfElse")
def _translate_branch(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    if not inputs[0].varies:
        return perform(node, [inputs[0].example, *inputs[1:]])
    pairs = list(zip(inputs[1:], inputs[1 + len(node.outputs) :], strict=False))
    if any(x.shape != y.shape for x, y in pairs):
        raise Unbatchable
    return [
        tape.apply("Switch", tape.reshape(inputs[0], (1,) * len(x.shape)), x, y, dtype=np.result_type(x.dtype, y.dtype))
        for x, y in pairs
    ]


@translation("CheckAndRaise")
def _translate_check(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """A batch cannot raise for one point, so invalid parameters give -inf, and failed assertions NaN."""
    if always_hold(inputs[1:]) or not node.outputs[0].type.dtype.startswith("float"):
        return inputs[:1]
    return tape.emit("Check", (-np.inf if getattr(node.op, "can_be_replaced_by_ninf", False) else np.nan,), inputs)


@kernel("Check")
def _check(inputs: Sequence[Slot], failure: float) -> Kernel:
    """The first input, or `failure` at the points where any of the others is false."""

    def run(x: Array, *conditions: Array) -> Array:
        holds = functools.reduce(np.logical_and, conditions)
        return np.where(holds.reshape((-1,) + (1,) * (x.ndim - 1)), x, failure)

    return run


@derivative("Check")
def _through_check(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    return ZERO if i else adjoint

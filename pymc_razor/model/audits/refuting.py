"""Proving that the data are impossible under a model, whatever its parameters are.

No search can show that, so it is done by interval arithmetic: each entry gets a lowest and a highest value.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import MOVES, is_kind, kind_names
from pymc_razor.compiler.interpreter import Interpreter
from pymc_razor.compiler.program import evaluate
from pymc_razor.model.coordinates.coordinates import Dequantisation, image, is_elementwise, steps_of
from pymc_razor.model.reading.model_graph import Free, ModelGraph

Range: TypeAlias = tuple[Any, Any]

# These are monotonic in each argument, so their extremes are at the corners of the arguments' ranges.
_MONOTONIC = {
    *("Add", "Sub", "Neg", "Mul", "Maximum", "Minimum", "Clip", "Second", "Identity", "Floor", "Ceil"),
    *("Exp", "Log", "Log1p", "Sqrt", "Sigmoid", "Softplus", "Tanh", "Erf", "Erfc", "LT", "LE", "GT", "GE"),
}


def _support(model_graph: ModelGraph, variable: Free, known: dict[Tensor, Range]) -> Range:
    shape, steps = variable.initial.shape, steps_of(variable.transform)
    if variable.is_discrete:
        cells = Dequantisation(variable.rv)
        ends = [] if cells.count is None else [cells.lowest + 0 * cells.count, cells.lowest + cells.count - 1]
    else:
        is_box = not variable.rv.owner.op.ndim_supp and all(is_elementwise(step, variable.rv) for step in steps)
        ends = list(image(steps, variable.rv, shape)) if is_box else []
    low, high = _ranges(model_graph, model_graph.bind(ends), known) if ends else [(-np.inf, np.inf)] * 2
    return np.broadcast_to(low[0], shape), np.broadcast_to(high[1], shape)


def _elementwise(kind: str, function: Any, ranges: Sequence[Range]) -> Range | None:
    if kind == "Switch":
        (low, high), first, second = ranges
        always, never = (low > 0) | (high < 0), (low == 0) & (high == 0)
        either = np.minimum(first[0], second[0]), np.maximum(first[1], second[1])
        return tuple(np.where(always, a, np.where(never, b, c)) for a, b, c in zip(first, second, either, strict=True))
    if kind == "EQ":
        (a, b), (c, d) = ranges
        return (a == b) & (b == c) & (c == d), (a <= d) & (c <= b)
    if kind in ("Cast", "AND", "OR"):
        return function([low for low, _ in ranges]), function([high for _, high in ranges])
    if kind not in _MONOTONIC:
        return None
    corners = [function([r[i] for r, i in zip(ranges, ends, strict=True)]) for ends in np.ndindex((2,) * len(ranges))]
    if kind == "Add":  # A term that is certainly -inf rules the point out, however large the others may be.
        is_ruled_out = np.any(np.broadcast_arrays(*(high == -np.inf for _, high in ranges)), axis=0)
        corners = [np.where(is_ruled_out, -np.inf, corner) for corner in corners]
    return np.min(corners, axis=0), np.max(corners, axis=0)


def _through(node: Any, ranges: Sequence[Range]) -> Range | None:
    op, dtype = node.op, node.outputs[0].type.dtype
    kind = next(iter(kind_names(op.scalar_op)), "") if is_kind(op, "Elemwise") else ""

    def function(values: Sequence[Any]) -> Array:
        if kind in ("AND", "OR"):
            return (np.minimum if kind == "AND" else np.maximum).reduce(np.broadcast_arrays(*values))
        # In floats, because an integer's range may be endless.
        floats = [v.type.clone(dtype="float64")() for v in node.inputs]
        (value,) = evaluate([op(*floats)], dict(zip(floats, [np.asarray(v, float) for v in values], strict=True)))
        return value.astype(float)

    if is_kind(op, "Join", "MakeVector"):
        return None
    if kind == "Cast":
        return ranges[0] if dtype.startswith("float") else None
    if kind:
        return None if kind in ("AND", "OR") and dtype != "bool" else _elementwise(kind, function, ranges)
    if is_kind(op, "CheckAndRaise", "SpecifyShape", "ViewOp"):
        return ranges[0]
    if (
        is_kind(op, *MOVES, "Reshape", "Sum")
        and all(low is high for low, high in ranges[1:])
        and len(node.outputs) == 1
    ):
        data = node.inputs[0].type.clone(dtype="float64")()
        others = {v: low for v, (low, _) in zip(node.inputs[1:], ranges[1:], strict=True)}
        low, high = (
            evaluate([op(data, *node.inputs[1:])], others | {data: np.asarray(end, float)})[0] for end in ranges[0]
        )
        return low, high
    return None


def _ranges(model_graph: ModelGraph, outputs: Sequence[Tensor], known: dict[Tensor, Range]) -> list[Range]:
    nodes = list(toposort(outputs, blockers=list(known)))
    needed = [v for v in (*outputs, *(v for node in nodes for v in (*node.inputs, *node.outputs))) if v not in known]
    examples = dict(zip(needed, Interpreter()(needed, model_graph.examples), strict=True))

    def range_of(variable: Tensor) -> Range:
        return known[variable] if variable in known else (examples[variable],) * 2

    for node in (node for node in nodes if any(v in known for v in node.inputs)):
        found = _through(node, [range_of(v) for v in node.inputs])
        for variable in node.outputs:
            low, high = found or (np.nan, np.nan)
            least, most = (0, 1) if variable.type.dtype == "bool" else (-np.inf, np.inf)
            ends = np.where(np.isnan(low), least, low), np.where(np.isnan(high), most, high)
            low, high = (np.broadcast_to(end, np.shape(examples[variable])) for end in ends)
            known[variable] = low, high
    return [range_of(variable) for variable in outputs]


def is_refuted(model_graph: ModelGraph, likelihood: Sequence[Tensor]) -> bool:
    """Whether some entry of the likelihood is proved to be -inf all over the prior's support."""
    known: dict[Tensor, Range] = {}
    for variable in model_graph.in_order:
        known[variable.symbol] = _support(model_graph, variable, known)
    return any(np.any(high == -np.inf) for _, high in _ranges(model_graph, likelihood, known))

"""Which entries of a graph are zero, or equal, whatever the parameters are.

Its values at a point cannot tell: a knot, a threshold or an underflow makes zeros that are gone at another.
So every function of the parameters but sums and products is replaced by an arbitrary positive one.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind

_ARITHMETIC = ("Add", "Sub", "Neg", "Mul", "TrueDiv", "Sqr", "Identity", "Second")
_STEPS = ("Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "Sign", "IntDiv", "Mod")


def _arbitrary_function(inputs: Sequence[Tensor], rng: np.random.Generator) -> Tensor:
    """A positive function of the inputs, entry by entry, in which any difference between them shows."""
    finite = [pt.clip(x.astype("float64"), np.float64(-1e300), np.float64(1e300)) for x in inputs]
    return 2 + pt.sin(sum(rng.uniform(1, 2) * x for x in finite) + rng.uniform(0, 6))


def _replacement(node: Apply, inputs: list[Tensor], is_open: bool, rng: np.random.Generator) -> list[Tensor]:
    """The outputs of a node in the generic graph. `is_open` says whether the parameters reach its first input."""
    op = node.op
    if is_kind(op, "Elemwise"):
        if is_kind(op.scalar_op, "Switch") and is_open:
            return [_arbitrary_function(inputs[:1], rng) * inputs[1] + _arbitrary_function(inputs[:1], rng) * inputs[2]]
        if is_kind(op.scalar_op, "Cast") and not is_step(node):
            return inputs
        if not is_kind(op.scalar_op, "Switch", *_ARITHMETIC):
            return [_arbitrary_function(inputs, rng)]
    elif is_kind(op, "CheckAndRaise"):
        return inputs[:1]
    elif is_kind(getattr(op, "core_op", op), "Cholesky"):
        size = pt.abs(inputs[0]) + pt.abs(inputs[0].mT)
        inputs = [size + 2 * pt.eye(size.shape[-1]) * size.sum(axis=-1, keepdims=True)]
    elif is_kind(op, "IfElse", "Scan", "OpFromGraph", "SortOp", "Max", "Min") and not is_kind(op, "Einsum"):
        raise TypeError("The parameters may choose what this Op does.")
    outputs = op.make_node(*inputs).outputs
    if not all(getattr(output.type, "dtype", "").startswith("float") for output in outputs):
        raise TypeError("The parameters choose an index.")
    return list(outputs)


def generic_graphs(graphs: Sequence[Tensor], parameters: Mapping[Tensor, Array]) -> list[Tensor] | None:
    """Copy graphs without their `parameters`, so that a zero or a tie in a copy holds for all values of them.

    Returns None if that cannot be told.
    """
    rng = np.random.default_rng(0)
    new = {symbol: pt.constant(rng.uniform(1, 2, np.shape(example))) for symbol, example in parameters.items()}
    for node in toposort(graphs):
        if any(variable in new for variable in node.inputs):
            try:
                outputs = _replacement(node, [new.get(v, v) for v in node.inputs], node.inputs[0] in new, rng)
            except (TypeError, IndexError, NotImplementedError):
                return None
            new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(graph, graph) for graph in graphs]


def is_step(node: Apply) -> bool:
    """Whether an Op can jump as a real input changes, which its derivative does not show."""
    reals = [getattr(v.type, "dtype", "").startswith("float") for v in (*node.inputs, node.outputs[0])]
    return is_kind(getattr(node.op, "scalar_op", None), *_STEPS) or (any(reals[:-1]) and not reals[-1])


def has_steps(graph: Tensor, symbol: Tensor) -> bool:
    """Whether a graph, whose shapes are folded, can jump as `symbol` changes."""
    reached = {symbol}
    for node in toposort([graph]):
        if not reached.isdisjoint(node.inputs):
            if is_step(node):
                return True
            reached.update(node.outputs)
    return False

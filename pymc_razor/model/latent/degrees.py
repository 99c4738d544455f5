"""Which parts of a graph are linear, and which quadratic, in some of its inputs."""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.surgery import substitute

OTHER = 3
"""The degree of everything that is neither constant (0), linear (1) nor quadratic (2)."""

_SUMS = ("Add", "Sub", "Neg", "Identity", "Join", "MakeVector")
PRODUCTS = ("Mul", "Dot", "BatchedDot", "SparseDot", "SparseStructuredDot", "Einsum", "KroneckerProduct", "Convolve1d")
# These are linear in their first input, so long as the others are fixed.
_OF_FIRST = (
    *("TrueDiv", "Sum", "DimShuffle", "Reshape", "Alloc", "Split", "Repeat", "ExtractDiag", "SpecifyShape"),
    *("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "CheckAndRaise", "ViewOp", "DeepCopyOp"),
)
_WRITES = ("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")


def core_op(node: Apply) -> object:
    """A node's Op, or the one that it applies to each entry or block."""
    return node.op.scalar_op if is_kind(node.op, "Elemwise") else getattr(node.op, "core_op", node.op)


def linear_inputs(node: Apply) -> Sequence[int]:
    """The positions of the inputs in each of which a node is linear, while the others are fixed."""
    op = core_op(node)
    if is_kind(op, *_SUMS, *PRODUCTS):
        return range(len(node.inputs))
    is_real_cast = is_kind(op, "Cast") and node.outputs[0].dtype.startswith("float")
    if is_real_cast or is_kind(op, *_OF_FIRST) or (is_kind(op, "CumOp") and getattr(op, "mode", "") == "add"):
        return [0]
    if is_kind(op, "Switch"):
        return [1, 2]
    return [0, 1] if is_kind(op, "Second", *_WRITES) else [1] if is_kind(op, "SolveBase") else []


def _degree(node: Apply, degrees: list[int]) -> int:
    op, exponent = core_op(node), node.inputs[-1]
    if is_kind(op, "Sqr") or (is_kind(op, "Pow") and isinstance(exponent, Constant) and np.all(exponent.data == 2)):
        return 2 * degrees[0]
    if any(degree and i not in linear_inputs(node) for i, degree in enumerate(degrees)):
        return OTHER
    return sum(degrees) if is_kind(op, *PRODUCTS) else max(degrees)


def degrees_in(graphs: Sequence[Tensor], symbols: Collection[Tensor]) -> dict[Tensor, int]:
    """The degree, as a polynomial in `symbols` taken together, of each variable that depends on them."""
    found = dict.fromkeys(symbols, 1)
    for node in toposort(graphs):
        if any(degrees := [found.get(variable, 0) for variable in node.inputs]):
            found.update(dict.fromkeys(node.outputs, min(_degree(node, degrees), OTHER)))
    return found


def without_checks(graphs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs without PyMC's checks of their parameters and values."""
    return substitute(graphs, {}, {node for node in toposort(graphs) if is_kind(node.op, "CheckAndRaise")})


def linear_predictors(graphs: Sequence[Tensor], symbols: Collection[Tensor], *, is_quadratic: bool) -> list[Tensor]:
    """The last linear functions of `symbols` on the way to the graphs' outputs, each without its final rescalings.

    A rescaling is kept if the rest `is_quadratic` false, since it gives the units in which the rest is smooth.
    """
    degrees = degrees_in(graphs, symbols)
    used = [v for node in toposort(graphs) if degrees.get(node.outputs[0], 0) > 1 for v in node.inputs]

    def sources(variable: Tensor) -> list[Tensor]:
        """The variable, and those from which it is made entry by entry."""
        node = variable.owner
        inputs = [v for v in node.inputs if v in degrees] if node and is_kind(node.op, "Elemwise") else []
        is_one_to_one = len(inputs) == 1 and inputs[0].type.broadcastable == variable.type.broadcastable
        return [variable, *(sources(inputs[0]) if is_one_to_one else ())]

    last = dict.fromkeys(v for v in used if degrees.get(v) == 1)
    if is_quadratic:
        return list(dict.fromkeys(sources(variable)[-1] for variable in last))
    return [variable for variable in last if last.keys().isdisjoint(sources(variable)[1:])]

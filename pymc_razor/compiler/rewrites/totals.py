"""Differences of a running total, which lose a small entry that follows a large one.

PyMC gets the variances of an `LKJCholeskyCov` so. The noise in a small one would look like many peaks.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.surgery import substitute

# Of the matrix that adds up the entries in between.
MOST_ENTRIES = 10_000


def _picked_totals(variable: Tensor) -> tuple[Tensor, Array] | None:
    """The vector and the places, if a variable is that vector's running total at fixed places."""
    node = variable.owner
    if not (node and is_kind(node.op, "AdvancedSubtensor1", "AdvancedSubtensor") and len(node.inputs) == 2):
        return None
    totals, places = node.inputs
    is_total = totals.owner and is_kind(totals.owner.op, "CumOp") and totals.owner.op.mode == "add"
    if not (is_total and totals.dtype == "float64" and isinstance(places, Constant) and places.dtype != "bool"):
        return None
    return (totals.owner.inputs[0], places.data) if totals.owner.inputs[0].ndim == places.ndim == 1 else None


def without_cancelling_totals(graphs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs with each such difference as the sum of the entries in between."""
    new = {}
    for node in toposort(graphs):
        if not is_kind(getattr(node.op, "scalar_op", None), "Sub"):
            continue
        later, earlier = map(_picked_totals, node.inputs)
        if (
            later
            and earlier
            and later[0] is earlier[0]
            and min(later[1].min(initial=0), earlier[1].min(initial=0)) >= 0
        ):
            count = int(max(later[1].max(initial=0), earlier[1].max(initial=0))) + 1
            if count * max(later[1].size, earlier[1].size) <= MOST_ENTRIES:
                index = np.arange(count)
                between = 1.0 * (index <= later[1][:, None]) - (index <= earlier[1][:, None])
                new[node.outputs[0]] = pt.dot(between, later[0][:count])
    return substitute(graphs, new)

"""Small operations on graphs, none of which changes the graph it is given."""

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable, optdb
from pytensor.graph.basic import Apply, Constant, clone_get_equiv
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.type import RandomType

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind

# The dtypes in which arithmetic on everyday numbers overflows.
_SMALL = ("bool", "int8", "uint8", "int16", "uint16")


def substitute(
    outputs: Sequence[Tensor], replacements: Mapping[Tensor, Tensor], skipped: Collection[Apply] = ()
) -> list[Tensor]:
    """Copies of the graphs in which variables are replaced. The replacements are left as they are.

    Each of the `skipped` nodes gives way to its first input.
    """
    new = {old: old.type.filter_variable(value, allow_convert=True) for old, value in replacements.items()}
    for node in toposort(outputs, blockers=list(new)) if new or skipped else ():
        if node in skipped:
            new[node.outputs[0]] = new.get(node.inputs[0], node.inputs[0])
        elif not new.keys().isdisjoint(node.inputs):
            copy = node.clone_with_new_inputs([new.get(variable, variable) for variable in node.inputs])
            for variable, clone in zip(node.outputs, copy.outputs, strict=True):
                new.setdefault(variable, clone)
    return [new.get(variable, variable) for variable in outputs]


def data_in(outputs: Sequence[Tensor], blockers: Collection[Tensor] = ()) -> list[Tensor]:
    """The data containers and dimension lengths that the graphs read."""
    found = ancestors(outputs, blockers=blockers)
    return [v for v in found if isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)]


def freeze_data(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs with the present contents of their data containers as constants."""
    return substitute(outputs, {v: v.type.make_constant(v.get_value(), name=v.name) for v in data_in(outputs)})


def with_safe_powers(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs with x^b written so that its derivatives at x = 0, as for a zero dose, are 0 and not NaN."""
    for node in toposort(outputs):
        is_power = is_kind(getattr(node.op, "scalar_op", None), "Pow") and not hasattr(node.tag, "is_safe")
        if is_power and any(not isinstance(v, Constant) for v in graph_inputs([node.inputs[1]])):
            base, exponent = node.inputs
            power = pt.switch(pt.eq(base, 0), 1, base) ** exponent
            power.owner.tag.is_safe = True
            at_zero = pt.switch(exponent > 0, 0.0, pt.switch(exponent < 0, np.inf, 1.0))
            safe = pt.switch(pt.eq(base, 0), at_zero, power).astype(node.outputs[0].dtype)
            return with_safe_powers(substitute(outputs, {node.outputs[0]: safe}))
    return list(outputs)


def depends(output: Tensor, variables: Collection[Tensor]) -> bool:
    """Whether the graph reads any of these variables."""
    return any(variable in variables for variable in ancestors([output]))


def total(terms: Sequence[Tensor]) -> Tensor:
    """The sum of all entries of all terms."""
    sums = [(x.sum() if x.ndim else x).astype("float64") for x in map(pt.as_tensor, terms)]
    sums = [x for x in sums if not isinstance(x, Constant) or x.data != 0]
    return functools.reduce(pt.add, sums) if sums else pt.constant(np.float64(0))


@functools.cache
def _stabiliser() -> GraphRewriter:
    passes = ("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch")
    skipped = (
        "local_view_op",  # Some views block gradients on purpose.
        "local_zero_div",  # PyTensor 2 rewrites 0 / x for ever.
        "local_intdiv_by_one",  # These two take x // 1 for x.
        "local_div_by_one",
        "local_greedy_distributor",  # It fails noisily on products with a step in them.
    )
    return optdb.query(RewriteDatabaseQuery(include=passes, exclude=skipped))


def stabilise(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs after PyTensor's simplifying and stabilising rewrites, on the same inputs."""
    inputs = [v for v in graph_inputs(outputs) if not isinstance(v, Constant)]
    clones = clone_get_equiv(inputs, outputs, copy_inputs=False, copy_orphans=False)
    copies = [clones[output] for output in outputs]
    for node in toposort(copies):
        # The rewrites drop the 0 from 0 + (x > 1) + (x > 2), and what is left would add as booleans do.
        if is_kind(node.op, "Elemwise") and is_kind(node.op.scalar_op, "Add", "Sub", "Mul"):
            for i, variable in enumerate(node.inputs):
                if variable.dtype in _SMALL and not isinstance(variable, Constant):
                    node.inputs[i] = variable.astype(node.outputs[0].dtype)
    _stabiliser().rewrite(graph := FunctionGraph(outputs=copies, clone=False))
    return list(graph.outputs)


def unarranged(variable: Tensor) -> Tensor:
    """What `variable` is a rearrangement of, or a selection from."""
    kinds = ("DimShuffle", "Subtensor", "AdvancedSubtensor1", "AdvancedSubtensor", "ViewOp", "Identity")
    while (node := variable.owner) and is_kind(getattr(node.op, "scalar_op", node.op), *kinds):
        variable = node.inputs[0]
    return variable

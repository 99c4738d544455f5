"""Telling the Potentials that only cut the prior's support from those that are likelihood."""

import itertools

import numpy as np
import pymc as pm
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort

from pymc_razor.array_types import Tensor
from pymc_razor.compat import MOVES, is_kind
from pymc_razor.compiler.surgery import data_in

# A constraint is built from a few constants. Following more values than this would only cost time.
MOST_VALUES = 8
_CUT = frozenset([0.0, -np.inf])
_Values = frozenset[float] | None
"""All the values that a tensor's entries can take, or None if they are many."""


def _union(parts: list[_Values]) -> _Values:
    return None if None in parts else frozenset(value for part in parts for value in part or ())


def _through(node: Tensor, inputs: list[_Values]) -> _Values:
    """The values that a node's output can take, from those of its inputs."""
    op, scalar = node.op, getattr(node.op, "scalar_op", None)
    if is_kind(op, "IfElse") or is_kind(scalar, "Switch", "Second"):
        return _union(inputs[1:])
    if is_kind(op, "Join", "MakeVector"):
        return _union([part for part, v in zip(inputs, node.inputs, strict=True) if v.ndim == node.inputs[-1].ndim])
    if is_kind(op, *MOVES, "Reshape", "SpecifyShape", "ViewOp", "Max", "Min"):
        return inputs[0]
    if is_kind(op, "CheckAndRaise"):
        return _union([inputs[0], frozenset([-np.inf])])
    if scalar is None or None in inputs:
        return None
    operands = [list(part or ()) for part in inputs] * (1 if is_kind(op, "Elemwise") else 2)
    with np.errstate(all="ignore"):
        found = frozenset(float(scalar.impl(*map(np.float64, some))) for some in itertools.product(*operands))
    # A reduction may combine any number of entries, so its values must be closed under it.
    return found if is_kind(op, "Elemwise") or found <= frozenset(operands[0]) else None


def _is_cut(graph: Tensor, blockers: list[Tensor]) -> bool:
    """Whether the graph takes just the two values 0 and -inf."""
    known: dict[Tensor, _Values] = {}

    def values(variable: Tensor) -> _Values:
        if getattr(variable.type, "dtype", "") == "bool":
            return frozenset([0.0, 1.0])
        is_array = isinstance(variable, Constant) and isinstance(variable.data, np.ndarray)
        found = frozenset(np.unique(variable.data).tolist()) if is_array else known.get(variable)
        return found if found is not None and len(found) <= MOST_VALUES else None

    for node in toposort([graph], blockers=blockers):
        if len(node.outputs) == 1 and getattr(node.outputs[0].type, "dtype", "bool") != "bool":
            try:
                known[node.outputs[0]] = _through(node, [values(variable) for variable in node.inputs])
            except TypeError:  # Bitwise operations do not take the floats that stand for integers here.
                continue
    return values(graph) == _CUT


def constraints_of(model: pm.Model) -> list[str]:
    """The Potentials that are 0 or -inf according to the free variables, and read no observed variable."""
    observed = {*model.observed_RVs, *data_in([model.rvs_to_values[rv] for rv in model.observed_RVs])}
    observed -= set(model.dim_lengths.values())
    names = []
    for potential in model.potentials:
        read = set(ancestors([potential], blockers=model.basic_RVs))
        if read.isdisjoint(observed) and not read.isdisjoint(model.free_RVs) and _is_cut(potential, model.basic_RVs):
            names.append(potential.name)
    return names

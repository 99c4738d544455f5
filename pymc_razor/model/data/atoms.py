"""Telling the observations that have a probability, the *atoms*, from those that have a density."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import MIXTURE_RV, inner_graph, is_kind, kind_names
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import depends
from pymc_razor.model.coordinates.prior_draws import prior_draws
from pymc_razor.model.reading.model_graph import ModelGraph

# A user's formula is summed over the whole numbers at this many draws from the prior, if that is cheap enough.
PARAMETER_POINTS = 16
MOST_EVALUATIONS = 2 * 10**7
_KEEPING = ("Cast", "Identity", "SpecifyShape", "ViewOp")
_ROUNDING = ("Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "Sign")
_CLIPPING = ("Clip", "Maximum", "Minimum")
# One entry of each vector follows from the others, so it has no density.
_TIED = ("DirichletRV", "StickBreakingWeightsRV", "ZeroSumNormalRV")


class _Unknown(Exception):
    """It cannot be told whether the values have a probability or a density."""


def _is_random(model_graph: ModelGraph, variable: Tensor) -> bool:
    """Whether it is still random once the model's variables are given."""
    return variable not in model_graph.rvs and any(
        isinstance(v.type, RandomType) for v in ancestors([variable], blockers=model_graph.rvs)
    )


def _hits(model_graph: ModelGraph, points: Sequence[Tensor], values: Array | None) -> Array:
    """Where the values equal any of these points. One that moves with a parameter is hit with probability 0."""
    if values is None:
        raise _Unknown
    fixed = [point for point in model_graph.bind(points) if not depends(point, model_graph.examples)]
    return np.any([np.zeros(values.shape, bool), *(values == point for point in evaluate(fixed))], axis=0)


def _by_summing(model_graph: ModelGraph, rv: Tensor, values: Array | None) -> bool:
    """Whether a user's own log density of whole numbers is a probability: it then sums to one over them."""
    if values is None or getattr(rv.owner.op, "ndim_supp", 1) != 0 or np.any(values % 1 != 0):
        raise _Unknown
    reach = 4 * int(np.abs(values).max(initial=0)) + 128
    if 4 * reach * values.size * PARAMETER_POINTS > MOST_EVALUATIONS:
        raise _Unknown
    grid, value = np.arange(-2 * reach, 2 * reach) / 2, pt.dscalar()
    is_first = np.arange(values.size).reshape(values.shape) == 0
    try:
        # The first value is varied. Reshaping fails for a formula that has no term for each value.
        logp = pm.logp(rv, pt.switch(is_first, value, values), warn_rvs=False).reshape((values.size,))[0]
        program = Program({value: 1.0} | model_graph.examples, model_graph.bind([logp], {value: 1.0}))
        draws = prior_draws(model_graph, PARAMETER_POINTS, np.random.default_rng(0))
        rows = [np.repeat(draws[name], len(grid), axis=0) for name in model_graph.free]
        densities = np.exp(program(np.tile(grid, PARAMETER_POINTS), *rows)[0]).reshape(PARAMETER_POINTS, reach * 2, 2)
    except Exception:
        # The formula need not be defined for other values than the data.
        raise _Unknown from None
    whole, between = np.moveaxis(np.nan_to_num(densities, nan=0.0), -1, 0)
    # Such a formula often goes on past the ends of its support, which starts at 0 or 1 if it has a start.
    sums = np.hstack([whole[:, start:].cumsum(axis=1) for start in (0, reach, reach + 1)])
    is_one = (np.abs(sums - 1) < 1e-6).any(axis=1)
    excess, excess_between = whole.sum(axis=1) - 1, between.sum(axis=1) - 1
    # A wide density sums to one too, but does so between the whole numbers as well.
    if np.any(is_one & (np.abs(excess_between) > 1e-2)):
        return True
    # A narrow one has too much on one grid and too little on the other. Probabilities that are only roughly
    # normalised, as by a series that is cut short, err the same way on both.
    is_covered = (whole[:, [0, -1]].max(axis=1) < 1e-9) & (excess + excess_between > -1.9)
    if np.any(is_covered & ~is_one & (excess * excess_between < 0)):
        return False
    raise _Unknown


def _of_mixture(model_graph: ModelGraph, weights: Tensor, components: Sequence[Tensor], values: Array | None) -> Any:
    if len(components) > 1 or values is None:
        return np.any(np.broadcast_arrays(*(_atoms(model_graph, part, values) for part in components)), axis=0)
    axis = -1 - components[0].owner.op.ndim_supp
    count = evaluate(model_graph.bind([weights]), model_graph.examples)[0].shape[-1]
    stacked = np.repeat(np.expand_dims(values, axis), count, axis=axis)
    return np.broadcast_to(_atoms(model_graph, components[0], stacked), stacked.shape).any(axis=axis)


def _atoms(model_graph: ModelGraph, rv: Tensor, values: Array | None) -> Any:
    """Whether the values are atoms of `rv`: one boolean, or one each. `values` is None inside a function of it."""
    node = rv.owner
    op = getattr(node.op, "scalar_op", node.op)
    if not rv.dtype.startswith("float") or is_kind(op, *_ROUNDING):
        return True
    if is_kind(op, "DiracDeltaRV"):
        return _hits(model_graph, node.inputs[-1:], values)
    if is_kind(op, "CensoredRV"):
        return _atoms(model_graph, node.inputs[0], values) | _hits(model_graph, node.inputs[1:], values)
    if is_kind(op, MIXTURE_RV):
        return _of_mixture(model_graph, node.inputs[1], node.inputs[2:], values)
    if is_kind(op, "TruncatedRV"):
        base = op.base_rv_op
        count = len(base.inner_inputs) if hasattr(base, "inner_inputs") else 2 + len(base.ndims_params)
        return _atoms(model_graph, base.make_node(*node.inputs[:count]).default_output(), values)
    if is_kind(op, "PartialObservedRV"):
        (missing,) = evaluate(node.inputs[1:])
        whole = np.ones(missing.shape)
        whole[~missing] = values
        return np.broadcast_to(_atoms(model_graph, node.inputs[0], whole), whole.shape)[~missing]
    if is_kind(op, "CustomSymbolicDistRV") and op.inline_logprob:
        return _atoms(model_graph, inner_graph(node)[rv.index], values)
    if is_kind(op, "CustomDistRV", "CustomSymbolicDistRV") or not kind_names(op):
        return _by_summing(model_graph, rv, values)
    if is_kind(op, *_TIED) and values is not None:
        return np.arange(values.shape[-1]) == values.shape[-1] - 1
    if is_kind(op, "RandomVariable", "SymbolicRandomVariable"):
        return False
    parts = [v for v in dict.fromkeys(node.inputs) if _is_random(model_graph, v)]
    if is_kind(op, *_KEEPING):
        return _atoms(model_graph, parts[0], values)
    if is_kind(op, *_CLIPPING) and len(parts) == 1:
        return _atoms(model_graph, parts[0], values) | _hits(
            model_graph, [v for v in node.inputs if v not in parts], values
        )
    if is_kind(op, "Switch", "Scan") or len(kinds := {bool(_atoms(model_graph, v, None)) for v in parts}) != 1:
        raise _Unknown
    return kinds.pop()


def counted_values(model_graph: ModelGraph) -> list[Array] | None:
    """Those values of each observed variable that have a probability. None if that cannot be told."""
    try:
        return [o.data[np.broadcast_to(_atoms(model_graph, o.rv, o.data), o.data.shape)] for o in model_graph.observed]
    except _Unknown:
        return None

"""Non-centred effects: the normal vectors that a swapped variable scales."""

from collections.abc import Sequence

from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.latent.degrees import PRODUCTS, core_op, linear_inputs
from pymc_razor.model.reading.model_graph import Free, ModelGraph

_PRODUCTS = (*PRODUCTS, "TrueDiv", "SolveBase", "Scan")


def is_normal(variable: Free) -> bool:
    """Whether a variable is normal on its whole space: a Normal, an MvNormal, a ZeroSumNormal or a Gaussian walk."""
    op, inputs = variable.rv.owner.op, variable.rv.owner.inputs
    is_walk = is_kind(op, "RandomWalkRV") and all(is_kind(v.owner.op, "NormalRV") for v in inputs[:2])
    is_whole = all(is_kind(step, "ZeroSumTransform") for step in steps_of(variable.transform))
    return is_whole and (is_walk or is_kind(op, "NormalRV", "MvNormalRV", "ZeroSumNormalRV"))


def _linear_inputs(node: Apply) -> Sequence[Tensor]:
    """Any Op that is not known to bend its inputs is taken to pass an effect on, so that none is missed."""
    if is_kind(node.op, "Elemwise", "Softmax", "LogSoftmax", "Max", "Min"):
        return [node.inputs[i] for i in linear_inputs(node)]
    # In a loop, a vector with an entry for each step holds the innovations.
    return node.op.outer_seqs(node.inputs) if is_kind(node.op, "Scan") else node.inputs


def _positive_products(model_graph: ModelGraph) -> set[Tensor]:
    """The products that make a parameter which must be positive, as PyMC's mu / sigma^2 does. None is an effect."""
    found: set[Tensor] = set()
    waiting = []
    for node in (rv.owner for rv in model_graph.rvs):
        if is_kind(node.op, "GammaRV", "InvGammaRV", "BetaRV"):
            waiting += node.op.dist_params(node)
        elif is_kind(node.op, "NormalRV", "StudentTRV", "LogNormalRV", "LaplaceRV"):
            waiting.append(node.op.dist_params(node)[-1])
    while waiting:
        variable = waiting.pop()
        kinds = ("Mul", "TrueDiv", "Reciprocal", "Cast", "DimShuffle", "CheckAndRaise")
        if variable.owner and variable not in found and is_kind(core_op(variable.owner), *kinds):
            found.add(variable)
            waiting += variable.owner.inputs
    return found


def scaled_normals(model_graph: ModelGraph, names: Sequence[str], among: Sequence[str] | None = None) -> list[str]:
    """The normal vectors of which a linear function is multiplied by a function of `names`, or those `among` some."""
    vectors = [v for v in model_graph.free.values() if v.initial.ndim and v.name not in names]
    vectors = [v for v in vectors if (is_normal(v) if among is None else v.name in among)]
    # An imputed predictor is multiplied by its coefficient, but it is no effect.
    carried = {v.rv: {v.name} for v in vectors if not v.name.endswith("_unobserved")}
    scales, named = {model_graph.free[name].rv for name in names}, set(model_graph.rvs)
    found: set[str] = set()
    positive = _positive_products(model_graph)
    for node in toposort(model_graph.rvs):
        if not named.isdisjoint(node.outputs) or is_kind(node.op, "Shape", "Shape_i"):
            continue
        linear = [variable for variable in _linear_inputs(node) if variable in carried]
        if is_kind(core_op(node), *_PRODUCTS) and positive.isdisjoint(node.outputs):
            found.update(*(carried[v] for v in linear if any(w in scales and w is not v for w in node.inputs)))
        if linear:
            carried.update(dict.fromkeys(node.outputs, set().union(*(carried[v] for v in linear))))
        if not scales.isdisjoint(node.inputs):
            scales.update(node.outputs)
    return [name for name in model_graph.free if name in found]

"""Looking inside a model's distributions, and refusing those that rule out a right answer."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.errors import UnsupportedModelError


def own_ops(rv: Tensor, model_rvs: list[Tensor]) -> list[object]:
    """The Op of a variable and those of the unnamed distributions inside it."""
    others = [other for other in model_rvs if other is not rv]
    ops = [v.owner.op for v in ancestors([rv], blockers=others) if v.owner and v not in others]
    for op in ops:
        if is_kind(op, "CustomSymbolicDistRV") and op.inline_logprob:
            ops += [v.owner.op for v in ancestors(op.inner_outputs) if v.owner]
    return ops


def has_own_formula(ops: list[object]) -> bool:
    """Whether a user wrote the log density of one of these Ops, so that nothing is known about its mass or shape."""
    return any(
        not getattr(op, "inline_logprob", False)
        if is_kind(op, "CustomDistRV", "CustomSymbolicDistRV")
        else is_kind(op, "RandomVariable", "SymbolicRandomVariable")
        and not type(op).__module__.startswith(("pytensor", "pymc"))
        for op in ops
    )


def refuse_unreadable(model: pm.Model) -> None:
    """Refuse a model whose log density is not a fixed function of its free variables."""
    if model.parent is not None:
        raise UnsupportedModelError(f"The model {model.name!r} is nested in another. Pass `model.root`.")
    for variable in model.basic_RVs + model.potentials:
        if type(variable.type) is not pt.TensorType:
            raise UnsupportedModelError(
                f"{variable.name!r} is a {type(variable.type).__name__} variable, as `pymc.dims` makes. Write "
                "the model with PyMC's ordinary distributions and `dims=`."
            )
        data = model.rvs_to_values.get(variable, variable)
        ops = own_ops(variable, model.basic_RVs) + own_ops(data, model.basic_RVs)
        if any(is_kind(op, "MinibatchOp", "MinibatchRandomVariable") for op in ops):
            raise UnsupportedModelError(
                f"{variable.name!r} uses a minibatch or `total_size`, so its likelihood is random or "
                "rescaled. Give it all the data, without `total_size`."
            )
        if any(is_kind(op, "SimulatorRV") for op in ops):
            raise UnsupportedModelError(
                f"{variable.name!r} is a Simulator, which has no likelihood. Give it a distribution with one."
            )

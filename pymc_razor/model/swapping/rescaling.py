"""A copy of a model in which one prior is wider or narrower about its location."""

import pymc as pm
import pytensor.tensor as pt

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind, kind_names
from pymc_razor.model.swapping.rebuilding import rebuild_model

_LAST_IS_SCALE = (
    *("NormalRV", "LogNormalRV", "CauchyRV", "StudentTRV", "LaplaceRV", "LogisticRV", "GumbelRV", "MoyalRV"),
    *("HalfNormalRV", "HalfCauchyRV", "HalfStudentTRV", "ExponentialRV", "GammaRV", "InvGammaRV", "WeibullBetaRV"),
)
# For each kind of distribution, the places of the parameters that a factor multiplies, with its power in each.
_POWERS: dict[str, dict[int, int]] = {
    **{kind: {-1: 1} for kind in _LAST_IS_SCALE},
    **{kind: {1: 1} for kind in ("TruncatedNormalRV", "SkewNormalRV")},
    **{kind: {-1: 2} for kind in ("MvNormalRV", "MvStudentTRV")},
    "ZeroSumNormalRV": {0: 1},
    "BetaRV": {0: -2, 1: -2},
    "DirichletRV": {0: -2},
    "UniformRV": {},
}


def has_scale(rv: Tensor) -> bool:
    op = rv.owner.op
    return not _POWERS.keys().isdisjoint(kind_names(op.base_rv_op if is_kind(op, "TruncatedRV") else op))


def _rescaled(rv: Tensor, factor: float) -> Tensor:
    op, inputs = rv.owner.op, list(rv.owner.inputs)
    if is_kind(op, "TruncatedRV"):
        whole = op.base_rv_op.make_node(*inputs[:-2]).default_output()
        return pm.Truncated.rv_op(_rescaled(whole, factor), *inputs[-2:], max_n_steps=op.max_n_steps)
    places = [i for i, v in enumerate(inputs) if any(v is parameter for parameter in op.dist_params(rv.owner))]
    for place, power in next(_POWERS[kind] for kind in kind_names(op) if kind in _POWERS).items():
        inputs[places[place]] = inputs[places[place]].astype("float64") * factor**power
    if is_kind(op, "UniformRV"):
        lower, upper = (inputs[place].astype("float64") for place in places)
        centre = pt.switch(pt.eq(lower, 0), 0, (lower + upper) / 2)
        inputs[places[0]], inputs[places[1]] = (centre + factor * (end - centre) for end in (lower, upper))
    if hasattr(op, "rebuild_rv"):  # The graph inside such an Op is fixed to the types of its inputs.
        return op.rebuild_rv(*(inputs[place] for place in places), size=op.size_param(rv.owner))
    return op.make_node(*inputs).outputs[rv.index]


def rescale_prior(model: pm.Model, name: str, factor: float) -> pm.Model:
    """The model with the scale of one variable's prior multiplied by `factor`."""
    # Naming its transform drops a uniform variable's initial value, which a narrower range may leave out.
    transforms = {name: model.rvs_to_transforms[model[name]]} if is_kind(model[name].owner.op, "UniformRV") else {}
    return rebuild_model(model, lambda copies: {name: _rescaled(copies[name], factor)}, transforms, keep_initvals=True)

"""The normalising constants that PyMC leaves out of its densities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import equal_computations
from scipy import special

from pymc_razor.array_types import Tensor
from pymc_razor.compat import (
    HURDLE_RV,
    LKJ_CHOLESKY_RV,
    MIXTURE_RV,
    default_transform,
    is_kind,
    is_textbook,
    lkj_correction,
)
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import total
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import image, is_elementwise, steps_of
from pymc_razor.model.posterior.masses import has_mass_one, measured_constant
from pymc_razor.model.reading.model_graph import Free, ModelGraph, Observed
from pymc_razor.model.reading.refusals import has_own_formula, own_ops
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRV
from pymc_razor.model.swapping.staleness import WITHOUT_BOUNDS

# The mass of a prior with up to so many entries is checked against its own draws.
MOST_AUDITED = 30
_UNNORMALISED = (LKJ_CHOLESKY_RV, "LKJCorrRV", "CARRV", "ICARRV")


@dataclass(frozen=True)
class Constant:
    """What to add to a log density to normalise it."""

    value: Tensor
    error: float = 0.0
    sampler_is_exact: bool = False
    """Whether PyMC's draws of the variable follow the normalised density."""


def flat_variables(model_graph: ModelGraph) -> list[str]:
    return [v.name for v in model_graph.free.values() if is_kind(v.rv.owner.op, "FlatRV", "HalfFlatRV")]


def refuse_improper(model_graph: ModelGraph, made_proper: Sequence[str]) -> None:
    """Refuse priors without a finite mass, or without a density. `made_proper` are judged elsewhere."""
    rvs, flat = model_graph.rvs, flat_variables(model_graph)
    if improper := [name for name in flat if name not in made_proper]:
        example = ", ".join(f"{name!r}: (lower, upper)" for name in improper)
        raise ImproperPriorError(
            f"The prior on {quoted(improper)} is improper, so the model has no marginal likelihood. Give it a "
            f"proper prior, or use jeffreys(model, bounds={{{example}}}). {WITHOUT_BOUNDS}"
        )
    for rv in (rv for rv in rvs if rv.name not in flat and not isinstance(rv.owner.op, JeffreysRV)):
        ops = own_ops(rv, rvs)
        if any(is_kind(op, "FlatRV", "HalfFlatRV") for op in ops):
            raise ImproperPriorError(
                f"{rv.name!r} has a Flat or HalfFlat distribution inside it, so it is improper. Give that part, "
                "such as `init_dist`, a proper distribution."
            )
        if rv.name not in model_graph.free or rv.name in model_graph.missing:
            continue
        if is_kind(rv.owner.op, "MultinomialRV", "DirichletMultinomialRV"):
            raise UnsupportedModelError(
                f"The free counts {rv.name!r} must keep their sum, which the samplers cannot do. Write them as a "
                "chain of Binomial variables."
            )
        if model_graph.free[rv.name].is_discrete:
            continue
        clips = any(is_kind(getattr(op, "scalar_op", None), "Clip") for op in ops)
        if any(is_kind(op, "CensoredRV", HURDLE_RV, "DiracDeltaRV") for op in ops) or (
            clips and is_kind(rv.owner.op, "CustomSymbolicDistRV")
        ):
            raise UnsupportedModelError(
                f"The prior on {rv.name!r} has point masses, which a density cannot hold. Write it with a "
                "continuous variable and a Deterministic, or with a discrete indicator."
            )
        if is_kind(rv.owner.op, "WishartRV") and model_graph.free[rv.name].transform is None:
            raise UnsupportedModelError(
                f"This PyMC cannot keep the Wishart variable {rv.name!r} positive definite. Use LKJCholeskyCov."
            )


def _added_steps(variable: Free) -> list[object]:
    """The transforms beyond the one that covers the distribution's own support."""
    steps, own = steps_of(variable.transform), steps_of(default_transform(variable.rv))
    if own and type(steps[0]) is type(own[0]):
        u, inputs = variable.rv.type(), variable.rv.owner.inputs
        if not is_kind(own[0], "IntervalTransform") or equal_computations(
            [steps[0].backward(u, *inputs)], [own[0].backward(u, *inputs)]
        ):
            return steps[1:]
    return steps


def _is_exchangeable(model_graph: ModelGraph, variable: Free) -> bool:
    """Whether the entries along the last axis are independent with one distribution."""
    op, node = variable.rv.owner.op, variable.rv.owner
    if op.ndim_supp != 0 or is_kind(op, MIXTURE_RV, "CustomSymbolicDistRV"):
        return False
    inputs = [v for v in node.inputs if isinstance(v.type, pt.TensorType) and v.ndim]
    if getattr(op, "signature", None):
        inputs = [v for v in op.dist_params(node) if v.ndim]
    elif is_kind(op, "TruncatedRV"):
        inputs = inputs[1:] if isinstance(node.inputs[1].type, pt.TensorType) else inputs  # The first is the size.
    graphs = model_graph.bind(inputs)
    return all(
        value.shape[-1] == 1 or (graph.owner is None and hasattr(graph, "data") and np.all(value == value[..., :1]))
        for graph, value in zip(graphs, evaluate(graphs, model_graph.examples), strict=True)
    )


def _log_mass_between(dist: Tensor, lower: Tensor, upper: Tensor, model_graph: ModelGraph) -> Tensor:
    low, high = evaluate(model_graph.bind([lower, upper]), model_graph.examples)
    below = pt.zeros(low.shape) - np.inf if np.all(low == -np.inf) else pm.logcdf(dist, lower)
    above = pt.zeros(high.shape) if np.all(high == np.inf) else pm.logcdf(dist, upper)
    return above if np.all(low == -np.inf) else above + pt.log1mexp(below - above)


def _unnamed(rv: Tensor) -> Tensor:
    """The same distribution as a separate variable, which `ModelGraph.bind` leaves alone."""
    return rv.owner.clone().outputs[rv.index]


def _lkj(model_graph: ModelGraph, rv: Tensor) -> Tensor:
    op, inputs = rv.owner.op, rv.owner.inputs
    n, eta = inputs[1:3] if is_kind(op, LKJ_CHOLESKY_RV) else inputs[2:4]
    n, eta = model_graph.bind([n, eta.astype("float64").squeeze()])
    order = int(evaluate([n], model_graph.examples)[0].flat[0])
    eta = eta if eta.owner else float(eta.data)
    result = lkj_correction(eta, order, rv if is_kind(op, "LKJCorrRV") else None)
    if is_kind(op, LKJ_CHOLESKY_RV) and not is_kind(default_transform(inputs[3]), "LogTransform"):
        result -= _log_mass_between(inputs[3], pt.zeros(order), pt.full(order, np.inf), model_graph).sum()
    return result


def _autoregressive(model_graph: ModelGraph, name: str, rv: Tensor) -> Tensor:
    """The constants of the normal densities that CAR and ICAR are."""
    op = rv.owner.op
    parameters = op.dist_params(rv.owner)
    (weights,) = evaluate(model_graph.bind([parameters[1 if is_kind(op, "CARRV") else 0]]), model_graph.examples)
    size = weights.shape[-1]
    weights = weights.reshape(size, size)
    if is_kind(op, "CARRV"):
        return pt.as_tensor((np.log(weights.sum(axis=0)).sum() - size * np.log(2 * np.pi)) / 2)
    if rv.ndim > 1:
        raise UnsupportedModelError(f"{name!r} is a batch of ICAR fields. Make each its own variable.")
    spectrum = np.linalg.eigvalsh(np.diag(weights.sum(axis=0)) - weights)[1:]
    if spectrum[0] < 1e-9:
        raise ImproperPriorError(
            f"The graph of the ICAR variable {name!r} is not connected, so the level of each part is "
            "flat. Give each part its own ICAR variable."
        )
    constant = (np.log(spectrum).sum() - (size - 1) * np.log(2 * np.pi) + np.log(size)) / 2
    return constant - (size - 1) * pt.log(parameters[1].astype("float64")).sum()


def _left_out(model_graph: ModelGraph, name: str, rv: Tensor) -> Tensor | None:
    """What PyMC leaves out of a variable's own formula, or None if that is inside another distribution."""
    while is_kind(rv.owner.op, "PartialObservedRV"):
        rv = rv.owner.inputs[0]
    lacking = [op for op in own_ops(rv, model_graph.rvs) if is_kind(op, *_UNNORMALISED)]
    if lacking != [rv.owner.op]:
        return None if lacking else pt.constant(0.0)
    each = _autoregressive(model_graph, name, rv) if is_kind(rv.owner.op, "CARRV", "ICARRV") else _lkj(model_graph, rv)
    return pt.broadcast_to(each, evaluate([model_graph.terms[name]], model_graph.examples)[0].shape).sum()


def observed_constant(model_graph: ModelGraph, seen: Observed) -> Constant:
    """What normalises the density of an observed variable."""
    if (graph := _left_out(model_graph, seen.name, seen.rv)) is None:
        raise UnsupportedModelError(
            f"The observed {seen.name!r} has a CAR, ICAR or LKJ distribution inside it, whose constant PyMC leaves "
            "out. Write that part as an MvNormal, or with its whole log density in a CustomDist."
        )
    value = graph if graph.owner is None else model_graph.bind([graph])[0]
    return Constant(value, getattr(seen.rv.owner.op, "normaliser_error", None) or 0.0)


def _closed_form(model_graph: ModelGraph, variable: Free) -> Tensor | None:
    """A graph of the model that normalises the variable's density, or None if none is known."""
    op, shape = variable.rv.owner.op, variable.initial.shape
    if has_own_formula(own_ops(variable.rv, model_graph.rvs)):
        return None
    added = [] if variable.is_discrete else _added_steps(variable)
    try:
        if not added:
            return _left_out(model_graph, variable.name, variable.rv)
        ordered = is_kind(added[-1], "Ordered") and not added[-1].positive  # type: ignore[attr-defined]
        elementwise = steps_of(variable.transform)[: -1 if ordered else None]
        if op.ndim_supp != 0 or not all(is_elementwise(step, variable.rv) for step in elementwise):
            return None
        result = pt.constant(np.float64(0))
        if ordered:
            if not _is_exchangeable(model_graph, variable):
                return None
            result += np.prod(shape[:-1]) * special.gammaln(shape[-1] + 1)
        if len(added) > ordered:
            ends = image(elementwise, variable.rv, shape)
            result -= _log_mass_between(_unnamed(variable.rv), *ends, model_graph).sum()
        return result
    except NotImplementedError:
        return None


def constant_of(model_graph: ModelGraph, variable: Free) -> Constant:
    """What normalises a variable's density, in its coordinates, for all values of its parents."""
    op, term = variable.rv.owner.op, model_graph.terms[variable.name]
    if isinstance(op, JeffreysRV) or is_kind(op, "FlatRV", "HalfFlatRV"):
        return Constant(pt.constant(0.0))
    graph = _closed_form(model_graph, variable)
    if graph is None:
        measured, doubt = measured_constant(model_graph, variable, term)
        return Constant(pt.constant(np.float64(measured)), doubt)
    value = model_graph.bind([graph])[0]
    # An Op that was normalised numerically says how well. Its draws are approximate too.
    if (error := getattr(op, "normaliser_error", None)) is not None:
        return Constant(value, error)
    added = [] if variable.is_discrete else _added_steps(variable)
    # PyMC puts the joint density of such an Op's variables on one of them, and its draws of a CAR are wrong.
    if is_kind(op, "MarginalRV", "CARRV", "InterpolatedRV") or (is_kind(op, "PartialObservedRV") and op.ndim_supp):
        return Constant(value)
    is_known = (is_textbook(op) and not added) or is_kind(op, "PartialObservedRV")
    is_audited = not is_known and 0 < variable.initial.size <= MOST_AUDITED
    if not is_audited or has_mass_one(model_graph, variable, total([term, value])):
        # Sorting makes draws ordered, but nothing cuts them.
        return Constant(value, sampler_is_exact=all(is_kind(step, "Ordered") for step in added))
    measured, doubt = measured_constant(model_graph, variable, total([term, value]))
    if abs(measured) <= 4 * doubt + 1e-6:
        return Constant(value)
    if not added and not is_kind(op, *_UNNORMALISED):
        raise UnsupportedModelError(
            f"The density of {variable.name!r} integrates to {np.exp(-measured):.3g}, so it has point "
            "masses or leaves its support. Write it with plain continuous and discrete variables, and a Deterministic."
        )
    return Constant(value + np.float64(measured), doubt)

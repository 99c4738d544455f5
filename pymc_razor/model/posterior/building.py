"""From a PyMC model to its `Posterior`: what is refused, which terms are prior, and how the prior is normalised."""

import functools
import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm

from pymc_razor.array_types import Tensor
from pymc_razor.compiler.surgery import total
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.posterior.constants import (
    Constant,
    constant_of,
    flat_variables,
    observed_constant,
    refuse_improper,
)
from pymc_razor.model.posterior.posterior import Posterior, PriorMass
from pymc_razor.model.posterior.renormalising import prior_mass
from pymc_razor.model.posterior.sharing import shared_prior
from pymc_razor.model.reading.constraints import constraints_of
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.reading.pymc_terms import digest_of, numbers_in, written_terms
from pymc_razor.model.reading.refusals import has_own_formula, own_ops, refuse_unreadable
from pymc_razor.model.swapping.jeffreys_rv import record_of
from pymc_razor.model.swapping.staleness import refuse_infinite, refuse_stale
from pymc_razor.numerics.integration.normalise import PRECISION

# Each evaluation of the density takes all the latent values, and their draws are returned.
MOST_VALUES = 250_000

_posteriors: weakref.WeakKeyDictionary[pm.Model, tuple[object, object, Sequence[Tensor], Posterior]] = (
    weakref.WeakKeyDictionary()
)


def _refuse_large(size: int) -> None:
    if size > MOST_VALUES:
        raise UnsupportedModelError(
            f"The model has {size:,} free parameters and latent values, and the limit is {MOST_VALUES:,}. Write it "
            "with the latent values integrated out, or compare by cross-validation."
        )


def _mass(posterior: Posterior, constants: Mapping[str, Constant], cut: set[str], are_constraints: bool) -> PriorMass:
    """The mass of the prior, in which only the variables that are `cut` by Potentials need integrating."""
    model_graph, record, shared = posterior.model_graph, posterior.record, posterior.shared
    swapped = record.supports if record else {}

    def measure(names: set[str], precision: float) -> tuple[float, float]:
        value, error, is_swapped = 0.0, 0.0, not names.isdisjoint(swapped)
        if names or posterior.prior_potentials:
            priors = {name: posterior.prior_terms[name] for name in posterior.names if name in names}
            cuts = dict.fromkeys([*posterior.prior_potentials, *(record.constraints if record and is_swapped else ())])
            countable = are_constraints and all(constants[name].sampler_is_exact for name in priors)
            value, error = prior_mass(model_graph, priors, list(cuts), precision, countable=countable)
        skipped = {*names, *(shared.supports if shared else ())}
        errors = [error, *(constant.error for name, constant in constants.items() if name not in skipped)]
        errors.append(shared.error if shared else record.error if record and not is_swapped else 0.0)
        return value + (shared.log_scale if shared else 0.0), float(np.linalg.norm(errors))

    @functools.cache
    def refine(precision: float, names: tuple[str, ...]) -> PriorMass:
        inexact = [name for name in names if not shared and (constants[name].error or name in swapped)]
        return PriorMass(*measure(cut | model_graph.with_parents(inexact, swapped), precision))

    return PriorMass(*measure(cut, PRECISION), refine)


def _build(
    model: pm.Model, written: Sequence[Tensor], potentials: Sequence[str], shared: Sequence[str], is_fractional: bool
) -> Posterior:
    if (record := record_of(model)) is not None:
        refuse_stale(model, record)
        if not (shared or is_fractional):
            refuse_infinite(record)
    # First by the shapes that are known without computing anything. Imputed values may not count.
    plain = [rv for rv in model.free_RVs if not rv.name.endswith("_unobserved")]
    _refuse_large(sum(math.prod(length or 0 for length in rv.type.shape) for rv in plain))
    model_graph = ModelGraph(model, written)
    names = tuple(name for name in model_graph.free if name not in model_graph.missing)
    _refuse_large(sum(model_graph.free[name].initial.size for name in names))
    touched = [name for potential in potentials for name in model_graph.parents(potential)]
    improper = list(shared)
    if is_fractional:
        improper = [*flat_variables(model_graph), *(record.supports if record and record.divergent else ())]
    refuse_improper(model_graph, [*improper, *touched])
    cut = model_graph.with_parents(touched, record.supports if record else ())
    if tied := [name for name in shared if name in cut]:
        raise UnsupportedModelError(
            f"The improper prior of the shared {quoted(tied)} cannot be renormalised with {quoted(potentials)}. "
            "Leave out `shared`, or pass prior_potentials=[] to count the Potentials as likelihood."
        )
    terms = model_graph.terms
    constants = {name: constant_of(model_graph, model_graph.free[name]) for name in names}
    observed = {seen.name: observed_constant(model_graph, seen) for seen in model_graph.observed}
    prior = {name: terms[name] for name in potentials}
    prior |= {name: total([terms[name], constant.value]) for name, constant in constants.items()}
    likelihood = [term for name, term in terms.items() if name not in model_graph.free and name not in potentials]
    likelihood += [constant.value for constant in observed.values() if constant.value.owner or constant.value.data]
    unmeasured = Posterior(
        model_graph,
        names,
        prior,
        tuple(likelihood),
        record=record,
        shared=shared_prior(model_graph, record, shared) if shared else None,
        improper=tuple(name for name in improper if name in names),
        is_drawable=not potentials
        and not improper
        and all(constant.sampler_is_exact for constant in constants.values()),
    )
    if is_fractional:  # Every constant of the prior cancels.
        return unmeasured
    are_constraints = set(potentials) <= set(constraints_of(model))
    return replace(unmeasured, mass=_mass(unmeasured, constants | observed, cut, are_constraints))


def default_prior_potentials(model: pm.Model) -> list[str]:
    """The constraints of a model with data, but for those that its Jeffreys prior already allows for."""
    record = record_of(model)
    names = constraints_of(model) if model.observed_RVs else []
    return [name for name in names if not (record and name in record.constraints)]


def posterior_of(
    model: pm.Model,
    prior_potentials: Sequence[str] | None = None,
    shared: Sequence[str] = (),
    is_fractional: bool = False,
) -> Posterior:
    """A model's posterior. It is built afresh only if the variables, or a number that they read, have changed.

    If it `is_fractional`, its prior is not normalised, and may be improper.
    """
    refuse_unreadable(model)
    prior_potentials = default_prior_potentials(model) if prior_potentials is None else prior_potentials
    variables = model.basic_RVs + model.potentials + model.deterministics
    parts = [(id(v), id(model.rvs_to_transforms.get(v)), id(model.rvs_to_initial_values.get(v))) for v in variables]
    # A `logp` or a transform may read data that the variables' own graphs do not show. A user's may read anything.
    old_parts, old_state, written, _ = _posteriors.get(model, (None, None, (), None))
    if parts != old_parts or any(has_own_formula(own_ops(rv, model.basic_RVs)) for rv in model.basic_RVs):
        written = written_terms(model.basic_RVs, model.potentials)
    steps = [(rv, step) for rv in model.free_RVs for step in steps_of(model.rvs_to_transforms[rv])]
    bounds = [
        step.forward(rv, *rv.owner.inputs) for rv, step in steps if not step.ndim_supp and not rv.owner.op.ndim_supp
    ]
    state = (
        digest_of(numbers_in([*variables, *model.rvs_to_values.values(), *written, *bounds])),
        tuple(prior_potentials),
        tuple(shared),
        is_fractional,
    )
    if (parts, state) != (old_parts, old_state):
        _posteriors[model] = parts, state, written, _build(model, written, prior_potentials, shared, is_fractional)
    return _posteriors[model][-1]

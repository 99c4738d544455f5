"""The one compiled object that all estimators see."""

import math
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.surgery import total
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import Coordinates, steps_of
from pymc_razor.model.coordinates.recentring import recentring
from pymc_razor.model.coordinates.straightening import straightening
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.constants import constant_of, observed_constant, refuse_improper
from pymc_razor.model.posterior.renormalising import prior_mass
from pymc_razor.model.posterior.sharing import shared_prior
from pymc_razor.model.reading.constraints import constraints_of
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.reading.pymc_terms import signature, written_terms
from pymc_razor.model.reading.refusals import refuse_unreadable
from pymc_razor.model.swapping.jeffreys_rv import record_of
from pymc_razor.model.swapping.staleness import refuse_infinite, refuse_stale
from pymc_razor.numerics.integration.normalise import PRECISION

# Covariances are dense, so time grows as the cube of this.
MOST_PARAMETERS = 1000


def _refuse_large(size: int) -> None:
    if size > MOST_PARAMETERS:
        raise UnsupportedModelError(
            f"The model has {size} free parameters, and the limit is {MOST_PARAMETERS}. Integrate latent "
            "variables out, or compare by cross-validation."
        )


class Posterior:
    """A model's log prior and log likelihood on batches of points in unconstrained coordinates.

    Attributes
    ----------
    own
        The view in the coordinates of the model's own transforms.
    log_prior_mass
        The log of the prior's integral. It is 0 unless Potentials are part of the prior, or it is shared.
    error
        The standard error of the prior's normalising constants.
    """

    def __init__(
        self, model: pm.Model, written: Sequence[Tensor], prior_potentials: Sequence[str], shared: Sequence[str]
    ) -> None:
        self.record = record_of(model)
        if self.record is not None:
            refuse_stale(model, self.record)
            if not shared:
                refuse_infinite(self.record)
        # First by the shapes that are known without computing anything. Imputed values may not count.
        plain = [rv for rv in model.free_RVs if not rv.name.endswith("_unobserved")]
        _refuse_large(sum(math.prod(length or 0 for length in rv.type.shape) for rv in plain))
        self.model_graph = model_graph = ModelGraph(model, written)
        self.prior_potentials = tuple(prior_potentials)
        self.names = [name for name in model_graph.free if name not in model_graph.missing]
        _refuse_large(sum(model_graph.free[name].initial.size for name in self.names))
        cut = [name for term in prior_potentials for name in model_graph.parents(term)]
        refuse_improper(model_graph, [*shared, *cut])
        self._cut = model_graph.with_parents(cut, self.record.supports if self.record else ())
        if tied := [name for name in shared if name in self._cut]:
            raise UnsupportedModelError(
                f"The improper prior of the shared {quoted(tied)} cannot be renormalised with "
                f"{quoted(prior_potentials)}. Leave out `shared`, or pass prior_potentials=[] to count the "
                "Potentials as likelihood."
            )
        constants = {name: constant_of(model_graph, model_graph.free[name]) for name in self.names}
        self.prior_terms = {name: model_graph.terms[name] for name in prior_potentials} | {
            name: total([model_graph.terms[name], constant.value]) for name, constant in constants.items()
        }
        observed = {seen.name: observed_constant(model_graph, seen) for seen in model_graph.observed}
        others = [name for name in model_graph.terms if name not in model_graph.free and name not in prior_potentials]
        self.likelihood_terms = [model_graph.terms[name] for name in others]
        self.likelihood_terms += [c.value for c in observed.values() if c.value.owner or c.value.data]
        self._is_drawable = not prior_potentials and all(constant.sampler_is_exact for constant in constants.values())
        self._constants, self._observed_errors = constants, [constant.error for constant in observed.values()]
        self._are_constraints = set(prior_potentials) <= set(constraints_of(model))
        self.own = self.view({})
        self.shared = shared_prior(model_graph, self.record, shared) if shared else None
        self.log_prior_mass, self.error = self._measured(self._cut, PRECISION)

    def view(self, transforms: Mapping[str, Any], prior: Sequence[Tensor] | None = None) -> CompiledPosterior:
        """With some other transforms than the model's, and perhaps other terms for the prior."""
        is_drawable = self._is_drawable and prior is None
        prior = list(self.prior_terms.values()) if prior is None else prior
        view = CompiledPosterior(
            Coordinates(self.model_graph, self.names, transforms), prior, self.likelihood_terms, is_drawable
        )
        if view.coordinates.periodic:
            centre = np.angle(np.exp(1j * view.high_point()))
            coordinates = Coordinates(self.model_graph, self.names, transforms, window_centre=centre)
            return CompiledPosterior(coordinates, prior, self.likelihood_terms, is_drawable)
        return view

    @cached_property
    def sampling(self) -> CompiledPosterior:
        """The coordinates that samplers use: the model's own, with hierarchies recentred and bounds straightened."""

        def high_point(transforms: Mapping[str, Any]) -> Mapping[str, Array]:
            view = self.view(transforms)
            return view.coordinates.natural(view.high_point()[None])

        transforms = recentring(self.own.coordinates, high_point) | straightening(self.own.coordinates)
        return self.view(transforms) if transforms else self.own

    def _measured(self, names: set[str], precision: float) -> tuple[float, float]:
        """The log of the prior's integral and the error of all constants, with the prior of `names` integrated."""
        record, value, error = self.record, 0.0, 0.0
        is_swapped = record is not None and not names.isdisjoint(record.supports)
        if names or self.prior_potentials:
            priors = {name: self.prior_terms[name] for name in self.names if name in names}
            cuts = list(dict.fromkeys([*self.prior_potentials, *(record.constraints if record and is_swapped else ())]))
            countable = self._are_constraints and all(self._constants[name].sampler_is_exact for name in priors)
            value, error = prior_mass(self.model_graph, priors, cuts, precision, countable=countable)
        skipped = {*names, *(self.shared.supports if self.shared else ())}
        errors = [error, *self._observed_errors, *(c.error for n, c in self._constants.items() if n not in skipped)]
        errors.append(self.shared.error if self.shared else record.error if record and not is_swapped else 0.0)
        return value + (self.shared.log_scale if self.shared else 0.0), float(np.linalg.norm(errors))

    def measure_prior(self, precision: float) -> tuple[float, float]:
        """`log_prior_mass` and `error` again, with all that was normalised numerically integrated to `precision`."""
        swapped = self.record.supports if self.record else ()
        inexact = [name for name, constant in self._constants.items() if constant.error or name in swapped]
        return self._measured(
            self._cut | self.model_graph.with_parents([] if self.shared else inexact, swapped), precision
        )


_densities: weakref.WeakKeyDictionary[pm.Model, tuple[object, Posterior]] = weakref.WeakKeyDictionary()


def default_prior_potentials(model: pm.Model) -> list[str]:
    """The constraints of a model with data, but for those that its Jeffreys prior already allows for."""
    record = record_of(model)
    names = constraints_of(model) if model.observed_RVs else []
    return [name for name in names if not (record and name in record.constraints)]


def posterior_of(
    model: pm.Model, prior_potentials: Sequence[str] | None = None, shared: Sequence[str] = ()
) -> Posterior:
    """The model's density, compiled afresh only if its variables or a number that they read have changed."""
    refuse_unreadable(model)
    prior_potentials = default_prior_potentials(model) if prior_potentials is None else prior_potentials
    variables = model.basic_RVs + model.potentials + model.deterministics
    # A `logp` or a transform may read data that the variables' own graphs do not show.
    written = written_terms(model.basic_RVs, model.potentials)
    steps = [(rv, step) for rv in model.free_RVs for step in steps_of(model.rvs_to_transforms[rv])]
    bounds = [
        step.forward(rv, *rv.owner.inputs) for rv, step in steps if not step.ndim_supp and not rv.owner.op.ndim_supp
    ]
    state = (
        [(id(v), id(model.rvs_to_transforms.get(v)), id(model.rvs_to_initial_values.get(v))) for v in variables],
        signature([*variables, *model.rvs_to_values.values(), *written, *bounds]),
        tuple(prior_potentials),
        tuple(shared),
    )
    if model not in _densities or _densities[model][0] != state:
        _densities[model] = state, Posterior(model, written, prior_potentials, shared)
    return _densities[model][1]

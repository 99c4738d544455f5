"""The one compiled object that all estimators see."""

import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from pymc_razor.compat import Array, Tensor
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.graph.constants import constant_of, mass, refuse_improper
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.forward import PRIOR_DRAWS, Sampler
from pymc_razor.graph.reading import Reading, digest
from pymc_razor.graph.recentring import non_centring, recentring
from pymc_razor.graph.sharing import shared_prior
from pymc_razor.graph.staleness import refuse_infinite, refuse_stale
from pymc_razor.graph.straightening import straightening
from pymc_razor.graph.surgery import data_in, total
from pymc_razor.graph.swapped import record_of
from pymc_razor.graph.view import PriorStart, View
from pymc_razor.numerics.normalise import PRECISION

# Covariances are dense, so time grows as the cube of this.
MOST_PARAMETERS = 1000


class Density:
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

    def __init__(self, model: pm.Model, prior_potentials: Sequence[str], shared: Sequence[str]) -> None:
        self.record = record_of(model)
        if self.record is not None:
            refuse_stale(model, self.record)
            if not shared:
                refuse_infinite(self.record)
        self.reading = reading = Reading(model)
        self.prior_potentials = tuple(prior_potentials)
        refuse_improper(reading, [*shared, *(name for term in prior_potentials for name in reading.parents(term))])
        self.names = [name for name in reading.free if name not in reading.missing]
        if (size := sum(reading.free[name].initial.size for name in self.names)) > MOST_PARAMETERS:
            raise UnsupportedModelError(
                f"The model has {size} free parameters, and the limit is {MOST_PARAMETERS}. Integrate latent "
                "variables out, or compare by cross-validation."
            )
        constants = [constant_of(reading, reading.free[name]) for name in self.names]
        self.prior_terms = {name: reading.terms[name] for name in prior_potentials} | {
            name: total([reading.terms[name], constant.value])
            for name, constant in zip(self.names, constants, strict=True)
        }
        others = [name for name in reading.terms if name not in reading.free and name not in prior_potentials]
        self.likelihood_terms = [reading.terms[name] for name in others]
        self._is_drawable = not prior_potentials and all(constant.sampler_is_exact for constant in constants)
        self.own = self.view({})
        self.log_prior_mass = 0.0
        errors = [constant.error for constant in constants] + [self.record.error if self.record else 0.0]
        self.error = float(np.linalg.norm(errors))
        self.shared = shared_prior(reading, self.record, shared) if shared else None
        if self.shared and prior_potentials:
            raise UnsupportedModelError(
                "An improper prior cannot be renormalised. Leave out `shared` or `prior_potentials`."
            )
        if self.shared:
            errors = [
                constant.error for name, constant in zip(self.names, constants, strict=True) if name not in shared
            ]
            self.log_prior_mass, self.error = (
                self.shared.log_scale,
                float(np.linalg.norm([*errors, self.shared.error])),
            )
        elif prior_potentials:
            self.log_prior_mass, self.error = self.measure_prior(PRECISION)

    def view(self, transforms: Mapping[str, Any], prior: Sequence[Tensor] | None = None) -> View:
        """With some other transforms than the model's, and perhaps other terms for the prior."""
        prior = list(self.prior_terms.values()) if prior is None else prior
        view = View(Coordinates(self.reading, self.names, transforms), prior, self.likelihood_terms)
        if view.coordinates.periodic:
            centre = np.angle(np.exp(1j * view.high_point()))
            coordinates = Coordinates(self.reading, self.names, transforms, window_centre=centre)
            return View(coordinates, prior, self.likelihood_terms)
        return view

    @cached_property
    def sampling(self) -> View:
        """The coordinates that samplers use: the model's own, with hierarchies recentred and bounds straightened."""

        def high_point(transforms: Mapping[str, Any]) -> Mapping[str, Array]:
            view = self.view(transforms)
            return view.coordinates.natural(view.high_point()[None])

        transforms = recentring(self.own.coordinates, high_point) | straightening(self.own.coordinates)
        return self.view(transforms) if transforms else self.own

    def prior_start(self) -> PriorStart | None:
        """The prior as a start for tempering, if it can be drawn from exactly."""
        if not self._is_drawable:
            return None
        sampler, rng = Sampler(self.reading, self.names), np.random.default_rng(0)
        start = PriorStart(self.sampling, sampler)
        # Draws that underflow, as from Gamma(0.001, 0.001), are not the prior's.
        usable = np.isfinite(start.value(start.sample(PRIOR_DRAWS, rng))).all()
        return start if usable and sampler.is_complete else None

    def measure_prior(self, precision: float) -> tuple[float, float]:
        """The log of the prior's integral and its error, by numerical integration."""
        view = self.own
        if view.coordinates.dim == 0:
            return float(view.prior.value(np.empty((1, 0)))[0]), 0.0
        # With nothing observed, every hierarchy is best fully non-centred.
        view = View(
            Coordinates(self.reading, self.names, non_centring(view.coordinates), np.zeros(view.coordinates.dim)),
            list(self.prior_terms.values()),
            [],
        )
        result = mass(view.coordinates, view.prior_graph, precision)
        if result.divergent or np.isnan(result.log_value):
            names = dict.fromkeys(view.coordinates.owner(axis) for axis, _ in result.divergent)
            cause = f"has infinite mass in {quoted(names)}" if names else "is zero wherever it was tried"
            raise ImproperPriorError(
                f"With {quoted(self.prior_potentials)} as part of it the prior {cause}. Give the variables "
                "proper priors, and an `initval` that the Potentials allow."
            )
        return result.log_value, result.error


_densities: weakref.WeakKeyDictionary[pm.Model, tuple[object, Density]] = weakref.WeakKeyDictionary()


def density_of(model: pm.Model, prior_potentials: Sequence[str] = (), shared: Sequence[str] = ()) -> Density:
    """The model's density, compiled afresh only if its variables or its data have changed."""
    variables = model.basic_RVs + model.potentials + model.deterministics
    data = data_in(variables + list(model.rvs_to_values.values()))
    state = (
        [(id(v), id(model.rvs_to_transforms.get(v)), id(model.rvs_to_initial_values.get(v))) for v in variables],
        [digest(container.get_value(borrow=True)) for container in data],
        tuple(prior_potentials),
        tuple(shared),
    )
    if model not in _densities or _densities[model][0] != state:
        _densities[model] = state, Density(model, prior_potentials, shared)
    return _densities[model][1]

"""The one compiled object that all estimators see."""

import weakref
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pymc as pm

from pymc_razor.compat import Array, Tensor
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.graph.compiled import Compiled
from pymc_razor.graph.constants import constant_of, mass, refuse_improper
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.forward import wide_density
from pymc_razor.graph.reading import Reading, digest
from pymc_razor.graph.staleness import refuse_infinite, refuse_stale
from pymc_razor.graph.surgery import data_in, total
from pymc_razor.graph.swapped import record_of
from pymc_razor.numerics.modes import climb
from pymc_razor.numerics.normalise import PRECISION
from pymc_razor.numerics.proposals import Wide
from pymc_razor.numerics.target import Effort, Target

# Covariances are dense, so time grows as the cube of this.
MOST_PARAMETERS = 1000


class Density:
    """A model's log prior and log likelihood on batches of points in unconstrained coordinates.

    Attributes
    ----------
    log_prior_mass
        The log of the prior's integral. It is 0 unless Potentials are part of the prior.
    error
        The standard error of the prior's normalising constants.
    """

    def __init__(self, model: pm.Model, prior_potentials: Sequence[str]) -> None:
        self.record = record_of(model)
        if self.record is not None:
            refuse_stale(model, self.record)
            refuse_infinite(self.record)
        self.reading = reading = Reading(model)
        self.prior_potentials = tuple(prior_potentials)
        refuse_improper(reading, [name for potential in prior_potentials for name in reading.parents(potential)])
        self.names = [name for name in reading.free if name not in reading.missing]
        if (size := sum(reading.free[name].initial.size for name in self.names)) > MOST_PARAMETERS:
            raise UnsupportedModelError(
                f"The model has {size} free parameters, and the limit is {MOST_PARAMETERS}. Integrate latent "
                "variables out, or compare by cross-validation."
            )
        constants = [constant_of(reading, reading.free[name]) for name in self.names]
        self._prior_terms = [reading.terms[name] for name in (*self.names, *prior_potentials)]
        self._prior_terms += [constant.value for constant in constants]
        others = [name for name in reading.terms if name not in reading.free and name not in prior_potentials]
        self._likelihood_terms = [reading.terms[name] for name in others]
        self.coordinates = Coordinates(reading, self.names)
        if self.coordinates.periodic:
            self.coordinates = Coordinates(reading, self.names, window_centre=self._circular_peak())
        self.log_prior_mass = 0.0
        errors = [constant.error for constant in constants] + [self.record.error if self.record else 0.0]
        self.error = float(np.linalg.norm(errors))
        if prior_potentials:
            self.log_prior_mass, self.error = self.measure_prior(PRECISION)

    def _graph(self, *, prior: bool, likelihood: bool) -> Tensor:
        terms = self._prior_terms * prior + self._likelihood_terms * likelihood
        return total(self.coordinates.express(terms) + list(self.coordinates.log_jacobians.values()) * prior)

    def _circular_peak(self) -> Array:
        rng = np.random.default_rng(0)
        prior = Compiled(self.coordinates, self._graph(prior=True, likelihood=False)).target(gradient=False)
        target = Compiled(self.coordinates, self._graph(prior=True, likelihood=True)).target()
        with np.errstate(all="ignore"):
            wide = wide_density(self.coordinates, prior, rng)
            points, heights, _ = climb(Effort().metered(target), wide.sample(16, rng), wide.scale)
        return np.angle(np.exp(1j * points[np.argmax(heights)]))

    def measure_prior(self, precision: float) -> tuple[float, float]:
        """The log of the prior's integral and its error, by numerical integration."""
        graph = self._graph(prior=True, likelihood=False)
        if self.coordinates.dim == 0:
            return float(Compiled(self.coordinates, graph).value(np.empty((1, 0)))[0]), 0.0
        result = mass(self.coordinates, graph, precision)
        if result.divergent or np.isnan(result.log_value):
            names = dict.fromkeys(self.coordinates.owner(axis) for axis, _ in result.divergent)
            cause = f"has infinite mass in {quoted(names)}" if names else "is zero wherever it was tried"
            raise ImproperPriorError(
                f"With {quoted(self.prior_potentials)} as part of it the prior {cause}. Give the variables "
                "proper priors, and an `initval` that the Potentials allow."
            )
        return result.log_value, result.error

    @cached_property
    def prior(self) -> Compiled:
        return Compiled(self.coordinates, self._graph(prior=True, likelihood=False))

    @cached_property
    def likelihood(self) -> Compiled:
        return Compiled(self.coordinates, self._graph(prior=False, likelihood=True))

    @cached_property
    def joint(self) -> Compiled:
        return Compiled(self.coordinates, self._graph(prior=True, likelihood=True))

    @cached_property
    def wide(self) -> Wide:
        prior = Target(self.coordinates.dim, lambda x: self.prior.value(x))
        with np.errstate(all="ignore"):
            return wide_density(self.coordinates, prior, np.random.default_rng(0))

    @cached_property
    def target(self) -> Target:
        """The prior times the likelihood, without its gradient if that is mostly NaN."""
        target = self.joint.target()
        if target.gradient is not None:
            x = np.vstack([self.coordinates.initial, self.wide.sample(15, np.random.default_rng(0))])
            values, gradients = target.gradient(x)
            broken = ~np.isfinite(gradients[np.isfinite(values)]).all(axis=1)
            if broken.size > 2 and broken.all():
                return self.joint.target(gradient=False)
        return target


_densities: weakref.WeakKeyDictionary[pm.Model, tuple[object, Density]] = weakref.WeakKeyDictionary()


def density_of(model: pm.Model, prior_potentials: Sequence[str] = ()) -> Density:
    """The model's density, compiled afresh only if its variables or its data have changed."""
    variables = model.basic_RVs + model.potentials + model.deterministics
    data = data_in(variables + list(model.rvs_to_values.values()))
    state = (
        [(id(v), id(model.rvs_to_transforms.get(v)), id(model.rvs_to_initial_values.get(v))) for v in variables],
        [digest(container.get_value(borrow=True)) for container in data],
        tuple(prior_potentials),
    )
    if model not in _densities or _densities[model][0] != state:
        _densities[model] = state, Density(model, prior_potentials)
    return _densities[model][1]

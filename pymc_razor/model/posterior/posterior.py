"""The posterior density that every estimator integrates, and the posteriors that can be derived from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.recentring import recentring
from pymc_razor.model.coordinates.straightening import straightening
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.pinning import pinning
from pymc_razor.model.posterior.sharing import SharedPrior
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord


@dataclass(frozen=True)
class PriorMass:
    """The integral of a posterior's prior terms, by which its own integral is divided."""

    log_value: float = 0.0
    """It is 0 unless Potentials are part of the prior, or a part of the prior is improper and shared."""
    error: float = 0.0
    """The standard error of all the constants that were found numerically."""
    refine: Callable[[float], "PriorMass"] | None = None
    """A function that measures it again, to a given precision."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A prior and a likelihood, as graphs of a model's free variables.

    It never changes. Making or deriving one refuses nothing, and nothing is compiled until it is asked for.
    `posterior_of` reads one from a model, and `estimators.integrate.integrate` integrates it.
    """

    model_graph: ModelGraph
    names: tuple[str, ...]
    """The variables over which the integral runs."""
    prior_terms: Mapping[str, Tensor]
    """The normalised log density of each of those variables, and any further terms that belong to the prior."""
    likelihood_terms: tuple[Tensor, ...]
    mass: PriorMass = PriorMass()
    record: JeffreysRecord | None = None
    """What `jeffreys` left in the model, if it made it."""
    shared: SharedPrior | None = None
    """The improper part of the prior, whose constant cancels in a comparison."""
    is_drawable: bool = False
    """Whether PyMC's samplers are thought to follow the prior."""
    transforms: Mapping[str, Any] | None = None
    """Replacements for the variables' own transforms. None leaves the samplers' coordinates to be chosen."""
    point: Mapping[str, Array] = field(default_factory=dict)
    """Values at which some entries are held, with NaN in the others. The integral is then over the slice there."""
    is_literal: bool = False
    """Whether PyMC's own terms go to PyTensor's own compiler, which is slow but shares none of our shortcuts."""

    @property
    def prior_potentials(self) -> tuple[str, ...]:
        """The names of the prior's terms that belong to no variable."""
        return tuple(name for name in self.prior_terms if name not in self.model_graph.free)

    def with_likelihood(self, *terms: Tensor) -> "Posterior":
        """The same prior under another log likelihood."""
        return replace(self, likelihood_terms=terms)

    def with_prior(self, terms: Mapping[str, Tensor]) -> "Posterior":
        """The same likelihood under other terms for the prior, which are still divided by the old prior's mass."""
        return replace(self, prior_terms=terms, is_drawable=False)

    def powered(self, power: float) -> "Posterior":
        """The prior times a power of the likelihood."""
        return self.with_likelihood(*(np.float64(power) * term for term in self.likelihood_terms))

    def compile(self, transforms: Mapping[str, Any]) -> CompiledPosterior:
        """The densities in the coordinates that these replacements for the variables' own transforms give."""

        def within(window_centre: Array | None) -> CompiledPosterior:
            coordinates = Coordinates(self.model_graph, self.names, transforms, window_centre)
            prior = list(self.prior_terms.values())
            return CompiledPosterior(coordinates, prior, self.likelihood_terms, self.is_drawable, self.is_literal)

        compiled = within(None)
        return within(np.angle(np.exp(1j * compiled.high_point()))) if compiled.coordinates.periodic else compiled

    @cached_property
    def own(self) -> CompiledPosterior:
        """The densities in the coordinates of the model's own transforms, or of `transforms` if it is given."""
        return self.compile(self.transforms or {})

    @cached_property
    def sampling(self) -> CompiledPosterior:
        """The densities as samplers see them: with hierarchies recentred and bounds straightened."""

        def high_point(transforms: Mapping[str, Any]) -> Mapping[str, Array]:
            compiled = self.compile(transforms)
            return compiled.coordinates.natural(compiled.high_point()[None])

        own, chosen = self.own.coordinates, {}
        if self.transforms is None:
            terms = [*self.prior_terms.items(), *(("", term) for term in self.likelihood_terms)]
            chosen = recentring(own, terms, high_point) | straightening(own)
        chosen |= pinning(own, self.point)
        return self.compile({**(self.transforms or {}), **chosen}) if chosen else self.own

    @cached_property
    def literal(self) -> "Posterior":
        """The same posterior without any of the compiler's shortcuts."""
        return replace(self, is_literal=True)

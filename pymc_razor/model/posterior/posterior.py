"""The posterior density that every estimator integrates, and the posteriors that can be derived from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.recentring import recentring
from pymc_razor.model.coordinates.straightening import straightening
from pymc_razor.model.coordinates.wrapping import wrapping
from pymc_razor.model.latent.op import IntegratedOut
from pymc_razor.model.latent.part import Reduction
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.marginalising import find_reduction, random_effects
from pymc_razor.model.posterior.pinning import pinning
from pymc_razor.model.posterior.sharing import SharedPrior
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord
from pymc_razor.numerics.core.target import MOST_DENSE

# Time grows faster than the square of this.
MOST_PARAMETERS = 10_000
QUADRATURE_TOLERANCE = 2e-3


@dataclass(frozen=True)
class PriorMass:
    """The integral of a posterior's prior terms, by which its own integral is divided."""

    log_value: float = 0.0
    """It is 0 unless Potentials are part of the prior, or a part of the prior is improper and shared."""
    error: float = 0.0
    """The standard error of all the constants that were found numerically."""
    refine: Callable[[float, tuple[str, ...]], "PriorMass"] | None = None
    """A function that measures it again to a given precision, with the constants of the variables that are named."""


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
    improper: tuple[str, ...] = ()
    """The variables whose prior may have infinite mass, which the data must make finite."""
    is_drawable: bool = False
    """Whether PyMC's samplers are thought to follow the prior."""
    transforms: Mapping[str, Any] | None = None
    """Replacements for the variables' own transforms. None leaves the samplers' coordinates to be chosen."""
    point: Mapping[str, Array] = field(default_factory=dict)
    """Values at which some entries are held, with NaN in the others. The integral is then over the slice there."""
    is_literal: bool = False
    """Whether PyMC's own terms go to PyTensor's own compiler, which is slow but shares none of our shortcuts."""
    reduction: Reduction | None = None
    """How the latent variables that are not among `names` are integrated out, in the last term of the likelihood."""
    power: float = 1.0
    """The power to which the likelihood has been raised, that term included."""

    @property
    def size(self) -> int:
        """The number of values over which the integral runs."""
        return sum(self.model_graph.free[name].initial.size for name in self.names)

    @property
    def terms(self) -> list[tuple[str, Tensor]]:
        """All the terms, each with its name in the prior, or "" if it belongs to the likelihood."""
        return [*self.prior_terms.items(), *(("", term) for term in self.likelihood_terms)]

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
        """The prior times a power of the likelihood, from which any random effects have first been integrated out."""
        found = self
        if effects := random_effects(self):
            found = self.marginalised(effects_only=True, required=effects)
            if not found.reduction:
                reasons = self._marginals[True, QUADRATURE_TOLERANCE, effects]
                assert isinstance(reasons, list)
                raise UnsupportedModelError(
                    f"A `fraction` is one of the likelihood with the random effects {quoted(effects)} integrated out, "
                    f"and that cannot be done{''.join(f': {reason}' for reason in reasons[:1])}. Use proper priors or "
                    "`bounds`, and no `fraction`."
                )
        return replace(found.with_likelihood(*(np.float64(power) * t for t in found.likelihood_terms)), power=power)

    def reduced_by(self, reduction: Reduction) -> "Posterior":
        """The posterior of the other variables, in whose likelihood one term stands for the latent ones' integral."""
        part = reduction.part
        integral = IntegratedOut(reduction)(*part.given.values())
        return replace(
            self,
            names=part.others,
            prior_terms={name: term for name, term in self.prior_terms.items() if name not in part.names},
            likelihood_terms=(*(term for term in self.likelihood_terms if term not in part.terms), integral),
            transforms=self.transforms and {name: t for name, t in self.transforms.items() if name not in part.names},
            reduction=reduction,
            power=1.0,
        )

    @cached_property
    def _marginals(self) -> dict[tuple[bool, float, tuple[str, ...]], "Posterior | list[str]"]:
        return {}

    def marginalised(
        self, *, effects_only: bool = False, tolerance: float = QUADRATURE_TOLERANCE, required: tuple[str, ...] = ()
    ) -> "Posterior":
        """The posterior with as many latent values integrated out as is worth while, which may be none.

        Parameters
        ----------
        effects_only
            Whether to keep the coefficients and other parameters that are no random effects.
        tolerance
            The error in nats at which a rule that is not exact aims.
        required
            Variables without which a rule is not used.
        """
        if self.reduction:
            return self
        if (key := (effects_only, tolerance, required)) not in self._marginals:
            found = find_reduction(self, effects_only, tolerance, required)
            self._marginals[key] = found if isinstance(found, list) else self.reduced_by(found)
        return marginal if isinstance(marginal := self._marginals[key], Posterior) else self

    @property
    def limit(self) -> int:
        """The most values that the samplers can take of a posterior like this one."""
        if not MOST_DENSE < self.size <= MOST_PARAMETERS:
            return MOST_PARAMETERS
        return MOST_DENSE if self.own.coordinates.discrete_axes or not self.own.target.gradient else MOST_PARAMETERS

    def refuse_large(self, limit: int | None = None) -> None:
        """Refuse a posterior with more values than the samplers can take, and say why none were integrated out."""
        if self.size > (limit := limit or self.limit):
            sizes = {name: self.model_graph.free[name].initial.size for name in self.names}
            largest = max(sizes, key=sizes.__getitem__)
            reasons = dict.fromkeys(r for found in self._marginals.values() if isinstance(found, list) for r in found)
            raise UnsupportedModelError(
                f"The model has {self.size:,} free parameters that cannot be integrated out, {sizes[largest]:,} of "
                f"them in {largest!r}, and the limit is {limit:,}"
                + (" if some are discrete or the density has no gradient. " if self.limit < MOST_PARAMETERS else ". ")
                + "".join(f"{reason[0].upper()}{reason[1:]}. " for reason in reasons)
                + "Give the latent values normal priors and a linear predictor, or compare by cross-validation."
            )

    def compile(self, transforms: Mapping[str, Any]) -> CompiledPosterior:
        """The densities in the coordinates that these replacements for the variables' own transforms give."""

        def within(window_centre: Array | None) -> CompiledPosterior:
            coordinates = Coordinates(self.model_graph, self.names, transforms, window_centre)
            prior, cost = list(self.prior_terms.values()), self.reduction.cost if self.reduction else 0
            return CompiledPosterior(coordinates, prior, self.likelihood_terms, self.is_drawable, self.is_literal, cost)

        compiled = within(None)
        return within(np.angle(np.exp(1j * compiled.high_point()))) if compiled.coordinates.periodic else compiled

    @cached_property
    def own(self) -> CompiledPosterior:
        """The densities in the coordinates of the model's own transforms, or of `transforms` if it is given."""
        return self.compile(self.transforms or {})

    @cached_property
    def sampling(self) -> CompiledPosterior:
        """The densities as samplers see them: with hierarchies recentred, bounds straightened and phases wrapped."""

        def high_point(transforms: Mapping[str, Any]) -> Mapping[str, Array]:
            compiled = self.compile(transforms)
            return compiled.coordinates.natural(compiled.high_point()[None])

        def some_points() -> Array:
            return self.own.search_density.sample(4, np.random.default_rng(0))

        own, chosen = self.own.coordinates, {}
        if self.transforms is None:
            chosen = recentring(own, self.terms, high_point) | straightening(own)
            chosen |= wrapping(own, self.likelihood_terms, lambda x: self.own.likelihood.value(x), some_points)
        chosen |= pinning(own, self.point)
        return self.compile({**(self.transforms or {}), **chosen}) if chosen else self.own

    @cached_property
    def literal(self) -> "Posterior":
        """The same posterior without any of the compiler's shortcuts."""
        return replace(self, is_literal=True)

"""A model and a truth as one integrand for every sample size N: the prior times exp(-N D(truth || theta))."""

import itertools
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.surgery import total
from pymc_razor.errors import DataMismatchError, quoted
from pymc_razor.model.audits.density import density_gap, gradient_holds
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.coordinates.recentring import centring
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.posterior import Posterior, PriorMass
from pymc_razor.numerics.core.target import MOST_DENSE, Target
from pymc_razor.numerics.curves.family import SampleSizeFamily, loads_of
from pymc_razor.planning.design import candidates, design_size, refuse_data_in_prior, refuse_soft_potentials
from pymc_razor.planning.divergence import Divergence
from pymc_razor.planning.truths import as_stages

# The error in N D that the rule for the truth aims at.
TOLERANCE = 1e-5
# In nats for each effect: four standard errors.
NEEDED = 8.0


def _target(compiled: CompiledDensity, x: Array) -> Target:
    """Without its gradient, if that fails its audit at the points `x`."""
    target = compiled.target()
    scale = np.maximum(x.std(axis=0), 1e-6)
    holds = target.gradient is None or gradient_holds(target, x, scale, np.random.default_rng(0))
    return target if holds else compiled.target(gradient=False)


class _Joint(CompiledDensity):
    """The prior times exp(-N D), from parts that are compiled already."""

    def __init__(self, parts: list[CompiledDensity], target: Target) -> None:
        self._parts, self._target = parts, target

    def value(self, x: Array) -> Array:
        return self._target.value(x)

    def overflows(self, point: Array) -> bool:
        return any(part.overflows(point) for part in self._parts)


class AtOneSize(CompiledPosterior):
    """A problem's integrand at one sample size, for the checks of a rule that integrated it. It compiles nothing."""

    def __init__(self, problem: "RazorProblem", n: float) -> None:
        whole = problem.compiled
        super().__init__(whole.coordinates, whole.terms[0], [problem.energy(n)])
        self.prior = whole.prior
        self.search_density = whole.search_density
        self.target = problem.family.at(n)
        self.joint = _Joint([whole.prior, *problem.fit_densities(whole)], self.target)


class RazorProblem:
    """The razor's integrand for every sample size up to `largest`. Points are in the model's own coordinates.

    Attributes
    ----------
    count
        The number of observations in the design.
    lengths
        How many observations each stage of the truth lasts. Stages that are never reached are left out.
    """

    def __init__(self, posterior: Posterior, truth: Any, largest: float, count: float | None = None) -> None:
        self.posterior = posterior
        posterior.refuse_large(MOST_DENSE)
        model_graph, self.compiled = posterior.model_graph, posterior.own
        self.coordinates, self.dim = self.compiled.coordinates, self.compiled.coordinates.dim
        self.count = count or design_size(model_graph, posterior.record)
        stages, lengths = as_stages(truth, [seen.name for seen in model_graph.observed])
        self.lengths = lengths[loads_of(lengths, largest) > 0]
        self._x = candidates(posterior)
        refuse_data_in_prior(posterior)
        refuse_soft_potentials(posterior)
        self._cuts = [
            model_graph.terms[name] for name in model_graph.potentials if name not in posterior.prior_potentials
        ]
        if self._cuts:
            self.compiled = CompiledPosterior(self.coordinates, [*posterior.prior_terms.values(), *self._cuts], [])
        is_allowed = np.isfinite(self.compiled.prior.value(self._x))
        self._x = self._x[is_allowed] if is_allowed.any() else self._x
        self.divergences = [
            Divergence(model_graph, posterior.names, stage, self.count, self.raveled(self._x), TOLERANCE / largest)
            for stage in stages[: len(self.lengths)]
        ]
        self._build()

    def _build(self) -> None:
        self._graphs = [-divergence.graph() for divergence in self.divergences]
        self._fits: dict[CompiledPosterior, list[CompiledDensity]] = {}
        self.family = SampleSizeFamily(
            _target(self.compiled.prior, self._x[:16]), self.fits(self.compiled), self.lengths
        )

    def fit_densities(self, compiled: CompiledPosterior) -> list[CompiledDensity]:
        if compiled not in self._fits:
            graphs = compiled.coordinates.express(self._graphs)
            self._fits[compiled] = [
                CompiledDensity(compiled.coordinates, graph, batched=not self.posterior.is_literal) for graph in graphs
            ]
        return self._fits[compiled]

    def fits(self, compiled: CompiledPosterior) -> list[Target]:
        """Minus the divergence for each observation, in each stage."""
        x = self._x[:16]
        if compiled is not self.compiled:
            x = compiled.coordinates.unconstrained(self.coordinates.natural(x), np.random.default_rng(0))
        return [_target(fit, x) for fit in self.fit_densities(compiled)]

    def raveled(self, x: Array) -> Array:
        """The natural values, as rows."""
        values = self.coordinates.natural(x).values() if self.dim else []
        return np.hstack([np.zeros((len(x), 0)), *(value.reshape(len(x), -1) for value in values)])

    @cached_property
    def _written_prior(self) -> Tensor:
        return CompiledPosterior(self.coordinates, self.compiled.terms[0], []).written

    def energy(self, n: float) -> Tensor:
        """Minus N D, which stands in for the log likelihood."""
        return total([load * graph for load, graph in zip(self.family.loads(n), self._graphs, strict=True) if load])

    def posterior_at(self, n: float, peak: Array | None) -> Posterior:
        """The integrand as a posterior, whose prior is left unnormalised. `peak` is the top of a bent ridge, if any."""
        energy = self.energy(n)
        posterior = replace(self.posterior.with_likelihood(energy, *self._cuts), mass=PriorMass())
        if peak is None:
            return posterior
        found = centring(self.coordinates, energy, self._x[:16])
        return replace(posterior, transforms={k: v for k, v in found.items() if self._is_needed(k, n, peak)} or None)

    def _is_needed(self, name: str, n: float, peak: Array) -> bool:
        """Whether the fit at `peak` is far worse without these effects. If not, centring them would make a funnel."""
        axes, x = self.coordinates.axes[name], np.tile(peak, (2, 1))
        x[1, axes] = 0
        with_them, without = self.family.loads(n) @ self.family.parts(x)[1]
        return bool(with_them - without > NEEDED * len(axes))

    def gap(self, x: Array) -> float:
        """How far the compiled prior and divergences are from PyTensor's own values at these points."""
        if not self.dim:
            return 0.0
        graphs = [self._written_prior, *self.coordinates.express(self._graphs)]
        pairs = zip(graphs, [self.family.prior, *self.family.fits], strict=True)
        return max(density_gap(self.coordinates, graph, x, target.value(x)) for graph, target in pairs)

    def take_literally(self) -> bool:
        """Leave the graphs to PyTensor's own compiler from now on. Returns whether that is a change."""
        if is_new := not self.posterior.is_literal:
            self.posterior = self.posterior.literal
            self.compiled = CompiledPosterior(self.coordinates, *self.compiled.terms, is_literal=True)
            self._build()
        return is_new

    def errors(self, x: Array) -> Array:
        """The error of each stage's divergence, on a last axis, at each point."""
        points = self.raveled(x)
        return np.column_stack([divergence.errors(points) for divergence in self.divergences])

    def refine(self, x: Array, sizes: Array) -> bool:
        """Make N D exact at these points, each with its sample size. Returns whether anything had to change."""
        loads = self.family.loads(sizes)
        excess = np.where(loads > 0, self.errors(x) * loads, 0) / TOLERANCE
        for divergence, load, over in zip(self.divergences, loads.T, excess.T, strict=True):
            if worst := [i for i in np.argsort(-over)[:12] if not over[i] <= 10]:
                divergence.refine(self.raveled(x[worst]), TOLERANCE / load[worst])
        if is_changed := not np.all(excess <= 10):
            self._build()
        return is_changed

    def branches(self, most: int) -> list[tuple[SampleSizeFamily, Array, float]] | None:
        """For each value of the discrete variables, the others' family, a point with that value and a log weight.

        None if there are more than `most`, or if a range is endless or not fixed.
        """
        coordinates = self.coordinates
        if not coordinates.discrete_axes:
            return [(self.family, coordinates.initial, 0.0)]
        if (counts := coordinates.counts()) is None or counts.prod() > most:
            return None
        smooth, found = np.setdiff1d(np.arange(self.dim), coordinates.discrete_axes), []
        for cell in itertools.product(*(range(int(count)) for count in counts)):
            point = coordinates.initial.copy()
            point[list(coordinates.discrete_axes)] = z = stats.norm.ppf((np.array(cell) + 0.5) / counts)
            # Each value's mass is spread over its share of a standard normal.
            spread = float(np.sum(np.log(counts) + stats.norm.logpdf(z)))
            found.append((self.family.restricted(smooth, point), point, -spread))
        return found


def nowhere(problem: RazorProblem) -> DataMismatchError:
    return DataMismatchError(
        "No point was found that the prior allows and at which the divergence from the truth is finite. Check that "
        f"the supports of {quoted(seen.name for seen in problem.posterior.model_graph.observed)} can cover the "
        "truth's within the bounds and constraints."
    )

"""A model's prior and likelihood, compiled in one set of coordinates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import MIXTURE_RV, is_kind
from pymc_razor.compiler.rewrites.covariances import diagonalised
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.rewrites.totals import without_cancelling_totals
from pymc_razor.compiler.surgery import freeze_data, stabilise, total
from pymc_razor.model.audits.density import TOLERANCE, comparable, density_gap, gradient_holds
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.coordinates.prior_draws import PRIOR_DRAWS, PriorSampler, fit_search_density
from pymc_razor.model.coordinates.symmetries import symmetries
from pymc_razor.model.posterior.components import components
from pymc_razor.model.posterior.failures import with_points_in_errors
from pymc_razor.model.reading.refusals import has_own_formula, own_ops
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import MOST_DENSE, Target
from pymc_razor.numerics.sampling.chains import is_moved
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import Clues, Components
from pymc_razor.numerics.search.far_peaks import data_peaks
from pymc_razor.numerics.search.many_dimensions import limited_memory_climb
from pymc_razor.numerics.search.scans import spikes

AUDITED_DRAWS = 4096


class CompiledPosterior:
    """A prior and a likelihood as functions of batches of points in one set of coordinates.

    Compiling takes much of a small model's time, so each density is compiled only when it is first asked for.

    Parameters
    ----------
    coordinates
        The layout of the points.
    prior, likelihood
        The terms of the two log densities, as graphs of the variables' natural values.
    is_drawable
        Whether PyMC's samplers are thought to follow the prior.
    is_literal
        Whether to leave PyMC's own terms to PyTensor's own compiler.
    cost
        The work for one point, as `Target` counts it.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        prior: Sequence[Tensor],
        likelihood: Sequence[Tensor],
        is_drawable: bool = False,
        is_literal: bool = False,
        cost: int = 0,
    ) -> None:
        self.coordinates, self.terms = coordinates, (prior, likelihood)
        self._is_drawable, self._is_literal, self._cost = is_drawable, is_literal, cost
        self.prior_graph, self._likelihood_graph = self._graphs(prior, likelihood)

    def _graphs(self, prior: Sequence[Tensor], likelihood: Sequence[Tensor]) -> list[Tensor]:
        terms = self.coordinates.express([*prior, *likelihood])
        return [total([*terms[: len(prior)], *self.coordinates.log_jacobians.values()]), total(terms[len(prior) :])]

    @cached_property
    def _written(self) -> list[Tensor]:
        terms = self.coordinates.model_graph.as_written([*self.terms[0], *self.terms[1]])
        return self._graphs(terms[: len(self.terms[0])], terms[len(self.terms[0]) :])

    @cached_property
    def written(self) -> Tensor:
        """The joint density from PyMC's own terms, with nothing rewritten."""
        return self._written[0] + self._written[1]

    def gap(self, x: Array) -> float:
        """How far the compiled joint density is from PyMC's own at some points, beyond what rounding explains."""
        values, again = self.joint.value(x), self.joint.value(x)
        # A density that is random has no value to check, and its noise would pass for rounding.
        noise = float(np.abs(values - again)[np.isfinite(values)].max(initial=0))
        return noise if noise > TOLERANCE else density_gap(self.coordinates, self.written, x, values)

    def most_rewritten(self, x: Array) -> Array:
        """The row of `x` at which rewriting has changed the joint density most, which is the place to audit it."""
        plain, values = self.sketch.value(x), self.joint.value(x)
        change = np.abs(values - plain) / (1 + np.abs(plain))
        return x[np.argmax(np.where(comparable(values, plain), np.nan_to_num(change, nan=np.inf), -1))]

    @cached_property
    def _stable(self) -> list[Tensor]:
        if self._is_literal:
            return freeze_data(self._written)
        examples = self.coordinates.examples
        graphs = [diagonalised(graph, examples) for graph in (self.prior_graph, self._likelihood_graph)]
        return stabilise(in_logarithms(without_cancelling_totals(graphs), examples))

    def _compiled(self, graph: Tensor) -> CompiledDensity:
        return CompiledDensity(self.coordinates, graph, rewrite=False, batched=not self._is_literal)

    @cached_property
    def prior(self) -> CompiledDensity:
        """The log prior, with the Jacobian of the coordinates."""
        return self._compiled(self._stable[0])

    @cached_property
    def likelihood(self) -> CompiledDensity:
        """The log likelihood."""
        return self._compiled(self._stable[1])

    @cached_property
    def joint(self) -> CompiledDensity:
        """The sum of the log prior and the log likelihood."""
        return self._compiled(self._stable[0] + self._stable[1])

    @cached_property
    def sketch(self) -> CompiledDensity:
        """The joint density as it is written. It compiles sooner, and may overflow far out."""
        return CompiledDensity(self.coordinates, self.prior_graph + self._likelihood_graph, rewrite=False)

    @property
    def _prior_values(self) -> Target:
        return Target(self.coordinates.dim, lambda x: self.prior.value(x))

    @cached_property
    def _draws(self) -> Array:
        model_graph, rng = self.coordinates.model_graph, np.random.default_rng(0)
        names = model_graph.with_parents(self.coordinates.inputs)
        with np.errstate(all="ignore"):
            return self.coordinates.unconstrained(PriorSampler(model_graph, names, even=True)(PRIOR_DRAWS, rng), rng)

    @cached_property
    def search_density(self) -> SearchDensity:
        """A broad density that covers the prior, from which searches start."""
        with np.errstate(all="ignore"):
            return fit_search_density(self.coordinates, self._prior_values, self._draws)

    @cached_property
    def clues(self) -> Clues:
        """What a search for peaks can learn from the prior and the likelihood apart."""
        coordinates, search_density = self.coordinates, self.search_density
        # A variable that could not be drawn from has one value throughout.
        usable = np.isfinite(self._draws) & (np.ptp(self._draws, axis=0) != 0)
        draws = np.where(usable, self._draws, search_density.sample(PRIOR_DRAWS, np.random.default_rng(0)))
        mixed, opaque = [], []
        for variable in (v for v in coordinates.variables if not v.is_discrete):
            ops = own_ops(variable.rv, coordinates.model_graph.rvs)
            mixed += list(coordinates.axes[variable.name]) * any(is_kind(op, MIXTURE_RV) for op in ops)
            opaque += list(coordinates.axes[variable.name]) * has_own_formula(ops)
        found = None
        if mixed or opaque:
            with np.errstate(all="ignore"):
                points = np.vstack([coordinates.initial, draws[:16]])
                point = points[np.argmax(np.isfinite(self.prior.value(points)))]
                found = spikes(self._prior_values, point, draws, np.union1d(mixed, opaque).astype(int), np.array(mixed))
        return Clues(
            draws,
            found,
            lambda: self.likelihood.target(gradient=self.target.gradient is not None) if self.terms[1] else None,
            lambda: self.as_start() if self._is_drawable else None,
            lambda: coordinates.counts() if len(coordinates.discrete_axes) == coordinates.dim else None,
            cache(self._components),
            symmetries(coordinates),
            max(self.target.cost, self.joint.program.work),
        )

    def _components(self) -> Components | None:
        if self.target.gradient is None or self.target.cost or self._is_literal:
            return None
        return components(self.coordinates, self.prior_graph + self._likelihood_graph)

    @cached_property
    def starts(self) -> Array:
        """Points from which to look for peaks: the prior's own draws, and the data's peak if it is far from them."""
        with np.errstate(all="ignore"):
            assert self.clues.draws is not None
            likelihood = None if self.coordinates.discrete_axes else self.clues.likelihood()
            targets = [Budget().metered(target) for target in (self.target, likelihood) if likelihood and target]
            far = [data_peaks(targets[0], targets[1], self.coordinates.initial, self.search_density)] if targets else []
            return np.vstack([self.clues.draws[:64], *far])

    @cached_property
    def target(self) -> Target:
        """The prior times the likelihood, without its gradient if that fails its audit."""
        target, rng = self.joint.target(), np.random.default_rng(0)
        x = np.vstack([self.coordinates.initial, self.search_density.sample(15, rng)])
        with np.errstate(all="ignore"):
            holds = target.gradient is None or gradient_holds(target, x, self.search_density.scale, rng)
        target, program = target if holds else self.joint.target(gradient=False), self.joint.program
        if not program.unbatched:
            return replace(target, cost=self._cost)
        target = with_points_in_errors(target, self.coordinates, self.search_density)
        return replace(target, cost=max(self._cost, program.work))

    def as_start(self) -> "PriorStart | None":
        """The prior as a start for tempering, if PyMC's draws pass a test of following its density."""
        sampler, rng = PriorSampler(self.coordinates.model_graph, self.coordinates.inputs), np.random.default_rng(0)
        start = PriorStart(self, sampler)
        with np.errstate(all="ignore"):
            x = start.sample(AUDITED_DRAWS, rng)
            log_densities = start.value(x)
            # Draws that underflow, as from Gamma(0.001, 0.001), are not the prior's.
            if not sampler.is_complete or not np.isfinite(log_densities).all():
                return None
            return None if is_moved(start.target, x, log_densities, rng) else start

    def high_point(self) -> Array:
        """The best of a few climbs. It only sets up coordinates, so it has its own fixed seed."""
        with np.errstate(all="ignore"):
            starts = np.vstack([self.coordinates.initial, self.search_density.sample(7, np.random.default_rng(0))])
            usable = np.isfinite(self.sketch.value(starts[:1])).all()
            target = self.sketch.target() if usable else self.target
            if self.coordinates.dim > MOST_DENSE and target.gradient:
                return limited_memory_climb(Budget().metered(target), starts[0], self.search_density.scale)
            points, log_densities, _ = batched_bfgs(Budget().metered(target), starts, self.search_density.scale)
        return points[np.argmax(log_densities)]


class PriorStart:
    """The prior as the start of tempering. Its sampler must be exact."""

    def __init__(self, compiled: CompiledPosterior, sampler: PriorSampler) -> None:
        self._view, self._sampler = compiled, sampler
        self.target = Budget().metered(compiled.prior.target())

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._view.coordinates.unconstrained(self._sampler(size, rng), rng)

    def value(self, x: Array) -> Array:
        return self.target.value(x)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        return self.target.gradient(x) if self.target.gradient else (self.value(x), np.zeros(x.shape))

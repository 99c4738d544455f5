"""A model's prior and likelihood, compiled in one set of coordinates."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pymc_razor.compat import Array, Tensor, is_kind
from pymc_razor.graph.auditing import TOLERANCE, comparable, density_gap, gradient_holds
from pymc_razor.graph.compiled import Compiled
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.forward import PRIOR_DRAWS, Sampler, wide_density
from pymc_razor.graph.logarithms import in_logarithms
from pymc_razor.graph.refusals import has_own_formula, own_ops
from pymc_razor.graph.surgery import frozen, stabilised, total
from pymc_razor.numerics.chains import is_moved
from pymc_razor.numerics.clues import Clues, data_peaks
from pymc_razor.numerics.modes import climb
from pymc_razor.numerics.proposals import Wide
from pymc_razor.numerics.scans import spikes
from pymc_razor.numerics.target import Effort, Target

AUDITED_DRAWS = 4096


class View:
    """A prior and a likelihood, given as terms, in one set of coordinates. Each part is compiled on first use.

    `is_drawable` says that PyMC's samplers are thought to follow the prior.
    """

    def __init__(
        self, coordinates: Coordinates, prior: Sequence[Tensor], likelihood: Sequence[Tensor], is_drawable: bool = False
    ) -> None:
        self.coordinates, self.terms, self._is_drawable = coordinates, (prior, likelihood), is_drawable
        self.prior_graph, self._likelihood_graph = self._graphs(prior, likelihood)
        self.is_literal = False

    def _graphs(self, prior: Sequence[Tensor], likelihood: Sequence[Tensor]) -> list[Tensor]:
        terms = self.coordinates.express([*prior, *likelihood])
        return [total([*terms[: len(prior)], *self.coordinates.log_jacobians.values()]), total(terms[len(prior) :])]

    @cached_property
    def _written(self) -> list[Tensor]:
        terms = self.coordinates.reading.as_written([*self.terms[0], *self.terms[1]])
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

    def take_literally(self) -> None:
        """From now on, leave PyMC's own terms to PyTensor's own compiler."""
        self.is_literal = True
        for name in ("_stable", "prior", "likelihood", "joint", "target"):
            vars(self).pop(name, None)

    @cached_property
    def _stable(self) -> list[Tensor]:
        if self.is_literal:
            return frozen(self._written)
        return stabilised(in_logarithms([self.prior_graph, self._likelihood_graph], self.coordinates.examples))

    def _compiled(self, graph: Tensor) -> Compiled:
        return Compiled(self.coordinates, graph, rewrite=False, batched=not self.is_literal)

    @cached_property
    def prior(self) -> Compiled:
        return self._compiled(self._stable[0])

    @cached_property
    def likelihood(self) -> Compiled:
        return self._compiled(self._stable[1])

    @cached_property
    def joint(self) -> Compiled:
        return self._compiled(self._stable[0] + self._stable[1])

    @cached_property
    def sketch(self) -> Compiled:
        """The joint density as it is written. It compiles sooner, and may overflow far out."""
        return Compiled(self.coordinates, self.prior_graph + self._likelihood_graph, rewrite=False)

    @property
    def _prior_values(self) -> Target:
        return Target(self.coordinates.dim, lambda x: self.prior.value(x))

    @cached_property
    def _draws(self) -> Array:
        reading, rng = self.coordinates.reading, np.random.default_rng(0)
        names = [name for name in reading.free if name not in reading.missing]
        with np.errstate(all="ignore"):
            return self.coordinates.unconstrained(Sampler(reading, names, even=True)(PRIOR_DRAWS, rng), rng)

    @cached_property
    def wide(self) -> Wide:
        with np.errstate(all="ignore"):
            return wide_density(self.coordinates, self._prior_values, self._draws)

    @cached_property
    def clues(self) -> Clues:
        coordinates, wide = self.coordinates, self.wide
        # A variable that could not be drawn from has one value throughout.
        usable = np.isfinite(self._draws) & (np.ptp(self._draws, axis=0) != 0)
        draws = np.where(usable, self._draws, wide.sample(PRIOR_DRAWS, np.random.default_rng(0)))
        mixed, opaque = [], []
        for variable in (v for v in coordinates.variables if not v.is_discrete):
            ops = own_ops(variable.rv, coordinates.reading.rvs)
            mixed += list(coordinates.axes[variable.name]) * any(is_kind(op, "_BaseMixtureRV") for op in ops)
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
        )

    @cached_property
    def starts(self) -> Array:
        """Points from which to look for peaks: the prior's own draws, and the data's peak if it is far from them."""
        with np.errstate(all="ignore"):
            assert self.clues.draws is not None
            likelihood = None if self.coordinates.rough else self.clues.likelihood()
            targets = [Effort().metered(target) for target in (self.target, likelihood) if likelihood and target]
            far = [data_peaks(targets[0], targets[1], self.coordinates.initial, self.wide)] if targets else []
            return np.vstack([self.clues.draws[:64], *far])

    @cached_property
    def target(self) -> Target:
        """The prior times the likelihood, without its gradient if that fails its audit."""
        target, rng = self.joint.target(), np.random.default_rng(0)
        x = np.vstack([self.coordinates.initial, self.wide.sample(15, rng)])
        with np.errstate(all="ignore"):
            holds = target.gradient is None or gradient_holds(target, x, self.wide.scale, rng)
        return target if holds else self.joint.target(gradient=False)

    def as_start(self) -> "PriorStart | None":
        """The prior as a start for tempering, if PyMC's draws pass a test of following its density."""
        sampler, rng = Sampler(self.coordinates.reading, self.coordinates.inputs), np.random.default_rng(0)
        start = PriorStart(self, sampler)
        with np.errstate(all="ignore"):
            x = start.sample(AUDITED_DRAWS, rng)
            heights = start.value(x)
            # Draws that underflow, as from Gamma(0.001, 0.001), are not the prior's.
            if not sampler.is_complete or not np.isfinite(heights).all():
                return None
            return None if is_moved(start.target, x, heights, rng) else start

    def high_point(self) -> Array:
        """The best of a few climbs. It only sets up coordinates, so it has its own fixed seed."""
        with np.errstate(all="ignore"):
            starts = np.vstack([self.coordinates.initial, self.wide.sample(7, np.random.default_rng(0))])
            usable = np.isfinite(self.sketch.value(starts[:1])).all()
            target = self.sketch.target() if usable else self.target
            points, heights, _ = climb(Effort().metered(target), starts, self.wide.scale)
        return points[np.argmax(heights)]


class PriorStart:
    """The prior as the start of tempering. Its sampler must be exact."""

    def __init__(self, view: View, sampler: Sampler) -> None:
        self._view, self._sampler = view, sampler
        self.target = Effort().metered(view.prior.target())

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._view.coordinates.unconstrained(self._sampler(size, rng), rng)

    def value(self, x: Array) -> Array:
        return self.target.value(x)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        return self.target.gradient(x) if self.target.gradient else (self.value(x), np.zeros(x.shape))

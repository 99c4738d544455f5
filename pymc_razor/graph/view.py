"""A model's prior and likelihood, compiled in one set of coordinates."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pymc_razor.compat import Array, Tensor
from pymc_razor.graph.compiled import Compiled
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.forward import Sampler, wide_density
from pymc_razor.graph.surgery import stabilised, total
from pymc_razor.numerics.modes import climb
from pymc_razor.numerics.proposals import Wide
from pymc_razor.numerics.target import Effort, Target


class View:
    """Each part is compiled when it is first used."""

    def __init__(self, coordinates: Coordinates, prior: Sequence[Tensor], likelihood: Sequence[Tensor]) -> None:
        self.coordinates = coordinates
        self.prior_graph = total([*coordinates.express(prior), *coordinates.log_jacobians.values()])
        self._likelihood_graph = total(coordinates.express(likelihood))

    @cached_property
    def _stable(self) -> list[Tensor]:
        return stabilised([self.prior_graph, self._likelihood_graph])

    @cached_property
    def prior(self) -> Compiled:
        return Compiled(self.coordinates, self._stable[0], rewrite=False)

    @cached_property
    def likelihood(self) -> Compiled:
        return Compiled(self.coordinates, self._stable[1], rewrite=False)

    @cached_property
    def joint(self) -> Compiled:
        return Compiled(self.coordinates, self._stable[0] + self._stable[1], rewrite=False)

    @cached_property
    def sketch(self) -> Compiled:
        """The joint density as it is written. It compiles sooner, and may overflow far out."""
        return Compiled(self.coordinates, self.prior_graph + self._likelihood_graph, rewrite=False)

    @cached_property
    def wide(self) -> Wide:
        prior = Target(self.coordinates.dim, lambda x: self.prior.value(x))
        with np.errstate(all="ignore"):
            return wide_density(self.coordinates, prior, np.random.default_rng(0))

    @cached_property
    def target(self) -> Target:
        """The prior times the likelihood, without its gradient if that is always NaN."""
        target = self.joint.target()
        if target.gradient is not None:
            x = np.vstack([self.coordinates.initial, self.wide.sample(15, np.random.default_rng(0))])
            values, gradients = target.gradient(x)
            broken = ~np.isfinite(gradients[np.isfinite(values)]).all(axis=1)
            if broken.size > 2 and broken.all():
                return self.joint.target(gradient=False)
        return target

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
        self._target = Effort().metered(view.prior.target())

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self._view.coordinates.unconstrained(self._sampler(size, rng), rng)

    def value(self, x: Array) -> Array:
        return self._target.value(x)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        return self._target.gradient(x) if self._target.gradient else (self.value(x), np.zeros(x.shape))

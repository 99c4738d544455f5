"""What a search is given to work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import Proposal, SearchDensity
from pymc_razor.numerics.core.stretching import CoordinateMap, Stretch
from pymc_razor.numerics.core.target import Target, embedded
from pymc_razor.numerics.search.trail import Trail


@dataclass(frozen=True)
class Components:
    """The density with one component of a mixture in place of the whole mixture, for each that the graph shows."""

    count: int
    target: Callable[[Array], Target]
    """From the number of a component, or one for each row of the batches that the target is to take."""

    def through(self, change: Callable[[Target], Target]) -> "Components":
        return Components(self.count, lambda numbers: change(self.target(numbers)))


@dataclass(frozen=True)
class Clues:
    """What is known of a target that is a posterior. The functions compile something, so they are called late."""

    draws: Array | None = None
    """Rough draws from the prior, as rows, from all the components of its mixtures alike."""
    spikes: Stretch | None = None
    """Coordinates that widen the prior's spikes, along the axes on which it has several parts."""
    likelihood: Callable[[], Target | None] = lambda: None
    prior: Callable[[], Proposal | None] = lambda: None
    """The prior as a start for tempering, which has the posterior's own funnels and spikes."""
    counts: Callable[[], Array | None] = lambda: None
    """How many values each coordinate has, if all are discrete with fixed and finite ranges."""
    components: Callable[[], Components | None] = lambda: None
    symmetries: Sequence[Callable[[Array], Array]] = ()
    """Maps of points, as rows, that may leave the density unchanged, such as a swap of two planets."""
    work: int = 1000
    """Roughly the operations on array entries that the density takes for one point."""

    def restricted(self, axes: Array, point: Array) -> "Clues":
        """For the density along some coordinates, with the others held at `point`."""

        def within(move: Callable[[Array], Array]) -> Callable[[Array], Array]:
            return lambda x: move(embedded(x, axes, point))[:, axes]

        return Clues(
            None if self.draws is None else self.draws[:, axes],
            self.spikes and self.spikes.restricted(axes),
            lambda: (whole := self.likelihood()) and whole.restricted(axes, point),
            components=lambda: (whole := self.components()) and whole.through(lambda one: one.restricted(axes, point)),
            symmetries=[within(move) for move in self.symmetries],
            work=self.work,
        )

    def mapped(self, coordinates: CoordinateMap, dim: int) -> "Clues":
        """For the same density in other coordinates."""

        def through(move: Callable[[Array], Array]) -> Callable[[Array], Array]:
            return lambda z: coordinates.forward(move(coordinates.backward(z)))

        return Clues(
            None if self.draws is None else coordinates.forward(self.draws),
            None,
            lambda: (plain := self.likelihood()) and coordinates.target(plain, jacobian=False),
            lambda: (plain := self.prior()) and coordinates.proposal(plain, dim),
            components=lambda: (plain := self.components()) and plain.through(coordinates.target),
            symmetries=[through(move) for move in self.symmetries],
            work=self.work,
        )


@dataclass(frozen=True)
class SearchTask:
    """A density whose peaks are to be found, with all that may help to find them."""

    target: Target
    search_density: SearchDensity
    hints: Array
    """Points, as rows, from which to climb. The first is the model's initial point, and the others are suspects."""
    clues: Clues
    budget: Budget
    rng: np.random.Generator
    effort: float = 1.0
    """It multiplies the number of starts and of scanned points."""
    trail: Trail = field(default_factory=Trail)
    """The points that the climbs from afar have visited."""

    def aside(self, target: Target) -> Target:
        """Another density, whose evaluations count. Where it is undefined is no concern of the target's."""
        return replace(self.budget, nan_points=[]).metered(target)

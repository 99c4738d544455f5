"""What a search is given to work with."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Proposal, SearchDensity
from pymc_razor.numerics.core.stretching import CoordinateMap, Stretch
from pymc_razor.numerics.core.target import Budget, Target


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

    def restricted(self, axes: Array, point: Array) -> "Clues":
        """For the density along some coordinates, with the others held at `point`."""
        return Clues(
            None if self.draws is None else self.draws[:, axes],
            self.spikes and self.spikes.restricted(axes),
            lambda: (whole := self.likelihood()) and whole.restricted(axes, point),
        )

    def mapped(self, coordinates: CoordinateMap, dim: int) -> "Clues":
        """For the same density in other coordinates."""
        return Clues(
            None if self.draws is None else coordinates.forward(self.draws),
            None,
            lambda: (plain := self.likelihood()) and coordinates.target(plain, jacobian=False),
            lambda: (plain := self.prior()) and coordinates.proposal(plain, dim),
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

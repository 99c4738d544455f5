"""A record of the points that a search has visited."""

from dataclasses import replace

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Target

# Numbers in a trail: 32 MB.
LONGEST_TRAIL = 4 * 10**6


class Trail:
    """The points at which a target has been evaluated. Climbs from afar leave theirs along every ridge."""

    def __init__(self) -> None:
        self.points: list[Array] = []
        self.log_densities: list[Array] = []
        self._room = LONGEST_TRAIL

    def keep(self, x: Array, log_densities: Array) -> Array:
        self._room -= x.size
        if self._room > 0:
            self.points.append(x.copy())
            self.log_densities.append(log_densities.copy())
        return log_densities

    def following(self, target: Target) -> Target:
        def gradient(x: Array) -> tuple[Array, Array]:
            assert target.gradient is not None
            log_densities, gradients = target.gradient(x)
            return self.keep(x, log_densities), gradients

        return replace(target, value=lambda x: self.keep(x, target.value(x)), gradient=target.gradient and gradient)

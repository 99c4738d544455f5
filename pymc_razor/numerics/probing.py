"""A cheap look for mass that a density fitted near the peaks leaves out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_razor.compat import Array
from pymc_razor.numerics.modes import Mode
from pymc_razor.numerics.proposals import Mixture, Wide
from pymc_razor.numerics.target import Target

# Numbers in a trail: 32 MB.
LONGEST_TRAIL = 4 * 10**6
RANDOM_RAYS = 16
# Beyond its draws the normalised target may exceed the fitted density by this factor. A shoulder, a slab or a
# funnel that holds 0.1% of the mass exceeds it by far more, unless it is near enough to be sampled anyway.
LARGEST_EXCESS = 10.0


class Trail:
    """The points at which a target has been evaluated. Climbs from afar leave theirs along every ridge."""

    def __init__(self) -> None:
        self.points: list[Array] = []
        self.heights: list[Array] = []
        self._room = LONGEST_TRAIL

    def _keep(self, x: Array, heights: Array) -> Array:
        self._room -= x.size
        if self._room > 0:
            self.points.append(x.copy())
            self.heights.append(heights.copy())
        return heights

    def following(self, target: Target) -> Target:
        def gradient(x: Array) -> tuple[Array, Array]:
            assert target.gradient is not None
            heights, gradients = target.gradient(x)
            return self._keep(x, heights), gradients

        return replace(target, value=lambda x: self._keep(x, target.value(x)), gradient=target.gradient and gradient)


def _rays(mode: Mode, wide: Wide, rng: np.random.Generator) -> Array:
    """Points at doubling distances from a peak, along the coordinates, its own axes and random directions."""
    shape, dim = mode.shape, len(wide.scale)
    axes, lengths, _ = np.linalg.svd(shape.factor / wide.scale[:, None])
    spreads = np.linalg.norm(shape.factor, axis=1)
    steps = np.vstack(
        [
            np.diag(1 / np.linalg.norm(shape.inverse, axis=0)),
            # Each coordinate with the others at their conditional means.
            shape.factor @ shape.factor.T / spreads[:, None],
            (axes * lengths).T * wide.scale,
            rng.standard_normal((RANDOM_RAYS, dim)) @ shape.factor.T / np.sqrt(dim),
        ]
    )
    offsets = np.concatenate([distance * steps for distance in 3 * 2.0 ** np.arange(40)])
    offsets = offsets[np.abs(offsets / wide.scale).max(axis=1) < 8]
    return shape.centre + np.vstack([offsets, -offsets])


def is_covered(
    target: Target,
    fitted: Mixture,
    log_value: float,
    draws: Array,
    modes: Sequence[Mode],
    wide: Wide,
    trail: Trail,
    rng: np.random.Generator,
) -> bool:
    """Whether `fitted` bounds the target, whose integral is roughly known, at every probe outside its draws."""
    rays = np.vstack([_rays(mode, wide, rng) for mode in modes])
    points = np.vstack([rays, *trail.points])
    heights = np.concatenate([target.value(rays), *trail.heights])
    cover = fitted.value(points)
    outside = cover < np.quantile(fitted.value(draws), 0.01)
    return not np.any(heights[outside] - log_value - cover[outside] > np.log(LARGEST_EXCESS))

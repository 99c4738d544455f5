"""A cheap look for mass that a density fitted near the peaks leaves out."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Mixture, SearchDensity, Source, Student
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.modes import Kind, Mode, claims
from pymc_razor.numerics.search.trail import Trail

RANDOM_RAYS = 16
# Beyond its draws the normalised target may exceed the fitted density by this factor. A shoulder, a slab or a
# funnel that holds 0.1% of the mass exceeds it by far more, unless it is near enough to be sampled anyway.
LARGEST_EXCESS = 10.0
# A density is thin at a draw whose log weight exceeds the median by this many of their deviations, as well as by that
# factor. That matters from this share of the draws on, and the part that is fitted to them gets the last weight.
THIN_DEVIATIONS, THIN_SHARE, FILLING = 4.0, 0.01, 0.15


def _rays(mode: Mode, search_density: SearchDensity, rng: np.random.Generator) -> Array:
    """Points at doubling distances from a peak, along the coordinates, its own axes and random directions."""
    shape, dim = mode.shape, len(search_density.scale)
    axes, lengths, _ = np.linalg.svd(shape.factor / search_density.scale[:, None])
    steps = np.vstack(
        [
            np.diag(1 / np.linalg.norm(shape.inverse, axis=0)),
            shape.axis_steps,
            (axes * lengths).T * search_density.scale,
            rng.standard_normal((RANDOM_RAYS, dim)) @ shape.factor.T / np.sqrt(dim),
        ]
    )
    offsets = np.concatenate([distance * steps for distance in 3 * 2.0 ** np.arange(40)])
    offsets = offsets[np.abs(offsets / search_density.scale).max(axis=1) < 8]
    return shape.centre + np.vstack([np.zeros(dim), offsets, -offsets])


def probes(
    target: Target, modes: Sequence[Mode], search_density: SearchDensity, trail: Trail, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Points on rays from the peaks and along the trail of the search, and the log density at each."""
    rays = np.vstack([_rays(mode, search_density, rng) for mode in modes])
    return np.vstack([rays, *trail.points]), np.concatenate([target.value(rays), *trail.log_densities])


def uncovered(fitted: Source, draws: Array, points: Array, log_densities: Array) -> Array:
    """Which of some points lie beyond the draws, with a normalised density that `fitted` does not bound."""
    cover = fitted.value(points)
    return (cover < np.quantile(fitted.value(draws), 0.01)) & (log_densities - cover > np.log(LARGEST_EXCESS))


def with_thin_parts_filled(start: Mixture, modes: Sequence[Mode], draws: Array, log_weights: Array) -> Mixture | None:
    """The start with a part for each peak's draws whose weights against it are outliers. None if few are.

    Tempering reaches such places in rare runs that count for much, so most sets of runs are low and agree.
    """
    labels, parts = np.argmax(claims(modes, draws), axis=0) if modes else np.zeros(len(draws), int), []
    for label in np.unique(labels):
        # The small peaks above a background are too many to fill in.
        if modes and modes[label].kind is Kind.BACKGROUND:
            continue
        # The deviation is taken from the lower weights, since half of the draws may be among the outliers.
        low, middle = np.quantile(log_weights[is_own := labels == label], [0.16, 0.5])
        excess = max(np.log(LARGEST_EXCESS), THIN_DEVIATIONS * (middle - low))
        if len(thin := draws[is_own & (log_weights > middle + excess)]) >= THIN_SHARE * len(draws):
            # They may be few, and copies of each other, so the part is at least half as wide as their peak.
            centre, own = thin.mean(axis=0), modes[label].shape.factor if modes else start.typical_factor()
            factor = np.linalg.qr(np.vstack([(thin - centre) / np.sqrt(len(thin)), own.T / 2]), mode="r").T
            parts.append(Student(centre, factor, 4.0))
    if not parts:
        return None
    return Mixture.blend([start, Mixture(tuple(parts), np.full(len(parts), 1 / len(parts)))], [1 - FILLING, FILLING])

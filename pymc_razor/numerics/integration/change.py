"""A survey carried into new coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.stretching import CoordinateMap
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.search.modes import newton_refine
from pymc_razor.numerics.search.trail import Trail


@dataclass(frozen=True)
class Change:
    """A survey in new coordinates, with the maps that lead there from the old ones, in their order."""

    maps: tuple[CoordinateMap, ...]
    survey: Survey
    purpose: str
    """What the new coordinates do, for the result's account of its route."""


def mapped(survey: Survey, coordinates: CoordinateMap, *hints: Array, lumpy: Sequence[int] = ()) -> Survey:
    # The old target does the counting. The new budget only turns what overflows in the map into zero density.
    target = Budget().metered(replace(coordinates.target(survey.target), lumpy=(*survey.target.lumpy, *lumpy)))
    return replace(
        survey,
        target=target,
        search_density=coordinates.search_density(survey.search_density),
        hints=coordinates.forward(np.vstack([survey.hints, *hints])),
        clues=survey.clues.mapped(coordinates, target.dim),
        draws=None if survey.draws is None else coordinates.forward(survey.draws),
        known_peaks=None,
        along_ridge=None,
        trail=Trail(),
    )


def peak_centres(survey: Survey) -> Array:
    return np.array([mode.shape.centre for mode in survey.peaks.modes]).reshape(-1, survey.target.dim)


def change_keeping_peaks(survey: Survey, maps: Sequence[CoordinateMap], purpose: str) -> Change:
    """A change that takes over a complete search. Each peak is found again from where it was."""
    changed, dim, old = survey, survey.target.dim, survey.peaks.modes
    # Short steps along each peak's own axes show its shape in the new coordinates.
    frames = peak_centres(survey)[:, None] + 1e-6 * np.array(
        [np.vstack([np.zeros(dim), mode.shape.factor.T]) for mode in old]
    )
    points, log_densities = np.vstack(survey.trail.points), np.concatenate(survey.trail.log_densities)
    for coordinates in maps:
        changed, frames, points = (
            mapped(changed, coordinates),
            coordinates.forward(frames),
            coordinates.forward(points),
        )
        log_densities = log_densities + coordinates.log_jacobian(points)
    found = [newton_refine(changed.target, frame[0], 1e6 * (frame[1:] - frame[0]).T) for frame in frames]
    modes = [replace(new, hits=mode.hits) for new, mode in zip(found, old, strict=True) if new]
    modes.sort(key=lambda mode: -mode.log_mass)
    tops = np.array([mode.shape.centre for mode in modes])
    if len(modes) < len(old) or any((mode.shape.squared_distance(tops) < 0.1).sum() > 1 for mode in modes):
        return Change(tuple(maps), replace(changed, hints=np.vstack([changed.hints, frames[:, 0]])), purpose)
    peaks = replace(survey.peaks, modes=tuple(modes), highest=tops[0], top=max(mode.log_density for mode in modes))
    changed = replace(changed, known_peaks=peaks)
    changed.trail.keep(points[is_kept := np.isfinite(log_densities)], log_densities[is_kept])
    return Change(tuple(maps), changed, purpose)

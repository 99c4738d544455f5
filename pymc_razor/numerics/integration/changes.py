"""Changes of coordinates that make a target with spikes, far peaks or heavy tails easy to sample."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.stretching import Stretch
from pymc_razor.numerics.core.target import Budget, Cause, Integral
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.moves import pooled
from pymc_razor.numerics.search.far_peaks import BEYOND
from pymc_razor.numerics.search.scans import heavy_tails, seen_tails, widths


@dataclass(frozen=True)
class Change:
    """A survey in new coordinates, with the map that leads there from the old ones."""

    stretch: Stretch
    survey: Survey


def _change(survey: Survey, stretch: Stretch | None, *hints: Array, is_lumpy: bool = False) -> Change | None:
    if stretch is None:
        return None
    # The old target does the counting. The new budget only turns what overflows in the map into zero density.
    target = Budget().metered(replace(stretch.target(survey.target), lumpy=tuple(stretch.axes.tolist()) * is_lumpy))
    changed = replace(
        survey,
        target=target,
        search_density=stretch.search_density(survey.search_density),
        hints=stretch.forward(np.vstack([survey.hints, *hints])),
        clues=survey.clues.stretched(stretch, target.dim),
        draws=None if survey.draws is None else stretch.forward(survey.draws),
    )
    return Change(stretch, changed)


def _smooth_axes(survey: Survey) -> Array:
    return np.setdiff1d(np.arange(survey.target.dim), survey.target.discrete_axes)


def _centres(survey: Survey) -> Array:
    return np.array([mode.shape.centre for mode in survey.peaks.modes]).reshape(-1, survey.target.dim)


def for_spikes(survey: Survey) -> Change | None:
    """Widen the spikes that the prior is known to have."""
    return _change(survey, survey.clues.spikes, is_lumpy=True)


def for_far_peaks(survey: Survey) -> Change | None:
    """Bring in the mass that lies beyond the prior's bulk."""
    found, centre, scale = survey.peaks, survey.search_density.centre, survey.search_density.scale
    is_far = np.abs(_centres(survey) - centre) > BEYOND * scale
    axes = np.intersect1d(_smooth_axes(survey), np.flatnonzero(is_far.any(axis=0) & ~is_far.all(axis=0)))
    if not (is_split := bool(axes.size)) and survey.clues.draws is not None:
        # Far out in a power law, what matters is the logarithm, and it straightens ridges such as x = 1 / y.
        is_heavy = (np.abs(survey.clues.draws - centre) > 2 * BEYOND * scale).any(axis=0)
        is_out = np.abs(found.highest - centre) > BEYOND * scale
        is_broad = np.linalg.norm(found.modes[0].shape.factor, axis=1) > scale if found.complete else True
        axes = np.intersect1d(_smooth_axes(survey), np.flatnonzero(is_heavy & is_out & is_broad))
    if not axes.size:
        return None
    return _change(survey, Stretch(axes, centre[axes], scale[axes]), _centres(survey), found.highest, is_lumpy=is_split)


def for_heavy_tails(survey: Survey) -> Change | None:
    """Shorten the tails that a scan from the highest peak shows to be heavy."""
    modes, axes, budget = survey.peaks.modes, _smooth_axes(survey), survey.budget
    if not axes.size:
        return None
    particles = None if modes else pooled(survey.plan_from_afar.chains)
    kept = len(budget.nan_points)
    if particles is None:
        peak, width = modes[0].shape.centre, 1 / np.linalg.norm(modes[0].shape.inverse, axis=0)[axes]
    else:
        peak = particles.x[np.argmax(particles.target)]
        width = widths(survey.target, peak, axes) / 2
    stretch = heavy_tails(survey.target, peak, axes, width)
    # A scan that goes where the density is undefined says nothing about the posterior.
    del budget.nan_points[kept:]
    return _change(survey, stretch, _centres(survey))


def for_seen_tails(survey: Survey, result: Integral) -> Change | None:
    """Shorten the tails that the draws or the weights of an estimate show to be heavy."""
    stretch = seen_tails(result.draws, survey.target.discrete_axes, result.cause is Cause.HEAVY_WEIGHTS)
    return _change(survey, stretch)


BEFORE_SAMPLING = [for_spikes, for_far_peaks, for_heavy_tails]
"""The first of these that gives a change is used."""
AFTER_SAMPLING = [for_seen_tails]
"""If there was none, the first of these that gives one makes the estimate start again."""

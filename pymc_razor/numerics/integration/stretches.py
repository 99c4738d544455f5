"""Changes of coordinates that widen spikes, bring in far peaks and shorten tails."""

from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.stretching import Stretch
from pymc_razor.numerics.core.target import Cause, Integral
from pymc_razor.numerics.integration.change import Change, change_keeping_peaks, mapped, peak_centres
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.moves import pooled
from pymc_razor.numerics.search.far_peaks import BEYOND
from pymc_razor.numerics.search.long_tails import long_tails
from pymc_razor.numerics.search.scans import heavy_tails, seen_tails, widths


def _change(survey: Survey, stretch: Stretch | None, *hints: Array, is_lumpy: bool = False) -> Change | None:
    if stretch is None:
        return None
    return Change(
        (stretch,),
        mapped(survey, stretch, *hints, lumpy=stretch.axes.tolist() * is_lumpy),
        "widen spikes" if is_lumpy else "shorten heavy tails",
    )


def _smooth_axes(survey: Survey) -> Array:
    return np.setdiff1d(np.arange(survey.target.dim), survey.target.discrete_axes)


def for_spikes(survey: Survey) -> Change | None:
    """Widen the spikes that the prior is known to have."""
    return _change(survey, survey.clues.spikes, is_lumpy=True)


def for_far_peaks(survey: Survey) -> Change | None:
    """Bring in the mass that lies beyond the prior's bulk."""
    found, centre, scale = survey.peaks, survey.search_density.centre, survey.search_density.scale
    is_far = np.abs(peak_centres(survey) - centre) > BEYOND * scale
    axes = np.intersect1d(_smooth_axes(survey), np.flatnonzero(is_far.any(axis=0) & ~is_far.all(axis=0)))
    if not (is_split := bool(axes.size)) and survey.clues.draws is not None:
        # Far out in a power law, what matters is the logarithm, and it straightens ridges such as x = 1 / y.
        is_heavy = (np.abs(survey.clues.draws - centre) > 2 * BEYOND * scale).any(axis=0)
        is_out = np.abs(found.highest - centre) > BEYOND * scale
        is_broad = np.linalg.norm(found.modes[0].shape.factor, axis=1) > scale if found.complete else True
        axes = np.intersect1d(_smooth_axes(survey), np.flatnonzero(is_heavy & is_out & is_broad))
    if not axes.size:
        return None
    far = Stretch(axes, centre[axes], scale[axes])
    changed = mapped(survey, far, peak_centres(survey), found.highest, lumpy=axes.tolist() * is_split)
    if found.modes and (tails := _heavy_tails(survey, np.setdiff1d(_smooth_axes(survey), axes))):
        return Change((far, tails), mapped(changed, tails), "bring in far peaks")
    return Change((far,), changed, "bring in far peaks")


def _heavy_tails(survey: Survey, axes: Array) -> Stretch | None:
    modes, budget = survey.peaks.modes, survey.budget
    if not axes.size:
        return None
    particles = None if modes else pooled(survey.plan_from_afar.chains)
    # A scan that goes where the density is undefined says nothing about the posterior.
    with budget.ignoring_undefined():
        if particles is None:
            peak, width = modes[0].shape.centre, 1 / np.linalg.norm(modes[0].shape.inverse, axis=0)[axes]
        else:
            peak = particles.x[np.argmax(particles.target)]
            width = widths(survey.target, peak, axes) / 2
        return heavy_tails(survey.target, peak, axes, width)


def for_heavy_tails(survey: Survey) -> Change | None:
    """Shorten the tails that a scan from the highest peak shows to be heavy."""
    return _change(survey, _heavy_tails(survey, _smooth_axes(survey)), peak_centres(survey))


def for_scales(survey: Survey) -> Change | None:
    """The first stretch that spikes, far peaks or heavy tails call for."""
    if change := for_spikes(survey):
        return change
    # Along a rugged axis, the peaks beyond the first would pass for a heavy tail.
    return None if survey.peaks.rugged_axes else for_far_peaks(survey) or for_heavy_tails(survey)


def for_long_tails(survey: Survey) -> Change | None:
    """Shorten the tails of a lone peak that reach much further than its curvature says, as a log scale's does."""
    if survey.draws is not None or survey.along_ridge or not survey.peaks.complete or len(survey.peaks.modes) > 1:
        return None
    with survey.budget.ignoring_undefined():
        if (found := long_tails(survey.target, survey.peaks.modes[0])) is None:
            return None
        change = change_keeping_peaks(survey, [found.shear, found.stretch], "shorten long tails")
    # A stretch that flattens the top leaves no smooth peak from which to start.
    if not change.survey.known_peaks:
        return None
    target = change.survey.target.within(*found.stretch.forward(found.ends))
    return replace(change, survey=replace(change.survey, target=target))


def for_seen_tails(survey: Survey, result: Integral) -> Change | None:
    """Shorten the tails that the draws or the weights of an estimate show to be heavy."""
    # The lesser of several known peaks would pass for a tail.
    has_peaks = survey.is_rugged or (survey.peaks.complete and len(survey.peaks.modes) > 1)
    if has_peaks and result.cause is not Cause.HEAVY_WEIGHTS:
        return None
    stretch = seen_tails(result.draws, survey.target.discrete_axes, result.cause is Cause.HEAVY_WEIGHTS)
    return _change(survey, stretch)

"""Changes of coordinates that make a target with spikes, far peaks, long tails or a bent ridge easy to sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.bending import fit_bend
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture
from pymc_razor.numerics.core.stretching import CoordinateMap, Stretch
from pymc_razor.numerics.core.target import Cause, Integral, Target, normalised
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.moves import Kernel, Path, last_states, pooled
from pymc_razor.numerics.search.far_peaks import BEYOND
from pymc_razor.numerics.search.long_tails import long_tails
from pymc_razor.numerics.search.modes import newton_refine
from pymc_razor.numerics.search.ridges import FLATTENING, MOST_DIMENSIONS, TRIAL_DRAWS, Ridge, peak_misfit, ridge_along
from pymc_razor.numerics.search.scans import heavy_tails, seen_tails, widths
from pymc_razor.numerics.search.trail import Trail

# A ridge is straightened if its slices are this many times nearer to normal than its peak is. It takes the second
# if they are still far from normal, for the map then slows each step of a sampler that will need very many.
LEAST_GAIN, GREAT_GAIN = 2.0, 10.0
# Nats for each root of the dimension. Slices that are further from normal than this are bent themselves.
LARGEST_MISFIT = 3.0
MOST_STRAIGHTENINGS = 3
# The products of two coordinates are too many to fit beyond this dimension.
MOST_BENT = 50
# A ridge is straightened too if its slices hold this many nats more than Laplace's method gives its peaks.
FAR_MASS = 0.25
# An estimate that is this many nats above Laplace's has its mass far from the peaks.
FAR_MORE = 3.0
# Slices aslant to the axes are preferred if this share of their mass lies where the others do not lead.
LEFT_OUT = 0.003
# The ridges through peaks off the main one that a start follows too, and the draws from each to which it is fitted.
MOST_BRANCHES, RIDGE_DRAWS = 3, 4096


@dataclass(frozen=True)
class Change:
    """A survey in new coordinates, with the maps that lead there from the old ones, in their order."""

    maps: tuple[CoordinateMap, ...]
    survey: Survey
    purpose: str
    """What the new coordinates do, for the result's account of its route."""


def _mapped(survey: Survey, coordinates: CoordinateMap, *hints: Array, lumpy: Sequence[int] = ()) -> Survey:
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


def _change(survey: Survey, stretch: Stretch | None, *hints: Array, is_lumpy: bool = False) -> Change | None:
    if stretch is None:
        return None
    return Change(
        (stretch,),
        _mapped(survey, stretch, *hints, lumpy=stretch.axes.tolist() * is_lumpy),
        "widen spikes" if is_lumpy else "shorten heavy tails",
    )


def _change_keeping_peaks(survey: Survey, maps: Sequence[CoordinateMap], purpose: str) -> Change:
    """A change that takes over a complete search. Each peak is found again from where it was."""
    changed, dim, old = survey, survey.target.dim, survey.peaks.modes
    # Short steps along each peak's own axes show its shape in the new coordinates.
    frames = _centres(survey)[:, None] + 1e-6 * np.array(
        [np.vstack([np.zeros(dim), mode.shape.factor.T]) for mode in old]
    )
    points, log_densities = np.vstack(survey.trail.points), np.concatenate(survey.trail.log_densities)
    for coordinates in maps:
        changed, frames, points = (
            _mapped(changed, coordinates),
            coordinates.forward(frames),
            coordinates.forward(points),
        )
        log_densities = log_densities + coordinates.target(Target(dim, lambda x: np.zeros(len(x)))).value(points)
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
    far = Stretch(axes, centre[axes], scale[axes])
    changed = _mapped(survey, far, _centres(survey), found.highest, lumpy=axes.tolist() * is_split)
    if found.modes and (tails := _heavy_tails(survey, np.setdiff1d(_smooth_axes(survey), axes))):
        return Change((far, tails), _mapped(changed, tails), "bring in far peaks")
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
    return _change(survey, _heavy_tails(survey, _smooth_axes(survey)), _centres(survey))


def for_scales(survey: Survey) -> Change | None:
    """The first stretch that spikes, far peaks or heavy tails call for."""
    if change := for_spikes(survey):
        return change
    # Along a rugged axis, the peaks beyond the first would pass for a heavy tail.
    return None if survey.peaks.rugged_axes else for_far_peaks(survey) or for_heavy_tails(survey)


def _opening(survey: Survey, ridge: Ridge, *hints: Array) -> Change:
    """The change that opens out a funnel. The new search also climbs from its heaviest slice."""
    middle = ridge.points[np.argmax(ridge.shares)]
    return Change((ridge.straightening,), _mapped(survey, ridge.straightening, middle, *hints), "open a funnel")


def for_funnels(survey: Survey) -> Change | None:
    """Open out the one funnel down which the search climbed, unless its mass is infinite."""
    if survey.draws is not None or survey.peaks.complete or survey.is_rugged:
        return None
    funnels = survey.funnels_near(survey.plan_from_afar.chains.x)
    if len(funnels) != 1 or funnels[0].is_endless:
        return None
    return _opening(survey, funnels[0].ridge, _centres(survey))


def _rough_draws(survey: Survey) -> Array:
    """States of short chains from the largest peak, enough of them to fit a quadratic in every coordinate."""
    shape, dim, rng = survey.peaks.modes[0].shape, survey.target.dim, survey.rng
    path = Path(start := Mixture((shape,), np.ones(1)), survey.target)
    seeds = path.at(shape.centre + 0.05 * rng.standard_normal((max(128, 8 * dim), dim)) @ shape.factor.T)
    kernel = Kernel(1.0, start, shape.factor, np.ones(dim), 0.1, 1, np.empty((0, 0)), is_local_only=True)
    for _ in range(4):
        kernel, seeds = kernel.adapted(path, seeds, rng)
        seeds = last_states(kernel.run(path, seeds, 3, rng))
    return pooled(kernel.run(path, seeds, max(8, dim // 2), rng, thin=2)).x


def for_bends(survey: Survey) -> Change | None:
    """Straighten a lone peak that bends in several directions, by quadratics that are fitted to rough draws."""
    peaks, target, rng = survey.peaks, survey.target, survey.rng
    is_suited = target.gradient and not target.cost and 2 < target.dim <= MOST_BENT and len(peaks.modes) == 1
    if survey.draws is not None or not is_suited or not survey.ridges:
        return None
    with survey.budget.ignoring_undefined():
        misfit = min(ridge.misfit(target, rng) for ridge in survey.ridges)
        if misfit < LARGEST_MISFIT * np.sqrt(target.dim):
            return None
        best, first = None, misfit
        for _ in range(MOST_STRAIGHTENINGS):
            # Chains go further once the density is nearly straight, and a fit to all their states is then sharper.
            x = _rough_draws(survey) if best is None else best.maps[0].backward(_rough_draws(best.survey))
            if (bend := fit_bend(x)) is None:
                break
            change = _change_keeping_peaks(survey, [bend], "straighten parabolas")
            known = change.survey.known_peaks
            if not known or not (new := peak_misfit(change.survey.target, known.modes[0], rng)) < misfit / LEAST_GAIN:
                break
            best, misfit = change, new
            if misfit < np.sqrt(target.dim):
                break
    return best if misfit < min(first / GREAT_GAIN, LARGEST_MISFIT * np.sqrt(target.dim)) else None


def _sliced_aslant(survey: Survey, ridge: Ridge) -> tuple[Change, Ridge] | None:
    """Coordinates in which slices follow the ridge further than these do, if there are any, and those slices."""
    if (shear := ridge.aslant()) is None:
        return None
    change = _change_keeping_peaks(survey, [shear], "")
    peaks = change.survey.known_peaks
    if not peaks or not (new := ridge_along(change.survey.target, peaks.modes, ridge.axis, survey.rng)):
        return None
    gained, lost = (
        new.shares @ ~ridge.passes(shear.backward(new.points)),
        ridge.shares @ ~new.passes(shear.forward(ridge.points)),
    )
    return (change, new) if gained > lost + LEFT_OUT else None


def _along(survey: Survey, ridge: Ridge, straightened: Survey) -> Mixture | None:
    """A density for the `straightened` survey that follows the ridge and its branches, if its peaks fall short."""
    peaks, target, rng = straightened.known_peaks, survey.target, survey.rng
    if not peaks or target.dim > MOST_BENT or ridge.log_mass < peaks.log_mass + FAR_MASS / 2:
        return None
    aside = [mode for mode, is_on in zip(survey.peaks.modes, ridge.passes(_centres(survey)), strict=True) if not is_on]
    found = [ridge, *filter(None, (ridge_along(target, [mode], ridge.axis, rng) for mode in aside[:MOST_BRANCHES]))]
    draws = (ridge.straightening.forward(each.sample(RIDGE_DRAWS, rng)) for each in found)
    fitted = [fit_mixture(z, np.full(len(z), 1 / len(z)), rng) for z in draws]
    return Mixture.blend(fitted, list(normalised(FLATTENING * np.array([each.log_mass for each in found]))))


def _is_even_along(ridge: Ridge, straightened: Survey, rest: Change) -> bool:
    """Whether slices that are not normal have the same shape all along a ridge, once that has been straightened.

    Those of a bent sheet, such as a b c = 1, do not. The map then draws their far parts out into threads, which no
    sampler finds. `rest` leads on to coordinates in which the slices are easier to draw from.
    """
    if not (straightened.known_peaks and rest.survey.known_peaks):
        return False
    x = straightened.rng.permutation(_rough_draws(rest.survey))[:TRIAL_DRAWS]
    for coordinates in reversed(rest.maps):
        x = coordinates.backward(x)
    points = np.tile(np.stack([x, np.broadcast_to(straightened.peaks.highest, x.shape)]), (2, 1, 1, 1))
    points[..., ridge.axis] = np.stack([x, ridge.sample(len(x), straightened.rng)])[:, None, :, ridge.axis]
    heights = straightened.target.value(points.reshape(-1, x.shape[1])).reshape(2, 2, -1)
    gaps = np.abs(np.diff(np.diff(heights, axis=0), axis=1))
    return bool(np.mean(gaps < np.sqrt(x.shape[1])) > 0.9)


def for_ridges(survey: Survey, turns: int = MOST_STRAIGHTENINGS) -> Change | None:
    """Straighten the ridge through the peaks, across one axis after another, if that leaves it nearly normal."""
    if survey.draws is not None or not turns or not survey.ridges:
        return None
    target, rng = survey.target, survey.rng
    with survey.budget.ignoring_undefined():
        fits = [(ridge, ridge.misfit(target, rng)) for ridge in survey.ridges]
        # Slices that leave out a part of the ridge must fit the rest far better to be preferred.
        ridge, misfit = min(fits, key=lambda fit: fit[1] * (1 if fit[0].is_whole else GREAT_GAIN))
        is_nearly_normal = misfit < LARGEST_MISFIT * np.sqrt(target.dim)
        gain = peak_misfit(target, survey.peaks.modes[0], rng) / max(misfit, 1e-9)
        if (
            is_nearly_normal
            and gain < LEAST_GAIN
            and ridge.weighed(target, rng).log_mass < survey.peaks.log_mass + FAR_MASS
        ):
            return None
        first, ridge = _sliced_aslant(survey, ridge) or (Change((), survey, ""), ridge)
        change = _change_keeping_peaks(first.survey, [ridge.straightening], "straighten a ridge")
        change = replace(change, maps=first.maps + change.maps)
        change = replace(change, survey=replace(change.survey, along_ridge=_along(first.survey, ridge, change.survey)))
        if is_nearly_normal:
            return change
        further = for_ridges(change.survey, turns - 1)
        rest = further or Change((), change.survey, "")
        if not ((further or gain > GREAT_GAIN) and _is_even_along(ridge, change.survey, rest)):
            return None
    return Change(change.maps + rest.maps, rest.survey, change.purpose)


def for_long_tails(survey: Survey) -> Change | None:
    """Shorten the tails of a lone peak that reach much further than its curvature says, as a log scale's does."""
    if survey.draws is not None or survey.along_ridge or not survey.peaks.complete or len(survey.peaks.modes) > 1:
        return None
    with survey.budget.ignoring_undefined():
        if (found := long_tails(survey.target, survey.peaks.modes[0])) is None:
            return None
        change = _change_keeping_peaks(survey, [found.shear, found.stretch], "shorten long tails")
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


def for_wide_mouths(survey: Survey, result: Integral) -> Change | None:
    """Open out a funnel whose neck ends in a smooth peak, if an estimate shows that its mass lies far from that."""
    peaks, target, rng = survey.peaks, survey.target, survey.rng
    is_suited = survey.draws is None and target.gradient and peaks.complete and 1 < target.dim <= MOST_DIMENSIONS
    if not is_suited or result.draws is None or not result.log_value > peaks.log_mass + FAR_MORE:
        return None
    x = result.draws.reshape(-1, target.dim)
    axis = int(np.argmax(np.abs(x.mean(axis=0) - peaks.highest) / x.std(axis=0)))
    with survey.budget.ignoring_undefined():
        ridge = ridge_along(target, peaks.modes, axis, rng)
        if not ridge or not ridge.is_whole or ridge.misfit(target, rng) > LARGEST_MISFIT * np.sqrt(target.dim):
            return None
    return _opening(survey, ridge)


BEFORE_SAMPLING = [for_scales, for_funnels, for_bends, for_ridges, for_long_tails]
"""Each of these may give a change, from the coordinates that the earlier ones have left.

Someone else's chains are not straightened or shortened, for that would only hide what they have missed.
"""
AFTER_SAMPLING = [for_wide_mouths, for_seen_tails]
"""The first of these that gives a change makes the estimate start again, once."""

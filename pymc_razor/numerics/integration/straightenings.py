"""Changes of coordinates that open funnels and straighten bent ridges."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.bending import fit_bend
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture
from pymc_razor.numerics.core.stretching import CoordinateMap, carried
from pymc_razor.numerics.core.target import Integral, normalised
from pymc_razor.numerics.integration.change import Change, change_keeping_peaks, mapped, peak_centres
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.moves import Kernel, Path, last_states, pooled
from pymc_razor.numerics.search.ridges import FLATTENING, MOST_DIMENSIONS, TRIAL_DRAWS, Ridge, peak_misfit, ridge_along

# A ridge is straightened if its slices are this many times nearer to normal than its peak is. It takes the second
# if they are still far from normal, for the map then slows each step of a sampler that will need very many.
LEAST_GAIN, GREAT_GAIN = 2.0, 10.0
# Nats for each root of the dimension. Slices that are further from normal than this are bent themselves.
LARGEST_MISFIT = 3.0
# Nats. No sampler gains from a fit that is closer than this.
SLIGHT_MISFIT = 0.25
MOST_STRAIGHTENINGS = 3
# The fits of parabolas that may gain less than the least. The first draws are rough, so one or two often do.
MOST_SETBACKS = 3
# The products of two coordinates are too many to fit beyond this dimension.
MOST_BENT = 50
# A ridge is straightened too if its slices hold this many nats more than Laplace's method gives its peaks.
FAR_MASS = 0.25
# An estimate that is this many nats above Laplace's has its mass far from the peaks.
FAR_MORE = 3.0
# Slices aslant to the axes are preferred if this share of their mass lies where the others do not lead.
LEFT_OUT = 0.003
# A map tears a point from its peak if it moves it by this many widths, which so many draws look for.
TORN, TORN_DRAWS = 8.0, 2048
# The ridges through peaks off the main one that a start follows too, and the draws from each to which it is fitted.
MOST_BRANCHES, RIDGE_DRAWS = 3, 4096


def _opening(survey: Survey, ridge: Ridge, *hints: Array) -> Change:
    """The change that opens out a funnel. The new search also climbs from its heaviest slice."""
    middle = ridge.points[np.argmax(ridge.shares)]
    return Change((ridge.straightening,), mapped(survey, ridge.straightening, middle, *hints), "open a funnel")


def for_funnels(survey: Survey) -> Change | None:
    """Open out the one funnel down which the search climbed, unless its mass is infinite."""
    if survey.draws is not None or survey.peaks.complete or survey.is_rugged:
        return None
    funnels = survey.funnels_near(survey.plan_from_afar.chains.x)
    if len(funnels) != 1 or funnels[0].is_endless:
        return None
    return _opening(survey, funnels[0].ridge, peak_centres(survey))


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
        best, first, setbacks = None, misfit, 0
        while misfit >= np.sqrt(target.dim) and setbacks < MOST_SETBACKS:
            # Chains go further once the density is nearly straight, and a fit to all their states is then sharper.
            x = _rough_draws(survey) if best is None else best.maps[0].backward(_rough_draws(best.survey))
            if (bend := fit_bend(x)) is None:
                break
            change = change_keeping_peaks(survey, [bend], "straighten parabolas")
            known = change.survey.known_peaks
            new = peak_misfit(change.survey.target, known.modes[0], rng) if known else np.inf
            setbacks += not new < misfit / LEAST_GAIN
            best, misfit = (change, new) if new < misfit else (best, misfit)
    return best if misfit < min(first / GREAT_GAIN, LARGEST_MISFIT * np.sqrt(target.dim)) else None


def _sliced_aslant(survey: Survey, ridge: Ridge) -> tuple[Change, Ridge] | None:
    """Coordinates in which slices follow the ridge further than these do, if there are any, and those slices."""
    if (shear := ridge.aslant()) is None:
        return None
    change = change_keeping_peaks(survey, [shear], "")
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
    aside = [
        mode for mode, is_on in zip(survey.peaks.modes, ridge.passes(peak_centres(survey)), strict=True) if not is_on
    ]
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


def _torn_share(survey: Survey, maps: Sequence[CoordinateMap]) -> float:
    """The share of the mass about the peaks that some maps would tear from them, to where no sampler looks for it.

    A map that suits one peak does that to another which lies beside or beneath it.
    """
    peaks, dim, torn = survey.peaks, survey.target.dim, 0.0
    for mode in peaks.modes:
        z = survey.rng.standard_normal((TORN_DRAWS // len(peaks.modes), dim))
        x = mode.shape.centre + np.vstack([np.zeros(dim), 1e-6 * np.eye(dim), z]) @ mode.shape.factor.T
        held = np.exp(np.minimum(survey.target.value(x[-len(z) :]) - mode.log_density + (z * z).sum(axis=1) / 2, 0))
        moved = carried(maps, x)
        frame, steps = np.split(moved[1:] - moved[0], [dim])
        is_torn = ~(np.linalg.norm(steps @ np.linalg.pinv(1e6 * frame) - z, axis=1) < TORN)
        torn += np.exp(mode.log_mass - peaks.log_mass) * np.mean(held * is_torn)
    return torn


def _are_ridges_apart(survey: Survey) -> bool:
    """Whether the peaks have ridges of their own, which tubes cover or which no one slicing follows."""
    if len(own := survey.ridges_of_peaks) < 2:
        return False
    followed = (min(each.shares @ ridge.passes(each.points) for each in own) for ridge in survey.ridges)
    return survey.tubes_suffice or bool(all(each.is_whole for each in own) and max(followed) < 1 - 10 * LEFT_OUT)


def for_ridges(survey: Survey, turns: int = MOST_STRAIGHTENINGS) -> Change | None:
    """Straighten the ridge through the peaks, across one axis after another, if that leaves it nearly normal."""
    if survey.draws is not None or not turns or not survey.ridges:
        return None
    if len(survey.peaks.modes) > 1 and _are_ridges_apart(survey):
        return None
    target, rng = survey.target, survey.rng
    with survey.budget.ignoring_undefined():
        fits = [(ridge, ridge.misfit(target, rng)) for ridge in survey.ridges]
        # Slices that leave out a part of the ridge must fit the rest far better to be preferred.
        ridge, misfit = min(fits, key=lambda fit: fit[1] * (1 if fit[0].is_whole else GREAT_GAIN))
        is_nearly_normal = misfit < LARGEST_MISFIT * np.sqrt(target.dim)
        gain = peak_misfit(target, survey.peaks.modes[0], rng) / max(misfit, SLIGHT_MISFIT)
        if (
            is_nearly_normal
            and gain < LEAST_GAIN
            and ridge.weighed(target, rng).log_mass < survey.peaks.log_mass + FAR_MASS
        ):
            return None
        first, ridge = _sliced_aslant(survey, ridge) or (Change((), survey, ""), ridge)
        change = change_keeping_peaks(first.survey, [ridge.straightening], "straighten a ridge")
        change = replace(change, maps=first.maps + change.maps)
        if len(survey.peaks.modes) > 1 and _torn_share(survey, change.maps) > LEFT_OUT:
            return None
        change = replace(change, survey=replace(change.survey, along_ridge=_along(first.survey, ridge, change.survey)))
        if is_nearly_normal:
            return change
        further = for_ridges(change.survey, turns - 1)
        rest = further or Change((), change.survey, "")
        if not ((further or gain > GREAT_GAIN) and _is_even_along(ridge, change.survey, rest)):
            return None
    return Change(change.maps + rest.maps, rest.survey, change.purpose)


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

"""The checks that set a finished estimate against the survey, beyond those that its own estimator makes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture
from pymc_razor.numerics.core.statistics import HARMLESS_WEIGHT
from pymc_razor.numerics.core.target import Cause, Integral, normalised
from pymc_razor.numerics.integration.given_draws import FromGivenDraws
from pymc_razor.numerics.integration.route import Attempt
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.moves import pooled
from pymc_razor.numerics.sampling.smc import SmcState, drift
from pymc_razor.numerics.search.coverage import missed_mass
from pymc_razor.numerics.search.funnels import CLOSING
from pymc_razor.numerics.search.modes import Kind, with_climbs

# Missed mass below this share, or below half the error, does not matter.
MISSED_MASS = 0.003
# Nats by which a point must lie above every known peak to belong to another.
HIGHER = 0.1
# The share of a pilot's draws that may lie where given draws are all but absent.
ELSEWHERE = 0.03
# Past the last 0.5% of the draws at both ends of a ridge, its slices may hold five times as much, as they are rough.
RIDGE_END, BEYOND_RIDGE_ENDS = 0.005, 0.05
ALONG_RIDGE = "It lies along a thin, bent ridge."
TUBE_DRAWS = 8192


def _unless_missed(result: Integral, share: float, limit: float, detail: str = "") -> Integral:
    if not share > limit:
        return result
    return result.flagged(failed("missed_mass", share, limit, detail), cause=Cause.MISSED_MASS)


def _missed_limit(result: Integral) -> float:
    return max(MISSED_MASS, min(result.error, 0.1) / 2)


def check_peaks(survey: Survey, result: Integral, draws: Array) -> Integral:
    """Flag an estimate whose `draws`, in this survey's coordinates, leave out one of its peaks."""
    missed = missed_mass(survey.target, survey.peaks.modes, draws, result.log_value, result.error, survey.rng)
    return _unless_missed(result, missed, _missed_limit(result))


def check_coverage(survey: Survey, result: Integral) -> Integral:
    """Flag draws that leave out a peak or the neck of a funnel, and any estimate beside a funnel of infinite mass."""
    assert result.draws is not None
    funnels, limit = survey.funnels_near(result.draws), _missed_limit(result)
    if any(funnel.is_endless for funnel in funnels):
        flag = failed("unbounded", max(funnel.rise for funnel in funnels), -CLOSING)
        return replace(result, error=np.inf).flagged(flag, cause=Cause.INFINITE)
    if (checked := check_peaks(survey, result, result.draws)) is not result:
        return checked
    missed = sum(max(funnel.missed(result.draws), 0) for funnel in funnels)
    return _unless_missed(result, missed, limit, "It lies in the neck of a funnel, which non-centring would remove.")


def check_highest_point(survey: Survey, result: Integral, point: Array) -> Integral:
    """Flag an estimate if the highest `point` that was evaluated leads up to a peak that the search did not find.

    Samplers try many more points than the search did, and one of them can land on a narrow peak without following it.
    """
    peaks, target = survey.peaks, survey.target
    if not peaks.is_smooth or target.discrete_axes or not target.value(point[None])[0] > peaks.top + HIGHER:
        return result
    assert result.draws is not None
    found = with_climbs(target, peaks, point[None], survey.search_density.scale, 0)
    new = [mode.log_mass for mode in found.smooth_peaks if mode.log_density > peaks.top + HIGHER]
    if not (log_share := np.logaddexp.reduce(new) - result.log_value) > np.log(MISSED_MASS):
        return result
    # Routes that do not rely on the list of peaks may have given it its due.
    if not peaks.complete and check_peaks(replace(survey, known_peaks=found), result, result.draws) is result:
        return result
    return result.flagged(failed("unfound_peaks", float(np.exp(min(log_share, 0))), MISSED_MASS), cause=Cause.NEW_PEAK)


def check_ridges(survey: Survey, attempt: Attempt) -> Integral:
    """Flag draws that stop well short of the ends of a ridge that is still bent, however it is sliced."""
    result = attempt.result
    if result.diagnostics or not survey.ridges:
        return result
    assert result.draws is not None
    ridges = [ridge.weighed(survey.target, survey.rng) for ridge in survey.ridges]
    missed = max(ridge.mass_outside(result.draws, RIDGE_END) for ridge in ridges)
    return _unless_missed(result, missed, BEYOND_RIDGE_ENDS, ALONG_RIDGE)


def check_tubes(survey: Survey, attempt: Attempt) -> Integral:
    """Flag a sampler's estimate if draws along the ridges of several peaks find more mass, beyond doubt.

    Chains are slow to follow a bend. Importance sampling can leave mass out too, but it cannot find what is not there.
    """
    result = attempt.result
    if result.diagnostics or not isinstance(attempt.state, SmcState) or (tubes := survey.tubes) is None:
        return result
    x = tubes.sample(TUBE_DRAWS // (8 if survey.target.cost else 1), survey.rng)
    with survey.budget.ignoring_undefined():
        log_weights = survey.target.value(x) - tubes.value(x) - result.log_value
    # Cutting the largest weights down loses a little mass, and most of the noise.
    weights = np.exp(np.minimum(log_weights, np.log(HARMLESS_WEIGHT)))
    limit = MISSED_MASS + 2.5 * np.hypot(weights.std() / np.sqrt(len(x)), result.error)
    if not (missed := weights.mean() - 1) > limit:
        return result
    return result.flagged(failed("missed_mass", missed / (1 + missed), limit, ALONG_RIDGE), cause=Cause.BEYOND_BENDS)


def check_unfound_peaks(survey: Survey, attempt: Attempt) -> Integral:
    """Flag an estimate if peaks that the search met by chance hold mass, because more like them are then unfound.

    Those are the ones that it met only once, by Good and Turing's rule, unless the sampler itself has been everywhere:
    from afar, or over a background. Where a scan could not resolve the peaks, they are all but those in the hints.
    """
    result, peaks, state = attempt.result, survey.peaks, attempt.state
    if peaks.is_resolved:
        is_from_afar = isinstance(state, SmcState) and not isinstance(state.plan.start, Mixture)
        is_covered = is_from_afar or peaks.has_background or (result.method != "bridge" and len(peaks.modes) < 2)
        rare = [mode.log_mass for mode in peaks.modes if mode.hits <= 1 and not is_covered]
        share = float(np.exp(np.logaddexp.reduce(rare) - result.log_value))
    else:
        shares = normalised(np.array([mode.log_mass for mode in peaks.modes]))
        is_named = [survey.is_near(mode, survey.hints[1:]).any() for mode in peaks.modes]
        share = 1 - float(shares @ np.logical_and(is_named, [m.kind is not Kind.BACKGROUND for m in peaks.modes]))
    if not share > MISSED_MASS or (result.diagnostics and peaks.is_resolved):
        return result
    cause = Cause.MISSED_MASS if peaks.is_resolved else Cause.UNRESOLVED
    return result.flagged(failed("unfound_peaks", min(share, 1), MISSED_MASS), cause=cause)


def check_against_pilot(survey: Survey, attempt: Attempt) -> Integral:
    """Flag given draws if a pilot run goes elsewhere. It stands in where there are no smooth peaks to look at."""
    result, target = attempt.result, survey.target
    has_peaks = survey.peaks.smooth_peaks and not target.discrete_axes and not target.lumpy
    if not isinstance(attempt.route, FromGivenDraws) or has_peaks or result.diagnostics:
        return result
    assert result.draws is not None
    x = result.draws.reshape(-1, target.dim)
    fitted = fit_mixture(x, np.full(len(x), 1 / len(x)), survey.rng)
    rare = np.quantile(fitted.value(x), 0.002) - 2
    return _unless_missed(result, np.mean(fitted.value(pooled(survey.plan_from_afar.chains).x) < rare), ELSEWHERE)


def check_drift(survey: Survey, attempt: Attempt) -> Integral:
    """Flag SMC whose particles had not settled, unless a complete set of peaks has vouched for them."""
    result, state = attempt.result, attempt.state
    if not isinstance(state, SmcState) or survey.peaks.complete or result.diagnostics:
        return result
    return result.flagged(*drift(survey.path_from(state.plan.start), state.plan, result, survey.budget, survey.rng))


CHECKS: list[Callable[[Survey, Attempt], Integral]] = [
    lambda survey, attempt: check_coverage(survey, attempt.result),
    check_ridges,
    check_tubes,
    check_unfound_peaks,
    check_against_pilot,
    check_drift,
]
"""Each returns the attempt's estimate, flagged if it fails. They run in this order on the estimate of every route."""

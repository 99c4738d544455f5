"""Which routes each method tries, in which order and on what conditions. The first to pass its checks is taken."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.numerics.core.target import Cause
from pymc_razor.numerics.integration import plans
from pymc_razor.numerics.integration.given_draws import ContinuingGivenDraws, FromGivenDraws
from pymc_razor.numerics.integration.large import ByAnnealing
from pymc_razor.numerics.integration.route import Attempt, Route
from pymc_razor.numerics.integration.sampled import ByBridge, ByPilotAlone, BySmc, BySmcFromAfar
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.integration.weighting import (
    ByEnumeration,
    ByImportance,
    ByPriorWeights,
    ByTubes,
    ByTubesAndPilot,
)
from pymc_razor.numerics.sampling.smc import agree
from pymc_razor.numerics.search.ridges import peak_misfit

# Runs from afar that would take more steps than this give way to runs from a start that is fitted to their pilot.
MOST_STEPS_FROM_AFAR = 1e6


def _peaks_are_known(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    return survey.peaks.complete and survey.target.gradient is not None


def _suits_bridge_from_peaks(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    """Where annealing applies, a peak that is far from normal is not worth the trial."""
    if not ByAnnealing().applies(survey, earlier):
        return _peaks_are_known(survey, earlier)
    return peak_misfit(survey.target, survey.peaks.modes[0], survey.rng) < np.sqrt(survey.target.dim)


def _has_endless_funnel(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    return any(funnel.is_endless for funnel in survey.funnels_near(survey.plan_from_afar.chains.x))


def _may_hide_mass(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    """From a fitted start, a peak that both searches missed is lost. From afar it is not, if that can be afforded."""
    peaks = survey.peaks
    if peaks.complete or survey.is_rugged:
        return False
    plan, is_countless = survey.plan_from_afar, bool(survey.target.discrete_axes or survey.target.lumpy)
    if is_countless or peaks.has_rare_peaks:
        return is_countless or len(peaks.modes) > 1 or not plan.stages[-1].fits_well
    if len(peaks.modes) < 2 and plan.stages[-1].fits_well:
        return False
    return plan.steps_needed(0.05) < MOST_STEPS_FROM_AFAR or not agree(plan, survey.plan_from_near)


def _suits_smc_from_near(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    cause = earlier[-1].result.cause if earlier else None
    return cause is not Cause.BEYOND_BENDS and (not _may_hide_mass(survey, earlier) or cause is Cause.MISSED_MASS)


def _has_at_most_one_peak(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    return len(survey.peaks.modes) < 2 and not survey.is_rugged


def _suits_bridge_from_near(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    count = len(survey.peaks.modes)
    return count > 1 or survey.is_rugged or (count == 1 and earlier[-1].result.cause is Cause.MISSED_MASS)


BY_WEIGHTING: list[Route] = [ByEnumeration(), ByTubes(), ByImportance(), ByPriorWeights()]
BY_SMC: list[Route] = [
    *BY_WEIGHTING,
    BySmc("SMC from the peaks", _peaks_are_known, lambda survey: plans.from_peaks(survey, largest_step=0.5)),
    BySmc("SMC from what the scans found", lambda survey, _: survey.is_rugged, lambda survey: survey.plan_from_afar),
    ByPilotAlone("a pilot run down an endless funnel", _has_endless_funnel, lambda survey: survey.plan_from_afar),
    BySmcFromAfar("SMC from afar", _may_hide_mass, lambda survey: survey.plan_from_afar),
    BySmc("SMC from a fitted start", _suits_smc_from_near, lambda survey: survey.plan_from_near),
    ByTubesAndPilot(),
]
BY_BRIDGE: list[Route] = [
    ByBridge(
        "bridge from the peaks",
        _suits_bridge_from_peaks,
        lambda survey: plans.from_peaks(survey, largest_step=1.0),
        is_probed=True,
    ),
    ByAnnealing(),
    ByBridge("bridge from afar", _has_at_most_one_peak, lambda survey: survey.plan_from_afar),
    ByBridge("bridge from a fitted start", _suits_bridge_from_near, lambda survey: survey.plan_from_near),
]
FROM_GIVEN_DRAWS: list[Route] = [FromGivenDraws(), ContinuingGivenDraws()]


def automatic(survey: Survey) -> list[Route]:
    """The routes in the order of their cost: weighting, the bridge's if there is one smooth peak, and then SMC's."""
    bridges = BY_BRIDGE if survey.peaks.complete and len(survey.peaks.modes) == 1 else []
    return BY_WEIGHTING + bridges + BY_SMC[len(BY_WEIGHTING) :]

"""Which routes each method tries, in which order and on what conditions. The first to pass its checks is taken."""

from collections.abc import Sequence

from pymc_razor.numerics.core.target import Cause
from pymc_razor.numerics.integration import plans
from pymc_razor.numerics.integration.given_draws import ContinuingGivenDraws, FromGivenDraws
from pymc_razor.numerics.integration.route import Attempt, Route
from pymc_razor.numerics.integration.sampled import ByBridge, ByPilotAlone, BySmc
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.integration.weighting import ByEnumeration, ByImportance


def _peaks_are_known(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    return survey.peaks.complete and survey.target.gradient is not None


def _has_endless_funnel(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    return any(funnel.is_endless for funnel in survey.funnels_near(survey.plan_from_afar.chains.x))


def _may_hide_mass(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    """From a fitted start, a peak that both searches missed is lost. From afar it is not."""
    is_simple = len(survey.peaks.modes) < 2 and not survey.target.discrete_axes
    return not survey.peaks.complete and not (is_simple and survey.plan_from_afar.stages[-1].fits_well)


def _suits_smc_from_near(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    return not _may_hide_mass(survey, earlier) or earlier[-1].result.cause is Cause.MISSED_MASS


def _has_at_most_one_peak(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    return len(survey.peaks.modes) < 2


def _suits_bridge_from_near(survey: Survey, earlier: Sequence[Attempt]) -> bool:
    count = len(survey.peaks.modes)
    return count > 1 or (count == 1 and earlier[-1].result.cause is Cause.MISSED_MASS)


BY_WEIGHTING: list[Route] = [ByEnumeration(), ByImportance()]
BY_SMC: list[Route] = [
    *BY_WEIGHTING,
    BySmc("SMC from the peaks", _peaks_are_known, lambda survey: plans.from_peaks(survey, largest_step=0.5)),
    ByPilotAlone("a pilot run down an endless funnel", _has_endless_funnel, lambda survey: survey.plan_from_afar),
    BySmc("SMC from afar", _may_hide_mass, lambda survey: survey.plan_from_afar),
    BySmc("SMC from a fitted start", _suits_smc_from_near, lambda survey: survey.plan_from_near),
]
BY_BRIDGE: list[Route] = [
    ByBridge("bridge from the peaks", _peaks_are_known, lambda survey: plans.from_peaks(survey, largest_step=1.0)),
    ByBridge("bridge from afar", _has_at_most_one_peak, lambda survey: survey.plan_from_afar),
    ByBridge("bridge from a fitted start", _suits_bridge_from_near, lambda survey: survey.plan_from_near),
]
FROM_GIVEN_DRAWS: list[Route] = [FromGivenDraws(), ContinuingGivenDraws()]


def automatic(survey: Survey) -> list[Route]:
    """The routes in the order of their cost: weighting, the bridge's if there is one smooth peak, and then SMC's."""
    bridges = BY_BRIDGE if survey.peaks.complete and len(survey.peaks.modes) == 1 else []
    return BY_WEIGHTING + bridges + BY_SMC[len(BY_WEIGHTING) :]

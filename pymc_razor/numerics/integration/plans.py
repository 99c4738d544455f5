"""The places from which a sampler can start, each as a function that makes the plan of a pilot run from there."""

from typing import Any

from pymc_razor.numerics.integration.survey import PATIENCE, Survey
from pymc_razor.numerics.sampling.moves import pooled
from pymc_razor.numerics.sampling.smc import FEWEST_CHAINS, NoMass, Plan, TooSlow
from pymc_razor.numerics.search.probing import uncovered

# A start that is already near the target is left in small steps, and needs few chains.
_NEARBY: dict[str, Any] = {"share": 0.7, "most_chains": FEWEST_CHAINS}


def from_peaks(survey: Survey, largest_step: float) -> Plan | None:
    """Straight from the peaks, which saves the run from afar. None if anything suggests mass away from them."""
    start, patience = survey.peak_mixture.defended(), PATIENCE * (10 + survey.target.dim) / 10
    try:
        plan = survey.covering_pilot(start, largest_step=largest_step, patience=patience, **_NEARBY)
    except (TooSlow, NoMass):
        return None
    if not plan.stages[-1].fits_well:
        return None
    points, log_densities = survey.probes()
    fitted, draws = plan.stages[-1].kernel.proposal.defended(), pooled(plan.chains).x
    return None if uncovered(fitted, draws, points, log_densities - plan.log_value).any() else plan

"""The places from which a sampler can start, each as a function that makes the plan of a pilot run from there."""

from typing import Any

from pymc_razor.numerics.integration.survey import PATIENCE, Survey
from pymc_razor.numerics.sampling.moves import Path, pooled
from pymc_razor.numerics.sampling.smc import FEWEST_CHAINS, NoMass, Plan, TooSlow, pilot
from pymc_razor.numerics.search.probing import probes, uncovered

# A start that is already near the target is left in small steps, and needs few chains.
_NEARBY: dict[str, Any] = {"share": 0.7, "most_chains": FEWEST_CHAINS}


def from_peaks(survey: Survey, largest_step: float) -> Plan | None:
    """Straight from the peaks, which saves the run from afar. None if anything suggests mass away from them."""
    target, modes, rng = survey.target, survey.peaks.modes, survey.rng
    path, patience = Path(survey.peak_mixture.defended(), target), PATIENCE * (10 + target.dim) / 10
    try:
        plan = pilot(path, survey.budget, rng, modes=modes, largest_step=largest_step, patience=patience, **_NEARBY)
    except (TooSlow, NoMass):
        return None
    if not plan.stages[-1].fits_well:
        return None
    points, log_densities = probes(target, modes, survey.search_density, survey.trail, rng)
    fitted, draws = plan.stages[-1].kernel.proposal.defended(), pooled(plan.chains).x
    return None if uncovered(fitted, draws, points, log_densities - plan.log_value).any() else plan

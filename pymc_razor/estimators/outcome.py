"""From a finished estimate to what a user gets: the result, its draws and its warnings."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import xarray as xr

from pymc_razor.compat import Array
from pymc_razor.errors import BoundsWarning, ReliabilityWarning
from pymc_razor.estimators.job import Job
from pymc_razor.graph.draws import observed_group, posterior_group
from pymc_razor.graph.rebounding import pressed_bounds
from pymc_razor.numerics.quiet import quietly
from pymc_razor.numerics.target import Integral
from pymc_razor.results import TRACE_GROUP, Evidence, stored_form

DRAWS_RETURNED = 4096


@dataclass(frozen=True)
class Outcome:
    evidence: Evidence
    values: Mapping[str, Array] = field(default_factory=dict)
    """Posterior draws on the natural scale, as rows, one chain after another."""
    pressed: Sequence[str] = ()
    """The bounds that cut into the posterior."""
    chains: int = 1


def thinned(draws: Array) -> Array:
    return draws[:, :: max(1, draws[..., 0].size // DRAWS_RETURNED)]


def _groups(job: Job, draws: Array | None) -> dict[str, xr.Dataset]:
    if job.draws is not None:
        return {name: group for name, group in job.groups.items() if name != TRACE_GROUP}
    groups = {"observed_data": observed_group(job.model, job.density.reading)} if job.density.reading.observed else {}
    if draws is None:
        return groups
    posterior = posterior_group(job.model, job.density.sampling.coordinates, thinned(draws), job.rng)
    return {"posterior": job.convention.as_reported(posterior), **groups}


@quietly()
def outcome_of(job: Job, estimate: Integral, terms: dict[str, float]) -> Outcome:
    """`estimate` is ln Z with its whole error and every check that failed."""
    groups, draws = _groups(job, estimate.draws), estimate.draws
    if estimate.trace:
        groups[TRACE_GROUP] = xr.Dataset(estimate.trace)
    found = Evidence(
        log_evidence=float(estimate.log_value),
        error=float(estimate.error),
        method=estimate.method,
        reliable=not estimate.diagnostics,
        diagnostics=estimate.diagnostics,
        terms=terms,
        fingerprint=job.fingerprint,
    )
    found = replace(found, idata=stored_form(found, groups))
    if draws is None:
        return Outcome(found)
    values = job.density.sampling.coordinates.natural(thinned(draws).reshape(-1, draws.shape[2]))
    return Outcome(found, values, pressed_bounds(job.density, values), len(draws))


def warn_about(outcome: Outcome, subject: str) -> None:
    """To be called from a public function, whose caller the warnings then point to."""
    if not outcome.evidence.reliable:
        reasons = " ".join(map(str, outcome.evidence.diagnostics))
        warnings.warn(f"{subject} is not reliable. {reasons}", ReliabilityWarning, stacklevel=3)
    if outcome.pressed:
        warnings.warn(
            f"{subject} depends on where the posterior is cut off: it presses on {' and '.join(outcome.pressed)}. "
            "Widen that bound, unless the cut is meant.",
            BoundsWarning,
            stacklevel=3,
        )

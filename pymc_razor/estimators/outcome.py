"""From a finished estimate to what a user gets: the result, its draws and its warnings."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from pymc_razor.compat import Array
from pymc_razor.errors import BoundsWarning, ReliabilityWarning
from pymc_razor.estimators.job import Job
from pymc_razor.graph.draws import observed_group, posterior_group
from pymc_razor.graph.fingerprint import observations_of
from pymc_razor.graph.growth import bounds_of
from pymc_razor.numerics.quiet import quietly
from pymc_razor.numerics.target import Integral
from pymc_razor.results import TRACE_GROUP, Evidence, Observations, stored_form

DRAWS_RETURNED = 4096


@dataclass(frozen=True)
class Outcome:
    evidence: Evidence
    values: Mapping[str, Array] = field(default_factory=dict)
    """Posterior draws on the natural scale, as rows, one chain after another."""
    chains: int = 1


def thinned(draws: Array) -> Array:
    return draws[:, :: max(1, draws[..., 0].size // DRAWS_RETURNED)]


def _groups(job: Job, draws: Array | None) -> dict[str, xr.Dataset]:
    if job.draws is not None:
        return {name: group for name, group in job.groups.items() if name != TRACE_GROUP}
    groups = {"observed_data": observed_group(job.model, job.density.reading)} if job.density.reading.observed else {}
    if draws is None and (job.density.names or not job.density.reading.deterministics):
        return groups
    # A model without parameters can still have Deterministics.
    x = np.empty((4, DRAWS_RETURNED // 4, 0)) if draws is None else thinned(draws)
    posterior = posterior_group(job.model, job.density.sampling.coordinates, x, job.rng)
    return {"posterior": job.convention.as_reported(posterior), **groups}


@quietly()
def observations(job: Job) -> Observations:
    density = job.density
    in_prior = (*density.prior_potentials, *(density.record.constraints if density.record else ()))
    return observations_of(density.reading, in_prior, job.convention.rows)


@quietly()
def outcome_of(job: Job, estimate: Integral, terms: dict[str, float]) -> Outcome:
    """`estimate` is ln Z with its whole error and every check that failed."""
    groups, draws = _groups(job, estimate.draws), estimate.draws
    if estimate.trace:
        groups[TRACE_GROUP] = xr.Dataset(estimate.trace)
    values = {}
    if draws is not None:
        values = job.density.sampling.coordinates.natural(thinned(draws).reshape(-1, draws.shape[2]))
    found = Evidence(
        log_evidence=float(estimate.log_value),
        error=float(estimate.error),
        method=estimate.method,
        reliable=not estimate.diagnostics,
        diagnostics=estimate.diagnostics,
        terms=terms,
        fingerprint=job.fingerprint,
        observations=observations(job),
        bounds=bounds_of(job.density, values) if estimate.log_value > -np.inf else (),
    )
    return Outcome(replace(found, idata=stored_form(found, groups)), values, 1 if draws is None else len(draws))


def warn_about(outcome: Outcome, subject: str) -> None:
    """To be called from a public function, whose caller the warnings then point to."""
    if not outcome.evidence.reliable:
        reasons = " ".join(map(str, outcome.evidence.diagnostics))
        warnings.warn(f"{subject} is not reliable. {reasons}", ReliabilityWarning, stacklevel=3)
    if pressed := [f"the {b.side} bound of {b.variable!r}" for b in outcome.evidence.bounds if b.pressed]:
        warnings.warn(
            f"{subject} depends on where the posterior is cut off: it presses on {' and '.join(pressed)}. "
            "Widen that bound, unless the cut is meant.",
            BoundsWarning,
            stacklevel=3,
        )

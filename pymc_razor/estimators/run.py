"""From a finished estimate to what a user gets: the result, its draws and its warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from pymc_razor.array_types import Array
from pymc_razor.errors import BoundsWarning, ReliabilityWarning, warn
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.model.data.draws import observed_group, posterior_group
from pymc_razor.model.data.fingerprint import observations_of
from pymc_razor.model.posterior.growth import bounds_of
from pymc_razor.numerics.core.quiet import quietly
from pymc_razor.numerics.core.target import Integral
from pymc_razor.results import TRACE_GROUP, Evidence, Observations, stored_form

DRAWS_RETURNED = 4096


@dataclass(frozen=True)
class EvidenceRun:
    evidence: Evidence
    values: Mapping[str, Array] = field(default_factory=dict)
    """Posterior draws on the natural scale, as rows, one chain after another."""
    chains: int = 1


def thinned(draws: Array) -> Array:
    return draws[:, :: max(1, draws[..., 0].size // DRAWS_RETURNED)]


def _groups(request: EvidenceRequest, draws: Array | None) -> dict[str, xr.Dataset]:
    if request.draws is not None:
        return {name: group for name, group in request.groups.items() if name != TRACE_GROUP}
    groups = (
        {"observed_data": observed_group(request.model, request.density.model_graph)}
        if request.density.model_graph.observed
        else {}
    )
    if draws is None and (request.density.names or not request.density.model_graph.deterministics):
        return groups
    # A model without parameters can still have Deterministics.
    x = np.empty((4, DRAWS_RETURNED // 4, 0)) if draws is None else thinned(draws)
    posterior = posterior_group(request.model, request.density.sampling.coordinates, x, request.rng)
    return {"posterior": request.convention.as_reported(posterior), **groups}


@quietly()
def observations(request: EvidenceRequest) -> Observations:
    density = request.density
    in_prior = (*density.prior_potentials, *(density.record.constraints if density.record else ()))
    return observations_of(density.model_graph, in_prior, request.convention.rows)


@quietly()
def outcome_of(request: EvidenceRequest, estimate: Integral, terms: dict[str, float]) -> EvidenceRun:
    """`estimate` is ln Z with its whole error and every check that failed."""
    groups, draws = _groups(request, estimate.draws), estimate.draws
    if estimate.trace:
        groups[TRACE_GROUP] = xr.Dataset(estimate.trace)
    values = {}
    if draws is not None:
        values = request.density.sampling.coordinates.natural(thinned(draws).reshape(-1, draws.shape[2]))
    found = Evidence(
        log_evidence=float(estimate.log_value),
        error=float(estimate.error),
        method=estimate.method,
        reliable=not estimate.diagnostics,
        diagnostics=estimate.diagnostics,
        terms=terms,
        fingerprint=request.fingerprint,
        observations=observations(request),
        bounds=bounds_of(request.density, values) if estimate.log_value > -np.inf else (),
    )
    return EvidenceRun(replace(found, idata=stored_form(found, groups)), values, 1 if draws is None else len(draws))


def warn_about(outcome: EvidenceRun, subject: str) -> None:
    """Warn if the evidence is flagged, or if a bound cuts into its posterior."""
    if not outcome.evidence.reliable:
        reasons = " ".join(map(str, outcome.evidence.diagnostics))
        warn(f"{subject} is not reliable. {reasons}", ReliabilityWarning)
    if pressed := [f"the {b.side} bound of {b.variable!r}" for b in outcome.evidence.bounds if b.pressed]:
        warn(
            f"{subject} depends on where the posterior is cut off: it presses on {' and '.join(pressed)}. "
            "Widen that bound, unless the cut is meant.",
            BoundsWarning,
        )

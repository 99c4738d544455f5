"""Carrying out a request for an evidence, and what a user gets from it: the result, its draws and its warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from pymc_razor.array_types import Array
from pymc_razor.comparability import Observations
from pymc_razor.compat import arviz_data
from pymc_razor.errors import BoundsWarning, ReliabilityWarning, warn
from pymc_razor.estimators.fractional import integrate_fractionally
from pymc_razor.estimators.history import modes_table, provenance
from pymc_razor.estimators.integrate import PosteriorIntegral, as_rows, integrate
from pymc_razor.estimators.methods import DRAWS_RETURNED
from pymc_razor.estimators.request import EvidenceRequest, refuse_undefined
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.data.draws import observed_group, posterior_group
from pymc_razor.model.data.fingerprint import observations_of
from pymc_razor.model.posterior.growth import bounds_of
from pymc_razor.results import Evidence
from pymc_razor.stored_form import TRACE_GROUP, evidence_group


@dataclass(frozen=True)
class EvidenceRun:
    """A finished request: its result, and the draws from which other quantities can be worked out."""

    evidence: Evidence
    values: Mapping[str, Array] = field(default_factory=dict)
    """Posterior draws on the natural scale, as rows, one chain after another."""
    chains: int = 1
    integral: PosteriorIntegral | None = None
    """The parts of the evidence and of its error, without draws. None for a result that was stored."""


def _groups(request: EvidenceRequest, draws: Mapping[str, Array]) -> dict[str, xr.Dataset]:
    """The user's own ArviZ groups if the estimate came from their draws, and otherwise ours."""
    if request.options.draws:
        return {name: group for name, group in request.groups.items() if name != TRACE_GROUP}
    model_graph = request.posterior.model_graph
    groups = {"observed_data": observed_group(request.model, model_graph)} if model_graph.observed else {}
    # A model without parameters can still have Deterministics.
    if not draws and (request.posterior.names or not model_graph.deterministics):
        return groups
    chains, length = next(iter(draws.values())).shape[:2] if draws else (4, DRAWS_RETURNED // 4)
    labelled = posterior_group(request.model, model_graph, as_rows(draws), (chains, length), request.options.rng)
    return {"posterior": request.convention.as_reported(labelled), **groups}


@quietly()
def observations(request: EvidenceRequest) -> Observations:
    posterior = request.posterior
    in_prior = (*posterior.prior_potentials, *(posterior.record.constraints if posterior.record else ()))
    return observations_of(posterior.model_graph, in_prior, request.convention.rows)


@quietly()
def run_request(request: EvidenceRequest) -> EvidenceRun:
    """Integrate a request's posterior, and make the result that a user gets. The caller warns if it is unreliable."""
    posterior, options, fraction = request.posterior, request.options, request.fraction
    estimate = integrate_fractionally(posterior, options, fraction) if fraction else integrate(posterior, options)
    if estimate.log_value == -np.inf:
        refuse_undefined(request.posterior)
    groups, values = _groups(request, estimate.draws), as_rows(estimate.draws)
    if estimate.trace:
        groups[TRACE_GROUP] = xr.Dataset(estimate.trace)
    found = Evidence(
        log_evidence=float(estimate.log_value),
        error=float(estimate.error),
        method=estimate.method,
        reliable=not estimate.diagnostics,
        diagnostics=estimate.diagnostics,
        terms=dict(estimate.terms),
        fingerprint=request.fingerprint,
        observations=observations(request),
        bounds=bounds_of(request.posterior, values) if estimate.log_value > -np.inf and not fraction else (),
        evaluations=estimate.evaluations,
        route=estimate.route,
        modes=modes_table(estimate),
        provenance=provenance(request),
        fraction=fraction,
        shared=request.scale,
    )
    chains = max(map(len, estimate.draws.values()), default=1)
    found = replace(found, idata=arviz_data({**groups, "evidence": evidence_group(found)}))
    return EvidenceRun(found, values, chains, replace(estimate, draws={}))


def warn_about(run: EvidenceRun, subject: str) -> None:
    """Warn if the evidence is flagged, or if a bound cuts into its posterior."""
    if not run.evidence.reliable:
        reasons = " ".join(map(str, run.evidence.diagnostics))
        warn(f"{subject} is not reliable. {reasons}", ReliabilityWarning)
    if pressed := [f"the {b.side} bound of {b.variable!r}" for b in run.evidence.bounds if b.pressed]:
        warn(
            f"{subject} depends on where the posterior is cut off: it presses on {' and '.join(pressed)}. "
            "Widen that bound, unless the cut is meant.",
            BoundsWarning,
        )

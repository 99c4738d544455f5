"""Integrals over part of a model, for a null that is a point or a region of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_razor.array_types import Array, ArvizData
from pymc_razor.comparison.bayes_factor import describe_log_bf
from pymc_razor.comparison.entries import refuse_unknown
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import RazorError, ReliabilityWarning
from pymc_razor.estimators.integrate import integrate_view
from pymc_razor.estimators.request import EvidenceRequest, prepare
from pymc_razor.estimators.run import EvidenceRun
from pymc_razor.execution.progress import progress
from pymc_razor.execution.threads import threads
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.marginal import held
from pymc_razor.numerics.core.quiet import quietly
from pymc_razor.numerics.core.target import Budget, Integral
from pymc_razor.results import BayesFactor


def nested_job(model: Any, idata: ArvizData, shared: Sequence[str], options: Mapping[str, Any]) -> EvidenceRequest:
    """Each of three integrals gets an equal part of the precision."""
    refuse_unknown(options)
    request = prepare(model, idata, shared=shared, **options)
    return replace(request, precision=request.precision / np.sqrt(3))


def integral_of(
    request: EvidenceRequest,
    view: CompiledPosterior,
    label: str,
    values: Mapping[str, Array],
    point: Mapping[str, Array] | None = None,
) -> Integral:
    """Over all of a view, or over its slice through `point`. The search starts from some natural `values`."""
    coordinates = view.coordinates
    with quietly(), threads(request.cores), progress(label, request.progressbar) as report:
        axes, x = held(coordinates, point) if point else (np.arange(coordinates.dim), coordinates.initial)
        hints = np.vstack([x, *([coordinates.unconstrained(values, request.rng)] if values else [])])
        budget = Budget(request.budget, report)
        result = integrate_view(view, lambda i: i.auto(request.precision), hints, budget, request.rng, (axes, x))
        # A slice that is one point leaves nowhere for mass to hide.
        is_empty = [diagnostic.name for diagnostic in result.diagnostics] == ["no_mass"]
        if is_empty and not len(axes) and view.joint.value(x[None]) == -np.inf:
            return Integral(-np.inf, 0.0, "")
        return result


def some_draws(values: Mapping[str, Array], allowed: Array | None = None) -> dict[str, Array]:
    """A few of the posterior's draws, or of those that are allowed."""
    rows = np.arange(len(next(iter(values.values()), ()))) if allowed is None else np.flatnonzero(allowed)
    return {name: array[rows[:: len(rows) // 8 + 1]] for name, array in values.items()} if len(rows) else {}


def log_joint_mass(request: EvidenceRequest, outcome: EvidenceRun) -> Integral:
    """The evidence before it was divided by the mass of the prior."""
    found = outcome.evidence
    if found.log_evidence == -np.inf:
        raise RazorError(
            "The full model's evidence is 0, so it has no posterior. Check that the data are possible under it."
        )
    return Integral(found.log_evidence + request.density.log_prior_mass, found.error, found.method)


def log_proper_mass(request: EvidenceRequest) -> Integral:
    """The mass of all the prior but its shared part, which is what a `prior_view` is to be divided by."""
    density = request.density
    log_value = density.log_prior_mass - (density.shared.log_scale if density.shared else 0.0)
    return Integral(log_value, density.error, "")


def reported(
    log_bf: float, error: float, outcome: EvidenceRun, parts: Sequence[Integral], sides: tuple[str, str]
) -> BayesFactor:
    own: tuple[Diagnostic, ...] = sum((part.diagnostics for part in parts), ())
    if own:
        message = f"The Bayes factor for {sides[0]} is not reliable. {' '.join(map(str, own))}"
        warnings.warn(message, ReliabilityWarning, stacklevel=3)
    reliable = outcome.evidence.reliable and not own
    error = 0.0 if reliable and np.isinf(log_bf) else error
    words = describe_log_bf(log_bf, error, reliable, sides)
    return BayesFactor(float(log_bf), float(error), reliable, outcome.evidence.diagnostics + own, words)

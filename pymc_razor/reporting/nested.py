"""Integrals over part of a model, for a null that is a point or a region of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_razor.compat import Array, ArvizData
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import ReliabilityWarning
from pymc_razor.estimators.job import Job, prepare
from pymc_razor.estimators.outcome import Outcome
from pymc_razor.estimators.progress import progress
from pymc_razor.estimators.undefined import judge_undefined
from pymc_razor.graph.batched.program import threads
from pymc_razor.graph.marginal import held
from pymc_razor.graph.view import View
from pymc_razor.numerics.integrate import Integrator
from pymc_razor.numerics.proposals import Wide
from pymc_razor.numerics.quiet import quietly
from pymc_razor.numerics.smc import NoMass
from pymc_razor.numerics.target import Effort, Integral
from pymc_razor.reporting.bayes_factor import reading
from pymc_razor.reporting.entries import refuse_unknown
from pymc_razor.results import BayesFactor

NOTHING = Integral(-np.inf, 0.0, "")


def nested_job(model: Any, idata: ArvizData, shared: Sequence[str], options: Mapping[str, Any]) -> Job:
    """Each of three integrals gets an equal part of the precision."""
    refuse_unknown(options)
    job = prepare(model, idata, shared=shared, **options)
    return replace(job, precision=job.precision / np.sqrt(3))


def integral_of(
    job: Job, view: View, label: str, values: Mapping[str, Array], point: Mapping[str, Array] | None = None
) -> Integral:
    """Over all of a view, or over its slice through `point`. The search starts from some natural `values`."""
    coordinates = view.coordinates
    with quietly(), threads(job.cores), progress(label, job.progressbar) as report:
        axes, x = held(coordinates, point) if point else (np.arange(coordinates.dim), coordinates.initial)
        if not len(axes):
            return Integral(float(view.joint.value(x[None])[0]), 0.0, "")
        hints = np.vstack([x, *([coordinates.unconstrained(values, job.rng)] if values else [])])[:, axes]
        rough = tuple(i for i, axis in enumerate(axes) if axis in coordinates.rough)
        whole = view.joint.target(gradient=len(rough) < len(axes))
        target, effort = replace(whole.restricted(axes, x), rough=rough), Effort(job.budget, report)
        wide = Wide(view.wide.centre[axes], view.wide.scale[axes])
        integrator = Integrator(target, wide, hints[np.isfinite(hints).all(axis=1)], effort, job.rng)
        try:
            result = integrator.within_budget(lambda: integrator.auto(job.precision), "")
        except NoMass:
            return NOTHING

        def embedded(points: Array) -> Array:
            full = np.tile(x, (*points.shape[:-1], 1))
            full[..., axes] = points
            return full

        draws = None if result.draws is None else embedded(result.draws)
        return result.flagged(*judge_undefined(view, [embedded(row) for row in effort.nan_points], draws))


def some_draws(values: Mapping[str, Array], allowed: Array | None = None) -> dict[str, Array]:
    """A few of the posterior's draws, or of those that are allowed."""
    rows = np.arange(len(next(iter(values.values()), ()))) if allowed is None else np.flatnonzero(allowed)
    return {name: array[rows[:: len(rows) // 8 + 1]] for name, array in values.items()} if len(rows) else {}


def log_joint_mass(job: Job, outcome: Outcome) -> Integral:
    """The evidence before it was divided by the mass of the prior."""
    found = outcome.evidence
    return Integral(found.log_evidence + job.density.log_prior_mass, found.error, found.method)


def reported(
    log_bf: float, error: float, outcome: Outcome, parts: Sequence[Integral], sides: tuple[str, str]
) -> BayesFactor:
    own: tuple[Diagnostic, ...] = sum((part.diagnostics for part in parts), ())
    if own:
        message = f"The Bayes factor for {sides[0]} is not reliable. {' '.join(map(str, own))}"
        warnings.warn(message, ReliabilityWarning, stacklevel=3)
    reliable = outcome.evidence.reliable and not own
    words = reading(log_bf, error, reliable, sides)
    return BayesFactor(float(log_bf), float(error), reliable, outcome.evidence.diagnostics + own, words)

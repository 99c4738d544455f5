"""Integrals over part of a model, for a null that is a point or a region of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_razor.array_types import Array, ArvizData
from pymc_razor.comparison.bayes_factor import describe_log_bf
from pymc_razor.comparison.entries import refuse_unknown
from pymc_razor.comparison.ranking import facts_of
from pymc_razor.errors import RazorError, ReliabilityWarning
from pymc_razor.estimators.integrate import PosteriorIntegral, integrate
from pymc_razor.estimators.request import EvidenceRequest, prepare
from pymc_razor.estimators.run import EvidenceRun
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.results import BayesFactor


def nested_request(model: Any, idata: ArvizData, shared: Sequence[str], options: Mapping[str, Any]) -> EvidenceRequest:
    """The request for the full model. Each of the three integrals of a test gets an equal part of the precision."""
    refuse_unknown(options, takes_fraction=False)
    request = prepare(model, idata, shared=shared, **options)
    return request.with_options(precision=request.options.precision / np.sqrt(3))


def integrate_part(
    request: EvidenceRequest, part: Posterior, label: str, starts: Mapping[str, Array]
) -> PosteriorIntegral:
    """The integral of a posterior that is derived from the request's, with a search from some natural values."""
    return integrate(part, replace(request.options, method="auto", draws={}, starts=starts, label=label))


def some_draws(values: Mapping[str, Array], allowed: Array | None = None) -> dict[str, Array]:
    """A few of the posterior's draws, or of those that are allowed."""
    rows = np.arange(len(next(iter(values.values()), ()))) if allowed is None else np.flatnonzero(allowed)
    return {name: array[rows[:: len(rows) // 8 + 1]] for name, array in values.items()} if len(rows) else {}


def full_integral(full: EvidenceRun) -> PosteriorIntegral:
    """The full model's evidence, by which the posterior's parts are divided."""
    if full.evidence.log_evidence == -np.inf:
        raise RazorError(
            "The full model's evidence is 0, so it has no posterior. Check that the data are possible under it."
        )
    assert full.integral is not None
    return full.integral


def as_bayes_factor(
    log_bf: float, error: float, run: EvidenceRun, parts: Sequence[PosteriorIntegral], sides: tuple[str, str]
) -> BayesFactor:
    """The result of a test. A check on the prior's constants, which every integral makes, is reported once."""
    every = dict.fromkeys([*run.evidence.diagnostics, *(flag for part in parts for flag in part.diagnostics)])
    own = [flag for flag in every if flag not in run.evidence.diagnostics]
    if own:
        message = f"The Bayes factor for {sides[0]} is not reliable. {' '.join(map(str, own))}"
        warnings.warn(message, ReliabilityWarning, stacklevel=3)
    reliable = run.evidence.reliable and not own
    error = 0.0 if reliable and np.isinf(log_bf) else error
    words = describe_log_bf(log_bf, error, reliable, sides)
    return BayesFactor(
        float(log_bf),
        float(error),
        reliable,
        tuple(every),
        words,
        sides,
        provenance={"the model": facts_of(run.evidence)},
    )

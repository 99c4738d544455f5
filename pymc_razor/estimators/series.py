"""The asymptotic series (Balasubramanian 1997, Eq. 11), checked against an independent estimate."""

from dataclasses import replace

import numpy as np

from pymc_razor.diagnostics import failed
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.estimators.expansion import Expansion
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.numerics.core.budget import Budget, BudgetSpent
from pymc_razor.numerics.core.target import Integral
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.integration.routes import automatic
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.search.clues import Clues, SearchTask
from pymc_razor.numerics.search.modes import Search, find_modes

# The third derivatives take 2 d^2 gradients and d^3 numbers.
MOST_EXPANDED = 200
CHECK_PRECISION = 0.01


def refuse_unexpandable(posterior: Posterior) -> None:
    coordinates = posterior.own.coordinates
    if discrete := [v.name for v in coordinates.variables if v.is_discrete]:
        raise UnsupportedModelError(
            f"The series expands about a peak, which the discrete {quoted(discrete)} lacks. "
            'Use method="auto", or "smc" for an evidence.'
        )
    if coordinates.dim > MOST_EXPANDED:
        raise UnsupportedModelError(
            f"The series is limited to {MOST_EXPANDED} parameters, and this model has {coordinates.dim}. "
            'Use method="auto".'
        )


def _own_peaks(posterior: Posterior, survey: Survey, budget: Budget) -> Search:
    """The peaks in the model's own coordinates, in which the series is defined, if those are not the samplers'."""
    own = posterior.own
    found = np.vstack([survey.hints, *(mode.shape.centre for mode in survey.peaks.modes)])
    hints = own.coordinates.unconstrained(posterior.sampling.coordinates.natural(found), survey.rng)
    task = SearchTask(budget.metered(own.target), own.search_density, hints, Clues(), budget, survey.rng)
    return find_modes(task, Search((), own.search_density.centre))


def series(posterior: Posterior, integrator: Integrator, precision: float) -> Integral:
    """The series' terms and their sum. Its error is its distance from a sampled estimate."""
    survey = integrator.survey
    peaks = survey.peaks
    # Undefined points met here are in other coordinates than the check's, which alone are judged.
    budget = Budget(survey.budget.left, survey.budget.journal)
    try:
        peaks = peaks if posterior.sampling is posterior.own else _own_peaks(posterior, survey, budget)
        expansion = Expansion(posterior, budget, survey.rng)
        found = expansion.terms(peaks)
        terms = found or expansion.leading_terms(peaks.highest)
    finally:
        survey.budget.spent += budget.spent
    budget.journal.route.append("the series, to be checked by sampling")
    unchecked = Integral(sum(terms.values()), np.inf, "series", terms=terms)
    if found is None:
        return unchecked.flagged(failed("no_maximum", 0, 1))
    try:
        check = integrator.estimate(automatic, min(CHECK_PRECISION, precision / 3))
    except BudgetSpent:
        return unchecked.flagged(survey.budget.why_spent)
    remainder = check.log_value - unchecked.log_value
    error = float(np.hypot(remainder, check.error))
    trace = {"remainder": ((), remainder), "remainder_error": ((), check.error)}
    result = replace(
        check, log_value=unchecked.log_value, error=error, method="series", terms=terms, trace=trace, cause=None
    )
    return result if error <= precision else result.flagged(failed("truncation", error, precision))

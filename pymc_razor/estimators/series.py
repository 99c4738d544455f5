"""The asymptotic series (Balasubramanian 1997, Eq. 11), checked against an independent estimate."""

from dataclasses import replace

import numpy as np

from pymc_razor.diagnostics import failed
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.estimators.expansion import Expansion
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.numerics.core.target import Budget, Integral
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.search.modes import Search, find_modes

# The third derivatives take 2 d^2 gradients and d^3 numbers.
MOST_PARAMETERS = 200
CHECK_PRECISION = 0.01


def refuse_unexpandable(density: Posterior) -> None:
    coordinates = density.own.coordinates
    if discrete := [v.name for v in coordinates.variables if v.is_discrete]:
        raise UnsupportedModelError(
            f"The series expands about a peak, which the discrete {quoted(discrete)} lacks. "
            'Use method="auto", or "smc" for an evidence.'
        )
    if coordinates.dim > MOST_PARAMETERS:
        raise UnsupportedModelError(
            f"The series is limited to {MOST_PARAMETERS} parameters, and this model has {coordinates.dim}. "
            'Use method="auto".'
        )


def _own_peaks(density: Posterior, integrator: Integrator, budget: Budget) -> Search:
    """The series is defined in the model's own coordinates, where those are not the samplers'."""
    own, rng = density.own, integrator.rng
    found = np.vstack([integrator.hints, *(mode.shape.centre for mode in integrator.search.modes)])
    hints = own.coordinates.unconstrained(density.sampling.coordinates.natural(found), rng)
    return find_modes(budget.metered(own.target), own.search_density, hints, budget, rng)


def series(density: Posterior, integrator: Integrator, precision: float) -> tuple[Integral, dict[str, float]]:
    """The series' sum with its error, and its terms."""
    terms: dict[str, float] = {}

    def estimate() -> Integral:
        searched = integrator.search
        # Undefined points met here are in other coordinates than the check's, which alone are judged.
        budget = Budget(integrator.budget.left, integrator.budget.report)
        try:
            search = searched if density.sampling is density.own else _own_peaks(density, integrator, budget)
            expansion = Expansion(density, budget, integrator.rng)
            found = expansion.terms(search)
            terms.update(found or expansion.leading_terms(search.highest))
        finally:
            integrator.budget.spent += budget.spent
        if found is None:
            return Integral(sum(terms.values()), np.inf, "series", (failed("no_maximum", 0, 1),))
        check = integrator.auto(min(CHECK_PRECISION, precision / 3))
        error = float(np.hypot(check.log_value - sum(terms.values()), check.error))
        trace = {"remainder": ((), check.log_value - sum(terms.values())), "remainder_error": ((), check.error)}
        result = Integral(sum(terms.values()), error, "series", check.diagnostics, check.draws, trace)
        return result if error <= precision else result.flagged(failed("truncation", error, precision))

    result = integrator.within_budget(estimate, "series")
    if terms and result.log_value != sum(terms.values()):
        result = replace(result, log_value=sum(terms.values()), error=np.inf, method="series")
    return result, terms

"""The asymptotic series (Balasubramanian 1997, Eq. 11), checked against an independent estimate."""

from dataclasses import replace

import numpy as np

from pymc_razor.compat import Array
from pymc_razor.diagnostics import failed
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.graph.density import Density
from pymc_razor.numerics.integrate import Integrator
from pymc_razor.numerics.modes import Mode, polish
from pymc_razor.numerics.saddle import correction
from pymc_razor.numerics.target import Integral, log_sum_exp

# The third derivatives take 2 d^2 gradients and d^3 numbers.
MOST_PARAMETERS = 200
CHECK_PRECISION = 0.01


def refuse_unexpandable(density: Density) -> None:
    if discrete := [v.name for v in density.coordinates.variables if v.is_discrete]:
        raise UnsupportedModelError(
            f'The series expands about a peak, which the discrete {quoted(discrete)} lacks. Use method="smc".'
        )
    if density.coordinates.dim > MOST_PARAMETERS:
        raise UnsupportedModelError(
            f"The series is limited to {MOST_PARAMETERS} parameters, and this model has "
            f'{density.coordinates.dim}. Use method="auto".'
        )


def _count(density: Density) -> float:
    return density.record.n_obs if density.record else max(density.reading.n_obs, 1)


def _jeffreys_terms(density: Density, integrator: Integrator, peak: Mode) -> dict[str, float] | None:
    """About the maximum of the likelihood that lies next to a peak of the posterior."""
    assert density.record is not None
    likelihood = integrator.effort.metered(density.likelihood.target())
    top = polish(likelihood, peak.shape.centre, peak.shape.factor)
    if top is None:
        return None
    half_dim, prior = density.coordinates.dim / 2, density.prior.target(gradient=False)
    log_root_det_j = prior.value(top.shape.centre[None])[0] + density.record.log_volume
    return {
        "fit": top.height,
        "dimension": -half_dim * np.log(_count(density)),
        "robustness": log_root_det_j + top.shape.log_det + half_dim * np.log(_count(density)),
        "volume": half_dim * np.log(2 * np.pi) - density.record.log_volume,
        "curvature": correction(likelihood, top, prior),
    }


def _general_terms(density: Density, point: Array, log_mass: float, curvature: float) -> dict[str, float]:
    """About a peak of the posterior in unconstrained coordinates."""
    fit = density.likelihood.value(point[None])[0]
    dimension = -density.coordinates.dim / 2 * np.log(_count(density))
    return {"fit": fit, "dimension": dimension, "prior": log_mass - fit - dimension, "curvature": curvature}


def _terms(density: Density, integrator: Integrator, peak: Mode) -> dict[str, float]:
    record = density.record
    if record and record.is_joint and record.dim == density.coordinates.dim and not density.prior_potentials:
        terms = _jeffreys_terms(density, integrator, peak)
        if terms is not None and np.isfinite(list(terms.values())).all():
            return terms
    return _general_terms(density, peak.shape.centre, peak.log_mass, correction(integrator.target, peak))


def series(density: Density, integrator: Integrator, precision: float) -> tuple[Integral, dict[str, float]]:
    """The series' sum with its error, and its terms."""
    terms: dict[str, float] = {}

    def estimate() -> Integral:
        modes = integrator.search.modes
        if not modes:
            # The height of the best point is all that the leading terms can say.
            fit = density.likelihood.value(integrator.search.highest[None])[0]
            terms.update(fit=fit, dimension=-density.coordinates.dim / 2 * np.log(_count(density)))
            return Integral(sum(terms.values()), np.inf, "series", (failed("no_maximum", 0, 1),))
        expansions = [_terms(density, integrator, mode) for mode in modes]
        sums = np.array([np.nansum(list(expansion.values())) for expansion in expansions])
        terms.update({name: float(np.nan_to_num(value)) for name, value in expansions[0].items()})
        if len(modes) > 1:
            terms["other_maxima"] = float(log_sum_exp(sums) - sums[0])
        check = integrator.auto(min(CHECK_PRECISION, precision / 3))
        error = float(np.hypot(check.log_value - sum(terms.values()), check.error))
        result = Integral(sum(terms.values()), error, "series", check.diagnostics, check.draws)
        return result if error <= precision else result.flagged(failed("truncation", error, precision))

    result = integrator.within_budget(estimate, "series")
    if terms and result.log_value != sum(terms.values()):
        result = replace(result, log_value=sum(terms.values()), error=np.inf, method="series")
    return result, {name: float(value) for name, value in terms.items()}

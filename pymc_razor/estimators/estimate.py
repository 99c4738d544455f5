"""Carrying out a prepared call of `evidence`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.errors import ImproperPriorError, quoted
from pymc_razor.estimators.integrate import integrate_view
from pymc_razor.estimators.request import EvidenceRequest, refuse_undefined
from pymc_razor.estimators.run import EvidenceRun, outcome_of, thinned
from pymc_razor.estimators.series import series
from pymc_razor.execution.progress import progress
from pymc_razor.execution.threads import threads
from pymc_razor.model.data.draws import divergent_share
from pymc_razor.numerics.core.quiet import quietly
from pymc_razor.numerics.core.target import Budget, Integral
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.numerics.search.tails import divergent_ends
from pymc_razor.priors.maxent.accuracy import numerical_error

# Ten in the 4000 draws that pm.sample makes by default.
DIVERGENT_SHARE = 0.0025
# Up to this share, chains of our own may stand in for divergent ones, if both give the same answer.
REDEEMABLE_SHARE = 0.05
EXTRAPOLATED_SHARE = 0.01


def _from_draws(request: EvidenceRequest, draws: Array, integrator: Integrator, precision: float) -> Integral:
    result, share = integrator.bridge_from(draws, precision), divergent_share(request.groups)
    if share <= DIVERGENT_SHARE:
        return result
    integrator.budget.best = flagged = result.flagged(failed("divergences", share, DIVERGENT_SHARE))
    if share <= REDEEMABLE_SHARE and not result.diagnostics:
        own = integrator.bridge(precision)
        if not own.diagnostics and abs(own.log_value - result.log_value) < 4 * np.hypot(own.error, result.error):
            return own
    return flagged


def _integrate(request: EvidenceRequest, precision: float, budget: Budget) -> tuple[Integral, dict[str, float]]:
    density, view = request.density, request.density.sampling
    terms: dict[str, float] = {}

    def estimate(integrator: Integrator) -> Integral:
        nonlocal terms
        if request.method == "series":
            result, terms = series(density, integrator, precision)
            return result
        if request.draws is None:
            return getattr(integrator, request.method)(precision)
        return _from_draws(request, request.draws, integrator, precision)

    result = integrate_view(view, estimate, request.hints, budget, request.rng)
    default = "series" if not view.coordinates.dim else "smc" if request.draws is None else "bridge"
    result = replace(result, method=result.method or request.method.replace("auto", default))
    if result.method == "series" and result.log_value == -np.inf:
        terms = {"fit": -np.inf}
    elif result.method == "series" and not view.coordinates.dim:
        fit = float(view.likelihood.value(request.hints)[0])
        terms = {"fit": fit, "dimension": 0.0, "prior": result.log_value - fit, "curvature": 0.0}
    return result, terms


def _refuse_improper_posterior(request: EvidenceRequest, x: Array) -> None:
    """An improper prior that is shared still needs enough data to give a finite integral."""
    if request.density.shared:
        view = request.density.sampling
        ends = divergent_ends(
            view.joint.target(gradient=False), np.median(x, axis=0)[None], np.minimum(x.std(axis=0), 1)
        )
        if names := dict.fromkeys(view.coordinates.owner(axis) for axis, _ in ends):
            raise ImproperPriorError(
                f"The data are too few to make the posterior of {quoted(names)} proper. Give it `bounds`."
            )


def _extrapolation(request: EvidenceRequest, values: Mapping[str, Array]) -> tuple[Diagnostic, ...]:
    """A prior that was tabulated by sampling is a guess beyond its table."""
    ops = {name: request.density.model_graph.free[name].rv.owner.op for name in values}
    shares = {
        name: op.extrapolated_share(values[name]) for name, op in ops.items() if hasattr(op, "extrapolated_share")
    }
    return tuple(
        failed("extrapolation", share, EXTRAPOLATED_SHARE, f"In {name!r}:")
        for name, share in shares.items()
        if share > EXTRAPOLATED_SHARE
    )


def run(request: EvidenceRequest, label: str = "evidence") -> EvidenceRun:
    """Carry out a job. The caller warns if the result is unreliable."""
    density = request.density
    with quietly(), threads(request.cores), progress(label, request.progressbar) as report:
        log_mass, mass_error = density.log_prior_mass, density.error
        if request.precision / 2 < mass_error < np.inf:
            log_mass, mass_error = density.measure_prior(request.precision / 2)
        budget = Budget(request.budget, report)
        allowed = np.sqrt(request.precision**2 - min(mass_error, request.precision * 0.8) ** 2)
        result, terms = _integrate(request, allowed, budget)
        if result.log_value == -np.inf:
            refuse_undefined(density)
            return outcome_of(request, result, terms)
        diagnostics, values = result.diagnostics, {}
        if result.draws is not None:
            x = thinned(result.draws).reshape(-1, result.draws.shape[2])
            _refuse_improper_posterior(request, x)
            values = density.sampling.coordinates.natural(x)
            diagnostics += _extrapolation(request, values)
        mass_error = float(np.hypot(mass_error, numerical_error(density.model_graph, values)))
    if not mass_error <= min(request.precision * 0.8, LARGEST_ERROR):
        diagnostics += (failed("normaliser", mass_error, min(request.precision * 0.8, LARGEST_ERROR)),)
    if terms and log_mass:
        key = "volume" if "volume" in terms else "prior"
        terms[key] = terms.get(key, 0.0) - log_mass
    error = float(np.hypot(result.error, mass_error))
    estimate = replace(result, log_value=result.log_value - log_mass, error=error, diagnostics=diagnostics)
    return outcome_of(request, estimate, terms)

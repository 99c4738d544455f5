"""Carrying out a prepared call of `evidence`."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xarray as xr

from pymc_razor.compat import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.errors import BoundsWarning, ImproperPriorError, ReliabilityWarning, quoted
from pymc_razor.estimators.job import Job, impossible
from pymc_razor.estimators.progress import progress
from pymc_razor.estimators.series import series
from pymc_razor.estimators.undefined import judge_range, judge_undefined
from pymc_razor.graph.batched.program import threads
from pymc_razor.graph.draws import divergent_share, observed_group, posterior_group
from pymc_razor.graph.rebounding import pressed_bounds
from pymc_razor.numerics.integrate import Integrator
from pymc_razor.numerics.normalise import LARGEST_ERROR
from pymc_razor.numerics.quiet import quietly
from pymc_razor.numerics.smc import NoMass
from pymc_razor.numerics.tails import divergent_ends
from pymc_razor.numerics.target import Effort, Integral
from pymc_razor.results import TRACE_GROUP, Evidence, stored_form

# Ten in the 4000 draws that pm.sample makes by default.
DIVERGENT_SHARE = 0.0025
# Up to this share, chains of our own may stand in for divergent ones, if both give the same answer.
REDEEMABLE_SHARE = 0.05
EXTRAPOLATED_SHARE = 0.01
DRAWS_RETURNED = 4096


@dataclass(frozen=True)
class Outcome:
    evidence: Evidence
    values: Mapping[str, Array] = field(default_factory=dict)
    """Posterior draws on the natural scale, as rows, one chain after another."""
    pressed: Sequence[str] = ()
    """The bounds that cut into the posterior."""
    chains: int = 1


def _integrate(job: Job, precision: float, effort: Effort) -> tuple[Integral, dict[str, float]]:
    density, view, draws = job.density, job.density.sampling, job.draws
    if view.coordinates.dim == 0:
        fit, value = (float(part.value(job.hints)[0]) for part in (view.likelihood, view.joint))
        terms = {"fit": fit, "dimension": 0.0, "prior": value - fit, "curvature": 0.0}
        method = "series" if job.method == "auto" else job.method
        return Integral(value, 0.0, method), terms if method == "series" else {}
    integrator = Integrator(view.target, view.wide, job.hints, effort, job.rng, density.prior_start)
    if job.method == "series":
        return series(density, integrator, precision)
    if draws is None:
        estimate = getattr(integrator, job.method)
        return integrator.within_budget(lambda: estimate(precision), job.method.replace("auto", "smc")), {}
    result = integrator.within_budget(lambda: integrator.bridge_from(draws, precision), "bridge")
    share = divergent_share(job.groups)
    if share <= DIVERGENT_SHARE:
        return result, {}
    if share <= REDEEMABLE_SHARE and not result.diagnostics:
        effort.best = result
        own = integrator.within_budget(lambda: integrator.bridge(precision), "bridge")
        if not own.diagnostics and abs(own.log_value - result.log_value) < 4 * np.hypot(own.error, result.error):
            return own, {}
    return result.flagged(failed("divergences", share, DIVERGENT_SHARE)), {}


def _thinned(draws: Array) -> Array:
    return draws[:, :: max(1, draws[..., 0].size // DRAWS_RETURNED)]


def _refuse_improper_posterior(job: Job, x: Array) -> None:
    """An improper prior that is shared still needs enough data to give a finite integral."""
    if job.density.shared:
        view = job.density.sampling
        ends = divergent_ends(
            view.joint.target(gradient=False), np.median(x, axis=0)[None], np.minimum(x.std(axis=0), 1)
        )
        if names := dict.fromkeys(view.coordinates.owner(axis) for axis, _ in ends):
            raise ImproperPriorError(
                f"The data are too few to make the posterior of {quoted(names)} proper. Give it `bounds`."
            )


def _extrapolation(job: Job, values: Mapping[str, Array]) -> tuple[Diagnostic, ...]:
    """A prior that was tabulated by sampling is a guess beyond its table."""
    ops = {name: job.density.reading.free[name].rv.owner.op for name in values}
    shares = {
        name: op.extrapolated_share(values[name]) for name, op in ops.items() if hasattr(op, "extrapolated_share")
    }
    return tuple(
        failed("extrapolation", share, EXTRAPOLATED_SHARE, f"In {name!r}:")
        for name, share in shares.items()
        if share > EXTRAPOLATED_SHARE
    )


def _groups(job: Job, draws: Array | None) -> dict[str, xr.Dataset]:
    if job.draws is not None:
        return {name: group for name, group in job.groups.items() if name != TRACE_GROUP}
    groups = {"observed_data": observed_group(job.model, job.density.reading)} if job.density.reading.observed else {}
    if draws is None:
        return groups
    posterior = posterior_group(job.model, job.density.sampling.coordinates, _thinned(draws), job.rng)
    return {"posterior": job.convention.as_reported(posterior), **groups}


def run(job: Job, label: str = "evidence") -> Outcome:
    """Carry out a job. The caller warns if the result is unreliable."""
    density = job.density
    with quietly(), threads(job.cores), progress(label, job.progressbar) as report:
        log_mass, mass_error = density.log_prior_mass, density.error
        if job.precision / 2 < mass_error < np.inf and not density.shared:
            log_mass, mass_error = density.measure_prior(job.precision / 2)
        effort = Effort(job.budget, report)
        try:
            result, terms = _integrate(
                job, np.sqrt(job.precision**2 - min(mass_error, job.precision * 0.8) ** 2), effort
            )
        except NoMass:
            raise impossible(density) from None
        diagnostics = result.diagnostics + tuple(judge_undefined(density.sampling, effort.nan_points, result.draws))
        diagnostics += tuple(judge_range(density.sampling, result.draws))
        groups, values = _groups(job, result.draws), {}
        if result.trace:
            groups[TRACE_GROUP] = xr.Dataset(result.trace)
        if result.draws is not None:
            x = _thinned(result.draws).reshape(-1, result.draws.shape[2])
            _refuse_improper_posterior(job, x)
            values = density.sampling.coordinates.natural(x)
            diagnostics += _extrapolation(job, values)
        pressed = pressed_bounds(density, values) if values else []
    if not mass_error <= min(job.precision * 0.8, LARGEST_ERROR):
        diagnostics += (failed("normaliser", mass_error, min(job.precision * 0.8, LARGEST_ERROR)),)
    if terms and log_mass:
        key = "volume" if "volume" in terms else "prior"
        terms[key] = terms.get(key, 0.0) - log_mass
    found = Evidence(
        log_evidence=float(result.log_value - log_mass),
        error=float(np.hypot(result.error, mass_error)),
        method=result.method,
        reliable=not diagnostics,
        diagnostics=diagnostics,
        terms=terms,
        fingerprint=job.fingerprint,
    )
    return Outcome(
        replace(found, idata=stored_form(found, groups)),
        values,
        pressed,
        1 if result.draws is None else len(result.draws),
    )


def warn_about(outcome: Outcome, subject: str) -> None:
    """To be called from a public function, whose caller the warnings then point to."""
    if not outcome.evidence.reliable:
        reasons = " ".join(map(str, outcome.evidence.diagnostics))
        warnings.warn(f"{subject} is not reliable. {reasons}", ReliabilityWarning, stacklevel=3)
    if outcome.pressed:
        warnings.warn(
            f"{subject} depends on where the posterior is cut off: it presses on {' and '.join(outcome.pressed)}. "
            "Widen that bound, unless the cut is meant.",
            BoundsWarning,
            stacklevel=3,
        )

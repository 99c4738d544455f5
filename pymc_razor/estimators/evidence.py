"""`evidence`: the marginal likelihood of a model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from pymc_razor.arguments import Seed, as_generator, as_model, as_names, as_positive
from pymc_razor.compat import Array, ArvizData, arviz_groups
from pymc_razor.diagnostics import failed
from pymc_razor.errors import DataMismatchError, RazorError, ReliabilityWarning, quoted
from pymc_razor.estimators.progress import progress
from pymc_razor.estimators.series import refuse_unexpandable, series
from pymc_razor.estimators.undefined import judge_undefined
from pymc_razor.graph.density import Density, density_of
from pymc_razor.graph.draws import divergent_share, observed_group, points_of, posterior_group
from pymc_razor.graph.reading import fingerprint
from pymc_razor.numerics.integrate import Integrator
from pymc_razor.numerics.normalise import LARGEST_ERROR
from pymc_razor.numerics.smc import NoMass
from pymc_razor.numerics.target import Effort, Integral
from pymc_razor.results import Evidence, stored_form

METHODS = ("auto", "smc", "bridge", "series")
BUDGET = 50_000_000
# Ten in the 4000 draws that pm.sample makes by default.
DIVERGENT_SHARE = 0.0025
DRAWS_RETURNED = 4096


@dataclass(frozen=True)
class Job:
    """A call of `evidence` whose arguments and model have passed every quick check."""

    model: pm.Model
    density: Density
    method: str
    precision: float
    budget: float
    hints: Array
    groups: Mapping[str, xr.Dataset]
    """The user's ArviZ data."""
    draws: Array | None
    rng: np.random.Generator
    progressbar: bool

    @property
    def fingerprint(self) -> str:
        return fingerprint(seen.data for seen in self.density.reading.observed)


def _impossible(density: Density) -> RazorError:
    return RazorError(
        "No point was found at which the model's density is positive. At the initial point "
        f"{density.reading.explain_impossible({}) or 'it is positive, but not around it'}. Check that the data "
        "are finite and possible under the model, or name a point that is in `starts`."
    )


def _hints(density: Density, starts: object, rng: np.random.Generator) -> Array:
    coordinates = density.sampling.coordinates
    if starts is None or coordinates.dim == 0:
        return coordinates.initial[None]
    points = [starts] if isinstance(starts, Mapping) else starts
    if not isinstance(points, Sequence) or not all(isinstance(point, Mapping) for point in points):
        raise TypeError("`starts` must be a list of points, each a dict from variable names to values.")
    rows = [coordinates.initial[None]]
    for point in points:
        as_names("starts", point, density.names, "a free variable")
        values = {v.name: v.initial[None] for v in coordinates.variables}
        for name, value in point.items():
            try:
                values[name] = np.broadcast_to(np.asarray(value, float), values[name].shape)
            except (TypeError, ValueError) as error:
                raise RazorError(f"`starts` needs numbers of shape {values[name].shape[1:]} for {name!r}.") from error
        x = coordinates.unconstrained(values, rng)
        if outside := [name for name in point if not np.isfinite(x[:, coordinates.axes[name]]).all()]:
            raise RazorError(f"`starts` puts {quoted(outside)} outside its support. Move it inside.")
        rows.append(np.where(np.isfinite(x), x, coordinates.initial))
    return np.vstack(rows)


def prepare(
    model: pm.Model | None = None,
    idata: ArvizData = None,
    *,
    method: str = "auto",
    precision: float = 0.05,
    budget: float = BUDGET,
    starts: Sequence[Mapping[str, Any]] | None = None,
    prior_potentials: Sequence[str] = (),
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Job:
    """Everything that can refuse a call of `evidence`, before any long work."""
    model = as_model(model)
    if method not in METHODS:
        raise RazorError(f"`method` must be one of {quoted(METHODS)}, not {method!r}.")
    precision, budget = as_positive("precision", precision), max(as_positive("budget", budget), 1)
    groups = {} if idata is None else arviz_groups(idata)
    if groups is None:
        raise TypeError(f"`idata` must be ArviZ data, as pm.sample returns, not {type(idata).__name__}.")
    rng = as_generator(random_seed)
    potentials = [potential.name for potential in model.potentials]
    density = density_of(model, as_names("prior_potentials", prior_potentials, potentials, "a Potential"))
    if method == "series":
        refuse_unexpandable(density)
    own = density.own
    if own.coordinates.dim == 0:
        if not own.joint.value(np.empty((1, 0)))[0] > -np.inf:
            raise _impossible(density)
    elif starts is None and np.isnan(own.joint.value(np.vstack([own.coordinates.initial, own.wide.sample(64, rng)]))).all():
        raise _impossible(density)
    view, hints, draws = density.sampling, _hints(density, starts, rng), None
    if idata is not None and method in ("auto", "bridge") and view.coordinates.dim:
        draws = points_of(model, view.coordinates, groups, rng)
        some = draws[:, :: max(1, draws.shape[1] // 50)].reshape(-1, view.coordinates.dim)
        if not np.isfinite(view.joint.value(some)).all():
            raise DataMismatchError(
                f"Some draws of {quoted(density.names)} are impossible under this model. Sample this model, or "
                "call evidence without `idata`."
            )
    return Job(model, density, method, precision, budget, hints, groups, draws, rng, bool(progressbar))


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
    return (result.flagged(failed("divergences", share, DIVERGENT_SHARE)) if share > DIVERGENT_SHARE else result), {}


def _groups(job: Job, draws: Array | None) -> Mapping[str, xr.Dataset]:
    if job.draws is not None:
        return job.groups
    groups = {"observed_data": observed_group(job.model, job.density.reading)} if job.density.reading.observed else {}
    if draws is None:
        return groups
    thinned = draws[:, :: max(1, draws[..., 0].size // DRAWS_RETURNED)]
    return {"posterior": posterior_group(job.model, job.density.sampling.coordinates, thinned, job.rng), **groups}


def run(job: Job, label: str = "evidence") -> Evidence:
    """Carry out a job. The caller warns if the result is unreliable."""
    density = job.density
    # Small matrix products are slower on several threads, and their rounding depends on the number.
    with threadpool_limits(1, "blas"), progress(label, job.progressbar) as report, np.errstate(all="ignore"):
        log_mass, mass_error = density.log_prior_mass, density.error
        if job.precision / 2 < mass_error < np.inf:
            log_mass, mass_error = density.measure_prior(job.precision / 2)
        effort = Effort(job.budget, report)
        try:
            result, terms = _integrate(job, np.sqrt(job.precision**2 - min(mass_error, job.precision * 0.8) ** 2), effort)
        except NoMass:
            raise _impossible(density) from None
        diagnostics = result.diagnostics + tuple(judge_undefined(density.sampling, effort.nan_points, result.draws))
        groups = _groups(job, result.draws)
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
    return replace(found, idata=stored_form(found, groups))


def warn_if_unreliable(result: Evidence, subject: str) -> None:
    if not result.reliable:
        reasons = " ".join(map(str, result.diagnostics))
        warnings.warn(f"{subject} is not reliable. {reasons}", ReliabilityWarning, stacklevel=3)


def evidence(
    model: pm.Model | None = None,
    idata: ArvizData = None,
    *,
    method: Literal["auto", "smc", "bridge", "series"] = "auto",
    precision: float = 0.05,
    budget: float = BUDGET,
    starts: Sequence[Mapping[str, Any]] | None = None,
    prior_potentials: Sequence[str] = (),
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Evidence:
    """Estimate a model's marginal likelihood, under fully normalised priors.

    Parameters
    ----------
    model
        A model with proper priors, or one from `jeffreys` with a finite volume. By default, the
        model in context.
    idata
        Posterior draws of this model, for ``"bridge"`` and ``"auto"``. The other methods do not
        read them.
    method
        ``"smc"`` is tempered sequential Monte Carlo, ``"bridge"`` is warp-III bridge sampling, and
        ``"series"`` is the asymptotic expansion. ``"auto"`` bridges from `idata` if there is one.
        Otherwise it searches for modes, bridges if there is one smooth peak, and else uses SMC.
    precision
        The standard error to reach. The series is flagged if its error is larger.
    budget
        The most evaluations of the density to spend. A run that reaches it is flagged.
    starts
        Points where you suspect a mode, as dicts from names to values on the natural scale.
    prior_potentials
        The Potentials that are part of the prior, which is then renormalised. All others count as
        likelihood.
    random_seed
        The same seed gives the same result.
    progressbar
        Whether to show progress once a run has taken a second.

    Returns
    -------
    Evidence
        Right within its error, or else marked unreliable, with a `ReliabilityWarning`.

    Raises
    ------
    ImproperPriorError
        If a prior has infinite mass.
    DataMismatchError
        If `idata` or a Jeffreys prior was made from other data.
    UnsupportedModelError
        If a part of the model rules out a right answer.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> result = evidence(coin, random_seed=1)
    >>> round(result.log_evidence, 1)  # ln(1 / 21)
    -3.0
    """
    job = prepare(
        model,
        idata,
        method=method,
        precision=precision,
        budget=budget,
        starts=starts,
        prior_potentials=prior_potentials,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    result = run(job)
    warn_if_unreliable(result, "The evidence")
    return result

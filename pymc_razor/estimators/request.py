"""Checking a call of `evidence` and compiling its model, before any long work."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_razor.arguments import Seed, as_executor, as_folder, as_generator, as_names, as_positive, seed_in_words
from pymc_razor.array_types import Array, ArvizData
from pymc_razor.comparability import SharedScale
from pymc_razor.compat import arviz_groups
from pymc_razor.compiler.interpreter import UNDEFINED, Interpreter
from pymc_razor.errors import DataMismatchError, PriorWarning, RazorError, first_line, quoted, warn
from pymc_razor.estimators.fractional import as_fraction, settle_fraction
from pymc_razor.estimators.integrate import as_rows, reduced_form
from pymc_razor.estimators.methods import BUDGET, METHODS, Options
from pymc_razor.estimators.series import refuse_unexpandable
from pymc_razor.execution.quiet import quietly
from pymc_razor.execution.workers import sendable
from pymc_razor.model.audits.density import interpreted
from pymc_razor.model.data.bambi import Convention, unwrap_model
from pymc_razor.model.data.draws import divergent_share, draws_of
from pymc_razor.model.data.fingerprint import fingerprint
from pymc_razor.model.posterior.building import default_prior_potentials, posterior_of
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.posterior.sharing import shared_by_default
from pymc_razor.model.reading.constraints import constraints_of


@dataclass(frozen=True)
class EvidenceRequest:
    """A call of `evidence` whose arguments and model have passed every quick check."""

    model: pm.Model
    convention: Convention
    """How the model's draws are laid out for the user, which differs if it came from Bambi."""
    prior_potentials: Sequence[str]
    shared: Sequence[str]
    groups: Mapping[str, xr.Dataset]
    """The user's ArviZ data."""
    options: Options
    fraction: float | None = None

    @cached_property
    def posterior(self) -> Posterior:
        return posterior_of(self.model, self.prior_potentials, self.shared, self.fraction is not None)

    @property
    def fingerprint(self) -> str:
        return fingerprint(seen.data for seen in self.posterior.model_graph.observed)

    @property
    def scale(self) -> SharedScale:
        return self.posterior.shared.scale if self.posterior.shared else SharedScale()

    def with_fraction(self, fraction: float) -> "EvidenceRequest":
        request = replace(self, fraction=fraction)
        vars(request)["posterior"] = self.posterior
        return request

    def with_options(self, **changes: Any) -> "EvidenceRequest":
        """The same request with some fields of its `Options` changed."""
        request = replace(self, options=replace(self.options, **changes))
        vars(request)["posterior"] = self.posterior
        return request

    def __getstate__(self) -> dict[str, Any]:
        """Compiled densities do not travel, so another process builds its own."""
        return {name: value for name, value in vars(self).items() if name != "posterior"}


def refuse_undefined(posterior: Posterior) -> None:
    """A density that is NaN or has invalid parameters wherever it is tried is a mistake, not a refutation."""
    compiled = posterior.own
    points = compiled.coordinates.initial[None]
    if compiled.coordinates.dim:
        # With its own seed, so that the result's does not depend on whether this is needed.
        points = np.vstack([points, compiled.search_density.sample(31, np.random.default_rng(0))])
    if np.isfinite(compiled.joint.value(points)).any():
        return
    if np.isnan(interpreted(compiled.coordinates, compiled.written, points, Interpreter(invalid=np.nan))).all():
        raise RazorError(
            "The model's density is undefined, or its parameters are invalid, at every point that was tried. At "
            f"the initial point {posterior.model_graph.explain_impossible({})}. Check that the data are finite and "
            "that the parameters are in range, or name a point where they are in `starts`."
        )


def _starts(posterior: Posterior, starts: object) -> dict[str, Array]:
    """The user's points as an array for each variable, with its initial value where they give none."""
    coordinates = posterior.own.coordinates
    points = [starts] if isinstance(starts, Mapping) else starts
    if not isinstance(points, Sequence) or not all(isinstance(point, Mapping) for point in points):
        raise TypeError("`starts` must be a list of points, each a dict from variable names to values.")
    values = {v.name: np.repeat(v.initial[None].astype(float), len(points), axis=0) for v in coordinates.variables}
    for row, point in enumerate(points):
        for name in as_names("starts", point, posterior.names, "a free variable"):
            try:
                values[name][row] = np.broadcast_to(np.asarray(point[name], float), values[name].shape[1:])
            except (TypeError, ValueError) as error:
                raise RazorError(f"`starts` needs numbers of shape {values[name].shape[1:]} for {name!r}.") from error
        x = coordinates.unconstrained({name: array[[row]] for name, array in values.items()}, np.random.default_rng(0))
        if outside := [name for name in point if not np.isfinite(x[:, coordinates.axes[name]]).all()]:
            raise RazorError(f"`starts` puts {quoted(outside)} outside its support. Move it inside.")
    return values if points else {}


def _draws(model: pm.Model, posterior: Posterior, groups: Mapping[str, xr.Dataset]) -> dict[str, Array]:
    """The user's draws of each variable, once they are seen to be this model's."""
    own = posterior.own
    draws = draws_of(model, own.coordinates, groups)
    some = as_rows({name: array[:, :: max(1, array.shape[1] // 50)] for name, array in draws.items()})
    x = own.coordinates.unconstrained(some, np.random.default_rng(0))
    if not np.isfinite(own.sketch.value(x)).all() and not np.isfinite(own.joint.value(x)).all():
        raise DataMismatchError(
            f"Some draws of {quoted(posterior.names)} are impossible under this model. Sample this model, or "
            "call evidence without `idata`."
        )
    return draws


@quietly()
def prepare(
    model: Any = None,
    idata: ArvizData = None,
    *,
    method: str = "auto",
    precision: float = 0.05,
    budget: float = BUDGET,
    starts: Sequence[Mapping[str, Any]] | None = None,
    prior_potentials: Sequence[str] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int = 1,
    executor: Executor | None = None,
    search: float = 1,
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    shared: Sequence[str] = (),
    fraction: float | str | None = None,
) -> EvidenceRequest:
    """Everything that can refuse a call of `evidence`, before any long work, but for `with_settled_fraction`."""
    model, convention = unwrap_model(model)
    if method not in METHODS:
        raise RazorError(f"`method` must be one of {quoted(METHODS)}, not {method!r}.")
    precision, budget = as_positive("precision", precision), max(as_positive("budget", budget), 1)
    groups = {} if idata is None else arviz_groups(idata)
    if groups is None:
        raise TypeError(f"`idata` must be ArviZ data, as pm.sample returns, not {type(idata).__name__}.")
    if as_positive("cores", cores) != int(cores):
        raise RazorError(f"`cores` must be a whole number, not {cores}.")
    options = Options(
        precision,
        as_generator(random_seed),
        method,
        budget,
        progressbar=bool(progressbar),
        cores=int(cores),
        executor=None if executor is None else as_executor(executor),
        search=as_positive("search", search),
        time_limit=np.inf if time_limit is None else as_positive("time_limit", time_limit),
        checkpoint=None if checkpoint is None else as_folder("checkpoint", checkpoint),
        seed=seed_in_words(random_seed),
    )
    potentials = [potential.name for potential in model.potentials]
    if prior_potentials is None:
        prior_potentials = default_prior_potentials(model)
        if fraction and model.observed_RVs and (soft := [n for n in potentials if n not in constraints_of(model)]):
            warn(
                f"The Potential {quoted(soft)} counts as likelihood, so `fraction` takes a power of it too. If it is "
                "a prior, name it in `prior_potentials`. If it is not, pass prior_potentials=[].",
                PriorWarning,
            )
    prior_potentials = as_names("prior_potentials", prior_potentials, potentials, "a Potential")
    shared = as_names("shared", shared, [rv.name for rv in model.free_RVs], "a free variable")
    # A fraction cancels every constant, so that nothing need be shared.
    is_fractional = as_fraction(fraction) is not None
    shared = [] if is_fractional else sorted({*shared, *shared_by_default(model)})
    if convention.defaults:
        warn(
            f"The priors of {quoted(convention.defaults)} are Bambi's defaults, which are wide and scaled to the "
            "observed data. A Bayes factor depends on that width, and on the reference levels. Give `priors` to "
            "bambi.Model, or use `effects`.",
            PriorWarning,
        )
    try:
        posterior = posterior_of(model, prior_potentials, shared, is_fractional)
        first = posterior.own.sketch.value(posterior.own.coordinates.initial[None])[0]
    except RazorError:
        raise
    except UNDEFINED as error:
        raise RazorError(
            f"The model's density cannot be evaluated at its initial point ({first_line(error)}). Check the "
            "shapes and indices in it, for example with model.debug()."
        ) from error
    own = posterior.own
    if starts is None and (np.isnan(first) or (first == -np.inf and not own.coordinates.dim)):
        refuse_undefined(posterior)
    if executor or (cores > 1 and own.sketch.program.unbatched):
        sendable(model)
    if starts is not None and own.coordinates.dim:
        options = replace(options, starts=_starts(posterior, starts))
    if idata is not None and method in ("auto", "bridge") and own.coordinates.dim:
        sampled = {**groups, "posterior": convention.as_sampled(groups.get("posterior", xr.Dataset()))}
        options = replace(options, draws=_draws(model, posterior, sampled), divergent_share=divergent_share(groups))
    reduced = reduced_form(posterior, options)
    reduced.refuse_large()
    if method == "series":
        refuse_unexpandable(reduced)
    request = EvidenceRequest(model, convention, prior_potentials, shared, groups, options)
    vars(request)["posterior"] = posterior
    return request


def with_settled_fraction(
    requests: Mapping[Any, EvidenceRequest], fraction: float | str | None
) -> dict[Any, EvidenceRequest]:
    """Prepared requests with the one fraction that suits them all. A lone model has None for its name."""
    if (fraction := as_fraction(fraction)) is None or not requests:
        return dict(requests)
    posteriors = {"the model" if name is None else f"the model {name!r}": r.posterior for name, r in requests.items()}
    fraction = settle_fraction(posteriors, fraction)
    return {name: request.with_fraction(fraction) for name, request in requests.items()}

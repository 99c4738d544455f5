"""Checking a call of `evidence` and compiling its model, before any long work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_razor.arguments import Seed, as_generator, as_names, as_positive
from pymc_razor.array_types import Array, ArvizData
from pymc_razor.compat import arviz_groups
from pymc_razor.compiler.interpreter import UNDEFINED, Interpreter
from pymc_razor.errors import DataMismatchError, RazorError, first_line, quoted
from pymc_razor.estimators.series import refuse_unexpandable
from pymc_razor.model.audits.density import interpreted
from pymc_razor.model.data.bambi import Convention, unwrap_model
from pymc_razor.model.data.draws import points_of
from pymc_razor.model.data.fingerprint import fingerprint
from pymc_razor.model.posterior.posterior import Posterior, default_prior_potentials, posterior_of
from pymc_razor.numerics.core.quiet import quietly

METHODS = ("auto", "smc", "bridge", "series")
BUDGET = 50_000_000


@dataclass(frozen=True)
class EvidenceRequest:
    """A call of `evidence` whose arguments and model have passed every quick check."""

    model: pm.Model
    convention: Convention
    prior_potentials: Sequence[str]
    shared: Sequence[str]
    method: str
    precision: float
    budget: float
    starts: Array | None
    groups: Mapping[str, xr.Dataset]
    """The user's ArviZ data."""
    draws: Array | None
    rng: np.random.Generator
    progressbar: bool
    cores: int

    @cached_property
    def density(self) -> Posterior:
        return posterior_of(self.model, self.prior_potentials, self.shared)

    @property
    def hints(self) -> Array:
        """The initial point and the user's starts, as rows."""
        initial = self.density.sampling.coordinates.initial[None]
        return initial if self.starts is None else np.vstack([initial, self.starts])

    @property
    def fingerprint(self) -> str:
        return fingerprint(seen.data for seen in self.density.model_graph.observed)


def refuse_undefined(density: Posterior) -> None:
    """A density that is NaN or has invalid parameters wherever it is tried is a mistake, not a refutation."""
    view = density.own
    points = view.coordinates.initial[None]
    if view.coordinates.dim:
        # With its own seed, so that the result's does not depend on whether this is needed.
        points = np.vstack([points, view.search_density.sample(31, np.random.default_rng(0))])
    if np.isfinite(view.joint.value(points)).any():
        return
    if np.isnan(interpreted(view.coordinates, view.written, points, Interpreter(invalid=np.nan))).all():
        raise RazorError(
            "The model's density is undefined, or its parameters are invalid, at every point that was tried. At "
            f"the initial point {density.model_graph.explain_impossible({})}. Check that the data are finite and "
            "that the parameters are in range, or name a point where they are in `starts`."
        )


def _starts(density: Posterior, starts: object, rng: np.random.Generator) -> Array:
    coordinates = density.sampling.coordinates
    points = [starts] if isinstance(starts, Mapping) else starts
    if not isinstance(points, Sequence) or not all(isinstance(point, Mapping) for point in points):
        raise TypeError("`starts` must be a list of points, each a dict from variable names to values.")
    rows = [np.empty((0, coordinates.dim))]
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
    shared: Sequence[str] = (),
) -> EvidenceRequest:
    """Everything that can refuse a call of `evidence`, before any long work."""
    model, convention = unwrap_model(model)
    if method not in METHODS:
        raise RazorError(f"`method` must be one of {quoted(METHODS)}, not {method!r}.")
    precision, budget = as_positive("precision", precision), max(as_positive("budget", budget), 1)
    groups = {} if idata is None else arviz_groups(idata)
    if groups is None:
        raise TypeError(f"`idata` must be ArviZ data, as pm.sample returns, not {type(idata).__name__}.")
    if as_positive("cores", cores) != int(cores):
        raise RazorError(f"`cores` must be a whole number, not {cores}.")
    rng = as_generator(random_seed)
    potentials = [potential.name for potential in model.potentials]
    prior_potentials = default_prior_potentials(model) if prior_potentials is None else prior_potentials
    prior_potentials = as_names("prior_potentials", prior_potentials, potentials, "a Potential")
    shared = as_names("shared", shared, [rv.name for rv in model.free_RVs], "a free variable")
    try:
        density = posterior_of(model, prior_potentials, shared)
        first = density.own.sketch.value(density.own.coordinates.initial[None])[0]
    except RazorError:
        raise
    except UNDEFINED as error:
        raise RazorError(
            f"The model's density cannot be evaluated at its initial point ({first_line(error)}). Check the "
            "shapes and indices in it, for example with model.debug()."
        ) from error
    if method == "series":
        refuse_unexpandable(density)
    own = density.own
    if starts is None and (np.isnan(first) or (first == -np.inf and not own.coordinates.dim)):
        refuse_undefined(density)
    rows, draws = _starts(density, starts, rng) if starts is not None and own.coordinates.dim else None, None
    if idata is not None and method in ("auto", "bridge") and own.coordinates.dim:
        view, posterior = density.sampling, convention.as_sampled(groups.get("posterior", xr.Dataset()))
        draws = points_of(model, view.coordinates, {**groups, "posterior": posterior}, rng)
        some = draws[:, :: max(1, draws.shape[1] // 50)].reshape(-1, view.coordinates.dim)
        if not np.isfinite(view.joint.value(some)).all():
            raise DataMismatchError(
                f"Some draws of {quoted(density.names)} are impossible under this model. Sample this model, or "
                "call evidence without `idata`."
            )
    request = EvidenceRequest(
        model,
        convention,
        prior_potentials,
        shared,
        method,
        precision,
        budget,
        rows,
        groups,
        draws,
        rng,
        bool(progressbar),
        int(cores),
    )
    vars(request)["density"] = density
    return request

"""Between ArviZ's labelled draws and points in unconstrained coordinates."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_razor.compat import Array
from pymc_razor.errors import DataMismatchError, RazorError
from pymc_razor.graph.batched.program import Program, evaluate
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.fingerprint import fingerprint
from pymc_razor.graph.forward import Sampler
from pymc_razor.graph.reading import Free, Reading
from pymc_razor.graph.surgery import data_in, depends, stabilised, total

_log = logging.getLogger("pymc_razor")

# Numbers in the draws of one derived variable: 160 MB.
LARGEST_DERIVED = 2 * 10**7
FEWEST_DRAWS_PER_CHAIN = 10
DRAWS_CHECKED = 200
# Samplers in single precision store the log density to about this share.
LOG_DENSITY_ROUNDING = 1e-5


def _dims(model: pm.Model, name: str, shape: tuple[int, ...]) -> list[str]:
    """PyMC lets a Deterministic name a dim of another length, as Bambi's often do. Such an axis goes unlabelled."""
    given = model.named_vars_to_dims.get(name, [None] * len(shape))
    return [
        dim if dim and evaluate([model.dim_lengths[dim]])[0] == size else f"{name}_dim_{i}"
        for i, (dim, size) in enumerate(zip(given, shape, strict=True))
    ]


def _labelled(model: pm.Model, values: Mapping[str, Array], leading: tuple[str, ...]) -> xr.Dataset:
    dataset = xr.Dataset({n: ([*leading, *_dims(model, n, v.shape[len(leading) :])], v) for n, v in values.items()})
    labels = {dim: model.coords.get(str(dim)) for dim in dataset.dims}
    dataset = dataset.assign_coords(
        {dim: np.arange(dataset.sizes[dim]) if given is None else (dim, _index(given)) for dim, given in labels.items()}
    )
    # ArviZ data and netCDF read a slash as part of a path.
    return dataset.rename(
        {name: str(name).replace("/", "\N{DIVISION SLASH}") for name in dataset.variables if "/" in str(name)}
    )


def _index(labels: Iterable[object]) -> Array:
    """Numbers and dates as they are, and anything else as text, which netCDF can store."""
    array = pd.Index(list(labels), tupleize_cols=False).to_numpy()
    return np.array([str(label) for label in array]) if array.dtype == object else array


def observed_group(model: pm.Model, reading: Reading) -> xr.Dataset:
    return _labelled(model, {seen.name: seen.data for seen in reading.observed}, ())


def posterior_group(model: pm.Model, coordinates: Coordinates, x: Array, rng: np.random.Generator) -> xr.Dataset:
    """Draws of shape (chain, draw, dim) with their names, dims, coords and Deterministics."""
    reading, size = coordinates.reading, x.shape[0] * x.shape[1]
    values = coordinates.natural(x.reshape(size, -1))
    imputer = Sampler(reading, reading.missing)
    imputed = imputer(size, rng, values)
    values = imputed if imputer.is_complete else values
    examples = {reading.free[name].symbol: reading.free[name].initial for name in values}
    absent = {free.symbol for free in reading.free.values()} - set(examples)
    derived = {}
    for name, graph in zip(reading.deterministics, reading.close(list(reading.deterministics.values())), strict=True):
        if not depends(graph, absent) and evaluate([graph], examples)[0].size * size <= LARGEST_DERIVED:
            derived[name] = graph
        else:
            _log.info("%r is left out of the draws. pm.compute_deterministics can add it.", name)
    if derived:
        values |= dict(zip(derived, Program(examples, list(derived.values()))(*values.values()), strict=True))
    shaped = {name: array.reshape(*x.shape[:2], *array.shape[1:]) for name, array in values.items()}
    return _labelled(model, shaped, ("chain", "draw"))


def _aligned(model: pm.Model, variable: Free, posterior: xr.Dataset) -> Array:
    """A variable's draws with the model's order of dims and labels."""
    name = variable.name
    if name not in posterior:
        raise DataMismatchError(
            f"The draws lack the free variable {name!r}. Sample this model without leaving it out of "
            "`var_names`, or call evidence without `idata`."
        )
    draws = posterior[name].transpose("chain", "draw", ...)
    dims = _dims(model, name, variable.initial.shape)
    if set(dims) == set(draws.dims[2:]):
        draws = draws.transpose("chain", "draw", *dims)
    if draws.shape[2:] != variable.initial.shape:
        raise DataMismatchError(
            f"The draws of {name!r} have shape {draws.shape[2:]}, but the model's variable has shape "
            f"{variable.initial.shape}. Sample this model, or call evidence without `idata`."
        )
    for dim in set(dims) & set(draws.coords):
        stored, wanted = draws[dim].values.tolist(), _index(model.coords.get(dim) or ()).tolist()
        if len(set(stored)) == len(wanted) and set(stored) == set(wanted):
            draws = draws.isel({dim: [stored.index(label) for label in wanted]})
    return draws.values.reshape(-1, *variable.initial.shape)


def _refuse_other_data(model: pm.Model, reading: Reading, groups: Mapping[str, xr.Dataset]) -> None:
    current = {seen.name: seen.data for seen in reading.observed}
    current |= {v.name: v.get_value() for v in data_in(model.basic_RVs + model.potentials)}
    for group in (groups[name] for name in ("observed_data", "constant_data") if name in groups):
        for name in set(group) & set(current):
            if fingerprint([group[name].values]) != fingerprint([current[str(name)]]):
                raise DataMismatchError(
                    f"The draws were made with other values of {name!r} than the model now has. Sample again, "
                    "or set the data back with pm.set_data."
                )


def _refuse_other_density(model: pm.Model, reading: Reading, values: Mapping[str, Array], stored: Array) -> None:
    """The sampler's record of its log density must follow this model's, up to a constant."""
    transforms = {rv.name: model.rvs_to_transforms[rv] for rv in model.free_RVs}
    own = Coordinates(reading, list(reading.free), transforms)
    rows = np.linspace(0, len(stored) - 1, DRAWS_CHECKED).astype(int)
    x = own.unconstrained({name: array[rows] for name, array in values.items()}, np.random.default_rng(0))
    x[:, own.rough] = np.floor(x[:, own.rough])
    graphs = stabilised([total(own.express(list(reading.terms.values()))), total(list(own.log_jacobians.values()))])
    density, jacobian = Program(own.examples, graphs)(*own.split(x))
    # Some samplers store the potential energy, which is the negative, and some leave out the Jacobian.
    gaps = [sign * stored[rows] - density - extra for sign in (1, -1) for extra in (jacobian, 0)]
    misfit = np.nanmin([np.quantile(np.abs(gap - np.median(gap)), 0.9) for gap in gaps] + [np.inf])
    if misfit > 1e-3 + LOG_DENSITY_ROUNDING * np.abs(stored[rows]).max():
        raise DataMismatchError(
            f"The draws of {list(values)} come from another model, or from other data: the log density stored "
            f"with them differs from this model's by {misfit:.2g}. Sample this model, or call evidence without `idata`."
        )


def points_of(
    model: pm.Model, coordinates: Coordinates, groups: Mapping[str, xr.Dataset], rng: np.random.Generator
) -> Array:
    """A user's draws as chains of shape (chain, draw, dim), once they are seen to be this model's."""
    posterior, reading = groups.get("posterior", xr.Dataset()), coordinates.reading
    if not {"chain", "draw"} <= set(posterior.dims):
        raise RazorError("`idata` has no `posterior` group with chains of draws. Pass what pm.sample returned.")
    shape = (posterior.sizes["chain"], posterior.sizes["draw"])
    needed = [v for v in reading.free.values() if v.name in coordinates.inputs or v.name in posterior]
    values = {v.name: _aligned(model, v, posterior) for v in needed}
    if shape[1] < FEWEST_DRAWS_PER_CHAIN:
        raise RazorError(f"`idata` has {shape[1]} draws per chain, too few for a bridge. Sample 1000 or so.")
    _refuse_other_data(model, reading, groups)
    x = coordinates.unconstrained(values, rng)
    if outside := [name for name, axes in coordinates.axes.items() if not np.isfinite(x[:, axes]).all()]:
        raise DataMismatchError(
            f"Some draws of {outside[0]!r} are NaN, or not inside its support in this model. Sample this model, or "
            "call evidence without `idata`."
        )
    statistics = groups.get("sample_stats", xr.Dataset())
    stored = next((statistics[name] for name in ("lp", "logp") if name in statistics), None)
    if stored is not None and len(values) == len(reading.free):
        stored = stored.transpose("chain", "draw", ...)
        # With several step methods the record is made part of the way through a draw.
        if stored.shape == shape and "accepted" not in statistics:
            _refuse_other_density(model, reading, values, stored.values.ravel())
    return x.reshape(*shape, -1)


def divergent_share(groups: Mapping[str, xr.Dataset]) -> float:
    statistics = groups.get("sample_stats", xr.Dataset())
    return float(statistics["diverging"].mean()) if "diverging" in statistics else 0.0

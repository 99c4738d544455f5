"""Between ArviZ's labelled draws and points in unconstrained coordinates."""

import itertools
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.random.type import RandomType

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import data_in, depends, stabilise, total
from pymc_razor.errors import DataMismatchError, RazorError
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.prior_draws import PriorSampler
from pymc_razor.model.data.fingerprint import checksum, fingerprint
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.netcdf import plain_labels, plain_name

_log = logging.getLogger("pymc_razor")

# Numbers in all the draws that are returned: 160 MB.
MOST_NUMBERS = 2 * 10**7
LEFT_OUT = "left_out"
"""The attribute of a posterior group that names what the model has and the draws lack, one to a line."""
# What PyMC's samplers other than NUTS record.
OTHER_STEPS = ("accepted", "nstep_in", "p_jump")
FEWEST_STEADY_DRAWS = 20
MOST_ORDERS = 64
FEWEST_DRAWS_PER_CHAIN = 10
DRAWS_CHECKED = 200
# Samplers in single precision store the log density to about this share.
LOG_DENSITY_ROUNDING = 1e-5


def _dims(model: pm.Model, name: str, shape: tuple[int, ...]) -> list[str]:
    """PyMC lets a Deterministic name any dims, as Bambi's often do. An axis that does not fit goes unlabelled."""
    given = list(model.named_vars_to_dims.get(name, ()))
    given = given if len(given) == len(shape) else [None] * len(shape)
    return [
        dim if dim and dim not in given[:i] and evaluate([model.dim_lengths[dim]])[0] == size else f"{name}_dim_{i}"
        for i, (dim, size) in enumerate(zip(given, shape, strict=True))
    ]


def _dataset(model: pm.Model, values: Mapping[str, Array], leading: dict[str, int]) -> xr.Dataset:
    dims = {name: [*leading, *_dims(model, name, array.shape[len(leading) :])] for name, array in values.items()}
    sizes = leading | {
        dim: size for name, array in values.items() for dim, size in zip(dims[name], array.shape, strict=True)
    }
    labels = {dim: (dim not in leading and model.coords.get(dim)) or range(size) for dim, size in sizes.items()}
    dataset = xr.Dataset(
        {name + "_" * (name in sizes): (dims[name], array) for name, array in values.items()},
        {dim: (dim, plain_labels(given)) for dim, given in labels.items()},
    )
    renamed = {name: plain_name(name) for name in dataset.variables if name != plain_name(name)}
    return dataset.rename(renamed) if renamed else dataset


def observed_group(model: pm.Model, model_graph: ModelGraph) -> xr.Dataset:
    """The model's observations as ArviZ's `observed_data` group."""
    return _dataset(model, {seen.name: seen.data for seen in model_graph.observed}, {})


class _LeftOut(Exception):
    """A variable cannot be included in the draws. The message says why."""


def _bind_deterministic(
    model_graph: ModelGraph, variable: Tensor, known: Collection[str], room: int
) -> tuple[int, Tensor]:
    """A Deterministic's size at the initial point, and its graph."""
    if type(variable.type) is not TensorType:
        raise _LeftOut("it is not an ordinary tensor")
    if np.prod([length or 1 for length in variable.type.shape], dtype=float) > room:
        raise _LeftOut(f"they may hold {MOST_NUMBERS:,} numbers in all")
    if any(isinstance(v.type, RandomType) for v in ancestors([variable], blockers=model_graph.rvs)):
        raise _LeftOut("it has noise of its own")
    (graph,) = model_graph.bind([variable])
    if depends(graph, {free.symbol for name, free in model_graph.free.items() if name not in known}):
        raise _LeftOut("it needs imputed values that are left out")
    return evaluate([graph], model_graph.examples)[0].size, graph


def _deterministic_draws(
    model_graph: ModelGraph, values: Mapping[str, Array], size: int, room: int
) -> dict[str, Array | str]:
    """The draws of each Deterministic, or why there are none. `room` is for the numbers of one draw."""
    examples = {model_graph.free[name].symbol: model_graph.free[name].initial for name in values}
    results: dict[str, Array | str] = {}
    graphs = {}

    @contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except _LeftOut as reason:
            results[name] = str(reason)
        except Exception as error:
            # It may hold any Op and have another shape at each draw, and must not cost the evidence.
            results[name] = f"it cannot be computed as one array ({type(error).__name__})"

    for name, variable in model_graph.deterministics.items():
        with attempt(name):
            graphs[name] = _bind_deterministic(model_graph, variable, values, room)
    for name, (numbers, graph) in sorted(graphs.items(), key=lambda item: item[1][0]):
        with attempt(name):
            if numbers > room:
                raise _LeftOut(f"they may hold {MOST_NUMBERS:,} numbers in all")
            (results[name],) = Program(examples, [graph])(*values.values(), size=size)
            room -= numbers
    return {name: results[name] for name in model_graph.deterministics}


def posterior_group(
    model: pm.Model,
    model_graph: ModelGraph,
    values: Mapping[str, Array],
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> xr.Dataset:
    """Draws with their names, dims, coords and Deterministics. `values` has a row for each of `shape` (chain, draw)."""
    size = shape[0] * shape[1]
    reason = f"they may hold {MOST_NUMBERS:,} numbers in all"
    if size * sum(free.initial.size for free in model_graph.free.values()) <= MOST_NUMBERS:
        imputer, reason = PriorSampler(model_graph, model_graph.missing), "its distribution cannot be drawn from"
        imputed = imputer(size, rng, values)
        values = imputed if imputer.is_complete else values
    room = (MOST_NUMBERS - sum(array.size for array in values.values())) // size
    found = {name: values.get(name, reason) for name in model_graph.free} | _deterministic_draws(
        model_graph, values, size, room
    )
    left_out = [name for name, draws in found.items() if isinstance(draws, str)]
    for name in left_out:
        _log.warning("%r is left out of the draws, because %s. The evidence does not need it.", name, found[name])
    shaped = {n: v.reshape(*shape, *v.shape[1:]) for n, v in found.items() if not isinstance(v, str)}
    posterior = _dataset(model, shaped, {"chain": shape[0], "draw": shape[1]})
    return posterior.assign_attrs({LEFT_OUT: "\n".join(left_out)} if left_out else {})


def _align(model: pm.Model, variable: Free, posterior: xr.Dataset) -> Array:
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
        stored, wanted = (list(plain_labels(labels)) for labels in (draws[dim].values, model.coords.get(dim) or ()))
        if len(set(stored)) == len(wanted) and set(stored) == set(wanted):
            draws = draws.isel({dim: [stored.index(label) for label in wanted]})
    return draws.values.reshape(-1, *variable.initial.shape)


def _refuse_other_data(model: pm.Model, model_graph: ModelGraph, groups: Mapping[str, xr.Dataset]) -> None:
    current = {seen.name: seen.data for seen in model_graph.observed}
    current |= {v.name: v.get_value() for v in data_in(model.basic_RVs + model.potentials)}
    for group in (groups[name] for name in ("observed_data", "constant_data") if name in groups):
        for name in set(group) & set(current):
            then, now = [group[name].values], [current[str(name)]]
            if fingerprint(then) != fingerprint(now) or not checksum(then).agrees(checksum(now)):
                raise DataMismatchError(
                    f"The draws were made with other values of {name!r} than the model now has. Sample again, "
                    "or set the data back with pm.set_data."
                )


def _steady_rows(model_graph: ModelGraph, values: Mapping[str, Array], draw: Array) -> Array:
    """The rows that follow on from the one before, and in which no discrete variable has moved."""
    steady = np.diff(draw) == 1
    for name in (name for name in values if model_graph.free[name].is_discrete):
        steady &= (values[name][1:] == values[name][:-1]).reshape(len(steady), -1).all(axis=1)
    return 1 + np.flatnonzero(steady)


def _refuse_other_density(model: pm.Model, own: Coordinates, values: Mapping[str, Array], record: xr.DataArray) -> None:
    """The sampler's record of its log density must follow this model's, up to a constant.

    With several step methods NUTS makes the record part of the way through a draw, before some variables move.
    """
    model_graph, stored, rows = own.model_graph, record.values.ravel(), np.arange(record.size)
    if any(free.is_discrete for free in model_graph.free.values()):
        rows = _steady_rows(model_graph, values, np.tile(record["draw"].values, record.sizes["chain"]))
    # PyMC 6 can leave the record at 0 when there are several step methods.
    if len(rows) < FEWEST_STEADY_DRAWS or not stored.any():
        return
    rows = rows[np.linspace(0, len(rows) - 1, DRAWS_CHECKED).astype(int)]
    transforms = {rv.name: model.rvs_to_transforms[rv] for rv in model.free_RVs}
    if own.transforms != transforms:
        own = Coordinates(model_graph, list(model_graph.free), transforms)
    graphs = [total(own.express(list(model_graph.terms.values()))), total(list(own.log_jacobians.values()))]
    allowed = 1e-3 + LOG_DENSITY_ROUNDING * np.abs(stored[rows]).max()

    def misfit(program: Program, late: Collection[str] = ()) -> float:
        x = own.unconstrained({name: a[rows - (name in late)] for name, a in values.items()}, np.random.default_rng(0))
        x[:, own.discrete_axes] = np.floor(x[:, own.discrete_axes])
        density, jacobian = program(*own.split(x))
        # Some samplers store the potential energy, which is the negative, and some leave out the Jacobian.
        gaps = np.array([sign * stored[rows] - density - extra for sign in (1, -1) for extra in (jacobian, 0)])
        return float(np.nanmin([*np.quantile(np.abs(gaps.T - np.median(gaps, axis=1)), 0.9, axis=0), np.inf]))

    if misfit(Program(own.examples, graphs)) <= allowed:
        return
    # The sampler's density was stabilised, which takes long and seldom matters.
    stable = Program(own.examples, stabilise(graphs))
    # A user's own Gibbs step leaves no record of itself.
    orders = (late for count in range(3) for late in itertools.combinations(values, count))
    if all(misfit(stable, late) > allowed for late in itertools.islice(orders, MOST_ORDERS)):
        raise DataMismatchError(
            f"The draws of {list(values)} come from another model, or from other data: the log density stored with "
            f"them differs from this model's by {misfit(stable):.2g}. Sample this model, or call evidence without "
            "`idata`."
        )


def draws_of(model: pm.Model, coordinates: Coordinates, groups: Mapping[str, xr.Dataset]) -> dict[str, Array]:
    """A user's draws of these coordinates' variables, with leading axes (chain, draw), if they are this model's."""
    posterior, model_graph = groups.get("posterior", xr.Dataset()), coordinates.model_graph
    if not {"chain", "draw"} <= set(posterior.dims):
        raise RazorError("`idata` has no `posterior` group with chains of draws. Pass what pm.sample returned.")
    shape = (posterior.sizes["chain"], posterior.sizes["draw"])
    needed = [v for v in model_graph.free.values() if v.name in coordinates.inputs or v.name in posterior]
    values = {v.name: _align(model, v, posterior) for v in needed}
    if shape[1] < FEWEST_DRAWS_PER_CHAIN:
        raise RazorError(f"`idata` has {shape[1]} draws per chain, too few for a bridge. Sample 1000 or so.")
    _refuse_other_data(model, model_graph, groups)
    x = coordinates.unconstrained(values, np.random.default_rng(0))
    if outside := [name for name, axes in coordinates.axes.items() if not np.isfinite(x[:, axes]).all()]:
        raise DataMismatchError(
            f"Some draws of {outside[0]!r} are NaN, or not inside its support in this model. Sample this model, or "
            "call evidence without `idata`."
        )
    statistics = groups.get("sample_stats", xr.Dataset())
    stored = next((statistics[name] for name in ("lp", "logp") if name in statistics), None)
    if stored is not None and len(values) == len(model_graph.free):
        stored = stored.transpose("chain", "draw", ...)
        if stored.shape == shape and not any(name in statistics for name in OTHER_STEPS):
            _refuse_other_density(model, coordinates, values, stored)
    return {name: values[name].reshape(*shape, *values[name].shape[1:]) for name in coordinates.inputs}


def divergent_share(groups: Mapping[str, xr.Dataset]) -> float:
    """The share of the draws that NUTS marked as divergent."""
    statistics = groups.get("sample_stats", xr.Dataset())
    return float(statistics["diverging"].mean()) if "diverging" in statistics else 0.0

"""`log_tilt`: the constraint that a hierarchy imposes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_razor.arguments import as_model, as_names
from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.errors import RazorError, ReliabilityWarning, UnsupportedModelError
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.audits.density import rounded_otherwise
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.constants import constant_of
from pymc_razor.model.posterior.masses import mass
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRV
from pymc_razor.model.swapping.staleness import refuse_infinite
from pymc_razor.numerics.curves.cubature import MOST_DIMENSIONS
from pymc_razor.numerics.curves.family import SampleSizeFamily
from pymc_razor.numerics.curves.landscape import Landscape
from pymc_razor.numerics.curves.lattice import lattice_integrals
from pymc_razor.numerics.curves.sweep import by_cubature
from pymc_razor.priors.maxent.distribution import MaxEntRV
from pymc_razor.priors.maxent.family import Family, as_rows, format_row
from pymc_razor.priors.maxent.marginal import Matched, MatchedRV
from pymc_razor.priors.maxent.matching import LARGEST_ERROR as LARGEST_MATCHED_ERROR

# The standard error to aim for where several hyperparameters need sampling, and the one to warn at.
PRECISION, LARGEST_ERROR = 5e-4, 5e-3
# With one hyperparameter, more digits cost little.
LINE_TOLERANCE = 1e-7
# Draws of the hyperparameters that show whether floating point can hold them, and the power of ten at which it ends.
CHECKED, LARGEST_EXPONENT = 9, 300


def _hyperparameters(model_graph: ModelGraph, multipliers: Tensor) -> list[str]:
    """The free variables that the multipliers depend on, and all that their priors depend on."""
    read = [name for name, free in model_graph.free.items() if depends(multipliers, {free.symbol})]
    ops = {name: free.rv.owner.op for name, free in model_graph.free.items()}
    swapped = {name: op.record for name, op in ops.items() if isinstance(op, JeffreysRV)}
    found = model_graph.with_parents(read, swapped)
    for name in found.intersection(swapped):
        refuse_infinite(swapped[name])
    return [name for name in model_graph.free if name in found]


def _tolerance(coordinates: Coordinates) -> float:
    return LINE_TOLERANCE if coordinates.dim == 1 else PRECISION


def _integral(compiled: CompiledPosterior) -> tuple[float, float]:
    """Of the hyperprior times the tilt, with its error. It has its own fixed seed, like any constant."""
    coordinates, rng, once = compiled.coordinates, np.random.default_rng(0), np.ones(1)
    hints = coordinates.initial[None]
    if coordinates.dim <= MOST_DIMENSIONS and not coordinates.discrete_axes:
        family = SampleSizeFamily(compiled.prior.target(), [compiled.likelihood.target()], np.array([np.inf]))
        search_density, draws = compiled.search_density, np.asarray(compiled.clues.draws)
        if stretch := compiled.clues.spikes:
            family, search_density = family.stretched(stretch), stretch.search_density(search_density)
            hints, draws = stretch.forward(hints), stretch.forward(draws)
        landscape = Landscape(family, search_density, hints, draws, once, rng)
        # An integral that diverges has no smooth peak, and ends where floating point does.
        found = by_cubature(landscape, once, _tolerance(coordinates)).get(1.0) if landscape.is_smooth else None
        if found and found.error <= PRECISION:
            return found.log_value, found.error
    result = mass(coordinates, compiled.written, PRECISION, compiled.clues)
    if not result.factors:
        return result.log_value, np.inf
    x = np.empty((CHECKED, coordinates.dim))
    for factor in result.factors:
        x[:, factor.axes] = factor.sample(CHECKED, rng)
    # If the mass lies where floating point gives out, the integral ended there for that reason alone.
    sizes = np.abs(np.hstack([value.ravel() for value in coordinates.natural(x).values()]))
    if np.any((sizes > 0) & (np.abs(np.log10(sizes)) > LARGEST_EXPONENT)):
        return result.log_value, np.inf
    noise = np.nan_to_num(
        np.ptp([*rounded_otherwise(coordinates, compiled.written, x)], axis=0), nan=np.inf, posinf=np.inf
    )
    return result.log_value, result.error + float(np.median(noise))


def _all_at_once(prior: CompiledPosterior, graphs: Sequence[Tensor], weights: Array) -> tuple[Array, Array]:
    """The integrals for many mean features, which share the multipliers and ln Z at the nodes of one lattice."""
    coordinates = prior.coordinates
    if coordinates.dim > MOST_DIMENSIONS or coordinates.discrete_axes or prior.clues.spikes:
        return np.full(len(weights), np.inf), np.full(len(weights), np.inf)
    program = Program(coordinates.examples, coordinates.express(graphs))

    def columns(x: Array) -> Array:
        return np.column_stack([prior.prior.value(x), *program(*coordinates.split(x))])

    return lattice_integrals(columns, prior.search_density, weights, _tolerance(coordinates))


def _over_hyperprior(model: pm.Model, name: str, rows: Array) -> tuple[Array, Array]:
    """The integral of Brewer (2026), Eq. 17, for each row of mean features, and its error."""
    model_graph, rv = ModelGraph(model), model[name]
    family = rv.owner.op.family
    (multipliers,) = model_graph.bind([rv.owner.inputs[2]])
    if evaluate([multipliers], model_graph.examples)[0].size != family.count:
        raise UnsupportedModelError(
            f"The entries of {name!r} have different multipliers, so its density is no function of the mean features. "
            "Give each group its own variable."
        )
    data = {seen.name: seen.data for seen in model_graph.observed}
    count = (data[name] if name in data else model_graph.free[name].initial).size / np.prod(family.shape)
    multipliers, means = multipliers.reshape((family.count,)), [pt.dscalar() for _ in range(family.count)]
    tilt = count * family.formulas.log_tilt(means, multipliers)
    tilt = pt.switch(family.formulas.exists(multipliers), tilt, np.float64(-np.inf))
    tilts = [substitute([tilt], dict(zip(means, row, strict=True)))[0] for row in rows]
    if not (names := _hyperparameters(model_graph, multipliers)):
        return np.array(evaluate(tilts)), np.zeros(len(rows))
    constants = [constant_of(model_graph, model_graph.free[other]) for other in names]
    prior = [model_graph.terms[other] for other in names] + [constant.value for constant in constants]
    coordinates = Coordinates(model_graph, names)
    coordinates = Coordinates(model_graph, names, window_centre=np.zeros(coordinates.dim))
    log_z = pt.switch(family.formulas.exists(multipliers), family.formulas.log_partition(multipliers), np.inf)
    weights = np.column_stack([np.ones(len(rows)), count * rows, np.full(len(rows), -count)])
    values, errors = _all_at_once(CompiledPosterior(coordinates, prior, []), [multipliers, log_z], weights)
    for i in np.flatnonzero(errors == np.inf):
        values[i], errors[i] = _integral(CompiledPosterior(coordinates, prior, [tilts[i]]))
    return values, np.hypot(errors, np.linalg.norm([constant.error for constant in constants]))


def _of_hierarchy(model: pm.Model, name: str, rows: Array) -> tuple[Array, str]:
    """The values, and what is in doubt about them."""
    family = model[name].owner.op.family
    lower, upper = family.dual.measure.ranges
    if (outside := np.any((rows < lower) | (rows > upper), axis=1)).any():
        raise RazorError(family.explain("means", rows[outside][0]))
    values, errors = _over_hyperprior(model, name, rows)
    if np.all(errors <= LARGEST_ERROR):
        return values, ""
    return values, (
        f"has an error of {errors.max():.2g} at the mean features {format_row(rows[np.argmax(errors)])}, from the "
        "integral over the hyperparameters. Use fewer hyperparameters, or less extreme mean features."
    )


def _of_matched(matched: Matched, rows: Array) -> tuple[Array, str]:
    values = matched.log_tilt(rows)
    if (beyond := np.isfinite(values) & ~matched.covers(rows)).any():
        return (
            values,
            f"is extrapolated at {format_row(rows[beyond][0])}, beyond where it was measured. Widen the target.",
        )
    if (errors := np.where(np.isfinite(values), matched.errors(rows), 0)).max() > LARGEST_MATCHED_ERROR:
        worst = format_row(rows[errors.argmax()])
        return values, f"has an error of {errors.max():.2g} at {worst}. Use a less extreme value."
    return values, ""


def tilted(model: pm.Model, name: str) -> Family | Matched:
    """What stands behind a maximum-entropy variable."""
    names = [rv.name for rv in model.basic_RVs if isinstance(rv.owner.op, MaxEntRV | MatchedRV)]
    as_names("name", [name], names, "a maximum-entropy variable of the model")
    op = model[name].owner.op
    return op.family if isinstance(op, MaxEntRV) else op.matched


def log_tilt(model: pm.Model | None, name: str, mean_features: Any) -> float | Array:
    """ln g, where the marginal prior of a variable is base(x) g(T) (Brewer 2026, Eq. 13).

    It is ln p(x) - ln base(x) at any x whose features have the means T over its entries. The
    hyperparameters are integrated out under their prior, so observations and Potentials play no part.

    Parameters
    ----------
    model : pymc.Model or None
        A model, or None for the one in context.
    name : str
        A variable from `MaxEnt` or `hierarchical_maxent`. For one from `match_marginal`, T is its statistic.
    mean_features : array_like
        A number for each feature, or an array of such rows.

    Returns
    -------
    float or numpy.ndarray
        One value for each row. A `ReliabilityWarning` is issued if the integral's error exceeds 0.005,
        or if a matched prior's has to be extrapolated or has an error above 0.05.

    References
    ----------
    Brewer, B. J. (2026). Bayesian hierarchical models and the maximum entropy principle. arXiv:2603.10252.

    Examples
    --------
    >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
    >>> with pm.Model() as model:
    ...     x = hierarchical_maxent("x", positive, multipliers=-pm.Exponential.dist(1), shape=3)
    >>> round(float(np.exp(log_tilt(model, "x", [1 / 3]))), 6)  # 3! / 2^4
    0.375
    """
    model = as_model(model)
    family = tilted(model, name)
    count = family.count
    (given,) = evaluate([as_rows("mean_features", mean_features, count)])
    rows = np.array(given, float).reshape(-1, count)
    if not np.isfinite(rows).all():
        raise RazorError(f"`mean_features` must be finite, not {format_row(rows)}.")
    with quietly():
        values, doubt = _of_matched(family, rows) if isinstance(family, Matched) else _of_hierarchy(model, name, rows)
    if doubt:
        warnings.warn(f"ln g of {name!r} {doubt}", ReliabilityWarning, stacklevel=2)
    return float(values[0]) if given.ndim == 1 else values.reshape(given.shape[:-1])

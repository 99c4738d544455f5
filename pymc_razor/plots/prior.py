"""`plot_prior`: the Jeffreys prior itself."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_razor.arguments import as_model, as_names
from pymc_razor.array_types import Array
from pymc_razor.compiler.program import Program
from pymc_razor.errors import ImproperPriorError, RazorError, quoted
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.coordinates.prior_draws import prior_draws
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord, record_of
from pymc_razor.model.swapping.staleness import describe_divergence
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.numerics.quadrature.rules import tensor_grid
from pymc_razor.planning.counting import ravel_swapped, unravel_swapped
from pymc_razor.planning.design import entry_names
from pymc_razor.plots.canvas import LOG_RATIO, Axes, canvas, label_axes, log_axes

# For one axis and for two: the nodes on each, and the draws of the other parameters whose conditionals are averaged.
# The two axes differ, so that no node falls on the pole along a simplex's edge.
NODES, OTHERS = ([128], [56, 55]), (512, 48)
DRAWS, TAIL, TAIL_NODES = 4000, 0.005, 14
# An infinite prior is shown this far from its starting point: in ratio if it is positive, and otherwise in width.
REACH = 10.0


def _chosen(record: JeffreysRecord, var_names: object) -> dict[str, int]:
    """The entries to draw, each with its place among the swapped ones."""
    entries = {name: entry_names(name, support.free_shape) for name, support in record.supports.items()}
    labels = [label for own in entries.values() for label in own]
    given = as_names("var_names", var_names, list(dict.fromkeys([*entries, *labels])), "a swapped variable or entry")
    chosen = [label for name in given for label in entries.get(name, [name])] or labels
    if len(chosen := list(dict.fromkeys(chosen))) > 2:
        raise RazorError(f"One or two numbers can be drawn. Choose them in `var_names`, from {quoted(chosen)}.")
    return {label: labels.index(label) for label in chosen}


def _ranges(record: JeffreysRecord, x: Array) -> tuple[Array, Array]:
    """The bounds, or where there are none, the range of the draws `x`, or a range about the only point."""
    lower, upper = ravel_swapped(record, {name: np.array([s.lower, s.upper]) for name, s in record.supports.items()})
    low, high = np.quantile(x, [TAIL, 1 - TAIL], axis=0)
    if record.divergent:
        widths = REACH / 3 * np.maximum(np.abs(low), 1)
        low, high = np.where(lower >= 0, [low / REACH, high * REACH], [low - widths, high + widths])
        lower = np.where((lower == 0) & np.isinf(upper), low, lower)
    return np.where(np.isfinite(lower), lower, low), np.where(np.isfinite(upper), upper, high)


def _line(low: float, high: float, count: int, is_log: bool, is_open: Array) -> tuple[Array, Array]:
    """Nodes and their widths. They crowd towards the ends, where there may be a pole, and go on past an open one."""
    first, last = np.log([low, high]) if is_log else (low, high)
    angles, far = np.pi * (np.arange(count) + 0.5) / count, 0.3 * (np.arange(TAIL_NODES) + 0.5)
    edge = (last - first) / 8
    parts = [
        (first - edge * np.expm1(far[::-1]), 0.3 * edge * np.exp(far[::-1])),
        (first + (last - first) * (1 - np.cos(angles)) / 2, (last - first) * np.sin(angles) * angles[0]),
        (last + edge * np.expm1(far), 0.3 * edge * np.exp(far)),
    ]
    nodes, widths = np.hstack(
        [part for part, is_used in zip(parts, (is_open[0], True, is_open[1]), strict=True) if is_used]
    )
    return np.exp(nodes) if is_log else nodes, widths


def _densities(record: JeffreysRecord, x: Array, kept: Sequence[Array], axes: Sequence[int], places: Array) -> Array:
    """With a row for each draw in `x` and `kept`, and a column for each of the places to which its `axes` are moved."""
    points = np.repeat(x[:, None], len(places), axis=1)
    points[..., axes] = places
    values = [*unravel_swapped(record, points.reshape(-1, x.shape[1])).values()]
    values += [own.repeat(len(places), axis=0) for own in kept]
    holds = [pt.all(s.holds(symbol)) for s, symbol in zip(record.supports.values(), record.symbols, strict=False)]
    graph = pt.switch(pt.all(pt.stack(holds)), record.log_density, -np.inf)
    (found,) = Program({symbol: own[0] for symbol, own in zip(record.symbols, values, strict=True)}, [graph])(*values)
    return np.nan_to_num(np.exp(found), posinf=0.0).reshape(len(x), -1)


def plot_prior(
    model: pm.Model | None = None,
    var_names: Sequence[str] | None = None,
    *,
    log: bool | Sequence[bool | None] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a Jeffreys prior: the density of one number, or the joint density of two.

    Any other parameters are averaged over, by a few hundred draws. On a log axis the density is that of the
    logarithm, so that equal areas are equal chances.

    Parameters
    ----------
    model : pymc.Model, optional
        A model from `jeffreys`. By default, the model in context. If its volume is infinite, all its swapped
        parameters must be drawn, and the density is not normalised.
    var_names : sequence of str, optional
        Swapped variables, or entries such as ``"beta[0]"``, that make one or two numbers. By default all.
    log : bool or sequence of bool, optional
        Whether to use a log axis, for both or for each. By default a number has one if its range is positive and
        spans orders of magnitude.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[1, 0, 1])
    >>> round(float(plot_prior(jeffreys(coin)).lines[0].get_ydata().min()), 3)  # 2 / pi
    0.637
    """
    model = as_model(model)
    if (record := record_of(model)) is None:
        raise RazorError("This model has no Jeffreys prior. Pass jeffreys(model), or use plot_implied_prior.")
    labels, axes = zip(*_chosen(record, var_names).items(), strict=True)
    is_whole, dim = len(axes) == record.dim and not record.given, len(axes)
    if record.divergent and not is_whole:
        raise ImproperPriorError(f"The prior has no marginal for {quoted(labels)}. {describe_divergence(record)}")
    with quietly():
        start = {name: value[None] for name, value in record.start.items()}
        draws = start if record.divergent else prior_draws(ModelGraph(model), DRAWS, np.random.default_rng(0))
        x, count = ravel_swapped(record, draws), 1 if is_whole else OTHERS[dim - 1]
        lower, upper = (end[list(axes)] for end in _ranges(record, x))
        logs = log_axes(log, lower, upper > LOG_RATIO * lower)
        bounds = ravel_swapped(record, {name: np.array([s.lower, s.upper]) for name, s in record.supports.items()})
        is_open = np.isinf(bounds[:, axes]).T & (not is_whole)
        lines, widths = zip(*map(_line, lower, upper, NODES[dim - 1], logs, is_open), strict=True)
        places, cells = tensor_grid(lines), tensor_grid(widths).prod(axis=1)
        found = _densities(record, x[:count], [draws[name][:count] for name in record.given], axes, places)
        found *= np.where(logs, places, 1).prod(axis=1)
        density = found[0] if is_whole else np.nanmean(found / (found @ cells)[:, None], axis=0)
    label = "density" + " of the logarithm" * any(logs) + ", not normalised" * bool(record.divergent)
    # A pole would flatten all the rest.
    ax, top = (
        canvas(ax),
        min(density.max(), 2 * np.quantile(density, 0.75, weights=cells * density, method="inverted_cdf")),
    )
    if dim == 1:
        ax.fill_between(lines[0], density, color=ax.plot(lines[0], density)[0].get_color(), alpha=0.2)
        ax.set(ylabel=label, ylim=(0, 1.1 * top))
    else:
        grid = np.ma.masked_equal(density.reshape(len(lines[0]), -1).T, 0)
        ax.figure.colorbar(ax.pcolormesh(*lines, grid, shading="gouraud", vmin=0, vmax=top), ax=ax, label=label)
    label_axes(ax, labels, lower, upper, logs)
    ax.set_title("Jeffreys' prior" + " (flagged)" * (not record.error <= LARGEST_ERROR))
    return ax

"""Cells spread evenly over a family of one or two parameters, as many as it holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pymc as pm

from pymc_razor.array_types import Array
from pymc_razor.errors import RazorError, UnsupportedModelError
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.coordinates.prior_draws import PriorSampler
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import record_of
from pymc_razor.planning.cells import count_distinguishable, metric_of
from pymc_razor.planning.counting import ravel_swapped, unravel_swapped
from pymc_razor.planning.design import entry_names

MOST_CELLS = 1000
DRAWS_PER_CELL = 100
FEWEST_DRAWS = 4000
# More would draw the cells away from equal shares, since the metric varies across each.
ROUNDS = 2

Metric: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True)
class Tiling:
    """Ellipses that stand for the distributions which a sample can tell apart, for `plot_cells` to draw."""

    labels: list[str]
    count: float
    centres: Array
    radii: Array
    """For each cell, the matrix that maps the unit circle to its edge."""
    lower: Array
    upper: Array
    """The family's bounds, or a little beyond the centres where it has none."""


def _squared_distances(x: Array, centre: Array, metric: Array) -> Array:
    return np.einsum("pi,pi->p", (x - centre) @ metric, x - centre)


def _middle(x: Array, metric: Metric) -> Array:
    """One of the points, since their median may be outside the family."""
    return x[_squared_distances(x, np.median(x, axis=0), metric(x[0])).argmin()]


def _equal_parts(x: Array, count: int, metric: Metric) -> list[Array]:
    """The middles of `count` parts with equally many points, from cuts across the longest direction."""
    middle = _middle(x, metric)
    if count == 1:
        return [middle]
    values, vectors = np.linalg.eigh(metric(middle))
    z = (x - middle) @ vectors * np.sqrt(np.abs(values))
    # Far points are drawn in, since the metric holds only nearby.
    near = z / np.sqrt(np.linalg.norm(z, axis=1, keepdims=True) + 1e-300)
    order, half = np.argsort(z @ np.linalg.eigh(near.T @ near)[1][:, -1]), count // 2
    first, second = np.split(x[order], [len(x) * half // count])
    return _equal_parts(first, half, metric) + _equal_parts(second, count - half, metric)


def _spread(x: Array, count: int, metric: Metric) -> tuple[Array, Array]:
    """Some of the points `x` that share the rest out evenly, and the metric at each. Lloyd's method tidies them."""
    centres = np.array(_equal_parts(x, count, metric))
    for _ in range(ROUNDS):
        nearest, owner = np.full(len(x), np.inf), np.zeros(len(x), int)
        for cell, centre in enumerate(centres):
            distances = _squared_distances(x, centre, metric(centre))
            owner, nearest = np.where(distances < nearest, cell, owner), np.fmin(distances, nearest)
        for cell in np.unique(owner):
            centres[cell] = _middle(x[owner == cell], metric)
    return centres, np.array([metric(centre) for centre in centres])


def tiling(model: pm.Model, n: float, kappa: float) -> Tiling:
    count, record = count_distinguishable(model, n, kappa), record_of(model)
    assert record is not None
    if record.dim > 2:
        raise UnsupportedModelError(
            f"Cells are drawn over one or two parameters, and this family has {record.dim}. Fix the others."
        )
    if count > MOST_CELLS:
        raise RazorError(
            f"The family holds {count:,.0f} cells, and no more than {MOST_CELLS:,} can be drawn. Use n = "
            f"{n * (MOST_CELLS / count) ** (2 / record.dim):.3g} or less, a larger `kappa`, or narrower bounds."
        )
    model_graph, supports, information = ModelGraph(model), record.supports, metric_of(model)
    kept = {name: free.initial for name, free in model_graph.free.items() if name not in supports}

    def metric(point: Array) -> Array:
        return information(kept | {name: value[0] for name, value in unravel_swapped(record, point[None]).items()})

    cells, sampler = max(round(count), 1), PriorSampler(model_graph, model_graph.free)
    with quietly():
        draws = sampler(
            max(DRAWS_PER_CELL * cells, FEWEST_DRAWS) * (1 if record.dim > 1 else 20), np.random.default_rng(0)
        )
        x = ravel_swapped(record, draws)
        if record.dim == 1:
            # On a line the cells tile exactly: each holds the same share of the prior, and the last what is left.
            edges = np.quantile(x, np.minimum(np.arange(np.ceil(count) + 1) / count, 1))
            centres, metrics = (
                (edges[1:, None] + edges[:-1, None]) / 2,
                8 * kappa / n / np.diff(edges)[:, None, None] ** 2,
            )
        else:
            centres, metrics = _spread(x, cells, metric)
        values, vectors = np.linalg.eigh(metrics)
        radii = vectors * np.sqrt(2 * kappa / n / np.abs(values))[:, None]
    lower, upper = ravel_swapped(record, {name: np.array([s.lower, s.upper]) for name, s in supports.items()})
    margin = 0.1 * np.ptp(centres, axis=0) + np.median(np.linalg.norm(radii, axis=2), axis=0)
    return Tiling(
        [label for name, support in supports.items() for label in entry_names(name, support.free_shape)],
        count,
        centres,
        radii,
        np.where(np.isfinite(lower), lower, centres.min(axis=0) - margin),
        np.where(np.isfinite(upper), upper, centres.max(axis=0) + margin),
    )

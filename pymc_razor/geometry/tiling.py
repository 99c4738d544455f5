"""Cells spread evenly over a two-parameter family, as many as it holds."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm

from pymc_razor.compat import Array
from pymc_razor.errors import RazorError, UnsupportedModelError
from pymc_razor.geometry.cells import count_distinguishable, metric_of
from pymc_razor.geometry.design import entry_names
from pymc_razor.graph.forward import Sampler
from pymc_razor.graph.reading import Reading
from pymc_razor.graph.swapped import record_of
from pymc_razor.numerics.quiet import quietly

MOST_CELLS = 1000
DRAWS_PER_CELL = 40
FEWEST_DRAWS = 4000
ROUNDS = 12


@dataclass(frozen=True)
class Tiling:
    labels: list[str]
    count: float
    centres: Array
    radii: Array
    """For each cell, the matrix that maps the unit circle to its edge."""
    lower: Array
    upper: Array
    """The family's bounds, or a little beyond the centres where it has none."""


def _squared_distances(x: Array, centre: Array, metric: Array) -> Array:
    u, v = (x - centre).T
    return metric[0, 0] * u * u + 2 * metric[0, 1] * u * v + metric[1, 1] * v * v


def _spread(x: Array, count: int, metric: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Some of the points `x` that share the rest out evenly, and the metric at each, by Lloyd's method."""
    nearest, owner = np.full(len(x), np.inf), np.zeros(len(x), int)
    chosen = np.zeros(count, int)
    for round_ in range(ROUNDS):
        if round_:
            for cell in np.unique(owner):
                members = np.flatnonzero(owner == cell)
                gaps = _squared_distances(x[members], x[members].mean(axis=0), metric(x[chosen[cell]]))
                chosen[cell] = members[gaps.argmin()]
        nearest[:] = np.inf
        for cell in range(count):
            # At first each cell goes where the others have left most room.
            chosen[cell] = chosen[cell] if round_ else nearest.argmax()
            distances = _squared_distances(x, x[chosen[cell]], metric(x[chosen[cell]]))
            owner, nearest = np.where(distances < nearest, cell, owner), np.fmin(distances, nearest)
    return x[chosen], np.array([metric(point) for point in x[chosen]])


def tiling(model: pm.Model, n: float, kappa: float) -> Tiling:
    count, record = count_distinguishable(model, n, kappa), record_of(model)
    assert record is not None
    if record.dim != 2:
        raise UnsupportedModelError(
            f"Cells are drawn over two parameters, and this family has {record.dim}. Fix the others in the model."
        )
    if count > MOST_CELLS:
        raise RazorError(
            f"The family holds {count:,.0f} cells, and no more than {MOST_CELLS:,} can be drawn. Use n = "
            f"{n * MOST_CELLS / count:.3g} or less, a larger `kappa`, or narrower bounds."
        )
    reading, supports, information = Reading(model), record.supports, metric_of(model)
    kept = {name: free.initial for name, free in reading.free.items() if name not in supports}

    def flat(values: dict[str, Array]) -> Array:
        parts = [values[name][..., :-1] if support.simplex else values[name] for name, support in supports.items()]
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def metric(point: Array) -> Array:
        values = dict(kept)
        for (name, support), part in zip(supports.items(), np.split(point, ends[:-1]), strict=True):
            part = part.reshape(support.free_shape)
            values[name] = np.append(part, 1 - part.sum(axis=-1, keepdims=True), axis=-1) if support.simplex else part
        return information(values)

    cells, ends = max(round(count), 1), np.cumsum([support.size for support in supports.values()])
    with quietly():
        draws = Sampler(reading, reading.free)(max(DRAWS_PER_CELL * cells, FEWEST_DRAWS), np.random.default_rng(0))
        centres, metrics = _spread(flat(draws), cells, metric)
        values, vectors = np.linalg.eigh(metrics)
        radii = vectors * np.sqrt(2 * kappa / n / np.abs(values))[:, None]
    lower, upper = (
        flat({name: getattr(s, end)[None] for name, s in supports.items()})[0] for end in ("lower", "upper")
    )
    margin = 0.1 * np.ptp(centres, axis=0) + np.median(np.linalg.norm(radii, axis=2), axis=0)
    return Tiling(
        [label for name, support in supports.items() for label in entry_names(name, support.free_shape)],
        count,
        centres,
        radii,
        np.where(np.isfinite(lower), lower, centres.min(axis=0) - margin),
        np.where(np.isfinite(upper), upper, centres.max(axis=0) + margin),
    )

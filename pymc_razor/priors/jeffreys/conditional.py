"""The volume of swapped variables whose information does not factorise from the kept ones'.

V(phi) is then a sum over fixed nodes, written into the graph. The nodes are evenly spaced in t, where
x = centre + scale sinh(t), and the trapezoid rule converges exponentially on such a grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import fold
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.numerics.core.target import Target, log_sum_exp
from pymc_razor.numerics.quadrature.rules import sinh_rule, tensor_grid
from pymc_razor.numerics.search.tails import divergent_ends, tail
from pymc_razor.priors.jeffreys.chart import Chart

MOST_DIMENSIONS = 2
# Nodes times observations, which is the cost of each evaluation of the prior.
LARGEST_SUM = 2 * 10**6
MOST_NODES = 10_000
NODES_PER_AXIS = (24, 36, 54, 81, 122, 182, 273, 410, 615, 922)
GOOD_ERROR = 1e-3
WORST_ERROR = 0.01
KEPT_DRAWS = 24
# The grid leaves out this share of the mass at each end.
TAIL = 1e-5


@dataclass(frozen=True)
class Grid:
    """The nodes over which the volume is summed, in the coordinates `axes` of a chart."""

    axes: Array
    centre: Array
    scale: Array
    t: Array
    step: Array
    error: float = 0.0

    @property
    def nodes(self) -> Array:
        return self.centre + self.scale * sinh_rule(self.t, self.step)[0]

    @property
    def log_weights(self) -> Array:
        return sinh_rule(self.t, self.scale * self.step)[1].sum(axis=1)


def _grid(chart: Chart, axes: Array, ends: Array, count: int) -> Grid:
    step = (ends[:, 1] - ends[:, 0]) / count
    t = ends[:, 0] + step * tensor_grid([np.arange(count) + 0.5] * len(axes))
    return Grid(axes, chart.centre[axes], chart.scale[axes], t, step)


def _log_masses(target: Target, grid: Grid, points: Array) -> Array:
    values = np.array([target.restricted(grid.axes, point).value(grid.nodes) for point in points])
    return np.nan_to_num(values, nan=-np.inf, neginf=-np.inf) + grid.log_weights


def choose_grid(chart: Chart, target: Target, axes: Array, kept: Sequence[str]) -> Grid:
    """The coarsest grid that gives the volume for all of some draws of the kept variables."""
    names = list(dict.fromkeys(chart.coordinates.owner(axis) for axis in axes))
    problem = f"The information about {quoted(names)} does not factorise from the kept {quoted(kept)}"
    remedy = f"Swap {quoted(kept)} too, name it in `latent` if it is one, or give {quoted(names)} a proper prior."
    counts = [n for n in NODES_PER_AXIS if n ** len(axes) <= min(MOST_NODES, LARGEST_SUM / chart.model_graph.n_obs)]
    if len(axes) > MOST_DIMENSIONS or not counts:
        raise UnsupportedModelError(
            f"{problem}, so each evaluation needs an integral over {len(axes)} parameters. The limits are "
            f"{MOST_DIMENSIONS} parameters, and {LARGEST_SUM:,} nodes times observations. {remedy}"
        )
    points = np.tile(chart.centre, (KEPT_DRAWS + 1, 1))
    points[1:, chart.own :] = chart.kept_draws[:KEPT_DRAWS]
    centre, scale = chart.centre[axes], chart.scale[axes]
    slices = [target.restricted(axes, point) for point in points]
    if any(divergent_ends(part, centre[None], scale) for part in slices[:4]):
        raise ImproperPriorError(
            f"{problem}, and its volume is infinite, so the kept prior cannot keep its marginal. Call "
            f"jeffreys(model, bounds={{{', '.join(f'{name!r}: (lower, upper)' for name in names)}}})."
        )
    ends = np.array(
        [
            [side * max(tail(s, centre, i, scale[i], side).reach for s in slices) for side in (-1, 1)]
            for i in range(len(axes))
        ]
    )
    for _ in range(2):
        grid = _grid(chart, axes, ends, 400 if len(axes) == 1 else 60)
        masses = _log_masses(target, grid, points)
        usable = np.isfinite(masses).any(axis=1)
        points, masses = points[usable], masses[usable]
        holds = (masses - log_sum_exp(masses, axis=1)[:, None]).max(axis=0) > np.log(TAIL / len(grid.t) ** 0.5)
        ends = np.column_stack([grid.t[holds].min(axis=0) - grid.step, grid.t[holds].max(axis=0) + grid.step])
    finest = _grid(chart, axes, ends, 2 * counts[-1] + 1)
    exact = log_sum_exp(_log_masses(target, finest, points), axis=1)
    for count in counts:
        grid = _grid(chart, axes, ends, count)
        error = float(np.sqrt(np.mean((log_sum_exp(_log_masses(target, grid, points), axis=1) - exact) ** 2)))
        if error <= GOOD_ERROR / 10 or (error <= GOOD_ERROR and len(grid.t) > 100):
            break
    if not error <= WORST_ERROR:
        raise UnsupportedModelError(
            f"{problem}, and {len(grid.t)} nodes give its volume only to {error:.2g}. Narrow the bounds. {remedy}"
        )
    return Grid(axes, centre, scale, grid.t, grid.step, error)


def on_grid(chart: Chart, density: Tensor, grid: Grid) -> Tensor:
    """The log mass of each node, as a graph of the kept variables. Other coordinates are at the centre.

    `density` is a graph of the swapped variables' coordinates and the kept variables' symbols.
    """
    x = np.tile(chart.centre, (len(grid.t), 1))
    x[:, grid.axes] = grid.nodes
    inputs = zip(chart.coordinates.inputs.items(), chart.coordinates.split(x), strict=True)
    nodes = {u: pt.constant(value) for (name, u), value in inputs if name in chart.supports}
    values = fold([vectorize_graph(density, nodes)], chart.model_graph.examples)[0]
    return pt.switch(pt.isnan(values), -np.inf, values) + grid.log_weights


def draw_from(grid: Grid, log_masses: Tensor) -> Tensor:
    """A node by its mass, and then a place in its cell."""
    node = pm.Categorical.dist(logit_p=log_masses)
    t = pt.constant(grid.t)[node] + grid.step * pm.Uniform.dist(-0.5, 0.5, size=len(grid.axes))
    return grid.centre + grid.scale * pt.sinh(t)

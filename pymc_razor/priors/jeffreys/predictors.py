"""Finding the linear predictor of a binary regression in the graph of its prior."""

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends
from pymc_razor.numerics.sampling.cauchy_binet import Predictors
from pymc_razor.priors.jeffreys.chart import Chart

# The functions that a link to a probability, or its information, applies to a predictor first.
_LINKS = ("Sigmoid", "Erf", "Erfc", "Exp", "Abs")


def linear_predictors(chart: Chart, root: Tensor, axes: Array) -> Predictors | None:
    """The arguments of link functions that are linear in these coordinates, if together they fix them all."""
    coordinates = chart.coordinates
    nodes = [v.owner for v in ancestors([root]) if v.owner and is_kind(getattr(v.owner.op, "scalar_op", None), *_LINKS)]
    arguments = [node.inputs[0] for node in nodes if depends(node.inputs[0], chart.model_graph.examples)]
    if not arguments:
        return None
    steps = np.vstack([np.zeros(len(axes)), np.eye(len(axes)), 3 * chart.rng.standard_normal((2, len(axes)))])
    x = np.tile(chart.centre, (len(steps), 1))
    x[:, axes] += steps * chart.scale[axes]
    outputs = Program(coordinates.examples, coordinates.express(arguments))(*coordinates.split(x))
    rows = []
    for values in (output.reshape(len(x), -1) for output in outputs):
        slopes = values[1 : len(axes) + 1] - values[0]
        if np.allclose(values, values[0] + steps @ slopes, rtol=1e-9, atol=1e-9):
            design = slopes.T / chart.scale[axes]
            rows.append(np.column_stack([design, values[0] - design @ chart.centre[axes]])[design.any(axis=1)])
    table = np.vstack([np.empty((0, len(axes) + 1)), *rows])
    scaled = table[:, :-1] * chart.scale[axes]
    if len(table) < len(axes) or np.linalg.matrix_rank(scaled) < len(axes):
        return None
    # A predictor and its negative are the same row.
    keys = np.column_stack([scaled, table[:, -1]]).round(9)
    keys *= np.sign(keys[np.arange(len(keys)), np.abs(keys[:, :-1]).argmax(axis=1)])[:, None]
    table = table[np.unique(keys + 0.0, axis=0, return_index=True)[1]]
    return Predictors(table[:, :-1], table[:, -1])

"""Coordinates that leave a coefficient's scale alone until it nears its bounds.

PyMC's logit bends the thin ridge of a collinear regression, which is straight on the natural scale.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends
from pymc_razor.model.coordinates.coordinates import Coordinates, image, steps_of
from pymc_razor.model.swapping.support import Box

# The map bends within about 1 / LENGTH of the width from each end.
LENGTH = 60.0


class Straight(Transform):
    """Linear from (-LENGTH / 2, LENGTH / 2) onto the interval, with ends that approach it exponentially."""

    name = "straight"
    ndim_supp = 0

    def __init__(self, lower: Array, upper: Array) -> None:
        self.middle, self.slope = (lower + upper) / 2, (upper - lower) / LENGTH

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        bend = pt.softplus(-value - LENGTH / 2) - pt.softplus(value - LENGTH / 2)
        return self.middle + self.slope * (value + bend)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        z = (value - self.middle) / self.slope
        return z + pt.log1mexp(-z - LENGTH / 2) - pt.log1mexp(z - LENGTH / 2)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return np.log(self.slope) - pt.softplus(-value - LENGTH / 2) - pt.softplus(value - LENGTH / 2)


def straightening(own: Coordinates) -> dict[str, Any]:
    """Transforms for the variables on a fixed interval around zero, if there are two such entries or more."""
    model_graph, result = own.model_graph, {}
    for variable in own.variables:
        steps = steps_of(own.transforms[variable.name])
        if len(steps) == 1 and (isinstance(steps[0], Box) or is_kind(steps[0], "IntervalTransform")):
            graphs = model_graph.bind(image(steps, variable.rv, variable.initial.shape))
            if not any(depends(graph, model_graph.examples) for graph in graphs):
                lower, upper = evaluate(graphs)
                if np.all((lower < 0) & (upper > 0) & np.isfinite(upper - lower)):
                    result[variable.name] = Straight(lower, upper)
    return result if sum(len(own.axes[name]) for name in result) > 1 else {}

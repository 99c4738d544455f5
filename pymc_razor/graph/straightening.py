"""Coordinates that leave a coefficient's scale alone until it nears its bounds.

PyMC's logit bends the thin ridge of a collinear regression, which is straight on the natural scale.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform

from pymc_razor.compat import Array, Tensor, is_kind
from pymc_razor.graph.batched.program import evaluate
from pymc_razor.graph.coordinates import Coordinates, image, steps_of
from pymc_razor.graph.support import Box
from pymc_razor.graph.surgery import depends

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
    reading, result = own.reading, {}
    for variable in own.variables:
        steps = steps_of(own.transforms[variable.name])
        if len(steps) == 1 and (isinstance(steps[0], Box) or is_kind(steps[0], "IntervalTransform")):
            graphs = reading.close(image(steps, variable.rv, variable.initial.shape))
            if not any(depends(graph, reading.examples) for graph in graphs):
                lower, upper = evaluate(graphs)
                if np.all((lower < 0) & (upper > 0) & np.isfinite(upper - lower)):
                    result[variable.name] = Straight(lower, upper)
    return result if sum(len(own.axes[name]) for name in result) > 1 else {}

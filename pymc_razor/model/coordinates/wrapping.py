"""Coordinates that join the two ends of a uniform prior, where the likelihood repeats, as it does for a phase.

A peak that straddles the ends is then one peak and not two. The integral is the same whether or not it repeats.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends
from pymc_razor.model.coordinates.coordinates import Coordinates, image, steps_of

# In the logit of a variable: its lower end, a step inside it, a step inside its upper end, that end, and two others.
_PROBES = np.array([-40.0, -8.0, 8.0, 40.0, -0.3, 0.9])


class FromAngle(Transform):
    """Linear from (-pi, pi) onto an interval."""

    name = "from angle"
    ndim_supp = 0

    def __init__(self, lower: Array, upper: Array) -> None:
        self.middle, self.slope = (lower + upper) / 2, (upper - lower) / (2 * np.pi)
        self.lower, self.upper = lower, upper

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.clip(self.middle + self.slope * value, self.lower, self.upper)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value - self.middle) / self.slope

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value) + np.log(self.slope)


def _repeats(likelihood: Callable[[Array], Array], points: Array, axis: int) -> bool:
    """Whether the likelihood changes along an axis, but has the same value and slope at its two ends."""
    x = np.repeat(points, len(_PROBES), axis=0)
    x[:, axis] = np.tile(_PROBES, len(points))
    low, above, below, high, *_ = values = likelihood(x).reshape(len(points), -1).T
    change = np.ptp(values, axis=0)
    is_joined = (np.abs(high - low) < 1e-4 * change) & (np.abs((above - low) - (high - below)) < 3e-4 * change)
    return bool(np.all(is_joined | ~(change > 0)) and is_joined.any())


def wrapping(
    own: Coordinates, terms: Sequence[Tensor], likelihood: Callable[[Array], Array], points: Callable[[], Array]
) -> dict[str, Any]:
    """Transforms for the uniform variables along which the `likelihood` repeats at some `points`.

    Only those are tried that its `terms` pass to a periodic function.
    """
    model_graph, result = own.model_graph, {}
    angles = [n.inputs[0] for n in toposort(terms) if is_kind(getattr(n.op, "scalar_op", None), "Sin", "Cos", "Tan")]
    for variable in own.variables:
        steps = steps_of(own.transforms[variable.name])
        is_plain = is_kind(variable.rv.owner.op, "UniformRV") and len(steps) == 1
        if not (
            is_plain and is_kind(steps[0], "IntervalTransform") and any(depends(a, [variable.symbol]) for a in angles)
        ):
            continue
        ends = model_graph.bind(image(steps, variable.rv, variable.initial.shape))
        is_fixed = not any(depends(end, model_graph.examples) for end in ends)
        if is_fixed and all(_repeats(likelihood, points(), int(axis)) for axis in own.axes[variable.name]):
            result[variable.name] = [FromAngle(*evaluate(ends)), pm.distributions.transforms.circular]
    return result

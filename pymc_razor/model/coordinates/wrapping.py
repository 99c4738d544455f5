"""Coordinates that join the two ends of a uniform prior, where the likelihood repeats, as it does for a phase.

A peak that straddles the ends is then one peak and not two. The phase is also measured at the middle of the data, since
one at a distant epoch turns many times as the period crosses a peak. Neither change alters the integral.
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
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.model.coordinates.coordinates import Coordinates, image, steps_of
from pymc_razor.model.reading.model_graph import Free, ModelGraph

# In the logit of a variable: its lower end, a step inside it, a step inside its upper end, that end, and two others.
_PROBES = np.array([-40.0, -8.0, 8.0, 40.0, -0.3, 0.9])
# A vector of more phases than this is not turned.
MOST_TURNED = 16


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


class Turned(Transform):
    """A turn of the circle by an angle that depends on other variables."""

    name = "turned"
    ndim_supp = 0

    def __init__(self, angle: Tensor) -> None:
        self.angle = angle

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pm.distributions.transforms.circular.backward(value - self.angle)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pm.distributions.transforms.circular.backward(value + self.angle)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros_like(value)


def _angles(graphs: Sequence[Tensor]) -> list[Tensor]:
    """The arguments of the periodic functions in some graphs, the innermost first."""
    return [n.inputs[0] for n in toposort(graphs) if is_kind(getattr(n.op, "scalar_op", None), "Sin", "Cos", "Tan")]


def _lead(model_graph: ModelGraph, variable: Free, line: FromAngle, angles: Sequence[Tensor]) -> Tensor:
    """For each entry of a phase, the mean of what is added to it in the first of the `angles` that reads it."""
    size, shape = variable.initial.size, variable.initial.shape
    middle, leads = np.broadcast_to(line.middle, shape).astype(variable.symbol.dtype), {}
    for angle in (angle for angle in angles if depends(angle, [variable.symbol])):
        places = [middle, *(middle + line.slope * step.reshape(shape) for step in np.eye(size))]
        here, *moved = (evaluate([angle], model_graph.examples | {variable.symbol: place})[0] for place in places)
        rest = substitute([angle], {variable.symbol: pt.constant(middle)})[0]
        for entry, slopes in enumerate(np.round(np.array(moved) - here, 3)):
            if entry not in leads and np.isin(slopes, [-1, 0, 1]).all() and slopes.any():
                leads[entry] = (rest * slopes).sum() / np.abs(slopes).sum()
    return pt.stack([leads.get(entry, pt.zeros(())) for entry in range(size)]).reshape(shape)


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
    model_graph, angles, lines = own.model_graph, _angles(terms), {}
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
            lines[variable.name] = FromAngle(*evaluate(ends))
    phases, result = [model_graph.free[name] for name in lines], {}
    # A lead that is itself periodic would add peaks, and two phases cannot each be turned by the other.
    plain = [a for a in angles if not _angles([a]) and sum(depends(a, [phase.symbol]) for phase in phases) == 1]
    for phase, line in zip(phases, lines.values(), strict=True):
        lead = _lead(model_graph, phase, line, plain) if phase.initial.size <= MOST_TURNED else pt.zeros(())
        turn = [Turned(lead)] * depends(lead, model_graph.examples)
        result[phase.name] = [line, *turn, pm.distributions.transforms.circular]
    return result

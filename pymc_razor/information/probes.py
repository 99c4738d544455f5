"""The points at which every shortcut to the information is checked."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.basic import conditional_logp
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import substitute
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.reading.model_graph import ModelGraph

# How far the points lie from the initial one, in unconstrained coordinates. Short steps serve where long ones overflow.
DISTANCES = np.array([1.0, 0.4, 1.8, 0.1, 1e-2, 1e-4])


class FailedAudit(Exception):
    """A route to the information rests on something that is not true of this model. Carries the reason."""


class Probes:
    """Points spread over the support, the same ones at every call. The model need not be defined at all of them.

    Parameters
    ----------
    tangents : dict of str to array
        For each variable that the information is about, the directions in which it moves.
    transforms : dict
        The transforms that keep variables within narrower supports than their own.
    """

    def __init__(self, model_graph: ModelGraph, tangents: Mapping[str, Array], transforms: Mapping[str, Any]) -> None:
        self.model_graph, self.tangents, self.names = model_graph, tangents, list(tangents)
        self.rng = np.random.default_rng(0)
        coordinates = Coordinates(model_graph, list(model_graph.free), transforms)
        steps = self.rng.standard_normal((len(DISTANCES), coordinates.dim))
        # Every coordinate is tried on both sides of its initial value.
        steps[2] = -np.copysign(steps[2], steps[0])
        natural = coordinates.natural(coordinates.initial + DISTANCES[:, None] * steps)
        self.points = [{model_graph.free[n].symbol: x[i] for n, x in natural.items()} for i in range(len(DISTANCES))]

    def program(
        self, graphs: Sequence[Tensor], others: Mapping[Tensor, Array] | None = None, *, draws: bool = False
    ) -> Callable[[Sequence[Mapping[Tensor, Array]]], list[Array]]:
        """Compile graphs to a function of a list of points. Further inputs default to their examples in `others`."""
        examples = self.model_graph.examples | dict(others or {})
        program = Program(examples, graphs, self.rng if draws else None)

        def run(points: Sequence[Mapping[Tensor, Array]]) -> list[Array]:
            columns = [[point.get(v, example) for point in points] for v, example in examples.items()]
            return program(*map(_stack, columns))

        return run

    def sizes(self, name: str, point: Mapping[Tensor, Array]) -> Array:
        """For each of a variable's tangents, the size of the smallest entry that it moves."""
        basis, value = self.tangents[name], point[self.model_graph.free[name].symbol]
        return np.where(basis != 0, np.abs(value), np.inf).reshape(len(basis), value.size).min(axis=1, initial=np.inf)

    def alone(self, rv: Tensor) -> Tensor:
        """Copy a random variable of the model, with values in place of its parents."""
        values = {v.rv: v.symbol for v in self.model_graph.free.values()}
        values |= {seen.rv: seen.data.astype(seen.rv.dtype) for seen in self.model_graph.observed}
        return substitute([rv], {old: new for old, new in values.items() if old.owner is not rv.owner})[0]

    def log_density(self, rv: Tensor, y: Tensor, example: Array) -> Tensor:
        """PyMC's own log density of `rv` for the whole array `y`."""
        alone = self.alone(rv)
        logp = pm.logp(alone, y, warn_rvs=False)
        drawn = [v.owner for v in ancestors([logp], self.model_graph.rvs) if v.owner and v not in self.model_graph.rvs]
        if any(is_kind(node.op, "RandomVariable") for node in drawn):
            # A mixture's weights may take their shape from a draw, until the slower rewrites of a whole model.
            (logp,) = conditional_logp({alone: y}, warn_rvs=False).values()
        return self.model_graph.bind([logp], {y: example})[0]


def _stack(column: Sequence[Array]) -> Array:
    if all(value is column[0] for value in column):
        return np.broadcast_to(column[0], (len(column), *np.shape(column[0])))
    return np.stack(column)

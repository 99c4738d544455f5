"""Random walks that are written as the running total of their steps.

Each value of such a walk reads all the steps before it, which makes their precision dense. In terms of the totals it is
a band, so those are taken as the latent values.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.interpreter import UNDEFINED
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import substitute
from pymc_razor.model.latent.degrees import degrees_in
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.numerics.laplace.field import LONG_STEP

# A shorter walk is no slower as it is.
FEWEST_STEPS = 16


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


class Totals(Transform):
    """The map from the running totals of `weights` times some steps to those steps."""

    name = "totals"

    def __init__(self, weights: Array, axis: int) -> None:
        self.weights, self.axis, self.ndim_supp = weights, axis, weights.ndim

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        first, rest, before = (value[_along(self.axis, part)] for part in np.s_[:1, 1:, :-1])
        return pt.concatenate([first, rest - before], axis=self.axis) / self.weights

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value * self.weights).cumsum(axis=self.axis)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.constant(-np.log(np.abs(self.weights)).sum())


@dataclass(frozen=True)
class Walk:
    """A running total in a graph, which is `rest` plus `scale` times a variable's totals, after `skipped` zeros."""

    total: Tensor
    transform: Totals
    rest: Tensor
    scale: Tensor
    skipped: Array

    def from_totals(self, totals: Tensor) -> Tensor:
        own = pt.concatenate([self.skipped, self.scale * totals], axis=self.transform.axis)
        return (self.rest + own).astype(self.total.dtype)


def _near_the_start(model_graph: ModelGraph, rng: np.random.Generator) -> dict[Tensor, Array]:
    """Random values of the variables, none of which is zero if it is continuous."""
    return {
        v.symbol: v.initial if v.is_discrete else (v.initial + 0.01) * rng.uniform(0.5, 0.9, v.initial.shape)
        for v in model_graph.free.values()
    }


def _as_walk(model_graph: ModelGraph, total: Tensor, variable: Free, latent: Sequence[Free]) -> Walk | None:
    """The walk, if trials show that each step is one entry of the variable, times a fixed weight and a common scale."""
    (steps,), axis, rng = total.owner.inputs, total.owner.op.axis or 0, np.random.default_rng(0)
    zeros = {v.symbol: pt.constant(np.zeros_like(v.initial)) for v in latent}
    far = zeros | {variable.symbol: pt.constant(np.full_like(variable.initial, LONG_STEP))}
    slopes = (substitute([steps], far)[0] - substitute([steps], zeros)[0]) / LONG_STEP
    z, points = rng.uniform(1, 2, variable.initial.shape), [_near_the_start(model_graph, rng) for _ in range(2)]
    (first,), (second,) = (evaluate([slopes], point) for point in points)
    if first.ndim != z.ndim or total.ndim != z.ndim or z.shape[axis] < FEWEST_STEPS:
        return None
    start = first.shape[axis] - z.shape[axis]
    own, lead = _along(axis, slice(start, None)), _along(axis, slice(start, start + 1))
    if start < 0 or first[own].shape != z.shape or not first[own].all():
        return None
    weights, expected = first[own] / first[lead], np.zeros(first.shape)
    expected[own] = second[lead] * weights * z
    with_z, without = (evaluate([steps], points[1] | {variable.symbol: LONG_STEP * x})[0] for x in (z, 0 * z))
    if not np.allclose((with_z - without) / LONG_STEP, expected, rtol=1e-10, atol=0):
        return None
    (rest,) = substitute([total], {variable.symbol: zeros[variable.symbol]})
    return Walk(
        total,
        Totals(weights, axis),
        rest,
        pt.specify_broadcastable(slopes[lead], axis),
        expected[_along(axis, slice(start))],
    )


def walks_in(model_graph: ModelGraph, terms: Sequence[Tensor], names: Sequence[str]) -> dict[str, Walk]:
    """For those of some latent variables that the terms add up as steps, the walk that they make."""
    latent, found = [model_graph.free[name] for name in names], dict[str, Walk]()
    for node in toposort(terms):
        for variable in latent if is_kind(node.op, "CumOp") else ():
            is_plain = variable.transform is None and not variable.is_discrete and variable.name not in found
            if is_plain and degrees_in(node.outputs, [variable.symbol]).get(node.outputs[0]) == 1:
                with suppress(*UNDEFINED):
                    if walk := _as_walk(model_graph, node.outputs[0], variable, latent):
                        found[variable.name] = walk
                        break
    return found

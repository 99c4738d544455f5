"""The spreads by which a non-centred hierarchy multiplies its standard effects."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import unarranged
from pymc_razor.model.coordinates.coordinates import Coordinates, steps_of


def _factors(own: Coordinates, graphs: Sequence[Tensor]) -> dict[str, list[Tensor]]:
    """For each array of effects, the functions of other variables in the longest product that it starts."""
    model_graph, names = own.model_graph, {v.symbol: v.name for v in own.variables}
    effects = {
        v.name
        for v in own.variables
        if v.initial.size > 1 and not model_graph.parents(v.name)
        if all(is_kind(step, "ZeroSumTransform") for step in steps_of(own.transforms[v.name]))
    }

    def is_apart(factor: Tensor) -> bool:
        """Coordinates that read such a factor make no cycle with those of the variables in it."""
        read = [names[v] for v in ancestors([factor]) if v in names]
        return bool(read) and effects.isdisjoint(model_graph.with_parents(read, ()))

    products: dict[Tensor, tuple[str, list[Tensor]]] = {model_graph.free[name].symbol: (name, []) for name in effects}
    found: dict[str, list[Tensor]] = {}
    for node in toposort(graphs) if effects else ():
        inputs = list(map(unarranged, node.inputs)) if is_kind(getattr(node.op, "scalar_op", None), "Mul") else []
        if len(carried := [products[v] for v in inputs if v in products]) == 1:
            ((name, earlier),) = carried
            products[node.outputs[0]] = name, (factors := [*earlier, *filter(is_apart, inputs)])
            if len(factors) > len(found.get(name, ())):
                found[name] = factors
    return found


def spreads(own: Coordinates, graphs: Sequence[Tensor], x: Array) -> dict[str, Tensor]:
    """What `graphs` multiply each array of effects by: one number or one for each entry, positive at all `x`."""
    if not (found := _factors(own, graphs)):
        return {}
    every = [factor for factors in found.values() for factor in factors]
    values = dict(zip(every, Program(own.examples, own.express(every))(*own.split(x)), strict=True))
    for name, factors in found.items():
        factors[:] = [f for f in factors if values[f].shape[1:] in ((), own.shapes[name]) and np.all(values[f] > 0)]
    return {name: pt.mul(*factors) for name, factors in found.items() if factors}

"""Coordinates for a non-centred hierarchy that many observations pin down.

The data then fix the product of a spread and its standard effects, which is a thin, bent ridge. In terms of
that product the ridge is straight. The choice changes how fast samplers mix, and never the integral.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends
from pymc_razor.model.coordinates.coordinates import Coordinates, steps_of
from pymc_razor.model.coordinates.recentring import Recentred


def _source(variable: Tensor) -> Tensor:
    """What `variable` is a rearrangement of."""
    while variable.owner and is_kind(variable.owner.op, "DimShuffle", "AdvancedSubtensor1", "AdvancedSubtensor"):
        variable = variable.owner.inputs[0]
    return variable


def centring(own: Coordinates, energy: Tensor, x: Array) -> dict[str, Any]:
    """Transforms for the arrays of effects that `energy` multiplies by one spread, which is positive at all `x`."""
    effects = {
        v.symbol: v
        for v in own.variables
        if v.initial.size > 1 and not own.model_graph.parents(v.name) and _is_linear(own.transforms[v.name])
    }
    found: dict[str, Any] = {}
    for product in ancestors([energy]):
        if not (product.owner and is_kind(getattr(product.owner.op, "scalar_op", None), "Mul")):
            continue
        factors = [_source(factor) for factor in product.owner.inputs]
        for effect, spread in (factors, factors[::-1]) if len(factors) == 2 else ():
            if (
                effect in effects
                and spread.ndim == 0
                and depends(spread, own.model_graph.examples)
                and not depends(spread, effects)
            ):
                (values,) = Program(own.examples, own.express([spread]))(*own.split(x))
                if np.all(values > 0):
                    scaled = Recentred(pt.zeros(()), 1 / spread, np.zeros(()), np.zeros(()))
                    found[effects[effect].name] = [*steps_of(own.transforms[effects[effect].name]), scaled]
    return found


def _is_linear(transform: Any) -> bool:
    return all(is_kind(step, "ZeroSumTransform") for step in steps_of(transform))

"""Holding some entries of some variables at given values, so that an integral runs over the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.model.coordinates.coordinates import Coordinates, is_elementwise, steps_of


def pinning(own: Coordinates, point: Mapping[str, Array]) -> dict[str, Any]:
    """Transforms under which each entry that is held has a coordinate to itself."""
    transforms = {}
    for name, values in point.items():
        variable, is_whole = own.model_graph.free[name], not np.isnan(values).any()
        transforms[name] = steps = [] if is_whole else steps_of(variable.transform)
        if steps or (variable.is_discrete and not is_whole):
            u = own.inputs[name]
            graphs = own.model_graph.bind([step.backward(u, *variable.rv.owner.inputs) for step in steps], own.examples)
            is_plain = not variable.is_discrete and all(is_elementwise(step, variable.rv) for step in steps)
            if not is_plain or name in own.periodic or any(depends(g, own.model_graph.examples) for g in graphs):
                raise UnsupportedModelError(
                    f"One entry of {name!r} cannot be held alone, because it is discrete or circular, or its range "
                    "depends on other values. Give all its entries, or write the null as a model for bayes_factor."
                )
    return transforms


def slice_through(coordinates: Coordinates, point: Mapping[str, Array]) -> tuple[Array, Array]:
    """The axes that stay free, and a point whose other coordinates give the entries that are held their values."""
    if not point:
        return np.arange(coordinates.dim), coordinates.initial
    values = coordinates.natural(coordinates.initial[None])
    values |= {name: np.where(np.isnan(array), values[name], array) for name, array in point.items()}
    x, free = coordinates.initial.copy(), np.ones(coordinates.dim, bool)
    there = coordinates.unconstrained(values, np.random.default_rng(0))[0]
    for name, array in point.items():
        is_held = ~np.isnan(array).ravel()
        axes = coordinates.axes[name][is_held]
        x[axes], free[axes] = array.ravel() if is_held.all() else there[axes], False
    return np.flatnonzero(free), x

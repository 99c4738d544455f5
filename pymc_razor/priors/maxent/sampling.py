"""Draws of a model's graphs under its prior."""

import warnings
from collections.abc import Sequence

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.instructions import Unbatchable
from pymc_razor.compiler.program import Program
from pymc_razor.priors.maxent.functions import Law


def sample_graphs(graphs: Sequence[Tensor], size: int, rng: np.random.Generator) -> list[Array]:
    """In batches. Loops, and a user's own `random`, which may not broadcast, are left to PyMC."""
    if not any(v.owner and is_kind(v.owner.op, "CustomDistRV", "SimulatorRV") for v in ancestors(graphs)):
        try:
            return Program({}, graphs, rng)(size=size)
        except Unbatchable:
            pass
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        found = pm.draw(list(graphs), draws=size, random_seed=rng)
    return [np.asarray(draws) if size > 1 else np.asarray(draws)[None] for draws in found]


def base_draws(law: Law, size: int, rng: np.random.Generator) -> Array:
    """None at all from a base that is improper or the user's own."""
    return sample_graphs([law.rv], size, rng)[0].astype(float) if law.is_normalised else np.empty((0, *law.shape))

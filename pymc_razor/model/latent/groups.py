"""The independent groups into which latent variables divide the rows of the data."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.model.latent.patterns import generic_graphs
from pymc_razor.model.reading.model_graph import ModelGraph

MOST_LATENT_VALUES = 5000


@dataclass(frozen=True)
class Groups:
    """Independent groups of rows, as tables with a line for each group, padded to a common length."""

    rows: Array
    present: Array
    """False where `rows` is padding."""
    entries: Array
    """The latent entries of each group. Padding is -1."""


def _table(labels: Array, used: Array) -> Array:
    members = [np.flatnonzero(labels == label) for label in used]
    table = np.full((len(used), max(1, *map(len, members))), -1)
    for line, found in zip(table, members, strict=True):
        line[: len(found)] = found
    return table


def find_groups(model_graph: ModelGraph, change: Tensor, tangent: Tensor, count: int, *, divide: bool = True) -> Groups:
    """Find the groups of rows that share no latent value.

    `change` is the derivative of `count` rows along `tangent`, a direction of the latent values. Without `divide`
    all the rows make one group.
    """
    (size,) = tangent.type.shape
    if size > MOST_LATENT_VALUES:
        raise UnsupportedModelError(
            f"There are {size:,} latent values to integrate out, and the limit is {MOST_LATENT_VALUES:,}. Use "
            "`outcomes`, or proper priors."
        )
    pattern = generic_graphs([change], model_graph.examples) if divide else None
    if pattern is None:
        return Groups(np.arange(count)[None], np.ones((1, count), bool), np.arange(size)[None])
    program = Program({tangent: np.zeros(size)}, pattern)
    batches = np.array_split(np.arange(size), 1 + size // 64)
    links = sparse.vstack([sparse.csr_array(program(1.0 * (b[:, None] == np.arange(size)))[0] != 0) for b in batches])
    labels = connected_components(sparse.block_array([[None, links], [links.T, None]]), directed=False)[1]
    used = np.unique(labels[size:])
    rows = _table(labels[size:], used)
    return Groups(np.maximum(rows, 0), rows >= 0, _table(labels[:size], used))

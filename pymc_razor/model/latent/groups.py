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
from pymc_razor.numerics.laplace.sparsity import TooDense, find_pattern

MOST_LATENT_VALUES = 5000
# No rule for independent groups takes larger ones.
LARGEST_GROUP = 8


@dataclass(frozen=True)
class Groups:
    """Independent groups of rows, as tables with a line for each group, padded to a common length."""

    rows: Array
    present: Array
    """False where `rows` is padding."""
    entries: Array
    """The latent entries of each group. Padding is -1."""


def _table(labels: Array, count: int) -> Array:
    """A line for each of `count` labels with the positions that have it, padded with -1."""
    sizes, order = np.bincount(labels, minlength=count), np.argsort(labels, kind="stable")
    table = np.full((count, sizes.max(initial=1)), -1)
    table[labels[order], np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]] = order
    return table


def _components(pattern: sparse.csr_array) -> tuple[Array, Array]:
    """The independent group of each column of a pattern, and of each row. Groups with columns are numbered first."""
    labels = connected_components(sparse.block_array([[None, pattern.T], [pattern, None]]), directed=False)[1]
    return labels[: pattern.shape[1]], labels[pattern.shape[1] :]


def group_columns(pattern: sparse.csr_array) -> tuple[Array, Array]:
    """Each independent group's columns as a padded table, and each row's group, which is the first if it has none."""
    columns, rows = _components(pattern)
    if np.bincount(columns).max() > LARGEST_GROUP:
        raise TooDense
    return _table(columns, columns.max() + 1), np.where(rows <= columns.max(), rows, 0)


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
    weights = np.random.default_rng(0).uniform(1, 2, size)
    return groups_of(find_pattern(lambda masks: program(masks * weights)[0] != 0, count, size))


def groups_of(pattern: sparse.csr_array) -> Groups:
    """The groups of a pattern that has an entry wherever a row depends on a latent value."""
    columns, rows = _components(pattern)
    used, groups = np.unique(rows), max(columns.max(), rows.max()) + 1
    table = _table(rows, groups)[used]
    return Groups(np.maximum(table, 0), table >= 0, _table(columns, groups)[used])

"""The independent groups into which latent variables divide the rows of the data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_razor.compat import Array, Tensor
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.graph.batched.program import Program
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.reading import Reading

MOST_LATENT_VALUES = 5000


@dataclass(frozen=True)
class Groups:
    """Tables with a line for each group, padded to a common length."""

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


def generic_values(reading: Reading, rng: np.random.Generator) -> dict[Tensor, Array]:
    """Values near the initial ones at which nothing is zero or equal by chance."""
    coordinates = Coordinates(reading, list(reading.free))
    x = coordinates.initial + 0.1 * rng.standard_normal((1, coordinates.dim))
    return {reading.free[name].symbol: value[0] for name, value in coordinates.natural(x).items()}


def find_groups(reading: Reading, change: Tensor, others: Mapping[Tensor, Array], tangent: Tensor) -> Groups:
    """`change` is the rows' derivative along `tangent`, and `others` has examples of its further inputs."""
    size = len(others[tangent])
    if size > MOST_LATENT_VALUES:
        raise UnsupportedModelError(
            f"There are {size:,} latent values to integrate out, and the limit is {MOST_LATENT_VALUES:,}. Use "
            "`outcomes`, or proper priors."
        )
    point = generic_values(reading, np.random.default_rng(0)) | dict(others)
    program, blocks = Program(point, [change]), []
    for units in np.array_split(np.arange(size), 1 + size // 64):
        arrays = [
            (units[:, None] == np.arange(size)) * 1.0 if v is tangent else np.broadcast_to(x, (len(units), *x.shape))
            for v, x in point.items()
        ]
        blocks.append(sparse.csr_array(program(*arrays)[0] != 0))
    links = sparse.vstack(blocks)
    labels = connected_components(sparse.block_array([[None, links], [links.T, None]]), directed=False)[1]
    used = np.unique(labels[size:])
    rows = _table(labels[size:], used)
    return Groups(np.maximum(rows, 0), rows >= 0, _table(labels[:size], used))

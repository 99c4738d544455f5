"""The determinant of an information matrix that falls into many small blocks, as with a parameter for each group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.surgery import depends
from pymc_razor.information.probes import Probes

FEWEST_BLOCKS = 8


@dataclass(frozen=True)
class Blocks:
    """Groups of parameters such that no row of the data depends on two of them."""

    owners: Sequence[Array]
    """For each Jacobian, the block that each of its columns depends on."""
    tangents: Mapping[str, Array]
    """For each variable, a few directions that each move one of its entries in every block."""
    is_vacant: Array
    """For each block, which of all those directions move nothing in it."""


def find_blocks(probes: Probes, names: Sequence[str], jacobians: Sequence[Sequence[Tensor]]) -> Blocks | None:
    """The blocks that Jacobians have at the probes, if those are many. They come in sets that share their columns."""
    graphs, symbols = [graph for some in jacobians for graph in some], probes.model_graph.examples
    # A choice that depends on a parameter may hand a row to another block, where no probe has been.
    if len(variables := np.repeat(names, [len(probes.tangents[name]) for name in names])) < FEWEST_BLOCKS or any(
        not getattr(v.type, "dtype", "").startswith("float") and depends(v, symbols) for v in ancestors(graphs)
    ):
        return None
    found = iter(probes.program(graphs)(probes.points))
    patterns = [sparse.csc_array(np.any([(next(found) != 0).any(axis=0) for _ in some], axis=0)) for some in jacobians]
    whole = sparse.hstack(patterns)
    count, labels = connected_components(whole @ whole.T, directed=False)
    if count < FEWEST_BLOCKS:
        return None
    tangents, filled = {}, []
    for name in names:
        own = labels[variables == name]
        places = np.array([np.sum(own[:i] == label) for i, label in enumerate(own)])
        is_moved = np.arange(places.max() + 1)[:, None] == places
        tangents[name] = np.tensordot(is_moved, probes.tangents[name], 1)
        filled += [np.bincount(own[row], minlength=count) for row in is_moved]
    return Blocks([labels[pattern.argmax(axis=0)] for pattern in patterns], tangents, np.transpose(filled) == 0)


def stacked_blocks(blocks: Blocks, products: Sequence[tuple[Tensor, Tensor, Tensor]]) -> Tensor:
    """The blocks, along a first axis, from each term's weights and its two Jacobians along the blocks' tangents."""
    size = blocks.is_vacant.shape[1]
    result = pt.constant(blocks.is_vacant[..., None] * np.eye(size), dtype="float64")
    for owners, (weight, left, right) in zip(blocks.owners, products, strict=True):
        result = pt.inc_subtensor(result[owners], (left * weight).T[:, :, None] * right.T[:, None])
    return (result + result.mT) / 2 if size > 1 else result

"""Replacing a quadrature rule by a few of its nodes, where the integrands span a small space.

The log densities of an exponential family are combinations of its sufficient statistics. So as many
nodes as there are statistics, with the right weights, give the expectation of every one of them.
"""

import numpy as np

from pymc_razor.array_types import Array

# What is left of the terms, each a share of its column's sum, when the chosen nodes span them all.
ROUNDING = 3e-15


def thin(terms: Array, most: int) -> tuple[Array, Array] | None:
    """For each row, some nodes and the factors on their terms that give the sum over all nodes.

    `terms` has shape (rows, nodes, columns), and is scaled so that its rounding errors are those of 1.
    The result has shape (chosen, rows), and is None if `most` nodes do not suffice.
    """
    rows, rest = np.arange(len(terms)), terms.copy()
    chosen: list[Array] = []
    loadings: list[Array] = []
    for _ in range(most + 1):
        norms = np.sqrt(np.einsum("rkc,rkc->rk", rest, rest))
        best = norms.argmax(axis=1)
        live = norms[rows, best] > ROUNDING * np.sqrt(terms.shape[2])
        if not live.any():
            break
        direction = rest[rows, best] * np.where(live, 1 / norms[rows, best], 0)[:, None]
        chosen.append(np.where(live, best, chosen[0] if chosen else best))
        loadings.append((rest @ direction[..., None])[..., 0])
        rest -= loadings[-1][..., None] * direction[:, None]
    else:
        return None
    index, table = np.array(chosen), np.stack(loadings, axis=1)
    triangle = np.triu(np.take_along_axis(table, index.T[:, None], axis=2))
    idle = np.einsum("rii->ri", triangle) == 0
    triangle += idle[:, None] * np.eye(len(index))
    return index, np.linalg.solve(triangle, table.sum(axis=2)[..., None])[..., 0].T

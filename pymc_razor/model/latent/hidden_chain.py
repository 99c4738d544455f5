"""Discrete latent values of which each depends only on its two neighbours, as in a hidden Markov model."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, depth_first_order

from pymc_razor.array_types import Array
from pymc_razor.model.latent.independent import ROW_COST
from pymc_razor.model.latent.part import Reduction, Sampler
from pymc_razor.model.latent.rows import Rows
from pymc_razor.numerics.laplace.field import Given
from pymc_razor.numerics.laplace.markov import draw_path, log_sum_over_paths
from pymc_razor.numerics.laplace.sparsity import TooDense

MOST_STATES = 16


def _chain_order(pattern: sparse.csr_array) -> Array:
    """An order of the columns in which each row's entries are neighbours. Separate chains follow one another."""
    links = sparse.csr_array(sparse.triu(pattern.T @ pattern, 1))
    links, size = links + links.T, pattern.shape[1]
    (chains, _), degrees = connected_components(links, directed=False), np.diff(links.indptr)
    if degrees.max() > 2 or degrees.sum() != 2 * (size - chains):
        raise TooDense
    # A walk from one more column, which is linked to every end, runs along each chain in turn.
    ends = sparse.csr_array((degrees < 2)[None])
    order = depth_first_order(
        sparse.block_array([[links, sparse.csr_array((size, 1), dtype=bool)], [ends, None]]), size
    )
    return order[0][1:]


class ChainSum(Reduction):
    """The sum over all the paths of a chain whose states run from `lowest` in `counts` steps."""

    description = "by the forward recursion"

    def __init__(self, rows: Rows, lowest: Array, counts: Array) -> None:
        self.part, self._rows, self._lowest, self._count = rows.part, rows, lowest, int(counts.max())
        if self._count > MOST_STATES or counts.min() < self._count:
            raise TooDense
        self._rank = rank = np.argsort(_chain_order(rows.pattern))
        # A row belongs to the link that ends at its later value.
        last = sparse.csr_array(rows.pattern.multiply(rank)).max(axis=1).toarray().ravel()
        self._adder = rows.adder(np.maximum(last - 1, 0), len(rank) - 1)
        # With all the even places in one state and all the odd ones in another, every link shows one pair of states.
        even, odd = np.divmod(np.arange(self._count**2)[:, None], self._count)
        self._states = lowest + np.where(rank % 2, odd, even)
        self.cost = ROW_COST * (rows.count + self._count * len(rank)) * self._count**2

    def _factors(self, given: Given, count: int) -> Array:
        sums = self._rows.sums(self._adder, given, np.broadcast_to(self._states, (count, *self._states.shape)))
        factors = np.moveaxis(sums.reshape(count, self._count, self._count, -1), 3, 1).copy()
        factors[:, 1::2] = factors[:, 1::2].mT.copy()
        return factors

    def log_mass(self, given: Given, count: int) -> Array:
        return log_sum_over_paths(self._factors(given, count))

    def sampler(self, given: Given, count: int) -> Sampler:
        factors = self._factors(given, count)
        return lambda rng: (self._lowest + draw_path(factors, rng)[:, self._rank], np.zeros(count))

    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        factors = self._factors(given, count)
        path, links = draw_path(factors / 2, rng), np.arange(factors.shape[1])
        chosen = factors[np.arange(count)[:, None], links, path[:, :-1], path[:, 1:]]
        return self._lowest + path[:, self._rank], chosen.sum(axis=1)

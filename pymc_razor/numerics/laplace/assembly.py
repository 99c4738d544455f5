"""The sparse product J' H J, for a batch of Jacobians J and Hessians H whose patterns are fixed."""

import numpy as np
from scipy import sparse

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.ordering import adding, cheapest_layout
from pymc_razor.numerics.laplace.sparsity import TooDense, colour_columns

# From this many columns on, those that share rows with all the others are multiplied as a dense matrix.
FEWEST_DENSE = 6
# Numbers in the work space of one matrix: 160 MB.
LARGEST_PRODUCT = 2 * 10**7
# Multiplications in one factorisation: about a tenth of a second.
MOST_WORK = 4e9


def _pairs(left: sparse.csr_array, hessian: sparse.coo_array, right: sparse.csr_array) -> tuple[Array, Array, Array]:
    """Each product in left' H right, as the numbers of an entry of H and of the columns on its two sides."""
    lefts, rights = np.diff(left.indptr)[hessian.row].astype(int), np.diff(right.indptr)[hessian.col].astype(int)
    if (counts := lefts * rights).sum() > LARGEST_PRODUCT:
        raise TooDense
    entry = np.repeat(np.arange(len(counts)), counts)
    i, j = np.divmod(np.arange(len(entry)) - (np.cumsum(counts) - counts)[entry], rights[entry])
    return entry, left.indices[left.indptr[hessian.row[entry]] + i], right.indices[right.indptr[hessian.col[entry]] + j]


class Assembly:
    """Forms J' H J in a `BandLayout`, from J and H as they are measured: with one row for each colour of columns.

    Parameters
    ----------
    jacobian, hessian
        The patterns of J, with shape (predictor, value), and of the symmetric H, with shape (predictor, predictor).
    labels
        The number of the variable to which each value belongs.

    Attributes
    ----------
    jacobian_masks, hessian_masks
        For each colour, which columns have it.
    is_alone
        For each predictor, whether H links it to no other.
    cost
        Roughly the time that one matrix takes to form and to factorise, as a count of operations on array entries.
    """

    def __init__(self, jacobian: sparse.csr_array, hessian: sparse.csr_array, labels: Array) -> None:
        (rows, size), links = jacobian.shape, hessian.tocoo()
        self.jacobian, self.hessian = jacobian, hessian
        colours, link_colours = colour_columns(jacobian), colour_columns(hessian)
        if (max(colours.max(), link_colours.max()) + 1) * max(rows, size) > LARGEST_PRODUCT:
            raise TooDense
        self.jacobian_masks = np.arange(colours.max() + 1)[:, None] == colours
        self.hessian_masks = np.arange(link_colours.max() + 1)[:, None] == link_colours
        is_dense = np.bincount(colours)[colours] == 1
        is_dense &= is_dense.sum() >= FEWEST_DENSE
        thin, thick = (sparse.csr_array(jacobian.multiply(mask)) for mask in (~is_dense, is_dense))
        for part in (thin, thick):
            part.eliminate_zeros()
        entry, i, j = map(np.concatenate, zip(_pairs(thin, links, thin), _pairs(thick, links, thin), strict=True))
        pattern = sparse.csr_array((np.ones(len(i), bool), (i, j)), shape=(size, size))
        self.layout = layout = cheapest_layout(pattern, labels, np.flatnonzero(is_dense))
        if layout.size > LARGEST_PRODUCT or layout.work > MOST_WORK:
            raise TooDense
        rank = layout.rank
        entry, i, j = (array[rank[i] >= rank[j]] for array in (entry, i, j))
        # Where each link of H, and each factor of each product, is found in the flattened measurements.
        link_places = link_colours[links.col] * rows + links.row
        self._factors = colours[i] * rows + links.row[entry], link_places[entry], colours[j] * rows + links.col[entry]
        self._adding = adding(layout.places(rank[i], rank[j]), layout.size)
        self._dense_colours = colours[is_dense]
        self._partners = np.tile(np.arange(rows), (len(self.hessian_masks), 1))
        self._is_linked = np.zeros(self._partners.shape, bool)
        self._partners.flat[link_places], self._is_linked.flat[link_places] = links.col, True
        self.is_alone = np.bincount(links.row[links.row != links.col], minlength=rows) == 0
        dense = len(self._dense_colours)
        self.cost = 3 * len(i) + layout.size + int(layout.work + dense**2 * rows) // 10

    def __call__(self, jacobians: Array, hessians: Array) -> Array:
        """The entries of each matrix as a row, from measurements of shape (matrix, colour, predictor)."""
        count, (left, middle, right) = len(jacobians), self._factors
        j, h = (np.ascontiguousarray(array.reshape(count, -1).T) for array in (jacobians, hessians))
        products = j.take(left, axis=0)
        products *= h.take(middle, axis=0)
        products *= j.take(right, axis=0)
        entries = np.ascontiguousarray((self._adding @ products).T)
        if dense := len(self._dense_colours):
            columns, border = jacobians[:, self._dense_colours], self.layout.border
            weights = np.where(self._is_linked, hessians, 0.0)
            weighted = sum(weights[:, [k]] * columns.take(others, axis=2) for k, others in enumerate(self._partners))
            corner = np.arange(border**2).reshape(border, border)[-dense:, -dense:] + self.layout.size - border**2
            entries[:, corner] = weighted @ columns.mT
        return entries

    def transposed(self, jacobians: Array, vectors: Array) -> Array:
        """J' v for a row v for each matrix."""
        pairs = zip(jacobians.swapaxes(0, 1), self.jacobian_masks, strict=True)
        return np.sum([slopes * vectors @ self.jacobian * mask for slopes, mask in pairs], axis=0)

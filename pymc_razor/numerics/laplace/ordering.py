"""The order in which the rows of a sparse symmetric matrix are eliminated: a head, a band and a dense border.

Independent groups and chains make a narrow band. The smaller of two crossed factors, and coefficients that reach every
row, go into the border, which is eliminated last (a Schur complement, as in Bates et al. 2015). Rows that have few
neighbours and none among each other, such as a map's independent effects, are the head and go first.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from pymc_razor.array_types import Array, cuts_for

# The time for a product of two entries of the head, in multiplications by LAPACK.
PAIR_WORK = 40
# With less work than this a head is not looked for.
LEAST_WORK = 3e5


@dataclass(frozen=True, eq=False)
class BandLayout:
    """An order for the rows of a symmetric matrix, and a place in a flat array for each entry of its lower half.

    That array holds the head's diagonal, its links, the band, the border's side and the border's corner.
    """

    order: Array
    """The original index of each row, the head's first and the border's last."""
    length: int
    """The number of rows in the band."""
    width: int
    """The number of the band's diagonals, the main one included."""
    head: int = 0
    links: Array = field(default_factory=lambda: np.zeros((2, 0), int))
    """For each entry below the head's diagonal, its column and its row, in ascending order."""

    @cached_property
    def rank(self) -> Array:
        """The place of each original row in `order`."""
        return np.argsort(self.order)

    @property
    def border(self) -> int:
        return len(self.order) - self.head - self.length

    @property
    def head_size(self) -> int:
        return self.head + self.links.shape[1]

    @property
    def size(self) -> int:
        return self.head_size + self.length * (self.width + self.border) + self.border**2

    @cached_property
    def cuts(self) -> list[slice]:
        """Where the band, the side and the corner lie in what follows the head."""
        return cuts_for([self.length * self.width, self.length * self.border, self.border**2])

    @cached_property
    def diagonal(self) -> Array:
        """The places of the diagonal's entries."""
        return self.places(*np.tile(np.arange(len(self.order)), (2, 1)))

    @property
    def work(self) -> float:
        """Roughly the number of multiplications that a factorisation takes. LAPACK's are slower in the band."""
        inner = self.length * (4.0 * self.width * (self.width + self.border) + self.border**2) + self.border**3
        return inner + _head_work(np.bincount(self.links[0]))

    def places(self, i: Array, j: Array) -> Array:
        """Where the entries go whose rows `i` and columns `j`, counted in the new order, have i >= j."""
        links = np.searchsorted(self.links[0] * len(self.order) + self.links[1], j * np.int64(len(self.order)) + i)
        in_head, i, j = np.where(i == j, j, self.head + links), i - self.head, j - self.head
        band, row = self.length * self.width, i - self.length
        corner = band + self.border * self.length + row * self.border + j - self.length
        rest = np.where(
            row < 0, j * self.width + i - j, np.where(j < self.length, band + row * self.length + j, corner)
        )
        return np.where(j < 0, in_head, self.head_size + rest)

    @cached_property
    def fill(self) -> tuple[Array, Array, sparse.csr_array]:
        """The pairs of links that share a column, and the matrix that adds their products to what follows the head."""
        numbers = np.arange(self.links.shape[1])
        counts = numbers - np.searchsorted(self.links[0], self.links[0]) + 1
        lower = np.repeat(numbers, counts)
        upper = lower - (np.arange(len(lower)) - (np.cumsum(counts) - counts)[lower])
        places = self.places(self.links[1, lower], self.links[1, upper]) - self.head_size
        return lower, upper, adding(places, self.size - self.head_size)

    @cached_property
    def link_sums(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The matrices that add up a number for each link: by its column, and by its row after the head."""
        return adding(self.links[0], self.head), adding(self.links[1] - self.head, len(self.order) - self.head)


def adding(places: Array, size: int) -> sparse.csr_array:
    """The matrix that adds each entry of a vector to its place in one of this size."""
    return sparse.csr_array((np.ones(len(places)), (places, np.arange(len(places)))), shape=(size, len(places)))


def _head_work(links: Array) -> float:
    """From the number of links in each of its columns."""
    return PAIR_WORK * float(links @ (links + 9.0)) / 2


def _without_head(pattern: sparse.csr_array, labels: Array, others: Array, dense: Array) -> BandLayout:
    """The best of the layouts of `others` and `dense` whose border holds the smaller variables or the long rows."""
    counts = np.bincount(labels[others], minlength=1)
    sizes, degrees = counts[labels[others]], np.diff(pattern.indptr)[others]
    choices = [sizes >= size for size in np.unique(sizes)[::-1][:6]] + [labels[others] == np.argmax(counts)]
    choices += [degrees <= 4 * np.median(degrees)] if len(others) else []
    layouts = [BandLayout(np.r_[others, dense], 0, 1)]
    for chosen in {choice.tobytes(): choice for choice in choices if choice.any()}.values():
        inner = pattern[others[chosen]][:, others[chosen]]
        order = reverse_cuthill_mckee(sparse.csr_matrix(inner), symmetric_mode=True)
        entries, rank = inner.tocoo(), np.argsort(order)
        width = 1 + int(np.abs(rank[entries.row] - rank[entries.col]).max(initial=0))
        layouts.append(BandLayout(np.r_[others[chosen][order], others[~chosen], dense], len(order), width))
    return min(layouts, key=lambda layout: layout.work)


def cheapest_layout(pattern: sparse.csr_array, labels: Array, dense: Array) -> BandLayout:
    """The layout that is quickest to factorise, of those whose head is nothing or one of the larger variables.

    `labels` numbers the variable to which each row belongs. The rows that are `dense` end the border.
    """
    others = np.setdiff1d(np.arange(len(labels)), dense)
    best = _without_head(pattern, labels, others, dense)
    for label in np.argsort(-np.bincount(labels[others]))[:3] if best.work > LEAST_WORK else ():
        head, rest = others[labels[others] == label], others[labels[others] != label]
        row, column = sparse.csr_array(pattern + pattern.T)[head].nonzero()
        row, column = (index[head[row] != column] for index in (row, column))
        if not rest.size or np.isin(column, head).any() or _head_work(np.bincount(row)) > best.work:
            continue
        links = sparse.csr_array((np.ones(len(row), bool), (row, column)), shape=(len(head), len(labels)))
        inner = _without_head(sparse.csr_array(pattern + links.T @ links), labels, rest, dense)
        rank = np.argsort(order := np.r_[head, inner.order])[column]
        found = replace(inner, order=order, head=len(head), links=np.array([row, rank])[:, np.lexsort([rank, row])])
        best = min(best, found, key=lambda layout: layout.work)
    return best

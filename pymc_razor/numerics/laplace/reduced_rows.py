"""The quadratic form of many Gaussian values as a short sum of fixed ones, so that the rows are gone through only once.

The slopes J of the predictors and the curvature H in them change with the other parameters, but as a rule every entry
is a fixed combination of a few *pivots* among them. So J' H J is a sum of fixed matrices, each times a product of three
pivots, and only the pivots need be computed at each point (as in Chaturantabut and Sorensen 2010).
"""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.assembly import Assembly

# The share of an entry that is put down to rounding, and the share by which a witness may miss.
ROUNDING, MISS = 1e-11, 1e-9
# Probes beyond the number of pivots, which show that there are no further ones.
SPARE_PROBES = 4
WITNESSES = 16
# A dense product is this many times as quick for each entry as a sparse one.
DENSE_GAIN = 16


class NoPivots(Exception):
    """The entries are no combinations of a few."""


@dataclass(frozen=True)
class Pivots:
    """How the entries of an array follow from a few of them."""

    places: Array
    """The ascending places of the pivots and of some further entries, the witnesses, in the flattened array."""
    chosen: Array
    """Which of those are the pivots."""
    shares: Array
    """For each pivot, a row of what it adds to every entry."""

    def read(self, found: Array) -> tuple[Array, Array]:
        """The pivots among the entries at `places`, with a row for each point, and where the witnesses agree."""
        pivots, shares = found[:, self.chosen], self.shares[:, self.places]
        return pivots, (np.abs(pivots @ shares - found) <= MISS * np.abs(pivots) @ np.abs(shares)).all(axis=1)


def find_pivots(probes: Array) -> Pivots:
    """The pivots of an array of which each row of `probes` is a flattened example."""
    sizes = np.linalg.norm(probes, axis=0)
    if not np.isfinite(sizes).all() or not (used := np.flatnonzero(sizes)).size:
        raise NoPivots
    units = probes[:, used] / sizes[used]
    rest, chosen = units.copy(), list[np.intp]()
    while (left := np.einsum("ij,ij->j", rest, rest)).max() > ROUNDING**2:
        if len(chosen) == len(probes) - SPARE_PROBES:
            raise NoPivots
        chosen.append(np.argmax(left))
        axis = rest[:, chosen[-1]] / np.sqrt(left.max())
        rest -= np.outer(axis, axis @ rest)
    parts, shares = np.linalg.pinv(units[:, chosen]) @ units, np.zeros((len(chosen), len(sizes)))
    # What rounding leaves of a pivot in an entry would swamp it where that pivot is very large.
    shares[:, used] = np.where(np.abs(parts) > ROUNDING, parts, 0) * sizes[used] / sizes[used[chosen], None]
    places = np.union1d(used[chosen], np.random.default_rng(0).choice(used, WITNESSES))
    return Pivots(places, np.searchsorted(places, used[chosen]), shares)


def _unfolded(pattern: sparse.csr_array, masks: Array, measured: Array) -> tuple[sparse.coo_array, Array]:
    """A matrix from its measurements, which are flat, with a row for each colour after a first one; and that row."""
    entries, rows = pattern.tocoo(), measured.reshape(-1, pattern.shape[0])
    values = rows[1 + masks.argmax(axis=0)[entries.col], entries.row]
    kept = np.flatnonzero(values)
    return sparse.coo_array((values[kept], (entries.row[kept], entries.col[kept])), pattern.shape), rows[:1].T


class ReducedRows:
    """The quadratic form, from the pivots of two arrays with axes (1 + colour, predictor).

    `slopes` has the predictors at zero, and then their slopes. `curvatures` has the log density's gradient in the
    predictors where they are zero, and then how fast that falls.
    """

    def __init__(self, assembly: Assembly, slopes: Pivots, curvatures: Pivots) -> None:
        self.slopes, self.curvatures, layout = slopes, curvatures, assembly.layout
        rows, size = assembly.jacobian.shape
        rank, length = np.r_[np.argsort(layout.order), size], layout.size + size + 1
        # One more value and one more predictor, which are both 1, carry the terms of the first degree.
        sides = [sparse.csr_array(([1.0], ([rows], [size])), (rows + 1, size + 1))]
        for row in slopes.shares:
            matrix, offsets = _unfolded(assembly.jacobian, assembly.jacobian_masks, row)
            sides.append(sparse.block_array([[matrix, offsets], [None, np.zeros((1, 1))]], format="csr"))
        terms, columns = [], []
        for m, row in enumerate(curvatures.shares):
            matrix, pulls = _unfolded(assembly.hessian, assembly.hessian_masks, row)
            middle = sparse.block_array([[matrix, -pulls], [-pulls.T, None]], format="csr")
            for first, second in itertools.combinations_with_replacement(range(len(sides)), 2):
                product = sides[first].T @ (middle @ sides[second])
                if (whole := sparse.coo_array(product + product.T if first < second else product)).nnz:
                    i, j = rank[whole.row], rank[whole.col]
                    places = np.where(i < size, layout.places(i, j), layout.size + whole.col)[i >= j]
                    terms.append((first, second, m))
                    columns.append(sparse.coo_array((whole.data[i >= j], (places, 0 * places)), (length, 1)))
        self._terms, self._ends = np.array(terms).T, [layout.size, layout.size + size]
        self._matrix = sparse.hstack(columns, format="csc")
        is_dense = length * len(terms) < DENSE_GAIN * self._matrix.nnz
        self._dense = self._matrix.T.toarray() if is_dense else None
        self.cost = self._matrix.nnz // 2 + 4 * layout.size + 10 * size + int(layout.work) // 20

    def __call__(self, slopes: Array, curvatures: Array) -> tuple[Array, Array, Array]:
        """For each point the precision's entries, and what the predictors add to the value and the gradient at zero.

        The arguments are the entries at the places of the two `Pivots`. The value is NaN where a witness disagrees.
        """
        (a, agree), (h, also) = self.slopes.read(slopes), self.curvatures.read(curvatures)
        a, (first, second, m) = np.column_stack([np.ones(len(a)), a]), self._terms
        weights = a[:, first] * a[:, second] * h[:, m]
        sums = np.ascontiguousarray((self._matrix @ weights.T).T) if self._dense is None else weights @ self._dense
        entries, pulls, corner = np.split(sums, self._ends, axis=1)
        return entries, np.where(agree & also, -corner[:, 0] / 2, np.nan), -pulls

"""Cholesky factors of many sparse precision matrices that have one `BandLayout`, each plus a part of low rank."""

import numpy as np
from scipy.linalg import blas, lapack

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.ordering import BandLayout

# Matrices with larger entries are taken to have overflowed, which keeps infinities out of a batch's shared band.
LARGEST_ENTRY = 1e120
# A pivot below this share of its diagonal entry has lost nearly all of its digits.
SMALLEST_PIVOT = 1e-13
# A border of up to this many rows is factorised sooner for a whole batch than by a call of LAPACK for each matrix.
MOST_ELIMINATED = 10


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0] if vectors.shape[1] else np.zeros(matrices.shape[:2])


class _SmallCorner:
    """The Cholesky factors of matrices that are given by their lower halves, by elimination in all at once.

    The `pivots` of one that is not positive definite are not all above zero.
    """

    def __init__(self, matrices: Array) -> None:
        count, size = matrices.shape[:2]
        rows, identity = np.empty((size, 2 * size, count)), np.eye(size)
        rows[:, :size], rows[:, size:] = matrices.T, identity[..., None]
        for j in range(size):
            rows[j, j:] /= np.sqrt(np.where(rows[j, j] > 0, rows[j, j], np.nan))
            rows[j + 1 :, j + 1 : size + j + 1] -= rows[j, j + 1 : size, None] * rows[j, j + 1 : size + j + 1]
        self.pivots = rows.diagonal()
        self._inverses = np.where(
            (self.pivots > 0).all(axis=1)[:, None, None], rows[:, size:].transpose(2, 0, 1), identity
        )

    def solve(self, vectors: Array, transposed: bool) -> Array:
        return _times(self._inverses.mT if transposed else self._inverses, vectors)

    def transposed_times(self, vectors: Array) -> Array:
        return np.linalg.solve(self._inverses.mT, vectors[..., None])[..., 0]


class _LargeCorner:
    """The same by LAPACK, which overwrites the matrices. Its columns are their rows, so it sees the upper halves."""

    def __init__(self, matrices: Array) -> None:
        found = [lapack.dpotrf(matrix.T, clean=0, overwrite_a=1) for matrix in matrices]
        self._factors = [np.eye(len(factor), order="F") if failure else factor for factor, failure in found]
        self.pivots = np.array([factor.diagonal() * (not failure) for factor, failure in found])

    def solve(self, vectors: Array, transposed: bool) -> Array:
        return np.array([blas.dtrsv(a, x, trans=not transposed) for a, x in zip(self._factors, vectors, strict=True)])

    def transposed_times(self, vectors: Array) -> Array:
        return np.array([blas.dtrmv(a, x) for a, x in zip(self._factors, vectors, strict=True)])


class BandFactor:
    """Square roots L of a batch of matrices Q + U U', with each Q given as a row of `entries` in `layout`.

    Attributes
    ----------
    log_det
        The log determinant of each L. It is NaN where the matrix is not positive definite in floating point.
    """

    @np.errstate(all="ignore")
    def __init__(self, layout: BandLayout, entries: Array, low_rank: Array | None = None) -> None:
        """`low_rank` holds the columns of each U, with shape (matrix, column, row)."""
        self._layout, count, length, border = layout, len(entries), layout.length, layout.border
        self._is_sound = np.maximum(entries.max(axis=1), -entries.min(axis=1)) < LARGEST_ENTRY
        entries = entries if self._is_sound.all() else np.where(self._is_sound[:, None], entries, 0.0)
        band, side, corner = (entries[:, layout.head_size :][:, cut] for cut in layout.cuts)
        self._diagonal, self._roots = entries.take(layout.diagonal, axis=1), entries[:, :0]
        if layout.head:
            rest = self._after_head(entries)
            band, side, corner = (rest[:, cut] for cut in layout.cuts)
        self._band = self._factor_band(band.reshape(count, length, layout.width))
        side = side if self._is_sound.all() else side * self._is_sound[:, None]
        self._side = self._solve_band(side.reshape(count, border, length), "N")
        reduced = corner.reshape(count, border, border) - (self._side @ self._side.mT if length else 0)
        self._corner = (_SmallCorner if border <= MOST_ELIMINATED else _LargeCorner)(reduced)
        roots = np.concatenate([self._roots, self._band[..., 0], self._corner.pivots], axis=1)
        self._is_sound &= (roots**2 > SMALLEST_PIVOT * np.abs(self._diagonal)).all(axis=1)
        log_det = np.log(roots).sum(axis=1)
        self._axes: Array | None = None
        if low_rank is not None:
            columns = np.stack([self.whiten(column) for column in low_rank.swapaxes(0, 1)], axis=2)
            axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
            self._axes, self._shrinking = axes, 1 / np.hypot(1, lengths)
            log_det += np.log(np.hypot(1, lengths)).sum(axis=1)
        self.log_det = np.where(self._is_sound, log_det, np.nan)

    def _after_head(self, entries: Array) -> Array:
        """Factorise the head, and return the entries that its elimination leaves."""
        layout, (lower, upper, adding) = self._layout, self._layout.fill
        pivots, links, rest = np.split(entries, [layout.head, layout.head_size], axis=1)
        self._is_sound &= (pivots > 1 / LARGEST_ENTRY).all(axis=1)
        self._roots = np.sqrt(np.where(self._is_sound[:, None], pivots, 1.0))
        self._links = np.ascontiguousarray((links / self._roots[:, layout.links[0]]).T) * self._is_sound
        return rest - (adding @ (self._links[lower] * self._links[upper])).T

    def _factor_band(self, band: Array) -> Array:
        """The bands of all the matrices, end to end, are one band, so one call of LAPACK factorises them all."""
        self._is_sound &= band[..., 0].min(axis=1, initial=1) > 1 / LARGEST_ENTRY
        (count, length, width), identity = band.shape, np.arange(band.shape[2]) == 0
        result, first = np.where(self._is_sound[:, None, None], band, identity), 0
        if width == 1:
            return np.sqrt(result)
        while first < count:
            found, failure = lapack.dpbtrf(result[first:].reshape(-1, width).T, lower=1)
            last = first + (failure - 1) // length if failure else count
            result[first:last] = found.T.reshape(-1, length, width)[: last - first]
            self._is_sound[last : last + 1], first = False, last + 1
        # A factor that has lost its digits could overflow in a solve, and spoil the matrices that follow it.
        self._is_sound &= (result[..., 0] ** 2 > SMALLEST_PIVOT * band[..., 0]).all(axis=1)
        result[~self._is_sound] = identity
        return result

    def _solve_band(self, sides: Array, transpose: str) -> Array:
        """For right-hand sides of shape (matrix, side, row)."""
        count, length, width = self._band.shape
        if width == 1 or not sides.size:
            return sides / self._band[:, None, :, 0]
        stacked = sides.swapaxes(0, 1).reshape(-1, count * length).T
        found = lapack.dtbtrs(self._band.reshape(-1, width).T, stacked, uplo="L", trans=transpose)[0]
        return found.T.reshape(-1, count, length).swapaxes(0, 1)

    def diagonal_form(self, x: Array) -> Array:
        """x' D x for a row x for each matrix, whose diagonal is D. Rounding moves x' Q x in proportion to it."""
        return np.vecdot(self._diagonal, x.take(self._layout.order, axis=1) ** 2)

    def _shrink(self, x: Array, power: int = 1) -> Array:
        if self._axes is None:
            return x
        return x + _times(self._axes, (self._shrinking**power - 1) * _times(self._axes.mT, x))

    def whiten(self, gradients: Array) -> Array:
        """L^-1 g for a row g for each matrix: a gradient in the coordinates that make the normal standard."""
        is_finite = (np.abs(gradients).max(axis=1) < LARGEST_ENTRY) & self._is_sound
        layout = self._layout
        g = np.where(is_finite[:, None], gradients.take(layout.order, axis=1), 0.0)
        head, g = g[:, : layout.head], g[:, layout.head :]
        if layout.head:
            head = head / self._roots
            g = g - (layout.link_sums[1] @ (self._links * head.T[layout.links[0]])).T
        first = self._solve_band(g[:, None, : layout.length], "N")[:, 0]
        second = self._corner.solve(g[:, layout.length :] - _times(self._side, first), transposed=False)
        return self._shrink(np.concatenate([head, first, second], axis=1))

    def colour(self, noise: Array) -> Array:
        """L'^-1 e for a row e for each matrix. If e is standard normal, the result has the matrix as its precision."""
        noise, layout = self._shrink(noise), self._layout
        end = layout.head + layout.length
        head, band, border = noise[:, : layout.head], noise[:, layout.head : end], noise[:, end:]
        second = self._corner.solve(border, transposed=True)
        first = self._solve_band((band - _times(self._side.mT, second))[:, None], "T")[:, 0]
        ordered = np.concatenate([head, first, second], axis=1)
        if layout.head:
            ordered[:, : layout.head] = (head - self._pulls(ordered)) / self._roots
        return ordered.take(layout.rank, axis=1)

    def uncolour(self, x: Array) -> Array:
        """L' x for a row x for each matrix: the noise that `colour` turns into it."""
        layout = self._layout
        head, band, border = np.split(x := x.take(layout.order, axis=1), [layout.head, layout.head + layout.length], 1)
        first = _times(self._side.mT, border)
        for offset in range(min(layout.width, layout.length)):
            first[:, : layout.length - offset] += self._band[:, : layout.length - offset, offset] * band[:, offset:]
        head = head * self._roots + self._pulls(x) if layout.head else head
        return self._shrink(np.hstack([head, first, self._corner.transposed_times(border)]), power=-1)

    def _pulls(self, ordered: Array) -> Array:
        """What the rows after the head add to the head's part of L' x."""
        layout = self._layout
        return np.transpose(layout.link_sums[0] @ (self._links * ordered.T[layout.links[1]]))

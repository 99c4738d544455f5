"""Rules for matrix products, factorisations and solves. A failure gives NaN at that point alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse

from pymc_razor.array_types import Array
from pymc_razor.compat import is_kind
from pymc_razor.compiler.rules.rule import Slot, Step, Unbatchable, pointwise, rule

# Beyond this order LAPACK on one matrix at a time beats a row-by-row sweep over the batch.
LARGEST_SWEPT_ORDER = 32


def product(a: Array, b: Array) -> Array:
    """A constant factor makes the whole batch a single matrix product."""
    if a.shape[2] == 1:
        return a * b
    if len(b) == 1:
        return (a.reshape(len(a) * a.shape[1], a.shape[2]) @ b[0]).reshape(*a.shape[:2], b.shape[2])
    return product(b.mT, a.mT).mT if len(a) == 1 else a @ b


@rule("Dot", "Dot22")
def _dot(node: Any, slots: Sequence[Slot]) -> Step:
    dtype = np.result_type(*(slot.example for slot in slots))
    wide = np.result_type(dtype, float)
    return lambda a, b: product(a.astype(wide, copy=False), b).astype(dtype, copy=False)


SPARSE_PRODUCTS = ("SparseDot", "SparseStructuredDot")


def sparse_product(matrix: Any, x: Array, axis: int) -> Array:
    """A sparse matrix applied to one axis of a dense array."""
    x = np.moveaxis(x, axis, 0)
    return np.moveaxis((matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:]), 0, axis)


@rule(*SPARSE_PRODUCTS)
def _sparse_dot(node: Any, slots: Sequence[Slot]) -> Step:
    """A constant sparse matrix times a dense vector or matrix, on either side."""
    left, right = (sparse.issparse(slot.example) for slot in slots)
    if left == right:
        raise Unbatchable
    return (lambda a, b: sparse_product(a, b, 1)) if left else lambda a, b: sparse_product(b.T, a, -1)


def _cholesky_by_columns(a: Array) -> Array:
    factor = np.zeros(a.shape)
    for j in range(a.shape[1]):
        column = a[:, j:, j] - (factor[:, j:, :j] @ factor[:, j, :j, None])[..., 0]
        factor[:, j:, j] = column / np.sqrt(column[:, :1])
    factor[np.isnan(factor).any(axis=(1, 2))] = np.nan
    return factor


@rule("Cholesky")
def _cholesky(node: Any, slots: Sequence[Slot]) -> Step:
    def lower(a: Array) -> Array:
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return _cholesky_by_columns(a)

    return lower if node.op.lower else lambda a: lower(a.mT).mT


def _substitute(a: Array, b: Array, lower: bool, unit: bool = False) -> Array:
    order, size = a.shape[1], max(len(a), len(b))
    result = np.array(np.broadcast_to(b, (size, *b.shape[1:])), dtype=float)
    if order > LARGEST_SWEPT_ORDER:
        for point, matrix in enumerate(np.broadcast_to(a, (size, order, order))):
            result[point] = scipy.linalg.blas.dtrsm(1.0, matrix, result[point], lower=lower, diag=unit)
        return result
    for i in range(order) if lower else reversed(range(order)):
        known = slice(0, i) if lower else slice(i + 1, order)
        result[:, i] -= (a[:, i, None, known] @ result[:, known])[:, 0]
        if not unit:
            result[:, i] /= a[:, i, i, None]
    return result


def _or_pointwise(step: Step, node: Any, slots: Sequence[Slot]) -> Step:
    """NumPy refuses a whole batch for one singular matrix."""

    def guarded(*arrays: Array) -> Any:
        try:
            return step(*arrays)
        except np.linalg.LinAlgError:
            return pointwise(node, slots)(*arrays)

    return guarded


@rule("SolveTriangular", "CholeskySolve", "Solve")
def _solve(node: Any, slots: Sequence[Slot]) -> Step:
    op = node.op

    def solve(a: Array, b: Array) -> Array:
        if is_kind(op, "SolveTriangular"):
            return _substitute(a, b, op.lower, op.unit_diagonal)
        if is_kind(op, "CholeskySolve"):
            factor = a if op.lower else a.mT
            return _substitute(factor.mT, _substitute(factor, b, lower=True), lower=False)
        if op.assume_a in ("sym", "her", "pos"):
            half = a if op.lower else a.mT
            a = np.tril(half) + np.tril(half, -1).mT
        return np.linalg.solve(a, b)

    step = solve if op.b_ndim == 2 else lambda a, b: solve(a, b[..., None])[..., 0]
    return _or_pointwise(step, node, slots)


_WHOLE: dict[str, Step] = {
    "MatrixInverse": np.linalg.inv,
    "Det": np.linalg.det,
    "SLogDet": lambda a: list(np.linalg.slogdet(a)),
}


@rule(*_WHOLE)
def _whole(node: Any, slots: Sequence[Slot]) -> Step:
    return _or_pointwise(_WHOLE[type(node.op).__name__], node, slots)

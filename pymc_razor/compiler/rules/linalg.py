"""Matrix products, factorisations and solves. A failure gives NaN at that point alone."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse

from pymc_razor.array_types import Array
from pymc_razor.compat import PYMC_5, kind_names
from pymc_razor.compiler.instructions import Instruction, Slot, Unbatchable
from pymc_razor.compiler.numpy_backend import Kernel, kernel
from pymc_razor.compiler.passes.differentiation import Backward, derivative
from pymc_razor.compiler.tracing import TRANSLATIONS, Tracer, translation

# Beyond this order LAPACK on one matrix at a time beats a row-by-row sweep over the batch.
LARGEST_SWEPT_ORDER = 32


def _product(a: Array, b: Array) -> Array:
    """A constant factor makes the whole batch a single matrix product."""
    if a.shape[2] == 1:
        return a * b
    if len(b) == 1:
        return (a.reshape(len(a) * a.shape[1], a.shape[2]) @ b[0]).reshape(*a.shape[:2], b.shape[2])
    return _product(b.mT, a.mT).mT if len(a) == 1 else a @ b


@kernel("Dot")
def _dot(inputs: Sequence[Slot]) -> Kernel:
    dtype = np.result_type(*(slot.dtype for slot in inputs))
    wide = np.result_type(dtype, float)
    return lambda a, b: _product(a.astype(wide, copy=False), b).astype(dtype, copy=False)


@derivative("Dot")
def _through_dot(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    tape = backward.tape
    (other,) = tape.emit("Transpose", ((1, 0),), [step.inputs[1 - i]])
    adjoint = tape.broadcast(adjoint, step.outputs[0].shape)
    return tape.repeat(step, [other, adjoint] if i else [adjoint, other])


@kernel("Inner")
def _inner(inputs: Sequence[Slot]) -> Kernel:
    """The sum of all entries of the product of two arrays, with every axis kept."""
    ones = (1,) * len(inputs[0].shape)
    return lambda x, y: np.vecdot(x.reshape(len(x), -1), y.reshape(len(y), -1), dtype=float).reshape(-1, *ones)


@derivative("Inner")
def _through_inner(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    return backward.multiply(adjoint, step.inputs[1 - i])


@kernel("Linear")
def _linear(inputs: Sequence[Slot], matrices: list[Array], shape: tuple[int, ...]) -> Kernel:
    """The sum of each flattened input times its own constant matrix."""

    def run(*arrays: Array) -> Array:
        parts = (a.reshape(len(a), -1) @ matrix for a, matrix in zip(arrays, matrices, strict=True))
        return functools.reduce(np.add, parts).reshape(-1, *shape)

    return run


@derivative("Linear")
def _through_linear(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    adjoint = backward.tape.broadcast(adjoint, step.outputs[0].shape)
    return backward.tape.emit("Linear", ([step.attributes[0][i].T], step.inputs[i].shape), [adjoint])[0]


@translation("SparseDot", "SparseStructuredDot")
def _translate_sparse_dot(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """A constant sparse matrix times a dense vector or matrix, on either side."""
    a, b = (slot.example for slot in inputs)
    if sparse.issparse(a) == sparse.issparse(b):
        raise Unbatchable
    attributes, dense = ((a, 1), inputs[1]) if sparse.issparse(a) else ((b.T, -1), inputs[0])
    return tape.emit("SparseDot", attributes, [dense])


@kernel("SparseDot")
def _sparse_dot(inputs: Sequence[Slot], matrix: Any, axis: int) -> Kernel:
    """A sparse matrix applied to one axis of the batch of a dense array."""

    def run(x: Array) -> Array:
        x = np.moveaxis(x, axis, 0)
        return np.moveaxis((matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:]), 0, axis)

    return run


@derivative("SparseDot")
def _through_sparse_dot(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    (matrix, axis), adjoint = step.attributes, backward.tape.broadcast(adjoint, step.outputs[0].shape)
    return backward.tape.emit("SparseDot", (matrix.T, axis), [adjoint])[0]


# The properties of these Ops that become the attributes of their instructions.
_PROPERTIES = {
    "Dot": (),
    "Cholesky": ("lower",),
    "SolveTriangular": ("lower", "unit_diagonal"),
    "CholeskySolve": ("lower",),
    "Solve": ("lower", "assume_a"),
    "MatrixInverse": (),
    "Det": (),
    "SLogDet": (),
}


@translation(*_PROPERTIES)
def _translate_by_properties(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    names = next(_PROPERTIES[kind] for kind in kind_names(node.op) if kind in _PROPERTIES)
    return tape.emit_node(node, inputs, *(getattr(node.op, name) for name in names))


def _cholesky_by_columns(a: Array) -> Array:
    factor = np.zeros(a.shape)
    for j in range(a.shape[1]):
        column = a[:, j:, j] - (factor[:, j:, :j] @ factor[:, j, :j, None])[..., 0]
        factor[:, j:, j] = column / np.sqrt(column[:, :1])
    factor[np.isnan(factor).any(axis=(1, 2))] = np.nan
    return factor


@kernel("Cholesky")
def _cholesky(inputs: Sequence[Slot], is_lower: bool) -> Kernel:
    def run(a: Array) -> Array:
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return _cholesky_by_columns(a)

    return run if is_lower else lambda a: run(a.mT).mT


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


def _or_nan(function: Kernel, *arrays: Array) -> Array:
    """NumPy refuses a whole batch for one singular matrix, so the points are then taken one at a time."""
    try:
        return function(*arrays)
    except np.linalg.LinAlgError:
        if (size := max(map(len, arrays))) == 1:
            return np.full(arrays[-1].shape, np.nan)
        return np.concatenate([_or_nan(function, *(a[i % len(a), None] for a in arrays)) for i in range(size)])


def _on_columns(inputs: Sequence[Slot], solve: Kernel) -> Kernel:
    """A solver for matrices on the right, made to take a vector if that is what the instruction has."""
    return solve if len(inputs[1].shape) == 2 else lambda a, b: solve(a, b[..., None])[..., 0]


@kernel("SolveTriangular")
def _solve_triangular(inputs: Sequence[Slot], is_lower: bool, is_unit: bool) -> Kernel:
    return _on_columns(inputs, lambda a, b: _substitute(a, b, is_lower, is_unit))


@kernel("CholeskySolve")
def _solve_with_factor(inputs: Sequence[Slot], is_lower: bool) -> Kernel:
    def solve(a: Array, b: Array) -> Array:
        factor = a if is_lower else a.mT
        return _substitute(factor.mT, _substitute(factor, b, lower=True), lower=False)

    return _on_columns(inputs, solve)


@kernel("Solve")
def _solve(inputs: Sequence[Slot], is_lower: bool, structure: str) -> Kernel:
    def solve(a: Array, b: Array) -> Array:
        if structure in ("sym", "her", "pos"):
            half = a if is_lower else a.mT
            a = np.tril(half) + np.tril(half, -1).mT
        return _or_nan(np.linalg.solve, a, b)

    return _on_columns(inputs, solve)


kernel("MatrixInverse")(lambda inputs: functools.partial(_or_nan, np.linalg.inv))
kernel("Det")(lambda inputs: np.linalg.det)
kernel("SLogDet")(lambda inputs: lambda a: list(np.linalg.slogdet(a)))


@translation("Eigh", "EighGrad")
def _translate_eigensystem(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    if len(inputs) == 2:  # The generalised problem.
        return TRANSLATIONS["Op"](tape, node, inputs)
    return tape.emit_node(node, inputs, node.op.UPLO == "L" if PYMC_5 else node.op.lower)


@kernel("Eigh")
def _eigensystem(inputs: Sequence[Slot], is_lower: bool) -> Kernel:
    def run(a: Array) -> list[Array]:
        is_finite = np.isfinite(a).all(axis=(1, 2), keepdims=True)
        values, vectors = np.linalg.eigh(np.where(is_finite, a, 0), "L" if is_lower else "U")
        return [np.where(is_finite[..., 0], values, np.nan), vectors]

    return run


@kernel("EighGrad")
def _through_eigensystem(inputs: Sequence[Slot], is_lower: bool) -> Kernel:
    """PyTensor 2 has an Op for this derivative. It falls on the half of the matrix that is read."""

    def run(_: Array, values: Array, vectors: Array, on_values: Array, on_vectors: Array) -> Array:
        identity, gaps = np.eye(values.shape[1]), values[:, None] - values[..., None]
        whole = vectors @ np.where(identity, on_values[:, None], vectors.mT @ on_vectors / gaps) @ vectors.mT
        return (np.tril if is_lower else np.triu)(whole + whole.mT - identity * whole)

    return run

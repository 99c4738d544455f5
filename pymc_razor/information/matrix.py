"""The information matrix and its determinant, as graphs of the model's parameters.

The matrix is J = D' I D, where I is a likelihood's information about its own parameters, and D is their Jacobian.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from scipy.sparse.csgraph import connected_components

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import evaluate, fold
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.information.derivatives import audited_derivative, replace_awkward_ops
from pymc_razor.information.diagonal_blocks import find_blocks, stacked_blocks
from pymc_razor.information.probes import Probes
from pymc_razor.information.terms import Source, Term

MOST_PARAMETERS = 200
# Entries of one Jacobian, parameters times rows: 800 MB.
LARGEST_JACOBIAN = 10**8
# An eigenvalue of J's correlation matrix that is this small is rounding.
SMALLEST_EIGENVALUE = 3e-15
# Below this smallest eigenvalue of J's correlation matrix, a change of basis saves digits.
ILL_CONDITIONED = 1e-6


def directions(shape: tuple[int, ...], simplex: bool) -> Array:
    """A tangent for each free entry, raveled. A simplex's last entry makes up for the others."""
    basis = np.eye(int(np.prod(shape))).reshape((-1, *shape))
    if simplex:
        basis = basis.reshape(-1, shape[-1], *shape)
        basis = (basis[:, :-1] - basis[:, -1:]).reshape(-1, *shape)
    return basis


def correlation_spectrum(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues and vectors of J with its diagonal scaled to one, or to zero where it is zero."""
    root = np.sqrt(np.maximum(np.diag(matrix), 0))
    root = np.where(root > 0, root, np.inf)
    return np.linalg.eigh(matrix / root[:, None] / root)


def differ(first: Array, second: Array, sizes: Array) -> bool:
    """Whether two stacks of information matrices differ, for parameters of these sizes. NaN proves nothing."""
    with np.errstate(all="ignore"):
        first, second = (x * sizes[..., None] * sizes[..., None, :] for x in (first, second))
        root = np.sqrt(np.maximum(*(np.abs(np.einsum("...ii->...i", x)) for x in (first, second))))
        # Information too small to notice a doubling lies in outcomes so rare that their probabilities are rounded.
        return bool(np.any(np.abs(first - second) > 1e-3 * root[..., None] * root[..., None, :] + 1e-6))


def _along(change: Tensor, tangent: Tensor, basis: Array) -> Tensor:
    """The change along each row of `basis`, on a first axis."""
    if len(basis) > 1:
        # PyTensor 2 cannot batch an assignment to a slice and an index array at once.
        with suppress(NotImplementedError):
            return vectorize_graph(change, {tangent: pt.constant(basis, dtype=basis.dtype)})
    return pt.stack([substitute([change], {tangent: pt.constant(row, dtype=row.dtype)})[0] for row in basis])


def _trusted_half_log_det(matrices: Tensor, size: int) -> Tensor:
    """For matrices on the last two axes. It is NaN where one is singular in floating point."""
    if size == 1:
        return pt.log(matrices[..., 0, 0]) / 2
    factor, roots = pt.linalg.cholesky(matrices), pt.sqrt(pt.diagonal(matrices, axis1=-2, axis2=-1))
    # The squares sum to the trace of the inverse correlation matrix. The pivots alone can hide that it is singular.
    inverse = pt.linalg.solve_triangular(factor, roots[..., None] * np.eye(size), lower=True, b_ndim=2)
    trusted = (inverse**2).sum(axis=(-2, -1)) < 1 / SMALLEST_EIGENVALUE
    return pt.switch(trusted, pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1), np.float64(np.nan))


@dataclass(frozen=True)
class _Product:
    """One term's part of the matrix: left diag(weight) right'. Each side has a block of rows for each variable."""

    weight: Tensor
    """A scalar, or a vector with an entry for each column."""
    left: Mapping[str, Tensor]
    right: Mapping[str, Tensor]
    columns: int


class Information:
    """The expected information in some of the data, about the variables for which the probes have tangents."""

    def __init__(self, probes: Probes, sources: Sequence[Source], tangents: Mapping[str, Array] | None = None) -> None:
        self.probes, self.model_graph, self.tangents = probes, probes.model_graph, tangents or probes.tangents
        self._sources = list(sources)
        self.sizes = {name: len(basis) for name, basis in self.tangents.items()}
        self._symbols = {name: self.model_graph.free[name].symbol.type() for name in self.tangents}
        self._changes: dict[tuple[Tensor, str], Tensor] = {}
        self._jacobians: dict[tuple[Tensor, Any], dict[str, Tensor]] = {}
        self._matrices: dict[tuple[str, ...], Tensor] = {}
        products = [self._product(source, term) for source in sources for term in source.terms]
        self._products = [product for product in products if product is not None]

    def __add__(self, other: "Information") -> "Information":
        """The information in both sets of data."""
        if not (self._products and other._products):
            return self if self._products else other
        result = Information(self.probes, [])
        result._products, result._sources = self._products + other._products, self._sources + other._sources
        return result

    def _shape(self, graph: Tensor) -> tuple[int, ...]:
        known = graph.type.shape
        return np.shape(evaluate([graph], self.model_graph.examples)[0]) if None in known else known

    def _jacobian(self, source: Source, x: Tensor, through: Any) -> dict[str, Tensor]:
        """For each variable that x depends on, dx along its tangents, which make the first axis."""
        if (x, through) in self._jacobians:
            return self._jacobians[x, through]
        blocks = self._jacobians[x, through] = {}
        for name, basis in self.tangents.items():
            variable = self.model_graph.free[name]
            if not len(basis) or not depends(x, {variable.symbol}):
                continue
            if (entries := len(basis) * int(np.prod(self._shape(x)))) > LARGEST_JACOBIAN:
                raise UnsupportedModelError(
                    f"The Jacobian of {source.name!r} with respect to {name!r} has {entries:,} entries, and the "
                    f"limit is {LARGEST_JACOBIAN:,}. Swap fewer variables with `var_names`, or group equal rows."
                )
            tangent = self._symbols[name]
            try:
                if (x, name) not in self._changes:
                    self._changes[x, name] = audited_derivative(self.probes, x, name, tangent)
            except (NullTypeGradError, NotImplementedError) as error:
                raise UnsupportedModelError(
                    f"The likelihood of {source.name!r} has no derivative with respect to {name!r}, so it has no "
                    "Fisher information. Write it with differentiable Ops, or give that variable a proper prior."
                ) from error
            change = self._changes[x, name]
            if through:
                (change,) = fold([through(change)], self.model_graph.examples | {tangent: basis[0]})
            if depends(change, {tangent}):
                block = _along(change, tangent, basis.astype(tangent.dtype))
                blocks[name] = fold([block], self.model_graph.examples)[0]
        return blocks

    def _product(self, source: Source, term: Term) -> _Product | None:
        left = self._jacobian(source, term.x, term.through)
        right = left if term.y is None else self._jacobian(source, term.y, term.through_y)
        if not left or not right:
            return None
        weight = term.weight if hasattr(term.weight, "owner") else pt.constant(np.asarray(term.weight, float))
        ndim = len(source.shape) + term.axes
        shapes = {block: self._shape(block)[1:] for block in [*left.values(), *right.values()]}
        shape = np.broadcast_shapes((1,) * ndim, *shapes.values())
        weight_shape = np.broadcast_shapes((1,) * ndim, self._shape(weight))
        # Rows that share a Jacobian are one column, with the sum of their weights.
        shared = tuple(axis for axis in range(ndim) if shape[axis] == 1 < weight_shape[axis])
        copies = np.prod(source.shape) / np.prod(np.broadcast_shapes(shape, weight_shape)[: len(source.shape)])
        weight = np.float64(copies) * weight.reshape(weight_shape).sum(axis=shared, keepdims=True)
        is_scalar = np.prod(self._shape(weight)) == 1
        weight = weight.reshape(()) if is_scalar else pt.broadcast_to(weight, shape).ravel()

        def rows(name: str, block: Tensor) -> Tensor:
            own = np.broadcast_shapes((1,) * ndim, shapes[block])
            padded = block.reshape((self.sizes[name], *own))
            full = padded if own == shape else pt.broadcast_to(padded, (self.sizes[name], *shape))
            return full.reshape((self.sizes[name], int(np.prod(shape))))

        left_rows = {name: rows(name, block) for name, block in left.items()}
        right_rows = left_rows if right is left else {name: rows(name, block) for name, block in right.items()}
        return _Product(weight, left_rows, right_rows, int(np.prod(shape)))

    def _stack(self, blocks: Mapping[str, Tensor], names: Sequence[str], columns: int, basis: Array | None) -> Tensor:
        rows = pt.concatenate([blocks.get(name, pt.zeros((self.sizes[name], columns), "float64")) for name in names])
        return fold([rows if basis is None else basis @ rows], self.model_graph.examples)[0]

    def _products_with(self, names: Sequence[str]) -> list[_Product]:
        return [p for p in self._products if set(p.left) & set(names) and set(p.right) & set(names)]

    def matrix(self, names: Sequence[str]) -> Tensor:
        """The block of the information matrix for these variables."""
        if tuple(names) not in self._matrices:
            self._matrices[tuple(names)] = self._matrix(names, None)
        return self._matrices[tuple(names)]

    def _sides(self, names: Sequence[str], basis: Array | None = None) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each term's weight and its two Jacobians, which are one object if they are the same."""
        sides = []
        for product in self._products_with(names):
            left = self._stack(product.left, names, product.columns, basis)
            right = left if product.right is product.left else self._stack(product.right, names, product.columns, basis)
            sides.append((product.weight, left, right))
        return sides

    def _by_blocks(self, names: Sequence[str], matrix: Array, reference: Mapping[Tensor, Array]) -> Tensor | None:
        """Half the log determinant as a sum over small blocks, if that agrees with the whole `matrix` at a point."""
        if not (blocks := find_blocks(self.probes, names, [sides[1:] for sides in self._sides(names)])):
            return None
        stack = stacked_blocks(blocks, Information(self.probes, self._sources, blocks.tangents)._sides(names))
        (stack,) = fold([replace_awkward_ops(stack, self.model_graph.examples)], self.model_graph.examples)
        result = _trusted_half_log_det(stack, blocks.is_vacant.shape[1]).sum()
        return result if abs(evaluate([result], reference)[0] - np.linalg.slogdet(matrix)[1] / 2) < 1e-6 else None

    def _matrix(self, names: Sequence[str], basis: Array | None) -> Tensor:
        size = sum(self.sizes[name] for name in names)
        result = pt.zeros((size, size), "float64")
        for weight, left, right in self._sides(names, basis):
            part = (left * weight) @ right.T if weight.ndim else weight * (left @ right.T)
            result += part if right is left else (part + part.T) / 2
        return fold([replace_awkward_ops(result, self.model_graph.examples)], self.model_graph.examples)[0]

    def _components(self, names: Sequence[str]) -> list[list[str]]:
        """The groups of variables between which J is zero by its form."""
        linked = np.zeros((len(names), len(names)), bool)
        for product in self._products_with(names):
            involved = [name in product.left or name in product.right for name in names]
            linked |= np.outer(involved, involved)
        count, labels = connected_components(linked, directed=False)
        return [[name for name, own in zip(names, labels, strict=True) if own == label] for label in range(count)]

    def _half_log_det(self, names: Sequence[str], reference: Mapping[Tensor, Array]) -> Tensor:
        products = self._products_with(names)
        if len(products) == 1 and products[0].weight.ndim == 0 and products[0].right is products[0].left:
            rows = self._stack(products[0].left, names, products[0].columns, None)
            if isinstance(rows, Constant):
                # A linear regression: the design's part is a number, which QR gets without squaring it.
                design = np.log(np.abs(np.diag(np.linalg.qr(rows.data.T, mode="r")))).sum()
                return len(rows.data) / 2 * pt.log(products[0].weight) + design
        matrix, offset = self.matrix(names), np.float64(0)
        (there,) = evaluate([matrix], reference)
        if len(there) == 1:
            return pt.log(matrix[0, 0]) / 2
        values, vectors = correlation_spectrum(there)
        if values[0] > ILL_CONDITIONED and (blockwise := self._by_blocks(names, there, reference)) is not None:
            return blockwise
        if 0 < values[0] < ILL_CONDITIONED:
            basis = (vectors / np.sqrt(values)).T / np.sqrt(np.diag(there))
            matrix, offset = self._matrix(names, basis), -np.linalg.slogdet(basis)[1]
        return _trusted_half_log_det(matrix, len(there)) + offset

    def half_log_det(self, names: Sequence[str], reference: Mapping[Tensor, Array]) -> Tensor:
        """Half the log determinant of the block for these variables. It is not finite where floating point fails.

        `reference` is a point at which the block is regular.
        """
        return sum(self._half_log_det(component, reference) for component in self._components(names))

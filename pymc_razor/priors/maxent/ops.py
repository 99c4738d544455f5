"""A family's cumulants and its convex solve as differentiable Ops. Leading axes are a batch."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.rewriting.basic import register_specialize

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import PullbackOp, is_kind, register_vectorize, run_in_python
from pymc_razor.errors import ReliabilityWarning
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.numerics.exponential_family.line import Line
from pymc_razor.numerics.exponential_family.measure import HIGHEST_ORDER, Moments, whitener

# An error of ln Z above this draws a warning.
ACCURATE = 1e-4


class RowOp(PullbackOp):
    """A function of the last axis, whose result has `order` axes of the same length."""

    takes_batches = True
    order: int

    def rows(self, rows: Array) -> Array:
        raise NotImplementedError

    def result_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return shape[:-1] + shape[-1:] * self.order

    def make_node(self, argument: Tensor) -> Apply:
        run_in_python(RowOp)
        argument = pt.as_tensor(argument).astype("float64")
        return Apply(self, [argument], [pt.tensor(dtype="float64", shape=self.result_shape(argument.type.shape))])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        shape = inputs[0].shape
        with np.errstate(all="ignore"):
            result = self.rows(np.array(inputs[0], float).reshape(-1, shape[-1]))
        # A copy, because the graph may overwrite it.
        outputs[0][0] = np.array(result, order="C").reshape(self.result_shape(shape))

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, ...]]:
        return [self.result_shape(tuple(arguments[-1][0]))]

    def __str__(self) -> str:
        return f"{type(self).__name__}{self.order}"


class _OfDual(RowOp):
    """A function of a family's multipliers or means."""

    __props__: tuple[str, ...] = ("dual",)

    def __init__(self, dual: Dual) -> None:
        self.dual = dual


@register_vectorize(RowOp)
def _vectorize(op: RowOp, node: Apply, argument: Tensor) -> Apply:
    return op.make_node(argument)


class Lookup(RowOp):
    """A function that is computed from arrays, or its gradient."""

    __props__ = ("function", "order")

    def __init__(self, function: Callable[[Array, bool], Array], order: int = 0) -> None:
        self.function, self.order = function, order

    def rows(self, rows: Array) -> Array:
        return self.function(rows, self.order == 1)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
        if self.order:
            raise NotImplementedError("A density or a distribution function from arrays has only a first derivative.")
        return [cotangents[0][..., None] * Lookup(self.function, 1)(inputs[0])]


def _contract(weights: Tensor, derivative: Tensor, order: int) -> Tensor:
    product = weights[..., None] * derivative
    return product.sum(axis=tuple(range(-order - 1, -1))) if order else product


def _warn_if_inaccurate(found: Moments) -> None:
    """A few rows of a batch may be a sampler's strays, so it takes half of them."""
    errors = found.error[np.isfinite(found.cumulants[0])]
    if errors.size and (error := np.median(errors)) > ACCURATE:
        warnings.warn(
            f"ln Z has an error of up to {10 ** np.ceil(np.log10(error)):g}, which each entry adds to the log density. "
            "Use smoother features, or centre and scale them.",
            ReliabilityWarning,
            stacklevel=1,
        )


class Cumulant(_OfDual):
    """A derivative of ln Z in the multipliers, which is a cumulant of the features."""

    __props__ = ("dual", "order")

    def __init__(self, dual: Dual, order: int) -> None:
        self.dual, self.order = dual, order

    def rows(self, rows: Array) -> Array:
        found = self.dual.moments(rows, self.order)
        if self.order == 0 and found.error.max(initial=0) > ACCURATE:
            _warn_if_inaccurate(found)
        return found.cumulants[self.order]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
        if self.order == HIGHEST_ORDER:
            raise NotImplementedError(f"ln Z has derivatives up to order {HIGHEST_ORDER}.")
        return [_contract(cotangents[0], Cumulant(self.dual, self.order + 1)(inputs[0]), self.order)]


class Precision(_OfDual):
    """The inverse of the features' covariance."""

    order = 2

    def rows(self, rows: Array) -> Array:
        root = whitener(self.dual.moments(rows).cumulants[2])[0]
        return np.swapaxes(root, 1, 2) @ root

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
        inner = (outputs[0][..., None] * cotangents[0][..., None, :, :]).sum(axis=-2)
        outer = (inner[..., None] * outputs[0][..., None, :, :]).sum(axis=-2)
        return [-_contract(outer, Cumulant(self.dual, 3)(inputs[0]), 2)]


class Solve(_OfDual):
    """The multipliers for some means. By the inverse function theorem their Jacobian is the precision."""

    order = 1

    def rows(self, rows: Array) -> Array:
        return self.dual.solve(rows)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> Any:
        return [_contract(cotangents[0], Precision(self.dual)(outputs[0]), 1)]


class _Together(_OfDual):
    """ln Z, the means, the raveled covariance, the multipliers and the raveled precision of one row, in one vector.

    The row holds the means if the Op `solves`, and otherwise the multipliers.
    """

    __props__ = ("dual", "solves")
    order = 1

    def __init__(self, dual: Dual, solves: bool) -> None:
        self.dual, self.solves = dual, solves

    def result_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return (1 + 2 * self.dual.count + 2 * self.dual.count**2,)

    def rows(self, rows: Array) -> Array:
        rows = self.dual.solve(rows) if self.solves else rows
        parts = [*(Cumulant(self.dual, order).rows(rows) for order in range(3)), rows, Precision(self.dual).rows(rows)]
        return np.concatenate(parts, axis=None)

    def shortcut(self) -> Callable[[Array], Array]:
        """A compiled function from the row to the result, which is NaN if it is not sure of it."""
        # Importing numba takes longer than many an evidence.
        import numba

        from pymc_razor.numerics.exponential_family.one_row import inverse, moments, solve

        with np.errstate(all="ignore"):
            (panels, links), count = cast(Line, self.dual.measure).laid_out, self.dual.count
            anchors, rules = (self.dual.anchor_table, self.dual.anchor_rules) if self.solves else (links, panels)

        def from_means(x: Array) -> Array:
            found = solve(panels, links, anchors, rules, x)
            return np.concatenate((found, inverse(found[1 + count : -count], count)))

        def from_multipliers(x: Array) -> Array:
            found = moments(panels, links, x)
            return np.concatenate((found, x, inverse(found[1 + count :], count)))

        return numba.njit(from_means if self.solves else from_multipliers)

    def make_thunk(self, node: Apply, storage_map: Any, compute_map: Any, *args: Any, **options: Any) -> Any:
        general = super().make_thunk(node, storage_map, compute_map, *args, **options)
        if isinstance(node.inputs[0], Constant):
            return general
        (given,), (result,), shortcut = general.inputs, general.outputs, self.shortcut()

        def thunk() -> None:
            result[0] = found = shortcut(given[0].flatten())
            if math.isnan(found[0] + found[-1]):
                general()
            elif compute_map is not None:
                compute_map[node.outputs[0]][0] = True

        vars(thunk).update(vars(general))
        return thunk


@register_specialize
@node_rewriter([Cumulant, Precision, Solve])
def local_share_one_quadrature(fgraph: Any, node: Apply) -> list[Tensor] | None:
    """In a function that PyTensor compiles, those of one row become parts of one Op, whose copies it then merges."""
    op, dual, (row,) = node.op, node.op.dual, node.inputs
    if op.order > 2 or not isinstance(dual.measure, Line) or row.type.shape[:-1] != (1,) * (row.ndim - 1):
        return None
    while row.owner and is_kind(row.owner.op, "DimShuffle") and row.owner.inputs[0].ndim:
        row = row.owner.inputs[0]
    if solves := isinstance(op, Solve):
        part = 3
    else:
        part, solves = 4 if isinstance(op, Precision) else op.order, bool(row.owner) and row.owner.op == Solve(dual)
        row = row.owner.inputs[0] if solves else row
    edges = np.cumsum([0, *(dual.count**order for order in (0, 1, 2, 1, 2))]).tolist()
    found = _Together(dual, solves)(pt.specify_shape(row.flatten(), dual.count))[edges[part] : edges[part + 1]]
    return [found.reshape((1,) * (node.inputs[0].ndim - 1) + (dual.count,) * op.order)]

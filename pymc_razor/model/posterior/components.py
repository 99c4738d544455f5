"""The mixtures that a density's graph shows, as versions of the density in which one component stands for the whole.

They only guide a search, which checks what it finds against the density itself.
"""

import functools
from collections.abc import Iterator

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.clues import Components

MOST_PARTS = 32
# A mixture with up to this many rows has each row's components tried alone too.
MOST_ROWS = 16


def _is(x: Tensor, name: str) -> bool:
    return bool(x.owner) and is_kind(getattr(x.owner.op, "scalar_op", x.owner.op), name)


def _has_exponential(x: Tensor) -> bool:
    is_product = _is(x, "Mul") or _is(x, "TrueDiv") or _is(x, "DimShuffle") or _is(x, "MakeVector") or _is(x, "Join")
    return _is(x, "Exp") or (is_product and any(map(_has_exponential, x.owner.inputs)))


def _log(x: Tensor) -> Tensor:
    """The logarithm of a product, with its exponentials undone so that none underflows."""
    if not _has_exponential(x):
        return pt.log(x.astype("float64"))
    inputs = x.owner.inputs
    if _is(x, "Exp"):
        return inputs[0]
    if _is(x, "Mul"):
        return functools.reduce(pt.add, map(_log, inputs))
    if _is(x, "TrueDiv"):
        return _log(inputs[0]) - _log(inputs[1])
    return x.owner.op(*(_log(v) if v.ndim == inputs[-1].ndim else v for v in inputs))


def _terms(x: Tensor) -> list[Tensor]:
    is_sum = _is(x, "Add") and is_kind(x.owner.op, "Elemwise")
    return [term for v in x.owner.inputs for term in _terms(v)] if is_sum else [x]


def _along_first(x: Tensor, axis: tuple[int, ...] | None) -> Tensor | None:
    axes = range(x.ndim) if axis is None else axis
    return pt.moveaxis(x, axes[0], 0) if len(axes) == 1 else None


def _parts(x: Tensor) -> Tensor | None:
    """If `x` is the logarithm of a sum of exponentials, their exponents, stacked along a first axis."""
    inputs = x.owner.inputs
    if _is(x, "LogAddExp"):
        return pt.stack(pt.broadcast_arrays(*inputs))
    if _is(x, "LogSumExp"):
        return _along_first(inputs[0], x.owner.op.axis)
    # A vector of these is as a rule a logistic regression, and no mixture.
    if (_is(x, "Softplus") or (_is(x, "Log1p") and _has_exponential(inputs[0]))) and all(x.type.broadcastable):
        return pt.stack([pt.zeros_like(x), inputs[0] if _is(x, "Softplus") else _log(inputs[0])])
    if not _is(x, "Log"):
        return None
    if inputs[0].owner and is_kind(inputs[0].owner.op, "Sum") and _has_exponential(inputs[0].owner.inputs[0]):
        return _along_first(_log(inputs[0].owner.inputs[0]), inputs[0].owner.op.axis)
    if len(terms := _terms(inputs[0])) > 1 and any(map(_has_exponential, terms)):
        return pt.stack(pt.broadcast_arrays(*map(_log, terms)))
    return None


def _choices(shape: tuple[int, ...], by_rows: bool) -> Iterator[Array]:
    """Masks, of 0 and -inf, that keep one component of a mixture: in all its rows, or in one."""
    rows = list(np.ndindex(shape[1:])) if 1 < np.prod(shape[1:]) <= MOST_ROWS else []
    for row in rows if by_rows else [(...,)]:
        for part in range(shape[0]):
            mask = np.zeros(shape)
            mask[:, *row], mask[part, *row] = -np.inf, 0
            yield mask


def components(coordinates: Coordinates, density: Tensor) -> Components | None:
    """The log density with one component in place of a mixture, for each sum of exponentials under a logarithm."""
    masks: dict[Tensor, Array] = {}
    new: dict[Tensor, Tensor] = {}
    transformed = [*coordinates.log_jacobians.values(), *coordinates.express([v.symbol for v in coordinates.variables])]
    for x in (node.outputs[0] for node in toposort([density], blockers=transformed)):
        if (parts := _parts(x)) is None or not depends(parts, coordinates.examples):
            continue
        (example,) = evaluate([parts], coordinates.examples)
        if 1 < len(example) <= MOST_PARTS and not np.isnan(example).any():
            masks[mask := pt.tensor(dtype="float64", shape=example.shape)] = np.zeros(example.shape)
            kept = substitute([parts], new)[0] + mask
            top = pt.clip(kept.max(axis=0), -1e300, 1e300)
            new[x] = pt.specify_shape(top + pt.log(pt.exp(kept - top).sum(axis=0)), x.type.shape).astype(x.dtype)
    if not new:
        return None
    graph, inputs = substitute([density], new), list(coordinates.examples)

    @functools.cache
    def program(with_gradient: bool) -> Program:
        return Program(coordinates.examples | masks, graph, gradient="careful" if with_gradient else None, of=inputs)

    choices = [(mask, c) for by_rows in (False, True) for mask in masks for c in _choices(mask.type.shape, by_rows)]

    def target(numbers: Array) -> Target:
        def run(x: Array, with_gradient: bool) -> list[Array]:
            distinct, rows = np.unique(numbers, return_inverse=True)
            tables = ([choices[i][1] if choices[i][0] is mask else masks[mask] for i in distinct] for mask in masks)
            given = [np.array(table)[np.broadcast_to(rows, len(x))] for table in tables]
            return program(with_gradient)(*coordinates.split(x), *given)

        def gradient(x: Array) -> tuple[Array, Array]:
            values, *slopes = run(x, True)
            return values, np.hstack([slope.reshape(len(x), -1) for slope in slopes])

        return Target(coordinates.dim, lambda x: run(x, False)[0], gradient, coordinates.discrete_axes)

    return Components(len(choices), target)

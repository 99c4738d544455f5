"""Normal densities whose covariance is a weighted sum of two fixed matrices, as that of a known kernel plus noise is.

One basis makes both diagonal. It is found once, and saves a Cholesky factorisation at every point.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort
from scipy import linalg

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.instructions import Unbatchable
from pymc_razor.compiler.interpreter import UNDEFINED
from pymc_razor.compiler.program import evaluate, fold
from pymc_razor.compiler.surgery import depends, substitute

# Smaller matrices are factorised about as quickly.
FEWEST_ROWS = 20
MOST_WEIGHTS = 6
# The relative size up to which a matrix counts as rounding error.
ROUNDING = 1e-10


def _is(x: Tensor, kind: str) -> bool:
    return bool(x.owner) and is_kind(getattr(x.owner.op, "core_op", x.owner.op), kind)


def _unpadded(x: Tensor) -> Tensor:
    """A tensor before it was given leading axes."""
    return x.owner.inputs[0] if _is(x, "DimShuffle") and x.owner.op.is_left_expand_dims else x


def _linear_parts(cov: Tensor, examples: Mapping[Tensor, Any]) -> tuple[Tensor, Array] | None:
    """A vector of weights and a stack of matrices whose weighted sum is `cov`, if it reads only a few scalars so."""
    scalars = [
        v for v in ancestors([cov]) if all(v.type.broadcastable) and v.dtype == "float64" and depends(v, examples)
    ]
    reached = set(ancestors([cov], blockers=scalars))
    scalars = [v for v in scalars if v in reached]
    if not 0 < len(scalars) <= MOST_WEIGHTS or (reached & set(examples)) - set(scalars):
        return None

    def at(weights: Array) -> Array:
        given = {v: pt.constant(np.full(v.type.shape, weight)) for v, weight in zip(scalars, weights, strict=True)}
        return evaluate(substitute([cov], given))[0]

    constant, trial = at(np.zeros(len(scalars))), 10 ** np.random.default_rng(0).uniform(-1, 1, len(scalars))
    parts = np.array([constant, *(at(weights) - constant for weights in np.eye(len(scalars)))])
    if not np.allclose(at(trial), np.tensordot(np.r_[1, trial], parts, 1), rtol=ROUNDING, atol=0):
        return None
    return pt.stack([pt.ones(()), *(scalar.squeeze() for scalar in scalars)]), parts


def _common_basis(parts: Array, example: Array) -> Array | None:
    """Columns of determinant one in which every part is diagonal, if there are any."""
    sizes = np.abs(parts).max(axis=(1, 2))
    blend = np.tensordot(np.random.default_rng(0).uniform(1, 2, len(parts)) / np.where(sizes > 0, sizes, 1), parts, 1)
    try:
        basis = linalg.eigh(example, blend)[1]
    except (linalg.LinAlgError, ValueError):
        return None
    turned = basis.T @ parts @ basis
    is_diagonal = np.abs(np.tril(turned, -1)).max(axis=(1, 2)) <= ROUNDING * np.abs(turned).max(axis=(1, 2))
    return basis * np.exp(-np.linalg.slogdet(basis)[1] / len(basis)) if is_diagonal.all() else None


def _without(factor: Tensor, graph: Tensor, examples: Mapping[Tensor, Any]) -> Tensor:
    if factor.ndim != 2 or len(example := evaluate(factor.owner.inputs, examples)[0]) < FEWEST_ROWS:
        return graph
    linear = _linear_parts(fold(factor.owner.inputs, examples)[0], examples)
    if linear is None or (basis := _common_basis(linear[1], example)) is None:
        return graph
    roots, new = pt.sqrt(linear[0] @ np.einsum("ij,kij->kj", basis, linear[1] @ basis)), {}
    for node in (node for node in toposort([graph]) if node.inputs and _unpadded(node.inputs[0]) is factor):
        if _is(x := node.outputs[0], "ExtractDiag") and x.ndim == 1:
            new[x] = roots
        elif _is(x, "SolveTriangular") and getattr(node.op, "core_op", node.op).b_ndim == 1:
            new[x] = node.inputs[1] @ basis / roots
    changed = substitute([graph], new)[0]
    before, after = evaluate([graph, changed], examples)
    return changed if factor not in ancestors([changed]) and np.isclose(before, after, rtol=ROUNDING) else graph


def diagonalised(graph: Tensor, examples: Mapping[Tensor, Any]) -> Tensor:
    """A log density without the Cholesky factors of such covariances, if it reads only their determinants and norms."""
    for factor in [node.outputs[0] for node in toposort([graph]) if _is(node.outputs[0], "Cholesky")]:
        with suppress(Unbatchable, *UNDEFINED):
            graph = _without(factor, graph, examples)
    return graph

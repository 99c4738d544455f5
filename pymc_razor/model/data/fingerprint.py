"""Short summaries of a model's data, which tell whether two results are about the same observations."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorType

from pymc_razor.array_types import Array, Tensor
from pymc_razor.comparability import Checksum, Observations
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends
from pymc_razor.model.data.atoms import counted_values
from pymc_razor.model.reading.model_graph import SERIES, ModelGraph, Observed

WIDEST_PREDICTOR = 64
_SELECTING = ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "DimShuffle", "Reshape", "Cast", "TypeCastingOp")
_LINEAR = ("Add", "Sub", "Neg", "Mul", "DimShuffle", "Identity", "Switch", "CheckAndRaise")


def _pool(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(np.ravel(array).astype(float) for array in arrays)])


def _to_single(values: Array) -> Array:
    """The values rounded to the digits of single precision, whatever their exponents."""
    mantissas, exponents = np.frexp(values + 0.0)
    return np.ldexp(mantissas.astype("float32").astype(float), exponents)


def short_hash(*parts: Array | str) -> str:
    content = b"|".join(part.encode() if isinstance(part, str) else part.tobytes() for part in parts)
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint(arrays: Iterable[Array]) -> str:
    """A hash of some values in any order and grouping, to single precision. Files store it, so it must not change."""
    values = _to_single(np.sort(_pool(arrays)))
    return f"{len(values)}:{short_hash(values.astype('<f8'))}"


def checksum(arrays: Sequence[Array]) -> Checksum:
    """Weighted sums of the values, which can tell apart data that differ only beyond single precision."""
    values, parts = np.sort(_pool(arrays)), [_pool([array]) for array in arrays if np.size(array)]
    sums = [float(np.sum(values * np.cos(k * np.arange(len(values))))) for k in (1.0, 2.0, 2.7)]
    size = np.hypot.reduce(values, initial=0.0)
    single = np.hypot.reduce(_pool(part for part in parts if np.array_equal(part, _to_single(part))), initial=0.0)
    spread = np.hypot.reduce(_pool(part - np.median(part) for part in parts), initial=0.0)
    return Checksum(tuple(sums), float(size), float(single), float(spread))


def _is(node: Apply, *kinds: str) -> bool:
    return is_kind(getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op)), *kinds)


def _data_read(model_graph: ModelGraph, graphs: Sequence[Tensor]) -> list[tuple[Array, list[Apply]]]:
    """The arrays that enter the graphs, once any rows have been picked from them, each with the nodes that use it."""
    leaves = ancestors(graphs, blockers=model_graph.rvs)
    data = {v for v in leaves if isinstance(v, Constant | SharedVariable)}
    uses: dict[Tensor, list[Apply]] = {}
    for node in toposort(graphs, blockers=model_graph.rvs):
        if _is(node, *_SELECTING, "Identity", "ScalarFromTensor", "MakeSlice") and data.issuperset(node.inputs):
            data.update(node.outputs)
        elif not _is(node, "Shape", "Shape_i"):
            for v in (v for v in node.inputs if v in data):
                uses.setdefault(v, []).append(node)
    dense = [v for v in dict.fromkeys([*uses, *graphs]) if v in data and type(v.type) is TensorType]
    return [(np.real(array).astype(float), uses.get(v, [])) for v, array in zip(dense, evaluate(dense), strict=True)]


def _in_potential(model_graph: ModelGraph, potential: Tensor) -> set[str]:
    """What identifies the arrays that may be a Potential's observations: all but its indices and predictors."""
    nodes = list(toposort([potential], blockers=model_graph.rvs))
    inner = set(
        ancestors([v for node in nodes if not _is(node, *_LINEAR) for v in node.inputs], blockers=model_graph.rvs)
    )
    read = _data_read(model_graph, [potential])
    arrays = [(a, uses) for a, uses in read if a.size > 1 and not all(_is(n, *_SELECTING, "Dot") for n in uses)]
    # A predictor only multiplies, and the product goes into a function.
    seen = [(a, uses) for a, uses in arrays if not all(_is(n, "Mul", "Dot") and n.outputs[0] in inner for n in uses)]
    if not seen and not model_graph.observed:
        # The observations are single numbers or indices, which only the same formula is sure to use alike.
        formula = sorted({type(getattr(node.op, "scalar_op", node.op)).__name__ for node in nodes})
        return {short_hash(fingerprint(a for a, _ in read), *formula)}

    def is_residual(node: Apply) -> bool:
        if not _is(node, "Sub") or node.outputs[0] not in inner:
            return False
        return [depends(v, model_graph.rvs) for v in node.inputs] == [False, True]

    # Whole numbers from which a parameter is subtracted get a density, and not a probability.
    return {
        fingerprint([a]) + "density" * bool(np.all(a % 1 == 0) and any(map(is_residual, uses)))
        for a, uses in seen or arrays
    }


def _entry_hashes(values: Array) -> Array:
    """Integers whose sum identifies the values in any order."""
    return pd.util.hash_array(values.ravel()).reshape(values.shape)


def _pairings(model_graph: ModelGraph, seen: Observed) -> Iterable[str]:
    """For each predictor, what identifies it and which of its values go with which observations."""
    if not seen.data.ndim or seen.data.size < 2:
        return
    count = len(seen.data)
    rows = _entry_hashes(_to_single(seen.data.astype(float)).reshape(count, -1)).sum(axis=1)
    arrays = [array for array, _ in _data_read(model_graph, seen.rv.owner.inputs)]
    if is_kind(seen.rv.owner.op, *SERIES) and seen.data.ndim == 1:
        arrays.append(np.arange(float(count)))
    for array in (a for a in arrays if a.shape[:1] == (count,) and a.size <= count * WIDEST_PREDICTOR):
        for column in _entry_hashes(_to_single(array.reshape(count, -1).T)):
            if (levels := len(pd.unique(column))) > 1:
                # Two factors can have the same levels equally often, so a factor is known by their order.
                key = short_hash(rows.sum(), column.sum() if levels > count / 2 else column)
                yield f"{key}={short_hash(_entry_hashes(column + _entry_hashes(rows)).sum())}"


def observations_of(model_graph: ModelGraph, prior_potentials: Sequence[str], rows: Sequence[str]) -> Observations:
    """All that a result keeps about a model's data. `rows` identifies the rows of a Bambi model's table."""
    arrays, counted = [seen.data for seen in model_graph.observed], counted_values(model_graph)
    potentials = [potential for name, potential in model_graph.potentials.items() if name not in prior_potentials]
    parts = sorted({part for potential in potentials for part in _in_potential(model_graph, potential)})
    return Observations(
        checksum=checksum(arrays),
        counted="" if counted is None else fingerprint(counted),
        potentials=short_hash(*parts) if parts else "none",
        order=short_hash(*sorted(short_hash(_to_single(_pool([array])).astype("<f8")) for array in arrays)),
        pairings=tuple(sorted({pairing for seen in model_graph.observed for pairing in _pairings(model_graph, seen)})),
        rows=tuple(rows),
    )

"""What identifies the data of a model."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor import TensorType

from pymc_razor.compat import Array, Tensor, is_kind
from pymc_razor.graph.atoms import counted_values
from pymc_razor.graph.batched.program import evaluate
from pymc_razor.graph.reading import Observed, Reading
from pymc_razor.results import Checksum, Observations

WIDEST_PREDICTOR = 64
_SELECTING = ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "DimShuffle", "Reshape", "Cast", "TypeCastingOp")
_SERIES = ("RandomWalkRV", "AutoRegressiveRV", "GARCH11RV", "EulerMaruyamaRV")


def _pooled(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.zeros(0), *(np.ravel(array).astype(float) for array in arrays)])


def _single(values: Array) -> Array:
    """Rounded to single precision, whatever the exponent."""
    mantissas, exponents = np.frexp(values + 0.0)
    return np.ldexp(mantissas.astype("float32").astype(float), exponents)


def hashed(*parts: Array | str) -> str:
    content = b"|".join(part.encode() if isinstance(part, str) else part.tobytes() for part in parts)
    return hashlib.sha256(content).hexdigest()[:16]


def fingerprint(arrays: Iterable[Array]) -> str:
    """Identifies a collection of values in any order and grouping, to single precision. Files hold it for good."""
    values = _single(np.sort(_pooled(arrays)))
    return f"{len(values)}:{hashed(values.astype('<f8'))}"


def checksum(arrays: Sequence[Array]) -> Checksum:
    """Sees the digits that a fingerprint drops."""
    values, parts = np.sort(_pooled(arrays)), [_pooled([array]) for array in arrays if np.size(array)]
    sums = [float(np.sum(values * np.cos(k * np.arange(len(values))))) for k in (1.0, 2.0, 2.7)]
    size = np.hypot.reduce(values, initial=0.0)
    single = np.hypot.reduce(_pooled(part for part in parts if np.array_equal(part, _single(part))), initial=0.0)
    spread = np.hypot.reduce(_pooled(part - np.median(part) for part in parts), initial=0.0)
    return Checksum(tuple(sums), float(size), float(single), float(spread))


def _data_read(reading: Reading, graphs: Sequence[Tensor]) -> list[Array]:
    """The arrays that enter the graphs, once any rows have been picked from them."""
    leaves = ancestors(graphs, blockers=reading.rvs)
    data = {v for v in leaves if isinstance(v, Constant | SharedVariable)}
    used = [graph for graph in graphs if graph in data]
    for node in toposort(graphs, blockers=reading.rvs):
        op = getattr(node.op, "scalar_op", node.op)
        if is_kind(op, *_SELECTING, "Identity", "ScalarFromTensor", "MakeSlice") and data.issuperset(node.inputs):
            data.update(node.outputs)
            used += [v for v in node.outputs if v in graphs]
        elif not is_kind(op, "Shape", "Shape_i"):
            used += [v for v in node.inputs if v in data]
    dense = [v for v in dict.fromkeys(used) if type(v.type) is TensorType]
    return [np.real(array).astype(float) for array in evaluate(dense)]


def _in_potentials(reading: Reading, potentials: Sequence[Tensor]) -> str:
    """A Potential does not say which of its arrays are observations, so all of them count."""
    read = _data_read(reading, potentials)
    arrays = [array for array in read if array.size > 1]
    parts = {fingerprint([array]) for array in arrays}
    if potentials and not reading.observed and (not arrays or any(np.all(a == np.round(a)) for a in arrays)):
        # Nor does it say whether whole numbers get a probability, or which single numbers are data.
        nodes = toposort(potentials, blockers=reading.rvs)
        parts |= {fingerprint(read), *(type(getattr(node.op, "scalar_op", node.op)).__name__ for node in nodes)}
    return hashed(*sorted(parts)) if parts else "none"


def _mixed(values: Array) -> Array:
    """Integers whose sum identifies the values in any order."""
    return pd.util.hash_array(values.ravel()).reshape(values.shape)


def _pairings(reading: Reading, seen: Observed) -> Iterable[str]:
    """For each predictor, what identifies it and which of its values go with which observations."""
    if not seen.data.ndim or seen.data.size < 2:
        return
    count = len(seen.data)
    rows = _mixed(_single(seen.data.astype(float)).reshape(count, -1)).sum(axis=1)
    arrays = _data_read(reading, seen.rv.owner.inputs)
    if is_kind(seen.rv.owner.op, *_SERIES) and seen.data.ndim == 1:
        arrays.append(np.arange(float(count)))
    for array in (a for a in arrays if a.shape[:1] == (count,) and a.size <= count * WIDEST_PREDICTOR):
        for column in _mixed(_single(array.reshape(count, -1).T)):
            if (levels := len(pd.unique(column))) > 1:
                # Two factors can have the same levels equally often, so a factor is known by their order.
                key = hashed(rows.sum(), column.sum() if levels > count / 2 else column)
                yield f"{key}={hashed(_mixed(column + _mixed(rows)).sum())}"


def observations_of(reading: Reading, prior_potentials: Sequence[str], rows: Sequence[str]) -> Observations:
    arrays, counted = [seen.data for seen in reading.observed], counted_values(reading)
    potentials = [potential for name, potential in reading.potentials.items() if name not in prior_potentials]
    return Observations(
        checksum=checksum(arrays),
        counted="" if counted is None else fingerprint(counted),
        potentials=_in_potentials(reading, potentials),
        order=hashed(*sorted(hashed(_single(_pooled([array])).astype("<f8")) for array in arrays)),
        pairings=tuple(sorted({pairing for seen in reading.observed for pairing in _pairings(reading, seen)})),
        rows=tuple(rows),
    )

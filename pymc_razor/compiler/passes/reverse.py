"""Reverse-mode differentiation of a tape.

PyTensor takes longer to differentiate and rewrite a small model's graph than we take to integrate it. So the
common steps are differentiated here, and PyTensor is asked only about single Ops.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant
from scipy import sparse

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import MOVES, is_kind
from pymc_razor.compiler.passes.algebra import apply, filled, padded, reshaped, summed, times
from pymc_razor.compiler.rules.elementwise import reduced_axes
from pymc_razor.compiler.rules.linalg import SPARSE_PRODUCTS, product, sparse_product
from pymc_razor.compiler.rules.rule import Slot
from pymc_razor.compiler.tape import Record, constant, with_batch_axis
from pymc_razor.compiler.tracing import Tracer

_ARITHMETIC = ("Add", "Sub", "Neg", "Mul", "TrueDiv", "Sqr", "Switch")


@functools.lru_cache(maxsize=512)
def _partial(op: Any, dtypes: tuple[str, ...], position: int) -> tuple[list[Tensor], Tensor]:
    """An elementwise Op's derivative, as a graph of scalars. It serves for arrays of any shape."""
    inputs = [pt.scalar(dtype=dtype) for dtype in dtypes]
    return inputs, pt.grad(op(*inputs), inputs[position], disconnected_inputs="ignore")


def _guarded_product(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


class _Sweep:
    """Pulls adjoints back through steps. An adjoint may be smaller than its slot, and broadcast to it."""

    def __init__(self, tape: Tracer, careful: bool) -> None:
        self.tape, self.careful = tape, careful

    def times(self, a: Slot, b: Slot) -> Slot:
        return self.tape.record("", _guarded_product, [a, b])[0] if self.careful else times(self.tape, a, b)

    def _factors(self, record: Record, i: int) -> Sequence[Slot]:
        """Of an elementwise step's derivative in its input `i`."""
        tape, kind, reads = self.tape, record.kind, record.reads
        if kind in ("Add", "Sub", "Neg"):
            return [constant(-1.0)] if kind == "Neg" or (kind == "Sub" and i) else []
        if kind == "Mul":
            return [*reads[:i], *reads[i + 1 :]]
        if kind == "TrueDiv":
            inverse = apply(tape, "TrueDiv", constant(1.0), reads[1])
            return [inverse, constant(-1.0), record.writes[0]] if i else [inverse]
        if kind == "Sqr":
            return [constant(2.0), reads[0]]
        if kind == "Switch":
            return tape.record("", lambda c: ((c != 0) == (i == 1)) * float(i > 0), reads[:1])
        op = record.node.op if is_kind(record.node.op, "Elemwise") else pt.elemwise.Elemwise(record.node.op)
        inputs, graph = _partial(op, tuple(v.type.dtype for v in record.node.inputs), i)
        return tape.trace([graph], dict(zip(inputs, reads, strict=True)))

    def _narrowed(self, g: Slot, whole: tuple[int, ...], read: Slot) -> Slot:
        """Undoes the broadcasting of `read` to `whole`."""
        shape = padded(read, len(whole))
        g = summed(self.tape, g, whole, [axis for axis, length in enumerate(whole) if shape[axis] != length])
        return reshaped(self.tape, g, g.example.shape[max(g.example.ndim - read.example.ndim, 0) :])

    def _through_linear(self, record: Record, i: int, g: Slot, j: int) -> Slot:
        """For a step that moves or mixes its input's entries, which shows its own matrix when run on marked ones."""
        shape, size = record.reads[i].example.shape, record.reads[i].example.size
        is_data = [read.varies or record.kind in ("Join", "MakeVector", "Linear") for read in record.reads]
        arrays = [
            np.zeros((1, *read.example.shape)) if data else with_batch_axis(read.example)
            for read, data in zip(record.reads, is_data, strict=True)
        ]
        g = filled(self.tape, g, record.writes[j].example.shape)
        arrays[i] = (np.eye(size) if record.kind == "Linear" else np.arange(1.0, size + 1)).reshape(-1, *shape)
        marks = record.step(*arrays)[j] if len(record.writes) > 1 else record.step(*arrays)
        if record.kind == "Linear":
            matrix = marks.reshape(size, -1).T
            return self.tape.record("", lambda a: (a.reshape(len(a), -1) @ matrix).reshape(-1, *shape), [g])[0]
        (places,) = np.nonzero(marks.ravel())
        sources = marks.ravel()[places].astype(int) - 1
        adding = sparse.csr_array((np.ones(len(places)), (sources, places)), shape=(size, marks.size))
        is_one_to_one = len(np.unique(sources)) == len(sources)

        def step(a: Array) -> Array:
            a = a.reshape(len(a), marks.size)
            if not is_one_to_one:
                return (adding @ a.T).T.reshape(len(a), *shape)
            result = np.zeros((len(a), size))
            result[:, sources] = a[:, places]
            return result.reshape(len(a), *shape)

        return self.tape.record("", step, [g])[0]

    def _through(self, record: Record, i: int, g: Slot, j: int) -> Slot | None:
        """From the adjoint of output `j` to that of input `i`. None if only the Op itself knows how."""
        tape, kind, reads, op = self.tape, record.kind, record.reads, record.node and record.node.op
        read, whole = reads[i], record.writes[j].example.shape
        if kind in _ARITHMETIC or (is_kind(op, "Elemwise", "ScalarOp") and len(record.writes) == 1):
            return self._narrowed(functools.reduce(self.times, self._factors(record, i), g), whole, read)
        if kind == "Alloc":
            return self._narrowed(g, whole, read)
        if kind in ("Total", "Check"):
            return g
        if kind == "Inner":
            return self.times(g, reads[1 - i])
        if kind in ("Sum", "Reshape", "DimShuffle") and g.example.size == 1:
            return reshaped(tape, g, (1,) * read.example.ndim)
        if kind in ("Sum", "LogSumExp"):
            axes = reduced_axes(op, read.example.ndim)
            g, total = (
                reshaped(tape, s, np.expand_dims(np.empty(padded(s, len(whole)), bool), axes).shape)
                for s in (g, record.writes[0])
            )
            return g if kind == "Sum" else self.times(g, tape.record("", lambda x, t: np.exp(x - t), [read, total])[0])
        if kind == "Reshape" or (kind == "DimShuffle" and op.shuffle == sorted(op.shuffle)):
            return reshaped(tape, filled(tape, g, whole), read.example.shape)
        if kind == "Dot":
            step = (lambda a, b: product(a, b.mT)) if i == 0 else (lambda a, b: product(b.mT, a))
            return tape.record("", step, [filled(tape, g, whole), reads[1 - i]])[0]
        if kind in SPARSE_PRODUCTS:
            step = (lambda a, b: sparse_product(b, a, -1)) if i == 0 else (lambda a, b: sparse_product(b.T, a, 1))
            return tape.record("", step, [filled(tape, g, whole), reads[1 - i]])[0]
        has_fixed_places = all(r.example.dtype.kind == "f" for r in reads if r.varies)
        if kind == "Linear" or (kind in MOVES and has_fixed_places and all(map(_is_array, reads))):
            return self._through_linear(record, i, g, j)
        return None

    def _asking_pytensor(self, record: Record, wanted: Sequence[int], adjoints: dict[int, Slot]) -> dict[int, Slot]:
        inputs = [v if isinstance(v, Constant) else v.type() for v in record.node.inputs]
        outputs = Apply(record.node.op, inputs, [v.type() for v in record.node.outputs]).outputs
        known = {outputs[j]: outputs[j].type() for j in adjoints}
        wanted = [i for i in wanted if i < len(inputs)]
        options = {"known_grads": known, "disconnected_inputs": "ignore"}
        graphs = pt.grad(None, [inputs[i] for i in wanted], **options) if wanted else []
        slots = dict(zip(inputs, record.reads, strict=False)) | dict(zip(outputs, record.writes, strict=True))
        slots |= {known[outputs[j]]: filled(self.tape, g, record.writes[j].example.shape) for j, g in adjoints.items()}
        return dict(zip(wanted, self.tape.trace(graphs, slots), strict=True))

    def pull(self, record: Record, wanted: Sequence[int], adjoints: dict[int, Slot]) -> list[tuple[int, Slot]]:
        """What the adjoints of a step's outputs add to those of its `wanted` inputs."""
        pulled = []
        for i in wanted:
            for j, g in adjoints.items():
                if (found := self._through(record, i, g, j)) is None:
                    return list(self._asking_pytensor(record, wanted, adjoints).items())
                pulled.append((i, found))
        return pulled


def _is_array(slot: Slot) -> bool:
    return isinstance(slot.example, np.ndarray)


def gradients(tape: Tracer, output: Slot, inputs: Sequence[Slot], *, careful: bool) -> list[Slot]:
    """The derivatives of a scalar, as further steps on its tape.

    If `careful`, zero times anything is zero, so that a branch that is not taken cannot spoil the result.
    """
    active, records, sweep = set(inputs), list(tape.records), _Sweep(tape, careful)
    for record in records:
        if not active.isdisjoint(record.reads):
            if any(slot.example.dtype.kind == "c" for slot in record.writes):
                raise NotImplementedError("PyTensor has no derivatives of complex numbers.")
            active.update(slot for slot in record.writes if slot.example.dtype.kind == "f")
    adjoints = {output: constant(1.0)}
    for record in reversed(records):
        given = {j: adjoints.pop(slot) for j, slot in enumerate(record.writes) if slot in adjoints}
        wanted = [i for i, slot in enumerate(record.reads) if slot in active]
        for i, g in sweep.pull(record, wanted, given) if given else ():
            read = record.reads[i]
            if g.varies or g.example.any():
                adjoints[read] = apply(tape, "Add", adjoints[read], g) if read in adjoints else g
    return [filled(tape, adjoints.get(slot, constant(0.0)), slot.example.shape) for slot in inputs]

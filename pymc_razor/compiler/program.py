"""The compiler: fold what is constant, and lay the rest out as a straight line of array steps."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.interpreter import UNDEFINED
from pymc_razor.compiler.passes.reverse import gradients
from pymc_razor.compiler.rules.rule import Slot, Step, Unbatchable, rule
from pymc_razor.compiler.surgery import substitute
from pymc_razor.compiler.tape import Record, constant, with_batch_axis
from pymc_razor.compiler.tracing import Tracer
from pymc_razor.execution.threads import map_in_threads

_log = logging.getLogger("pymc_razor")

# A batch is cut so that its largest array has about this many entries. Larger ones leave the cache, and with
# smaller ones threads spend their time waiting for the interpreter.
CHUNK_ENTRIES = 2**17


class Program:
    """A graph compiled to a function of batches.

    Each step is one NumPy call on a chunk of the batch, so Python runs once for each node and not
    for each point. Shapes are fixed by the examples, and shared variables are read once, here.

    Parameters
    ----------
    examples
        The inputs, each with a value of the right shape and without a batch axis.
    outputs
        The variables to compute.
    rng
        Makes the graph's random variables draw afresh for each point.
    gradient
        Whether to follow the only output, a scalar, with its derivative in each input. A ``"careful"`` one costs
        more, and is not spoilt by infinities in a branch that is not taken.
    batched
        False leaves the whole graph to PyTensor's own compiler, which is far slower.
    """

    def __init__(
        self,
        examples: Mapping[Tensor, Any],
        outputs: Sequence[Tensor],
        rng: np.random.Generator | None = None,
        gradient: Literal["quick", "careful", None] = None,
        *,
        batched: bool = True,
    ) -> None:
        tape = Tracer(rng, simplify=True)
        inputs = [Slot(constant(value).example, varies=True) for value in examples.values()]
        with np.errstate(all="ignore"):
            try:
                if not batched:
                    raise Unbatchable
                results = tape.trace(outputs, dict(zip(examples, inputs, strict=True)))
                if gradient:
                    results += gradients(tape, results[0], inputs, careful=gradient == "careful")
                results = [_unless(tape, slot) for slot in results]
            except (Unbatchable, *UNDEFINED):
                if rng is not None:
                    raise
                tape = Tracer()
                if gradient:
                    outputs = [*outputs, *pt.grad(outputs[0], list(examples), disconnected_inputs="ignore")]
                results = _whole_graph(tape, examples, inputs, outputs)
        self.unbatched = tape.unbatched
        """The Ops that cost a Python call for each point. Empty for nearly every model."""
        self._is_pure = rng is None and not self.unbatched
        if self.unbatched:
            _log.debug("Evaluated point by point: %s", ", ".join(sorted(self.unbatched)))
        self._link(tape, [tape.counter, *inputs], results)

    def _link(self, tape: Tracer, inputs: list[Slot], results: list[Slot]) -> None:
        """Drop unused steps, number the slots, and note where each array is last needed."""
        numbers = {slot: i for i, slot in enumerate(dict.fromkeys(inputs + results))}
        needed = set(results)
        self._steps: list[tuple[Step, list[int], list[int], list[int]]] = []
        for step, reads, writes in ((r.step, r.reads, r.writes) for r in reversed(tape.records)):
            if needed.isdisjoint(writes):
                continue
            last = [slot for slot in reads if slot.varies and slot not in needed]
            needed.update(reads)
            groups = [[numbers.setdefault(s, len(numbers)) for s in group] for group in (reads, writes, last)]
            self._steps.append((step, groups[0], groups[1], groups[2]))
        self._steps.reverse()
        self._registers = [None if slot.varies else with_batch_axis(slot.example) for slot in numbers]
        self._results = [numbers[slot] for slot in results]
        largest = max(slot.example.size for slot in numbers if slot.varies)
        self._chunk = max(1, CHUNK_ENTRIES // max(largest, 1))

    def _run(self, size: int, arrays: Sequence[Array]) -> list[Array]:
        registers = self._registers.copy()
        registers[: len(arrays) + 1] = [np.empty(size), *arrays]
        for step, reads, writes, last in self._steps:
            result = step(*[registers[i] for i in reads])
            if len(writes) == 1:
                registers[writes[0]] = result
            else:
                for i, value in zip(writes, result, strict=True):
                    registers[i] = value
            for i in last:
                registers[i] = None
        results: list[Any] = [registers[i] for i in self._results]
        return [r if len(r) == size else np.broadcast_to(r, (size, *r.shape[1:])) for r in results]

    def __call__(self, *arrays: Array, size: int | None = None) -> list[Array]:
        """The outputs for inputs with a leading batch axis. `size` is needed only without inputs."""
        size = len(arrays[0]) if size is None else size

        def chunk(start: int) -> list[Array]:
            with np.errstate(all="ignore"):
                return self._run(min(self._chunk, size - start), [a[start : start + self._chunk] for a in arrays])

        starts = range(0, size, self._chunk)
        chunks = map_in_threads(chunk, starts) if self._is_pure else map(chunk, starts)
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    def overflows(self, *arrays: Array) -> bool:
        """Whether evaluating these points leaves the range of floating point."""
        try:
            with np.errstate(all="ignore", over="raise", divide="raise"):
                self._run(len(arrays[0]), arrays)
        except FloatingPointError:
            return True
        return False


def _unless(tape: Tracer, result: Slot) -> Slot:
    """The result, or NaN at the points where the tape has a fault."""
    if not tape.faults or result.example.dtype.kind != "f":
        return result

    def step(x: Array, *faults: Array) -> Array:
        return np.where(np.any(faults, axis=0).reshape((-1,) + (1,) * (x.ndim - 1)), np.nan, x)

    return tape.record("", step, [result, *tape.faults])[0]


def _whole_graph(
    tape: Tracer, examples: Mapping[Tensor, Any], inputs: list[Slot], outputs: Sequence[Tensor]
) -> list[Slot]:
    """Record the whole graph as one step that calls PyTensor's own compiled function point by point."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
        function = pytensor.function(list(examples), list(outputs), mode=mode, on_unused_input="ignore")
    dtypes = [variable.type.dtype for variable in examples]

    def call(point: Sequence[Array]) -> list[Array]:
        return list(function(*(np.array(a, dtype) for a, dtype in zip(point, dtypes, strict=True))))

    results = [Slot(np.asarray(value), varies=True) for value in call([slot.example for slot in inputs])]

    def at(point: Sequence[Array]) -> list[Array]:
        try:
            return call(point)
        except UNDEFINED:
            return [np.full(slot.example.shape, np.nan) for slot in results]

    def step(counter: Array, *arrays: Array) -> Any:
        rows = [at([array[i] for array in arrays]) for i in range(len(counter))]
        columns = [np.stack(column) for column in zip(*rows, strict=True)]
        return columns if len(columns) > 1 else columns[0]

    tape.records.append(Record("", step, (tape.counter, *inputs), tuple(results), None))
    tape.unbatched.add("a loop, or a shape that depends on a variable")
    return results


@rule("Blockwise")
def _blockwise(node: Any, slots: Sequence[Slot]) -> Step:
    """Merge the Op's own batch axes into ours and compile its core."""
    outer = node.op.batch_ndim(node)
    shape = np.broadcast_shapes(*(slot.example.shape[:outer] for slot in slots))
    inputs: list[Tensor] = []
    examples = {}
    for variable, slot in zip(node.inputs, slots, strict=True):
        core = slot.example.shape[outer:]
        example = slot.example[(0,) * outer] if slot.example.size else np.zeros(core, slot.example.dtype)
        if slot.varies or not slot.example.size or np.any(slot.example != example):
            inputs.append(pt.tensor(dtype=variable.type.dtype, shape=variable.type.shape[outer:]))
            examples[inputs[-1]] = example
        else:
            inputs.append(pt.constant(example, dtype=variable.type.dtype))
    core_program = Program(examples, node.op.core_op.make_node(*inputs).outputs)

    def step(*arrays: Array) -> Any:
        size = max(map(len, arrays))
        merged = [
            np.broadcast_to(a, (size, *shape, *a.shape[outer + 1 :])).reshape(-1, *a.shape[outer + 1 :])
            for a, variable in zip(arrays, inputs, strict=True)
            if variable in examples
        ]
        results = [r.reshape(size, *shape, *r.shape[1:]) for r in core_program._run(size * int(np.prod(shape)), merged)]
        return results[0] if len(results) == 1 else results

    step.unbatched = core_program.unbatched  # type: ignore[attr-defined]
    return step


def evaluate(outputs: Sequence[Tensor], values: Mapping[Tensor, Any] | None = None) -> list[Any]:
    """The values of graphs at one point, with nothing compiled."""
    given = {variable: constant(value) for variable, value in (values or {}).items()}
    with np.errstate(all="ignore"):
        return [slot.example for slot in Tracer().trace(outputs, given)]


def fold(outputs: Sequence[Tensor], examples: Mapping[Tensor, Any]) -> list[Tensor]:
    """The graphs with every part that depends on the inputs' shapes at most made a constant."""
    slots = {variable: Slot(constant(value).example, varies=True) for variable, value in examples.items()}
    with np.errstate(all="ignore"):
        try:
            Tracer().trace(outputs, slots)
        except (Unbatchable, *UNDEFINED):
            return list(outputs)
    nodes = [node for node in toposort(outputs) if any(slots[v].varies for v in node.outputs)]
    read = [*outputs, *(variable for node in nodes for variable in node.inputs)]
    known = {
        variable: variable.type.make_constant(np.array(slots[variable].example, variable.type.dtype))
        for variable in read
        if variable.owner and type(variable.type) is pt.TensorType and not slots[variable].varies
    }
    return substitute(outputs, known)

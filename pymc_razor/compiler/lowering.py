"""The compiler's stages in order, from graphs to a finished block of instructions."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode

from pymc_razor.array_types import Tensor
from pymc_razor.compiler.instructions import Block, Instruction, Slot, Unbatchable, constant
from pymc_razor.compiler.interpreter import UNDEFINED
from pymc_razor.compiler.passes.differentiation import adjoints_of
from pymc_razor.compiler.tracing import Tracer

Gradient: TypeAlias = Literal["quick", "careful", None]


def input_slots(examples: Mapping[Tensor, Any]) -> dict[Tensor, Slot]:
    return {variable: Slot(constant(value).example, varies=True) for variable, value in examples.items()}


def lower(
    examples: Mapping[Tensor, Any],
    outputs: Sequence[Tensor],
    rng: np.random.Generator | None = None,
    gradient: Gradient = None,
    *,
    of: Sequence[Tensor] | None = None,
    batched: bool = True,
    with_value: bool = True,
) -> Block:
    """The instructions that compute `outputs`. The arguments are those of `Program`."""
    tape, slots = Tracer(rng, simplify=True), input_slots(examples)
    inputs, of = list(slots.values()), list(examples) if of is None else list(of)
    first = 0 if with_value else 1
    with np.errstate(all="ignore"):
        try:
            if not batched:
                raise Unbatchable
            results = tape.trace(outputs, slots)
            if gradient:
                results += adjoints_of(
                    tape, [(results[0], constant(1.0))], [slots[v] for v in of], careful=gradient == "careful"
                )
        except (Unbatchable, *UNDEFINED):
            if rng is not None:
                raise
            if gradient:
                outputs = [*outputs, *pt.grad(outputs[0], of, disconnected_inputs="ignore")]
            return _whole_graph(list(examples), (tape.counter, *inputs), outputs[first:])
        return finished(tape, inputs, results[first:])


def finished(tape: Tracer, inputs: Sequence[Slot], results: Sequence[Slot]) -> Block:
    """The block of a tape, whose results are NaN wherever one of its conditions fails."""
    checked = [
        tape.emit("Check", (np.nan,), [slot, *tape.conditions])[0]
        if tape.conditions and slot.dtype.kind == "f"
        else slot
        for slot in results
    ]
    return tape.block([tape.counter, *inputs], checked)


def _whole_graph(variables: list[Tensor], inputs: tuple[Slot, ...], outputs: Sequence[Tensor]) -> Block:
    """One instruction that carries the whole graph, compiled by PyTensor."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Numba will use object mode")
        mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
        function = pytensor.function(variables, list(outputs), mode=mode, on_unused_input="ignore")
    dtypes = [variable.type.dtype for variable in variables]
    values = function(*map(np.array, [slot.example for slot in inputs[1:]], dtypes))
    results = tuple(Slot(np.asarray(value), varies=True) for value in values)
    attributes = (function, dtypes, [slot.shape for slot in results])
    return Block(inputs, (Instruction("WholeGraph", attributes, inputs, results),), results)

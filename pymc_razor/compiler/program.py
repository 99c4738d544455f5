"""The ways into the compiler: `Program` for batches of points, `evaluate` for one, and `fold` to simplify a graph."""

import copy
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler import rules
from pymc_razor.compiler.instructions import Block, Unbatchable, always_hold, constant
from pymc_razor.compiler.interpreter import UNDEFINED
from pymc_razor.compiler.lowering import Gradient, input_slots, lower
from pymc_razor.compiler.native.assembler import LANES
from pymc_razor.compiler.native.compiling import compiled
from pymc_razor.compiler.numpy_backend import NumpyFunction
from pymc_razor.compiler.passes.picking import picked
from pymc_razor.compiler.surgery import substitute
from pymc_razor.compiler.tracing import Tracer
from pymc_razor.execution.effort import present_effort
from pymc_razor.execution.workers import Divisible

_log = logging.getLogger("pymc_razor")

# What a Python call for each point counts as, in operations on array entries.
CALL_WORK = 6000
# The same for one NumPy call, and for compiling any block and each of its instructions.
NUMPY_CALL_WORK, COMPILING_WORK = 2500, (15_000_000, 250_000)
# The same for an entry of a function that NumPy takes several times longer over than machine code does.
SLOW_WORK = {"Exp": 3, "Log": 3, "Sigmoid": 5, "Softplus": 12, "MulOrZero": 3}


class Program:
    """A graph compiled to a function of whole batches of points.

    Python then runs once for each node, and not once for each point. Shapes are fixed by the examples, and shared
    variables are read once, here.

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
        more than a ``"quick"`` one, and is not spoilt by infinities in a branch that is not taken.
    of
        The inputs in which that derivative is taken. By default, all.
    batched
        False leaves the whole graph to PyTensor's own compiler, which is far slower.
    with_value
        False gives the gradient alone, without the work for the value.
    """

    def __init__(
        self,
        examples: Mapping[Tensor, Any],
        outputs: Sequence[Tensor],
        rng: np.random.Generator | None = None,
        gradient: Gradient = None,
        *,
        of: Sequence[Tensor] | None = None,
        batched: bool = True,
        with_value: bool = True,
    ) -> None:
        block = lower(examples, outputs, rng, gradient, of=of, batched=batched, with_value=with_value)
        self._load(block, is_random=rng is not None)

    def _load(self, block: Block, is_random: bool) -> None:
        self._block, self._is_random, self._plain = block, is_random, NumpyFunction(block)
        self.unbatched = rules.opaque.unbatched_ops(block)
        """The Ops that cost a Python call for each point. Empty for nearly every model."""
        if self.unbatched:
            _log.debug("Evaluated point by point: %s", ", ".join(sorted(self.unbatched)))
        self.work = block.work + CALL_WORK * bool(self.unbatched)
        """Roughly the operations on array entries that one point takes."""
        self._overhead = NUMPY_CALL_WORK * block.calls
        self._point = self.work + sum(SLOW_WORK.get(step.op, 0) * step.work for step in block.instructions)
        self._patience = COMPILING_WORK[0] + COMPILING_WORK[1] * sum(1 for _ in block.walk())
        self._name = f"{self._overhead} {self._point}"
        """Under which its work is counted. It is the same in every process."""
        self._functions: dict[bool, Callable[..., list[Array]]] = {}

    def _function(self, is_compiled: bool) -> Callable[..., list[Array]]:
        if is_compiled not in self._functions:
            function = (compiled(self._block) if is_compiled else None) or self._plain
            if isinstance(function, NumpyFunction) and not (self._is_random or self.unbatched):
                function = Divisible(function, function.chunk)
            self._functions[is_compiled] = function
        return self._functions[is_compiled]

    def __call__(self, *arrays: Array, size: int | None = None) -> list[Array]:
        """The outputs for inputs with a leading batch axis. `size` is needed only without inputs.

        They come from machine code once this program has done as much work in the run as compiling takes.
        """
        size, effort = len(arrays[0]) if size is None else size, present_effort()
        effort.spent.append((self._name, work := self._overhead + size * self._point))
        is_long = effort.before[self._name] + size * self._point > self._patience and bool(effort.before)
        # Machine code is about twice as quick for each entry, but takes as long over one point as over all its lanes.
        is_quicker = 2 * work > LANES * self.work
        return self._function(is_long and is_quicker and not self._is_random)(np.empty(size), *arrays)

    def at_once(self, *arrays: Array) -> list[Array]:
        """The outputs, with each random variable drawn for the whole batch in one call of its generator."""
        return self._plain.run(len(arrays[0]), arrays)

    def picked(self, cases: Sequence[tuple[Mapping[int, Array], Array]]) -> "Program":
        """A program for a few entries of the outputs, as `passes.picking.picked` describes."""
        program = copy.copy(self)
        program._load(picked(self._block, cases), is_random=False)
        return program

    def overflows(self, *arrays: Array) -> bool:
        """Whether evaluating these points leaves the range of floating point."""
        try:
            with np.errstate(all="ignore", over="raise", divide="raise"):
                self._plain.run(len(arrays[0]), arrays)
        except FloatingPointError:
            return True
        return False


def evaluate(outputs: Sequence[Tensor], values: Mapping[Tensor, Any] | None = None) -> list[Any]:
    """The values of graphs at one point, with nothing compiled."""
    given = {variable: constant(value) for variable, value in (values or {}).items()}
    with np.errstate(all="ignore"):
        return [slot.example for slot in Tracer().trace(outputs, given)]


def fold(outputs: Sequence[Tensor], examples: Mapping[Tensor, Any]) -> list[Tensor]:
    """The graphs with a constant for every part that does not depend on the inputs' values, only on their shapes.

    A check that such parts always pass is left out.
    """
    slots = input_slots(examples)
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
    checks = (node for node in nodes if is_kind(node.op, "CheckAndRaise"))
    passed = {node for node in checks if always_hold(slots[v] for v in node.inputs[1:])}
    return substitute(outputs, known, passed)

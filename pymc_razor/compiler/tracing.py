"""From a PyTensor graph to a tape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import has_own_gradient, is_kind, kind_names
from pymc_razor.compiler.interpreter import perform
from pymc_razor.compiler.passes.shortcuts import shortcut
from pymc_razor.compiler.rules import elementwise, indexing, linalg  # noqa: F401  (they register rules)
from pymc_razor.compiler.rules.rule import Slot, Step, Unbatchable, pointwise, rule_for
from pymc_razor.compiler.tape import Record, Tape, constant

# Their own `perform` loops over entries, compiles C code or raises.
_FOLDED_BY_RULE = ("Elemwise", "Blockwise", "OpFromGraph", "CheckAndRaise")


def _kind(op: Any) -> str:
    names = kind_names(getattr(op, "scalar_op", op) if is_kind(op, "Elemwise") else op)
    return "Check" if "CheckAndRaise" in names else names[0] if names else ""


class Tracer(Tape):
    """A tape that reads graphs.

    Parameters
    ----------
    rng
        Makes random variables draw afresh for each point.
    simplify
        Whether to look for cheaper ways to the same values.
    """

    def __init__(self, rng: np.random.Generator | None = None, *, simplify: bool = False) -> None:
        super().__init__()
        self.rng, self.simplify = rng, simplify
        self.counter = Slot(np.zeros(()), varies=True)
        """Stands in for random generators, and tells their users the size of the batch."""
        self.unbatched: set[str] = set()
        self.faults: list[Slot] = []
        """Each is true at the points where a step had no value, and no NaN to say so with."""

    def trace(self, outputs: Sequence[Tensor], slots: dict[Tensor, Slot]) -> list[Slot]:
        """The slots of `outputs`. Those of all variables on the way are added to `slots`."""

        def slot(variable: Tensor) -> Slot:
            if variable not in slots:
                if self.rng is not None and isinstance(variable.type, RandomType):
                    return self.counter
                if not isinstance(variable, Constant | SharedVariable):
                    raise ValueError(f"The graph needs a value for {variable}.")
                is_shared = isinstance(variable, SharedVariable)
                slots[variable] = constant(variable.get_value() if is_shared else variable.data)
            return slots[variable]

        for node in toposort(outputs, blockers=list(slots)):
            results = self._node(node, [slot(variable) for variable in node.inputs])
            for variable, result in zip(node.outputs, results, strict=True):
                slots.setdefault(variable, result)
        return [slot(variable) for variable in outputs]

    def _node(self, node: Any, inputs: list[Slot]) -> Sequence[Slot]:
        op, found = node.op, rule_for(node.op)
        if isinstance(op, OpFromGraph) and found is None:
            results = self.trace(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
            return self._claimed(node, inputs, results) if has_own_gradient(op) else results
        if not any(slot.varies for slot in inputs) and not is_kind(op, *_FOLDED_BY_RULE):
            return [constant(value) for value in perform(node, [slot.example for slot in inputs])]
        if is_kind(op, "IfElse") and not inputs[0].varies:
            return perform(node, [inputs[0].example, *inputs[1:]])
        if isinstance(op, RandomVariable):
            return self.record("", self._draw(node, inputs), inputs, node)
        kind = _kind(op)
        if found is not None:
            step = found(node, inputs)
            if isinstance(step, Slot):
                return [step]
            if self.simplify and (cheaper := shortcut(self, kind, node, inputs)):
                return [cheaper]
            self.unbatched.update(getattr(step, "unbatched", ()))
            if hasattr(step, "fault"):
                self.faults += self.record("", step.fault, inputs)
        elif all(type(variable.type) is pt.TensorType for variable in node.outputs):
            self.unbatched.add(str(op))
            step = pointwise(node, inputs)
        else:
            raise Unbatchable
        return self.record(kind, step, inputs, node, key=op if is_kind(op, "Elemwise", "DimShuffle") else None)

    def _claimed(self, node: Any, inputs: list[Slot], results: list[Slot]) -> list[Slot]:
        """The results of an inner graph, marked so that their gradient comes from the outer Op."""
        if not any(slot.varies for slot in results):
            return results
        count, writes = len(inputs), [Slot(slot.example, varies=True) for slot in results]

        def step(*arrays: Array) -> Any:
            return arrays[count:] if len(results) > 1 else arrays[count]

        self.records.append(Record("", step, (*inputs, *results), tuple(writes), node))
        return writes

    def _draw(self, node: Any, inputs: Sequence[Slot]) -> Step:
        op, size, rng = node.op, inputs[1].example, self.rng
        if size is None:
            pairs = zip(inputs[2:], op.ndims_params, strict=True)
            size = np.broadcast_shapes(*(p.example.shape[: p.example.ndim - core] for p, core in pairs))

        def step(counter: Array, _: Any, *parameters: Array) -> list[Array]:
            draws = op.rng_fn(rng, *parameters, (len(counter), *map(int, size)))
            return [counter, np.asarray(draws)]

        return step

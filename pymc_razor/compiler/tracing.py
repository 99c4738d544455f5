"""Translating a PyTensor graph into instructions, node by node."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind, kind_names
from pymc_razor.compiler.instructions import Slot, constant
from pymc_razor.compiler.interpreter import perform
from pymc_razor.compiler.numpy_backend import KERNELS
from pymc_razor.compiler.passes.shortcuts import shortcut
from pymc_razor.compiler.tape import Tape

Translation: TypeAlias = Callable[["Tracer", Any, Sequence[Slot]], Sequence[Slot]]
TRANSLATIONS: dict[str | type, Translation] = {}

# These are translated even on constants, because their own `perform` loops over entries, compiles C code or raises.
_ALWAYS_TRANSLATED = ("Elemwise", "Blockwise", "OpFromGraph", "CheckAndRaise")


def translation(*kinds: str | type) -> Callable[[Translation], Translation]:
    """Register ``translate(tape, node, inputs)``, which emits a node's instructions and returns its outputs' slots.

    A kind is a class of Op, or the name of one of PyTensor's or PyMC's. The most specific kind wins. A name does not
    cover a user's subclass, which may compute something else.
    """

    def register(translate: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(kinds, translate))
        return translate

    return register


class Tracer(Tape):
    """A tape that can read PyTensor graphs.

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
        self.conditions: list[Slot] = []
        """Each is false at the points where an instruction has no value, and no NaN to say so with."""

    def trace(self, outputs: Sequence[Tensor], slots: dict[Tensor, Slot]) -> list[Slot]:
        """The slots of `outputs`, given those of the inputs. Those of all variables on the way are added to `slots`."""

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
            results = self._translate(node, [slot(variable) for variable in node.inputs])
            for variable, result in zip(node.outputs, results, strict=True):
                slots.setdefault(variable, result)
        return [slot(variable) for variable in outputs]

    def _translate(self, node: Any, inputs: list[Slot]) -> Sequence[Slot]:
        op = node.op
        if not any(slot.varies for slot in inputs) and not is_kind(op, *_ALWAYS_TRANSLATED):
            return [constant(value) for value in perform(node, [slot.example for slot in inputs])]
        # Whatever a user's Op derives from, its inner graph or its `rng_fn` says what it computes.
        general = [kind for kind in ("OpFromGraph", "RandomVariable") if is_kind(op, kind)]
        kind = next((kind for kind in (type(op), *kind_names(op), *general) if kind in TRANSLATIONS), "Op")
        results = TRANSLATIONS[kind](self, node, inputs)
        # Shortcuts are taken at once, since one that finds a constant lets later nodes be folded.
        origin = self.origins.get(results[0]) if self.simplify and len(results) == 1 else None
        return [cheaper] if origin and (cheaper := shortcut(self, origin)) else results

    def emit_node(self, node: Any, inputs: Sequence[Slot], *attributes: Any) -> tuple[Slot, ...]:
        """Emit the one instruction that has the name of the node's Op."""
        return self.emit(next(name for name in kind_names(node.op) if name in KERNELS), attributes, inputs, node)

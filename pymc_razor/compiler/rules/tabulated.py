"""A costly formula in two numbers, which PyTensor evaluates as it is written and our programs take from a table."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.instructions import Instruction, Slot
from pymc_razor.compiler.lowering import lower
from pymc_razor.compiler.numpy_backend import Kernel, NumpyFunction, kernel
from pymc_razor.compiler.passes.differentiation import Backward, derivative
from pymc_razor.compiler.tracing import TRANSLATIONS, Tracer, translation
from pymc_razor.numerics.quadrature.tabulation import Table

FEWEST_ENTRIES = 32
# The relative step of the differences that give the derivatives.
STEP = 1e-5

Formula = Callable[[Tensor, Tensor], Tensor]
_tables: dict[Formula, Callable[[Array], Array]] = {}


class Tabulated(OpFromGraph):
    """A positive `formula`, applied entry by entry to two arrays of one shape."""

    formula: Formula


def tabulated(formula: Formula, first: Tensor, second: Tensor) -> Tensor:
    """``formula(first, second)``, which must be a module's own function."""
    arguments = pt.broadcast_arrays(first, second)
    symbols = [argument.type() for argument in arguments]
    op = Tabulated(symbols, [formula(*symbols)], name=formula.__name__)
    op.formula = formula
    return op(*arguments)


def _from_table(formula: Formula) -> Callable[[Array], Array]:
    first, second = pt.dscalars(2)
    exact = NumpyFunction(lower({first: 1.0, second: 1.0}, [formula(first, second)]))
    table = Table(lambda x: np.log(exact(x, *x.T)[0])[:, None], 2, 1)

    def evaluate(x: Array) -> Array:
        values = np.exp(table(x)[:, 0])
        if (rows := np.flatnonzero(np.isnan(values))).size:
            values[rows] = exact(rows, *x[rows].T)[0]
        return values

    return evaluate


@translation(Tabulated)
def _translate(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    if inputs[0].size < FEWEST_ENTRIES or not tape.simplify:
        return TRANSLATIONS["OpFromGraph"](tape, node, inputs)
    return tape.emit("Tabulated", (node.op.formula, None), inputs)


@kernel("Tabulated")
def _tabulated(inputs: Sequence[Slot], formula: Formula, moved: int | None) -> Kernel:
    """The formula, or given its value as a third input, its derivative in the input that is `moved`."""
    evaluate = _tables.get(formula) or _tables.setdefault(formula, _from_table(formula))

    def run(*arrays: Array) -> Array:
        x = np.stack(np.broadcast_arrays(*arrays[:2]), axis=-1)
        if moved is not None:
            x[..., moved] *= 1 + STEP
        values = evaluate(x.reshape(-1, 2)).reshape(x.shape[:-1])
        return values if moved is None else (values - arrays[2]) / (STEP * arrays[moved])

    return run


@derivative("Tabulated")
def _through_table(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    (slope,) = backward.tape.emit("Tabulated", (step.attributes[0], i), [*step.inputs, *step.outputs])
    return backward.multiply(adjoint, slope)

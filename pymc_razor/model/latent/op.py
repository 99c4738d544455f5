"""The log of an integral over latent values as a PyTensor Op, so that it can stand in a posterior like any term."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.instructions import Instruction, Slot
from pymc_razor.compiler.numpy_backend import Kernel, kernel
from pymc_razor.compiler.passes.differentiation import Backward, derivative
from pymc_razor.compiler.tracing import Tracer, translation
from pymc_razor.execution.workers import Divisible
from pymc_razor.model.latent.part import Reduction
from pymc_razor.numerics.laplace.field import take


class IntegratedOut(Op):
    """From the arrays that a `Reduction` is given to its log mass."""

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction

    def make_node(self, *given: Tensor) -> Apply:
        return Apply(self, list(given), [pt.dscalar()])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        with np.errstate(all="ignore"):
            outputs[0][0] = np.asarray(self.reduction.log_mass([np.asarray(a)[None] for a in inputs], 1)[0])


@translation(IntegratedOut)
def _translate(tape: Tracer, node: Apply, inputs: Sequence[Slot]) -> Sequence[Slot]:
    return tape.emit("LatentMass", (node.op.reduction,), inputs)


def _for_all(reduction: Reduction, is_gradient: bool, *arrays: Array) -> list[Array]:
    """The log mass or its derivatives, chunk by chunk."""
    count = max(map(len, arrays))
    given = [a if len(a) == count else np.broadcast_to(a, (count, *a.shape[1:])) for a in arrays]
    with np.errstate(all="ignore"):
        if not is_gradient:
            return [reduction.chunkwise(reduction.log_mass, given, count)]
        chunks = [reduction.gradient(take(given, rows), rows.stop - rows.start) for rows in reduction.chunks(count)]
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


@kernel("LatentMass")
def _log_mass(inputs: Sequence[Slot], reduction: Reduction) -> Kernel:
    log_mass = Divisible(partial(_for_all, reduction, False), reduction.chunk)

    def run(*arrays: Array) -> Array:
        (values,) = log_mass(*arrays)
        # A rule fails where floating point does. NumPy is told so, for the checks that ask why a density is NaN.
        np.exp(1e3 * np.isnan(values))
        return values

    return run


@kernel("LatentGradient")
def _gradient(inputs: Sequence[Slot], reduction: Reduction) -> Kernel:
    return Divisible(partial(_for_all, reduction, True), reduction.chunk)


@derivative("LatentMass")
def _through_log_mass(backward: Backward, step: Instruction, i: int, adjoint: Slot) -> Slot:
    if not step.attributes[0].has_gradient:
        raise NotImplementedError("This integral has no derivative.")
    slope = backward.tape.emit("LatentGradient", step.attributes, step.inputs)[i]
    return backward.multiply(slope, backward.tape.reshape(adjoint, (1,) * len(slope.shape)))

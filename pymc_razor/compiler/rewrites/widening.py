"""Moving a graph to 64-bit types.

PyTensor keeps small constants in small types, in which sums overflow and logarithms lose digits.
"""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate


def without_overflow(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs with 64-bit arithmetic wherever that on small constants would wrap round, as in Uniform(-100, 100)."""
    new: dict[Tensor, Tensor] = {}
    for node in toposort(outputs):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        if (
            is_kind(node.op, "Elemwise")
            and is_kind(node.op.scalar_op, "Add", "Sub", "Mul", "Pow", "Sqr")
            and node.outputs[0].dtype in ("int8", "int16")
            and all(isinstance(variable, Constant) for variable in graph_inputs(inputs))
        ):
            wide = [variable.astype("int64") for variable in inputs]
            if not np.array_equal(*evaluate([node.op(*inputs), node.op(*wide)])):
                inputs = wide
        if inputs != list(node.inputs):
            new.update(zip(node.outputs, node.op.make_node(*inputs).outputs, strict=True))
    return [new.get(output, output) for output in outputs]


def _in_double(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs with all their floating-point arithmetic in double precision."""

    def is_short(variable: Tensor) -> bool:
        return getattr(variable.type, "dtype", "") in ("float16", "float32")

    new: dict[Tensor, Tensor] = {}
    for node in toposort(outputs):
        op, inputs = node.op, [new.get(variable, variable) for variable in node.inputs]
        if is_kind(op, "Elemwise") and is_short(node.outputs[0]):
            inputs = [v.astype("complex128" if v.dtype.startswith("complex") else "float64") for v in inputs]
            results = inputs if is_kind(op.scalar_op, "Cast") else op.make_node(*inputs).outputs
        elif not any(variable in new for variable in node.inputs):
            continue
        elif is_kind(op, "Sum") and is_short(node.outputs[0]):
            results = [inputs[0].sum(axis=op.axis)]
        elif is_kind(op, "Elemwise", "DimShuffle", "CheckAndRaise", "Alloc", "SpecifyShape", "Subtensor", "Join"):
            results = op.make_node(*inputs).outputs
        else:
            same = [v.astype(old.dtype) if is_short(old) else v for v, old in zip(inputs, node.inputs, strict=True)]
            results = node.clone_with_new_inputs(same).outputs
        new.update(zip(node.outputs, results, strict=True))
    return [new.get(variable, variable) for variable in outputs]


def widen_dtypes(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs in 64-bit arithmetic."""
    return _in_double(without_overflow(outputs))

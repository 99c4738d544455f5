"""PyMC 5 keeps small whole parameters in eight bits, so that the width of Uniform(-100, 100) overflows."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort

from pymc_razor.compat import Tensor, is_kind
from pymc_razor.graph.batched.program import evaluate


def without_overflow(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The graphs with 64-bit arithmetic wherever that on small constants would wrap round."""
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

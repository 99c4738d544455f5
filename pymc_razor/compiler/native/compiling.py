"""The way into the back end, with the audit that its code must pass."""

import logging

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.instructions import Block
from pymc_razor.compiler.native import machine_code
from pymc_razor.compiler.native.fusing import fused
from pymc_razor.compiler.numpy_backend import Kernel, NumpyFunction

_log = logging.getLogger("pymc_razor")

AUDITED = 3
TOLERANCE = 1e-7


def _agree(found: Array, expected: Array) -> bool:
    largest = np.abs(expected[np.isfinite(expected)] * 1.0).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * (largest + 1e-3), equal_nan=True)


def _holds(body: Block) -> bool:
    """Whether a body's machine code agrees with NumPy, at points about its example."""
    rng, arrays = np.random.default_rng(0), [np.repeat(slot.example[None], AUDITED, 0) for slot in body.inputs[1:]]
    for array in (array for array in arrays if array.dtype.kind == "f"):
        array[1:] += 0.1 * (np.abs(array[1:]) + 0.1) * rng.random(array[1:].shape)
    found, expected = (f(np.empty(AUDITED), *arrays) for f in (machine_code.code_of(body), NumpyFunction(body)))
    return all(map(_agree, found, expected))


def compiled(block: Block) -> Kernel | None:
    """The block with machine code for all that is worth it, or None if that fails or is not what NumPy gives."""
    parts = fused(block)
    bodies = [step.bodies[0] for step in parts.walk() if step.op == "Native"]
    # Code that does all the work needs no chunks, and no copy of its results.
    is_whole = len(parts.instructions) == 1 == len(bodies) and {*bodies[0].inputs, *bodies[0].outputs} == {
        *block.inputs,
        *block.outputs,
    }
    try:
        if not all(map(_holds, [block] if is_whole else bodies)):
            raise RuntimeError("it does not agree with NumPy")
    except Exception as error:  # Whatever went wrong, NumPy can do without.
        _log.info("A density is not compiled, and so is slower: %s", error)
        return None
    return machine_code.native(block.inputs, block) if is_whole else NumpyFunction(parts)

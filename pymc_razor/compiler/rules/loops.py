"""PyTensor's `scan`, as one instruction that runs a body for a fixed number of steps.

The attributes of a ``Loop`` are its body, the number of steps, the numbers of *states* and of *sequences*, and whether
it goes backwards. Its inputs are the first states, then the sequences, then what is the same at every step. The body
takes the same, with one row of each sequence, and its first outputs are the next states. The loop's outputs are those
of the body at every step, along a new first axis.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compat import inner_graph
from pymc_razor.compiler.instructions import Block, Instruction, Slot, Unbatchable, constant, fixed_value
from pymc_razor.compiler.lowering import finished
from pymc_razor.compiler.numpy_backend import Kernel, NumpyFunction, kernel
from pymc_razor.compiler.passes.differentiation import ZERO, Backward, adjoints_of, derivative
from pymc_razor.compiler.surgery import stabilise
from pymc_razor.compiler.tracing import Tracer, translation


def _rows(tape: Tracer, parts: Sequence[Slot], shape: tuple[int, ...], rows: Any) -> Slot:
    """Some rows of this shape, out of the parts laid end to end."""
    table = np.arange(sum(part.size for part in parts)).reshape(-1, *shape)[rows]
    return tape.emit("Take", (np.asarray(table),), parts)[0]


def _like(example: Array) -> Slot:
    return Slot(np.asarray(example), varies=True)


@translation("Scan")
def _translate_scan(tape: Tracer, node: Any, inputs: Sequence[Slot]) -> Sequence[Slot]:
    """Each step reads and writes a window of rows in each of the scan's buffers, and those rows become the states.

    In the scans that are PyTensor's own gradients, a step also reads the row that enters, and writes older ones.
    """
    steps, inner = int(fixed_value(inputs[0])), [variable.type() for variable in node.op.inner_inputs]
    info, body = node.op.info, Tracer(tape.rng, simplify=tape.simplify)
    buffers, rewritten = inputs[1 + info.n_seqs :][: len(info.tap_array)], info.n_mit_mot
    untraced = inputs[1 + info.n_seqs + len(buffers) :][: info.n_untraced_sit_sot]
    others = inputs[len(inputs) - info.n_non_seqs :]
    writes = [*info.mit_mot_out_slices, *[(0,)] * (len(buffers) - rewritten)]
    widths = [max(*read, *written) - min(read) for read, written in zip(info.tap_array, writes, strict=True)]
    is_whole = all(b.size and len(b.example) == steps + width for b, width in zip(buffers, widths, strict=True))
    if info.as_while or not steps or not is_whole or any(s is not tape.counter for s in untraced):
        raise Unbatchable
    sequences = [_rows(tape, [s], s.shape[1:], slice(steps)) for s in inputs[1:][: info.n_seqs]]
    sequences += [_rows(tape, [b], b.shape[1:], slice(-steps, None)) for b in buffers[:rewritten]]
    pasts = [[_rows(tape, [b], b.shape[1:], i) for i in range(len(b.example) - steps)] for b in buffers]
    states, rows = [[_like(s.example) for s in past] for past in pasts], [_like(s.example[0]) for s in sequences]
    outer = {s: body.counter if s is tape.counter else _like(s.example) for s in others if s.varies}
    entering = [*rows[info.n_seqs :], *(past[-1] for past in states[rewritten:])]
    windows = [[*past, row] for past, row in zip(states, entering, strict=True)]
    taps = [window[tap - min(read)] for window, read in zip(windows, info.tap_array, strict=True) for tap in read]
    given = [*rows[: info.n_seqs], *taps, *[body.counter] * len(untraced), *(outer.get(slot, slot) for slot in others)]
    graphs = inner_graph(node, inner)[: sum(map(len, writes)) + info.n_nit_sot]
    is_stabilised = tape.simplify and tape.rng is None
    results = iter(body.trace(stabilise(graphs) if is_stabilised else graphs, dict(zip(inner, given, strict=True))))
    for window, read, written in zip(windows, info.tap_array, writes, strict=True):
        for tap in written:
            window[tap - min(read)] = body.broadcast(next(results), window[0].shape)
    outer.pop(tape.counter, None)
    carried, leaving = [slot for window in windows for slot in window[1:]], [w[0] for w in windows[:rewritten]]
    flat = [slot for past in states for slot in past]
    block = finished(body, [*flat, *rows, *outer.values()], [*carried, *leaving, *results])
    reads = [*(slot for past in pasts for slot in past), *sequences, *outer, tape.counter]
    stacks, wholes = tape.emit("Loop", (block, steps, len(flat), len(rows), False), reads), []
    for i, (buffer, past, end) in enumerate(zip(buffers, pasts, np.cumsum(widths, dtype=int), strict=True)):
        parts = [*past, stacks[end - 1]]
        if i < rewritten:
            parts = [stacks[len(flat) + i], *(_rows(tape, [s], s.shape[1:], -1) for s in stacks[end - len(past) : end])]
        wholes.append(_rows(tape, parts, buffer.shape[1:], slice(None)))
    return [*wholes, *stacks[len(flat) + rewritten :], *untraced]


@kernel("Loop")
def _loop(inputs: Sequence[Slot], body: Block, steps: int, states: int, sequences: int, is_backward: bool) -> Kernel:
    """The last input only gives the size of the batch."""
    function = NumpyFunction(body)

    def run(*arrays: Array) -> list[Array]:
        size = max(map(len, arrays))
        whole = [np.broadcast_to(array, (size, *array.shape[1:])) for array in arrays[:-1]]
        state, others = whole[:states], whole[states + sequences :]
        stacks = [np.empty((steps, size, *slot.shape), slot.dtype) for slot in body.outputs]
        for step in range(steps)[:: -1 if is_backward else 1]:
            results = function.run(size, [*state, *(a[:, step] for a in whole[states : states + sequences]), *others])
            state = results[:states]
            for stack, result in zip(stacks, results, strict=True):
                stack[step] = result
        return [stack.swapaxes(0, 1) for stack in stacks]

    return run


def _backward_loop(backward: Backward, step: Instruction, adjoints: Sequence[Slot]) -> dict[int, Slot]:
    """The adjoints of a loop's inputs, by a loop the other way that works each step out again and carries them back."""
    tape, (body, steps, states, sequences, is_backward) = backward.tape, step.attributes
    own, inner = body.inputs[1:], Tracer(simplify=tape.simplify)
    inner.counter = body.inputs[0]
    for instruction in body.instructions:
        inner.append(instruction)
    is_real = [slot.dtype.kind == "f" for slot in own]
    wanted = [i for i, slot in enumerate(step.inputs[:-1]) if is_real[i] and (i < states or slot.varies)]
    carried = {j: _like(np.zeros(own[j].shape)) for j in wanted if j < states}
    given = {j: _like(np.zeros(body.outputs[j].shape)) for j, adjoint in enumerate(adjoints) if adjoint is not ZERO}
    seeds = [(body.outputs[j], slot) for j, slot in [*carried.items(), *given.items()]]
    results = adjoints_of(inner, seeds, [own[i] for i in wanted], careful=backward.careful)
    block = finished(inner, [*carried.values(), *given.values(), *own], results)
    befores = [
        _rows(tape, [stack, first], first.shape, slice(1, None))
        if is_backward
        else _rows(tape, [first, stack], first.shape, slice(-1))
        for first, stack in zip(step.inputs[:states], step.outputs, strict=False)
    ]
    reads = [constant(slot.example) for slot in carried.values()]
    reads += [*(tape.broadcast(adjoints[j], step.outputs[j].shape) for j in given), *befores, *step.inputs[states:]]
    stacks = tape.emit("Loop", (block, steps, len(carried), len(given) + states + sequences, not is_backward), reads)

    def adjoint(i: int, stack: Slot) -> Slot:
        if i < states:
            return _rows(tape, [stack], own[i].shape, -is_backward)
        return stack if i < states + sequences else tape.emit("Sum", ((0,), stack.dtype, False), [stack])[0]

    return {i: adjoint(i, stack) for i, stack in zip(wanted, stacks, strict=True)}


@derivative("Loop")
def _through_loop(backward: Backward, step: Instruction, i: int, *adjoints: Slot) -> Slot:
    if (key := (step, adjoints)) not in backward.tape.memory:
        backward.tape.memory[key] = _backward_loop(backward, step, adjoints)
    return backward.tape.memory[key].get(i, ZERO)

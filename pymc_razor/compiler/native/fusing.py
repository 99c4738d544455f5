"""Gathering the instructions that there is machine code for into as few ``Native`` ones as their order allows."""

import collections
from dataclasses import replace

from pymc_razor.compiler.instructions import Block, Instruction, Slot
from pymc_razor.compiler.native.writing import VIEWS, is_written

# What a NumPy call counts as, in entries of an array for each point of a usual batch.
CALL = 25


def _is_worth_fusing(body: Block) -> bool:
    """Whether that saves more than it costs to move the inputs and the outputs between rows and lanes."""
    saved = sum(CALL + step.work for step in body.instructions if step.op not in VIEWS)
    return saved > 4 * CALL + 2 * sum(slot.size for slot in (*body.inputs, *body.outputs))


def _with_fused_body(step: Instruction) -> Instruction:
    return replace(step, attributes=tuple(fused(part) if isinstance(part, Block) else part for part in step.attributes))


def fused(block: Block) -> Block:
    """The same computation in stages, which are in turn instructions as they were and a single ``Native`` one."""
    stages: dict[int, list[Instruction]] = collections.defaultdict(list)
    ready: dict[Slot, int] = {}
    for step in block.instructions:
        stage = max((ready.get(slot, 0) for slot in step.inputs), default=0)
        stage += stage % 2 != is_written(step)
        stages[stage].append(step)
        ready.update(dict.fromkeys(step.outputs, stage))
    result, needed, counter = list[Instruction](), set(block.outputs), block.inputs[0]
    for stage, steps in sorted(stages.items(), reverse=True):
        reads = dict.fromkeys(s for step in steps for s in step.inputs if s.varies and ready.get(s, -1) != stage)
        outputs = tuple(slot for step in steps for slot in step.outputs if slot in needed)
        body = Block(tuple(dict.fromkeys([counter, *reads])), tuple(steps), outputs)
        if stage % 2 and _is_worth_fusing(body):
            result.append(Instruction("Native", (body,), body.inputs, outputs))
        else:
            result += map(_with_fused_body, reversed(steps))
        needed.update(reads)
    return Block(block.inputs, tuple(reversed(result)), block.outputs)

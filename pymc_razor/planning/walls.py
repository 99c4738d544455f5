"""Reading from a log density's graph where its support ends."""

from functools import cache, reduce

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind


def scalar_op_of(variable: Tensor) -> object:
    return getattr(variable.owner.op, "scalar_op", None) if variable.owner else None


def outside_support(logp: Tensor) -> Tensor | None:
    """Where a log density is -inf because its formula says so, and not by overflow. None if nowhere."""

    def either(*found: Tensor | None) -> Tensor | None:
        known = [part for part in found if part is not None]
        return reduce(pt.or_, known) if known else None

    @cache
    def visit(v: Tensor) -> Tensor | None:
        if v.owner is None:
            return pt.constant(np.isneginf(v.data)) if np.isneginf(getattr(v, "data", 0.0)).any() else None
        op, inputs, scalar = v.owner.op, v.owner.inputs, scalar_op_of(v)
        if is_kind(op, "Elemwise") and is_kind(scalar, "Switch"):
            branches = [visit(branch) for branch in inputs[1:]]
            if all(branch is None for branch in branches):
                return None
            return pt.switch(inputs[0], *(np.False_ if b is None else b for b in branches))
        if is_kind(op, "Elemwise") and is_kind(scalar, "Add"):
            return either(*map(visit, inputs))
        if is_kind(op, "CheckAndRaise", "SpecifyShape", "Alloc") or is_kind(scalar, "Sub", "Cast", "Identity"):
            return visit(inputs[0])
        if is_kind(scalar, "Second"):
            return visit(inputs[1])
        if is_kind(op, "DimShuffle") and (inner := visit(inputs[0])) is not None:
            return whole(inputs[0], inner).dimshuffle(op.new_order)
        if is_kind(op, "Join"):
            parts = [part for part in inputs if part.ndim == v.ndim]
            axis = op.axis if len(parts) == len(inputs) else inputs[0]
            return pt.concatenate([whole(part, visit(part)) for part in parts], axis=axis)
        if is_kind(scalar, "Log") and inputs[0].owner and is_kind(inputs[0].owner.op, "Sum"):
            # A mixture is impossible where all its components are.
            (terms,) = inputs[0].owner.inputs
            if is_kind(scalar_op_of(terms), "Exp") and (inner := visit(terms.owner.inputs[0])) is not None:
                return whole(terms, inner).all(axis=inputs[0].owner.op.axis)
        return None

    def whole(v: Tensor, found: Tensor | None) -> Tensor:
        return pt.broadcast_to(np.False_ if found is None else found, tuple(v.shape))

    found = visit(logp)
    return None if found is None else pt.any(found)

"""A user's `logp` whose rows share more than their parameters, read as it acts on the whole array.

It may centre a predictor, or close over one. All that it does before it meets the data becomes a parameter.
"""

from collections.abc import Callable

import pymc as pm
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.surgery import depends
from pymc_razor.information.probes import FailedAudit, Probes


def as_elementwise(probes: Probes, rv: Tensor, data: Array) -> Tensor:
    """Rebuild a distribution with a `logp` that works entry by entry, or raise FailedAudit."""
    y = pt.tensor(dtype=rv.dtype, shape=data.shape)
    logp = probes.log_density(rv, y, data.astype(rv.dtype))
    while logp.owner and is_kind(logp.owner.op, "Sum", "CheckAndRaise"):
        logp = logp.owner.inputs[0]
    leaves: dict[tuple[Tensor, tuple[object, ...]], Tensor] = {}

    def rebuild(leaf: Callable[[Tensor, tuple[object, ...]], Tensor], value: Tensor) -> Tensor:
        made: dict[tuple[Tensor, tuple[object, ...]], Tensor] = {(y, ()): value}

        def walk(x: Tensor, shuffles: tuple[object, ...]) -> Tensor:
            # Padding on the left is what broadcasting does anyway.
            while shuffles and getattr(shuffles[-1], "is_left_expand_dims", False):
                shuffles = shuffles[:-1]
            op = x.owner.op if x.owner else None
            if (x, shuffles) not in made:
                if is_kind(op, "Elemwise"):
                    made[x, shuffles] = op(*(walk(v, shuffles) for v in x.owner.inputs))  # type: ignore[misc]
                elif is_kind(op, "CheckAndRaise", "SpecifyShape", "ViewOp", "Alloc"):
                    made[x, shuffles] = walk(x.owner.inputs[0], shuffles)
                elif is_kind(op, "DimShuffle"):
                    made[x, shuffles] = walk(x.owner.inputs[0], (op, *shuffles))
                elif depends(x, {y}):
                    raise FailedAudit("its `logp` does not treat each observation on its own")
                else:
                    made[x, shuffles] = leaf(x, shuffles)
            return made[x, shuffles]

        return walk(logp, ())

    def collect(x: Tensor, shuffles: tuple[object, ...]) -> Tensor:
        value = x
        for shuffle in shuffles:
            value = shuffle(pt.atleast_Nd(value, n=shuffle.input_ndim))  # type: ignore[attr-defined, operator]
        return leaves.setdefault((x, shuffles), value)

    def row_logp(value: Tensor, *parameters: Tensor) -> Tensor:
        given = dict(zip(leaves, parameters, strict=True))
        return rebuild(lambda x, shuffles: given[x, shuffles].astype(x.dtype), value)

    rebuild(collect, y)
    return pm.CustomDist.dist(*leaves.values(), logp=row_logp, dtype=rv.dtype)

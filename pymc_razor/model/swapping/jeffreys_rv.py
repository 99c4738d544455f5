"""How a Jeffreys prior lives in a model.

Each swapped variable is a `JeffreysRV` that passes on its part of a joint draw, which is made by
random variables that the model does not register. The last member takes the others as inputs and
carries the joint density, so the model needs no `Potential` and forward sampling is right. The
record rides in the Ops' `__props__`, which is what survives copying, pickling and freezing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import register_logp, register_support_point
from pymc_razor.compiler.surgery import substitute
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.model.swapping.support import Support


@dataclass(frozen=True, eq=False)
class Emulation:
    """What is needed to correct a prior that stands in for one from simulations."""

    symbols: Mapping[str, Tensor]
    gap: Tensor
    """A graph of `symbols`: the simulated log prior less the stand-in. It is noisy and slow."""
    roughness: float
    """The typical size of that."""
    draws: Mapping[str, Array]
    """From the prior, if its volume is finite."""


@dataclass(frozen=True, eq=False)
class JeffreysRecord:
    """All that is known about one call of `jeffreys`. The *swapped* variables are those that got the prior."""

    supports: Mapping[str, Support]
    given: tuple[str, ...]
    """The kept variables on which the density depends."""
    symbols: tuple[Tensor, ...]
    """The inputs of `log_density`: the swapped variables, then `given`."""
    log_density: Tensor
    """Normalised, unless the volume is infinite."""
    start: Mapping[str, Array]
    log_volume: float
    error: float
    divergent: tuple[tuple[str, int], ...]
    """The variables, each with -1 or 1, towards whose ends the volume diverges."""
    varies_with: tuple[str, ...]
    """The kept variables on which the volume depends."""
    is_joint: bool
    """Whether the density is sqrt(det J) / V for all the swapped variables at once."""
    n_obs: float
    constraints: tuple[str, ...]
    data: Mapping[str, str]
    """Digests of the data containers that the information was computed from."""
    observed_shapes: Mapping[str, tuple[int, ...]]
    latent: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()
    emulation: Emulation | None = None

    @property
    def dim(self) -> int:
        return sum(support.size for support in self.supports.values())


class JeffreysRV(pm.SymbolicRandomVariable):
    """One of the variables that share a Jeffreys prior."""

    __props__ = ("record", "member")
    name = "jeffreys"
    _print_name = ("Jeffreys", "\\operatorname{Jeffreys}")
    record: JeffreysRecord
    member: str

    def do_constant_folding(self, *args: Any) -> bool:
        return False


def member(record: JeffreysRecord, name: str, draw: Tensor, others: Sequence[Tensor]) -> Tensor:
    """The random variable that stands for `name` in the model. The last one takes the `others` of the density."""
    support = record.supports[name]
    arguments = [pt.specify_shape(draw, support.shape), *others]
    inputs = [argument.type() for argument in arguments]
    cores = [",".join(f"d{i}_{axis}" for axis in range(v.ndim)) for i, v in enumerate(inputs)]
    op = JeffreysRV(inputs, [inputs[0].copy()], extended_signature=f"({'),('.join(cores)})->({cores[0]})")
    op.record, op.member = record, name
    return op(*arguments)


@register_logp(JeffreysRV)
def _logp(op: JeffreysRV, values: Sequence[Tensor], draw: Tensor, *others: Tensor, **_: Any) -> Tensor:
    record, value = op.record, values[0]
    support, count = record.supports[op.member], len(record.supports)
    share, batch = 0.0, value.ndim - len(support.shape)
    # A model gives each member a symbol of its own shape, and adds up their terms.
    if count > 1 and (batch or isinstance(value, Constant)):
        raise UnsupportedModelError(
            f"{quoted(record.supports)} share one Jeffreys prior, so {op.member!r} has no density of its own. Evaluate "
            "them together with model.compile_logp(vars=...). If it is no longer free, as after pm.observe, fix it in "
            "the original model and then call jeffreys."
        )
    if batch < 0:
        value = pt.broadcast_to(value, support.shape)
    if op.member == list(record.supports)[-1]:
        one = record.symbols[count - 1].type() if batch > 0 else value
        arguments = [*others[: count - 1], one, *others[count - 1 :]]
        (joint,) = substitute([record.log_density], dict(zip(record.symbols, arguments, strict=True)))
        if batch > 0:
            joint = pt.shape_padright(vectorize_graph(joint, {one: value}), len(support.shape) - support.simplex)
        # PyMC wants a term for each entry that the transform has a Jacobian for.
        share = joint / float(np.prod(support.shape[:-1] if support.simplex else support.shape))
    return pt.switch(support.holds(value), share, np.float64(-np.inf)).astype(value.dtype)


@register_support_point(JeffreysRV)
def _start(op: JeffreysRV, *_: Tensor) -> Tensor:
    return pt.constant(op.record.start[op.member])


def record_of(model: pm.Model) -> JeffreysRecord | None:
    """The record of a model from `jeffreys`."""
    return next((rv.owner.op.record for rv in model.basic_RVs if isinstance(rv.owner.op, JeffreysRV)), None)

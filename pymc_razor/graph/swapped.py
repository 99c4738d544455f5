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
from pymc.distributions.transforms import ChainedTransform, Ordered, Transform

from pymc_razor.compat import Array, Tensor, register_logp, register_support_point
from pymc_razor.graph.surgery import substitute


class Box(Transform):
    """An increasing map from the real line onto (lower, upper), entry by entry. Ends may be infinite."""

    name = "interval"
    ndim_supp = 0

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper

    def _by_case(self, *, both: Any, above: Any, below: Any, neither: Tensor) -> Tensor:
        """Each case is a function of the ends. It sees harmless ones where it does not apply."""
        has_lower, has_upper = np.isfinite(self.lower), np.isfinite(self.upper)
        result = neither
        for case, where in [
            (both, has_lower & has_upper),
            (above, has_lower > has_upper),
            (below, has_upper > has_lower),
        ]:
            if where.any():
                value = case(np.where(where, self.lower, 0.0), np.where(where, self.upper, 1.0), where)
                result = value if where.all() else pt.switch(where, value, result)
        return result

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        def only(where: Array) -> Tensor:
            return value if where.all() else pt.switch(where, value, 0.0)

        return self._by_case(
            both=lambda a, b, _: a * pt.sigmoid(-value) + b * pt.sigmoid(value),
            above=lambda a, _, where: a + pt.exp(only(where)),
            below=lambda _, b, where: b - pt.exp(-only(where)),
            neither=value,
        )

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._by_case(
            both=lambda a, b, _: pt.log(value - a) - pt.log(b - value),
            above=lambda a, *_: pt.log(value - a),
            below=lambda _, b, __: -pt.log(b - value),
            neither=pt.as_tensor(value),
        )

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._by_case(
            both=lambda a, b, _: np.log(b - a) - pt.softplus(value) - pt.softplus(-value),
            above=lambda *_: value,
            below=lambda *_: -value,
            neither=pt.zeros_like(value),
        )


@dataclass(frozen=True, eq=False)
class Support:
    """Where a swapped variable lives."""

    lower: Array
    upper: Array
    simplex: bool = False
    order: int = 0
    """1 if the last axis must ascend, and -1 if it must descend."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lower.shape

    @property
    def free_shape(self) -> tuple[int, ...]:
        """A simplex's last entry is fixed by the others."""
        return (*self.shape[:-1], self.shape[-1] - 1) if self.simplex else self.shape

    @property
    def size(self) -> int:
        return int(np.prod(self.free_shape))

    def transform(self) -> Transform | None:
        if self.simplex:
            return pm.distributions.transforms.simplex
        steps: list[Transform] = []
        if np.all(self.lower == 0) and np.all(self.upper == np.inf):
            steps.append(pm.distributions.transforms.log)
        elif np.isfinite(self.lower).any() or np.isfinite(self.upper).any():
            steps.append(Box(self.lower, self.upper))
        if self.order:
            steps.append(Ordered(ascending=self.order > 0))
        return ChainedTransform(steps) if len(steps) > 1 else next(iter(steps), None)

    def holds(self, value: Tensor) -> Tensor:
        """Whether `value` is in the support, for each entry or each simplex."""
        # The transform's rounding may overshoot an end by a last digit.
        lower, upper = self.lower - 1e-15 * np.abs(self.lower), self.upper + 1e-15 * np.abs(self.upper)
        inside = pt.ge(value, lower) & pt.le(value, upper)
        if self.simplex:
            return inside.all(axis=-1) & pt.isclose(value.sum(axis=-1), 1)
        return inside & pt.all(self.order * pt.diff(value) >= 0) if self.order else inside


@dataclass(frozen=True, eq=False)
class JeffreysRecord:
    """All that is known about one call of `jeffreys`."""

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
    """The variable `name`. The last one needs the `others` on which the density depends."""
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
    share = 0.0
    if op.member == list(record.supports)[-1]:
        arguments = [*others[: count - 1], value, *others[count - 1 :]]
        (joint,) = substitute([record.log_density], dict(zip(record.symbols, arguments, strict=True)))
        # PyMC wants a term for each entry that the transform has a Jacobian for.
        share = joint / float(np.prod(support.shape[:-1] if support.simplex else support.shape))
    return pt.switch(support.holds(value), share, np.float64(-np.inf))


@register_support_point(JeffreysRV)
def _start(op: JeffreysRV, *_: Tensor) -> Tensor:
    return pt.constant(op.record.start[op.member])


def record_of(model: pm.Model) -> JeffreysRecord | None:
    """The record of a model from `jeffreys`."""
    return next((rv.owner.op.record for rv in model.basic_RVs if isinstance(rv.owner.op, JeffreysRV)), None)

"""The range of a variable that has a Jeffreys prior, and the transforms that map the real line onto it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import ChainedTransform, Ordered, Transform
from pymc.logprob.transforms import SimplexTransform

from pymc_razor.array_types import Array, Tensor


class Box(Transform):
    """An increasing map from the real line onto (lower, upper), entry by entry. Ends may be infinite."""

    name = "interval"
    ndim_supp = 0

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper

    def _by_case(self, *, both: Any, above: Any, below: Any, neither: Tensor) -> Tensor:
        """For each entry, the formula that suits its finite ends. A formula sees harmless ends where it is unused."""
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
        return result.astype(neither.dtype)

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


class Sticks(SimplexTransform):
    """A simplex by the logits of its broken sticks, in which a multinomial's Jeffreys prior factorises."""

    ndim_supp = 1

    def __init__(self, size: int) -> None:
        # These put the origin at the uniform distribution.
        self.offsets = np.log(np.arange(size - 1, 0, -1))

    def _logs(self, value: Tensor) -> Tensor:
        logits = value - self.offsets
        left = pt.cumsum(-pt.softplus(logits), axis=-1)
        return pt.concatenate([left + logits, left[..., -1:]], axis=-1).astype(value.dtype)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.exp(self._logs(value))

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        value = pt.as_tensor(value)
        left = pt.cumsum(value[..., :0:-1], axis=-1)[..., ::-1]
        return (pt.log(value[..., :-1] / left) + self.offsets).astype(value.dtype)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self._logs(value).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Support:
    """The values that a variable can take: a box, which may be cut down to a simplex or to ordered vectors."""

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
        """The shape of the entries that vary freely. A simplex's last entry is fixed by the others."""
        return (*self.shape[:-1], self.shape[-1] - 1) if self.simplex else self.shape

    @property
    def size(self) -> int:
        return int(np.prod(self.free_shape))

    def transform(self) -> Transform | None:
        if self.simplex:
            return Sticks(self.shape[-1])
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

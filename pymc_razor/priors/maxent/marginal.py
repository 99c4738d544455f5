"""The distribution base(x) q(T) / base_T(T), under which the statistic T has the density q."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import register_logp, register_support_point
from pymc_razor.errors import RazorError
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.exponential_family.axes import Tabulated
from pymc_razor.numerics.exponential_family.counts import Patched
from pymc_razor.priors.maxent.functions import Function
from pymc_razor.priors.maxent.ops import Lookup
from pymc_razor.priors.maxent.targets import MarginalTarget
from pymc_razor.priors.maxent.variables import BoxedRV, fill

MOST_ATTEMPTS = 200


@dataclass(frozen=True)
class Solution:
    """What one method found out about the distribution of the statistics under the base."""

    method: str
    support: Support
    log_density: Callable[[Array, bool], Array]
    """Or its gradient, if the flag is set. NaN where the statistic cannot go."""
    given: Callable[[Array, np.random.Generator], Array]
    """Raveled outcomes with about these statistics. NaN where that fails."""
    error: float
    cut: float
    """The share of the target that is cut off."""
    inverse: Function | None = None
    """From the statistics to the arguments of `log_density` and the log Jacobian, if they are not the same."""
    error_at: Callable[[Array], Array] | None = None
    """At rows of statistics, if it varies. `error` is its root mean square over the target."""


@dataclass(frozen=True, eq=False)
class Matched:
    """A base, tilted so that some statistics have the target's distribution."""

    columns: Function
    """The base's log density, and the statistics."""
    target: MarginalTarget
    solution: Solution
    is_discrete: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.solution.support.shape

    @property
    def count(self) -> int:
        return len(self.columns.graphs) - 1

    def _log_tilt(self, statistics: Sequence[Tensor]) -> Tensor:
        """ln g = ln q - ln base_T (Brewer 2026, Eq. 13 and 14)."""
        solution, arguments, log_jacobian = self.solution, statistics, 0.0
        if solution.inverse is not None:
            *arguments, log_jacobian = solution.inverse.of(pt.stack(statistics, axis=-1))
        under_base = Lookup(solution.log_density)(pt.stack(arguments, axis=-1)) + log_jacobian
        wanted = self.target.log_density(statistics) - np.log1p(-solution.cut)
        return pt.switch((under_base > -np.inf) & (wanted > -np.inf), wanted - under_base, np.float64(-np.inf))

    @cached_property
    def _tilt(self) -> Function:
        t = pt.tensor(dtype="float64", shape=(self.count,))
        return Function(t, [self._log_tilt([t[i] for i in range(self.count)])])

    def log_tilt(self, t: Array) -> Array:
        return self._tilt(t)[:, 0]

    def covers(self, t: Array) -> Array:
        """At which rows of statistics the tilt is measured, and not only continued."""
        table = self.solution.log_density
        return table.covers(t) if isinstance(table, Tabulated | Patched) else np.ones(len(t), bool)

    def errors(self, t: Array) -> Array:
        """Of the tilt, at rows of statistics."""
        return self.solution.error_at(t) if self.solution.error_at else np.full(len(t), self.solution.error)

    def log_density(self, value: Tensor) -> Tensor:
        log_base, *statistics = self.columns.of(value)
        return pt.switch(log_base > -np.inf, log_base + self._log_tilt(statistics), np.float64(-np.inf))

    def at(self, t: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Outcomes with about these statistics, and which of them will do."""
        x = self.solution.given(t, rng)
        good = np.isfinite(x).all(axis=1)
        found = self.columns(x[good])[:, 1:]
        hits = np.isclose(found, t[good], rtol=0, atol=1e-6).all(axis=1) if self.target.is_discrete else True
        good[good] = hits & (self.target.log_densities(found) > -np.inf)
        return x, good

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """The statistic from its target, and then the outcome from the base given that."""
        t, waiting = self.target.draw(size, rng), np.arange(size)
        result = np.empty((size, int(np.prod(self.shape))))
        for _ in range(MOST_ATTEMPTS):
            result[waiting], good = self.at(t[waiting], rng)
            if not (waiting := waiting[~good]).size:
                return result
            if (cut_off := waiting[self.log_tilt(t[waiting]) == -np.inf]).size:
                t[cut_off] = self.target.draw(len(cut_off), rng)
        raise RazorError(f"No outcome was found at which the statistic is {t[waiting[0]]}. Use a less extreme target.")

    @cached_property
    def start(self) -> Array:
        """A draw whose statistic is near the middle of the target."""
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            x = self.draw(15, rng)
            ranks = self.columns(x)[:, 1:].argsort(axis=0).argsort(axis=0)
        return x[np.abs(ranks - 7).max(axis=1).argmin()].reshape(self.shape)


class MatchedRV(BoxedRV):
    """The random variable behind `match_marginal`. It has no parameters."""

    __props__ = ("name", "signature", "dtype", "inplace", "matched")
    _print_name = ("MatchedMarginal", "\\operatorname{MatchedMarginal}")

    def __init__(self, matched: Matched, **props: Any) -> None:
        self.matched = matched
        super().__init__("matched_marginal", "", matched.solution.support, matched.is_discrete, props)

    @property
    def normaliser_error(self) -> float:
        return self.matched.solution.error

    def extrapolated_share(self, values: Array) -> float:
        """Of these outcomes, the share whose statistic lies beyond where its density was measured."""
        return float(np.mean(~self.matched.covers(self.matched.columns(values)[:, 1:])))

    def rng_fn(self, rng: np.random.Generator, size: Sequence[int] | None) -> Array:
        size = () if size is None else tuple(size)
        with np.errstate(all="ignore"):
            draws = self.matched.draw(int(np.prod(size)), rng)
        return np.asarray(draws, self.dtype).reshape((*size, *self.matched.shape))


@register_logp(MatchedRV)
def _logp(op: MatchedRV, values: Sequence[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    return op.matched.log_density(values[0])


@register_support_point(MatchedRV)
def _start(op: MatchedRV, rv: Tensor, rng: Tensor, size: Tensor) -> Tensor:
    return fill(pt.constant(op.matched.start), size, op.matched.shape)

"""The distribution that a statistic is to have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.errors import ImproperPriorError, RazorError, UnsupportedModelError
from pymc_razor.numerics.exponential_family.measure import Measure
from pymc_razor.priors.maxent.functions import Law, read_law
from pymc_razor.priors.maxent.sampling import sample_graphs
from pymc_razor.priors.maxent.scalars import scalar_measure

# More of the target than this where the statistic cannot go is an error. Less is cut off.
LARGEST_CUT = 1e-6
# A target's own density must integrate to one as closely as this.
NORMALISED = 1e-4


def refuse_lost(share: float, where: str, is_partial: bool = False) -> None:
    if share > LARGEST_CUT:
        raise RazorError(
            f"`target` has {'at least ' * is_partial}{share:.3g} of its mass where the statistic cannot go, "
            f"and the limit is {LARGEST_CUT:g}. {where} Truncate the target to that, or widen the base."
        )


def _measure(law: Law, feature: Tensor) -> Measure:
    return scalar_measure(law.columns([feature.astype("float64")]), law.is_discrete)[0]


class MarginalTarget:
    """The `target` of `match_marginal`: a scalar distribution for each statistic, or a joint one of two."""

    def __init__(self, given: Any, count: int) -> None:
        self.laws = [read_law("target", part) for part in (given if isinstance(given, list | tuple) else [given])]
        if sum(law.size for law in self.laws) != count or (len(self.laws) > 1 and any(law.shape for law in self.laws)):
            raise RazorError(
                f"`statistic` returns {count} value(s), and `target` describes {sum(law.size for law in self.laws)}. "
                "Give a scalar distribution for each statistic, or one joint distribution."
            )
        self.is_discrete = self.laws[0].is_discrete
        if any(law.is_discrete != self.is_discrete or law.is_simplex for law in self.laws):
            raise UnsupportedModelError("Both targets must be continuous or both discrete, and not a simplex.")
        self._densities = [law.columns() for law in self.laws]
        self._measures = [_measure(law, pt.tanh(law.x)) for law in self.laws if not law.shape]
        for measure in self._measures:
            if not abs(log_mass := measure.moments(np.zeros((1, 1)), 2).cumulants[0][0]) < NORMALISED:
                raise ImproperPriorError(f"`target` has a total mass of {np.exp(log_mass):.5g}. Give a proper one.")

    def log_density(self, statistics: Sequence[Tensor]) -> Tensor:
        values = statistics if self._measures else [pt.stack(statistics, axis=-1)]
        return sum(density.of(value)[0] for density, value in zip(self._densities, values, strict=True))

    def log_densities(self, t: Array) -> Array:
        values = t.T if self._measures else [t]
        return np.sum([density(value)[:, 0] for density, value in zip(self._densities, values, strict=True)], axis=0)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        if not self._measures:
            return sample_graphs([self.laws[0].rv], size, rng)[0].reshape(size, -1).astype(float)
        return np.column_stack([m.draw(np.zeros((1, 1)), np.zeros(size, int), rng) for m in self._measures])

    def refuse_beside(self, values: Array) -> float:
        """The share of a discrete target's mass at other values than these, which must be negligible."""
        whole = np.unique(np.round(values[np.isclose(values, np.round(values), rtol=0, atol=1e-6).all(axis=1)]), axis=0)
        share = max(1 - float(np.exp(self.log_densities(whole)).sum()), 0.0)
        ranges = " and ".join(f"from {column.min():.8g} to {column.max():.8g}" for column in values.T)
        refuse_lost(share, f"It takes {len(values):,} values, {ranges}.")
        return share

    def refuse_outside(self, ends: Array, draws: Array, known: str = "lies") -> float:
        """The share of the mass outside the statistics' ranges, which must be negligible."""
        shares = np.mean((draws < ends[0]) | (draws > ends[1]), axis=0)
        for i, law in enumerate(self.laws if self._measures else []):
            outside = _measure(law, (law.x < ends[0, i]) | (law.x > ends[1, i]))
            shares[i] = outside.moments(np.zeros((1, 1)), 2).cumulants[1][0, 0]
        worst = int(np.argmax(shares))
        which = "It" if len(shares) == 1 else f"Statistic {worst}"
        refuse_lost(shares.sum(), f"{which} {known} between {ends[0, worst]:.8g} and {ends[1, worst]:.8g}.")
        return float(shares.sum())

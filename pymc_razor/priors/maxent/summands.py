"""Statistics that are functions of sums over a base's independent entries."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.errors import RazorError
from pymc_razor.numerics.exponential_family.conditional import given_sums
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.priors.maxent.additive import NotAdditive
from pymc_razor.priors.maxent.functions import Law
from pymc_razor.priors.maxent.kinds import AUDITED, kinds_of, terms_of
from pymc_razor.priors.maxent.measures import MOST_KINDS, measure_of_sums, refuse_missing_mass
from pymc_razor.priors.maxent.unwrapping import unwrap_sums


class Summands:
    """A base and some statistics, read as sums of independent terms. It raises NotAdditive if they are not such."""

    def __init__(self, law: Law, statistics: Sequence[Tensor]) -> None:
        self.law, self.size, self.found = law, law.size, unwrap_sums(statistics, law.x)
        self.kinds, self.offset = kinds_of(law, self.found.sums, MOST_KINDS)
        self.measure, self.support = measure_of_sums(self.kinds, self.offset, law)
        self.dual = Dual(self.measure)
        if not len(self.dual.anchors[0]) or law.size < 2 * len(statistics):
            raise NotAdditive
        if self.dual.dependence() is not None:
            raise RazorError("A statistic is constant on the base, or determined by the other. Remove it.")
        refuse_missing_mass(law, self.dual)
        # The audit of the whole reading: from the terms of some outcomes back to their statistics.
        x = self.measure.draw(self.dual.anchors[0][:1], np.zeros(AUDITED, int), np.random.default_rng(0))
        found, expected = self.found.forward(self.terms(x).sum(axis=1)), law.columns(statistics)(x)[:, 1:]
        if np.any(np.abs(found - expected) > 1e-6 * np.abs(expected) + 1e-4 * np.std(expected, axis=0)):
            raise NotAdditive

    def terms(self, x: Array) -> Array:
        """For raveled outcomes, each entry's term of each sum."""
        return terms_of(self.kinds, x)[..., 1:] + self.offset / self.size

    def halves(self, size: int, rng: np.random.Generator, multipliers: Array) -> tuple[Array, Array]:
        terms = self.terms(self.measure.draw(multipliers, np.zeros(size, int), rng))
        return terms[:, ::2].sum(axis=1), terms[:, 1::2].sum(axis=1)

    def ends(self) -> Array:
        """The range of each statistic, where that is known."""
        ends = self.found.forward(self.measure.ranges)
        direction = np.diff(self.found.forward(np.sort(self.dual.anchors[1].cumulants[1], axis=0)), axis=0)
        falls = np.nansum(np.sign(direction), axis=0) < 0
        ends = np.where(falls, ends[::-1], ends)
        ends = np.where(np.isnan(ends) | ~np.array(self.found.is_alone), [[-np.inf], [np.inf]], ends)
        return np.where(ends[0] < ends[1], ends, [[-np.inf], [np.inf]])

    def entry(self, entry: int, multipliers: Array, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """So many draws of one entry for each row of multipliers, and their terms."""
        kind, part = next(pair for pair in zip(self.kinds, self.measure.parts, strict=True) if entry in pair[0].entries)
        loading = kind.loadings[np.flatnonzero(kind.entries == entry)[0]]
        x = part.measure.draw(multipliers @ loading, np.arange(len(multipliers)).repeat(size), rng)
        return x, kind.columns(x)[:, 1:] @ loading.T + self.offset / self.size

    def draw_given(self, tolerance: Array, t: Array, rng: np.random.Generator) -> Array:
        """Outcomes whose sums are within `tolerance` of those for these statistics. It is zero for a count."""
        means = sums = self.found.inverse(t)[:, :-1]
        if not tolerance.any():
            # A count can be at an end of its range, which no mean can.
            means = sums.clip(*(self.measure.ranges + np.array([[0.25], [-0.25]])))
        return given_sums(self, sums, means, tolerance, rng)

"""What is known about a target before its integral is estimated: its peaks, its funnels and the ways to them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Mixture, Proposal, SearchDensity
from pymc_razor.numerics.core.target import Integral, log_sum_exp, normalised
from pymc_razor.numerics.sampling.moves import Path
from pymc_razor.numerics.sampling.smc import NoMass, Plan, TooSlow, pilot
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.funnels import Funnel, funnels
from pymc_razor.numerics.search.modes import Search
from pymc_razor.numerics.search.probing import Trail
from pymc_razor.numerics.search.ridges import Ridge, ridges
from pymc_razor.numerics.search.strategies import search

# Evaluations for each dimension that a pilot may take to confirm a complete search for modes.
PATIENCE = 25_000


@dataclass(frozen=True)
class Survey(SearchTask):
    """A target with all that has been found out about it. Each finding is made when it is first asked for.

    All the routes to one integral share a survey. Its target must be metered by its budget.
    """

    draws: Array | None = None
    """Someone else's chains from the target, with shape (chain, draw, dim)."""
    known_peaks: Search | None = None
    """What a search in other coordinates found, if that makes another needless."""
    trail: Trail = field(default_factory=Trail)
    """The points that the search for peaks has visited."""

    @cached_property
    def peaks(self) -> Search:
        """What the search strategies found."""
        return self.known_peaks or search(replace(self, target=self.trail.following(self.target)))

    @cached_property
    def peak_mixture(self) -> Mixture:
        """A t density about each peak, weighted by Laplace's approximation of its mass."""
        modes = self.peaks.modes
        return Mixture(tuple(mode.shape for mode in modes), normalised(np.array([mode.log_mass for mode in modes])))

    @cached_property
    def ridges(self) -> list[Ridge]:
        """The ridge through the peaks, if it bends or narrows sharply, sliced in each of a few ways."""
        # Slices that go where the density is undefined say nothing about the posterior.
        with self.budget.ignoring_undefined():
            return ridges(self.target, self.peaks.modes, self.rng) if self.peaks.complete else []

    @cached_property
    def _prior(self) -> Proposal | None:
        return self.clues.prior()

    def path(self, plan: Plan) -> Path:
        """The densities along which a plan tempers."""
        start = plan.start or self._prior
        assert start is not None
        return Path(start, self.target)

    def _plan_from(self, fitted: Mixture) -> Plan:
        path = Path(fitted.defended(), self.target)
        return pilot(path, self.budget, self.rng, modes=self.peaks.modes, share=0.7, largest_step=0.5)

    @cached_property
    def plan_from_afar(self) -> Plan:
        """A pilot run from the prior or the search density. It is a second global search, without gradients."""
        broad, peaks = self.search_density, self.peaks
        prior = None if peaks.complete else self._prior
        patience = PATIENCE * (10 + self.target.dim) if peaks.complete else np.inf
        while True:
            try:
                path = Path(prior or broad, self.target)
                plan = pilot(path, self.budget, self.rng, modes=peaks.modes, patience=patience)
                return replace(plan, start=None) if prior else plan
            except TooSlow:
                # The way in is a thin, curved ridge. The climbs have been along it, and agree on where it leads.
                return self._plan_from(self.peak_mixture)
            except NoMass:
                # Close in on a point where the density is known to be positive.
                known = np.vstack([peaks.highest, self.hints])
                if np.all(broad.scale < 1e-12 * self.search_density.scale):
                    raise
                broad, prior = SearchDensity(known[np.argmax(self.target.value(known))], broad.scale / 4), None

    @cached_property
    def plan_from_near(self) -> Plan:
        """A pilot run from a density that is fitted to the peaks and to the end of the run from afar."""
        fitted, count = self.plan_from_afar.stages[-1].kernel.proposal, len(self.peaks.modes)
        if count:
            fitted = Mixture.blend([fitted, self.peak_mixture], [0.8, 0.2] if count == 1 else [0.3, 0.7])
        return self._plan_from(fitted)

    def funnels_near(self, draws: Array) -> list[Funnel]:
        """The funnels down which the search climbed. They are sliced once, about the first draws that are given."""
        if "_funnels" not in vars(self) and not self.peaks.complete:
            vars(self)["_funnels"] = funnels(self.target, self.peaks.highest, draws, self.search_density.scale)
        return vars(self).get("_funnels", [])

    def rough_estimate(self) -> Integral | None:
        """The best guess at the integral that the findings so far allow, with no further evaluation."""
        if (peaks := vars(self).get("peaks")) and peaks.modes:
            return Integral(float(log_sum_exp(np.array([mode.log_mass for mode in peaks.modes]))), np.inf, "")
        plan = vars(self).get("plan_from_afar")
        return plan and Integral(plan.log_value, np.inf, "", draws=plan.chains.x)

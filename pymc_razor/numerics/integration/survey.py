"""What is known about a target before its integral is estimated: its peaks, its funnels and the ways to them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture, Proposal, SearchDensity
from pymc_razor.numerics.core.target import Integral, normalised
from pymc_razor.numerics.sampling.moves import Path, last_states, pooled
from pymc_razor.numerics.sampling.smc import NoMass, Plan, TooSlow, pilot
from pymc_razor.numerics.search.clues import SearchTask
from pymc_razor.numerics.search.funnels import Funnel, funnels
from pymc_razor.numerics.search.modes import NEGLIGIBLE, Kind, Mode, Search
from pymc_razor.numerics.search.probing import probes, with_thin_parts_filled
from pymc_razor.numerics.search.ridges import Ridge, ridges
from pymc_razor.numerics.search.strategies import search
from pymc_razor.numerics.search.tubes import Tubes, covers, fit_tubes

# Evaluations for each of the first dimensions that a pilot may take to confirm a complete search for modes.
PATIENCE, PATIENT_DIMENSIONS = 25_000, 40
# The peaks along rugged axes that have a part of their own in the start of a run.
MOST_PEAKS = 64
# In widths of such a peak: as far as it is probed.
NEAR = 8.0
# The peaks that are probed for ridges of their own.
MOST_RIDGES = 4
# The times that a fitted start may get a further part.
MOST_FILLINGS = 2
# The power of the target on which chains roam along a bent ridge, and their number of longest Hamiltonian moves.
ROAMING_POWER, ROAMING_STEPS = 0.6, 48
# The most that they may take of what is left of the budget.
ROAMING_SHARE = 0.2


@dataclass(frozen=True)
class Survey(SearchTask):
    """A target with all that has been found out about it. Each finding is made when it is first asked for.

    All the routes to one integral share a survey. Its target must be metered by its budget.
    """

    draws: Array | None = None
    """Someone else's chains from the target, with shape (chain, draw, dim)."""
    known_peaks: Search | None = None
    """What a search in other coordinates found, if that makes another needless."""
    along_ridge: Mixture | None = None
    """A density that follows a ridge which these coordinates have straightened, if it reaches far from its peaks."""

    @cached_property
    def peaks(self) -> Search:
        """What the search strategies found."""
        return self.known_peaks or search(self)

    @property
    def modes_so_far(self) -> tuple[Mode, ...]:
        """Those of the `peaks`, or none if they have not been asked for yet."""
        return self.peaks.modes if "peaks" in vars(self) else ()

    @cached_property
    def peak_mixture(self) -> Mixture:
        """A t density about each peak, weighted by Laplace's approximation of its mass, and any `along_ridge`."""
        modes = self.peaks.modes
        peaks = Mixture(tuple(mode.shape for mode in modes), normalised(np.array([mode.log_mass for mode in modes])))
        return Mixture.blend([peaks, self.along_ridge], [0.3, 0.7]) if self.along_ridge else peaks

    @cached_property
    def ridges(self) -> list[Ridge]:
        """The ridge through the peaks, if it bends or narrows sharply, sliced in each of a few ways."""
        # Slices that go where the density is undefined say nothing about the posterior.
        with self.budget.ignoring_undefined():
            return ridges(self.target, self.peaks.modes, self.rng) if self.peaks.complete else []

    @cached_property
    def ridges_of_peaks(self) -> list[Ridge]:
        """The ridge through each of the largest peaks that has one of its own, in its best slicing."""
        peaks, found = self.peaks, list[Ridge]()
        modes = peaks.modes if peaks.complete else peaks.smooth_peaks
        has_few = self.is_rugged and len(modes) <= MOST_RIDGES and not self.target.discrete_axes
        with self.budget.ignoring_undefined():
            for i, mode in enumerate(modes[:MOST_RIDGES] if peaks.complete or has_few else ()):
                if any(ridge.passes(mode.shape.centre[None])[0] for ridge in found):
                    continue
                if fits := ridges(self.target, [mode, *modes[:i], *modes[i + 1 :]], self.rng, first_only=True):
                    found.append(min(fits, key=lambda ridge: (not ridge.is_whole, ridge.misfit(self.target, self.rng))))
        return found

    @cached_property
    def tubes(self) -> Tubes | None:
        """A proposal that follows those ridges, if there are several peaks."""
        if len(self.peaks.modes) < 2 or self.along_ridge or not self.ridges_of_peaks:
            return None
        return fit_tubes(self.peak_mixture, self.peaks.log_mass, self.ridges_of_peaks, self.rng)

    @cached_property
    def tubes_suffice(self) -> bool:
        """Whether there are `tubes`, and a trial shows no mass that they leave out."""
        if not self.peaks.complete or self.tubes is None:
            return False
        with self.budget.ignoring_undefined():
            return covers(self.tubes, self.target, self.probes, self.rng)

    def is_near(self, mode: Mode, points: Array) -> Array:
        """Which of the points lie within the same peak as a mode along every rugged axis."""
        axes = list(self.peaks.rugged_axes)
        reach = NEAR * np.linalg.norm(mode.shape.factor[axes], axis=1)
        return (np.abs(points[:, axes] - mode.shape.centre[axes]) < reach).all(axis=1)

    def probes(self) -> tuple[Array, Array]:
        """Points at which to look for mass that a fitted density leaves out, and the log density at each."""
        modes = self.peaks.modes
        points, log_densities = probes(self.target, modes, self.search_density, self.trail, self.rng)
        # A point so low that the whole of the prior's range at its height would hold no mass shows nothing.
        matters = log_densities - self.search_density.value(points) > self.peaks.top_mass - NEGLIGIBLE
        # Nor does one far along a rugged axis, where the scans have weighed what there is.
        matters &= np.any([self.is_near(mode, points) for mode in modes], axis=0)
        return points[matters], log_densities[matters]

    @cached_property
    def prior(self) -> Proposal | None:
        """The prior, if it can be drawn from exactly."""
        return self.clues.prior()

    @property
    def is_rugged(self) -> bool:
        """Whether scans along rugged axes have found the mass, so that a run from afar could only lose it."""
        peaks = self.peaks
        has_tops = peaks.is_smooth or (peaks.is_stepped and peaks.modes)
        return bool(peaks.rugged_axes and (self.target.discrete_axes or (has_tops and not peaks.is_lumpy)))

    def path_from(self, start: Proposal | None) -> Path:
        """The densities from `start`, or else from the prior, to the target."""
        start, target = start or self.prior, self.target
        assert start is not None
        # A gradient only leads to the nearest of countless peaks, so such axes are moved by jumps.
        jumping = self.peaks.rugged_axes if self.peaks.has_background or self.peaks.is_stepped else ()
        return Path(start, replace(target, discrete_axes=(*target.discrete_axes, *jumping)))

    def pilot(self, start: Proposal | None, **options: Any) -> Plan:
        """A pilot run from `start`, or else from the prior."""

        def run() -> Plan:
            plan = pilot(self.path_from(start), self.budget, self.rng, modes=self.peaks.modes, **options)
            return replace(plan, start=None)

        return replace(self.budget.once("pilot", self.rng, run), start=start)

    def covering_pilot(self, start: Mixture, **options: Any) -> Plan:
        """A pilot run from a fitted `start`, which first gets further parts wherever such a run shows it to be thin."""
        plan = self.pilot(start, **options)
        for _ in range(MOST_FILLINGS):
            particles = pooled(plan.chains)
            if (filled := with_thin_parts_filled(start, self.peaks.modes, particles.x, particles.ratio)) is None:
                break
            plan = self.pilot(start := filled, **options)
        return plan

    def _plan_from(self, fitted: Mixture) -> Plan:
        return self.covering_pilot(fitted.defended(), share=0.7, largest_step=0.5)

    def _plan_from_scans(self) -> Plan:
        """From the largest peaks, and from the backgrounds that hold all the smaller ones."""
        modes = self.peaks.modes
        weights = normalised(np.array([mode.log_mass for mode in modes]))
        is_broad = np.array([mode.kind is Kind.BACKGROUND for mode in modes])

        def mixture(rows: Array) -> Mixture:
            return Mixture(
                tuple(modes[i].shape for i in rows), 0.8 * weights[rows] / weights[rows].sum() + 0.2 / len(rows)
            )

        peaks, share = mixture(np.flatnonzero(~is_broad)[:MOST_PEAKS]), np.clip(weights @ is_broad, 0.2, 0.7)
        if not is_broad.any():
            return self._plan_from(self.peak_mixture if self.along_ridge else peaks)
        start = Mixture.blend([peaks, mixture(np.flatnonzero(is_broad)).defended()], [1 - share, share])
        return self.covering_pilot(start, share=0.7, largest_step=0.5)

    @cached_property
    def plan_from_afar(self) -> Plan:
        """A pilot run from the prior or the search density. It is a second global search, without gradients."""
        if self.is_rugged:
            return self._plan_from_scans()
        broad, peaks = self.search_density, self.peaks
        prior = None if peaks.complete else self.prior
        patience = PATIENCE * (10 + min(self.target.dim, PATIENT_DIMENSIONS)) if peaks.complete else np.inf
        while True:
            try:
                return self.pilot(None if prior else broad, patience=patience)
            except TooSlow:
                # The way in is a thin, curved ridge. The climbs have been along it, and agree on where it leads.
                return self._plan_from(self.peak_mixture)
            except NoMass:
                # Close in on a point where the density is known to be positive.
                known = np.vstack([peaks.highest, self.hints])
                if np.all(broad.scale < 1e-12 * self.search_density.scale):
                    raise
                broad, prior = SearchDensity(known[np.argmax(self.target.value(known))], broad.scale / 4), None

    def _fit_along_bend(self, plan: Plan) -> Mixture:
        """A density that is fitted to long chains on the flattened target, which go to the very ends of a ridge."""
        path = self.path_from(self.search_density)
        kernel = replace(plan.stages[-1].kernel, beta=ROAMING_POWER, local_every=1, trajectory=np.inf)
        seeds = path.at(last_states(plan.chains).x)
        affordable = ROAMING_SHARE * self.budget.left / (len(seeds.x) * kernel.leapfrogs(self.target))
        steps = int(np.clip(affordable, 1, ROAMING_STEPS))
        x = kernel.run(path, seeds, steps, self.rng).x[:, steps // 4 :].reshape(-1, self.target.dim)
        return fit_mixture(x, np.full(len(x), 1 / len(x)), self.rng)

    @cached_property
    def plan_from_near(self) -> Plan:
        """A pilot run from a density that is fitted to the peaks and to the end of the run from afar."""
        fitted, count = self.plan_from_afar.stages[-1].kernel.proposal, len(self.peaks.modes)
        # Runs from a start that stops short of a bent ridge's ends are nearly all low, and agree with each other.
        if self.ridges and self.target.gradient and not self.target.cost:
            fitted = Mixture.blend([self._fit_along_bend(self.plan_from_afar), fitted], [0.75, 0.25])
        if count:
            fitted = Mixture.blend([fitted, self.peak_mixture], [0.8, 0.2] if count == 1 else [0.3, 0.7])
        return self._plan_from(fitted)

    def funnels_near(self, draws: Array) -> list[Funnel]:
        """The funnels down which the search climbed. They are sliced once, about the first draws that are given."""
        if "_funnels" not in vars(self) and not self.peaks.complete:
            found = funnels(self.target, self.peaks.highest, draws, self.search_density.scale)
            # Slices that rise all the way to a smooth top only show that the draws have missed it.
            vars(self)["_funnels"] = [funnel for funnel in found if not (funnel.is_endless and self.peaks.is_smooth)]
        return vars(self).get("_funnels", [])

    def with_rough_peaks(self, result: Integral) -> Integral:
        """An estimate with the peaks that have been found so far, and Laplace's approximation of their shares."""
        if not self.modes_so_far:
            return result
        listed = [mode for mode in self.peaks.modes if mode.kind is not Kind.BACKGROUND]
        places = np.array([mode.shape.centre for mode in listed]).reshape(-1, self.target.dim)
        return replace(result, peaks=places, shares=np.exp([mode.log_mass - self.peaks.log_mass for mode in listed]))

    def rough_estimate(self) -> Integral | None:
        """The best guess at the integral that the findings so far allow, with no further evaluation."""
        if plan := vars(self).get("plan_from_near"):
            return Integral(plan.log_value, np.inf, "", draws=plan.chains.x)
        guesses = []
        if self.modes_so_far:
            guesses.append(Integral(self.peaks.log_mass, np.inf, ""))
        if plan := vars(self).get("plan_from_afar"):
            guesses.append(Integral(plan.log_value, np.inf, "", draws=plan.chains.x))
        # Each errs by leaving mass out.
        return max(guesses, key=lambda guess: guess.log_value, default=None)

"""The whole route to an integral: survey the target, estimate, and check the estimate."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture, SearchDensity
from pymc_razor.numerics.core.stretching import Stretch
from pymc_razor.numerics.core.target import Budget, BudgetSpent, Integral, Target, log_mean_exp, normalised
from pymc_razor.numerics.sampling.bridge import CHAINS, bridge, sample_and_bridge
from pymc_razor.numerics.sampling.chains import convergence, stationarity
from pymc_razor.numerics.sampling.moves import Particles, Path, pooled
from pymc_razor.numerics.sampling.smc import FEWEST_CHAINS, NoMass, Plan, TooSlow, drift, pilot, smc
from pymc_razor.numerics.sampling.tuning import tune
from pymc_razor.numerics.search.clues import Clues, far_stretch, search
from pymc_razor.numerics.search.funnels import Funnel, funnels
from pymc_razor.numerics.search.modes import Search, missed_mass
from pymc_razor.numerics.search.probing import Trail, is_covered
from pymc_razor.numerics.search.scans import heavy_tails, seen_tails, widths

# Missed mass below this share, or below half the error, does not matter.
MISSED_MASS = 0.003
# Evaluations for each dimension that the pilot may take to confirm a complete search for modes.
PATIENCE = 25_000
# The slices of a funnel with finite mass lose more than this many nats towards the end of its neck.
CLOSING = 0.02


def _has(result: Integral, name: str) -> bool:
    return any(diagnostic.name == name for diagnostic in result.diagnostics)


class Integrator:
    """Estimates of one target's integral, which share a survey of it and a budget.

    Parameters
    ----------
    wide
        Covers everywhere the mass could be.
    hints
        Points, as rows, from which to look for modes.
    clues
        What else is known, if the target is a posterior.
    """

    def __init__(
        self,
        target: Target,
        search_density: SearchDensity,
        hints: Array,
        budget: Budget,
        rng: np.random.Generator,
        clues: Clues | None = None,
    ) -> None:
        self.clues, self._trail, self._unmetered = clues or Clues(), Trail(), target
        self._funnels: list[Funnel] | None = None
        self._is_stretched = False
        self.target = budget.metered(target)
        self.search_density, self.hints, self.budget, self.rng = search_density, hints, budget, rng

    @cached_property
    def search(self) -> Search:
        found = search(
            self._trail.following(self.target), self.search_density, self.hints, self.clues, self.budget, self.rng
        )
        if found.modes and not (self.budget.best and self.budget.best.error < np.inf):
            masses = np.array([mode.log_mass for mode in found.modes])
            self.budget.best = Integral(log_mean_exp(masses) + np.log(len(masses)), np.inf, "")
        return found

    def _stretched(self, stretch: Stretch, *, lumpy: bool, hints: Array) -> tuple[Stretch, "Integrator"]:
        target = replace(stretch.target(self._unmetered), lumpy=tuple(stretch.axes.tolist()) * lumpy)
        clues = self.clues.stretched(stretch, target.dim)
        hints = stretch.forward(np.vstack([self.hints, hints]))
        inner = Integrator(target, stretch.search_density(self.search_density), hints, self.budget, self.rng, clues)
        inner._is_stretched = True
        return stretch, inner

    @cached_property
    def _easier(self) -> tuple[Stretch, "Integrator"] | None:
        """The same integral in stretched coordinates, if the target has spikes, far peaks or heavy tails."""
        if self.clues.spikes:
            return self._stretched(self.clues.spikes, lumpy=True, hints=self.hints[:0])
        modes, search_density = self.search.modes, self.search_density
        smooth = np.setdiff1d(np.arange(self.target.dim), self.target.discrete_axes)
        peaks = np.array([mode.shape.centre for mode in modes]).reshape(-1, self.target.dim)
        if far := far_stretch(self.search, search_density, self.clues, smooth):
            return self._stretched(far[0], lumpy=far[1], hints=np.vstack([peaks, self.search.highest]))
        # A scan that goes where the density is undefined says nothing about the posterior.
        scanned = replace(self.budget, limit=np.inf, nan_points=[]).metered(self._unmetered)
        if modes:
            peak, width = peaks[0], 1 / np.linalg.norm(modes[0].shape.inverse, axis=0)[smooth]
        else:
            particles = pooled(self.survey.chains)
            peak = particles.x[np.argmax(particles.target)]
            width = widths(scanned, peak, smooth) / 2
        stretch = heavy_tails(scanned, peak, smooth, width)
        return self._stretched(stretch, lumpy=False, hints=peaks) if stretch else None

    def _run(self, estimate: Callable[["Integrator", Callable[[Array], Array]], Integral]) -> Integral:
        """Run an estimate in the coordinates that suit it. It is told how to take points there."""
        if self._is_stretched:
            return estimate(self, lambda x: x)
        if self._easier is None:
            result = estimate(self, lambda x: x)
            stretch = seen_tails(result.draws, self.target.discrete_axes, _has(result, "pareto_k"))
            if stretch is None:
                return result
            self._easier = self._stretched(stretch, lumpy=False, hints=self.hints[:0])
        (stretch, inner), budget = self._easier, self.budget
        before, count = budget.best, len(budget.nan_points)

        def back(result: Integral) -> Integral:
            return result if result.draws is None else replace(result, draws=stretch.backward(result.draws))

        try:
            return back(estimate(inner, stretch.forward))
        finally:
            budget.nan_points[count:] = map(stretch.backward, budget.nan_points[count:])
            budget.best = before if budget.best is None or budget.best is before else back(budget.best)

    def auto(self, precision: float) -> Integral:
        """A bridge where there is one smooth peak and its checks pass, and SMC otherwise."""
        return self._run(lambda integrator, _: integrator._auto(precision))

    def smc(self, precision: float) -> Integral:
        return self._run(lambda integrator, _: integrator._smc(precision))

    def bridge(self, precision: float) -> Integral:
        """From chains of our own."""
        return self._run(lambda integrator, _: integrator._bridge(precision))

    def bridge_from(self, draws: Array, precision: float) -> Integral:
        """From someone else's chains, which are continued if they are sound but too short."""
        self.hints = np.vstack([self.hints, draws[:8, -1]])
        return self._run(lambda integrator, forward: integrator._bridge_from(forward(draws), precision))

    def _peaks(self) -> Mixture:
        modes = self.search.modes
        return Mixture(tuple(mode.shape for mode in modes), normalised(np.array([mode.log_mass for mode in modes])))

    def _pilot_from(self, fitted: Mixture) -> Plan:
        path = Path(fitted.defended(), self.target)
        return pilot(path, self.budget, self.rng, modes=self.search.modes, share=0.7, largest_step=0.5)

    def _direct(self, largest_step: float) -> Plan | None:
        """A pilot run straight from the peaks, if nothing suggests mass away from them. It saves the survey."""
        if not self.search.complete or self.target.gradient is None:
            return None
        path, modes = Path(self._peaks().defended(), self.target), self.search.modes
        try:
            plan = pilot(
                path,
                self.budget,
                self.rng,
                modes=modes,
                share=0.7,
                largest_step=largest_step,
                patience=PATIENCE * (10 + self.target.dim) / 10,
                most_chains=FEWEST_CHAINS,
            )
        except (TooSlow, NoMass):
            return None
        last, draws = plan.stages[-1], pooled(plan.chains).x
        fitted = last.kernel.proposal.defended()
        probes = modes, self.search_density, self._trail, self.rng
        return plan if last.fits_well and is_covered(self.target, fitted, plan.log_value, draws, *probes) else None

    def _pilot_from_afar(self) -> Plan:
        search_density, search = self.search_density, self.search
        start = None if search.complete else self.clues.prior()
        patience = PATIENCE * (10 + self.target.dim) if search.complete else np.inf
        while True:
            try:
                return pilot(
                    Path(start or search_density, self.target),
                    self.budget,
                    self.rng,
                    modes=search.modes,
                    patience=patience,
                )
            except TooSlow:
                # The way in is a thin, curved ridge. The climbs have been along it, and agree on where it leads.
                return self._pilot_from(self._peaks())
            except NoMass:
                # Close in on a point where the density is known to be positive.
                known = np.vstack([search.highest, self.hints])
                if np.all(search_density.scale < 1e-12 * self.search_density.scale):
                    raise
                search_density, start = (
                    SearchDensity(known[np.argmax(self.target.value(known))], search_density.scale / 4),
                    None,
                )

    @cached_property
    def survey(self) -> Plan:
        """A pilot run from afar: a second global search, which needs no gradients."""
        plan = self._pilot_from_afar()
        if not self.search.modes:
            self.budget.best = Integral(plan.log_value, np.inf, "", draws=plan.chains.x)
        return plan

    @cached_property
    def near(self) -> Plan:
        """A pilot run from a density fitted to all that the two searches found."""
        fitted, count = self.survey.stages[-1].kernel.proposal, len(self.search.modes)
        if count:
            fitted = Mixture.blend([fitted, self._peaks()], [0.8, 0.2] if count == 1 else [0.3, 0.7])
        return self._pilot_from(fitted)

    def _funnels_near(self, draws: Array) -> list[Funnel]:
        if self._funnels is None:
            self._funnels = (
                []
                if self.search.complete
                else funnels(self.target, self.search.highest, draws, self.search_density.scale)
            )
        return self._funnels

    def _unbounded(self, result: Integral) -> Integral | None:
        """The result with its error withheld, if a funnel near its draws has infinite mass."""
        assert result.draws is not None
        rise = max((funnel.rise for funnel in self._funnels_near(result.draws)), default=-np.inf)
        return replace(result, error=np.inf).flagged(failed("unbounded", rise, -CLOSING)) if rise > -CLOSING else None

    def covered(self, result: Integral) -> Integral:
        """The result, flagged if its draws leave out mass that the search for modes found."""
        assert result.draws is not None
        if unbounded := self._unbounded(result):
            return unbounded
        limit = max(MISSED_MASS, min(result.error, 0.1) / 2)
        missed = missed_mass(self.target, self.search.modes, result.draws, result.log_value, result.error, self.rng)
        if missed > limit:
            return result.flagged(failed("missed_mass", missed, limit))
        missed = sum(max(funnel.missed(result.draws), 0) for funnel in self._funnels_near(result.draws))
        detail = "It lies in the neck of a funnel, which non-centring would remove."
        return result.flagged(failed("missed_mass", missed, limit, detail)) if missed > limit else result

    def _smc(self, precision: float) -> Integral:
        if plan := self._direct(largest_step=0.5):
            result = self.covered(smc(plan, precision, self.budget, self.rng))
            if not result.diagnostics:
                return result
        if unbounded := self._unbounded(Integral(self.survey.log_value, np.inf, "smc", draws=self.survey.chains.x)):
            return unbounded
        if len(found := self._funnels_near(self.survey.chains.x)) == 1:
            result = self._through(found[0], precision)
            if not result.diagnostics:
                return result
        # From a fitted start, a mode that both searches missed is lost. From the wide one it is not.
        is_simple = len(self.search.modes) < 2 and not self.target.discrete_axes and self.survey.stages[-1].fits_well
        plan = self.near if self.search.complete or is_simple else self.survey
        result = self.covered(smc(plan, precision, self.budget, self.rng))
        if plan is self.survey and _has(result, "missed_mass"):
            plan = self.near
            result = self.covered(smc(plan, precision, self.budget, self.rng))
        if self.search.complete or result.diagnostics:
            return result
        self.budget.best = result
        return result.flagged(*drift(plan, result, self.budget, self.rng))

    def _through(self, funnel: Funnel, precision: float) -> Integral:
        """SMC that starts from a funnel's slices, and jumps between them as no fitted proposal would."""
        start = Mixture.blend([funnel.slices, self.survey.stages[-1].kernel.proposal], [0.9, 0.1])
        options: dict[str, Any] = {"share": 0.7, "largest_step": 0.5, "most_chains": FEWEST_CHAINS, "proposal": start}
        plan = pilot(Path(start, self.target), self.budget, self.rng, **options)
        return self.covered(smc(plan, precision, self.budget, self.rng))

    def _bridge(self, precision: float) -> Integral:
        def attempt(plan: Plan) -> Integral:
            seeds = Particles(*(field[:, -1] for field in plan.chains))
            result = sample_and_bridge(plan.path, plan.stages[-1], seeds, precision, self.budget, self.rng)
            return self._unless_incomplete(self.covered(result))

        if (plan := self._direct(largest_step=1.0)) and not (result := attempt(plan)).diagnostics:
            return result
        result = attempt(self.survey if len(self.search.modes) < 2 else self.near)
        return attempt(self.near) if _has(result, "missed_mass") and len(self.search.modes) == 1 else result

    def _unless_incomplete(self, result: Integral) -> Integral:
        """With many modes still unfound, no set of draws can be vouched for."""
        rare = [mode for mode in self.search.modes if mode.hits == 1]
        if self.search.complete or not rare or result.diagnostics:
            return result
        share = np.exp(log_mean_exp(np.array([mode.log_mass for mode in rare])) - result.log_value) * len(rare)
        return result.flagged(failed("missed_mass", share, MISSED_MASS)) if share > MISSED_MASS else result

    def _bridge_from(self, draws: Array, precision: float) -> Integral:
        log_densities = self.target.value(draws.reshape(-1, self.target.dim)).reshape(draws.shape[:2])
        result = bridge(self.target, draws, log_densities, self.rng)
        result = result.flagged(
            *convergence(draws, log_densities), *stationarity(self.target, draws, log_densities, self.rng)
        )
        self.budget.best = result
        modes = self.search.modes
        result = self._unless_incomplete(self.covered(result))
        if (not modes or self.target.discrete_axes or self.target.lumpy) and not result.diagnostics:
            result = self._against_survey(result)
        self.budget.best = result
        if result.diagnostics or result.error <= precision:
            return result
        path = Path(self.search_density, self.target)
        population = path.at(draws.reshape(-1, self.target.dim))
        weights = np.full(log_densities.size, 1 / log_densities.size)
        stride = self.target.dim**-0.25
        stage, chains = tune(
            path, 1.0, population, weights, chains=2 * CHAINS, stride=stride, modes=modes, rng=self.rng
        )
        return self.covered(sample_and_bridge(path, stage, pooled(chains), precision, self.budget, self.rng))

    def _against_survey(self, result: Integral) -> Integral:
        """Where there are no smooth peaks to look at, see whether the pilot went elsewhere."""
        assert result.draws is not None
        x = result.draws.reshape(-1, self.target.dim)
        fitted = fit_mixture(x, np.full(len(x), 1 / len(x)), self.rng)
        rare = np.quantile(fitted.value(x), 0.002) - 2
        elsewhere = float((fitted.value(pooled(self.survey.chains).x) < rare).mean())
        limit = 0.03
        return result.flagged(failed("missed_mass", elsewhere, limit)) if elsewhere > limit else result

    def _auto(self, precision: float) -> Integral:
        if len(self.search.modes) == 1 and self.search.complete:
            result = self._bridge(precision)
            if not result.diagnostics:
                return result
        return self._smc(precision)

    def within_budget(self, estimate: Callable[[], Integral], method: str) -> Integral:
        """The estimate, or else the best answer reached within the budget, flagged."""
        budget = self.budget
        try:
            with np.errstate(all="ignore"):
                if budget.best is None:
                    x = self.search_density.sample(int(min(budget.left, 32)), self.rng)
                    budget.best = Integral(
                        log_mean_exp(self.target.value(x) - self.search_density.value(x)), np.inf, ""
                    )
                return estimate()
        except BudgetSpent:
            assert budget.best is not None
            best = replace(budget.best, method=budget.best.method or method)
            return best.flagged(failed("budget", budget.spent, budget.limit))

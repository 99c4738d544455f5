"""The loop that follows routes to an integral until the estimate of one passes its checks."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from pymc_razor.errors import quoted
from pymc_razor.numerics.core.budget import BudgetSpent
from pymc_razor.numerics.core.stretching import CoordinateMap, carried
from pymc_razor.numerics.core.target import MOST_DENSE, Cause, Integral, log_mean_exp
from pymc_razor.numerics.integration.change import Change
from pymc_razor.numerics.integration.changes import AFTER_SAMPLING, BEFORE_SAMPLING
from pymc_razor.numerics.integration.checks import CHECKS, check_highest_point, check_peaks
from pymc_razor.numerics.integration.large import ByAnnealing
from pymc_razor.numerics.integration.route import Attempt, Route, State
from pymc_razor.numerics.integration.stretches import for_long_tails
from pymc_razor.numerics.integration.summands import adds_up, summands, summed
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.smc import NoMass
from pymc_razor.numerics.search.coverage import peak_shares
from pymc_razor.numerics.search.trail import Trail

Routes: TypeAlias = Sequence[Route] | Callable[[Survey], Sequence[Route]]
"""Routes in the order in which they are to be tried, or a function that chooses them from the survey."""
# Draws that give an answer of sorts, should the budget allow nothing more.
FIRST_GLANCE = 32
# The times that the work may start again from a peak that a sampler has come upon.
MOST_RESTARTS = 3


class Integrator:
    """Makes estimates of one target's integral, which share its survey and its budget."""

    def __init__(self, survey: Survey) -> None:
        self._latest: Integral | None = None
        self._begin(survey)

    def _begin(self, survey: Survey) -> None:
        self.survey = survey
        self._changes: list[Change] = []
        # The search, the changes of coordinates and the checks all work with dense matrices.
        self._is_large = survey.target.dim > MOST_DENSE
        self._before, self._after = ([], []) if self._is_large else (list(BEFORE_SAMPLING), list(AFTER_SAMPLING))

    @property
    def _changed_survey(self) -> Survey:
        return self._changes[-1].survey if self._changes else self.survey

    @property
    def _maps(self) -> list[CoordinateMap]:
        return [each for change in self._changes for each in change.maps]

    def _in_first_coordinates(self, result: Integral) -> Integral:
        draws, peaks = result.draws, result.peaks
        for coordinates in reversed(self._maps):
            draws, peaks = (None if x is None else coordinates.backward(x) for x in (draws, peaks))
        return replace(result, draws=draws, peaks=peaks)

    def _keep(self, result: Integral) -> None:
        """Hold on to an estimate, for the progress bar and in case the run is stopped."""
        self._latest = self._in_first_coordinates(result)
        self.survey.budget.journal.estimate = result.log_value, result.error

    def _attempt(self, route: Route, first: State) -> Attempt:
        """Take a route's steps from its first state to its last, and check its estimate."""
        survey = self._changed_survey

        def step(before: tuple[State, Integral] | None) -> tuple[State, Integral]:
            return route.step(survey, before[0] if before else first)

        for state, result in survey.budget.steps(route.name, survey.rng, step, lambda last: last[0].is_finished):  # noqa: B007
            self._keep(survey.with_rough_peaks(result))
        if self._is_large:
            return Attempt(route, state, result)
        for check in CHECKS:
            result = check(survey, Attempt(route, state, result))
        # A change of coordinates can flatten the peaks, and its survey then knows of none.
        if not survey.peaks.modes and self.survey.modes_so_far and not result.diagnostics:
            result = check_peaks(self.survey, result, np.asarray(self._in_first_coordinates(result).draws))
        if (highest := survey.budget.highest[1]) is not None:
            with survey.budget.ignoring_undefined():
                point = carried(self._maps, highest[None])[0]
                result = check_highest_point(survey, result, point)
        if survey.peaks.modes and result.draws is not None:
            peaks, shares = peak_shares(survey.peaks.modes, result.draws)
            result = replace(result, peaks=peaks, shares=shares)
        self._keep(result)
        return Attempt(route, state, result)

    def _follow(self, routes: Routes, precision: float) -> Integral:
        """The estimate of the last route that was needed, with its draws in the latest coordinates."""
        survey, log = self._changed_survey, self.survey.budget.journal.route
        attempts: list[Attempt] = []
        for route in routes(survey) if callable(routes) else routes:
            if not route.applies(survey, attempts):
                continue
            log.append(route.name)
            if (state := route.start(survey, precision)) is None:
                log[-1] += ": left, as a trial showed that it does not suit"
                continue
            attempts.append(self._attempt(route, state))
            result = attempts[-1].result
            if not result.diagnostics and result.error <= precision:
                break
            log[-1] += f": failed {quoted([flag.name for flag in result.diagnostics] or ['precision'])}"
            if result.cause in (Cause.INFINITE, Cause.UNRESOLVED, Cause.NEW_PEAK):
                break
        return attempts[-1].result

    def _change(self, change: Change | None) -> None:
        if change:
            self._changes.append(change)
            self.survey.budget.journal.route.append(f"new coordinates that {change.purpose}")

    def _estimate(self, routes: Routes, precision: float) -> Integral:
        while self._before:
            self._change(self._before.pop(0)(self._changed_survey))
        result = self._follow([ByAnnealing()] if self._is_large else routes, precision)
        after = [] if result.cause is Cause.NEW_PEAK else self._after
        if change := next(filter(None, (choose(self._changed_survey, result) for choose in after)), None):
            self._change(change)
            # A power law that has been drawn in is an exponential tail, which may still be long.
            self._change(for_long_tails(self._changed_survey))
            self._after = []
            self._follow(routes, precision)
        assert self._latest is not None
        return self._latest

    def _by_summands(self, parts: Sequence[Survey], routes: Routes, precision: float) -> Integral:
        budget, results = self.survey.budget, []
        for number, part in enumerate(parts, 1):
            budget.journal.route.append(f"component {number} of {len(parts)} on its own")
            budget.highest = -np.inf, None
            with suppress(NoMass):
                results.append(Integrator(part).estimate(routes, precision))
        if not results:
            raise NoMass
        total = summed(results, self.survey.rng)
        return total if total.diagnostics else check_peaks(self.survey, total, np.asarray(total.draws))

    def estimate(self, routes: Routes, precision: float) -> Integral:
        """The first estimate that is sound and as precise as is asked, or else the last one, which is flagged."""
        if not self._is_large and not self._changes and (parts := summands(self.survey)):
            total = self._by_summands(parts, routes, precision)
            if adds_up(self.survey, np.asarray(total.draws).reshape(-1, self.survey.target.dim)[::8]) is not None:
                self._keep(total)
                return total
            self.survey.budget.journal.route.append("those components: left, as they do not add up at the draws")
        for _ in range(MOST_RESTARTS):
            if (result := self._estimate(routes, precision)).cause is not Cause.NEW_PEAK:
                return result
            survey, highest = self.survey, np.asarray(self.survey.budget.highest[1])
            survey.budget.journal.route.append("a new search, from a peak that the sampler came upon")
            self._begin(replace(survey, hints=np.vstack([survey.hints, highest]), known_peaks=None, trail=Trail()))
        return self._estimate(routes, precision)

    def within_budget(self, work: Callable[[], Integral]) -> Integral:
        """The result of `work`, or if the budget runs out first the best answer that was reached, flagged."""
        survey, budget = self.survey, self.survey.budget
        glance = Integral(np.nan, np.inf, "")
        try:
            with np.errstate(all="ignore"):
                x = survey.search_density.sample(int(np.clip(budget.left, 1, FIRST_GLANCE)), survey.rng)
                glance = Integral(log_mean_exp(survey.target.value(x) - survey.search_density.value(x)), np.inf, "")
                return work()
        except BudgetSpent:
            return self.best(glance).flagged(budget.why_spent)

    def best(self, default: Integral) -> Integral:
        """The latest estimate of any route, or else the roughest that the survey allows, or else `default`."""
        if self._latest:
            return self._latest
        if rough := self._changed_survey.rough_estimate():
            return self._in_first_coordinates(self._changed_survey.with_rough_peaks(rough))
        return self.survey.with_rough_peaks(self.survey.rough_estimate() or default)

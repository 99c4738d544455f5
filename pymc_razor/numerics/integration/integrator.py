"""The loop that follows routes to an integral until the estimate of one passes its checks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.target import BudgetSpent, Cause, Integral, log_mean_exp
from pymc_razor.numerics.integration.changes import AFTER_SAMPLING, BEFORE_SAMPLING, Change
from pymc_razor.numerics.integration.checks import CHECKS
from pymc_razor.numerics.integration.route import Attempt, Route
from pymc_razor.numerics.integration.survey import Survey

Routes: TypeAlias = Sequence[Route] | Callable[[Survey], Sequence[Route]]
"""Routes in the order in which they are to be tried, or a function that chooses them from the survey."""
# Draws that give an answer of sorts, should the budget allow nothing more.
FIRST_GLANCE = 32


class Integrator:
    """Makes estimates of one target's integral, which share its survey and its budget."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self._latest: Integral | None = None
        self._changes: list[Change] = []
        self._before, self._after = list(BEFORE_SAMPLING), list(AFTER_SAMPLING)

    @property
    def _changed_survey(self) -> Survey:
        return self._changes[-1].survey if self._changes else self.survey

    def _in_first_coordinates(self, result: Integral) -> Integral:
        if (draws := result.draws) is None:
            return result
        for coordinates in reversed([each for change in self._changes for each in change.maps]):
            draws = coordinates.backward(draws)
        return replace(result, draws=draws)

    def _follow(self, routes: Routes, precision: float) -> Integral:
        """The estimate of the last route that was needed, with its draws in the latest coordinates."""
        survey = self._changed_survey
        attempts: list[Attempt] = []
        for route in routes(survey) if callable(routes) else routes:
            if not route.applies(survey, attempts) or (state := route.start(survey, precision)) is None:
                continue
            while not state.is_finished:
                state, result = route.step(survey, state)
                self._latest = self._in_first_coordinates(result)
            for check in CHECKS:
                result = check(survey, Attempt(route, state, result))
            attempts.append(Attempt(route, state, result))
            self._latest = self._in_first_coordinates(result)
            if result.cause is Cause.INFINITE or (not result.diagnostics and result.error <= precision):
                break
        return attempts[-1].result

    def estimate(self, routes: Routes, precision: float) -> Integral:
        """The first estimate that is sound and as precise as is asked, or else the last one, which is flagged."""
        while self._before:
            self._changes += filter(None, [self._before.pop(0)(self._changed_survey)])
        result = self._follow(routes, precision)
        if change := next(filter(None, (choose(self._changed_survey, result) for choose in self._after)), None):
            self._changes, self._after = [*self._changes, change], []
            self._follow(routes, precision)
        assert self._latest is not None
        return self._latest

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
            return self.best(glance).flagged(failed("budget", budget.spent, budget.limit))

    def best(self, default: Integral) -> Integral:
        """The latest estimate of any route, or else the roughest that the survey allows, or else `default`."""
        rough = self._changed_survey.rough_estimate()
        return self._latest or (rough and self._in_first_coordinates(rough)) or self.survey.rough_estimate() or default

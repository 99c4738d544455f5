"""The routes that follow the plan of a pilot run, by SMC or by a bridge from chains of our own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.target import Cause, Integral
from pymc_razor.numerics.integration.route import Attempt
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.integration.weighting import with_tails
from pymc_razor.numerics.sampling.bridge import BridgeState, start_bridge, step_bridge
from pymc_razor.numerics.sampling.moves import last_states, pooled
from pymc_razor.numerics.sampling.smc import RUN_SPREAD, Plan, SmcState, start_smc, step_smc


@dataclass(frozen=True)
class _Planned:
    """A route that is put together from the condition for trying it and the function that makes its plan."""

    name: str
    condition: Callable[[Survey, Sequence[Attempt]], bool]
    plan: Callable[[Survey], Plan | None]

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return self.condition(survey, earlier)


class BySmc(_Planned):
    """Tempered SMC. Each step adds independent runs."""

    def start(self, survey: Survey, precision: float) -> SmcState | None:
        plan = self.plan(survey)
        return None if plan is None else start_smc(plan, precision, survey.budget)

    def step(self, survey: Survey, state: SmcState) -> tuple[SmcState, Integral]:
        return step_smc(survey.path_from(state.plan.start), state, survey.budget, survey.rng)


class BySmcFromAfar(BySmc):
    """It gives way to a start from the known peaks if its runs disagree, for then few of them reach the largest."""

    def step(self, survey: Survey, state: SmcState) -> tuple[SmcState, Integral]:
        new, result = super().step(survey, state)
        if new.chains == state.chains or not survey.peaks.is_smooth or survey.peaks.has_rare_peaks:
            return new, result
        spread = float(np.std(result.trace["log_integral"][1][:, -1], ddof=1))
        flagged = result.flagged(failed("run_spread", spread, RUN_SPREAD), cause=Cause.MISSED_MASS)
        return replace(state, is_finished=True), flagged


@dataclass(frozen=True)
class ByBridge(_Planned):
    """A bridge from chains that continue the pilot's. Each step is a longer stretch of them."""

    is_probed: bool = False
    """Whether making the plan has shown already that its proposal covers the tails."""

    def start(self, survey: Survey, precision: float) -> BridgeState | None:
        if (plan := self.plan(survey)) is None:
            return None
        seeds, last = last_states(plan.chains), plan.stages[-1]
        # Chains go only where the proposal does, and a pilot, above all a costly one, can miss a thin tail.
        if survey.peaks.complete and (survey.target.cost or not self.is_probed):
            covering = with_tails(survey, last.kernel.proposal, plan.log_value, pooled(plan.chains).x)
            last = replace(last, kernel=replace(last.kernel, proposal=covering or last.kernel.proposal))
            plan = replace(plan, stages=(*plan.stages[:-1], last))
        return start_bridge(survey.path_from(plan.start), plan, seeds, precision, survey.budget, survey.rng)

    def step(self, survey: Survey, state: BridgeState) -> tuple[BridgeState, Integral]:
        return step_bridge(survey.path_from(state.plan.start), state, survey.budget, survey.rng)


class ByPilotAlone(BySmc):
    """The pilot's own rough estimate, for a target on which more work would be wasted."""

    def step(self, survey: Survey, state: SmcState) -> tuple[SmcState, Integral]:
        finished = SmcState(state.plan, state.precision, 0, is_finished=True)
        return finished, Integral(state.plan.log_value, np.inf, "smc", draws=state.plan.chains.x)

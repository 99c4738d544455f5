"""The routes that bridge from someone else's chains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_razor.numerics.core.target import Integral
from pymc_razor.numerics.integration.route import Attempt
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.bridge import CHAINS, BridgeState, bridge, start_bridge, step_bridge
from pymc_razor.numerics.sampling.chains import convergence, stationarity
from pymc_razor.numerics.sampling.moves import Path, pooled
from pymc_razor.numerics.sampling.smc import Plan
from pymc_razor.numerics.sampling.tuning import tune


@dataclass(frozen=True)
class OneStep:
    """The state of a route that has a single step."""

    is_finished: bool = False


class FromGivenDraws:
    """A bridge from the chains as they are, with checks that they have converged to this target."""

    name = "bridge from the given draws"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return True

    def start(self, survey: Survey, precision: float) -> OneStep:
        return OneStep()

    def step(self, survey: Survey, state: OneStep) -> tuple[OneStep, Integral]:
        target, draws, rng = survey.target, survey.draws, survey.rng
        assert draws is not None
        log_densities = target.value(draws.reshape(-1, target.dim)).reshape(draws.shape[:2])
        result = bridge(target, draws, log_densities, rng)
        flags = *convergence(draws, log_densities), *stationarity(target, draws, log_densities, rng)
        return OneStep(is_finished=True), result.flagged(*flags)


class ContinuingGivenDraws:
    """A bridge from chains of our own that start at the given draws, if those were sound but too few."""

    name = "bridge from chains that continue the given draws"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return not earlier[-1].result.diagnostics

    def start(self, survey: Survey, precision: float) -> BridgeState:
        assert survey.draws is not None
        path, dim, rng = Path(survey.search_density, survey.target), survey.target.dim, survey.rng
        population = path.at(survey.draws.reshape(-1, dim))
        weights = np.full(len(population.x), 1 / len(population.x))
        stage, chains = tune(path, 1.0, population, weights, chains=2 * CHAINS, modes=survey.peaks.modes, rng=rng)
        plan = Plan(path.start, (stage,), np.nan, 1, np.nan, chains)
        return start_bridge(path, plan, pooled(chains), precision, survey.budget, rng)

    def step(self, survey: Survey, state: BridgeState) -> tuple[BridgeState, Integral]:
        return step_bridge(survey.path_from(state.plan.start), state, survey.budget, survey.rng)

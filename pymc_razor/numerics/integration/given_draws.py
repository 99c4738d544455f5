"""The routes that bridge from someone else's chains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pymc_razor.numerics.core.target import Integral
from pymc_razor.numerics.integration.route import Attempt
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.bridge import CHAINS, STATES, BridgeState, bridge, start_bridge, step_bridge
from pymc_razor.numerics.sampling.chains import convergence, stationarity
from pymc_razor.numerics.sampling.moves import Path, pooled
from pymc_razor.numerics.sampling.smc import Plan
from pymc_razor.numerics.sampling.tuning import tune

# Of a costly target's draws, as many are tried first as take this much work to evaluate, and at least the second.
FIRST_WORK, FEWEST_TRIED = 10**7, 256
# Draws whose test of stationarity fails by more errors are another density's. Chance gives this once in 250,000 tries.
FOREIGN_ERRORS = 6.0


@dataclass(frozen=True)
class Thinning:
    """The state of a bridge that takes one in every `stride` of the given draws."""

    stride: int
    precision: float
    is_finished: bool = False


class FromGivenDraws:
    """A bridge from the chains as they are, with checks that they have converged to this target.

    It stops at a part of the draws if that passes every check with a fifth of the error that is allowed.
    """

    name = "bridge from the given draws"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return True

    def start(self, survey: Survey, precision: float) -> Thinning:
        assert survey.draws is not None
        chains, length, dim = survey.draws.shape
        wanted = max(FIRST_WORK // survey.clues.work, FEWEST_TRIED, 60 * dim, STATES * chains)
        return Thinning(max(chains * length // wanted, 1), precision)

    def step(self, survey: Survey, state: Thinning) -> tuple[Thinning, Integral]:
        target, whole, rng = survey.target, survey.draws, survey.rng
        assert whole is not None
        draws = whole[:, :: state.stride]
        log_densities = target.value(draws.reshape(-1, target.dim)).reshape(draws.shape[:2])
        result = bridge(target, draws, log_densities, rng).flagged(
            *convergence(whole, log_densities.repeat(state.stride, axis=1)[:, : whole.shape[1]]),
            *stationarity(target, draws, log_densities, rng),
        )
        is_enough = not result.diagnostics and result.error <= state.precision / 5
        return Thinning(1, state.precision, is_finished=is_enough or state.stride == 1), result


class ContinuingGivenDraws:
    """A bridge from chains of our own that start at the given draws, if those were too few or in slight doubt."""

    name = "bridge from chains that continue the given draws"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        flags = earlier[-1].result.diagnostics
        return all(flag.name == "stationarity" and flag.value <= FOREIGN_ERRORS for flag in flags)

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

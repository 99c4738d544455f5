"""Tempered, waste-free sequential Monte Carlo (Dau and Chopin 2022).

A pilot chooses the temperatures and tunes the moves. The runs that count use them frozen, which
keeps their estimates of the integral unbiased.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import Proposal
from pymc_razor.numerics.core.statistics import PARETO_K, pareto_k
from pymc_razor.numerics.core.target import Cause, Integral, log_mean_exp, normalised, resample
from pymc_razor.numerics.sampling.moves import Particles, Path, pooled
from pymc_razor.numerics.sampling.tuning import SHORTEST_CHAIN, Stage, tune
from pymc_razor.numerics.search.modes import Mode

RUNS = 8
FEWEST_CHAINS, ENOUGH_CHAINS = 128, 1024
# A start whose weights have less variance than this needs fewer chains in proportion, down to a quarter as many.
EVEN_VARIANCE = 0.25
# Chains this many autocorrelation times long forget their seeds, as the within-run error assumes.
CHAIN_MEMORIES = 6
LONGEST_CHAIN = 256
# Numbers in one population: 80 MB.
LARGEST_POPULATION = 10**7
# The first runs are made together if each has no more numbers than this in all its populations.
SHORT_RUN = 2**14
MOST_TEMPERATURES = 2000
# The mean of runs whose logarithms scatter by more than this hangs on rare large ones.
RUN_SPREAD = 0.7
DRAWS_PER_RUN = 500
DRIFT_ERRORS = 4.0
UNSEEN_SHARE = 0.01


class NoMass(Exception):
    """The target is zero at nearly every draw from the start."""


class TooSlow(Exception):
    """A pilot run has used up its patience."""


@dataclass(frozen=True)
class Plan:
    """The temperatures and moves that a pilot run chose, for later runs to use unchanged."""

    start: Proposal | None
    """The density from which tempering starts. None stands for the target's prior, which cannot be stored."""
    stages: tuple[Stage, ...]
    variance: float
    """The relative variance of one particle's weight, summed over the temperatures."""
    oversampling: int
    """Draws from the start per particle. It exceeds 1 where the target is mostly zero."""
    log_value: float
    """A rough and slightly biased estimate of the integral."""
    chains: Particles
    """States at the target, with axes (chain, state, ...)."""

    def steps_needed(self, precision: float) -> float:
        """About how many Markov steps, of all the chains together, runs by this plan take to reach a precision."""
        return self.variance * sum(map(_length, self.stages)) / (CHAIN_MEMORIES * precision**2)


def agree(first: Plan, second: Plan) -> bool:
    """Whether the second pilot has found no less mass than the first, as far as their rough estimates show."""
    doubt = np.sqrt(sum(plan.variance / len(plan.chains.x) for plan in (first, second)))
    return bool(second.log_value > first.log_value - 3 * doubt)


def _next_step(ratio: Array, room: float, share: float) -> float:
    """The rise in beta that keeps `share` of the effective sample size."""
    ratio = ratio[np.isfinite(ratio)]
    ratio = ratio - ratio.max()

    def excess(log_step: float) -> float:
        weights = np.exp(np.exp(log_step) * ratio)
        return weights.mean() ** 2 / (weights**2).mean() - share

    # Solved in the logarithm, because a wide prior needs steps of 1e-12 and less.
    top = np.log(room)
    return room if excess(top) >= 0 else float(np.exp(optimize.brentq(excess, -740, top, xtol=1e-3)))


def _first_population(path: Path, size: int, rng: np.random.Generator) -> tuple[Particles, int]:
    for oversampling in (1, 8, 64):
        population = path.at(path.start.sample(size * oversampling, rng))
        if np.isfinite(population.target).sum() >= (size // 4 if oversampling < 64 else 4 * path.target.dim + 8):
            return population, oversampling
    raise NoMass


def pilot(
    path: Path,
    budget: Budget,
    rng: np.random.Generator,
    *,
    modes: Sequence[Mode] = (),
    share: float = 0.5,
    largest_step: float = 1.0,
    patience: float = np.inf,
    most_chains: int = 256,
) -> Plan:
    """Temper from the path's start to its target, adapting on the way, for at most `patience` evaluations."""
    deadline = budget.spent + patience
    chains = max(int(np.clip(budget.left / 2000, 32, most_chains)), 3 * path.target.dim)
    population, oversampling = _first_population(path, chains * SHORTEST_CHAIN, rng)
    beta, log_value, variance = 0.0, 0.0, 0.0
    stages: list[Stage] = []
    while beta < 1:
        budget.report("tempering", beta**0.2)
        if budget.spent > deadline:
            raise TooSlow
        step = _next_step(population.ratio, min(1 - beta, largest_step), share)
        if step == 1 - beta or len(stages) == MOST_TEMPERATURES:
            step = 1 - beta
        beta = 1.0 if step == 1 - beta else beta + step
        weights = normalised(step * population.ratio)
        log_value += log_mean_exp(step * population.ratio)
        variance += (len(weights) * (weights @ weights) - 1) / (1 if stages else oversampling)
        before = stages[-1] if stages else None
        stage, states = tune(path, beta, population, weights, chains=chains, modes=modes, rng=rng, before=before)
        stages.append(stage)
        population = pooled(states)
    return Plan(path.start, tuple(stages), variance, oversampling, log_value, states)


def _length(stage: Stage) -> int:
    return int(np.clip(np.ceil(CHAIN_MEMORIES * stage.autocorrelation_time), SHORTEST_CHAIN, LONGEST_CHAIN))


def _runs(
    path: Path, plan: Plan, chains: int, count: int, rng: np.random.Generator, *, draws: bool
) -> tuple[Array, Array, Array, Array]:
    """Independent runs that share their batches. Each array has a row for each of them.

    The arrays hold the log integral at each temperature, its variance within the run, the last log weights, and draws.
    """
    groups = chains * SHORTEST_CHAIN * plan.oversampling
    population, beta, rises, variance = path.at(path.start.sample(count * groups, rng)), 0.0, [], np.zeros(count)
    for stage in plan.stages:
        log_weights = (stage.kernel.beta - beta) * population.ratio.reshape(count, -1)
        weights = np.array([normalised(row) for row in log_weights])
        rises.append([log_mean_exp(row) for row in log_weights])
        variance += groups * weights.reshape(count, groups, -1).sum(axis=2).var(axis=1, ddof=1)
        beta, groups = stage.kernel.beta, chains
        if beta == 1 and not draws:
            break
        size, length = (chains, _length(stage)) if beta < 1 else (DRAWS_PER_RUN // 4, 4)
        rows = [i * len(row) + rng.permutation(resample(row, size, rng)) for i, row in enumerate(weights)]
        thin = 1 if beta < 1 else min(int(stage.autocorrelation_time), 8)
        population = pooled(stage.kernel.run(path, population.take(np.concatenate(rows)), length, rng, thin))
    return np.cumsum(rises, axis=0).T, variance, log_weights, population.x.reshape(count, -1, path.target.dim)


def _last_shape(path: Path, plan: Plan, log_weights: Array, draws: Array, error: float) -> float:
    """The Pareto k of the weights with which the particles reach the target, or 0 if their tail cannot matter.

    It matters if the target's `draws` often go where the weight would be larger than any that was seen.
    """
    step = 1 - (plan.stages[-2].kernel.beta if len(plan.stages) > 1 else 0)
    unseen = np.mean(step * path.at(draws[::4]).ratio > log_weights.max())
    return pareto_k(log_weights[log_weights > -np.inf]) if unseen > max(error / 2, UNSEEN_SHARE) else 0.0


@dataclass(frozen=True)
class SmcState:
    """The runs of SMC that have been made so far, all by one plan."""

    plan: Plan
    precision: float
    chains: int
    """The number of chains in each run."""
    needed: float = RUNS
    """The number of runs after which the estimate is next judged."""
    courses: tuple[Array, ...] = ()
    """Each run's log integral at each temperature."""
    variances: tuple[float, ...] = ()
    """Each run's own estimate of its variance."""
    log_weights: tuple[Array, ...] = ()
    """The weights with which the particles of the first runs reached the target."""
    draws: tuple[Array, ...] = ()
    is_finished: bool = False


def _most_chains(plan: Plan) -> int:
    return max(FEWEST_CHAINS, LARGEST_POPULATION // (max(map(_length, plan.stages)) * plan.chains.x.shape[-1]))


def start_smc(plan: Plan, precision: float, budget: Budget) -> SmcState:
    """The state before the first run."""
    # Sized so that the first RUNS runs usually suffice: stopping on a lucky error would bias it.
    wanted = plan.variance / (CHAIN_MEMORIES * RUNS * min(0.6 * precision, 0.1) ** 2)
    # A long job is cut into many runs, so that it has an answer early, and work to keep in a checkpoint.
    wanted = min(wanted, max(ENOUGH_CHAINS, plan.variance / (CHAIN_MEMORIES * RUNS * 0.03**2)))
    # Each chain costs at least two evaluations for each state.
    affordable = budget.left / (2 * RUNS * (SHORTEST_CHAIN + sum(map(_length, plan.stages))))
    fewest = FEWEST_CHAINS * np.clip(plan.variance / EVEN_VARIANCE, 0.25, 1)
    return SmcState(plan, precision, int(max(min(max(wanted, fewest), _most_chains(plan), affordable), 16)))


def _average(state: SmcState) -> Integral:
    """The mean of the runs, with the larger of the within-run and between-run errors."""
    values = np.array(state.courses)[:, -1]
    log_value, error = log_mean_exp(values), np.inf
    if len(values) >= RUNS // 2 and np.std(values, ddof=1) <= RUN_SPREAD:
        variance = max(np.mean(state.variances), np.exp(values - log_value).var(ddof=1))
        # If the start is the target, nothing is left but rounding.
        error = max(float(np.sqrt(variance / len(values))), 1e-14 * (1 + abs(log_value)))
    trace = {
        "beta": (("stage",), np.array([stage.kernel.beta for stage in state.plan.stages])),
        "log_integral": (("run", "stage"), np.array(state.courses)),
    }
    return Integral(log_value, error, "smc", draws=np.array(state.draws), trace=trace)


def step_smc(path: Path, state: SmcState, budget: Budget, rng: np.random.Generator) -> tuple[SmcState, Integral]:
    """Make the first runs, or one more. The state is finished once it is precise enough, or cannot become so."""
    plan = state.plan
    budget.report("sampling", len(state.courses) / state.needed)
    is_short = not state.courses and state.chains * sum(map(_length, plan.stages)) * path.target.dim <= SHORT_RUN
    count = RUNS if is_short and not path.target.cost else 1
    courses, variances, log_weights, draws = _runs(path, plan, state.chains, count, rng, draws=len(state.draws) < RUNS)
    state = replace(
        state,
        courses=(*state.courses, *courses),
        variances=(*state.variances, *variances),
        log_weights=(*state.log_weights, *log_weights)[:RUNS],
        draws=(*state.draws, *draws)[:RUNS],
    )
    result, finished, count = _average(state), replace(state, is_finished=True), len(state.courses)
    if count < state.needed:
        return state, result
    if not (spread := float(np.std([course[-1] for course in state.courses], ddof=1))) <= RUN_SPREAD:
        if 4 * state.chains > _most_chains(plan):
            return finished, result.flagged(failed("run_spread", spread, RUN_SPREAD))
        return SmcState(plan, state.precision, 4 * state.chains), result
    shape = _last_shape(path, plan, np.concatenate(state.log_weights), np.vstack(state.draws), result.error)
    if shape > PARETO_K:
        return finished, result.flagged(failed("pareto_k", shape, PARETO_K), cause=Cause.HEAVY_WEIGHTS)
    if result.error > state.precision:
        return replace(state, needed=count * min(1.2 * (result.error / state.precision) ** 2, 8)), result
    time, limit = plan.stages[-1].autocorrelation_time, LONGEST_CHAIN / 2
    return finished, result.flagged(failed("mixing", time, limit)) if time > limit else result


def drift(path: Path, plan: Plan, result: Integral, budget: Budget, rng: np.random.Generator) -> list[Diagnostic]:
    """Whether the runs' final particles go on changing when they are moved for much longer.

    Runs that all lag behind the tempering agree with each other, so their errors cannot show it.
    """
    assert result.draws is not None
    budget.report("checking", 0.0)
    stage, runs = plan.stages[-1], len(result.draws)
    before = path.at(result.draws[:, :: DRAWS_PER_RUN // 50].reshape(-1, path.target.dim))
    after = replace(stage.kernel, local_every=1).run(
        path, before, 8, rng, thin=int(np.clip(stage.autocorrelation_time, 4, 16))
    )
    spread = np.std(before.target)
    log_densities = path.target.value(result.draws.reshape(-1, path.target.dim))
    change = after.target[:, 4:].reshape(runs, -1).mean(axis=1) - log_densities.reshape(runs, -1).mean(axis=1)
    noise = max(change.std(ddof=1) / np.sqrt(runs), spread / np.sqrt(2 * len(before.x)))
    # A share e of missing mass moves the mean log density by roughly e times a few of its deviations.
    limit = max(DRIFT_ERRORS * noise, result.error * spread)
    return [failed("drift", abs(change.mean()), limit)] if abs(change.mean()) > limit else []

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
from pymc_razor.numerics.core.proposals import Mixture
from pymc_razor.numerics.core.statistics import PARETO_K, pareto_k
from pymc_razor.numerics.core.target import Budget, Integral, log_mean_exp, normalised, resample
from pymc_razor.numerics.sampling.moves import Particles, Path, pooled
from pymc_razor.numerics.sampling.tuning import SHORTEST_CHAIN, Stage, tune
from pymc_razor.numerics.search.modes import Mode

RUNS = 8
FEWEST_CHAINS = 128
# Chains this many autocorrelation times long forget their seeds, as the within-run error assumes.
CHAIN_MEMORIES = 6
LONGEST_CHAIN = 256
# Numbers in one population: 80 MB.
LARGEST_POPULATION = 10**7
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
    """What a pilot run found."""

    path: Path
    stages: tuple[Stage, ...]
    variance: float
    """The relative variance of one particle's weight, summed over the temperatures."""
    oversampling: int
    """Draws from the start per particle. It exceeds 1 where the target is mostly zero."""
    log_value: float
    """A rough and slightly biased estimate of the integral."""
    chains: Particles
    """States at the target, with axes (chain, state, ...)."""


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
    proposal: Mixture | None = None,
) -> Plan:
    """Temper from the path's start to its target, adapting on the way, for at most `patience` evaluations."""
    deadline = budget.spent + patience
    chains = max(int(np.clip(budget.left / 2000, 32, most_chains)), 3 * path.target.dim)
    population, oversampling = _first_population(path, chains * SHORTEST_CHAIN, rng)
    beta, log_value, variance, stride = 0.0, 0.0, 0.0, path.target.dim**-0.25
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
        stage, states = tune(
            path, beta, population, weights, chains=chains, stride=stride, modes=modes, rng=rng, proposal=proposal
        )
        stages.append(stage)
        population, stride = pooled(states), stage.kernel.stride
    return Plan(path, tuple(stages), variance, oversampling, log_value, states)


def _length(stage: Stage) -> int:
    return int(np.clip(np.ceil(CHAIN_MEMORIES * stage.autocorrelation_time), SHORTEST_CHAIN, LONGEST_CHAIN))


def _run(plan: Plan, chains: int, rng: np.random.Generator, *, draws: bool) -> tuple[Array, float, Array, Array]:
    """One run: the log integral at each temperature, its variance within the run, its last log weights, and draws."""
    path = plan.path
    population = path.at(path.start.sample(chains * SHORTEST_CHAIN * plan.oversampling, rng))
    beta, rises, variance, groups = 0.0, [], 0.0, len(population.x)
    for stage in plan.stages:
        log_weights = (stage.kernel.beta - beta) * population.ratio
        weights = normalised(log_weights)
        rises.append(log_mean_exp(log_weights))
        variance += groups * weights.reshape(groups, -1).sum(axis=1).var(ddof=1)
        beta, groups = stage.kernel.beta, chains
        if beta < 1:
            seeds = population.take(resample(weights, chains, rng))
            population = pooled(stage.kernel.run(path, seeds, _length(stage), rng))
        elif draws:
            seeds = population.take(rng.permutation(resample(weights, DRAWS_PER_RUN // 4, rng)))
            population = pooled(stage.kernel.run(path, seeds, 4, rng, thin=min(int(stage.autocorrelation_time), 8)))
    return np.cumsum(rises), variance, log_weights, population.x


def _last_shape(plan: Plan, log_weights: Array, draws: Array, error: float) -> float:
    """The Pareto k of the weights with which the particles reach the target, or 0 if their tail cannot matter.

    It matters if the target's `draws` often go where the weight would be larger than any that was seen.
    """
    step = 1 - (plan.stages[-2].kernel.beta if len(plan.stages) > 1 else 0)
    unseen = np.mean(step * plan.path.at(draws[::4]).ratio > log_weights.max())
    return pareto_k(log_weights[log_weights > -np.inf]) if unseen > max(error / 2, UNSEEN_SHARE) else 0.0


def smc(plan: Plan, precision: float, budget: Budget, rng: np.random.Generator) -> Integral:
    """Average frozen runs until the larger of the within-run and between-run errors is small enough."""
    longest = max(map(_length, plan.stages))
    most = max(FEWEST_CHAINS, LARGEST_POPULATION // (longest * plan.path.target.dim))
    # Sized so that the first RUNS runs usually suffice: stopping on a lucky error would bias it.
    wanted = plan.variance / (CHAIN_MEMORIES * RUNS * min(0.6 * precision, 0.1) ** 2)
    # Each chain costs at least two evaluations for each state.
    affordable = budget.left / (2 * RUNS * (SHORTEST_CHAIN + sum(map(_length, plan.stages))))
    chains = int(max(min(max(wanted, FEWEST_CHAINS), most, affordable), 16))
    courses: list[Array] = []
    variances: list[float] = []
    last: list[Array] = []
    draws: list[Array] = []
    needed = float(RUNS)
    while True:
        budget.report("sampling", len(courses) / needed)
        course, variance, log_weights, x = _run(plan, chains, rng, draws=len(draws) < RUNS)
        last = [*last, log_weights][:RUNS]
        courses.append(course)
        values = np.array(courses)[:, -1]
        variances.append(variance)
        draws = [*draws, x][:RUNS]
        count, log_value = len(values), log_mean_exp(values)
        error = np.inf
        if count >= RUNS // 2 and np.std(values, ddof=1) <= RUN_SPREAD:
            between = np.exp(values - log_value).var(ddof=1)
            # If the start is the target, nothing is left but rounding.
            error = max(float(np.sqrt(max(np.mean(variances), between) / count)), 1e-14 * (1 + abs(log_value)))
        trace = {
            "beta": (("stage",), [stage.kernel.beta for stage in plan.stages]),
            "log_integral": (("run", "stage"), np.array(courses)),
        }
        budget.best = result = Integral(log_value, error, "smc", draws=np.array(draws), trace=trace)
        if count < needed:
            continue
        spread = float(np.std(values, ddof=1))
        if not spread <= RUN_SPREAD:
            if 4 * chains > most:
                return result.flagged(failed("run_spread", spread, RUN_SPREAD))
            chains, courses, variances, last, draws, needed = 4 * chains, [], [], [], [], RUNS
        elif (shape := _last_shape(plan, np.concatenate(last), np.vstack(draws), error)) > PARETO_K:
            return result.flagged(failed("pareto_k", shape, PARETO_K))
        elif error > precision:
            needed = count * min(1.2 * (error / precision) ** 2, 8)
        else:
            autocorrelation_time, limit = plan.stages[-1].autocorrelation_time, LONGEST_CHAIN / 2
            return (
                result.flagged(failed("mixing", autocorrelation_time, limit))
                if autocorrelation_time > limit
                else result
            )


def drift(plan: Plan, result: Integral, budget: Budget, rng: np.random.Generator) -> list[Diagnostic]:
    """Whether the runs' final particles go on changing when they are moved for much longer.

    Runs that all lag behind the tempering agree with each other, so their errors cannot show it.
    """
    assert result.draws is not None
    budget.report("checking", 0.0)
    path, stage = plan.path, plan.stages[-1]
    runs = len(result.draws)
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

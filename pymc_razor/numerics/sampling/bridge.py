"""Bridge sampling: Meng and Wong's (1996) optimal bridge, with Meng and Schilling's (2002) warp III."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.fitting import covariance_factor, sharpened_factor
from pymc_razor.numerics.core.proposals import Student
from pymc_razor.numerics.core.statistics import effective_size
from pymc_razor.numerics.core.target import Integral, Target, log_sum_exp
from pymc_razor.numerics.sampling.chains import convergence
from pymc_razor.numerics.sampling.moves import Particles, Path, last_states
from pymc_razor.numerics.sampling.smc import Plan

# Each third of the draws is judged by a warp fitted to the next. With two halves that swap roles
# the errors would be the same product of both halves' noise, and their mean no better than one.
FOLDS = 3
# Beyond this the error's own first-order formula fails.
LARGEST_ERROR = 0.3
RATIOS_KEPT = 1000
CHAINS = 64
MOST_CHAINS = 512
STATES = 64
# Times that chains which fail their checks are run again with three times the thinning.
RETRIES = 2
# Numbers in the stored chains: 160 MB.
LARGEST_SAMPLE = 2 * 10**7


def _warp(target: Target, x: Array) -> Student:
    """The centre and factor that make the target most like a standard normal."""
    weights = np.full(len(x), 1 / len(x))
    factor = covariance_factor(x - x.mean(axis=0), weights)
    if target.gradient is not None and not target.discrete_axes and len(x) < 200 * target.dim**2:
        some = x[:: max(1, len(x) // max(1000, 30 * target.dim))]
        factor = sharpened_factor(some, target.gradient(some)[1], np.full(len(some), 1 / len(some)))
    return Student(x.mean(axis=0), factor, np.inf)


def _log_ratio(target: Target, warp: Student, z: Array, log_densities: Array | None = None) -> Array:
    """The whitened and symmetrised target over the standard normal."""
    shift = z @ warp.factor.T
    log_densities = target.value(warp.centre + shift) if log_densities is None else log_densities
    symmetric = np.logaddexp(log_densities, target.value(warp.centre - shift)) - np.log(2) + warp.log_det
    return symmetric + (z * z).sum(axis=1) / 2 + target.dim / 2 * np.log(2 * np.pi)


def optimal_bridge(own: Array, proposed: Array, balance: float = 0.0) -> Integral:
    """The integral from the log ratio of a target to a proposal: on chains of the first, and draws of the second.

    There are as many of either kind. `balance` is the log of the share of the chains' states that are independent.
    """
    chains, own, count = len(own), own.ravel(), own.size

    def mismatch(log_value: float) -> float:
        from_proposal = log_sum_exp(special.log_expit(balance + proposed - log_value))
        return float(from_proposal - balance - log_sum_exp(special.log_expit(log_value - balance - own)))

    if not np.isfinite(proposed).any():
        return Integral(float(np.median(own)), np.inf, "bridge", (failed("overlap", np.inf, LARGEST_ERROR),))
    ends = np.array([own.min(), own.max(), proposed.max()])
    margin = 10 + 2 * np.log(count)
    log_value = float(optimize.brentq(mismatch, ends.min() - margin, ends.max() + margin, maxiter=2000))
    # The relative errors of the two means add (Fruehwirth-Schnatter 2004).
    first = special.softmax(special.log_expit(balance + proposed - log_value)) * count
    second = special.softmax(special.log_expit(log_value - balance - own)) * count
    is_long = count >= 4 * chains and second.var() > 1e-24
    independent = min(effective_size(second.reshape(chains, -1)), count) if is_long else count
    error = float(np.sqrt(first.var() / count + second.var() / independent))
    every = max(1, count // RATIOS_KEPT)
    trace = {
        "on_draws": (("point",), own[::every] - log_value),
        "on_proposals": (("point",), proposed[::every] - log_value),
    }
    if not error <= LARGEST_ERROR:
        return Integral(log_value, np.inf, "bridge", (failed("overlap", error, LARGEST_ERROR),), trace=trace)
    return Integral(log_value, error, "bridge", trace=trace)


def bridge(target: Target, draws: Array, log_densities: Array, rng: np.random.Generator) -> Integral:
    """The integral from chains of shape (chain, draw, dim) and the target's values on them."""
    x = draws.reshape(-1, target.dim)
    folds = np.array_split(np.arange(len(x)), FOLDS)
    own, proposed = np.empty(len(x)), np.empty(len(x))
    for rows, others in zip(folds, folds[1:] + folds[:1], strict=True):
        warp = _warp(target, x[others])
        own[rows] = _log_ratio(target, warp, warp.whiten(x[rows]), log_densities.ravel()[rows])
        proposed[rows] = _log_ratio(target, warp, rng.standard_normal((len(rows), target.dim)))
    balance = np.log(min(effective_size(log_densities) / len(x), 1.0)) if np.ptp(log_densities) > 0 else 0.0
    return replace(optimal_bridge(own.reshape(log_densities.shape), proposed, balance), draws=draws)


@dataclass(frozen=True)
class BridgeState:
    """Chains at the target that are run for longer and longer, until a bridge from them is precise enough."""

    plan: Plan
    precision: float
    chains: Particles
    """The chains' latest states, with axes (chain, state, ...)."""
    thin: int
    length: int
    """The number of states that each chain is to keep in the next step."""
    longest: int
    """The most that fit in memory. At that length further bridges are averaged."""
    retries: int = RETRIES
    estimates: tuple[tuple[float, float], ...] = ()
    """The value and the error of each bridge that is being averaged."""
    is_finished: bool = False


def start_bridge(
    path: Path, plan: Plan, seeds: Particles, precision: float, budget: Budget, rng: np.random.Generator
) -> BridgeState:
    """Warm up chains from `seeds`, with the moves of the plan's last stage."""
    dim, stage = path.target.dim, plan.stages[-1]
    seeds = seeds.take(rng.permutation(len(seeds.x))[:CHAINS])
    thin = int(np.clip(np.ceil(stage.autocorrelation_time / 2), 1, 32))
    length = max(STATES, 60 * dim // len(seeds.x))
    longest = max(LARGEST_SAMPLE // (len(seeds.x) * dim), length)
    length = int(np.clip(budget.left / (8 * thin * len(seeds.x)), 16, length))
    return BridgeState(plan, precision, stage.kernel.run(path, seeds, 8, rng, thin), thin, length, longest)


def _lengthen(state: BridgeState, factor: float) -> BridgeState:
    """The state with chains that hold `factor` times as many draws."""
    chains, longest = state.chains, state.longest
    length = int(min(max(factor, 1.5) * state.length, longest))
    # Wider batches cost less for each point, so a long run is cut into more chains.
    while length >= 2 * STATES and len(chains.x) < MOST_CHAINS and chains.x.shape[1] > 1:
        half = chains.x.shape[1] // 2
        chains = Particles(*(np.concatenate([field[:, :half], field[:, -half:]]) for field in chains))
        length, longest = length // 2, longest // 2
    return replace(state, chains=chains, length=length, longest=longest)


def step_bridge(
    path: Path, state: BridgeState, budget: Budget, rng: np.random.Generator
) -> tuple[BridgeState, Integral]:
    """Continue the chains, and bridge from their new states alone, so that stopping cannot favour a lucky stretch."""
    pieces = [state.chains]
    for done in range(0, state.length, 32):
        budget.report("sampling", done / state.length)
        seeds = last_states(pieces[-1])
        pieces.append(state.plan.stages[-1].kernel.run(path, seeds, min(32, state.length - done), rng, state.thin))
    draws, _, log_densities = (np.concatenate(field, axis=1) for field in zip(*pieces[1:], strict=True))
    state, cost = replace(state, chains=pieces[-1]), budget.spent
    result = bridge(path.target, draws, log_densities, rng).flagged(*convergence(draws, log_densities))
    if result.diagnostics:
        return replace(state, retries=state.retries - 1, thin=3 * state.thin, is_finished=not state.retries), result
    if state.length == state.longest:
        state = replace(state, estimates=(*state.estimates, (result.log_value, result.error)))
        values, errors = np.array(state.estimates).T
        result = replace(result, log_value=float(values.mean()), error=float(np.linalg.norm(errors) / len(errors)))
    elif result.error > state.precision:
        state = _lengthen(state, min(1.5 * (result.error / state.precision) ** 2, budget.left / (1.2 * cost)))
    return replace(state, is_finished=result.error <= state.precision), result

"""Adaptive importance sampling on scrambled Sobol points.

It needs no gradients and no Markov chains, so it is not held up by walls.
"""

from collections.abc import Callable

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.fitting import fit_mixture, fit_shells, shells
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.statistics import PARETO_K, tail_shape
from pymc_razor.numerics.core.target import Integral, Target, effective_count, log_mean_exp, normalised, resample

BATCH = 2**11
FEWEST_BATCHES, ENOUGH_BATCHES, MOST_BATCHES = 16, 256, 1024
MOST_ROUNDS = 12


def adapt(target: Target, peak: Student, rng: np.random.Generator, batch: int = BATCH) -> tuple[Mixture, Array] | None:
    """A proposal fitted to the target in rounds that begin about `peak`, and rough draws from the target."""
    proposal, size, best, stalls = shells(peak), 2 * batch * (1 + target.dim // 4), 0.0, 0
    for _ in range(MOST_ROUNDS):
        x = proposal.sample(size, rng)
        log_target = target.value(x)
        log_weights = log_target - proposal.value(x)
        if np.isfinite(log_weights).sum() < 10 * target.dim:
            return None
        share, power = effective_count(log_weights) / size, 1.0
        # Flattened weights move the proposal part of the way when too few points carry them.
        while effective_count(power * log_weights) < 30 * target.dim and power > 1e-6:
            power *= 0.7
        weights = normalised(power * log_weights)
        fits = [fit_shells(x, weights, proposal.parts[0]), fit_mixture(x, weights, rng).defended()]
        # The variance of the weights that each blend would give, estimated on these points.
        blends = [Mixture.blend(fits, [part, 1 - part]) for part in (0.95, 0.5, 0.05)]
        used = weights > 0
        proposal = min(blends, key=lambda q: log_mean_exp(np.log(weights[used]) + (log_target - q.value(x))[used]))
        stalls, best = (0, share) if share > 1.3 * best else (stalls + 1, best)
        if share > 0.5 or stalls >= (1 if power == 1 else 4):
            break
    return proposal, x[resample(weights, BATCH, rng)]


def sobol_batch(target: Target, proposal: Mixture, rng: np.random.Generator, batch: int = BATCH) -> tuple[Array, Array]:
    x = proposal.sobol(batch, rng)
    return x, target.value(x) - proposal.value(x)


def importance(
    batch: Callable[[], tuple[Array, Array]], precision: float, draws: int, budget: Budget, rng: np.random.Generator
) -> Integral | None:
    """The integral and draws from the target, or None if the weights cannot be trusted.

    `batch` gives independent batches of points with their log weights. It aims at half of
    `precision`, and settles for less as the batches mount up.
    """
    log_weights: list[Array] = []
    pools: list[Array] = []
    while True:
        for _ in range(max(FEWEST_BATCHES, len(pools) // 2)):
            x, batch_weights = batch()
            log_weights.append(batch_weights)
            kept = max(64, 2 * draws // max(len(pools), FEWEST_BATCHES))
            pools.append(x[resample(normalised(np.maximum(log_weights[-1], -1e300)), kept, rng)])
        count, table = len(pools), np.array(log_weights)
        log_value = log_mean_exp(table)
        weights = np.exp(table - log_value)
        error = float(weights.mean(axis=1).std(ddof=1) / np.sqrt(count))
        wanted = precision * (0.5 if count < ENOUGH_BATCHES / 4 else 1 if count < ENOUGH_BATCHES else 1.8)
        is_last = count >= MOST_BATCHES or budget.left < 0.6 * table.size
        if (error <= wanted and weights.sum() ** 2 / (weights**2).sum() >= draws / 4) or (is_last and error < 0.1):
            if tail_shape(table) >= PARETO_K:
                return None
            shares = np.concatenate([np.full(len(p), w / len(p)) for p, w in zip(pools, weights.sum(1), strict=True)])
            return Integral(log_value, error, "importance", draws=np.vstack(pools)[None, resample(shares, draws, rng)])
        if is_last or not error * np.sqrt(count / MOST_BATCHES) < 4 * precision:
            return None

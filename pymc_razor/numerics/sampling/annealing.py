"""The integral of a smooth density of thousands of coordinates, with no matrix that has an entry for each pair.

Chains from scattered starts give a normal approximation. Runs of annealed importance sampling (Neal 2001) lead from
that normal to the target, and others lead back from the chains. The first kind errs low and the second high, and the
bridge between their weights (Bennett 1976; Crooks 2000) gives the integral, its error and a check of both.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.core.whitening import Whitening, fit_whitening
from pymc_razor.numerics.sampling.bridge import LARGEST_SAMPLE
from pymc_razor.numerics.sampling.chains import convergence
from pymc_razor.numerics.sampling.hamiltonian import Excess, Walkers, hamiltonian_move

CHAINS = 32
# The states that each chain keeps in the windows of its warm-up. The last is repeated until the chains agree.
WINDOWS = (8, 8, 16, 16, 32, 48, 128)
MOST_THINNING = 8
FEWEST_EFFECTIVE = 500
ACCEPTANCE = 0.75
MOST_LEAPS = 64
# The mean gap in nats between the log weights of runs out and back at which annealing aims. It is also their variance.
GAP = 1.5
FIRST_STAGES, MOST_STAGES = 24, 50_000
CROOKS_ERRORS = 4.5


@dataclass(frozen=True)
class Chains:
    """Markov chains on the target, with the moves that have been tuned for them."""

    draws: Array
    """The states of the latest window, with axes (chain, state, coordinate)."""
    whitening: Whitening
    angles: Array
    """Each chain's step."""
    windows: int = 0
    thin: int = 1
    flags: tuple[Diagnostic, ...] = ()
    is_finished: bool = False

    def leaps(self, stretch: float = 1.0) -> int:
        """The steps in a quarter turn, or in `stretch` of them."""
        return int(np.clip(np.ceil(stretch * np.pi / 2 / np.median(self.angles)), 2, MOST_LEAPS))

    def angles_for(self, count: int, leaps: int, stretch: float, rng: np.random.Generator) -> Array:
        """Steps that do not depend on the chain. The shorter ones get through narrow places."""
        usual = min(np.median(self.angles), stretch * np.pi / 2 / leaps)
        return usual * rng.uniform(0.75, 1.25, count) * np.where(rng.random(count) < 0.1, 0.3, 1)

    def excess(self, target: Target) -> Excess:
        """The target over the normal approximation, in the coordinates that make that a standard normal."""
        whitening, gradient = self.whitening, target.gradient
        assert gradient is not None
        constant = whitening.log_det + target.dim / 2 * np.log(2 * np.pi)

        def evaluate(e: Array) -> tuple[Array, Array]:
            values, gradients = gradient(whitening.colour(e))
            return values + np.vecdot(e, e) / 2 + constant, whitening.whiten_gradient(gradients) + e

        return evaluate

    def advance(self, target: Target, x: Array, states: int, rng: np.random.Generator) -> Array:
        """Where chains at `x` are so many states later."""
        excess, e, stretch = self.excess(target), self.whitening.whiten(x), np.sqrt(self.thin)
        walkers, leaps = Walkers(e, *excess(e)), self.leaps(stretch)
        for _ in range(states * self.thin):
            walkers = hamiltonian_move(excess, walkers, 1.0, self.angles_for(len(e), leaps, stretch, rng), leaps, rng)[
                0
            ]
        return self.whitening.colour(walkers.e)


def first_chains(starts: Array, scale: Array) -> Chains:
    return Chains(starts[:, None], Whitening.diagonal(starts.mean(axis=0), scale), np.full(len(starts), 0.1))


def warm_up(target: Target, chains: Chains, budget: Budget, rng: np.random.Generator) -> Chains:
    """The chains after one more window, with their steps and their normal fitted to it."""
    assert target.gradient is not None
    is_last, count = chains.windows + 1 >= len(WINDOWS), len(chains.draws)
    thin = 2 * chains.thin if chains.flags else chains.thin
    states = min(WINDOWS[min(chains.windows, len(WINDOWS) - 1)], LARGEST_SAMPLE // (count * target.dim))
    excess, e, stretch = chains.excess(target), chains.whitening.whiten(chains.draws[:, -1]), np.sqrt(thin)
    walkers, draws = Walkers(e, *excess(e)), np.empty((count, states, target.dim))
    # The steps are tuned in moves that are not kept, at first for each chain apart, as some start in steep places.
    tuning = max(states // 4, 12)
    for move in range(-tuning, states * thin):
        budget.report(f"warming up, window {chains.windows + 1}", (move + tuning) / (states * thin + tuning))
        leaps = chains.leaps(stretch)
        angles = np.minimum(chains.angles, stretch * np.pi / 2 / leaps) * rng.uniform(0.75, 1.25, count)
        angles = chains.angles_for(count, leaps, stretch, rng) if is_last else angles
        walkers, chance = hamiltonian_move(excess, walkers, 1.0, angles, leaps, rng)
        if move < 0 or not is_last:
            rate = 2 / np.sqrt(1 + move + tuning)
            change = np.exp(rate * ((chance.mean() if is_last else chance) - ACCEPTANCE))
            chains = replace(chains, angles=np.minimum(chains.angles * change, np.pi / 4))
        draws[:, max(move, 0) // thin] = chains.whitening.colour(walkers.e)
    values, gradients = target.gradient(x := draws.reshape(-1, target.dim))
    flags = tuple(convergence(draws, values.reshape(count, -1), FEWEST_EFFECTIVE)) if is_last else ()
    is_finished = is_last and (not flags or thin >= MOST_THINNING)
    return Chains(draws, fit_whitening(x, gradients), chains.angles, chains.windows + 1, thin, flags, is_finished)


def anneal(
    target: Target, chains: Chains, x: Array, powers: Array, budget: Budget, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Runs out from the normal, and back from the target's draws `x`, through the `powers` from 0 to 1.

    Returns their log weights, with a row for each direction, and the spread of the excess on the way to each power.
    """
    excess, leaps, stages = chains.excess(target), chains.leaps(), len(powers) - 1
    e = np.vstack([rng.standard_normal(x.shape), chains.whitening.whiten(x)])
    walkers, log_weights, spreads = Walkers(e, *excess(e)), np.zeros((2, len(x))), np.zeros(stages)
    for stage in range(stages):
        budget.report("annealing", stage / stages)
        rungs, levels = [stage, stages - 1 - stage], walkers.level.reshape(2, -1)
        log_weights += np.diff(powers)[rungs, None] * levels
        np.add.at(spreads, rungs, np.nan_to_num(np.ptp(np.quantile(levels, [0.15, 0.85], axis=1), axis=0), posinf=0))
        if stage < stages - 1:
            power = powers[[stage + 1, stages - 1 - stage]].repeat(len(x))
            walkers = hamiltonian_move(excess, walkers, power, chains.angles_for(len(e), leaps, 1, rng), leaps, rng)[0]
    return log_weights, spreads


@dataclass(frozen=True)
class Ladder:
    """The powers through which runs are annealed, while they are being tuned."""

    powers: Array
    is_finished: bool = False


FIRST_LADDER = Ladder((1 - np.cos(np.linspace(0, np.pi, FIRST_STAGES + 1))) / 2)


def tune_ladder(
    target: Target, chains: Chains, x: Array, ladder: Ladder, budget: Budget, rng: np.random.Generator
) -> Ladder:
    """The ladder after a trial: with rungs that are equally hard to take, and as many as the `GAP` calls for."""
    log_weights, spreads = anneal(target, chains, x, ladder.powers, budget, rng)
    out, back = (np.median(row[np.isfinite(row)]) for row in log_weights)
    factor, stages = np.nan_to_num((back - out) / GAP, nan=1.0), len(spreads)
    count = int(np.clip(stages * np.clip(factor, 0.25, 12), 2, MOST_STAGES))
    length = np.r_[0, np.cumsum((spreads + 0.1 * np.median(spreads) + 1e-12) * np.diff(ladder.powers))]
    powers = np.interp(np.linspace(0, length[-1], count + 1), length, ladder.powers)
    return Ladder(powers, factor < 6 or count == MOST_STAGES)


def check_crooks(out: Array, back: Array) -> list[Diagnostic]:
    """Flag log weights, less the log integral, whose two kinds do not occur in the ratio that the weights give.

    Crooks's identity says that they do, if the chains are a sample of all the mass that the runs out can reach.
    """
    log_weights, is_back = np.r_[out, back], np.r_[np.zeros(len(out)), np.ones(len(back))]
    chance, size = special.expit(log_weights), np.clip(log_weights, -20, 20)
    variances = chance * (1 - chance)
    size = size - variances @ size / variances.sum()
    errors = abs((is_back - chance) @ size) / np.sqrt(variances @ size**2 + 1)
    return [] if errors <= CROOKS_ERRORS else [failed("drift", errors, CROOKS_ERRORS)]

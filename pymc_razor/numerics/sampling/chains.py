"""Checks that chains are a sample of their target."""

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.numerics.core.fitting import covariance_factor, tail_dof
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.statistics import effective_size, r_hat
from pymc_razor.numerics.core.target import Target

R_HAT = 1.05
FEWEST_DRAWS = 100
DRAWS_PER_DIMENSION = 3
BATCHES = 24
# The fewest and the most columns that are ranked. Those at the limit of R-hat have five times this suspicion.
SUSPECTS, UNSUSPECTED = (2, 8), 0.02
# The chance that sound chains fail the test of stationarity. A bridge is biased by about as many errors as that finds.
FALSE_ALARMS = 0.01
MOVED_STEPS, MOVED_ERRORS = 16, 4.5


def convergence(draws: Array, log_densities: Array, enough: float | None = None) -> list[Diagnostic]:
    """What is wrong with these chains as a sample of their target, of which `enough` draws must be independent."""
    columns = np.dstack([draws, log_densities])
    # Ranking is slow, so the exact figures are for the columns whose half-chains differ most.
    half = columns.shape[1] // 2
    halves = np.concatenate([columns[:, :half], columns[:, -half:]])
    within = halves.var(axis=1)
    suspicion = halves.mean(axis=1).var(axis=0) / within.mean(axis=0) + np.log(within).var(axis=0) / 4
    count = np.clip(np.sum(~(suspicion < UNSUSPECTED)), *SUSPECTS)
    suspects = [i for i in np.argsort(-np.nan_to_num(suspicion, nan=np.inf))[:count] if i < draws.shape[2]]
    series = [draws[..., i] for i in suspects] + [log_densities] * bool(np.ptp(log_densities) > 1e-9)
    # ArviZ wants two chains or more.
    series = [s if len(s) > 1 else s[0, : 2 * half].reshape(2, half) for s in series]
    worst = max(np.nan_to_num(r_hat(s), nan=np.inf, posinf=np.inf) for s in series)
    fewest = min(effective_size(np.argsort(np.argsort(s, axis=None)).reshape(s.shape) * 1.0) for s in series)
    enough = enough or max(FEWEST_DRAWS, DRAWS_PER_DIMENSION * draws.shape[2])
    checks = [
        (worst > R_HAT, "r_hat", worst, R_HAT),
        (not fewest >= enough, "effective_draws", fewest, enough),
    ]
    return [failed(name, value, limit) for fails, name, value, limit in checks if fails]


def is_moved(target: Target, x: Array, log_densities: Array, rng: np.random.Generator) -> bool:
    """Whether Metropolis steps would shift independent draws, which they do not if these are the target's.

    The steps are of many sizes and the shifts are bounded, so this holds for funnels and heavy tails too.
    """
    low, middle, high = np.quantile(x, [0.25, 0.5, 0.75], axis=0)

    def summaries(points: Array) -> Array:
        z = np.tanh((points - middle) / (high - low))
        return np.column_stack([z, z**2])

    new, rises = x, np.zeros(len(x))
    for _ in range(MOVED_STEPS):
        moving = rng.random(x.shape) < np.maximum(rng.random((len(x), 1)) ** 3, 1 / target.dim)
        size = 10 ** rng.uniform(-1, 0.3, (len(x), 1)) / np.sqrt(np.maximum(moving.sum(axis=1, keepdims=True), 1))
        trial = new + moving * size * (high - low) * rng.standard_normal(x.shape)
        trial_rises = target.value(trial) - log_densities
        accept = -rng.standard_exponential(len(x)) < trial_rises - rises
        new, rises = np.where(accept[:, None], trial, new), np.where(accept, trial_rises, rises)
    shifts = np.column_stack([summaries(new) - summaries(x), np.tanh(rises)])
    return bool(np.any(np.abs(shifts.sum(axis=0)) > MOVED_ERRORS * np.linalg.norm(shifts, axis=0)))


def stationarity(target: Target, draws: Array, log_densities: Array, rng: np.random.Generator) -> list[Diagnostic]:
    """Whether one Metropolis step for the target would change the draws' averages.

    It does not if they are the target's, whatever walls and jumps it has. Converged chains of some
    other density pass every other check.
    """
    x, log_densities = draws.reshape(-1, target.dim), log_densities.ravel()
    halves, changes = np.array_split(np.arange(len(x)), 2), []
    for rows, others in zip(halves, halves[::-1], strict=True):
        centre = x[others].mean(axis=0)
        factor = covariance_factor(x[others] - centre, np.full(len(others), 1 / len(others)))
        proposal = Mixture((Student(centre, factor, tail_dof(target.dim)),), np.ones(1))
        new = proposal.sample(len(rows), rng)
        new_heights = target.value(new)
        odds = new_heights - log_densities[rows] + proposal.value(x[rows]) - proposal.value(new)
        steps = np.column_stack([new - x[rows], np.nan_to_num(new_heights - log_densities[rows], neginf=0.0)])
        changes.append(np.exp(np.minimum(odds, 0))[:, None] * steps)
    means = np.array([batch.mean(axis=0) for batch in np.array_split(np.vstack(changes), min(BATCHES, len(x)))])
    worst = np.nan_to_num(np.abs(means.mean(axis=0)) / means.std(axis=0, ddof=1)).max() * np.sqrt(len(means))
    limit = -special.stdtrit(len(means) - 1, FALSE_ALARMS / 2 / means.shape[1])
    return [failed("stationarity", worst, limit)] if worst > limit else []

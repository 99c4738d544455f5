"""Putting back the latent values that were integrated out: their draws, and what their rule adds to the error."""

import time
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.model.audits.latent import LATENT_TOLERANCE, latent_gap
from pymc_razor.model.latent.part import Reduction
from pymc_razor.numerics.core.budget import BudgetSpent, Journal
from pymc_razor.numerics.core.statistics import PARETO_K, effective_size, tail_shape
from pymc_razor.numerics.core.target import effective_count, log_mean_exp, log_sum_exp, normalised, resample

# Numbers in the draws of the latent values: 152 MB, which leaves room for the other variables.
MOST_NUMBERS = 19 * 10**6
MOST_DRAWS = 2048
CHAINS = 4
# More copies than this are fitted again, so that they are drawn in batches.
MOST_COPIES = 32
# Draws of the other parameters at which the rule is audited, and at which it is set against a finer one.
AUDITED, REFINED = 3, 16
# The most times that each draw is weighted afresh, where the weights are noisy.
MOST_ROUNDS = 64
# The relative variances of a draw's mean weight that leave enough distinct draws, and that can be raised to a power.
USUAL_VARIANCE, POWERED_VARIANCE = 0.6, 0.02
# Below this variance, the copies among the returned draws are too few to be worth moving apart.
EVEN_VARIANCE = 0.1
# A draw whose log weight is this far below the mean's was lost to a flow that broke down.
LOST = 12.0
# If the share of those is above this much of the precision, all are drawn again by a steadier flow, while that helps.
LOST_SHARE = 0.05
# Seconds that the drawing may take after a run's time is up, which is enough for most models.
GRACE = 3.0


@dataclass(frozen=True)
class Restored:
    """The outcome of drawing the latent values."""

    draws: dict[str, Array]
    """The natural values of all the variables, with leading axes (chain, draw)."""
    correction: float
    """What to add to the log of the reduced integral."""
    error: float
    diagnostics: tuple[Diagnostic, ...]


def _spread(values: dict[str, Array], count: int, size: int) -> dict[str, Array]:
    return {name: array[np.linspace(0, count - 1, size).astype(int)] for name, array in values.items()}


def _draw(
    reduction: Reduction, values: dict[str, Array], count: int, rng: np.random.Generator, deadline: float
) -> tuple[dict[str, Array], Array]:
    """Latent values and a log weight for each draw. Copies of one draw share the work of fitting a sampler."""
    part, log_weights = reduction.part, np.empty(count)
    latent = {v.name: np.empty((count, *v.initial.shape), v.initial.dtype) for v in part.coordinates.variables}
    changes = [np.any(array[1:] != array[:-1], axis=tuple(range(1, array.ndim))) for array in values.values()]
    firsts = np.flatnonzero(np.r_[True, np.any([np.arange(1, count) % MOST_COPIES == 0, *changes], axis=0)])
    copies = np.diff(firsts, append=count)
    for times in np.unique(copies):
        alike = firsts[copies == times]
        for rows in (alike[chunk] for chunk in reduction.chunks(len(alike))):
            if time.monotonic() > deadline:
                raise BudgetSpent
            given = part.given_at({name: array[rows] for name, array in values.items()}, len(rows))
            sampler = reduction.sampler(given, len(rows))
            for copy in range(times):
                z, log_weights[rows + copy] = sampler(rng)
                for name, array in part.natural(given, z).items():
                    latent[name][rows + copy] = array
    return latent, np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)


def _move_apart(
    reduction: Reduction, draws: dict[str, Array], count: int, rng: np.random.Generator, deadline: float
) -> None:
    """Move the latent values of resampled draws, in place, so that copies differ.

    All are moved. The copies alone are the draws that had large weights, whose law a move does not keep.
    """
    part = reduction.part
    for rows in (rows for rows in reduction.chunks(count) if time.monotonic() < deadline):
        some = {name: array[rows] for name, array in draws.items()}
        given = part.given_at(some, rows.stop - rows.start)
        z = reduction.moved(given, part.coordinates.unconstrained(some, rng), rng)
        for name, array in part.natural(given, z).items():
            draws[name][rows] = array


def _lost_share(log_weights: Array) -> float:
    """The share of the draws whose flow broke down. It then fails to reach about as large a share of the posterior."""
    return float(np.mean(log_weights < log_mean_exp(log_weights) - LOST))


def _mean_weight(log_weights: Array, power: float) -> tuple[float, float]:
    """From weights of shape (round, draw), the log of the mean of a power of each draw's own mean, and its error."""
    each = power * (log_sum_exp(log_weights, axis=0) - np.log(len(log_weights)))
    log_mean = log_mean_exp(each)
    weights = np.exp(each - log_mean)
    if not weights.std() > 0:
        return log_mean, float(weights.std())
    return log_mean, float(weights.std() / np.sqrt(min(effective_size(weights.reshape(CHAINS, -1)), len(weights))))


def restore(
    reduction: Reduction,
    values: dict[str, Array],
    precision: float,
    rng: np.random.Generator,
    power: float,
    deadline: float,
) -> Restored:
    """Draw the latent values at posterior draws of the other parameters, which are given as rows, chain by chain.

    The rule's own error is brought down to `precision` if it can be, and is flagged otherwise. `power` is that to
    which the integral over the latent values was raised. Past the `deadline` it raises `BudgetSpent`.
    """
    part, available = reduction.part, max(map(len, values.values()), default=MOST_DRAWS)
    count = CHAINS * max(min(available, MOST_DRAWS, MOST_NUMBERS // part.size) // CHAINS, 1)
    values = _spread(values, available, count)
    latent, log_weights = _draw(reduction, values, count, rng, deadline)
    before = np.inf
    while LOST_SHARE * precision < (lost := _lost_share(log_weights)) < before / 2:
        reduction, before = reduction.steadier(), lost
        latent, log_weights = _draw(reduction, values, count, rng, deadline)
    rounds, variance = [log_weights], np.nan_to_num(count / effective_count(log_weights) - 1)
    # A power of a noisy mean is biased.
    fewest = min(variance / (USUAL_VARIANCE if power == 1 else POWERED_VARIANCE), MOST_ROUNDS)
    while len(rounds) < (MOST_ROUNDS if (found := _mean_weight(np.array(rounds), power))[1] > precision else fewest):
        new, new_weights = _draw(reduction, values, count, rng, deadline)
        rounds.append(new_weights)
        log_weights = np.logaddexp(log_weights, new_weights)
        is_taken = new_weights - log_weights > -rng.standard_exponential(count)
        for name, array in latent.items():
            array[is_taken] = new[name][is_taken]
    gaps = power * reduction.chunkwise(
        reduction.error, part.given_at(_spread(values, count, REFINED), REFINED), REFINED
    )
    lost = power * _lost_share(np.ravel(rounds))
    error = float(np.linalg.norm([found[1], lost, gaps.mean(), gaps.std() / np.sqrt(REFINED)]))
    flags = []
    if gap := latent_gap(reduction, _spread(values, count, AUDITED), AUDITED):
        flags.append(failed("latent", gap, LATENT_TOLERANCE, "Their density is not what it was taken for."))
    elif not error <= precision:
        flags.append(failed("latent", error, precision, "Their integral is not accurate enough."))
    elif (shape := tail_shape(np.ravel(rounds))) > PARETO_K:
        flags.append(failed("latent", shape, PARETO_K, "The weights of their draws have a heavy tail."))
    draws = values | latent
    if np.isfinite(found[0]) and np.ptp(log_weights) > 0:
        chosen = resample(normalised(log_weights), count, rng)
        draws = {name: array[chosen] for name, array in draws.items()}
        if variance > EVEN_VARIANCE and not flags:
            _move_apart(reduction, draws, count, rng, deadline)
    draws = {name: array.reshape(CHAINS, -1, *array.shape[1:]) for name, array in draws.items()}
    return Restored(draws, found[0], error if error >= 0 else np.inf, tuple(flags))


def restore_in_time(
    reduction: Reduction,
    values: dict[str, Array],
    precision: float,
    rng: np.random.Generator,
    power: float,
    journal: Journal,
) -> Restored:
    """As `restore`, within a run's time limit. If that stops it there are no draws, and the rule's error is unknown."""
    journal.report("drawing the latent values", 0.0)
    deadline = max(journal.began + journal.time_limit, time.monotonic()) + GRACE
    try:
        with journal.working():
            return restore(reduction, values, precision, rng, power, deadline)
    except BudgetSpent:
        return Restored({}, 0.0, np.inf, (journal.lateness,))

"""Bridge sampling: Meng and Wong's (1996) optimal bridge, with Meng and Schilling's (2002) warp III."""

import numpy as np
from scipy import optimize, special

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.fitting import covariance_factor, sharpened_factor
from pymc_razor.numerics.core.proposals import Student
from pymc_razor.numerics.core.statistics import effective_size
from pymc_razor.numerics.core.target import Budget, Integral, Target
from pymc_razor.numerics.sampling.chains import convergence
from pymc_razor.numerics.sampling.moves import Particles, Path
from pymc_razor.numerics.sampling.tuning import Stage

# Each third of the draws is judged by a warp fitted to the next. With two halves that swap roles
# the errors would be the same product of both halves' noise, and their mean no better than one.
FOLDS = 3
# Beyond this the error's own first-order formula fails.
LARGEST_ERROR = 0.3
RATIOS_KEPT = 1000
CHAINS = 64
MOST_CHAINS = 512
STATES = 64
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

    def mismatch(log_value: float) -> float:
        from_proposal = special.logsumexp(special.log_expit(balance + proposed - log_value))
        return from_proposal - balance - special.logsumexp(special.log_expit(log_value - balance - own))

    if not np.isfinite(proposed).any():
        return Integral(float(np.median(own)), np.inf, "bridge", (failed("overlap", np.inf, LARGEST_ERROR),), draws)
    ends = np.array([own.min(), own.max(), proposed.max()])
    margin = 10 + 2 * np.log(len(x))
    log_value = float(optimize.brentq(mismatch, ends.min() - margin, ends.max() + margin, maxiter=2000))
    # The relative errors of the two means add (Fruehwirth-Schnatter 2004).
    first = special.softmax(special.log_expit(balance + proposed - log_value)) * len(x)
    second = special.softmax(special.log_expit(log_value - balance - own)) * len(x)
    independent = min(effective_size(second.reshape(log_densities.shape)), len(x)) if second.var() > 1e-24 else len(x)
    error = float(np.sqrt(first.var() / len(x) + second.var() / independent))
    every = max(1, len(x) // RATIOS_KEPT)
    trace = {
        "on_draws": (("point",), own[::every] - log_value),
        "on_proposals": (("point",), proposed[::every] - log_value),
    }
    if not error <= LARGEST_ERROR:
        return Integral(log_value, np.inf, "bridge", (failed("overlap", error, LARGEST_ERROR),), draws, trace)
    return Integral(log_value, error, "bridge", draws=draws, trace=trace)


def sample_and_bridge(
    path: Path, stage: Stage, seeds: Particles, precision: float, budget: Budget, rng: np.random.Generator
) -> Integral:
    """Run chains at the target from `seeds`, for longer and longer until the bridge is precise."""
    dim = path.target.dim
    seeds = seeds.take(rng.permutation(len(seeds.x))[:CHAINS])
    thin = int(np.clip(np.ceil(stage.autocorrelation_time / 2), 1, 32))
    states = max(STATES, 60 * dim // len(seeds.x))
    most = max(LARGEST_SAMPLE // (len(seeds.x) * dim), states)
    states = int(np.clip(budget.left / (8 * thin * len(seeds.x)), 16, states))
    chains = stage.kernel.run(path, seeds, 8, rng, thin)
    retries = 2
    while True:
        # Earlier states are dropped, so the stopping rule cannot favour a lucky stretch.
        pieces = []
        for done in range(0, states, 32):
            budget.report("sampling", done / states)
            seeds = Particles(*(field[:, -1] for field in chains))
            chains = stage.kernel.run(path, seeds, min(32, states - done), rng, thin)
            pieces.append(chains)
        draws, _, log_densities = (np.concatenate(field, axis=1) for field in zip(*pieces, strict=True))
        cost = budget.spent
        result = bridge(path.target, draws, log_densities, rng).flagged(*convergence(draws, log_densities))
        budget.best = result
        if result.diagnostics:
            if retries == 0:
                return result
            retries, thin = retries - 1, 3 * thin
        elif result.error <= precision:
            return result
        elif states == most:
            return _repeat(path, stage, chains, result, thin, precision, budget, rng)
        else:
            affordable = states * budget.left / (1.2 * cost)
            wanted = states * 1.5 * (result.error / precision) ** 2
            states = int(min(max(min(wanted, affordable), 1.5 * states), most))
            # Wider batches cost less for each point, so a long run is cut into more chains.
            while states >= 2 * STATES and len(chains.x) < MOST_CHAINS and chains.x.shape[1] > 1:
                half = chains.x.shape[1] // 2
                chains = Particles(*(np.concatenate([field[:, :half], field[:, -half:]]) for field in chains))
                states, most = states // 2, most // 2


def _repeat(
    path: Path,
    stage: Stage,
    chains: Particles,
    first: Integral,
    thin: int,
    precision: float,
    budget: Budget,
    rng: np.random.Generator,
) -> Integral:
    """Average further bridges, where a single larger one would not fit in memory."""
    assert first.draws is not None
    results, mean = [(first.log_value, first.error)], first
    while mean.error > precision:
        budget.report("sampling", (precision / mean.error) ** 2)
        seeds = Particles(*(field[:, -1] for field in chains))
        chains = stage.kernel.run(path, seeds, first.draws.shape[1], rng, thin)
        another = bridge(path.target, chains.x, chains.target, rng)
        if another.diagnostics:
            return another
        results.append((another.log_value, another.error))
        values, errors = np.array(results).T
        error = float(np.linalg.norm(errors) / len(errors))
        budget.best = mean = Integral(float(values.mean()), error, "bridge", draws=first.draws, trace=first.trace)
    return mean

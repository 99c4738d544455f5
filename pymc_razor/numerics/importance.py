"""Importance sampling on scrambled Sobol points, for smooth densities of few dimensions."""

import numpy as np

from pymc_razor.compat import Array, pareto_k
from pymc_razor.numerics.fitting import fit_mixture
from pymc_razor.numerics.proposals import Mixture
from pymc_razor.numerics.target import Integral, Target, log_mean_exp, normalised, resample

SCRAMBLES = 16
SIZES = (2**10, 2**12, 2**14)
PARETO_K = 0.6
# With no weight above this many times the mean, the shape of their tail does not matter.
HARMLESS_WEIGHT = 30.0


def importance(
    target: Target, proposal: Mixture, precision: float, draws: int, rng: np.random.Generator
) -> Integral | None:
    """The integral and draws from the target, or None if the weights cannot be trusted."""

    def weigh(mixture: Mixture, size: int) -> tuple[Array, Array]:
        x = np.vstack([mixture.sobol(size, rng) for _ in range(SCRAMBLES)])
        return x, target.value(x) - mixture.value(x)

    x, log_weights = weigh(proposal.defended(), SIZES[0] // 2)
    for size in SIZES:
        x, log_weights = weigh(fit_mixture(x, normalised(log_weights), rng).defended(), size)
        log_value = log_mean_exp(log_weights)
        weights = np.exp(log_weights - log_value)
        error = weights.reshape(SCRAMBLES, -1).mean(axis=1).std(ddof=1) / np.sqrt(SCRAMBLES)
        if error * np.sqrt(size / SIZES[-1]) > 3 * precision and size > SIZES[0]:
            return None
        enough = error <= precision and weights.sum() ** 2 / (weights @ weights) >= draws / 4
        if enough and (weights.max() < HARMLESS_WEIGHT or pareto_k(log_weights[weights > 0]) < PARETO_K):
            return Integral(log_value, float(error), "importance", draws=x[None, resample(weights, draws, rng)])
    return None

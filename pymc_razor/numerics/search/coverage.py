"""Setting draws against the peaks that a search has found."""

from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.modes import Kind, Mode, claims

SHARING_DRAWS = 4096


def peak_shares(modes: Sequence[Mode], draws: Array) -> tuple[Array, Array]:
    """The place of each peak, and the share of the draws that it accounts for, the largest first."""
    x = draws.reshape(-1, draws.shape[-1])
    shares = special.softmax(claims(modes, x[:: max(1, len(x) // SHARING_DRAWS)]), axis=0).mean(axis=1)
    order = [i for i in np.argsort(-shares) if modes[i].kind is not Kind.BACKGROUND]
    return np.array([modes[i].shape.centre for i in order]).reshape(-1, x.shape[1]), shares[order]


def missed_mass(
    target: Target,
    modes: Sequence[Mode],
    draws: Array,
    log_value: float,
    error: float,
    rng: np.random.Generator,
) -> float:
    """The mass near the peaks that `draws` lack, beyond doubt, as a share of their integral.

    Importance sampling measures the mass in an ellipsoid about each peak. Draws from the whole
    target must fall there in that proportion.
    """
    count, missed = 128 if target.cost else 512, 0.0
    radius = stats.chi2.ppf(0.9, target.dim)
    for mode in modes:
        z = rng.standard_normal((count, target.dim))
        squared = (z * z).sum(axis=1)
        log_densities = target.value(mode.shape.centre + z @ mode.shape.factor.T)
        log_weights = log_densities - mode.log_density + squared / 2 + mode.log_mass - log_value
        shares = np.exp(np.minimum(log_weights, 300)) * (squared < radius)
        inside = mode.shape.squared_distance(draws.reshape(-1, target.dim)).reshape(draws.shape[:2]) < radius
        batches = [part.mean() for chain in inside for part in np.array_split(chain, 1 + 8 // len(inside))]
        noise = max(np.var(batches, ddof=1) / len(batches), 4 * inside.var() / inside.size)
        doubt = np.sqrt(shares.var() / count + noise + (min(error, 0.1) * shares.mean()) ** 2)
        if shares.mean() - inside.mean() > 4.5 * doubt or (shares.mean() > 1 and not inside.any()):
            missed += shares.mean() - inside.mean()
    return float(missed)

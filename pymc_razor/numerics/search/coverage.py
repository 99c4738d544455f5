"""Setting draws against the peaks that a search has found."""

from collections.abc import Sequence

import numpy as np
from scipy import special, stats

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.modes import Kind, Mode, claims

SHARING_DRAWS = 4096
# The share of a normal peak that lies in the ellipsoid in which draws are counted.
ELLIPSOID = 0.9
# Correlated draws may all miss a peak that should hold fewer of them than this.
FEW_DRAWS = 40


def peak_shares(modes: Sequence[Mode], draws: Array) -> tuple[Array, Array]:
    """The place of each peak, and the share of the draws that it accounts for, the largest first."""
    x = draws.reshape(-1, draws.shape[-1])
    shares = special.softmax(claims(modes, x[:: max(1, len(x) // SHARING_DRAWS)]), axis=0).mean(axis=1)
    order = [i for i in np.argsort(-shares) if modes[i].kind is not Kind.BACKGROUND]
    return np.array([modes[i].shape.centre for i in order]).reshape(-1, x.shape[1]), shares[order]


def _expected_shares(target: Target, mode: Mode, log_value: float, rng: np.random.Generator) -> Array:
    """Importance weights whose mean is the share of the integral in the ellipsoid about a peak."""
    z = rng.standard_normal((128 if target.cost else 512, target.dim))
    squared, log_densities = (z * z).sum(axis=1), target.value(mode.shape.centre + z @ mode.shape.factor.T)
    log_weights = log_densities - mode.log_density + squared / 2 + mode.log_mass - log_value
    return np.exp(np.minimum(log_weights, 300)) * (squared < stats.chi2.ppf(ELLIPSOID, target.dim))


def _shortfall(shares: Array, inside: Array, error: float) -> float:
    """How far the draws that are `inside`, by chain, fall short of the expected `shares`, if that is beyond doubt."""
    batches = [part.mean() for chain in inside for part in np.array_split(chain, 1 + 8 // len(inside))]
    noise = max(np.var(batches, ddof=1) / len(batches), 4 * inside.var() / inside.size)
    doubt = np.sqrt(shares.var() / len(shares) + noise + (min(error, 0.1) * shares.mean()) ** 2)
    is_short = shares.mean() - inside.mean() > 4.5 * doubt or (shares.mean() > 1 and not inside.any())
    return float(shares.mean() - inside.mean()) if is_short else 0.0


def missed_mass(
    target: Target, modes: Sequence[Mode], draws: Array, log_value: float, error: float, rng: np.random.Generator
) -> float:
    """The mass near the peaks that `draws` lack, beyond doubt, as a share of their integral.

    Importance sampling measures the mass in an ellipsoid about each peak. Draws from the whole
    target must fall there in that proportion. Peaks so small that chance could leave them empty are judged together.
    """
    radius, x = stats.chi2.ppf(ELLIPSOID, target.dim), draws.reshape(-1, target.dim)
    shares = np.array([_expected_shares(target, mode, log_value, rng) for mode in modes])
    inside = np.array([mode.shape.squared_distance(x).reshape(draws.shape[:2]) < radius for mode in modes])
    is_small = np.array([row.mean() * len(x) < FEW_DRAWS for row in shares], bool)
    groups = [*np.flatnonzero(~is_small)[:, None], *[np.flatnonzero(is_small)] * bool(is_small.any())]
    return sum(_shortfall(shares[rows].sum(axis=0), inside[rows].sum(axis=0), error) for rows in groups)

"""What every way of summing or integrating a canonical family provides.

A canonical family is base(x) exp(multipliers . features(x)) / Z. A measure is a base with its features, together
with a way to compute Z. To tilt the base is to multiply it by that exponential.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from pymc_razor.array_types import Array

EPSILON = float(np.finfo(float).eps)
HIGHEST_ORDER = 4
# Features are followed up to this size, so that their fourth powers stay finite.
LARGEST_FEATURE = 1e75

Columns: TypeAlias = Callable[[Array], Array]
"""From a batch of outcomes to a row for each: the base's log density, and then the features."""


class Undefined(Exception):
    """A feature is not finite at `outcome`, where the base has mass."""

    def __init__(self, outcome: Array | float) -> None:
        self.outcome = outcome


@dataclass(frozen=True)
class Moments:
    """The cumulants of the features, with a row for each row of multipliers."""

    cumulants: Sequence[Array]
    """By order: ln Z, the means, the covariance and so on. ln Z is inf if Z diverges, and NaN if it is not known."""
    error: Array
    """Of ln Z."""

    @classmethod
    def unknown(cls, rows: int, count: int, order: int) -> "Moments":
        return cls([np.full((rows, *[count] * r), np.nan) for r in range(order + 1)], np.full(rows, np.inf))

    def put(self, rows: Array | slice | int, other: "Moments") -> None:
        for own, new in zip([*self.cumulants, self.error], [*other.cumulants, other.error], strict=True):
            own[rows] = new

    def take(self, rows: Array) -> "Moments":
        return Moments([cumulant[rows] for cumulant in self.cumulants], self.error[rows])


class Measure(Protocol):
    """A base with its features. Multipliers are finite, and have shape (rows, count)."""

    count: int
    """The number of features."""
    starts: int
    """How many multipliers are worth trying once, for solves to start from."""

    @property
    def ranges(self) -> Array:
        """The features' lowest values in one row and their highest in another. Infinite where not known."""

    def moments(self, multipliers: Array, order: int) -> Moments:
        """The cumulants of the features up to `order`, which is at least 2."""

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        """An outcome for each entry of `rows`, which points to multipliers with a finite Z."""

    def centre(self, multipliers: Array) -> Array:
        """A typical outcome for each row."""


def whole_line(count: int) -> Array:
    """The ranges of so many quantities that have no known bounds."""
    return np.array([[-np.inf], [np.inf]]).repeat(count, axis=1)


def chunks(total: int, size: int) -> Iterator[slice]:
    return (slice(start, start + max(size, 1)) for start in range(0, total, max(size, 1)))


def cumulants_of(weights: Array, features: Array, rows: Array, order: int) -> list[Array]:
    """Cumulants from the first on, for blocks of weighted nodes.

    `weights` has shape (blocks, nodes) and `features` (blocks, count, nodes). `rows` is sorted, and says to
    which distribution each block belongs. The weights of each distribution sum to one.
    """
    firsts = np.flatnonzero(np.r_[True, rows[1:] != rows[:-1]])
    owner, count = np.cumsum(np.r_[False, rows[1:] != rows[:-1]]), features.shape[1]
    mean = np.add.reduceat((features @ weights[:, :, None])[..., 0], firsts)
    centred = features - mean[owner, :, None]
    product, result = weights[:, None], [mean]
    for r in range(2, order + 1):
        product = (product[:, :, None] * centred[:, None]).reshape(len(weights), -1, weights.shape[1])
        result.append(np.add.reduceat(product @ centred.transpose(0, 2, 1), firsts).reshape(-1, *[count] * r))
    if order == 4:
        pairs = np.einsum("rij,rkl->rijkl", result[1], result[1])
        result[3] -= pairs + pairs.transpose(0, 1, 3, 2, 4) + pairs.transpose(0, 1, 3, 4, 2)
    return result


def pick(shares: Array, owners: Array, rows: Array, levels: Array) -> Array:
    """For each of `rows`, the item of that row at which its cumulative share passes the level.

    `owners` is sorted, holds every row, and says to which row each share belongs.
    """
    cumulative = np.cumsum(shares)
    first, last = np.searchsorted(owners, rows), np.searchsorted(owners, rows, side="right") - 1
    before = cumulative[first] - shares[first]
    found = np.searchsorted(cumulative, before + levels * (cumulative[last] - before), side="right")
    return np.clip(found, first, last)


def rises(rays: Array, multipliers: Array) -> bool:
    """Whether the integrand fails to fall at the last usable point of some ray, so that Z diverges.

    `rays` holds columns, with shape (distances, directions, 1 + count).
    """
    log_densities = rays[..., 0] + rays[..., 1:] @ multipliers
    last = len(log_densities) - 1 - np.argmax(log_densities[::-1] > -np.inf, axis=0)
    outer, inner = np.take_along_axis(log_densities, np.array([last, last - 1]), axis=0)
    return bool(np.any((last > 1) & (outer >= inner) & (outer > -np.inf)))


def spectrum(covariance: Array) -> tuple[Array, Array, Array]:
    """The standard deviations, and the eigenvalues and vectors of the correlations. NaN where there are none."""
    spread = np.sqrt(np.einsum("...ii->...i", covariance))
    correlation = covariance / spread[..., None] / spread[..., None, :]
    if covariance.shape[-1] == 1:
        return spread, correlation[..., 0], correlation
    known = np.isfinite(correlation).all(axis=(-2, -1))
    values, vectors = np.linalg.eigh(np.where(known[..., None, None], correlation, 0))
    return spread, np.where(known[..., None], values, np.nan), vectors


def whitener(covariance: Array) -> tuple[Array, Array]:
    """W with W'W the inverse of the covariance, and the covariance's log determinant."""
    spread, values, vectors = spectrum(covariance)
    values = np.where(values > EPSILON, values, np.nan)
    matrix = np.swapaxes(vectors, -1, -2) / np.sqrt(values)[..., None] / spread[..., None, :]
    return matrix, (np.log(values) + 2 * np.log(spread)).sum(axis=-1)

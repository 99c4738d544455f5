"""What the rules for a `SampleSizeFamily` return: an integral, and points by which the caller can judge it.

The rules lay their nodes in frames. A frame is a centre and a shape, usually those of one peak, kept as a `Student`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import normalised, resample

DRAWS = 512
UNDEFINED_KEPT = 16
# Sample sizes within this ratio may share their points.
SHARING_RATIO = 10.0


@dataclass(frozen=True, eq=False)
class Points:
    """Places, as rows, at which the caller can check the integrand behind an estimate."""

    draws: Array
    """From the normalised integrand, in random order."""
    undefined: Array
    """Some at which it was NaN."""
    fringe: tuple[Array, Array] | None = None
    """Some that reach far into its tails, and the share of the mass that each stands for."""


@dataclass(frozen=True)
class Estimate:
    """The integral at one sample size."""

    log_value: float
    error: float
    points: Points
    """For this size, or for one a little larger."""
    energy: tuple[float, float] = (np.nan, np.nan)
    """The mean of -N D under the normalised integrand, and its error."""


def mean_energy(log_masses: Array, energies: Array, error: float | None = None) -> tuple[float, float]:
    """From a rule's nodes, whose masses have this relative `error` in all. Without it the nodes are random."""
    shares = normalised(np.where(log_masses < np.inf, log_masses, -np.inf).ravel())
    shares, energies = shares[shares > 0], energies.ravel()[shares > 0]
    gaps = energies - (mean := float(shares @ energies))
    # The mass that a rule misses may lie a few standard deviations from the mean.
    return mean, float(np.linalg.norm(shares * gaps) if error is None else 5 * error * np.sqrt(shares @ gaps**2))


def representatives(sizes: Array) -> Array:
    """For each of the ascending `sizes`, the index of the one whose points it shares. The first has its own."""
    bands = np.ceil(np.log(sizes / sizes[0]) / np.log(SHARING_RATIO))
    return np.searchsorted(bands, bands, side="right") - 1


def points_from_nodes(log_masses: Array, place: Callable[[Array], Array]) -> Points:
    """From the masses at a rule's nodes, which may be NaN, and the nodes' places by their indices."""
    rng, is_undefined = np.random.default_rng(0), ~(log_masses < np.inf)
    log_masses = np.where(is_undefined, -np.inf, log_masses)
    live = np.flatnonzero(log_masses > log_masses.max() - 40)
    shares, chances = normalised(log_masses[live]), normalised(log_masses[live] / 12)
    far, undefined = resample(chances, DRAWS, rng), np.flatnonzero(is_undefined)
    # Nodes that are neighbours in their order are neighbours in space.
    beside = np.maximum(
        log_masses[np.maximum(undefined - 1, 0)], log_masses[np.minimum(undefined + 1, len(log_masses) - 1)]
    )
    return Points(
        place(live[rng.permutation(resample(shares, DRAWS, rng))]),
        place(undefined[np.argsort(-beside, kind="stable")[:UNDEFINED_KEPT]]),
        (place(live[far]), shares[far] / chances[far] / DRAWS),
    )

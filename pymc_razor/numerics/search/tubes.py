"""A proposal for several peaks of which some are bent, so that no one change of coordinates suits them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture
from pymc_razor.numerics.core.target import Target, effective_count, log_mean_exp, log_sum_exp, normalised, resample
from pymc_razor.numerics.search.probing import LARGEST_EXCESS, uncovered
from pymc_razor.numerics.search.ridges import FLATTENING, Ridge

# Draws from each ridge to which its tube is fitted, and from the whole proposal for its trial.
DRAWS = 2048
# A proposal is of no use unless this share of its draws count.
LEAST_SHARE = 0.1


@dataclass(frozen=True)
class Tubes:
    """A mixture of densities about the peaks, and of one for each ridge in the coordinates that straighten it."""

    peaks: Mixture
    ridges: tuple[Ridge, ...]
    tubes: tuple[Mixture, ...]
    weights: Array
    """That of the peaks comes first."""

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        counts = rng.multinomial(size, self.weights)
        parts = zip(self.ridges, self.tubes, counts[1:], strict=True)
        along = [ridge.straightening.backward(tube.sample(count, rng)) for ridge, tube, count in parts]
        return rng.permutation(np.vstack([self.peaks.sample(counts[0], rng), *along]))

    def value(self, x: Array) -> Array:
        values = [self.peaks.value(x)]
        for ridge, tube in zip(self.ridges, self.tubes, strict=True):
            z = ridge.straightening.forward(x)
            values.append(tube.value(z) - ridge.straightening.log_jacobian(z))
        return log_sum_exp(np.where(np.isnan(values), -np.inf, values) + np.log(self.weights)[:, None], axis=0)


def fit_tubes(peaks: Mixture, log_mass: float, ridges: Sequence[Ridge], rng: np.random.Generator) -> Tubes:
    """The proposal for some ridges, and for `peaks` whose mass by Laplace's method is `log_mass`."""
    straightened = (ridge.straightening.forward(ridge.sample(DRAWS, rng)) for ridge in ridges)
    tubes = tuple(fit_mixture(z, np.full(DRAWS, 1 / DRAWS), rng, most=2).defended() for z in straightened)
    log_masses = np.array([log_mass, *(ridge.log_mass for ridge in ridges)])
    return Tubes(peaks.defended(), tuple(ridges), tubes, normalised(FLATTENING * log_masses))


def covers(
    proposal: Tubes, target: Target, probes: Callable[[], tuple[Array, Array]], rng: np.random.Generator
) -> bool:
    """Whether a trial shows no mass that the proposal leaves out. `probes` gives points and their log densities."""
    x = proposal.sample(DRAWS, rng)
    log_weights = target.value(x) - proposal.value(x)
    weights, log_value = normalised(log_weights), log_mean_exp(log_weights)
    if not effective_count(log_weights) > LEAST_SHARE * DRAWS:
        return False
    # A ridge may go on beyond its last slice, unless it has faded there or sunk into a peak.
    for ends in (ridge.points[[0, -1]] for ridge in proposal.ridges if not ridge.is_whole):
        if (target.value(ends) - log_value - proposal.peaks.value(ends) > np.log(LARGEST_EXCESS)).any():
            return False
    points, log_densities = probes()
    return not uncovered(proposal, x[resample(weights, DRAWS, rng)], points, log_densities - log_value).any()

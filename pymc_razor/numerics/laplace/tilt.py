"""A smooth guess at how the error of Laplace's approximation changes over the posterior of the other parameters.

That error grows with the number of latent values, and moves the posterior of a large model by several of its widths.
The guess is added to the approximation and taken from the weights again, so a poor one costs time and no accuracy.
"""

from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.field import Given

# A smaller variance of the error over the points is left to the weights.
LEAST_VARIANCE = 0.03
# The regression is shrunk by this share of the variance of its features.
RIDGE = 0.01


@dataclass(frozen=True)
class Tilt:
    """A linear function of the given arrays, which levels off far from where it was fitted."""

    centres: Given
    slopes: Given
    limit: float

    def __call__(self, given: Given) -> Array:
        parts = zip(given, self.centres, self.slopes, strict=True)
        rise = sum((array.reshape(len(array), -1) - centre) @ slope for array, centre, slope in parts)
        return self.limit * np.tanh(np.nan_to_num(rise / self.limit))


def is_tilted(log_weights: Array) -> bool:
    """Whether log weights of shape (point, copy) differ between the points by enough, and by more than chance."""
    noise = log_weights.var(axis=1, ddof=1).mean() / log_weights.shape[1]
    return len(log_weights) > 2 and bool(log_weights.mean(axis=1).var(ddof=1) > LEAST_VARIANCE + 2 * noise)


def fit_tilt(given: Given, log_weights: Array) -> Tilt:
    """The tilt that is zero at the first point, by ridge regression in which every given array counts alike."""
    flat = [array.reshape(len(array), -1).astype(float) for array in given]
    deviations = [array - array.mean(axis=0) for array in flat]
    sizes = [(d**2).sum() if np.ptp(a, axis=0).any() else np.inf for a, d in zip(flat, deviations, strict=True)]
    products = sum(d @ d.T / size for d, size in zip(deviations, sizes, strict=True))
    errors = log_weights.mean(axis=1) - log_weights.mean()
    shares = np.linalg.solve(products + RIDGE * np.eye(len(errors)), errors)
    slopes = [shares @ d / size for d, size in zip(deviations, sizes, strict=True)]
    # A slope of s for each width moves the peak by s widths, where the tilt is s squared.
    return Tilt([array[0] for array in flat], slopes, 8 * float(errors.var() + errors.std()))

"""A prior times exp(-n D), for every sample size n."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.stretching import Stretch
from pymc_razor.numerics.core.target import Target


def weighted_sum(targets: Sequence[Target], weights: Sequence[float]) -> Target:
    """Targets of weight zero are left out, since they may be infinite."""
    used = [(target, weight) for target, weight in zip(targets, weights, strict=True) if weight]

    def value(x: Array) -> Array:
        return sum((weight * target.value(x) for target, weight in used), np.zeros(len(x)))

    def gradient(x: Array) -> tuple[Array, Array]:
        values, gradients = np.zeros(len(x)), np.zeros(x.shape)
        for target, weight in used:
            assert target.gradient is not None
            part, slopes = target.gradient(x)
            values, gradients = values + weight * part, gradients + weight * slopes
        return values, gradients

    return replace(targets[0], value=value, gradient=gradient if all(t.gradient for t, _ in used) else None)


def loads_of(counts: Array, n: Array | float) -> Array:
    """How many of n observations fall in each stage, on a last axis. The last stage never ends."""
    return np.clip(np.asarray(n)[..., None] - np.r_[0, np.cumsum(counts[:-1])], 0, np.r_[counts[:-1], np.inf])


def log_integrand(prior: Array, fits: Array, loads: Array) -> Array:
    """The log density for each row of `loads`, on a first axis. `fits` has the stages on its first."""
    log_densities = np.broadcast_to(prior, (len(loads), *prior.shape)).copy()
    for fit, load in zip(fits, loads.T, strict=True):
        log_densities[load > 0] += np.multiply.outer(load[load > 0], fit)
    return log_densities


@dataclass(frozen=True)
class SampleSizeFamily:
    """The log densities prior + sum_s load_s(n) fit_s, one for each sample size n.

    The truth may change in stages. Stage s lasts for `counts[s]` observations, and its load is how many of the
    first n fall in it.
    """

    prior: Target
    fits: Sequence[Target]
    """Minus the divergence per observation, for each stage."""
    counts: Array

    def loads(self, n: Array | float) -> Array:
        return loads_of(self.counts, n)

    def at(self, n: float) -> Target:
        return weighted_sum([self.prior, *self.fits], [1.0, *self.loads(n)])

    def parts(self, x: Array) -> tuple[Array, Array]:
        """The log prior at each point, and a row of fits for each stage."""
        return self.prior.value(x), np.array([fit.value(x) for fit in self.fits])

    def parts_where_possible(self, x: Array) -> tuple[Array, Array]:
        """The same, with fits of zero where the prior rules a point out, since they may be NaN there."""
        prior, fits = self.parts(x)
        return prior, np.where(prior > -np.inf, fits, 0)

    def stretched(self, stretch: Stretch) -> "SampleSizeFamily":
        fits = [stretch.target(fit, jacobian=False) for fit in self.fits]
        return SampleSizeFamily(stretch.target(self.prior), fits, self.counts)

    def restricted(self, axes: Array, point: Array) -> "SampleSizeFamily":
        fits = [fit.restricted(axes, point) for fit in self.fits]
        return SampleSizeFamily(self.prior.restricted(axes, point), fits, self.counts)

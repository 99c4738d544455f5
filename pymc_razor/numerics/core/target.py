"""What the algorithms integrate, and what they return."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic

# Up to this many coordinates, peaks and proposals have dense matrices, whose time grows as the cube of it.
MOST_DENSE = 1000
# Numbers in one batch of points.
LARGEST_BATCH = 2**20


def embedded(x: Array, axes: Array, point: Array) -> Array:
    """Copies of `point` with the values `x` along some axes. The last axis of `x` runs over those."""
    full = np.tile(point, (*x.shape[:-1], 1))
    full[..., axes] = x
    return full


def values_along(value: Callable[[Array], Array], point: Array, axes: Array, places: Array) -> Array:
    """A function's values at copies of `point`, each of which has one of `axes` moved to one of `places`."""
    values = []
    for rows in np.array_split(np.arange(len(places)), 1 + len(places) * len(point) // LARGEST_BATCH):
        x = np.tile(point, (len(rows), 1))
        x[np.arange(len(rows)), axes[rows]] = places[rows]
        values.append(value(x))
    return np.concatenate(values)


@dataclass(frozen=True)
class Target:
    """An unnormalised log density on all of R^dim, evaluated on arrays of shape (points, dim)."""

    dim: int
    value: Callable[[Array], Array]
    gradient: Callable[[Array], tuple[Array, Array]] | None = None
    """A function that returns the values and their gradients, or None if there is no gradient."""
    discrete_axes: tuple[int, ...] = ()
    """Coordinates along which the density jumps, because they stand for discrete variables."""
    lumpy: tuple[int, ...] = ()
    """Smooth coordinates along which the density has several lumps, which only jumps get between."""
    cost: int = 0
    """Roughly the operations on array entries that one point takes, if that is so many that points are worth saving."""

    def restricted(self, axes: Array, point: Array) -> "Target":
        """The density along some coordinates, with the others held at `point`."""
        full_gradient = self.gradient

        def gradient(x: Array) -> tuple[Array, Array]:
            assert full_gradient is not None
            values, gradients = full_gradient(embedded(x, axes, point))
            return values, gradients[:, axes]

        discrete_axes = tuple(np.flatnonzero(np.isin(axes, self.discrete_axes)).tolist())
        is_smooth = full_gradient is not None and not 0 < len(discrete_axes) == len(axes)
        return Target(
            len(axes),
            lambda x: self.value(embedded(x, axes, point)),
            gradient if is_smooth else None,
            discrete_axes,
            cost=self.cost,
        )

    def within(self, low: Array, high: Array) -> "Target":
        """The density in a box, and zero outside it."""
        full_gradient = self.gradient

        def cut(x: Array, values: Array) -> Array:
            return np.where(((x < low) | (x > high)).any(axis=1), -np.inf, values)

        def gradient(x: Array) -> tuple[Array, Array]:
            assert full_gradient is not None
            values, gradients = full_gradient(np.clip(x, low, high))
            return cut(x, values), gradients

        def value(x: Array) -> Array:
            return cut(x, self.value(np.clip(x, low, high)))

        return replace(self, value=value, gradient=full_gradient and gradient)

    def mapped(self, origin: Array, basis: Array) -> "Target":
        """The log density at origin + basis @ z, as a function of z."""
        full_gradient = self.gradient

        def gradient(z: Array) -> tuple[Array, Array]:
            assert full_gradient is not None
            values, gradients = full_gradient(origin + z @ basis.T)
            return values, gradients @ basis

        return Target(basis.shape[1], lambda z: self.value(origin + z @ basis.T), gradient if full_gradient else None)


class Cause(enum.Enum):
    """What is known of why an estimate failed. It decides what is worth trying next."""

    MISSED_MASS = enum.auto()
    """The draws leave out mass that a search has found, so a start nearer to that mass may succeed."""
    BEYOND_BENDS = enum.auto()
    """That mass lies along the bent ridges of several peaks, so a proposal that follows them may succeed."""
    HEAVY_WEIGHTS = enum.auto()
    """The target's tails are heavier than the sampler's, so coordinates that shorten them may succeed."""
    UNDEFINED = enum.auto()
    """The density has no value somewhere that matters, so another way of computing it may succeed."""
    NEW_PEAK = enum.auto()
    """A sampler has come upon a peak that the search missed, so a search that is told of it may succeed."""
    UNRESOLVED = enum.auto()
    """The peaks are too many for the search, which no other route would mend."""
    INFINITE = enum.auto()
    """The integral is infinite, so nothing will succeed."""


@dataclass(frozen=True)
class Integral:
    """An estimate of the logarithm of a target's integral."""

    log_value: float
    error: float
    """One standard error of `log_value`, or inf if none can be vouched for."""
    method: str
    diagnostics: tuple[Diagnostic, ...] = ()
    """The checks that the estimate failed."""
    draws: Array | None = None
    """Draws from the normalised target, with shape (chain, draw, dim)."""
    trace: Mapping[str, tuple[tuple[str, ...], Any]] = field(default_factory=dict)
    """How the estimate came about, for plots: arrays with the names of their axes."""
    terms: Mapping[str, float] = field(default_factory=dict)
    """The named terms that add up to `log_value`, if it comes from a series."""
    cause: Cause | None = None
    peaks: Array | None = None
    """The places of the target's peaks, as rows, the largest first."""
    shares: Array | None = None
    """The share of the integral that lies in each of those peaks."""

    def flagged(self, *diagnostics: Diagnostic, cause: Cause | None = None) -> "Integral":
        """The same estimate with further failed checks."""
        return replace(self, diagnostics=self.diagnostics + diagnostics, cause=cause or self.cause)


def log_sum_exp(values: Array, axis: int | None = None) -> Array:
    """SciPy's function of this name costs more in checks than small arrays do in arithmetic."""
    top = np.max(values, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0.0)
    return np.log(np.exp(values - top).sum(axis=axis)) + np.squeeze(top, axis=axis)


def log_mean_exp(values: Array) -> float:
    return float(log_sum_exp(values) - np.log(values.size))


def normalised(log_weights: Array) -> Array:
    """Weights that sum to one."""
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_count(log_weights: Array) -> float:
    """The number of equal weights that these are worth."""
    weights = normalised(log_weights)
    return float(1 / (weights @ weights))


def resample_as_chain(log_weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Indices in a random order in which copies stay together, so that a chain's diagnostics see them for copies."""
    order = rng.permutation(len(log_weights))
    return order[resample(normalised(log_weights[order]), size, rng)]


def resample(weights: Array, size: int, rng: np.random.Generator) -> Array:
    """Indices by systematic resampling."""
    total = np.cumsum(weights)
    return np.searchsorted(total, (np.arange(size) + rng.random()) / size * total[-1])

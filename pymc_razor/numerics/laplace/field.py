"""The integral over many latent values whose log density is a function of a few linear predictors for each of them.

Laplace's approximation is exact if that function is quadratic. Otherwise annealing from the Gaussian that it fits
(Neal 2001) gives an unbiased estimate of what it leaves out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.assembly import Assembly
from pymc_razor.numerics.laplace.banded import BandFactor
from pymc_razor.numerics.sampling.hamiltonian import Walkers, hamiltonian_move

Given: TypeAlias = Sequence[Array]
"""What the latent values' density is conditional on, as arrays with a leading axis for the points."""

# A difference of a linear function is exact with any step, and with this one it loses no digit to an offset.
LONG_STEP = 2.0**60
# For the curvature of a function that is not quadratic. Its error is smooth, and annealing allows for it.
SHORT_STEP = 1e-3
NEWTON_STEPS = 60
# The log determinant changes to first order with the mode, and its differences are taken, so Newton's method goes on
# until it would gain less than this.
SETTLED = 1e-15
# Rounding can stop it short of that, and it is then content with this.
NEARLY_SETTLED = 1e-6
# A step that promises more than this is tested, and a solve that leaves more has lost its digits.
LARGEST_GAIN = 1e-3
# What the first solve may lose, as a share of the terms that cancel in it, with a wide margin because differences of it
# are taken. Terms up to this many times the result lose little more than the result itself does.
ROUNDING, LARGER = 1e-12, 100.0
# Pairs of opposite draws over which the gradient is averaged.
CENTRING_PAIRS = 6


def take(given: Given, rows: Array | slice) -> list[Array]:
    """The conditions of some of the points."""
    return [array[rows] for array in given]


@dataclass(frozen=True)
class GaussianFit:
    """The Gaussian that matches the latent values' density at its mode, for each point."""

    mode: Array
    top: Array
    """The log density at the mode."""
    factor: BandFactor

    @property
    def log_mass(self) -> Array:
        """Laplace's approximation of the log integral."""
        return self.top + self.mode.shape[1] / 2 * np.log(2 * np.pi) - self.factor.log_det


@dataclass(frozen=True)
class Field:
    """A log density of latent values, with the pieces from which its sparse Hessian is put together."""

    joint: Callable[[Given, Array], tuple[Array, Array]]
    """The log density and its gradient, at values of shape (point, value)."""
    predictors: Callable[[Given, Array], Array]
    """The linear predictors, from shape (point, trial, value) to (point, trial, predictor)."""
    pull: Callable[[Given, Array], Array]
    """The log density's gradient in the predictors, at predictors of shape (point, trial, predictor)."""
    sums: Callable[[Given, int], Array]
    """The slopes of the last few predictors, each of which reads too many values for a band: (point, sum, value)."""
    assembly: Assembly
    is_quadratic: bool
    start: Array
    """The values from which the mode is sought."""
    quadratic: Callable[[Given, int], tuple[Array, Array, Array]] | None = None
    """A quick way to the precision's entries, and to the value and the gradient at zero. The value may be NaN."""

    def _jacobians(self, given: Given, count: int) -> tuple[Array, Array]:
        """The slopes of the predictors for each colour, and the predictors at zero."""
        trials = np.vstack([np.zeros(len(self.start)), LONG_STEP * self.assembly.jacobian_masks])
        found = self.predictors(given, np.broadcast_to(trials, (count, *trials.shape)))
        return (found[:, 1:] - found[:, :1]) / LONG_STEP, found[:, :1]

    def _factor(self, given: Given, jacobians: Array, predictors: Array) -> BandFactor:
        step, masks = LONG_STEP if self.is_quadratic else SHORT_STEP, self.assembly.hessian_masks
        pulls = self.pull(given, predictors + np.vstack([np.zeros(masks.shape[1]), step * masks]))
        hessians, sums = (pulls[:, :1] - pulls[:, 1:]) / step, self.sums(given, len(jacobians))
        if not (count := sums.shape[1]):
            return BandFactor(self.assembly.layout, self.assembly(jacobians, hessians))
        weights = (hessians[..., -count:] * masks[:, -count:]).sum(axis=1)
        return BandFactor(self.assembly.layout, self.assembly(jacobians, hessians), np.sqrt(weights)[..., None] * sums)

    def _solve(self, given: Given, z: Array) -> GaussianFit:
        entries, value, gradient = self.quadratic(given, len(z)) if self.quadratic else (z, np.array(np.nan), z)
        if np.isfinite(value).all():
            factor, z = BandFactor(self.assembly.layout, entries), np.zeros(z.shape)
        else:
            factor, (value, gradient) = self._factor(given, *self._jacobians(given, len(z))), self.joint(given, z)
        # One step reaches the mode but for rounding, which is large if the start was far from it.
        for tries in range(4):
            gain = np.einsum("pi,pi->p", step := factor.whiten(gradient), step) / 2
            z, doubt = z + (step := factor.colour(step)), gain
            if not tries:
                doubt = ROUNDING * np.maximum(factor.diagonal_form(step) + gain - LARGER * np.abs(value + gain), 0)
            if tries == 3 or not (doubt > NEARLY_SETTLED).any():
                break
            value, gradient = self.joint(given, z)
        return GaussianFit(z, np.where(doubt < LARGEST_GAIN, value + gain, np.nan), factor)

    def _climb(self, given: Given, z: Array) -> GaussianFit:
        jacobians, z = self._jacobians(given, len(z))[0], z.copy()
        value, gradient = (np.array(array) for array in self.joint(given, z))
        active, last = np.flatnonzero(np.isfinite(value)), np.full(len(z), np.inf)
        for _ in range(NEWTON_STEPS):
            if not active.size:
                break
            some = take(given, active)
            factor = self._factor(some, jacobians[active], self.predictors(some, z[active, None]))
            if len(active) == len(z):
                whole = factor
            whitened = factor.whiten(gradient[active])
            gain, step = np.einsum("pi,pi->p", whitened, whitened) / 2, factor.colour(whitened)
            going = (gain > SETTLED) & ((gain > NEARLY_SETTLED) | (gain < last[active] / 4))
            if len(active) == len(z) and not going.any():
                return GaussianFit(z, value, whole)
            last[active] = gain
            rows, step = active[going], step[going]
            active = rows
            for _ in range(30):
                if not rows.size:
                    break
                new, slope = self.joint(take(given, rows), z[rows] + step)
                better = (new > value[rows]) | (np.isfinite(new) & (last[rows] < LARGEST_GAIN))
                moved = rows[better]
                z[moved], value[moved], gradient[moved] = z[moved] + step[better], new[better], slope[better]
                rows, step = rows[~better], step[~better] / 4
            active = np.setdiff1d(active, rows)
        top = np.where((last < NEARLY_SETTLED) | (value == -np.inf), value, np.nan)
        return GaussianFit(z, top, self._factor(given, jacobians, self.predictors(given, z[:, None])))

    def fit(self, given: Given, count: int) -> GaussianFit:
        """The Gaussian at each of `count` points. Its `log_mass` is NaN where floating point does not allow one."""
        return (self._solve if self.is_quadratic else self._climb)(given, np.tile(self.start, (count, 1)))

    def centred(self, given: Given, fit: GaussianFit, rng: np.random.Generator) -> GaussianFit:
        """The Gaussian moved to about the mean of the true density, from where annealing has less far to go.

        The gradient averages to zero about the mean, so this is one step of Newton's method on its average.
        """
        steps = (fit.factor.colour(rng.standard_normal(fit.mode.shape)) for _ in range(CENTRING_PAIRS))
        total = sum(self.joint(given, fit.mode + sign * step)[1] for step in steps for sign in (1, -1))
        shift = fit.factor.colour(fit.factor.whiten(np.asarray(total) / (2 * CENTRING_PAIRS)))
        return replace(fit, mode=fit.mode + np.where(np.isfinite(shift), shift, 0))

    def anneal(
        self, given: Given, fit: GaussianFit, stages: int, leaps: int, rng: np.random.Generator
    ) -> tuple[Array, Array, float]:
        """A draw for each point, its log weight, and the share of moves that were accepted.

        The mean of a weight is the true integral over Laplace's. Each stage makes one Hamiltonian move of `leaps`
        steps, in which the Gaussian part of the density is followed exactly.
        """

        def excess(e: Array) -> tuple[Array, Array]:
            value, gradient = self.joint(given, fit.mode + fit.factor.colour(e))
            rise = value - fit.top + np.einsum("pi,pi->p", e, e) / 2
            return np.where(np.isnan(rise), -np.inf, rise), fit.factor.whiten(gradient) + e

        e = rng.standard_normal(fit.mode.shape)
        walkers, log_weights, accepted = Walkers(e, *excess(e)), np.zeros(len(e)), 0.0
        for power in np.arange(1, stages + 1) / stages:
            log_weights += walkers.level / stages
            angle = np.pi / 2 / leaps * rng.uniform(0.7, 1.1, len(e))
            walkers, chance = hamiltonian_move(excess, walkers, power, angle, leaps, rng)
            accepted += chance.mean() / stages
        return fit.mode + fit.factor.colour(walkers.e), log_weights, accepted

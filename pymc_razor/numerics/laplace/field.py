"""The integral over many latent values whose log density is a function of a few linear predictors for each of them.

Laplace's approximation is exact if that function is quadratic. Otherwise `switching` estimates what it leaves out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.assembly import Assembly
from pymc_razor.numerics.laplace.banded import BandFactor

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
# A factorisation is used again while each step divides what is left to gain by this much.
CONVERGENCE = 64.0
# With a gradient above this at the start, zero is tried as a start too.
STEEP = 1e3
# A step that promises more than this is tested, and a solve that leaves more has lost its digits.
LARGEST_GAIN = 1e-3
# What the first solve may lose, as a share of the terms that cancel in it, with a wide margin because differences of it
# are taken. Terms up to this many times the result lose little more than the result itself does.
ROUNDING, LARGER = 1e-12, 100.0


def take(given: Given, rows: Array | slice) -> list[Array]:
    """The conditions of some of the points."""
    return [array[rows] for array in given]


def trial_steps(masks: Array, step: float) -> Array:
    """A row of zeros, and then for each colour a step in the columns that have it."""
    return np.vstack([np.zeros(masks.shape[1]), step * masks])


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


class _Climb(NamedTuple):
    """Latent values as rows, with the log density and its gradient at each. All three change in place."""

    z: Array
    value: Array
    gradient: Array

    def take_better(self, rows: Array, z: Array, value: Array, gradient: Array, is_sure: Array | bool = False) -> Array:
        """Move those rows for which the new values are higher, or are sure to be so but for rounding."""
        better = np.isfinite(value) & (~(value <= self.value[rows]) | is_sure)
        for old, new in zip(self, (z, value, gradient), strict=True):
            old[rows[better]] = new[better]
        return better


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

    @property
    def _curvature_step(self) -> float:
        return LONG_STEP if self.is_quadratic else SHORT_STEP

    @cached_property
    def _trials(self) -> tuple[Array, Array]:
        """The steps by which the slopes and the curvatures are measured."""
        slopes, curvatures = self.assembly.jacobian_masks, self.assembly.hessian_masks
        return trial_steps(slopes, LONG_STEP), trial_steps(curvatures, self._curvature_step)

    def jacobians(self, given: Given, count: int) -> tuple[Array, Array]:
        """The slopes of the predictors for each colour, and the predictors at zero."""
        found = self.predictors(given, self._trials[0][None].repeat(count, axis=0))
        return (found[:, 1:] - found[:, :1]) / LONG_STEP, found[:, :1]

    def pulls_about(self, given: Given, predictors: Array) -> Array:
        """The pull at predictors of shape (point, 1, predictor), and then after a step for each colour."""
        return self.pull(given, predictors + self._trials[1])

    def _factor_at(self, given: Given, jacobians: Array, predictors: Array) -> BandFactor:
        return self.factor(given, jacobians, self.pulls_about(given, predictors))

    def factor(self, given: Given, jacobians: Array, pulls: Array) -> BandFactor:
        """That of the precision which follows from the `jacobians` and from `pulls_about` some predictors."""
        step, masks = self._curvature_step, self.assembly.hessian_masks
        hessians, sums = (pulls[:, :1] - pulls[:, 1:]) / step, self.sums(given, len(jacobians))
        if not (count := sums.shape[1]):
            return BandFactor(self.assembly.layout, self.assembly(jacobians, hessians))
        weights = (hessians[..., -count:] * masks[:, -count:]).sum(axis=1)
        return BandFactor(self.assembly.layout, self.assembly(jacobians, hessians), np.sqrt(weights)[..., None] * sums)

    def _solve(self, given: Given, z: Array) -> GaussianFit:
        if self.quadratic and np.isfinite((form := self.quadratic(given, len(z)))[1]).all():
            factor, (value, gradient), z = BandFactor(self.assembly.layout, form[0]), form[1:], np.zeros(z.shape)
        else:
            factor, (value, gradient) = self._factor_at(given, *self.jacobians(given, len(z))), self.joint(given, z)
        # One step reaches the mode but for rounding, which is large if the start was far from it.
        for tries in range(4):
            gain = np.vecdot(step := factor.whiten(gradient), step) / 2
            z, doubt = z + (step := factor.colour(step)), gain
            if not tries:
                doubt = ROUNDING * np.maximum(factor.diagonal_form(step) + gain - LARGER * np.abs(value + gain), 0)
            if tries == 3 or not (doubt > NEARLY_SETTLED).any():
                break
            value, gradient = self.joint(given, z)
        return GaussianFit(z, np.where(doubt < LARGEST_GAIN, value + gain, np.nan), factor)

    def _step(self, given: Given, climb: _Climb, rows: Array, step: Array, gain: Array) -> Array:
        """Move some points by as much of their steps as leads uphill. Returns which of them moved."""
        waiting = np.arange(len(rows))
        for _ in range(30):
            if not waiting.size:
                break
            some = rows[waiting]
            new, slope = self.joint(take(given, some), z := climb.z[some] + step)
            better = climb.take_better(some, z, new, slope, is_sure=gain[waiting] < LARGEST_GAIN)
            waiting, step = waiting[~better], step[~better] / 4
        return np.bincount(waiting, minlength=len(rows)) == 0

    def _climb(self, given: Given, z: Array) -> GaussianFit:
        """Newton's method, in which a factorisation serves for as long as its steps converge quickly."""
        jacobians = self.jacobians(given, len(z))[0]
        climb = _Climb(z, *(np.array(array) for array in self.joint(given, z)))
        # A start that suits other points may be far up an exponential here, which Newton's method descends slowly.
        if (steep := np.flatnonzero(~(np.abs(climb.gradient).max(axis=1) < STEEP))).size:
            zeros = np.zeros_like(z[steep])
            climb.take_better(steep, zeros, *self.joint(take(given, steep), zeros))
        active, (first, least) = np.flatnonzero(np.isfinite(climb.value)), np.full((2, len(z)), np.inf)
        for _ in range(NEWTON_STEPS):
            if not active.size:
                break
            some = take(given, active)
            factor = self._factor_at(some, jacobians[active], self.predictors(some, z[active, None]))
            gain = np.vecdot(whitened := factor.whiten(climb.gradient[active]), whitened) / 2
            is_open = (gain > SETTLED) & ((gain > NEARLY_SETTLED) | (gain < first[active] / 4))
            first[active], least[active], going = gain, gain, is_open.copy()
            while going.any():
                is_open[going] = self._step(given, climb, active[going], factor.colour(whitened)[going], gain[going])
                gain, last = np.vecdot(whitened := factor.whiten(climb.gradient[active]), whitened) / 2, gain
                going &= is_open & (gain < last / CONVERGENCE)
                is_settled = going & (gain < SETTLED) & (last < NEARLY_SETTLED)
                least[active[is_settled]], is_open, going = 0, is_open & ~is_settled, going & (gain >= SETTLED)
            # A step too small to show in the value still shows in the log determinant.
            if (is_done := ~is_open & (gain < NEARLY_SETTLED)).any():
                z[active[is_done]] += factor.colour(whitened)[is_done]
            active = active[is_open]
        top = np.where((least < NEARLY_SETTLED) | (climb.value == -np.inf), climb.value, np.nan)
        return GaussianFit(z, top, self._factor_at(given, jacobians, self.predictors(given, z[:, None])))

    def fit(self, given: Given, count: int) -> GaussianFit:
        """The Gaussian at each of `count` points. Its `log_mass` is NaN where floating point does not allow one."""
        return (self._solve if self.is_quadratic else self._climb)(given, self.start[None].repeat(count, axis=0))

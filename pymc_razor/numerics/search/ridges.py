"""Ridges that bend or narrow along one axis, which samplers follow too slowly to see all of their mass.

Across such a ridge the density has one smooth peak, so Laplace's method gives the shape and the mass of each slice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import slope
from pymc_razor.numerics.core.straightening import Straightening
from pymc_razor.numerics.core.stretching import Shear
from pymc_razor.numerics.core.target import Target, log_mean_exp, normalised, resample
from pymc_razor.numerics.search.modes import Mode, newton_refine

# Slices are followed until their mass has fallen by this many nats.
DEPTH = 9.0
MOST_SLICES = 150
# From this many coordinates on, slicing is not worth its cost if holding the best axis leaves this share of the misfit.
MANY_DIMENSIONS, SPREAD_OUT = 100, 0.5
# Each slice needs a few Hessians, which cost too much beyond this dimension, or the second without a gradient.
MOST_DIMENSIONS, MOST_WITHOUT_GRADIENT = 200, 16
# A ridge is probed this many standard deviations from its peak...
REACH = 2.5
# ...and is worth slicing if it has moved aside there by this many of its widths, or its width has changed by as much.
SHARP_BEND = 3.0
# A funnel's mouth opens slowly from its peak, so it is probed this far out too, if its slices still hold mass there.
FAR_REACH = 7.5
# Nats within which the normal approximation of a peak accounts for the density at a probe.
ON_A_PEAK = 0.5
# A gradient across the ridge below this, in its widths, is that of an axis on which the others do not depend.
FAINTEST_PULL = 1e-3
# A ridge is sliced across this many axes, which are chosen by this many draws from the slices through its peak.
MOST_AXES, SCREENING_DRAWS = 2, 24
# Splines may miss the top of a slice by this many of its widths. Where they miss by more, a slice is put between.
LARGEST_MISS = 0.3
MOST_HALVINGS = 5
# The log of the factor by which a slice may be wider than the one before it.
LEAP = 2.0
# In widths of a slice: the step over which the change in the gradient measures the curvature.
SHORT_STEP = 0.01
TRIAL_DRAWS, WEIGHING_DRAWS = 128, 32
# The power to which the masses of the slices are raised, for draws that reach well into the tails.
FLATTENING = 0.7


@dataclass(frozen=True)
class Slice:
    """The density's peak among the free axes, with the others held at those of `point`, which is that peak's place."""

    point: Array
    peak: Mode


@dataclass(frozen=True)
class Ridge:
    """Slices across `axis`, in ascending order along it."""

    axis: int
    free: Array
    """The axes within a slice."""
    slices: tuple[Slice, ...]

    @cached_property
    def points(self) -> Array:
        """The top of each slice, as rows."""
        return np.array([cut.point for cut in self.slices])

    @property
    def knots(self) -> Array:
        return self.points[:, self.axis]

    @cached_property
    def _log_masses(self) -> Array:
        gaps = np.diff(self.knots)
        # The shorter gap, because the longer may be the void between two peaks.
        lengths = np.minimum(np.gradient(self.knots), 2 * np.minimum(np.r_[gaps, np.inf], np.r_[np.inf, gaps]))
        return np.array([cut.peak.log_mass for cut in self.slices]) + np.log(lengths)

    @cached_property
    def shares(self) -> Array:
        """The share of the ridge's mass for which each slice stands."""
        return normalised(self._log_masses)

    @property
    def log_mass(self) -> float:
        return float(np.logaddexp.reduce(self._log_masses))

    @property
    def is_whole(self) -> bool:
        """Whether the slices fade at both ends. They do not where the ridge turns back along the axis."""
        masses = [cut.peak.log_mass for cut in self.slices]
        return max(masses[0], masses[-1]) < max(masses) - DEPTH / 2

    @cached_property
    def straightening(self) -> Straightening:
        return Straightening.through(self.axis, self.free, self.knots, [cut.peak.shape for cut in self.slices])

    def aslant(self) -> Shear | None:
        """Coordinates whose `axis` is a sum of all those that rise or fall along the ridge. None if no other does.

        A ridge that turns from one coordinate into the next is followed further by their sum than by any one.
        """
        widths = np.median([np.linalg.norm(cut.peak.shape.factor, axis=1) for cut in self.slices], axis=0)
        chord, reach = self.points[-1] - self.points[0], np.ptp(self.points, axis=0)
        if not np.any(np.abs(chord[self.free]) > SHARP_BEND * widths):
            return None
        weights = chord[self.free] / (reach[self.free] ** 2 + (SHARP_BEND * widths) ** 2)
        basis = np.eye(len(chord))
        basis[self.axis, self.free] = -weights * chord[self.axis]
        return Shear(self.points[np.argmax(self.shares)], basis)

    def passes(self, x: Array) -> Array:
        """Which of the points lie on the ridge, or on the straight lines that continue it."""
        return np.abs(self.straightening.forward(x)[:, self.free]).max(axis=1) < SHARP_BEND

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Points from the slices' normal densities, spread somewhat further along the ridge than its mass is."""
        rows = resample(normalised(FLATTENING * self._log_masses), count, rng) + rng.uniform(-0.5, 0.5, count)
        z = rng.standard_normal((count, len(self.free) + 1))
        z[:, self.axis] = np.interp(rows, np.arange(len(self.slices)), self.knots)
        return self.straightening.backward(z)

    def mass_beyond(self, draws: Array, sign: int, shares: Array) -> Array:
        """The ridge's mass past the points that `shares` of the draws pass, towards the end that `sign` gives."""
        depths, weights = sign * self.knots[::sign], self.shares[::sign]
        beyond = np.cumsum(weights[::-1])[::-1] - weights / 2
        return np.interp(np.quantile(sign * draws[..., self.axis], 1 - shares), depths, beyond, right=0)

    def mass_outside(self, draws: Array, share: float) -> float:
        """The mass of the slices that lie wholly beyond all but a `share` of the draws, at the two ends together."""
        low, high = np.quantile(draws[..., self.axis], [share, 1 - share])
        return float(self.shares[:-1] @ (self.knots[1:] < low) + self.shares[1:] @ (self.knots[:-1] > high))

    def weighed(self, target: Target, rng: np.random.Generator) -> "Ridge":
        """The ridge with each slice's mass lowered to what importance sampling finds, as for one with a flat top."""
        z = rng.standard_normal((len(self.slices), WEIGHING_DRAWS, len(self.free)))
        x = np.repeat(self.points[:, None], WEIGHING_DRAWS, axis=1)
        x[..., self.free] += z @ np.array([cut.peak.shape.factor.T for cut in self.slices])
        heights = target.value(x.reshape(-1, target.dim)).reshape(z.shape[:2]) + (z * z).sum(axis=2) / 2
        pairs = zip(self.slices, map(log_mean_exp, heights), strict=True)
        lowered = [replace(cut.peak, log_density=max(min(h, cut.peak.log_density), -1e300)) for cut, h in pairs]
        return replace(self, slices=tuple(map(Slice, (cut.point for cut in self.slices), lowered)))

    def misfit(self, target: Target, rng: np.random.Generator) -> float:
        """The typical gap between the log density and its normal approximation within the slices."""
        chosen = [self.slices[i] for i in rng.choice(len(self.slices), TRIAL_DRAWS, p=self.shares)]
        x, z = np.array([cut.point for cut in chosen]), rng.standard_normal((TRIAL_DRAWS, len(self.free)))
        x[:, self.free] += [cut.peak.shape.factor @ row for cut, row in zip(chosen, z, strict=True)]
        return _gap(target.value(x) - [cut.peak.log_density for cut in chosen], z)


def _gap(rises: Array, z: Array) -> float:
    return float(np.quantile(np.minimum(np.abs(rises + (z * z).sum(axis=1) / 2), 1e300), 0.9))


def peak_misfit(target: Target, mode: Mode, rng: np.random.Generator) -> float:
    """The typical gap between the log density and its normal approximation about a peak."""
    z = rng.standard_normal((TRIAL_DRAWS, target.dim))
    return _gap(target.value(mode.shape.centre + z @ mode.shape.factor.T) - mode.log_density, z)


def slice_near(target: Target, x: Array, free: Array, factor: Array) -> Slice | None:
    """The slice through `x`, found by a climb from there in steps shaped by `factor`. None if it has no smooth peak."""
    if (peak := newton_refine(target.restricted(free, x), x[free], factor)) is None:
        return None
    point = x.copy()
    point[free] = peak.shape.centre
    return Slice(point, peak)


def walk(target: Target, x: Array, free: Array, factor: Array, stride: Array, *, is_even: bool) -> list[Slice]:
    """The slices at x, x + stride, and so on. Unless the walk `is_even`, its stride follows how they change."""
    found: list[Slice] = []
    failures, most_growth = 0, 1.4
    while len(found) < MOST_SLICES:
        cut, widening = slice_near(target, x, free, factor), 0.0
        if cut and found and not is_even:
            widths = np.linalg.svd(found[-1].peak.shape.inverse @ cut.peak.shape.factor, compute_uv=False)
            widening = np.abs(np.log(widths)).max()
            # The stride has left a bend, and the climb has ended on a broader peak beneath it.
            if np.log(widths).max() > LEAP:
                cut, most_growth = None, 1.0
        if cut is None:
            if is_even or not found or (failures := failures + 1) > MOST_HALVINGS:
                break
            stride = stride / 2
        else:
            if found and not is_even:
                # The width counts too, because mass can stay level while the slices change their shape.
                change = abs(cut.peak.log_mass - found[-1].peak.log_mass) + widening
                stride = (cut.point - found[-1].point) * np.clip(1 / max(change, 1e-3), 0.5, most_growth)
            found.append(cut)
            factor = cut.peak.shape.factor
            if cut.peak.log_mass < max(other.peak.log_mass for other in found) - DEPTH:
                break
        x = found[-1].point + stride
    return found


def _with_slices_between(target: Target, ridge: Ridge, rng: np.random.Generator) -> Ridge:
    """The ridge with further slices where splines through the present ones stray from it."""
    for _ in range(MOST_HALVINGS):
        z = (ridge.points[1:] + ridge.points[:-1]) / 2
        z[:, ridge.free] = 0
        aside = np.zeros(z.shape)
        aside[:, ridge.free] = SHORT_STEP * rng.choice([-1, 1], (len(z), len(ridge.free)))
        gradients = slope(ridge.straightening.target(target), np.eye(target.dim), 1e-4)(np.vstack([z, z + aside]))[1]
        # Were the splines right, the gradient across the ridge would be minus the distance from its middle.
        here, there = np.split(gradients[:, ridge.free], 2)
        misses = np.abs([here, (there - here + aside[:, ridge.free]) / SHORT_STEP]).max(axis=(0, 2))
        matters = np.maximum(ridge.shares[1:], ridge.shares[:-1]) > np.exp(-DEPTH)
        rows = np.flatnonzero((misses > LARGEST_MISS) & matters)
        if not 0 < len(rows) <= MOST_SLICES - len(ridge.slices):
            break
        x = ridge.straightening.backward(z)
        more = filter(None, (slice_near(target, x[i], ridge.free, ridge.slices[i].peak.shape.factor) for i in rows))
        ridge = Ridge(ridge.axis, ridge.free, tuple(sorted([*ridge.slices, *more], key=lambda c: c.point[ridge.axis])))
    return ridge


def ridge_along(target: Target, modes: Sequence[Mode], axis: int, rng: np.random.Generator) -> Ridge | None:
    """The slices about each peak, as far as they do not overlap those of a larger one."""
    free, slices = np.delete(np.arange(target.dim), axis), []
    spans: list[tuple[float, float]] = []
    for shape in (mode.shape for mode in modes):
        if any(low <= shape.centre[axis] <= high for low, high in spans):
            continue
        factor = np.linalg.qr(shape.factor[np.r_[axis, free]].T, mode="r").T[1:, 1:]
        stride = shape.axis_steps[axis] / 2
        down, up = (walk(target, shape.centre, free, factor, way, is_even=False) for way in (-stride, stride))
        new = [cut for cut in down[:0:-1] + up if not any(low <= cut.point[axis] <= high for low, high in spans)]
        slices += new
        spans += [(new[0].point[axis], new[-1].point[axis])] if new else []
    if len(slices) < 4:
        return None
    return _with_slices_between(target, Ridge(axis, free, tuple(sorted(slices, key=lambda cut: cut.point[axis]))), rng)


def _probe(target: Target, modes: Sequence[Mode], reach: float, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """So many widths from the first peak along each axis: the fall, and the pull and curvature across the ridge."""
    shape, dim = modes[0].shape, target.dim
    along = np.tile(shape.factor / np.linalg.norm(shape.factor, axis=1, keepdims=True), (2, 1))
    along[dim:] *= -1

    def across(v: Array) -> Array:
        return v - along * (along * v).sum(axis=1, keepdims=True)

    aside = SHORT_STEP * across(rng.standard_normal(along.shape))
    z = np.vstack([reach * along, reach * along + aside])
    log_densities, gradients = slope(target, shape.factor, 1e-4)(x := shape.centre + z @ shape.factor.T)
    here, there = np.split(gradients, 2)
    curvature = np.linalg.norm(across(here - there), axis=1) / np.linalg.norm(aside, axis=1)
    # Where the density is zero there is no gradient, and a wall is not a bend.
    curvature = np.where(curvature > 0, curvature, 1.0)
    # Nor is a broader peak on which this one stands, unless the probe has dropped to it too soon.
    is_own, heights = np.ones(2 * dim, bool), log_densities[: 2 * dim]
    for other in modes[1:]:
        is_own &= ~(np.abs(other.log_density - other.shape.squared_distance(x[: 2 * dim]) / 2 - heights) < ON_A_PEAK)
    fall = modes[0].log_density - heights
    is_own |= fall > reach**2 / 2 + ON_A_PEAK
    return fall[is_own], np.linalg.norm(across(here), axis=1)[is_own], curvature[is_own]


def _bends(target: Target, modes: Sequence[Mode], rng: np.random.Generator) -> bool:
    """Whether the ridge along some axis moves aside by many of its widths, or they change by a large factor."""
    fall, pull, curvature = _probe(target, modes, REACH, rng)
    # A ridge with heavy tails across it pulls only faintly from afar, and then the fall shows how far it has moved.
    fall = np.where(pull > FAINTEST_PULL, fall, 0)
    shifts = [pull / np.sqrt(np.maximum(curvature, 1)), np.sqrt(np.maximum(2 * fall - REACH**2, 0))]
    return bool(np.any(np.array([*shifts, curvature**0.5, curvature**-0.5]) > SHARP_BEND))


def _has_wide_mouth(target: Target, modes: Sequence[Mode], rng: np.random.Generator) -> bool:
    """Whether the slices far along some axis make up in width for most of what they have lost in height."""
    fall, _, curvature = _probe(target, modes, FAR_REACH, rng)
    growth = -np.log(curvature) / 2
    return bool(np.any((growth > np.log(SHARP_BEND)) & (fall - (target.dim - 1) * growth < DEPTH / 2)))


def _misfits_by_axis(target: Target, mode: Mode, rng: np.random.Generator) -> Array:
    """For each axis, how far from normal the slice through the peak is. Holding the axis that bends it leaves least."""
    factor = mode.shape.factor
    along = (factor / np.linalg.norm(factor, axis=1, keepdims=True))[:, None]
    z = rng.standard_normal((SCREENING_DRAWS, target.dim))
    z = z - along * (along * z).sum(axis=2, keepdims=True)
    rises = target.value(mode.shape.centre + z.reshape(-1, target.dim) @ factor.T) - mode.log_density
    return np.array([_gap(*rows) for rows in zip(rises.reshape(target.dim, -1), z, strict=True)])


def ridges(target: Target, modes: Sequence[Mode], rng: np.random.Generator, *, first_only: bool = False) -> list[Ridge]:
    """The ridge through the peaks, if it bends or narrows sharply, sliced across each of the axes that suit it best.

    Those are the axes that suit the first peak. With `first_only` the others get no slices of their own.
    """
    if not modes or not 1 < target.dim <= (MOST_DIMENSIONS if target.gradient else MOST_WITHOUT_GRADIENT):
        return []
    if not (_bends(target, modes, rng) or _has_wide_mouth(target, modes, rng)):
        return []
    misfits = _misfits_by_axis(target, modes[0], rng)
    if target.dim >= MANY_DIMENSIONS and misfits.min() > SPREAD_OUT * np.median(misfits):
        return []
    axes, sliced = np.argsort(misfits)[:MOST_AXES], modes[:1] if first_only else modes
    return [ridge for axis in axes if (ridge := ridge_along(target, sliced, int(axis), rng))]

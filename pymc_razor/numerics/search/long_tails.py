"""Tails that fall exponentially, but far more slowly than a peak's curvature says, as that of a log scale does.

Fitted proposals have nearly normal tails. They go there too seldom, and no error bar can show what was never seen.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.stretching import Shear, Stretch
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.modes import Mode
from pymc_razor.numerics.search.ridges import slice_near

# In standard deviations of a peak: where fitted proposals seldom go.
_FAR = np.array([4.0, 8.0, 16.0])
# A tail is long if it has about this share of the mass there, as the logarithm of a Gamma(4) variable has.
LONG_SHARE = 0.01
# The points of a profile along a long tail, and the centres and scales of the stretches to choose from, in that unit.
_PROFILE = np.sinh(np.linspace(-7, 7, 71))
_CENTRES, _SCALES = (grid.reshape(-1, 1) for grid in np.meshgrid(np.linspace(-4, 4, 17), 2.0 ** np.arange(4)))
# A tail is ended where it has fallen by this many nats, if the mass beyond is below this share of the whole.
FADED, NEGLIGIBLE_SHARE = 18.0, 1e-5


@dataclass(frozen=True)
class Shortening:
    """Maps that make a peak with long tails nearly normal.

    The shear turns each tail onto its axis, so that the stretch does not bend what is correlated with it.
    """

    shear: Shear
    stretch: Stretch
    ends: Array
    """The lowest and the highest sheared coordinates that hold any mass, in two rows.

    The stretch brings within a few steps scales so small that the density is only rounding error, which can seem to
    have infinite mass. So the samplers must be kept between these ends.
    """


def _on_lines(target: Target, point: Array, steps: Array, distances: Array) -> Array:
    """The log density less that at `point`, with a row for each of `steps` and a column for each multiple of it."""
    x = point + (steps[:, None] * distances[:, None]).reshape(-1, target.dim)
    values = target.value(np.vstack([point, x]))
    return (values[1:] - values[0]).reshape(len(steps), -1)


def _far_shares(target: Target, point: Array, steps: Array) -> Array:
    """Roughly the mass far out along each of `steps` on its longer side, as a share of a normal peak's."""
    rises = _on_lines(target, point, steps, np.r_[_FAR, -_FAR]).reshape(len(steps), 2, -1)
    return (np.exp(np.minimum(rises, 0)) @ _FAR).max(axis=1) * np.log(2) / np.sqrt(2 * np.pi)


def _best_stretch(profile: Array) -> Array:
    """The centre and the scale of the stretch after which a profile diverges least from a normal density."""
    weights = special.softmax(profile + np.log(np.gradient(_PROFILE)))
    z, log_slopes = np.arcsinh((_PROFILE - _CENTRES) / _SCALES), np.log(np.hypot(_PROFILE - _CENTRES, _SCALES))
    best = np.argmin(np.log(z**2 @ weights - (z @ weights) ** 2) / 2 + log_slopes @ weights)
    return np.r_[_CENTRES[best], _SCALES[best]]


def _has_faded(target: Target, mode: Mode, shear: Shear, axis: int, offset: float) -> bool:
    """Whether the whole slice at `offset` from the peak is negligible, which one line through it cannot show."""
    if target.dim == 1:
        return True
    point, free = mode.shape.centre + offset * np.eye(target.dim)[axis], np.delete(np.arange(target.dim), axis)
    factor = np.linalg.qr(np.linalg.solve(shear.basis, mode.shape.factor)[np.r_[axis, free]].T, mode="r").T
    cut = slice_near(shear.target(target), point, free, factor[1:, 1:])
    return cut is not None and cut.peak.log_mass + np.log(abs(offset) / FADED / NEGLIGIBLE_SHARE) < mode.log_mass


def long_tails(target: Target, mode: Mode) -> Shortening | None:
    """The maps that shorten a peak's long tails, or None if it has none."""
    centre = mode.shape.centre
    shares = _far_shares(target, centre, mode.shape.axis_steps)
    order = np.argsort(-shares)
    if not (count := int((shares > LONG_SHARE).sum())):
        return None
    # Each step leaves the earlier axes alone, so a tail that shows on several axes is stretched once.
    steps = np.linalg.qr(mode.shape.factor[order].T, mode="r")[:count, np.argsort(order)]
    is_long = _far_shares(target, centre, steps) > LONG_SHARE
    axes, steps = order[:count][is_long], steps[is_long]
    units, basis = steps[np.arange(len(axes)), axes], np.eye(target.dim)
    basis[:, axes] = steps.T / units
    shear, ends, found = Shear(centre, basis), np.outer([-np.inf, np.inf], np.ones(target.dim)), []
    for axis, unit, step in zip(axes, np.abs(units), steps * np.sign(units)[:, None], strict=True):
        profile = _on_lines(target, centre, step[None], _PROFILE)[0]
        high = np.flatnonzero(profile > -FADED)
        side = int(_PROFILE[high[-1]] > -_PROFILE[high[0]])
        if 0 <= (end := (high[0] - 1, high[-1] + 1)[side]) < len(_PROFILE):
            if not _has_faded(target, mode, shear, axis, unit * _PROFILE[end]):
                continue
            ends[side, axis] = centre[axis] + unit * _PROFILE[end]
        found.append((axis, *(unit * _best_stretch(profile))))
    axes, offsets, scales = np.array(found).reshape(-1, 3).T
    stretch = Stretch(axes.astype(int), centre[axes.astype(int)] + offsets, scales)
    return Shortening(shear, stretch, ends) if found else None

"""The integral of a density whose maximum is a curve (Balasubramanian 1997, section 3.2).

The curve is followed in short steps. At each the density is expanded across it, and those
cross-sections are summed along it.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.integrate
import scipy.linalg

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import quadratic_at
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.laplace.saddle import correction
from pymc_razor.numerics.search.modes import Mode, newton_refine

MOST_STEPS = 400
# The curve may turn by this angle, and its cross-section change by this many nats, in one step.
LARGEST_TURN = 0.12
LARGEST_CHANGE = 0.5
# The curve ends where its cross-section has fallen by this many nats.
DEPTH = 12.0


@dataclass(frozen=True)
class Section:
    """The peak of the density in one plane across the curve."""

    point: Array
    tangent: Array
    across: Array
    """Columns that span one standard deviation across the curve."""
    log_mass: float
    """Laplace's approximation, for each unit of length along the curve."""
    correction: float


def _principal_axes(target: Target, point: Array, step: float) -> tuple[Array, Array]:
    """The sizes of the principal curvatures at a point, the softest first, and their directions as columns."""
    values, vectors = np.linalg.eigh(quadratic_at(target, point, np.eye(target.dim), step, step).curvature)
    order = np.argsort(np.abs(values))
    return np.abs(values[order]), vectors[:, order]


def _section(target: Target, point: Array, tangent: Array, across: Array) -> Section | None:
    """The peak in the plane through `point` that is normal to `tangent`."""
    basis = scipy.linalg.null_space(tangent[None])
    plane = target.mapped(point, basis)
    mode: Mode | None = newton_refine(plane, np.zeros(plane.dim), basis.T @ across)
    if mode is None:
        return None
    peak, across = point + basis @ mode.shape.centre, basis @ mode.shape.factor
    softest = _principal_axes(target, peak, 1e-3 * np.linalg.norm(across, axis=0).min())[1][:, 0]
    return Section(peak, softest * np.sign(softest @ tangent), across, mode.log_mass, correction(plane, mode))


def _follow(target: Target, first: Section, sign: int) -> tuple[list[Section], bool] | None:
    """The sections in one direction, and whether they come round to the first."""
    sections = [replace(first, tangent=sign * first.tangent)]
    step = float(np.linalg.norm(first.across, axis=0).max())
    for _ in range(MOST_STEPS):
        last = sections[-1]
        gap = first.point - last.point
        if len(sections) > 8 and np.linalg.norm(gap) < 1.5 * step and gap @ last.tangent > 0.9 * np.linalg.norm(gap):
            return [*sections, sections[0]], True
        new = _section(target, last.point + step * last.tangent, last.tangent, last.across)
        if (
            new is None
            or new.tangent @ last.tangent < np.cos(LARGEST_TURN)
            or abs(new.log_mass - last.log_mass) > LARGEST_CHANGE
        ):
            step /= 2
            continue
        sections.append(new)
        step *= 1.3
        if new.log_mass < max(section.log_mass for section in sections) - DEPTH:
            return sections, False
    return None


def along_ridge(target: Target, point: Array, scale: Array) -> tuple[Array, float, float, float] | None:
    """The integral along the ridge through `point`, or None if there is no single smooth one.

    Returns a point on it, the log of its cross-section there, the log of its effective length, and
    the mean correction to its cross-sections.
    """
    if target.dim < 2:
        return None
    scaled = target.mapped(point, np.diag(scale))
    values, vectors = _principal_axes(scaled, np.zeros(target.dim), 1e-6)
    if not values[1] > 0:
        return None
    first = _section(scaled, np.zeros(target.dim), vectors[:, 0], vectors[:, 1:] / np.sqrt(values[1:]))
    ahead = _follow(scaled, first, 1) if first else None
    if first is None or ahead is None:
        return None
    behind = ([], True) if ahead[1] else _follow(scaled, first, -1)
    if behind is None:
        return None
    sections = behind[0][:0:-1] + ahead[0]
    arc = np.r_[0, np.cumsum(np.linalg.norm(np.diff([s.point for s in sections], axis=0), axis=1))]
    masses = np.exp([s.log_mass - first.log_mass for s in sections])
    length = scipy.integrate.simpson(masses, x=arc)
    mean_correction = scipy.integrate.simpson(masses * [s.correction for s in sections], x=arc) / length
    return point + scale * first.point, first.log_mass + np.log(scale).sum(), np.log(length), float(mean_correction)

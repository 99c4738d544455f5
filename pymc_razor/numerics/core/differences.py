"""First and second derivatives of a log density, by central differences where there is nothing better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Target


def slope(target: Target, factor: Array, step: float) -> Callable[[Array], tuple[Array, Array]]:
    """Values and derivatives along the columns of `factor`, by differences if there is no gradient."""
    offsets = np.vstack([np.zeros(target.dim), step * factor.T, -step * factor.T]) if not target.gradient else 0

    def derivatives(x: Array) -> tuple[Array, Array]:
        if target.gradient is not None:
            values, gradients = target.gradient(x)
            return values, gradients @ factor
        values = target.value((x[:, None] + offsets).reshape(-1, target.dim)).reshape(len(x), -1)
        differences = (values[:, 1 : target.dim + 1] - values[:, target.dim + 1 :]) / (2 * step)
        return values[:, 0], np.where(np.isfinite(differences), differences, 0.0)

    return derivatives


def rounding_at(target: Target, point: Array, factor: Array) -> float:
    """The noise in the values near a point, from third differences so close together that no smooth change shows."""
    values = target.value(point + 1e-5 * np.arange(16)[:, None] * factor.mean(axis=1))
    noise = np.fmax(np.median(np.abs(np.diff(values, 3))), np.spacing(np.abs(values[0]))) / 3
    return float(np.nan_to_num(noise, posinf=0.0))


@dataclass(frozen=True)
class Quadratic:
    """A log density to second order about a point, in the coordinates z of point + factor @ z."""

    value: float
    gradient: Array
    curvature: Array
    """Minus the Hessian, so that it is positive definite at a peak."""
    falls: Array
    """For each axis, how far the value falls over one step, summed over both sides. A large fall means that the
    step has crossed the peak or a wall, and that the curvature means nothing."""


def quadratic_at(target: Target, point: Array, factor: Array, step: float, slope_step: float) -> Quadratic:
    """The expansion about `point`, from one batch of gradients that are `step` to either side along each axis.

    `slope_step` is the step by which the gradients themselves are found, if the target has none.
    """
    dim = target.dim
    values, gradients = slope(target, factor, slope_step)(
        point + step * np.vstack([np.zeros(dim), factor.T, -factor.T])
    )
    curvature = (gradients[dim + 1 :] - gradients[1 : dim + 1]) / (2 * step)
    falls = 2 * values[0] - values[1 : dim + 1] - values[dim + 1 :]
    return Quadratic(float(values[0]), gradients[0], (curvature + curvature.T) / 2, falls)

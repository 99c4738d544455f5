"""What is particular to time series: an autoregression's exact information, and where a series is stationary."""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.information.terms import Term, log
from pymc_razor.model.reading.model_graph import ModelGraph


class _Steps(NamedTuple):
    """What a number of steps do to the second moments of a state that starts from a given distribution."""

    number: int
    power: Tensor
    """The matrix that takes the state over all of them."""
    noise: Tensor
    """The covariance that they add."""
    total: Tensor
    """The sum of the second moments before each."""

    def then(self, other: "_Steps") -> "_Steps":
        power = self.power
        return _Steps(
            self.number + other.number,
            power @ other.power,
            self.noise + power @ other.noise @ power.mT,
            self.total + other.number * self.noise + power @ other.total @ power.mT,
        )

    def repeated(self, times: int) -> "_Steps":
        if times == 1:
            return self
        half = self.repeated(times // 2)
        return half.then(half).then(self) if times % 2 else half.then(half)


def autoregression_terms(model_graph: ModelGraph, rv: Tensor, length: int) -> list[Term] | None:
    """The information in the steps of an `AR` that follow its first values, or None unless those are normal.

    It is a regression on the state (1, the last value, the one before, ...), whose moments are summed by doubling.
    """
    op, start = rv.owner.op, rv.owner.inputs[2]
    order, is_joint = op.ar_order, is_kind(start.owner.op, "MvNormalRV")
    if not (is_joint or is_kind(start.owner.op, "NormalRV")):
        return None
    given = [*rv.owner.inputs[:2], *start.owner.op.dist_params(start.owner)]
    rho, sigma, mean, spread = (part.astype("float64") for part in model_graph.bind(given))
    axes = np.eye(order + 1)
    # The first values come oldest first.
    lags, slopes = axes[:0:-1], (rho + np.zeros(order + op.constant_term)) @ axes[1 - op.constant_term :]
    first = axes[0] + (mean + np.zeros(order)) @ lags
    cov = spread if is_joint else pt.atleast_1d(spread)[..., None] ** 2 * np.eye(order)
    step = _Steps(
        1,
        np.diag(np.arange(order) > 0, -1) + np.diag(axes[0]) + axes[1, :, None] * slopes[..., None, :],
        sigma[..., None, None] ** 2 * np.diag(axes[1]),
        first[..., None] * first[..., None, :] + lags.T @ cov @ lags,
    )
    moments = step.repeated(length - order).total
    return [
        Term(sigma[..., None] ** -2, slopes, slopes, 1, None, lambda dx: (moments * dx[..., None, :]).sum(axis=-1)),
        Term(2.0 * (length - order), log(sigma)),
    ]


def lag_weights(model_graph: ModelGraph, rv: Tensor) -> Tensor | None:
    """The coefficients by which a series, or its variance, follows its past. None for other kinds of variable."""
    if is_kind(rv.owner.op, "AutoRegressiveRV"):
        return model_graph.bind([rv.owner.inputs[0][..., int(rv.owner.op.constant_term) :]])[0]
    if is_kind(rv.owner.op, "GARCH11RV"):
        return model_graph.bind([(rv.owner.inputs[1] + rv.owner.inputs[2])[..., None]])[0]
    return None


def is_explosive(weights: Array) -> Array:
    """For each entry of the first axis, whether a series with these `lag_weights` grows without limit."""
    finite = np.nan_to_num(weights)
    companion = np.eye(finite.shape[-1], k=-1) + np.zeros((*finite.shape, 1))
    companion[..., 0, :] = finite
    return np.abs(np.linalg.eigvals(companion)).reshape(len(finite), -1).max(axis=1) > 1 + 1e-6

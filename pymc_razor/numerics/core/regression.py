"""A smooth function through noisy values: a network with one hidden layer, fitted by damped Gauss-Newton steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, special

from pymc_razor.array_types import Array

STEPS = 30
# The precision of the normal prior on each coefficient, and the degrees of freedom of the t density of the noise.
PENALTY, NOISE_DOF = 0.2, 4.0
LEAST_NOISE = 2e-3


@dataclass(frozen=True)
class Network:
    """A linear function of some features, plus softplus units that read the first few of them."""

    inner: Array
    """Of shape (feature read, unit)."""
    outer: Array
    """The coefficients of the units, and then of all the features."""

    @staticmethod
    def random(read: int, features: int, units: int, rng: np.random.Generator) -> "Network":
        return Network(rng.standard_normal((read, units)) * 1.5 / np.sqrt(read), np.zeros(units + features))

    def __call__(self, x: Any, softplus: Any = lambda z: np.logaddexp(0, z)) -> Any:
        read, units = self.inner.shape
        return softplus(x[..., :read] @ self.inner) @ self.outer[:units] + x @ self.outer[units:]

    def _jacobian(self, x: Array) -> Array:
        read, units = self.inner.shape
        z = x[:, :read] @ self.inner
        inner = x[:, :read, None] * (special.expit(z) * self.outer[:units])[:, None]
        return np.hstack([inner.reshape(len(x), -1), np.logaddexp(0, z), x])

    def _with(self, coefficients: Array) -> "Network":
        return Network(coefficients[: self.inner.size].reshape(self.inner.shape), coefficients[self.inner.size :])

    def fitted(self, x: Array, y: Array) -> "Network":
        """The network after some steps towards these values. Wild ones count for little."""
        network, damping = self, 1e-2
        for _ in range(STEPS):
            residuals, now = y - network(x), np.r_[network.inner.ravel(), network.outer]
            noise = max(1.4 * np.median(np.abs(residuals)), LEAST_NOISE)
            weights = (NOISE_DOF + 1) / (NOISE_DOF * noise**2 + residuals**2)
            scaled = network._jacobian(x) * np.sqrt(weights)[:, None]
            curvature, slope = scaled.T @ scaled, scaled.T @ (np.sqrt(weights) * residuals) - PENALTY * now
            loss, size = weights @ residuals**2 + PENALTY * now @ now, np.trace(curvature) / len(now)
            for _ in range(12):
                factor = linalg.cho_factor(curvature + (PENALTY + damping * size) * np.eye(len(now)))
                trial = network._with(moved := now + linalg.cho_solve(factor, slope))
                if weights @ (y - trial(x)) ** 2 + PENALTY * moved @ moved < loss:
                    network, damping = trial, max(damping / 5, 1e-11)
                    break
                damping *= 6
        return network

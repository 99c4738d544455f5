"""The two families that have closed forms: the exponential and the normal."""

import math

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.measure import EPSILON, Moments


def _where_finite(cumulants: list[Array], converges: Array, error: Array) -> Moments:
    for cumulant in cumulants:
        cumulant[~converges] = np.nan
    cumulants[0][~converges] = np.inf
    return Moments(cumulants, error)


class ExponentialMeasure:
    """The feature x on a flat base over (0, inf)."""

    count, starts = 1, 64
    ranges = np.array([[0], [np.inf]])

    def moments(self, multipliers: Array, order: int) -> Moments:
        scale = -1 / multipliers[:, 0]
        cumulants = [(math.factorial(r - 1) * scale**r).reshape(-1, *[1] * r) for r in range(1, order + 1)]
        return _where_finite([np.log(scale), *cumulants], multipliers[:, 0] < 0, np.full(len(scale), EPSILON))

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        return rng.exponential(-1 / multipliers[rows, 0])

    def centre(self, multipliers: Array) -> Array:
        return -1 / multipliers[:, 0]


class NormalMeasure:
    """The features x and x^2 on a flat base over the line."""

    count, starts = 2, 512
    ranges = np.array([[-np.inf, 0], [np.inf, np.inf]])

    def moments(self, multipliers: Array, order: int) -> Moments:
        mu, variance = self.centre(multipliers), -0.5 / multipliers[:, 1]
        cumulants = [(mu**2 / variance + np.log(2 * np.pi * variance)) / 2]
        for r in range(1, order + 1):
            # ln Z = a^2 v / 2 + ln(v) / 2 + constant with v = -1 / 2b, and dv/db = 2 v^2. These are its
            # derivatives, j times in b and r - j times in a.
            by_squares = np.zeros((len(mu), r + 1))
            for j in range(max(r - 2, 0), r + 1):
                factor = 2**j * math.factorial(j) * variance**j
                by_squares[:, j] = factor * [(mu**2 / variance + 1 / max(j, 1)) / 2, mu, variance][r - j]
            cumulants.append(by_squares[:, np.indices([2] * r).sum(axis=0)])
        return _where_finite(cumulants, multipliers[:, 1] < 0, EPSILON * (1 + mu**2 / variance))

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        return rng.normal(self.centre(multipliers)[rows], np.sqrt(-0.5 / multipliers[rows, 1]))

    def centre(self, multipliers: Array) -> Array:
        return -0.5 * multipliers[:, 0] / multipliers[:, 1]

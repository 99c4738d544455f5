"""Importance sampling for the volume of a binary regression without bounds.

Each row informs only while its predictor is near zero, so the density has a thin spike along each
line on which d - 1 predictors stay there. By the Cauchy-Binet formula, det(X' diag(q) X) is the sum
over sets S of d rows of det(X_S)^2 prod q_i. So the integrand splits into a part for each S, in which
the predictors of those rows are the natural coordinates. A draw picks a set, and then its predictors.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Target

# The last row is chosen by how near it lies to the others' line. The mass falls as its rank^(-d / 2),
# and the odds follow that up to this power.
STEEPEST = 2.5
ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Predictors:
    """design @ x + offset, with no row repeated."""

    design: Array
    offset: Array


def _draw(predictors: Predictors, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points, and what to add to the log density at each to get its weight."""
    basis, triangle = np.linalg.qr(predictors.design)
    count, dim = basis.shape
    first = np.argpartition(rng.random((size, count)), dim - 1, axis=1)[:, : dim - 1]
    nearness = np.abs(np.linalg.qr(basis[first].mT, mode="complete")[0][:, :, -1] @ basis.T)
    # Rows that the chosen ones already span would add nothing.
    nearness[nearness < 1e-12] = np.inf
    np.put_along_axis(nearness, first, np.inf, axis=1)
    odds = (np.arange(count - dim + 1) + dim) ** -min(dim / 2, STEEPEST)
    rank = rng.choice(len(odds), size, p=odds / odds.sum())
    rows = np.column_stack([first, np.argsort(nearness, axis=1)[np.arange(size), rank]])
    spans = np.linalg.cond(basis[rows]) < 1e11
    square = np.where(spans[:, None, None], basis[rows], np.eye(dim))
    # The predictors have the density 1 / (2 pi cosh(eta / 2)), which is that of a logit under Jeffreys' prior.
    eta = 2 * np.log(np.tan(np.pi / 2 * rng.random((size, dim))))
    z = np.linalg.solve(square, (eta - predictors.offset[rows])[..., None])[..., 0]
    densities = 1 / (2 * np.pi * np.cosh(np.clip(z @ basis.T + predictors.offset, -1000, 1000) / 2))
    log_sum = np.linalg.slogdet((basis.T * densities[:, None]) @ basis)[1]
    log_sets = special.gammaln(count + 1) - special.gammaln(dim) - special.gammaln(count - dim + 2) - np.log(dim)
    log_factor = np.linalg.slogdet(square)[1] - log_sum + log_sets - np.log(odds[rank] / odds.sum())
    log_factor -= np.linalg.slogdet(triangle)[1]
    return np.linalg.solve(triangle, z.T).T, np.where(spans & np.isfinite(log_factor), log_factor, -np.inf)


def weighted_draws(target: Target, predictors: Predictors, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points and log weights whose mean weight is the integral of any target, and varies little for this kind."""
    pieces = min(size, 1 + size * predictors.design.size // ENTRIES_AT_ONCE)
    parts = [_draw(predictors, len(rows), rng) for rows in np.array_split(np.arange(size), pieces)]
    x, log_factors = (np.concatenate(column) for column in zip(*parts, strict=True))
    return x, target.value(x) + log_factors

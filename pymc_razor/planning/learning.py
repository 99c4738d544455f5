"""The learning coefficient: what each factor of e in the sample size costs a model, beyond its misfit.

Minus the slope of ln R + N min D against ln N is N times the mean of D - min D under the razor's own integrand.
"""

from collections.abc import Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.planning.curve import ROUNDING, Curve, Value

STARTS = 16


def _best_fit(curve: Curve, largest: float) -> tuple[float, float]:
    """Minus the least divergence that the prior allows, and how much the last climb still gained."""
    family, compiled = curve.problem.family, curve.problem.compiled
    if not curve.problem.dim:
        return float(family.fits[0].value(np.empty((1, 0)))[0]), 0.0
    scale = compiled.search_density.scale.copy()
    scale[list(curve.problem.coordinates.discrete_axes)] = 0
    x = np.vstack([curve.typical, compiled.search_density.sample(16 * STARTS, np.random.default_rng(0))])
    tops = []
    # The prior keeps the climbs inside its support, and counts for less in each round.
    for n, count in zip(max(largest, 1) * np.array([1, 1e2, 1e4, 1e6]), (STARTS, 4, 2, 2), strict=True):
        target = Budget().metered(family.at(n))
        x = x[np.argsort(-target.value(x))[:count]]
        x = batched_bfgs(target, x, scale, 60, gain=1e-7 * n / largest)[0] if scale.any() else x
        tops.append(np.nanmax(family.fits[0].value(x), initial=-np.inf))
    return max(tops), abs(tops[-1] - tops[-2])


def learning_coefficients(curve: Curve, sizes: Array, values: Sequence[Value]) -> tuple[Array, Array]:
    """At the ascending `sizes`, with their errors. They are NaN for a truth that changes."""
    if len(curve.problem.lengths) > 1:
        return np.full(len(sizes), np.nan), np.full(len(sizes), np.nan)
    (best, gain), (means, errors) = _best_fit(curve, sizes[-1]), np.array([value.energy for value in values]).T
    return np.maximum(sizes * best - means, 0), errors + sizes * (gain + ROUNDING * (1 + abs(best)))

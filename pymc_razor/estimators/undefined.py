"""Judging the points at which a density came out as NaN."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.compat import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.graph.view import View

# A density this many nats below that of the posterior's draws holds no mass that matters.
NEGLIGIBLE = 10.0
# In standard deviations of the posterior; half as many of the prior.
REACH = 12.0
BISECTIONS = 50


def _edges(view: View, inside: Array, points: Array) -> tuple[Array, Array]:
    """The last defined and the first undefined points on the way from `inside` to each undefined one."""
    near, far = np.tile(inside, (len(points), 1)), points
    for _ in range(BISECTIONS):
        middle = (near + far) / 2
        defined = (view.joint.value(middle) < np.inf)[:, None]
        near, far = np.where(defined, middle, near), np.where(defined, far, middle)
    return near, far


def judge_undefined(view: View, nan_points: Sequence[Array], draws: Array | None) -> list[Diagnostic]:
    """Samplers count NaN as zero. That is right only where it is floating point that failed, far away.

    NaN matters if it borders on the posterior, or if it is not an overflow and borders on a place
    that the prior makes likely.
    """
    if not nan_points or draws is None:
        return []
    points = np.array(nan_points)
    sample = draws.reshape(-1, draws.shape[-1])[:: max(1, draws[..., 0].size // 256)]
    heights = view.joint.value(sample)
    edges, beyond = _edges(view, sample[np.nanargmax(heights)], points)
    by_posterior = view.joint.value(edges) > np.median(heights) - NEGLIGIBLE
    by_prior = view.prior.value(edges) > np.median(view.prior.value(sample)) - NEGLIGIBLE
    # Further out, a density that seems high is the same rounding error that made the NaN.
    by_posterior &= np.all(np.abs(beyond - sample.mean(axis=0)) < REACH * sample.std(axis=0), axis=1)
    by_prior &= np.all(np.abs(beyond - view.wide.centre) < REACH / 2 * view.wide.scale, axis=1)
    overflows = np.array([view.joint.overflows(point) for point in points])
    harmful = (view.prior.value(points) != -np.inf) & (by_posterior | (by_prior & ~overflows))
    if not harmful.any():
        return []
    values = view.coordinates.natural(points[harmful][:1])
    where = view.coordinates.reading.explain_impossible(
        {view.coordinates.reading.free[n].symbol: v[0] for n, v in values.items()}
    )
    at = ", ".join(f"{name} = {np.array2string(v[0], precision=3, threshold=6)}" for name, v in values.items())
    return [failed("nan_density", harmful.sum(), 0, f"At {at}: {where}.")]

"""Judging the places where a density could not be computed."""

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
# Squares and reciprocals of numbers beyond this and its inverse leave double precision.
EXTREME = 1e100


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
    by_posterior &= np.all(np.abs(beyond - sample.mean(axis=0)) <= REACH * sample.std(axis=0), axis=1)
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


def judge_range(view: View, draws: Array | None) -> list[Diagnostic]:
    """A posterior that runs into the limits of floating point ends there, as if its density were zero."""
    if draws is None:
        return []
    coordinates, x = view.coordinates, draws.reshape(-1, draws.shape[-1])
    x = x[:: max(1, len(x) // 4096)]
    axes = np.tile([axis for axis in range(coordinates.dim) if axis not in coordinates.rough], 2).astype(int)
    if not axes.size:
        return []
    sides = np.repeat([-1, 1], len(axes) // 2)
    outermost = x[np.argsort(x, axis=0)[np.where(sides > 0, -1 - len(x) // 500, len(x) // 500), axes]]
    step = np.eye(coordinates.dim)[axes] * (0.5 * sides * x.std(axis=0)[axes])[:, None]
    near, far = (coordinates.natural(outermost + k * step) for k in (1, 2))
    for i in np.flatnonzero(~np.isfinite(view.joint.value(outermost + step))):
        name = coordinates.owner(axes[i])
        size = np.abs(near[name][i])
        if np.array_equal(near[name][i], far[name][i]) or np.any(
            (size > EXTREME) | ((size > 0) & (size < 1 / EXTREME))
        ):
            return [failed("float_range", 1, 0, f"This happens to {name!r}.")]
    return []

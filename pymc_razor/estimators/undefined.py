"""Judging the points at which a density came out as NaN."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.compat import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.graph.density import Density

# A density this many nats below that of the posterior's draws holds no mass that matters.
NEGLIGIBLE = 10.0
BISECTIONS = 50


def _edge_heights(density: Density, inside: Array, points: Array) -> Array:
    """The last defined values on the way from `inside` to each undefined point."""
    near, far = np.tile(inside, (len(points), 1)), points
    for _ in range(BISECTIONS):
        middle = (near + far) / 2
        defined = (density.joint.value(middle) < np.inf)[:, None]
        near, far = np.where(defined, middle, near), np.where(defined, far, middle)
    return density.joint.value(near)


def judge_undefined(density: Density, nan_points: Sequence[Array], draws: Array | None) -> list[Diagnostic]:
    """Samplers count NaN as zero. That is right only for an overflow far from the posterior."""
    if not nan_points:
        return []
    points = np.array(nan_points)
    allowed = density.prior.value(points) != -np.inf
    harmful = allowed & ~np.array([density.joint.overflows(point) for point in points])
    if draws is not None and allowed.any():
        sample = draws.reshape(-1, draws.shape[-1])[:: max(1, draws[..., 0].size // 256)]
        heights = density.joint.value(sample)
        edges = _edge_heights(density, sample[np.argmax(heights)], points)
        harmful |= allowed & (edges > np.median(heights) - NEGLIGIBLE)
    if not harmful.any():
        return []
    values = density.coordinates.natural(points[harmful][:1])
    where = density.reading.explain_impossible({density.reading.free[n].symbol: v[0] for n, v in values.items()})
    at = ", ".join(f"{name} = {np.array2string(v[0], precision=3, threshold=6)}" for name, v in values.items())
    return [failed("nan_density", harmful.sum(), 0, f"At {at}: {where}.")]

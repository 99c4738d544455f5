"""Judging the places where a density could not be computed."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.model.audits.density import rounded_otherwise
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.numerics.core.bisection import bisect
from pymc_razor.numerics.core.target import Integral

# A density this many nats below that of the posterior's draws holds no mass that matters.
NEGLIGIBLE = 10.0
# In standard deviations of the posterior; half as many of the prior.
REACH = 12.0
BISECTIONS = 50
PUSHED = 256
MOST_WALLS = 32


def _edges(
    compiled: CompiledPosterior, inside: Array, points: Array, is_defined: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """The last defined and the first undefined points on the way from `inside` to each undefined one."""
    return bisect(lambda x: is_defined(compiled.joint.value(x))[:, None], inside, points, BISECTIONS)


def _explained(compiled: CompiledPosterior, point: Array) -> str:
    model_graph = compiled.coordinates.model_graph
    values = {name: v[0] for name, v in compiled.coordinates.natural(point[None]).items()} if point.size else {}
    where = model_graph.explain_impossible({model_graph.free[name].symbol: value for name, value in values.items()})
    at = ", ".join(f"{name} = {np.array2string(v, precision=3, threshold=6)}" for name, v in values.items())
    return f"At {at}: {where}." if at else f"{where}."


def judge_undefined(compiled: CompiledPosterior, nan_points: Sequence[Array], draws: Array | None) -> list[Diagnostic]:
    """Samplers count NaN as zero. That is right only where it is floating point that failed, far away.

    NaN matters if it borders on the posterior, or if it is not an overflow and borders on a place
    that the prior makes likely.
    """
    if not nan_points or draws is None:
        return []
    points, sample = np.array(nan_points), draws.reshape(-1, draws.shape[-1])[:: max(1, draws[..., 0].size // 256)]
    few = sample[:: len(sample) // 32 + 1]
    inside = few[np.nanargmax(log_densities := compiled.joint.value(few))]
    overflows, broad = np.array([compiled.joint.overflows(point) for point in points]), compiled.search_density
    # Further out than REACH, a density that seems high is the same rounding error that made the NaN.
    ways = 1 / np.nanmax(np.abs(points - inside) / (1.5 * REACH * sample.std(axis=0)), axis=1, keepdims=True, initial=1)
    matters = ~overflows | ~(compiled.joint.value(inside + ways * (points - inside)) < np.inf)
    if not (matters := matters & (compiled.prior.value(points) != -np.inf)).any():
        return []
    points, overflows = points[matters], overflows[matters]
    edges, beyond = _edges(compiled, inside, points, lambda values: values < np.inf)
    by_posterior = compiled.joint.value(edges) > np.median(log_densities) - NEGLIGIBLE
    by_posterior &= np.all(np.abs(beyond - sample.mean(axis=0)) <= REACH * sample.std(axis=0), axis=1)
    by_prior = compiled.prior.value(edges) > np.median(compiled.prior.value(sample)) - NEGLIGIBLE
    by_prior &= np.all(np.abs(beyond - broad.centre) < REACH / 2 * broad.scale, axis=1)
    harmful = by_posterior | (by_prior & ~overflows)
    if not harmful.any():
        return []
    return [failed("nan_density", harmful.sum(), 0, _explained(compiled, points[harmful][0]))]


def _walls(compiled: CompiledPosterior, x: Array) -> Array:
    """Points just outside the draws `x` at which the density is not finite, and next to which it is high."""
    rng, coordinates = np.random.default_rng(0), compiled.coordinates
    # Each draw is pushed along the chord from another, and the outermost along their own axes.
    some = x[np.linspace(0, len(x) - 1, PUSHED // 4 if compiled.target.cost else PUSHED).astype(int)]
    ranks = np.argsort(x, axis=0)[[len(x) // 500, -1 - len(x) // 500]].ravel()
    steps = np.vstack([some - rng.permutation(some), -np.diag(x.std(axis=0)), np.diag(x.std(axis=0))]) / 2
    steps[:, list(coordinates.discrete_axes)] = 0
    near = np.vstack([some, x[ranks]])
    blocked = np.flatnonzero(~np.isfinite(compiled.joint.value(near + steps)))[-MOST_WALLS:]
    if not blocked.size:
        return near[:0]
    edges = _edges(compiled, near[blocked], (near + steps)[blocked], np.isfinite)[0]
    leans = compiled.joint.value(edges) > compiled.joint.value(near[blocked]) - NEGLIGIBLE
    return (edges + steps[blocked] / 8)[leans]


def _is_rounding(compiled: CompiledPosterior, x: Array) -> Array:
    """Whether the density at each point, where it is not finite, is lost to overflow or to rounding."""
    overflows = np.isnan(compiled.joint.value(x)) & [compiled.joint.overflows(point) for point in x]
    return overflows | np.isfinite([*rounded_otherwise(compiled.coordinates, compiled.written, x)]).any(axis=0)


def judge_range(compiled: CompiledPosterior, draws: Array | None) -> list[Diagnostic]:
    """A posterior that runs into the limits of floating point ends there, as if its density were zero."""
    if draws is None or len(compiled.coordinates.discrete_axes) == compiled.coordinates.dim:
        return []
    x = draws.reshape(-1, draws.shape[-1])
    walls = _walls(compiled, x[:: max(1, len(x) // 4096)])
    walls = walls[~np.isfinite(compiled.joint.value(walls))][:: max(1, len(walls) // 4)] if len(walls) else walls
    if not len(walls) or not (false := _is_rounding(compiled, walls)).any():
        return []
    return [failed("float_range", 1, 0, _explained(compiled, walls[false][0]))]


def judge_nothing(compiled: CompiledPosterior, x: Array) -> Integral:
    """The integral of a density that may have mass, but had none wherever it was tried, as at the points `x`."""
    name = "float_range" if _is_rounding(compiled, x[:2]).any() else "no_mass"
    return Integral(-np.inf, np.inf, "", (failed(name, 1, 0, _explained(compiled, x[0])),))

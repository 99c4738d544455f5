"""Draws from the prior, and the wide density that they suggest."""

from collections.abc import Mapping

import numpy as np

from pymc_razor.compat import Array, is_kind
from pymc_razor.graph.batched.program import Program
from pymc_razor.graph.batched.rule import Unbatchable
from pymc_razor.graph.coordinates import Coordinates, steps_of
from pymc_razor.graph.reading import Free, Reading
from pymc_razor.graph.surgery import substitute
from pymc_razor.numerics.proposals import Wide
from pymc_razor.numerics.target import Target

PRIOR_DRAWS = 512
_DISTANCES = np.geomspace(1e-12, 1e12, 49)


def draw(reading: Reading, variable: Free, known: Mapping[str, Array], size: int, rng: np.random.Generator) -> Array | None:
    """A draw of `variable` for each row of the `known` values, or None if it has no sampler."""
    others = [free for free in reading.free.values() if free is not variable]
    values = {free.rv: free.symbol for free in others} | {seen.rv: seen.data for seen in reading.observed}
    arrays = [known.get(v.name, np.broadcast_to(v.initial, (size, *v.initial.shape))) for v in others]
    try:
        graphs = substitute([variable.rv], values)
        (draws,) = Program({v.symbol: v.initial for v in others}, graphs, rng)(*arrays, size=size)
    except (Unbatchable, NotImplementedError, ValueError, TypeError, IndexError):
        # Any user's `random` may be behind this. The draws only suggest where to start.
        return None
    return draws if draws.shape[1:] == variable.initial.shape else None


def prior_draws(reading: Reading, size: int, rng: np.random.Generator) -> dict[str, Array]:
    """Rough draws on the natural scale. A variable without a sampler stays at its initial value."""
    values: dict[str, Array] = {}
    for variable in reading.in_order:
        draws = draw(reading, variable, values, size, rng)
        if draws is None:
            draws = np.broadcast_to(variable.initial, (size, *variable.initial.shape))
        for step in steps_of(variable.transform):
            if is_kind(step, "Ordered"):
                draws = np.sort(draws, axis=-1)[..., :: 1 if step.ascending else -1]
        values[variable.name] = draws
    return values


def widths(prior: Target, point: Array, axes: Array) -> Array:
    """How far along each axis the density takes to fall by a factor of e, on its slower side."""
    result = np.ones(len(axes))
    height = prior.value(point[None])[0]
    for i, axis in enumerate(axes):
        x = np.tile(point, (2 * len(_DISTANCES), 1))
        x[:, axis] += np.r_[_DISTANCES, -_DISTANCES]
        high = (prior.value(x) > height - 1).reshape(2, -1).any(axis=0)
        if high.any() and not high[-1]:
            result[i] = 3 * _DISTANCES[high].max()
    return result


def wide_density(coordinates: Coordinates, prior: Target, rng: np.random.Generator) -> Wide:
    """Covers each coordinate's marginal prior. Nothing rests on the draws being exact."""
    x = coordinates.unconstrained(prior_draws(coordinates.reading, PRIOR_DRAWS, rng), rng)
    centre, scale = coordinates.initial.copy(), np.zeros(coordinates.dim)
    for axis, column in enumerate(x.T):
        finite = column[np.isfinite(column)]
        if len(finite) >= 10:
            low, centre[axis], high = np.quantile(finite, [0.1, 0.5, 0.9])
            scale[axis] = (high - low) / 2.5
    unknown = np.flatnonzero(scale == 0)
    if unknown.size:
        scale[unknown] = widths(prior, coordinates.initial, unknown)
    return Wide(centre, scale)

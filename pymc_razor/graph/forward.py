"""Draws from the prior, and the wide density that they suggest."""

from collections.abc import Collection, Mapping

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
WIDEST_RECENTRED = 30.0
_DISTANCES = np.geomspace(1e-12, 1e12, 49)


class Sampler:
    """Draws of some free variables on the natural scale, each given its parents.

    A variable that cannot be drawn from stays at its initial value, and `is_complete` turns false.
    """

    def __init__(self, reading: Reading, names: Collection[str]) -> None:
        self.reading, self.variables = reading, [v for v in reading.in_order if v.name in names]
        self.is_complete = True
        self._rng = np.random.default_rng(0)
        self._programs: dict[str, Program] = {}

    def _draw(self, variable: Free, known: Mapping[str, Array], size: int) -> Array | None:
        others = [free for free in self.reading.free.values() if free is not variable]
        arrays = [known.get(v.name, np.broadcast_to(v.initial, (size, *v.initial.shape))) for v in others]
        try:
            if variable.name not in self._programs:
                values = {v.rv: v.symbol for v in others} | {seen.rv: seen.data for seen in self.reading.observed}
                graphs = substitute([variable.rv], values)
                examples = {v.symbol: v.initial for v in others}
                self._programs[variable.name] = Program(examples, graphs, self._rng)
            (draws,) = self._programs[variable.name](*arrays, size=size)
        except (Unbatchable, NotImplementedError, ValueError, TypeError, IndexError):
            # Any user's `random` may be behind this.
            return None
        return draws if draws.shape[1:] == variable.initial.shape else None

    def __call__(
        self, size: int, rng: np.random.Generator, known: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        # The programs hold one generator, so it takes its state from the caller's.
        self._rng.bit_generator.state = np.random.default_rng(rng.integers(2**63)).bit_generator.state
        values = dict(known or {})
        for variable in self.variables:
            draws = self._draw(variable, values, size)
            if draws is None:
                draws, self.is_complete = (
                    np.broadcast_to(variable.initial, (size, *variable.initial.shape)),
                    False,
                )
            for step in steps_of(variable.transform):
                if is_kind(step, "Ordered"):
                    draws = np.sort(draws, axis=-1)[..., :: 1 if step.ascending else -1]
            values[variable.name] = draws
        return values


def prior_draws(reading: Reading, size: int, rng: np.random.Generator) -> dict[str, Array]:
    """Rough draws of all free variables."""
    return Sampler(reading, reading.free)(size, rng)


def widths(prior: Target, point: Array, axes: Array) -> Array:
    """How far along each axis the density takes to fall by a factor of e, on its slower side."""
    result = np.ones(len(axes))
    height = prior.value(point[None])[0]
    for i, axis in enumerate(axes):
        x = np.tile(point, (2 * len(_DISTANCES), 1))
        x[:, axis] += np.r_[_DISTANCES, -_DISTANCES]
        high = np.logical_and.accumulate((prior.value(x) > height - 1).reshape(2, -1), axis=1).any(axis=0)
        if high[0] and not high[-1]:
            result[i] = 2 * _DISTANCES[high].max()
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
    for name, axes in coordinates.axes.items():
        if any(getattr(step, "name", "") == "recentred" for step in steps_of(coordinates.transforms[name])):
            # These are in units of their posterior spread, of which a vague prior can span 1e100.
            centre[axes] = np.where(np.abs(centre[axes]) < WIDEST_RECENTRED, centre[axes], 0)
            scale[axes] = np.minimum(scale[axes], WIDEST_RECENTRED)
    unknown = np.flatnonzero(scale == 0)
    if unknown.size:
        scale[unknown] = widths(prior, coordinates.initial, unknown)
    return Wide(centre, scale)

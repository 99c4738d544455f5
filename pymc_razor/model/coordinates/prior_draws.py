"""Draws from the prior, and the broad density that is fitted to them to start a search from."""

from collections.abc import Collection, Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import LKJ_CHOLESKY_RV, MIXTURE_RV, is_kind
from pymc_razor.compiler.instructions import Unbatchable
from pymc_razor.compiler.interpreter import UNDEFINED
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import substitute
from pymc_razor.model.coordinates.coordinates import Coordinates, steps_of
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.search.scans import widths

# Enough for the deciles that give each coordinate its centre and scale.
PRIOR_DRAWS = 512
# The most posterior standard deviations that the search density spans in a recentred coordinate.
WIDEST_RECENTRED = 30.0


def _drawn(variable: Free) -> Tensor:
    """The graph that draws a variable. PyMC 6 draws an LKJ factor in a loop, which cannot be batched."""
    if not is_kind(variable.rv.owner.op, LKJ_CHOLESKY_RV):
        return variable.rv
    (eta, spreads), n = variable.rv.owner.inputs[2:4], int(np.sqrt(2 * variable.initial.size))
    # The rows of Bartlett's factor of a Wishart, scaled to length one, are those of an LKJ correlation's.
    diagonal = pt.sqrt(pm.ChiSquared.dist(2 * eta + n - 1 - np.arange(n)))
    rows = pm.Normal.dist(shape=(n, n)) * np.tri(n, k=-1) + diagonal * np.eye(n)
    return (rows * (spreads / pt.sqrt((rows**2).sum(axis=1)))[:, None])[np.tril_indices(n)]


class PriorSampler:
    """Draws of some free variables on the natural scale, each given its parents.

    A variable that cannot be drawn from stays at its initial value, and `is_complete` turns false. With `even`,
    a mixture draws from all its components alike, however small their weights.
    """

    def __init__(self, model_graph: ModelGraph, names: Collection[str], *, even: bool = False) -> None:
        self.model_graph, self.variables = model_graph, [v for v in model_graph.in_order if v.name in names]
        self.is_complete, self._even = True, even
        self._rng = np.random.default_rng(0)
        self._programs: dict[str, Program] = {}

    def _draw(self, variable: Free, known: Mapping[str, Array], size: int) -> Array | None:
        others = [free for free in self.model_graph.free.values() if free is not variable]
        arrays = [known.get(v.name, np.broadcast_to(v.initial, (size, *v.initial.shape))) for v in others]
        try:
            if variable.name not in self._programs:
                values = {v.rv: v.symbol for v in others} | {seen.rv: seen.data for seen in self.model_graph.observed}
                if self._even and is_kind(variable.rv.owner.op, MIXTURE_RV):
                    weights = variable.rv.owner.inputs[1]
                    shape = evaluate(self.model_graph.bind([weights]), self.model_graph.examples)[0].shape
                    values[weights] = np.full(shape, 1 / shape[-1], weights.dtype)
                graphs = substitute([_drawn(variable)], values)
                examples = {v.symbol: v.initial for v in others}
                self._programs[variable.name] = Program(examples, graphs, self._rng)
            (draws,) = self._programs[variable.name](*arrays, size=size)
        except (Unbatchable, NotImplementedError, TypeError, *UNDEFINED):
            # Any user's `random` may be behind this.
            return None
        return draws if draws.shape[1:] == variable.initial.shape else None

    def __call__(
        self, size: int, rng: np.random.Generator, known: Mapping[str, Array] | None = None
    ) -> dict[str, Array]:
        # The programs hold one generator, so it takes its state from the caller's.
        self._rng.bit_generator.state = np.random.default_rng(rng.integers(2**63)).bit_generator.state
        values = {name: np.broadcast_to(value, (size, *value.shape)) for name, value in self.model_graph.fixed.items()}
        values |= known or {}
        for variable in (v for v in self.variables if v.name not in self.model_graph.fixed):
            draws = self._draw(variable, values, size)
            if draws is None:
                draws, self.is_complete = np.broadcast_to(variable.initial, (size, *variable.initial.shape)), False
            for step in steps_of(variable.transform):
                if is_kind(step, "Ordered"):
                    draws = np.sort(draws, axis=-1)[..., :: 1 if step.ascending else -1]
            values[variable.name] = draws
        return values


def prior_draws(model_graph: ModelGraph, size: int, rng: np.random.Generator) -> dict[str, Array]:
    """Draws of all free variables. They are not exact if the prior has constraints or cannot be drawn from."""
    return PriorSampler(model_graph, model_graph.free)(size, rng)


def fit_search_density(coordinates: Coordinates, prior: Target, x: Array) -> SearchDensity:
    """A density that covers each coordinate's marginal prior. The prior's draws `x` need not be exact."""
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
    return SearchDensity(centre, scale)

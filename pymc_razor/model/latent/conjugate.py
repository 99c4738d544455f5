"""Dirichlet probabilities that are seen only through counts, whose integral is a ratio of gamma functions."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from scipy import special

from pymc_razor.array_types import Array, Tensor, side_by_side
from pymc_razor.compat import is_kind
from pymc_razor.compiler.surgery import substitute, total, unarranged
from pymc_razor.model.latent.degrees import without_checks
from pymc_razor.model.latent.part import Candidates, LatentPart, Reduction, Sampler
from pymc_razor.model.reading.model_graph import Free
from pymc_razor.numerics.laplace.field import Given

# The log of the smallest share that is drawn. PyMC's coordinates would lose the others' digits to a smaller one.
LEAST_LOG = -600.0
# Operations on array entries that one category takes.
CATEGORY_COST = 60


def counted_by(candidates: Candidates, variable: Free) -> list[Tensor]:
    """The terms of the counts that a Dirichlet variable governs, or none if it has any other part in the density."""
    model_graph = candidates.model_graph
    if not (is_kind(variable.rv.owner.op, "DirichletRV") and is_kind(variable.transform, "SimplexTransform")):
        return []
    terms = [
        model_graph.terms[seen.name]
        for seen in model_graph.observed
        if is_kind(op := seen.rv.owner.op, "MultinomialRV", "CategoricalRV")
        and unarranged(op.dist_params(seen.rv.owner)[-1]) is variable.rv
    ]
    others = set(candidates.terms_with([variable.name])) ^ set(terms)
    return terms if others == {term for owner, term in candidates.terms if owner == variable.name} else []


def _summaries(candidates: Candidates, variable: Free) -> list[Tensor]:
    """The prior's shapes, the counts, and the constant of a likelihood that is linear in the log probabilities."""
    node, shape = variable.rv.owner, variable.initial.shape
    (shapes,) = candidates.model_graph.bind([pt.broadcast_to(node.op.dist_params(node)[0].astype("float64"), shape)])
    likelihood = total(counted_by(candidates, variable))
    counts = pt.round(variable.symbol * pt.grad(without_checks([likelihood])[0], variable.symbol))
    even = pt.constant(np.full(shape, 1 / shape[-1], variable.symbol.dtype))
    counts, value = substitute([counts, likelihood], {variable.symbol: even})
    return [shapes, counts.astype("float64"), value + np.log(shape[-1]) * counts.sum()]


def _log_rise(shapes: Array, counts: Array) -> Array:
    """The log of Gamma(shapes + counts) over Gamma(shapes), which keeps its digits for huge shapes."""
    return np.where(counts > 0, special.gammaln(counts) - special.betaln(shapes, counts), 0.0)


def _each(array: Array) -> Array:
    return array.reshape(len(array), -1).sum(axis=1)


class DirichletIntegral(Reduction):
    """The exact integral over simplexes that are `counted_by` something."""

    description = "exactly, as they are Dirichlet given the rest"
    has_gradient = True

    def __init__(self, candidates: Candidates, names: Sequence[str]) -> None:
        summaries = [graph for name in names for graph in _summaries(candidates, candidates.model_graph.free[name])]
        self.part = LatentPart(candidates, names, summaries)
        self.cost, self._first = CATEGORY_COST * self.part.size, len(self.part.given) - len(summaries)

    def _by_variable(self, given: Given) -> list[Given]:
        return [given[i : i + 3] for i in range(self._first, len(given), 3)]

    def log_mass(self, given: Given, count: int) -> Array:
        result = np.zeros(count)
        for shapes, counts, constant in self._by_variable(given):
            found = _each(_log_rise(shapes, counts)) - _each(_log_rise(shapes.sum(axis=-1), counts.sum(axis=-1)))
            result += np.where(_each(shapes < 0), -np.inf, constant + found)
        return result

    def gradient(self, given: Given, count: int) -> list[Array]:
        def slope(shapes: Array, counts: Array) -> Array:
            return np.where(counts > 0, special.psi(shapes + counts) - special.psi(shapes), 0.0)

        result = [np.zeros(array.shape) for array in given[: self._first]]
        for shapes, counts, _ in self._by_variable(given):
            whole = slope(shapes.sum(axis=-1), counts.sum(axis=-1))[..., None]
            result += [slope(shapes, counts) - whole, np.zeros(counts.shape), np.ones(count)]
        return result

    def _draw(self, shapes: Sequence[Array], rng: np.random.Generator) -> tuple[Array, list[Array]]:
        """PyMC's coordinates of a draw for each point, and the log probabilities of each variable."""
        logs = [np.log(rng.gamma(a + 1)) - rng.standard_exponential(a.shape) / a for a in shapes]
        logs = [np.maximum(special.log_softmax(each, axis=-1), LEAST_LOG) for each in logs]
        centred = [(each - each.mean(axis=-1, keepdims=True))[..., :-1] for each in logs]
        return side_by_side(centred, logs[0].shape[:1]), logs

    def sampler(self, given: Given, count: int) -> Sampler:
        shapes = [prior + counts for prior, counts, _ in self._by_variable(given)]
        return lambda rng: (self._draw(shapes, rng)[0], np.zeros(count))

    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        variables = self._by_variable(given)
        shapes = [prior + counts for prior, counts, _ in variables]
        (z, logs), result = self._draw([a / 2 + 1 for a in shapes], rng), self.log_mass(given, count)
        for a, each in zip(shapes, logs, strict=True):
            rows = (a * each - special.gammaln(a)).sum(axis=-1) + special.gammaln(a.sum(axis=-1)) + np.log(a.shape[-1])
            result += _each(rows)
        return z, result

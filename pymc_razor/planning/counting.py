"""The audits of a count of distributions, which takes a family to be thick and to hold each distribution once."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import total
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.prior_draws import PriorSampler
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.exponential_family.measure import spectrum
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.planning.likelihood import OutcomeLikelihood
from pymc_razor.priors.maxent.sampling import sample_graphs

# Members of the family whose cells are looked at, and points in each cell.
CELLS, POINTS = 12, 64
# Members for which a twin is sought, the starts for each, and the outcomes at which densities are compared.
MEMBERS, STARTS, OUTCOMES = 6, 16, 1024
MOST_PARAMETERS = 12
# Twins' log densities differ by less than the first, and their parameters by more than the second, in J's units.
SAME, APART = 1e-6, 1e-2


def ravel_swapped(record: JeffreysRecord, values: Mapping[str, Array]) -> Array:
    """Batches of the swapped variables as rows, in the order of the information's rows."""
    parts = [values[name][..., :-1] if s.simplex else values[name] for name, s in record.supports.items()]
    return np.hstack([part.reshape(len(part), -1) for part in parts])


def unravel_swapped(record: JeffreysRecord, points: Array) -> dict[str, Array]:
    """The inverse of `ravel_swapped`."""
    values, start = {}, 0
    for name, support in record.supports.items():
        own, start = points[:, start : start + support.size].reshape(-1, *support.free_shape), start + support.size
        values[name] = np.concatenate([own, 1 - own.sum(axis=-1, keepdims=True)], -1) if support.simplex else own
    return values


class Members:
    """Draws of a model's Jeffreys prior, with the information for each observation there."""

    def __init__(
        self, model_graph: ModelGraph, record: JeffreysRecord, metric: Callable[[Mapping[str, Any]], Array]
    ) -> None:
        self.model_graph, self.record, self.rng = model_graph, record, np.random.default_rng(0)
        self.values = PriorSampler(model_graph, model_graph.free)(MEMBERS * STARTS, self.rng)
        names = [name for name in model_graph.free if name not in record.latent]
        self.metrics = np.array([metric({name: self.values[name][i] for name in names}) for i in range(CELLS)])

    def inside(self, radius: float) -> float:
        """The share of a typical cell that lies within the family. `radius` is in the units of J."""
        model_graph, dim = self.model_graph, self.record.dim
        usable = np.flatnonzero(np.isfinite(self.metrics).all(axis=(1, 2)))
        scales, lengths, vectors = spectrum(self.metrics[usable])
        ball = np.random.default_rng(0).standard_normal((POINTS, dim + 2))
        ball = radius * ball[:, :dim] / np.linalg.norm(ball, axis=1, keepdims=True)
        offsets = np.einsum("cij,cj,pj->cpi", vectors, lengths**-0.5, ball) / scales[:, None]
        points = (ravel_swapped(self.record, self.values)[usable, None] + offsets).reshape(-1, dim)
        values = {name: draws[usable].repeat(POINTS, axis=0) for name, draws in self.values.items()}
        values |= unravel_swapped(self.record, points)
        terms = [model_graph.terms[name].sum() for name in (*self.record.supports, *self.record.constraints)]
        (log_prior,) = Program(model_graph.examples, [total(terms)])(*(values[name] for name in model_graph.free))
        return float(np.mean(log_prior > -np.inf)) if len(points) else 1.0

    def twins(self) -> tuple[Array, Array] | None:
        """Two values of the swapped variables that give one distribution, if a search finds any."""
        model_graph, names = self.model_graph, list(self.record.supports)
        # Below a latent layer, equal densities given the latent values would say nothing.
        has_layer = any(set(model_graph.parents(name)) & set(names) for name in model_graph.free if name not in names)
        if self.record.latent or has_layer or self.record.dim > MOST_PARAMETERS:
            return None
        try:
            likelihoods = [
                OutcomeLikelihood(model_graph, list(model_graph.free), seen, ()) for seen in model_graph.observed
            ]
        except UnsupportedModelError:
            return None
        outcomes = []
        for likelihood in likelihoods:
            rows = int(np.prod(likelihood.rows))
            count = int(np.clip(OUTCOMES // rows, 4, 2**22 // likelihood.seen.data.size + 4))
            try:
                (draws,) = sample_graphs([likelihood.seen.rv], count, self.rng)
            except NotImplementedError:
                return None
            outcomes.append(draws[:, *map(slice, likelihood.rows)].reshape(count, rows, *likelihood.core))
        coordinates = Coordinates(model_graph, names)

        def densities(x: Array) -> Array:
            values = {name: draws[:1].repeat(len(x), axis=0) for name, draws in self.values.items()}
            values |= coordinates.natural(x)
            points = np.hstack([values[name].reshape(len(x), -1) for name in model_graph.free])
            parts = [one.values(points, nodes) for one, nodes in zip(likelihoods, outcomes, strict=True)]
            return np.hstack([np.arcsinh(part.clip(-1e300)).reshape(len(x), -1) for part in parts])

        def likeness(own: Array, x: Array) -> Array:
            return -np.mean((densities(x) - own) ** 2, axis=1) / SAME

        x = coordinates.unconstrained(self.values, self.rng)
        x = np.where(np.isfinite(x), x, coordinates.initial)
        prior = Program(coordinates.examples, [total(coordinates.express([model_graph.terms[name] for name in names]))])
        for i, starts in enumerate(np.split(x[::-1], MEMBERS)):
            target = Target(x.shape[1], functools.partial(likeness, densities(x[i, None])))
            ends, log_densities, _ = batched_bfgs(target, starts, x.std(axis=0), iterations=50)
            found, member = (
                ravel_swapped(self.record, coordinates.natural(ends)),
                ravel_swapped(self.record, self.values)[i],
            )
            distances = np.einsum("pi,ij,pj->p", found - member, self.metrics[i], found - member)
            is_twin = (log_densities > -SAME) & (distances > APART**2) & (prior(*coordinates.split(ends))[0] > -np.inf)
            if is_twin.any():
                return member, found[is_twin][0]
        return None

"""The part of a log density that some latent variables are in, set apart so that they can be integrated out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.native.assembler import LANES
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import substitute, total
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.recentring import spike_opening
from pymc_razor.model.latent.running_totals import walks_in
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.numerics.laplace.field import Given, take

# Values of the other parameters at which the structure is looked for.
PROBES = 16
# Points are taken together up to this much work, which keeps their arrays in the CPU's cache.
CHUNK_COST = 2**21


class Unsuitable(Exception):
    """A rule does not fit a model. The message says why, as a clause."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """A log density, and those of its variables that may be integrated out."""

    model_graph: ModelGraph
    names: tuple[str, ...]
    """All the variables of the density."""
    terms: Sequence[tuple[str, Tensor]]
    """Its terms, each with the name of the variable whose prior it is, or "" if it belongs to the likelihood."""
    variables: Sequence[Free]
    """The candidates, the largest first."""
    effects: Sequence[str]
    """The names of those that are random effects: vectors whose distribution or scale has free parameters."""
    fewest_groups: int
    """The fewest values that are worth a rule which is not exact."""

    @cached_property
    def _children(self) -> dict[str, set[str]]:
        read = {owner: set(ancestors([term])) for owner, term in self.terms if owner}
        return {v.name: {owner for owner in read if v.symbol in read[owner]} - {v.name} for v in self.variables}

    def is_closed(self, names: Sequence[str]) -> bool:
        """Whether no other variable's prior depends on these, so that the others keep the prior that they have."""
        return all(self._children[name] <= set(names) for name in names)

    def terms_with(self, names: Sequence[str]) -> list[Tensor]:
        """The terms that depend on any of these variables."""
        symbols = {self.model_graph.free[name].symbol for name in names}
        return [term for _, term in self.terms if not symbols.isdisjoint(ancestors([term]))]

    def size(self, names: Sequence[str]) -> int:
        return sum(self.model_graph.free[name].initial.size for name in names)

    def left_by(self, names: Sequence[str]) -> int:
        """The number of continuous parameters that remain if these variables are integrated out."""
        return self.size([n for n in self.names if n not in names and not self.model_graph.free[n].is_discrete])


class LatentPart:
    """The terms that some latent variables are in, as functions of their values and of what is *given*.

    What is given is every array that the terms compute from the other parameters alone. It is worked out once for
    each point, however often the latent values change.

    Attributes
    ----------
    coordinates
        The layout of the latent values as one vector. Discrete ones stand for themselves.
    terms
        The terms as they were, on the variables' natural scale.
    graphs
        The terms and the Jacobians, as graphs of `values` and `given`.
    given
        For the symbol of each given array, its graph in the other parameters. Those of `also` come last.
    probes
        The given arrays at a few points near the initial one.
    """

    def __init__(self, candidates: Candidates, names: Sequence[str], also: Sequence[Tensor] = ()) -> None:
        model_graph, free = candidates.model_graph, candidates.model_graph.free
        self.names, self.terms = tuple(names), candidates.terms_with(names)
        self.others = tuple(name for name in candidates.names if name not in names)
        transforms = {name: None for name in names if free[name].is_discrete} | spike_opening(model_graph, names)
        walks = walks_in(model_graph, self.terms, [name for name in names if name not in transforms])
        transforms |= {name: walk.transform for name, walk in walks.items()}
        self.coordinates = Coordinates(model_graph, names, transforms)
        self.values = list(self.coordinates.inputs.values())
        terms = self.terms
        # The last first, since what is left of one walk may read another.
        for name, walk in reversed(walks.items()):
            terms = substitute(terms, {walk.total: walk.from_totals(self.coordinates.inputs[name])})
        graphs = [*self.coordinates.express(terms), *self.coordinates.log_jacobians.values()]
        natural = self.coordinates.express([free[name].symbol for name in names])
        outer = self._outer_graphs([*graphs, *natural])
        self._parameters = Program({free[name].symbol: free[name].initial for name in self.others}, [*outer, *also])
        self.given = {graph.type(): graph for graph in outer}
        inner = substitute([*graphs, *natural], {graph: symbol for symbol, graph in self.given.items()})
        self.given |= {graph.type(): graph for graph in also}
        self.graphs, self._natural = inner[: len(graphs)], inner[len(graphs) :]
        rest, rng = Coordinates(model_graph, self.others), np.random.default_rng(0)
        x = rest.initial + 0.5 * rng.standard_normal((PROBES, rest.dim))
        x[:, rest.discrete_axes] = rng.standard_normal((PROBES, len(rest.discrete_axes)))
        self.parameters = rest.natural(x) if self.others else {}
        self.probes = self.given_at(self.parameters, PROBES)
        self.given_examples = {symbol: array[0] for symbol, array in zip(self.given, self.probes, strict=True)}

    def _outer_graphs(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        inner, varying, found = set(self.values), set(self.coordinates.model_graph.examples), {}
        for node in toposort(graphs):
            # Only arrays can be handed from one program to another.
            is_array = all(type(variable.type) is pt.TensorType for variable in node.outputs)
            if not inner.isdisjoint(node.inputs) or (not is_array and not varying.isdisjoint(node.inputs)):
                inner.update(node.outputs)
                found.update(dict.fromkeys(variable for variable in node.inputs if variable in varying))
            elif not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        return list(found | dict.fromkeys(graph for graph in graphs if graph in varying))

    @property
    def size(self) -> int:
        """The number of latent values."""
        return self.coordinates.dim

    @property
    def examples(self) -> dict[Tensor, Array]:
        """An example of each input of `graphs`: the latent values, and then what is given."""
        return self.coordinates.examples | self.given_examples

    def given_at(self, parameters: Mapping[str, Array], count: int) -> list[Array]:
        """The given arrays at `count` points, from the other parameters' natural values."""
        return self._parameters(*(parameters[name] for name in self.others), size=count)

    def run(self, program: Program, given: Given, z: Array) -> list[Array]:
        """A program of `examples` at values of shape (point, trial, value). Its outputs' leading axis covers both."""
        return program(*self.coordinates.split(z.reshape(-1, z.shape[2])), *repeated(given, z.shape[1]))

    @cached_property
    def as_written(self) -> tuple[Coordinates, Tensor]:
        """Coordinates of the latent values and then the others' natural values, and PyMC's own terms in them."""
        model_graph, transforms = self.coordinates.model_graph, self.coordinates.transforms | dict.fromkeys(self.others)
        coordinates = Coordinates(model_graph, [*self.names, *self.others], transforms)
        terms = coordinates.express(model_graph.as_written(self.terms))
        return coordinates, total([*terms, *coordinates.log_jacobians.values()])

    @cached_property
    def _to_natural(self) -> Program:
        return Program(self.examples, self._natural)

    def natural(self, given: Given, z: Array) -> dict[str, Array]:
        """The latent variables on their natural scale, from values of shape (point, value)."""
        return dict(zip(self.names, self.run(self._to_natural, given, z[:, None]), strict=True))


def repeated(given: Given, times: int) -> list[Array]:
    """The given arrays with each point several times in a row."""
    if times == 1:
        return list(given)
    return [np.broadcast_to(a, (times, *a.shape[1:])) if len(a) == 1 else a.repeat(times, axis=0) for a in given]


Sampler: TypeAlias = Callable[[np.random.Generator], tuple[Array, Array]]
"""Returns a vector of latent values for each point, and a log weight whose mean is the true mass over `log_mass`."""


class Reduction(ABC):
    """A way to integrate the latent values out of a `LatentPart`. Each method takes the given arrays at some points."""

    part: LatentPart
    description: str
    """How it integrates, in a few words."""
    cost: int
    """Roughly the work for one point, as a count of operations on array entries."""
    footprint = 0
    """The part of the `cost` that stands for memory, if the rest is work that goes over the same arrays again."""
    fills_lanes = False
    """Whether each point takes one lane of machine code, so that a few points cost as much as all lanes do."""
    needs_tuning = False
    moves_peak = False
    """Whether tuning has moved the posterior so far that it is worth doing again there."""
    has_gradient = False

    @property
    def chunk(self) -> int:
        """The number of points that are taken together."""
        each = self.footprint or self.cost
        if self.fills_lanes and each <= CHUNK_COST:
            return max(1, CHUNK_COST // each // LANES) * LANES
        return max(1, CHUNK_COST // each)

    def chunks(self, count: int) -> list[slice]:
        chunk = self.chunk
        return [slice(first, min(first + chunk, count)) for first in range(0, count, chunk)]

    def chunkwise(self, method: Callable[[Given, int], Array], given: Given, count: int) -> Array:
        """What a method gives for each of any number of points, within the memory of one chunk."""
        return np.concatenate([method(take(given, rows), rows.stop - rows.start) for rows in self.chunks(count)])

    @abstractmethod
    def log_mass(self, given: Given, count: int) -> Array:
        """The log of the integral over the latent values, or a smooth approximation of it."""

    def gradient(self, given: Given, count: int) -> list[Array]:
        """The derivatives of `log_mass` in each given array, if the reduction `has_gradient`."""
        raise NotImplementedError

    def tuned(self, given: Given, count: int, tolerance: float) -> "Reduction":
        """A copy that is quick and accurate near these points, of which the first is the posterior's peak."""
        return self

    def error(self, given: Given, count: int) -> Array:
        """How far `log_mass` is from a much finer rule's at each point."""
        return np.zeros(count)

    @abstractmethod
    def sampler(self, given: Given, count: int) -> Sampler:
        """A function that draws the latent values at these points, as often as it is called."""

    def steadier(self) -> "Reduction":
        """A copy with the same `log_mass`, whose sampler takes longer and breaks down less often."""
        return self

    def moved(self, given: Given, z: Array, rng: np.random.Generator) -> Array:
        """Other draws in place of `z`, by moves that keep their law. Only a sampler with uneven weights needs them."""
        raise NotImplementedError

    @abstractmethod
    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Random latent values for each point, and the log density there if the rule has read the model rightly."""

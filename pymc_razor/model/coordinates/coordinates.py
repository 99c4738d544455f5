"""Unconstrained coordinates: one real vector for a set of free variables."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor, cuts_for
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import depends, substitute, total
from pymc_razor.model.reading.model_graph import Free, ModelGraph

# The width of the edges of the window on a periodic coordinate. Its copies of a peak weigh e^-20.
WINDOW_EDGE = 0.15


class Dequantisation(Transform):
    """Spreads each value of a discrete variable over an interval, so that a sum becomes an integral.

    A finite range is cut from a standard normal in equal shares, which leaves no walls to hit.
    `forward` takes the value plus a number in [0, 1), which picks a place in its interval.
    """

    name = "dequantisation"
    ndim_supp = 0

    def __init__(self, rv: Tensor) -> None:
        op, self.dtype = rv.owner.op, rv.dtype
        self.lowest: Tensor = 0
        self.count: Tensor = None
        if is_kind(op, "BernoulliRV"):
            self.count = pt.constant(2)
        elif is_kind(op, "CategoricalRV"):
            self.count = op.dist_params(rv.owner)[0].shape[-1]
        elif is_kind(op, "DiscreteMarkovChainRV"):
            self.count = rv.owner.inputs[0].shape[-1]
        elif is_kind(op, "BinomialRV", "BetaBinomialRV"):
            self.count = op.dist_params(rv.owner)[0].astype("float64") + 1
        elif is_kind(op, "DiscreteUniformRV"):
            self.lowest, highest = (end.astype("float64") for end in op.dist_params(rv.owner))
            self.count = highest - self.lowest + 1

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        if self.count is None:
            return pt.floor(pt.clip(value, -1e15, 1e15)).astype(self.dtype)
        cell = pt.minimum(pt.floor(self.count * pt.erfc(-value / np.sqrt(2)) / 2), self.count - 1)
        return (self.lowest + cell).astype(self.dtype)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value if self.count is None else np.sqrt(2) * pt.erfinv(2 * (value - self.lowest) / self.count - 1)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        if self.count is None:
            return pt.zeros_like(value)
        return pt.log(self.count.astype("float64")) - (value**2 + np.log(2 * np.pi)) / 2


def fixed_range(model_graph: ModelGraph, variable: Free) -> tuple[Array, Array] | None:
    """The lowest value and the number of values of each entry of a discrete variable, if they are fixed and finite."""
    cells = Dequantisation(variable.rv)
    ends = [] if cells.count is None else model_graph.bind([cells.lowest + 0 * cells.count, cells.count])
    if not ends or any(depends(end, model_graph.examples) for end in ends):
        return None
    lowest, count = (np.broadcast_to(end, variable.initial.shape).ravel().astype(float) for end in evaluate(ends))
    return lowest, count


def steps_of(transform: Any) -> list[Any]:
    """The transforms of a chain or a list, from the natural scale outwards."""
    if isinstance(transform, list) or is_kind(transform, "ChainedTransform"):
        return [step for part in getattr(transform, "transform_list", transform) for step in steps_of(part)]
    return [] if transform is None else [transform]


def is_elementwise(step: Any, rv: Tensor) -> bool:
    """Whether a transform acts entry by entry. Not all of PyMC 5's declare it, but the Jacobian's shape shows it."""
    return bool(step.log_jac_det(rv.type(), *rv.owner.inputs).ndim == rv.ndim) and not step.ndim_supp


def is_periodic(transform: Any) -> bool:
    return any(is_kind(step, "CircularTransform") for step in steps_of(transform)[-1:])


def image(transform: Any, rv: Tensor, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The ends of the interval onto which an elementwise transform maps the real line."""
    ends = [pt.constant(np.full(shape, end)) for end in (-np.inf, np.inf)]
    for step in reversed(steps_of(transform)):
        if is_kind(step, "CircularTransform"):
            ends = [pt.constant(np.full(shape, end)) for end in (-np.pi, np.pi)]
        else:
            ends = [step.backward(end, *rv.owner.inputs) for end in ends]
    return pt.minimum(*ends), pt.maximum(*ends)


def _window(offset: Tensor) -> Tensor:
    """The log of a smooth window whose copies, 2 pi apart, sum to one."""
    edges = pt.softplus(-(offset + np.pi) / WINDOW_EDGE) + pt.softplus((offset - np.pi) / WINDOW_EDGE)
    return np.log(-np.expm1(-2 * np.pi / WINDOW_EDGE)) - edges


class Coordinates:
    """A map between some of a model's free variables and one vector of `dim` real numbers that have no bounds.

    Parameters
    ----------
    names
        The variables. Graphs must not depend on any others.
    transforms
        Replacements for the variables' own transforms.
    window_centre
        A point whose periodic coordinates say which turn of each circle to integrate over.
    """

    def __init__(
        self,
        model_graph: ModelGraph,
        names: Sequence[str],
        transforms: Mapping[str, Any] | None = None,
        window_centre: Array | None = None,
    ) -> None:
        self.model_graph, self._window_centre = model_graph, window_centre
        self.variables = [model_graph.free[name] for name in names]
        self.transforms = {v.name: Dequantisation(v.rv) if v.is_discrete else v.transform for v in self.variables}
        self.transforms |= transforms or {}
        self._forward = {v.name: self._forward_graph(v) for v in self.variables}
        given = {
            symbol: self.model_graph.free[name].initial + 0.5 * self.model_graph.free[name].is_discrete
            for name, (symbol, _) in self._forward.items()
        }
        starts = evaluate([graph for _, graph in self._forward.values()], model_graph.examples | given)
        self.shapes = {name: np.shape(start) for name, start in zip(names, starts, strict=True)}
        self.initial = np.nan_to_num(np.concatenate([np.zeros(0), *map(np.ravel, starts)]), posinf=0.0, neginf=0.0)
        self.dim = len(self.initial)
        self._cuts = cuts_for(np.size(start) for start in starts)
        self.axes = {name: np.arange(cut.start, cut.stop) for name, cut in zip(names, self._cuts, strict=True)}
        self.inputs = {name: pt.tensor(dtype="float64", shape=shape) for name, shape in self.shapes.items()}
        self.examples = {
            self.inputs[name]: value[0] for name, value in zip(names, self.split(self.initial[None]), strict=True)
        }
        self.discrete_axes = tuple(int(axis) for v in self.variables if v.is_discrete for axis in self.axes[v.name])
        self.periodic = [name for name in names if is_periodic(self.transforms[name])]
        self._natural: dict[Tensor, Tensor] = {}
        self.log_jacobians: dict[str, Tensor] = {}
        graphs = {variable.symbol: self._backward_graphs(variable) for variable in self.variables}
        names_of = {variable.symbol: variable.name for variable in self.variables}
        # A transform may read other variables, which are then expressed first.
        reads = {symbol: [v for v in ancestors(pair) if v in graphs] for symbol, pair in graphs.items()}
        for symbol in TopologicalSorter(reads).static_order():
            value, self.log_jacobians[names_of[symbol]] = self.express(graphs[symbol])
            self._natural[symbol] = value.astype(symbol.dtype)

    def _forward_graph(self, variable: Free) -> tuple[Tensor, Tensor]:
        value = pt.tensor(dtype="float64", shape=variable.initial.shape)
        transform = self.transforms[variable.name]
        graph = value
        for step in steps_of(transform):
            graph = step.forward(graph, *variable.rv.owner.inputs)
        return value, self.model_graph.bind([graph], {value: variable.initial.astype(float)})[0]

    def _backward_graphs(self, variable: Free) -> list[Tensor]:
        """A variable's natural value and its log Jacobian, from its own coordinates and the others' values."""
        value = u = self.inputs[variable.name]
        terms = []
        for step in reversed(steps_of(self.transforms[variable.name])):
            terms.append(step.log_jac_det(value, *variable.rv.owner.inputs))
            value = step.backward(value, *variable.rv.owner.inputs)
        if variable.name in self.periodic and self._window_centre is not None:
            terms.append(_window(u - self._window_centre[self.axes[variable.name]].reshape(u.type.shape)))
        return self.model_graph.bind([value, total(terms)], self.examples)

    def express(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """Turn graphs of the variables' natural values into graphs of the coordinates."""
        return substitute(graphs, self._natural)

    def split(self, x: Array) -> list[Array]:
        """Cut points, which are the rows of `x`, into one array for each variable, as a program takes them."""
        return [x[:, cut].reshape(len(x), *shape) for cut, shape in zip(self._cuts, self.shapes.values(), strict=True)]

    def counts(self) -> Array | None:
        """How many values each discrete coordinate has, or None if a range is endless or depends on a variable."""
        ranges = [fixed_range(self.model_graph, variable) for variable in self.variables if variable.is_discrete]
        return None if None in ranges else np.concatenate([np.zeros(0), *(found[1] for found in ranges if found)])

    def owner(self, axis: int) -> str:
        """The name of the variable to which an axis belongs."""
        return next(name for name, axes in self.axes.items() if axis in axes)

    @cached_property
    def _to_natural(self) -> Program:
        return Program(self.examples, [self._natural[v.symbol] for v in self.variables])

    def natural(self, x: Array) -> dict[str, Array]:
        """The variables' values at points given as rows."""
        return dict(zip(self.inputs, self._to_natural(*self.split(x)), strict=True))

    @cached_property
    def _from_natural(self) -> Program:
        examples = {v.symbol: v.initial for v in self.variables}
        examples |= {self._forward[v.name][0]: v.initial.astype(float) for v in self.variables}
        return Program(examples, [graph for _, graph in self._forward.values()])

    def unconstrained(self, values: Mapping[str, Array], rng: np.random.Generator) -> Array:
        """The coordinates of natural values, as rows. If several points stand for one value, one is drawn by weight."""
        exact = [values[v.name].astype(v.initial.dtype) for v in self.variables]
        spread = [a + rng.random(a.shape) if v.is_discrete else a for a, v in zip(exact, self.variables, strict=True)]
        x = np.hstack([part.reshape(len(part), -1) for part in self._from_natural(*exact, *spread)])
        for axes in (self.axes[name] for name in self.periodic if self._window_centre is not None):
            assert self._window_centre is not None
            offset = x[:, axes] - self._window_centre[axes] + rng.logistic(0, WINDOW_EDGE, (len(x), len(axes)))
            x[:, axes] -= 2 * np.pi * np.round(offset / (2 * np.pi))
        return x

"""A model's variables, data and log densities on the natural scale, frozen as they are now."""

import copy
import hashlib
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors, toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import MIXTURE_RV, default_transform, inner_graph, is_kind
from pymc_razor.compiler.interpreter import Interpreter
from pymc_razor.compiler.program import evaluate, fold
from pymc_razor.compiler.rewrites.widening import widen_dtypes, without_overflow
from pymc_razor.compiler.surgery import depends, freeze_data, substitute, with_safe_powers
from pymc_razor.errors import RazorError, UnsupportedModelError, first_line
from pymc_razor.model.reading.pymc_terms import written_terms
from pymc_razor.model.reading.refusals import refuse_unreadable

SERIES = ("RandomWalkRV", "AutoRegressiveRV", "GARCH11RV", "EulerMaruyamaRV")
"""The kinds of distribution whose draw is a time series."""


def takes_whole_values(variable: Tensor) -> bool:
    """Whether a distribution is on the integers. Truncating, mixing or rounding can give one a float's dtype."""
    if not variable.dtype.startswith("float"):
        return True
    if variable.owner is None:
        return isinstance(variable, Constant) and bool(np.all(variable.data == np.floor(variable.data)))
    op, inputs = variable.owner.op, variable.owner.inputs
    scalar = op.scalar_op if is_kind(op, "Elemwise") else None
    if is_kind(op, "TruncatedRV"):
        return str(getattr(op.base_rv_op, "dtype", "")).startswith("int")
    if is_kind(op, "CustomSymbolicDistRV") and op.inline_logprob:
        return takes_whole_values(inner_graph(variable.owner)[variable.index])
    if is_kind(op, MIXTURE_RV):
        return all(map(takes_whole_values, inputs[2:]))  # After the generator and the weights.
    if is_kind(scalar, "Switch"):
        return all(map(takes_whole_values, inputs[1:]))
    if is_kind(op, "CensoredRV") or is_kind(scalar, "Add", "Sub", "Mul", "Neg", "Abs", "Cast", "Clip"):
        return all(map(takes_whole_values, inputs))
    if is_kind(op, "DiracDeltaRV"):
        return takes_whole_values(inputs[-1])
    if is_kind(op, "DimShuffle", "Alloc", "SpecifyShape", "Subtensor"):
        return takes_whole_values(inputs[0])
    return is_kind(scalar, "Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero")


@dataclass(frozen=True, eq=False)
class Free:
    """A free variable of a model, with the input that stands for its value."""

    name: str
    rv: Tensor
    symbol: Tensor
    """The input that stands for its value in every graph of the `ModelGraph`."""
    initial: Array
    transform: Any
    """The transform that the model gives it, or PyMC's default where the model gives none."""

    @cached_property
    def is_discrete(self) -> bool:
        return takes_whole_values(self.rv)


@dataclass(frozen=True, eq=False)
class Observed:
    """An observed variable of a model, with the data that it had when the model was read."""

    name: str
    rv: Tensor
    data: Array

    @property
    def count(self) -> int:
        """The number of observations: entries, or rows if the distribution is multivariate."""
        core = getattr(self.rv.owner.op, "ndim_supp", None) or 0
        if is_kind(self.rv.owner.op, *SERIES):
            core -= 1
        return int(np.prod(self.data.shape[: max(self.data.ndim - core, 0)]))


def digest(value: Any) -> str:
    """A hash of the shape and the values of a dense or sparse array."""
    array = np.ascontiguousarray(value.toarray() if hasattr(value, "toarray") else value, dtype=float)
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()


def observations(model: pm.Model) -> list[Observed]:
    """The model's observed variables. A model that cannot be read, or whose data are not finite, is refused."""
    refuse_unreadable(model)
    arrays = evaluate([model.rvs_to_values[rv] for rv in model.observed_RVs])
    for rv, array in zip(model.observed_RVs, arrays, strict=True):
        if not np.isfinite(array).all():
            raise RazorError(
                f"The data of {rv.name!r} hold {np.sum(~np.isfinite(array))} infinite or NaN values. Remove "
                "them, or pass missing values as NaN directly to `observed=`, which imputes them."
            )
    return [Observed(rv.name, rv, array) for rv, array in zip(model.observed_RVs, arrays, strict=True)]


def _initial_values(model: pm.Model) -> list[Array]:
    given = {rv: value for rv, value in model.rvs_to_initial_values.items() if not isinstance(value, str)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Support point|Moment) not defined")
        graphs = make_initial_point_expression(free_rvs=model.free_RVs, rvs_to_transforms={}, initval_strategies=given)
    return evaluate(graphs)


class ModelGraph:
    """A snapshot of a PyMC model: its variables, its data and the terms of its log density.

    Each free variable has a *symbol*, an input that stands for its value on the natural scale. The graphs here have no
    other inputs, so changing the model's data later does not change them. `examples` gives each symbol a value.
    """

    def __init__(self, model: pm.Model, written: Sequence[Tensor] | None = None) -> None:
        """`written` is the model's `written_terms`, if the caller has them already."""
        self._written = written
        self.fixed: dict[str, Array] = {}
        self._names: dict[Tensor, str] = {}
        self.observed = observations(model)
        self.free: dict[str, Free] = {}
        for rv, initial in zip(model.free_RVs, _initial_values(model), strict=True):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "No safe default transform")
                transform = model.rvs_to_transforms[rv] or default_transform(rv)
            self.free[rv.name] = Free(rv.name, rv, rv.type(rv.name), np.array(initial), transform)
        self.rvs = model.basic_RVs
        self.potentials = {potential.name: potential for potential in model.potentials}
        self.deterministics = {variable.name: variable for variable in model.deterministics}
        self.examples = {free.symbol: free.initial for free in self.free.values()}
        self._values = {free.rv: free.symbol for free in self.free.values()} | {
            seen.rv: seen.rv.type.make_constant(seen.data.astype(seen.rv.dtype)) for seen in self.observed
        }

    def bind(self, graphs: Sequence[Tensor], others: Mapping[Tensor, Any] | None = None) -> list[Tensor]:
        """Turn graphs of the model's variables into graphs of the symbols, with the data as constants.

        `others` gives an example for each further input that the graphs have.
        """
        closed = with_safe_powers(widen_dtypes(freeze_data(substitute(graphs, self._values))))
        return fold(closed, self.examples | dict(others or {}))

    @cached_property
    def written(self) -> dict[str, Tensor]:
        """Each term as PyMC writes it, with the symbols in place of the free variables."""
        names = [rv.name for rv in self._values] + list(self.potentials)
        graphs = self._written or written_terms(list(self._values), list(self.potentials.values()))
        return dict(zip(names, substitute(graphs, self._values), strict=True))

    @cached_property
    def terms(self) -> dict[str, Tensor]:
        """The log density of each variable given its parents, and the value of each potential."""
        rvs, names, graphs = list(self._values), list(self.written), freeze_data(list(self.written.values()))
        for name, graph in zip(names, graphs, strict=True):
            if any(v.owner and is_kind(v.owner.op, "RandomVariable") for v in ancestors([graph])):
                raise UnsupportedModelError(
                    f"The density of {name!r} depends on a random variable that the model does not name, so "
                    "it is itself random. Make that variable part of the model."
                )
        for i, rv in enumerate(rvs):
            # PyMC finds the density of the entries that are present by filling in the missing ones, to no effect.
            if is_kind(rv.owner.op, "PartialObservedRV") and rv.owner.op.ndim_supp == 0 and rv.name not in self.free:
                twin = self._values.get(rv.owner.outputs[1])
                graphs[i : i + 1] = substitute(
                    [graphs[i]], {twin: self.examples[twin]} if twin in self.examples else {}
                )
        terms = fold(with_safe_powers(widen_dtypes(graphs)), self.examples)
        self._names.update(zip(terms, names, strict=True))
        return dict(zip(names, terms, strict=True))

    def as_written(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """Graphs that are built on `terms`, with PyMC's own in their place."""
        used = [variable for variable in ancestors(graphs, blockers=self._names) if variable in self._names]
        written = without_overflow([self.written[self._names[term]] for term in used])
        written = substitute(written, {self.free[name].symbol: self.free[name].initial for name in self.missing})
        return substitute(graphs, {term: graph.astype(term.dtype) for term, graph in zip(used, written, strict=True)})

    def given(self, values: Mapping[str, Array]) -> "ModelGraph":
        """A copy in which `bind` and prior draws hold some free variables at these values. `terms` is unchanged."""
        result = copy.copy(self)
        result.fixed = self.fixed | {name: np.asarray(value) for name, value in values.items()}
        rvs = {self.free[name].rv: value for name, value in values.items()}
        result._values = self._values | {
            rv: rv.type.make_constant(np.asarray(value, rv.dtype)) for rv, value in rvs.items()
        }
        return result

    def parents(self, name: str) -> list[str]:
        """The other free variables on which a term depends."""
        found = set(ancestors([self.terms[name]]))
        return [free.name for free in self.free.values() if free.symbol in found and free.name != name]

    def with_parents(self, names: Iterable[str], together: Collection[str] = ()) -> set[str]:
        """Some free variables and all that their priors depend on. Those that are `together` share one prior."""
        found, new = set[str](), set(names)
        while new:
            found |= new
            new = {p for name in new for p in (*self.parents(name), *(together if name in together else ()))} - found
        return found

    @cached_property
    def in_order(self) -> list[Free]:
        """The free variables, parents first."""
        rank = {node: i for i, node in enumerate(toposort([free.rv for free in self.free.values()]))}
        return sorted(self.free.values(), key=lambda free: rank[free.rv.owner])

    @cached_property
    def missing(self) -> list[str]:
        """The imputed values that nothing else depends on. They integrate to one."""
        return [
            name
            for name, free in self.free.items()
            if name.endswith("_unobserved")
            and name.removesuffix("_unobserved") in self.deterministics
            and not any(depends(term, {free.symbol}) for other, term in self.terms.items() if other != name)
        ]

    @property
    def n_obs(self) -> int:
        return sum(seen.count for seen in self.observed)

    def explain_impossible(self, point: Mapping[Tensor, Array]) -> str:
        """Which terms are not finite at a point, and whether that is the data's fault."""
        values = Interpreter()([pt.sum(term) for term in self.terms.values()], self.examples | dict(point))
        reasons = []
        for (name, term), value in zip(self.terms.items(), values, strict=True):
            if isinstance(value, Exception):
                reasons.append(f"{name!r} fails ({first_line(value)})")
            elif not np.isfinite(value):
                arrays = [v.data for v in ancestors([term]) if isinstance(v, Constant) and np.size(v.data) > 1]
                spoilt = any(array.dtype.kind == "f" and not np.isfinite(array).all() for array in arrays)
                reasons.append(f"{name!r} gives {value}" + " and reads infinite or NaN data" * spoilt)
        return "; ".join(reasons)

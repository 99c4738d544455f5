"""The user's distributions and functions, as graphs of one outcome and as functions of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Constant
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs

from pymc_razor.compat import Array, Tensor, default_transform, is_kind
from pymc_razor.errors import RazorError, UnsupportedModelError
from pymc_razor.graph.batched.program import Program, fold
from pymc_razor.graph.refusals import own_ops
from pymc_razor.graph.surgery import frozen, stabilised, substitute
from pymc_razor.graph.widening import widened

# Entries of one outcome. Reading a sum takes a Python call for each.
MOST_ENTRIES = 100_000


def is_random(variable: Tensor) -> bool:
    """Whether this is the draw of a distribution."""
    is_drawn = variable.owner is not None and is_kind(variable.owner.op, "RandomVariable", "SymbolicRandomVariable")
    return is_drawn and isinstance(variable.type, pt.TensorType)


def is_improper(variable: Tensor) -> bool:
    return variable.owner is not None and is_kind(variable.owner.op, "FlatRV", "HalfFlatRV")


def is_fixed(graphs: Sequence[Tensor], *symbols: Tensor) -> bool:
    """Whether the graphs are functions of these symbols alone."""
    inputs_are_known = all(isinstance(v, Constant) or v in symbols for v in graph_inputs(graphs))
    return inputs_are_known and not any(map(is_random, ancestors(graphs)))


class Function:
    """Graphs of one outcome `x`, which is always a float."""

    def __init__(self, x: Tensor, graphs: Sequence[Tensor]) -> None:
        self.x, self.graphs = x, list(graphs)

    def __getstate__(self) -> dict[str, Any]:
        return {"x": self.x, "graphs": self.graphs}

    @cached_property
    def _program(self) -> Program:
        return Program({self.x: np.zeros(self.x.type.shape)}, stabilised(self.graphs))

    def __call__(self, outcomes: Array) -> Array:
        """A row for each outcome, and a column for each graph, or for each entry of one that is a vector."""
        if not len(outcomes):
            return np.empty((0, len(self.graphs)))
        columns = self._program(np.asarray(outcomes, float).reshape(-1, *self.x.type.shape))
        return np.column_stack(columns).astype(float, copy=False)

    def of(self, value: Tensor) -> list[Tensor]:
        """The graphs at a tensor of outcomes, whose leading axes are a batch."""
        value, core = pt.as_tensor(value).astype("float64"), self.x.type.shape
        if value.ndim < len(core):
            raise RazorError(f"One outcome has shape {core}, but the value has {value.ndim} dimensions.")
        value = pt.specify_shape(value, (None,) * (value.ndim - len(core)) + core) if core else value
        if value.ndim == len(core):
            return substitute(self.graphs, {self.x: value})
        return list(vectorize_graph(self.graphs, {self.x: value}))


@dataclass(frozen=True)
class Law:
    """An unnamed distribution with fixed parameters."""

    rv: Tensor
    x: Tensor
    log_densities: Tensor
    """At `x`, with an entry for each independent part."""
    is_discrete: bool
    is_simplex: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x.type.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_proper(self) -> bool:
        return not any(map(is_improper, ancestors([self.rv])))

    def columns(self, graphs: Sequence[Tensor] = ()) -> Function:
        """The log density, and then the graphs."""
        return Function(self.x, [self.log_densities.sum() if self.log_densities.ndim else self.log_densities, *graphs])


def read_law(option: str, given: Any) -> Law:
    """The distribution that was passed as `option`."""
    if not isinstance(getattr(given, "type", None), pt.TensorType) or not any(map(is_random, ancestors([given]))):
        raise TypeError(f"`{option}` must be a PyMC distribution such as pm.Uniform.dist(0, 1), not {given!r}.")
    if given.name is not None:
        raise RazorError(f"`{option}` is the model's variable {given.name!r}. Pass an unnamed one, made by `.dist`.")
    (rv,) = frozen([given])
    shape = tuple(int(length) for length in constant_fold(tuple(rv.shape)))
    if not 0 < np.prod(shape) <= MOST_ENTRIES:
        raise UnsupportedModelError(f"`{option}` has shape {shape}. It must have from 1 to {MOST_ENTRIES:,} entries.")
    ops = own_ops(rv, [])
    inner = str(getattr(getattr(rv.owner.op, "base_rv_op", None), "dtype", ""))
    is_discrete = not rv.dtype.startswith("float") or inner.startswith("int")
    if not is_discrete and any(is_kind(op, "CensoredRV", "_HurdleRV", "DiracDeltaRV") for op in ops):
        raise UnsupportedModelError(f"`{option}` has point masses beside a density. Use one that has only either.")
    transform = default_transform(rv) if getattr(rv.owner.op, "ndim_supp", 0) and not is_discrete else None
    if transform is not None and not (is_kind(transform, "SimplexTransform") and len(shape) == 1):
        raise UnsupportedModelError(
            f"`{option}` lives on the surface that {type(transform).__name__} describes, and only boxes and single "
            "simplices are supported. Build it from unconstrained variables."
        )
    x = pt.tensor("x", dtype="float64", shape=shape)
    try:
        log_densities = pm.logp(rv, x.astype(rv.dtype), warn_rvs=False)
    except NotImplementedError as error:
        raise UnsupportedModelError(f"PyMC cannot derive the density of `{option}`. Give it a `logp`.") from error
    if not is_fixed([log_densities], x):
        raise UnsupportedModelError(
            f"The parameters of `{option}` depend on other variables. Give it fixed ones, and put what varies in "
            "the means or the multipliers."
        )
    (log_densities,) = fold(widened([log_densities]), {x: np.zeros(shape)})
    return Law(rv, x, log_densities.astype("float64"), is_discrete, transform is not None)


def scalars(option: str, function: Callable[[Tensor], Any], x: Tensor) -> list[Tensor]:
    """What a function returns for `x`, as a list of scalars."""
    if not callable(function) or hasattr(function, "owner"):
        raise TypeError(f"`{option}` must be a function of a tensor, such as lambda x: x, not {function!r}.")
    result = function(x)
    parts = result if isinstance(result, list | tuple) else [result]
    if not parts or not all(isinstance(getattr(part, "type", None), pt.TensorType) for part in parts):
        raise TypeError(f"`{option}` must return a tensor or a list of tensors, not {result!r}.")
    graphs = []
    for part in frozen(parts):
        (size,) = constant_fold([part.size]) if part.ndim else (1,)
        graphs += [part.ravel()[i] for i in range(int(size))] if part.ndim else [part]
    return [graph.astype("float64") for graph in graphs]


def read_function(option: str, function: Callable[[Tensor], Any], law: Law) -> list[Tensor]:
    """The user's function of one outcome of `law`."""
    try:
        graphs = scalars(option, function, law.x)
    except (TypeError, IndexError):
        # Counts are passed as floats, whose powers do not overflow, unless the function needs them as indices.
        if not law.is_discrete:
            raise
        graphs = scalars(option, function, law.x.astype("int64"))
    if not is_fixed(graphs, law.x):
        raise UnsupportedModelError(
            f"`{option}` reads a variable other than its argument. Make it a fixed function, and put what varies in "
            "the means or the multipliers."
        )
    return fold(widened(graphs), {law.x: np.zeros(law.shape)})

"""The user's distributions and functions, as graphs of one outcome and as functions of arrays."""

import warnings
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

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import HURDLE_RV, default_transform, inner_graph, is_kind
from pymc_razor.compiler.program import Program, evaluate, fold
from pymc_razor.compiler.rewrites.widening import widen_dtypes
from pymc_razor.compiler.surgery import freeze_data, stabilise, substitute
from pymc_razor.errors import RazorError, UnsupportedModelError
from pymc_razor.model.reading.model_graph import takes_whole_values
from pymc_razor.model.reading.refusals import own_ops

# Entries of one outcome. Reading a sum takes a Python call for each.
MOST_ENTRIES = 100_000
EXAMPLES = 3


class NotForTensors(TypeError):
    """A function fails on a tensor, or makes something else of it than of an array."""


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
    """Some graphs of one outcome `x`, to be run on arrays or applied to other tensors. `x` is always a float."""

    def __init__(self, x: Tensor, graphs: Sequence[Tensor]) -> None:
        self.x, self.graphs = x, list(graphs)

    def __getstate__(self) -> dict[str, Any]:
        return {"x": self.x, "graphs": self.graphs}

    @cached_property
    def _program(self) -> Program:
        return Program({self.x: np.zeros(self.x.type.shape)}, stabilise(self.graphs))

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

    @property
    def is_normalised(self) -> bool:
        """Whether its mass is known to be one. A user's own `logp` may leave out a constant."""
        own = (op for op in own_ops(self.rv, []) if is_kind(op, "CustomDistRV", "CustomSymbolicDistRV"))
        return self.is_proper and all(getattr(op, "inline_logprob", False) for op in own)

    def columns(self, graphs: Sequence[Tensor] = ()) -> Function:
        """The log density, and then the graphs."""
        return Function(self.x, [self.log_densities.sum() if self.log_densities.ndim else self.log_densities, *graphs])


def _has_atoms(rv: Tensor) -> bool:
    if any(is_kind(op, "CensoredRV", HURDLE_RV, "DiracDeltaRV") for op in own_ops(rv, [])):
        return True
    for node in (v.owner for v in ancestors([rv]) if v.owner):
        if is_kind(node.op, "CustomSymbolicDistRV") and node.op.inline_logprob and _has_atoms(inner_graph(node)[0]):
            return True
        if is_kind(getattr(node.op, "scalar_op", None), "Clip") and not is_fixed(node.inputs[:1]):
            return True
    return False


def read_law(option: str, given: Any) -> Law:
    """The distribution that was passed as `option`."""
    if not _is_tensor(given) or not any(map(is_random, ancestors([given]))):
        raise TypeError(f"`{option}` must be a PyMC distribution such as pm.Uniform.dist(0, 1), not {given!r}.")
    if given.name is not None:
        raise RazorError(f"`{option}` is the model's variable {given.name!r}. Pass an unnamed one, made by `.dist`.")
    (rv,) = freeze_data([given])
    shape = tuple(int(length) for length in constant_fold(tuple(rv.shape)))
    if not 0 < np.prod(shape) <= MOST_ENTRIES:
        raise UnsupportedModelError(f"`{option}` has shape {shape}. It must have from 1 to {MOST_ENTRIES:,} entries.")
    is_discrete = takes_whole_values(rv)
    if not is_discrete and _has_atoms(rv):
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
    # The density of a mixture may read the shape of a draw of its components.
    nodes = [v.owner for v in ancestors([log_densities]) if v.owner and is_kind(v.owner.op, "Shape")]
    shapes = [node.outputs[0] for node in nodes if is_random(node.inputs[0])]
    known = {v: pt.as_tensor(constant_fold([v], raise_not_constant=False)[0]) for v in shapes}
    (log_densities,) = substitute([log_densities], known)
    if not is_fixed([log_densities], x):
        raise UnsupportedModelError(
            f"The parameters of `{option}` depend on other variables. Give it fixed ones, and put what varies in "
            "the means or the multipliers."
        )
    (log_densities,) = fold(widen_dtypes([log_densities]), {x: np.zeros(shape)})
    return Law(rv, x, log_densities.astype("float64"), is_discrete, transform is not None)


def on_array(function: Callable[[Any], Any], value: Array) -> Array | None:
    """What a function returns for an array, raveled. None if it takes only tensors, or reads other variables."""
    try:
        with warnings.catch_warnings(action="ignore"):
            result = function(value.copy())
            parts = result if isinstance(result, list | tuple) else [result]
            tensors = freeze_data([pt.as_tensor(part) for part in parts]) if any(map(_is_tensor, parts)) else []
            if result is None or not is_fixed(tensors):
                return None
            return np.concatenate([np.ravel(part).astype(float) for part in (evaluate(tensors) if tensors else parts)])
    except Exception:  # It is the user's code, and was promised a tensor.
        return None


def _is_tensor(given: Any) -> bool:
    return isinstance(getattr(given, "type", None), pt.TensorType)


def _agrees_on_arrays(function: Callable[[Any], Any], x: Tensor, parts: Sequence[Tensor]) -> bool:
    """NumPy's functions take a tensor for a single object, and some then return nonsense without a complaint."""
    rng, symbol = np.random.default_rng(0), x.type()
    graphs = freeze_data(substitute(parts, {x: symbol}))
    shape = constant_fold(tuple(freeze_data([x])[0].shape), raise_not_constant=False)
    if not is_fixed(graphs, symbol) or any(map(_is_tensor, shape)):
        return True
    for i in range(EXAMPLES):
        value = rng.uniform(0.05, 0.95, shape)
        value = np.array(value if i and x.dtype.startswith("float") else np.round(value), x.dtype)
        if (expected := on_array(function, value)) is not None:
            with np.errstate(all="ignore"):
                found = np.concatenate([np.ravel(part) for part in evaluate(graphs, {symbol: value})])
            defined = np.isfinite(expected)
            if found.shape != expected.shape or not np.allclose(found[defined], expected[defined], 1e-4, 1e-6):
                return False
    return True


def scalars(option: str, function: Callable[[Tensor], Any], x: Tensor) -> list[Tensor]:
    """What a function returns for `x`, as a list of scalars."""
    if not callable(function) or hasattr(function, "owner"):
        raise TypeError(f"`{option}` must be a function of a tensor, such as lambda x: x, not {function!r}.")
    remedy = "Write it with the tensor's methods or pytensor.tensor, as in lambda x: x.mean(), in place of NumPy."
    try:
        result = function(x)
    except (TypeError, ValueError, IndexError, AttributeError, NotImplementedError) as error:
        raise NotForTensors(f"`{option}` fails on a tensor: {str(error).rstrip('.')}. {remedy}") from error
    parts = result if isinstance(result, list | tuple) else [result]
    if not parts or not all(map(_is_tensor, parts)):
        raise TypeError(f"`{option}` must return a tensor or a list of tensors, not {result!r}.")
    if not _agrees_on_arrays(function, x, parts):
        raise NotForTensors(f"`{option}` gives other values for a tensor than for an array. {remedy}")
    graphs = []
    for part in freeze_data(parts):
        (size,) = constant_fold([part.size]) if part.ndim else (1,)
        graphs += [part.ravel()[i] for i in range(int(size))] if part.ndim else [part]
    return [graph.astype("float64") for graph in graphs]


def read_function(option: str, function: Callable[[Tensor], Any], law: Law) -> list[Tensor]:
    """The user's function of one outcome of `law`."""
    try:
        graphs = scalars(option, function, law.x)
    except TypeError:
        # Counts are passed as floats, whose powers do not overflow, unless the function needs them as indices.
        if not law.is_discrete:
            raise
        graphs = scalars(option, function, law.x.astype("int64"))
    if not is_fixed(graphs, law.x):
        raise UnsupportedModelError(
            f"`{option}` reads a variable other than its argument. Make it a fixed function, and put what varies in "
            "the means or the multipliers."
        )
    return fold(widen_dtypes(graphs), {law.x: np.zeros(law.shape)})

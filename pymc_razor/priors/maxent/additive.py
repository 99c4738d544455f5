"""Reading a function of a vector as a sum of functions of its entries.

The graph is run on arrays of `Form`s. That proves a function additive, which trying it at points cannot do.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.interpreter import perform
from pymc_razor.compiler.program import evaluate
from pymc_razor.priors.maxent.functions import Function, Law
from pymc_razor.priors.maxent.sampling import base_draws

Atom: TypeAlias = tuple[Any, ...]
"""A function of one entry: () for the entry itself, or a kind and its arguments."""

_MOVES = (
    "DimShuffle",
    "Reshape",
    "Subtensor",
    "AdvancedSubtensor",
    "AdvancedSubtensor1",
    "Alloc",
    "JoinDims",
    "SplitDims",
)
# Outcomes at which a reading is checked.
AUDITED = 8
_PASSES = ("SpecifyShape", "ViewOp", "CheckAndRaise")


class NotAdditive(Exception):
    """Some term depends on two entries, or the graph has an Op whose terms cannot be followed."""


@dataclass(frozen=True)
class Form:
    """A constant plus a coefficient times each (entry, atom)."""

    constant: Any
    terms: dict[tuple[int, Atom], float]


def _linear(parts: Iterable[tuple[float, Form]]) -> Form:
    constant, terms = 0.0, defaultdict[tuple[int, Atom], float](float)
    for factor, form in parts:
        constant += factor * float(form.constant)
        for key, coefficient in form.terms.items():
            terms[key] += factor * coefficient
    return Form(constant, {key: coefficient for key, coefficient in terms.items() if coefficient})


def _atom(form: Form) -> Atom:
    """A form of one entry at most, as a function of that entry."""
    if not form.terms:
        return ("number", form.constant, np.asarray(form.constant).dtype.name)
    terms = tuple((atom, coefficient) for (_, atom), coefficient in form.terms.items())
    return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 and form.constant == 0 else ("sum", form.constant, terms)


def _opaque(kind: str, detail: Any, forms: Sequence[Form]) -> Form:
    entries = {entry for form in forms for entry, _ in form.terms}
    if len(entries) > 1:
        raise NotAdditive
    atom = (kind, detail, *map(_atom, forms))
    if not entries:
        return Form(evaluate([_graph(atom, None)])[0][()], {})
    return Form(0.0, {(entries.pop(), atom): 1.0})


def _applied(op: Any, *forms: Form) -> Form:
    varying = [form for form in forms if form.terms]
    if is_kind(op, "Add"):
        return _linear((1.0, form) for form in forms)
    if is_kind(op, "Sub", "Neg"):
        return _linear(zip([1.0, -1.0][-len(forms) :], forms, strict=True))
    if is_kind(op, "Mul") and len(varying) == 1:
        return _linear([(float(np.prod([float(form.constant) for form in forms if not form.terms])), varying[0])])
    if is_kind(op, "TrueDiv") and not forms[1].terms and forms[1].constant:
        return _linear([(1 / float(forms[1].constant), forms[0])])
    if is_kind(op, "Identity", "Second") or (is_kind(op, "Cast") and op.o_type.dtype.startswith("float")):
        return forms[-1]
    return _opaque("op", op, forms)


def _graph(atom: Atom, x: Tensor) -> Tensor:
    if not atom:
        return x
    kind, detail, *arguments = atom
    if kind == "number":
        return pt.constant(np.array(detail, arguments[0]))
    if kind == "sum":
        return sum((np.float64(c) * _graph(inner, x) for inner, c in arguments[0]), start=np.float64(detail))
    graphs = [_graph(argument, x) for argument in arguments]
    if kind == "table":
        return pt.constant(np.array(detail))[graphs[0].astype("int64")]
    return Elemwise(detail)(*graphs)


def _forms(array: Array) -> Array:
    if array.dtype == object:
        return array
    return np.array([Form(value, {}) for value in array.ravel()], object).reshape(array.shape)


def _each(function: Any, *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*map(_forms, arrays)), object)


def _reduced(op: Any, array: Array, axes: Sequence[int]) -> Array:
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    shape = moved.shape[: array.ndim - len(axes)]
    rows = moved.reshape(int(np.prod(shape)), -1)
    if is_kind(op, "Add"):
        return np.array([_applied(op, *row) for row in rows], object).reshape(shape)
    return np.array([functools.reduce(functools.partial(_applied, op), row) for row in rows], object).reshape(shape)


def _moved(node: Any, values: list[Array], carried: Sequence[int]) -> Array:
    """Number the entries, and let the Op show where each number lands."""
    if any(np.asarray(value).dtype == object for i, value in enumerate(values) if i not in carried):
        raise NotAdditive
    pool = np.concatenate([_forms(values[i]).ravel() for i in carried])
    numbers = np.split(np.arange(len(pool)), np.cumsum([values[i].size for i in carried]))
    for i, own in zip(carried, numbers, strict=False):
        values[i] = own.reshape(values[i].shape)
    return np.asarray(pool[np.asarray(perform(node, values)[0], int)], object)


def _step(node: Any, values: list[Array]) -> Array:
    op, first = node.op, values[0]
    if len(node.outputs) > 1:
        raise NotAdditive
    if is_kind(op, *_PASSES):
        return first
    if is_kind(op, "Elemwise"):
        return _each(functools.partial(_applied, op.scalar_op), *values)
    if is_kind(op, "CAReduce"):
        return _reduced(op.scalar_op, first, range(first.ndim) if op.axis is None else op.axis)
    if is_kind(getattr(op, "core_op", op), "Dot") and first.ndim == values[1].ndim == 2:
        products = _each(functools.partial(_applied, pt.mul.scalar_op), first[:, :, None], values[1][None])
        return _reduced(pt.add.scalar_op, products, [1])
    if is_kind(op, *_MOVES[2:5]) and first.dtype != object and first.ndim == len(values) - 1 == 1:
        return _each(lambda index: _opaque("table", tuple(first), [index]), values[1])
    if is_kind(op, "ScalarFromTensor"):
        return first
    if is_kind(op, *_MOVES):
        return _moved(node, values, [0])
    if is_kind(op, "MakeVector"):
        return np.stack([_forms(np.asarray(value)) for value in values])
    if is_kind(op, "Join"):
        return _moved(node, values, [i for i, variable in enumerate(node.inputs) if variable.ndim])
    raise NotAdditive


def _run(graphs: Sequence[Tensor], x: Tensor) -> list[Array]:
    entries = [Form(0.0, {(entry, ()): 1.0}) for entry in range(int(np.prod(x.type.shape)))]
    known = {x: np.array(entries, object).reshape(x.type.shape)}

    def value(variable: Tensor) -> Array:
        return known[variable] if variable in known else evaluate([variable])[0]

    for node in toposort(graphs):
        if any(variable in known for variable in node.inputs):
            known[node.outputs[0]] = _step(node, [value(variable) for variable in node.inputs])
    return [_forms(value(graph)) for graph in graphs]


def form_of(graph: Tensor, x: Tensor) -> Form:
    """The terms of a graph that holds one number."""
    (forms,) = _run([graph], x)
    if forms.size != 1:
        raise NotAdditive
    return forms.item()


@dataclass(frozen=True)
class Kind:
    """The entries that share a base, and the functions of which their terms are linear combinations."""

    columns: Function
    entries: Array
    loadings: Array
    """For each entry, the matrix from the functions to the sums."""


def kinds_of(law: Law, graphs: Sequence[Tensor], most: float = np.inf) -> tuple[list[Kind], Array]:
    """The kinds of entry in a base of independent entries, and the constant part of each sum."""
    if law.log_densities.ndim != len(law.shape):
        raise NotAdditive
    densities, *sums = _run([law.log_densities, *graphs], law.x)
    terms: list[dict[Atom, Array]] = [defaultdict(lambda: np.zeros(len(sums))) for _ in range(law.size)]
    for i, form in enumerate(sums):
        for (entry, atom), coefficient in form.item().terms.items():
            terms[entry][atom][i] = coefficient
    groups = defaultdict(list)
    for entry, density in enumerate(np.broadcast_to(densities, law.shape).ravel()):
        if any(other != entry for other, _ in density.terms):
            raise NotAdditive
        groups[_atom(density), tuple(terms[entry]) or ((),)].append(entry)
    if len(groups) > most:
        raise NotAdditive
    kinds, x = [], pt.dscalar("x")
    for (density, atoms), entries in groups.items():
        columns = Function(x, [_graph(atom, x).astype("float64") for atom in (density, *atoms)])
        loadings = np.array([[terms[entry][atom] for atom in atoms] for entry in entries]).transpose(0, 2, 1)
        kinds.append(Kind(columns, np.array(entries), loadings))
    offset = np.array([float(form.item().constant) for form in sums])
    if not _holds(law, graphs, kinds, offset):
        raise NotAdditive
    return kinds, offset


def _holds(law: Law, graphs: Sequence[Tensor], kinds: Sequence[Kind], offset: Array) -> bool:
    """The audit: at a few outcomes, the graphs as they stand against the sums of their terms."""
    rng = np.random.default_rng(0)
    x = base_draws(law, AUDITED, rng).reshape(-1, law.size)
    if not len(x):
        x = rng.integers(2, size=(AUDITED, law.size)) if law.is_discrete else rng.random((AUDITED, law.size))
    terms = np.empty((len(x), law.size, 1 + len(offset)))
    for kind in kinds:
        values = kind.columns(x[:, kind.entries].ravel()).reshape(len(x), len(kind.entries), -1)
        terms[:, kind.entries, 0] = values[..., 0]
        terms[:, kind.entries, 1:] = np.einsum("ekm,rem->rek", kind.loadings, values[..., 1:])
    misses = np.abs(law.columns(graphs)(x) - terms.sum(axis=1) - np.r_[0, offset])
    return not np.any(misses > 1e-6 * (np.abs(terms).sum(axis=1) + np.abs(np.r_[1, offset])) + 1e-12)

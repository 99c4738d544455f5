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

Atom: TypeAlias = tuple[Any, ...]
"""A function of one entry: () for the entry itself, or a kind and its arguments."""

_INDEXING = ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
_MOVES = ("DimShuffle", "Reshape", "Alloc", "JoinDims", "SplitDims", *_INDEXING)
_PASSES = ("SpecifyShape", "ViewOp", "CheckAndRaise", "ScalarFromTensor")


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


def atom_of(form: Form) -> Atom:
    """A form of one entry at most, as a function of that entry."""
    if not form.terms:
        return ("number", form.constant, np.asarray(form.constant).dtype.name)
    terms = tuple((atom, coefficient) for (_, atom), coefficient in form.terms.items())
    return terms[0][0] if len(terms) == 1 and terms[0][1] == 1 and form.constant == 0 else ("sum", form.constant, terms)


def _opaque(kind: str, detail: Any, forms: Sequence[Form]) -> Form:
    entries = {entry for form in forms for entry, _ in form.terms}
    if len(entries) > 1:
        raise NotAdditive
    atom = (kind, detail, *map(atom_of, forms))
    if not entries:
        return Form(evaluate([graph_of(atom, None)])[0][()], {})
    return Form(0.0, {(entries.pop(), atom): 1.0})


def _apply(op: Any, *forms: Form) -> Form:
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


def graph_of(atom: Atom, x: Tensor) -> Tensor:
    if not atom:
        return x
    kind, detail, *arguments = atom
    if kind == "number":
        return pt.constant(np.array(detail, arguments[0]))
    if kind == "sum":
        return sum((np.float64(c) * graph_of(inner, x) for inner, c in arguments[0]), start=np.float64(detail))
    graphs = [graph_of(argument, x) for argument in arguments]
    if kind == "table":
        return pt.constant(np.array(detail))[graphs[0].astype("int64")]
    return Elemwise(detail)(*graphs)


def _forms(array: Array) -> Array:
    if array.dtype == object:
        return array
    return np.array([Form(value, {}) for value in array.ravel()], object).reshape(array.shape)


def _each(function: Any, *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*map(_forms, arrays)), object)


def _reduce(op: Any, array: Array, axes: Sequence[int]) -> Array:
    moved = np.moveaxis(array, axes, range(-len(axes), 0))
    shape = moved.shape[: array.ndim - len(axes)]
    rows = moved.reshape(int(np.prod(shape)), -1)
    if is_kind(op, "Add"):
        return np.array([_apply(op, *row) for row in rows], object).reshape(shape)
    return np.array([functools.reduce(functools.partial(_apply, op), row) for row in rows], object).reshape(shape)


def _move(node: Any, values: list[Array], carried: Sequence[int]) -> Array:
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
        return _each(functools.partial(_apply, op.scalar_op), *values)
    if is_kind(op, "CAReduce"):
        return _reduce(op.scalar_op, first, range(first.ndim) if op.axis is None else op.axis)
    if is_kind(getattr(op, "core_op", op), "Dot") and first.ndim == values[1].ndim == 2:
        products = _each(functools.partial(_apply, pt.mul.scalar_op), first[:, :, None], values[1][None])
        return _reduce(pt.add.scalar_op, products, [1])
    if is_kind(op, *_INDEXING) and first.dtype != object and first.ndim == len(values) - 1 == 1:
        return _each(lambda index: _opaque("table", tuple(first), [index]), values[1])
    if is_kind(op, *_MOVES):
        return _move(node, values, [0])
    if is_kind(op, "MakeVector"):
        return np.stack([_forms(np.asarray(value)) for value in values])
    if is_kind(op, "Join"):
        return _move(node, values, [i for i, variable in enumerate(node.inputs) if variable.ndim])
    raise NotAdditive


def run_on_forms(graphs: Sequence[Tensor], x: Tensor) -> list[Array]:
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
    (forms,) = run_on_forms([graph], x)
    if forms.size != 1:
        raise NotAdditive
    return forms.item()

"""The form in which a likelihood states its Fisher information, and the table of rules."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind


@dataclass(frozen=True)
class Term:
    """A part of the line element ds^2 = J_ij d(theta_i) d(theta_j): weight * dx * dy, summed over entries.

    `x` and `y` are any expressions in the parameters, so a rule can use the coordinates in which its
    information is simplest and safest to compute. All arrays broadcast against the likelihood's
    batch shape followed by `axes` more axes.
    """

    weight: Tensor
    x: Tensor
    y: Tensor | None = None
    """`x` again, if None."""
    axes: int = 0
    through: Callable[[Tensor], Tensor] | None = None
    """A linear map to apply to dx first."""
    through_y: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Source:
    """The terms of one likelihood, and the shape of its batch of independent draws."""

    name: str
    shape: tuple[int, ...]
    terms: Sequence[Term]


def scale_terms(factor: Tensor | Array, terms: Sequence[Term]) -> list[Term]:
    """Multiply each row's information by its entry of `factor`."""
    return [replace(term, weight=term.weight * pt.shape_padright(factor, term.axes)) for term in terms]


def matrix_terms(entry: Callable[[int, int], Any], parameters: Sequence[Tensor]) -> list[Term]:
    """The terms of the symmetric information matrix about `parameters` that has this entry at (i, j)."""
    pairs = itertools.combinations_with_replacement(range(len(parameters)), 2)
    return [
        Term(
            (1 if i == j else 2) * pt.as_tensor(value, dtype="float64"),
            parameters[i],
            None if i == j else parameters[j],
        )
        for i, j in pairs
        if hasattr(value := entry(i, j), "owner") or value != 0
    ]


@functools.singledispatch
def closed_form(op: Any, *parameters: Tensor) -> list[Term] | None:
    """The information in one draw of a distribution, or None if no formula is known."""
    return None


def is_selection(x: Tensor) -> bool:
    """Whether x only picks entries of its first input, as an index or a Deterministic does."""
    op = x.owner.op if x.owner else None
    picks = is_kind(op, "DimShuffle", "ViewOp", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
    return picks or is_kind(getattr(op, "scalar_op", None), "Identity")


def argument_of(kind: str, x: Tensor) -> Tensor | None:
    """The z for which x = f(z), if the graph shows that x is made by the scalar function `kind`."""
    if is_selection(x):
        inner = argument_of(kind, x.owner.inputs[0])
        return None if inner is None else x.owner.op(inner, *x.owner.inputs[1:])
    return x.owner.inputs[0] if x.owner and is_kind(getattr(x.owner.op, "scalar_op", None), kind) else None


def log(x: Tensor) -> Tensor:
    """The logarithm of x, which undoes a log link exactly."""
    inner = argument_of("Exp", x)
    return pt.log(x) if inner is None else inner


def safe_ratio(numerator: Tensor, x: Tensor) -> Tensor:
    """Divide by a probability or a rate x, and give 0 where x is 0: an impossible outcome carries no information."""
    vanishes = pt.lt(x, 1e-300)
    return pt.switch(vanishes, 0.0, numerator / pt.switch(vanishes, 1.0, x))

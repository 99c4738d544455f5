"""A canonical family as the rest of the package sees it, with the checks of its parameters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import freeze_data
from pymc_razor.errors import RazorError, UnsupportedModelError
from pymc_razor.execution.quiet import quietly
from pymc_razor.numerics.exponential_family.cumulative import Cumulative
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.numerics.exponential_family.interpolation import Interpolated
from pymc_razor.numerics.exponential_family.measure import Undefined
from pymc_razor.numerics.exponential_family.space import Space
from pymc_razor.numerics.exponential_family.table import Growing
from pymc_razor.priors.maxent.formulas import Formulas, closed_forms
from pymc_razor.priors.maxent.functions import is_fixed, read_function, read_law
from pymc_razor.priors.maxent.measures import box_between, measure_of, refuse_missing_mass

# The fourth cumulant has this many entries to the fourth power.
MOST_FEATURES = 32

Parameter: TypeAlias = Literal["means", "multipliers"]


def format_row(values: Any) -> str:
    return "[" + ", ".join(f"{value:.10g}" for value in np.ravel(values)) + "]"


@contextmanager
def refusing_undefined(option: str) -> Iterator[None]:
    """The setting for reading the user's function over the whole base."""
    try:
        with quietly():
            yield
    except Undefined as found:
        raise RazorError(
            f"`{option}` is not finite at {format_row(found.outcome)}, where the base has mass. Use a base on which it "
            "is defined."
        ) from None


def as_rows(option: str, given: Any, count: int) -> Tensor:
    """A tensor whose last axis runs over the features. The entries of a list may be batches."""
    try:
        if isinstance(given, list | tuple) and any(hasattr(entry, "owner") for entry in given):
            rows = pt.stack(pt.broadcast_arrays(*(pt.as_tensor(e).astype("float64") for e in given)), axis=-1)
        else:
            rows = given if hasattr(given, "owner") else pt.constant(np.asarray(given, float))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise TypeError(f"`{option}` must be numbers or tensors, one for each feature, not {given!r}.") from error
    rows = rows.astype("float64") if rows.ndim else rows.astype("float64")[None]
    if rows.type.shape[-1] not in (None, count):
        raise RazorError(
            f"`{option}` has {rows.type.shape[-1]} entries on its last axis, and needs one for each feature: {count}. "
            "A batch goes on the leading axes, as in values[:, None]."
        )
    return pt.specify_shape(rows, (None,) * (rows.ndim - 1) + (count,))


class Family:
    """The working parts behind a `Canonical`: its base and features as functions, its formulas and its support.

    It is compared by identity, since it is one of the `__props__` of Ops.
    """

    def __init__(self, features: Callable[[Tensor], Any], base: Tensor) -> None:
        law = read_law("base", base)
        graphs = read_function("features", features, law)
        if len(graphs) > MOST_FEATURES:
            raise UnsupportedModelError(f"There are {len(graphs)} features, and the limit is {MOST_FEATURES}.")
        self.columns, self.count, self.shape = law.columns(graphs), len(graphs), law.shape
        self.is_discrete = law.is_discrete
        with refusing_undefined("features"):
            if closed := closed_forms(law, graphs):
                self.formulas, self.support = closed, box_between(closed.dual.measure.ranges[:, 0], self.shape)
            else:
                measure, self.support = measure_of(law, graphs)
                is_quick = self.count == 1 and not isinstance(measure, Space | Growing)
                self.formulas = Formulas((Interpolated if is_quick else Dual)(measure))
            self.dual = self.formulas.dual
            self._refuse_degenerate()
            refuse_missing_mass(law, self.dual)

    def _refuse_degenerate(self) -> None:
        if not len(self.dual.anchors[0]):
            raise RazorError(
                "No multipliers were found for which Z is finite: the features do not tame the base's tails. Add a "
                "feature that grows there, such as x**2, or use a bounded base."
            )
        if (combination := self.dual.dependence()) is not None:
            terms = " ".join(f"{c:+.6g} * f[{i}]" for i, c in enumerate(combination) if c)
            raise RazorError(
                f"The features are linearly dependent: {terms} is constant on the base, so their multipliers cannot "
                "be told apart. Remove one of those features."
            )

    def explain(self, kind: Parameter, row: Array) -> str:
        """Why no distribution has these parameters."""
        if not np.isfinite(row).all():
            return f"The {kind} {format_row(row)} are not finite."
        if kind == "multipliers":
            if self.dual.moments(row[None]).cumulants[0][0] != np.inf:
                return (
                    f"Z at the multipliers {format_row(row)} diverges, or is beyond the reach of quadrature in double "
                    "precision. Use less extreme multipliers, or centre and scale the features."
                )
            return f"Z diverges at the multipliers {format_row(row)}. {self._convergent(row)}"
        ranges = self.dual.measure.ranges
        for i in np.flatnonzero((row <= ranges[0]) | (row >= ranges[1])):
            return (
                f"No distribution on the base has the means {format_row(row)}: the mean of feature {i} must lie "
                f"strictly between {ranges[0, i]:.10g} and {ranges[1, i]:.10g}."
            )
        return (
            f"No distribution of this family has the means {format_row(row)}. Each lies in its feature's range, "
            f"{self._ranges}, but they contradict each other, need a heavier tail than a multiplier can give, or "
            "describe a distribution too narrow for double precision."
        )

    @property
    def _ranges(self) -> str:
        return ", ".join(f"({low:.6g}, {high:.6g})" for low, high in self.dual.measure.ranges.T)

    def _convergent(self, row: Array) -> str:
        inside = self.dual.anchors[0][0]
        if self.count > 1:
            return f"It is finite at {format_row(inside)}, for example."
        edge = self.dual.edge(inside, row)[0]
        return f"It is finite for a multiplier {'below' if row[0] > inside[0] else 'above'} {round(edge, 4) + 0:g}."

    def lacks(self, kind: Parameter, rows: Array) -> Array:
        """Which rows of parameters no distribution has."""
        with quietly():
            multipliers = self.dual.solve(rows) if kind == "means" else rows
            return ~np.isfinite(self.dual.moments(multipliers).cumulants[0])

    def as_parameters(self, kind: Parameter, given: Any) -> Tensor:
        """The parameters as a tensor. Numbers that no distribution has are refused."""
        rows = as_rows(kind, given, self.count)
        if is_fixed(known := freeze_data([rows])):
            values = np.array(evaluate(known)[0], float).reshape(-1, self.count)
            if (lacking := self.lacks(kind, values)).any():
                with quietly():
                    raise RazorError(self.explain(kind, values[lacking][0]))
        return rows

    def log_density(self, value: Tensor, multipliers: Tensor) -> Tensor:
        log_base, *features = self.columns.of(value)
        log_density = log_base + self.formulas.log_tilt(features, multipliers)
        return pt.switch((log_base > -np.inf) & self.formulas.exists(multipliers), log_density, np.float64(-np.inf))

    @cached_property
    def cumulative(self) -> Cumulative:
        if self.shape:
            raise NotImplementedError("A MaxEnt distribution on a vector base has no distribution function.")
        ends = float(self.support.lower), float(self.support.upper)
        return Cumulative(self.dual, self.columns, self.is_discrete, ends)

    def draw(self, multipliers: Array, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        distinct, which = np.unique(multipliers.reshape(-1, self.count), axis=0, return_inverse=True)
        if (lacking := ~np.isfinite(self.dual.moments(distinct).cumulants[0])).any():
            row = distinct[lacking][0]
            cause = f"No distribution has the means that were drawn; the features' ranges are {self._ranges}."
            raise RazorError(
                f"{self.explain('multipliers', row) if np.isfinite(row).all() else cause} There is nothing to draw "
                "from, so keep the hyperprior inside the family."
            )
        rows = np.broadcast_to(which.reshape(multipliers.shape[:-1]), size).ravel()
        return self.dual.measure.draw(distinct, rows, rng).reshape(size + self.shape)

    def centre(self, multipliers: Array) -> Array:
        """A typical outcome for each row, and any one of the base's where there is no distribution."""
        usable = np.isfinite(self.dual.moments(multipliers).cumulants[0])
        distinct, which = np.unique(
            np.where(usable[:, None], multipliers, self.dual.anchors[0][0]), axis=0, return_inverse=True
        )
        return self.dual.measure.centre(distinct)[which.ravel()].reshape(-1, *self.shape)

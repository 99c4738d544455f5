"""The expected squared score as a PyTensor Op, with a gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import run_in_python
from pymc_razor.compiler.program import Program
from pymc_razor.numerics.core.target import embedded
from pymc_razor.numerics.quadrature.expectation import MASS_TOLERANCE, Scored, ScoredFamily, ScoreMoments, moments
from pymc_razor.numerics.quadrature.tabulation import Table

# Forward differences, in units of the parameter's own resolution. The quadrature is good to 1e-9.
STEP = 2e-5
ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class OutcomeGraphs:
    """Outputs as graphs of the parameters and of `y`, which is an array of this shape."""

    y: Tensor
    shape: tuple[int, ...]
    outputs: Sequence[Tensor]


class InformationRule(ABC):
    """A way to compute the information in each row of a table of parameters, by quadrature."""

    varying: Sequence[int]
    """The columns that scores are taken for."""
    failures = 0
    """How many rows have failed the check of their mass."""

    @abstractmethod
    def moments(self, a: Array) -> ScoreMoments: ...

    def information(self, a: Array) -> Array:
        """The information for parameters on the last axis. It is NaN where the nodes do not hold the whole mass."""
        rows, where = np.unique(a.reshape(-1, a.shape[-1]), axis=0, return_inverse=True)
        result = np.full((len(rows), len(self.varying), len(self.varying)), np.nan)
        finite = np.flatnonzero(~np.isnan(rows).any(axis=1) & np.isfinite(rows[:, self.varying]).all(axis=1))
        for start in range(0, len(finite), ROWS_AT_ONCE):
            some = finite[start : start + ROWS_AT_ONCE]
            with np.errstate(all="ignore"):
                found = self.moments(rows[some])
            holds = np.abs(found.mass - 1) < MASS_TOLERANCE
            result[some[holds]] = found.information[holds]
            self.failures += int(np.sum(~holds))
        return result[where.ravel()].reshape(*a.shape[:-1], *result.shape[1:])

    def pullback(self, a: Array, information: Array, cotangent: Array) -> Array:
        """Carry a gradient with respect to the information back to the parameters, by forward differences."""
        gradient = np.zeros(np.broadcast_shapes(a.shape[:-1], cotangent.shape[:-2]) + a.shape[-1:])
        with np.errstate(all="ignore"):
            for j, column in enumerate(self.varying):
                size = np.abs(a[..., column])
                shifted = a.copy()
                shifted[..., column] += STEP * np.fmin(information[..., j, j] ** -0.5, 10 * np.maximum(size, 1))
                change = ((self.information(shifted) - information) * cotangent).sum(axis=(-2, -1))
                gradient[..., column] = np.nan_to_num(change / (shifted - a)[..., column], posinf=0.0, neginf=0.0)
        return gradient


@dataclass(eq=False)
class ArrayRule(InformationRule):
    """A rule that is given as a NumPy function."""

    function: Callable[[Array], ScoreMoments]
    varying: Sequence[int]

    def moments(self, a: Array) -> ScoreMoments:
        return self.function(a)


class TabulatedRule(InformationRule):
    """Another rule's information, interpolated in the one or two `columns` in which rows differ from `row`."""

    def __init__(self, rule: InformationRule, row: Array, columns: Sequence[int]) -> None:
        self.rule, self.varying, self._columns, size = rule, rule.varying, list(columns), len(rule.varying)
        self._table = Table(partial(_encoded, rule, row, self._columns), len(columns), size * (size + 1) // 2)

    def moments(self, a: Array) -> ScoreMoments:
        return self.rule.moments(a)

    def information(self, a: Array) -> Array:
        rows, size = a.reshape(-1, a.shape[-1]), len(self.varying)
        found, result = self._table(rows[:, self._columns]), np.empty((len(rows), size, size))
        for i in range(size):
            result[:, i, i] = np.exp(found[:, i])
        if size == 2:
            result[:, 0, 1] = result[:, 1, 0] = np.tanh(found[:, 2]) * np.exp((found[:, 0] + found[:, 1]) / 2)
        if (unfit := np.flatnonzero(np.isnan(found[:, 0]))).size:
            result[unfit] = super().information(rows[unfit])
        return result.reshape(*a.shape[:-1], size, size)


def _encoded(rule: InformationRule, row: Array, columns: list[int], x: Array) -> Array:
    """The logs of the diagonal and Fisher's z of the correlation, whose errors are relative ones of the determinant."""
    information = rule.information(embedded(x, np.array(columns), row))
    diagonal = np.einsum("rii->ri", information)
    return np.column_stack(
        [np.log(diagonal), np.arctanh(information[:, 0, 1:] / np.sqrt(diagonal[:, :1]) / np.sqrt(diagonal[:, 1:]))]
    )


@dataclass(eq=False)
class GraphRule(InformationRule):
    """A rule that is given as graphs, so that it can be pickled. Its programs are compiled where they are needed."""

    symbols: Sequence[Tensor]
    example: Array
    varying: Sequence[int]
    layout: Sequence[Tensor]
    humps: Sequence[OutcomeGraphs]
    body: OutcomeGraphs
    atoms: OutcomeGraphs | None
    is_discrete: bool

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "family"}

    def _program(self, graphs: OutcomeGraphs) -> Program:
        examples = dict(zip(self.symbols, self.example, strict=True))
        return Program(examples | {graphs.y: np.zeros(graphs.shape)}, graphs.outputs)

    def _score_function(self, graphs: OutcomeGraphs) -> Scored:
        program = self._program(graphs)

        def scored(a: Array, y: Array) -> tuple[Array, Array]:
            log_density, *scores = (np.broadcast_to(out.reshape(len(y), -1), y.shape) for out in program(*a.T, y))
            return log_density, np.stack(scores)

        return scored

    @cached_property
    def family(self) -> ScoredFamily:
        layout = Program(dict(zip(self.symbols, self.example, strict=True)), self.layout)
        humps = [self._program(hump) for hump in self.humps]
        return ScoredFamily(
            layout=lambda a: layout(*a.T),
            components=[lambda a, y, hump=hump: hump(*a.T, y)[0] for hump in humps],
            body=self._score_function(self.body),
            atoms=self._score_function(self.atoms) if self.atoms else None,
            is_discrete=self.is_discrete,
        )

    def moments(self, a: Array) -> ScoreMoments:
        # PyMC's Beta drops a term at a shape of exactly 1, and that term's derivative with it.
        a = np.where((a == 1) & np.isin(np.arange(a.shape[1]), self.varying), np.nextafter(1, 0), a)
        return moments(self.family, a, len(self.varying))


class _OfRule(Op):
    """An Op that calls a rule in Python, on whole batches at once."""

    __props__ = ("rule",)
    takes_batches = True

    def __init__(self, rule: InformationRule) -> None:
        self.rule = rule
        run_in_python(_OfRule)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        run_in_python(_OfRule)

    def __str__(self) -> str:
        return type(self).__name__


class ExpectedSquares(_OfRule):
    """The Op that takes parameters on the last axis to the information about the varying ones."""

    gufunc_signature = "(a)->(p,p)"

    def make_node(self, a: Tensor) -> Apply:
        size = len(self.rule.varying)
        return Apply(self, [a], [pt.tensor(dtype="float64", shape=(*a.type.shape[:-1], size, size))])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        outputs[0][0] = self.rule.information(inputs[0])

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, ...]]:
        return [(*arguments[-1][0][:-1], len(self.rule.varying), len(self.rule.varying))]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        return [ExpectedSquaresGradient(self.rule)(inputs[0], outputs[0], cotangents[0])]

    L_op = pullback


class ExpectedSquaresGradient(_OfRule):
    """The Op for the gradient of `ExpectedSquares`."""

    gufunc_signature = "(a),(p,p),(p,p)->(a)"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        outputs[0][0] = self.rule.pullback(*inputs)

    def infer_shape(self, *arguments: Any) -> list[tuple[Any, ...]]:
        return [arguments[-1][0]]

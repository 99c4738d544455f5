"""The measure of one scalar: its support and its kinks are read from the graphs."""

import itertools

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import RazorError
from pymc_razor.numerics.core.bisection import bisect
from pymc_razor.numerics.exponential_family.line import Line
from pymc_razor.numerics.exponential_family.pieces import FarIntegers, Integers, Segment
from pymc_razor.numerics.exponential_family.table import Table
from pymc_razor.numerics.quadrature.panels import LARGEST_INTEGER
from pymc_razor.priors.maxent.functions import Function

# A longer run of integers is summed through panels.
LONGEST_TABLE = 2048
MOST_OUTCOMES = 2**20
"""Of any table."""
# A condition that changes more often than this, as a periodic one does, is left to the adaptive rule.
MOST_BREAKS = 24
MOST_MARKS = 32
UNDERFLOW = -690.0
_SIZES = np.unique(np.r_[np.geomspace(1e-100, 1e100, 201), np.geomspace(1e-6, 1e9, 1501)])
_ROUGH_AT_ZERO = ("Abs", "Sign", "Log", "Log2", "Log10", "Sqrt", "Pow", "Sqr", "Reciprocal")
_ROUGH_AT_A_TIE = ("LT", "GT", "LE", "GE", "EQ", "NEQ", "Maximum", "Minimum", "Clip")
_PERIODIC = ("Mod", "IntDiv", "Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "Sin", "Cos", "Tan")


def _marks(columns: Function) -> Array:
    """The numbers in the graphs, since the place of a spike is nearly always one of them."""
    arrays = [v.data for v in ancestors(columns.graphs) if isinstance(v, Constant) and hasattr(v, "dtype")]
    found = np.unique(np.concatenate([np.zeros(1), *(np.ravel(a) for a in arrays if np.size(a) <= MOST_MARKS)]))
    return found[np.isfinite(found)]


def _levels(columns: Function) -> list[Tensor]:
    """Graphs at whose zeros a column may jump, kink or blow up."""
    levels = []
    for node in (v.owner for v in ancestors(columns.graphs) if v.owner):
        op, first = getattr(node.op, "scalar_op", None), node.inputs[:1]
        if is_kind(node.op, "Elemwise") and is_kind(op, *_ROUGH_AT_ZERO):
            levels += first
        elif is_kind(node.op, "Elemwise") and is_kind(op, *_ROUGH_AT_A_TIE):
            levels += [first[0].astype("float64") - other for other in node.inputs[1:]]
        elif is_kind(op, "Log1p"):
            levels.append(first[0] + 1)
    levels = [level for level in dict.fromkeys(levels) if depends(level, {columns.x})]
    # A mixture has a level for each component.
    sizes = Function(columns.x, [level.size for level in levels])(np.zeros(1))[0] if levels else []
    pairs = zip(levels, sizes, strict=True)
    return [v.ravel()[i] if v.ndim else v for v, size in pairs for i in range(min(int(size), MOST_BREAKS))]


def _breaks(columns: Function, marks: Array) -> Array:
    if not (graphs := _levels(columns)):
        return np.zeros(1)
    levels, grid = Function(columns.x, graphs), np.unique(np.r_[-_SIZES, _SIZES, marks])
    positive = levels(grid) > 0
    changes = positive[1:] != positive[:-1]
    point, level = np.nonzero(changes & (changes.sum(axis=0) <= MOST_BREAKS))
    rises, rows = positive[point + 1, level], np.arange(len(point))
    found = bisect(lambda x: levels(x)[rows, level] > 0, grid[point + rises], grid[point + ~rises])[1]
    found = np.unique(np.r_[0, found[np.abs(found) > _SIZES[0]]])
    return found[np.r_[True, np.diff(found) > 1e-12 * np.abs(found[1:])]]


def _is_rough(columns: Function) -> bool:
    """Whether the columns may differ from one integer to the next in a way that no polynomial follows."""
    for node in (v.owner for v in ancestors(columns.graphs) if v.owner):
        op = getattr(node.op, "scalar_op", None) if is_kind(node.op, "Elemwise") else None
        is_bitwise = is_kind(op, "BinaryBitOp") and all(v.dtype != "bool" for v in node.inputs)
        if (is_bitwise or is_kind(op, *_PERIODIC)) and depends(node.outputs[0], {columns.x}):
            return True
        if is_kind(node.op, "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1") and any(
            depends(index, {columns.x}) for index in node.inputs[1:]
        ):
            return True
    return False


def _no_mass() -> RazorError:
    return RazorError("The distribution has no mass anywhere. Check that its parameters are valid.")


def integer_ends(columns: Function) -> tuple[float, float]:
    """The least and the greatest integers with mass."""
    marks, powers = np.round(_marks(columns)).clip(-LARGEST_INTEGER, LARGEST_INTEGER), 2.0 ** np.arange(53)
    grid = np.unique(np.r_[np.arange(-LONGEST_TABLE, LONGEST_TABLE), powers, -powers, marks])
    found = np.flatnonzero(columns(grid)[:, 0] > -np.inf)
    if not found.size:
        raise _no_mass()
    inside, outside = found[[0, -1]], np.array([max(found[0] - 1, 0), min(found[-1] + 1, len(grid) - 1)])
    ends = np.round(bisect(lambda x: columns(np.round(x))[:, 0] > -np.inf, grid[inside], grid[outside])[0])
    lower, upper = np.where(inside == outside, [-np.inf, np.inf], ends + 0.0)
    return lower, upper


def scalar_measure(columns: Function, is_discrete: bool) -> tuple[Line | Table, float, float]:
    """The measure, and the ends of its support."""
    marks = _marks(columns)
    if is_discrete:
        (lower, upper), is_rough = integer_ends(columns), _is_rough(columns)
        if upper - lower < (MOST_OUTCOMES if is_rough else LONGEST_TABLE):
            outcomes = np.arange(lower, upper + 1)
            values = columns(outcomes)
            # The mass of a rounded variable is a difference of two probabilities, which ends where they underflow.
            rim = values[[0, -1]][is_rough & (np.abs(values[[0, -1], 0] - UNDERFLOW) < 75)]
            return Table(outcomes, values, rim), lower, upper
        tails = [FarIntegers(int(np.sign(end)), columns) for end in (lower, upper) if np.isinf(end)]
        marks = np.r_[marks[:MOST_MARKS], [] if is_rough else np.round(_breaks(columns, marks))]
        return Line([Integers(lower, upper, columns), *tails], marks, is_rough), lower, upper
    edges = np.r_[-np.inf, _breaks(columns, marks), np.inf]
    pieces = [Segment(lower, upper, columns) for lower, upper in itertools.pairwise(edges)]
    if not (pieces := [piece for piece in pieces if not piece.is_empty]):
        raise _no_mass()
    return Line(pieces, marks[:MOST_MARKS]), pieces[0].lower, pieces[-1].upper

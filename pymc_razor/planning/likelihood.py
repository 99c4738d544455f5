"""One observed variable's log likelihood as a function of the outcome too."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.basic import conditional_logp
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, evaluate, fold
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.rewrites.widening import widen_dtypes
from pymc_razor.compiler.surgery import depends, freeze_data, stabilise, substitute, with_safe_powers
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.information.rows import NotRowwise, Row, anatomy, base_of
from pymc_razor.model.reading.model_graph import ModelGraph, Observed
from pymc_razor.planning.truths import Shape
from pymc_razor.planning.walls import outside_support, scalar_op_of

# Points times nodes times rows in one call of a program.
LARGEST_CALL = 2**20


def _is_discrete(rv: Tensor) -> bool:
    """Censoring or truncating a count can give it a float's dtype."""
    if is_kind(rv.owner.op, "CensoredRV", "TruncatedRV"):
        return _is_discrete(rv.owner.inputs[0] if is_kind(rv.owner.op, "CensoredRV") else base_of(rv))
    return not rv.dtype.startswith("float")


class OutcomeLikelihood:
    """The log likelihood of one observed variable, as a function of both the parameters and a possible outcome.

    It has a term for each row of the design. Along an axis where all rows are alike, one stands for all.
    Points are rows that hold the raveled natural values of the variables in `names`.

    Attributes
    ----------
    rows
        The shape of the rows that are kept.
    copies
        How many rows of the design each stands for.
    """

    def __init__(self, model_graph: ModelGraph, names: Sequence[str], seen: Observed, varies: Shape) -> None:
        self.model_graph, self.seen, self.name = model_graph, seen, seen.name
        self.variables = [model_graph.free[name] for name in names]
        self.is_discrete = _is_discrete(seen.rv)
        ndim = seen.data.ndim - (getattr(seen.rv.owner.op, "ndim_supp", None) or 0)
        design, self.core = seen.data.shape[:ndim], seen.data.shape[ndim:]
        self.rows, built = design, None
        for axis, length in enumerate(np.broadcast_shapes((1,) * ndim, varies)):
            if length < design[axis]:
                fewer = (*self.rows[:axis], 1, *self.rows[axis + 1 :])
                # This fails if the parameters vary along the axis, or a user's `logp` needs the whole of its value.
                with suppress(ValueError, TypeError, IndexError, AssertionError, RuntimeError):
                    if self._value(trial := self._build(fewer)).shape == fewer:
                        self.rows, built = fewer, trial
        self.y, self._raw = built or self._build(design)
        if is_kind(seen.rv.owner.op, "CustomDistRV", "CustomSymbolicDistRV"):
            self._check_custom(design)
        self.copies = int(np.prod(design)) // int(np.prod(self.rows))
        # Folding makes shapes constant, which they must be before a graph is vectorised over the outcomes.
        examples, outside = model_graph.examples | {self.y: self._example(self.rows)}, outside_support(self._raw)
        (self.logp,) = fold(stabilise(in_logarithms([pt.broadcast_to(self._raw, self.rows)], examples)), examples)
        self._outside = None if outside is None else fold([outside], examples)[0]
        self._walls = set() if outside is None else set(ancestors([outside]))
        self._program = self._compile(self.logp)

    def _example(self, rows: Shape) -> Array:
        return self.seen.data[tuple(slice(size) for size in rows)].astype(self.seen.rv.dtype)

    def _build(self, rows: Shape) -> tuple[Tensor, Tensor]:
        model_graph, seen = self.model_graph, self.seen
        y = pt.tensor(dtype=seen.rv.dtype, shape=rows + self.core)
        others = {other: other.rv.type() for other in model_graph.observed if other is not seen}
        known = {free.rv: free.symbol for free in model_graph.free.values()} | {o.rv: v for o, v in others.items()}
        (rv,) = freeze_data(substitute([seen.rv], known))
        if rows + self.core != seen.data.shape:
            rv = change_dist_size(rv, rows)
        # Unlike pm.logp, this leaves no random variable behind for the sake of its shape.
        value = rv.type()
        (logp,) = substitute(list(conditional_logp({rv: value}, warn_rvs=False).values()), {value: y})
        examples = model_graph.examples | {y: self._example(rows)} | {v: other.data for other, v in others.items()}
        (logp,) = fold(with_safe_powers(widen_dtypes(freeze_data([logp]))), examples)
        if parents := [other.name for other, value in others.items() if depends(logp, {value})]:
            raise UnsupportedModelError(
                f"The likelihood of {seen.name!r} depends on the observed {quoted(parents)}, and a truth gives each "
                "variable on its own. To make those values part of the design, use them as plain data."
            )
        return y, logp

    def _value(self, built: tuple[Tensor, Tensor], outcomes: Array | None = None) -> Array:
        y, logp = built
        outcomes = self._example(y.type.shape[: y.ndim - len(self.core)]) if outcomes is None else outcomes
        return evaluate([logp], self.model_graph.examples | {y: outcomes})[0]

    def _check_custom(self, design: Shape) -> None:
        """A user's `logp` must have a term for each row, which reads that row's outcome alone."""
        whole, data = self._build(design), self._example(design)
        y, rng = whole[0], np.random.default_rng(0)
        values = self._value(whole)
        other = data + 1 if self.is_discrete else 0.9 * data + 0.05
        is_rowwise = values.shape == design
        for _ in range(4 * is_rowwise):
            kept = rng.random(design) < 0.5
            mixed = np.where(np.reshape(kept, design + (1,) * len(self.core)), data, other).astype(y.dtype)
            expected = np.where(kept, values, self._value(whole, other.astype(y.dtype)))
            is_rowwise &= np.allclose(self._value(whole, mixed), expected, equal_nan=True)
        if not is_rowwise:
            raise UnsupportedModelError(
                f"The `logp` of {self.name!r} must return one term for each independent outcome, as the truth does. "
                "Do not sum it, and give a multivariate one a `signature`."
            )
        same = np.broadcast_to(self._example(self.rows), data.shape)
        if not np.allclose(self._value(whole, same), self._value((self.y, self._raw)), equal_nan=True):
            self.rows, (self.y, self._raw) = design, whole

    def _compile(self, graph: Tensor) -> Program:
        return Program({v.symbol: v.initial for v in self.variables} | {self.y: self._example(self.rows)}, [graph])

    def _run(self, program: Program, points: Array, nodes: Array) -> Array:
        """At each point and node. `nodes` may have its own first axis for the points."""
        nodes = np.broadcast_to(nodes, (len(points), *nodes.shape[-2 - len(self.core) :]))
        step, count = max(1, LARGEST_CALL // nodes[0].size), nodes.shape[1]
        ends, results = np.cumsum([v.initial.size for v in self.variables], dtype=int), []
        for start in range(0, len(points), step):
            parts = np.split(points[start : start + step].repeat(count, axis=0), ends, axis=1)
            values = [
                part.reshape(len(part), *v.initial.shape).astype(v.initial.dtype, copy=False)
                for part, v in zip(parts, self.variables, strict=False)
            ]
            outcomes = nodes[start : start + step].reshape(-1, *self.rows, *self.core)
            results.append(program(*values, self._cast(outcomes))[0].reshape(len(outcomes) // count, count, -1))
        return np.concatenate(results)

    def _cast(self, outcomes: Array) -> Array:
        return outcomes.astype(float if self.y.dtype.startswith("float") else "int64", copy=False)

    def values(self, points: Array, nodes: Array) -> Array:
        """With shape (points, nodes, rows)."""
        return self._run(self._program, points, nodes)

    def excludes(self, points: Array, nodes: Array) -> Array:
        """Whether each point's support leaves out each node, in any row."""
        if self._outside is None:
            return np.zeros((len(points), len(nodes)), bool)
        return self._run(self._compile(self._outside), points, nodes)[..., 0].astype(bool)

    def at(self, graph: Tensor, nodes: Array | Tensor) -> Tensor:
        """A graph of the outcome, for each of the nodes along a first axis."""
        shape = (-1, *self.rows, *self.core)
        if isinstance(nodes, np.ndarray):
            nodes = pt.constant(self._cast(nodes).reshape(shape), dtype=self._cast(nodes).dtype)
        else:
            nodes = nodes.reshape((nodes.type.shape[0], *shape[1:]))
        return vectorize_graph(graph, {self.y: nodes}) if depends(graph, {self.y}) else graph[None]

    def expectation(self, nodes: Array | Tensor, weights: Array | Tensor, extremes: Array) -> Tensor:
        """The weighted sum over the nodes, or -inf where the support leaves out any of them or of `extremes`."""
        values = self.at(self.logp, nodes)
        result = (values * weights.reshape((-1, *self.rows))).sum()
        # Weights that are zero or negative would make NaN of an impossible outcome.
        impossible = pt.eq(values.sum(), -np.inf)
        if self._outside is not None:
            impossible |= pt.any(self.at(self._outside, extremes))
        return pt.switch(impossible, np.float64(-np.inf), result)

    @cached_property
    def kinks(self) -> Tensor | None:
        """The outcomes at which the formula changes, as at |y - mu|, with shape (kinks, rows)."""
        if self.is_discrete or self.core:
            return None
        gaps = []
        for v in ancestors([self._raw]):
            if v not in self._walls and v.owner and is_kind(v.owner.op, "Elemwise"):
                if is_kind(scalar_op_of(v), "Abs", "Sign"):
                    gaps.append(v.owner.inputs[0])
                elif is_kind(scalar_op_of(v), "LT", "GT", "LE", "GE", "Maximum", "Minimum"):
                    gaps.append(v.owner.inputs[0] - v.owner.inputs[1])
        roots = [root for gap in gaps if (root := self._root(gap)) is not None]
        distinct: dict[bytes, Tensor] = {}
        for root, place in roots:
            distinct.setdefault(np.round(place, 9).tobytes(), root)
        return pt.stack(list(distinct.values())) if distinct else None

    def _root(self, gap: Tensor) -> tuple[Tensor, Array] | None:
        """Where `gap` is zero and its value at some point, if it is linear in the outcome or in its logarithm."""
        if not depends(gap, {self.y}) or not depends(gap, self.model_graph.examples) or gap.ndim > len(self.rows) + 1:
            return None
        rng = np.random.default_rng(0)
        point = {
            v.symbol: v.initial if v.is_discrete else v.initial + 0.01 * rng.random(v.initial.shape)
            for v in self.model_graph.free.values()
        }
        for forward, backward in ((np.positive, pt.as_tensor), (np.exp, pt.exp)):
            lines = [substitute([gap], {self.y: np.full(self.rows, forward(u))})[0] for u in (0.0, 1.0, 2.5)]
            at_0, at_1, further = evaluate(lines, point)
            if np.allclose(further - at_0, 2.5 * (at_1 - at_0), rtol=1e-6, atol=0) and np.any(at_1 != at_0):
                root = backward(lines[0] / (lines[0] - lines[1]))
                if gap.ndim > len(self.rows):
                    return None
                root = pt.broadcast_to(root, self.rows).ravel()
                return root, evaluate([root], point)[0]
        return None

    @cached_property
    def _kink_program(self) -> Program:
        return self._compile(self.kinks)

    def kinks_at(self, points: Array) -> Array:
        """With shape (points, kinks, rows)."""
        count = int(np.prod(self.rows))
        if self.kinks is None:
            return np.empty((len(points), 0, count))
        return self._run(self._kink_program, points, np.zeros((1, count))).reshape(len(points), -1, count)

    def atoms(self) -> Array:
        """The places of a continuous likelihood's point masses, with a column for each row."""
        row, count = Row(self.model_graph), int(np.prod(self.rows))
        try:
            points = anatomy(row.of(self.seen.rv)).points
        except NotRowwise:
            points = []
        examples = dict.fromkeys(row.symbols, 1.0)
        columns = [np.broadcast_to(v, self.seen.data.shape) for v in evaluate(row.values, self.model_graph.examples)]
        kept = [column[tuple(slice(size) for size in self.rows)].ravel() for column in columns]
        program = Program(examples, [point.astype("float64") for point in points])
        return np.array(program(*kept, size=count)).reshape(len(points), count)

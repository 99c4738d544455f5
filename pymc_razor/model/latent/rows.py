"""A log density as a sum of *rows*, each of which depends on only a few latent values."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from scipy import sparse

from pymc_razor.array_types import Array, Tensor, cuts_for, side_by_side
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.surgery import stabilise, total
from pymc_razor.model.latent.degrees import core_op, degrees_in
from pymc_razor.model.latent.part import LatentPart, Unsuitable, repeated
from pymc_razor.numerics.laplace.field import Given, take
from pymc_razor.numerics.laplace.sparsity import differs, find_pattern

# The rows' dependence on the latent values is looked for at this many points.
TRIALS = 3
# The most values of rows that are held at once.
MOST_ENTRIES = 2**22


def _conditions(condition: Tensor) -> Iterator[Tensor]:
    """The arrays of comparisons that must all hold for a check to pass."""
    node = condition.owner
    if node and is_kind(core_op(node), "All", "MakeVector", "AND", "ScalarFromTensor", "DimShuffle"):
        for part in node.inputs:
            yield from _conditions(part)
    else:
        yield pt.as_tensor(condition)


class _Opener:
    """Splits terms into the finest arrays whose entries add up to the same total."""

    def __init__(self, part: LatentPart) -> None:
        self._latent = degrees_in(part.graphs, part.values)
        arrays = [v for v in ancestors(part.graphs) if type(v.type) is pt.TensorType]
        self._sizes = {v: np.size(value) for v, value in zip(arrays, evaluate(arrays, part.examples), strict=True)}

    def __call__(self, term: Tensor) -> list[Tensor]:
        node = term.owner
        if node is None or term not in self._latent:
            return [term]
        op, inputs = core_op(node), node.inputs
        if getattr(op, "can_be_replaced_by_ninf", False):
            # One invalid entry makes the whole term -inf, but it is that entry's own group that is impossible.
            walls = [pt.switch(c, np.float64(0), -np.inf) for given in inputs[1:] for c in _conditions(given)]
            return [*self(inputs[0]), *walls]
        if is_kind(op, "Sum", "MakeVector", "DimShuffle", "Reshape", "SpecifyShape", "Identity") or (
            is_kind(op, "Cast") and term.dtype.startswith("float")
        ):
            return [row for v in (inputs if is_kind(op, "MakeVector") else inputs[:1]) for row in self(v)]
        factors = self._factors(node)
        opened = {v: self(v) for v, _ in factors}
        if all(len(rows) == 1 and self._sizes.get(rows[0], 0) <= self._sizes[v] for v, rows in opened.items()):
            return [term]
        times = {v: np.float64(self._sizes[term] / max(self._sizes[v], 1)) for v in opened}
        return [row * (factor * times[v]) for v, factor in factors for row in opened[v]]

    def _factors(self, node: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The inputs of which a node is a weighted sum, each with its weight. Empty if it is none."""
        op, inputs = core_op(node), node.inputs
        if is_kind(op, "Add", "Sub", "Neg"):
            signs = [1] * len(inputs) if is_kind(op, "Add") else [1, -1][-len(inputs) :]
            return list(zip(inputs, signs, strict=True))
        scales = [v.sum() for v in inputs if v not in self._latent and self._sizes.get(v) == 1]
        if is_kind(op, "Mul") and len(scales) == len(inputs) - 1:
            return [(next(v for v in inputs if v in self._latent), pt.mul(*scales, 1))]
        return []


class Rows:
    """The rows of a `LatentPart`, and which latent values each depends on.

    Parameters
    ----------
    starts, others
        Two sets of latent values, each of shape (trial, value), that differ in every entry.
    most
        `TooDense` is raised if a row depends on more latent values than this.
    """

    def __init__(self, part: LatentPart, starts: Array, others: Array, most: int) -> None:
        self.part, opener = part, _Opener(part)
        rows = [row.astype("float64") for term in part.graphs for row in opener(term)]
        rows = stabilise(in_logarithms(rows, part.examples))
        latent = degrees_in(rows, part.values)
        self._graphs = [total([row for row in rows if row not in latent]), *(row for row in rows if row in latent)]
        self._program = Program(part.examples, self._graphs)
        if self._program.unbatched:
            raise Unsuitable("their density has a loop or an Op that cannot be evaluated in batches")
        some = take(part.probes, slice(len(starts)))
        self._shapes = [array.shape[1:] for array in part.run(self._program, some, starts[:, None])]
        self._cuts = cuts_for(math.prod(shape) for shape in self._shapes)
        base = self._all(some, starts[:, None])
        self.count = base.shape[2]

        def changes(masks: Array) -> Array:
            return differs(self._all(some, np.where(masks, others[:, None], starts[:, None])), base).any(axis=0)

        self.pattern = find_pattern(changes, self.count, part.size, most)

    def _all(self, given: Given, z: Array) -> Array:
        return side_by_side(self.part.run(self._program, given, z), z.shape[:2])

    def adder(self, owners: Array, count: int) -> list[sparse.csr_array]:
        """What `sums` needs to add each row into one of `count` sums, given the number of that sum for each row."""
        whole = sparse.csc_array((np.ones(self.count), (owners, np.arange(self.count))), shape=(count, self.count))
        return [sparse.csr_array(whole[:, cut]) for cut in self._cuts]

    def sums(self, adder: Sequence[sparse.csr_array], given: Given, z: Array) -> Array:
        """The sums of the rows at latent values of shape (point, trial, value), with shape (point, trial, sum)."""
        if z.shape[1] > 1 and z.shape[0] * z.shape[1] * self.count > MOST_ENTRIES:
            return np.hstack([self.sums(adder, given, half) for half in np.array_split(z, 2, axis=1)])
        arrays = [array.reshape(len(array), -1).T for array in self.part.run(self._program, given, z)]
        found = sum(matrix @ array for matrix, array in zip(adder, arrays, strict=True))
        if np.isnan(found).any():
            # A row is NaN where its parameters are invalid, and a check then makes the sum -inf.
            walls = sum(matrix @ (array == -np.inf) for matrix, array in zip(adder, arrays, strict=True))
            found = np.where(walls, -np.inf, found)
        return np.ascontiguousarray(np.transpose(found)).reshape(*z.shape[:2], -1)

    def _weighted(self, gradient: str) -> Program:
        weights = {pt.tensor(dtype="float64", shape=shape): np.ones(shape) for shape in self._shapes}
        graph = total([weight * rows for weight, rows in zip(weights, self._graphs, strict=True)])
        reals = [symbol for symbol in self.part.given if symbol.dtype.startswith("float")]
        return Program(self.part.examples | weights, [graph], gradient=gradient, of=reals, with_value=False)  # type: ignore[arg-type]

    @cached_property
    def _quick(self) -> Program:
        return self._weighted("quick")

    @cached_property
    def _careful(self) -> Program:
        return self._weighted("careful")

    def gradient(self, owners: Array, weights: Array, given: Given, z: Array) -> list[Array]:
        """The derivatives in the given arrays of the sums, weighted with shape (point, trial, sum), over all trials."""
        each = weights.reshape(-1, weights.shape[2])
        pieces = zip(self._cuts, self._shapes, strict=True)
        spread = [each.take(owners[cut], axis=1).reshape(len(each), *shape) for cut, shape in pieces]
        arrays = [*self.part.coordinates.split(z.reshape(len(each), -1)), *repeated(given, z.shape[1]), *spread]
        found = self._quick(*arrays)
        if any(np.isnan(array).any() for array in found):
            found = self._careful(*arrays)
        slopes = (array.reshape(*z.shape[:2], *array.shape[1:]).sum(axis=1) for array in found)
        return [
            next(slopes) if s.dtype.startswith("float") else np.zeros(a.shape)
            for s, a in zip(self.part.given, given, strict=True)
        ]

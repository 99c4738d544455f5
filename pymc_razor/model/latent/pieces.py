"""The log density of latent values, taken apart into linear predictors and a function of those."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from scipy import sparse

from pymc_razor.array_types import Array, Tensor, cuts_for, side_by_side
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.surgery import depends, stabilise, substitute, total
from pymc_razor.model.latent.degrees import linear_predictors, without_checks
from pymc_razor.model.latent.part import PROBES, LatentPart, Unsuitable, repeated
from pymc_razor.numerics.laplace.assembly import Assembly
from pymc_razor.numerics.laplace.field import LONG_STEP, Given, take, trial_steps
from pymc_razor.numerics.laplace.reduced_rows import NoPivots, Pivots, ReducedRows, find_pivots
from pymc_razor.numerics.laplace.sparsity import differs, find_pattern

# A single predictor that reads more values than this, such as an ICAR's sum, is kept out of the band.
LONGEST_ROW = 64
MOST_DENSE = 2000
# Numbers in the slopes or the curvatures at all the probes, beyond which the rows are not reduced: 240 MB.
LARGEST_PROBING = 3 * 10**7


def _extremes(probes: Given) -> list[Array]:
    """Two points at which each given entry is as far from zero, and as near to it, as at any probe."""
    return [np.take_along_axis(a, np.argsort(np.abs(a * 1.0), axis=0)[[-1, 0]], axis=0) for a in probes]


class Pieces:
    """The programs from which a `Field` is made: the linear predictors, and the density as a function of them."""

    def __init__(self, part: LatentPart, is_quadratic: bool) -> None:
        self.part, graphs = part, without_checks(part.graphs)
        predictors = linear_predictors(graphs, part.values, is_quadratic=is_quadratic)
        examples = dict(zip(predictors, evaluate(predictors, part.examples), strict=True))
        slopes = {v: self._slope(v) for v in predictors if examples[v].size == 1 and part.size > LONGEST_ROW}
        self._sums = [slope for slope in slopes.values() if self._is_long(slope)]
        predictors.sort(key=lambda v: slopes.get(v) in self._sums)
        symbols = {pt.tensor(dtype=v.dtype, shape=v.type.shape): v for v in predictors}
        inputs = {symbol: examples[v] for symbol, v in symbols.items()} | part.given_examples
        outer = [total(substitute(some, {v: s for s, v in symbols.items()})) for some in (graphs, part.graphs)]
        if not is_quadratic:
            outer = stabilise(in_logarithms(outer, inputs | part.coordinates.examples))
        self._outer, self._symbols = outer[0], list(symbols)
        self._shapes = [examples[v].shape for v in predictors]
        self._cuts = cuts_for(examples[v].size for v in predictors)
        self._predictors = Program(part.examples, predictors)
        # What is linear in the values all the way adds nothing to the curvature.
        curved = substitute(outer[:1], {v: pt.constant(0 * start) for v, start in part.coordinates.examples.items()})
        self._pull = Program(inputs, curved, gradient="quick", of=list(symbols), with_value=False)
        self._joint = Program(part.examples, substitute(outer[1:], symbols), gradient="quick", of=part.values)
        if self._pull.unbatched or self._joint.unbatched:
            raise Unsuitable("their density has a loop or an Op that cannot be evaluated in batches")
        self.count = self._cuts[-1].stop

    def _slope(self, predictor: Tensor) -> Program:
        return Program(self.part.examples, [predictor.sum()], gradient="quick", of=self.part.values, with_value=False)

    def _slopes(self, slope: Program, given: Given, count: int) -> Array:
        return side_by_side(self.part.run(slope, given, np.zeros((count, 1, self.part.size))), (count, 1))

    def _is_long(self, slope: Program) -> bool:
        return int(self._slopes(slope, _extremes(self.part.probes), 2).any(axis=0).sum()) > LONGEST_ROW

    def sums(self, given: Given, count: int) -> Array:
        found = [self._slopes(slope, given, count) for slope in self._sums]
        return np.hstack(found) if found else np.empty((count, 0, self.part.size))

    def joint(self, given: Given, z: Array) -> tuple[Array, Array]:
        value, *slopes = self.part.run(self._joint, given, z[:, None])
        return value, side_by_side(slopes, z.shape[:1])

    def predictors(self, given: Given, z: Array) -> Array:
        return side_by_side(self.part.run(self._predictors, given, z), z.shape[:2])

    def _split(self, rows: Array) -> list[Array]:
        return [rows[:, cut].reshape(len(rows), *shape) for cut, shape in zip(self._cuts, self._shapes, strict=True)]

    def pull(self, given: Given, predictors: Array) -> Array:
        rows = predictors.reshape(-1, self.count)
        arrays = [*self._split(rows), *repeated(given, predictors.shape[1])]
        return side_by_side(self._pull(*arrays), predictors.shape[:2])

    def assembly(self, is_quadratic: bool) -> Assembly:
        """Find the patterns of the two factors of the Hessian, by trial."""
        part, rng, extremes = self.part, np.random.default_rng(0), _extremes(self.part.probes)
        some, start = (
            take(part.probes, slice(2)),
            part.coordinates.initial + 0.1 * rng.standard_normal((2, 1, part.size)),
        )
        base = np.zeros((2, 1, self.count)) if is_quadratic else self.predictors(some, start)
        steps = (LONG_STEP if is_quadratic else 0.3) * rng.uniform(0.5, 1, self.count)
        some = extremes if is_quadratic else some
        pulls = self.pull(some, base)
        hessian = find_pattern(
            lambda masks: differs(self.pull(some, base + masks * steps), pulls).any(axis=0),
            *(self.count, self.count, MOST_DENSE),
        )
        # A curvature that rounding hid at the probes may show elsewhere.
        is_curved = np.diff(hessian.indptr) > 0
        is_curved = np.concatenate([np.full_like(is_curved[cut], is_curved[cut].any()) for cut in self._cuts])
        hessian = sparse.csr_array(hessian + hessian.T + sparse.diags_array(is_curved, dtype=bool))
        is_curved[self.count - len(self._sums) :] = False
        zero, sizes = self.predictors(extremes, np.zeros((2, 1, part.size))), LONG_STEP * rng.uniform(0.5, 1, part.size)

        def changes(masks: Array) -> Array:
            found = self.predictors(extremes, np.broadcast_to(masks * sizes, (2, *masks.shape)))
            return differs(found, zero).any(axis=0) & is_curved

        labels = np.concatenate([np.full(len(axes), i) for i, axes in enumerate(part.coordinates.axes.values())])
        return Assembly(find_pattern(changes, self.count, part.size, MOST_DENSE), hessian, labels)

    def _pivots(self, measure: Callable[[Given, Array], Array], masks: Array) -> tuple[Pivots, Array]:
        """The pivots of a linear function's value at zero and its slopes for each colour, and the points for those."""
        trials, probes = trial_steps(masks, LONG_STEP), self.part.probes
        if PROBES * len(trials) * self.count > LARGEST_PROBING:
            raise NoPivots
        found = np.array([measure(take(probes, slice(i, i + 1)), trials[None])[0] for i in range(PROBES)])
        found[:, 1:] = (found[:, 1:] - found[:, :1]) / LONG_STEP
        return find_pivots(found.reshape(PROBES, -1)), trials

    def _reader(
        self, program: Program, places: Array, inputs: Callable[[int], dict[int, Array]]
    ) -> Callable[[Given, int], Array]:
        """A function for the entries at `places` of what `_pivots` measured. `inputs` are those for one trial."""
        trials, rows = np.divmod(places, self.count)
        cases = [(inputs(trial), rows[trials == trial]) for trial in np.unique(trials)]
        some = program.picked([*cases, (inputs(0), np.unique(rows))])
        at_zero = len(places) + np.searchsorted(np.unique(rows), rows)

        def read(given: Given, count: int) -> Array:
            (found,) = some(*given, size=count)
            return np.where(trials, (found[:, : len(places)] - found[:, at_zero]) / LONG_STEP, found[:, at_zero])

        return read

    def reduced(self, assembly: Assembly) -> tuple[Callable[[Given, int], tuple[Array, Array, Array]], int]:
        """A `Field.quadratic` that does not go through the rows, and its cost. Without one it raises `NoPivots`."""
        part = self.part
        if self._sums:
            raise NoPivots
        slopes, points = self._pivots(self.predictors, assembly.jacobian_masks)
        curvatures, predictors = self._pivots(self.pull, -1.0 * assembly.hessian_masks)
        rows = ReducedRows(assembly, slopes, curvatures)

        def first_rows(arrays: list[Array]) -> dict[int, Array]:
            return {i: array[0] for i, array in enumerate(arrays)}

        read_slopes = self._reader(
            self._predictors, slopes.places, lambda i: first_rows(part.coordinates.split(points[[i]]))
        )
        read_curvatures = self._reader(
            self._pull, curvatures.places, lambda i: first_rows(self._split(predictors[[i]]))
        )
        nothing = {
            s: pt.constant(np.zeros(shape, s.dtype)) for s, shape in zip(self._symbols, self._shapes, strict=True)
        }
        checks = [v for node in toposort(part.graphs) if is_kind(node.op, "CheckAndRaise") for v in node.inputs[1:]]
        holds = pt.all([np.array(True), *(check for check in checks if not depends(check, part.values))])
        graph = pt.switch(holds, substitute([self._outer], nothing)[0], np.nan)
        rest = Program(part.examples, [graph], gradient="quick", of=part.values)

        def quadratic(given: Given, count: int) -> tuple[Array, Array, Array]:
            entries, value, gradient = rows(read_slopes(given, count), read_curvatures(given, count))
            other, *slopes = part.run(rest, given, np.zeros((count, 1, part.size)))
            return entries, value + other, gradient + side_by_side(slopes, (count,))

        return quadratic, rows.cost + rest.work

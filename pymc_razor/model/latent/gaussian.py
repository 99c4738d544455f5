"""Latent values that are Gaussian given the rest, and Gaussian fields under other likelihoods."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.surgery import stabilise, substitute, total
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.latent.degrees import degrees_in, linear_predictors, without_checks
from pymc_razor.model.latent.part import LatentPart, Reduction, Sampler, Unsuitable, repeated, side_by_side
from pymc_razor.model.reading.model_graph import Free
from pymc_razor.numerics.laplace.assembly import Assembly
from pymc_razor.numerics.laplace.field import LONG_STEP, Field, Given, take
from pymc_razor.numerics.laplace.sparsity import TooDense, differs, find_pattern

# A single predictor that reads more values than this, such as an ICAR's sum, is kept out of the band.
LONGEST_ROW = 64
MOST_DENSE = 2000
# Annealing aims at this variance of the log weights.
WEIGHT_VARIANCE = 0.4
FEWEST_STAGES, MOST_STAGES = 3, 400
PILOT_DRAWS = 48


def is_unbounded(variable: Free) -> bool:
    """Whether a variable ranges over a whole vector space."""
    return not variable.is_discrete and all(is_kind(s, "ZeroSumTransform") for s in steps_of(variable.transform))


def _extremes(probes: Given) -> list[Array]:
    """Two points at which each given entry is as far from zero, and as near to it, as at any probe."""
    return [np.take_along_axis(a, np.argsort(np.abs(a * 1.0), axis=0)[[-1, 0]], axis=0) for a in probes]


class _Pieces:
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
        # What is linear in the values all the way adds nothing to the curvature.
        inputs |= part.coordinates.examples
        outer = [total(substitute(some, {v: s for s, v in symbols.items()})) for some in (graphs, part.graphs)]
        if not is_quadratic:
            outer = stabilise(in_logarithms(outer, inputs))
        self._shapes = [examples[v].shape for v in predictors]
        self._ends = np.cumsum([examples[v].size for v in predictors])
        self._predictors = Program(part.examples, predictors)
        self._pull = Program(inputs, outer[:1], gradient="quick", of=list(symbols))
        self._joint = Program(part.examples, substitute(outer[1:], symbols), gradient="quick", of=part.values)
        if self._pull.unbatched or self._joint.unbatched:
            raise Unsuitable("their density has a loop or an Op that cannot be evaluated in batches")
        self.count = int(self._ends[-1])

    def _slope(self, predictor: Tensor) -> Program:
        return Program(self.part.examples, [predictor.sum()], gradient="quick", of=self.part.values)

    def _slopes(self, slope: Program, given: Given, count: int) -> Array:
        return side_by_side(self.part.run(slope, given, np.zeros((count, 1, self.part.size)))[1:], (count, 1))

    def _is_long(self, slope: Program) -> bool:
        return int(self._slopes(slope, _extremes(self.part.probes), 2).any(axis=0).sum()) > LONGEST_ROW

    def sums(self, given: Given, count: int) -> Array:
        found = [self._slopes(slope, given, count) for slope in self._sums]
        return np.hstack([np.empty((count, 0, self.part.size)), *found])

    def joint(self, given: Given, z: Array) -> tuple[Array, Array]:
        value, *slopes = self.part.run(self._joint, given, z[:, None])
        return value, side_by_side(slopes, z.shape[:1])

    def predictors(self, given: Given, z: Array) -> Array:
        return side_by_side(self.part.run(self._predictors, given, z), z.shape[:2])

    def pull(self, given: Given, predictors: Array) -> Array:
        rows = predictors.reshape(-1, self.count)
        pieces = zip(np.split(rows, self._ends[:-1], axis=1), self._shapes, strict=True)
        values = self.part.coordinates.split(np.broadcast_to(0.0, (len(rows), self.part.size)))
        arrays = [*(a.reshape(len(rows), *shape) for a, shape in pieces), *repeated(given, predictors.shape[1])]
        return side_by_side(self._pull(*arrays, *values)[1:], predictors.shape[:2])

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
        is_curved = np.concatenate([np.full(len(p), p.any()) for p in np.split(is_curved, self._ends[:-1])])
        hessian = sparse.csr_array(hessian + hessian.T + sparse.diags_array(is_curved, dtype=bool))
        is_curved[self.count - len(self._sums) :] = False
        zero, sizes = self.predictors(extremes, np.zeros((2, 1, part.size))), LONG_STEP * rng.uniform(0.5, 1, part.size)

        def changes(masks: Array) -> Array:
            found = self.predictors(extremes, np.broadcast_to(masks * sizes, (2, *masks.shape)))
            return differs(found, zero).any(axis=0) & is_curved

        labels = np.concatenate([np.full(len(axes), i) for i, axes in enumerate(part.coordinates.axes.values())])
        return Assembly(find_pattern(changes, self.count, part.size, MOST_DENSE), hessian, labels)


class GaussianIntegral(Reduction):
    """The exact integral over values in which the log density is quadratic."""

    description = "exactly, as they are Gaussian given the rest"

    def __init__(self, part: LatentPart, is_quadratic: bool = True) -> None:
        self.part, pieces = part, _Pieces(part, is_quadratic)
        try:
            assembly = pieces.assembly(is_quadratic)
        except TooDense:
            raise Unsuitable("too many of them depend on each other for a sparse factorisation") from None
        start = part.coordinates.initial
        self.field = Field(pieces.joint, pieces.predictors, pieces.pull, pieces.sums, assembly, is_quadratic, start)
        self.cost = assembly.cost + pieces.count * (30 + 4 * len(assembly.jacobian_masks))

    def log_mass(self, given: Given, count: int) -> Array:
        fit = self.field.fit(given, count)
        return np.where(fit.top == -np.inf, -np.inf, fit.log_mass)

    def sampler(self, given: Given, count: int) -> Sampler:
        fit = self.field.fit(given, count)
        return lambda rng: (fit.mode + fit.factor.colour(rng.standard_normal(fit.mode.shape)), np.zeros(count))

    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        fit, noise = self.field.fit(given, count), 2 * rng.standard_normal((count, self.part.size))
        return fit.mode + fit.factor.colour(noise), fit.top - (noise**2).sum(axis=1) / 2 + 0 * fit.factor.log_det


class FieldIntegral(GaussianIntegral):
    """Laplace's approximation of the integral over a field, which the weights of its draws correct."""

    description = "by annealing from Laplace's approximation"
    needs_tuning = True

    def __init__(self, part: LatentPart) -> None:
        super().__init__(part, is_quadratic=False)
        self.cost *= 6
        self._stages, self._leaps = FEWEST_STAGES, 2
        self._refuse_unless_concave(take(part.probes, slice(1)), self.field.start, np.random.default_rng(0))

    def _refuse_unless_concave(self, given: Given, mode: Array, rng: np.random.Generator) -> None:
        """Only a concave log density is sure to have no second peak, which annealing would not find."""
        centre = self.field.predictors(given, mode[None, None])
        steps = np.geomspace(0.25, 8, 6)[:, None] * rng.choice([-1.0, 1.0], centre.shape[2])
        line = np.vstack([-steps[::-1], 0 * steps[:1], steps])
        pulls = self.field.pull(given, centre + line)[0]
        rises = np.diff(pulls, axis=0) * np.diff(line, axis=0)
        is_alone = self.field.assembly.is_alone
        has_dent = (rises > 1e-6 * np.abs(pulls[1:] * np.diff(line, axis=0)) + 1e-9)[:, is_alone].any()
        if has_dent or (rises[:, ~is_alone].sum(axis=1) > 0).any():
            raise Unsuitable("their log density is not concave, so it may have many peaks")

    def tuned(self, given: Given, count: int, tolerance: float) -> "FieldIntegral":
        peak, rng, result = take(given, slice(1)), np.random.default_rng(0), copy.copy(self)
        mode = self.field.fit(peak, 1).mode[0]
        self._refuse_unless_concave(peak, mode, rng)
        result.field = field = replace(self.field, start=mode)
        copies = repeated(peak, PILOT_DRAWS)
        fit = field.fit(copies, PILOT_DRAWS)
        while result._stages < MOST_STAGES:
            _, log_weights, accepted = field.anneal(copies, fit, result._stages, result._leaps, rng)
            if accepted < 0.6 and result._leaps < 32:
                result._leaps *= 2
            elif (excess := np.nan_to_num(np.var(log_weights), nan=np.inf) / WEIGHT_VARIANCE) > 1.5:
                result._stages = int(result._stages * min(excess, 4) + 1)
            else:
                return result
        raise Unsuitable("their density is too far from a Gaussian")

    def sampler(self, given: Given, count: int) -> Sampler:
        fit = self.field.fit(given, count)
        return lambda rng: self.field.anneal(given, fit, self._stages, self._leaps, rng)[:2]

    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The weights are unbiased whatever the Gaussian is, so only the compiled density itself is assumed."""
        z = super().assumed_density(given, count, rng)[0]
        return z, self.field.joint(given, z)[0]


def degree_of(terms: Sequence[Tensor], symbols: Sequence[Tensor]) -> int:
    """The degree of the terms' sum as a polynomial in the symbols."""
    degrees = degrees_in(terms, symbols)
    return max((degrees.get(term, 0) for term in terms), default=0)

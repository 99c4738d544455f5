"""Latent values that are Gaussian given the rest, and Gaussian fields under other likelihoods."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.latent.degrees import degrees_in
from pymc_razor.model.latent.part import LatentPart, Reduction, Sampler, Unsuitable, repeated
from pymc_razor.model.latent.pieces import Pieces
from pymc_razor.model.reading.model_graph import Free
from pymc_razor.numerics.laplace.field import Field, Given, take
from pymc_razor.numerics.laplace.reduced_rows import NoPivots
from pymc_razor.numerics.laplace.sparsity import TooDense

# Below this cost for a point, reducing the rows takes longer than it saves.
LEAST_REDUCED = 6000
# What LAPACK's factorisation and solves take for each row of a band, however narrow, if it is not a diagonal.
BAND_ROW_COST = 120
# Annealing aims at this variance of the log weights.
WEIGHT_VARIANCE = 0.4
FEWEST_STAGES, MOST_STAGES = 3, 400
PILOT_DRAWS = 48
# Above this variance without annealing, the stages that centring saves pay for it.
WORTH_CENTRING = 3.0


def is_unbounded(variable: Free) -> bool:
    """Whether a variable ranges over a whole vector space."""
    return not variable.is_discrete and all(is_kind(s, "ZeroSumTransform") for s in steps_of(variable.transform))


class GaussianIntegral(Reduction):
    """The exact integral over values in which the log density is quadratic."""

    description = "exactly, as they are Gaussian given the rest"

    def __init__(self, part: LatentPart, is_quadratic: bool = True) -> None:
        self.part, pieces = part, Pieces(part, is_quadratic)
        try:
            assembly = pieces.assembly(is_quadratic)
        except TooDense:
            raise Unsuitable("too many of them depend on each other for a sparse factorisation") from None
        start = part.coordinates.initial
        self.field = Field(pieces.joint, pieces.predictors, pieces.pull, pieces.sums, assembly, is_quadratic, start)
        self.cost = assembly.cost + pieces.count * (30 + 4 * len(assembly.jacobian_masks))
        if is_quadratic and self.cost > LEAST_REDUCED:
            with suppress(NoPivots):
                self._reduce_rows(*pieces.reduced(assembly))
        self.footprint = self.cost
        self.cost += BAND_ROW_COST * assembly.layout.length * (assembly.layout.width > 1)

    def _reduce_rows(self, quadratic: Callable[[Given, int], tuple[Array, Array, Array]], cost: int) -> None:
        """Take the quick way to the quadratic form, if it is quicker and agrees with the slow one."""
        quick, given = replace(self.field, quadratic=quadratic), take(self.part.probes, slice(2))
        found, expected = [field.fit(given, 2).log_mass for field in (quick, self.field)]
        if cost < self.cost and np.isfinite(quadratic(given, 2)[1]).all() and np.allclose(found, expected, 1e-11, 1e-7):
            self.field, self.cost = quick, cost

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
        self._stages, self._leaps, self._is_centred = FEWEST_STAGES, 2, False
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
        centred = field.centred(copies, fit, rng)
        plain, moved = (np.var(field.anneal(copies, start, 1, 1, rng)[1]) for start in (fit, centred))
        if plain > WORTH_CENTRING and moved < plain / 1.5:
            fit, result._is_centred = centred, True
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
        start = cache(lambda rng: self.field.centred(given, fit, rng) if self._is_centred else fit)
        return lambda rng: self.field.anneal(given, start(rng), self._stages, self._leaps, rng)[:2]

    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The weights are unbiased whatever the Gaussian is, so only the compiled density itself is assumed."""
        z = super().assumed_density(given, count, rng)[0]
        return z, self.field.joint(given, z)[0]


def degree_of(terms: Sequence[Tensor], symbols: Sequence[Tensor]) -> int:
    """The degree of the terms' sum as a polynomial in the symbols."""
    degrees = degrees_in(terms, symbols)
    return max((degrees.get(term, 0) for term in terms), default=0)

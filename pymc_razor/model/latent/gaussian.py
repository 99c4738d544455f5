"""Latent values that are Gaussian given the rest, and Gaussian fields under other likelihoods."""

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.native.assembler import LANES
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.latent.degrees import degrees_in
from pymc_razor.model.latent.part import LatentPart, Reduction, Sampler, Unsuitable, repeated
from pymc_razor.model.latent.pieces import Pieces
from pymc_razor.model.reading.model_graph import Free
from pymc_razor.numerics.laplace.field import Field, GaussianFit, Given, take
from pymc_razor.numerics.laplace.matching import Matching, matched
from pymc_razor.numerics.laplace.reduced_rows import NoPivots
from pymc_razor.numerics.laplace.sparsity import TooDense
from pymc_razor.numerics.laplace.switching import (
    STRETCHED,
    UNSTABLE,
    WORTHWHILE,
    Switching,
    tuned_switching,
    variance_of,
)
from pymc_razor.numerics.laplace.tilt import Tilt, fit_tilt, is_tilted

# Below this cost for a point, reducing the rows takes longer than it saves.
LEAST_REDUCED = 6000
# What LAPACK's factorisation and solves take for each row of a band, however narrow, if it is not a diagonal.
BAND_ROW_COST = 120
# Draws at each point by which the flow is tuned, and the most work for those that are made together.
PILOT_COPIES, PILOT_COST = 12, 2**22
# Below this tolerance the weights are made more even.
USUAL_TOLERANCE = 2e-3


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
    needs_tuning = fills_lanes = True

    def __init__(self, part: LatentPart) -> None:
        super().__init__(part, is_quadratic=False)
        self.cost *= 6
        self._flow = Switching()
        self._matching: Matching | None = None
        self._tilt: Tilt | None = None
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
        peak, result = take(given, slice(1)), copy.copy(self)
        mode = self.field.fit(peak, 1).mode[0]
        self._refuse_unless_concave(peak, mode, np.random.default_rng(0))
        result.field = field = replace(self.field, start=mode)
        result._matching = result._tilt = None
        together = int(np.clip(PILOT_COST // (count * self.footprint), 1, PILOT_COPIES))
        copies, strictness = repeated(given, together), max(1.0, (USUAL_TOLERANCE / tolerance) ** 0.5)
        laplace = field.fit(copies, count * together)

        @cache
        def pilot(matching: Matching | None, flow: Switching, times: int = PILOT_COPIES) -> tuple[Array, Array]:
            fit, rng = matching(field, copies, laplace) if matching else laplace, np.random.default_rng(0)
            found = [flow(field, copies, fit, rng)[1:] for _ in range(-(-times // together))]
            log_weights, energies = np.stack(found, axis=2).reshape(2, count, -1)
            return log_weights, energies

        if (variance := variance_of(pilot(None, Switching())[0])) > STRETCHED / strictness:
            matching = matched(field, repeated(peak, LANES), LANES)
            new = variance_of(pilot(matching, Switching())[0])
            result._matching = matching if new < variance / WORTHWHILE or min(new, variance) > UNSTABLE else None
        trial = partial(pilot, result._matching)
        if not (flow := tuned_switching(trial, strictness)):
            raise Unsuitable("their density is too far from a Gaussian")
        result._flow = flow
        if is_tilted(trial(flow)[0]) and np.isfinite(log_weights := trial(flow, 3 * PILOT_COPIES)[0]).all():
            result._tilt, result.moves_peak = fit_tilt(given, log_weights), bool(log_weights.mean(axis=1).std() > 1)
        return result

    def _start(self, given: Given, count: int) -> GaussianFit:
        """The Gaussian from which the flow starts."""
        fit = self.field.fit(given, count)
        return self._matching(self.field, given, fit) if self._matching else fit

    def log_mass(self, given: Given, count: int) -> Array:
        return super().log_mass(given, count) + (self._tilt(given) if self._tilt else 0.0)

    def sampler(self, given: Given, count: int) -> Sampler:
        fit = self._start(given, count)

        def draw(rng: np.random.Generator) -> tuple[Array, Array]:
            z, log_weights, _ = self._flow(self.field, given, fit, rng)
            return z, log_weights - (self._tilt(given) if self._tilt else 0.0)

        return draw

    def steadier(self) -> "FieldIntegral":
        result = copy.copy(self)
        result._flow = replace(self._flow, leaps=2 * self._flow.leaps)
        return result

    def moved(self, given: Given, z: Array, rng: np.random.Generator) -> Array:
        return self._flow.moved(self.field, given, self._start(given, len(z)), z, rng)

    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The weights are unbiased whatever the Gaussian is, so only the compiled density itself is assumed."""
        z = super().assumed_density(given, count, rng)[0]
        return z, self.field.joint(given, z)[0]


def degree_of(terms: Sequence[Tensor], symbols: Sequence[Tensor]) -> int:
    """The degree of the terms' sum as a polynomial in the symbols."""
    degrees = degrees_in(terms, symbols)
    return max((degrees.get(term, 0) for term in terms), default=0)

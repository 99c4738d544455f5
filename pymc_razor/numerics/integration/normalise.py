"""The mass of a prior: finite or not, by the most exact means that each of its factors allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.fitting import tail_dof
from pymc_razor.numerics.core.proposals import SearchDensity, Student
from pymc_razor.numerics.core.target import Integral, Target
from pymc_razor.numerics.integration.checks import check_coverage
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.integration.routes import BY_BRIDGE, BY_SMC
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.integration.weighting import LONG_WORK
from pymc_razor.numerics.quadrature.line import quadrature
from pymc_razor.numerics.sampling.cauchy_binet import Predictors, weighted_draws
from pymc_razor.numerics.sampling.importance import BATCH, adapt, importance, sobol_batch
from pymc_razor.numerics.sampling.moves import pooled
from pymc_razor.numerics.sampling.smc import NoMass
from pymc_razor.numerics.search.clues import Clues
from pymc_razor.numerics.search.factors import TOLERANCE, groups
from pymc_razor.numerics.search.tails import RAY_STEP, along, divergent_ends, divergent_ridges, tail

PRECISION = 0.005
# Up to this dimension importance sampling is tried before tempering.
IMPORTANCE_DIMENSIONS = 24
BUDGET = 4 * 10**6
# An error beyond this makes any evidence that rests on it unreliable.
LARGEST_ERROR = 0.02
# The share of the usual points and climbs that is spent on a mass for which a larger error will do.
ROUGH_EFFORT = 1 / 8
POOL = 2**14
SCORES = np.linspace(-6, 6, 2401)
"""The standard normal scores at which a factor of one coordinate keeps its quantiles."""
# Draws further than this many scales from the centre have run away along a ridge.
RUNAWAY = 1e9
VERIFYING_DRAWS = 2048


@dataclass(frozen=True)
class Factor:
    """Coordinates that are independent of the rest."""

    axes: Array
    log_value: float
    """The integral over them, with the others at the centre."""
    error: float
    table: Array
    """Quantiles at `SCORES` for one coordinate, and a pool of draws for more."""

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        if len(self.axes) == 1:
            return np.interp(rng.standard_normal(size), SCORES, self.table[:, 0])[:, None]
        return self.table[rng.integers(len(self.table), size=size)]


@dataclass(frozen=True)
class Normaliser:
    log_value: float
    """inf if the mass is infinite."""
    error: float
    factors: tuple[Factor, ...] = ()
    divergent: tuple[tuple[int, int], ...] = ()
    """The axes, each with -1 or 1, towards whose ends the mass diverges."""


@dataclass(frozen=True)
class Options:
    precision: float = PRECISION
    budget: float = BUDGET
    """Evaluations for each factor of several coordinates."""
    joined: Sequence[Array] = ()
    """Sets of axes that are known not to factorise."""
    predictors: Callable[[Array], Predictors | None] = lambda axes: None
    """For some axes, the linear predictors near whose zeros the density has its mass."""
    clues: Clues = field(default_factory=Clues)


class _Diverges(Exception):
    def __init__(self, ends: Sequence[tuple[int, int]]) -> None:
        self.ends = ends


def _line(target: Target, centre: Array, scale: Array, clues: Clues) -> tuple[float, float, Array]:
    low, high = (tail(target, centre, 0, scale[0], sign) for sign in (-1, 1))
    edges = np.arange(-low.reach, high.reach + RAY_STEP / 2, RAY_STEP)
    if clues.spikes:
        # Panels of every size close in on the spike, and on each part of the prior that its draws show.
        marks = np.zeros(0) if clues.draws is None else np.quantile(clues.draws, np.linspace(0.02, 0.98, 13))
        offsets = clues.spikes.scale * np.sinh(np.arange(-12, 13))
        extra = np.arcsinh((np.add.outer(np.r_[clues.spikes.centre, marks], offsets).ravel() - centre) / scale)
        edges = np.union1d(edges, extra[(extra > edges[0]) & (extra < edges[-1])])
    body = quadrature(lambda t: along(target, centre, 0, scale[0], t), edges)
    log_value = np.logaddexp.reduce([body.log_value, low.log_beyond, high.log_beyond])
    error = body.error + np.exp(np.logaddexp(low.log_doubt, high.log_doubt) - log_value)
    quantiles = np.interp(special.ndtr(SCORES), body.cumulative, body.edges)
    return float(log_value), float(error), (centre + scale * np.sinh(quantiles))[:, None]


def _space(
    target: Target,
    centre: Array,
    scale: Array,
    options: Options,
    predictors: Predictors | None,
    rng: np.random.Generator,
) -> tuple[float, float, Array]:
    precision, budget = options.precision, Budget(options.budget)
    metered, effort = budget.metered(target), 1 if precision <= LARGEST_ERROR else ROUGH_EFFORT
    batch, pool_size = int(effort * BATCH) // (2 if options.clues.work > LONG_WORK else 1), int(effort**2 * POOL)
    survey = Survey(metered, SearchDensity(centre, 2 * scale), centre[None], options.clues, budget, rng, effort)
    integrator = Integrator(survey)

    def refuse_divergent(x: Array) -> None:
        far = np.quantile((x - centre) / scale, [0.05, 0.95], axis=0) * [[-1], [1]] > RUNAWAY
        ends = [(int(axis), 2 * int(side) - 1) for side, axis in zip(*np.nonzero(far), strict=True)]
        ends = ends or divergent_ends(target, x[rng.choice(len(x), 3)], scale)
        if ends := ends or divergent_ridges(metered, x, scale):
            raise _Diverges(ends)

    def estimate() -> Integral:
        if predictors is not None:
            found = importance(
                lambda: weighted_draws(metered, predictors, batch, rng), precision, pool_size, budget, rng
            )
            if found and found.draws is not None:
                refuse_divergent(found.draws[0])
                return found
        modes = survey.peaks.modes if target.dim <= IMPORTANCE_DIMENSIONS and not options.clues.spikes else None
        # Peaks far apart are left to the samplers, which start from all of them.
        if modes is not None and all(modes[0].shape.squared_distance(m.shape.centre[None]) < 1e6 for m in modes):
            peak = modes[0].shape if modes else Student(centre, np.diag(scale), tail_dof(target.dim))
            if adapted := adapt(metered, peak, rng, batch):
                refuse_divergent(adapted[1])
                found = importance(
                    lambda: sobol_batch(metered, adapted[0], rng, batch), precision, pool_size, budget, rng
                )
                if found and not check_coverage(survey, found).diagnostics:
                    return found
        refuse_divergent(pooled(survey.plan_from_afar.chains).x)
        bridged = integrator.estimate(BY_BRIDGE, precision)
        return integrator.estimate(BY_SMC, 2 * precision) if bridged.diagnostics else bridged

    result = integrator.within_budget(estimate)
    trusted = all(diagnostic.name == "budget" for diagnostic in result.diagnostics)
    pool = centre[None] if result.draws is None else result.draws.reshape(-1, target.dim)
    return result.log_value, result.error if trusted else np.inf, pool[:: max(1, len(pool) // POOL)]


def _factorised(
    target: Target, parts: Sequence[Array], centre: Array, scale: Array, options: Options, rng: np.random.Generator
) -> Normaliser:
    factors = []
    share = replace(options, precision=options.precision / np.sqrt(max(1, sum(len(axes) > 1 for axes in parts))))
    for axes in parts:
        part, share = target.restricted(axes, centre), replace(share, clues=options.clues.restricted(axes, centre))
        try:
            if len(axes) == 1:
                factors.append(Factor(axes, *_line(part, centre[axes], scale[axes], share.clues)))
            else:
                factors.append(
                    Factor(axes, *_space(part, centre[axes], scale[axes], share, options.predictors(axes), rng))
                )
        except _Diverges as failure:
            return Normaliser(np.inf, 0.0, divergent=tuple((int(axes[i]), sign) for i, sign in failure.ends))
        except NoMass:
            return Normaliser(np.nan, np.inf)
    log_density = float(target.value(centre[None])[0])
    log_value = log_density + sum(factor.log_value - log_density for factor in factors)
    # Quadrature errs alike on factors that are alike, where sampling errs independently.
    errors = [sum(f.error for f in factors if len(f.axes) == 1), *(f.error for f in factors if len(f.axes) > 1)]
    return Normaliser(log_value, float(np.linalg.norm(errors)), tuple(factors))


def _holds(target: Target, factors: Sequence[Factor], centre: Array, rng: np.random.Generator) -> bool:
    """Whether the product of the factors is the density wherever that product has its mass."""
    size = max(128, min(VERIFYING_DRAWS, 16 * VERIFYING_DRAWS // len(factors)))
    x, log_density = np.empty((size, len(centre))), target.value(centre[None])
    product = np.full(size, log_density[0])
    for factor in factors:
        x[:, factor.axes] = factor.sample(size, rng)
        product += target.restricted(factor.axes, centre).value(x[:, factor.axes]) - log_density
    return not np.any(np.abs(target.value(x) - product)[np.isfinite(product)] > 100 * TOLERANCE)


def probes(centre: Array, scale: Array, rng: np.random.Generator) -> Array:
    """Points about the centre at many distances, the farthest first."""
    return centre + scale * np.geomspace(3, 0.01, 64)[:, None] * rng.standard_normal((64, len(centre)))


def normalise(
    target: Target,
    centre: Array,
    scale: Array,
    rng: np.random.Generator,
    options: Options,
) -> Normaliser:
    """Integrate a density that is positive at `centre` and varies over about `scale`.

    The target returns -inf where it is zero and NaN where floating point fails.
    """
    with np.errstate(all="ignore"):
        if ends := divergent_ends(target, centre[None], scale):
            return Normaliser(np.inf, 0.0, divergent=tuple(ends))
        parts = groups(target.value, probes(centre, scale, rng), options.joined)
        result = _factorised(target, parts, centre, scale, options, rng)
        if len(result.factors) > 1 and not _holds(target, result.factors, centre, rng):
            return _factorised(target, [np.arange(target.dim)], centre, scale, options, rng)
        return result

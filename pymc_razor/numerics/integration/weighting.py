"""The routes that weight independent points, for targets that are costly or that chains cross slowly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture, Source, Student
from pymc_razor.numerics.core.statistics import PARETO_K, tail_shape
from pymc_razor.numerics.core.target import (
    Cause,
    Integral,
    effective_count,
    log_mean_exp,
    log_sum_exp,
    normalised,
    resample,
    resample_as_chain,
)
from pymc_razor.numerics.integration.route import Attempt
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.smc import RUNS, NoMass
from pymc_razor.numerics.search.modes import claims
from pymc_razor.numerics.search.probing import uncovered
from pymc_razor.numerics.search.tubes import LEAST_SHARE

# A density that takes this many operations for a point is weighted too, though it can afford a full search.
LONG_WORK = 30_000
# A proposal is refitted until this share of its points count.
GOOD_SHARE = 0.6
MOST_FITS = 5
MOST_TAILS, TAIL_SHARE = 12, 0.04
# In widths of its peak. A part that reached further would be singular in floating point.
FARTHEST_TAIL = 1e6
BATCH = 256
# Enough for the draws that are returned, and for the weights to show their tail.
FEWEST_EFFECTIVE = 1000
CHAINS, DRAWS = 4, 2048
MOST_CELLS = 2**17
# For draws from the prior: the numbers in a batch, the work of drawing one, and the most work for them all.
PRIOR_BATCH, DRAWING_WORK, PRIOR_WORK = 2**17, 150, 10**10
# Those with less than this share of the mean weight count in the estimate, but are not kept.
WEIGHTLESS = 1e-3


def _trace(estimates: Sequence[float]) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Independent estimates, in the form of SMC's runs."""
    return {"beta": (("stage",), np.ones(1)), "log_integral": (("run", "stage"), np.array(estimates)[:, None])}


def _as_chains(x: Array, log_weights: Array, rng: np.random.Generator) -> Array:
    return x[resample_as_chain(log_weights, DRAWS, rng)].reshape(CHAINS, -1, x.shape[1])


def with_tails(survey: Survey, proposal: Mixture, log_value: float, draws: Array) -> Mixture | None:
    """The proposal with further parts wherever a probe shows it to be too thin, or None if that takes too many.

    The posterior of a spread, for one, has a long and narrow tail towards zero.
    """
    modes = survey.peaks.modes
    points, log_densities = survey.probes()
    for _ in range(MOST_TAILS):
        if not (is_out := uncovered(proposal, draws, points, log_densities - log_value)).any():
            return proposal
        point = points[is_out][np.argmax(log_densities[is_out])]
        peak = min((mode.shape for mode in modes), key=lambda shape: shape.squared_distance(point[None])[0])
        squared = peak.squared_distance(point[None])[0]
        if not squared < FARTHEST_TAIL**2:
            return None
        # The probe may lie on a ridge or on a broad shoulder, so there is a part for each.
        ridge = np.linalg.qr(np.vstack([1.5 * peak.factor.T, (point - peak.centre) / 2]), mode="r").T
        shoulder = peak.factor * np.sqrt(squared / len(point) or 1)
        tails = Mixture((Student(point, ridge, 3.0), Student(peak.centre, shoulder, 5.0)), np.array([0.6, 0.4]))
        proposal = Mixture.blend([proposal, tails], [1 - TAIL_SHARE, TAIL_SHARE])
    return None


@dataclass(frozen=True)
class WeightingState:
    """The points that have been drawn from one proposal so far, and their log weights."""

    proposal: Source
    precision: float
    x: Array
    log_weights: Array
    is_finished: bool = False


class ByImportance:
    """Importance sampling from t densities that are fitted about the peaks. It is SMC with a single step."""

    name = "importance sampling from the peaks"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return (bool(survey.target.cost) or survey.clues.work > LONG_WORK) and survey.peaks.complete

    def start(self, survey: Survey, precision: float) -> WeightingState | None:
        target, modes, rng = survey.target, survey.peaks.modes, survey.rng
        proposal, size = survey.peak_mixture.defended(), max(BATCH, 16 * target.dim) * min(len(modes), 4)
        x, log_densities = np.empty((0, target.dim)), np.empty(0)
        used: list[Mixture] = []
        for _ in range(MOST_FITS):
            survey.budget.report("fitting a proposal", len(used) / MOST_FITS)
            used.append(proposal)
            x = np.vstack([x, proposal.sample(size, rng)])
            log_densities = np.r_[log_densities, target.value(x[-size:])]
            share = effective_count(log_densities[-size:] - proposal.value(x[-size:])) / size
            # All the points so far are a sample from the mean of the proposals.
            log_weights = log_densities - Mixture.blend(used, [1.0] * len(used)).value(x)
            if share > GOOD_SHARE or not effective_count(log_weights) > 2 * target.dim:
                break
            labels = np.argmax(claims(modes, x), axis=0)
            fitted = fit_mixture(x, normalised(log_weights), rng, most=2 + len(modes), labels=labels)
            proposal = Mixture.blend([fitted, survey.peak_mixture], [0.8, 0.2]).defended()
        if not share > LEAST_SHARE:
            return None
        draws = x[resample(normalised(log_weights), size, rng)]
        covering = with_tails(survey, proposal, log_mean_exp(log_weights), draws)
        return None if covering is None else WeightingState(covering, precision, x[:0], log_weights[:0])

    def step(self, survey: Survey, state: WeightingState) -> tuple[WeightingState, Integral]:
        size = max(BATCH // 2, len(state.x) // 8 // RUNS * RUNS) if len(state.x) else 4 * BATCH
        new = state.proposal.sample(size, survey.rng)
        x, log_weights = np.vstack([state.x, new]), survey.target.value(new) - state.proposal.value(new)
        log_weights = np.r_[state.log_weights, log_weights]
        effective, log_value = effective_count(log_weights), log_mean_exp(log_weights)
        error = float(np.sqrt(max(1 / effective - 1 / len(x), 1e-28)))
        trace = _trace([log_mean_exp(run) for run in np.split(log_weights, RUNS)])
        result = Integral(log_value, error, "smc", draws=_as_chains(x, log_weights, survey.rng), trace=trace)
        done = min(effective / FEWEST_EFFECTIVE, (state.precision / error) ** 2)
        survey.budget.report("sampling", done)
        if len(x) >= FEWEST_EFFECTIVE and (
            (shape := tail_shape(log_weights)) > PARETO_K or effective < LEAST_SHARE / 2 * len(x)
        ):
            result, done = result.flagged(failed("pareto_k", shape, PARETO_K), cause=Cause.HEAVY_WEIGHTS), 1.0
        return replace(state, x=x, log_weights=log_weights, is_finished=done >= 1), result


class ByTubes(ByImportance):
    """Importance sampling from a density that follows the ridge through each peak."""

    name = "importance sampling along the ridges"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return survey.tubes_suffice

    def start(self, survey: Survey, precision: float) -> WeightingState:
        assert survey.tubes is not None
        return WeightingState(survey.tubes, precision, np.empty((0, survey.target.dim)), np.empty(0))


class ByTubesAndPilot(ByImportance):
    """The same with the pilot run's fit added, for where neither covers the target alone."""

    name = "importance sampling along the ridges and from the pilot's fit"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return bool(earlier) and earlier[-1].result.cause is Cause.BEYOND_BENDS

    def start(self, survey: Survey, precision: float) -> WeightingState:
        assert survey.tubes is not None
        fitted = survey.plan_from_afar.stages[-1].kernel.proposal.defended()
        proposal = replace(survey.tubes, peaks=Mixture.blend([survey.tubes.peaks, fitted], [0.5, 0.5]))
        return WeightingState(proposal, precision, np.empty((0, survey.target.dim)), np.empty(0))


@dataclass(frozen=True)
class PriorState:
    """The draws from the prior that have any weight, and the estimate of each batch."""

    precision: float
    most: int
    """The number of batches that can be afforded."""
    x: Array
    log_weights: Array
    estimates: tuple[float, ...] = ()
    is_finished: bool = False


class ByPriorWeights:
    """The mean likelihood of draws from the prior. Where the data fix only a bent sheet, it beats any chain."""

    name = "importance sampling from the prior"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        return not survey.target.cost and bool(survey.ridges) and survey.prior is not None

    def start(self, survey: Survey, precision: float) -> PriorState | None:
        dim, tops = survey.target.dim, np.array([mode.shape.centre for mode in survey.peaks.modes])
        most = min(PRIOR_WORK / (survey.clues.work + DRAWING_WORK * dim), survey.budget.left / 3)
        # The share of the draws that count is at least about the integral over the largest weight.
        log_mass = max(survey.peaks.log_mass, *(ridge.log_mass for ridge in survey.ridges))
        share = np.exp(log_mass - survey.path_from(None).at(tops).ratio.max())
        batches = int(most * dim / PRIOR_BATCH)
        is_enough = batches >= RUNS and share * most > max(FEWEST_EFFECTIVE, precision**-2)
        return PriorState(precision, batches, np.empty((0, dim)), np.empty(0)) if is_enough else None

    def step(self, survey: Survey, state: PriorState) -> tuple[PriorState, Integral]:
        path = survey.path_from(None)
        kept, estimates = [(state.x, state.log_weights)], state.estimates
        # Each step goes over all the draws so far, so the steps grow.
        for _ in range(1 + len(estimates) // 4):
            new = path.at(path.start.sample(PRIOR_BATCH // survey.target.dim, survey.rng))
            ratio = np.where(np.isfinite(new.ratio), new.ratio, -np.inf)
            log_value = log_mean_exp(np.array(estimates := (*estimates, log_mean_exp(ratio))))
            is_kept = ratio >= log_value + np.log(WEIGHTLESS)
            kept.append((new.x[is_kept], ratio[is_kept]))
        x, log_weights = map(np.concatenate, zip(*kept, strict=True))
        effective = effective_count(log_weights)
        done = min(effective / max(2 * FEWEST_EFFECTIVE, state.precision**-2), len(estimates) / RUNS)
        survey.budget.report("sampling", done)
        draws, trace = _as_chains(x, log_weights, survey.rng), _trace(estimates)
        result = Integral(log_value, effective**-0.5, "smc", draws=draws, trace=trace)
        is_hopeless = len(estimates) >= RUNS and effective * state.most < len(estimates) * FEWEST_EFFECTIVE / 4
        is_finished = done >= 1 or len(estimates) >= state.most or is_hopeless
        if is_finished and (shape := tail_shape(log_weights)) > PARETO_K:
            result = result.flagged(failed("pareto_k", shape, PARETO_K))
        elif is_finished and effective < FEWEST_EFFECTIVE:
            result = result.flagged(failed("effective_draws", effective, FEWEST_EFFECTIVE))
        return PriorState(state.precision, state.most, x, log_weights, estimates, is_finished), result


@dataclass(frozen=True)
class OneStep:
    """The state of a route that has a single step."""

    is_finished: bool = False


class ByEnumeration:
    """The sum over every value of a target whose coordinates are all discrete, each cut from a standard normal."""

    name = "a sum over all values"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        counts = survey.clues.counts() if survey.target.cost else None
        return counts is not None and counts.prod() <= min(MOST_CELLS, survey.budget.left)

    def start(self, survey: Survey, precision: float) -> OneStep:
        return OneStep()

    def step(self, survey: Survey, state: OneStep) -> tuple[OneStep, Integral]:
        counts = np.asarray(survey.clues.counts())
        x = special.ndtri((np.indices([int(count) for count in counts]).reshape(len(counts), -1).T + 0.5) / counts)
        log_masses = survey.target.value(x) + ((x**2 + np.log(2 * np.pi)) / 2 - np.log(counts)).sum(axis=1)
        if not (log_value := float(log_sum_exp(log_masses))) > -np.inf:
            raise NoMass
        chosen = survey.rng.choice(len(x), (CHAINS, DRAWS // CHAINS), p=normalised(log_masses))
        draws, trace = x[chosen], _trace([log_value])
        return OneStep(is_finished=True), Integral(log_value, 1e-12 * (1 + abs(log_value)), "smc", (), draws, trace)

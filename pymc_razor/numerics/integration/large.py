"""The route for targets of hundreds or thousands of coordinates, which needs no matrix for the shape of a peak."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.numerics.core.target import MOST_DENSE, Integral, log_sum_exp, values_along
from pymc_razor.numerics.integration.checks import MISSED_MASS
from pymc_razor.numerics.integration.route import Attempt
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling import annealing
from pymc_razor.numerics.sampling.annealing import CHAINS, FIRST_LADDER, Chains
from pymc_razor.numerics.sampling.bridge import optimal_bridge
from pymc_razor.numerics.sampling.smc import NoMass
from pymc_razor.numerics.search.lines import Line, even_places

# From this many coordinates on, a lone peak that is far from normal is annealed in less time than it is tempered.
FEWEST_DIMENSIONS = 100
# Chains start within this many units of the initial point, or within the prior's range if that is narrower.
SCATTER = 2.0
# States of the chains before the first runs, which must not start from the draws that the normal was fitted to, and
# between one batch of runs and the next.
FIRST_REST, REST = 24, 4
FEWEST_BATCHES = 4
# The coordinates that are scanned for other peaks, and the points on each.
SCANNED, SCAN_POINTS = 24, 2048


@dataclass(frozen=True)
class AnnealingState:
    """The runs so far, and the chains from which further ones lead back."""

    chains: Chains
    x: Array
    powers: Array
    precision: float
    flags: tuple[Diagnostic, ...]
    log_weights: Array
    """With axes (direction, chain, batch)."""
    is_finished: bool = False


def _starts(survey: Survey) -> Array:
    """Scattered points at which the density is positive. Suspected peaks and the user's own draws are among them."""
    reach, points = np.minimum(2 * survey.search_density.scale, SCATTER), survey.hints[1 : CHAINS // 2]
    points = points[np.isfinite(survey.target.value(points))] if len(points) else points
    for shrinking in np.r_[0.5 ** np.arange(20), 0]:
        new = survey.hints[0] + shrinking * reach * survey.rng.uniform(-1, 1, (CHAINS, survey.target.dim))
        if len(points := np.vstack([points, new[np.isfinite(survey.target.value(new))]])) >= CHAINS:
            return points[:CHAINS]
    raise NoMass


def _check_scans(survey: Survey, chains: Chains) -> list[Diagnostic]:
    """Flag a peak that no chain has been to, along the coordinates that the data have narrowed most."""
    point, shares = chains.draws[0, -1], [0.0]
    narrowest = np.argsort(chains.whitening.scale / survey.search_density.scale)[:SCANNED]
    with survey.budget.ignoring_undefined():
        for axis in narrowest:
            places = np.sort(np.r_[even_places(survey, axis[None], int(survey.effort * SCAN_POINTS))[0], point[axis]])
            line = Line(axis, places, values_along(survey.target.value, point, np.full(len(places), axis), places))
            seen = chains.draws[..., axis]
            is_beyond = np.abs(places - np.median(seen)) > np.ptp(seen)
            tops = line.values[line.tops[is_beyond[line.tops]]]
            # Among very many peaks the highest may fall between the places.
            is_rugged = line.is_rugged and is_beyond[line.tops].any()
            odds = log_sum_exp(np.r_[tops, -np.inf]) - line.values[~is_beyond].max()
            shares.append(1.0 if is_rugged else float(np.exp(odds - np.logaddexp(0, odds))))
    return [failed("unfound_peaks", max(shares), MISSED_MASS)] if max(shares) > MISSED_MASS else []


class ByAnnealing:
    """Annealing between a fitted normal and the target. Each step is one more batch of runs in both directions."""

    name = "annealing to and from a fitted normal"

    def applies(self, survey: Survey, earlier: Sequence[Attempt]) -> bool:
        dim = survey.target.dim
        return dim > MOST_DENSE or (
            dim >= FEWEST_DIMENSIONS
            and bool(survey.target.gradient)
            and survey.peaks.complete
            and len(survey.peaks.modes) == 1
        )

    def start(self, survey: Survey, precision: float) -> AnnealingState:
        target, budget, rng = survey.target, survey.budget, survey.rng
        first = annealing.first_chains(_starts(survey), np.minimum(survey.search_density.scale, 1))
        chains = budget.last("warm-up", rng, lambda old: annealing.warm_up(target, old or first, budget, rng))
        x, flags = chains.advance(target, chains.draws[:, -1], FIRST_REST, rng), chains.flags
        flags, ladder = flags or tuple(_check_scans(survey, chains)), FIRST_LADDER
        if not flags:
            ladder = budget.last(
                "ladder", rng, lambda old: annealing.tune_ladder(target, chains, x, old or FIRST_LADDER, budget, rng)
            )
        return AnnealingState(chains, x, ladder.powers, precision, flags, np.zeros((2, CHAINS, 0)))

    def step(self, survey: Survey, state: AnnealingState) -> tuple[AnnealingState, Integral]:
        target, chains, rng = survey.target, state.chains, survey.rng
        x = chains.advance(target, state.x, REST, rng)
        new = annealing.anneal(target, chains, x, state.powers, survey.budget, rng)[0]
        out, back = log_weights = np.dstack([state.log_weights, new])
        result = replace(optimal_bridge(back, out.ravel()), draws=chains.draws)
        if state.flags:
            result = replace(result, error=np.inf, diagnostics=state.flags)
        elif out.shape[1] < FEWEST_BATCHES:
            result = replace(result, diagnostics=())
        elif result.error <= state.precision:
            result = result.flagged(*annealing.check_crooks(*(log_weights - result.log_value).reshape(2, -1)))
        is_precise = out.shape[1] >= FEWEST_BATCHES and result.error <= state.precision
        return replace(state, x=x, log_weights=log_weights, is_finished=is_precise or bool(result.diagnostics)), result

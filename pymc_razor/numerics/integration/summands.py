"""A density that is the sum of a few others, which are integrated one by one where each has a shape of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import Integral, log_sum_exp, normalised
from pymc_razor.numerics.integration.change import peak_centres
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.integration.weighting import CHAINS
from pymc_razor.numerics.search.modes import NEGLIGIBLE
from pymc_razor.numerics.search.trail import Trail

MOST_SUMMANDS = 4
# Points at which the summands must add up to the density, and the gap in nats that is put down to rounding.
TRIAL_POINTS, TOLERANCE = 32, 1e-7


def adds_up(survey: Survey, x: Array) -> Array | None:
    """Each component's log density at the points, as rows, if their sum is the whole density at every one."""
    components = survey.clues.components()
    assert components is not None
    parts = (survey.aside(components.target(np.array([k]))) for k in range(components.count))
    # The search has compiled the gradients already.
    values = np.array([part.gradient(x)[0] for part in parts if part.gradient])
    with survey.budget.ignoring_undefined():
        whole = survey.target.value(x)
    return values if np.allclose(log_sum_exp(values, axis=0), whole, rtol=TOLERANCE, atol=TOLERANCE) else None


def summands(survey: Survey) -> list[Survey]:
    """A survey of each component of a mixture, if they add up to the whole and its peaks alone do not describe it."""
    target, clues = survey.target, survey.clues
    is_suited = survey.draws is None and not (target.cost or target.discrete_axes or clues.spikes)
    if not is_suited or not (components := clues.components()) or components.count > MOST_SUMMANDS:
        return []
    tops = np.vstack([survey.peaks.highest, peak_centres(survey)])
    values = adds_up(survey, np.vstack([tops, survey.search_density.sample(TRIAL_POINTS, survey.rng)]))
    if values is None or not survey.peaks.is_resolved:
        return []
    leaders = np.argmax(values[:, : len(tops)], axis=0)
    if survey.peaks.complete and len(np.unique(leaders)) == components.count and not survey.ridges_of_peaks:
        return []
    return [
        replace(
            survey,
            target=survey.budget.metered(components.target(np.array([k]))),
            hints=np.vstack([survey.hints, tops[leaders == k][:1]]),
            clues=replace(clues, components=lambda: None),
            known_peaks=None,
            trail=Trail(),
        )
        for k in range(components.count)
    ]


def _mingled(samples: Sequence[Array], shares: Array, rng: np.random.Generator) -> Array:
    """Chains from the sum, which take each summand's draws in their order."""
    rows = [sample.reshape(-1, sample.shape[-1]) for sample in samples]
    count = int(min(len(x) / max(share, 1e-9) for x, share in zip(rows, shares, strict=True))) // CHAINS * CHAINS
    labels, draws = rng.choice(len(rows), count, p=shares), np.empty((count, rows[0].shape[1]))
    for k, x in enumerate(rows):
        draws[labels == k] = x[np.linspace(0, len(x) - 1, np.sum(labels == k)).astype(int)]
    return draws.reshape(CHAINS, -1, draws.shape[1])


def summed(results: Sequence[Integral], rng: np.random.Generator) -> Integral:
    """The integral of the sum, with the method and the trace of its largest part."""
    results = sorted(results, key=lambda result: -result.log_value)
    shares, largest = normalised(np.array([result.log_value for result in results])), results[0]
    trace = {
        name: (axes, values - np.log(shares[0]) if name == "log_integral" else values)
        for name, (axes, values) in largest.trace.items()
    }
    total = replace(
        largest,
        log_value=largest.log_value - float(np.log(shares[0])),
        error=float(np.linalg.norm(np.maximum(shares, 1e-300) * [result.error for result in results])),
        diagnostics=tuple({flag.name: flag for result in results[::-1] for flag in result.diagnostics}.values()),
        cause=next(filter(None, (result.cause for result in results)), None),
        draws=_mingled([np.asarray(result.draws) for result in results], shares, rng),
        trace=trace,
    )
    listed = [
        (share * own, peak)
        for share, result in zip(shares, results, strict=True)
        if result.peaks is not None and result.shares is not None and share > np.exp(-NEGLIGIBLE)
        for own, peak in zip(result.shares, result.peaks, strict=True)
    ]
    if not listed:
        return total
    listed.sort(key=lambda pair: -pair[0])
    return replace(total, shares=np.array([pair[0] for pair in listed]), peaks=np.array([pair[1] for pair in listed]))

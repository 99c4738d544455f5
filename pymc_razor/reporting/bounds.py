"""How much a comparison rests on the bounds of its Jeffreys priors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_razor.arguments import as_positive
from pymc_razor.compat import effective_size
from pymc_razor.errors import RazorError, UnsupportedModelError, quoted
from pymc_razor.estimators.checked import integrate_view
from pymc_razor.estimators.job import Job
from pymc_razor.estimators.outcome import Outcome, warn_about
from pymc_razor.estimators.running import run
from pymc_razor.graph.batched.program import threads
from pymc_razor.graph.density import Density
from pymc_razor.graph.rebounding import SIDES, moved, pressure, view_within, volume_within
from pymc_razor.graph.renormalising import with_parents
from pymc_razor.graph.support import Support
from pymc_razor.numerics.normalise import LARGEST_ERROR, PRECISION
from pymc_razor.numerics.quiet import quietly
from pymc_razor.numerics.target import Effort
from pymc_razor.reporting.entries import Entry, prepared
from pymc_razor.reporting.ranking import refuse_all_refuted

# Below this pressure the posterior has no mass beyond a bound that could matter.
NO_PRESSURE = 1e-9
CLEAR_DEVIATIONS = 5.0


def _support(entry: Entry, name: str) -> Support | None:
    record = entry.density.record if isinstance(entry, Job) else None
    return record.supports.get(name) if record else None


def _shifted(job: Job, outcome: Outcome, name: str, side: str, new: Support) -> tuple[float, float, bool]:
    """The log evidence on a new support, its error, and whether it is in doubt."""
    old, result, draws = _support(job, name), outcome.evidence, outcome.values.get(name)
    assert old is not None
    volume = volume_within(job.density, {name: new}, PRECISION)
    doubtful = not volume.error <= LARGEST_ERROR
    end, old_end = getattr(new, side), getattr(old, side)
    if draws is not None:
        inside = np.all(((draws >= new.lower) & (draws <= new.upper)).reshape(len(draws), -1), axis=1)
        clear = np.abs(draws.mean(axis=0) - old_end) > CLEAR_DEVIATIONS * draws.std(axis=0)
        is_narrower = np.all((old.lower <= end) & (end <= old.upper))
        if inside.mean() > 0.5 and (is_narrower or (np.all(clear) and pressure(old, side, draws) < NO_PRESSURE)):
            noise = 0.0 if inside.all() else np.sqrt((1 / inside.mean() - 1) / effective_size(inside[None] * 1.0))
            error = float(np.linalg.norm([result.error, volume.error, noise]))
            return (
                result.log_evidence + np.log(inside.mean()) - volume.log_value,
                error,
                doubtful or not result.reliable,
            )
    # The draws cannot show mass that lies beyond their own bounds, or that they hardly visit.
    view = view_within(job.density, {name: new})
    with threads(job.cores):
        hints, effort = view.coordinates.initial[None], Effort(job.budget)
        again = integrate_view(view, lambda integrator: integrator.auto(job.precision), hints, effort, job.rng)
    error = float(np.linalg.norm([again.error, volume.error, job.density.error]))
    return again.log_value - volume.log_value - job.density.log_prior_mass, error, doubtful or bool(again.diagnostics)


def _is_tied(density: Density) -> bool:
    """Whether a Jeffreys prior is normalised together with kept variables or Potentials."""
    if density.record is None:
        return False
    swapped = density.record.supports
    cut = [name for term in density.prior_potentials for name in density.reading.parents(term)]
    return bool(density.record.given) or not with_parents(density.reading, cut, swapped).isdisjoint(swapped)


def bounds_sensitivity(
    models: Mapping[str, Any],
    *,
    factors: Sequence[float] = (0.1, 1, 10),
    check_data: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """How each evidence and Bayes factor changes as each bound moves.

    A bound is one finite end of a swapped variable. It moves in every model that has it: in ratio for
    a positive variable, and otherwise so that the width changes by the factor. Each model is fitted
    once, and again only for a bound that reaches into its posterior.

    Parameters
    ----------
    models
        From a name to a model or a ``(model, idata)`` pair.
    factors
        Above 1 widens and below 1 narrows. A factor that would leave nothing of a support is skipped.
    check_data, **options
        As in `compare`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``variable``, ``side``, ``factor`` and ``model``, with the columns
        ``log_evidence``, ``error``, ``log_bf`` (against the highest evidence under the same bounds)
        and ``warning``.
    """
    if isinstance(factors, str) or not hasattr(factors, "__iter__"):
        raise TypeError(f"`factors` must be a list of positive numbers, not {type(factors).__name__}.")
    sizes = [as_positive("factors", factor) for factor in factors]
    jobs: dict[str, Job] = {}
    for label, entry in prepared(models, (), check_data, options).items():
        if not isinstance(entry, Job):
            raise TypeError(f"The entry {label!r} is a result, which has no bounds to move. Pass its model.")
        if _is_tied(entry.density):
            raise UnsupportedModelError(
                f"The prior of {label!r} is normalised together with kept variables or Potentials, for its own "
                "bounds only. Call jeffreys and compare for each choice of bounds instead."
            )
        jobs[label] = entry
    names = dict.fromkeys(name for job in jobs.values() if job.density.record for name in job.density.record.supports)
    cases = []
    for name, side, factor in ((name, side, factor) for name in names for side in SIDES for factor in sizes):
        own = {label: support for label, job in jobs.items() if (support := _support(job, name))}
        movable = {label: support for label, support in own.items() if moved(support, side, 2.0)}
        new = {label: moved(support, side, factor) for label, support in movable.items()}
        if new and all(new.values()):
            cases.append((name, side, factor, new))
    if not cases:
        raise RazorError(f"None of {quoted(jobs)} has a bound that these factors can move. Pass models from jeffreys.")
    outcomes = {label: run(job, str(label)) for label, job in jobs.items()}
    rows = []
    for label, outcome in outcomes.items():
        warn_about(outcome, f"The evidence of {label!r}")
    refuse_all_refuted(outcomes, [outcome.evidence.log_evidence for outcome in outcomes.values()])
    for name, side, factor, new in cases:
        for label, outcome in outcomes.items():
            found = (outcome.evidence.log_evidence, outcome.evidence.error, not outcome.evidence.reliable)
            if factor != 1 and (support := new.get(label)):
                with quietly():
                    found = _shifted(jobs[label], outcome, name, side, support)
            rows.append((name, side, factor, label, *found))
    table = pd.DataFrame(rows, columns=["variable", "side", "factor", "model", "log_evidence", "error", "warning"])
    best = table.groupby(["variable", "side", "factor"])["log_evidence"].transform("max")
    table.insert(6, "log_bf", table["log_evidence"] - best)
    return table

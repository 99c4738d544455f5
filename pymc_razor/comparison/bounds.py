"""How much a comparison rests on the bounds of its Jeffreys priors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_razor.arguments import as_positives
from pymc_razor.comparison.entries import prepare_requests, run_entries
from pymc_razor.comparison.ranking import long_table, refuse_all_refuted
from pymc_razor.errors import RazorError, UnsupportedModelError, quoted
from pymc_razor.estimators.integrate import integrate
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.estimators.run import EvidenceRun
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.posterior.posterior import Posterior, PriorMass
from pymc_razor.model.posterior.rebounding import SIDES, moved, posterior_within, pressure, volume_within
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.core.statistics import effective_size
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR, PRECISION

# Below this pressure the posterior has no mass beyond a bound that could matter.
NO_PRESSURE = 1e-9
CLEAR_DEVIATIONS = 5.0


def _support(entry: EvidenceRequest, name: str) -> Support | None:
    record = entry.posterior.record
    return record.supports.get(name) if record else None


def _evidence_within(
    request: EvidenceRequest, run: EvidenceRun, name: str, side: str, new: Support
) -> tuple[float, float, bool]:
    """The log evidence on a new support, its error, and whether it is in doubt."""
    old, result, draws = _support(request, name), run.evidence, run.values.get(name)
    assert old is not None and run.integral is not None
    # The constant of Jeffreys' density cancels against `volume`, so a better measure of it must not be divided by.
    mass = request.posterior.mass
    refinement = run.integral.log_mass - mass.log_value
    volume = volume_within(request.posterior, {name: new}, PRECISION)
    doubtful = not volume.error <= LARGEST_ERROR
    end, old_end = getattr(new, side), getattr(old, side)
    if draws is not None:
        inside = np.all(((draws >= new.lower) & (draws <= new.upper)).reshape(len(draws), -1), axis=1)
        clear = np.abs(draws.mean(axis=0) - old_end) > CLEAR_DEVIATIONS * draws.std(axis=0)
        is_narrower = np.all((old.lower <= end) & (end <= old.upper))
        if inside.mean() > 0.5 and (is_narrower or (np.all(clear) and pressure(old, side, draws) < NO_PRESSURE)):
            noise = 0.0 if inside.all() else np.sqrt((1 / inside.mean() - 1) / effective_size(inside[None] * 1.0))
            error = float(np.linalg.norm([result.error, volume.error, noise]))
            log_value = result.log_evidence + refinement + np.log(inside.mean()) - volume.log_value
            return log_value, error, doubtful or not result.reliable
    # The draws cannot show mass that lies beyond their own bounds, or that they hardly visit.
    options = replace(request.options, method="auto", starts={}, draws={}, progressbar=False, checkpoint=None)
    again = integrate(
        replace(posterior_within(request.posterior, {name: new}), mass=PriorMass(mass.log_value)), options
    )
    error = float(np.linalg.norm([again.error, volume.error, mass.error]))
    return again.log_value - volume.log_value, error, doubtful or bool(again.diagnostics)


def _is_tied(posterior: Posterior) -> bool:
    """Whether a Jeffreys prior is normalised together with kept variables or Potentials, or is simulated."""
    if posterior.record is None:
        return False
    swapped = posterior.record.supports
    cut = [name for term in posterior.prior_potentials for name in posterior.model_graph.parents(term)]
    is_local = posterior.record.given or posterior.record.emulation
    return bool(is_local) or not posterior.model_graph.with_parents(cut, swapped).isdisjoint(swapped)


def bounds_sensitivity(
    models: Mapping[str, Any],
    *,
    factors: Sequence[float] = (0.1, 1, 10),
    check_data: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Show how each evidence and Bayes factor changes as each bound of a Jeffreys prior moves.

    A bound is one finite end of a swapped variable. It moves in every model that has it: in ratio for
    a positive variable, and otherwise so that the width changes by the factor. Each model is fitted
    once, and again only for a bound that reaches into its posterior.

    Parameters
    ----------
    models : dict
        From a name to a model or a ``(model, idata)`` pair. At least one model must come from `jeffreys`.
    factors : sequence of float, default (0.1, 1, 10)
        Above 1 widens and below 1 narrows. A factor that would leave nothing of a support is skipped.
    check_data : bool, default True
        Whether to refuse models whose evidences are not of the same data.
    **options : dict
        Passed to `evidence`. Each model gets its own stream from `random_seed`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``variable``, ``side``, ``factor`` and ``model``, with the columns
        ``log_evidence``, ``error``, ``log_bf`` (against the highest evidence under the same bounds)
        and ``warning``.

    Examples
    --------
    >>> with pm.Model() as counts:
    ...     _ = pm.Poisson("y", pm.HalfFlat("rate"), observed=[2, 0, 3, 1])
    >>> swapped = jeffreys(counts, bounds={"rate": (0, 25)})
    >>> table = bounds_sensitivity({"poisson": swapped}, factors=[1, 100], random_seed=1)
    >>> round(float(table["log_evidence"].diff().iloc[-1]), 1)  # the volume grows tenfold
    -2.3
    """
    sizes, requests = (
        as_positives("factors", factors),
        prepare_requests(models, (), check_data, options, takes_fraction=False),
    )
    for label, entry in requests.items():
        if _is_tied(entry.posterior):
            raise UnsupportedModelError(
                f"The prior of {label!r} is normalised together with kept variables or Potentials, or simulated, "
                "for its own bounds only. Call jeffreys and compare for each choice of bounds instead."
            )
    names = dict.fromkeys(
        name for request in requests.values() if request.posterior.record for name in request.posterior.record.supports
    )
    cases = []
    for name, side, factor in ((name, side, factor) for name in names for side in SIDES for factor in sizes):
        own = {label: support for label, request in requests.items() if (support := _support(request, name))}
        movable = {label: support for label, support in own.items() if moved(support, side, 2.0)}
        new = {label: moved(support, side, factor) for label, support in movable.items()}
        if new and all(new.values()):
            cases.append((name, side, factor, new))
    if not cases:
        raise RazorError(
            f"None of {quoted(requests)} has a bound that these factors can move. Pass models from jeffreys."
        )
    runs, rows = run_entries(requests), []
    refuse_all_refuted(runs, [run.evidence.log_evidence for run in runs.values()])
    for name, side, factor, new in cases:
        for label, run in runs.items():
            found = (run.evidence.log_evidence, run.evidence.error, not run.evidence.reliable)
            if factor != 1 and (support := new.get(label)):
                with quietly():
                    found = _evidence_within(requests[label], run, name, side, support)
            rows.append((name, side, factor, label, *found))
    return long_table(rows, ["variable", "side", "factor"], next(iter(requests.values())))

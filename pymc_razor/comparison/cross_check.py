"""`cross_check`: the three methods against each other."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_razor.arguments import as_generator
from pymc_razor.array_types import ArvizData
from pymc_razor.comparison.entries import refuse_unknown
from pymc_razor.comparison.ranking import NO_RESULT
from pymc_razor.errors import ReliabilityWarning, UnsupportedModelError, quoted, warn
from pymc_razor.estimators.request import prepare, with_settled_fraction
from pymc_razor.estimators.run import EvidenceRun, run_request, warn_about
from pymc_razor.results import Evidence

METHODS = ("smc", "bridge", "series")
# Chance parts two sound estimates by this many errors once in 16,000 tries.
AGREEMENT_ERRORS = 4.0


def _conflict(a: Evidence, b: Evidence) -> bool:
    allowed = AGREEMENT_ERRORS * np.hypot(a.error, b.error)
    return (
        a.reliable and b.reliable and not math.isclose(a.log_evidence, b.log_evidence, rel_tol=1e-12, abs_tol=allowed)
    )


def cross_check(model: Any = None, idata: ArvizData = None, **options: Any) -> pd.DataFrame:
    """Estimate one model's evidence by SMC, by bridge sampling and by the series.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        By default, the model in context.
    idata : xarray.DataTree or arviz.InferenceData, optional
        Posterior draws, for the bridge.
    **options : dict
        Passed to `evidence`, all but `method`. Each method gets its own stream from `random_seed`.

    Returns
    -------
    pandas.DataFrame
        The rows ``smc``, ``bridge`` and ``series``, with the columns ``log_evidence``, ``error``,
        ``agrees``, ``warning`` (true if the result is flagged) and ``diagnostics`` (the names of the
        checks that failed). A row agrees if it is not flagged and lies within four combined errors
        of every other that is not. The series' row is NaN for a model that has no series.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> cross_check(coin, random_seed=1)["agrees"].tolist()
    [True, True, True]
    """
    if "method" in options:
        raise TypeError("cross_check runs every method. Leave out `method`.")
    refuse_unknown(options)
    streams = dict(zip(METHODS, as_generator(options.get("random_seed")).spawn(len(METHODS)), strict=True))
    requests = {name: prepare(model, idata, method=name, **options) for name in METHODS[:2]}
    try:
        requests["series"] = prepare(model, method="series", **options)
    except UnsupportedModelError as error:
        warn(f"The series is left out. {error}", ReliabilityWarning)
    requests = with_settled_fraction(requests, options.get("fraction"))
    results = dict.fromkeys(METHODS, NO_RESULT)
    for name, request in requests.items():
        results[name] = result = run_request(request.with_options(rng=streams[name], label=name)).evidence
        # A bound that cuts the posterior does so for every method, and is worth one warning.
        warn_about(EvidenceRun(result if name == "smc" else replace(result, bounds=())), f"The estimate by {name!r}")
    at_odds = [name for name, a in results.items() if any(_conflict(a, b) for b in results.values())]
    if at_odds:
        warn(
            f"The estimates by {quoted(at_odds)} pass their own checks but disagree, so at least one is wrong. "
            "A missed mode is the usual cause: name those you suspect in `starts`.",
            ReliabilityWarning,
        )
    rows = {
        name: {
            "log_evidence": result.log_evidence,
            "error": result.error,
            "agrees": result.reliable and name not in at_odds,
            "warning": not result.reliable,
            "diagnostics": ", ".join(diagnostic.name for diagnostic in result.diagnostics),
        }
        for name, result in results.items()
    }
    table, fraction = pd.DataFrame.from_dict(rows, orient="index"), requests["smc"].fraction
    return table.assign(fraction=fraction) if fraction else table

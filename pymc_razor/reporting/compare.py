"""`compare`: a ranked table of models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_razor.errors import RazorError, quoted
from pymc_razor.estimators.running import warn_about
from pymc_razor.reporting.bounds import warn_of_decisive_bounds
from pymc_razor.reporting.entries import computed, prepared
from pymc_razor.results import Evidence


def _log_priors(prior_probs: object, names: list[str]) -> list[float]:
    if prior_probs is None:
        return [0.0] * len(names)
    if not isinstance(prior_probs, Mapping):
        raise TypeError(f"`prior_probs` must be a dict from names to numbers, not {type(prior_probs).__name__}.")
    if odd := [name for name in [*names, *prior_probs] if (name in names) != (name in prior_probs)]:
        raise RazorError(f"`prior_probs` and `models` disagree on {quoted(odd)}. Give one number for each model.")
    values = np.array([prior_probs[name] for name in names], dtype=float)
    if not (np.all(values >= 0) and 0 < values.sum() < np.inf):
        raise RazorError(f"`prior_probs` must be finite, not negative and not all zero: {dict(prior_probs)}.")
    with np.errstate(divide="ignore"):
        return np.log(values).tolist()


def _table(results: Mapping[str, Evidence], log_priors: list[float]) -> pd.DataFrame:
    rows = list(results.values())
    values, errors = np.array([(row.log_evidence, row.error) for row in rows]).T
    best = int(np.argmax(values))
    # The same result under two names has no error against itself.
    log_bf_errors = np.where([row is rows[best] for row in rows], 0.0, np.hypot(errors, errors[best]))
    columns = {
        "log_evidence": values,
        "error": errors,
        "log_bf": values - values[best],
        "log_bf_error": log_bf_errors,
        "weight": special.softmax(values + log_priors),
        "method": [row.method for row in rows],
        "warning": [not row.reliable for row in rows],
    }
    terms = pd.DataFrame([row.terms for row in rows], index=list(results), dtype=float)
    # Sorted in logarithms, because weights that underflow to zero would tie.
    order = np.lexsort((-values, -(values + log_priors)))
    table = pd.concat([pd.DataFrame(columns, index=list(results)), terms], axis=1).iloc[order]
    table.insert(0, "rank", np.arange(len(table)))
    return table


def compare(
    models: Mapping[str, Any],
    *,
    prior_probs: Mapping[str, float] | None = None,
    shared: Sequence[str] = (),
    check_data: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Rank models of the same data by their posterior probability.

    Parameters
    ----------
    models
        From a name to a model, a ``(model, idata)`` pair, an `Evidence`, or ArviZ data that hold one.
    prior_probs
        The models' prior probabilities, in any units. By default they are equal.
    shared
        Variables that have the same prior in every model, which may then be improper. Its constant
        cancels from ``log_bf`` and ``weight``, and ``log_evidence`` is NaN.
    check_data
        Whether to refuse models whose observed values differ.
    **options
        Passed to `evidence`. Each model gets its own stream from `random_seed`.

    Returns
    -------
    pandas.DataFrame
        Sorted by ``weight``, with the columns ``rank`` (from 0), ``log_evidence``, ``error``,
        ``log_bf`` (against the highest evidence), ``log_bf_error``, ``weight`` (the posterior
        probability), ``method``, ``warning`` (true if the result is unreliable), and the series'
        terms where it was used.

    Raises
    ------
    DataMismatchError
        If the models describe different data.

    Warns
    -----
    BoundsWarning
        If widening a bound that all the swapped models have would change the outcome.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 20, 0.5, observed=18)
    >>> with pm.Model() as biased:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> compare({"fair": fair, "biased": jeffreys(biased)}, random_seed=1)["weight"].round(2).to_dict()
    {'biased': 1.0, 'fair': 0.0}
    """
    entries = prepared(models, shared, check_data, options)
    log_priors = _log_priors(prior_probs, list(entries))
    outcomes = computed(entries)
    for name, outcome in outcomes.items():
        warn_about(outcome, f"The evidence of {name!r}")
    warn_of_decisive_bounds(entries, shared)
    table = _table({name: outcome.evidence for name, outcome in outcomes.items()}, log_priors)
    # Without the shared prior's constant only differences have a meaning.
    return table.assign(log_evidence=np.nan) if shared else table

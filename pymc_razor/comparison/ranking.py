"""From evidences and prior probabilities to a ranked table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_razor.errors import RazorError, ReliabilityWarning, quoted, warn
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.estimators.run import EvidenceRun
from pymc_razor.results import Evidence

COLUMNS = ("rank", "log_evidence", "error", "log_bf", "log_bf_error", "weight", "method", "warning")
"""Any further columns of a comparison are its `fraction` and the series' terms."""
NO_RESULT = Evidence(np.nan, np.nan, "failed", False, (), {}, "")
"""Stands in a table for an evidence that could not be computed."""


def log_priors(prior_probs: object, names: Sequence[str]) -> dict[str, float]:
    """Check the models' prior probabilities and return their logarithms, which are not normalised."""
    if prior_probs is None:
        return dict.fromkeys(names, 0.0)
    if not isinstance(prior_probs, Mapping):
        raise TypeError(f"`prior_probs` must be a dict from names to numbers, not {type(prior_probs).__name__}.")
    if odd := [name for name in [*names, *prior_probs] if (name in names) != (name in prior_probs)]:
        raise RazorError(f"`prior_probs` and `models` disagree on {quoted(odd)}. Give one number for each model.")
    values = np.array([prior_probs[name] for name in names], dtype=float)
    if not (np.all(values >= 0) and 0 < values.sum() < np.inf):
        raise RazorError(f"`prior_probs` must be finite, not negative and not all zero: {dict(prior_probs)}.")
    with np.errstate(divide="ignore"):
        return dict(zip(names, np.log(values).tolist(), strict=True))


def refuse_all_refuted(names: Iterable[str], scores: Sequence[float]) -> None:
    refuted = [name for name, score in zip(names, scores, strict=True) if score == -np.inf]
    if refuted and not any(score > -np.inf for score in scores):
        raise RazorError(
            f"No model is left to compare: for {quoted(refuted)} the evidence or the prior probability is 0. Check "
            "the data, or add a model under which they are possible."
        )


def facts_of(result: Evidence) -> dict[str, str]:
    """All that a report says of how a result was made."""
    facts = {"method": result.method, "flags": ", ".join(flag.name for flag in result.diagnostics)}
    facts |= {"shared": ", ".join(result.shared.names), "fraction": f"{result.fraction:.4g}" if result.fraction else ""}
    return result.provenance | {key: value for key, value in facts.items() if value}


def rank_models(
    runs: Mapping[str, EvidenceRun], priors: Mapping[str, float], reference: str | None = None
) -> pd.DataFrame:
    """Build the table of `compare`, with a row for each name in `priors`. A model without a run has failed."""
    rows, some = (
        [runs[name].evidence if name in runs else NO_RESULT for name in priors],
        next(iter(runs.values())).evidence,
    )
    values, errors = np.array([(row.log_evidence, row.error) for row in rows]).T
    known = ~np.isnan(values)
    best = int(np.argmax(np.where(known, values, -np.inf)))
    if reference is not None and np.isfinite(values[list(priors).index(reference)]):
        best = list(priors).index(reference)
    elif reference is not None:
        warn(
            f"The reference {reference!r} has no finite evidence, so `log_bf` is against the highest.",
            ReliabilityWarning,
        )
    scores = values + list(priors.values())
    refuse_all_refuted(priors, scores)
    weights = np.full(len(rows), np.nan)
    with np.errstate(invalid="ignore"):
        weights[known] = special.softmax(scores[known]) if known.any() else []
    # The same result under two names has no error against itself.
    is_exact = [row is rows[best] or (row.log_evidence == -np.inf and row.reliable) for row in rows]
    columns = {
        # Without the shared prior's constant only differences have a meaning.
        "log_evidence": np.nan if some.shared.names else values,
        "error": errors,
        "log_bf": values - values[best],
        "log_bf_error": np.where(is_exact, 0.0, np.hypot(errors, errors[best])),
        "weight": weights,
        "method": [row.method for row in rows],
        "warning": [not row.reliable for row in rows],
    } | ({"fraction": some.fraction} if some.fraction else {})
    index = pd.Index(list(priors), tupleize_cols=False)
    terms = pd.DataFrame([row.terms for row in rows], index=index, dtype=float)
    # Sorted in logarithms, because weights that underflow to zero would tie.
    table = pd.concat([pd.DataFrame(columns, index=index), terms], axis=1).iloc[np.lexsort((-values, -scores))]
    table.insert(0, "rank", np.arange(len(table)))
    facts = {str(name): facts_of(row) for name, row in zip(priors, rows, strict=True)}
    if len(set(priors.values())) > 1:
        for own, probability in zip(facts.values(), special.softmax(list(priors.values())), strict=True):
            own["prior_probability"] = f"{probability:.3g}"
    table.attrs = {"provenance": facts, "reference": str(index[best])}
    return table


def long_table(rows: Sequence[tuple[Any, ...]], keys: list[str], like: Evidence | EvidenceRequest) -> pd.DataFrame:
    """A table of several comparisons, from rows of their keys, a model, its log evidence, its error and its warning."""
    table = pd.DataFrame(rows, columns=[*keys, "model", "log_evidence", "error", "warning"])
    table.insert(len(keys) + 3, "log_bf", table["log_evidence"] - table.groupby(keys)["log_evidence"].transform("max"))
    if like.shared.names if isinstance(like, Evidence) else like.shared:
        table["log_evidence"] = np.nan
    return table.assign(fraction=like.fraction) if like.fraction else table


def as_table(table: object, source: str, columns: Sequence[str]) -> pd.DataFrame:
    """Check that this is a table that the function `source` returned, or some of its rows."""
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table.columns):
        raise TypeError(f"`table` must be what {source} returns, with the columns {quoted(columns)}.")
    if table.empty:
        raise RazorError(f"`table` has no rows. Pass what {source} returned.")
    return table

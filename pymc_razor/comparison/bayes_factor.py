"""`bayes_factor`: one model against another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pymc_razor.comparison.decisive import warn_of_decisive_bounds
from pymc_razor.comparison.entries import prepare_entries, run_entries
from pymc_razor.comparison.ranking import facts_of, refuse_all_refuted
from pymc_razor.results import BayesFactor

# Kass and Raftery (1995) grade 2 ln B at 2, 6 and 10.
_GRADES = ((1.0, "weak"), (3.0, "positive"), (5.0, "strong"), (np.inf, "very strong"))


def describe_log_bf(
    log_bf: float, error: float, reliable: bool, sides: tuple[str, str] = ("the first model", "the second model")
) -> str:
    """Put a log Bayes factor into words. `sides` names what a positive and a negative value favour."""
    grade = next((word for limit, word in _GRADES if abs(log_bf) < limit), "very strong")
    words = f"{grade} evidence for {sides[0 if log_bf > 0 else 1]}"
    words = words if abs(log_bf) > 2 * error else "no preference beyond the error"
    words = f"the data refute {sides[1 if log_bf > 0 else 0]}" if np.isinf(log_bf) and reliable else words
    return words if reliable else f"unreliable: {words}"


def bayes_factor(a: Any, b: Any, *, shared: Sequence[str] = (), check_data: bool = True, **options: Any) -> BayesFactor:
    """Compute the Bayes factor of `a` over `b`, which is the ratio of their evidences.

    Parameters
    ----------
    a, b : model, tuple, Evidence or ArviZ data
        Each is a PyMC or Bambi model, a ``(model, idata)`` pair, an `Evidence`, or ArviZ data that hold one.
    shared : sequence of str, optional
        Variables that have the same prior in every model, which may then be improper, as in `compare`.
    check_data : bool, default True
        Whether to refuse models whose evidences are not of the same data.
    **options : dict
        Passed to `evidence`. Each model gets its own stream from `random_seed`.

    Returns
    -------
    BayesFactor
        A positive ``log_bf`` favours `a`.

    References
    ----------
    Kass, R. E. and Raftery, A. E. (1995). Bayes factors. *Journal of the American Statistical
    Association* 90, 773-795.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 20, 0.5, observed=18)
    >>> with pm.Model() as biased:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> bayes_factor(biased, fair, random_seed=1).reading
    'very strong evidence for the first model'
    """
    entries = prepare_entries({"a": a, "b": b}, shared, check_data, options)
    runs = run_entries(entries)
    warn_of_decisive_bounds(runs, dict.fromkeys(runs, 0.0))
    first, second = (run.evidence for run in runs.values())
    refuse_all_refuted(runs, [first.log_evidence, second.log_evidence])
    log_bf = first.log_evidence - second.log_evidence
    reliable = first.reliable and second.reliable
    is_exact = first is second or (np.isinf(log_bf) and reliable)
    error = 0.0 if is_exact else float(np.hypot(first.error, second.error))
    facts = {"the first model": facts_of(first), "the second model": facts_of(second)}
    flags, reading = first.diagnostics + second.diagnostics, describe_log_bf(log_bf, error, reliable)
    return BayesFactor(log_bf, error, reliable, flags, reading, fraction=first.fraction, provenance=facts)

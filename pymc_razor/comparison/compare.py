"""`compare`: a ranked table of models."""

import math
import numbers
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import pandas as pd

from pymc_razor.comparison.decisive import warn_of_decisive_bounds
from pymc_razor.comparison.entries import prepare_entries, run_entries
from pymc_razor.comparison.ranking import log_priors, rank_models
from pymc_razor.errors import RazorError, quoted
from pymc_razor.estimators.run import EvidenceRun
from pymc_razor.results import Evidence


def _as_jacobians(given: object) -> dict[str, float]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(
        isinstance(v, numbers.Real) and math.isfinite(v) for v in given.values()
    ):
        raise RazorError("`log_jacobians` must be a dict from names to one finite number each, summed over the data.")
    return {name: float(value) for name, value in given.items()}


def _with_jacobian(result: Evidence, log_jacobian: float) -> Evidence:
    """The evidence of the data before they were transformed. A fraction of the likelihood has that share of it too."""
    gain = log_jacobian * (1 - (result.fraction or 0))
    terms = {name: value + gain * (name == "fit") for name, value in result.terms.items()}
    provenance = result.provenance | {"log_jacobian": f"{log_jacobian:.6g}"}
    return replace(result, log_evidence=result.log_evidence + gain, terms=terms, provenance=provenance)


def compare(
    models: Mapping[str, Any],
    *,
    prior_probs: Mapping[str, float] | None = None,
    reference: str | None = None,
    log_jacobians: Mapping[str, float] | None = None,
    shared: Sequence[str] = (),
    executor: Executor | None = None,
    check_data: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Rank models of the same data by their posterior probability.

    Parameters
    ----------
    models : dict
        From a name to a PyMC or Bambi model, a ``(model, idata)`` pair, an `Evidence`, or ArviZ data that hold one.
    prior_probs : dict of str to float, optional
        The models' prior probabilities, in any units. By default they are equal.
    reference : str, optional
        The model against which ``log_bf`` is taken. By default, that with the highest evidence.
    log_jacobians : dict of str to float, optional
        For each model of transformed data, the log of that transformation's Jacobian, which is added to its
        log evidence: ``-np.log(y).sum()`` for a model of ``np.log(y)``. Its data are not checked.
    shared : sequence of str, optional
        Variables that have the same prior in every model, which may then be improper. Its constant
        cancels from ``log_bf`` and ``weight``, and ``log_evidence`` is NaN.
    executor : concurrent.futures.Executor, optional
        A process pool, or a Dask client's ``get_executor()``, that fits the models side by side. The
        table does not depend on it.
    check_data : bool, default True
        Whether to refuse models whose evidences are not of the same data.
    **options : dict
        Passed to `evidence`. Each model gets its own stream from `random_seed`.

    Returns
    -------
    pandas.DataFrame
        Sorted by ``weight``, with the columns ``rank`` (from 0), ``log_evidence``, ``error``,
        ``log_bf``, ``log_bf_error``, ``weight`` (the posterior
        probability), ``method``, ``warning`` (true if the result is unreliable), and the ``fraction``
        and the series' terms where those were used. A model that fails once it has started, or whose worker dies, comes
        last, with NaN for its numbers and ``"failed"`` for its method. One that the data refute has
        a ``log_evidence`` of -inf and a ``weight`` of 0.

    Raises
    ------
    DataMismatchError
        If the models describe different data, or if one gives a value a probability and another a density.

    Warns
    -----
    BoundsWarning
        If a bound of a Jeffreys prior decides the outcome, or cuts into a posterior.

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
    >>> compare({"fair": fair, "biased": jeffreys(biased)}, random_seed=1)["weight"].round(2).to_dict()
    {'biased': 1.0, 'fair': 0.0}
    """
    jacobians = _as_jacobians(log_jacobians)
    entries = prepare_entries(models, shared, check_data, options, jacobians)
    if unknown := [name for name in [*jacobians, *[reference] * (reference is not None)] if name not in entries]:
        raise RazorError(
            f"`reference` or `log_jacobians` names {quoted(unknown)}, and the models are {quoted(entries)}."
        )
    priors = log_priors(prior_probs, list(entries))
    runs = run_entries(entries, executor, skip_failures=True)
    runs |= {
        name: EvidenceRun(_with_jacobian(runs[name].evidence, jacobians[name])) for name in jacobians if name in runs
    }
    warn_of_decisive_bounds(runs, priors)
    return rank_models(runs, priors, reference)

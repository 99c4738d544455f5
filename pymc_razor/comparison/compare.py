"""`compare`: a ranked table of models."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import pandas as pd

from pymc_razor.comparison.decisive import warn_of_decisive_bounds
from pymc_razor.comparison.entries import prepare_entries, run_entries
from pymc_razor.comparison.ranking import log_priors, rank_models


def compare(
    models: Mapping[str, Any],
    *,
    prior_probs: Mapping[str, float] | None = None,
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
        ``log_bf`` (against the highest evidence), ``log_bf_error``, ``weight`` (the posterior
        probability), ``method``, ``warning`` (true if the result is unreliable), and the series'
        terms where it was used. A model that fails once it has started, or whose worker dies, comes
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
    entries = prepare_entries(models, shared, check_data, options)
    priors = log_priors(prior_probs, list(entries))
    runs = run_entries(entries, executor, skip_failures=True)
    warn_of_decisive_bounds(runs, priors)
    return rank_models(runs, priors, shared)

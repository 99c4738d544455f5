"""`inclusion_bayes_factors`: the evidence for each term, over a set of models."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.comparison.ranking import as_table, log_priors
from pymc_razor.errors import RazorError, quoted
from pymc_razor.results import fraction_of


def _as_terms(terms: Any, names: list[str]) -> dict[str, list[str]]:
    if not isinstance(terms, Mapping) or any(
        isinstance(v, str) or not isinstance(v, Collection) for v in terms.values()
    ):
        raise TypeError("`terms` must be a dict from each model's name to a list of the terms that it includes.")
    if odd := [name for name in [*names, *terms] if (name in names) != (name in terms)]:
        raise RazorError(f"`terms` and the table disagree on {quoted(odd)}. Give one list for each model.")
    return {name: list(terms[name]) for name in names}


def _log_odds(scores: Array, inside: Array) -> float:
    return float(special.logsumexp(scores[inside]) - special.logsumexp(scores[~inside]))


def inclusion_bayes_factors(
    table: pd.DataFrame,
    terms: Mapping[str, Collection[str]],
    *,
    prior_probs: Mapping[str, float] | None = None,
    matched: bool = False,
) -> pd.DataFrame:
    """Compute how much the data change the odds that each term belongs in the model.

    The inclusion Bayes factor is the posterior odds of all models with a term against all without it,
    divided by their prior odds.

    Parameters
    ----------
    table : pandas.DataFrame
        A comparison, from `compare`.
    terms : dict of str to list of str
        From each model's name to the terms that it includes. Terms that every model has are left out.
    prior_probs : dict of str to float, optional
        The prior probabilities that `compare` was given.
    matched : bool, default False
        Whether to use only the pairs of models that differ by that term alone. An interaction then gets no
        credit for its main effects. The probabilities are those within the pairs.

    Returns
    -------
    pandas.DataFrame
        A row for each term, the best supported first, with the columns ``prior`` and ``posterior``
        (its probabilities of inclusion), ``posterior_error``, ``log_bf``, ``log_bf_error`` and
        ``warning``, which is true if any model is flagged.

    References
    ----------
    Hinne, M., Gronau, Q. F., van den Bergh, D. and Wagenmakers, E.-J. (2020). A conceptual introduction
    to Bayesian model averaging. *Advances in Methods and Practices in Psychological Science* 3, 200-215.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 20, 0.5, observed=18)
    >>> with pm.Model() as biased:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> table = compare({"fair": fair, "biased": biased}, random_seed=1)
    >>> inclusion_bayes_factors(table, {"fair": [], "biased": ["bias"]})["log_bf"].round(1).to_dict()
    {'bias': 5.6}
    """
    table = as_table(table, "compare", ["log_bf", "error", "weight", "warning"])
    included, flagged = _as_terms(terms, list(table.index)), bool(table["warning"].any())
    table = table.assign(prior=list(log_priors(prior_probs, list(table.index)).values()))
    table = table[table["log_bf"].notna() & (table["prior"] > -np.inf)]
    priors, errors = table["prior"].to_numpy(), table["error"].to_numpy()
    scores = table["log_bf"].to_numpy() + priors
    if not np.allclose(special.softmax(scores), table["weight"] / table["weight"].sum(), atol=1e-6):
        raise RazorError("The table's weights come from other prior probabilities. Pass compare's `prior_probs`.")
    sets, whole, rows = [frozenset(included[name]) for name in table.index], np.array([priors, errors, scores]), {}
    for term in dict.fromkeys(term for some in included.values() for term in some):
        partners = {own ^ {term} for own in sets}
        is_used = np.array([not matched or own in partners for own in sets])
        inside, (priors, errors, scores) = np.array([term in own for own in sets])[is_used], whole[:, is_used]
        if inside.any() and not inside.all():
            before, after = _log_odds(priors, inside), _log_odds(scores, inside)
            # If the data refute every model on one side, the odds are exact.
            sides = [side & (scores > -np.inf) for side in (inside, ~inside) if np.isfinite(after)]
            parts = [pair for side in sides for pair in zip(special.softmax(scores[side]), errors[side], strict=True)]
            error = float(np.linalg.norm([share * spread for share, spread in parts if share > 0]))
            error = np.inf if np.isinf(errors[scores == -np.inf]).any() else error
            rows[term] = {
                "prior": special.expit(before),
                "posterior": special.expit(after),
                "posterior_error": special.expit(after) * special.expit(-after) * error if error < np.inf else error,
                "log_bf": after - before,
                "log_bf_error": error,
                "warning": flagged,
            }
    if not rows:
        raise RazorError("No term is in some of the models and absent from others. Add a model without the term.")
    result = pd.DataFrame.from_dict(rows, orient="index").sort_values("log_bf", ascending=False)
    return result.assign(fraction=fraction) if (fraction := fraction_of(table)) else result

"""`prior_sensitivity` and `sequential`: a comparison under other priors, and on fewer observations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_razor.arguments import as_names, as_positives
from pymc_razor.comparison.entries import prepare_requests, run_entries
from pymc_razor.comparison.nested import some_draws
from pymc_razor.comparison.ranking import long_table
from pymc_razor.errors import DataMismatchError, RazorError, ReliabilityWarning, UnsupportedModelError, quoted, warn
from pymc_razor.estimators.integrate import as_rows, integrate
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.estimators.run import EvidenceRun, observations
from pymc_razor.model.posterior.prefixes import count_rows, first_rows
from pymc_razor.model.swapping.rescaling import has_scale, rescale_prior

SIZES = 20


def _scalable(request: EvidenceRequest) -> dict[str, bool]:
    """For each free variable, whether its prior has a scale to multiply."""
    return {name: has_scale(request.model[name]) for name in request.posterior.names}


def _with_factor(request: EvidenceRequest, run: EvidenceRun, name: str, factor: float) -> EvidenceRequest:
    """The request under another prior, whose search starts from the draws under the model's own."""
    label = f"{request.options.label}, {name} x {factor:g}"
    options = replace(request.options, draws={}, starts=some_draws(run.values), label=label)
    return replace(request, model=rescale_prior(request.model, name, factor), groups={}, options=options)


def prior_sensitivity(
    models: Mapping[str, Any],
    *,
    var_names: Sequence[str] | None = None,
    factors: Sequence[float] = (0.25, 0.5, 1, 2, 4),
    shared: Sequence[str] = (),
    check_data: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Show how each evidence and Bayes factor changes as each prior is made wider or narrower.

    A factor multiplies the scale of one variable's prior about its location, in every model that has the
    variable. A model without it is fitted only once.

    Parameters
    ----------
    models : dict
        From a name to a PyMC or Bambi model, or a ``(model, idata)`` pair.
    var_names : sequence of str, optional
        The variables whose priors are changed, one at a time. By default all that have a scale and depend on no other.
    factors : sequence of float, default (0.25, 0.5, 1, 2, 4)
        Above 1 widens and below 1 narrows.
    shared : sequence of str, optional
        Variables that have the same prior in every model, which may then be improper, as in `compare`.
    check_data : bool, default True
        Whether to refuse models whose evidences are not of the same data.
    **options : dict
        Passed to `evidence`. Each model gets its own stream from `random_seed`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``variable``, ``factor`` and ``model``, with the columns ``log_evidence``, ``error``,
        ``log_bf`` (against the highest evidence under the same priors) and ``warning``.

    Examples
    --------
    >>> with pm.Model() as shifted:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=[0.4, 1.3, 0.7])
    >>> table = prior_sensitivity({"shifted": shifted}, factors=[1, 10], random_seed=1)
    >>> round(float(table["log_evidence"].diff().iloc[-1]), 1)  # a wide prior is diluted tenfold
    -2.3
    """
    sizes, requests = as_positives("factors", factors), prepare_requests(models, shared, check_data, options)
    own = {label: _scalable(request) for label, request in requests.items()}
    known = list(dict.fromkeys(name for some in own.values() for name in some))
    names = as_names("var_names", var_names, known, "a free variable of any model")
    unfit = {name for some in own.values() for name in some if not some[name]} | {
        n for r in requests.values() for n in r.shared
    }
    if var_names is None:
        children = {n for r in requests.values() for n in r.posterior.names if r.posterior.model_graph.parents(n)}
        names = [name for name in known if name not in unfit | children]
    if not names or unfit.intersection(names):
        raise UnsupportedModelError(
            f"The priors of {quoted(name for name in names or known if name in unfit)} have no scale that a factor can "
            "multiply, or are shared. Use bounds_sensitivity for Jeffreys priors, or write the other priors as models."
        )
    runs, rows = run_entries(requests), []
    for name, factor in ((name, factor) for name in names for factor in sizes):
        changed = {
            k: _with_factor(r, runs[k], name, factor) for k, r in requests.items() if name in own[k] and factor != 1
        }
        for label, run in (runs | run_entries(changed, setting=f" with {name!r} scaled by {factor:g}")).items():
            rows.append((name, factor, label, run.evidence.log_evidence, run.evidence.error, not run.evidence.reliable))
    return long_table(rows, ["variable", "factor"], next(iter(runs.values())).evidence)


def sequential(
    models: Mapping[str, Any],
    *,
    n: Sequence[int] | None = None,
    shared: Sequence[str] = (),
    check_data: bool = True,
    **options: Any,
) -> pd.DataFrame:
    """Compare models on the first n observations, for several n, under the same priors.

    Parameters
    ----------
    models : dict
        From a name to a PyMC or Bambi model. The observations are the rows of its data, in their order.
    n : sequence of int, optional
        The numbers of observations. By default up to 20, evenly spaced up to all of them.
    shared : sequence of str, optional
        Variables that have the same prior in every model, which may then be improper, as in `compare`.
    check_data : bool, default True
        Whether to refuse models whose data, or their order, differ.
    **options : dict
        Passed to `evidence`, all but `fraction`. Each model gets its own stream from `random_seed`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``n`` and ``model``, with the columns ``log_evidence``, ``error``, ``log_bf``
        (against the highest evidence of the same observations) and ``warning``.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("heads", pm.Uniform("p"), observed=[1, 1, 1, 0])
    >>> np.exp(-sequential({"coin": coin}, random_seed=1)["log_evidence"]).round().tolist()
    [2.0, 3.0, 4.0, 20.0]
    """
    requests = prepare_requests(models, shared, check_data, options, takes_fraction=False)
    counts = {count_rows(request.posterior) for request in requests.values()}
    if len(counts) > 1 or (check_data and len({observations(request).order for request in requests.values()}) > 1):
        raise DataMismatchError("The models have their observations in different orders or shapes. Arrange them alike.")
    (count,) = counts
    sizes = np.unique(np.ceil(np.arange(1, SIZES + 1) * count / SIZES) if n is None else as_positives("n", n))
    if sizes[-1] > count or (sizes % 1).any():
        raise RazorError(f"`n` must hold whole numbers of observations up to {count}, and not {sizes.tolist()}.")
    parts = {(label, int(size)): first_rows(r.posterior, int(size)) for label, r in requests.items() for size in sizes}
    starts, rows = {label: request.options.starts for label, request in requests.items()}, []
    for (label, size), part in parts.items():
        own = replace(requests[label].options, draws={}, starts=starts[label], label=f"{label}, n = {size}")
        try:
            found = integrate(part, own)
        except RazorError as error:
            raise type(error)(f"Model {label!r}, with n = {size}: {error}") from error
        # The peak for a few observations is near that for a few more.
        starts[label] = some_draws(as_rows(found.draws)) or starts[label]
        if reasons := " ".join(map(str, found.diagnostics)):
            warn(f"The evidence of {label!r} with n = {size} is not reliable. {reasons}", ReliabilityWarning)
        rows.append((size, label, found.log_value, found.error, bool(reasons)))
    return long_table(sorted(rows, key=lambda row: row[0]), ["n"], next(iter(requests.values())))

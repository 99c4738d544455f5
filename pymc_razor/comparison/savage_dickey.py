"""`savage_dickey`: the Bayes factor of a point null."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_razor.array_types import ArvizData
from pymc_razor.comparison.nested import as_bayes_factor, full_integral, integrate_part, nested_request, some_draws
from pymc_razor.errors import RazorError, quoted
from pymc_razor.estimators.run import run_request, warn_about
from pymc_razor.model.posterior.marginal import as_point, prior_of
from pymc_razor.results import BayesFactor


def savage_dickey(
    model: Any = None, idata: ArvizData = None, *, point: Mapping[str, Any], shared: Sequence[str] = (), **options: Any
) -> BayesFactor:
    """Compute the Bayes factor of a point null over the full model.

    It is the posterior density at the point, divided by the prior density there. Both densities are
    integrals over the other variables, so the ratio holds far into the tails, where no draw falls. The
    null's prior is the full model's, conditioned on the point. After `jeffreys` that is not the smaller
    model's own Jeffreys prior, and a warning says so.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The full model. By default, the model in context.
    idata : xarray.DataTree or arviz.InferenceData, optional
        Posterior draws of the full model, as in `evidence`.
    point : dict of str to array_like
        The null's values, by a free variable's name or by ArviZ's label for one entry, as in
        ``{"beta[dose]": 0}``.
    shared : sequence of str, optional
        Other variables whose priors may be improper, as in `compare`.
    **options : dict
        Passed to `evidence`. `precision` is that of the log Bayes factor.

    Returns
    -------
    BayesFactor
        A positive ``log_bf`` favours the null.

    References
    ----------
    Dickey, J. M. (1971). The weighted likelihood ratio, linear hypotheses on normal location parameters.
    *Annals of Mathematical Statistics* 42, 204-223.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> savage_dickey(coin, point={"p": 0.5}, random_seed=1).reading
    'very strong evidence for the full model'
    """
    request = nested_request(model, idata, shared, options)
    posterior = request.posterior
    null = as_point(request.model, posterior, point)
    prior = integrate_part(request, replace(prior_of(posterior, null), point=null), "prior at the null", {})
    if not np.isfinite(prior.log_value):
        raise RazorError(
            f"The prior density of {quoted(null)} is zero or infinite at this point, so the ratio is undefined. Move "
            "the point inside the support, or write the null as a model for bayes_factor."
        )
    if posterior.record:
        warnings.warn(
            "This null keeps the full model's Jeffreys prior, conditioned on the point. That is not the smaller "
            "model's own Jeffreys prior: for that, swap both models and call bayes_factor.",
            UserWarning,
            stacklevel=2,
        )
    run = run_request(request)
    warn_about(run, "The full model's evidence")
    whole = full_integral(run)
    there = integrate_part(request, replace(posterior, point=null), "posterior at the null", some_draws(run.values))
    if not there.log_value < np.inf:
        raise RazorError(f"The likelihood is undefined at this point. Write the null for {quoted(null)} as a model.")
    log_bf = there.log_value - whole.log_value - prior.log_value
    # The prior's constants are in all three integrals and cancel in two, so their error counts once.
    error = np.linalg.norm([there.sampling_error, whole.error, prior.sampling_error])
    return as_bayes_factor(log_bf, float(error), run, [there, prior], ("the point null", "the full model"))

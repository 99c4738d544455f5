"""`savage_dickey`: the Bayes factor of a point null."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_razor.array_types import Array, ArvizData
from pymc_razor.comparison.nested import as_bayes_factor, full_integral, integrate_part, nested_request, some_draws
from pymc_razor.errors import RazorError, quoted, warn
from pymc_razor.estimators.integrate import PosteriorIntegral
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.estimators.run import EvidenceRun, run_request, warn_about
from pymc_razor.model.posterior.contrasts import Slice, slice_at
from pymc_razor.model.posterior.marginal import as_point, prior_of
from pymc_razor.model.posterior.pinning import slice_through
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.results import BayesFactor

STEP = 1e-5


def _log_density(
    request: EvidenceRequest, part: Posterior, label: str, starts: Mapping[str, Array]
) -> PosteriorIntegral:
    """The integral over a slice, as a density on the natural scale of the entries that are held."""
    found, own = integrate_part(request, part, label, starts), part.sampling.coordinates
    x, stretch = slice_through(own, part.point)[1], 0.0
    for name, values in part.point.items():
        for entry in np.flatnonzero(~np.isnan(values)) if np.isnan(values).any() else ():
            ends = own.natural(x + np.outer([-STEP, STEP], np.arange(own.dim) == own.axes[name][entry]))[name]
            stretch += np.log(np.ptp(ends.reshape(2, -1)[:, entry]) / (2 * STEP))
    return replace(found, log_value=found.log_value - stretch)


def prior_density(request: EvidenceRequest, null: Slice) -> PosteriorIntegral:
    return _log_density(request, null.of(prior_of(request.posterior, null.names)), "prior at the null", {})


def weigh_point(request: EvidenceRequest, point: object) -> tuple[BayesFactor, EvidenceRun, float]:
    """The Bayes factor of a point null, the full model's run, and the log of the prior's density at the point."""
    posterior = request.posterior
    null = slice_at(posterior.model_graph, as_point(request.model, posterior, point))
    if not np.isfinite((prior := prior_density(request, null)).log_value):
        raise RazorError(
            f"The prior density of {quoted(null.names)} is zero or infinite at this point, so the ratio is undefined. "
            "Move the point inside the support, or write the null as a model for bayes_factor."
        )
    if posterior.record:
        warn(
            "This null keeps the full model's Jeffreys prior, conditioned on the point. That is not the smaller "
            "model's own Jeffreys prior: for that, swap both models and call bayes_factor."
        )
    run = run_request(request)
    warn_about(run, "The full model's evidence")
    whole = full_integral(run)
    there = _log_density(request, null.of(posterior), "posterior at the null", some_draws(run.values))
    if not there.log_value < np.inf:
        raise RazorError(
            f"The likelihood is undefined at this point. Write the null for {quoted(null.names)} as a model."
        )
    log_bf = there.log_value - whole.log_value - prior.log_value
    # The prior's constants are in all three integrals and cancel in two, so their error counts once.
    error = np.linalg.norm([there.sampling_error, whole.error, prior.sampling_error])
    sides = ("the point null", "the full model")
    return as_bayes_factor(log_bf, float(error), run, [there, prior], sides), run, prior.log_value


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
        The null's values, by a variable's name or by ArviZ's label for one entry, as in
        ``{"beta[dose]": 0}``. A Deterministic must be linear in the free variables, as a contrast is.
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
    return weigh_point(nested_request(model, idata, shared, options), point)[0]

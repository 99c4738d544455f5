"""`restriction_bayes_factor`: the Bayes factor of an order or an interval."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, ArvizData, Tensor
from pymc_razor.comparison.nested import as_bayes_factor, full_integral, integrate_part, nested_request, some_draws
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import RazorError, quoted
from pymc_razor.estimators.integrate import PosteriorIntegral
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.estimators.run import EvidenceRun, run_request, warn_about
from pymc_razor.model.posterior.marginal import prior_of
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.numerics.core.statistics import effective_size
from pymc_razor.results import BayesFactor

# The prior's other side is integrated in place of one with more of its mass than this. The choice biases an estimate
# that could fall either way, so the limit is none of the round shares that symmetries give.
LARGEST_SIDE = 0.635


def _as_condition(request: EvidenceRequest, restriction: Any) -> Tensor:
    """Whether the restriction holds, as a graph of the reading's symbols."""
    made = restriction(request.model) if callable(restriction) else restriction
    parts = made if isinstance(made, list | tuple) else [made]
    if not parts or not all(isinstance(part, Variable) and part.dtype == "bool" for part in parts):
        raise TypeError(
            "`restriction` must give comparisons of the model's variables, as lambda m: m['effect'] > 0 does."
        )
    (condition,) = request.posterior.model_graph.bind([pt.all(pt.stack([pt.all(part) for part in parts]))])
    symbols = {request.posterior.model_graph.free[name].symbol for name in request.posterior.names}
    foreign = [
        v for v in ancestors([condition]) if v.owner and is_kind(v.owner.op, "RandomVariable", "SymbolicRandomVariable")
    ]
    if (
        foreign
        or not depends(condition, symbols)
        or depends(condition, set(request.posterior.model_graph.examples) - symbols)
    ):
        raise RazorError(
            "`restriction` must be about this model's own parameters. Take them from it by name, as in "
            "lambda m: m['effect'] > 0."
        )
    return condition


def _log_share(chosen: Array, run: EvidenceRun) -> PosteriorIntegral:
    """The log share of some of the posterior's draws."""
    if not chosen.size:
        return PosteriorIntegral(np.nan, np.inf)
    share = chosen.mean()
    if share == 0:
        # As good as half of one independent draw, give or take all of that.
        series = next(iter(run.values.values())).reshape(chosen.size, -1)[:, 0]
        return PosteriorIntegral(float(-np.log(2 * effective_size(series.reshape(run.chains, -1) * 1.0))), 1.0)
    independent = min(effective_size(chosen.reshape(run.chains, -1) * 1.0), chosen.size)
    return PosteriorIntegral(float(np.log(share)), float(np.sqrt((1 / share - 1) / independent)))


def _effect(smaller: PosteriorIntegral, is_inside: bool, against: str) -> tuple[float, float]:
    """The log probability or log odds of the region, from the log probability of one side, the smaller as a rule."""
    share = min(np.exp(smaller.log_value), 1 - 1e-12)
    if against == "complement":
        return (smaller.log_value - np.log1p(-share)) * (1 if is_inside else -1), smaller.error / (1 - share)
    if is_inside:
        return smaller.log_value, smaller.error
    return np.log1p(-share), smaller.error * share / (1 - share) if smaller.error < np.inf else np.inf


def _cut_to(posterior: Posterior, cut: Tensor) -> Posterior:
    return posterior.with_prior({**posterior.prior_terms, "the restriction": cut})


def restriction_bayes_factor(
    model: Any = None,
    idata: ArvizData = None,
    *,
    restriction: Callable[[pm.Model], Any] | Tensor,
    against: Literal["full", "complement"] = "full",
    shared: Sequence[str] = (),
    **options: Any,
) -> BayesFactor:
    """Compute the Bayes factor of an order or an interval among a model's parameters.

    It is the region's posterior probability, divided by its prior probability. The restricted model's
    prior is the full model's, cut to the region. Where too few draws fall on one side, that side is
    integrated instead of counted.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The full model. By default, the model in context.
    idata : xarray.DataTree or arviz.InferenceData, optional
        Posterior draws of the full model, as in `evidence`.
    restriction : callable or TensorVariable
        A function from the PyMC model to a comparison of its variables or Deterministics, such as
        ``lambda m: abs(m["effect"]) < 0.1``, or such a comparison itself. With a list or an array of
        comparisons, all must hold.
    against : {"full", "complement"}, default "full"
        The rival: the full model, or the one that is cut to the rest of the space.
    shared : sequence of str, optional
        Other variables whose priors may be improper, as in `compare`.
    **options : dict
        Passed to `evidence`. `precision` is that of the log Bayes factor.

    Returns
    -------
    BayesFactor
        A positive ``log_bf`` favours the restriction.

    References
    ----------
    Klugkist, I. and Hoijtink, H. (2007). The Bayes factor for inequality and about equality constrained
    models. *Computational Statistics & Data Analysis* 51, 6367-6379.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> result = restriction_bayes_factor(coin, restriction=lambda m: m["p"] > 0.5, random_seed=1)
    >>> round(float(np.exp(result.log_bf)))  # nearly all of the posterior, in half of the prior
    2
    """
    if against not in ("full", "complement"):
        raise RazorError(f"`against` must be 'full' or 'complement', not {against!r}.")
    request = nested_request(model, idata, shared, options)
    posterior, condition = request.posterior, _as_condition(request, restriction)
    free = {name: posterior.model_graph.free[name] for name in posterior.names}
    names = [name for name, variable in free.items() if depends(condition, {variable.symbol})]
    cuts = {side: pt.switch(pt.eq(condition, np.array(side)), 0.0, np.float64(-np.inf)) for side in (True, False)}

    prior = prior_of(posterior, names)
    run = run_request(request)
    warn_about(run, "The full model's evidence")
    whole, holds = full_integral(run), np.zeros(0, bool)
    if run.values:
        examples = {free[name].symbol: free[name].initial for name in names}
        (holds,) = Program(examples, [condition])(*(run.values[name] for name in names))

    for side in (True, False):
        before = integrate_part(request, _cut_to(prior, cuts[side]), "prior", some_draws(run.values, holds == side))
        if before.log_value <= np.log(LARGEST_SIDE):
            break
    if before.log_value == -np.inf:
        raise RazorError(
            f"The restriction on {quoted(names)} {'fails' if side else 'holds'} wherever the prior was tried. For "
            "an equality use savage_dickey, and for a long order write a model with an `ordered` transform."
        )
    prior_effect, prior_error = _effect(before, side, against)

    side = bool(holds.sum() <= holds.size / 2)
    after = _log_share(holds == side, run)
    # The logarithm of a small count has errors that are far from normal. That of one minus its share does not.
    is_normal = after.error < 0.2 or (against == "full" and not side)
    if not (is_normal and _effect(after, side, against)[1] <= request.options.precision):
        starts = some_draws(run.values, holds == side)
        part = integrate_part(request, _cut_to(posterior, cuts[side]), "posterior", starts)
        error = float(np.hypot(part.sampling_error, whole.sampling_error))
        after = PosteriorIntegral(part.log_value - whole.log_value, error, diagnostics=part.diagnostics)
    effect, error = _effect(after, side, against)
    sides = "the restriction", "the full model" if against == "full" else "its complement"
    return as_bayes_factor(effect - prior_effect, float(np.hypot(error, prior_error)), run, [before, after], sides)

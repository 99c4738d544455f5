"""Bayes factors for a null that is part of a model: a point, or a region."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_razor.compat import Array, ArvizData, Tensor, effective_size, is_kind
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.errors import RazorError, ReliabilityWarning, quoted
from pymc_razor.estimators.job import Job, prepare
from pymc_razor.estimators.progress import progress
from pymc_razor.estimators.running import Outcome, run, warn_about
from pymc_razor.estimators.undefined import judge_undefined
from pymc_razor.graph.batched.program import Program, threads
from pymc_razor.graph.marginal import as_point, held, pinning, prior_view
from pymc_razor.graph.surgery import depends
from pymc_razor.graph.view import View
from pymc_razor.numerics.integrate import Integrator
from pymc_razor.numerics.proposals import Wide
from pymc_razor.numerics.quiet import quietly
from pymc_razor.numerics.smc import NoMass
from pymc_razor.numerics.target import Effort, Integral
from pymc_razor.reporting.bayes_factor import reading
from pymc_razor.reporting.entries import refuse_unknown
from pymc_razor.results import BayesFactor

_NOTHING = Integral(-np.inf, 0.0, "")


def _job(model: Any, idata: ArvizData, shared: Sequence[str], options: Mapping[str, Any]) -> Job:
    """Each of three integrals gets an equal part of the precision."""
    refuse_unknown(options)
    job = prepare(model, idata, shared=shared, **options)
    return replace(job, precision=job.precision / np.sqrt(3))


def _integral(
    job: Job, view: View, label: str, values: Mapping[str, Array], point: Mapping[str, Array] | None = None
) -> Integral:
    """Over all of a view, or over its slice through `point`. The search starts from some natural `values`."""
    coordinates = view.coordinates
    with quietly(), threads(job.cores), progress(label, job.progressbar) as report:
        axes, x = held(coordinates, point) if point else (np.arange(coordinates.dim), coordinates.initial)
        if not len(axes):
            return Integral(float(view.joint.value(x[None])[0]), 0.0, "")
        hints = np.vstack([x, *([coordinates.unconstrained(values, job.rng)] if values else [])])[:, axes]
        rough = tuple(i for i, axis in enumerate(axes) if axis in coordinates.rough)
        whole = view.joint.target(gradient=len(rough) < len(axes))
        target, effort = replace(whole.restricted(axes, x), rough=rough), Effort(job.budget, report)
        wide = Wide(view.wide.centre[axes], view.wide.scale[axes])
        integrator = Integrator(target, wide, hints[np.isfinite(hints).all(axis=1)], effort, job.rng)
        try:
            result = integrator.within_budget(lambda: integrator.auto(job.precision), "")
        except NoMass:
            return _NOTHING

        def embedded(points: Array) -> Array:
            full = np.tile(x, (*points.shape[:-1], 1))
            full[..., axes] = points
            return full

        draws = None if result.draws is None else embedded(result.draws)
        return result.flagged(*judge_undefined(view, [embedded(row) for row in effort.nan_points], draws))


def _some(values: Mapping[str, Array], allowed: Array | None = None) -> dict[str, Array]:
    """A few of the posterior's draws, or of those that are allowed."""
    rows = np.arange(len(next(iter(values.values()), ()))) if allowed is None else np.flatnonzero(allowed)
    return {name: array[rows[:: len(rows) // 8 + 1]] for name, array in values.items()} if len(rows) else {}


def _log_joint_mass(job: Job, outcome: Outcome) -> Integral:
    """The evidence before it was divided by the mass of the prior."""
    found = outcome.evidence
    return Integral(found.log_evidence + job.density.log_prior_mass, found.error, found.method)


def _result(
    log_bf: float, error: float, outcome: Outcome, parts: Sequence[Integral], sides: tuple[str, str]
) -> BayesFactor:
    own: tuple[Diagnostic, ...] = sum((part.diagnostics for part in parts), ())
    if own:
        message = f"The Bayes factor for {sides[0]} is not reliable. {' '.join(map(str, own))}"
        warnings.warn(message, ReliabilityWarning, stacklevel=3)
    reliable = outcome.evidence.reliable and not own
    words = reading(log_bf, error, reliable, sides)
    return BayesFactor(float(log_bf), float(error), reliable, outcome.evidence.diagnostics + own, words)


def savage_dickey(
    model: Any = None, idata: ArvizData = None, *, point: Mapping[str, Any], shared: Sequence[str] = (), **options: Any
) -> BayesFactor:
    """The Bayes factor of a point null over the full model: the posterior density there over the prior's.

    Both densities are integrals over the other variables, so the ratio holds far into the tails,
    where no draw falls. The null's prior is the full model's, conditioned on the point. After
    `jeffreys` that is not the smaller model's own Jeffreys prior, and a warning says so.

    Parameters
    ----------
    model, idata
        The full model, as in `evidence`.
    point
        The null's values, by a free variable's name or by ArviZ's label for one entry, as in
        ``{"beta[dose]": 0}``.
    shared
        Other variables whose priors may be improper, as in `compare`.
    **options
        Passed to `evidence`. `precision` is that of the log Bayes factor.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> savage_dickey(coin, point={"p": 0.5}, random_seed=1).reading
    'very strong evidence for the full model'
    """
    job = _job(model, idata, shared, options)
    density = job.density
    null = as_point(job.model, density, point)
    with quietly():
        transforms = pinning(density, null)
        prior = _integral(job, prior_view(density, null, job.shared, transforms), "prior at the null", {}, null)
    if not np.isfinite(prior.log_value):
        raise RazorError(
            f"The prior density of {quoted(null)} is zero or infinite at this point, so the ratio is undefined. Move "
            "the point inside the support, or write the null as a model for bayes_factor."
        )
    if density.record:
        warnings.warn(
            "This null keeps the full model's Jeffreys prior, conditioned on the point. That is not the smaller "
            "model's own Jeffreys prior: for that, swap both models and call bayes_factor.",
            UserWarning,
            stacklevel=2,
        )
    outcome = run(job)
    warn_about(outcome, "The full model's evidence")
    with quietly():
        view = density.view(density.sampling.coordinates.transforms | transforms)
    there, whole = (
        _integral(job, view, "posterior at the null", _some(outcome.values), null),
        _log_joint_mass(job, outcome),
    )
    if not there.log_value < np.inf:
        raise RazorError(f"The likelihood is undefined at this point. Write the null for {quoted(null)} as a model.")
    log_bf = there.log_value - whole.log_value - prior.log_value + (0 if job.shared else density.log_prior_mass)
    error = np.linalg.norm([there.error, whole.error, prior.error])
    return _result(log_bf, float(error), outcome, [there, prior], ("the point null", "the full model"))


def _as_condition(job: Job, restriction: Any) -> Tensor:
    """Whether the restriction holds, as a graph of the reading's symbols."""
    made = restriction(job.model) if callable(restriction) else restriction
    parts = made if isinstance(made, list | tuple) else [made]
    if not parts or not all(isinstance(part, Variable) and part.dtype == "bool" for part in parts):
        raise TypeError(
            "`restriction` must give comparisons of the model's variables, as lambda m: m['effect'] > 0 does."
        )
    (condition,) = job.density.reading.close([pt.all(pt.stack([pt.all(part) for part in parts]))])
    symbols = {job.density.reading.free[name].symbol for name in job.density.names}
    foreign = [v for v in ancestors([condition]) if v.owner and is_kind(v.owner.op, "RandomVariable", "JeffreysRV")]
    if foreign or not depends(condition, symbols) or depends(condition, set(job.density.reading.examples) - symbols):
        raise RazorError(
            "`restriction` must be about this model's own parameters. Take them from it by name, as in "
            "lambda m: m['effect'] > 0."
        )
    return condition


def _from_draws(inside: Array, chains: int) -> Integral:
    share = inside.mean()
    if share in (0, 1):
        return Integral(np.nan, np.inf, "")
    independent = min(effective_size(inside.reshape(chains, -1) * 1.0), inside.size)
    return Integral(float(np.log(share)), float(np.sqrt((1 / share - 1) / independent)), "")


def _effect(smaller: Integral, is_inside: bool, against: str) -> tuple[float, float]:
    """The log probability or log odds of the region, from the log probability of the smaller side."""
    share = min(np.exp(smaller.log_value), 1 - 1e-12)
    if against == "complement":
        return (smaller.log_value - np.log1p(-share)) * (1 if is_inside else -1), smaller.error / (1 - share)
    if is_inside:
        return smaller.log_value, smaller.error
    return np.log1p(-share), smaller.error * share / (1 - share) if smaller.error < np.inf else np.inf


def _relative(part: Integral, whole: Integral) -> Integral:
    return replace(part, log_value=part.log_value - whole.log_value, error=float(np.hypot(part.error, whole.error)))


def restriction_bayes_factor(
    model: Any = None,
    idata: ArvizData = None,
    *,
    restriction: Callable[[pm.Model], Any] | Tensor,
    against: Literal["full", "complement"] = "full",
    shared: Sequence[str] = (),
    **options: Any,
) -> BayesFactor:
    """The Bayes factor for an order or an interval: the region's posterior probability over its prior one.

    The restricted model's prior is the full model's, cut to the region (Klugkist and Hoijtink 2007).
    Where too few draws fall on one side, that side is integrated instead of counted.

    Parameters
    ----------
    model, idata
        The full model, as in `evidence`.
    restriction
        A function from the PyMC model to a comparison of its variables or Deterministics, such as
        ``lambda m: abs(m["effect"]) < 0.1``, or such a comparison itself. With a list or an array of
        comparisons, all must hold.
    against
        The full model, or the one that is cut to the rest of the space.
    shared
        Other variables whose priors may be improper, as in `compare`.
    **options
        Passed to `evidence`. `precision` is that of the log Bayes factor.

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
    job = _job(model, idata, shared, options)
    density, condition = job.density, _as_condition(job, restriction)
    free = {name: density.reading.free[name] for name in density.names}
    names = [name for name, variable in free.items() if depends(condition, {variable.symbol})]
    cuts = {side: pt.switch(pt.eq(condition, np.array(side)), 0.0, np.float64(-np.inf)) for side in (True, False)}

    def prior_share(side: bool) -> Integral:
        with quietly():
            view = prior_view(density, names, job.shared, {}, [cuts[side]])
        # The error of the prior's own constant is counted here.
        whole = Integral(0.0 if job.shared else density.log_prior_mass, 0.0 if job.shared else density.error, "")
        return _relative(_integral(job, view, "prior in the region", {}), whole)

    before, is_inside = prior_share(True), True
    if before.log_value > np.log(0.5):
        before, is_inside = prior_share(False), False
    if before.log_value == -np.inf:
        raise RazorError(
            f"The restriction on {quoted(names)} {'fails' if is_inside else 'holds'} wherever the prior was tried. For "
            "an equality use savage_dickey, and for a long order write a model with an `ordered` transform."
        )
    prior_effect, prior_error = _effect(before, is_inside, against)

    outcome = run(job)
    warn_about(outcome, "The full model's evidence")
    holds = np.zeros(0, bool)
    if outcome.values:
        examples = {free[name].symbol: free[name].initial for name in names}
        (holds,) = Program(examples, [condition])(*(outcome.values[name] for name in names))
    is_inside = bool(holds.sum() <= holds.size / 2)
    after = _from_draws(holds == is_inside, outcome.chains) if holds.size else Integral(np.nan, np.inf, "")
    # A count of fewer than 25 has errors that are far from normal.
    if not (after.error < 0.2 and _effect(after, is_inside, against)[1] <= job.precision):
        with quietly():
            view = density.view(
                density.sampling.coordinates.transforms, [*density.prior_terms.values(), cuts[is_inside]]
            )
        part = _integral(job, view, "posterior in the region", _some(outcome.values, holds == is_inside))
        after = _relative(part, _log_joint_mass(job, outcome))
        if part is _NOTHING:
            after = after.flagged(failed("missed_mass", 1, 0, "No point was found on one side of the restriction."))
    effect, error = _effect(after, is_inside, against)
    sides = "the restriction", "the full model" if against == "full" else "its complement"
    return _result(effect - prior_effect, float(np.hypot(error, prior_error)), outcome, [before, after], sides)

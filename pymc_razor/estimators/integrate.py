"""The one way to integrate a posterior. Every audit and check that a result must pass is applied here."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.errors import quoted
from pymc_razor.estimators.checks import Sample, check_sample, refuse_improper_posterior
from pymc_razor.estimators.latent import CHAINS, restore_in_time
from pymc_razor.estimators.methods import DIVERGENT_SHARE, METHODS, Options
from pymc_razor.estimators.resuming import open_checkpoint
from pymc_razor.estimators.series import MOST_EXPANDED
from pymc_razor.estimators.undefined import judge_nothing
from pymc_razor.execution.progress import progress
from pymc_razor.execution.quiet import quietly
from pymc_razor.execution.workers import workers
from pymc_razor.model.audits.density import TOLERANCE
from pymc_razor.model.audits.refuting import is_refuted
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.pinning import slice_through
from pymc_razor.model.posterior.posterior import QUADRATURE_TOLERANCE, Posterior, PriorMass
from pymc_razor.numerics.core.budget import Budget, Journal
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Cause, Integral, embedded
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.smc import NoMass
from pymc_razor.priors.jeffreys.emulation import correction
from pymc_razor.priors.maxent.accuracy import numerical_error

_log = logging.getLogger("pymc_razor")

# Draws from the prior among which one is chosen for the audit.
PROBES = 64
# The share of the precision that the error of the prior's constants may take.
CONSTANTS_SHARE = 0.8
# The share of what is left that a rule for latent values may take if it is not exact.
LATENT_SHARE = 0.7
# How much finer such a rule is made if it falls short.
SHARPENING = 30.0
# From given draws, up to this many parameters are bridged sooner than any of them are integrated out.
MOST_BRIDGED_WHOLE = 24


@dataclass(frozen=True)
class PosteriorIntegral:
    """The log integral of a normalised prior times a likelihood, with draws from that posterior."""

    log_value: float
    """It is -inf if no mass was found, and is then flagged unless there can be none."""
    sampling_error: float
    """The standard error of this integral alone."""
    constant_error: float = 0.0
    """That of the normalising constants, which all integrals under the same prior have in common."""
    method: str = ""
    diagnostics: tuple[Diagnostic, ...] = ()
    draws: Mapping[str, Array] = field(default_factory=dict)
    """The values of each variable on its natural scale, with leading axes (chain, draw)."""
    terms: Mapping[str, float] = field(default_factory=dict)
    trace: Mapping[str, tuple[tuple[str, ...], Any]] = field(default_factory=dict)
    log_mass: float = 0.0
    """The log of the prior's mass, by which the integral of the terms was divided."""
    peaks: Mapping[str, Array] = field(default_factory=dict)
    """The natural values of the variables that were sampled, with a leading axis for the peaks."""
    shares: Array = field(default_factory=lambda: np.zeros(0))
    """The share of the posterior that lies in each peak."""
    evaluations: int = 0
    route: tuple[str, ...] = ()

    @property
    def error(self) -> float:
        """The whole standard error."""
        return float(np.hypot(self.sampling_error, self.constant_error))


def as_rows(draws: Mapping[str, Array]) -> dict[str, Array]:
    """Draws with one leading axis, along which one chain follows another."""
    return {name: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]) for name, array in draws.items()}


def _survey(compiled: CompiledPosterior, axes: Array, point: Array, options: Options, budget: Budget) -> Survey:
    """The survey of the density along `axes`, with the other coordinates held at `point`."""
    coordinates, rng, whole = compiled.coordinates, options.rng, compiled.search_density
    hints, draws = point[None], None
    if options.starts:
        starts = coordinates.unconstrained(options.starts, rng)
        hints = np.vstack([hints, np.where(np.isfinite(starts), starts, point)])
    if options.draws:
        shape = next(iter(options.draws.values())).shape[:2]
        draws = coordinates.unconstrained(as_rows(options.draws), rng).reshape(*shape, -1)
        hints, draws = np.vstack([hints, draws[:8, -1]]), draws[..., axes]
    target, clues = compiled.target, compiled.clues
    if len(axes) < len(point):
        target, clues = target.restricted(axes, point), clues.restricted(axes, point)
    search_density = SearchDensity(whole.centre[axes], whole.scale[axes])
    return Survey(
        budget.metered(target), search_density, hints[:, axes], clues, budget, rng, options.search, draws=draws
    )


def _estimate(posterior: Posterior, options: Options, budget: Budget) -> tuple[Integral, Array]:
    """The integral of the posterior's terms as they stand, and the points at which to audit their compiled form."""
    compiled = posterior.sampling
    axes, point = slice_through(compiled.coordinates, posterior.point)
    value = float(compiled.joint.value(point[None])[0])
    if not value > -np.inf and is_refuted(posterior.model_graph, posterior.likelihood_terms):
        return Integral(-np.inf, 0.0, ""), point[None]
    if not len(axes):
        found = Integral(value, 0.0, "") if value > -np.inf else judge_nothing(compiled, point[None])
        # A slice that is one point leaves nowhere for mass to hide.
        is_empty = posterior.point and value == -np.inf and found.diagnostics[0].name == "no_mass"
        return Integral(-np.inf, 0.0, "") if is_empty else found, point[None]

    refuse_improper_posterior(posterior)
    in_full = partial(embedded, axes=axes, point=point)
    integrator = Integrator(_survey(compiled, axes, point, options, budget))
    probes = in_full(np.asarray(integrator.survey.clues.draws)[: PROBES // 4 if compiled.target.cost else PROBES])
    try:
        result = integrator.within_budget(lambda: METHODS[options.method](posterior, integrator, options))
    except NoMass:
        return judge_nothing(compiled, probes), probes[:8]
    result = replace(result, peaks=None if result.peaks is None else in_full(result.peaks))
    if result.draws is None:
        return result, probes[:2]
    draws = in_full(result.draws)
    flags = check_sample(Sample(compiled, draws, [in_full(x) for x in budget.nan_points]))
    audited = np.array([draws[0, -1], draws[-1, 0], compiled.most_rewritten(probes)])
    return replace(result, draws=draws).flagged(*flags, cause=Cause.UNDEFINED if flags else None), audited


def _audited(posterior: Posterior, options: Options, journal: Journal) -> tuple[Posterior, Integral]:
    """The estimate, with the posterior that gave it. That is the literal one if the quick one is not the model's."""
    state = options.rng.bit_generator.state
    result, points = _estimate(posterior, options, Budget(options.budget, journal))
    with journal.working():
        gap = posterior.sampling.gap(points)
    if not gap:
        return posterior, result
    if posterior.is_literal or journal.is_late:
        return posterior, result.flagged(failed("density", gap, TOLERANCE))
    _log.info("The quick form of the density is off by %.2g, so PyTensor's own is used, which is slower.", gap)
    journal.route.append("the quick form of the density: left, as it failed its audit")
    options.rng.bit_generator.state = state
    return _audited(posterior.literal, options, journal)


def _terms(posterior: Posterior, result: Integral, mass: PriorMass) -> dict[str, float]:
    """The terms of a series, with the prior's mass taken from the one that it belongs to."""
    terms = dict(result.terms)
    if result.method == "series" and result.log_value == -np.inf:
        return {"fit": -np.inf}
    if result.method == "series" and not posterior.sampling.coordinates.dim:
        fit = float(posterior.sampling.likelihood.value(np.empty((1, 0)))[0])
        terms = {"fit": fit, "dimension": 0.0, "prior": result.log_value - fit, "curvature": 0.0}
    if terms and mass.log_value:
        key = "volume" if "volume" in terms else "prior"
        terms[key] = terms.get(key, 0.0) - mass.log_value
    return terms


def _as_draws(coordinates: Coordinates, x: Array, most: int) -> dict[str, Array]:
    """Natural values for about `most` of the draws `x`. Many short chains are put end to end, to make four."""
    x = x[:, :: max(1, x[..., 0].size // most)]
    shape = (CHAINS, -1) if len(x) % CHAINS == 0 else x.shape[:2]
    values = coordinates.natural(x.reshape(-1, coordinates.dim))
    return {name: a.reshape(shape[0], len(a) // shape[0], *a.shape[1:]) for name, a in values.items()}


def _integrate_as_is(posterior: Posterior, options: Options, journal: Journal) -> tuple[PosteriorIntegral, bool]:
    """The integral, and whether it is flagged for a reason that may lie in the latent values' rule."""
    mass, precision, reduction = posterior.mass, options.precision, posterior.reduction
    if reduction:
        journal.route.append(f"{quoted(reduction.part.names)} integrated out {reduction.description}")
    if mass.refine and precision / 2 < mass.error < np.inf:
        mass = mass.refine(precision / 2, posterior.names + (reduction.part.names if reduction else ()))
    journal.log_mass = mass.log_value
    allowed = np.sqrt(precision**2 - min(mass.error, CONSTANTS_SHARE * precision) ** 2)
    of_latent = LATENT_SHARE * allowed if reduction and reduction.needs_tuning else 0.0
    posterior, result = _audited(posterior, replace(options, precision=np.sqrt(allowed**2 - of_latent**2)), journal)
    coordinates = posterior.sampling.coordinates
    default = "series" if not posterior.model_graph.free.keys() - posterior.model_graph.missing else "smc"
    default = "bridge" if options.draws else default
    result = replace(result, method=result.method or options.method.replace("auto", default))
    terms, is_suspect = _terms(posterior, result, mass), result.cause is Cause.UNDEFINED
    if result.log_value == -np.inf:
        return PosteriorIntegral(-np.inf, result.error, 0.0, result.method, result.diagnostics, terms=terms), True
    draws = {} if result.draws is None else _as_draws(coordinates, result.draws, options.most_draws)
    if reduction and (draws or not coordinates.dim):
        restored = restore_in_time(
            reduction, as_rows(draws), of_latent or allowed, options.rng, posterior.power, journal
        )
        draws, is_suspect = restored.draws, is_suspect or bool(restored.diagnostics)
        error = float(np.hypot(result.error, restored.error))
        result = replace(result, log_value=result.log_value + restored.correction, error=error)
        failures = {flag.name for flag in result.diagnostics}
        result = result.flagged(*(flag for flag in restored.diagnostics if flag.name not in failures))
        terms |= {"latent": restored.correction} if terms and restored.correction else {}
    shift, doubt = correction(posterior.record, as_rows(draws))
    result = replace(result, log_value=result.log_value + shift, error=float(np.hypot(result.error, doubt)))
    terms |= {"simulation": shift} if terms and shift else {}
    result = result if doubt <= precision else result.flagged(failed("normaliser", doubt, precision))
    error = float(np.hypot(mass.error, numerical_error(posterior.model_graph, as_rows(draws))))
    if not error <= (limit := min(CONSTANTS_SHARE * precision, LARGEST_ERROR)):
        result = result.flagged(failed("normaliser", error, limit))
    log_value, flags = result.log_value - mass.log_value, result.diagnostics
    found = PosteriorIntegral(
        log_value, result.error, error, result.method, flags, draws, terms, result.trace, mass.log_value
    )
    if result.peaks is not None and result.shares is not None and result.shares.size:
        found = replace(found, peaks=coordinates.natural(result.peaks), shares=result.shares)
    return found, is_suspect and not journal.is_late


def reduced_form(posterior: Posterior, options: Options, sharpening: float = 1.0) -> Posterior:
    """The posterior that is integrated first: without its latent values, if they can be integrated out."""
    tolerance = min(QUADRATURE_TOLERANCE, options.precision / 10) / sharpening
    if options.method != "series" and not options.draws:
        return posterior.marginalised(tolerance=tolerance)
    # Divergences call for chains of our own, which are far quicker and surer without a hierarchy's funnel.
    is_sound = bool(options.draws) and options.divergent_share <= DIVERGENT_SHARE
    if is_sound and posterior.size <= MOST_BRIDGED_WHOLE and not posterior.own.coordinates.discrete_axes:
        return posterior
    # The series is about the model's parameters, and given draws bridge a few coefficients sooner than they are
    # integrated out. So those stay, unless they are too many.
    reduced = posterior.marginalised(effects_only=True, tolerance=tolerance)
    return reduced if reduced.size <= MOST_EXPANDED else posterior.marginalised(tolerance=tolerance)


def _can_take_whole(posterior: Posterior, options: Options) -> bool:
    if options.method == "series":
        return posterior.size <= MOST_EXPANDED and not posterior.own.coordinates.discrete_axes
    return posterior.size <= posterior.limit


def _integrate_in_some_form(posterior: Posterior, options: Options, journal: Journal) -> PosteriorIntegral:
    """Latent values are integrated out first. If that fails a check, it is done more finely, and then not at all."""
    form = reduced_form(posterior, options)
    form.refuse_large()
    found, is_suspect = _integrate_as_is(form, options, journal)
    if is_suspect and form.reduction and form.reduction.needs_tuning:
        finer = reduced_form(posterior, options, SHARPENING)
        journal.route.append("that rule for the latent values: left for a finer one, as it failed a check")
        found, is_suspect = _integrate_as_is(finer, options, journal) if finer.reduction else (found, True)
    if is_suspect and form.reduction and _can_take_whole(posterior, options):
        _log.info("Integrating the latent values out has failed a check, so they are sampled with the rest.")
        journal.route.append("integrating the latent values out: left, as it failed a check")
        found = _integrate_as_is(posterior, options, journal)[0]
    return replace(found, evaluations=journal.evaluations, route=tuple(journal.route))


@quietly()
def integrate(posterior: Posterior, options: Options) -> PosteriorIntegral:
    """The integral of a posterior's normalised prior times its likelihood: right within its error, or flagged."""
    checkpoint, bits = open_checkpoint(posterior, options), options.rng.bit_generator
    with workers(options.cores, options.executor), progress(options.label, options.progressbar) as report:
        journal = Journal(report, options.time_limit, checkpoint)
        if checkpoint is None:
            return _integrate_in_some_form(posterior, options, journal)
        if "result" in checkpoint.entries:
            found, bits.state = checkpoint.entries["result"]
            return found
        # A run without a seed goes on with the random numbers that it began with.
        bits.state = checkpoint.entries.setdefault("generator", bits.state)
        checkpoint.write()
        try:
            found = _integrate_in_some_form(posterior, options, journal)
            if not any(flag.name == "time_limit" for flag in found.diagnostics):
                checkpoint.entries = {key: checkpoint.entries[key] for key in ("model", "options")}
                checkpoint.entries["result"] = found, bits.state
            return found
        finally:
            checkpoint.write()

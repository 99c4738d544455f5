"""The one way to integrate a view, with every check that a result must pass."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.estimators.undefined import judge_nothing, judge_range, judge_undefined
from pymc_razor.model.audits.density import TOLERANCE
from pymc_razor.model.audits.refuting import is_refuted
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Budget, Integral
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.sampling.smc import NoMass

_log = logging.getLogger("pymc_razor")

# Draws from the prior among which one is chosen for the audit.
PROBES = 64


def _attempt(
    view: CompiledPosterior,
    estimate: Callable[[Integrator], Integral],
    hints: Array,
    budget: Budget,
    rng: np.random.Generator,
    axes: Array,
    point: Array,
) -> tuple[Integral, Array]:
    """The integral, and the points at which to audit the density."""
    if not view.joint.value(point[None])[0] > -np.inf and is_refuted(view.coordinates.model_graph, view.terms[1]):
        return Integral(-np.inf, 0.0, ""), point[None]
    if not len(axes):
        value = float(view.joint.value(point[None])[0])
        return Integral(value, 0.0, "") if value > -np.inf else judge_nothing(view, point[None]), point[None]

    def whole(points: Array) -> Array:
        full = np.tile(point, (*points.shape[:-1], 1))
        full[..., axes] = points
        return full

    target, search_density, clues = view.target, view.search_density, view.clues
    if len(axes) < len(point):
        target, clues = target.restricted(axes, point), clues.restricted(axes, point)
        search_density, hints = SearchDensity(search_density.centre[axes], search_density.scale[axes]), hints[:, axes]
    integrator = Integrator(target, search_density, hints[np.isfinite(hints).all(axis=1)], budget, rng, clues)
    assert clues.draws is not None
    probes = whole(clues.draws[:PROBES])
    try:
        result = integrator.within_budget(lambda: estimate(integrator), "")
    except NoMass:
        return judge_nothing(view, probes), probes[:8]
    if result.draws is None:
        return result, probes[:2]
    draws = whole(result.draws)
    flags = *judge_undefined(view, [whole(row) for row in budget.nan_points], draws), *judge_range(view, draws)
    return replace(result, draws=draws).flagged(*flags), np.array(
        [draws[0, -1], draws[-1, 0], view.most_rewritten(probes)]
    )


def integrate_view(
    view: CompiledPosterior,
    estimate: Callable[[Integrator], Integral],
    hints: Array,
    budget: Budget,
    rng: np.random.Generator,
    held: tuple[Array, Array] | None = None,
) -> Integral:
    """The integral of a view's joint density. It is -inf if no mass is found, and flagged unless there can be none.

    If the compiled density turns out not to be the model's, the work is done again with PyTensor's own.

    Parameters
    ----------
    estimate
        Chooses the method, as ``lambda integrator: integrator.auto(precision)`` does.
    hints
        Points, as rows, from which to look for peaks. The first is the initial point.
    held
        For the integral over a slice: the axes that stay free, and a point that gives the others their values.
    """
    axes, point = held or (np.arange(view.coordinates.dim), view.coordinates.initial)
    state = rng.bit_generator.state
    while True:
        result, points = _attempt(view, estimate, hints, budget, rng, axes, point)
        if not (gap := view.gap(points)):
            return result
        if view.is_literal:
            return result.flagged(failed("density", gap, TOLERANCE))
        _log.info("The quick form of the density is off by %.2g, so PyTensor's own is used, which is slower.", gap)
        view.take_literally()
        rng.bit_generator.state, budget.spent, budget.best, budget.nan_points = state, 0, None, []

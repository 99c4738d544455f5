"""Choosing the latent values of a posterior that are integrated out, and the rule by which."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pymc_razor.errors import quoted
from pymc_razor.model.audits.latent import latent_gap
from pymc_razor.model.coordinates.recentring import non_centring
from pymc_razor.model.latent.gaussian import is_unbounded
from pymc_razor.model.latent.part import Candidates, Reduction, Unsuitable
from pymc_razor.model.latent.rules import FEWEST_VALUES, RULES
from pymc_razor.model.latent.scaled import scaled_normals
from pymc_razor.model.reading.model_graph import Free
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.search.climbing import batched_bfgs

if TYPE_CHECKING:
    from pymc_razor.model.posterior.posterior import Posterior

_log = logging.getLogger("pymc_razor")

# The fewest entries of a random effect.
FEWEST_EFFECTS = 3
# Points at which a rule is audited before it is used, and about the peak at which it is tuned.
AUDITED, TUNED = 2, 6


def _is_field(variable: Free) -> bool:
    """Whether a vector's entries depend on each other, as those of a walk or a spatial field do."""
    return bool(getattr(variable.rv.owner.op, "ndim_supp", 0)) and variable.initial.size >= FEWEST_VALUES


def _candidates(posterior: "Posterior", effects_only: bool) -> Candidates:
    model_graph, record = posterior.model_graph, posterior.record
    # The series is about the swapped variables, and an improper prior leaves nothing to integrate against.
    kept = {
        *posterior.point,
        *(record.supports if record and effects_only else ()),
        *posterior.improper,
    }
    variables = [model_graph.free[name] for name in posterior.names if name not in kept]
    variables = sorted((v for v in variables if v.initial.size), key=lambda variable: -variable.initial.size)
    vectors = [v.name for v in variables if v.initial.size >= FEWEST_EFFECTS]
    # An effect is multiplied by a spread, where a coefficient is multiplied by data.
    spreads = [v.name for v in model_graph.free.values() if v.name not in vectors or not is_unbounded(v)]
    scaled = scaled_normals(model_graph, spreads, vectors) if vectors else []
    effects = [
        name for name in vectors if name in scaled or model_graph.parents(name) or _is_field(model_graph.free[name])
    ]
    if effects_only:
        variables = [v for v in variables if v.name in effects or v.is_discrete]
    fewest = FEWEST_EFFECTS if effects_only else FEWEST_VALUES
    return Candidates(model_graph, posterior.names, posterior.terms, variables, effects, fewest)


def random_effects(posterior: "Posterior") -> tuple[str, ...]:
    """The continuous vectors that other variables govern or scale, and those whose entries form a field."""
    free = posterior.model_graph.free
    return tuple(name for name in _candidates(posterior, True).effects if not free[name].is_discrete)


def _tune(posterior: "Posterior", reduction: Reduction, tolerance: float) -> Reduction:
    """The reduction, tuned about the peak to which one climb on its rough form leads."""
    rough = posterior.reduced_by(reduction)
    compiled = rough.compile(non_centring(rough.own.coordinates))
    coordinates, x = compiled.coordinates, np.empty((1, 0))
    if coordinates.dim:
        target = Budget().metered(replace(compiled.sketch.target(), cost=reduction.cost))
        peak, _, inverse = batched_bfgs(target, coordinates.initial[None], np.ones(coordinates.dim), gain=1e-3)
        offsets = np.random.default_rng(0).multivariate_normal(0 * peak[0], inverse[0], TUNED, check_valid="ignore")
        # The climb knows the peak's widths only roughly. Each offset is scaled to fall as a typical draw does.
        values = target.value(np.vstack([peak, peak + offsets]))
        squares = np.nan_to_num(coordinates.dim / 2 / np.abs(values[0] - values[1:]))
        x = np.vstack([peak, peak + offsets * np.sqrt(np.clip(squares, 0.1, 25))[:, None]])
        values = target.value(x)
        x = x[values > values[0] - coordinates.dim - 5]
    if not len(x):
        raise Unsuitable("no peak was found about which to integrate")
    return reduction.tuned(reduction.part.given_at(coordinates.natural(x) if x.size else {}, len(x)), len(x), tolerance)


def find_reduction(
    posterior: "Posterior", effects_only: bool, tolerance: float, required: Collection[str] = ()
) -> Reduction | list[str]:
    """The reduction of the first rule that suits a posterior and passes its audit, or else why each rule did not."""
    candidates, reasons = _candidates(posterior, effects_only), []
    for rule in RULES if candidates.variables else ():
        try:
            with np.errstate(all="ignore"):
                reduction = rule(candidates)
                part = reduction.part
                if left := [name for name in required if name not in part.names]:
                    raise Unsuitable(f"the rule for {quoted(part.names)} leaves {quoted(left)}")
                some = {name: values[:AUDITED] for name, values in part.parameters.items()}
                if latent_gap(reduction, some, AUDITED, skip_failures=True):
                    raise Unsuitable(f"the density of {quoted(part.names)} does not have the form that it seems to")
                reduction = _tune(posterior, reduction, tolerance) if reduction.needs_tuning else reduction
                reduction = _tune(posterior, reduction, tolerance) if reduction.moves_peak else reduction
        except Unsuitable as reason:
            reasons += [str(reason)] * bool(str(reason))
            _log.debug("The rule %s does not suit: %s", rule.__name__, reason)
        else:
            _log.info(
                "The %d values of %s are integrated out %s.", part.size, quoted(part.names), reduction.description
            )
            return reduction
    return list(dict.fromkeys(reasons))

"""A swapped model under other bounds than its own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.surgery import substitute
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.masses import mass
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.integration.normalise import BUDGET, Normaliser

SIDES = ("lower", "upper")
# The posterior presses on a bound if its density there exceeds this share of a normal's peak.
PRESSING = 0.25
NEAR = 0.2


def moved(support: Support, side: str, factor: float) -> Support | None:
    """With one end moved out by `factor`: in ratio for a positive variable, and otherwise in width.

    None if that end is infinite or zero, or if nothing of the support is left.
    """
    lower, upper = support.lower, support.upper
    with np.errstate(invalid="ignore"):
        shift = np.where(np.isfinite(upper - lower), (factor - 1) * (upper - lower), 0.0)
    if side == "lower":
        new = replace(support, lower=np.where(lower >= 0, lower / factor, lower - shift))
    else:
        new = replace(support, upper=np.where(lower >= 0, upper * factor, upper + shift))
    unchanged = np.array_equal(getattr(new, side), getattr(support, side)) and factor != 1
    return None if support.simplex or unchanged or not np.all(new.lower < new.upper) else new


def continued(model_graph: ModelGraph, record: JeffreysRecord) -> Tensor:
    """Jeffreys' density in the reading's symbols, which goes on beyond the bounds wherever the family does."""
    symbols = [model_graph.free[name].symbol for name in (*record.supports, *record.given)]
    return substitute([record.log_density], dict(zip(record.symbols, symbols, strict=True)))[0]


def _transforms(supports: Mapping[str, Support]) -> dict[str, object]:
    return {name: support.transform() for name, support in supports.items()}


def volume_within(
    posterior: Posterior, supports: Mapping[str, Support], precision: float, budget: float = BUDGET
) -> Normaliser:
    """The mass of Jeffreys' density when `supports` replace some of its own. Kept and shared variables are held."""
    assert posterior.record is not None
    model_graph, record = posterior.model_graph, posterior.record
    held = [*record.given, *(posterior.shared.supports if posterior.shared else ())]
    fixed = {model_graph.free[name].symbol: model_graph.free[name].initial for name in held}
    coordinates = Coordinates(
        model_graph, [name for name in record.supports if name not in held], _transforms(supports)
    )
    compiled = CompiledPosterior(coordinates, substitute([continued(model_graph, record)], fixed), [])
    return mass(coordinates, compiled.prior_graph, precision, budget=budget)


def posterior_within(posterior: Posterior, supports: Mapping[str, Support]) -> Posterior:
    """The model on other supports, with Jeffreys' density scaled as it is on its own."""
    assert posterior.record is not None
    first, *others = posterior.record.supports
    terms = {name: term for name, term in posterior.prior_terms.items() if name not in others}
    moved = posterior.with_prior(terms | {first: continued(posterior.model_graph, posterior.record)})
    return replace(moved, transforms=_transforms(supports))


def pressure(support: Support, side: str, draws: Array) -> float:
    """The posterior's highest density at an end, over a normal's peak of the same spread. Rows are draws."""
    spread = draws.std(axis=0)
    near = np.abs(draws - getattr(support, side)) < NEAR * spread
    return float(near.mean(axis=0).max() / NEAR * np.sqrt(2 * np.pi))


def is_pressed(posterior: Posterior, name: str, side: str, values: Mapping[str, Array]) -> bool:
    """Whether a bound cuts into the posterior, where the family itself would go on."""
    assert posterior.record is not None
    support = posterior.record.supports[name]
    wider = moved(support, side, 2.0)
    if wider is None or pressure(support, side, values[name]) < PRESSING:
        return False
    compiled, end = posterior_within(posterior, {name: wider}).own, getattr(support, side)
    nearest = np.argsort(np.abs(values[name] - end).reshape(len(values[name]), -1).min(axis=1))[:16]
    mirrored = {other: array[nearest] for other, array in values.items()}
    gap = np.abs(mirrored[name] - end)
    is_nearest = gap == gap.reshape(len(nearest), -1).min(axis=1).reshape((-1,) + (1,) * end.ndim)
    mirrored[name] = np.where(is_nearest, 2 * end - mirrored[name], mirrored[name])
    x = compiled.coordinates.unconstrained(mirrored, np.random.default_rng(0))
    return bool(np.isfinite(compiled.sketch.value(x)).any() or np.isfinite(compiled.joint.value(x)).any())

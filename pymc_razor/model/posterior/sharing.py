"""Improper priors that several models have in common, so that their constant cancels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pymc as pm

from pymc_razor.array_types import Array, Tensor
from pymc_razor.comparability import SharedScale
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import stabilise, substitute, total
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import Coordinates, image, is_elementwise, steps_of
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.posterior.masses import mass
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.integration.normalise import probes
from pymc_razor.numerics.search.factors import interacts, usable_pairs

PROBES = 16


@dataclass(frozen=True)
class SharedPrior:
    """The marginal prior of the shared variables, scaled to 1 at a point that their supports fix."""

    supports: Mapping[str, Support]
    shape: Array
    """Its logarithm at further such points."""
    log_scale: float
    """What to take from the model's log prior to get that scale, with all else normalised."""
    error: float

    @property
    def scale(self) -> SharedScale:
        """What a result keeps of it."""
        ends = [np.ravel(end) for support in self.supports.values() for end in (support.lower, support.upper)]
        # On a scale on which the same tolerance suits ends of any size.
        marks = [np.sign(end) * np.log1p(np.abs(end) * 1e100) for end in ends]
        return SharedScale(tuple(self.supports), tuple(np.concatenate([*marks, self.shape]).tolist()))


def share_by_default(rv: Tensor) -> Tensor:
    """Mark a variable as one whose prior is shared, without the user's saying so."""
    rv.tag.is_shared = True
    return rv


def shared_by_default(model: pm.Model) -> list[str]:
    return [rv.name for rv in model.free_RVs if getattr(rv.tag, "is_shared", False)]


def _support(model_graph: ModelGraph, name: str) -> Support:
    variable = model_graph.free[name]
    steps = steps_of(variable.transform)
    if variable.is_discrete or not all(is_elementwise(step, variable.rv) for step in steps):
        raise UnsupportedModelError(f"The shared {name!r} must be continuous and range over an interval.")
    ends = evaluate(model_graph.bind(image(steps, variable.rv, variable.initial.shape)), model_graph.examples)
    return Support(*ends)


def _refuse_entangled(model_graph: ModelGraph, graph: Tensor, shared: Sequence[str], others: Sequence[str]) -> None:
    coordinates = Coordinates(model_graph, [*shared, *others])
    value = CompiledDensity(coordinates, coordinates.express([graph])[0]).value
    a, b = usable_pairs(value, probes(coordinates.initial, np.ones(coordinates.dim), np.random.default_rng(0)))
    mask = np.isin(np.arange(coordinates.dim), np.concatenate([coordinates.axes[name] for name in shared]))[None]
    if not len(a) or interacts(value, a, b, mask, ~mask)[0]:
        raise UnsupportedModelError(
            f"The prior of the shared {quoted(shared)} is not independent of {quoted(others)}, so its constant "
            "does not cancel. Give it a block of its own, with jeffreys(model, blocks=...)."
        )


def shared_prior(model_graph: ModelGraph, record: JeffreysRecord | None, shared: Sequence[str]) -> SharedPrior:
    swapped = list(record.supports) if record else []
    others = [name for name in swapped if name not in shared]
    for name in shared:
        if name not in swapped and model_graph.parents(name):
            raise UnsupportedModelError(
                f"The prior of the shared {name!r} depends on {quoted(model_graph.parents(name))}. Share only "
                "variables at the top of the model."
            )
    given = {model_graph.free[name].symbol: model_graph.free[name].initial for name in (record.given if record else ())}
    (graph,) = substitute([total([model_graph.terms[name] for name in (*shared, *others)])], given)
    supports = {name: _support(model_graph, name) for name in shared}
    coordinates = Coordinates(model_graph, shared, {name: support.transform() for name, support in supports.items()})
    x = np.vstack([np.zeros(coordinates.dim), 2 * np.random.default_rng(0).standard_normal((PROBES, coordinates.dim))])
    points = coordinates.natural(x)
    fixed = {model_graph.free[name].symbol: model_graph.free[name].initial for name in others}
    examples = {model_graph.free[name].symbol: model_graph.free[name].initial for name in shared}
    (log_densities,) = Program(examples, stabilise(substitute([graph], fixed)))(*points.values())
    if not others:
        return SharedPrior(supports, log_densities - log_densities[0], float(log_densities[0]), 0.0)
    _refuse_entangled(model_graph, graph, shared, others)
    rest = Coordinates(model_graph, others)
    there = substitute([graph], {model_graph.free[name].symbol: value[0] for name, value in points.items()})
    found = mass(rest, total([*rest.express(there), *rest.log_jacobians.values()]))
    if not np.isfinite(found.log_value):
        names = dict.fromkeys(rest.owner(axis) for axis, _ in found.divergent) or others
        raise ImproperPriorError(
            f"The prior on {quoted(names)} is improper too, and is not shared. Give it `bounds` in jeffreys, "
            'add it to `shared` if every model has it, or pass fraction="minimal" in place of `shared`.'
        )
    return SharedPrior(supports, log_densities - log_densities[0], found.log_value, found.error)

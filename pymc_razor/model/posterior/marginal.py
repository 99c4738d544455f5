"""The parts of a prior or a posterior that a point null or a restriction is about."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_names
from pymc_razor.array_types import Array
from pymc_razor.compiler.program import evaluate
from pymc_razor.errors import ImproperPriorError, RazorError, quoted
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.recentring import non_centring
from pymc_razor.model.posterior.posterior import Posterior, PriorMass


def prior_of(posterior: Posterior, names: Iterable[str]) -> Posterior:
    """The marginal prior of some variables and of all that it depends on, as a posterior without data."""
    model_graph, shared, wanted = posterior.model_graph, posterior.shared, list(names)
    cut = [name for term in posterior.prior_potentials for name in model_graph.parents(term)]
    needed = model_graph.with_parents([*wanted, *cut], posterior.record.supports if posterior.record else ())
    if tied := [name for name in (shared.supports if shared else ()) if name in needed]:
        raise ImproperPriorError(
            f"The prior of {quoted(wanted)} is tied to the shared {quoted(tied)}, so it has no marginal of its own. "
            "Give it a proper prior that does not depend on them, as for a standardised effect."
        )
    kept = tuple(name for name in posterior.names if name in needed)
    terms = {name: posterior.prior_terms[name] for name in (*kept, *posterior.prior_potentials)}
    whole, scale = posterior.mass, shared.log_scale if shared else 0.0

    def refine(precision: float, names: tuple[str, ...]) -> PriorMass:
        found = whole.refine(precision, names) if whole.refine else whole
        return PriorMass(found.log_value - scale, found.error)

    mass = PriorMass(whole.log_value - scale, whole.error, refine)
    # With nothing observed, every hierarchy is best fully non-centred.
    return Posterior(model_graph, kept, terms, (), mass, transforms=non_centring(Coordinates(model_graph, kept)))


def _entries(model: pm.Model, name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """ArviZ's label for each entry of a variable."""
    dims = model.named_vars_to_dims.get(name, [None] * len(shape))
    labels = [model.coords.get(dim) or range(size) for dim, size in zip(dims, shape, strict=True)]
    keys = (f"{name}[{', '.join(map(str, label))}]" for label in itertools.product(*labels))
    return dict(zip(keys, np.ndindex(shape), strict=True)) if shape else {}


def as_point(model: pm.Model, posterior: Posterior, point: object) -> dict[str, Array]:
    """The values of the variables that a point null is about, with NaN in the entries that stay free."""
    if not isinstance(point, Mapping) or not point:
        raise TypeError("`point` must be a dict from names to values, such as {'effect': 0} or {'beta[dose]': 0}.")
    model_graph = posterior.model_graph
    shapes = {name: model_graph.free[name].initial.shape for name in posterior.names}
    named = [
        name for name in model_graph.deterministics if any(name in (key, str(key).partition("[")[0]) for key in point)
    ]
    graphs = model_graph.bind([model_graph.deterministics[name] for name in named])
    shapes |= {name: np.shape(value) for name, value in zip(named, evaluate(graphs, model_graph.examples), strict=True)}
    places: dict[str, tuple[str, Any]] = {name: (name, ...) for name in shapes}
    places |= {key: (n, index) for n, shape in shapes.items() for key, index in _entries(model, n, shape).items()}
    values: dict[str, Array] = {}
    for key in as_names("point", point, list(places), "a free variable, a Deterministic or an entry of one"):
        name, index = places[key]
        array = values.setdefault(name, np.full(shapes[name], np.nan))
        try:
            array[index] = point[key]
        except (TypeError, ValueError) as error:
            raise RazorError(f"`point` needs numbers of shape {array[index].shape} for {key!r}.") from error
        whole = name in named or not model_graph.free[name].is_discrete or np.all(array[index] % 1 == 0)
        if not np.isfinite(array[index]).all() or not whole:
            raise RazorError(f"`point` gives {key!r} the value {point[key]}, which it cannot take.")
    return values

"""The parts of a prior or a posterior that a point null or a restriction is about."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_names
from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import ImproperPriorError, RazorError, UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import Coordinates, is_elementwise, steps_of
from pymc_razor.model.coordinates.recentring import non_centring
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.posterior import Posterior


def prior_view(
    density: Posterior,
    names: Iterable[str],
    shared: Sequence[str],
    transforms: Mapping[str, Any],
    cut: Sequence[Tensor] = (),
) -> CompiledPosterior:
    """The prior of some variables and of all that it depends on. The rest integrates to one."""
    model_graph, swapped = density.model_graph, list(density.record.supports) if density.record else []
    wanted = list(names)
    cut_names = [name for term in density.prior_potentials for name in model_graph.parents(term)]
    needed = model_graph.with_parents([*wanted, *cut_names], swapped)
    if tied := [name for name in shared if name in needed]:
        raise ImproperPriorError(
            f"The prior of {quoted(wanted)} is tied to the shared {quoted(tied)}, so it has no marginal of its own. "
            "Give it a proper prior that does not depend on them, as for a standardised effect."
        )
    kept = [name for name in density.names if name in needed]
    terms = [density.prior_terms[name] for name in (*kept, *density.prior_potentials)]
    plain = Coordinates(model_graph, kept)
    # With nothing observed, every hierarchy is best fully non-centred.
    coordinates = Coordinates(model_graph, kept, non_centring(plain) | dict(transforms), np.zeros(plain.dim))
    return CompiledPosterior(coordinates, [*terms, *cut], [])


def _entries(model: pm.Model, name: str, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """ArviZ's label for each entry of a variable."""
    dims = model.named_vars_to_dims.get(name, [None] * len(shape))
    labels = [model.coords.get(dim) or range(size) for dim, size in zip(dims, shape, strict=True)]
    keys = (f"{name}[{', '.join(map(str, label))}]" for label in itertools.product(*labels))
    return dict(zip(keys, np.ndindex(shape), strict=True)) if shape else {}


def as_point(model: pm.Model, density: Posterior, point: object) -> dict[str, Array]:
    """The values of the variables that a point null is about, with NaN in the entries that stay free."""
    if not isinstance(point, Mapping) or not point:
        raise TypeError("`point` must be a dict from names to values, such as {'effect': 0} or {'beta[dose]': 0}.")
    shapes = {name: density.model_graph.free[name].initial.shape for name in density.names}
    places: dict[str, tuple[str, Any]] = {name: (name, ...) for name in shapes}
    places |= {key: (n, index) for n, shape in shapes.items() for key, index in _entries(model, n, shape).items()}
    if derived := [key for key in point if key in density.model_graph.deterministics]:
        raise UnsupportedModelError(
            f"{quoted(derived)} is not a free variable. Reparametrise so that it is one, or test an interval around "
            "the point with restriction_bayes_factor."
        )
    values: dict[str, Array] = {}
    for key in as_names("point", point, list(places), "a free variable or an entry of one"):
        name, index = places[key]
        array = values.setdefault(name, np.full(shapes[name], np.nan))
        try:
            array[index] = point[key]
        except (TypeError, ValueError) as error:
            raise RazorError(f"`point` needs numbers of shape {array[index].shape} for {key!r}.") from error
        whole = not density.model_graph.free[name].is_discrete or np.all(array[index] % 1 == 0)
        if not np.isfinite(array[index]).all() or not whole:
            raise RazorError(f"`point` gives {key!r} the value {point[key]}, which it cannot take.")
    return values


def pinning(density: Posterior, point: Mapping[str, Array]) -> dict[str, Any]:
    """Transforms under which each entry that is held has a coordinate to itself."""
    own, transforms = density.own.coordinates, {}
    for name, values in point.items():
        transforms[name] = own.transforms[name] if np.isnan(values).any() else []
        variable, steps = density.model_graph.free[name], steps_of(transforms[name])
        if steps:
            u = own.inputs[name]
            graphs = density.model_graph.bind(
                [step.backward(u, *variable.rv.owner.inputs) for step in steps], own.examples
            )
            is_plain = not variable.is_discrete and all(is_elementwise(step, variable.rv) for step in steps)
            if not is_plain or name in own.periodic or any(depends(g, density.model_graph.examples) for g in graphs):
                raise UnsupportedModelError(
                    f"One entry of {name!r} cannot be held alone, because it is discrete or circular, or its range "
                    "depends on other values. Give all its entries, or write the null as a model for bayes_factor."
                )
    return transforms


def held(coordinates: Coordinates, point: Mapping[str, Array]) -> tuple[Array, Array]:
    """The axes that stay free, and a point whose other coordinates are the null's."""
    values = coordinates.natural(coordinates.initial[None])
    values |= {name: np.where(np.isnan(array), values[name], array) for name, array in point.items()}
    x, free = coordinates.initial.copy(), np.ones(coordinates.dim, bool)
    there = coordinates.unconstrained(values, np.random.default_rng(0))[0]
    for name, array in point.items():
        is_held = ~np.isnan(array).ravel()
        axes = coordinates.axes[name][is_held]
        x[axes], free[axes] = array.ravel() if is_held.all() else there[axes], False
    return np.flatnonzero(free), x

"""A model read as the design of a study: what one observation is, and what has no place in the razor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import DataMismatchError, RazorError, UnsupportedModelError, quoted
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord

# The divergence has about fifteen digits, and is multiplied by the sample size.
LARGEST_SIZE = 1e12
CANDIDATES = 256


def as_sizes(option: str, given: Any) -> Array:
    """One sample size or a list of them, as an array of the same shape."""
    try:
        sizes = np.asarray(given)
    except ValueError:
        sizes = np.array(None)
    if sizes.dtype.kind not in "iuf" or sizes.ndim > 1:
        raise TypeError(f"`{option}` must be a sample size or a flat list of them, not {given!r}.")
    if not sizes.size:
        raise RazorError(f"`{option}` is empty. Give at least one sample size.")
    if not (is_valid := (sizes > 0) & np.isfinite(sizes)).all():
        raise RazorError(f"A sample size must be positive and finite, and `{option}` has {sizes[~is_valid][0]}.")
    if sizes.max() > LARGEST_SIZE:
        raise RazorError(
            f"`{option}` reaches {sizes.max():.3g}, and the limit is {LARGEST_SIZE:.0e}, beyond which rounding "
            "spoils the result. Use a smaller sample size."
        )
    return sizes


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return [name + (str(list(index)) if index else "") for index in np.ndindex(shape)]


def design_size(model_graph: ModelGraph, record: JeffreysRecord | None) -> float:
    """The number of observations in the design. With `outcomes`, a Jeffreys prior has counted something else."""
    if not model_graph.n_obs:
        raise RazorError(
            "Nothing is observed in this model, so it has no design. Pass `observed=` to the likelihood; only the "
            "shape of those data matters. Data in a Potential belong in pm.CustomDist(logp=..., observed=...)."
        )
    return float(record.n_obs if record and not record.outcomes else model_graph.n_obs)


def design_sizes(posteriors: Sequence[Posterior]) -> list[float]:
    """Both models' numbers of observations, in the same unit. A model without a Jeffreys prior takes the other's."""
    counts = [design_size(posterior.model_graph, posterior.record) for posterior in posteriors]
    for own, other in ((0, 1), (1, 0)):
        if posteriors[own].record is None and posteriors[other].record is not None:
            counts[own] *= counts[other] / posteriors[other].model_graph.n_obs
    first, second = (
        sorted(seen.data.size / count for seen in posterior.model_graph.observed)
        for posterior, count in zip(posteriors, counts, strict=True)
    )
    if len(first) != len(second) or not np.allclose(first, second):
        raise DataMismatchError(
            f"One observation is {np.round(first, 4).tolist()} entries of the first model's observed variables and "
            f"{np.round(second, 4).tolist()} of the second's. Give both the same design, and the same `n_obs`."
        )
    return counts


def refuse_data_in_prior(posterior: Posterior) -> None:
    model_graph = posterior.model_graph
    observed = {seen.rv for seen in model_graph.observed}
    if names := [name for name in posterior.names if depends(model_graph.free[name].rv, observed)]:
        raise UnsupportedModelError(
            f"The prior of {quoted(names)} depends on an observed variable, and the razor comes before any data. "
            "To make those values part of the design, use them as plain data."
        )


def candidates(posterior: Posterior) -> Array:
    """The initial point, and others from all over the prior."""
    compiled = posterior.own
    x = compiled.coordinates.initial[None]
    return np.vstack([x, compiled.search_density.sample(CANDIDATES, np.random.default_rng(0))]) if x.size else x


def refuse_soft_potentials(posterior: Posterior) -> None:
    """A Potential counts as likelihood. Only one that is 0 or -inf wherever it is tried is the same for every N."""
    model_graph, coordinates = posterior.model_graph, posterior.own.coordinates
    observed = {seen.rv for seen in model_graph.observed}
    for name, potential in model_graph.potentials.items():
        x = candidates(posterior)
        program = Program(coordinates.examples, coordinates.express([pt.sum(model_graph.terms[name])]))
        (values,) = program(*coordinates.split(x), size=len(x))
        if depends(potential, observed) or np.any(np.isfinite(values) & (values != 0)):
            raise UnsupportedModelError(
                f"The Potential {name!r} is not a constraint on the parameters, and has no outcome to average over. "
                "Write it as a pm.CustomDist: with `observed=` if it is likelihood, and without if it is a prior."
            )

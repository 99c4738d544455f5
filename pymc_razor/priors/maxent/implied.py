"""`implied_prior`: what a model's prior says about a statistic."""

import numbers
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph.traversal import ancestors

from pymc_razor.arguments import Seed, as_generator, as_model, as_names
from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import default_transform, is_kind
from pymc_razor.errors import ImproperPriorError, RazorError, quoted
from pymc_razor.model.coordinates.coordinates import steps_of
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRV
from pymc_razor.priors.maxent.functions import NotForTensors, is_improper, on_array, scalars
from pymc_razor.priors.maxent.sampling import sample_graphs

# Entries of the draws that are held at once.
LARGEST_BATCH = 2**23


def _warn_of_ignored(model: pm.Model, used: set[Tensor]) -> None:
    free = [rv for rv in model.free_RVs if rv in used]
    held = {name for rv in free if isinstance(rv.owner.op, JeffreysRV) for name in rv.owner.op.record.constraints}
    ignored = [p.name for p in model.potentials if p.name not in held and not set(ancestors([p])).isdisjoint(free)]
    for rv in (rv for rv in free if not isinstance(rv.owner.op, JeffreysRV)):
        steps = steps_of(model.rvs_to_transforms[rv])
        if len(steps) > len(steps_of(default_transform(rv))) or any(is_kind(step, "Ordered") for step in steps):
            ignored.append(f"the transform of {rv.name}")
    if ignored:
        warnings.warn(
            f"Prior draws ignore {quoted(ignored)}. If that is part of the prior, these draws are not from the "
            "model's prior: use pm.sample on the model without its data.",
            stacklevel=3,
        )


def _on_draws(
    statistic: Callable[[Any], Any], variable: Tensor, draws: int, rng: np.random.Generator, refusal: Exception
) -> Array:
    """A row for each draw, from a function of arrays."""
    rows: list[Any] = []
    size = 1
    while len(rows) < draws:
        (batch,) = sample_graphs([variable], min(size, draws - len(rows)), rng)
        rows += [on_array(statistic, np.asarray(value)) for value in batch]
        if any(row is None or row.shape != rows[0].shape for row in rows):
            raise refusal
        size = max(1, LARGEST_BATCH // max(batch[0].size, 1))
    return np.array(rows)


def implied_prior(
    model: pm.Model | None,
    name: str,
    statistic: Callable[[Tensor], Any],
    *,
    draws: int = 4000,
    random_seed: Seed = None,
) -> xr.DataArray:
    """Draw a statistic of one variable under the prior of any model.

    Independent priors on many entries can say far more about their mean or spread than was meant. The draws show
    what they say, and `match_marginal` or `hierarchical_maxent` changes it.

    Parameters
    ----------
    model : pymc.Model or None
        Any PyMC model, or None for the one in context. Its observations play no part.
    name : str
        A random variable or a Deterministic.
    statistic : callable
        A function of that variable's tensor that returns one statistic or a list of them. One that works only on
        NumPy's arrays is called for each draw.
    draws : int, default 4000
        How many independent draws to make.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same draws.

    Returns
    -------
    xarray.DataArray
        Along ``draw``, and ``statistic`` if there are several. A warning gives the share that is not finite.

    Raises
    ------
    ImproperPriorError
        If the variable depends on one with a flat prior.

    Examples
    --------
    >>> with pm.Model() as flat:
    ...     _ = pm.Uniform("x", 0, 100, shape=100)
    >>> round(float(implied_prior(flat, "x", lambda x: x.mean(), random_seed=1).std()))
    3
    """
    model, rng = as_model(model), as_generator(random_seed)
    as_names("name", [name], list(model.named_vars), "a variable of the model")
    if isinstance(draws, bool) or not isinstance(draws, numbers.Integral) or draws < 1:
        raise RazorError(f"`draws` must be a positive whole number, not {draws!r}.")
    try:
        graphs, refusal = scalars("statistic", statistic, model[name]), None
    except NotForTensors as error:
        graphs, refusal = [model[name]], error
    used = set(ancestors(graphs))
    if flat := [v.name or "an unnamed distribution" for v in used if is_improper(v)]:
        raise ImproperPriorError(f"The prior on {quoted(flat)} is improper, so it has no draws. Give it a proper one.")
    _warn_of_ignored(model, used)
    if refusal:
        values = _on_draws(statistic, model[name], int(draws), rng, refusal)
    else:
        values = np.stack(sample_graphs(graphs, int(draws), rng), axis=1)
    if share := 1 - np.isfinite(values).all(axis=1).mean():
        warnings.warn(
            f"The statistic of {name!r} is not finite in {100 * share:.3g}% of the draws. They are kept in the result.",
            stacklevel=2,
        )
    result = xr.DataArray(values, dims=("draw", "statistic"), name=name)
    result = result.assign_coords(draw=np.arange(draws), statistic=np.arange(values.shape[1]))
    return result if values.shape[1] > 1 else result.squeeze("statistic", drop=True)

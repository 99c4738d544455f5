"""`average`: posterior draws and predictions, mixed over models by their weights."""

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_razor.arguments import as_generator, as_names, as_positive
from pymc_razor.compat import Array, arviz_data, arviz_groups, effective_size
from pymc_razor.errors import DataMismatchError, RazorError, quoted
from pymc_razor.estimators.job import Job
from pymc_razor.estimators.outcome import Outcome, warn_about
from pymc_razor.numerics.target import resample
from pymc_razor.reporting.bounds import warn_of_decisive_bounds
from pymc_razor.reporting.entries import Entry, computed, prepared
from pymc_razor.reporting.ranking import log_priors, ranked
from pymc_razor.results import Average

CHAINS = 4
# Numbers in the mixed draws: 800 MB.
LARGEST_MIXTURE = 10**8
_SAMPLE = ("chain", "draw")


def _draws(name: str, entry: Entry, outcome: Outcome, group: str, rng: np.random.Generator) -> xr.Dataset:
    given = entry.groups if isinstance(entry, Job) else {}
    groups = {**given, **(arviz_groups(outcome.evidence.idata) or {})}
    if group in groups:
        return groups[group]
    if isinstance(entry, Job) and group in ("posterior", "posterior_predictive"):
        posterior = groups.get("posterior", xr.Dataset(coords={"chain": np.arange(CHAINS), "draw": np.arange(1000)}))
        if group == "posterior" and not entry.density.names:
            return posterior
        if "posterior" in groups:
            found = pm.sample_posterior_predictive(
                entry.convention.as_sampled(posterior)[entry.density.names],
                model=entry.model,
                random_seed=rng,
                progressbar=False,
            )
            return (arviz_groups(found) or {})[group]
        if not entry.density.names:
            found = pm.sample_prior_predictive(4000, model=entry.model, random_seed=rng)
            return (arviz_groups(found) or {})["prior_predictive"]
    raise RazorError(f"The entry {name!r} has no {group!r} draws. Add that group to its ArviZ data, and pass those.")


def _chosen(sets: Mapping[str, xr.Dataset], var_names: object, fill: float | None) -> list[str]:
    known = list(dict.fromkeys(str(variable) for draws in sets.values() for variable in draws))
    common = [variable for variable in known if all(variable in draws for draws in sets.values())]
    if var_names is not None:
        names = as_names("var_names", var_names, known, "in any model's draws")
    else:
        names = common if fill is None else known
    if not names or (fill is None and set(names) - set(common)):
        raise RazorError(
            f"Not every model has {quoted(name for name in names or known if name not in common)}. If a model "
            "without a variable holds it at some value, as for a coefficient at 0, give that value as `fill`."
        )
    return names


def _aligned(sets: Mapping[str, xr.Dataset], names: Sequence[str], fill: float | None) -> dict[str, xr.Dataset]:
    """The models' draws with the same variables and labels."""
    parts = {model: draws[[name for name in names if name in draws]] for model, draws in sets.items()}
    for dim in {dim for part in parts.values() for dim in part.dims} - set(_SAMPLE):
        having = [part for part in parts.values() if dim in part.dims]
        is_labelled = all(dim in part.coords for part in having) and not re.search(r"_dim_\d+$", str(dim))
        if not is_labelled and len({part.sizes[dim] for part in having}) > 1:
            raise DataMismatchError(
                f"The length of {dim!r} differs between models. Give the variables `dims` with labels."
            )
    joined = xr.align(*parts.values(), join="outer", exclude=_SAMPLE)
    result = {}
    for (model, draws), part in zip(sets.items(), joined, strict=True):
        variables = {}
        for name in names:
            pattern = next(other[name] for other in joined if name in other).isel(chain=0, draw=0, drop=True)
            if name in part and set(part[name].dims) != {*_SAMPLE, *pattern.dims}:
                raise DataMismatchError(
                    f"{name!r} has other dims in {model!r} than elsewhere. Leave it out of `var_names`."
                )
            if name in part and part[name].size > draws[name].size and fill is None:
                raise DataMismatchError(f"{model!r} lacks some entries of {name!r}. Give their value as `fill`.")
            if name not in part:
                values = xr.full_like(pattern, fill, dtype=float).expand_dims(
                    {dim: draws.sizes[dim] for dim in _SAMPLE}
                )
            else:
                values = draws[name].reindex_like(pattern, fill_value=fill).drop_vars(_SAMPLE, errors="ignore")
            variables[name] = values.transpose(*_SAMPLE, *pattern.dims)
        result[model] = xr.Dataset(variables)
    return result


def _variance_of_mean(chains: Array) -> float:
    return float(chains.var() / effective_size(chains)) if np.ptp(chains) > 0 else 0.0


def _moments(parts: Mapping[str, xr.Dataset], table: pd.DataFrame) -> tuple[xr.Dataset, xr.Dataset]:
    """The mixture's mean from all the draws, and its error by the delta method."""
    rows = [(parts[name].astype(float), row.weight, row.error) for name, row in table.iterrows() if row.weight > 0]
    mean: Any = sum(weight * draws.mean(_SAMPLE, skipna=False) for draws, weight, _ in rows)
    variance: Any = 0 * mean
    for draws, weight, error in rows:
        noise = xr.apply_ufunc(_variance_of_mean, draws, input_core_dims=[_SAMPLE], vectorize=True)
        gap = abs(draws.mean(_SAMPLE) - mean)
        variance = variance + weight**2 * (noise + ((gap * error) ** 2).where(gap > 0, 0))
    return mean, variance**0.5


def _mixed(
    parts: Mapping[str, xr.Dataset], weights: pd.Series, size: int, rng: np.random.Generator
) -> tuple[xr.Dataset, Array]:
    """Each model gives its share of the draws, spread evenly over its own, and they are shuffled."""
    pieces, sources = [], resample(weights.to_numpy(), size, rng)
    for index, count in zip(*np.unique(sources, return_counts=True), strict=True):
        draws = parts[weights.index[index]]
        rows = resample(np.ones(draws.sizes["chain"] * draws.sizes["draw"]), count, rng)
        chain, draw = (xr.Variable("sample", axis) for axis in divmod(rows, draws.sizes["draw"]))
        pieces.append(draws.isel(chain=chain, draw=draw))
    order = rng.permutation(size).reshape(CHAINS, -1)
    mixed = xr.concat(pieces, "sample").isel(sample=xr.Variable(_SAMPLE, order))
    labels = np.array([str(name) for name in weights.index])[sources[order]]
    return mixed.assign_coords(chain=np.arange(CHAINS), draw=np.arange(size // CHAINS)), labels


def average(
    models: Mapping[str, Any],
    *,
    group: str = "posterior",
    var_names: Sequence[str] | None = None,
    fill: float | None = None,
    draws: int = 1000,
    prior_probs: Mapping[str, float] | None = None,
    shared: Sequence[str] = (),
    executor: Executor | None = None,
    check_data: bool = True,
    **options: Any,
) -> Average:
    """Average posterior draws or predictions over models, by their posterior probabilities.

    Parameters
    ----------
    models
        As in `compare`.
    group
        The group of ArviZ data to average. ``"posterior"`` and ``"posterior_predictive"`` are drawn
        for any model that lacks them. Any other, such as ``"predictions"``, must be in every entry's
        ArviZ data.
    var_names
        By default those that every model has, or with `fill` those that any has.
    fill
        The value of a variable, or of a labelled entry, in the models that lack it. For a
        coefficient it is 0.
    draws
        Mixed draws in each of four chains. The mean and its error use all of each model's draws.
    prior_probs, shared, executor, check_data, **options
        As in `compare`.

    Examples
    --------
    >>> with pm.Model() as none:
    ...     _ = pm.Normal("y", 0, 1, observed=[0.4, 1.3, 0.7])
    >>> with pm.Model() as some:
    ...     _ = pm.Normal("y", pm.Normal("effect"), 1, observed=[0.4, 1.3, 0.7])
    >>> result = average({"none": none, "some": some}, fill=0, random_seed=1)
    >>> round(float(result.mean["effect"]), 1)  # 0.6 under "some", whose weight is 0.51
    0.3
    """
    size = CHAINS * int(np.ceil(as_positive("draws", draws)))
    fill = None if fill is None else float(fill)
    entries = prepared(models, shared, check_data, options)
    priors = log_priors(prior_probs, list(entries))
    outcomes = computed(entries, executor)
    for name, outcome in outcomes.items():
        warn_about(outcome, f"The evidence of {name!r}")
    warn_of_decisive_bounds(entries, shared)
    table, rng = ranked(outcomes, priors, shared), as_generator(options.get("random_seed"))
    sets = {name: _draws(name, entries[name], outcome, group, rng) for name, outcome in outcomes.items()}
    parts = _aligned(sets, _chosen(sets, var_names, fill), fill)
    numbers = size * sum(values[0, 0].size for values in next(iter(parts.values())).values())
    if numbers > LARGEST_MIXTURE:
        raise RazorError(
            f"The mixed draws would hold {numbers:,} numbers, and the limit is {LARGEST_MIXTURE:,}. Give fewer "
            "`draws` or `var_names`."
        )
    mixed, labels = _mixed(parts, table["weight"], size, rng)
    statistics = xr.Dataset({"model": (_SAMPLE, labels)}, {dim: mixed[dim] for dim in _SAMPLE})
    groups = {group: mixed, "sample_stats": statistics}
    seen = (arviz_groups(outcomes[table.index[0]].evidence.idata) or {}).get("observed_data")
    groups |= {} if seen is None else {"observed_data": seen}
    return Average(*_moments(parts, table), not table["warning"].any(), table, arviz_data(groups))

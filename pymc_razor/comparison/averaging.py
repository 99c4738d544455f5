"""`average`: posterior draws and predictions, mixed over models by their weights."""

import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pymc_razor.arguments import as_generator, as_names, as_positive
from pymc_razor.array_types import Array, Tensor
from pymc_razor.comparison.decisive import warn_of_decisive_bounds
from pymc_razor.comparison.entries import Entry, prepare_entries, run_entries
from pymc_razor.comparison.ranking import log_priors, rank_models
from pymc_razor.compat import arviz_data, arviz_groups
from pymc_razor.errors import DataMismatchError, RazorError, quoted
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.estimators.run import EvidenceRun
from pymc_razor.model.data.draws import LEFT_OUT
from pymc_razor.netcdf import as_storable
from pymc_razor.numerics.core.statistics import effective_size
from pymc_razor.numerics.core.target import resample
from pymc_razor.results import Average

CHAINS = 4
# Numbers in the mixed draws: 800 MB.
LARGEST_MIXTURE = 10**8
# In each chain, for an effective sample size.
FEWEST_PREDICTED = 10
_SAMPLE = ("chain", "draw")
# PyMC lets no model use this dim.
_POOLED = "__sample__"


def _refuse_too_many(numbers: int) -> None:
    if numbers > LARGEST_MIXTURE:
        raise RazorError(
            f"The mixed draws would hold {numbers:,} numbers, and the limit is {LARGEST_MIXTURE:,}. Give fewer "
            "`draws` or `var_names`."
        )


def _sizes_to_predict(entry: Entry, group: str, var_names: Sequence[str] | None) -> dict[str, int]:
    """Return the size of each variable whose predictions have yet to be drawn."""
    if not isinstance(entry, EvidenceRequest) or group != "posterior_predictive" or group in entry.groups:
        return {}
    sizes = {seen.name: seen.data.size for seen in entry.posterior.model_graph.observed}
    wanted = [var_names] if isinstance(var_names, str) else var_names
    return {name: size for name, size in sizes.items() if not isinstance(wanted, Collection) or name in wanted} or sizes


def _predictions(
    request: EvidenceRequest, posterior: xr.Dataset, sizes: Mapping[str, int], room: int, rng: np.random.Generator
) -> Any:
    """Draw predictions from as many of the posterior's draws as fit in `room` numbers."""
    count, length = room // max(sum(sizes.values()), 1), posterior.sizes["draw"]
    chains = min(max(count // length, CHAINS), posterior.sizes["chain"])
    step = -(-length // max(count // chains, FEWEST_PREDICTED))
    posterior = request.convention.as_sampled(posterior.isel(chain=slice(chains), draw=slice(None, None, step)))
    options = {"model": request.model, "var_names": list(sizes), "random_seed": rng}
    if request.posterior.names:
        found = pm.sample_posterior_predictive(posterior[list(request.posterior.names)], progressbar=False, **options)
        return (arviz_groups(found) or {})["posterior_predictive"]
    found = pm.sample_prior_predictive(posterior.sizes["chain"] * posterior.sizes["draw"], **options)
    return (arviz_groups(found) or {})["prior_predictive"]


def _groups(entry: Entry, run: EvidenceRun) -> dict[str, xr.Dataset]:
    """Collect the groups of ArviZ data that came with an entry, and those that its estimate made."""
    groups = {
        **(entry.groups if isinstance(entry, EvidenceRequest) else {}),
        **(arviz_groups(run.evidence.idata) or {}),
    }
    # Only a model without parameters has an exact evidence and no draws.
    if run.evidence.error == 0:
        groups.setdefault("posterior", xr.Dataset(coords={"chain": np.arange(CHAINS), "draw": np.arange(1000)}))
    return groups


def _missing_variables(entry: Entry, draws: xr.Dataset, group: str) -> set[str]:
    """Return the variables that a model has and its draws lack. No `fill` can stand in for them."""
    left_out = set(draws.attrs.get(LEFT_OUT, "").splitlines())
    if isinstance(entry, EvidenceRequest) and group == "posterior":
        left_out |= {*entry.posterior.model_graph.free, *entry.posterior.model_graph.deterministics}
    return left_out - {str(name) for name in draws}


def as_auxiliary(rv: Tensor) -> Tensor:
    """Mark a variable that means something else in each model, and so is averaged only if it is named."""
    rv.tag.is_auxiliary = True
    return rv


def _variables_to_average(
    sets: Mapping[str, xr.Dataset], unknown: Mapping[str, set[str]], var_names: object, fill: float | None
) -> list[str]:
    known = list(dict.fromkeys(str(variable) for draws in sets.values() for variable in draws))
    common = [variable for variable in known if all(variable in draws for draws in sets.values())]
    if var_names is not None:
        names = as_names("var_names", var_names, known, "in any model's draws")
    else:
        names = common if fill is None else [name for name in known if not any(name in u for u in unknown.values())]
    for model, lacking in unknown.items():
        if lacking := lacking.intersection(names):
            raise RazorError(
                f"The model {model!r} has {quoted(sorted(lacking))}, but its draws do not. Add that to its ArviZ data, "
                "as pm.compute_deterministics does, and pass those."
            )
    if not known:
        raise RazorError("None of the models that the data allow has a variable to average. Use compare for weights.")
    if not names or (fill is None and set(names) - set(common)):
        raise RazorError(
            f"Not every model has {quoted(name for name in names or known if name not in common)}. If a model "
            "without a variable holds it at some value, as for a coefficient at 0, give that value as `fill`."
        )
    return names


def _as_text(labels: xr.DataArray) -> Array:
    """Turn labels into text, in which a day reads the same whether it was a date, a time stamp or text."""
    return labels.to_index().astype(str).to_numpy(str)


def _align(sets: Mapping[str, xr.Dataset], names: Sequence[str], fill: float | None) -> dict[str, xr.Dataset]:
    """Give every model's draws the same variables and labels, with `fill` for what a model lacks."""
    parts = {model: as_storable(draws[[name for name in names if name in draws]]) for model, draws in sets.items()}
    for dim in {dim for part in parts.values() for dim in part.dims} - set(_SAMPLE):
        having = [part for part in parts.values() if dim in part.dims]
        is_labelled = all(dim in part.coords for part in having) and not re.search(r"_dim_\d+$", str(dim))
        if not is_labelled and len({part.sizes[dim] for part in having}) > 1:
            raise DataMismatchError(
                f"The length of {dim!r} differs between models. Give the variables `dims` with labels."
            )
        if is_labelled and len({part[dim].dtype.kind in "US" for part in having}) > 1:
            parts |= {
                m: part.assign_coords({dim: _as_text(part[dim])}) for m, part in parts.items() if dim in part.dims
            }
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
                values = parts[model][name].reindex_like(pattern, fill_value=fill).drop_vars(_SAMPLE, errors="ignore")
            variables[name] = values.transpose(*_SAMPLE, *pattern.dims)
        result[model] = xr.Dataset(variables)
    return result


def _variance_of_mean(chains: Array) -> float:
    return float(chains.var() / effective_size(chains)) if np.ptp(chains) > 0 else 0.0


def _moments(parts: Mapping[str, xr.Dataset], table: pd.DataFrame) -> tuple[xr.Dataset, xr.Dataset]:
    """Compute the mixture's mean from all the draws, and its error by the delta method."""
    rows = [(parts[name].astype(float), row.weight, row.error) for name, row in table.iterrows() if row.weight > 0]
    mean: Any = sum(weight * draws.mean(_SAMPLE, skipna=False) for draws, weight, _ in rows)
    variance: Any = 0 * mean
    for draws, weight, error in rows:
        noise = xr.apply_ufunc(_variance_of_mean, draws, input_core_dims=[_SAMPLE], vectorize=True)
        gap = abs(draws.mean(_SAMPLE) - mean)
        variance = variance + weight**2 * (noise + ((gap * error) ** 2).where(gap > 0, 0))
    return mean, variance**0.5


def _mix(
    parts: Mapping[str, xr.Dataset], weights: pd.Series, size: int, rng: np.random.Generator
) -> tuple[xr.Dataset, Array]:
    """Mix `size` draws, and name the model that each came from.

    Each model gives its share of the draws, spread evenly over its own, and then they are shuffled.
    """
    pieces, sources = [], resample(weights.to_numpy(), size, rng)
    for index, count in zip(*np.unique(sources, return_counts=True), strict=True):
        draws = parts[weights.index[index]]
        rows = resample(np.ones(draws.sizes["chain"] * draws.sizes["draw"]), count, rng)
        chain, draw = (xr.Variable(_POOLED, axis) for axis in divmod(rows, draws.sizes["draw"]))
        pieces.append(draws.isel(chain=chain, draw=draw))
    order = rng.permutation(size).reshape(CHAINS, -1)
    mixed = xr.concat(pieces, _POOLED).isel({_POOLED: xr.Variable(_SAMPLE, order)})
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
    models : dict
        From a name to a model, a ``(model, idata)`` pair or a result, as in `compare`.
    group : str, default "posterior"
        The group of ArviZ data to average. ``"posterior"`` and ``"posterior_predictive"`` are drawn
        for any model that lacks them. Any other, such as ``"predictions"``, must be in every entry's
        ArviZ data.
    var_names : sequence of str, optional
        The variables to average. By default those that every model has, or with `fill` those that any has.
    fill : float, optional
        The value of a variable, or of a labelled entry, in the models that lack it. For a
        coefficient it is 0.
    draws : int, default 1000
        The number of mixed draws in each of four chains. The mean and its error use all of each
        model's draws.
    prior_probs : dict of str to float, optional
        The models' prior probabilities, in any units. By default they are equal.
    shared : sequence of str, optional
        Variables that have the same prior in every model, which may then be improper, as in `compare`.
    executor : concurrent.futures.Executor, optional
        Fits the models side by side, as in `compare`.
    check_data : bool, default True
        Whether to refuse models whose evidences are not of the same data.
    **options : dict
        Passed to `evidence`. Each model gets its own stream from `random_seed`.

    Returns
    -------
    Average
        The averaged means with their errors, the mixed draws, and the table of weights.

    References
    ----------
    Hinne, M., Gronau, Q. F., van den Bergh, D. and Wagenmakers, E.-J. (2020). A conceptual introduction
    to Bayesian model averaging. *Advances in Methods and Practices in Psychological Science* 3, 200-215.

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
    entries = prepare_entries(models, shared, check_data, options)
    priors = log_priors(prior_probs, list(entries))
    to_predict = {name: _sizes_to_predict(entry, group, var_names) for name, entry in entries.items()}
    _refuse_too_many(size * max(sum(sizes.values()) for sizes in to_predict.values()))
    runs = run_entries(entries, executor)
    warn_of_decisive_bounds(runs, priors)
    table, rng = rank_models(runs, priors), as_generator(options.get("random_seed"))
    sets, unknown = {}, {}
    for name in (name for name, run in runs.items() if run.evidence.log_evidence != -np.inf):
        entry, groups = entries[name], _groups(entries[name], runs[name])
        if isinstance(entry, EvidenceRequest) and to_predict[name] and "posterior" in groups:
            groups[group] = _predictions(
                entry, groups["posterior"], to_predict[name], LARGEST_MIXTURE // len(entries), rng
            )
        if group not in groups:
            raise RazorError(
                f"The entry {name!r} has no {group!r} draws. Add that group to its ArviZ data, and pass those."
            )
        unknown[name] = _missing_variables(entry, groups[group], group)
        own = entry.model.free_RVs if isinstance(entry, EvidenceRequest) and var_names is None else []
        sets[name] = groups[group].drop_vars([v.name for v in own if hasattr(v.tag, "is_auxiliary")], errors="ignore")
    parts = _align(sets, _variables_to_average(sets, unknown, var_names, fill), fill)
    _refuse_too_many(size * sum(values[0, 0].size for values in next(iter(parts.values())).values()))
    mixed, labels = _mix(parts, table["weight"][table["weight"] > 0], size, rng)
    statistics = xr.Dataset({"model": (_SAMPLE, labels)}, {dim: mixed[dim] for dim in _SAMPLE})
    groups = {group: mixed, "sample_stats": statistics}
    seen = (arviz_groups(runs[table.index[0]].evidence.idata) or {}).get("observed_data")
    groups |= {} if seen is None else {"observed_data": seen}
    return Average(*_moments(parts, table), not table["warning"].any(), table, arviz_data(groups))

"""`plot_razor`: razors against the sample size."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pymc_razor.arguments import as_names
from pymc_razor.array_types import Array
from pymc_razor.errors import DataMismatchError, RazorError, quoted
from pymc_razor.plots.canvas import Axes, canvas, nats_scale, plain_log_scale, wrapped

FIELDS = ("n", "log_razor", "error", "reliable")
NOT_TERMS = ("diagnostics", "method", "learning_coefficient", "learning_coefficient_error")


def _as_curves(razors: object) -> dict[str, xr.Dataset]:
    given = {"": razors} if isinstance(razors, xr.Dataset) else razors
    if not isinstance(given, Mapping) or not all(
        isinstance(result, xr.Dataset) and all(field in result for field in FIELDS) for result in given.values()
    ):
        raise TypeError("`razors` must be a result of `razor`, or a dict from names to such results.")
    if not given:
        raise RazorError("`razors` is empty. Give at least one result of `razor`.")
    return {
        str(name): (result if result["n"].ndim else result.expand_dims("n")).drop_duplicates("n").sortby("n")
        for name, result in given.items()
    }


def razor_terms(razors: object, n: float | None) -> pd.DataFrame:
    """The series of some razors at one sample size, the highest first, in the form of a comparison's table."""
    curves, rows = _as_curves(razors), {}
    n = min(float(curve["n"].max()) for curve in curves.values()) if n is None else n
    for name, curve in curves.items():
        if "fit" not in curve or n not in curve["n"]:
            raise RazorError(f'The razor {name!r} has no terms at n = {n:g}. Compute it there, with method="series".')
        there = curve.sel(n=n).drop_vars([*FIELDS, *NOT_TERMS], errors="ignore")
        terms = {str(key): float(term) for key, term in there.items() if not term.ndim}
        rows[name] = {"log_bf": float(curve["log_razor"].sel(n=n)), "warning": not curve["reliable"].sel(n=n), **terms}
    return pd.DataFrame.from_dict(rows, orient="index").sort_values("log_bf", ascending=False)


def _as_crossovers(crossovers: object) -> list[xr.DataArray]:
    given = [crossovers] if isinstance(crossovers, xr.DataArray) else crossovers
    if not isinstance(given, Sequence) or not all(
        isinstance(found, xr.DataArray) and "reliable" in found.coords for found in given
    ):
        raise TypeError("`crossovers` must be a result of `crossover`, or a list of them.")
    return list(given)


def _changes_of_lead(curves: Sequence[xr.Dataset]) -> list[float]:
    """Find where the drawn lines cross, between sizes at which one reliable razor is clearly the highest."""
    curves = xr.align(*(curve[list(FIELDS[1:])] for curve in curves), join="inner")
    values, errors, reliable = (np.array([curve[field].values for curve in curves]) for field in FIELDS[1:])
    leaders, log_n = values.argmax(axis=0), np.log(curves[0]["n"].values.astype(float))
    rivals = ((values + 2 * errors) >= (values - 2 * errors).max(axis=0)).sum(axis=0)
    found = []
    for i, j in itertools.pairwise(np.flatnonzero((rivals == 1) & reliable.all(axis=0))):
        if leaders[i] != leaders[j]:
            before, after = values[leaders[i], [i, j]] - values[leaders[j], [i, j]]
            found.append(float(np.exp(log_n[i] + (log_n[j] - log_n[i]) * before / (before - after))))
    return found


def _draw(ax: Axes, name: str, curve: xr.Dataset, base: xr.Dataset | None) -> Array:
    n, values, errors, reliable = (curve[field].values for field in FIELDS)
    if base is not None:
        values, reliable = values - base["log_razor"].values, reliable & base["reliable"].values
        errors = 0 * values if curve is base else np.hypot(errors, base["error"].values)
    sound = np.where(reliable, values, np.nan)
    # A line needs two points.
    is_alone = reliable & ~np.r_[False, reliable[:-1]] & ~np.r_[reliable[1:], False]
    (line,) = ax.plot(n, sound, label=wrapped(name), marker="o" if is_alone.any() else None, markevery=list(is_alone))
    colour = line.get_color()
    ax.fill_between(n, sound - 2 * errors, sound + 2 * errors, color=colour, alpha=0.2, linewidth=0)
    if not reliable.all():
        ax.plot(n[~reliable], values[~reliable], "x", color=colour, label=wrapped(f"{name} flagged".strip()))
    return values


def _mark(ax: Axes, size: float, text: str = "") -> None:
    colour = ax.xaxis.label.get_color()
    ax.axvline(size, color=colour, linestyle=":", linewidth=1)
    if text:
        place = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points", "xytext": (-3, 0)}
        ax.annotate(text, (size, 0.02), rotation=90, ha="right", va="bottom", color=colour, **place)


def plot_razor(
    razors: xr.Dataset | Mapping[str, xr.Dataset],
    *,
    crossovers: xr.DataArray | Sequence[xr.DataArray] | None = None,
    relative_to: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the log razor against the sample size, with a band of two errors. Flagged values are crosses.

    Parameters
    ----------
    razors : xarray.Dataset, or dict of str to xarray.Dataset
        A result of `razor`, or a dict from names to results.
    crossovers : xarray.DataArray or sequence of xarray.DataArray, optional
        Results of `crossover`, to mark and label. By default, unlabelled marks show where the highest
        of the drawn lines changes.
    relative_to : str, optional
        The name of a razor to subtract from all, which leaves typical log Bayes factors against it.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from scipy import stats
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[1, 0, 1])
    >>> plot_razor(razor(jeffreys(coin), stats.bernoulli(0.6), [10, 100, 1000])).get_xlabel()
    'sample size N'
    """
    curves, base = _as_curves(razors), None
    exact = None if crossovers is None else _as_crossovers(crossovers)
    if relative_to is not None:
        base = curves[as_names("relative_to", [relative_to], list(curves), "one of the razors")[0]]
        if others := [name for name, curve in curves.items() if not np.array_equal(curve["n"], base["n"])]:
            raise DataMismatchError(f"{quoted(others)} and {relative_to!r} have different sample sizes. Use one `n`.")
    ax = canvas(ax)
    values = np.concatenate([_draw(ax, name, curve, base) for name, curve in curves.items()])
    nats_scale(ax, values)
    plain_log_scale(ax)
    for size in _changes_of_lead(list(curves.values())) if exact is None else ():
        _mark(ax, size)
    for found in exact or ():
        for size, error, reliable in zip(*map(np.atleast_1d, (found, found["error"], found["reliable"])), strict=True):
            digits = int(np.clip(np.log10(size / max(error, 1e-9)), 1, 3))
            _mark(ax, size, f"N = {float(f'{size:.{digits}g}'):,.10g}" + " (flagged)" * (not reliable))
    against = "" if relative_to is None else f" minus that of {wrapped(relative_to, 24, 2)}"
    ax.set(xlabel="sample size N", ylabel=f"ln R{against}")
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax

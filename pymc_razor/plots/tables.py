"""Plots of the tables from `compare`, `cross_check` and `inclusion_bayes_factors`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from pymc_razor.array_types import Array
from pymc_razor.comparison.ranking import COLUMNS, as_table
from pymc_razor.errors import RazorError
from pymc_razor.plots.canvas import ERRORS_SHOWN, FLAGGED, WIDEST_LINEAR, Axes, canvas, nats_scale, wrapped
from pymc_razor.plots.razors import razor_terms
from pymc_razor.results import Effects, fraction_of

# The rows of a table that are drawn: one to a line, and as bars of their terms.
MOST_ROWS, MOST_BARS = 30, 7


def _axes_with_rows(ax: Axes | None, labels: Sequence[str]) -> Axes:
    lines = max(label.count("\n") for label in labels) + 1
    ax = canvas(ax, figsize=(7, 1.5 + (0.17 + 0.18 * lines) * len(labels)))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax


def add_title(ax: Axes, table: pd.DataFrame, shown: int | None = None) -> None:
    """Say if only the first rows of a table are shown, and if its evidences are fractional."""
    notes = [f"the first {shown} of {len(table):,}"] if shown and shown < len(table) else []
    notes += [f"fraction {fraction:.4g}"] if (fraction := fraction_of(table)) else []
    ax.set_title(", ".join(notes), loc="right", fontsize="medium")


def _labels(table: pd.DataFrame, values: pd.Series) -> list[str]:
    sound = np.where(values == -np.inf, " (refuted)", "")
    notes = np.where(values.isna(), " (no result)", np.where(table["warning"], " (flagged)", sound))
    return [wrapped(name) + note for name, note in zip(table.index, notes, strict=True)]


def _draw_estimates(ax: Axes, values: pd.Series, errors: pd.Series, flagged: Array) -> None:
    rows, bars = np.arange(len(values)), ERRORS_SHOWN * errors.where(np.isfinite(errors)).to_numpy()
    values = values.where(np.isfinite(values))
    ax.errorbar(values[~flagged], rows[~flagged], xerr=bars[~flagged], fmt="o", color="C0")
    ax.errorbar(values[flagged], rows[flagged], xerr=bars[flagged], color="C1", **FLAGGED)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=5)


def _draw_factors(ax: Axes | None, table: pd.DataFrame) -> Axes:
    shown = table.head(MOST_ROWS)
    ax = _axes_with_rows(ax, _labels(shown, shown["log_bf"]))
    ax.axvline(0, color="grey", linewidth=0.8, linestyle="--")
    _draw_estimates(ax, shown["log_bf"], shown["log_bf_error"], shown["warning"].to_numpy(bool))
    # Far above a reference, a stretched axis would squeeze the leading models together.
    if not shown["log_bf"].median() > WIDEST_LINEAR:
        nats_scale(ax, shown["log_bf"], "x")
    add_title(ax, table, MOST_ROWS)
    return ax


def plot_compare(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's log Bayes factor against the reference, with two errors either side and its weight.

    Parameters
    ----------
    table : pandas.DataFrame
        From `compare`, or some of its rows. The first 30 are drawn. A flagged result is a labelled cross.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Binomial("heads", 20, 0.5, observed=18)
    >>> with pm.Model() as biased:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> ax = plot_compare(compare({"fair": fair, "biased": biased}, random_seed=1))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['biased', 'fair']
    """
    ax = _draw_factors(ax, as_table(table, "compare", ["log_bf", "log_bf_error", "weight", "warning"]))
    against, table = wrapped(table.attrs.get("reference", "the best"), 40, 2), table.head(MOST_ROWS)
    weights = ax.secondary_yaxis("right")
    weights.set_yticks(range(len(table)), ["" if np.isnan(w) else f"{w:.2g}" for w in table["weight"]])
    weights.set_ylabel("weight")
    ax.set_xlabel(f"ln Bayes factor against {against}, ± {ERRORS_SHOWN} errors")
    return ax


def plot_inclusion(table: pd.DataFrame | Effects, *, ax: Axes | None = None) -> Axes:
    """Draw the log Bayes factor for including each term, with two errors either side and its probability.

    Parameters
    ----------
    table : pandas.DataFrame or Effects
        From `inclusion_bayes_factors`, or the result of `effects`. A flagged result is drawn as a cross.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pandas as pd
    >>> data = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [1.2, 1.9, 3.4, 3.8, 5.3, 5.9]})
    >>> [label.get_text() for label in plot_inclusion(effects("y ~ x", data)).get_yticklabels()]
    ['x']
    """
    table = table.inclusion if isinstance(table, Effects) else table
    ax = _draw_factors(
        ax, as_table(table, "inclusion_bayes_factors", ["log_bf", "log_bf_error", "posterior", "warning"])
    )
    probabilities, shown = ax.secondary_yaxis("right"), table["posterior"].head(MOST_ROWS)
    probabilities.set_yticks(range(len(shown)), [f"{p:.2f}" for p in shown])
    probabilities.set_ylabel("probability")
    ax.set_xlabel(f"ln Bayes factor for including the term, ± {ERRORS_SHOWN} errors")
    return ax


def plot_cross_check(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the three methods' estimates of one evidence, with two errors either side.

    Parameters
    ----------
    table : pandas.DataFrame
        From `cross_check`. A result that is flagged or disagrees is labelled so, and drawn as a cross.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    >>> ax = plot_cross_check(cross_check(coin, random_seed=1))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['smc', 'bridge', 'series']
    """
    table = as_table(table, "cross_check", ["log_evidence", "error", "agrees", "warning"])
    apart = ~table["agrees"] & ~table["warning"]
    labels = _labels(table, table["log_evidence"])
    ax = _axes_with_rows(ax, [label + " (disagrees)" * is_apart for label, is_apart in zip(labels, apart, strict=True)])
    _draw_estimates(ax, table["log_evidence"], table["error"], ~table["agrees"].to_numpy(bool))
    ax.set_xlabel(f"ln Z ± {ERRORS_SHOWN} errors")
    add_title(ax, table)
    return ax


def plot_terms(
    table: pd.DataFrame | Mapping[str, xr.Dataset], *, n: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each model's terms of the series, less those of the first model, to show why that one wins.

    Parameters
    ----------
    table : pandas.DataFrame, or dict of str to xarray.Dataset
        From ``compare(models, method="series")``, or some of its rows. Or a dict from names to results of
        ``razor(..., method="series")``. The first seven are drawn. A flagged model is labelled so, and hatched.
    n : float, optional
        For razors, the sample size to show. By default the largest.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as narrow:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=[0.4, 1.3, 0.7])
    >>> with pm.Model() as wide:
    ...     _ = pm.Normal("y", pm.Normal("mu", 0, 30), 1, observed=[0.4, 1.3, 0.7])
    >>> table = compare({"narrow": narrow, "wide": wide}, method="series", random_seed=1)
    >>> plot_terms(table).get_ylabel()
    'nats more than narrow'
    """
    table = razor_terms(table, n) if isinstance(table, Mapping) else as_table(table, "compare", COLUMNS[2:])
    terms = table.drop(columns=[*COLUMNS, "fraction"], errors="ignore").select_dtypes(float)
    has_terms = terms.notna().any(axis=1).to_numpy() & np.isfinite(table["log_bf"].to_numpy())
    if not has_terms.any():
        raise RazorError('The table has no terms. Make it with compare(models, method="series").')
    terms, table = terms[has_terms].head(MOST_BARS).dropna(axis=1, how="all"), table[has_terms]
    if "prior" in terms and "volume" in terms:
        # Under an ordinary prior one term stands for these two, so only their sum compares.
        joined = ["prior", "robustness", "volume"]
        terms = terms.assign(prior=terms.filter(joined).sum(axis=1)).drop(columns=joined[1:], errors="ignore")
    terms = terms.fillna(0).assign(total=terms.sum(axis=1))
    labels = _labels(table.head(MOST_BARS), terms["total"])
    alone = len(terms) == 1
    shown = terms if alone else (terms - terms.iloc[0]).iloc[1:]
    ax, width = canvas(ax, figsize=(7.5, 4)), 0.8 / len(shown)
    for i, row in enumerate(shown.to_numpy()):
        places, model = np.arange(len(row)) - 0.4 + width * (i + 0.5), i + (not alone)
        ax.bar(places, row, width, hatch="//" if table["warning"].iloc[model] else None, label=labels[model])
    ax.axhline(0, color="grey", linewidth=0.8)
    ax.axvline(shown.shape[1] - 1.5, color="grey", linewidth=0.8, linestyle=":")
    ax.set_xticks(range(shown.shape[1]), shown.columns, fontsize="small")
    ax.set_ylabel("nats" if alone else f"nats more than {labels[0]}")
    nats_scale(ax, shown)
    add_title(ax, table, MOST_BARS)
    ax.legend(fontsize="small")
    return ax

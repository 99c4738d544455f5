"""Plots of the tables from `compare`, `cross_check` and `bounds_sensitivity`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymc_razor.array_types import Array
from pymc_razor.comparison.ranking import COLUMNS, as_table
from pymc_razor.errors import RazorError
from pymc_razor.plots.canvas import Axes, canvas, escape

ERRORS_SHOWN = 2
_FLAGGED = {"marker": "X", "markersize": 9, "markerfacecolor": "none", "linestyle": "none"}


def _axes_with_rows(ax: Axes | None, labels: Sequence[str]) -> Axes:
    ax = canvas(ax, figsize=(7, 1.5 + 0.35 * len(labels)))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax


def _labels(table: pd.DataFrame, values: pd.Series) -> list[str]:
    sound = np.where(values == -np.inf, " (refuted)", "")
    notes = np.where(values.isna(), " (no result)", np.where(table["warning"], " (flagged)", sound))
    return [escape(name) + note for name, note in zip(table.index, notes, strict=True)]


def _draw_estimates(ax: Axes, values: pd.Series, errors: pd.Series, flagged: Array) -> None:
    rows, bars = np.arange(len(values)), ERRORS_SHOWN * errors.where(np.isfinite(errors)).to_numpy()
    values = values.where(np.isfinite(values))
    ax.errorbar(values[~flagged], rows[~flagged], xerr=bars[~flagged], fmt="o", color="C0")
    ax.errorbar(values[flagged], rows[flagged], xerr=bars[flagged], color="C1", **_FLAGGED)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=5)


def plot_compare(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's log Bayes factor against the best, with two errors either side and its weight.

    Parameters
    ----------
    table : pandas.DataFrame
        From `compare`, or some of its rows. A flagged result is labelled so, and drawn as a cross.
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
    table = as_table(table, "compare", ["log_bf", "log_bf_error", "weight", "warning"])
    ax = _axes_with_rows(ax, _labels(table, table["log_bf"]))
    ax.axvline(0, color="grey", linewidth=0.8, linestyle="--")
    _draw_estimates(ax, table["log_bf"], table["log_bf_error"], table["warning"].to_numpy(bool))
    weights = ax.secondary_yaxis("right")
    weights.set_yticks(range(len(table)), ["" if np.isnan(w) else f"{w:.2g}" for w in table["weight"]])
    weights.set_ylabel("weight")
    ax.set_xlabel(f"ln Bayes factor against the best, ± {ERRORS_SHOWN} errors")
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
    return ax


def plot_terms(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's terms of the series, less those of the first model, to show why that one wins.

    Parameters
    ----------
    table : pandas.DataFrame
        From ``compare(models, method="series")``, or some of its rows. A flagged model is labelled so,
        and hatched.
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
    table = as_table(table, "compare", COLUMNS[2:])
    terms = table.drop(columns=list(COLUMNS), errors="ignore").select_dtypes(float)
    has_terms = terms.notna().any(axis=1).to_numpy() & np.isfinite(table["log_bf"].to_numpy())
    if not has_terms.any():
        raise RazorError('The table has no terms. Make it with compare(models, method="series").')
    terms, table = terms[has_terms].dropna(axis=1, how="all"), table[has_terms]
    if "prior" in terms and "volume" in terms:
        # Under an ordinary prior one term stands for these two, so only their sum compares.
        joined = ["prior", "robustness", "volume"]
        terms = terms.assign(prior=terms.filter(joined).sum(axis=1)).drop(columns=joined[1:], errors="ignore")
    terms = terms.fillna(0).assign(total=terms.sum(axis=1))
    labels = _labels(table, terms["total"])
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
    ax.legend()
    return ax


def plot_sensitivity(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's log Bayes factor as each bound moves, against the model that leads before any does.

    Parameters
    ----------
    table : pandas.DataFrame
        From `bounds_sensitivity`, or some of its rows. Flagged results are marked with crosses.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as counts:
    ...     _ = pm.Poisson("y", pm.HalfFlat("rate"), observed=[2, 0, 3, 1])
    >>> swapped = jeffreys(counts, bounds={"rate": (0, 250)})
    >>> plot_sensitivity(bounds_sensitivity({"poisson": swapped}, random_seed=1)).get_xlabel()
    'factor by which the bound widens'
    """
    keys = ["variable", "side", "factor"]
    table = as_table(table, "bounds_sensitivity", [*keys, "model", "log_evidence", "error", "warning"])
    table = table[np.isfinite(table["log_evidence"])]
    if table.empty:
        raise RazorError("The data refute every model in `table`, which leaves nothing to draw. Pass more of its rows.")
    distance = np.abs(np.log(table["factor"]))
    leader = table[distance == distance.min()].groupby("model")["log_evidence"].mean().idxmax()
    alone = table["model"].nunique() == 1
    if not alone:
        both = table[table["model"] != leader].merge(table[table["model"] == leader], on=keys, suffixes=("", "_0"))
        table = both.assign(
            log_evidence=both["log_evidence"] - both["log_evidence_0"],
            error=np.hypot(both["error"], both["error_0"]),
            warning=both["warning"] | both["warning_0"],
        )
    ax = canvas(ax, figsize=(8.5, 4.5))
    variables, models = list(dict.fromkeys(table["variable"])), list(dict.fromkeys(table["model"]))
    for (name, side, model), rows in table.sort_values("factor").groupby(["variable", "side", "model"]):
        # A bound of a third model leaves this pair as it is.
        if np.ptp(rows["log_evidence"]) > 0 or len(rows) == 1 or rows["warning"].any():
            ax.errorbar(
                rows["factor"],
                rows["log_evidence"],
                ERRORS_SHOWN * rows["error"].where(np.isfinite(rows["error"])),
                color=f"C{variables.index(name)}",
                linestyle="-" if side == "upper" else "--",
                marker="os^vD"[models.index(model) % 5],
                label=f"{escape(model)}: {side} {escape(name)}",
            )
    if (flagged := table[table["warning"]]).size:
        ax.plot(
            flagged["factor"], flagged["log_evidence"], color="grey", label="flagged", **_FLAGGED | {"markersize": 14}
        )
    if not alone:
        ax.axhline(0, color="grey", linewidth=0.8)
        # A bound that cuts into a posterior costs tens of nats, which would flatten every other line.
        if table["log_evidence"].abs().max() > 10:
            ax.set_yscale("symlog", linthresh=3, linscale=1.5)
            ax.yaxis.set_major_formatter("{x:g}")
    ax.set_xscale("log")
    ax.set_xlabel("factor by which the bound widens")
    ax.set_ylabel("ln Z" if alone else f"ln Bayes factor over {escape(leader)}")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")
    return ax

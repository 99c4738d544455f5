"""Plots of how a comparison changes: with a prior, with a bound, or with the number of observations."""

import numpy as np
import pandas as pd

from pymc_razor.comparison.ranking import as_table
from pymc_razor.errors import RazorError
from pymc_razor.plots.canvas import ERRORS_SHOWN, FLAGGED, Axes, canvas, nats_scale, panels, plain_log_scale, wrapped
from pymc_razor.plots.tables import add_title

# Models beyond these are drawn in grey, without a name.
MOST_NAMED = 8
_COLUMNS = ["model", "log_evidence", "log_bf", "error", "warning"]


def _against_leader(table: pd.DataFrame, keys: list[str], is_home: pd.Series) -> tuple[pd.DataFrame, list[str], str]:
    """The rows with a `value` to draw, their models from the best, and its label. The leader leads where `is_home`."""
    if not np.isfinite(table["log_bf"]).any():
        raise RazorError("The data refute every model in `table`, which leaves nothing to draw. Pass more of its rows.")
    leader, *others = table["log_bf"].where(is_home).groupby(table["model"]).mean().sort_values(ascending=False).index
    if not others:
        return table.assign(value=table["log_evidence"]), [leader], "ln Z"
    both = table[table["model"] != leader].merge(table[table["model"] == leader], on=keys, suffixes=("", "_0"))
    both = both.assign(
        value=both["log_bf"] - both["log_bf_0"],
        error=np.hypot(both["error"], both["error_0"]),
        warning=both["warning"] | both["warning_0"],
    )
    return both, others, f"ln Bayes factor over {wrapped(leader, 22, 2)}"


def _draw_courses(ax: Axes, table: pd.DataFrame, along: str, models: list[str], is_relative: bool) -> None:
    table = table[np.isfinite(table["value"])].sort_values(along)
    for (model, side), rows in table.assign(side=table.get("side", "")).groupby(["model", "side"]):
        place, bars = models.index(model), ERRORS_SHOWN * rows["error"].where(np.isfinite(rows["error"]))
        label = wrapped(model, 24) + f": {side}" * bool(side)
        named = {"color": f"C{place}", "marker": "os^vD"[place % 5], "label": label}
        style = named if place < MOST_NAMED else {"color": "lightgrey", "zorder": 0}
        ax.errorbar(rows[along], rows["value"], bars, linestyle="--" if side == "lower" else "-", markersize=4, **style)
    if (flagged := table[table["warning"]]).size:
        ax.plot(flagged[along], flagged["value"], color="grey", label="flagged", **FLAGGED | {"markersize": 14})
    if is_relative:
        ax.axhline(0, color="grey", linewidth=0.8)
        nats_scale(ax, table["value"])


def _add_legend(axes: list[Axes], beside: Axes) -> None:
    handles = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    beside.legend(handles.values(), handles, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)


def plot_sensitivity(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's log Bayes factor as a prior or a bound widens, against the model that leads before any does.

    Each variable has a panel.

    Parameters
    ----------
    table : pandas.DataFrame
        From `prior_sensitivity` or `bounds_sensitivity`, or some of its rows. Flagged results are marked with crosses.
    ax : matplotlib.axes.Axes, optional
        The axes whose place the panels take. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel. Its ``figure`` holds them all.

    Examples
    --------
    >>> with pm.Model() as counts:
    ...     _ = pm.Poisson("y", pm.HalfFlat("rate"), observed=[2, 0, 3, 1])
    >>> swapped = jeffreys(counts, bounds={"rate": (0, 250)})
    >>> plot_sensitivity(bounds_sensitivity({"poisson": swapped}, random_seed=1)).get_xlabel()
    'factor by which the bound widens'
    """
    table = as_table(table, "prior_sensitivity or bounds_sensitivity", ["variable", "factor", *_COLUMNS])
    keys, distance = [key for key in ("variable", "side", "factor") if key in table], np.abs(np.log(table["factor"]))
    drawn, models, label = _against_leader(table, keys, distance == distance.min())
    axes = panels(ax, table["variable"].nunique())
    for panel, name in zip(axes, table["variable"].unique(), strict=True):
        _draw_courses(panel, drawn[drawn["variable"] == name], "factor", models, label != "ln Z")
        plain_log_scale(panel)
        panel.set_title(wrapped(name, 28, 2), loc="left")
        panel.set_xlabel(f"factor by which the {'bound' if 'side' in table else 'prior'} widens")
    axes[0].set_ylabel(label)
    add_title(axes[0], table)
    _add_legend(axes, axes[min(axes[0].get_gridspec().ncols, len(axes)) - 1] if len(axes) > 1 else axes[0])
    return axes[0]


def plot_sequential(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each model's log Bayes factor as the observations come in, against the model that leads in the end.

    Parameters
    ----------
    table : pandas.DataFrame
        From `sequential`, or some of its rows. Flagged results are marked with crosses.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Bernoulli("heads", 0.5, observed=[1, 1, 1, 1])
    >>> with pm.Model() as biased:
    ...     _ = pm.Bernoulli("heads", pm.Uniform("p"), observed=[1, 1, 1, 1])
    >>> plot_sequential(sequential({"fair": fair, "biased": biased}, random_seed=1)).get_ylabel()
    'ln Bayes factor over biased'
    """
    table = as_table(table, "sequential", ["n", *_COLUMNS])
    drawn, models, label = _against_leader(table, ["n"], table["n"] == table["n"].max())
    ax = canvas(ax, figsize=(7.5, 4))
    _draw_courses(ax, drawn, "n", models, label != "ln Z")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="observations", ylabel=label)
    _add_legend([ax], ax)
    return ax

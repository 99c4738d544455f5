"""`plot_diagnostics` and `plot_modes`: how an estimate came about, and where its mass lies."""

import numpy as np
import xarray as xr

from pymc_razor.array_types import ArvizData
from pymc_razor.compat import arviz_groups
from pymc_razor.errors import RazorError, quoted
from pymc_razor.plots.canvas import Axes, canvas, escape
from pymc_razor.results import Evidence
from pymc_razor.stored_form import TRACE_GROUP
from pymc_razor.summary import with_error

# Shares are measured by a few thousand draws, so smaller ones than this are all drawn at the foot of the axis.
SMALLEST_SHARE = 1e-4


def _draw_runs(ax: Axes, trace: xr.Dataset) -> None:
    courses, stages = trace["log_integral"].values, np.arange(trace.sizes["stage"] + 1)
    gaps = np.pad(courses - courses.mean(axis=0), ((0, 0), (1, 0)))
    ax.plot(stages, gaps.T, color="C0", alpha=0.6, marker=".", linewidth=1)
    ticks = np.unique(np.linspace(0, stages[-1], 6).round().astype(int))
    ax.set_xticks(ticks, [f"{beta:.2g}" for beta in np.r_[0, trace["beta"]][ticks]])
    ax.set(xlabel="inverse temperature, stage by stage", ylabel="ln Z of each run, less their mean")


def _draw_overlap(ax: Axes, trace: xr.Dataset) -> None:
    sides = {"posterior draws": trace["on_draws"].values, "proposals": trace["on_proposals"].values}
    pooled = np.concatenate(list(sides.values()))
    edges = np.histogram_bin_edges(np.quantile(pooled[np.isfinite(pooled)], [0.01, 0.99]), 50)
    for label, ratios in sides.items():
        ax.hist(np.clip(ratios, edges[0], edges[-1]), edges, alpha=0.6, label=label)
    ax.set(xlabel="ln (posterior / proposal)", ylabel="points")
    ax.locator_params(axis="x", nbins=5)
    ax.legend()


def _draw_terms(ax: Axes, result: Evidence, trace: xr.Dataset) -> None:
    ax.barh(list(result.terms), np.abs(list(result.terms.values())), color="C0")
    if "remainder" in trace:
        ax.barh("remainder", abs(float(trace["remainder"])), color="C1")
        ax.axvline(float(trace["remainder_error"]), color="grey", linestyle="--", label="error of the check")
        ax.legend(loc="lower right")
    ax.set(xscale="log", xlabel="size in nats")
    ax.invert_yaxis()


def plot_diagnostics(result: Evidence | ArvizData, *, ax: Axes | None = None) -> Axes:
    """Draw how an estimate of the evidence came about. The title gives it, and any checks that failed.

    For SMC it shows how independent runs part as they are tempered: a sudden fan marks a hard
    temperature. For the bridge it shows the density ratio on both kinds of points, which must
    overlap. For the series it shows each term's size, and the remainder that an independent
    estimate finds.

    Parameters
    ----------
    result : Evidence, xarray.DataTree or arviz.InferenceData
        An `Evidence`, or ArviZ data that hold one.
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
    >>> plot_diagnostics(evidence(coin, method="bridge", random_seed=1)).get_xlabel()
    'ln (posterior / proposal)'
    """
    result = result if isinstance(result, Evidence) else Evidence.from_idata(result)
    trace = (arviz_groups(result.idata) or {}).get(TRACE_GROUP, xr.Dataset())
    ax = canvas(ax, figsize=(7, 4))
    if result.log_evidence == -np.inf and result.reliable:
        ax.text(0.5, 0.5, "the data refute this model", ha="center", transform=ax.transAxes)
    elif "log_integral" in trace and result.method == "smc":
        _draw_runs(ax, trace)
    elif "on_draws" in trace and result.method == "bridge":
        _draw_overlap(ax, trace)
    elif result.terms:
        _draw_terms(ax, result, trace)
    else:
        ax.text(0.5, 0.5, "no samples to show", ha="center", transform=ax.transAxes)
    flags = "" if result.reliable else "\nflagged: " + ", ".join(diagnostic.name for diagnostic in result.diagnostics)
    flags = f", fraction {result.fraction:.4g}{flags}" if result.fraction else flags
    ax.set_title(f"{result.method}: ln Z = {with_error(result.log_evidence, result.error).replace('+/-', '±')}{flags}")
    return ax


def plot_modes(result: Evidence | ArvizData, var_name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the peaks that the search found, each as a stem as high as its share of the posterior.

    Parameters
    ----------
    result : Evidence, xarray.DataTree or arviz.InferenceData
        An `Evidence`, or ArviZ data that hold one.
    var_name : str, optional
        The column of ``result.modes`` along which to place the peaks, such as ``"period"`` or ``"mu[0]"``.
        By default they stand in the order of their shares.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as root:
    ...     _ = pm.Normal("square", pm.Normal("x", 0.2) ** 2, 0.1, observed=4)
    >>> plot_modes(evidence(root, random_seed=1), "x").get_title()
    '2 peaks, with 100% of the posterior'
    """
    modes = (result if isinstance(result, Evidence) else Evidence.from_idata(result)).modes
    if modes.empty:
        raise RazorError(
            "This result lists no peaks. Its posterior has none, or it was stored by an earlier release, in which "
            "case `evidence` must be called again."
        )
    if var_name is not None and var_name not in modes.columns[:-1]:
        raise RazorError(f"`var_name` must be one of {quoted(list(modes.columns[:-1]))}, and not {var_name!r}.")
    places = np.arange(1, len(modes) + 1) if var_name is None else modes[var_name]
    shares, ax = np.maximum(modes["share"], SMALLEST_SHARE), canvas(ax, figsize=(7, 4))
    ax.vlines(places, SMALLEST_SHARE / 2, shares, color="C0", linewidth=1)
    ax.plot(places, shares, "o", color="C0")
    ax.set(yscale="log", ylim=(SMALLEST_SHARE / 2, 1.5), ylabel="share of the posterior")
    ax.set_xlabel("peak, from the largest" if var_name is None else escape(var_name))
    ax.locator_params(axis="x", integer=var_name is None)
    ax.set_title(f"{len(modes)} peak{'s' * (len(modes) > 1)}, with {modes['share'].sum():.0%} of the posterior")
    return ax

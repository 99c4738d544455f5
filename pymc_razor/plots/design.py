"""`plot_design`: what a study of each size is likely to find."""

import numpy as np
import xarray as xr

from pymc_razor.plots.canvas import ERRORS_SHOWN, FLAGGED, Axes, nats_scale, panels, plain_log_scale, wrapped

FIELDS = ("for_a", "for_b", "log_bf", "log_razor_bf", "flagged")
# Sample sizes that span this ratio get a log axis.
WIDE = 20


def plot_design(plan: xr.Dataset, *, names: tuple[str, str] = ("a", "b"), ax: Axes | None = None) -> Axes:
    """Draw the chance of a decisive result against the sample size, beside the simulated Bayes factors and the razor.

    Parameters
    ----------
    plan : xarray.Dataset
        A result of `design_analysis`. A size with flagged simulations has a cross at their share.
    names : tuple of str, default ("a", "b")
        What to call the two models.
    ax : matplotlib.axes.Axes, optional
        The axes whose place the two panels take. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The first panel. Its ``figure`` holds both.

    Examples
    --------
    >>> with pm.Model() as biased:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    >>> with pm.Model() as fair:
    ...     _ = pm.Bernoulli("y", 0.5, observed=[0])
    >>> plan = design_analysis(biased, fair, pm.Bernoulli.dist(0.7), [20, 200], simulations=200, random_seed=1)
    >>> plot_design(plan).get_ylabel()
    'chance of a Bayes factor of 10'
    """
    if not isinstance(plan, xr.Dataset) or not all(field in plan for field in FIELDS) or "log_bf" not in plan.attrs:
        raise TypeError("`plan` must be a result of `design_analysis`.")
    if not isinstance(names, tuple | list) or len(names) != 2:
        raise TypeError(f"`names` must be a pair of names, not {names!r}.")
    plan = (plan if plan["n"].ndim else plan.expand_dims("n")).drop_duplicates("n").sortby("n")
    (left, right), n, threshold = panels(ax, 2), plan["n"].values, plan.attrs["log_bf"]
    for field, name, marker in zip(("for_a", "for_b"), names, "os", strict=True):
        bars = ERRORS_SHOWN * plan[f"{field}_error"]
        left.errorbar(n, plan[field], bars, marker=marker, label=wrapped(f"for {name}", 24, 2))
    left.plot(n, 1 - plan["for_a"] - plan["for_b"], ":", marker=".", color="grey", label="undecided")
    if (shares := plan["flagged"].values / plan.sizes["simulation"]).any():
        left.plot(n[shares > 0], shares[shares > 0], color="grey", label="flagged", **FLAGGED)
    left.set(ylim=(-0.03, 1.03), ylabel=f"chance of a Bayes factor of {np.exp(threshold):,.4g}")
    # A refuted model gives an infinite Bayes factor, which a quantile must not interpolate.
    levels = plan["log_bf"].quantile([0.05, 0.25, 0.5, 0.75, 0.95], "simulation", method="nearest").values
    for low, high, alpha, label in ((0, 4, 0.15, "90% of studies"), (1, 3, 0.35, "50% of studies")):
        right.fill_between(n, levels[low], levels[high], color="C0", alpha=alpha, linewidth=0, label=label)
    right.plot(n, levels[2], marker="o", color="C0", label="median")
    if np.isfinite(plan["log_razor_bf"]).any():
        right.plot(n, plan["log_razor_bf"], "--", marker=".", color="C3", label="razor")
    for level in (threshold, -threshold):
        right.axhline(level, color="grey", linewidth=0.8, linestyle=":")
    nats_scale(right, np.r_[levels.ravel(), threshold, -threshold])
    right.set_ylabel(wrapped(f"ln Bayes factor, {names[0]} over {names[1]}", 40))
    for panel in (left, right):
        panel.set_xlabel("sample size N")
        panel.legend()
        if n[-1] >= WIDE * n[0]:
            plain_log_scale(panel)
    return left

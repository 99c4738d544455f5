"""`plot_cells`: what Jeffreys' prior counts."""

from collections.abc import Sequence

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_model, as_positive
from pymc_razor.model.swapping.jeffreys_rv import record_of
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.planning.tiling import Tiling, tiling
from pymc_razor.plots.canvas import LOG_RATIO, Axes, canvas, label_axes, log_axes

CORNERS = 64


def _draw_intervals(ax: Axes, found: Tiling) -> None:
    widths = 2 * np.abs(found.radii.ravel())
    ax.bar(found.centres.ravel(), 1, widths, color=["C0", "C1"], alpha=0.6, edgecolor="white", linewidth=0.5)
    ax.set(yticks=[], ylim=(0, 1))


def _draw_ellipses(ax: Axes, found: Tiling, logs: Sequence[bool]) -> None:
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgba

    (dots,) = ax.plot(*found.centres.T, linestyle="none", marker=".", markersize=2)
    angles, centres = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False), found.centres[:, None]
    offsets = (found.radii @ np.array([np.cos(angles), np.sin(angles)])).mT
    # On a log axis a cell is an ellipse in the logarithm.
    edges = np.where(logs, centres * np.exp(offsets / np.where(logs, centres, np.inf)), centres + offsets)
    colour = dots.get_color()
    ax.add_collection(
        PolyCollection(list(edges), facecolors=[to_rgba(colour, 0.2)], edgecolors=[colour], linewidths=0.6)
    )


def plot_cells(
    model: pm.Model | None,
    n: float,
    kappa: float,
    *,
    log: bool | Sequence[bool | None] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the cells of indistinguishability over a family of one or two parameters.

    Each cell has the size `indistinguishable_volume`, and there are `count_distinguishable` of them,
    spread evenly in the Fisher metric. Jeffreys' prior gives each the same mass. Ellipses cannot tile
    a plane, so they overlap by as much as they leave bare.

    Parameters
    ----------
    model : pymc.Model or None
        A model from `jeffreys` with one or two swapped parameters and a finite volume. None means the model
        in context.
    n : float
        The sample size at which distributions are to be told apart.
    kappa : float
        How far apart they must be, as for `indistinguishable_volume`. With `n` it must leave at most
        1,000 cells.
    log : bool or sequence of bool, optional
        Whether to use a log axis, for all parameters or for each. By default a parameter has one if its
        bounds are positive and span orders of magnitude.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    References
    ----------
    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the
    space of probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as normal:
    ...     _ = pm.Normal("y", pm.Uniform("mu", -1, 1), pm.Uniform("sigma", 1, 2), observed=[0.4, 1.3])
    >>> ax = plot_cells(jeffreys(normal), n=100, kappa=1)
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('mu', 'sigma')
    """
    model = as_model(model)
    n, kappa = as_positive("n", n), as_positive("kappa", kappa)
    found, record = tiling(model, n, kappa), record_of(model)
    logs = log_axes(log, found.lower, found.upper > LOG_RATIO * found.lower)
    ax = canvas(ax, **({"figsize": (7, 2)} if len(logs) == 1 else {}))
    if len(logs) == 1:
        _draw_intervals(ax, found)
    else:
        _draw_ellipses(ax, found, logs)
    label_axes(ax, found.labels, found.lower, found.upper, logs)
    flag = "" if record and record.error <= LARGEST_ERROR else " (flagged)"
    ax.set_title(f"{found.count:.3g} cells at N = {n:g}, kappa = {kappa:g}{flag}")
    return ax

"""`plot_cells`: what Jeffreys' prior counts."""

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_model, as_positive
from pymc_razor.model.swapping.swapped import record_of
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.planning.tiling import tiling
from pymc_razor.plots.canvas import Axes, canvas, escape

CORNERS = 64


def plot_cells(model: pm.Model | None, n: float, kappa: float, *, ax: Axes | None = None) -> Axes:
    """Draw the cells of indistinguishability over a family of two parameters.

    Each ellipse has the area `indistinguishable_volume`, and there are `count_distinguishable` of them,
    spread evenly in the Fisher metric. Jeffreys' prior gives each the same mass. Ellipses cannot tile
    a plane, so they overlap by as much as they leave bare.

    Parameters
    ----------
    model
        A model from `jeffreys` with two swapped parameters and a finite volume. None means the model
        in context.
    n, kappa
        As for `indistinguishable_volume`. They must leave at most 1,000 cells.
    ax
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    model = as_model(model)
    n, kappa = as_positive("n", n), as_positive("kappa", kappa)
    found, record = tiling(model, n, kappa), record_of(model)
    ax = canvas(ax)
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgba

    (dots,) = ax.plot(*found.centres.T, linestyle="none", marker=".", markersize=2)
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    edges = found.centres[:, None] + np.swapaxes(found.radii @ np.array([np.cos(angles), np.sin(angles)]), 1, 2)
    colour = dots.get_color()
    ax.add_collection(
        PolyCollection(list(edges), facecolors=[to_rgba(colour, 0.2)], edgecolors=[colour], linewidths=0.6)
    )
    flag = "" if record and record.error <= LARGEST_ERROR else " (flagged)"
    ax.set(xlim=(found.lower[0], found.upper[0]), ylim=(found.lower[1], found.upper[1]))
    ax.set(xlabel=escape(found.labels[0]), ylabel=escape(found.labels[1]))
    ax.set_title(f"{found.count:.3g} cells at N = {n:g}, kappa = {kappa:g}{flag}")
    return ax

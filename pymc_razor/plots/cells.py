"""`plot_cells`: what Jeffreys' prior counts."""

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_model, as_positive
from pymc_razor.model.swapping.jeffreys_rv import record_of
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
    model : pymc.Model or None
        A model from `jeffreys` with two swapped parameters and a finite volume. None means the model
        in context.
    n : float
        The sample size at which distributions are to be told apart.
    kappa : float
        How far apart they must be, as for `indistinguishable_volume`. With `n` it must leave at most
        1,000 cells.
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

"""`plot_tilt`: the constraint that a hierarchy imposes."""

from collections.abc import Sequence

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_model
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.plots.canvas import Axes, canvas, label_axes
from pymc_razor.plots.implied import log_axes_for
from pymc_razor.priors.maxent.implied import implied_prior
from pymc_razor.priors.maxent.tilt import log_tilt, tilted

DRAWS, PLACES, SCATTERED = 2000, 60, 150
# The share of the prior's draws that is left out at each end.
TAIL = 0.002


def plot_tilt(
    model: pm.Model | None, name: str, *, log: bool | Sequence[bool | None] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw ln g against the mean features T, over the range that the prior reaches (Brewer 2026, Eq. 13).

    One feature gives a line. Two give a cloud of the prior's own values of T, coloured by ln g.

    Parameters
    ----------
    model : pymc.Model or None
        A model, or None for the one in context.
    name : str
        A variable with one or two features, as for `log_tilt`.
    log : bool or sequence of bool, optional
        Whether to use a log axis, as in `plot_implied_prior`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> positive = Canonical(lambda x: x, base=pm.HalfFlat.dist())
    >>> with pm.Model() as model:
    ...     x = hierarchical_maxent("x", positive, multipliers=-pm.Exponential.dist(1), shape=3)
    >>> plot_tilt(model, "x").get_ylabel()
    'ln g(T)'
    """
    model = as_model(model)
    family = tilted(model, name)
    if family.count > 2:
        raise UnsupportedModelError(
            f"{name!r} has {family.count} features, and at most two can be drawn. Use log_tilt."
        )
    draws = implied_prior(
        model, name, lambda x: [f.mean() for f in family.columns.of(x)[1:]], draws=DRAWS, random_seed=0
    )
    t = draws.values.reshape(DRAWS, -1)
    t = t[np.isfinite(t).all(axis=1)]
    lower, upper = np.quantile(t, [TAIL, 1 - TAIL], axis=0, method="nearest")
    t = t[((t >= lower) & (t <= upper)).all(axis=1)]
    logs, ax = log_axes_for(log, [t]), canvas(ax)
    if family.count == 1:
        is_few = len(np.unique(t)) <= PLACES
        places = np.unique(t) if is_few else (np.geomspace if logs[0] else np.linspace)(lower[0], upper[0], PLACES)
        # A count's mean takes only some values, so the draws nearest to these places stand for them.
        places = np.unique(t[np.abs(t - places).argmin(axis=0)]) if family.is_discrete else places
        ax.plot(places, log_tilt(model, name, places[:, None]), marker="o" if is_few else None)
        ax.set_ylabel("ln g(T)")
        labels = [f"T, the mean feature of {name}"]
    else:
        t = np.unique(t[:SCATTERED], axis=0)
        ax.figure.colorbar(ax.scatter(*t.T, c=log_tilt(model, name, t)), ax=ax, label="ln g(T)")
        labels = [f"{which} mean feature of {name}" for which in ("first", "second")]
    limits = np.where(logs, [lower / 1.1, upper * 1.1], [lower, upper] + 0.03 * (upper - lower) * [[-1], [1]])
    label_axes(ax, labels, limits[0], limits[1], logs)
    return ax

"""`plot_savage_dickey`: the two densities whose ratio is the Bayes factor of a point null."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pymc_razor.array_types import ArvizData
from pymc_razor.comparison.nested import nested_request
from pymc_razor.comparison.savage_dickey import prior_density, weigh_point
from pymc_razor.compiler.program import Program
from pymc_razor.errors import RazorError
from pymc_razor.model.posterior.contrasts import slice_at
from pymc_razor.model.posterior.marginal import as_point
from pymc_razor.plots.canvas import Axes, canvas, wrapped
from pymc_razor.summary import with_error

# The places at which the prior's density is integrated, and the precision of each.
PLACES, PRECISION = 25, 0.03


def plot_savage_dickey(
    model: Any = None,
    idata: ArvizData = None,
    *,
    point: Mapping[str, Any],
    shared: Sequence[str] = (),
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw the prior and the posterior of one quantity, with a dot for the density of each at a point null.

    The dots and the prior's line are integrated as in `savage_dickey`, and the histogram shows the posterior's draws.

    Parameters
    ----------
    model : pymc.Model or bambi.Model, optional
        The full model. By default, the model in context.
    idata : xarray.DataTree or arviz.InferenceData, optional
        Posterior draws of the full model, as in `evidence`.
    point : dict of str to float
        The null's value of one continuous quantity, as in `savage_dickey`.
    shared : sequence of str, optional
        Other variables whose priors may be improper, as in `compare`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.
    **options : dict
        Passed to `evidence`.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Binomial("heads", 20, pm.Uniform("p"), observed=18)
    >>> plot_savage_dickey(coin, point={"p": 0.5}, random_seed=1).get_xlabel()
    'p'
    """
    request = nested_request(model, idata, shared, options)
    model_graph = request.posterior.model_graph
    (name, values), *others = as_point(request.model, request.posterior, point).items()
    is_held = ~np.isnan(values)
    if others or is_held.sum() > 1 or (name in model_graph.free and model_graph.free[name].is_discrete):
        raise RazorError("This plot shows one continuous quantity. Give `point` one entry, such as {'beta[dose]': 0}.")
    result, run, log_prior = weigh_point(request, point)
    graph = model_graph.bind([request.model[name]])[0].ravel()[int(is_held.argmax())]
    examples = {model_graph.free[own].symbol: array[0] for own, array in run.values.items()}
    (draws,), null = Program(examples, [graph])(*run.values.values()), float(values[is_held][0])
    low, high = np.quantile(draws, [0.002, 0.998])
    first, last = min(low, null), max(high, null)
    places = np.union1d(first + (last - first) * np.linspace(-0.1, 1.1, PLACES), null)
    rough = request.with_options(precision=PRECISION, progressbar=False, checkpoint=None)
    nulls = (slice_at(model_graph, {name: np.where(is_held, place, np.nan)}) for place in places)
    prior = np.exp([prior_density(rough, one).log_value for one in nulls])
    ax, (counts, edges) = canvas(ax, figsize=(6.5, 4)), np.histogram(draws, 36, (low, high))
    ax.stairs(counts / len(draws) / np.diff(edges), edges, fill=True, color="C0", alpha=0.4, label="posterior")
    ax.plot(places, np.where((prior < np.inf) & (prior > 0), prior, np.nan), "--", color="C1", label="prior")
    ax.axvline(null, color="grey", linewidth=0.8, linestyle=":")
    for colour, log_density in {"C1": log_prior, "C0": log_prior + result.log_bf}.items():
        ax.plot(null, np.exp(log_density), "o", color=colour, markersize=8, clip_on=False, zorder=3)
    title = f"ln Bayes factor for the null = {with_error(result.log_bf, result.error).replace('+/-', '±')}"
    ax.set(xlabel=wrapped(next(iter(point)), 60), ylabel="density", title=title + " (flagged)" * (not result.reliable))
    ax.set_ylim(bottom=0)
    ax.legend()
    return ax

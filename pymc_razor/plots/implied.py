"""`plot_implied_prior`: what several priors say about the same statistics."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from pymc_razor.arguments import Seed, as_generator
from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import MODEL_TYPE
from pymc_razor.errors import RazorError
from pymc_razor.plots.canvas import LOG_RATIO, Axes, canvas, escape, log_axes
from pymc_razor.priors.maxent.implied import implied_prior

# A positive statistic gets a log axis if the middle 90% of a model's draws span `LOG_RATIO`, and their median
# lies within this share of a linear axis.
LOW_MEDIAN = 0.125
# Draws further than this many times the span of the middle 90% beyond it would squeeze the rest out of sight.
OUTLYING = 2.0
MOST_BINS = 60


def log_axes_for(log: Any, samples: Sequence[Array]) -> list[bool]:
    low, middle, high = np.stack([np.quantile(sample, [0.05, 0.5, 0.95], axis=0) for sample in samples], axis=1)
    suits = np.any((high > LOG_RATIO * low) & (middle < LOW_MEDIAN * high), axis=0)
    return log_axes(log, np.vstack(samples).min(axis=0), suits)


def _visible_rows(samples: Sequence[Array]) -> list[Array]:
    """Mark the rows of each sample that are near enough to the bulk of all of them to be shown."""
    bulk = np.vstack([np.quantile(sample, [0.05, 0.95], axis=0) for sample in samples])
    low, high = bulk.min(axis=0), bulk.max(axis=0)
    margin = np.where(high > low, OUTLYING * (high - low), np.inf)
    return [np.all((sample >= low - margin) & (sample <= high + margin), axis=1) for sample in samples]


def _spacing(y: Array) -> float:
    """Find the step of the lattice on which the draws lie, as counts and proportions do, or zero if there is none."""
    distinct = np.unique(y)
    gaps = np.diff(distinct)
    gaps = gaps[gaps > 1e-9 * np.ptp(y)]
    if not gaps.size:
        return float(np.all(y == np.round(y)))
    # The smallest gap may be a few steps, as between the values 0, 2 and 5.
    for unit in gaps.min() / np.arange(1, 9):
        steps = (distinct - distinct[0]) / unit
        if np.abs(steps - np.round(steps)).max() < 1e-3:
            return float(unit)
    return 0.0


def _edges(y: Array) -> Array:
    """Choose the bins for one model. Each has its own, since one may be a thousand times narrower than another."""
    bins = int(np.clip(np.sqrt(len(y)) / 2, 1, MOST_BINS))
    if not (unit := _spacing(y)):
        return np.histogram_bin_edges(y, bins)
    # Every bin holds as many of the lattice's points.
    count = np.round(np.ptp(y) / unit) + 1
    width = np.ceil(count / bins)
    return y.min() + unit * (width * np.arange(np.ceil(count / width) + 1) - 0.5)


def _draw_histogram(ax: Axes, y: Array, draws: int, is_log: bool, label: str) -> None:
    edges = _edges(y)
    if is_log and (unit := _spacing(values := np.exp(y))):
        # The bins widen along the lattice, so each edge moves to halfway between two of its points.
        steps = np.r_[-0.5, np.round((np.exp(edges[1:]) - values.min()) / unit) + 0.5]
        edges = np.log(np.maximum(values.min() + unit * np.unique(steps), values.min() / 2))
    heights = np.histogram(y, edges)[0] / (draws * np.diff(edges))
    edges = np.exp(edges) if is_log else edges
    (outline,) = ax.plot(edges.repeat(2), np.r_[0, heights.repeat(2), 0], label=label)
    ax.stairs(heights, edges, fill=True, color=outline.get_color(), alpha=0.3)


def plot_implied_prior(
    models: Mapping[str, pm.Model] | pm.Model,
    name: str,
    statistic: Callable[[Tensor], Any],
    *,
    draws: int = 4000,
    log: bool | Sequence[bool | None] | None = None,
    random_seed: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Overlay what the priors of several models imply for one statistic, or for two.

    One statistic is drawn as histograms, and two as clouds of points. The legend gives the share of a
    model's draws that is not shown, because they are not finite or lie far out in a heavy tail.

    Parameters
    ----------
    models : dict of str to pymc.Model, or pymc.Model
        A dict from labels to models, or one model.
    name : str
        A random variable or a Deterministic that every model has.
    statistic : callable
        A function of that variable's tensor that returns one statistic or a list of two.
    draws : int, default 4000
        How many draws to make from each model.
    log : bool or sequence of bool, optional
        Whether to use a log axis, for both statistics or for each. By default a statistic has one if it is
        positive and spread over orders of magnitude. A histogram then shows the density of its logarithm.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same picture.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> with pm.Model() as flat:
    ...     _ = pm.Uniform("x", 0, 100, shape=100)
    >>> with pm.Model() as scaled:
    ...     _ = pm.Exponential("x", scale=pm.LogNormal("scale", 0, 3), shape=100)
    >>> plot_implied_prior({"flat": flat, "scaled": scaled}, "x", lambda x: x.mean(), random_seed=1).get_xscale()
    'log'
    """
    named: Any = {name: models} if isinstance(models, MODEL_TYPE) else models
    if not isinstance(named, Mapping) or not named or not all(isinstance(m, MODEL_TYPE) for m in named.values()):
        raise TypeError(f"`models` must be a PyMC model or a dict from labels to models, not {models!r}.")
    rng, samples = as_generator(random_seed), []
    for label, model in named.items():
        try:
            sample = implied_prior(model, name, statistic, draws=draws, random_seed=rng).values.reshape(draws, -1)
        except RazorError as error:
            raise type(error)(f"In model {label!r}: {error}") from error
        samples.append(sample[np.isfinite(sample).all(axis=1)])
        if sample.shape[1] > 2 or sample.shape[1] != samples[0].shape[1]:
            raise RazorError(
                f"`statistic` returns {sample.shape[1]} values in model {label!r}. Return one or two, and as many "
                "in every model."
            )
        if not len(samples[-1]):
            raise RazorError(f"`statistic` is never finite in model {label!r}. Use one that is defined there.")
    logs = log_axes_for(log, samples)
    places = [np.log(sample, out=sample.copy(), where=logs) for sample in samples]
    ax = canvas(ax)
    for label, sample, y, shown in zip(named, samples, places, _visible_rows(places), strict=True):
        hidden = 1 - shown.sum() / draws
        text = escape(label) + (f" ({100 * hidden:.2g}% not shown)" if hidden else "")
        if len(logs) == 1:
            _draw_histogram(ax, y[shown, 0], draws, logs[0], text)
        else:
            ax.plot(*sample[shown].T, linestyle="none", marker=".", markersize=2, alpha=0.6, label=text)
    for set_scale, is_log in zip((ax.set_xscale, ax.set_yscale), logs, strict=False):
        set_scale("log" if is_log else "linear")
    if len(logs) == 1:
        ax.set(xlabel=f"statistic of {escape(name)}", ylabel="density of the logarithm" if logs[0] else "density")
    else:
        ax.set(xlabel=f"first statistic of {escape(name)}", ylabel=f"second statistic of {escape(name)}")
    ax.legend(markerscale=5)
    return ax

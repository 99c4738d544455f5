"""`crossover`: the sample sizes at which the preference between two models changes."""

import numbers
import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_razor.arguments import Seed, as_generator, as_model, as_positive
from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.errors import RazorError, ReliabilityWarning
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.posterior.building import posterior_of
from pymc_razor.numerics.curves.crossings import crossings, first_points
from pymc_razor.planning.curve import Curve
from pymc_razor.planning.design import as_sizes, design_sizes
from pymc_razor.planning.problem import RazorProblem
from pymc_razor.planning.razor import warn_where_flagged

# A sampled difference has a sure sign at this many standard errors. The cubature's errors are bounds.
SURE = 3.5


def crossover(
    a: pm.Model,
    b: pm.Model,
    truth: Any,
    *,
    log_bf: float = 0,
    n_max: float = 1e7,
    precision: float = 0.05,
    random_seed: Seed = None,
) -> xr.DataArray:
    """Every sample size from 1 to `n_max` at which ln R of `a` minus that of `b` crosses `log_bf`.

    ln R is the log of the `razor`. The difference of two is the log Bayes factor that a sample of that size from
    the truth typically gives, so a crossing says how many observations it takes to prefer one model.

    Parameters
    ----------
    a, b : pymc.Model
        Models of the same observations, as for `razor`.
    truth : distribution, dict or list
        The distribution that the observations come from, in any form that `razor` takes.
    log_bf : float, default 0
        The threshold. With ``np.log(10)`` it is a factor of ten in favour of `a`, and with
        ``-np.log(10)`` in favour of `b`.
    n_max : float, default 1e7
        The largest sample size to look at.
    precision : float, default 0.05
        The error to reach in each model's ln R, where that is sampled.
    random_seed : int or numpy.random.Generator, optional
        The seed for a model whose razor is sampled.

    Returns
    -------
    xarray.DataArray
        The sizes in ascending order, not rounded; there may be none. Each has as coordinates its
        `error`, whether it is `reliable`, and the model that it `favours` from there on, "a" or "b".
        The scalar coordinate `complete` is false, with a `ReliabilityWarning`, if a crossing may be missing.

    Raises
    ------
    DataMismatchError
        If the models have different designs, or the truth has mass where one of them has none.

    References
    ----------
    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the space of
    probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as fair:
    ...     _ = pm.Bernoulli("y", 0.5, observed=[0])
    >>> with pm.Model() as biased:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    >>> crossover(fair, jeffreys(biased), pm.Bernoulli.dist(0.6)).values.round()
    array([133.])
    """
    models = as_model(a), as_model(b)
    if isinstance(log_bf, bool) or not isinstance(log_bf, numbers.Real):
        raise TypeError(f"`log_bf` must be a number, not {type(log_bf).__name__}.")
    if not np.isfinite(float(log_bf)):
        raise RazorError(f"`log_bf` must be finite, not {log_bf}.")
    n_max = float(as_sizes("n_max", as_positive("n_max", n_max)))
    if n_max <= 1:
        raise RazorError(f"The search starts at one observation, so `n_max` must be larger than {n_max:g}.")
    precision, rng = as_positive("precision", precision), as_generator(random_seed)
    flags: dict[float, tuple[Diagnostic, ...]] = {}

    def evaluate(sizes: Array) -> tuple[Array, Array, Array]:
        pairs = list(zip(*(curve(sizes) for curve in curves), strict=True))
        flags.update(
            (n, first.diagnostics + second.diagnostics) for n, (first, second) in zip(sizes, pairs, strict=True)
        )
        values = np.array([[first.log_value - log_bf, second.log_value] for first, second in pairs]).T
        errors = np.array([[value.error for value in pair] for pair in pairs])
        factors = np.array([[1.0 if value.is_bounded else SURE for value in pair] for pair in pairs])
        doubts = np.where(factors.max(axis=1) > 1, np.hypot(*(errors * factors).T), errors.sum(axis=1))
        return values, np.hypot(*errors.T), doubts

    with quietly():
        posteriors = [posterior_of(model) for model in models]
        problems = [RazorProblem(p, truth, n_max, n) for p, n in zip(posteriors, design_sizes(posteriors), strict=True)]
        breaks = np.cumsum(problems[0].lengths[:-1])
        sizes = first_points(1.0, n_max, breaks)
        curves = [Curve(problem, sizes, precision, rng) for problem in problems]
        found, unresolved = crossings(evaluate, sizes, breaks)
    warn_where_flagged("A razor behind the crossover", np.array(sorted(flags)), [flags[n] for n in sorted(flags)])
    unresolved += [(*one.span, one.error) for one in found if not one.is_sharp and not unresolved]
    if unresolved:
        where = " and ".join(f"from n = {low:.4g} to {high:.4g}" for low, high, _ in unresolved[:4])
        reason = failed("unresolved", max(doubt for *_, doubt in unresolved), 0)
        warnings.warn(f"The crossover is not reliable {where}. {reason}", ReliabilityWarning, stacklevel=2)
    reliable = [one.is_sharp and not any(flags[n] for n in flags if one.span[0] <= n <= one.span[1]) for one in found]
    return xr.DataArray(
        np.array([one.place for one in found], float),
        dims="crossing",
        name="n",
        coords={
            "error": ("crossing", np.array([one.error for one in found], float)),
            "reliable": ("crossing", np.array(reliable, bool)),
            "favours": ("crossing", np.array(["a" if one.is_rising else "b" for one in found], str)),
        },
    ).assign_coords(complete=not unresolved and not any(flags.values()))

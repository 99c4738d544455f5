"""`design_analysis`: the chance that a study of each size ends in a decisive Bayes factor."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from pymc_razor.arguments import Seed, as_count, as_generator, as_positive
from pymc_razor.array_types import Array
from pymc_razor.comparison.entries import prepare_requests
from pymc_razor.errors import RazorError, ReliabilityWarning, UnsupportedModelError, quoted, warn
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.execution.progress import progress
from pymc_razor.execution.quiet import quietly
from pymc_razor.planning.curve import Curve
from pymc_razor.planning.data_sets import ManyPosteriors, draw_data_sets, observed_in_both, rows_for
from pymc_razor.planning.design import as_sizes, design_sizes, refuse_data_in_prior, refuse_soft_potentials
from pymc_razor.planning.evidences import evidences
from pymc_razor.planning.problem import RazorProblem
from pymc_razor.planning.truths import as_stages

_log = logging.getLogger("pymc_razor")

LN_10 = float(np.log(10))
MOST_SIZES, MOST_SIMULATIONS = 100, 100_000


def _razor_gap(requests: Sequence[EvidenceRequest], truth: Any, sizes: Array, count: float) -> tuple[Array, Array]:
    """The first model's log razor less the second's, and its error. It is NaN where a razor is flagged or refused."""
    curves = []
    for request in requests:
        try:
            problem = RazorProblem(request.posterior, truth, sizes[-1], count)
            values = Curve(problem, sizes, request.options.precision, request.options.rng)(sizes)
        except RazorError as error:
            _log.info("The razor of %r is left out: %s", request.options.label, error)
            return np.full(len(sizes), np.nan), np.full(len(sizes), np.nan)
        curves.append(np.array([(np.nan if v.diagnostics else v.log_value, v.error) for v in values]).T)
    return curves[0][0] - curves[1][0], np.hypot(curves[0][1], curves[1][1])


def _chance(name: str, passes: Array, is_flagged: Array) -> dict[str, tuple[str, Array]]:
    """A share of the simulations. Its error is binomial, plus the share that is flagged and so might be either way."""
    count = passes.shape[1]
    shrunk = (passes.sum(axis=1) + 1) / (count + 2)
    error = np.sqrt(shrunk * (1 - shrunk) / count) + is_flagged.mean(axis=1)
    return {name: ("n", passes.mean(axis=1)), f"{name}_error": ("n", error)}


def design_analysis(
    a: pm.Model,
    b: pm.Model,
    truth: Any,
    n: ArrayLike,
    *,
    log_bf: float = LN_10,
    simulations: int = 1000,
    shared: Sequence[str] = (),
    precision: float = 0.05,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Simulate studies of each size, and find how often their Bayes factor is decisive either way.

    Parameters
    ----------
    a, b : pymc.Model
        Two models of the same design. Their observed values do not matter, only their shape and the predictors.
    truth : distribution, array_like or dict
        What the data come from: a frozen SciPy distribution or an unnamed PyMC one, as for `razor`, or pilot data,
        which are resampled. A dict gives one for each observed variable.
    n : int or array_like
        Sample sizes, counted as in `razor`. The design is repeated to reach them, and the rows of a last repeat that
        is not whole are chosen at random.
    log_bf : float, default ln 10
        The log Bayes factor that counts as decisive.
    simulations : int, default 1000
        The number of data sets at each size.
    shared : sequence of str, optional
        Variables that have the same prior in both models, which may then be improper, as in `compare`.
    precision : float, default 0.05
        The standard error to reach in each log evidence.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same data sets and the same result.
    progressbar : bool, default True
        Whether to show a progress bar if the work takes more than a second.

    Returns
    -------
    xarray.Dataset
        Over ``n``: the chances `for_a` and `for_b` that ln B passes `log_bf` or ``-log_bf``; the difference of the
        log razors, `log_razor_bf`; an ``_error`` for each of those; and the number of simulations that are `flagged`.
        Over ``n`` and ``simulation``: each `log_bf`, its `log_bf_error`, and whether it is `reliable`. Flagged
        simulations are kept, and their share is added to the errors of the chances.

    References
    ----------
    Schönbrodt, F. D. and Wagenmakers, E.-J. (2018). Bayes factor design analysis: planning for compelling evidence.
    *Psychonomic Bulletin & Review* 25, 128-142.

    Examples
    --------
    >>> with pm.Model() as biased:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    >>> with pm.Model() as fair:
    ...     _ = pm.Bernoulli("y", 0.5, observed=[0])
    >>> plan = design_analysis(biased, fair, pm.Bernoulli.dist(0.7), [20, 200], simulations=200, random_seed=1)
    >>> (plan["for_a"] > 0.9).values
    array([False,  True])
    """
    given, threshold = np.atleast_1d(as_sizes("n", n)), as_positive("log_bf", log_bf)
    sizes, index = np.unique(given.astype(float), return_inverse=True)
    sets, rng = as_count("simulations", simulations), as_generator(random_seed)
    if (sizes % 1).any() or len(sizes) > MOST_SIZES or sets > MOST_SIMULATIONS:
        raise RazorError(
            f"`n` must hold at most {MOST_SIZES} whole numbers, and `simulations` be at most {MOST_SIMULATIONS:,}. "
            "For a smooth curve use razor."
        )
    options = {"precision": precision, "random_seed": rng}
    requests = list(prepare_requests({"a": a, "b": b}, shared, False, options).values())
    posteriors = [request.posterior for request in requests]
    count = design_sizes(posteriors)[0]
    stages = as_stages(truth, [seen.name for seen in posteriors[0].model_graph.observed])[0]
    if len(stages) > 1:
        raise UnsupportedModelError("A design analysis takes one truth, not one that changes. Use razor for that.")
    found, reasons = [], set[str]()
    with quietly(), progress("design_analysis", progressbar) as report:
        for posterior in posteriors:
            refuse_data_in_prior(posterior)
            refuse_soft_potentials(posterior)
        variables = observed_in_both(posteriors, stages[0])
        rows = rows_for(sizes, variables, count)
        # The largest comes first, so that one beyond the limits is refused at once.
        for done, size in enumerate(sizes[::-1]):
            report(f"n = {size:g}", done / len(sizes))
            data = draw_data_sets(variables, rows[-1 - done], sets, rng)
            both = []
            for side, request in enumerate(requests):
                many = ManyPosteriors(request.posterior, [v.likelihoods[side] for v in variables], data)
                label = f"model {request.options.label} at n = {size:g}"
                both.append(evidences(many, sets, replace(request.options, label=label), report))
            values, errors, flags = zip(*both, strict=True)
            failures = [first | second for first, second in zip(*flags, strict=True)]
            reasons.update(*failures)
            found.append([values[0] - values[1], np.hypot(*errors), [bool(names) for names in failures]])
        gap, gap_error = _razor_gap(requests, truth, sizes, count)
    log_bfs, log_bf_errors, has_failed = np.array(found[::-1]).swapaxes(0, 1)
    is_flagged, both_dims = (has_failed > 0) | np.isnan(log_bfs), ("n", "simulation")
    if is_flagged.any():
        warn(
            f"{is_flagged.sum():,} of the {is_flagged.size:,} simulations are not reliable: "
            f"{f'they fail {quoted(sorted(reasons))}' if reasons else 'their data refute both models'}. They are kept, "
            "`flagged` counts them, and the errors of the chances allow for them.",
            ReliabilityWarning,
        )
    result = xr.Dataset(
        _chance("for_a", log_bfs > threshold, is_flagged)
        | _chance("for_b", log_bfs < -threshold, is_flagged)
        | {
            "log_razor_bf": ("n", gap),
            "log_razor_bf_error": ("n", gap_error),
            "flagged": ("n", is_flagged.sum(axis=1)),
        },
        attrs={"log_bf": threshold},
    ).assign(log_bf=(both_dims, log_bfs), log_bf_error=(both_dims, log_bf_errors), reliable=(both_dims, ~is_flagged))
    return result.isel(n=index).assign_coords(n=given.copy())

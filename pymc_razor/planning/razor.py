"""`razor`: how a model will fare at each sample size, before any data are collected."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import ArrayLike

from pymc_razor.arguments import Seed, as_generator, as_model, as_positive
from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic
from pymc_razor.errors import RazorError, ReliabilityWarning, quoted
from pymc_razor.estimators.series import CHECK_PRECISION, refuse_unexpandable
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.posterior.building import posterior_of
from pymc_razor.planning.curve import Curve
from pymc_razor.planning.design import as_sizes
from pymc_razor.planning.learning import learning_coefficients
from pymc_razor.planning.problem import RazorProblem
from pymc_razor.planning.series import series

METHODS = ("auto", "series")
MOST_SIZES = 10_000


def warn_where_flagged(subject: str, sizes: Array, flags: Sequence[Sequence[Diagnostic]]) -> None:
    """To be called from a public function, whose caller the warning then points to."""
    if flagged := [f"{n:.6g}" for n, some in zip(sizes, flags, strict=True) if some]:
        where = ", ".join(flagged) if len(flagged) < 5 else f"{flagged[0]} to {flagged[-1]} ({len(flagged)} sizes)"
        reasons = " ".join(map(str, {flag.name: flag for some in flags[::-1] for flag in some}.values()))
        warnings.warn(f"{subject} is not reliable at n = {where}. {reasons}", ReliabilityWarning, stacklevel=3)


def razor(
    model: pm.Model | None,
    truth: Any,
    n: ArrayLike,
    *,
    method: Literal["auto", "series"] = "auto",
    precision: float = 0.05,
    random_seed: Seed = None,
) -> xr.Dataset:
    """The razor R_N, the prior mean of exp(-N D(truth || theta)), at each sample size N.

    The model with the larger razor is the one that N observations from the truth will typically
    favour (Balasubramanian 1997, Eq. 13).

    Parameters
    ----------
    model : pymc.Model or None
        A model with proper priors, or one from `jeffreys` with a finite volume. None means the model
        in context. Its observed values do not matter, only their shape and the predictors.
    truth : distribution, array_like, dict or list
        A frozen SciPy distribution or an unnamed PyMC one, for all rows of the design or with a row
        for each; or an array of pilot data. A dict gives one for each observed variable. A list of
        ``(distribution, count)`` pairs is a truth that changes after so many observations; the last goes on for ever.
    n : float or array_like
        Sample sizes, which need not be whole. They count observed entries, or rows of a multivariate
        likelihood, or the units of `n_obs` in `jeffreys`. The design is repeated to reach them.
    method : {"auto", "series"}, default "auto"
        ``"auto"`` is deterministic and good to 1e-3 for up to three parameters, and samples beyond.
        ``"series"`` is the asymptotic expansion (Eq. 12).
    precision : float, default 0.05
        The error to reach. The series is flagged where its error is larger.
    random_seed : int or numpy.random.Generator, optional
        The seed for a model whose razor is sampled.

    Returns
    -------
    xarray.Dataset
        Over ``n``: `log_razor`, its `error`, whether it is `reliable`, the names of the `diagnostics`
        that failed, the `method` behind it, and the `learning_coefficient` with its
        `learning_coefficient_error`. That is minus the slope of ln R + N min D against ln N, which tends to
        d/2 for a regular model and to less for a singular one. The series adds its terms, which sum to
        `log_razor`, and each saddle's `place` and `share`.

    Raises
    ------
    DataMismatchError
        If the truth has mass where the model has none, or a shape that does not fit the design.
    ImproperPriorError
        If a prior has infinite mass.
    RazorError
        If the expected log likelihood is infinite, or a sample size is not positive.

    References
    ----------
    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the space of
    probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    >>> result = razor(jeffreys(coin), pm.Bernoulli.dist(0.6), [10, 1000])
    >>> result["log_razor"].values.round(2)
    array([-1.4 , -3.68])
    """
    model, given = as_model(model), np.atleast_1d(as_sizes("n", n))
    if method not in METHODS:
        raise RazorError(f"`method` must be one of {quoted(METHODS)}, not {method!r}.")
    precision, rng = as_positive("precision", precision), as_generator(random_seed)
    sizes, index = np.unique(given.astype(float), return_inverse=True)
    if len(sizes) > MOST_SIZES:
        raise RazorError(f"`n` has {len(sizes):,} sizes, and the limit is {MOST_SIZES:,}. Space them by np.geomspace.")
    with quietly():
        posterior, is_series = posterior_of(model), method == "series"
        if is_series:
            refuse_unexpandable(posterior)
        aim = min(CHECK_PRECISION, precision / 3) if is_series else None
        curve = Curve(RazorProblem(posterior, truth, sizes[-1]), sizes, precision, rng, aim)
        values, details = curve(sizes), xr.Dataset()
        coefficients, coefficient_errors = learning_coefficients(curve, sizes, values)
        if is_series:
            values, details = series(curve, sizes, values, precision)
    warn_where_flagged("The razor", sizes, [value.diagnostics for value in values])
    columns: dict[str, Any] = {
        "log_razor": [value.log_value for value in values],
        "error": [value.error for value in values],
        "reliable": [not value.diagnostics for value in values],
        "diagnostics": [", ".join(dict.fromkeys(flag.name for flag in value.diagnostics)) for value in values],
        "method": [value.method for value in values],
        "learning_coefficient": coefficients,
        "learning_coefficient_error": coefficient_errors,
    }
    result = xr.Dataset({name: ("n", column) for name, column in columns.items()}).merge(details)
    return result.isel(n=index).assign_coords(n=given.copy())

"""Cells of distributions that N observations cannot tell apart (Balasubramanian 1997, Eq. 2)."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from scipy import special

from pymc_razor.arguments import as_model, as_positive
from pymc_razor.array_types import Array
from pymc_razor.compiler.program import evaluate
from pymc_razor.diagnostics import failed
from pymc_razor.errors import (
    ImproperPriorError,
    RazorError,
    ReliabilityWarning,
    SingularFisherError,
    UnsupportedModelError,
    quoted,
)
from pymc_razor.execution.quiet import quietly
from pymc_razor.information.fisher import fisher_information
from pymc_razor.information.matrix import correlation_spectrum
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord, record_of
from pymc_razor.model.swapping.staleness import describe_divergence, refuse_stale
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.planning.counting import Members
from pymc_razor.planning.design import as_sizes, design_size

# Of the information's correlation matrix. Below it, the determinant has fewer than three correct digits.
SMALLEST_EIGENVALUE = 1e-13
# With less of a typical cell inside the family, the count is short by a factor of two or more.
LEAST_INSIDE = 0.5


def _record(model: pm.Model) -> JeffreysRecord | None:
    record = record_of(model)
    if record is not None:
        refuse_stale(model, record)
        if record.outcomes:
            raise UnsupportedModelError(
                f"This prior treats {quoted(record.outcomes)} as data, and cells are about the observed data. Call "
                "jeffreys without `outcomes`."
            )
    return record


def metric_of(model: pm.Model) -> Callable[[Mapping[str, Any]], Array]:
    """J for each observation, in the swapped variables, or else in those that `fisher_information` chooses."""
    record = _record(model)
    count = design_size(ModelGraph(model), record)
    names, latent = (list(record.supports), record.latent) if record else (None, None)
    information = fisher_information(model, var_names=names, latent=latent)
    return lambda point: information(point) / count


def _log_ball(dim: int, sizes: Array, kappa: float) -> Array:
    """The volume, in the metric J, within which N D is below kappa."""
    return dim / 2 * np.log(2 * np.pi * kappa / sizes.astype(float)) - special.gammaln(dim / 2 + 1)


def _exp(logs: Array, subject: str) -> Any:
    if np.abs(logs).max() > 700:
        worst = logs.flat[np.abs(logs).argmax()]
        raise RazorError(f"{subject} is e^{worst:.6g}, which floating point cannot hold. Use that logarithm.")
    return np.exp(logs) if logs.ndim else float(np.exp(logs))


def indistinguishable_volume(model: pm.Model | None, point: Mapping[str, Any], n: ArrayLike, kappa: float) -> Any:
    """The volume of parameters about `point` that `n` observations cannot tell from it.

    It is the region where N D is below `kappa`, to leading order in 1 / N (Balasubramanian 1997, Eq. 2):
    ``(2 pi kappa / N)^(d/2) / (Gamma(d/2 + 1) sqrt(det J))``. Bounds do not cut it.

    Parameters
    ----------
    model : pymc.Model or None
        None means the model in context. The volume is in the variables that `jeffreys` swapped, or
        else in those that `fisher_information` takes by default.
    point : dict of str to array_like
        The centre of the region, as ``{name: value}`` on the natural scale.
    n : float or array_like
        A sample size, or a list of them.
    kappa : float
        The largest N D that counts as indistinguishable. With 0.5 a cell reaches one standard error.

    Returns
    -------
    float or numpy.ndarray
        The volume at each sample size, with the shape of `n`.

    Raises
    ------
    SingularFisherError
        If the information is singular at `point`, which makes the volume infinite.

    References
    ----------
    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the space of
    probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    >>> round(indistinguishable_volume(coin, {"p": 0.5}, n=100, kappa=0.5), 6)
    0.1
    """
    model, sizes, kappa = as_model(model), as_sizes("n", n), as_positive("kappa", kappa)
    metric = metric_of(model)(point)
    if record := record_of(model):
        for name, support in record.supports.items():
            if name in point and not np.all(evaluate([support.holds(np.broadcast_to(point[name], support.shape))])[0]):
                raise RazorError(f"The point puts {name!r} outside its bounds. Move it inside, or widen them.")
    if not np.isfinite(metric).all():
        raise RazorError(f"The information is infinite at {dict(point)}, on the edge of the family. Move inside it.")
    eigenvalues = correlation_spectrum(metric)[0]
    if eigenvalues[0] < SMALLEST_EIGENVALUE:
        raise SingularFisherError(
            f"The information is singular at {dict(point)}. Either that is on the edge of the family, or some change "
            "of the parameters leaves the distribution as it is, so that the cell has infinite volume. Choose another "
            "point, or drop the redundant parameter."
        )
    log_root_det = np.log([eigenvalues, np.diag(metric)]).sum() / 2
    return _exp(_log_ball(len(metric), sizes, kappa) - log_root_det, "The volume")


def _doubts(members: Members, n: float, kappa: float) -> list[str]:
    doubts = []
    if (share := members.inside(np.sqrt(2 * kappa / n))) < LEAST_INSIDE:
        doubts.append(
            f"The count at n = {n:.6g} is too small: the family is thinner than a cell, of which only {share:.0%} "
            "lies inside it. Use a larger `n`, or fix the parameters whose range is too narrow to be resolved."
        )
    if twins := members.twins():
        first, second = (np.array2string(twin, precision=4, separator=", ") for twin in twins)
        doubts.append(
            f"The count is too large: {quoted(members.record.supports)} give the same distribution at {first} and at "
            f"{second}, and both are counted. Use `bounds` or an order that leaves each distribution once."
        )
    return doubts


def count_distinguishable(model: pm.Model | None, n: ArrayLike, kappa: float) -> Any:
    """How many distributions of a family `n` observations can tell apart.

    It is the family's volume over that of one cell, both measured by the Fisher information. Its
    relative error is ``volume(model).error``. A `ReliabilityWarning` is issued if the family is thinner than
    a cell, or if different parameters are found to give the same distribution.

    Parameters
    ----------
    model : pymc.Model or None
        A model from `jeffreys`, without `blocks`. None means the model in context.
    n : float or array_like
        A sample size, or a list of them.
    kappa : float
        The largest N D that counts as indistinguishable, as for `indistinguishable_volume`.

    Returns
    -------
    float or numpy.ndarray
        The count at each sample size, with the shape of `n`. It is not rounded.

    Raises
    ------
    ImproperPriorError
        If the family's volume is infinite.

    References
    ----------
    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the space of
    probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    >>> round(count_distinguishable(jeffreys(coin), n=100, kappa=0.5), 2)  # 5 pi
    15.71
    """
    model, sizes, kappa = as_model(model), as_sizes("n", n), as_positive("kappa", kappa)
    record = _record(model)
    if record is None:
        raise RazorError("The count needs the family's volume, and this model has none. Pass jeffreys(model).")
    if record.divergent:
        raise ImproperPriorError(f"{describe_divergence(record)} Without bounds there are infinitely many cells.")
    if not record.is_joint:
        raise UnsupportedModelError(
            "With `blocks` the prior is not the one that counts distributions. Call jeffreys without them."
        )
    if record.varies_with:
        raise UnsupportedModelError(
            f"The volume depends on {quoted(record.varies_with)}, so the count is not one number. Swap that too."
        )
    if not record.error <= LARGEST_ERROR:
        warnings.warn(str(failed("normaliser", record.error, LARGEST_ERROR)), ReliabilityWarning, stacklevel=2)
    count = _exp(np.asarray(record.log_volume - _log_ball(record.dim, sizes, kappa)), "The count")
    with quietly():
        doubts = _doubts(Members(ModelGraph(model), record, metric_of(model)), float(sizes.min()), kappa)
    for doubt in doubts:
        warnings.warn(doubt, ReliabilityWarning, stacklevel=2)
    return count

"""`volume`: the size of the family that a swapped model describes."""

import numpy as np
import pymc as pm

from pymc_razor.arguments import as_model
from pymc_razor.diagnostics import failed
from pymc_razor.errors import RazorError, ReliabilityWarning, UnsupportedModelError, quoted, warn
from pymc_razor.model.swapping.jeffreys_rv import record_of
from pymc_razor.model.swapping.staleness import refuse_fixed
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.results import Volume


def volume(model: pm.Model | None = None) -> Volume:
    """Return the volume that normalises a model's Jeffreys prior, as computed when it was swapped.

    Parameters
    ----------
    model : pymc.Model, optional
        A model from `jeffreys`. By default, the model in context.

    Returns
    -------
    Volume
        Its `log_volume` is ``inf`` if the integral diverges.

    Raises
    ------
    UnsupportedModelError
        If the volume depends on a variable that kept its prior.

    References
    ----------
    Balasubramanian, V. (1997). Statistical inference, Occam's razor, and statistical mechanics on the
    space of probability distributions. *Neural Computation* 9, 349-368.

    Examples
    --------
    >>> with pm.Model() as coin:
    ...     _ = pm.Bernoulli("y", pm.Uniform("p"), observed=[1, 0, 1])
    >>> round(float(np.exp(volume(jeffreys(coin)).log_volume)), 4)  # pi
    3.1416
    """
    model = as_model(model)
    record = record_of(model)
    if record is None:
        raise RazorError("This model has no Jeffreys prior. Call volume(jeffreys(model)).")
    refuse_fixed(model, record)
    if record.varies_with:
        raise UnsupportedModelError(
            f"The volume depends on {quoted(record.varies_with)}, so it is not one number. Swap that too, "
            "to get one. The evidence does not need it."
        )
    if not record.error <= LARGEST_ERROR:
        warn(str(failed("normaliser", record.error, LARGEST_ERROR)), ReliabilityWarning)
    complexity = record.log_volume + record.dim / 2 * np.log(record.n_obs / (2 * np.pi))
    return Volume(record.log_volume, record.error, float(complexity))

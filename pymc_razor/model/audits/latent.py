"""The audit of a rule that integrates latent values out: its reading of the density against PyMC's own."""

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.model.audits.density import density_gap
from pymc_razor.model.latent.part import Reduction

# A gap of this many nats is put down to the rounding of a factorisation, as is one of this share of the log density.
LATENT_TOLERANCE = 1e-3
ROUNDING = 1e-10


def latent_gap(reduction: Reduction, parameters: dict[str, Array], count: int, *, skip_failures: bool = False) -> float:
    """How far the density that a reduction assumes is from PyMC's own, at random latent values, or 0 if it is not.

    A density that is not quadratic, or whose groups are not independent, shows here as a gap.

    Parameters
    ----------
    parameters
        The other variables' natural values at `count` points.
    skip_failures
        Whether to pass over points at which the reduction has no finite value, as long as it has one somewhere.
    """
    part = reduction.part
    with np.errstate(all="ignore"):
        z, assumed = reduction.assumed_density(part.given_at(parameters, count), count, np.random.default_rng(0))
    if not (is_finite := np.isfinite(assumed)).any() or not (skip_failures or is_finite.all()):
        return np.inf
    coordinates, graph = part.as_written
    x = np.hstack([z, *(parameters[name].reshape(count, -1) for name in part.others)])
    gap = density_gap(coordinates, graph, x[is_finite], assumed[is_finite])
    return gap if gap > LATENT_TOLERANCE + ROUNDING * np.abs(assumed[is_finite]).max() else 0.0

"""The prior's normalising constant to the razor's own accuracy, where it could only be sampled."""

import weakref
from collections.abc import Iterator

import numpy as np

from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.curves.cubature import MOST_DIMENSIONS
from pymc_razor.numerics.curves.estimates import Estimate
from pymc_razor.numerics.curves.family import SampleSizeFamily
from pymc_razor.numerics.curves.landscape import Landscape
from pymc_razor.numerics.curves.sweep import by_cubature
from pymc_razor.numerics.curves.trapezoid import trapezoid
from pymc_razor.priors.maxent.marginal import MatchedRV

TOLERANCE = 2e-4
# In standard errors. A grid that is further from the sampled constant has missed some mass.
AGREEMENT = 4.0

_known: weakref.WeakKeyDictionary[Posterior, tuple[float, float, bool]] = weakref.WeakKeyDictionary()


def _by_grid(posterior: Posterior) -> tuple[float, float, bool] | None:
    compiled, sizes, rng = posterior.own, np.ones(1), np.random.default_rng(0)
    nothing = Target(compiled.coordinates.dim, lambda x: np.zeros(len(x)), lambda x: (np.zeros(len(x)), 0 * x))
    family = SampleSizeFamily(compiled.prior.target(), [nothing], np.array([np.inf]))
    landscape = Landscape(
        family, compiled.search_density, compiled.coordinates.initial[None], compiled.clues.draws, sizes, rng
    )
    frames = list(landscape.shapes(1.0).values())

    def estimates() -> Iterator[Estimate]:
        yield from trapezoid(family, sizes, frames[:1], TOLERANCE, landscape.afar) or []
        yield from by_cubature(landscape, sizes, TOLERANCE).values()

    for found in estimates():
        agrees = abs(found.log_value - posterior.mass.log_value) < AGREEMENT * posterior.mass.error + TOLERANCE
        if agrees and found.error < max(posterior.mass.error, TOLERANCE):
            return found.log_value, found.error, True
    return None


def prior_constant(posterior: Posterior) -> tuple[float, float, bool]:
    """The log of the prior's integral, its error, and whether that error is a bound."""
    coordinates, record = posterior.own.coordinates, posterior.record
    given = posterior.mass.log_value, posterior.mass.error, posterior.mass.error < TOLERANCE / 4
    # A grid mends a constant, and not an error that varies from place to place.
    is_tabulated = any(isinstance(v.rv.owner.op, MatchedRV) for v in posterior.model_graph.free.values())
    is_one_number = (record is None or not record.varies_with) and not is_tabulated
    is_exact = given[2] and not posterior.prior_potentials
    is_small = 0 < coordinates.dim <= MOST_DIMENSIONS and not coordinates.discrete_axes
    if is_exact or not (is_one_number and is_small) or posterior.own.clues.spikes:
        return given
    if posterior not in _known:
        _known[posterior] = _by_grid(posterior) or given
    return _known[posterior]

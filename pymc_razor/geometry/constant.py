"""The prior's normalising constant to the razor's own accuracy, where `jeffreys` could only sample it."""

import weakref

import numpy as np

from pymc_razor.graph.density import Density
from pymc_razor.numerics.cubature import MOST_DIMENSIONS
from pymc_razor.numerics.target import Target
from pymc_razor.numerics.tempered import Landscape, Tempered
from pymc_razor.numerics.trapezoid import trapezoid

TOLERANCE = 2e-4
# In standard errors. A grid that is further from the sampled constant has missed some mass.
AGREEMENT = 4.0

_known: weakref.WeakKeyDictionary[Density, tuple[float, float, bool]] = weakref.WeakKeyDictionary()


def _by_grid(density: Density) -> tuple[float, float, bool] | None:
    view, sizes = density.own, np.ones(1)
    nothing = Target(view.coordinates.dim, lambda x: np.zeros(len(x)), lambda x: (np.zeros(len(x)), 0 * x))
    family = Tempered(view.prior.target(), [nothing], np.array([np.inf]))
    landscape = Landscape(family, view.wide, view.coordinates.initial[None], sizes, np.random.default_rng(0))
    found = trapezoid(family, sizes, list(landscape.shapes(1.0).values())[:1], TOLERANCE, landscape.afar)
    is_sound = found and abs(found[0].log_value) < AGREEMENT * density.error
    return (found[0].log_value, found[0].error, True) if found and is_sound else None


def prior_mass(density: Density) -> tuple[float, float, bool]:
    """The log of the prior's integral, which is nearly 0, its error, and whether that error is a bound."""
    coordinates, record = density.own.coordinates, density.record
    given = 0.0, density.error, density.error < TOLERANCE / 4
    is_one_number = record is None or not record.varies_with
    if given[2] or not (is_one_number and 0 < coordinates.dim <= MOST_DIMENSIONS) or coordinates.rough:
        return given
    if density not in _known:
        _known[density] = _by_grid(density) or given
    return _known[density]

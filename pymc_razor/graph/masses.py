"""The mass of a prior density, measured numerically."""

import numpy as np

from pymc_razor.compat import Tensor
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.graph.compiled import Compiled
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.forward import Sampler, prior_draws
from pymc_razor.graph.reading import Free, Reading
from pymc_razor.graph.surgery import substitute
from pymc_razor.graph.view import View
from pymc_razor.numerics.bridge import bridge
from pymc_razor.numerics.clues import Clues
from pymc_razor.numerics.modes import climb
from pymc_razor.numerics.normalise import PRECISION, Normaliser, Options, normalise
from pymc_razor.numerics.scans import widths
from pymc_razor.numerics.target import Effort

# Values of a variable's parents at which a numerical constant must come out the same.
PARENT_PROBES = 4
AUDITED_DRAWS = 2048


def mass(
    coordinates: Coordinates, graph: Tensor, precision: float = PRECISION, clues: Clues | None = None
) -> Normaliser:
    """The integral of a log density of the coordinates. It has its own fixed seed, like any constant."""
    target, rng = Compiled(coordinates, graph).target(), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        spread = np.geomspace(1e-3, 1e3, 255)[:, None] * rng.standard_normal((255, coordinates.dim))
        x = coordinates.initial + np.vstack([np.zeros(coordinates.dim), spread])
        x = x if clues is None or clues.draws is None else np.vstack([x[:1], clues.draws, x[1:]])
        x = x[np.isfinite(target.value(x))][:1]
        if not len(x):
            return Normaliser(np.nan, np.inf)
        axes = np.arange(coordinates.dim)
        peak = climb(target, x, widths(target, x[0], axes))[0][0]
        # An improper density may have no peak, and the climb then ends where floating point does.
        centre = peak if np.all(np.abs(peak - x[0]) < 1e6 * widths(target, peak, axes)) else x[0]
        return normalise(
            target, centre, widths(target, centre, axes) / 3, rng, Options(precision, clues=clues or Clues())
        )


def _alone(reading: Reading, variable: Free, term: Tensor, count: int) -> list[View]:
    """A variable's prior at some draws of its parents."""
    parents = reading.parents(variable.name)
    draws = prior_draws(reading, count, np.random.default_rng(0)) if parents else {}
    views = []
    for i in range(count if parents else 1):
        given = {name: draws[name][i] for name in parents}
        fixed = reading.given(given)
        coordinates = Coordinates(fixed, [variable.name], window_centre=np.zeros(variable.initial.size))
        views.append(View(coordinates, substitute([term], {reading.free[n].symbol: v for n, v in given.items()}), []))
    return views


def measured_constant(reading: Reading, variable: Free, term: Tensor) -> tuple[float, float]:
    """What normalises `term`, which is the variable's log density, and its error."""
    views = _alone(reading, variable, term, PARENT_PROBES)
    masses = [mass(view.coordinates, view.prior_graph, clues=view.clues) for view in views]
    values, errors = np.array([(m.log_value, m.error) for m in masses]).T
    if np.any(values == np.inf):
        raise ImproperPriorError(f"The prior on {variable.name!r} has infinite mass. Give it a proper prior.")
    if not np.all(np.isfinite(errors)) or not np.ptp(values) <= 5 * errors.max() + 1e-4:
        parents = reading.parents(variable.name)
        cause = f"changes with {quoted(parents)}" if parents else "could not be computed"
        raise UnsupportedModelError(
            f"The density of {variable.name!r} is not normalised, because of its transform or its own `logp`, "
            f"and the missing constant {cause}. Write it as a normalised distribution, such as pm.Truncated."
        )
    return float(-values.mean()), float(np.linalg.norm(errors) / len(errors))


def has_mass_one(reading: Reading, variable: Free, term: Tensor) -> bool:
    """False if a bridge from the variable's own draws shows that `term` is not their normalised density."""
    (view,), rng = _alone(reading, variable, term, 1), np.random.default_rng(0)
    sampler = Sampler(view.coordinates.reading, [variable.name])
    with np.errstate(all="ignore"):
        x = view.coordinates.unconstrained(sampler(AUDITED_DRAWS, rng), rng)
        target = Effort().metered(view.sketch.target(gradient=False))
        # Dropping the draws that a transform cuts off leaves exact draws of what remains.
        x = x[np.isfinite(x).all(axis=1)]
        x = x[np.isfinite(target.value(x))] if len(x) else x
        if not sampler.is_complete or len(x) < AUDITED_DRAWS / 8:
            return True
        found = bridge(target, x[None], target.value(x)[None], rng)
    return not abs(found.log_value) > 5 * found.error + 0.005

"""The mass of a prior density, measured numerically."""

import numpy as np

from pymc_razor.array_types import Tensor
from pymc_razor.compiler.surgery import substitute
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.coordinates.prior_draws import PriorSampler, prior_draws
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.integration.normalise import BUDGET, PRECISION, Normaliser, Options, normalise
from pymc_razor.numerics.sampling.bridge import bridge
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import Clues
from pymc_razor.numerics.search.scans import widths

# Values of a variable's parents at which a numerical constant must come out the same.
PARENT_PROBES = 4
AUDITED_DRAWS = 2048
MOST_MEASURED = 1000


def mass(
    coordinates: Coordinates,
    graph: Tensor,
    precision: float = PRECISION,
    clues: Clues | None = None,
    budget: float = BUDGET,
) -> Normaliser:
    """The integral of a log density of the coordinates. It has its own fixed seed, like any constant."""
    target, rng = CompiledDensity(coordinates, graph).target(), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        spread = np.geomspace(1e-3, 1e3, 255)[:, None] * rng.standard_normal((255, coordinates.dim))
        x = coordinates.initial + np.vstack([np.zeros(coordinates.dim), spread])
        x = x if clues is None or clues.draws is None else np.vstack([x[:1], clues.draws, x[1:]])
        x = x[np.isfinite(target.value(x))][:1]
        if not len(x):
            return Normaliser(np.nan, np.inf)
        axes = np.arange(coordinates.dim)
        peak = batched_bfgs(target, x, widths(target, x[0], axes))[0][0]
        # An improper density may have no peak, and the climb then ends where floating point does.
        centre = peak if np.all(np.abs(peak - x[0]) < 1e6 * widths(target, peak, axes)) else x[0]
        return normalise(
            target, centre, widths(target, centre, axes) / 3, rng, Options(precision, budget, clues=clues or Clues())
        )


def _alone(model_graph: ModelGraph, variable: Free, term: Tensor, count: int) -> list[CompiledPosterior]:
    """A variable's prior at some draws of its parents."""
    parents = model_graph.parents(variable.name)
    draws = prior_draws(model_graph, count, np.random.default_rng(0)) if parents else {}
    priors = []
    for i in range(count if parents else 1):
        given = {name: draws[name][i] for name in parents}
        fixed = model_graph.given(given)
        coordinates = Coordinates(fixed, [variable.name], window_centre=np.zeros(variable.initial.size))
        priors.append(
            CompiledPosterior(
                coordinates, substitute([term], {model_graph.free[n].symbol: v for n, v in given.items()}), []
            )
        )
    return priors


def measured_constant(model_graph: ModelGraph, variable: Free, term: Tensor) -> tuple[float, float]:
    """What normalises `term`, which is the variable's log density, and its error."""
    if variable.initial.size > MOST_MEASURED:
        raise UnsupportedModelError(
            f"The density of {variable.name!r} has to be normalised numerically, because of its transform or its own "
            f"`logp`, and the limit for that is {MOST_MEASURED} entries. Write it with PyMC's own distributions."
        )
    priors = _alone(model_graph, variable, term, PARENT_PROBES)
    masses = [mass(compiled.coordinates, compiled.prior_graph, clues=compiled.clues) for compiled in priors]
    values, errors = np.array([(m.log_value, m.error) for m in masses]).T
    if np.any(values == np.inf):
        raise ImproperPriorError(f"The prior on {variable.name!r} has infinite mass. Give it a proper prior.")
    if not np.all(np.isfinite(errors)) or not np.ptp(values) <= 5 * errors.max() + 1e-4:
        parents = model_graph.parents(variable.name)
        cause = f"changes with {quoted(parents)}" if parents else "could not be computed"
        raise UnsupportedModelError(
            f"The density of {variable.name!r} is not normalised, because of its transform or its own `logp`, "
            f"and the missing constant {cause}. Write it as a normalised distribution, such as pm.Truncated."
        )
    return float(-values.mean()), float(np.linalg.norm(errors) / len(errors))


def has_mass_one(model_graph: ModelGraph, variable: Free, term: Tensor) -> bool:
    """False if a bridge from the variable's own draws shows that `term` is not their normalised density."""
    (compiled,), rng = _alone(model_graph, variable, term, 1), np.random.default_rng(0)
    sampler = PriorSampler(compiled.coordinates.model_graph, [variable.name])
    with np.errstate(all="ignore"):
        x = compiled.coordinates.unconstrained(sampler(AUDITED_DRAWS, rng), rng)
        target = Budget().metered(compiled.sketch.target(gradient=False))
        # Dropping the draws that a transform cuts off leaves exact draws of what remains.
        x = x[np.isfinite(x).all(axis=1)]
        x = x[np.isfinite(target.value(x))] if len(x) else x
        if not sampler.is_complete or len(x) < AUDITED_DRAWS / 8:
            return True
        found = bridge(target, x[None], target.value(x)[None], rng)
    return not abs(found.log_value) > 5 * found.error + 0.005

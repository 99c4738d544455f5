"""The mass of a prior of which Potentials are a part."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from pymc_razor.array_types import Tensor
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import total
from pymc_razor.errors import ImproperPriorError, quoted
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.prior_draws import PriorSampler
from pymc_razor.model.coordinates.recentring import non_centring
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.masses import mass
from pymc_razor.model.reading.model_graph import ModelGraph

BATCH = 4096
MOST_BATCHES = 1024
# A region that holds less of the prior than this is integrated, because counting draws in it would take too long.
SMALLEST_COUNTED = 0.01
# Up to this dimension integrating is more exact than counting.
MOST_INTEGRATED = 3


def _integrated(compiled: CompiledPosterior, potentials: Sequence[str], precision: float) -> tuple[float, float]:
    result = mass(compiled.coordinates, compiled.prior_graph, precision, compiled.clues)
    if result.divergent or not np.isfinite(result.log_value):
        names = dict.fromkeys(compiled.coordinates.owner(axis) for axis, _ in result.divergent)
        cause = f"has infinite mass in {quoted(names)}" if names else "is zero wherever it was tried"
        raise ImproperPriorError(
            f"With {quoted(potentials)} as part of it the prior {cause}. Give the variables proper priors, and an "
            "`initval` that the Potentials allow."
        )
    return result.log_value, result.error


def prior_mass(
    model_graph: ModelGraph,
    priors: Mapping[str, Tensor],
    potentials: Sequence[str],
    precision: float,
    *,
    countable: bool,
) -> tuple[float, float]:
    """The log of the integral of some variables' `priors` times the Potentials, and its error.

    If the Potentials are constraints and the priors can be drawn from, the mass is `countable`: it is the share of
    draws that the constraints allow. That checks the integral, and replaces it where it is the better way.
    """
    names, cuts = list(priors), [model_graph.terms[name] for name in potentials]
    plain = Coordinates(model_graph, names)
    # With nothing observed, every hierarchy is best fully non-centred.
    coordinates = Coordinates(model_graph, names, non_centring(plain), np.zeros(plain.dim))
    compiled = CompiledPosterior(coordinates, [*priors.values(), *cuts], [])
    if not names:
        return float(compiled.prior.value(np.empty((1, 0)))[0]), 0.0
    if not countable or CompiledPosterior(coordinates, list(priors.values()), []).as_start() is None:
        return _integrated(compiled, potentials, precision)
    sampler, rng = PriorSampler(model_graph, names), np.random.default_rng(0)
    program = Program({model_graph.free[name].symbol: model_graph.free[name].initial for name in names}, [total(cuts)])

    def allowed() -> int:
        draws = sampler(BATCH, rng)
        return int(np.sum(program(*(draws[name] for name in names))[0] == 0))

    count, batches = allowed(), 1
    if coordinates.dim <= MOST_INTEGRATED or count < SMALLEST_COUNTED * BATCH:
        value, error = _integrated(compiled, potentials, precision)
        low, high = stats.binomtest(count, BATCH).proportion_ci(1 - 1e-5)
        if low <= np.exp(value + 4 * error) and np.exp(value - 4 * error) <= high and (error < np.inf or not count):
            return value, error
    # Half a draw is added on each side, so that the error is never zero.
    while (error := np.sqrt(1 / (count + 0.5) - 1 / (batches * BATCH + 1))) > precision and batches < MOST_BATCHES:
        count, batches = count + allowed(), batches + 1
    return float(np.log((count + 0.5) / (batches * BATCH + 1))), float(error)

"""The checks of an estimate that need the model, and not only the values of its density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.errors import ImproperPriorError, quoted
from pymc_razor.estimators.undefined import judge_range, judge_undefined
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.numerics.search.tails import divergent_ends
from pymc_razor.priors.maxent.marginal import MatchedRV

# The share of the posterior that may lie beyond the table of a matched prior.
EXTRAPOLATED_SHARE = 0.01
CHECKED_DRAWS = 4096


@dataclass(frozen=True)
class Sample:
    """What an estimate has seen of a posterior."""

    compiled: CompiledPosterior
    draws: Array
    """Draws in the coordinates of `compiled`, with shape (chain, draw, dim)."""
    undefined: Sequence[Array]
    """Some of the points at which the density was NaN."""


def _some(draws: Array) -> Array:
    return draws.reshape(-1, draws.shape[-1])[:: max(1, draws[..., 0].size // CHECKED_DRAWS)]


def check_extrapolation(sample: Sample) -> list[Diagnostic]:
    """Flag draws that lie beyond the table of a prior that was tabulated by sampling, where it is only a guess."""
    coordinates, flags = sample.compiled.coordinates, []
    for variable in coordinates.variables:
        if isinstance(op := variable.rv.owner.op, MatchedRV):
            share = op.extrapolated_share(coordinates.natural(_some(sample.draws))[variable.name])
            if share > EXTRAPOLATED_SHARE:
                flags.append(failed("extrapolation", share, EXTRAPOLATED_SHARE, f"In {variable.name!r}:"))
    return flags


CHECKS: list[Callable[[Sample], list[Diagnostic]]] = [
    lambda sample: judge_undefined(sample.compiled, sample.undefined, sample.draws),
    lambda sample: judge_range(sample.compiled, sample.draws),
    check_extrapolation,
]
"""Each returns the diagnostics of what is wrong, if anything is."""


def check_sample(sample: Sample) -> tuple[Diagnostic, ...]:
    """The diagnostics of all the checks that fail."""
    return tuple(flag for check in CHECKS for flag in check(sample))


def refuse_improper_posterior(posterior: Posterior, draws: Array) -> None:
    """Refuse a shared improper prior that the data are too few to turn into a finite integral."""
    if posterior.shared:
        compiled, x = posterior.sampling, _some(draws)
        target = compiled.joint.target(gradient=False)
        ends = divergent_ends(target, np.median(x, axis=0)[None], np.minimum(x.std(axis=0), 1))
        names = dict.fromkeys(compiled.coordinates.owner(axis) for axis, _ in ends)
        if free := [name for name in names if name not in posterior.point]:
            raise ImproperPriorError(
                f"The data are too few to make the posterior of {quoted(free)} proper. Give it `bounds`."
            )

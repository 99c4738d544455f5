"""The checks of an estimate that need the model, and not only the values of its density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.errors import ImproperPriorError, quoted
from pymc_razor.estimators.undefined import judge_range, judge_undefined
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.pinning import slice_through
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.propriety import endless_axes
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


def improper_in_posterior(posterior: Posterior) -> list[str]:
    """Those of the variables with an improper prior along which the posterior's mass is infinite too."""
    compiled = posterior.sampling
    axes, point = slice_through(compiled.coordinates, posterior.point)
    if not (axes := np.setdiff1d(axes, compiled.coordinates.discrete_axes).astype(int)).size:
        return []
    target, scale = Budget().metered(compiled.target.restricted(axes, point)), compiled.search_density.scale[axes]
    (start,), (height,), _ = batched_bfgs(target, point[None, axes], scale, gain=1e-3)
    owners = [compiled.coordinates.owner(axis) for axis in axes]
    suspects = [i for i, name in enumerate(owners) if name in posterior.improper and np.isfinite(height)]
    return list(dict.fromkeys(owners[i] for i in endless_axes(target, start, suspects)))


def refuse_improper_posterior(posterior: Posterior) -> None:
    """Refuse a shared improper prior that the data are too few to turn into a finite integral."""
    if posterior.shared and (names := improper_in_posterior(posterior)):
        raise ImproperPriorError(
            f"The data are too few to make the posterior of {quoted(names)} proper. Give it `bounds`."
        )

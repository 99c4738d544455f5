"""What a caller can ask of an integral, and what each choice of `method` does."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.estimators.series import series
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.numerics.core.budget import BudgetSpent
from pymc_razor.numerics.core.target import Integral
from pymc_razor.numerics.integration.integrator import Integrator, Routes
from pymc_razor.numerics.integration.routes import BY_BRIDGE, BY_SMC, FROM_GIVEN_DRAWS, automatic

BUDGET = 50_000_000
DRAWS_RETURNED = 4096
# Ten in the 4000 draws that pm.sample makes by default.
DIVERGENT_SHARE = 0.0025
# Up to this share, chains of our own may stand in for divergent ones, if both give the same answer.
REDEEMABLE_SHARE = 0.05


@dataclass(frozen=True)
class Options:
    """How an integral is to be estimated. The fields that `evidence` also takes mean the same as there."""

    precision: float
    rng: np.random.Generator
    method: str = "auto"
    budget: float = BUDGET
    starts: Mapping[str, Array] = field(default_factory=dict)
    """Each variable's natural values at the points where a peak is suspected, with a leading axis for the points."""
    draws: Mapping[str, Array] = field(default_factory=dict)
    """Someone else's chains to bridge from, as natural values with leading axes (chain, draw)."""
    divergent_share: float = 0.0
    """The share of those draws at which their sampler diverged."""
    most_draws: int = DRAWS_RETURNED
    """The draws of the result are thinned to about this many."""
    label: str = "evidence"
    """What the progress bar calls the work, and what its file in the checkpoint's folder is named after."""
    progressbar: bool = False
    cores: int = 1
    executor: Executor | None = None
    search: float = 1.0
    time_limit: float = np.inf
    checkpoint: Path | None = None
    seed: str = "None"
    """The user's `random_seed`, in words."""


def _from_given_draws(integrator: Integrator, options: Options) -> Integral:
    result, share = integrator.estimate(FROM_GIVEN_DRAWS, options.precision), options.divergent_share
    if share <= DIVERGENT_SHARE:
        return result
    if share <= REDEEMABLE_SHARE and not result.diagnostics:
        with suppress(BudgetSpent):
            own = integrator.estimate(BY_BRIDGE, options.precision)
            if not own.diagnostics and abs(own.log_value - result.log_value) < 4 * np.hypot(own.error, result.error):
                return own
    return result.flagged(failed("divergences", share, DIVERGENT_SHARE))


def _sampled(routes: Routes) -> Callable[[Posterior, Integrator, Options], Integral]:
    def estimate(posterior: Posterior, integrator: Integrator, options: Options) -> Integral:
        return (
            _from_given_draws(integrator, options) if options.draws else integrator.estimate(routes, options.precision)
        )

    return estimate


METHODS: dict[str, Callable[[Posterior, Integrator, Options], Integral]] = {
    "auto": _sampled(automatic),
    "smc": _sampled(BY_SMC),
    "bridge": _sampled(BY_BRIDGE),
    "series": lambda posterior, integrator, options: series(posterior, integrator, options.precision),
}

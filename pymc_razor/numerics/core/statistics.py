"""Diagnostics of Markov chains and of importance weights, which ArviZ computes."""

import functools
import importlib
import importlib.metadata
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import log_mean_exp

# Beyond this Pareto k the mean of importance weights converges too slowly to be trusted (Vehtari et al. 2024).
PARETO_K = 0.7
# With no weight above this many times the mean, the shape of their tail does not matter.
HARMLESS_WEIGHT = 30.0


@functools.cache
def _is_arviz_0() -> bool:
    return importlib.metadata.version("arviz").startswith("0.")


def _arviz() -> Any:
    """ArviZ's statistics of arrays. ArviZ 1 has them apart from its plots, which take seconds to import."""
    return (
        importlib.import_module("arviz") if _is_arviz_0() else importlib.import_module("arviz_stats.base").array_stats
    )


def effective_size(chains: Array) -> float:
    """The effective sample size of the mean of an array of shape (chain, draw)."""
    return float(_arviz().ess(chains, method="mean"))


def r_hat(chains: Array) -> float:
    """The rank-normalised split R-hat of an array of shape (chain, draw)."""
    with np.errstate(all="ignore"):
        return float(_arviz().rhat(chains))


def pareto_k(log_weights: Array) -> float:
    """The Pareto shape of the upper tail of importance weights."""
    with np.errstate(all="ignore"):
        # ArviZ 1 takes log likelihoods, whose negatives are the weights.
        return float(_arviz().psislw(log_weights if _is_arviz_0() else -log_weights)[1])


def tail_shape(log_weights: Array, harmless: float = HARMLESS_WEIGHT) -> float:
    """The Pareto k of the weights that are not zero, or 0 if none is large enough for their tail to matter."""
    log_weights = log_weights[log_weights > -np.inf]
    if not log_weights.size or log_weights.max() - log_mean_exp(log_weights) <= np.log(harmless):
        return 0.0
    return float(np.nan_to_num(pareto_k(log_weights), nan=np.inf, posinf=np.inf))

"""`match_marginal`: the maximum-entropy prior under which a statistic has a given distribution."""

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pymc_razor.arguments import as_model
from pymc_razor.array_types import Array, Tensor
from pymc_razor.errors import RazorError, ReliabilityWarning, UnsupportedModelError
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.exponential_family.counts import Masses
from pymc_razor.numerics.exponential_family.table import Table
from pymc_razor.priors.maxent.additive import NotAdditive
from pymc_razor.priors.maxent.by_sampling import by_sampling, refuse_unsampled
from pymc_razor.priors.maxent.by_sums import by_sums
from pymc_razor.priors.maxent.family import refusing_undefined
from pymc_razor.priors.maxent.functions import Law, read_function, read_law
from pymc_razor.priors.maxent.marginal import Matched, MatchedRV, Solution
from pymc_razor.priors.maxent.measures import is_enumerable, support_of, table_of
from pymc_razor.priors.maxent.targets import MarginalTarget
from pymc_razor.priors.maxent.variables import make_variable

_log = logging.getLogger("pymc_razor")

# Draws that stand for the target. A joint one has no quadrature, so they must resolve a share of 1e-6.
TARGET_DRAWS = {1: 2**18, 2: 2**21}
LARGEST_ERROR = 0.05


def _member(table: Table, masses: Masses, t: Array, rng: np.random.Generator) -> Array:
    classes = masses.index(t)
    outcomes = table.member(np.maximum(classes, 0), rng.random(len(t))).reshape(len(t), -1)
    return np.where(classes[:, None] >= 0, outcomes, np.nan)


def _by_enumeration(law: Law, support: Support, statistics: Sequence[Tensor], target: MarginalTarget) -> Solution:
    table = table_of(law, law.columns(statistics), support)
    masses = Masses(table.features, table.log_masses)
    cut = target.refuse_beside(masses.values)
    return Solution("enumeration", support, masses, functools.partial(_member, table, masses), 0.0, cut)


def _solve(law: Law, statistics: Sequence[Tensor], target: MarginalTarget) -> Solution:
    """By the most exact method that applies. It is a constant of the model, so it has its own fixed seed."""
    rng = np.random.default_rng(0)
    draws = target.draw(TARGET_DRAWS[len(statistics)], rng)
    try:
        return by_sums(law, statistics, target, draws, rng)
    except NotAdditive:
        refuse_unsampled(law)
    support = support_of(law)
    if law.is_discrete and is_enumerable(law, support):
        return _by_enumeration(law, support, statistics, target)
    return by_sampling(law, support, statistics, target, draws, rng)


def match_marginal(
    name: str, base: Tensor, statistic: Callable[[Tensor], Any], target: Any, *, dims: Any = None
) -> Tensor:
    """Add the prior of most entropy, relative to a base, under which a statistic has a given distribution.

    It is base(x) q(T) / base_T(T), where q is the target and base_T is the density of the statistic T under
    the base (Brewer 2026, Eq. 13 and 14). For sums and means base_T comes from a corrected saddlepoint. For
    other statistics it is sampled, which takes seconds to a minute. Its error is logged, and counts in the
    error of the model's evidence. A `ReliabilityWarning` is issued if it exceeds 0.05.

    Parameters
    ----------
    name : str
        The name of the new variable in the model in context.
    base : TensorVariable
        An unnamed PyMC distribution with the variable's whole shape. It may be flat if the statistic is a sum.
    statistic : callable
        A function of the variable's tensor that returns one statistic or a list of two.
    target : TensorVariable or list of TensorVariable
        An unnamed PyMC distribution. For two statistics, a list of two independent ones or a joint one. It is
        discrete if the statistic takes whole values.
    dims : str or tuple of str, optional
        As for any PyMC distribution.

    Returns
    -------
    TensorVariable
        The variable `name`.

    Raises
    ------
    RazorError
        If the target has more than 1e-6 of its mass where the statistic cannot go. Less is cut off.

    References
    ----------
    Brewer, B. J. (2026). Bayesian hierarchical models and the maximum entropy principle. arXiv:2603.10252.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     x = match_marginal("x", pm.Uniform.dist(0, 100, shape=100), lambda x: x.mean(), pm.Gamma.dist(10, 1))
    >>> round(float(implied_prior(model, "x", lambda x: x.mean(), draws=500, random_seed=1).mean()))
    10
    """
    model, law = as_model(None), read_law("base", base)
    if not isinstance(name, str):
        raise TypeError(f"`name` must be a string, not {type(name).__name__}.")
    statistics = read_function("statistic", statistic, law)
    if len(statistics) not in TARGET_DRAWS:
        raise UnsupportedModelError(f"`statistic` returns {len(statistics)} values, and the limit is 2. Return fewer.")
    with refusing_undefined("statistic"):
        wanted = MarginalTarget(target, len(statistics))
        if law.is_discrete and not wanted.is_discrete:
            raise RazorError(
                "`base` is discrete, so a continuous `target` has its mass where the statistic cannot go. Use a "
                "statistic that takes whole values, such as the sum in place of the mean, with a discrete target."
            )
        solution = _solve(law, statistics, wanted)
    _log.info("Matched the marginal of %r by %s, with an error of %.2g nats.", name, solution.method, solution.error)
    if not solution.error <= LARGEST_ERROR:
        warnings.warn(
            f"The log density of {name!r}, found by {solution.method}, has an error of about {solution.error:.2g}. "
            "Use a target that is closer to what the base implies, or a statistic that is a sum of many entries.",
            ReliabilityWarning,
            stacklevel=2,
        )
    op = MatchedRV(Matched(law.columns(statistics), wanted, solution, law.is_discrete))
    return model.register_rv(make_variable(op, []), name, dims=dims)

"""The distribution of any statistic under a proper base, by flat-histogram sampling."""

from collections.abc import Sequence

import numpy as np
from scipy import spatial

from pymc_razor.array_types import Array, Tensor
from pymc_razor.errors import RazorError, UnsupportedModelError
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.exponential_family.axes import Axis, Tabulated, places
from pymc_razor.numerics.exponential_family.cells import StatisticGrid
from pymc_razor.numerics.exponential_family.flat import POOL, flat_histogram
from pymc_razor.numerics.exponential_family.statistic_mcmc import Chains, Walk
from pymc_razor.priors.maxent.functions import Function, Law
from pymc_razor.priors.maxent.marginal import Solution
from pymc_razor.priors.maxent.measures import coordinates_of, entries_of, unconstrain
from pymc_razor.priors.maxent.sampling import sample_graphs
from pymc_razor.priors.maxent.targets import MarginalTarget, refuse_lost

MOST_ENTRIES = 200
MOST_CELLS = 2500
# Independent draws from the base, in batches.
BATCH, MOST_BATCHES, MOST_NUMBERS = 2**13, 32, 2**23
# An end this many spreads away is as good as none.
FAR = 1e3
# Steps under the prior itself: between the states that are kept, and from one of them to a draw.
THINNING, REFRESHING = 25, 16


class _Draws:
    """Draws outcomes with about given statistics.

    Each is the stored state whose statistic is nearest, moved on under the prior so that no two draws are the same.
    """

    def __init__(
        self, walk: Walk, outcomes: Function, log_density: Tabulated, target: MarginalTarget, states: Array
    ) -> None:
        self._walk, self._outcomes, self._log_density, self._target = walk, outcomes, log_density, target
        self._keep(states)

    def _keep(self, states: Array) -> None:
        y = places(self._log_density.axes, self._walk.columns(states)[:, 1:])
        self._states, self._scale = states, y.std(axis=0) + 1e-300
        self._tree = spatial.KDTree(y / self._scale)

    def _log_tilt(self, t: Array) -> Array:
        return self._target.log_densities(t) - self._log_density(t)

    def _chains(self, t: Array, rng: np.random.Generator) -> Chains:
        y = np.nan_to_num(places(self._log_density.axes, t), posinf=1e3, neginf=-1e3) / self._scale
        if not self._target.is_discrete:
            return Chains(self._walk, self._states[self._tree.query(y)[1]], self._log_tilt)
        # Many states share each value of a count, and the chains must keep it.
        distinct, which = np.unique(self._tree.data[self._tree.query(y)[1]], axis=0, return_inverse=True)
        chosen = np.empty(len(t), int)
        for i, members in enumerate(self._tree.query_ball_point(distinct, 1e-9)):
            chosen[which.ravel() == i] = rng.choice(members, np.sum(which == i))
        return Chains(self._walk, self._states[chosen], lambda new: -50 * np.abs(new - t).sum(axis=1))

    def focus(self, t: Array, rng: np.random.Generator) -> None:
        """Add states where the target has its mass."""
        chains, kept = self._chains(t, rng), [self._states]
        for step in range(1, THINNING * min(16, POOL // chains.u.size) + 1):
            chains.step(rng)
            kept += [chains.u.copy()] * (step % THINNING == 0)
        self._keep(np.vstack(kept))

    def __call__(self, t: Array, rng: np.random.Generator) -> Array:
        chains = self._chains(t, rng)
        for _ in range(REFRESHING):
            chains.step(rng)
        return self._outcomes(chains.u)


def _base_draws(law: Law, columns: Function, rng: np.random.Generator) -> tuple[Array, Array]:
    """One batch of outcomes, and the statistics of many."""
    statistics = []
    for _ in range(int(np.clip(MOST_NUMBERS // (BATCH * law.size), 1, MOST_BATCHES))):
        (x,) = sample_graphs([law.rv], BATCH, rng)
        statistics.append(columns(x)[:, 1:])
    return x.astype(float), np.vstack(statistics)


def _refuse_other_kind(base: Array, target: MarginalTarget) -> None:
    finite = base[np.isfinite(base).all(axis=1)]
    if len(finite) < len(base) / 100:
        raise RazorError("`statistic` is hardly ever finite under the base. Use a base on which it is defined.")
    if np.any(np.ptp(finite, axis=0) == 0):
        raise RazorError("A statistic is constant on the base, so it can have no other distribution. Remove it.")
    if target.is_discrete:
        if np.abs(finite - np.round(finite)).max() > 1e-6:
            raise RazorError("`target` is discrete, but the statistic is not a whole number. Give a continuous target.")
    elif any(np.mean(np.diff(np.sort(column)) == 0) > 1e-3 for column in finite.T):
        raise RazorError(
            "The statistic has point masses, so a continuous `target` has its mass where the statistic cannot go. "
            "Use a statistic that takes whole values, with a discrete target."
        )


def _axes(ends: Array, base: Array, draws: Array, is_discrete: bool) -> list[Axis]:
    quartiles = np.nanquantile(base, [0.25, 0.5, 0.75], axis=0), np.quantile(draws[:BATCH], [0.25, 0.5, 0.75], axis=0)
    scales = np.ptp(np.vstack(quartiles), axis=0)
    axes = []
    for own, centre, scale in zip(ends.T, quartiles[0][1], scales, strict=True):
        own = np.where(
            np.abs(own - centre) < FAR * scale, np.where(np.abs(own) < 1e-12 * scale, 0, own), [-np.inf, np.inf]
        )
        axes.append(Axis(own[0], own[1], centre, scale, is_discrete))
    return axes


def _walk(law: Law, columns: Function, support: Support, x: Array) -> tuple[Walk, Function, Array]:
    """The moves, the map from their states to raveled outcomes, and the states for the outcomes `x`."""
    if law.is_discrete:
        u, ends = x.reshape(len(x), -1), np.array([support.lower.ravel(), support.upper.ravel()])
        return Walk(columns, np.median(u, axis=0), u.std(axis=0), ends), entries_of(law.x, law.x), u
    in_space, outcome = unconstrain(columns, support)
    u = coordinates_of(law, support, x)
    low, centre, high = np.quantile(u, [0.16, 0.5, 0.84], axis=0)
    return Walk(in_space, centre, (high - low) / 2, None), entries_of(in_space.x, outcome), u


def refuse_unsampled(law: Law) -> None:
    if not law.is_proper:
        raise UnsupportedModelError(
            "On an improper `base` the statistic must be a sum over two entries or more, or a function of one, whose "
            "density is finite. Give the base wide bounds instead."
        )
    if law.size > MOST_ENTRIES:
        raise UnsupportedModelError(
            f"`base` has {law.size} entries, and the limit is {MOST_ENTRIES} for a statistic that has to be sampled. "
            "Use a sum or a mean, on a base whose tails are no heavier than exponential. Give a sum of counts smaller "
            "weights."
        )


def by_sampling(
    law: Law,
    support: Support,
    statistics: Sequence[Tensor],
    target: MarginalTarget,
    draws: Array,
    rng: np.random.Generator,
) -> Solution:
    """`draws` are the target's."""
    columns = law.columns(statistics)
    x, base = _base_draws(law, columns, rng)
    _refuse_other_kind(base, target)
    walk, outcomes, starts = _walk(law, columns, support, x)
    axes = _axes(walk.reach(starts, rng), base, draws, target.is_discrete)
    cut = target.refuse_outside(np.array([(axis.lower, axis.upper) for axis in axes]).T, draws, "was found")
    if target.is_discrete and np.prod(np.ptp(np.vstack([draws, base]), axis=0) + 5) > MOST_CELLS:
        raise UnsupportedModelError(
            f"The base and the target span more than {MOST_CELLS:,} values of a count that has to be sampled. Narrow "
            "the target, or use a sum."
        )
    estimate = flat_histogram(walk, StatisticGrid(axes, base, draws), starts, base, draws, rng)
    refuse_lost(estimate.unreached, "Sampling never reached those values: the base rules them out, or nearly so.")
    given = _Draws(walk, outcomes, estimate.log_density, target, estimate.states)
    given.focus(draws[:2048], rng)
    return Solution("sampling", support, estimate.log_density, given, estimate.error, cut, error_at=estimate.error_at)

"""The information in a group of counts that share a normal random intercept, under a canonical link.

The group's likelihood depends on the intercept tau * e only through the total count. So the integral
over e is done once for each total, on nodes that follow its own peak.
"""

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.bisection import bisect
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.quadrature.expectation import ScoredFamily, ScoreMoments, moments
from pymc_razor.numerics.quadrature.rules import sinh_rule, tensor_grid

# e = peak + width sinh(t) for even steps of t. They resolve the wall that a total of zero makes up to tau = 15.
_OFFSETS, _LOG_STEPS = sinh_rule(np.arange(-4, 4.01, 0.125), 0.125 / np.sqrt(2 * np.pi))
BISECTIONS = 36
# Numbers in the arrays of one call.
CHUNK = 2**18


def _mean_over_intercept(log_likelihood: Array, e: Array, width: Array) -> tuple[Array, Array]:
    """The log of the mean over e ~ N(0, 1), and each node's posterior weight."""
    joint = log_likelihood - e**2 / 2 + _LOG_STEPS + np.log(width)[..., None]
    total = log_sum_exp(joint, axis=-1)
    return total, np.exp(joint - total[..., None])


def _poisson(a: Array, y: Array) -> tuple[Array, Array]:
    """The Poisson-lognormal log probability of y, and its scores for the log rate and tau."""
    eta, tau = a[:, :1], np.maximum(a[:, 1:], 1e-100)
    omega = special.wrightomega(2 * np.log(tau) + eta + tau**2 * y).real
    peak = np.where(omega > 1, (np.log(omega / tau**2) - eta) / tau, tau * y - omega / tau)
    width = (1 + omega) ** -0.5
    e = peak[..., None] + width[..., None] * _OFFSETS
    # Written about ln y, so that large counts lose no digits.
    count = np.maximum(y, 1)
    excess = (eta - np.log(count))[..., None] + tau[..., None] * e
    surplus = count[..., None] * np.expm1(np.minimum(excess, 300)) + (count - y)[..., None]
    stirling = np.where(
        y > 1e3,
        -np.log(2 * np.pi * count) / 2 - 1 / (12 * count),
        y * np.log(count) - y - special.gammaln(y + 1),
    )
    log_mass, weights = _mean_over_intercept(y[..., None] * excess - surplus, e, width)
    # Each form of the scores is exact. The first cancels where the data fix e, and the second where they do not.
    from_data = [-(weights * surplus).sum(axis=-1), -(weights * surplus * e).sum(axis=-1)]
    from_prior = [(weights * e).sum(axis=-1) / tau, (weights * (e**2 - 1)).sum(axis=-1) / tau]
    return log_mass + stirling, np.where(omega > 1, from_prior, from_data)


def poisson_moments(a: Array) -> ScoreMoments:
    """For rows of (log rate of the total, tau)."""

    def layout(a: Array) -> tuple[Array, Array, Array, Array]:
        return np.zeros(len(a)), np.full(len(a), np.inf), np.empty((len(a), 0)), np.exp(a[:, :1])

    return moments(
        ScoredFamily(layout, [lambda a, y: _poisson(a, y[:, None])[0][:, 0]], _poisson, _poisson, True), a, 2
    )


def _binomial(logits: Array, tau: Array, trials: Array) -> ScoreMoments:
    outcomes = tensor_grid([np.arange(n + 1) for n in trials])
    totals, scale = np.arange(trials.sum() + 1), tau[:, None]

    def chances(e: Array) -> Array:
        return special.expit(logits[:, None] + (scale * e)[..., None])

    low, high = scale * (totals - trials.sum()), scale * totals
    peak = bisect(lambda e: scale * (totals - chances(e) @ trials) > e, low, high, BISECTIONS)[0]
    p = chances(peak)
    width = (1 + scale**2 * ((p * (1 - p)) @ trials)) ** -0.5
    e = peak[..., None] + width[..., None] * _OFFSETS
    shift = scale[..., None] * e
    eta = logits[:, None, None] + shift[..., None]
    softplus = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
    log_z, weights = _mean_over_intercept(totals[:, None] * shift - softplus @ trials, e, width)
    expected = np.exp(eta - softplus) * trials
    on_tau = (weights * e * (totals[:, None] - expected.sum(axis=-1))).sum(axis=-1)
    means, sums = (weights[..., None, :] @ expected)[..., 0, :], outcomes.sum(axis=1)
    ways = special.gammaln(trials + 1) - special.gammaln(outcomes + 1) - special.gammaln(trials - outcomes + 1)
    mass = np.exp(ways.sum(axis=1) + logits @ outcomes.T + log_z[:, sums])
    scores = np.concatenate([outcomes - means[:, sums], on_tau[:, sums, None]], axis=-1)
    weighted = scores * mass[..., None]
    return ScoreMoments(mass.sum(axis=1), weighted.sum(axis=1), weighted.mT @ scores)


def binomial_moments(a: Array) -> ScoreMoments:
    """For rows of m logits, tau, and m numbers of trials. Every outcome of the group is summed over."""
    size = a.shape[1] // 2
    result = ScoreMoments(np.empty(len(a)), np.empty((len(a), size + 1)), np.empty((len(a), size + 1, size + 1)))
    designs, labels = np.unique(a[:, size + 1 :].astype(int), axis=0, return_inverse=True)
    for label, trials in enumerate(designs):
        rows = np.flatnonzero(labels.ravel() == label)
        cost = size * (len(_OFFSETS) * (trials.sum() + 1) + np.prod(trials + 1))
        for some in np.array_split(rows, min(len(rows), 1 + len(rows) * cost // CHUNK)):
            part = _binomial(a[some, :size], a[some, size], trials)
            result.mass[some], result.score[some], result.information[some] = vars(part).values()
    return result

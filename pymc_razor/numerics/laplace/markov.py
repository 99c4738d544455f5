"""Sums over all the states of a discrete chain, and draws of them.

A chain is given by log factors of shape (point, link, state before, state after), one for each pair of neighbours.
"""

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import log_sum_exp


def choose(log_weights: Array, axis: int, rng: np.random.Generator) -> Array:
    """Indices along an axis, drawn in proportion to the weights."""
    totals = np.exp(log_weights - log_weights.max(axis=axis, keepdims=True)).cumsum(axis=axis)
    whole = totals.take([-1], axis=axis)
    return (totals < whole * (1 - rng.random(whole.shape))).sum(axis=axis)


def log_sum_over_paths(factors: Array) -> Array:
    """The forward recursion, in which neighbouring links are joined in pairs so that few rounds are needed."""
    while (length := factors.shape[1]) > 1:
        first, second = factors[:, : length - 1 : 2], factors[:, 1::2]
        ways = np.array([first[..., [k]] + second[..., [k], :] for k in range(factors.shape[2])])
        factors = np.concatenate([log_sum_exp(ways, axis=0), factors[:, length - length % 2 :]], axis=1)
    return log_sum_exp(factors.reshape(len(factors), -1), axis=1)


def draw_path(factors: Array, rng: np.random.Generator) -> Array:
    """States of shape (point, link + 1), by filtering forwards and sampling backwards."""
    filtered = [np.zeros(factors.shape[::2])]
    for link in factors.swapaxes(0, 1):
        filtered.append(np.logaddexp.reduce(filtered[-1][..., None] + link, axis=1))
    states, points = [choose(filtered.pop(), 1, rng)], np.arange(len(factors))
    for link in factors.swapaxes(0, 1)[::-1]:
        states.append(choose(filtered.pop() + link[points, :, states[-1]], 1, rng))
    return np.column_stack(states[::-1])

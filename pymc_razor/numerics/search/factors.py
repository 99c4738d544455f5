"""Finding the groups of coordinates between which a density factorises."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_razor.array_types import Array

# Mixed differences of a log density below this are rounding.
TOLERANCE = 1e-6
PAIRS = 8


def interacts(value: Callable[[Array], Array], a: Array, b: Array, first: Array, second: Array) -> Array:
    """For each row of the masks, whether moving `first` from a to b changes the effect of moving `second`."""
    masks = np.stack([first & False, first, second, first | second])
    corners = np.where(masks[:, :, None], b, a)
    base, one, other, both = value(corners.reshape(-1, a.shape[1])).reshape(4, len(first), len(a))
    with np.errstate(invalid="ignore"):
        # Where a support is not a box this is infinite. It is NaN where nothing can be learnt.
        return np.any(np.abs((base + both) - (one + other)) > TOLERANCE, axis=1)


def usable_pairs(value: Callable[[Array], Array], probes: Array) -> tuple[Array, Array]:
    """Pairs of probes at which the density is positive."""
    probes = probes[np.isfinite(value(probes))][: PAIRS + 1]
    return probes[:-1], probes[1:]


def groups(value: Callable[[Array], Array], probes: Array, joined: Sequence[Array] = ()) -> list[Array]:
    """The finest grouping that the probes allow, in which each of `joined` stays together."""
    dim = probes.shape[1]
    a, b = usable_pairs(value, probes)
    if len(a) < PAIRS // 2:
        return [np.arange(dim)]
    axes = np.eye(dim, dtype=bool)
    linked = np.zeros((dim, dim), bool)
    for group in joined:
        linked[np.ix_(group, group)] = True
    entangled = np.flatnonzero(interacts(value, a, b, axes, ~axes))
    for i in entangled:
        labels = connected_components(linked, directed=False)[1]
        others = entangled[(entangled > i) & (labels[entangled] != labels[i])]
        if others.size:
            linked[i, others] = interacts(value, a, b, axes[[i] * len(others)], axes[others])
    count, labels = connected_components(linked, directed=False)
    return [np.flatnonzero(labels == label) for label in range(count)]

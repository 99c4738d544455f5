"""Maps of the coordinates that may take one peak to another: swaps of exchangeable components, and whole turns.

They are only guesses, from the variables' names and shapes. A search tries each on the density itself.
"""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.model.coordinates.coordinates import Coordinates

Values: TypeAlias = dict[str, Array]
MOST_COMPONENTS = 8
MOST_GUESSES = 64


def _swap_entries(length: int, first: int, axis: int, values: Values) -> Values:
    """Swap two neighbours in every variable whose first or last axis has this length."""
    order = np.r_[:first, first + 1, first, first + 2 : length]
    return {name: a.take(order, axis) if a.ndim > 1 and a.shape[axis] == length else a for name, a in values.items()}


def _swap_names(pairs: list[tuple[str, str]], values: Values) -> Values:
    return values | {a: values[b] for pair in pairs for a, b in (pair, pair[::-1])}


def _swaps(coordinates: Coordinates) -> Iterator[Callable[[Values], Values]]:
    shapes = {variable.name: variable.initial.shape for variable in coordinates.variables}
    for axis, length in sorted(
        {(1, s[0]) for s in shapes.values() if s} | {(-1, s[-1]) for s in shapes.values() if s[1:]}
    ):
        for first in range(length - 1 if length <= MOST_COMPONENTS else 0):
            yield functools.partial(_swap_entries, length, first, axis)
    # Names such as "period_1" and "period_2" differ in one label, and all that differ in the same way swap together.
    labelled = defaultdict(list)
    for name, shape in shapes.items():
        words = re.findall(r"[^\W\d_]+|\d+", name)
        for i, word in enumerate(words):
            labelled[(*words[:i], None, *words[i + 1 :], shape)].append((word, name))
    pairs = defaultdict(list)
    for alike in (sorted(alike) for alike in labelled.values() if len(alike) <= MOST_COMPONENTS):
        for (label, name), (other_label, other) in itertools.pairwise(alike):
            pairs[label, other_label].append((name, other))
    yield from (functools.partial(_swap_names, some) for some in pairs.values())


def symmetries(coordinates: Coordinates) -> list[Callable[[Array], Array]]:
    """Functions of points, as rows, that may leave a model's density unchanged."""

    def swap_points(swap: Callable[[Values], Values], x: Array) -> Array:
        return coordinates.unconstrained(swap(coordinates.natural(x)), np.random.default_rng(0))

    turns = [2 * np.pi * (np.arange(coordinates.dim) == a) for n in coordinates.periodic for a in coordinates.axes[n]]
    return [
        *(functools.partial(np.add, sign * turn) for turn in turns[:MOST_GUESSES] for sign in (-1, 1)),
        *(functools.partial(swap_points, swap) for swap in itertools.islice(_swaps(coordinates), MOST_GUESSES)),
    ]

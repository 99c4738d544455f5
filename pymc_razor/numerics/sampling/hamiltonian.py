"""Hamiltonian moves on a standard normal times a power of another factor, in which the normal is followed exactly."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from pymc_razor.array_types import Array

Excess: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""The log of the other factor at points as rows, and its gradient."""


class Walkers(NamedTuple):
    """Points as rows, with the `Excess` at each."""

    e: Array
    level: Array
    force: Array


def hamiltonian_move(
    excess: Excess, old: Walkers, power: Array | float, angle: Array, leaps: int, rng: np.random.Generator
) -> tuple[Walkers, Array]:
    """The walkers after one move of `leaps` steps, and the chance that each had of being accepted.

    Each has its own `angle` for a step. A quarter turn in all gives a fresh draw if the other factor is flat.
    """
    (e, level, force), momentum = old, rng.standard_normal(old.e.shape)
    energy = (np.vecdot(e, e) + np.vecdot(momentum, momentum)) / 2 - power * level
    cos, sin, kick = np.cos(angle)[:, None], np.sin(angle)[:, None], (angle * power)[:, None]
    for leap in range(leaps):
        momentum += (kick if leap else kick / 2) * force
        e, momentum = cos * e + sin * momentum, cos * momentum - sin * e
        level, force = excess(e)
    momentum += kick / 2 * force
    rise = (np.vecdot(e, e) + np.vecdot(momentum, momentum)) / 2 - power * level - energy
    chance = np.nan_to_num(np.exp(-np.maximum(rise, 0)))
    moves = rng.random(len(e)) < chance
    kept = np.where(moves[:, None], e, old.e), np.where(moves, level, old.level)
    return Walkers(*kept, np.where(moves[:, None], force, old.force)), chance

"""Weighted draws of a field, by a Hamiltonian flow in which its Gaussian fit turns into its true density.

The mean weight is the true integral over Laplace's, however the flow is made (Jarzynski 1997). In whitened coordinates
the Gaussian's own flow is a rotation. Over one whole turn the odd part of the true density's excess, which is nearly
all of it, cancels from the weight. That is lost if a move may be rejected or the momentum is drawn again in a turn.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.field import Field, GaussianFit, Given

# Variances of the log weights. Above the first a stretch is tried, and above the second shorter leaps, which cost more.
# Above the third the flow is made longer.
STRETCHED, REFINED, MOST_VARIANCE = 0.1, 0.5, 0.8
MOST_STEPS = 2500
# A change of the flow has to divide the variance by this much.
WORTHWHILE = 1.3
# Above this variance the steps are taken to be too long to follow the flow.
UNSTABLE = 20.0


def _ramp(leaps: int) -> Array:
    """The share of the excess that acts between the leaps of one turn, which rises from 0 to 1.

    It is a straight line less the harmonics that so few steps cannot resolve. The others then cancel exactly.
    """
    harmonics = np.arange(1, (leaps + 1) // 2)
    return 0.5 - np.sin(2 * np.pi / leaps * np.outer(np.arange(1, leaps), harmonics)) @ (1 / harmonics) / np.pi


class _Place(NamedTuple):
    """Whitened values as rows, with the log of the true density over the Gaussian and its gradient."""

    e: Array
    z: Array
    excess: Array
    force: Array


@dataclass(frozen=True)
class _Orbits:
    """A field at some points, in the coordinates that make its fit a standard normal."""

    field: Field
    given: Given
    fit: GaussianFit

    def at(self, e: Array) -> _Place:
        value, gradient = self.field.joint(self.given, z := self.fit.mode + self.fit.factor.colour(e))
        return _Place(e, z, value - self.fit.top + np.vecdot(e, e) / 2, self.fit.factor.whiten(gradient) + e)

    def follow(
        self, place: _Place, angle: float, shares: Array, rng: np.random.Generator, stretch: float = 1.0
    ) -> tuple[_Place, Array, Array]:
        """Rotations from a fresh momentum: their end, the fall in energy, and the Gaussian's energy at the start.

        `shares` says how much of the excess acts before each rotation, and after the last.
        """
        e, momentum, first = place.e, rng.standard_normal(place.e.shape), shares[0] * place.excess
        began, cos, sin = np.vecdot(e, e) + np.vecdot(momentum, momentum), np.cos(angle), np.sin(angle)
        momentum += angle / 2 * shares[0] * place.force
        for share in (*shares[1:-1], shares[-1] / 2):
            e, momentum = stretch * cos * e + stretch * sin * momentum, stretch * cos * momentum - stretch * sin * e
            momentum += angle * share * (place := self.at(e)).force
        ended = np.vecdot(e, e) + np.vecdot(momentum, momentum)
        return place, (began - ended) / 2 + shares[-1] * place.excess - first, began / 2

    def move(self, place: _Place, leaps: int, share: float, rng: np.random.Generator) -> _Place:
        """A Hamiltonian move under a share of the excess. Its quarter turn would draw a Gaussian anew."""
        new, fall, _ = self.follow(place, np.pi / 2 / leaps, np.full(leaps + 1, share), rng)
        is_taken = fall > -rng.standard_exponential(len(fall))
        return _Place(*(np.where(is_taken, a.T, b.T).T for a, b in zip(new, place, strict=True)))


@dataclass(frozen=True)
class Switching:
    """How the flow is followed."""

    leaps: int = 12
    """Steps in one turn."""
    turns: int = 1
    """A move leads from each to the next, so that they average the even part of the excess over several orbits."""
    log_stretch: float = 0.0
    """Of all coordinates over the whole flow. It makes room for a density that is wider than its fit."""

    def __call__(self, field: Field, given: Given, fit: GaussianFit, rng: np.random.Generator) -> tuple[Array, ...]:
        """For each point a draw, its log weight, and the mean energy with which its turns began."""
        orbits, e = _Orbits(field, given, fit), rng.standard_normal(fit.mode.shape)
        place, ramp = _Place(e, e, np.zeros(len(e)), np.zeros(e.shape)), np.r_[0, _ramp(self.leaps), 1]
        stretch, totals = np.exp(self.log_stretch / self.leaps / self.turns), np.zeros((2, len(e)))
        for turn in range(self.turns):
            place = orbits.move(place, self.leaps // 3, turn / self.turns, rng) if turn else place
            place, *found = orbits.follow(place, 2 * np.pi / self.leaps, (turn + ramp) / self.turns, rng, stretch)
            totals += found
        log_weights = totals[0] + 2 * e.shape[1] * self.log_stretch
        return place.z, np.where(np.isfinite(log_weights), log_weights, -np.inf), totals[1] / self.turns

    def moved(self, field: Field, given: Given, fit: GaussianFit, z: Array, rng: np.random.Generator) -> Array:
        """Draws after a Hamiltonian move for each turn of the flow, which leaves their law as it is."""
        orbits = _Orbits(field, given, fit)
        place = orbits.at(fit.factor.uncolour(z - fit.mode))
        for _ in range(self.turns):
            place = orbits.move(place, self.leaps // 3, 1.0, rng)
        return place.z


def variance_of(log_weights: Array) -> float:
    """That of log weights with shape (point, copy) at one point, on average. It is infinite if a flow broke down."""
    return float(np.nan_to_num(log_weights.var(axis=1, ddof=1).mean(), nan=np.inf, posinf=np.inf))


def tuned_switching(pilot: Callable[[Switching], tuple[Array, Array]], strictness: float) -> Switching | None:
    """A short flow whose weights are even enough, if there is one. `strictness` divides the variance that is allowed.

    `pilot` returns log weights and energies of shape (point, copy), always from the same random numbers.
    """

    def measured(flow: Switching) -> tuple[float, Switching, Switching]:
        """The variance of a flow, itself, and one that is stretched so that its weights do not follow the energy."""
        weights, energies = (array - array.mean(axis=1, keepdims=True) for array in pilot(flow))
        slope = float(np.vdot(weights, energies) / np.vdot(energies, energies))
        return variance_of(weights), flow, replace(flow, log_stretch=flow.log_stretch + slope / 2)

    variance, flow, stretched = measured(Switching())
    while flow.leaps * flow.turns <= MOST_STEPS:
        finer = replace(flow, leaps=flow.leaps * 3 // 2)
        changes = [(stretched, STRETCHED), (finer, REFINED)]
        trials = (measured(change) for change, least in changes if least / strictness < variance < UNSTABLE)
        better = next((trial for trial in trials if trial[0] < variance / WORTHWHILE), None)
        if not better and variance < MOST_VARIANCE / strictness:
            return flow
        otherwise = replace(flow, turns=3 * flow.turns) if variance < UNSTABLE else finer
        variance, flow, stretched = better or measured(otherwise)
    return None

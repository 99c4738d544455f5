"""Weighted draws of a field, by a Hamiltonian flow in which its Gaussian fit turns into its true density.

The mean weight is the true integral over Laplace's, however the flow is made (Jarzynski 1997). In whitened coordinates
the Gaussian's own flow is a rotation. Over one whole turn the odd part of the true density's excess, which is nearly
all of it, cancels from the weight. That is lost if a move may be rejected or the momentum is drawn again on the way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.laplace.field import Field, GaussianFit, Given

# Tuning aims at this variance of the log weights. Up to the second, averaging several tries is the cheapest way there.
LEAST_VARIANCE, MOST_VARIANCE = 0.1, 0.8
MOST_STEPS, MOST_TRIES = 2500, 4
# A change of the flow has to divide the variance by this much.
WORTHWHILE = 1.3
# Above this variance the steps are taken to be too long to follow the flow.
UNSTABLE = 20.0


@dataclass(frozen=True)
class Switching:
    """How the flow is followed."""

    leaps: int = 12
    """Steps in one turn."""
    turns: int = 1
    """Each starts with a fresh momentum, which averages the even part of the excess."""
    log_stretch: float = 0.0
    """Of all coordinates over the whole flow. It makes room for a density that is wider than its fit."""
    tries: int = 1

    def __call__(self, field: Field, given: Given, fit: GaussianFit, rng: np.random.Generator) -> tuple[Array, ...]:
        """For each point a draw, its log weight, and the mean energy with which its turns began."""
        steps, angle, e = self.leaps * self.turns, 2 * np.pi / self.leaps, rng.standard_normal(fit.mode.shape)
        cos, sin = np.exp(self.log_stretch / steps) * np.array([np.cos(angle), np.sin(angle)])
        force, began, ended = np.zeros(e.shape), np.zeros(len(e)), np.zeros(len(e))
        for step in range(steps):
            if step % self.leaps == 0:
                momentum = rng.standard_normal(e.shape)
                began += (np.vecdot(e, e) + np.vecdot(momentum, momentum)) / 2
                momentum += angle / 2 * step / steps * force
            e, momentum = cos * e + sin * momentum, cos * momentum - sin * e
            value, gradient = field.joint(given, z := fit.mode + fit.factor.colour(e))
            force, is_last = fit.factor.whiten(gradient) + e, (step + 1) % self.leaps == 0
            momentum += angle / (1 + is_last) * (step + 1) / steps * force
            if is_last:
                ended += (np.vecdot(e, e) + np.vecdot(momentum, momentum)) / 2
        log_weights = began - ended + value - fit.top + np.vecdot(e, e) / 2 + 2 * e.shape[1] * self.log_stretch
        return z, np.where(np.isfinite(log_weights), log_weights, -np.inf), began / self.turns

    def best_of_tries(
        self, field: Field, given: Given, fit: GaussianFit, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """For each point one of its tries, chosen by weight, and the log of their mean weight."""
        z, total, _ = self(field, given, fit, rng)
        for _ in range(1, self.tries):
            new, log_weights, _ = self(field, given, fit, rng)
            total = np.logaddexp(total, log_weights)
            z = np.where((log_weights - total > -rng.standard_exponential(len(z)))[:, None], new, z)
        return z, total - np.log(self.tries)


def tuned_switching(pilot: Callable[[Switching], tuple[Array, Array]], strictness: float) -> Switching | None:
    """A short flow whose weights are even enough, if there is one. `strictness` divides the variance that is allowed.

    `pilot` returns log weights and energies of shape (point, copy), always from the same random numbers.
    """

    def measured(flow: Switching) -> tuple[float, Switching, Switching]:
        """The variance of a flow, itself, and one that is stretched so that its weights do not follow the energy."""
        weights, energies = (array - array.mean(axis=1, keepdims=True) for array in pilot(flow))
        variance = float(np.nan_to_num(weights.var(axis=1, ddof=1).mean(), nan=np.inf, posinf=np.inf))
        slope = float(np.vdot(weights, energies) / np.vdot(energies, energies))
        return variance, flow, replace(flow, log_stretch=flow.log_stretch + slope / 2)

    variance, flow, stretched = measured(Switching())
    while flow.leaps * flow.turns <= MOST_STEPS:
        finer = replace(flow, leaps=flow.leaps * 3 // 2)
        trials = map(measured, [stretched, finer] if LEAST_VARIANCE / strictness < variance < UNSTABLE else [])
        better = next((trial for trial in trials if trial[0] < variance / WORTHWHILE), None)
        if not better and variance < MOST_VARIANCE / strictness:
            return replace(flow, tries=min(1 + int(variance * strictness / LEAST_VARIANCE), MOST_TRIES))
        otherwise = replace(flow, turns=3 * flow.turns) if variance < UNSTABLE else finer
        variance, flow, stretched = better or measured(otherwise)
    return None

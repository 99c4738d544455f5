"""Metropolis chains on a base, with moves that change a collective statistic quickly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.exponential_family.measure import Columns

CLIMBERS, CLIMBING_STEPS = 64, 400
# In unconstrained coordinates: as near to a bound as floating point goes, and far beyond.
CORNERS = (36.0, 300.0, 1e12)


@dataclass(frozen=True)
class Walk:
    """The moves of a chain on a base. Its states are rows of unconstrained coordinates, or of whole numbers."""

    columns: Columns
    """The base's log density in these coordinates, and then the statistics."""
    centre: Array
    spread: Array
    ends: Array | None
    """The least and greatest values of each entry, if they are whole numbers."""

    def _discrete(self, u: Array, rng: np.random.Generator) -> Array:
        (size, dim), kind, new = u.shape, rng.integers(4), u.copy()
        rows, (i, j) = np.arange(size), rng.integers(dim, size=(2, size))
        if kind == 0:
            new[rows, i], new[rows, j] = u[rows, j], u[rows, i]
            return new
        step = rng.choice([-1, 1], size) * np.ceil(1e-9 + self.spread.max() * 10 ** rng.uniform(-1.5, 0.3, size))
        new[rows, i] += step
        if kind == 1:
            new[rows, j] -= step
        assert self.ends is not None
        # Stepping round a finite range wastes no moves on its ends.
        length = self.ends[1] - self.ends[0] + 1
        return np.where(np.isfinite(length), self.ends[0] + (new - self.ends[0]) % length, new)

    def propose(self, u: Array, rng: np.random.Generator, boldness: float = 1.0) -> tuple[Array, Array | float]:
        """New states, and the log Jacobian of the move. Steps are of all sizes, so nothing needs tuning."""
        if self.ends is not None:
            return self._discrete(u, rng), 0.0
        (size, dim), kind = u.shape, rng.integers(8 if u.shape[1] > 2 else 6)
        step = boldness * rng.standard_normal((size, 1)) * 10 ** rng.uniform(-1.3, 0.5, (size, 1))
        if kind == 0:
            return u + step * self.spread / np.sqrt(dim), 0.0
        if kind in (1, 2):
            origin = u.mean(axis=1, keepdims=True) if kind == 1 else self.centre
            return origin + (u - origin) * np.exp(step / np.sqrt(dim)), (dim - (kind == 1)) * step[:, 0] / np.sqrt(dim)
        if kind == 3:
            return u + step * self.spread * rng.uniform(-1.7, 1.7, u.shape) / np.sqrt(dim), 0.0
        rows, i, new = np.arange(size), rng.integers(dim, size=size), u.copy()
        if kind < 6:
            new[rows, i] += 2 * step[:, 0] * self.spread[i]
        else:
            # The difference of two other entries has the state's own scale.
            j, k = (i + rng.integers(1, dim, (2, size))) % dim
            new[rows, i] += boldness * rng.standard_normal(size) * (u[rows, j] - u[rows, k])
        return new, 0.0

    def _corners(self) -> Array:
        """States of one or two levels, where the extremes of symmetric statistics nearly always are."""
        dim = len(self.centre)
        cuts = np.arange(dim) < np.unique(np.r_[np.linspace(0, dim, 33).round(), 1, dim - 1])[:, None]
        masks = np.vstack([cuts, ~cuts, np.arange(dim) % 2 == 0, np.arange(dim) % 2 == 1])
        if self.ends is not None:
            return np.where(masks, *self.ends.clip(-CORNERS[-1], CORNERS[-1]))
        levels = [np.where(masks, level, other * level) for level in CORNERS for other in (-1, 0)]
        return np.vstack([*levels, *(-states for states in levels[1::2])])

    def reach(self, starts: Array, rng: np.random.Generator) -> Array:
        """The lowest values of the statistics that a search finds in one row, and the highest in another."""

        def statistics(u: Array) -> Array:
            values = self.columns(u)
            # Far out the density underflows, which does not make a continuous state impossible.
            return values[:, 1:] if self.ends is None else np.where(values[:, :1] > -np.inf, values[:, 1:], np.nan)

        starts = np.vstack([starts, self._corners()])
        found = statistics(starts)
        ends = np.empty((2, found.shape[1]))
        for side, k in np.ndindex(ends.shape):
            sign = 2 * side - 1
            scores = np.where(np.isnan(found[:, k]), -np.inf, sign * found[:, k])
            best = np.argsort(scores)[-CLIMBERS:]
            u, scores = starts[best], scores[best]
            for step in range(CLIMBING_STEPS):
                new = self.propose(u, rng, 10.0 ** (1 - step % 4))[0]
                tried = sign * statistics(new)[:, k]
                better = tried >= scores
                u[better], scores[better] = new[better], tried[better]
            ends[side, k] = sign * scores.max()
        return ends


class Chains:
    """Chains on the base times a weight, which is a function of the statistics."""

    def __init__(self, walk: Walk, u: Array, log_weight: Callable[[Array], Array]) -> None:
        self.walk, self.u, self._log_weight = walk, u.copy(), log_weight
        self.t, self._log_densities = self._at(u)

    def _at(self, u: Array) -> tuple[Array, Array]:
        values = self.walk.columns(u)
        log_densities = values[:, 0] + self._log_weight(values[:, 1:])
        return values[:, 1:], np.where(log_densities < np.inf, log_densities, -np.inf)

    def step(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Move each chain once. Returns the statistics that were proposed, and the chances of acceptance."""
        u, log_jacobian = self.walk.propose(self.u, rng)
        t, log_densities = self._at(u)
        log_ratios = log_densities - self._log_densities + log_jacobian
        chances = np.where(log_densities > -np.inf, np.exp(np.minimum(log_ratios, 0)), 0)
        moved = np.flatnonzero(rng.random(len(u)) < chances)
        self.u[moved], self.t[moved], self._log_densities[moved] = u[moved], t[moved], log_densities[moved]
        return t, chances

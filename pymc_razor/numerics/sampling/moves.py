"""Markov moves of many chains at once, on the geometric path from a start density to a target."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Mixture, Proposal
from pymc_razor.numerics.core.target import Target

# A trajectory this long, in whitened units, turns a normal by about a quarter circle.
TRAJECTORY = 2.0
MOST_LEAPFROGS = 32
# Among lumps of unlike widths the stride is short, and jumps do the travelling.
FEW_LEAPFROGS = 4
HAMILTONIAN_ACCEPTANCE = 0.75
WALK_ACCEPTANCE = 0.3
MOST_JUMPS = 64
PROPOSALS_AT_ONCE = 2048
# Numbers in one batch of proposals, which should stay in the CPU's cache.
LARGEST_BLOCK = 2**16


class Particles(NamedTuple):
    """Points, with the log densities of the path's two ends there."""

    x: Array
    start: Array
    target: Array

    def level(self, beta: float) -> Array:
        return beta * self.target + (1 - beta) * self.start

    @property
    def ratio(self) -> Array:
        return self.target - self.start

    def take(self, rows: Array | slice) -> "Particles":
        return Particles(self.x[rows], self.start[rows], self.target[rows])


@dataclass(frozen=True)
class Path:
    """The densities start^(1 - beta) target^beta."""

    start: Proposal
    target: Target

    def at(self, x: Array) -> Particles:
        return Particles(x, self.start.value(x), self.target.value(x))

    def gradient(self, x: Array, beta: float) -> tuple[Particles, Array]:
        assert self.target.gradient is not None
        (start, pull), (target, push) = self.start.gradient(x), self.target.gradient(x)
        return Particles(x, start, target), beta * push + (1 - beta) * pull


def _where(accept: Array, new: Particles, old: Particles) -> Particles:
    return Particles(
        np.where(accept[:, None], new.x, old.x),
        np.where(accept, new.start, old.start),
        np.where(accept, new.target, old.target),
    )


def _choose(old: Particles, new: Particles, log_odds: Array, rng: np.random.Generator) -> tuple[Particles, float]:
    accept = -rng.standard_exponential(len(log_odds)) < log_odds
    return _where(accept, new, old), float(accept.mean())


@dataclass(frozen=True)
class Kernel:
    """One step that leaves the path's density at `beta` unchanged.

    It is an independence move from `proposal`, which crosses between modes, and every
    `local_every` steps a local move, which reaches what the proposal does not cover.
    """

    beta: float
    proposal: Mixture
    factor: Array
    """The shape of local moves. Its rows for rough coordinates are zero."""
    spread: Array
    """The scale of each coordinate, for jumps along the rough ones."""
    stride: float
    local_every: int
    margins: Array
    """Evenly spaced quantiles of each lumpy coordinate, as rows, from which it can be proposed afresh."""
    is_local_only: bool = False
    """Whether the independence moves are left out, as they would hardly ever be accepted."""
    trajectory: float = TRAJECTORY
    """The length of a Hamiltonian move. A ridge that is longer than `factor` shows needs a long one."""

    def leapfrogs(self, target: Target) -> int:
        """The number of steps in a Hamiltonian move."""
        most = FEW_LEAPFROGS if target.lumpy else MOST_LEAPFROGS * min(self.trajectory / TRAJECTORY, 3)
        return int(min(np.ceil(self.trajectory / self.stride), most))

    def _weight(self, particles: Particles) -> Array:
        return particles.level(self.beta) - self.proposal.value(particles.x)

    def _proposals(
        self, path: Path, chains: int, steps: int, rng: np.random.Generator
    ) -> Iterator[tuple[Particles, Array]]:
        """They do not depend on the chains, so those of many steps are evaluated in one batch."""
        block = max(1, min(PROPOSALS_AT_ONCE, LARGEST_BLOCK // path.target.dim) // chains)
        for done in range(0, steps, block):
            new = path.at(self.proposal.sample(chains * min(block, steps - done), rng))
            weights = self._weight(new)
            for first in range(0, len(weights), chains):
                yield new.take(slice(first, first + chains)), weights[first : first + chains]

    def independent(self, path: Path, old: Particles, rng: np.random.Generator) -> tuple[Particles, float]:
        new, weight = next(self._proposals(path, len(old.x), 1, rng))
        return _choose(old, new, weight - self._weight(old), rng)

    def _strides(self, size: int, rng: np.random.Generator) -> Array:
        """Random, to avoid resonance, and sometimes far shorter, to enter the neck of a funnel."""
        strides = self.stride * np.exp(rng.uniform(-0.8, 0.2, size))
        return np.where(rng.random(size) < 0.15, strides * 10 ** rng.uniform(-2, 0, size), strides)[:, None]

    def _hamiltonian(self, path: Path, old: Particles, rng: np.random.Generator) -> tuple[Particles, float]:
        strides = self._strides(len(old.x), rng)
        momentum = rng.standard_normal((len(old.x), self.factor.shape[1]))
        energy = (momentum**2).sum(axis=1) / 2 - old.level(self.beta)
        new, force = path.gradient(old.x, self.beta)
        kick = strides / 2 * (force @ self.factor)
        for _ in range(self.leapfrogs(path.target)):
            momentum += kick
            new, force = path.gradient(new.x + strides * (momentum @ self.factor.T), self.beta)
            momentum += (kick := strides / 2 * (force @ self.factor))
        return _choose(old, new, energy - (momentum**2).sum(axis=1) / 2 + new.level(self.beta), rng)

    def _walk(self, path: Path, old: Particles, rng: np.random.Generator) -> tuple[Particles, float]:
        noise = rng.standard_normal((len(old.x), self.factor.shape[1])) @ self.factor.T
        new = path.at(old.x + self._strides(len(old.x), rng) * noise)
        return _choose(old, new, new.level(self.beta) - old.level(self.beta), rng)

    def _jump(self, path: Path, old: Particles, rng: np.random.Generator) -> Particles:
        size = len(old.x)
        axes, x = rng.choice(path.target.discrete_axes + path.target.lumpy, size), old.x.copy()
        reach = np.where(rng.random(size) < 0.7, 2.0, 10 ** rng.uniform(-1.5, 0, size))
        x[np.arange(size), axes] += reach * self.spread[axes] * rng.standard_normal(size)
        new = path.at(x)
        return _choose(old, new, new.level(self.beta) - old.level(self.beta), rng)[0]

    def _redraw(self, path: Path, old: Particles, row: int, rng: np.random.Generator) -> Particles:
        """One lumpy coordinate, proposed from its own histogram."""
        axis, edges, x = path.target.lumpy[row], self.margins[row], old.x.copy()
        x[:, axis] = np.interp(rng.random(len(x)), np.linspace(0, 1, len(edges)), edges)
        log_widths = np.log(np.r_[np.inf, np.diff(edges), np.inf])
        before, after = (log_widths[np.searchsorted(edges, points[:, axis])] for points in (old.x, x))
        new = path.at(x)
        return _choose(old, new, new.level(self.beta) - old.level(self.beta) + after - before, rng)[0]

    def local(self, path: Path, particles: Particles, rng: np.random.Generator) -> tuple[Particles, float]:
        """A local move, and the factor by which its acceptance suggests changing the stride."""
        for row in rng.permutation(len(path.target.lumpy))[:MOST_JUMPS]:
            particles = self._redraw(path, particles, row, rng)
        jumps = len(path.target.discrete_axes) + len(path.target.lumpy) // 4
        for _ in range(min(jumps + bool(path.target.discrete_axes or path.target.lumpy), MOST_JUMPS)):
            particles = self._jump(path, particles, rng)
        if self.factor.shape[1] == 0:
            return particles, 1.0
        if path.target.gradient is not None:
            particles, accepted = self._hamiltonian(path, particles, rng)
            return particles, float(np.exp(1.5 * (accepted - HAMILTONIAN_ACCEPTANCE)))
        for _ in range(min(path.target.dim, MOST_JUMPS)):
            particles, accepted = self._walk(path, particles, rng)
        return particles, float(np.exp(1.5 * (accepted - WALK_ACCEPTANCE)))

    def adapted(self, path: Path, seeds: Particles, rng: np.random.Generator) -> tuple["Kernel", Particles]:
        """With the stride tuned by moving `seeds`, which come back moved."""
        kernel = self
        for _ in range(12):
            seeds, change = kernel.local(path, seeds, rng)
            kernel = replace(kernel, stride=min(kernel.stride * change, TRAJECTORY))
            if abs(np.log(change)) < 0.15 or kernel.stride == TRAJECTORY:
                break
        return kernel, seeds

    def _steps(self, path: Path, seeds: Particles, count: int, rng: np.random.Generator) -> Iterator[Particles]:
        if self.is_local_only:
            for _ in range(count):
                yield (seeds := self.local(path, seeds, rng)[0])
            return
        weight = self._weight(seeds)
        for step, (new, new_weight) in enumerate(self._proposals(path, len(seeds.x), count, rng)):
            accept = -rng.standard_exponential(len(weight)) < new_weight - weight
            seeds, weight = _where(accept, new, seeds), np.where(accept, new_weight, weight)
            if step % self.local_every == 0:
                seeds, _ = self.local(path, seeds, rng)
                weight = self._weight(seeds)
            yield seeds

    def run(self, path: Path, seeds: Particles, length: int, rng: np.random.Generator, thin: int = 1) -> Particles:
        """Chains of `length` states from `seeds`, as arrays whose axes are (chain, state, ...)."""
        steps = self._steps(path, seeds, length * thin, rng)
        states = list(itertools.islice(steps, thin - 1, None, thin))
        return Particles(*(np.stack(field, axis=1) for field in zip(*states, strict=True)))


def last_states(chains: Particles) -> Particles:
    """The state at which each chain has ended."""
    return Particles(*(field[:, -1] for field in chains))


def pooled(chains: Particles) -> Particles:
    """All states of all chains in one population, chain by chain."""
    return Particles(chains.x.reshape(-1, chains.x.shape[-1]), chains.start.ravel(), chains.target.ravel())

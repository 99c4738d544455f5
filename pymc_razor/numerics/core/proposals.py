"""Normalised densities that can be drawn from: where tempering starts, and what proposes moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special, stats

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import log_sum_exp

# Numbers in the whitened copies of one batch of points, which should stay in the CPU's cache.
LARGEST_BLOCK = 2**17


class Source(Protocol):
    """What importance sampling needs of a density."""

    def sample(self, size: int, rng: np.random.Generator) -> Array: ...

    def value(self, x: Array) -> Array: ...


class Proposal(Source, Protocol):
    def gradient(self, x: Array) -> tuple[Array, Array]: ...


def _student_constant(dof: float, dim: int) -> float:
    return special.gammaln((dof + dim) / 2) - special.gammaln(dof / 2) - dim / 2 * np.log(dof * np.pi)


@dataclass(frozen=True)
class SearchDensity:
    """Independent heavy-tailed coordinates that cover everywhere the mass could be."""

    centre: Array
    scale: Array
    dof: float = 8.0
    """Heavier tails would reach the extremes where log densities are only rounding error."""

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        return self.centre + self.scale * rng.standard_t(self.dof, (size, len(self.centre)))

    def value(self, x: Array) -> Array:
        z = (x - self.centre) / self.scale
        constant = (_student_constant(self.dof, 1) - np.log(self.scale)).sum()
        return constant - (self.dof + 1) / 2 * np.log1p(z * z / self.dof).sum(axis=1)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        z = (x - self.centre) / self.scale
        return self.value(x), -(self.dof + 1) * z / (self.dof + z * z) / self.scale


@dataclass(frozen=True)
class Student:
    """A multivariate t whose scale matrix is `factor @ factor.T`."""

    centre: Array
    factor: Array
    dof: float

    @cached_property
    def inverse(self) -> Array:
        rows = np.linalg.norm(self.factor, axis=1)
        return np.linalg.inv(self.factor / rows[:, None]) / rows

    @cached_property
    def log_det(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1])

    @cached_property
    def axis_steps(self) -> Array:
        """In each row, a step of one scale along that axis, which takes the others to their centres given it."""
        return self.factor / np.linalg.norm(self.factor, axis=1, keepdims=True) @ self.factor.T

    def whiten(self, x: Array) -> Array:
        return (x - self.centre) @ self.inverse.T

    def squared_distance(self, x: Array) -> Array:
        z = self.whiten(x)
        return np.einsum("ij,ij->i", z, z)

    def at_distance(self, squared: Array) -> Array:
        dim = len(self.centre)
        constant = _student_constant(self.dof, dim) - self.log_det
        return constant - (self.dof + dim) / 2 * np.log1p(squared / self.dof)


def log_shares(frames: Sequence[Student], x: Array) -> Array:
    """The log of each frame's share of each point. The shares are smooth, and sum to one over the frames."""
    claims = np.array([frame.at_distance(frame.squared_distance(x)) for frame in frames])
    return claims - log_sum_exp(claims, axis=0)


@dataclass(frozen=True)
class Mixture:
    """A weighted sum of multivariate t densities."""

    parts: tuple[Student, ...]
    weights: Array

    @staticmethod
    def blend(mixtures: Sequence["Mixture"], shares: Sequence[float]) -> "Mixture":
        weights = np.concatenate([m.weights * share for m, share in zip(mixtures, shares, strict=True)])
        return Mixture(tuple(part for m in mixtures for part in m.parts), weights / weights.sum())

    def defended(self) -> "Mixture":
        """With a tenth of its mass in wider, heavier copies, which keep importance weights bounded."""
        heavy = tuple(Student(part.centre, 2 * part.factor, 5.0) for part in self.parts)
        return Mixture.blend([self, Mixture(heavy, self.weights)], [0.9, 0.1])

    def _place(self, labels: Array, normals: Array, chi_squares: Array) -> Array:
        x = np.empty(normals.shape)
        for k, part in enumerate(self.parts):
            rows = labels == k
            x[rows] = part.centre + (normals[rows] * np.sqrt(part.dof / chi_squares[rows, None])) @ part.factor.T
        return x

    def _choose(self, uniforms: Array) -> tuple[Array, Array]:
        labels = np.searchsorted(np.cumsum(self.weights)[:-1], uniforms)
        return labels, np.array([part.dof for part in self.parts])[labels]

    def sample(self, size: int, rng: np.random.Generator) -> Array:
        labels, dofs = self._choose(rng.random(size))
        return self._place(labels, rng.standard_normal((size, len(self.parts[0].centre))), rng.chisquare(dofs))

    def sobol(self, size: int, rng: np.random.Generator) -> Array:
        """Evenly spread points, each of which is a draw from the mixture."""
        cube = stats.qmc.Sobol(len(self.parts[0].centre) + 2, rng=rng).random(size) + 2.0**-31
        labels, dofs = self._choose(cube[:, 0])
        return self._place(labels, special.ndtri(cube[:, 2:]), 2 * special.gammaincinv(dofs / 2, cube[:, 1]))

    @cached_property
    def _stacked(self) -> tuple[Array, Array, Array, Array]:
        """The parts' centres, transposed inverse factors, degrees of freedom and weighted log heights, stacked."""
        tops = np.array([part.at_distance(np.zeros(1)) for part in self.parts]) + np.log(self.weights)[:, None]
        centres, inverses = np.array([p.centre[None] for p in self.parts]), np.array([p.inverse.T for p in self.parts])
        return centres, inverses, np.array([[part.dof] for part in self.parts]), tops

    def _by_part(self, x: Array) -> tuple[Array, Array, Array]:
        """Along a first axis of parts: the whitened points, 1 + their squares over the dof, and the log densities."""
        centres, inverses, dofs, tops = self._stacked
        z = (x - centres) @ inverses
        spread = 1 + np.einsum("kij,kij->ki", z, z) / dofs
        return z, spread, tops - (dofs + x.shape[1]) / 2 * np.log(spread)

    def value(self, x: Array) -> Array:
        if len(x) > 1 and x.size * len(self.parts) > LARGEST_BLOCK:
            return np.concatenate([self.value(half) for half in np.array_split(x, 2)])
        values = self._by_part(x)[2]
        return values[0] if len(values) == 1 else log_sum_exp(values, axis=0)

    def gradient(self, x: Array) -> tuple[Array, Array]:
        (_, inverses, dofs, _), (z, spread, values) = self._stacked, self._by_part(x)
        total = log_sum_exp(values, axis=0)
        pulls = np.exp(values - total) * (1 + x.shape[1] / dofs) / spread
        return total, -np.einsum("ki,kij->ij", pulls, z @ inverses.swapaxes(1, 2))

    def typical_factor(self) -> Array:
        """A factor of the parts' mean scale matrix: the shape of a local move."""
        stacked = np.hstack([np.sqrt(w) * part.factor for w, part in zip(self.weights, self.parts, strict=True)])
        return np.linalg.qr(stacked.T, mode="r").T

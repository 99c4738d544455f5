"""Changes of coordinates: what they have in common, and those that widen spikes and shorten tails."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Proposal, SearchDensity
from pymc_razor.numerics.core.target import Target

# Points of a search density whose images show where it lies in new coordinates.
MAPPED_POINTS = 256


class CoordinateMap(abc.ABC):
    """A smooth one-to-one map between old coordinates x and new ones z. Points lie along the last axis."""

    @abc.abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def backward(self, z: Array) -> Array: ...

    @abc.abstractmethod
    def target(self, target: Target, *, jacobian: bool = True) -> Target:
        """The same density in z, or with `jacobian` false the same function."""

    def log_jacobian(self, z: Array) -> Array:
        """What the log of a density gains in z, at points as rows."""
        return self.target(Target(z.shape[1], lambda x: np.zeros(len(x)))).value(z)

    def search_density(self, search_density: SearchDensity) -> SearchDensity:
        """One that covers in z about what the given one covers in x."""
        z = self.forward(search_density.sample(MAPPED_POINTS, np.random.default_rng(0)))
        low, high = np.nanquantile(np.where(np.isfinite(z), z, np.nan), [0.17, 0.83], axis=0)
        return SearchDensity((low + high) / 2, (high - low) / 2)

    def proposal(self, proposal: Proposal, dim: int) -> Proposal:
        """The same distribution in z."""
        density = self.target(Target(dim, proposal.value, proposal.gradient))
        return SimpleNamespace(
            sample=lambda size, rng: self.forward(proposal.sample(size, rng)),
            value=density.value,
            gradient=density.gradient,
        )


def carried(maps: Sequence[CoordinateMap], x: Array) -> Array:
    """Points in the coordinates to which some maps lead, one after another."""
    for coordinates in maps:
        x = coordinates.forward(x)
    return x


@dataclass(frozen=True)
class Shear(CoordinateMap):
    """x = centre + basis (z - centre), for a basis whose determinant is one."""

    centre: Array
    basis: Array

    def forward(self, x: Array) -> Array:
        return self.centre + (x - self.centre) @ np.linalg.inv(self.basis).T

    def backward(self, z: Array) -> Array:
        return self.centre + (z - self.centre) @ self.basis.T

    def target(self, target: Target, *, jacobian: bool = True) -> Target:
        def gradient(z: Array) -> tuple[Array, Array]:
            assert target.gradient is not None
            values, gradients = target.gradient(self.backward(z))
            return values, gradients @ self.basis

        return replace(target, value=lambda z: target.value(self.backward(z)), gradient=target.gradient and gradient)


@dataclass(frozen=True)
class Stretch(CoordinateMap):
    """x = centre + scale sinh(z) along some axes, and x = z along the others.

    In z a spike and a slab have like widths, and a power-law tail falls exponentially.
    """

    axes: Array
    centre: Array
    scale: Array

    def forward(self, x: Array) -> Array:
        z = np.array(x, float)
        z[..., self.axes] = np.arcsinh((x[..., self.axes] - self.centre) / self.scale)
        return z

    def backward(self, z: Array) -> Array:
        x = np.array(z, float)
        x[..., self.axes] = self.centre + self.scale * np.sinh(z[..., self.axes])
        return x

    def restricted(self, axes: Array) -> "Stretch | None":
        """For a density of `axes` alone."""
        kept = np.isin(self.axes, axes)
        return (
            Stretch(np.searchsorted(axes, self.axes[kept]), self.centre[kept], self.scale[kept]) if kept.any() else None
        )

    def target(self, target: Target, *, jacobian: bool = True) -> Target:
        def log_slope(z: Array) -> Array:
            return jacobian * (np.logaddexp(z, -z) + np.log(self.scale / 2)).sum(axis=1)

        def gradient(z: Array) -> tuple[Array, Array]:
            assert target.gradient is not None
            (values, gradients), part = target.gradient(self.backward(z)), z[:, self.axes]
            gradients[:, self.axes] = gradients[:, self.axes] * self.scale * np.cosh(part) + jacobian * np.tanh(part)
            return values + log_slope(part), gradients

        def value(z: Array) -> Array:
            return target.value(self.backward(z)) + log_slope(z[:, self.axes])

        return replace(target, value=value, gradient=target.gradient and gradient)

    def search_density(self, search_density: SearchDensity) -> SearchDensity:
        low, high = self.forward(search_density.centre + np.array([[-1.0], [1.0]]) * search_density.scale)
        centre, scale = search_density.centre.copy(), search_density.scale.copy()
        centre[self.axes], scale[self.axes] = (low + high)[self.axes] / 2, (high - low)[self.axes] / 2
        return SearchDensity(centre, scale)

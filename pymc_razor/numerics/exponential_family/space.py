"""A canonical family of two or three variables, by a lattice rule that follows its mean and covariance.

The nodes are v = centre + L sinh(t), where L L' is the covariance and t runs over a cubic lattice. That is
the trapezoid rule, whose error falls exponentially for a smooth integrand. The lattice is turned by an
irrational angle, so that its errors along a kink average out. A peak that would fall between the nodes gets a
lattice of its own, and a smooth partition of unity shares the integrand between them.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Student, log_shares
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.core.widths import corner
from pymc_razor.numerics.exponential_family.measure import (
    EPSILON,
    LARGEST_FEATURE,
    Columns,
    Moments,
    Undefined,
    cumulants_of,
    rises,
    whole_line,
)
from pymc_razor.numerics.quadrature.rules import sinh_rule, tensor_grid
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.modes import newton_refine
from pymc_razor.numerics.search.scans import spikes

# The radius in t: 45 standard deviations, and 11,000 where that leaves mass out.
RADII = (4.5, 10.0)
COARSEST, REFINEMENT = 0.4, 1.5
MOST_NODES = 2**21
# Two lattices must agree to this with a thousand nodes. The demand relaxes as they grow, as kinks need.
TOLERANCE = 1e-8
MOST_RELOCATIONS, UNSETTLED = 120, 40
# Nodes that must share the weight for their mean and covariance to be trusted.
FEWEST_EFFECTIVE = 6.0
METROPOLIS_STEPS = 24
# Draws of the base from which its peaks are sought, and how many of them look for more under each tilt.
PROBES, TILTED_PROBES = 4096, 96
MOST_FRAMES, CLIMBS = 24, 8
# In nats: a peak with so much less mass than another is left out.
NEGLIGIBLE = 25.0
# Of the t densities that share out the integrand.
DOF, SPIKE_DOF = 4.0, 2.0


@functools.cache
def _turn(dim: int) -> Array:
    angles = np.triu(np.sqrt(np.arange(2.0, 2 + dim * dim).reshape(dim, dim)) / 3, 1)
    return linalg.expm(angles - angles.T)


@functools.lru_cache(maxsize=16)
def _lattice(dim: int, step: float, radius: float) -> tuple[Array, Array, Array]:
    """t, sinh t and the log of each node's volume."""
    line = step * np.arange(-int(radius / step), int(radius / step) + 1)
    t = tensor_grid([line] * dim)
    t = t[(t**2).sum(axis=1) <= radius**2] @ _turn(dim)
    z, log_weights = sinh_rule(t, step)
    return t, z, log_weights.sum(axis=1)


def _cells(frame: Student, step: float, v: Array) -> tuple[Array, Array]:
    """The nodes at the corners of each point's cell, on a first axis, and the log of the cell's volume."""
    dim, t = v.shape[1], np.arcsinh(frame.whiten(v))
    corners = np.floor(t @ _turn(dim).T / step) + tensor_grid([[0, 1]] * dim)[:, None]
    nodes = frame.centre + np.sinh(step * corners @ _turn(dim)) @ frame.factor.T
    return nodes, sinh_rule(t, step)[1].sum(axis=1) + frame.log_det


def _widen(frame: Student, frames: Sequence[Student]) -> Student:
    """A spike takes a wide share of the slab that it stands on, so that the slab's lattice can see the hole."""
    slabs = [other for other in frames if other.log_det > frame.log_det + len(frame.centre)]
    is_spike = any(slab.squared_distance(frame.centre[None])[0] < 25 for slab in slabs)
    return Student(frame.centre, frame.factor, SPIKE_DOF) if is_spike else frame


@dataclass(frozen=True)
class _Lattices:
    """The same lattice `t` in each frame, one frame after another."""

    frames: Sequence[Student]
    step: float
    t: Array
    v: Array
    features: Array
    weights: Array
    log_z: float


class Space:
    """The measure of a short continuous vector, in unconstrained coordinates v. Each tilt has its own nodes."""

    starts = 3

    def __init__(self, columns: Columns, outcomes: Callable[[Array], Array], start: Array, draws: Array) -> None:
        """`columns` gives the base's log density in v, and the features. `draws` are the base's, if it has any."""
        self._columns, self.outcomes, self._start, self.dim = columns, outcomes, start, len(start)
        v = start + _lattice(self.dim, COARSEST, 2.0)[1]
        values = columns(v)
        if (found := np.argwhere(np.isnan(values[:, 1:]) & (values[:, :1] > -np.inf))).size:
            raise Undefined(outcomes(v[found[:1, 0]])[0])
        self.count = values.shape[1] - 1
        self.ranges = whole_line(self.count)
        # Far points along the axes, the diagonals and many other directions, at which Z is seen to diverge.
        others = _lattice(self.dim, COARSEST, 2.0)[0]
        directions = np.vstack([tensor_grid([[-1.0, 0, 1]] * self.dim), others])
        directions = directions[directions.any(axis=1)]
        directions /= np.abs(directions).max(axis=1, keepdims=True)
        far = start + np.multiply.outer(np.r_[np.geomspace(8, 128, 5), 1e4, 1e8, 1e16], directions)
        self._far = self._usable(far.reshape(-1, self.dim)).reshape(*far.shape[:2], -1)
        scatter = np.random.default_rng(0).standard_normal((TILTED_PROBES, self.dim))
        scatter *= np.geomspace(0.3, 300, TILTED_PROBES)[:, None]
        self._probes = np.vstack([draws[:TILTED_PROBES], start + scatter])
        self._peaks = draws[:0]
        if len(draws) and len(frames := self._frames(np.zeros(self.count), self._stretch(draws))) > 1:
            self._peaks = np.array([frame.centre for frame in frames])

    def _stretch(self, draws: Array) -> Array:
        """Change to coordinates that widen the base's spikes, and return the draws in them.

        A spike in one entry is a thin sheet across the others, which no lattice about a peak can follow.
        """
        columns, outcomes, axes = self._columns, self.outcomes, np.arange(self.dim)
        base = Target(self.dim, lambda v: columns(v)[:, 0])
        if not (stretch := spikes(base, draws[np.nanargmax(base.value(draws))], draws, axes, axes[:0])):
            return draws
        log_slope = stretch.target(Target(self.dim, lambda v: np.zeros(len(v)))).value

        def columns_in_z(z: Array) -> Array:
            values = columns(stretch.backward(z))
            return np.c_[values[:, 0] + log_slope(z), values[:, 1:]]

        self._columns, self.outcomes = columns_in_z, lambda z: outcomes(stretch.backward(z))
        self._start, self._probes = stretch.forward(self._start), stretch.forward(self._probes)
        return stretch.forward(draws)

    def _usable(self, v: Array) -> Array:
        values = self._columns(v)
        spoilt = ~((np.abs(values[:, 1:]) < LARGEST_FEATURE).all(axis=1) & (values[:, 0] < np.inf))
        values[spoilt] = np.r_[-np.inf, np.zeros(values.shape[1] - 1)]
        return values

    def _log_integrand(self, multipliers: Array, v: Array) -> tuple[Array, Array]:
        values = self._usable(v)
        return values[:, 0] + values[:, 1:] @ multipliers, values[:, 1:]

    def _share(self, multipliers: Array, frames: Sequence[Student], own: int, v: Array) -> tuple[Array, Array]:
        """The log of one frame's share of the integrand, and the features."""
        log_densities, features = self._log_integrand(multipliers, v)
        return log_densities + log_shares(frames, v)[own] if len(frames) > 1 else log_densities, features

    def _rule(self, multipliers: Array, frames: Sequence[Student], step: float, radius: float) -> _Lattices:
        t, z, log_volumes = _lattice(self.dim, step, radius)
        nodes = [frame.centre + z @ frame.factor.T for frame in frames]
        shares, features = zip(*(self._share(multipliers, frames, i, v) for i, v in enumerate(nodes)), strict=True)
        log_masses = (np.array(shares) + log_volumes + np.array([[frame.log_det] for frame in frames])).ravel()
        weights = np.exp(log_masses - log_masses.max())
        log_z = log_masses.max() + np.log(weights.sum())
        return _Lattices(frames, step, t, np.vstack(nodes), np.vstack(features), weights / weights.sum(), log_z)

    def _locate(self, multipliers: Array) -> Student | None:
        """The mean and a root of the covariance, by matching tempered weights until they need no tempering."""
        centre, root = self._start, np.eye(self.dim)
        _, z, log_volumes = _lattice(self.dim, COARSEST, RADII[0])
        untempered = 0
        for _ in range(MOST_RELOCATIONS):
            log_densities = self._log_integrand(multipliers, centre + z @ root.T)[0]
            if not np.isfinite(log_densities.max()):
                return None
            for power in 0.25 ** np.arange(100):
                weights = special.softmax(power * (log_densities - log_densities.max()) + log_volumes)
                if weights @ weights < 1 / FEWEST_EFFECTIVE:
                    break
            mean = weights @ z
            values, vectors = np.linalg.eigh((z - mean).T * weights @ (z - mean))
            spreads = np.sqrt(np.maximum(values, 1e-3))
            centre, root = centre + root @ mean, root @ (vectors * spreads) @ vectors.T
            if not np.all(np.abs(root) < 1e100):
                return None
            # Along a kink the coarse lattice is too noisy to settle, though any of its frames would do.
            untempered += power >= 0.25
            if (power == 1 and np.all(np.abs(np.log(spreads)) < 0.4) and mean @ mean < 0.5) or untempered > UNSETTLED:
                # A triangular root keeps the edges of a box along the axes of the lattice's stretching.
                return Student(centre, np.linalg.qr(root.T, mode="r").T, DOF)
        return None

    def _is_hidden(self, target: Target, frames: Sequence[Student], v: Array) -> Array:
        """Which points are far higher than the nodes about them, or are high and beyond all the nodes."""
        owners, around = log_shares(frames, v).argmax(axis=0), np.empty((2**self.dim, *v.shape))
        for i, frame in enumerate(frames):
            around[:, owners == i] = _cells(frame, COARSEST / REFINEMENT, v[owners == i])[0]
        log_densities = target.value(np.vstack([v, *around])).reshape(-1, len(v))
        radii = np.min([np.linalg.norm(np.arcsinh(frame.whiten(v)), axis=1) for frame in frames], axis=0)
        floor = target.value(np.array([frame.centre for frame in frames])).max() - NEGLIGIBLE
        own, beside = log_densities[0], log_densities[1:].max(axis=0)
        return (own > beside + 1) | (radii > RADII[0] - 1) & (own > floor)

    def _frames(self, multipliers: Array, probes: Array) -> list[Student]:
        """One for the bulk, and one for each peak that it misses and that a probe or a peak of the base leads to."""
        if (bulk := self._locate(multipliers)) is None:
            return []
        target, frames = Target(self.dim, lambda v: self._log_integrand(multipliers, v)[0]), [bulk]
        starts, scale = self._peaks, np.linalg.norm(bulk.factor, axis=1)
        for _ in range(MOST_FRAMES):
            probes = probes[self._is_hidden(target, frames, probes)]
            probes = probes[np.argsort(-target.value(probes))] if len(probes) else probes
            starts, probes, before = np.vstack([starts, probes[:CLIMBS]]), probes[CLIMBS:], len(frames)
            if not len(starts):
                break
            tops, log_densities, _ = batched_bfgs(target, starts, scale)
            for top in tops[np.argsort(-log_densities)]:
                if self._is_hidden(target, frames, top[None])[0]:
                    kinked = corner(target, top)
                    shape = mode.shape if (mode := newton_refine(target, kinked.centre, kinked.factor)) else kinked
                    frames.append(Student(shape.centre, shape.factor, DOF))
            starts = starts[:0]
            if len(frames) == before or not len(probes):
                break
        # That drops the first frame too, if it lies in a deep valley between the others.
        masses = target.value(np.array([frame.centre for frame in frames])) + [frame.log_det for frame in frames]
        frames = [frame for frame, mass in zip(frames, masses, strict=True) if not mass < masses.max() - NEGLIGIBLE]
        return [_widen(frame, frames) for frame in frames] if len(frames) <= MOST_FRAMES else []

    def _unseen(self, multipliers: Array, rule: _Lattices) -> float:
        """The mass of the cells in which another frame leaves a peak or a hole that their corners do not show."""
        unseen = 0.0
        for (i, frame), (j, other) in itertools.permutations(enumerate(rule.frames), 2):
            around, log_volume = _cells(frame, rule.step, other.centre[None])
            v = np.vstack([other.centre, *around])
            log_densities, claims = self._share(multipliers, rule.frames, i, v)[0], np.exp(log_shares(rule.frames, v))
            cell = np.exp(log_densities + log_volume - rule.log_z)
            if log_densities[0] > log_densities[1:].max() + 1:
                unseen += min(cell[0], 3 * claims[i, 0])
            if other.dof == SPIKE_DOF and claims[i, 1:].max() > 0.05:
                unseen += cell[1:].max() * min(1, 4 * claims[j, 1:].max() ** (self.dim / (self.dim + SPIKE_DOF)))
        return unseen

    def rule(self, multipliers: Array) -> tuple[_Lattices | None, float]:
        """The finest rule that is needed and its error. Without a rule, ln Z in place of the error."""
        if rises(self._far, multipliers):
            return None, np.inf
        if not (frames := self._frames(multipliers, self._probes)):
            return None, np.nan
        for radius in RADII:
            coarse = self._rule(multipliers, frames, COARSEST, radius)
            rim = coarse.weights.reshape(len(frames), -1)[:, (coarse.t**2).sum(axis=1) > (radius - COARSEST) ** 2].sum()
            if rim < TOLERANCE:
                break
        changes = [np.inf]
        while True:
            fine = self._rule(multipliers, frames, coarse.step / REFINEMENT, radius)
            means = [rule.weights @ rule.features for rule in (coarse, fine)]
            spreads = np.sqrt(fine.weights @ (fine.features - means[1]) ** 2) + 1e-6 * np.abs(means[1]) + 1e-300
            changes.append(max(abs(fine.log_z - coarse.log_z), *(np.abs(means[1] - means[0]) / spreads)))
            noise = EPSILON * np.abs(multipliers) @ (np.abs(means[1]) + spreads)
            is_last, unseen = len(fine.v) * REFINEMENT**self.dim > MOST_NODES, self._unseen(multipliers, fine)
            if is_last or not changes[-1] + unseen > TOLERANCE * (len(fine.t) / 1000) ** 1.5 + 10 * noise:
                # The change is the coarser rule's error. The finer one's is less by the rate seen so far.
                rate = min(1.0, changes[-1] / changes[-2]) if len(changes) > 2 else 1.0
                return fine, changes[-1] * max(rate, 0.1) + unseen + rim + noise
            coarse = fine

    def moments(self, multipliers: Array, order: int) -> Moments:
        result = Moments.unknown(len(multipliers), self.count, order)
        for i, row in enumerate(multipliers):
            rule, error = self.rule(row)
            if rule is None:
                result.cumulants[0][i] = error
                continue
            cumulants = cumulants_of(rule.weights[None], rule.features.T[None], np.zeros(1, int), order)
            result.put(slice(i, i + 1), Moments([np.array([rule.log_z]), *cumulants], np.array([error])))
        return result

    def _draw(self, multipliers: Array, size: int, rng: np.random.Generator) -> Array:
        """Points in the cells about the nodes, as proposals for an independence sampler."""
        rule, _ = self.rule(multipliers)
        assert rule is not None
        result, current = np.empty((size, self.dim)), np.full(size, -np.inf)
        for node in rng.choice(len(rule.v), (METROPOLIS_STEPS, size), p=rule.weights):
            owners, place = np.divmod(node, len(rule.t))
            t = rule.t[place] + rule.step * (rng.random((size, self.dim)) - 0.5) @ _turn(self.dim)
            v, ratio = np.empty(t.shape), np.log(np.cosh(t)).sum(axis=1) - np.log(rule.weights[node])
            for i in np.unique(owners):
                frame, own = rule.frames[i], owners == i
                v[own] = frame.centre + np.sinh(t[own]) @ frame.factor.T
                ratio[own] += self._share(multipliers, rule.frames, i, v[own])[0] + frame.log_det
            accepted = (ratio - current > -rng.exponential(size=size)) | (current == -np.inf)
            result[accepted], current[accepted] = v[accepted], ratio[accepted]
        return result

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        v = np.empty((len(rows), self.dim))
        for row in np.unique(rows):
            v[rows == row] = self._draw(multipliers[row], int(np.sum(rows == row)), rng)
        return self.outcomes(v)

    def _highest(self, multipliers: Array) -> Array:
        centres = np.array([frame.centre for frame in self._frames(multipliers, self._probes)] or [self._start])
        return centres[self._log_integrand(multipliers, centres)[0].argmax()]

    def centre(self, multipliers: Array) -> Array:
        return self.outcomes(np.array([self._highest(row) for row in multipliers]))

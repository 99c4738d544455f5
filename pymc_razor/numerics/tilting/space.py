"""A canonical family of two or three variables, by a lattice rule that follows its mean and covariance.

The nodes are v = centre + L sinh(t), where L L' is the covariance and t runs over a cubic lattice. That is
the trapezoid rule, whose error falls exponentially for a smooth integrand. The lattice is turned by an
irrational angle, so that its errors along a kink average out.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from pymc_razor.compat import Array
from pymc_razor.numerics.tilting.measure import EPSILON, LARGEST_FEATURE, Moments, Undefined, cumulants_of, rises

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


@functools.cache
def _turn(dim: int) -> Array:
    angles = np.triu(np.sqrt(np.arange(2.0, 2 + dim * dim).reshape(dim, dim)) / 3, 1)
    return linalg.expm(angles - angles.T)


@functools.lru_cache(maxsize=16)
def _lattice(dim: int, step: float, radius: float) -> tuple[Array, Array, Array]:
    """t, sinh t and the log of each node's volume."""
    line = step * np.arange(-int(radius / step), int(radius / step) + 1)
    t = np.stack(np.meshgrid(*[line] * dim, indexing="ij"), axis=-1).reshape(-1, dim)
    t = t[(t**2).sum(axis=1) <= radius**2] @ _turn(dim)
    return t, np.sinh(t), np.log(step * np.cosh(t)).sum(axis=1)


@dataclass(frozen=True)
class _Rule:
    centre: Array
    root: Array
    step: float
    t: Array
    v: Array
    features: Array
    weights: Array
    log_z: float


class Space:
    """A continuous base in unconstrained coordinates v. Each row of multipliers has its own nodes."""

    starts = 3

    def __init__(self, columns: Callable[[Array], Array], outcomes: Callable[[Array], Array], start: Array) -> None:
        """`columns` gives the base's log density in v, and the features."""
        self._columns, self.outcomes, self._start, self.dim = columns, outcomes, start, len(start)
        v = start + _lattice(self.dim, COARSEST, 2.0)[1]
        values = columns(v)
        if (found := np.argwhere(np.isnan(values[:, 1:]) & (values[:, :1] > -np.inf))).size:
            raise Undefined(found[0, 1], outcomes(v[found[:1, 0]])[0])
        self.count = values.shape[1] - 1
        self.ranges = np.array([[-np.inf], [np.inf]]).repeat(self.count, axis=1)
        # Far points along the axes, the diagonals and many other directions, at which Z is seen to diverge.
        others = _lattice(self.dim, COARSEST, 2.0)[0]
        directions = np.vstack([np.indices([3] * self.dim).reshape(self.dim, -1).T - 1.0, others])
        directions = directions[directions.any(axis=1)]
        directions /= np.abs(directions).max(axis=1, keepdims=True)
        far = start + np.multiply.outer(np.r_[np.geomspace(8, 128, 5), 1e4, 1e8, 1e16], directions)
        self._far = self._usable(far.reshape(-1, self.dim)).reshape(*far.shape[:2], -1)

    def _usable(self, v: Array) -> Array:
        values = self._columns(v)
        spoilt = ~((np.abs(values[:, 1:]) < LARGEST_FEATURE).all(axis=1) & (values[:, 0] < np.inf))
        values[spoilt] = np.r_[-np.inf, np.zeros(values.shape[1] - 1)]
        return values

    def _heights(self, multipliers: Array, v: Array) -> tuple[Array, Array]:
        values = self._usable(v)
        return values[:, 0] + values[:, 1:] @ multipliers, values[:, 1:]

    def _rule(self, multipliers: Array, centre: Array, root: Array, step: float, radius: float) -> _Rule:
        t, z, log_volumes = _lattice(self.dim, step, radius)
        v = centre + z @ root.T
        heights, features = self._heights(multipliers, v)
        heights += log_volumes
        weights = np.exp(heights - heights.max())
        log_z = heights.max() + np.log(weights.sum()) + np.linalg.slogdet(root)[1]
        return _Rule(centre, root, step, t, v, features, weights / weights.sum(), log_z)

    def _located(self, multipliers: Array) -> tuple[Array, Array] | None:
        """The mean and a root of the covariance, by matching tempered weights until they need no tempering."""
        centre, root = self._start, np.eye(self.dim)
        _, z, log_volumes = _lattice(self.dim, COARSEST, RADII[0])
        untempered = 0
        for _ in range(MOST_RELOCATIONS):
            heights = self._heights(multipliers, centre + z @ root.T)[0]
            if not np.isfinite(heights.max()):
                return None
            for power in 0.25 ** np.arange(100):
                weights = special.softmax(power * (heights - heights.max()) + log_volumes)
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
                return centre, np.linalg.qr(root.T, mode="r").T
        return None

    def rule(self, multipliers: Array) -> tuple[_Rule | None, float]:
        """The finest rule that is needed and its error. Without a rule, ln Z in place of the error."""
        if rises(self._far, multipliers):
            return None, np.inf
        if (frame := self._located(multipliers)) is None:
            return None, np.nan
        for radius in RADII:
            coarse = self._rule(multipliers, *frame, COARSEST, radius)
            rim = coarse.weights[(coarse.t**2).sum(axis=1) > (radius - COARSEST) ** 2].sum()
            if rim < TOLERANCE:
                break
        changes = [np.inf]
        while True:
            fine = self._rule(multipliers, *frame, coarse.step / REFINEMENT, radius)
            means = [rule.weights @ rule.features for rule in (coarse, fine)]
            spreads = np.sqrt(fine.weights @ (fine.features - means[1]) ** 2) + 1e-6 * np.abs(means[1]) + 1e-300
            changes.append(max(abs(fine.log_z - coarse.log_z), *(np.abs(means[1] - means[0]) / spreads)))
            noise = EPSILON * np.abs(multipliers) @ (np.abs(means[1]) + spreads)
            is_last = len(fine.t) * REFINEMENT**self.dim > MOST_NODES
            if is_last or not changes[-1] > TOLERANCE * (len(fine.t) / 1000) ** 1.5 + 10 * noise:
                # The change is the coarser rule's error. The finer one's is less by the rate seen so far.
                rate = min(1.0, changes[-1] / changes[-2]) if len(changes) > 2 else 1.0
                return fine, changes[-1] * max(rate, 0.1) + rim + noise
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
        nodes = rng.choice(len(rule.t), (METROPOLIS_STEPS, size), p=rule.weights)
        for node in nodes:
            t = rule.t[node] + rule.step * (rng.random((size, self.dim)) - 0.5) @ _turn(self.dim)
            v = rule.centre + np.sinh(t) @ rule.root.T
            ratio = self._heights(multipliers, v)[0] + np.log(np.cosh(t)).sum(axis=1) - np.log(rule.weights[node])
            accepted = (ratio - current > -rng.exponential(size=size)) | (current == -np.inf)
            result[accepted], current[accepted] = v[accepted], ratio[accepted]
        return result

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        v = np.empty((len(rows), self.dim))
        for row in np.unique(rows):
            v[rows == row] = self._draw(multipliers[row], int(np.sum(rows == row)), rng)
        return self.outcomes(v)

    def centre(self, multipliers: Array) -> Array:
        return self.outcomes(np.array([(self._located(row) or [self._start])[0] for row in multipliers]))

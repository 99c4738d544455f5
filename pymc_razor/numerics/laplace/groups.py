"""Integrals over many independent groups of one to three values, by adaptive Gauss-Hermite quadrature.

Each group's rule is centred and scaled to its own density (Pinheiro and Bates 1995). All the groups take their k-th
node at once, so a rule of K nodes costs K evaluations of the whole model.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.laplace.field import Given, take

# A rule is left where it is if it is off by less than this many standard deviations, and its precision by this share.
SLACK = 0.3
ADAPTING_STEPS = 60
# The first limit on a step of the centre, in standard deviations.
FIRST_REACH = 4.0
# Nats. The centre of a skewed density's frame lies somewhat below its top, but not this far.
FAR_DOWNHILL = 3.0
METROPOLIS_STEPS = 4
PROPOSAL_DOF = 6.0


@dataclass(frozen=True, eq=False)
class NormalRule:
    """Nodes of shape (node, dim) and log weights, for the integral of a function that is like a standard normal."""

    nodes: Array
    log_weights: Array

    @staticmethod
    def product(nodes: Array, log_weights: Array, dim: int) -> "NormalRule":
        index = np.array(list(itertools.product(range(len(nodes)), repeat=dim)))
        return NormalRule(nodes[index], log_weights[index].sum(axis=1))


@functools.cache
def hermite_rule(count: int, dim: int) -> NormalRule:
    """Gauss-Hermite quadrature with `count` nodes on each axis."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return NormalRule.product(nodes, np.log(weights) + nodes**2 / 2, dim)


@functools.cache
def far_rule(dim: int) -> NormalRule:
    """A fine rule that reaches dozens of standard deviations, for heavy tails, kinks and further peaks."""
    step, reach = {1: (0.08, 4.4), 2: (0.2, 3.0), 3: (0.3, 2.1)}[dim]
    t = np.linspace(-reach, reach, 2 * round(reach / step) + 1)
    return NormalRule.product(1.5 * np.sinh(t), np.log(1.5 * (t[1] - t[0]) * np.cosh(t)), dim)


@dataclass(frozen=True)
class Frames:
    """Where each group's rule lies, for each point: its nodes are at centre + factor @ node."""

    centre: Array
    """Of shape (point, group, dim)."""
    factor: Array
    """Of shape (point, group, dim, dim)."""

    def place(self, nodes: Array) -> Array:
        """The values for nodes of shape (node, dim) or (point, node, group, dim), in the latter shape."""
        nodes = nodes[None, :, None] if nodes.ndim == 2 else nodes
        return self.centre[:, None] + sum(
            self.factor[:, None, ..., i] * nodes[..., [i]] for i in range(nodes.shape[-1])
        )

    @property
    def log_det(self) -> Array:
        return (
            np.log(np.abs(self.factor[..., 0, 0])) if self.factor.shape[-1] == 1 else np.linalg.slogdet(self.factor)[1]
        )


def _quadratic(rule: NormalRule, values: Array) -> tuple[Array, Array, Array]:
    """The slope of the quadratic that fits values at a Hermite rule's nodes, and its curvature's eigensystem."""
    dim, weights = rule.nodes.shape[1], np.exp(rule.log_weights - (rule.nodes**2).sum(axis=1) / 2)
    weights, values = weights / weights.sum(), (values - values[:, [len(weights) // 2]]).swapaxes(1, 2)
    bowls = np.eye(dim) - rule.nodes[:, :, None] * rule.nodes[:, None]
    curvature = (values @ (weights[:, None] * bowls.reshape(-1, dim**2))).reshape(*values.shape[:2], dim, dim)
    is_known = np.isfinite(curvature).all(axis=(2, 3))
    # Where a node has no density, the rule is too wide: it stays put and shrinks.
    curvature = np.where(is_known[..., None, None], curvature, 16 * np.eye(dim))
    slope = np.where(is_known[..., None], values @ (weights[:, None] * rule.nodes), 0.0)
    sizes, axes = (curvature[..., 0], np.ones(curvature.shape)) if dim == 1 else np.linalg.eigh(curvature)
    return slope, sizes, axes


def _is_settled(slope: Array, curvatures: Array, slack: float) -> Array:
    return ((np.abs(slope) < slack) & (np.abs(curvatures - 1) < slack)).all(axis=(1, 2))


@dataclass(frozen=True)
class GroupQuadrature:
    """A log density that is a sum over independent groups, with the rule by which each group is integrated."""

    values: Callable[[Given, Array], Array]
    """Each group's log density, from shape (point, node, group, dim) to (point, node, group)."""
    rule: NormalRule
    anchor: Frames
    """The frames, for one point, from which those of all points start."""

    def _anchored(self, count: int) -> Frames:
        return Frames(*(np.repeat(array, count, axis=0) for array in (self.anchor.centre, self.anchor.factor)))

    def adapt(self, given: Given, count: int, slack: float = SLACK / 2) -> Frames:
        """Frames that fit each group's density, by Newton's steps on three nodes to an axis.

        A density that is far from normal has no frame that fits well, so `slack` grows after the first few steps.
        """
        frames, small = self._anchored(count), hermite_rule(3, self.rule.nodes.shape[1])
        centre, factor = frames.centre, frames.factor
        active, reach, last = np.arange(count), np.full(centre.shape[:2], FIRST_REACH), np.zeros(centre.shape)
        heights = np.full(reach.shape, -np.inf)
        for done in range(ADAPTING_STEPS):
            values = self.values(take(given, active), Frames(centre[active], factor[active]).place(small.nodes))
            # A steep wall at one node misleads the fit. A step that went far downhill is undone, and the rule shrinks.
            has_fallen = ~(values[:, len(small.nodes) // 2] >= heights[active] - FAR_DOWNHILL)
            heights[active] = np.fmax(heights[active], values[:, len(small.nodes) // 2])
            centre[active] -= last[active] * has_fallen[..., None]
            slope, curvatures, axes = _quadratic(small, np.where(has_fallen[:, None], np.nan, values))
            # A rule widens slowly, and each step that turns back halves the longest step allowed.
            scales = np.clip(curvatures, 1 / 9, 1e4) ** -0.5
            turned = axes * scales[..., None, :]
            step = np.einsum("pgji,pgj->pgi", turned, slope)
            new = np.einsum("pgij,pgjk->pgik", factor[active], turned)
            turns_back = np.einsum("pgij,pgj,pgi->pg", new, step, last[active]) < 0
            reach[active] *= np.where(turns_back, 0.5, 2.0)
            step *= np.minimum(1, reach[active] / (2e-300 + 2 * np.linalg.norm(step, axis=2)))[..., None]
            last[active] = np.einsum("pgij,pgj->pgi", new, step)
            centre[active], factor[active] = centre[active] + last[active], new
            is_void = ~np.isfinite(values).any(axis=1).all(axis=1)
            if not (active := active[~_is_settled(slope, curvatures, slack * 1.3 ** max(done - 3, 0)) & ~is_void]).size:
                break
        return frames

    def terms(self, given: Given, count: int) -> tuple[Frames, Array]:
        """The frames, and the log of each node's share of each group's integral, of shape (point, node, group)."""
        frames = self._anchored(count)
        values = np.array(self.values(given, frames.place(self.rule.nodes)))
        if (rows := np.flatnonzero(~_is_settled(*_quadratic(self.rule, values)[:2], SLACK))).size:
            moved = self.adapt(take(given, rows), len(rows))
            frames.centre[rows], frames.factor[rows] = moved.centre, moved.factor
            values[rows] = self.values(take(given, rows), moved.place(self.rule.nodes))
        return frames, values + self.rule.log_weights[:, None] + frames.log_det[:, None]

    def is_concave(self, given: Given) -> bool:
        """Whether the log density of every group of one value is concave at one point, far to both sides."""
        nodes = far_rule(1).nodes
        slopes = np.diff(self.values(given, self.anchor.place(nodes))[0], axis=0) / np.diff(nodes, axis=0)
        return not np.any(np.diff(slopes, axis=0) > 1e-3 * (1 + np.abs(slopes[1:])))

    def log_mass_by(self, rule: NormalRule, given: Given, frames: Frames) -> Array:
        """The whole log integral by another rule. Nodes so far out that floating point fails count for nothing."""
        parts = []
        for some in np.array_split(np.arange(len(rule.nodes)), 1 + len(rule.nodes) // len(self.rule.nodes)):
            values = self.values(given, frames.place(rule.nodes[some])) + rule.log_weights[some, None]
            parts.append(log_sum_exp(np.where(values < np.inf, values, -np.inf), axis=1))
        return (log_sum_exp(np.array(parts), axis=0) + frames.log_det).sum(axis=1)

    def draw(self, given: Given, frames: Frames, rng: np.random.Generator) -> Array:
        """Values of shape (point, group, dim), by a few independence moves from a t density in each frame."""
        count, groups, dim = frames.centre.shape
        shape = (count, METROPOLIS_STEPS + dim, groups)
        nodes = rng.standard_normal((*shape, dim)) * np.sqrt(PROPOSAL_DOF / rng.chisquare(PROPOSAL_DOF, (*shape, 1)))
        trials = frames.place(nodes)
        tails = (PROPOSAL_DOF + dim) / 2 * np.log1p((nodes**2).sum(axis=3) / PROPOSAL_DOF)
        weights = np.nan_to_num(self.values(given, trials) + tails, nan=-np.inf, neginf=-np.inf)
        chosen, weight = trials[:, 0], weights[:, 0]
        for k in range(1, shape[1]):
            moves = weights[:, k] + rng.standard_exponential(weight.shape) > weight
            chosen, weight = np.where(moves[..., None], trials[:, k], chosen), np.where(moves, weights[:, k], weight)
        # Between close walls every trial may be impossible.
        return np.where(weight[..., None] > -np.inf, chosen, frames.centre)

"""Up to three normal effects to a group, under any likelihood and link.

Groups are simulated, and their effects are integrated out by the quadrature that the evidence uses. A group's score is
the mean of its score given the effects, over their posterior (Fisher's identity).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program, evaluate, fold
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.surgery import stabilise, substitute
from pymc_razor.information.derivatives import derivative
from pymc_razor.information.layers import NotThisLayer, standardise
from pymc_razor.information.probes import FailedAudit, Probes
from pymc_razor.information.simulation import (
    FEWEST_SCORES,
    REFUTED,
    VALUES_AT_ONCE,
    CannotSimulate,
    ParameterVector,
    SimulatedRule,
    distance_from_zero,
    trial_scores,
)
from pymc_razor.information.terms import Source
from pymc_razor.model.latent.groups import Groups, groups_of
from pymc_razor.model.reading.model_graph import Observed
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.laplace.field import Given, take
from pymc_razor.numerics.laplace.groups import Frames, GroupQuadrature, hermite_rule
from pymc_razor.numerics.laplace.sparsity import differs, find_pattern

# For one, two and three effects, the nodes on each axis of rules that get finer.
NODES = {1: (5, 9, 15, 25, 41, 71), 2: (3, 5, 9, 15, 25), 3: (3, 5, 7, 11)}
# A rule is fine enough if the next changes the log prior by less than the first. At the second the finest has failed.
SETTLED, FAILED = 0.004, 0.05
# The groups that are simulated at each point, and the most rows times nodes that they may take.
GROUPS, MOST_WORK = 512, 2**19
FIRST_WIDTH = 0.3
LINE_NODES = 257


@dataclass(eq=False)
class GroupedRule(SimulatedRule):
    """A rule whose last draw is the standard noise behind the effects, and whose pieces are the rows given that."""

    groups: Groups
    is_fine: bool = False
    """Whether to look at each point for a quadrature that is fine enough, and not to take the coarsest."""

    def sharpen(self, factor: int) -> None:
        self.sets, self.is_fine = self.sets * factor, True

    @cached_property
    def _at_nodes(self) -> dict[tuple[int, bool], Program]:
        return {}

    @cached_property
    def _slopes(self) -> list[Tensor]:
        """Of the rows, along each parameter and then along each effect of every group at once."""
        noise, size = self.data[-1], self.data[-1].type.shape[0]
        moves: list[tuple[Tensor, Array]] = [(self.parameters, unit) for unit in np.eye(len(self.example))]
        moves += [(noise, 1.0 * np.isin(np.arange(size), column)) for column in self.groups.entries.T]
        changes = [derivative(self.pieces, symbol, pt.constant(unit), self.examples) for symbol, unit in moves]
        return fold(changes, self.examples)

    def by_group(self, rows: Array) -> Array:
        """Sums over the last axis."""
        sizes = self.groups.present.sum(axis=1)
        return np.add.reduceat(rows[..., self.groups.rows[self.groups.present]], np.cumsum(sizes) - sizes, axis=-1)

    def _evaluate(self, given: Given, offsets: Array, with_slopes: bool) -> list[Array]:
        """The groups' log densities, at offsets of shape (data set, node, group, effect) from the true noise."""
        *others, true = given
        entries, count = self.groups.entries, offsets.shape[1]
        if (key := (count, with_slopes)) not in self._at_nodes:
            noise, examples = pt.tensor(dtype="float64", shape=(count, true.shape[1])), self.examples
            del examples[self.data[-1]]
            graphs = vectorize_graph([self.pieces, *(self._slopes if with_slopes else ())], {self.data[-1]: noise})
            graphs = [pt.broadcast_to(graph, (count, self.groups.present.sum())) for graph in graphs]
            self._at_nodes[key] = Program(examples | {noise: np.zeros(noise.type.shape)}, graphs)
        effects = offsets + (true[:, entries] * (entries >= 0))[:, None]
        values = np.zeros((len(true), count, true.shape[1]))
        values[..., entries[entries >= 0]] = effects[..., entries >= 0]
        found = [self.by_group(rows) for rows in self._at_nodes[key](*others, values)]
        found[0] = np.where(found[0] < np.inf, found[0] - (effects**2).sum(axis=-1) / 2, -np.inf)
        for slope, effect in zip(found[1 + len(self.example) :], np.moveaxis(effects, -1, 0), strict=False):
            slope -= effect
        return found

    def has_jumps(self, point: Array, data: Sequence[Array]) -> bool:
        """Whether a group's density changes along a line of its effects by more than its slopes add up to."""
        line = np.linspace(-1, 1, LINE_NODES)
        offsets = np.broadcast_to(line[:, None, None], (1, LINE_NODES, *self.groups.entries.shape))
        values, *slopes = (x[0] for x in self._evaluate([point, *(x[:1] for x in data)], offsets, True))
        along = np.sum(slopes[len(self.example) :], axis=0)
        missed = np.abs(np.diff(values, axis=0) / (line[1] - line[0]) - (along[1:] + along[:-1]) / 2)
        return bool(np.any(np.isfinite(missed) & (missed > 3 * np.nanmax(np.abs(along), axis=0))))

    def _frames(self, given: Given) -> Frames:
        count, dim = self.groups.entries.shape
        start = Frames(np.zeros((1, count, dim)), np.tile(FIRST_WIDTH * np.eye(dim), (1, count, 1, 1)))
        quadrature = GroupQuadrature(lambda g, x: self._evaluate(g, x, False)[0], hermite_rule(3, dim), start)
        return quadrature.adapt(given, len(given[0]))

    def _scores_by(self, nodes: int, given: Given, frames: Frames) -> Array:
        dim, size, found = self.groups.entries.shape[1], len(self.example), []
        rule, count = hermite_rule(nodes, dim), len(given[0])
        normal = np.exp(rule.log_weights - (rule.nodes**2).sum(axis=1) / 2)
        work = count * len(normal) * self.size * (size + dim)
        for some in np.array_split(np.arange(count), min(count, 1 + work // VALUES_AT_ONCE)):
            offsets = Frames(frames.centre[some], frames.factor[some]).place(rule.nodes)
            values, *slopes = (x.swapaxes(1, 2) for x in self._evaluate(take(given, some), offsets, True))
            both = np.stack(slopes, axis=-1)
            is_known = np.isfinite(values) & np.isfinite(both).all(axis=-1)
            both, terms = np.where(is_known[..., None], both, 0.0), np.where(is_known, values, -np.inf)
            terms += rule.log_weights
            weights = np.exp(terms - log_sum_exp(terms, axis=-1)[..., None])[..., None, :]
            means = weights @ both
            # The slopes in the effects have a mean of zero. Taking out what they predict of the scores keeps those
            # exact where the data fix the effects so closely that a score is a small difference of large terms.
            moments = (both[..., size:].mT * (0.999 * weights + 0.001 * normal / normal.sum())) @ both
            spread = moments[..., size:] * (1 + 1e-10 * np.eye(dim)) + 1e-100 * np.eye(dim)
            is_usable = np.isfinite(moments).all(axis=(-2, -1), keepdims=True)
            shares = np.linalg.solve(np.where(is_usable, spread, np.eye(dim)), moments[..., :size])
            found.append((means[..., :size] - means[..., size:] @ shares)[..., 0, :])
        return np.concatenate(found)

    def _enough_nodes(self, given: Given, frames: Frames) -> int | None:
        """The coarsest rule that the next one confirms on some of the data sets, or None if there is none."""
        some, ladder = slice(-(-GROUPS // len(self.groups.rows))), NODES[self.groups.entries.shape[1]]
        given, frames, last = take(given, some), Frames(frames.centre[some], frames.factor[some]), np.nan
        unit = np.eye(len(self.example))
        for coarser, nodes in zip((0, *ladder), ladder, strict=False):
            scores = self._scores_by(nodes, given, frames).reshape(-1, len(self.example))
            # The small additions let parameters that the groups cannot tell apart pass.
            root = np.linalg.slogdet(scores.T @ scores * (1 + 1e-8 * unit) + 1e-200 * unit)[1] / 2
            if (gap := abs(root - last)) < SETTLED:
                return coarser
            last = root
        return nodes if gap < FAILED else None

    def scores(self, a: Array, data: Sequence[Array]) -> Array:
        """The scores of the groups, with their effects integrated out."""
        given, found = [np.repeat(a, self.sets, axis=0), *data], []
        dim, shape = self.groups.entries.shape[1], (len(a), self.sets, len(self.groups.rows), a.shape[1])
        count = len(a) if self.is_fine else min(len(a), 1 + len(given[0]) * self.size * 3**dim // VALUES_AT_ONCE)
        for some in np.array_split(np.arange(len(given[0])), count):
            frames = self._frames(own := take(given, some))
            nodes = self._enough_nodes(own, frames) if self.is_fine else NODES[dim][0]
            found.append(self._scores_by(nodes, own, frames) if nodes else np.full(shape[1:], np.nan))
        return np.concatenate(found).reshape(shape)


def _find_groups(rule: SimulatedRule, trials: Sequence[tuple[Array, list[Array], Array]]) -> Groups:
    """Group the rows by the noise that moves them at the first trials, and check that at all of them."""
    program, rng, size = Program(rule.examples, [rule.pieces]), np.random.default_rng(0), rule.data[-1].type.shape[0]

    def changes(masks: Array, count: int) -> Array:
        shifts, found = np.vstack([np.zeros(size), masks * rng.uniform(0.1, 0.5, size)]), []
        for point, data, _ in trials[:count]:
            held = (np.broadcast_to(x[0], (len(shifts), *x.shape[1:])) for x in (point, *data[:-1]))
            (values,) = program(*held, data[-1][0] + shifts)
            found.append(differs(values[1:], values[0]))
        return np.any(found, axis=0)

    groups = groups_of(find_pattern(lambda masks: changes(masks, 3), trials[0][2].shape[1], size))
    if (dim := groups.entries.shape[1]) > max(NODES):
        raise NotThisLayer(f"a group of rows shares {dim} latent values, and the limit is {max(NODES)}")
    for is_held in rng.random((8, len(groups.rows))) < 0.5:
        moved = changes(~np.isin(np.arange(size), groups.entries[is_held])[None], len(trials))[0]
        if moved[groups.rows[is_held][groups.present[is_held]]].any():
            raise FailedAudit("the rows that an effect moves are not the same for all values of the parameters")
    return groups


def _audit_scores(rule: GroupedRule, trials: Sequence[tuple[Array, list[Array], Array]]) -> None:
    """A score given the true effects, by differences, must be the integrated one plus noise that is unrelated to it."""
    if any(rule.has_jumps(point, data) for point, data, _ in trials):
        raise NotThisLayer("the likelihood jumps as an effect changes")
    distances = []
    for point, data, slopes in trials[:3]:
        scores = rule.scores(point, data)[0].reshape(-1, point.size)
        rest = rule.by_group(slopes.mT).mT.reshape(scores.shape) - scores
        # The jitter hides the rounding of differences, where the effects leave a score as it is.
        rest += 1e-2 * scores.std(axis=0) * np.random.default_rng(0).standard_normal(scores.shape)
        distances.append(distance_from_zero(np.hstack([scores, rest * scores])) if np.isfinite(rest).all() else np.inf)
    if not np.median(distances) < REFUTED:
        raise FailedAudit("quadrature over the effects does not give the scores of simulated groups")


def simulated_group_source(
    probes: Probes, latent: Sequence[str], observed: Sequence[Observed], *, shortcuts: bool
) -> Source:
    """The information in independent groups, with their effects integrated out."""
    layer, data = standardise(probes.model_graph, latent), {}
    densities, noise = [], pm.Normal.dist(size=len(layer.zeros))
    for seen in observed:
        y = pt.tensor(dtype=seen.rv.dtype, shape=seen.data.shape)
        data[y] = seen.data.astype(y.dtype)
        densities.append(probes.log_density(seen.rv, y, data[y]).ravel())
    examples = probes.model_graph.examples | data | {layer.noise: layer.zeros}
    (rows,) = fold(substitute([pt.concatenate(densities)], layer.values), examples)
    (rows,) = stabilise(in_logarithms([rows], examples)) if shortcuts else [rows]
    layer.audit(probes, observed, substitute([rows.sum()], data)[0])
    draws = substitute(substitute([probes.alone(seen.rv) for seen in observed], layer.values), {layer.noise: noise})
    count = evaluate([rows], examples)[0].size
    try:
        vector = ParameterVector(probes, rows)
        *draws, rows = vector.express([*draws, noise, rows])
        parts = (vector.symbol, vector.example, draws, [*data, layer.noise], rows)
        plain = SimulatedRule(*parts, max(32, min(128, 2**15 // count)))
        with np.errstate(all="ignore"):
            trials = trial_scores(plain, vector.points)
            groups = _find_groups(plain, trials)
            size, dim = groups.entries.shape
            sets = min(-(-GROUPS // size), MOST_WORK // (count * NODES[dim][0] ** dim))
            if sets * size < FEWEST_SCORES:
                most = MOST_WORK // NODES[dim][0] ** dim
                limits = f"{most:,} rows in all and {most // FEWEST_SCORES:,} to a group"
                raise CannotSimulate(f"{count:,} rows in {size:,} groups are beyond the limits of {limits}")
            rule = GroupedRule(*parts, sets, groups)
            _audit_scores(replace(rule, sets=plain.sets, is_fine=True), trials)
    except CannotSimulate as reason:
        raise NotThisLayer(str(reason)) from None
    return Source(observed[0].name, (), vector.terms(rule))

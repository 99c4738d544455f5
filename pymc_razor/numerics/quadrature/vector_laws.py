"""Expectations of a log likelihood under a distribution of vectors, by a ladder of ever larger rules.

The first two rules of a ladder match only the moments that a likelihood of the truth's own kind reads.
They agree if the likelihood is of that kind. Nodes have shape (nodes, rows, entries).
"""

import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special, stats

from pymc_razor.array_types import Array
from pymc_razor.numerics.quadrature.laws import Integrand, OutcomeRule
from pymc_razor.numerics.quadrature.rules import compositions, tensor_grid

# Nodes times rows.
MOST_OUTCOMES = 50_000
# Relative. Rules that differ by more are not estimates of the same thing.
GROSS = 1e-4


class NoRule(Exception):
    """No two rules of the ladder agree."""


class VectorQuadrature:
    """Rules for a distribution of vectors: the first of a ladder that agrees with the next."""

    def __init__(self, ladder: Callable[[], Iterator[OutcomeRule]]) -> None:
        self.ladder, self.crude = ladder, next(ladder())
        self.extremes = self.crude.nodes

    def rules(self, integrand: Integrand, kinks: Array, tolerance: Array) -> tuple[OutcomeRule, OutcomeRule]:
        measured = ((rule, rule.divergence(integrand(rule.nodes))) for rule in self.ladder())
        rows = self.crude.weights.shape[1]
        for (rule, coarse), (check, fine) in itertools.pairwise(measured):
            gap, size = np.abs(coarse - fine) / rows, 1 + (np.abs(fine) + abs(check.entropy)) / rows
            if np.all(gap <= np.maximum(tolerance, 1e-12 * size)):
                return rule, check
        if not np.median(gap / size) < GROSS:
            raise NoRule
        return rule, check


def _axes(mean: Array, factor: Array, entropy: float) -> Iterator[OutcomeRule]:
    """Two rules with this mean and the covariance `factor @ factor.T`."""
    rows, size = mean.shape
    turned = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size)))[0]
    for basis, radii in ((np.eye(size), [1.0]), (turned, np.sqrt([0.1, 1.9]))):
        z = np.sqrt(size) * np.vstack([sign * radius * basis for radius in radii for sign in (1, -1)])
        yield OutcomeRule(mean + np.einsum("rij,kj->kri", factor, z), np.full((len(z), rows), 1 / len(z)), entropy)


def independent(mean: Array, spread: Array, entropy: float) -> VectorQuadrature:
    """Independent entries, which only a normal likelihood can be averaged over."""
    return VectorQuadrature(lambda: _axes(mean, spread[:, :, None] * np.eye(mean.shape[1]), entropy))


def product(values: Array, masses: Array, entropy: float) -> VectorQuadrature:
    """Every vector of independent entries, whose values and masses have the shape (values, rows, entries)."""
    count, rows, size = values.shape
    if count**size * rows > MOST_OUTCOMES:
        raise NoRule
    index = tensor_grid([np.arange(count)] * size)[:, None]
    nodes, weights = (np.take_along_axis(part, index, axis=0) for part in (values, masses))
    return VectorQuadrature(lambda: iter([OutcomeRule(nodes, weights.prod(axis=-1), entropy)] * 2))


def elliptical(mean: Array, scale: Array, dof: float) -> VectorQuadrature:
    """The multivariate t with these scale matrices, or the normal if `dof` is infinite."""
    (rows, size), factor = mean.shape, np.linalg.cholesky(scale)
    is_normal = np.isinf(dof)
    standard = stats.multivariate_normal(np.zeros(size)) if is_normal else stats.multivariate_t(np.zeros(size), df=dof)
    entropy = float(rows * standard.entropy() + np.linalg.slogdet(factor)[1].sum())

    def ladder() -> Iterator[OutcomeRule]:
        # Without a variance these rules are arbitrary, and they disagree.
        spread = 1.0 if is_normal or dof <= 2 else np.sqrt(dof / (dof - 2))
        yield from itertools.islice(_axes(mean, spread * factor, entropy), 2 if dof > 2 else 1)
        for step, count in ((0.5, 16), (0.35, 32), (0.25, 64), (0.18, 96)) if size == 2 else ():
            # The trapezoid rule in the angle, and in the normal score of the radius.
            z, angles = np.arange(-8, 9, step), 2 * np.pi * np.arange(count) / count
            log_tail = special.log_ndtr(-z)
            radii = np.sqrt(-2 * log_tail if is_normal else dof * np.expm1(-2 * log_tail / dof))
            points = (radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])).reshape(-1, 2)
            weights = np.repeat(stats.norm.pdf(z) * step / count, count)
            if len(points) * rows <= MOST_OUTCOMES:
                yield OutcomeRule(
                    mean + np.einsum("rij,kj->kri", factor, points), np.tile(weights[:, None], rows), entropy
                )
        if dof <= 2 and size != 2:
            raise NoRule

    return VectorQuadrature(ladder)


def multinomial(total: Array, p: Array) -> VectorQuadrature:
    rows, size = p.shape

    def rule(nodes: Array, weights: Array) -> OutcomeRule:
        nodes = np.where(weights[..., None] > 0, nodes, nodes[weights.argmax(axis=0), np.arange(rows)])
        return OutcomeRule(nodes, weights, float(-(weights * log_mass(nodes)).sum()))

    def log_mass(y: Array) -> Array:
        return special.gammaln(total + 1) + (special.xlogy(y, p) - special.gammaln(y + 1)).sum(axis=-1)

    def ladder() -> Iterator[OutcomeRule]:
        # Against another multinomial the log ratio is linear in the counts.
        units, part = np.eye(size)[:, None], np.ceil(total / 2)[:, None]
        yield rule(units * total[:, None], p.T)
        pairs = units[:, None] * part + units[None] * (total[:, None] - part)
        yield rule(pairs.reshape(-1, rows, size), (p.T[:, None] * p.T).reshape(-1, rows))
        most = int(total.max())
        if math.comb(most + size - 1, size - 1) * rows <= MOST_OUTCOMES:
            nodes = compositions(most, size)[:, None] - np.eye(size)[-1] * (most - total)[:, None]
            yield from [rule(nodes, np.where(nodes[..., -1] >= 0, np.exp(log_mass(nodes)), 0))] * 2

    return VectorQuadrature(ladder)


def dirichlet(alpha: Array) -> VectorQuadrature:
    rows, size = alpha.shape
    mean_logs = special.digamma(alpha) - special.digamma(alpha.sum(axis=1, keepdims=True))
    entropy = float(sum(stats.dirichlet(row).entropy() for row in alpha))

    def ladder() -> Iterator[OutcomeRule]:
        # Any outcomes will do for another Dirichlet, with weights that give the logarithms their means.
        spread = np.minimum(np.sqrt(special.polygamma(1, alpha)), 3)
        for reach in (1.0, 1.7):
            steps = reach * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])[:, None] * spread
            logs = special.log_softmax(np.log(alpha) + steps, axis=-1)
            features = np.concatenate([np.ones((len(logs), rows, 1)), (logs - mean_logs) / spread], axis=-1)
            yield OutcomeRule(np.exp(logs), np.linalg.pinv(features.swapaxes(0, 1))[:, 0].T, entropy)

    return VectorQuadrature(ladder)

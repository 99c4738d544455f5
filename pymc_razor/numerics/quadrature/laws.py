"""Expectations of a log likelihood under independent scalar distributions, as sums over fixed outcomes.

The razor multiplies such an expectation by the sample size, so it needs up to thirteen digits. Arrays
have nodes on one axis and rows on the next.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.bisection import bisect
from pymc_razor.numerics.core.widths import locate_at_all_scales
from pymc_razor.numerics.quadrature.maps import Interval
from pymc_razor.numerics.quadrature.panels import NODES, Continuum, Domain, Lattice, adapt_edges, halve_all

# A support of no more integers than this is summed term by term.
FEW_INTEGERS = 64
ROUNDING = 2e-14
# Points at which a density is scanned for jumps, if there are few rows.
SCANNED, MOST_JUMPS = 2**14, 2000

LogDensity: TypeAlias = Callable[[Array], Array]
Integrand: TypeAlias = Callable[[Array], Array]
"""From nodes to the log likelihood there at each of some points, which make a new first axis."""


@dataclass(frozen=True)
class OutcomeRule:
    """Outcomes, and the share of the truth's mass that each stands for."""

    nodes: Array
    weights: Array
    entropy: float
    """Summed over the rows."""
    edges: Array | None = None
    """If the first nodes are whole panels of a continuum, their edges."""

    def divergence(self, values: Array) -> Array:
        """The sum over the rows, from an integrand's values at the nodes."""
        return -self.entropy - np.where(self.weights != 0, self.weights * values, 0).sum(axis=(-2, -1))

    def select(self, index: Array, factors: Array) -> "OutcomeRule":
        rows = np.arange(self.weights.shape[1])
        return OutcomeRule(self.nodes[index, rows], self.weights[index, rows] * factors, self.entropy)


class OutcomeQuadrature(Protocol):
    """A source of rules for expectations under one truth."""

    crude: OutcomeRule
    """Reaches as far as floating point does, with a few digits."""
    extremes: Array
    """Outcomes at the ends of the support."""

    def rules(self, integrand: Integrand, kinks: Array, tolerance: Array) -> tuple[OutcomeRule, OutcomeRule]:
        """A rule that meets each point's `tolerance` for each row, and a better one to check it by."""
        ...


@dataclass(frozen=True)
class ScalarLaw:
    """A scalar distribution for each row."""

    log_density: LogDensity
    """At an atom, the log of its mass."""
    lower: Array
    upper: Array
    is_discrete: bool
    atoms: Array
    """NaN in a row that has fewer."""
    guesses: Array
    """Places that may be near the bulk."""
    humps: Sequence[LogDensity] = field(default_factory=list)
    """The densities of the parts that are not atoms, each with one peak."""
    breaks: Sequence[Array] = field(default_factory=list)
    """Places at which the density is known to jump. No scan would find two that are close together."""


def _locate(hump: LogDensity, law: ScalarLaw) -> tuple[Array, Array]:
    """The centre and the width of a hump in each row: among the integers, or else on the line."""
    support = Interval(law.lower, law.upper)

    def log_density(v: Array) -> Array:
        if law.is_discrete:
            values = np.where((v >= law.lower) & (v <= law.upper), hump(np.clip(np.round(v), -1e15, 1e15)), -np.inf)
        else:
            y = support.from_line(v)
            values = np.where(support.holds(y), hump(y) + np.log(support.slope_at(y)), -np.inf)
        return np.where(values < np.inf, values, -np.inf)

    starts = [law.guesses, law.lower if law.is_discrete else support.to_line(law.guesses), np.zeros(len(law.lower))]
    return locate_at_all_scales(log_density, np.nan_to_num(np.vstack(starts), posinf=0.0, neginf=0.0))


def _jumps(law: ScalarLaw, axis: Continuum) -> Array:
    """The places at which a scan shows a density to jump. NaN in a row that has fewer.

    Halving panels would take a round for each bit of each place, and miss one that lies close to an edge.
    """
    rows = len(law.lower)
    # Ever sparser out to 10^13 widths, because the width is that of the tallest part, which may be a narrow spike.
    t = 4 * np.sinh(np.arcsinh(8) * np.linspace(-1, 1, max(min(SCANNED, 8 * SCANNED // rows), 8)))
    y = axis.outcome(t[:, None] + np.zeros(rows))
    p = np.nan_to_num(np.exp(law.log_density(y)), posinf=0.0)
    rises = np.diff(p, axis=0)
    before, own, after = rises[:-4], rises[2:-2], rises[4:]
    excess = np.abs(own - (before + after) / 2)
    is_jump = (excess > 5 * np.abs(after - before) + 1e-6 * p[2:-3]) & (excess * np.diff(y, axis=0)[2:-2] > 1e-14)
    index = 2 + np.argsort(~is_jump, axis=0, kind="stable")[: min(is_jump.sum(axis=0).max(), MOST_JUMPS)]
    low, high, left, right = (np.take_along_axis(a, index + side, axis=0) for a in (y, p) for side in (0, 1))
    if not index.size:
        return low
    found = bisect(lambda y: np.abs((p := np.exp(law.log_density(y))) - left) < np.abs(p - right), low, high)[1]
    return np.where(np.take_along_axis(is_jump, index - 2, axis=0), found, np.nan)


class ScalarQuadrature:
    """Rules for a `ScalarLaw`: its atoms one by one, and adaptive panels for the rest."""

    def __init__(self, law: ScalarLaw) -> None:
        self.law, self.axis, self.edges = law, None, None
        self.atoms = law.atoms
        if law.is_discrete and law.humps:
            few = np.where(np.isfinite(law.lower), law.lower, 0) + np.arange(FEW_INTEGERS + 1)[:, None]
            masses = self._masses(few, few <= law.upper)
            is_few = bool(np.all(masses[-1] == 0) and np.all(np.abs(masses.sum(axis=0) - 1) < 1e-13))
            is_few = is_few and not np.any(law.log_density(few[-1:]) > -np.inf)
            self.atoms = few[(masses > 0).any(axis=1)] if is_few else few[:0]
            self.axis, self.edges = (None, None) if is_few else self._first_panels()
        elif law.humps:
            self.axis, self.edges = self._first_panels()
        self.crude = self._rule(self.edges)
        self.extremes = self._extremes()

    def _first_panels(self) -> tuple[Domain, Array]:
        law = self.law
        kind = Lattice if law.is_discrete else Continuum
        axis, *others = (kind(law.lower, law.upper, *_locate(hump, law)) for hump in law.humps)
        edges = [axis.edges()]
        for other in others:
            own = other.edges()
            edges.append(own if isinstance(other, Lattice) else axis.place(other.outcome(own[9:-9])))
        if isinstance(axis, Continuum):
            edges.append(axis.place(np.array(law.breaks) if law.breaks else _jumps(law, axis)))
        edges += [axis.place(law.atoms + step) for step in ((0, 1) if law.is_discrete else (0,))]
        every = np.vstack(edges)
        return axis, np.sort(np.where(np.isfinite(every), every, edges[0][0]), axis=0)

    def _masses(self, nodes: Array, lengths: Array) -> Array:
        masses = lengths * np.exp(self.law.log_density(np.nan_to_num(nodes, posinf=0.0, neginf=0.0)))
        return np.where(np.isfinite(masses) & np.isfinite(nodes), masses, 0.0)

    def _panels(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The nodes and weights of panels, one panel after another."""
        assert self.axis is not None
        nodes, lengths = (part.reshape(*low.shape[:-2], -1, low.shape[-1]) for part in self.axis.nodes(low, high))
        return nodes, self._masses(nodes, lengths)

    def _from(self, nodes: Array, weights: Array, edges: Array | None) -> OutcomeRule:
        """Nodes without weight are moved to where the likelihood cannot fail for their sake."""
        heaviest = np.take_along_axis(nodes, weights.argmax(axis=0)[None], axis=0)
        nodes = np.where(weights != 0, nodes, np.nan_to_num(heaviest))
        entropy = -np.where(weights != 0, weights * self.law.log_density(nodes), 0).sum()
        return OutcomeRule(nodes, weights, float(entropy), edges)

    def _rule(self, edges: Array | None) -> OutcomeRule:
        # Two parts may have an atom at the same place.
        atoms = np.sort(self.atoms, axis=0)
        parts = [] if edges is None else [self._panels(edges[:-1], edges[1:])]
        parts += [(atoms, self._masses(atoms, np.diff(atoms, axis=0, prepend=np.nan) != 0))] if len(atoms) else []
        nodes, weights = map(np.vstack, zip(*parts, strict=True))
        return self._from(nodes, weights, edges if isinstance(self.axis, Continuum) else None)

    def _ends(self) -> Array:
        law = self.law
        ends = np.array([law.lower, law.upper], float)
        return np.where(np.isfinite(ends), ends if law.is_discrete else np.nextafter(ends, ends[::-1]), np.nan)

    def _extremes(self) -> Array:
        far = [self._panels(self.edges[:-1], self.edges[1:])[0]] if self.edges is not None else []
        places = np.vstack([self.crude.nodes, self._ends(), *far])
        possible = (places >= self.law.lower) & (places <= self.law.upper) & np.isfinite(places)
        possible &= np.isfinite(self.law.log_density(np.where(possible, places, self.crude.nodes[0])))
        possible[len(self.crude.nodes) :] &= (
            self.law.is_discrete | ((places > self.law.lower) & (places < self.law.upper))[len(self.crude.nodes) :]
        )
        return np.array([places.min(0, initial=np.inf, where=possible), places.max(0, initial=-np.inf, where=possible)])

    def _with_lost_mass(self, rule: OutcomeRule) -> OutcomeRule:
        """With the mass that lies closer to an end than floating point can, on the last number before it."""
        ends, deficit = self._ends(), np.maximum(1 - rule.weights.sum(axis=0), 0)
        signs = self._masses(ends, np.abs(ends - [self.law.lower, self.law.upper]))
        if self.law.is_discrete or signs.max() < ROUNDING:
            return rule
        lost = np.where(signs >= ROUNDING, deficit * signs / signs.sum(axis=0), 0)
        return self._from(np.vstack([rule.nodes, ends]), np.vstack([rule.weights, lost]), rule.edges)

    def rules(self, integrand: Integrand, kinks: Array, tolerance: Array) -> tuple[OutcomeRule, OutcomeRule]:
        """`kinks` has the places where each point's integrand is not smooth, which `split` deals with."""
        axis, first = self.axis, self.edges
        if axis is None or first is None:
            return self.crude, self.crude
        places = np.moveaxis(axis.place(kinks), 0, -1)[:, None]

        def sums(low: Array, high: Array) -> tuple[Array, Array]:
            nodes, weights = self._panels(low, high)
            nodes = np.where(weights != 0, nodes, self.crude.nodes[self.crude.weights.argmax(axis=0), np.arange(rows)])
            columns = np.concatenate([np.ones((1, *nodes.shape)), self.law.log_density(nodes)[None], integrand(nodes)])
            terms = np.nan_to_num(columns * weights, posinf=0.0, neginf=0.0, copy=False)
            exempt = ((places > low[..., None]) & (places < high[..., None])).any(axis=0)
            totals = np.moveaxis(terms.reshape(len(columns), -1, NODES, rows).sum(axis=2), 0, -1)
            return totals, np.concatenate([np.zeros((*low.shape, 2), bool), exempt], axis=-1)

        rows = first.shape[1]
        values = sums(first[:-1], first[1:])[0]
        wanted = np.maximum(np.r_[[tolerance.min()] * 2, tolerance], ROUNDING * np.abs(values).sum(axis=0))
        edges = adapt_edges(axis, sums, first, values, wanted)
        tails = np.where((first < edges[0]) | (first > edges[-1]), first, edges[0])
        tails = tails[(tails != edges[0]).any(axis=1)]
        check = self._rule(np.sort(np.vstack([halve_all(axis, edges), tails]), axis=0))
        return self._rule(edges), self._with_lost_mass(check)

    def split(self, rule: OutcomeRule, kinks: Array) -> OutcomeRule:
        """The rule with its panels cut at `kinks`, of shape (points, kinks, rows). Its arrays gain that first axis."""
        assert self.axis is not None and rule.edges is not None
        edges, rows = rule.edges, np.arange(rule.edges.shape[1])
        places = np.clip(np.nan_to_num(self.axis.place(kinks), nan=-np.inf), edges[0], edges[-1])
        panel = np.clip((places[:, :, None] >= edges).sum(axis=2) - 1, 0, len(edges) - 2)
        low, high = edges[panel, rows], edges[panel + 1, rows]
        cuts = np.sort(np.concatenate([low, places, high], axis=1), axis=1)
        middles = (cuts[:, :-1, None] + cuts[:, 1:, None]) / 2
        is_inside = ((middles > low[:, None]) & (middles < high[:, None])).any(axis=2)
        nodes, weights = self._panels(cuts[:, :-1], np.where(is_inside, cuts[:, 1:], cuts[:, :-1]))
        nodes = np.where(weights != 0, nodes, rule.nodes[rule.weights.argmax(axis=0), rows])
        is_cut = (np.arange(len(rule.nodes))[:, None] // NODES == panel[:, :, None]).any(axis=1)
        nodes = np.concatenate([np.broadcast_to(rule.nodes, is_cut.shape), nodes], axis=1)
        return replace(rule, nodes=nodes, weights=np.concatenate([rule.weights * ~is_cut, weights], axis=1))

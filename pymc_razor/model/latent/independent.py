"""Latent values that fall into small groups, which are independent given the rest."""

import copy
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.model.latent.groups import group_columns
from pymc_razor.model.latent.part import LatentPart, Reduction, Sampler, Unsuitable
from pymc_razor.model.latent.rows import TRIALS, Rows
from pymc_razor.numerics.core.target import log_sum_exp
from pymc_razor.numerics.laplace.field import Given, take
from pymc_razor.numerics.laplace.groups import SLACK, Frames, GroupQuadrature, far_rule, hermite_rule
from pymc_razor.numerics.laplace.markov import choose
from pymc_razor.numerics.laplace.rough_groups import by_panels, over_counts
from pymc_razor.numerics.laplace.sparsity import TooDense

MOST_EFFECTS = 3
# The numbers of nodes to an axis that are tried, for groups of one, two and three values.
NODES = {1: (3, 5, 7, 9, 13, 19, 27, 41, 61), 2: (3, 5, 7, 9, 13, 17, 23), 3: (3, 5, 7, 9, 11)}
# A group's density that is not log-concave may have two peaks at other parameters, between which Hermite's rule would
# jump. So panels are used if there are no more rows than this.
MOST_PANELLED = 1000
# Panels keep a thousand numbers for each group. With more groups, Hermite's rule is set against a fixed fine one.
MOST_CHECKED_BY_PANELS = 20_000
MOST_STATES = 256
# A few large groups are quicker to sample than to sum.
STATES_PER_GROUP = 16
# Operations on array entries that one row of a typical likelihood takes.
ROW_COST = 12


def _at(values: Array, nodes: Array) -> Array:
    """For each point and group, the values at one of the nodes."""
    return values[np.arange(len(nodes))[:, None], nodes, np.arange(nodes.shape[1])]


class _Grouped(Reduction):
    """What the rules for independent groups share. Values by group have the shape (point, node, group, member)."""

    has_gradient = True

    def __init__(self, rows: Rows) -> None:
        self.part, self._rows = rows.part, rows
        self._members, self._owners = group_columns(rows.pattern)
        self._adder = rows.adder(self._owners, len(self._members))
        self._places = np.argsort(self._members, axis=None)[-self.part.size :]

    def _flatten(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-2], -1).take(self._places, axis=-1)

    def _densities(self, given: Given, values: Array) -> Array:
        return self._rows.sums(self._adder, given, self._flatten(values))

    @abstractmethod
    def _terms(self, given: Given, count: int) -> tuple[Array, Array]:
        """The values at the nodes, and the log of each one's share of its group's integral."""

    def log_mass(self, given: Given, count: int) -> Array:
        return log_sum_exp(self._terms(given, count)[1], axis=1).sum(axis=1)

    def gradient(self, given: Given, count: int) -> list[Array]:
        values, terms = self._terms(given, count)
        return self._rows.gradient(self._owners, special.softmax(terms, axis=1), given, self._flatten(values))

    def assumed_density(self, given: Given, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each group's density is taken from one of two draws, in which all the other groups have other values."""
        draw = self.sampler(given, count)
        first, second = draw(rng)[0], draw(rng)[0]
        densities = self._rows.sums(self._adder, given, np.stack([first, second], axis=1))
        is_first = rng.random((count, len(self._members))) < 0.5
        mixed = np.where(is_first[:, self._places // self._members.shape[1]], first, second)
        return mixed, np.where(is_first, densities[:, 0], densities[:, 1]).sum(axis=1)


class GroupIntegral(_Grouped):
    """Quadrature over each group's continuous values."""

    description = "by quadrature for each group"
    needs_tuning = True

    def __init__(self, part: LatentPart) -> None:
        rng, initial = np.random.default_rng(0), part.coordinates.initial
        # Between close walls only the initial values themselves are sure to be possible.
        starts = initial + np.linspace(0.2, 0, TRIALS)[:, None] * rng.standard_normal((TRIALS, part.size))
        try:
            super().__init__(Rows(part, starts, starts + rng.uniform(0.1, 0.3, starts.shape), MOST_EFFECTS))
            if (dim := self._members.shape[1]) > MOST_EFFECTS:
                raise TooDense
        except TooDense:
            raise Unsuitable(f"they do not fall into independent groups of at most {MOST_EFFECTS}") from None
        self._is_padding = self._members < 0
        centre = np.where(self._is_padding, 0.0, initial[self._members])
        anchor = Frames(centre[None], np.tile(np.eye(dim), (1, len(centre), 1, 1)))
        self._set(GroupQuadrature(self._padded_densities, hermite_rule(5 if dim == 1 else 3, dim), anchor))

    @property
    def effects(self) -> int:
        """The number of values in the largest group."""
        return self._members.shape[1]

    def _set(self, quadrature: GroupQuadrature) -> None:
        self._quadrature, self.cost = quadrature, ROW_COST * self._rows.count * len(quadrature.rule.nodes)

    def _padded_densities(self, given: Given, values: Array) -> Array:
        """A group with fewer members than the largest is filled up with standard normal ones, which integrate to 1."""
        densities = self._densities(given, values)
        if not self._is_padding.any():
            return densities
        return densities - ((values**2 + np.log(2 * np.pi)) * self._is_padding).sum(axis=3) / 2

    def log_mass(self, given: Given, count: int) -> Array:
        return log_sum_exp(self._quadrature.terms(given, count)[1], axis=1).sum(axis=1)

    def _terms(self, given: Given, count: int) -> tuple[Array, Array]:
        frames, terms = self._quadrature.terms(given, count)
        return frames.place(self._quadrature.rule.nodes), terms

    def _finely(self, given: Given, count: int) -> Array:
        frames = self._quadrature.adapt(given, count)
        return self._quadrature.log_mass_by(far_rule(self._members.shape[1]), given, frames)

    def tuned(self, given: Given, count: int, tolerance: float) -> Reduction:
        result, dim = copy.copy(self), self._members.shape[1]
        anchor = self._quadrature.adapt(take(given, slice(1)), 1, SLACK / 30)
        result._set(replace(self._quadrature, anchor=anchor))
        panels = GroupPanels(self._rows, anchor) if dim == 1 else None
        if panels and self._rows.count <= MOST_PANELLED and not result._quadrature.is_concave(take(given, slice(1))):
            with suppress(Unsuitable):
                return panels.tuned(given, count, tolerance)
        if panels and len(self._members) <= MOST_CHECKED_BY_PANELS:
            exact = panels.chunkwise(panels.log_mass, given, count)
        else:
            exact = result.chunkwise(result._finely, given, count)
        for nodes in NODES[dim]:
            result._set(replace(result._quadrature, rule=hermite_rule(nodes, dim)))
            if np.abs(result.chunkwise(result.log_mass, given, count) - exact).mean() < tolerance:
                return result
        if panels:
            return panels.tuned(given, count, tolerance)
        raise Unsuitable("a group's density has several peaks, a kink or heavy tails, which defeat quadrature")

    def error(self, given: Given, count: int) -> Array:
        return self.log_mass(given, count) - self._finely(given, count)

    def sampler(self, given: Given, count: int) -> Sampler:
        draw = partial(self._quadrature.draw, given, self._quadrature.adapt(given, count, 2 * SLACK))
        return lambda rng: (self._flatten(draw(rng)), np.zeros(count))


class _Refined(_Grouped):
    """What the rules share that go on, for groups of one value, until each point has enough nodes."""

    needs_tuning = True
    _fineness, _is_discrete = 1, False

    @abstractmethod
    def _nodes(self, given: Given, count: int) -> tuple[Array, Array, Array]:
        """What the rules in `rough_groups` return."""

    def _terms(self, given: Given, count: int) -> tuple[Array, Array]:
        values, terms, _ = self._nodes(given, count)
        return values[..., None], terms

    def sampler(self, given: Given, count: int) -> Sampler:
        values, terms, lengths = self._nodes(given, count)

        def draw(rng: np.random.Generator) -> tuple[Array, Array]:
            nodes = choose(terms, 1, rng)
            drawn = _at(values, nodes) + _at(lengths, nodes) * rng.uniform(-0.5, 0.5, nodes.shape)
            return self._flatten((drawn.round() if self._is_discrete else drawn)[..., None]), np.zeros(count)

        return draw

    def _finer(self, factor: int) -> "_Refined":
        result = copy.copy(self)
        result._fineness, result.cost = factor * self._fineness, factor * self.cost
        return result

    def error(self, given: Given, count: int) -> Array:
        finer = self._finer(3)
        return self.chunkwise(self.log_mass, given, count) - finer.chunkwise(finer.log_mass, given, count)

    def tuned(self, given: Given, count: int, tolerance: float) -> Reduction:
        for rule in (self, self._finer(2)):
            if np.abs(rule.error(given, count)).mean() < tolerance:
                return rule
        raise Unsuitable("a group's density is too spiky, or reaches too far, to be summed")


class GroupPanels(_Refined):
    """Quadrature over one value in each group, for densities with several peaks, kinks or heavy tails."""

    description = GroupIntegral.description

    def __init__(self, rows: Rows, anchor: Frames) -> None:
        super().__init__(rows)
        self._frame, self.cost = (anchor.centre.ravel(), np.abs(anchor.factor.ravel())), ROW_COST * rows.count * 256

    def _nodes(self, given: Given, count: int) -> tuple[Array, Array, Array]:
        return by_panels(self._densities, given, count, *self._frame, self._fineness)


class CountSum(_Refined):
    """The sum over one count in each group, which has no upper end."""

    description = "by a sum for each group"
    _is_discrete = True

    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        if self._members.shape[1] > 1:
            raise TooDense
        below = np.broadcast_to(-np.arange(1.0, 65)[:, None, None], (TRIALS, 64, *self._members.shape))
        if np.isfinite(self._densities(take(rows.part.probes, slice(TRIALS)), below)).any():
            raise Unsuitable("they can be negative")
        self.cost = ROW_COST * rows.count * 256

    def _nodes(self, given: Given, count: int) -> tuple[Array, Array, Array]:
        return over_counts(self._densities, given, count, len(self._members), self._fineness)


class GroupSum(_Grouped):
    """The sum over all the values of each group's discrete members, which run from `lowest` in `counts` steps."""

    description = CountSum.description

    def __init__(self, rows: Rows, lowest: Array, counts: Array) -> None:
        super().__init__(rows)
        radix = np.where(self._members < 0, 1.0, counts[self._members])
        if (states := radix.prod(axis=1)).max() > min(MOST_STATES, STATES_PER_GROUP * len(radix)):
            raise TooDense
        numbers = np.arange(states.max())[:, None]
        self._states = lowest[self._members] + numbers[..., None] // (radix.cumprod(axis=1) / radix) % radix
        self._log_weights = np.where(numbers < states, 0.0, -np.inf)
        self.cost = ROW_COST * rows.count * len(numbers)

    def _terms(self, given: Given, count: int) -> tuple[Array, Array]:
        values = np.broadcast_to(self._states, (count, *self._states.shape))
        return values, self._densities(given, values) + self._log_weights

    def sampler(self, given: Given, count: int) -> Sampler:
        values, terms = self._terms(given, count)
        return lambda rng: (self._flatten(_at(values, choose(terms, 1, rng))), np.zeros(count))

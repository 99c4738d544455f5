"""A canonical family of one variable, by adaptive quadrature for many multipliers at once.

The panels form one tree for all multipliers, so the features are evaluated once for each panel. Each row of
multipliers starts from the roots, and divides a panel while its series has not converged or it could hide a
peak. The result for a row depends on that row alone.
"""

import copy
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.records import ParallelArrays
from pymc_razor.numerics.exponential_family.measure import EPSILON, Moments, chunks, cumulants_of, pick
from pymc_razor.numerics.exponential_family.pieces import CHILDREN, NODES, Integers, Segment, rule
from pymc_razor.numerics.quadrature.rules import subdivide

# On a panel's last Legendre coefficients, as a share of the whole. Its error is far less unless it has a kink.
TOLERANCE = 1e-8
# Nats below the highest node at which a panel is left out, and below the total at which a hidden peak is.
FORGOTTEN, NEGLIGIBLE = 80.0, 40.0
# A peak rises above its best node by at most this many times the fall to the next node.
OVERSHOOT = 3.0
MOST_DIVISIONS, GENERATIONS = 40, 3
MOST_PANELS = 2048
"""For one row."""
# The tree is cut back to its roots at this size, some tens of megabytes.
LARGEST_TREE = 2**16
# Nodes of the roots times rows in one pass.
CHUNK = 2**17
# The envelope of rejection sampling over a panel's highest node. A converged panel rises by a few percent.
ENVELOPE = 1.5
MOST_REJECTIONS = 1000

_growing = threading.Lock()


@dataclass
class _Tree(ParallelArrays):
    """Every panel that has been laid, with the base and the features at its nodes."""

    piece: Array
    edges: Array
    outcomes: Array
    base: Array
    features: Array
    weights: Array
    blur: Array
    """The rounding of the nodes' places as a share of the width, or inf if the panel cannot be divided."""
    is_guess: Array
    child: Array
    """The first child, or -1."""


@dataclass
class _Cover(ParallelArrays):
    """Panels in use, each for one row."""

    row: Array
    panel: Array
    top: Array
    peak: Array
    """How high a hidden peak could be, or -inf."""
    values: Array
    """The integrand at the nodes, over exp(top)."""
    sums: Array
    """The integrals of 1, the features and their squares, over exp(top)."""
    errors: Array


def _tops(log_densities: Array) -> tuple[Array, Array]:
    """The highest node of each panel, and how high a peak that its nodes do not resolve could be."""
    inner, rise = log_densities[:, 1:-1], log_densities[:, 1:] - log_densities[:, :-1]
    panel, node = np.nonzero((rise[:, :-1] > 0) & (rise[:, 1:] <= 0))
    fall = np.maximum(rise[panel, node], -rise[panel, node + 1])
    peak = np.full(len(log_densities), -np.inf)
    np.maximum.at(peak, panel, np.where((fall > 2) & (fall < np.inf), inner[panel, node] + OVERSHOOT * fall, -np.inf))
    return inner.max(axis=1), peak


def _outside(outcomes: Array, windows: Array) -> Array:
    """Which nodes of each panel a window leaves out. A guard goes with the node beside it."""
    outcomes = outcomes[..., np.r_[0, :NODES, -1]]
    return (outcomes <= windows[..., :1]) | (outcomes > windows[..., 1:])


class Line:
    """The measure of a scalar base, cut into pieces at the places where it or a feature is not smooth."""

    starts = 512

    def __init__(self, pieces: Sequence[Segment | Integers], marks: Array, is_rough: bool = False) -> None:
        """`marks` are outcomes at which the integrand may have a spike.

        If it is rough, as k % 7 is, then a few integers say nothing of the others, so all that matter are summed.
        """
        self.pieces, self._is_rough = pieces, is_rough
        self._roots = roots = _Tree.join([self._lay(i, piece.roots(marks)) for i, piece in enumerate(pieces)])
        self._tree = copy.deepcopy(roots)
        self.count = roots.features.shape[1]
        self._outermost = np.abs(roots.edges).max(axis=1) >= 1e7
        self._outermost &= np.array([isinstance(piece, Segment) for piece in pieces])[roots.piece]
        self._by_node = roots.features.transpose(1, 0, 2).reshape(self.count, -1)
        # A panel with little mass may still matter to the covariance.
        self._leverage = 2 * np.log1p(np.abs(roots.features).max(axis=(1, 2)))

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k != "laid_out"} | {"_tree": copy.deepcopy(self._roots)}

    def _lay(self, index: int, edges: Array) -> _Tree:
        piece = self.pieces[index]
        v, log_unit, lengths = piece.nodes(edges)
        outcomes, values = piece.at(v.ravel())
        values = values.reshape(*v.shape, -1)
        possible = np.isfinite(values).all(axis=-1)
        blur = 4 * EPSILON * (1 + np.abs(edges).max(axis=1)) / (edges[:, 1] - edges[:, 0])
        distinct, which = np.unique(lengths, return_inverse=True)
        weights = np.array([rule(length)[1] for length in distinct])[which]
        if self._is_rough:
            weights[lengths > NODES, :, 1:] = weights[lengths > NODES, :, :1]
        return _Tree(
            piece=np.full(len(edges), index),
            edges=edges,
            outcomes=outcomes.reshape(v.shape)[:, 1:-1],
            base=np.where(possible, values[..., 0] + log_unit[:, None], -np.inf),
            features=np.where(possible[:, None], values[..., 1:].transpose(0, 2, 1), 0),
            weights=weights,
            blur=np.where((lengths == NODES) | (blur > 0.01) & (lengths == 0), np.inf, blur * (lengths == 0)),
            is_guess=np.broadcast_to(piece.is_guess(edges), (len(edges), values.shape[-1])),
            child=np.full(len(edges), -1),
        )

    @cached_property
    def laid_out(self) -> tuple[Array, Array]:
        """The roots and a few generations of panels below the inner ones, for compiled code.

        A panel has rows for the base, the features and the three kinds of weight. Its links are its first child and its
        leverage. The child is -1 if there is none, and -2 if the panel cannot be trusted. A last link counts the roots.
        """
        line, panels = copy.copy(self), np.arange(len(self._roots.piece))
        line._tree = copy.deepcopy(self._roots)
        for _ in range(GENERATIONS):
            tree = line._tree.take(panels)
            is_inner = (np.abs(tree.outcomes).min(axis=1) < 1e9) & (np.ptp(tree.outcomes, axis=1) > 1e-9)
            panels = line._children(panels[is_inner & (tree.blur < 1e-6)][:MOST_PANELS])
        tree = line._tree
        is_doubtful = (
            tree.is_guess.any(axis=1)
            | (np.abs(tree.edges).max(axis=1) >= 1e7)
            | (tree.blur > 1e-9) & (tree.blur < np.inf)
        )
        # The guards of the outermost panels reach across the whole line, and would show a peak that is not theirs.
        tree.base[np.ix_(np.flatnonzero(self._outermost), [0, -1])] = -np.inf
        weights = np.pad(tree.weights.mT, ((0, 0), (0, 0), (0, 2)))
        leverage = 2 * np.log1p(np.abs(tree.features).max(axis=(1, 2)))
        links = np.column_stack([np.where(is_doubtful, -2, tree.child), leverage])
        links = np.vstack([links, [len(self._roots.piece), 0]])
        return np.ascontiguousarray(np.concatenate([tree.base[:, None], tree.features, weights], axis=1)), links

    def _children(self, panels: Array) -> Array:
        tree = self._tree
        if (new := panels[tree.child[panels] < 0]).size:
            new, parts, size = np.unique(new), [tree], len(tree.piece)
            for index in np.unique(tree.piece[new]):
                own = new[tree.piece[new] == index]
                parts.append(self._lay(index, subdivide(tree.edges[own], CHILDREN)))
                tree.child[own] = size + CHILDREN * np.arange(len(own))
                size += CHILDREN * len(own)
            self._tree = _Tree.join(parts)
        return (self._tree.child[panels, None] + np.arange(CHILDREN)).ravel()

    def _measure(self, multipliers: Array, row: Array, panel: Array, windows: Array | None) -> _Cover:
        features = self._tree.features[panel]
        log_densities = self._tree.base[panel] + np.einsum("pk,pkn->pn", multipliers[row], features)
        if windows is not None:
            log_densities[_outside(self._tree.outcomes[panel], windows[row])] = -np.inf
        top, peak = _tops(log_densities)
        integrands = np.empty((len(row), 1 + 2 * self.count, NODES))
        values = integrands[:, 0]
        np.exp(log_densities[:, 1:-1] - np.maximum(top, -1e308)[:, None], out=values)
        first = np.multiply(values[:, None], features[..., 1:-1], out=integrands[:, 1 : 1 + self.count])
        np.multiply(first, features[..., 1:-1], out=integrands[:, 1 + self.count :])
        series = integrands @ self._tree.weights[panel]
        return _Cover(row, panel, top, peak, values, series[..., 0], np.abs(series[..., 1]) + np.abs(series[..., 2]))

    def _first_cover(self, multipliers: Array, windows: Array | None) -> tuple[_Cover, Array]:
        """The roots that matter, and the rows whose Z diverges."""
        roots, rows = self._roots, len(multipliers)
        log_densities = roots.base.ravel() + np.einsum("rk,kn->rn", multipliers, self._by_node)
        if windows is not None:
            log_densities[_outside(roots.outcomes, windows[:, None]).reshape(rows, -1)] = -np.inf
        top, peak = (part.reshape(rows, -1) for part in _tops(log_densities.reshape(-1, NODES + 2)))
        highest = top.max(axis=1, keepdims=True)
        ends = log_densities.reshape(rows, -1, NODES + 2)[:, self._outermost]
        far = np.where(roots.edges[self._outermost, 0] < 0, ends[..., 1], ends[..., -2])
        diverges = np.any(far >= highest - NEGLIGIBLE, axis=1) | (highest[:, 0] == np.inf)
        matters = (np.maximum(top, peak) + self._leverage >= highest - FORGOTTEN) & np.isfinite(highest)
        row, panel = np.nonzero(matters & ~diverges[:, None])
        return self._measure(multipliers, row, panel, windows), diverges

    def _cover(self, multipliers: Array, windows: Array | None = None) -> tuple[_Cover, Array, Array, Array, _Tree]:
        """The converged panels in order of rows and their shares of Z, ln Z and its error, and the tree."""
        log_z, error = np.full((2, len(multipliers)), np.nan)
        squares, shares, finished = slice(1 + self.count, None), [], []
        with _growing:
            if len(self._tree.piece) > LARGEST_TREE:
                self._tree = copy.deepcopy(self._roots)
            cover, diverges = self._first_cover(multipliers, windows)
            for division in range(MOST_DIVISIONS + 1):
                if not len(cover.row):
                    break
                is_first = np.concatenate([[True], cover.row[1:] != cover.row[:-1]])
                firsts, owner = np.flatnonzero(is_first), np.cumsum(is_first) - 1
                highest = np.maximum.reduceat(cover.top, firsts)
                scale = np.exp(cover.top - highest[owner])[:, None]
                sums, errors = cover.sums * scale, cover.errors * scale
                totals = np.add.reduceat(sums, firsts)
                totals[:, 1 : 1 + self.count] = np.sqrt(totals[:, :1]) * np.sqrt(totals[:, squares])
                log_total, rows = highest + np.log(totals[:, 0]), cover.row[firsts]
                errors /= np.maximum(totals[owner], 1e-300)
                # No panel can converge beyond the rounding of its exponent.
                sizes = np.sqrt(cover.sums[:, squares] / np.maximum(cover.sums[:, :1], 1e-300))
                noise = EPSILON * ((np.abs(multipliers[cover.row]) * sizes).sum(axis=1) + np.abs(cover.top))
                noise[cover.top == -np.inf] = 0
                blur, share = self._tree.blur[cover.panel], sums[:, 0] / totals[owner, 0]
                weight = np.maximum(share, (sums[:, squares] / np.maximum(totals[owner, squares], 1e-300)).max(axis=1))
                again = errors.max(axis=1) > TOLERANCE + weight * np.minimum(30 * (noise + blur), 0.01)
                again |= cover.peak > log_total[owner] - NEGLIGIBLE
                again &= blur < np.inf
                spent = np.add.reduceat(1 + CHILDREN * again, firsts) > MOST_PANELS
                done = ~np.logical_or.reduceat(again, firsts) | spent | (division == MOST_DIVISIONS)
                log_z[rows] = log_total
                stuck = np.where(again | (blur == np.inf), errors[:, 0], np.minimum(errors[:, 0], share * blur))
                error[rows] = np.add.reduceat(stuck + share * noise, firsts)
                kept = done[owner] & (weight > 1e-30)
                finished.append(cover.take(kept))
                shares.append(share[kept])
                if done.all():
                    break
                again &= ~done[owner]
                children = self._children(cover.panel[again])
                new = self._measure(multipliers, cover.row[again].repeat(CHILDREN), children, windows)
                staying = np.concatenate([np.flatnonzero(~done[owner] & ~again), len(again) + np.arange(len(children))])
                cover = _Cover.join([cover, new])
                cover = cover.take(staying[np.argsort(cover.row[staying], kind="stable")])
            tree = self._tree
        log_z[diverges] = np.inf
        if not finished:
            return cover, np.zeros(0), log_z, error, tree
        cover = _Cover.join(finished)
        order = np.argsort(cover.row, kind="stable")
        return cover.take(order), np.concatenate(shares)[order], log_z, error, tree

    def _chunks(self, multipliers: Array) -> Any:
        return chunks(len(multipliers), max(CHUNK // self._roots.base.size, 32))

    def within(self, multipliers: Array, windows: Array) -> Moments:
        """Of the outcomes above the first of each row of `windows` and up to the second. Panels close in on those."""
        result = Moments.unknown(len(multipliers), self.count, 2)
        for some in self._chunks(multipliers):
            # A copy has a tree of its own, which the panels about many cuts would only clutter.
            line = copy.copy(self) if some.start else self
            result.put(some, line.moments(multipliers[some], 2, windows[some]))
        possible = self._roots.outcomes[self._roots.base[:, 1:-1] > -np.inf]
        result.cumulants[0][(windows[:, 1] < possible.min()) | (windows[:, 0] >= possible.max())] = -np.inf
        return result

    def moments(self, multipliers: Array, order: int, windows: Array | None = None) -> Moments:
        result = Moments.unknown(len(multipliers), self.count, order)
        for some in self._chunks(multipliers):
            found = self._cover(multipliers[some], None if windows is None else windows[some])
            cover, shares, result.cumulants[0][some], result.error[some], tree = found
            if not len(shares):
                continue
            scale = shares / cover.sums[:, 0]
            weights = cover.values * tree.weights[cover.panel, :, 0] * scale[:, None]
            cumulants = cumulants_of(weights, tree.features[cover.panel, :, 1:-1], cover.row, order)
            rows, firsts = np.unique(cover.row, return_index=True)
            if (is_guess := tree.is_guess[cover.panel]).any():
                # What lies beyond floating point leaves a moment unknown, and ln Z too if it enters the exponent.
                parts = np.abs(cover.sums) * scale[:, None]
                enters = (
                    is_guess[:, :1] | np.any(is_guess[:, 1:] & (multipliers[some][cover.row] != 0), axis=1)[:, None]
                )
                beyond = parts * np.c_[enters, is_guess[:, 1:], is_guess[:, 1:]]
                lost = np.add.reduceat(beyond, firsts) > TOLERANCE * np.add.reduceat(parts, firsts)
                result.cumulants[0][some.start + rows[lost[:, 0]]] = np.nan
                cumulants[0][lost[:, 1 : 1 + self.count]] = np.nan
                for cumulant in cumulants[1:]:
                    cumulant[lost[:, 1:].any(axis=1)] = np.nan
            for own, cumulant in zip(result.cumulants[1:], cumulants, strict=True):
                own[some.start + rows] = cumulant
        return result

    def draw(self, multipliers: Array, rows: Array, rng: np.random.Generator) -> Array:
        """A panel by its mass, and a place in it by rejection."""
        result = np.empty(len(rows))
        for some in self._chunks(multipliers):
            cover, shares, _, _, tree = self._cover(multipliers[some])
            own = np.flatnonzero((rows >= some.start) & (rows < some.stop))
            chosen = pick(shares, cover.row, rows[own] - some.start, rng.random(len(own)))
            result[own] = tree.outcomes[cover.panel, cover.values.argmax(axis=1)][chosen]
            for index, piece in enumerate(self.pieces):
                waiting = np.flatnonzero(tree.piece[cover.panel[chosen]] == index)
                edges = tree.edges[cover.panel]
                ceiling = cover.top + np.log(ENVELOPE)
                if isinstance(piece, Segment):
                    ceiling -= np.log((edges[:, 1] - edges[:, 0]) / 2)
                for _ in range(MOST_REJECTIONS):
                    if not waiting.size:
                        break
                    # The last few draws get many tries in each round.
                    tries = waiting.repeat(max(1, min(16, 1024 // len(waiting))))
                    x, values = piece.at(piece.between(edges[chosen[tries]], rng.random(len(tries))))
                    log_densities = values[:, 0] + np.einsum("nk,nk->n", values[:, 1:], multipliers[rows[own[tries]]])
                    accepted = log_densities - ceiling[chosen[tries]] > -rng.exponential(size=len(tries))
                    result[own[tries[accepted]]] = x[accepted]
                    waiting = waiting[~accepted.reshape(len(waiting), -1).any(axis=1)]
        return result

    def nodes(self, multipliers: Array) -> tuple[Array, Array]:
        """For one row, the outcomes at the nodes in ascending order, and their shares of Z."""
        cover, shares, _, _, tree = self._cover(multipliers[None])
        weights = cover.values * tree.weights[cover.panel, :, 0] * (shares / cover.sums[:, 0])[:, None]
        outcomes = tree.outcomes[cover.panel].ravel()
        order = np.argsort(outcomes, kind="stable")
        return outcomes[order], weights.ravel()[order]

    def rules(self, multipliers: Array, size: int) -> Array:
        """For each row, the log shares of Z and then the features at its `size` heaviest nodes, along a last axis."""
        cover, shares, _, _, tree = self._cover(multipliers)
        weights = cover.values * tree.weights[cover.panel, :, 0] * (shares / cover.sums[:, 0])[:, None]
        columns = np.concatenate([np.log(weights)[None], tree.features[cover.panel, :, 1:-1].swapaxes(0, 1)])
        result = np.empty((len(multipliers), len(columns), size))
        for row in range(len(result)):
            own = columns[:, cover.row == row].reshape(len(columns), -1)
            result[row] = own[:, np.resize(np.argsort(-own[0]), size)]
            result[row, 0, own.shape[1] :] = -np.inf
        return result

    def centre(self, multipliers: Array) -> Array:
        """The node at which the cumulative mass passes 0.6, since the median is often a kink or a pole."""
        found = (self.nodes(row) for row in multipliers)
        return np.array([outcomes[np.searchsorted(np.cumsum(weights), 0.6)] for outcomes, weights in found])

    @cached_property
    def ranges(self) -> Array:
        found = [piece.extremes() for piece in self.pieces]
        for index, piece in enumerate(self.pieces):
            edges = subdivide(self._roots.edges[self._roots.piece == index], CHILDREN**2)
            if isinstance(piece, Integers):
                edges = np.floor(edges)
            for _ in range(MOST_DIVISIONS // 2):
                v = piece.between(edges.repeat(NODES + 1, axis=0), np.tile(np.linspace(0, 1, NODES + 1), len(edges)))
                v = np.unique(v)
                values = piece.at(v)[1]
                possible = np.isfinite(values).all(axis=1)
                if not possible.any():
                    break
                found.append(values[possible, 1:])
                # Look closer on both sides of the highest and the lowest few.
                ranked = np.flatnonzero(possible)[np.argsort(values[possible, 1:], axis=0)]
                best = np.unique([ranked[:4], ranked[-4:]])
                edges = np.c_[v[np.maximum(best - 1, 0)], v[np.minimum(best + 1, len(v) - 1)]]
        values = np.vstack(found)
        ends = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
        return np.where(np.abs(ends) < 1e-20 * np.minimum(ends[1] - ends[0], 1), 0, ends)

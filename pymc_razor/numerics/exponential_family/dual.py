"""From means to multipliers: minimise ln Z(multipliers) - multipliers . means, which is convex."""

import itertools
from functools import cached_property
from typing import cast

import numpy as np
from scipy import interpolate

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.bisection import bisect
from pymc_razor.numerics.exponential_family.line import Line
from pymc_razor.numerics.exponential_family.measure import EPSILON, Measure, Moments, chunks, spectrum, whitener

# Beyond this error in ln Z, the multipliers count as ones at which it is not known.
LARGEST_ERROR = 1e-2
# The miss in the means, in standard deviations, at which a solve ends.
TOLERANCE = 1e-10
MOST_EVALUATIONS = 400
# The same miss, for a feature whose multiplier cannot move.
ON_FACE = 1e-7
# The weights of the barrier on the way to the solution, where Newton's method alone has failed.
BARRIERS = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-6, 0.0)
# A smallest eigenvalue of the features' correlations that rounding alone does not reach.
INDEPENDENT = 1e-14
# The share of a step past zero at which a multiplier's other sign is tried.
JUST_BEYOND = 1e-9
# The nodes of an anchor's quadrature on which a solve takes its first steps, and the most that it takes there.
RULE_NODES, RULE_STEPS = 768, 12


def _candidates(count: int) -> Array:
    """Multipliers to try, the simplest first, and then of all signs and sizes."""
    if count == 1:
        powers = np.r_[np.linspace(-7, 7, 225), np.linspace(-30, -8, 12), np.linspace(8, 30, 12)]
        return np.r_[0, np.outer(10 ** powers[np.argsort(np.abs(powers))], [-1, 1]).ravel()][:, None]
    rng = np.random.default_rng(0)
    simple = np.vstack([np.zeros(count), -np.ones(count), -np.eye(count)])
    patterns = np.array(list(itertools.islice(itertools.product([0, -1, 1], repeat=count), 1, 81)))
    spans = np.geomspace(0.5, 6, 384)[:, None]
    sizes = 10 ** (spans * (rng.uniform(-1, 1, (384, 1)) + rng.uniform(-0.7, 0.7, (384, count))))
    return np.vstack([simple, patterns, 4 * simple[1:], sizes * rng.choice([-1, -1, 0, 1], sizes.shape)])


def _add_barrier(moments: Moments, multipliers: Array, weights: Array) -> Moments:
    """With -weights . ln |multipliers| added to ln Z, in place."""
    log_z, mean, covariance = moments.cumulants
    for k in np.flatnonzero(weights):
        log_z -= weights[k] * np.log(np.abs(multipliers[:, k]))
        mean[:, k] -= weights[k] / multipliers[:, k]
        covariance[:, k, k] += weights[k] / multipliers[:, k] ** 2
    return moments


def _steps_on_rules(rules: Array, gaps: Array) -> Array:
    """The change of the multipliers that moves the means by `gaps`, for each row of `Dual.anchor_rules`."""
    steps, rows = np.zeros(gaps.shape), np.arange(len(gaps))
    for _ in range(RULE_STEPS):
        features = rules[:, 1:]
        log_weights = rules[:, :1] + steps[rows, None] @ features
        weights = np.exp(log_weights - log_weights.max(axis=2, keepdims=True))
        weighted = features * (weights / weights.sum(axis=2, keepdims=True))
        mean = weighted.sum(axis=2)
        matrix = whitener(weighted @ features.mT - mean[..., None] * mean[:, None])[0]
        whitened = np.einsum("rij,rj->ri", matrix, gaps[rows] - mean)
        size = np.linalg.norm(whitened, axis=1)
        steps[rows] += np.einsum("rij,ri->rj", matrix, whitened) / np.maximum(size, 1)[:, None]
        if not (going := size > 1e-6).any():
            break
        rows, rules = rows[going], rules if going.all() else rules[going]
    return steps


class _Face:
    """A measure with some of its features only. It has what a solve needs, and cannot be drawn from."""

    def __init__(self, measure: Measure, free: Array) -> None:
        self._measure, self._embedding = measure, np.eye(measure.count)[free]
        self._free, self.count, self.starts = np.flatnonzero(free), int(free.sum()), measure.starts
        self.ranges = measure.ranges[:, free]

    def moments(self, multipliers: Array, order: int) -> Moments:
        found, every = self._measure.moments(multipliers @ self._embedding, order), np.arange(len(multipliers))
        return Moments([c[np.ix_(every, *[self._free] * r)] for r, c in enumerate(found.cumulants)], found.error)


class Dual:
    """The two-way map between the multipliers of a canonical family and the means of its features.

    `moments` goes one way, by summing or integrating over the measure, and `solve` goes back.
    """

    def __init__(self, measure: Measure) -> None:
        self.measure, self.count = measure, measure.count
        self._last: tuple[bytes, Moments | None] = (b"", None)

    def moments(self, multipliers: Array, order: int = 2) -> Moments:
        """Rows that are not finite give NaN. The last call is remembered, as a graph asks for it piece by piece."""
        key, (last_key, last) = multipliers.tobytes(), self._last
        if key == last_key and last is not None and len(last.cumulants) > order:
            return last
        result = self._compute(multipliers, max(order, 2))
        self._last = key, result
        return result

    def _compute(self, multipliers: Array, order: int) -> Moments:
        result = Moments.unknown(len(multipliers), self.count, order)
        if (finite := np.isfinite(multipliers).all(axis=1)).any():
            result.put(finite, self.measure.moments(multipliers[finite], order))
        unknown = ~(result.error <= LARGEST_ERROR) & (result.cumulants[0] != np.inf) | np.isnan(result.cumulants[0])
        for cumulant in result.cumulants:
            cumulant[unknown] = np.nan
        return result

    @cached_property
    def anchors(self) -> tuple[Array, Moments]:
        """Fixed multipliers with a finite covariance. Starting from these, no solve depends on an earlier one."""
        candidates, kept = _candidates(self.count), np.zeros(0, int)
        found = Moments.unknown(len(candidates), self.count, 2)
        for some in chunks(len(candidates), self.measure.starts):
            found.put(some, self._compute(candidates[some], 2))
            kept = np.flatnonzero(np.isfinite(found.cumulants[2]).all(axis=(1, 2)))
            if len(kept) >= self.measure.starts:
                break
        return candidates[kept], found.take(kept)

    def edge(self, inside: Array, outside: Array) -> Array:
        """The multipliers between these two at which Z begins to diverge."""
        return bisect(lambda x: self._compute(x[None], 2).cumulants[0] != np.inf, inside, outside, 60)[1]

    def dependence(self) -> Array | None:
        """The coefficients of a combination of the features that is constant, if there is one."""
        _, mean, covariance = self.anchors[1].cumulants
        rounding = (64 * EPSILON * mean) ** 2
        varies = np.einsum("rii->ri", covariance) > rounding
        if not (ever := varies.any(axis=0)).all():
            return np.eye(self.count)[np.argmin(ever)]
        spread, values, vectors = spectrum(covariance)
        noise = np.nan_to_num((rounding / spread**2).sum(axis=1), nan=np.inf)
        if np.any(values[:, 0] > INDEPENDENT + noise):
            return None
        best = np.argmax(noise <= 100 * noise.min())
        combination = np.where(np.abs(vectors[best, :, 0]) > 1e-6, vectors[best, :, 0] / spread[best], 0)
        return combination / combination[np.flatnonzero(combination)[0]]

    @cached_property
    def _regular(self) -> tuple[Array, Moments]:
        multipliers, found = self.anchors
        log_det = whitener(found.cumulants[2])[1]
        # An anchor that is nearly a point mass would give a useless first step.
        spread = np.sqrt(np.einsum("rii->ri", found.cumulants[2]))
        apart = np.all(spread > 1e-7 * np.abs(found.cumulants[1]), axis=1) & np.isfinite(log_det)
        rows = np.flatnonzero(apart if apart.any() else np.isfinite(log_det))
        return multipliers[rows], found.take(rows)

    @cached_property
    def anchor_table(self) -> Array:
        """For each anchor that a solve may start from: ln Z, the means, the raveled covariance and the multipliers."""
        multipliers, found = self._regular
        return np.hstack([part.reshape(len(multipliers), -1) for part in (*found.cumulants, multipliers)])

    @cached_property
    def anchor_rules(self) -> Array:
        """The `Line.rules` of those anchors, with centred features. A sum on one costs far less than quadrature."""
        multipliers, found = self._regular
        rules = cast(Line, self.measure).rules(multipliers, RULE_NODES)
        rules[:, 1:] -= found.cumulants[1][..., None]
        return rules

    @cached_property
    def _guide(self) -> tuple[Array, Array, Array]:
        """With one feature: the anchors' means in order, their multipliers, and the slopes of one in the other."""
        multipliers, found = self._regular
        means, first = np.unique(found.cumulants[1][:, 0], return_index=True)
        return means, multipliers[first, 0], 1 / found.cumulants[2][first, 0, 0]

    @cached_property
    def _inverse(self) -> interpolate.CubicHermiteSpline | None:
        """The multiplier as a smooth function of the mean, through those anchors."""
        if self.count > 1 or len(self._guide[0]) < 2:
            return None
        steady = self._guide[2] < 1e100
        return interpolate.CubicHermiteSpline(*(column[steady] for column in self._guide), extrapolate=False)

    def _first_steps(self, target: Array, nearest: Array) -> Array | None:
        """From the nearest anchors, steps that go most of the way to the solutions. None if the measure gives none."""
        anchors, at_anchors = self._regular
        if self._inverse is not None:
            return self._inverse(target) - anchors[nearest]
        if not isinstance(self.measure, Line):
            return None
        gaps = target - at_anchors.cumulants[1][nearest]
        return np.vstack([_steps_on_rules(self.anchor_rules[nearest[c]], gaps[c]) for c in chunks(len(gaps), 128)])

    def solve(self, means: Array) -> Array:
        """The multipliers for each row of means, or NaN where there are none."""
        lowest, highest = self.measure.ranges
        active = np.flatnonzero(np.all((means > lowest) & (means < highest), axis=1))
        result, at_result = np.full(means.shape, np.nan), Moments.unknown(len(means), self.count, 2)
        anchors, at_anchors = self._regular
        if active.size and len(anchors):
            target = means[active]
            nearest = np.argmin(at_anchors.cumulants[0] - target @ anchors.T, axis=1)
            first = self._first_steps(target, nearest)
            multipliers, moments = self._newton(target, anchors[nearest], at_anchors.take(nearest), first=first)
            if (failed := np.flatnonzero(np.isnan(multipliers[:, 0]))).size and self._walls.any():
                multipliers[failed], found = self._from_inside(target[failed])
                moments.put(failed, found)
            if (failed := np.flatnonzero(np.isnan(multipliers[:, 0]))).size and self._face:
                multipliers[failed], found = self._on_face(target[failed], *self._face)
                moments.put(failed, found)
            result[active] = multipliers
            at_result.put(active, moments)
        self._last = result.tobytes(), at_result
        return result

    @cached_property
    def _face(self) -> tuple[Array, "Dual"] | None:
        """If some multipliers were only ever seen at zero, as that of x^3 must be: the others, and their family."""
        free = self._regular[0].any(axis=0)
        return (free, Dual(cast(Measure, _Face(self.measure, free)))) if 0 < free.sum() < self.count else None

    def _on_face(self, target: Array, free: Array, face: "Dual") -> tuple[Array, Moments]:
        """Solutions for the free features' means that happen to give the others theirs."""
        multipliers = np.zeros(target.shape)
        multipliers[:, free] = face.solve(target[:, free])
        _, mean, covariance = self._compute(multipliers, 2).cumulants
        miss = np.einsum("rij,rj->ri", whitener(covariance)[0], target - mean)
        multipliers[~(np.linalg.norm(miss, axis=1) < ON_FACE)] = np.nan
        return multipliers, self._compute(multipliers, 2)

    @cached_property
    def _walls(self) -> Array:
        """Which of several multipliers were seen with one sign only."""
        signs = np.sign(self._regular[0])
        return (np.abs(signs.sum(axis=0)) == np.abs(signs).sum(axis=0)) & signs.any(axis=0) & (self.count > 2)

    def _from_inside(self, target: Array) -> tuple[Array, Moments]:
        """An interior-point method, for solves that crawl along a wall beyond which a second mode takes over."""
        result, at_result = np.full(target.shape, np.nan), Moments.unknown(len(target), self.count, 2)
        anchors, at_anchors = self._regular
        log_z = _add_barrier(at_anchors.take(np.arange(len(anchors))), anchors, self._walls).cumulants[0]
        rows, multipliers = np.arange(len(target)), anchors[np.argmin(log_z - target @ anchors.T, axis=1)]
        for weight in BARRIERS:
            barrier = weight * self._walls
            at = _add_barrier(self._compute(multipliers, 2), multipliers, barrier)
            multipliers, at = self._newton(target[rows], multipliers, at, barrier)
            solved = np.isfinite(multipliers[:, 0])
            if not solved.any():
                return result, at_result
            rows, multipliers, at = rows[solved], multipliers[solved], at.take(solved)
        result[rows] = multipliers
        at_result.put(rows, at)
        return result, at_result

    def _newton(
        self, target: Array, multipliers: Array, at: Moments, barrier: Array | None = None, first: Array | None = None
    ) -> tuple[Array, Moments]:
        """Newton's method with backtracking. Each round tries one point for each row that is still going."""
        size = len(target)
        result, at_result = np.full(target.shape, np.nan), Moments.unknown(size, self.count, 2)
        rows, steps, length = np.arange(size), np.zeros(target.shape), np.ones(size)
        moved, deflected, last_log_det = np.ones(size, bool), np.zeros(size, bool), np.full(size, np.nan)
        for evaluation in range(MOST_EVALUATIONS):
            log_z, mean, covariance = (cumulant[rows] for cumulant in at.cumulants)
            matrix, log_det = whitener(covariance)
            miss = target[rows] - mean
            whitened = np.einsum("rij,rj->ri", matrix, miss)
            decrement = np.sqrt((whitened**2).sum(axis=1))
            floor = at.error[rows] + 4 * EPSILON * np.einsum("rij,rj->ri", np.abs(matrix), np.abs(mean)).max(axis=1)
            # Means on the edge of what is possible are approached for ever, with the covariance still shrinking.
            creeping = last_log_det[rows] - log_det > 0.3
            solved = (decrement < TOLERANCE + 4 * floor) & ~creeping & (floor < LARGEST_ERROR)
            result[rows[solved]] = multipliers[rows[solved]]
            at_result.put(rows[solved], at.take(rows[solved]))
            hopeless = ~(decrement < np.inf) | (creeping & (decrement < 100 * floor)) | (length[rows] < 1e-30)
            fresh = moved[rows]
            steps[rows[fresh]] = np.einsum("rij,ri->rj", matrix, whitened)[fresh]
            last_log_det[rows[fresh]] = log_det[fresh]
            if evaluation == 0 and first is not None:
                steps = np.where((first * miss).sum(axis=1, keepdims=True) > 0, first, steps)
                last_log_det[:] = np.nan  # One long leap is no creeping.
            gain = length[rows] * (steps[rows] * miss).sum(axis=1)
            going = ~solved & ~hopeless & (fresh | (gain > 1e-13 * np.minimum(decrement**2, 1)))
            if not going.any():
                break
            rows, log_z, gain, matrix = (a[going] for a in (rows, log_z, gain, matrix))
            change = length[rows, None] * steps[rows]
            trial = self._compute(multipliers[rows] + change, 2)
            if barrier is not None:
                trial = _add_barrier(trial, multipliers[rows] + change, barrier)
            fall = log_z - trial.cumulants[0] + (change * target[rows]).sum(axis=1)
            slack = 4 * (at.error[rows] + trial.error + EPSILON * (1 + np.abs(log_z)))
            better = (fall > 1e-4 * gain - slack) & np.isfinite(whitener(trial.cumulants[2])[1])
            multipliers[rows[better]] += change[better]
            at.put(rows[better], trial.take(better))
            moved[rows] = better
            # The first cuts are gentle, since a step that is far too short makes the solve crawl.
            length[rows] = np.where(better, 1, length[rows] / np.where(length[rows] > 1e-2, 3, 10))
            deflected[rows[better]] = False
            blocked = (trial.cumulants[0] == np.inf) & ~deflected[rows]
            if blocked.any():
                own = rows[blocked]
                turned, helps = self._deflect(multipliers[own], steps[own], matrix[blocked])
                steps[own[helps]], length[own[helps]], deflected[own] = turned[helps], 1, True
        return result, at_result

    def _deflect(self, multipliers: Array, steps: Array, matrix: Array) -> tuple[Array, Array]:
        """Newton's steps when a multiplier that must keep its sign may only shrink, and whether there is one.

        Z often diverges because a leading multiplier has crossed zero. Shortening the whole step would then
        stall against that wall, whereas this moves along it.
        """
        rows, crossing = np.arange(len(steps)), np.full(steps.shape, np.inf)
        row, k = np.nonzero(multipliers * (multipliers + steps) <= 0)
        # Zero is a wall only if Z diverges just beyond it.
        beyond = multipliers[row]
        beyond[np.arange(len(row)), k] = JUST_BEYOND * (multipliers + steps)[row, k]
        is_wall = self._compute(beyond, 2).cumulants[0] == np.inf
        crossing[row, k] = np.where(is_wall, np.abs(multipliers / steps)[row, k], np.inf)
        first = np.argmin(np.nan_to_num(crossing, nan=np.inf, posinf=np.inf), axis=1)
        column = np.einsum("rij,ri->rj", matrix, matrix[rows, :, first])
        excess = steps[rows, first] + 0.75 * multipliers[rows, first]
        turned = steps - column * (excess / column[rows, first])[:, None]
        turned[rows, first] = -0.75 * multipliers[rows, first]
        return turned, np.isfinite(crossing[rows, first])

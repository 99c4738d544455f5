"""The peaks of a density, and the climbs that find them."""

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import quadratic_at, rounding_at
from pymc_razor.numerics.core.fitting import tail_dof
from pymc_razor.numerics.core.proposals import Student
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.core.widths import corner
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import SearchTask

STARTS = 48
# A costly target gets as many starts as this much work for each step of the climbs allows, and at least the second.
SEARCH_WORK, FEWEST_COSTLY_STARTS = 2e6, 6
# Entries in the inverse Hessians of all the climbs together.
DENSE_ENTRIES = 1.5e5
MOST_ROUNDS = 8
MOST_MODES = 128
# Of the draws among which a round's starts are chosen: their numbers, and their work if the target is costly.
MOST_SCREENED, SCREENING_WORK = 50_000, 1e8
# A peak with e^-10 of the best one's mass cannot move an estimate. Along a rugged axis, hundreds of them could.
NEGLIGIBLE, NEGLIGIBLE_AMONG_MANY = 10.0, 15.0
# The search is complete when each peak that matters was reached from this many starts.
ENOUGH_HITS = 3
MOST_FAILURES = 3
# The steps of differences, in standard deviations: for the Hessian, for a gradient, and for both under much rounding.
HESSIAN_STEP, SLOPE_STEP, LONGEST_STEP = 1e-3, 1e-4, 0.05


class Kind(enum.Enum):
    """What sort of lump of mass a `Mode` is."""

    PEAK = enum.auto()
    """A smooth local maximum."""
    SHOULDER = enum.auto()
    """The smooth peak of one component of a mixture, which the other components may cover."""
    CORNER = enum.auto()
    """A top on a kink, a wall or a discrete value, whose shape and mass are rough."""
    BACKGROUND = enum.auto()
    """Countless small peaks along some axes, taken together."""


@dataclass(frozen=True)
class Mode:
    """A lump of a density's mass, which as a rule is a smooth peak."""

    shape: Student
    """Centred on the peak, with the inverse Hessian as its scale matrix."""
    log_density: float
    hits: int = 0
    """The number of independent climbs that reached it. One that was not found by chance has `ENOUGH_HITS`."""
    kind: Kind = Kind.PEAK

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        return self.log_density + len(self.shape.centre) / 2 * np.log(2 * np.pi) + self.shape.log_det


@dataclass(frozen=True)
class Search:
    """What is known of the peaks of a density."""

    modes: tuple[Mode, ...]
    """Those that matter, the most massive first."""
    highest: Array
    """The highest point seen, whether or not it is a smooth peak."""
    top: float = -np.inf
    """The log density there."""
    is_lumpy: bool = False
    """Whether the density is known to have more lumps than can be listed."""
    rugged_axes: tuple[int, ...] = ()
    """The coordinates along which it has very many peaks, as along a period."""
    is_resolved: bool = True
    """False if those peaks were too many for a scan to see them all."""
    is_stepped: bool = False
    """Whether it changes in steps along such a coordinate, as with a box-shaped signal, so that no climb moves."""

    @property
    def smooth_peaks(self) -> tuple[Mode, ...]:
        return tuple(mode for mode in self.modes if mode.kind is Kind.PEAK)

    @property
    def top_mass(self) -> float:
        """The log mass of the largest mode."""
        return self.modes[0].log_mass if self.modes else -np.inf

    @property
    def log_mass(self) -> float:
        """Laplace's approximation of all the modes together."""
        return float(np.logaddexp.reduce([mode.log_mass for mode in self.modes]))

    @property
    def has_rare_peaks(self) -> bool:
        return any(mode.hits < ENOUGH_HITS for mode in self.modes)

    @property
    def has_background(self) -> bool:
        return any(mode.kind is Kind.BACKGROUND for mode in self.modes)

    @property
    def is_smooth(self) -> bool:
        """Whether the highest point is a smooth peak, and not in a funnel, on a kink or at a wall."""
        return any(self.top < mode.log_density + 0.1 for mode in self.smooth_peaks)

    @property
    def complete(self) -> bool:
        """Whether the mass is all in smooth peaks, and more starts are unlikely to find another."""
        is_listed = len(self.modes) < MOST_MODES and all(m.kind in (Kind.PEAK, Kind.SHOULDER) for m in self.modes)
        return is_listed and self.is_smooth and not self.has_rare_peaks and not self.is_lumpy

    def with_modes(self, modes: Iterable[Mode]) -> "Search":
        """With those of `modes` that matter, in place of its own."""
        ordered = sorted(modes, key=lambda mode: -mode.log_mass)
        depth = NEGLIGIBLE_AMONG_MANY if self.rugged_axes else NEGLIGIBLE
        kept = [mode for mode in ordered if mode.log_mass > ordered[0].log_mass - depth]
        return replace(self, modes=tuple(m for i, m in enumerate(kept) if i < MOST_MODES or m.kind is Kind.BACKGROUND))

    def with_points(self, points: Array, log_densities: Array) -> "Search":
        """With the highest of some points, if it is higher than all before."""
        if not log_densities.max(initial=-np.inf) > self.top:
            return self
        return replace(self, highest=points[np.argmax(log_densities)], top=float(log_densities.max()))


def hopeless_below(peak: float, dim: int) -> float:
    """The height under which no top matters beside `peak`. A lower one can hold more mass if it is broader."""
    return peak - 3 * NEGLIGIBLE - 3 * dim


def newton_refine(target: Target, x: Array, factor: Array) -> Mode | None:
    """Newton's method, re-whitening as it goes. None if it does not settle on a smooth peak."""
    dim = target.dim
    lengths, settled, step, slope_step = 0.3 ** np.arange(10), 0, HESSIAN_STEP, SLOPE_STEP
    for done in range(25):
        # With many rows, rounding drowns differences of differences unless their steps are longer.
        if done % 5 == 4 and not settled and target.gradient is None:
            blur = np.sqrt(1e3 * rounding_at(target, x, factor))
            step, slope_step = np.clip(blur, [HESSIAN_STEP, SLOPE_STEP], LONGEST_STEP)
        local = quadratic_at(target, x, factor, step, slope_step)
        if not np.isfinite(local.value) or not np.isfinite(local.curvature).all():
            return None
        # Differences of the gradient mean nothing if they step over the peak, or over a wall.
        too_long = ~(local.falls < 0.01)
        if too_long.any():
            factor = np.where(too_long, factor / 100, factor)
            continue
        values, vectors = np.linalg.eigh(local.curvature)
        change = vectors / np.sqrt(np.maximum(np.abs(values), 1e-4))
        factor, newton = factor @ change, local.gradient @ change
        size = float(np.linalg.norm(newton))
        # Twice, so that the Hessian is the one at the peak itself.
        settled = settled + 1 if values[0] > 0.9 and values[-1] < 1.1 and size < step / 10 else 0
        if settled == 2:
            shape = Student(x + factor @ newton, factor, tail_dof(dim))
            return Mode(shape, local.value + size**2 / 2)
        trials = x + lengths[:, None] * (factor @ newton)
        # Close to the peak the gain is lost in rounding, and the full step is right.
        x = trials[0 if size < 1e-2 else np.argmax(target.value(trials))]
    return None


def factor_from(inverse: Array, scale: Array) -> Array:
    """The shape of a peak, as the inverse Hessian of a climb in units of `scale` has it."""
    values, vectors = np.linalg.eigh(np.nan_to_num(inverse, posinf=0.0, neginf=0.0))
    values = np.abs(values)
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 1e-16 * values.max() + 1e-300))


def corner_near(target: Target, point: Array) -> Mode:
    """The top that a search along the axes finds from `point`, for where there is no smooth one."""
    shape = corner(target, point)
    return Mode(shape, float(target.value(shape.centre[None])[0]), ENOUGH_HITS, Kind.CORNER)


def claims(modes: Sequence[Mode], x: Array) -> Array:
    """The log density that each mode alone would give each point, with a row for each mode."""
    return np.array([mode.log_mass + mode.shape.at_distance(mode.shape.squared_distance(x)) for mode in modes])


def is_at(mode: Mode, points: Array) -> Array:
    """Which of the points are at the top of this mode, if it is a smooth peak."""
    return (mode.shape.squared_distance(points) < 0.1) & (mode.kind is Kind.PEAK)


def with_peaks_near(
    target: Target, found: Search, points: Array, log_densities: Array, factor: Callable[[int], Array], hits: Array
) -> Search:
    """Add the smooth peaks that lie at or near some points, each of which counts for its number of `hits`.

    `factor` takes the index of a point, and gives a guess at the shape of its peak.
    """
    modes, homes, failures = list(found.modes), np.full(len(points), -1), 0
    for k, mode in enumerate(modes):
        homes[is_at(mode, points)] = k
    peak = max((mode.log_density for mode in modes), default=-np.inf)
    for i in np.argsort(-log_densities):
        if failures >= MOST_FAILURES + len(modes) or len(modes) >= len(found.modes) + MOST_MODES:
            break
        if homes[i] >= 0 or not log_densities[i] > hopeless_below(peak, target.dim):
            continue
        if (new := newton_refine(target, points[i], factor(i))) is None:
            failures += 1
            continue
        homes[i] = next((k for k, mode in enumerate(modes) if is_at(mode, new.shape.centre[None])[0]), len(modes))
        if homes[i] == len(modes):
            homes[(homes < 0) & is_at(new, points)] = len(modes)
            modes, peak = [*modes, new], max(peak, new.log_density)
    counted = [replace(mode, hits=mode.hits + int(hits[homes == k].sum())) for k, mode in enumerate(modes)]
    return found.with_modes(counted).with_points(points, log_densities)


def with_climbs(target: Target, found: Search, starts: Array, scale: Array, hits: Array | int) -> Search:
    """Add the smooth peaks that climbs from `starts` reach, with first steps of the size of `scale`."""
    points, log_densities, inverses = batched_bfgs(target, starts, scale, gain=1e-4 if target.cost else 1e-7)
    hits = np.broadcast_to(hits, len(starts))
    return with_peaks_near(target, found, points, log_densities, lambda i: factor_from(inverses[i], scale), hits)


def affordable_starts(task: SearchTask, wanted: float) -> float:
    """The `wanted` number of starts times the effort, or as many as the target's cost and the budget allow."""
    target = task.target
    calls = 1 if target.gradient else 2 * target.dim + 1
    affordable = max(SEARCH_WORK / (calls * max(target.cost, 1)), FEWEST_COSTLY_STARTS) * wanted / STARTS
    return min(task.effort * min(wanted, affordable), task.budget.left / (1000 * calls))


def _pooled(found: Search, symmetries: Sequence[Callable[[Array], Array]]) -> Search:
    """With each peak given the hits of all its images, since the symmetries lead from any one of them to the others."""
    if not symmetries or not found.has_rare_peaks:
        return found
    centres, heights = np.array([m.shape.centre for m in found.modes]), np.array([m.log_density for m in found.modes])
    images = np.vstack([move(centres) for move in symmetries])
    is_image = np.array([is_at(mode, images).reshape(-1, len(centres)).any(axis=0) for mode in found.modes])
    labels = connected_components(is_image & (np.abs(heights - heights[:, None]) < 1e-6), directed=False)[1]
    hits = np.bincount(labels, [mode.hits for mode in found.modes])[labels]
    return replace(found, modes=tuple(replace(m, hits=int(n)) for m, n in zip(found.modes, hits, strict=True)))


def find_modes(task: SearchTask, found: Search, pool: Array | None = None) -> Search:
    """Climb from the hints, from `pool` and from the search density, in rounds until no peak that matters is rare."""
    target, search_density, budget, rng = task.trail.following(task.target), task.search_density, task.budget, task.rng
    count = int(max(min(affordable_starts(task, STARTS), task.effort * DENSE_ENTRIES / target.dim**2), 4))
    for round_ in range(MOST_ROUNDS):
        budget.report("searching for modes", round_ / MOST_ROUNDS)
        # The best of many draws reach narrow basins; the others keep the search broad.
        most = task.effort * min(MOST_SCREENED / target.dim, SCREENING_WORK / max(target.cost, 1))
        screened = min(16 * count * 4**round_, most, budget.left / 8)
        draws = search_density.sample(int(max(screened, 2 * count)), rng)
        if pool is not None and len(pool):
            draws[: 2 * len(pool) : 2] = rng.permutation(pool)[: len(draws[::2])]
        best = draws[np.argsort(-target.value(draws))[: count // 2]]
        hints = task.hints[: 0 if round_ else None]
        starts = np.vstack([hints, best, draws[: count - len(best)]])
        # A peak that was pointed out says nothing about how many others are still unfound.
        hits = np.where((np.arange(len(starts)) > 0) & (np.arange(len(starts)) < len(hints)), ENOUGH_HITS, 1)
        found = with_climbs(target, found, starts, search_density.scale, hits)
        if not (pooled := _pooled(found, task.clues.symmetries)).has_rare_peaks:
            return pooled
        if len(found.modes) >= MOST_MODES or budget.spent > budget.left:
            break
    return found

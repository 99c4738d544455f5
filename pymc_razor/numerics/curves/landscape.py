"""The peaks of a `SampleSizeFamily`, and how they move as the sample size changes."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.differences import quadratic_at
from pymc_razor.numerics.core.proposals import SearchDensity, Student
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.core.widths import corner
from pymc_razor.numerics.curves.family import SampleSizeFamily, weighted_sum
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import Clues, SearchTask
from pymc_razor.numerics.search.modes import Mode, newton_refine
from pymc_razor.numerics.search.strategies import search as search_with

# Global searches are at most this ratio of sample sizes apart, once there is more than one peak.
SEARCH_RATIO = 30.0
SCREENED = 2048
SCOUTS = 24
SCOUTING_STEPS = 25
# Within this squared distance, in standard deviations, a climb has reached a peak.
ARRIVED = 2.0
# A peak with e^-16 of the best one's mass cannot move an integral by 1e-6.
NEGLIGIBLE = 16.0
# Within this squared distance, in standard deviations, two peaks are one.
SAME_PEAK = 0.1
# A normal peak falls by 3.1 at 2.5 standard deviations. One that falls by this on both sides has bent away.
STEEPEST = 12.0


def _until(target: Target, peak: Mode) -> Target:
    """With no slope close to the peak, so that a climb which has got there stops."""

    def gradient(x: Array) -> tuple[Array, Array]:
        assert target.gradient is not None
        values, slopes = target.gradient(x)
        return values, slopes * (peak.shape.squared_distance(x) > ARRIVED)[:, None]

    return replace(target, gradient=gradient) if target.gradient else target


def _is_near_top(target: Target, point: Array, scale: Array) -> bool:
    """Whether Newton's step from `point` gains less than a nat. A climb that merely ran out of steps has more to go."""
    local = quadratic_at(target, point, np.diag(scale), 1e-6, 1e-5)
    if not np.isfinite(local.curvature).all():
        return False
    values, vectors = np.linalg.eigh(local.curvature)
    return bool(values[0] > 0 and np.sum((local.gradient @ vectors) ** 2 / values) < 2)


class Landscape:
    """A map of where a family has its mass. Each peak is found by a global search at some n, and followed to others."""

    def __init__(
        self,
        family: SampleSizeFamily,
        search_density: SearchDensity,
        hints: Array,
        draws: Array | None,
        sizes: Array,
        rng: np.random.Generator,
    ) -> None:
        """`draws` are the prior's own, which reach its spikes where those of `search_density` do not."""
        self.family, self.search_density, self.hints, self.rng = family, search_density, hints, rng
        self._draws = hints[:0] if draws is None else draws
        self._tracks: list[dict[float, Mode | None]] = []
        self._corners: dict[float, Array | None] = {}
        """For each search, its highest point if that is not a smooth peak."""
        self.is_complete = True
        """Whether no search left a doubt that there are more peaks."""
        low, high = float(sizes.min()), float(sizes.max())
        self._search(high)
        ends = [float(end) for end in np.cumsum(family.counts[:-1]) if low < end < high]
        rungs = np.geomspace(high, low, 1 + int(np.ceil(np.log(high / low) / np.log(SEARCH_RATIO))))
        if len(self._tracks) == 1 and self.is_smooth and not ends and self._scouts_agree(rungs):
            return
        for n in [*rungs[1:], *ends]:
            self._search(float(n))

    def target(self, n: float) -> Target:
        return Budget().metered(self.family.at(n))

    @property
    def is_smooth(self) -> bool:
        return all(point is None for point in self._corners.values())

    @property
    def is_simple(self) -> bool:
        return len(self._tracks) == 1 and self.is_smooth

    def _scouts_agree(self, rungs: Array) -> bool:
        """Whether climbs from all over end on the one known peak, at the middle and the last of `rungs`."""
        scale = self.search_density.scale
        for n in dict.fromkeys(map(float, rungs[[len(rungs) // 2, -1]] if len(rungs) > 1 else [])):
            peak = self._follow(self._tracks[0], n)
            if peak is None:
                return False
            target, starts = self.target(n), self.search_density.sample(SCOUTS, self.rng)
            if len(self._draws):
                starts = np.vstack([starts, self._draws[np.argsort(-target.value(self._draws))[: SCOUTS // 4]]])
            points, log_densities, _ = batched_bfgs(_until(target, peak), starts, scale, SCOUTING_STEPS)
            # A peak that matters at any size between the rungs is no lower than this here.
            matters = log_densities > peak.log_density - 3 * NEGLIGIBLE * n / rungs[-1]
            strays = np.flatnonzero(matters & (peak.shape.squared_distance(points) > ARRIVED))
            if any(log_densities[i] > peak.log_density or _is_near_top(target, points[i], scale) for i in strays):
                return False
        return True

    def _search(self, n: float) -> None:
        target = self.target(n)
        draws = self.search_density.sample(SCREENED // target.dim, self.rng)
        known = [mode.shape.centre for mode in self.peaks(n).values()]
        hints = np.vstack([self.hints, *known, draws[np.argsort(-target.value(draws))[:2]]])
        fit = weighted_sum(self.family.fits, list(self.family.loads(n)))
        clues = Clues(self._draws if len(self._draws) else None, likelihood=lambda: fit)
        search = search_with(SearchTask(target, self.search_density, hints, clues, Budget(), self.rng))
        self.is_complete &= search.complete
        for mode in search.smooth_peaks:
            if not any(_same(mode, other) for other in self.peaks(n).values()):
                self._tracks.append({n: mode})
        top = max((mode.log_density for mode in self.peaks(n).values()), default=-np.inf)
        is_smooth = target.value(search.highest[None])[0] < top + 0.1
        self._corners[n] = None if is_smooth else search.highest

    def _follow(self, track: dict[float, Mode | None], n: float) -> Mode | None:
        if n not in track:
            known = [(m, mode) for m, mode in track.items() if mode]
            m, mode = min(known, key=lambda pair: abs(np.log((pair[0] + 1e-9) / (n + 1e-9))))
            target, start = self.target(n), mode.shape.centre
            factor = mode.shape.factor * np.sqrt((m + 1) / (n + 1))
            track[n] = newton_refine(target, start, factor)
            if track[n] is None:
                white = batched_bfgs(target.mapped(start, factor), np.zeros((1, target.dim)), np.ones(target.dim))[0][0]
                track[n] = newton_refine(target, start + factor @ white, factor)
        return track[n]

    def peaks(self, n: float) -> dict[int, Mode]:
        """The distinct smooth peaks at n, each under a number that it keeps for all n."""
        found: dict[int, Mode] = {}
        # Where two tracks meet, the peak belongs to the one that has moved less.
        modes = [(i, mode) for i, track in enumerate(self._tracks) if (mode := self._follow(track, n))]
        for i, mode in sorted(modes, key=lambda pair: self._shift(*pair)):
            if not any(_same(mode, other) for other in found.values()):
                found[i] = mode
        return found

    def _shift(self, track: int, mode: Mode) -> float:
        first = next(iter(self._tracks[track].values()))
        assert first is not None
        return float(mode.shape.squared_distance(first.shape.centre[None])[0])

    def massive(self, n: float) -> dict[int, Mode]:
        """The peaks that matter at n, the most massive first."""
        ordered = sorted(self.peaks(n).items(), key=lambda pair: -pair[1].log_mass)
        return {i: mode for i, mode in ordered if mode.log_mass > ordered[0][1].log_mass - NEGLIGIBLE}

    @cached_property
    def afar(self) -> tuple[Array, Array, Array]:
        """Points from all over, their log weights in an estimate of the prior's mass, and their fits."""
        x = self.search_density.sample(SCREENED, self.rng)
        prior, fits = self.family.parts_where_possible(x)
        return x, prior - self.search_density.value(x) - np.log(len(x)), fits

    def is_regular(self, n: float) -> bool:
        """Whether all the mass at n lies in peaks that fall off roughly as normal ones, and not along bent ridges."""
        modes = self.massive(n).values()
        if not (modes and self.is_smooth):
            return False
        for mode in modes:
            directions, lengths, _ = np.linalg.svd(mode.shape.factor)
            steps = 2.5 * np.vstack([(directions * lengths).T, mode.shape.factor.T])
            drops = mode.log_density - self.target(n).value(mode.shape.centre + np.vstack([steps, -steps]))
            if not np.all(np.minimum(*np.split(drops, 2)) < STEEPEST):
                return False
        return True

    def shapes(self, n: float) -> dict[int, Student]:
        """Where the mass lies at n. A highest point that is not a smooth peak has the number -1."""
        modes, target = self.massive(n), self.target(n)
        shapes = {i: mode.shape for i, mode in modes.items()}
        points = [point for point in self._corners.values() if point is not None]
        points += [] if modes else [mode.shape.centre for track in self._tracks for mode in track.values() if mode]
        if points:
            start = np.array(points)[np.argmax(target.value(np.array(points)))]
            kinked = corner(target, batched_bfgs(target, start[None], self.search_density.scale)[0][0])
            top = max((mode.log_density for mode in modes.values()), default=-np.inf)
            is_new = all(shape.squared_distance(kinked.centre[None])[0] > 1 for shape in shapes.values())
            if not modes or (is_new and target.value(kinked.centre[None])[0] > top - NEGLIGIBLE):
                shapes[-1] = kinked
        return shapes


def _same(first: Mode, second: Mode) -> bool:
    return bool(second.shape.squared_distance(first.shape.centre[None])[0] < SAME_PEAK)

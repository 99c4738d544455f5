"""The integrals of a `SampleSizeFamily` at many sample sizes, with neighbouring sizes sharing their points."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import fit_mixture
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.statistics import tail_shape
from pymc_razor.numerics.core.target import log_mean_exp, normalised, resample
from pymc_razor.numerics.curves.cubature import cubature
from pymc_razor.numerics.curves.estimates import (
    DRAWS,
    Estimate,
    Points,
    mean_energy,
    points_from_nodes,
    representatives,
)
from pymc_razor.numerics.curves.family import log_integrand
from pymc_razor.numerics.curves.landscape import Landscape
from pymc_razor.numerics.curves.trapezoid import trapezoid

# Sizes share cells if they are within this ratio, and their peaks within this many standard deviations.
WIDEST_RATIO = 1e4
FURTHEST_SHIFT = 6.0
# The same ratio for an even grid.
GRID_RATIO = 40.0
MOST_SHARING = 40
# Evaluations for one frame of one cubature.
BUDGET = 2_000_000
# The cost grows as the square of the number of frames. More peaks than this share one, which covers the prior.
MOST_FRAMES = 8
# A ridge thins by the root of this from one rung of a ladder to the next.
ANNEALING_RATIO = 10.0
BATCH = 4096
MOST_BATCHES = 256
ADAPTATIONS = 4
# Importance weights are trusted if this share of the points is effective, and their tail is light.
LEAST_EFFICIENCY = 0.1
HARMLESS_WEIGHT = 20.0
PARETO_K = 0.6
# Draws made for one size serve others within this ratio, if their weights allow it.
FURTHEST_REUSE = 6.0


def _groups(landscape: Landscape, sizes: Array, ratio: float, most: float) -> Iterator[tuple[Array, list[Student]]]:
    """Runs of the ascending `sizes`, each with the frames that serve it."""
    span = max(sizes[-1], 1) / max(sizes[0], 1)
    if len(sizes) == 1 or (len(sizes) <= most and span <= ratio):
        some = sizes[[0, -1]] if landscape.is_simple else sizes[np.linspace(0, len(sizes) - 1, 5).astype(int)]
        found = [landscape.shapes(float(n)) for n in np.unique(some)]
        frames = {i: shape for shapes in found for i, shape in shapes.items()}
        shifts = [shape.squared_distance(frames[i].centre[None])[0] for shapes in found for i, shape in shapes.items()]
        if len(sizes) == 1 or max(shifts) < FURTHEST_SHIFT**2:
            yield sizes, list(frames.values())
            return
    for half in np.array_split(sizes, 2):
        yield from _groups(landscape, half, ratio, most)


def by_cubature(landscape: Landscape, sizes: Array, tolerance: float) -> dict[float, Estimate]:
    """The integrals at the ascending `sizes`, except where no mass was found. Their errors may be too large."""
    family, results = landscape.family, dict[float, Estimate]()

    def is_regular(group: Array) -> bool:
        return all(landscape.is_regular(float(n)) for n in np.unique(group[[0, -1]]))

    # In one dimension the adaptive rule costs nothing, and its fine start is a second search for peaks.
    if family.prior.dim > 1 and landscape.is_complete:
        for group, frames in _groups(landscape, sizes, GRID_RATIO, np.inf):
            is_easy = len(frames) <= MOST_FRAMES and is_regular(group)
            if is_easy and (found := trapezoid(family, group, frames, tolerance, landscape.afar)):
                results |= dict(zip(map(float, group), found, strict=True))
    rest, irregular = np.setdiff1d(sizes, list(results)), list[float]()
    for group, frames in _groups(landscape, rest, WIDEST_RATIO, MOST_SHARING) if rest.size else ():
        if len(frames) > MOST_FRAMES or (group[-1] > ANNEALING_RATIO and not is_regular(group)):
            irregular.extend(group)
        elif found := cubature(family, group, frames, tolerance, BUDGET * min(len(frames), 3), anneal=False):
            results |= dict(zip(map(float, group), found, strict=True))
    for start in range(0, len(irregular), MOST_SHARING):
        results |= _anneal(landscape, np.array(irregular[start : start + MOST_SHARING]), tolerance)
    return results


def _anneal(landscape: Landscape, sizes: Array, tolerance: float) -> dict[float, Estimate]:
    """On cells that are refined for a ladder of sizes from one observation up."""
    ladder = np.union1d(sizes, ANNEALING_RATIO ** np.arange(np.log(sizes[-1]) / np.log(ANNEALING_RATIO) - 0.1))
    frames = list(landscape.shapes(float(ladder[0])).values())
    last = list(landscape.shapes(float(sizes[-1])).values())
    if max(len(frames), len(last)) > MOST_FRAMES:
        broad = landscape.search_density
        frames = [Student(broad.centre, np.diag(broad.scale), broad.dof)]
    if not landscape.is_smooth:
        # A wall usually lies along an axis, where it costs a row of cells and not a staircase.
        frames = [replace(frame, factor=np.diag(np.linalg.norm(frame.factor, axis=1))) for frame in frames]
    # A peak that the first frames would see as a point needs its own.
    for shape in last if len(last) <= MOST_FRAMES else ():
        if landscape.is_smooth and all(np.linalg.norm(frame.inverse @ shape.factor, 2) < 0.1 for frame in frames):
            frames.append(shape)
    found = cubature(landscape.family, ladder, frames, tolerance, 2 * BUDGET, anneal=True) or []
    return {float(n): estimate for n, estimate in zip(ladder, found, strict=False) if n in sizes}


def _efficiency(log_weights: Array) -> float:
    weights = normalised(log_weights)
    return float(np.nan_to_num(1 / (weights @ weights) / len(weights)))


def _is_trusted(log_weights: Array) -> bool:
    return _efficiency(log_weights) >= LEAST_EFFICIENCY and tail_shape(log_weights, HARMLESS_WEIGHT) < PARETO_K


class _Sample:
    """Draws of a proposal, with what is needed to weight them for any sample size."""

    def __init__(self, landscape: Landscape, proposal: Mixture, batches: int, rng: np.random.Generator) -> None:
        self.family, self.x = landscape.family, proposal.sample(batches * BATCH, rng)
        prior, fits = self.family.parts_where_possible(self.x)
        self.base, self.fits = prior - proposal.value(self.x), fits

    def _raw(self, n: float) -> Array:
        return log_integrand(self.base, self.fits, self.family.loads(np.array([n])))[0]

    def log_weights(self, n: float) -> Array:
        raw = self._raw(n)
        return np.where(raw < np.inf, raw, -np.inf)

    def error(self, n: float) -> float:
        return float(np.sqrt((1 / max(_efficiency(self.log_weights(n)), 1e-300) - 1) / len(self.x)))

    def energy(self, n: float) -> tuple[float, float]:
        return mean_energy(self._raw(n), self._raw(n) - self.base)

    def points(self, n: float) -> Points:
        return points_from_nodes(self._raw(n), self.x.__getitem__)


def _sample(landscape: Landscape, n: float, precision: float, rng: np.random.Generator) -> _Sample | None:
    shapes, modes = landscape.shapes(n), landscape.massive(n)
    shares = normalised(np.array([modes[i].log_mass if -1 not in shapes else 0.0 for i in shapes]))
    # A peak of little mass here may have more at the next size.
    peaks = Mixture(tuple(shapes.values()), 0.8 * shares + 0.2 / len(shares)).defended()
    proposal, batches = peaks, 1 + landscape.family.prior.dim // 12
    sample = _Sample(landscape, proposal, batches, rng)
    for _ in range(ADAPTATIONS):
        log_weights = sample.log_weights(n)
        if _efficiency(log_weights) > 4 * LEAST_EFFICIENCY or not np.isfinite(log_weights).any():
            break
        power = 1.0
        while _efficiency(power * log_weights) < LEAST_EFFICIENCY and power > 1e-3:
            power *= 0.7
        fitted = fit_mixture(sample.x, normalised(power * log_weights), rng, most=4).defended()
        proposal = Mixture.blend([fitted, peaks], [0.85, 0.15])
        sample = _Sample(landscape, proposal, batches, rng)
    if not _is_trusted(sample.log_weights(n)):
        return None
    if (wanted := 1.3 * batches * (sample.error(n) / precision) ** 2) > batches:
        sample = _Sample(landscape, proposal, min(int(wanted) + 1, MOST_BATCHES), rng)
    return sample if _is_trusted(sample.log_weights(n)) else None


def by_importance(
    landscape: Landscape, sizes: Array, precision: float, rng: np.random.Generator
) -> dict[float, Estimate]:
    """The integrals at those of the ascending `sizes` where the importance weights can be trusted."""
    found: dict[float, tuple[float, float, _Sample]] = {}
    sample, home = None, 0.0
    for n in map(float, sizes):
        serves = (
            sample is not None
            and n < FURTHEST_REUSE * max(home, 1e-3)
            and (landscape.is_simple or set(landscape.massive(n)) <= set(landscape.massive(home)))
            and sample.error(n) <= precision
            and _is_trusted(sample.log_weights(n))
        )
        if not serves:
            sample, home = _sample(landscape, n, precision, rng), n
        if sample is not None:
            found[n] = log_mean_exp(sample.log_weights(n)), sample.error(n), sample
    served = np.array(list(found))
    chosen = served[representatives(served)] if found else served
    points = {n: found[n][2].points(n) for n in np.unique(chosen)}
    return {n: Estimate(*found[n][:2], points[m], found[n][2].energy(n)) for n, m in zip(found, chosen, strict=True)}


def reweighted(known: Estimate, chains: Array, log_ratios: Array, rng: np.random.Generator) -> Estimate | None:
    """The integral of a density from `chains` of another, whose integral is `known`, if they overlap well."""
    if _efficiency(log_ratios.ravel()) < 3 * LEAST_EFFICIENCY:
        return None
    weights = normalised(log_ratios.ravel())
    batches = np.array([part.mean() for part in np.array_split(weights, 16)]) * len(weights)
    draws = chains.reshape(len(weights), -1)[resample(weights, DRAWS, rng)]
    # The same draws may be behind both parts, so their errors are added as if fully correlated.
    error = known.error + batches.std(ddof=1) / np.sqrt(len(batches))
    return Estimate(known.log_value + log_mean_exp(log_ratios), float(error), Points(rng.permutation(draws), draws[:0]))

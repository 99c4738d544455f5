"""A global search for the peaks of a density."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.differences import quadratic_at, slope
from pymc_razor.numerics.core.fitting import tail_dof
from pymc_razor.numerics.core.proposals import SearchDensity, Student
from pymc_razor.numerics.core.target import Budget, Target

STARTS = 48
# A costly target gets as many starts as this much work for each step of the climbs allows, and at least the second.
SEARCH_WORK, FEWEST_COSTLY_STARTS = 2e6, 6
MOST_ROUNDS = 8
MOST_MODES = 128
MOST_SCREENED = 50_000
# A peak with e^-10 of the best one's mass cannot move an estimate.
NEGLIGIBLE = 10.0
# The search is complete when each peak that matters was reached from this many starts.
ENOUGH_HITS = 3
MOST_FAILURES = 3
HESSIAN_STEP = 1e-3


@dataclass
class Mode:
    """A smooth local maximum."""

    shape: Student
    """Centred on the peak, with the inverse Hessian as its scale matrix."""
    log_density: float
    hits: int = 0

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        return self.log_density + len(self.shape.centre) / 2 * np.log(2 * np.pi) + self.shape.log_det


@dataclass(frozen=True)
class Search:
    modes: tuple[Mode, ...]
    """Those that matter, the most massive first."""
    complete: bool
    """Whether the highest point is a smooth peak, and more starts are unlikely to find another."""
    highest: Array
    """The highest point seen, whether or not it is a smooth peak."""


def batched_bfgs(
    target: Target, x: Array, scale: Array, iterations: int = 150, gain: float = 1e-7
) -> tuple[Array, Array, Array]:
    """BFGS from every row of `x` at once, so that each iteration is one batch.

    A climb ends when a step promises less than `gain`.
    Returns the end points, their heights, and the inverse Hessians in units of `scale`.
    """
    evaluate = slope(target, np.diag(scale), 1e-6 if target.cost else 1e-7)
    origin, x = x, x.copy()
    log_density, gradient = evaluate(x)
    inverse = np.tile(np.eye(target.dim), (len(x), 1, 1))
    length = 1 / np.maximum(np.abs(gradient).max(axis=1), 1)
    fresh = np.ones(len(x), bool)
    active = np.flatnonzero(np.isfinite(log_density))
    for _ in range(iterations + 6 * target.dim):
        direction = (inverse[active] @ gradient[active, :, None])[..., 0]
        rise = (direction * gradient[active]).sum(axis=1)
        going = (np.isfinite(rise) & (rise * np.minimum(length[active], 1) > gain)) | fresh[active]
        going &= (length[active] > 0) & (np.abs(gradient[active]).max(axis=1) > 0)
        active, direction, rise = active[going], direction[going], rise[going]
        if not active.size:
            break
        # No step goes further than a few widths of the region that is searched, plus the way come so far.
        reach = 5 + np.abs((x[active] - origin[active]) / scale).max(axis=1)
        length[active] = np.minimum(length[active], reach / np.abs(direction).max(axis=1))
        step = length[active, None] * direction
        new_height, new_gradient = evaluate(x[active] + step * scale)
        better = new_height > log_density[active] + 1e-4 * length[active] * rise
        length[active[~better]] *= 0.2
        rows, step, change = active[better], step[better], (gradient[active] - new_gradient)[better]
        x[rows] += step * scale
        log_density[rows], gradient[rows] = new_height[better], new_gradient[better]
        curvature = (step * change).sum(axis=1)
        bent = (curvature > 1e-10 * np.linalg.norm(step, axis=1) * np.linalg.norm(change, axis=1)) & (curvature > 0)
        length[rows[~bent]] *= 3
        rows, step, change, curvature = rows[bent], step[bent], change[bent], curvature[bent, None]
        pulled = (inverse[rows] @ change[..., None])[..., 0] / curvature
        half = (1 + (pulled * change).sum(axis=1, keepdims=True)) / (2 * curvature) * step - pulled
        inverse[rows] += np.stack([half, step], axis=2) @ np.stack([step, half], axis=1)
        length[rows] = np.minimum(10 * length[rows], 1) if target.dim > 1 else 1
        fresh[rows] = False
        fresh[active[length[active] * rise < 1e-12]] = False
    return x, log_density, inverse


def newton_refine(target: Target, x: Array, factor: Array) -> Mode | None:
    """Newton's method, re-whitening as it goes. None if it does not settle on a smooth peak."""
    dim = target.dim
    lengths, settled = 0.3 ** np.arange(10), 0
    for _ in range(25):
        local = quadratic_at(target, x, factor, HESSIAN_STEP, 1e-4)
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
        settled = settled + 1 if values[0] > 0.9 and values[-1] < 1.1 and size < 1e-4 else 0
        if settled == 2:
            shape = Student(x + factor @ newton, factor, tail_dof(dim))
            return Mode(shape, local.value + size**2 / 2)
        trials = x + lengths[:, None] * (factor @ newton)
        # Close to the peak the gain is lost in rounding, and the full step is right.
        x = trials[0 if size < 1e-2 else np.argmax(target.value(trials))]
    return None


def _factor(inverse: Array, scale: Array) -> Array:
    values, vectors = np.linalg.eigh(np.nan_to_num(inverse, posinf=0.0, neginf=0.0))
    values = np.abs(values)
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 1e-16 * values.max() + 1e-300))


def _significant(modes: Sequence[Mode]) -> tuple[Mode, ...]:
    ordered = sorted(modes, key=lambda mode: -mode.log_mass)
    return tuple(mode for mode in ordered if mode.log_mass > ordered[0].log_mass - NEGLIGIBLE)


def find_modes(
    target: Target,
    search_density: SearchDensity,
    hints: Array,
    budget: Budget,
    rng: np.random.Generator,
    pool: Array | None = None,
) -> Search:
    """Climb from `hints`, `pool` and draws of `search_density`, in rounds until no peak that matters is rare."""
    dim = target.dim
    if target.discrete_axes:
        return Search((), False, search_density.centre)
    cost = 1 if target.gradient else 2 * dim + 1
    affordable = max(SEARCH_WORK / (cost * max(target.cost, 1)), FEWEST_COSTLY_STARTS)
    count = int(np.clip(min(budget.left / (1000 * cost), 1.5e5 / dim**2, affordable), 4, STARTS))
    modes: list[Mode] = []
    failures, highest, top, peak = 0, search_density.centre, -np.inf, -np.inf

    def home(point: Array) -> Mode | None:
        return next((mode for mode in modes if mode.shape.squared_distance(point[None])[0] < 0.1), None)

    for round_ in range(MOST_ROUNDS):
        budget.report("searching for modes", round_ / MOST_ROUNDS)
        # The best of many draws reach narrow basins; the others keep the search broad.
        draws = search_density.sample(
            int(min(16 * count * 4**round_, MOST_SCREENED / dim, max(budget.left / 8, 2 * count))), rng
        )
        if pool is not None and len(pool):
            draws[: 2 * len(pool) : 2] = rng.permutation(pool)[: len(draws[::2])]
        best = draws[np.argsort(-target.value(draws))[: count // 2]]
        starts = np.vstack([hints[: 0 if round_ else None], best, draws[: count - len(best)]])
        points, log_densities, inverses = batched_bfgs(
            target, starts, search_density.scale, gain=1e-4 if target.cost else 1e-7
        )
        if log_densities.max() > top:
            highest, top = points[np.argmax(log_densities)], log_densities.max()
        for i in np.argsort(-log_densities):
            known = home(points[i])
            # A lower peak can still hold more mass if it is broader, by a few nats per dimension.
            hopeless = not log_densities[i] > peak - 3 * NEGLIGIBLE - 3 * dim
            if known is None and not hopeless and failures < MOST_FAILURES + len(modes) and len(modes) < MOST_MODES:
                found = newton_refine(target, points[i], _factor(inverses[i], search_density.scale))
                failures += found is None
                known = found and home(found.shape.centre)
                if found is not None and known is None:
                    modes.append(found)
                    known, peak = found, max(peak, found.log_density)
            if known is not None:
                # A peak that was pointed out says nothing about how many others are still unfound.
                known.hits += ENOUGH_HITS if round_ == 0 and 0 < i < len(hints) else 1
        modes[:] = _significant(modes)
        complete = all(mode.hits >= ENOUGH_HITS for mode in modes)
        if complete or len(modes) >= MOST_MODES or budget.spent > budget.left:
            break
    # A climb that went higher than every smooth peak has found a funnel, a kink or a wall.
    smooth = top < peak + 0.1
    return Search(tuple(modes), complete and smooth and not target.lumpy, highest)


def missed_mass(
    target: Target,
    modes: Sequence[Mode],
    draws: Array,
    log_value: float,
    error: float,
    rng: np.random.Generator,
) -> float:
    """The mass near the peaks that `draws` lack, beyond doubt, as a share of their integral.

    Importance sampling measures the mass in an ellipsoid about each peak. Draws from the whole
    target must fall there in that proportion.
    """
    count, missed = 128 if target.cost else 512, 0.0
    radius = stats.chi2.ppf(0.9, target.dim)
    for mode in modes:
        z = rng.standard_normal((count, target.dim))
        squared = (z * z).sum(axis=1)
        log_densities = target.value(mode.shape.centre + z @ mode.shape.factor.T)
        log_weights = log_densities - mode.log_density + squared / 2 + mode.log_mass - log_value
        shares = np.exp(np.minimum(log_weights, 300)) * (squared < radius)
        inside = mode.shape.squared_distance(draws.reshape(-1, target.dim)).reshape(draws.shape[:2]) < radius
        batches = [part.mean() for chain in inside for part in np.array_split(chain, 1 + 8 // len(inside))]
        noise = max(np.var(batches, ddof=1) / len(batches), 4 * inside.var() / inside.size)
        doubt = np.sqrt(shares.var() / count + noise + (min(error, 0.1) * shares.mean()) ** 2)
        if shares.mean() - inside.mean() > 4.5 * doubt or (shares.mean() > 1 and not inside.any()):
            missed += shares.mean() - inside.mean()
    return float(missed)

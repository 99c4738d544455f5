"""Choosing the moves at one temperature, and measuring how fast they mix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.fitting import fit_mixture, sharpened_factor, tail_dof
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.target import resample
from pymc_razor.numerics.sampling.moves import Kernel, Particles, Path, last_states
from pymc_razor.numerics.search.modes import Kind, Mode, claims

# Independence moves that are accepted this often need no better proposal...
GOOD_ACCEPTANCE = 0.6
# ...and ones accepted this often can carry the chain, with a local move only now and then.
FAIR_ACCEPTANCE = 0.4
# Among many peaks of unlike widths a Hamiltonian move is costly and stays in its peak. So if independence moves are
# accepted this often, it gets so many leapfrogs, once in so many steps.
POOR_ACCEPTANCE, LEAPFROGS_AMONG_PEAKS, STEPS_AMONG_PEAKS = 0.1, 8, 12
# Below this, independence moves are not worth their cost, unless they are the only way between lumps.
USELESS_ACCEPTANCE = 0.03
# Chains whose autocorrelation time is longer than the first are tried with trajectories that are longer by the second.
SLOW, LENGTHENING = 8.0, 3.0
SHORTEST_CHAIN = 8
LONGEST_PILOT_CHAIN = 64
# Below this dimension the points alone fix a covariance well enough.
SHARPEN_FROM = 6
MARGIN_CELLS = 48
MOST_LUMPS_FITTED = 8


@dataclass(frozen=True)
class Stage:
    """The frozen moves at one temperature."""

    kernel: Kernel
    autocorrelation_time: float
    """The autocorrelation time, in steps."""
    time_at_trial: float = 0.0
    """What that time was when a longer trajectory was last tried in vain."""

    @property
    def fits_well(self) -> bool:
        """Whether independence moves carry the chains."""
        return self.kernel.local_every > 1


def _normal_like(path: Path, beta: float, x: Array, weights: Array, rng: np.random.Generator) -> Mixture:
    dim = x.shape[1]
    if dim < SHARPEN_FROM or path.target.gradient is None or path.target.discrete_axes:
        return fit_mixture(x, weights, rng, most=1)
    rows, counts = np.unique(resample(weights, max(512, 10 * dim), rng), return_counts=True)
    factor = sharpened_factor(x[rows], path.gradient(x[rows], beta)[1], counts / counts.sum())
    return Mixture((Student(weights @ x, factor, tail_dof(dim)),), np.ones(1))


def _local_factor(proposal: Mixture, discrete_axes: Sequence[int]) -> Array:
    """The covariance of the smooth coordinates given the rough ones, as a factor."""
    factor = proposal.typical_factor()
    order = [*discrete_axes, *(axis for axis in range(len(factor)) if axis not in discrete_axes)]
    triangle = np.linalg.qr(factor[order].T, mode="r").T
    return triangle[np.argsort(order), len(discrete_axes) :]


def autocorrelation_time(series: Array) -> float:
    """Of the slowest column of an array of shape (chain, state, column), as if it were AR(1)."""
    low, middle, high = np.quantile(series[:, [0, -1]], [0.02, 0.5, 0.98], axis=(0, 1))
    z = np.clip(series, low, high) - middle
    variance = z.var(axis=(0, 1))
    z, variance = z[..., variance > 0], variance[variance > 0]
    slowest = 0.0
    # The long lag shows slow parts that the first one hides; its sampling noise is taken off.
    for lag, noise in [(1, 0.0), (series.shape[1] // 2, 2 / np.sqrt(len(series)))]:
        correlation = 1 - ((z[:, lag:] - z[:, :-lag]) ** 2).mean(axis=(0, 1)) / (2 * variance)
        slowest = max(slowest, float(np.clip(correlation.max(initial=0.0) - noise, 0, 0.999)) ** (1 / lag))
    return (1 + slowest) / (1 - slowest)


def _measure(
    path: Path, kernel: Kernel, seeds: Particles, expected: float, rng: np.random.Generator
) -> tuple[float, Particles]:
    """The autocorrelation time of some moves, and chains that are long enough to show it, thinned to a few states."""
    thin = 1
    while expected > thin * SHORTEST_CHAIN * 0.8 and 2 * thin * SHORTEST_CHAIN < LONGEST_PILOT_CHAIN:
        thin *= 2
    while True:
        states = kernel.run(path, seeds, SHORTEST_CHAIN, rng, thin)
        # Coordinates that never mix, as between mirror images, matter only so far as the weights feel them.
        of_weights = thin * autocorrelation_time(states.ratio[..., None])
        time = max(of_weights, min(thin * autocorrelation_time(states.x), 3 * of_weights))
        if time <= 0.6 * thin * SHORTEST_CHAIN or thin * SHORTEST_CHAIN >= LONGEST_PILOT_CHAIN:
            return time, states
        seeds, thin = last_states(states), 2 * thin


def tune(
    path: Path,
    beta: float,
    population: Particles,
    weights: Array,
    *,
    chains: int,
    modes: Sequence[Mode],
    rng: np.random.Generator,
    before: Stage | None = None,
) -> tuple[Stage, Particles]:
    """Fit moves to a weighted population, and run them until its copies have parted.

    `before` is the stage at the last temperature, whose moves are the first guess.
    Returns the stage and its chains, thinned to `SHORTEST_CHAIN` states.
    """
    x, stride = population.x, before.kernel.stride if before else path.target.dim**-0.25
    # The many small peaks above a background have too few particles to be fitted, and the start has their shapes.
    kept = path.start if isinstance(path.start, Mixture) and any(m.kind is Kind.BACKGROUND for m in modes) else None
    modes = [mode for i, mode in enumerate(modes) if not kept or i < MOST_LUMPS_FITTED or mode.kind is Kind.BACKGROUND]
    # Jumps get between many lumps at far less cost than a proposal with a part for each.
    modes = () if path.target.lumpy and len(modes) > MOST_LUMPS_FITTED else modes
    spread = np.sqrt(weights @ (x - weights @ x) ** 2)
    margins = np.empty((0, MARGIN_CELLS + 1))
    if lumpy := list(path.target.lumpy):
        levels = np.linspace(0, 1, MARGIN_CELLS + 1)
        margins = np.quantile(
            x[weights > 0][:, lumpy], levels, axis=0, weights=weights[weights > 0], method="inverted_cdf"
        ).T
        # Copies of one particle would leave cells of no width.
        margins += 1e-3 * spread[lumpy, None] * (levels - 0.5)

    def trial(proposal: Mixture, seeds: Particles) -> tuple[float, Kernel, Particles]:
        factor = _local_factor(proposal, path.target.discrete_axes)
        proposal = Mixture.blend([proposal, kept], [0.6, 0.4]) if kept else proposal
        kernel = Kernel(beta, proposal, factor, spread, stride, 1, margins)
        seeds, accepted = kernel.independent(path, seeds, rng)
        return accepted, kernel, seeds

    seeds = population.take(resample(weights, chains, rng))
    # A start that was made of the peaks has even those that too few particles lie in to be fitted.
    is_from_peaks = isinstance(path.start, Mixture) and len(modes) > 1 and not kept
    first = cast(Mixture, path.start) if is_from_peaks else _normal_like(path, beta, x, weights, rng)
    accepted, kernel, seeds = trial(first, seeds)
    if accepted < GOOD_ACCEPTANCE or (len(modes) > 1 and not is_from_peaks):
        nearest = np.argmax(claims(modes, x), axis=0) if modes else None
        richer = fit_mixture(x, weights, rng, most=max(8, 2 * len(modes)), labels=nearest)
        if len(richer.parts) > 1 or is_from_peaks:
            better, other, seeds = trial(richer, seeds)
            accepted, kernel = (better, other) if better >= accepted else (accepted, kernel)
    local_every = 8 if accepted > GOOD_ACCEPTANCE else 4 if accepted > FAIR_ACCEPTANCE else 1
    is_local_only = (
        accepted < USELESS_ACCEPTANCE and path.target.dim >= SHARPEN_FROM and len(kernel.proposal.parts) == 1
    )
    kernel, seeds = replace(kernel, local_every=local_every, is_local_only=is_local_only).adapted(path, seeds, rng)
    if kept and accepted > POOR_ACCEPTANCE:
        short = min(kernel.trajectory, LEAPFROGS_AMONG_PEAKS * kernel.stride)
        kernel = replace(kernel, local_every=(local_every := STEPS_AMONG_PEAKS), trajectory=short)

    kernel = replace(kernel, trajectory=before.kernel.trajectory) if before and local_every == 1 else kernel
    time, states = _measure(path, kernel, seeds, before.autocorrelation_time if before else 1.0, rng)
    stage = Stage(kernel, time, before.time_at_trial if before else 0.0)
    is_hamiltonian = path.target.gradient and local_every == 1 and not path.target.discrete_axes
    while is_hamiltonian and stage.autocorrelation_time > max(SLOW, 2 * stage.time_at_trial):
        kernel, time = stage.kernel, stage.autocorrelation_time
        longer = replace(kernel, trajectory=LENGTHENING * kernel.trajectory)
        cost = (longer.leapfrogs(path.target) + 1) / (kernel.leapfrogs(path.target) + 1)
        if cost < 1.2:
            break
        new_time, states = _measure(path, longer, last_states(states), time / cost, rng)
        stage = Stage(longer, new_time) if new_time * cost < time else replace(stage, time_at_trial=time)
    return stage, states

"""Fitting proposals to weighted points."""

from dataclasses import replace

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.target import log_sum_exp, resample

EM_ROUNDS = 12
# Points that EM works on. More would sharpen a proposal by less than they cost.
EM_POINTS = 2048
# A further part must raise the mean log density by this much, beyond what overfitting explains.
LEAST_GAIN = 0.02
_SHELL_SCALES = 2.0 ** np.arange(-2, 11)


def tail_dof(dim: int) -> float:
    """Tails as heavy as a normal target allows: acceptance stays near 3/4 in any dimension."""
    return 4.0 + dim


def covariance_factor(deviations: Array, weights: Array) -> Array:
    """A factor of the weighted scatter, by QR so that a thin ridge keeps its width."""
    rows = deviations * np.sqrt(weights)[:, None]
    spread = np.linalg.norm(rows, axis=0)
    floor = np.diag(np.where(spread > 1e-100, 1e-9 * spread, 1e-12))
    return np.linalg.qr(np.vstack([rows, floor]), mode="r").T


def sharpened_factor(x: Array, gradients: Array, weights: Array) -> Array:
    """The geometric mean of the points' covariance and the inverse covariance of their gradients.

    It is exact for a normal density as soon as there are more points than dimensions. It rests on
    E[x g'] = -I, which fails at walls and jumps; the plain covariance serves there.
    """
    deviations, gradients = x - weights @ x, gradients - weights @ gradients
    factor = covariance_factor(deviations, weights)
    z, g = np.linalg.solve(factor, deviations.T).T, gradients @ factor
    if not np.median(weights @ (z * g)) < -0.5:
        return factor
    values, vectors = np.linalg.eigh((g.T * weights) @ g)
    return factor @ (vectors * values**-0.25) if values[0] > 1e-2 / len(values) else factor


def _improve(x: Array, weights: Array, shares: Array, rounds: int) -> tuple[Mixture, float]:
    """EM for a mixture of t densities, from each point's share in each part."""
    dim = x.shape[1]
    dof, count = tail_dof(dim), 1 / (weights @ weights)
    pulls = np.ones(shares.shape)
    for _ in range(rounds):
        mass = shares @ weights
        alive = mass * count >= min(2 * dim + 2, mass.max() * count)
        # A part that shrinks onto a few points ends up narrower than rounding, and its draws then miss its density.
        claims = shares * pulls * weights
        points = claims.sum(axis=1) ** 2 / (claims**2).sum(axis=1)
        alive &= points > dim + 1
        if not alive.any():
            shares, pulls, mass, alive = np.ones((1, len(x))), np.ones((1, len(x))), np.ones(1), np.ones(1, bool)
        parts = []
        for share, pull, total in zip(shares[alive], pulls[alive], mass[alive], strict=True):
            w = weights * share * pull / total
            centre = w @ x / w.sum()
            parts.append(Student(centre, covariance_factor(x - centre, w), dof))
        mixture = Mixture(tuple(parts), mass[alive] / mass[alive].sum())
        squared = np.array([part.squared_distance(x) for part in parts])
        joint = np.array([part.at_distance(s) for part, s in zip(parts, squared, strict=True)])
        joint += np.log(mixture.weights)[:, None]
        values = log_sum_exp(joint, axis=0)
        shares, pulls = np.exp(joint - values), (dof + dim) / (dof + squared)
    parameters = len(parts) * (dim + 1) * (dim + 2) / 2
    return mixture, float(weights @ values - 2 * parameters / count)


def _shares(labels: Array) -> Array:
    return (labels == np.unique(labels)[:, None]).astype(float)


def _split(mixture: Mixture, x: Array, rng: np.random.Generator) -> Array:
    """Labels that cut each part in two, across its direction of least normality."""
    values = np.array([part.at_distance(part.squared_distance(x)) for part in mixture.parts])
    labels = np.argmax(values + np.log(mixture.weights)[:, None], axis=0)
    halves = 2 * labels
    for k in np.unique(labels):
        z = mixture.parts[k].whiten(x[labels == k])
        directions = np.vstack([np.eye(x.shape[1]), rng.standard_normal((16, x.shape[1]))])
        along = z @ directions.T
        along = (along - along.mean(axis=0)) / (along.std(axis=0) + 1e-300)
        # Two clusters show as skewness, or as a kurtosis below the normal's.
        oddness = (along**3).mean(axis=0) ** 2 + np.minimum((along**4).mean(axis=0) - 3, 0) ** 2
        halves[labels == k] += along[:, np.argmax(oddness)] > 0
    return halves


def fit_mixture(
    x: Array, weights: Array, rng: np.random.Generator, *, most: int = 8, labels: Array | None = None
) -> Mixture:
    """A mixture of t densities whose parts double in number, up to `most`, while that pays.

    `labels` is a grouping of the points to begin from.
    """
    chosen = resample(weights, max(EM_POINTS, 20 * x.shape[1]), rng)
    # Resampling and rejected moves leave copies of a point, which count as one.
    as_bytes = x.take(chosen, axis=0).view(f"V{x[0].nbytes}")[:, 0]
    _, first, counts = np.unique(as_bytes, return_index=True, return_counts=True)
    rows = chosen[first]
    x, weights = x[rows], counts / counts.sum()
    labels = np.zeros(len(x), int) if labels is None else labels[rows]
    best, score = _improve(x, weights, _shares(labels), rounds=3)
    trial, failures = best, 0
    # One doubling may gain nothing where the next does, as on a ring.
    while 2 * len(trial.parts) <= most and failures < 2 and len(x) >= 40 * len(trial.parts) * x.shape[1]:
        before = len(trial.parts)
        trial, trial_score = _improve(x, weights, _shares(_split(trial, x, rng)), EM_ROUNDS)
        if trial_score > score + LEAST_GAIN:
            best, score = trial, trial_score
        else:
            failures += 1
        if len(trial.parts) <= before:
            break
    return best


def shells(core: Student, weights: Array | None = None) -> Mixture:
    """Copies of one ellipsoid over four orders of magnitude: any radial profile, however heavy its tail."""
    weights = np.where(_SHELL_SCALES <= 4, 3.0, 1.0) if weights is None else weights
    parts = tuple(Student(core.centre, scale * core.factor, core.dof) for scale in _SHELL_SCALES)
    return Mixture(parts, weights / weights.sum())


def fit_shells(x: Array, weights: Array, smallest: Student) -> Mixture:
    """EM for `shells`, from the smallest shell of an earlier fit."""
    x, weights = x[weights > 0], weights[weights > 0]
    core, shares = replace(smallest, factor=smallest.factor / _SHELL_SCALES[0]), np.ones(len(_SHELL_SCALES))
    dim, scales = x.shape[1], _SHELL_SCALES[:, None]
    for _ in range(EM_ROUNDS):
        squared = core.squared_distance(x) / scales**2
        joint = core.at_distance(squared) - dim * np.log(scales) + np.log(shares)[:, None]
        belongs = np.exp(joint - log_sum_exp(joint, axis=0)) * weights
        pulls = (belongs * (core.dof + dim) / (core.dof + squared) / scales**2).sum(axis=0)
        centre, shares = pulls @ x / pulls.sum(), belongs.sum(axis=1) + 1e-4
        core = Student(centre, covariance_factor(x - centre, pulls), core.dof)
    # Each shell lends a little to those outside it, whose mass the points may have missed.
    return shells(core, np.convolve(shares, [1, 0.15, 0.04, 0.01])[: len(shares)])

"""Latent normal variables that enter a normal likelihood linearly, integrated out exactly.

Standardised, they make y = m + A e + sigma * noise with e ~ N(0, I), so y is normal with covariance
diag(sigma^2) + A A'. Rows that share no entry of e are independent groups. Each is padded to a common
size, and within it Woodbury's identity leaves only matrices as large as its part of e.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from pymc_razor.compat import Array, Tensor, is_kind, pushforward
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.graph.batched.program import evaluate, fold
from pymc_razor.graph.coordinates import steps_of
from pymc_razor.graph.reading import Free, Observed, Reading
from pymc_razor.graph.surgery import depends, substitute
from pymc_razor.information.groups import Groups, find_groups
from pymc_razor.information.terms import Source, Term, log

# Groups times rows times the square of the latent entries in a group: the work for each parameter.
LARGEST_LAYER = 10**8


class NotLinearGaussian(Exception):
    """Carries the reason."""


def _from_noise(reading: Reading, variable: Free, noise: Tensor) -> Tensor:
    """The variable as a function of its parents and of standard normal noise of its own shape."""
    op, node = variable.rv.owner.op, variable.rv.owner
    if all(is_kind(step, "ZeroSumTransform") for step in steps_of(variable.transform)):
        if is_kind(op, "NormalRV"):
            mu, sigma = reading.close(op.dist_params(node))
            return mu + sigma * noise
        if is_kind(op, "MvNormalRV"):
            mu, cov = reading.close(op.dist_params(node))
            return mu + (pt.linalg.cholesky(cov) @ noise[..., None])[..., 0]
        if is_kind(op, "ZeroSumNormalRV"):
            for axis in range(-op.ndim_supp, 0):
                noise = noise - noise.mean(axis=axis, keepdims=True)
            return reading.close(op.dist_params(node)[:1])[0] * noise
        if is_kind(op, "RandomWalkRV") and all(is_kind(v.owner.op, "NormalRV") for v in node.inputs[:2]):
            (start, first), (drift, step) = (reading.close(v.owner.op.dist_params(v.owner)) for v in node.inputs[:2])
            # The parts of a walk have time on their first axis.
            noise = pt.moveaxis(noise, -1, 0)
            steps = pt.concatenate([start + first * noise[:1], drift + step * noise[1:]])
            return pt.moveaxis(steps.cumsum(axis=0), 0, -1)
    raise NotLinearGaussian(f"{variable.name!r} is not an untransformed normal variable")


def standardised(reading: Reading, latent: Sequence[str]) -> tuple[Tensor, Array, dict[Tensor, Tensor]]:
    """One vector of noise, an example of it, and each latent variable's symbol as a graph of it."""
    variables = [v for v in reading.in_order if v.name in latent]
    size = sum(v.initial.size for v in variables)
    noise, start = pt.tensor(dtype="float64", shape=(size,)), 0
    values: dict[Tensor, Tensor] = {}
    for variable in variables:
        own = noise[start : start + variable.initial.size].reshape(variable.initial.shape)
        (values[variable.symbol],) = substitute([_from_noise(reading, variable, own)], values)
        start += variable.initial.size
    return noise, np.zeros(size), values


def _mean_and_scale(reading: Reading, seen: Observed, values: Mapping[Tensor, Tensor]) -> list[Tensor]:
    op = seen.rv.owner.op
    if not is_kind(op, "NormalRV", "LogNormalRV"):
        raise NotLinearGaussian(f"{seen.name!r} is not normal")
    parameters = substitute(reading.close(op.dist_params(seen.rv.owner)), values)
    return [pt.broadcast_to(p.astype("float64"), seen.data.shape).ravel() for p in parameters]


def _terms(groups: Groups, mean: Tensor, sigma: Tensor, loadings: Tensor) -> list[Term]:
    """ds^2 = dm' S^-1 dm + tr(S^-1 dS S^-1 dS) / 2, with everything divided by sigma so that S = I + B B'.

    Then dS = D + C B' + B C', where D = diag(2 d ln sigma) and C = dA / sigma.
    """
    present = groups.present
    inverse = (present / sigma[groups.rows])[..., None]
    b = loadings * inverse
    factor = pt.linalg.cholesky(np.eye(groups.entries.shape[1]) + b.mT @ b)
    w = pt.linalg.solve_triangular(factor, b.mT, lower=True).mT  # S^-1 = I - W W'
    k = pt.linalg.solve_triangular(factor.mT, w.mT, lower=False).mT  # S^-1 B
    log_sigma = log(sigma)[groups.rows][..., None]

    def whitened(dx: Tensor) -> Tensor:
        return dx * inverse

    def solved(dx: Tensor) -> Tensor:
        return whitened(dx) - w @ (w.mT @ whitened(dx))

    def projected(dx: Tensor) -> Tensor:
        return k.mT @ whitened(dx)

    means = mean[groups.rows][..., None]
    return [
        Term(1.0, means, means, 2, whitened, solved),
        Term(1.0, loadings, loadings, 2, projected, lambda dx: projected(dx).mT),
        Term(1.0, loadings, loadings, 2, whitened, lambda dx: solved(dx) @ (b.mT @ k)),
        Term(4.0, log_sigma, loadings, 2, lambda dx: dx * k, solved),
        Term(2 * present[..., None] * (1 - 2 * (w**2).sum(axis=-1, keepdims=True)), log_sigma, axes=2),
        Term(2.0, log_sigma, axes=2, through=lambda dx: w.mT @ (dx * w)),
    ]


def gaussian_source(reading: Reading, latent: Sequence[str], observed: Sequence[Observed]) -> Source:
    noise, zeros, values = standardised(reading, latent)
    examples = reading.examples | {noise: zeros}
    pairs = [_mean_and_scale(reading, seen, values) for seen in observed]
    mean, sigma = fold([pt.concatenate(column) for column in zip(*pairs, strict=True)], examples)
    tangent = noise.type()
    (change,) = fold([pushforward(mean, [noise], [tangent])], examples | {tangent: zeros})
    if depends(sigma, {noise}) or depends(change, {noise}):
        raise NotLinearGaussian("they do not enter the mean alone, and linearly")
    groups = find_groups(reading, change, {tangent: zeros}, tangent)
    if (work := groups.rows.size * groups.entries.shape[1] ** 2) > LARGEST_LAYER:
        raise UnsupportedModelError(
            f"Integrating out {quoted(latent)} takes {work:,} operations, rows times the square of the latent "
            f"values that they share, and the limit is {LARGEST_LAYER:,}. Use `outcomes`, or proper priors."
        )
    # One tangent moves the same entry of every group at once.
    seeds = np.zeros((groups.entries.shape[1], len(zeros) + 1))
    seeds[np.arange(len(seeds)), groups.entries] = 1
    columns = vectorize_graph(change, {tangent: pt.constant(seeds[:, :-1])})
    loadings = columns.T[groups.rows] * groups.present[..., None]
    mean, loadings = fold([*substitute([mean], {noise: pt.constant(zeros)}), loadings], reading.examples)
    loadings = pt.specify_shape(loadings, np.shape(evaluate([loadings], reading.examples)[0]))
    return Source(observed[0].name, (len(groups.rows),), _terms(groups, mean, sigma, loadings))

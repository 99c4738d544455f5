"""Latent normal variables that enter a normal likelihood linearly, integrated out exactly.

Standardised, they make y = m + A e + sigma * noise with e ~ N(0, I), so y is normal with covariance
diag(sigma^2) + A A'. Rows that share no entry of e are independent groups. Each is padded to a common
size, and within it Woodbury's identity leaves only matrices as large as its part of e.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate, fold
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.information.layers import NotThisLayer, standardise
from pymc_razor.information.probes import Probes
from pymc_razor.information.terms import Source, Term, log
from pymc_razor.model.latent.groups import Groups, find_groups
from pymc_razor.model.reading.model_graph import ModelGraph, Observed

# Groups times rows times the square of the latent entries in a group: the work for each parameter.
LARGEST_LAYER = 10**8
# The information is NaN where rounding would spoil it: if an effect's variance exceeds the first times the noise's,
# or the second times what the other effects leave of it.
LARGEST_VARIANCE, LARGEST_CANCELLATION = 1e24, 1e12


def _rows(model_graph: ModelGraph, seen: Observed) -> list[Tensor]:
    """The mean, the scale and the value of each normal row."""
    op = seen.rv.owner.op
    if not is_kind(op, "NormalRV", "LogNormalRV"):
        raise NotThisLayer(f"{seen.name!r} is not normal")
    data = pt.constant(seen.data.astype(float))
    columns = [*model_graph.bind(op.dist_params(seen.rv.owner)), pt.log(data) if is_kind(op, "LogNormalRV") else data]
    return [pt.broadcast_to(column.astype("float64"), seen.data.shape).ravel() for column in columns]


def _terms(groups: Groups, mean: Tensor, sigma: Tensor, loadings: Tensor) -> list[Term]:
    """ds^2 = dm' S^-1 dm + tr(S^-1 dS S^-1 dS) / 2, with everything divided by sigma so that S = I + B B'.

    Then dS = D + C B' + B C', where D = diag(2 d ln sigma) and C = dA / sigma. A form x' S^-1 y is taken as
    (S^-1 x)' (S^-1 y) + (B' S^-1 x)' (B' S^-1 y), in which what cancels in S^-1 x is squared away.
    """
    present = groups.present
    inverse = (present / sigma[groups.rows])[..., None]
    b = loadings * inverse
    factor = pt.linalg.cholesky(np.eye(groups.entries.shape[1]) + b.mT @ b)
    limits = pt.minimum(LARGEST_CANCELLATION * pt.diagonal(factor, 0, -2, -1) ** 2, LARGEST_VARIANCE)
    one = pt.switch(((b**2).sum(axis=-2) < limits).all(), np.float64(1), np.nan)
    w = pt.linalg.solve_triangular(factor, b.mT, lower=True).mT  # S^-1 = I - W W'
    k = pt.linalg.solve_triangular(factor.mT, w.mT, lower=False).mT  # S^-1 B
    log_sigma = log(sigma)[groups.rows][..., None]

    def whiten(dx: Tensor) -> Tensor:
        return dx * inverse

    def solve(dx: Tensor) -> Tensor:
        return whiten(dx) - w @ (w.mT @ whiten(dx))

    def project(dx: Tensor) -> Tensor:
        return k.mT @ whiten(dx)

    means = mean[groups.rows][..., None]
    return [
        Term(one, means, axes=2, through=solve),
        Term(1.0, means, axes=2, through=project),
        Term(1.0, loadings, loadings, 2, project, lambda dx: project(dx).mT),
        Term(one, loadings, loadings, 2, solve, lambda dx: solve(dx) @ (b.mT @ k)),
        Term(1.0, loadings, loadings, 2, project, lambda dx: project(dx) @ (b.mT @ k)),
        Term(4.0, log_sigma, loadings, 2, lambda dx: dx * k, solve),
        Term(2 * present[..., None] * (1 - 2 * (w**2).sum(axis=-1, keepdims=True)), log_sigma, axes=2),
        Term(2.0, log_sigma, axes=2, through=lambda dx: w.mT @ (dx * w)),
    ]


def gaussian_source(probes: Probes, latent: Sequence[str], observed: Sequence[Observed], *, shortcuts: bool) -> Source:
    """The information in normal data, with normal latent variables integrated out.

    Without `shortcuts` it does not look for independent groups.
    """
    model_graph = probes.model_graph
    layer = standardise(model_graph, latent)
    columns = zip(*(_rows(model_graph, seen) for seen in observed), strict=True)
    mean, sigma, data = fold([pt.concatenate(column) for column in columns], model_graph.examples)
    if depends(sigma, layer.values):
        raise NotThisLayer("they do not enter the mean alone")
    mean, change, tangent = layer.linear(mean)
    groups = find_groups(model_graph, change, tangent, sum(seen.data.size for seen in observed), divide=shortcuts)
    if (work := groups.rows.size * groups.entries.shape[1] ** 2) > LARGEST_LAYER:
        raise UnsupportedModelError(
            f"Integrating out {quoted(latent)} takes {work:,} operations, rows times the square of the latent "
            f"values that they share, and the limit is {LARGEST_LAYER:,}. Use `outcomes`, or proper priors."
        )
    # One tangent moves the same entry of every group at once.
    seeds = np.zeros((groups.entries.shape[1], len(layer.zeros) + 1))
    seeds[np.arange(len(seeds)), groups.entries] = 1
    slopes = vectorize_graph(change, {tangent: pt.constant(seeds[:, :-1])})
    (loadings,) = fold([slopes.T[groups.rows] * groups.present[..., None]], model_graph.examples)
    loadings = pt.specify_shape(loadings, np.shape(evaluate([loadings], model_graph.examples)[0]))
    residuals = (data - mean)[groups.rows] - (loadings * layer.at(groups.entries)[:, None]).sum(axis=-1)
    layer.audit(probes, observed, -((groups.present * residuals / sigma[groups.rows]) ** 2).sum() / 2)
    return Source(observed[0].name, (len(groups.rows),), _terms(groups, mean, sigma, loadings))

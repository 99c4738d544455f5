"""The Fisher information of multivariate distributions, in closed form."""

import functools
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.information.families import trigamma_excess
from pymc_razor.information.terms import Term, closed_form, log, safe_ratio

# From here on the information about a multivariate t's nu is its leading term, as the exact form has lost more digits.
_LARGE_NU = 1e5


def _whitener(factor: Tensor) -> Tensor:
    return pt.linalg.solve_triangular(factor, pt.eye(factor.shape[-1]), lower=True, b_ndim=2)


def _log_det(factor: Tensor) -> Tensor:
    """That of the matrix whose Cholesky factor this is."""
    return 2 * pt.log(pt.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)


def _about_mean(weight: Tensor, mu: Tensor, factor: Tensor) -> Term:
    """weight |L^-1 d(mu)|^2, where L is the `factor`."""
    whitener = _whitener(factor)
    return Term(pt.shape_padright(weight), mu, axes=1, through=lambda dx: (whitener @ dx[..., None])[..., 0])


def _about_spread(weight: Tensor, matrix: Tensor, factor: Tensor) -> Term:
    """weight |L^-1 d(matrix) L^-T|^2, where the matrix is L L'."""
    whitener = _whitener(factor)
    return Term(pt.shape_padright(weight, 2), matrix, axes=2, through=lambda dx: whitener @ dx @ whitener.mT)


@closed_form.register(pm.MvNormal.rv_type)
def _normal(op: Any, mu: Tensor, cov: Tensor) -> list[Term]:
    factor = pt.linalg.cholesky(cov)
    return [_about_mean(np.float64(1), mu, factor), _about_spread(np.float64(0.5), cov, factor)]


@closed_form.register(pm.KroneckerNormal.rv_type)
def _kronecker_normal(op: Any, mu: Tensor, sigma: Tensor, *covs: Tensor) -> list[Term]:
    cov = functools.reduce(pt.linalg.kron, [part.reshape(tuple(part.shape)[-2:]) for part in covs])
    return _normal(op, mu, cov + sigma.reshape(()) ** 2 * pt.eye(cov.shape[0]))


@closed_form.register(pm.MatrixNormal.rv_type)
def _matrix_normal(op: Any, mu: Tensor, rows: Tensor, columns: Tensor) -> list[Term]:
    """`rows` and `columns` are the Cholesky factors of the two covariances."""
    left, right = _whitener(rows), _whitener(columns)
    return [
        Term(1.0, mu, axes=2, through=lambda dx: left @ dx @ right.mT),
        _about_spread(columns.shape[-1] / 2, rows @ rows.mT, rows),
        _about_spread(rows.shape[-1] / 2, columns @ columns.mT, columns),
        Term(1.0, _log_det(rows), _log_det(columns)),
    ]


@closed_form.register(pm.CAR.rv_type)
def _conditional_autoregression(
    op: Any, mu: Tensor, links: Tensor, alpha: Tensor, tau: Tensor, _: Tensor
) -> list[Term]:
    """The precision is tau (D - alpha W), and its axes do not turn as alpha or tau changes."""
    links = links.reshape(tuple(links.shape)[-2:])
    degrees, alpha, tau = links.sum(axis=0), alpha[..., None], tau[..., None]
    spectrum = pt.linalg.eigh(links / pt.sqrt(pt.outer(degrees, degrees)))[0]
    mu = mu + pt.zeros_like(degrees)
    return [
        Term(0.5, log(tau) + pt.log1p(-alpha * spectrum), axes=1),
        Term(tau, mu, mu, 1, None, lambda dx: degrees * dx - alpha * (dx @ links)),
    ]


@closed_form.register(pm.ZeroSumNormal.rv_type)
def _zero_sum_normal(op: Any, sigma: Tensor, shape: Tensor) -> list[Term]:
    return [Term(2 * pt.prod(shape - 1), log(sigma), axes=op.ndim_supp * (op.ndims_params[0] > 0))]


@closed_form.register(pm.MvStudentT.rv_type)
def _student(op: Any, nu: Tensor, mu: Tensor, scale: Tensor) -> list[Term]:
    """The formulas are from Lange, Little and Taylor (1989), appendix B."""
    factor, size = pt.linalg.cholesky(scale), scale.shape[-1].astype("float64")
    both, log_det = nu + size, _log_det(factor)
    exact = (trigamma_excess(nu / 2) - trigamma_excess(both / 2)) / 4 - size / (nu * both * (both + 2))
    return [
        _about_mean(both / (both + 2), mu, factor),
        _about_spread(both / (both + 2) / 2, scale, factor),
        Term(-1 / (both + 2) / 2, log_det),
        Term(-2 / (both * (both + 2)), nu, log_det),
        Term(pt.switch(nu < _LARGE_NU, exact, size * (size + 6) / 2 / both**4), nu),
    ]


@closed_form.register(pm.Wishart.rv_type)
def _wishart(op: Any, nu: Tensor, scale: Tensor) -> list[Term]:
    """PyMC's plain Op takes the scale matrix, and its symbolic one that matrix's Cholesky factor."""
    matrix, factor = (scale, pt.linalg.cholesky(scale)) if is_kind(op, "RandomVariable") else (scale @ scale.mT, scale)
    halves = (nu[..., None] - pt.arange(scale.shape[-1])) / 2
    return [
        _about_spread(nu / 2, matrix, factor),
        Term((trigamma_excess(halves) + 1 / halves).sum(axis=-1) / 4, nu),
        Term(1.0, nu, _log_det(factor)),
    ]


@closed_form.register(pm.Dirichlet.rv_type)
def _dirichlet(op: Any, a: Tensor) -> list[Term]:
    total = a.sum(axis=-1)
    return [
        Term(a, log(a) - pt.log(total)[..., None], axes=1),
        Term(trigamma_excess(a), a, axes=1),
        Term(-trigamma_excess(total), total),
    ]


@closed_form.register(pm.StickBreakingWeights.rv_type)
def _stick_breaking(op: Any, alpha: Tensor, breaks: Tensor) -> list[Term]:
    return [Term(breaks, log(alpha))]


@closed_form.register(pm.Multinomial.rv_type)
def _multinomial(op: Any, n: Tensor, p: Tensor) -> list[Term]:
    return [Term(safe_ratio(n[..., None], p), p, axes=1)]


@closed_form.register(pm.DirichletMultinomial.rv_type)
def _dirichlet_multinomial(op: Any, n: Tensor, a: Tensor) -> list[Term]:
    """With t = 1 / sum(a) and p = a t, the log density is a sum of ln(p + j t) over j < y, less ln(1 + j t) over j < n.

    Its expected curvature in p and t keeps its digits as the counts become multinomial.
    """
    t, j = 1 / a.sum(axis=-1, keepdims=True), pt.arange(n.max()).astype("float64")
    p, left = a * t, n[..., None, None] - j
    own = p[..., None] + j * t[..., None]
    others = 1 - p[..., None] + pt.maximum(left - 1, 0) * t[..., None]
    # Each count is beta-binomial, and its chances follow from the ratio of each to the one before.
    logs = (pt.log(own / others) + pt.switch(left > 0, pt.log(pt.maximum(left, 1) / (j + 1)), -1e4)).cumsum(axis=-1)
    chances = pt.exp(logs - pt.logaddexp(0, pt.logsumexp(logs, axis=-1, keepdims=True)))
    weights = chances[..., ::-1].cumsum(axis=-1)[..., ::-1] / own**2
    whole = ((j < n[..., None]) * (j / (1 + j * t)) ** 2).sum(axis=-1)
    return [
        Term(weights.sum(axis=-1), p, axes=1),
        Term(2 * (weights * j).sum(axis=-1), p, t, axes=1),
        Term((weights * j**2).sum(axis=(-2, -1)) - whole, t[..., 0]),
    ]

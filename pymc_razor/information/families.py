"""The Fisher information of common univariate distributions, in closed form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.rules.tabulated import tabulated
from pymc_razor.information.terms import Term, argument_of, closed_form, is_selection, log, safe_ratio

# ln s for the trapezoid rule on the negative binomial's integral; good to 1e-8.
_LOG_NODES = np.arange(-24, 3.8, 0.25)
# The coefficients of 1 / x^k in trigamma(x) - 1 / x for large x: Bernoulli's numbers.
_TRIGAMMA_SERIES = {
    2: 1 / 2,
    3: 1 / 6,
    5: -1 / 30,
    7: 1 / 42,
    9: -1 / 30,
    11: 5 / 66,
    13: -691 / 2730,
    15: 7 / 6,
}
# The same for the information on Student's nu, whose exact form cancels for large nu.
_STUDENT_SERIES = {4: 7 / 2, 5: -13, 6: 79 / 2, 7: -119, 8: 727 / 2, 9: -1101, 10: 6559 / 2, 11: -9763}
_STUDENT_SERIES_FROM = 60.0


def _power_series(coefficients: Mapping[int, float], x: Tensor) -> Tensor:
    """The sum of c / x^k, as a few nodes however many terms it has."""
    powers, values = np.array(list(coefficients.items())).T
    return (values * pt.exp(-powers * pt.log(x)[..., None])).sum(axis=-1)


def trigamma_excess(x: Tensor) -> Tensor:
    """trigamma(x) - 1 / x, without cancellation, from Ops that every backend can differentiate."""
    shift = 8
    shifted = x[..., None] + np.arange(float(shift))
    return (1 / (shifted**2 * (shifted + 1))).sum(axis=-1) + _power_series(_TRIGAMMA_SERIES, x + shift)


def _location_scale(mu: Tensor, scale: Tensor, location: Tensor, spread: Tensor, cross: float = 0.0) -> list[Term]:
    terms = [Term(location / scale**2, mu), Term(spread, log(scale))]
    return [*terms, Term(2 * cross / scale, mu, log(scale))] if cross else terms


@closed_form.register(pm.Normal.rv_type)
@closed_form.register(pm.LogNormal.rv_type)
def _normal(op: Any, mu: Tensor, sigma: Tensor) -> list[Term]:
    return _location_scale(mu, sigma, 1.0, 2.0)


@closed_form.register(pm.Laplace.rv_type)
def _laplace(op: Any, mu: Tensor, b: Tensor) -> list[Term]:
    return _location_scale(mu, b, 1.0, 1.0)


@closed_form.register(pm.Logistic.rv_type)
def _logistic(op: Any, mu: Tensor, s: Tensor) -> list[Term]:
    return _location_scale(mu, s, np.float64(1 / 3), (np.pi**2 + 3) / 9)


@closed_form.register(pm.Cauchy.rv_type)
def _cauchy(op: Any, alpha: Tensor, beta: Tensor) -> list[Term]:
    return _location_scale(alpha, beta, 0.5, 0.5)


@closed_form.register(pm.Gumbel.rv_type)
def _gumbel(op: Any, mu: Tensor, beta: Tensor) -> list[Term]:
    return _location_scale(mu, beta, 1.0, np.pi**2 / 6 + (1 - np.euler_gamma) ** 2, np.euler_gamma - 1)


@closed_form.register(pm.StudentT.rv_type)
def _student(op: Any, nu: Tensor, mu: Tensor, sigma: Tensor) -> list[Term]:
    """The formulas are from Lange, Little and Taylor (1989), appendix B."""
    difference = trigamma_excess(nu / 2) - trigamma_excess((nu + 1) / 2)
    exact = difference / 4 - 1 / (nu * (nu + 1) * (nu + 3))
    series = _power_series(_STUDENT_SERIES, pt.maximum(nu, _STUDENT_SERIES_FROM))
    return [
        *_location_scale(mu, sigma, (nu + 1) / (nu + 3), 2 * nu / (nu + 3)),
        Term(pt.switch(nu < _STUDENT_SERIES_FROM, exact, series), nu),
        Term(-4 / ((nu + 1) * (nu + 3)), nu, log(sigma)),
    ]


@closed_form.register(pm.Exponential.rv_type)
def _exponential(op: Any, scale: Tensor) -> list[Term]:
    return [Term(1.0, log(scale))]


@closed_form.register(pm.Gamma.rv_type)
def _gamma(op: Any, alpha: Tensor, scale: Tensor) -> list[Term]:
    """The mean and the shape are orthogonal."""
    return [Term(alpha, log(alpha) + log(scale)), Term(trigamma_excess(alpha), alpha)]


@closed_form.register(pm.InverseGamma.rv_type)
def _inverse_gamma(op: Any, alpha: Tensor, beta: Tensor) -> list[Term]:
    return _gamma(op, alpha, 1 / beta)


@closed_form.register(pm.Weibull.rv_type)
def _weibull(op: Any, shape: Tensor, scale: Tensor) -> list[Term]:
    """-ln y is Gumbel, with location -ln scale and scale 1 / shape."""
    return _gumbel(op, -log(scale), 1 / shape)


@closed_form.register(pm.Beta.rv_type)
def _beta(op: Any, alpha: Tensor, beta: Tensor) -> list[Term]:
    """The parts 1 / x of the three trigammas nearly cancel, so they are summed exactly first."""
    return [
        Term(alpha * beta / (alpha + beta), log(alpha) - log(beta)),
        *(Term(sign * trigamma_excess(x), x) for sign, x in [(1, alpha), (1, beta), (-1, alpha + beta)]),
    ]


@closed_form.register(pm.Binomial.rv_type)
def _binomial(op: Any, n: Tensor, p: Tensor) -> list[Term]:
    logit = argument_of("Sigmoid", p)
    if logit is None:
        return [Term(safe_ratio(n, p * (1 - p)), p)]
    odds = pt.exp(-pt.abs(logit))
    return [Term(n * odds / (1 + odds) ** 2, logit)]


@closed_form.register(pm.Bernoulli.rv_type)
def bernoulli(op: Any, p: Tensor) -> list[Term]:
    return _binomial(op, 1.0, p)


@closed_form.register(pm.Categorical.rv_type)
def _categorical(op: Any, p: Tensor) -> list[Term]:
    return [Term(safe_ratio(1.0, p), p, axes=1)]


@closed_form.register(pm.Poisson.rv_type)
def _poisson(op: Any, mu: Tensor) -> list[Term]:
    log_mu = argument_of("Exp", mu)
    return [Term(safe_ratio(1.0, mu), mu) if log_mu is None else Term(mu, log_mu)]


@closed_form.register(pm.Geometric.rv_type)
def _geometric(op: Any, p: Tensor) -> list[Term]:
    return _binomial(op, 1 / p, p)


def _strip_padding(x: Tensor) -> Tensor:
    while x.owner and is_kind(x.owner.op, "DimShuffle") and x.owner.op.is_left_expand_dims:
        x = x.owner.inputs[0]
    return x


def _negative_binomial_mean(alpha: Tensor, p: Tensor) -> Tensor:
    """Recover the mean from the graph if possible, because p = alpha / (mu + alpha) gives it back with rounding."""
    p = _strip_padding(p)
    if argument_of("TrueDiv", p) is not None and not is_selection(p):
        top, bottom = map(_strip_padding, p.owner.inputs)
        if top is _strip_padding(alpha) and argument_of("Add", bottom) is not None and not is_selection(bottom):
            others = [x for x in bottom.owner.inputs if _strip_padding(x) is not top]
            if len(others) == 1 == len(bottom.owner.inputs) - 1:
                return others[0]
    return alpha * (1 - p) / p


def _about_dispersion(mu: Tensor, alpha: Tensor) -> Tensor:
    """The information about alpha in one draw of a negative binomial.

    With q = mu / (mu + alpha), Fisher's (1941) series for it is the sum over j >= 2 of
    q^j B(j, alpha) / j. That is the integral of (1 - x)^(alpha - 1) (-ln(1 - q x) - q x) / x over
    (0, 1), whose cost does not grow with the counts. Here 1 - x = exp(-s / alpha).
    """
    q, s = mu / (mu + alpha), np.exp(_LOG_NODES)
    x = -pt.expm1(-s / alpha[..., None])
    z = q[..., None] * x
    series = z * z * (1 / 2 + z * (1 / 3 + z * (1 / 4 + z / 5)))
    excess = pt.switch(z < 1e-3, series, -pt.log1p(-z) - z)
    return (0.25 * s * np.exp(-s) * excess / x).sum(axis=-1) / alpha


@closed_form.register(pm.NegativeBinomial.rv_type)
def _negative_binomial(op: Any, alpha: Tensor, p: Tensor) -> list[Term]:
    """The mean and alpha are orthogonal."""
    mu = _negative_binomial_mean(alpha, p)
    return [Term(alpha * (mu / (mu + alpha)), log(mu)), Term(tabulated(_about_dispersion, mu, alpha), alpha)]

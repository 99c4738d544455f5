"""Closed forms for the censored regressions that are fitted most: Tobit, and the usual survival models."""

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends
from pymc_razor.information.terms import Term, log
from pymc_razor.model.reading.model_graph import ModelGraph

# Beyond these a standard normal, and a standard exponential, have no mass that double precision holds.
NORMAL_REACH, EXPONENTIAL_REACH = 30.0, 40.0
# Gauss-Legendre in w for u = U w^5, which tames the logarithm at u = 0.
_W, _WEIGHTS = (part / 2 for part in np.polynomial.legendre.leggauss(32))
_W = _W + 0.5


def _standardise(limit: Array, location: Tensor, scale: Tensor, lowest: float, highest: float) -> Tensor:
    finite = np.isfinite(limit)
    z = pt.clip((np.where(finite, limit, 0.0) - location) / scale, np.float64(lowest), np.float64(highest))
    return pt.switch(finite, z, np.where(limit > 0, highest, lowest))


def _terms(location: Tensor, scale: Tensor, first: Tensor, cross: Tensor, second: Tensor) -> list[Term]:
    """Return the terms of a location and a scale, given the three entries of the standardised information."""
    return [Term(first / scale**2, location), Term(2 * cross / scale, location, log(scale)), Term(second, log(scale))]


def _normal(mu: Tensor, sigma: Tensor, lower: Array, upper: Array) -> list[Term]:
    a, b = (_standardise(limit, mu, sigma, -NORMAL_REACH, NORMAL_REACH) for limit in (lower, upper))
    side = pt.switch(a > 0, 1.0, -1.0) / np.sqrt(2)
    between = pt.abs(pt.erfc(side * a) - pt.erfc(side * b)) / 2
    moments = [between, 0.0, 2 * between]
    # The lower limit is the upper one of -y.
    for z, sign in ((b, 1), (-a, -1)):
        density, hazard = pt.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), np.sqrt(2 / np.pi) / pt.erfcx(z / np.sqrt(2))
        parts = [hazard - z, sign * (z * hazard - z**2 - 1), z**2 * hazard - z**3 - z]
        moments = [moment + density * part for moment, part in zip(moments, parts, strict=True)]
    return _terms(mu, sigma, *moments)


def _weibull(shape: Tensor, scale: Tensor, upper: Array) -> list[Term]:
    """Under right censoring the information is the expected squared score of the log hazard, up to the limit."""
    z = _standardise(np.log(upper), log(scale), 1 / shape, -600.0, np.log(EXPONENTIAL_REACH))
    log_u = z[..., None] + 5 * np.log(_W)
    mass = 5 * _WEIGHTS / _W * pt.exp(log_u - pt.exp(log_u))
    moments = [(mass * (1 + log_u) ** power).sum(axis=-1) for power in (1, 2)]
    return _terms(log(scale), 1 / shape, -pt.expm1(-pt.exp(z)), *moments)


def censored_terms(model_graph: ModelGraph, rv: Tensor) -> list[Term] | None:
    """Return the information in one draw of a censored variable, or None if it has no closed form."""
    base, *limits = rv.owner.inputs
    op, limits = base.owner.op, model_graph.bind(limits)
    if not is_kind(op, "NormalRV", "LogNormalRV", "WeibullBetaRV", "ExponentialRV"):
        return None
    if any(depends(limit, model_graph.examples) for limit in limits):
        return None
    lower, upper = (np.asarray(limit, float) for limit in evaluate(limits))
    *shape, scale = (p.astype("float64") for p in model_graph.bind(op.dist_params(base.owner)))
    with np.errstate(divide="ignore"):
        if is_kind(op, "NormalRV"):
            return _normal(shape[0], scale, lower, upper)
        if is_kind(op, "LogNormalRV"):
            return _normal(shape[0], scale, np.log(np.maximum(lower, 0)), np.log(upper))
        return None if np.any(lower > 0) else _weibull(shape[0] if shape else pt.constant(np.float64(1)), scale, upper)

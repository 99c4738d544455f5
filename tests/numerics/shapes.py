"""Densities with bent ridges, funnels and long tails, each returned with its exact log integral."""

import numpy as np
from scipy import special, stats

from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.search.clues import Clues
from tests.judging import log_integral

LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


def survey_of(target, seed, limit=np.inf):
    budget, broad = Budget(limit), SearchDensity(np.zeros(target.dim), np.full(target.dim, 2.0))
    hints, rng = np.full((1, target.dim), 0.5), np.random.default_rng(seed)
    return Survey(budget.metered(target), broad, hints, Clues(), budget, rng)


def estimate(target, routes, seed, limit=np.inf):
    """The integral at the default precision, and the evaluations that it took."""
    integrator = Integrator(survey := survey_of(target, seed, limit))
    return integrator.within_budget(lambda: integrator.estimate(routes, 0.05)), survey.budget.spent


def _target(dim, gradient):
    return Target(dim, lambda x: gradient(x)[0], gradient)


def banana(width=0.01):
    def gradient(x):
        r = (x[:, 1] - x[:, 0] ** 2) / width
        return -(x[:, 0] ** 2 + r**2) / 2, np.column_stack([x[:, 0] * (2 * r / width - 1), -r / width])

    return _target(2, gradient), np.log(2 * np.pi * width)


def product(factors=2, width=0.01):
    """Standard normal factors whose product is seen to be 2, so there are several peaks."""

    def gradient(x):
        r = (x.prod(axis=1, keepdims=True) - 2) / width
        others = np.column_stack([np.delete(x, i, axis=1).prod(axis=1) for i in range(factors)])
        return -((x**2).sum(axis=1) + r[:, 0] ** 2) / 2, -x - r / width * others

    def given(*x):
        return stats.norm.logpdf(x).sum(axis=0) + stats.norm.logpdf(2, 0, np.hypot(width, np.prod(x, axis=0)))

    constant = (factors + 1) * LOG_ROOT_TWO_PI + np.log(width) + (factors - 1) * np.log(2)
    return _target(factors, gradient), constant + log_integral(given, *[(0, 8)] * (factors - 1))


def shared_scale(widths=(0.003, 0.01, 0.3, 1.0), shape=4.0):
    """A log-gamma coordinate t, and logistic ones about exp(t / 2), as in a non-centred regression."""
    widths = np.array(widths)

    def gradient(x):
        t, r = x[:, 0], (x[:, 1:] - np.exp(x[:, :1] / 2)) / widths
        pull = np.tanh(r / 2) / widths
        along = shape * (1 - np.exp(t)) + pull.sum(axis=1) * np.exp(t / 2) / 2
        value = shape * (t - np.exp(t)) - 2 * np.logaddexp(r / 2, -r / 2).sum(axis=1)
        return value, np.column_stack([along, -pull])

    return _target(1 + len(widths), gradient), special.gammaln(shape) - shape * np.log(shape) + np.log(widths).sum()


def twisted_sheet(width=0.01):
    """Only u + t v is seen, so the thin direction across the ridge turns with t."""

    def gradient(x):
        t, u, v = x.T
        r = (u + t * v - 0.5) / width
        return -((x**2).sum(axis=1) + r**2) / 2, -x - (r / width * np.array([v, np.ones(len(x)), t])).T

    def given(t):
        return stats.norm.logpdf(t) + stats.norm.logpdf(0.5, 0, np.sqrt(1 + t**2 + width**2))

    return _target(3, gradient), 4 * LOG_ROOT_TWO_PI + np.log(width) + log_integral(given, (-8, 8))


def neals_funnel(dim=6):
    def gradient(x):
        t, squares = x[:, 0], (x[:, 1:] ** 2).sum(axis=1) * np.exp(-x[:, 0])
        along = -t / 4 + (squares - dim + 1) / 2
        return -(t**2) / 8 - (squares + (dim - 1) * t) / 2, np.column_stack([along, -x[:, 1:] * np.exp(-x[:, :1])])

    return _target(dim, gradient), dim * LOG_ROOT_TWO_PI + np.log(2)


def log_gammas(shapes=(0.136,), mixing=None):
    """Logarithms of gamma variables, whose left tails are long where their shapes are small."""
    shapes, mixing = np.array(shapes), np.eye(len(shapes)) if mixing is None else np.array(mixing)

    def gradient(x):
        u = x @ mixing.T
        return (shapes * u - np.exp(u)).sum(axis=1), (shapes - np.exp(u)) @ mixing

    return _target(len(shapes), gradient), special.gammaln(shapes).sum() - np.linalg.slogdet(mixing)[1]


def poisson_groups(groups=20, spread=0.25, centred=False):
    """Counts with log rates 3 + tau z, where tau is half-normal. The first coordinate is ln tau."""
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(3 + spread * rng.standard_normal(groups)))

    def fit(effects):
        return y * effects - np.exp(3) * np.expm1(effects)

    def gradient(x):
        tau = np.exp(x[:, :1])
        z = x[:, 1:] / tau if centred else x[:, 1:]
        pull, value = y - np.exp(3 + tau * z), x[:, 0] - tau[:, 0] ** 2 / 2 + (fit(tau * z) - z**2 / 2).sum(axis=1)
        if centred:
            along = 1 - tau[:, 0] ** 2 + (z**2).sum(axis=1) - groups
            return value - groups * x[:, 0], np.column_stack([along, pull - z / tau])
        return value, np.column_stack([1 - tau[:, 0] ** 2 + (pull * tau * z).sum(axis=1), pull * tau - z])

    def given(tau):
        z = np.linspace(-8, 8, 1601)[:, None, None]
        return -(tau**2) / 2 + special.logsumexp(fit(tau[:, None] * z) - z**2 / 2, b=0.01, axis=0).sum(axis=1)

    return _target(1 + groups, gradient), log_integral(given, (0, 3), nodes=150)


def side_by_side(first, second):
    """Two of the above, independent of each other."""
    (a, log_a), (b, log_b) = first, second

    def gradient(x):
        (value, pull), (other, push) = a.gradient(x[:, : a.dim]), b.gradient(x[:, a.dim :])
        return value + other, np.hstack([pull, push])

    return _target(a.dim + b.dim, gradient), log_a + log_b

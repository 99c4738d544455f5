"""Models of generated data, each returned with its exact log evidence.

The tests and the benchmarks share them. No answer here comes from the library.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import pymc_razor as pmr
from tests.judging import log_integral


def normal_mean(seed=0, prior_sd=3.0, unit=1.0, **options):
    y = np.random.default_rng(seed).normal(1, 1, 20)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, prior_sd * unit, **options), unit, observed=y * unit)
    within = stats.norm.logpdf(y, y.mean()).sum() + np.log(2 * np.pi / 20) / 2
    return model, within + stats.norm.logpdf(y.mean(), 0, np.hypot(prior_sd, 20**-0.5)) - 20 * np.log(unit)


def regression(seed=0, dim=4, rows=40):
    """Normal-inverse-gamma, so the data are multivariate t."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(rows, dim)) + rng.normal(size=(rows, 1))
    y = design @ rng.normal(size=dim) + rng.normal(size=rows)
    with pm.Model() as model:
        sigma = pt.sqrt(pm.InverseGamma("variance", 3, 2))
        pm.Normal("y", design @ pm.Normal("beta", 0, sigma, shape=dim), sigma, observed=y)
    return model, stats.multivariate_t(shape=2 / 3 * (np.eye(rows) + design @ design.T), df=6).logpdf(y)


def logistic(seed=0, rows=60):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    y = rng.random(rows) < special.expit(0.3 + x)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x, observed=y)

    def log_joint(a, b):
        fit = special.log_expit((2 * y - 1) * (a[..., None] + b[..., None] * x)).sum(axis=-1)
        return fit + stats.norm.logpdf(a, 0, 3) + stats.norm.logpdf(b, 0, 3)

    return model, log_integral(log_joint, (-3, 4), (-2, 6), nodes=100)


def dirichlet(seed=0):
    counts, a = np.random.default_rng(seed).multinomial(40, [0.1, 0.2, 0.3, 0.4]), np.array([0.5, 1, 2, 1.5])
    with pm.Model() as model:
        pm.Multinomial("y", 40, pm.Dirichlet("p", a), observed=counts)
    return model, stats.dirichlet_multinomial.logpmf(counts, a, 40)


def jeffreys_normal(seed=0):
    y = np.random.default_rng(seed).normal(3, 2, 25)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
    # The prior is sigma^-2 over a box that holds the whole posterior.
    integral = special.gammaln(12.5) - 12.5 * np.log(25 * y.var() / 2) - 12 * np.log(2 * np.pi) - np.log(10)
    swapped = pmr.jeffreys(model, bounds={"mu": (-50, 50), "sigma": (0.1, 100)})
    return swapped, integral - np.log(100 * (10 - 0.01))


def calendar_years(seed=0):
    """A quadratic in uncentred years, whose posterior is a ridge ten million times longer than wide."""
    design, ends = np.vander(np.arange(2010.0, 2021), 3), np.array([10, 1e4, 1e7])
    y = np.random.default_rng(seed).normal(size=11)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Uniform("b", -ends, ends), 1, observed=y)
    q, r = np.linalg.qr(np.vander(np.arange(11.0) - 5, 3))
    within = stats.norm.logpdf(y - q @ (q.T @ y)).sum() + 1.5 * np.log(2 * np.pi)
    return model, within - np.log(np.abs(np.diag(r)) * 2 * ends).sum()


def vague_normal_gamma(seed=0):
    y = np.random.default_rng(seed).normal(5, 2, 15)
    with pm.Model() as model:
        precision = pm.Gamma("precision", 0.001, 0.001)
        pm.Normal("y", pm.Normal("mu", 0, tau=1e-6 * precision), tau=precision, observed=y)
    return model, stats.multivariate_t(shape=np.eye(15) + 1e6, df=0.002).logpdf(y)


def two_modes(seed=0):
    y = np.random.default_rng(seed).normal(6, 1, 15)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 1, 2) ** 2, 1, observed=y)

    def log_joint(r):
        return stats.norm.logpdf(r, 1, 2) + stats.norm.logpdf(y[:, None], r**2).sum(axis=0)

    return model, log_integral(log_joint, (-4, 4), nodes=1000)


def label_switching(seed=0):
    y = np.random.default_rng(seed).normal(np.repeat([-4, 0, 5], 3))
    with pm.Model() as model:
        pm.NormalMixture("y", np.ones(3) / 3, pm.Normal("mu", 0, 5, shape=3), 1, observed=y)
    members = np.array(list(itertools.product(range(3), repeat=9)))[..., None] == np.arange(3)
    n, total = members.sum(axis=1), np.einsum("ijk,j->ik", members, y)
    each = (25 * total**2 / (1 + 25 * n) - np.log1p(25 * n)).sum(axis=1) / 2
    return model, special.logsumexp(each) + stats.norm.logpdf(y).sum() - 9 * np.log(3)


def hierarchy(seed=0, groups=8, size=1, spread=0.5, centred=True, opaque=False):
    rng = np.random.default_rng(seed)
    y = rng.normal(rng.normal(1, spread, groups), 1, (size, groups))
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 3), pm.HalfCauchy("tau", 1)
        if opaque:
            effect = pm.CustomDist("effect", mu, tau, logp=lambda x, *at: pm.logp(pm.Normal.dist(*at), x), shape=groups)
        else:
            effect = pm.Normal("effect", mu, tau, shape=groups) if centred else mu + tau * pm.Normal("z", shape=groups)
        pm.Normal("y", effect, 1, observed=y)
    means = y.mean(axis=0)
    within = stats.norm.logpdf(y, means).sum() + groups * np.log(2 * np.pi / size) / 2

    @np.vectorize
    def log_joint(t):
        marginal = stats.multivariate_normal(cov=9 + (t**2 + 1 / size) * np.eye(groups))
        return stats.halfcauchy.logpdf(t) + marginal.logpdf(means)

    return model, within + log_integral(log_joint, (0, 12))


def random_walk(seed=0, steps=12):
    y = np.random.default_rng(seed).normal(np.linspace(0, 1, steps))
    with pm.Model() as model:
        path = pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("s"), init_dist=pm.Normal.dist(), shape=steps)
        pm.Normal("y", path, 1, observed=y)
    elapsed = np.minimum.outer(np.arange(steps), np.arange(steps))

    @np.vectorize
    def log_joint(s):
        return stats.halfnorm.logpdf(s) + stats.multivariate_normal(cov=1 + s**2 * elapsed + np.eye(steps)).logpdf(y)

    return model, log_integral(log_joint, (0, 6))


def curved_ridge(seed=0):
    """Only the product of the two parameters is identified."""
    y = np.random.default_rng(seed).normal(2, 1, 200)
    with pm.Model() as model:
        pm.Normal("y", pm.LogNormal("a") * pm.LogNormal("b"), 1, observed=y)

    def log_joint(product):
        return stats.lognorm.logpdf(product, np.sqrt(2)) + stats.norm.logpdf(y[:, None], product).sum(axis=0)

    return model, log_integral(log_joint, (1, 3))


def zero_likelihood(seed=0):
    """The likelihood is zero wherever the top is below the largest value."""
    y = np.random.default_rng(seed).uniform(0, 5, 12)
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("top", 1.5, 1.0), observed=y)
    return model, np.log(1.5 / 13.5) - 13.5 * np.log(y.max())


def _gamma_poisson(y):
    return special.gammaln(y.sum() + 1) - (y.sum() + 1) * np.log(len(y) + 1) - special.gammaln(y + 1).sum()


def change_point(seed=0):
    y = np.random.default_rng(seed).poisson(np.repeat([3.0, 1.0], [25, 15]))
    with pm.Model() as model:
        rate = pt.switch(np.arange(40) < pm.DiscreteUniform("k", 1, 39), *pm.Exponential("rate", 1, shape=2))
        pm.Poisson("y", rate, observed=y)
    each = [_gamma_poisson(y[:k]) + _gamma_poisson(y[k:]) for k in range(1, 40)]
    return model, special.logsumexp(each) - np.log(39)


def indicators(seed=0, dim=5):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(25, dim))
    y = design[:, 0] + 0.4 * design[:, 1] + rng.normal(size=25)
    with pm.Model() as model:
        beta = pm.Bernoulli("on", 0.5, shape=dim) * pm.Normal("beta", shape=dim)
        pm.Normal("y", design @ beta, 1, observed=y)
    subsets = itertools.product([0, 1], repeat=dim)
    each = [stats.multivariate_normal(cov=np.eye(25) + (design * on) @ design.T).logpdf(y) for on in subsets]
    return model, special.logsumexp(each) - dim * np.log(2)


REGULAR = [normal_mean, regression, logistic, dirichlet, jeffreys_normal]
HARD = [two_modes, label_switching, hierarchy, random_walk, curved_ridge, zero_likelihood, change_point, indicators]

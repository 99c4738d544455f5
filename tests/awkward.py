"""Ordinary models that lie off the textbook path, each returned with its exact log evidence.

No answer here comes from the library.
"""

import itertools
import warnings

import numpy as np
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
from scipy import sparse, special, stats

from tests.judging import log_integral

CASES = {}
Y = np.array([0.9, -0.4, 1.3, 0.2, 0.6])
PATH = np.eye(5, k=1) + np.eye(5, k=-1)
CAR_PRECISION = np.diag(PATH.sum(axis=0)) - 0.7 * PATH
norm = stats.norm.logpdf


def case(build):
    """Registers a function that fills the model in context and returns its log evidence."""

    def built():
        with pm.Model() as model, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return model, float(build())

    CASES[build.__name__] = built
    return built


def gaussian(y, cov, mean=0.0):
    return stats.multivariate_normal(mean + np.zeros(len(y)), cov).logpdf(y)


def on_a_line(log_f, scale, reach=25):
    """The log integral over the whole line of a function with features at every scale above `scale`."""
    t = np.linspace(-reach, reach, 400_001)
    return special.logsumexp(log_f(scale * np.sinh(t)), b=scale * np.cosh(t) * (t[1] - t[0]))


# Probabilities that round to 0 or 1

DOSE, TRIALS = np.array([-1, -0.5, 0, 0.5, 1, 60]), np.array([400] * 5 + [1])


def _outlier(link, log_p, log_q, dose=DOSE, successes=(63, 123, 200, 277, 337, 0)):
    y, trials = np.array(successes), TRIALS * (10 if dose[-1] > 20 else 1)
    y, trials[-1] = y * (10 if dose[-1] > 20 else 1), 1
    pm.Binomial("y", trials, link(pm.Normal("b") * dose), observed=y)

    def log_joint(b):
        eta = b[:, None] * dose
        terms = y * log_p(eta) + (trials - y) * log_q(eta)
        return norm(b) + terms.sum(axis=1)

    choose = special.gammaln(trials + 1) - special.gammaln(y + 1) - special.gammaln(trials - y + 1)
    return log_integral(log_joint, (-0.5, 3), nodes=2000) + choose.sum()


NEAR = np.r_[DOSE[:5], 13]


@case
def probit_by_erf():
    return _outlier(lambda x: 0.5 * (1 + pt.erf(x / 2**0.5)), special.log_ndtr, lambda x: special.log_ndtr(-x), NEAR)


@case
def probit_by_logcdf():
    link = lambda x: pt.exp(pm.logcdf(pm.Normal.dist(), x))  # noqa: E731
    return _outlier(link, special.log_ndtr, lambda x: special.log_ndtr(-x), NEAR)


@case
def logit_written_out():
    return _outlier(lambda x: pt.exp(x) / (1 + pt.exp(x)), special.log_expit, lambda x: special.log_expit(-x))


@case
def complementary_log_log():
    dose = np.r_[DOSE[:5], 6]
    log_p = lambda x: np.log(-np.expm1(-np.exp(x)))  # noqa: E731
    return _outlier(lambda x: 1 - pt.exp(-pt.exp(x)), log_p, lambda x: -np.exp(x), dose, (123, 182, 253, 323, 374, 0))


@case
def probit_with_guessing():
    y, guess = np.array([147, 192, 250, 308, 353, 0]), pm.Beta("guess", 5, 15)
    pm.Binomial("y", TRIALS, guess + (1 - guess) * pm.math.invprobit(pm.Normal("b") * NEAR * 1.2), observed=y)

    def log_joint(b, g):
        log_q = np.log1p(-g)[..., None] + special.log_ndtr(-b[..., None] * NEAR * 1.2)
        terms = np.log(special.comb(TRIALS, y)) + y * np.log(-np.expm1(log_q)) + (TRIALS - y) * log_q
        return terms.sum(axis=-1) + norm(b) + stats.beta.logpdf(g, 5, 15)

    return log_integral(log_joint, (0.1, 1.2), (0.05, 0.45))


@case
def ordered_logistic_with_an_outlier():
    x, y = np.repeat([-1.0, 1, -60], [300, 300, 1]), np.repeat([0, 1, 2, 0, 1, 2, 1], [220, 66, 14, 14, 66, 220, 1])
    pm.OrderedLogistic("y", pm.Normal("b", 0, 2) * x, [-1.0, 1.0], observed=y, compute_p=False)

    def log_joint(b):
        low, high = (np.array(cuts)[y] - b[:, None] * x for cuts in ([-np.inf, -1, 1], [-1, 1, np.inf]))
        terms = special.log_expit(high) + special.log_expit(-low) + np.log(-np.expm1(low - high))
        return terms.sum(axis=1) + norm(b, 0, 2)

    return log_integral(log_joint, (0.5, 3), nodes=400)


@case
def only_successes():
    pm.Binomial("y", 12, pm.Beta("p", 0.5, 0.05), observed=[12, 12])
    return special.betaln(24.5, 0.05) - special.betaln(0.5, 0.05)


@case
def empty_categories():
    counts, a = np.array([9, 0, 0]), np.full(3, 0.05)
    pm.Multinomial("y", 9, pm.Dirichlet("p", a), observed=counts)
    return stats.dirichlet_multinomial.logpmf(counts, a, 9)


@case
def censored_far_out():
    t = np.array([120.0, 300, 410, 500, 500])
    pm.Censored("t", pm.Weibull.dist(2, pm.Gamma("rate", 20, 2) ** -0.5), None, 500, observed=t)
    return special.gammaln(23) - special.gammaln(20) + 20 * np.log(2) - 23 * np.log(2 + t @ t) + np.log(2 * t[:3]).sum()


@case
def censored_normal_outlier():
    y = np.r_[Y, 60.0]
    pm.Censored("y", pm.Normal.dist(pm.Normal("mu"), 1), None, 60, observed=y)
    return log_integral(lambda m: norm(m) + norm(Y[:, None], m).sum(axis=0) + special.log_ndtr(m - 60), (5, 13))


@case
def truncated_far_out():
    pm.Truncated("y", pm.Exponential.dist(pm.Gamma("rate", 3, 1)), lower=2000, observed=2000 + np.abs(Y))
    return special.gammaln(8) - special.gammaln(3) - 8 * np.log(1 + np.abs(Y).sum())


# Spikes and heavy tails


def _spike_and_slab(size, spike, weight, y, noise, centre=0.0):
    b = pm.NormalMixture("b", [weight, 1 - weight], [centre, 0], [spike, 5], shape=size)
    pm.Normal("y", b, noise, observed=y)
    parts = np.log(weight) + norm(y, centre, np.hypot(spike, noise)), np.log1p(-weight) + norm(y, 0, np.hypot(5, noise))
    return np.logaddexp(*parts).sum()


@case
def spike_and_slab():
    return _spike_and_slab(5, 1e-3, 0.5, 2 * Y, 0.8)


@case
def rare_spike_off_centre():
    return _spike_and_slab(2, 1e-4, 0.001, np.array([1.5, 1.501]), 0.002, centre=1.5)


@case
def spike_and_slab_regression():
    rng = np.random.default_rng(3)
    design = rng.normal(size=(40, 8)) + 0.5 * rng.normal(size=(40, 1))
    y = design[:, :3] @ [1, 0.5, -0.4] + rng.normal(size=40)
    pm.Normal("y", design @ pm.NormalMixture("b", [0.7, 0.3], [0, 0], [0.005, 2], shape=8), 1, observed=y)
    return special.logsumexp(
        [
            gaussian(y, np.eye(40) + design * np.where(on, 2, 0.005) ** 2 @ design.T)
            + np.log(np.where(on, 0.3, 0.7)).sum()
            for on in itertools.product([0, 1], repeat=8)
        ]
    )


@case
def spike_written_by_hand():
    def logp(b):
        return pt.logaddexp(pm.logp(pm.Normal.dist(0, 1e-3), b), pm.logp(pm.Normal.dist(2, 4), b))

    pm.Normal("y", pm.CustomDist("b", logp=logp, shape=2, initval=[1.0, 1.0]), 1, observed=Y[:2])
    return (np.logaddexp(norm(Y[:2], 0, np.hypot(1, 1e-3)), norm(Y[:2], 2, 17**0.5)) - np.log(2)).sum()


@case
def spike_in_a_hyperprior():
    spread = pm.Mixture("s", [0.5, 0.5], [pm.HalfNormal.dist(1e-3), pm.LogNormal.dist(1, 0.2)])
    pm.Normal("y", pm.Normal("b", 0, spread, shape=5), 1, observed=2 * Y)

    def log_joint(t):
        s = np.exp(t)
        prior = np.logaddexp(stats.halfnorm.logpdf(s, 0, 1e-3), stats.lognorm.logpdf(s, 0.2, 0, np.e)) - np.log(2)
        return t + prior + norm(2 * Y[:, None], 0, np.hypot(1, s)).sum(axis=0)

    return log_integral(log_joint, (-25, 3), nodes=2000)


@case
def very_heavy_tails():
    pm.StudentT("b", nu=0.25, sigma=2, shape=3)
    return 0


@case
def separation_under_a_cauchy_prior():
    x = np.array([-2, -1, -0.5, 0.7, 1, 3])
    pm.Bernoulli("y", logit_p=pm.Cauchy("b", 0, 2.5) * x, observed=x > 0)
    return on_a_line(lambda b: stats.cauchy.logpdf(b, 0, 2.5) + special.log_expit(b[:, None] * abs(x)).sum(axis=1), 1)


def _overruled(nu, scale, y, noise):
    return sum(on_a_line(lambda b, v=v: stats.t.logpdf(b, nu, 0, scale) + norm(v, b, noise), scale, 16) for v in y)


@case
def data_overrule_some_narrow_priors():
    y = np.array([4.0, 0.1, -2.9, 3.1])
    pm.Normal("y", pm.StudentT("b", nu=3, sigma=1e-3, shape=4) + 0 * pm.Normal("other"), 0.45, observed=y)
    return _overruled(3, 1e-3, y, 0.45)


@case
def data_overrule_a_prior_beside_an_indicator():
    pm.Normal("y", pm.StudentT("b", nu=4, sigma=1e-3) + pm.Bernoulli("k", 0.5), 0.5, observed=6)
    return np.logaddexp(*(_overruled(4, 1e-3, [6 - k], 0.5) for k in (0, 1))) - np.log(2)


@case
def data_overrule_a_narrow_hyperprior():
    y = np.array([4.0, -3, 3.5])
    pm.Normal("y", pm.Normal("b", 0, pm.HalfStudentT("s", nu=3, sigma=1e-4), shape=3), 0.7, observed=y)
    return on_a_line(lambda s: stats.t.logpdf(s, 3, 0, 1e-4) + norm(y[:, None], 0, np.hypot(s, 0.7)).sum(axis=0), 1e-4)


@case
def huge_effect_under_a_cauchy_prior():
    """The default t test at t = 500. The Cauchy prior is a normal one whose variance is inverse gamma."""
    y, s = 240 + Y / 0.6, pt.exp(pm.Normal("log_s", 0, 5))
    pm.Normal("y", s * pm.Cauchy("effect", 0, 1), s, observed=y)

    def log_joint(log_s, log_g):
        spread = 1 + 5 * np.exp(log_g)
        squares = 5 * y.var() + 5 * y.mean() ** 2 / spread
        fit = -5 * log_s - (5 * np.log(2 * np.pi) + np.log(spread) + squares / np.exp(2 * log_s)) / 2
        return fit + norm(log_s, 0, 5) + stats.invgamma.logpdf(np.exp(log_g), 0.5, 0, 0.5) + log_g

    return log_integral(log_joint, (-3, 9), (-5, 30), nodes=400)


@case
def funnel_with_an_indicator():
    spread = pm.HalfCauchy("s", 1)
    effect = pm.CustomDist("b", spread, logp=lambda b, s: pm.logp(pm.Normal.dist(0, s), b), shape=5)
    pm.Normal("y", effect + 0.5 * pm.Bernoulli("k", 0.5), 1, observed=Y)

    def given(mean):
        return on_a_line(lambda s: stats.cauchy.logpdf(s) + norm(Y[:, None], mean, np.hypot(s, 1)).sum(axis=0), 0.1)

    return np.logaddexp(given(0), given(0.5)) - np.log(2)


# Constants, missing values and samplers


@case
def observed_car_rows():
    y = np.array([Y, -Y[::-1], 2 * Y])
    pm.CAR("y", np.zeros(5), PATH, 0.7, pm.Gamma("tau", 3, 2), observed=y)
    return stats.multivariate_t(shape=2 / 3 * np.kron(np.eye(3), np.linalg.inv(CAR_PRECISION)), df=6).logpdf(y.ravel())


@case
def sparse_car_prior():
    field = pm.CAR("field", np.zeros(5), sparse.csr_matrix(PATH), 0.7, 2.0)
    pm.Normal("y", field + pm.Bernoulli("k", 0.3), 0.4, observed=Y)
    cov = np.linalg.inv(2 * CAR_PRECISION) + 0.16 * np.eye(5)
    return np.logaddexp(np.log(0.7) + gaussian(Y, cov), np.log(0.3) + gaussian(Y, cov, 1))


@case
def observed_icar():
    y = Y - Y.mean()
    pm.ICAR("y", PATH.astype(int), pm.LogNormal("s"), observed=y)
    # Each step along a path is normal, and so is the sum, whose Jacobian with the steps is 5.
    steps = log_integral(lambda t: norm(t) + norm(np.diff(y)[:, None], 0, np.exp(t)).sum(axis=0), (-4, 5))
    return steps + norm(0, 0, 0.005) + np.log(5)


@case
def partly_missing_rows():
    cov, y = np.eye(3) + 0.6, np.array([[0.3, np.nan, 1.1], [np.nan, np.nan, 0.4], [0.2, 0.9, -0.3]])
    pm.MvNormal("y", (pm.Normal("mu") + pm.Bernoulli("k", 0.5)) * np.ones(3), cov, observed=y)
    seen = ~np.isnan(y.ravel())
    whole = (np.kron(np.eye(3), cov) + 1)[np.ix_(seen, seen)]
    return np.logaddexp(*(gaussian(y.ravel()[seen], whole, k) for k in (0, 1))) - np.log(2)


@case
def mixture_of_truncated_counts():
    parts = [pm.Truncated.dist(pm.Geometric.dist(p), lower=2, upper=7) for p in (0.6, 0.1)]
    pm.Normal("y", pm.Mixture("k", [0.3, 0.7], parts), 0.4, observed=3.4)
    k = np.arange(2, 8)
    pmf = sum(w * stats.geom(p).pmf(k) / stats.geom(p).pmf(k).sum() for w, p in [(0.3, 0.6), (0.7, 0.1)])
    return np.log(pmf @ stats.norm.pdf(3.4, k, 0.4))


@case
def rounded_prior():
    k = pm.CustomDist("k", 2.0, dist=lambda s, size: pt.round(pm.Normal.dist(0, s, size=size)))
    pm.Normal("y", k, 0.3, observed=1.4)
    k = np.arange(-12, 13)
    return np.log((stats.norm.cdf(k + 0.5, 0, 2) - stats.norm.cdf(k - 0.5, 0, 2)) @ stats.norm.pdf(1.4, k, 0.3))


# Graphs


@case
def complex_spectrum():
    waves, power = np.exp(1j * np.array([0.3, 1.1, 2.5])), np.array([2.0, 0.9, 0.5])
    pm.Exponential("y", pt.abs(1 + pm.Uniform("a", -1, 1) * waves) ** -2, observed=power)
    fit = lambda a: stats.expon.logpdf(power, 0, np.abs(1 + a[:, None] * waves) ** 2).sum(axis=1)  # noqa: E731
    return log_integral(fit, (-1, 1)) - np.log(2)


@case
def sparse_design():
    design = sparse.random(5, 3, density=0.6, format="csr", random_state=1)
    mean = pytensor.sparse.dot(pytensor.sparse.as_sparse_variable(design), pm.Normal("b", shape=3))
    pm.Normal("y", mean, 1, observed=Y)
    return gaussian(Y, np.eye(5) + (design @ design.T).toarray())


@case
def no_predictors():
    y = np.tile(Y, 8)
    pm.Normal("y", pm.Normal("a") + pt.dot(np.empty((40, 0)), pm.Normal("b", shape=0)), 1, observed=y)
    return gaussian(y, np.eye(40) + 1)


@case
def timestamps():
    noise = np.random.default_rng(0).normal(0, 2e-4, 3000)
    y = 1.8e9 + noise
    pm.Normal("y", pm.Normal("t", 1.8e9, 2), 2e-4, observed=y)
    y = y - 1.8e9
    return norm(y, y.mean(), 2e-4).sum() + np.log(2 * np.pi * 4e-8 / 3000) / 2 + norm(y.mean(), 0, 2)


# Constraints


@case
def ordered_by_a_potential():
    mu = pm.Normal("mu", 0, 2, shape=3)
    pm.Potential("order", pt.switch(pt.all(pt.diff(mu) > 0), 0, -np.inf))
    pm.Normal("y", mu, 0.1, observed=[-1, 0.5, 2])
    return norm([-1, 0.5, 2], 0, np.hypot(2, 0.1)).sum() + np.log(6)


@case
def positive_effects_in_a_hierarchy():
    b = pm.Normal("b", 0, pm.LogNormal("s", 0.5, 0.3), shape=4)
    pm.Potential("signs", pt.log(b > 0))
    y = np.array([1.0, 2, 1.5, 3])
    pm.Normal("y", b, 0.1, observed=y)
    fit = lambda t: norm(t, 0.5, 0.3) + norm(y[:, None], 0, np.hypot(np.exp(t), 0.1)).sum(axis=0)  # noqa: E731
    return log_integral(fit, (-2, 3)) + np.log(16)


@case
def constrained_spike_and_slab():
    b = pm.NormalMixture("b", [0.5, 0.5], [0.3, 0], [1e-4, 3])
    pm.Potential("sign", pt.switch(b > 0, 0, -np.inf))
    pm.Normal("y", b, 0.1, observed=2.0)
    return np.log(0.5 / 0.75) + norm(2, 0, np.hypot(3, 0.1))

"""The razor against closed forms and independent quadrature."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import pymc_razor as pmr
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.numerics.curves.landscape import Landscape
from pymc_razor.numerics.exponential_family.table import Table
from pymc_razor.planning import curve
from pymc_razor.planning import problem as system
from tests.judging import log_integral
from tests.planning.families import (
    SIZES,
    assert_exact,
    assert_sampled,
    built,
    coin,
    coin_razor,
    fair,
    linear,
    linear_razor,
    normal,
    normal_razor,
)

pytestmark = pytest.mark.slow

N = SIZES


@pytest.mark.parametrize("p", [0.6, 0.001, 1.0])
@pytest.mark.parametrize("library", [stats.bernoulli, pm.Bernoulli.dist], ids=["scipy", "pymc"])
def test_bernoulli(library, p):
    assert_exact(pmr.razor(coin(), library(p), N), coin_razor((p, N)))


@pytest.mark.parametrize(
    "truth", [stats.poisson(3), stats.nbinom(2, 0.1), stats.binom(10, 0.3)], ids=lambda t: t.dist.name
)
def test_poisson(truth):
    model = pmr.jeffreys(built(lambda: pm.Poisson("y", pm.Uniform("rate", 0, 25), observed=[0])))
    y, shape = np.arange(2000), N * truth.mean() + 0.5
    constant = np.sum(special.xlogy(truth.pmf(y), truth.pmf(y)) + truth.pmf(y) * special.gammaln(y + 1))
    exact = -N * constant + special.gammaln(shape) - shape * np.log(N) + np.log(special.gammainc(shape, 25 * N) / 10)
    assert_exact(pmr.razor(model, truth, N), exact)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_exponential_under_a_proper_prior_in_any_unit(scale):
    model = built(lambda: pm.Exponential("y", pm.Gamma("rate", 2, np.float64(scale)), observed=[1.0]))
    exact = N * stats.gamma(3).entropy() + special.gammaln(N + 2) - (N + 2) * np.log(3 * N + 1)
    assert_exact(pmr.razor(model, stats.gamma(3, scale=scale), N), exact)


@pytest.mark.parametrize(
    "truth",
    [stats.norm(1, 2), stats.t(2.5), stats.uniform(0, 2), stats.gamma(0.3), stats.triang(0.3)],
    ids=lambda truth: truth.dist.name,
)
def test_normal(truth):
    assert_exact(pmr.razor(normal(), truth, N), normal_razor(truth.mean(), truth.var(), truth.entropy()))


@pytest.mark.parametrize(
    "make, same",
    [
        (lambda: stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
        (lambda: pm.TruncatedNormal.dist(0, 1, lower=-1, upper=2), stats.truncnorm(-1, 2)),
        (lambda: 2 * pm.Laplace.dist(0, 1) + 1, stats.laplace(1, 2)),
    ],
    ids=["new scipy", "truncated", "shifted"],
)
def test_other_ways_to_write_a_truth(make, same):
    assert_exact(pmr.razor(normal(), make(), N), normal_razor(same.mean(), same.var(), same.entropy()))


def test_a_mixture_as_the_truth():
    def density(y):
        return 0.3 * stats.norm.pdf(y, -2, 0.1) + 0.7 * stats.norm.pdf(y, 3, 1)

    entropy = integrate.quad(lambda y: special.entr(density(y)), -10, 14, points=[-3, -2, -1, 3], epsabs=1e-12)[0]
    result = pmr.razor(normal(), pm.NormalMixture.dist([0.3, 0.7], [-2, 3], [0.1, 1]), N)
    assert_exact(result, normal_razor(1.5, 0.3 * 4.01 + 0.7 * 10 - 1.5**2, entropy))


def dirichlet_razor(p, n):
    log_beta = special.gammaln(n[:, None] * p + 0.5).sum(axis=1) - special.gammaln(n + len(p) / 2)
    return n * stats.entropy(p) + log_beta - len(p) * special.gammaln(0.5) + special.gammaln(len(p) / 2)


def test_categorical():
    p = np.array([0.1, 0.2, 0.3, 0.4])
    model = pmr.jeffreys(built(lambda: pm.Categorical("y", pm.Dirichlet("p", np.ones(4)), observed=[0, 1])))
    assert_exact(pmr.razor(model, pm.Categorical.dist(p), N), dirichlet_razor(p, N))


def test_multinomial_counts_rows_unless_told_otherwise():
    p, n = np.array([0.1, 0.2, 0.7]), N[:4]
    model = built(lambda: pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(3)), observed=[[2, 3, 5]] * 2))
    assert_exact(pmr.razor(pmr.jeffreys(model), stats.multinomial(10, p), n), dirichlet_razor(p, 10 * n))
    assert_exact(pmr.razor(pmr.jeffreys(model, n_obs=20), stats.multinomial(10, p), n), dirichlet_razor(p, n))


def test_multivariate_normal():
    cov, mean = np.array([[1, 0.5], [0.5, 2]]), np.array([1.0, -1.0])
    model = built(lambda: pm.MvNormal("y", pm.Normal("mu", shape=2), cov, observed=np.ones((3, 2))))
    exact = [
        stats.multivariate_normal.logpdf(mean, cov=np.eye(2) + cov / n) + np.linalg.slogdet(2 * np.pi * cov / n)[1] / 2
        for n in N
    ]
    assert_exact(pmr.razor(model, stats.multivariate_normal(mean, cov), N), exact)


@pytest.mark.parametrize(
    "family, truth, divergence",
    [
        (pm.Cauchy, stats.cauchy(), lambda mu, s: np.log(((s + 1) ** 2 + mu**2) / (4 * s))),
        (pm.Laplace, stats.laplace(), lambda mu, s: np.log(s) - 1 + (np.abs(mu) + np.exp(-np.abs(mu))) / s),
    ],
    ids=["heavy tails", "kink"],
)
def test_families_without_sufficient_statistics(family, truth, divergence):
    model = pmr.jeffreys(built(lambda: family("y", pm.Uniform("mu", -5, 5), pm.Uniform("s", 0.1, 10), observed=[0.0])))

    def exact(n):
        reach = 20 / n**0.5
        box = (0, min(5, reach)), (max(0.1, 1 - reach), min(10, 1 + 2 * reach))
        return log_integral(lambda mu, s: -2 * np.log(s) - n * divergence(mu, s), *box) + np.log(2 / 99)

    assert_exact(pmr.razor(model, truth, N), [exact(n) for n in N])


def test_a_support_that_moves_with_the_parameter():
    model = built(lambda: pm.Uniform("y", 0, pm.Pareto("end", 2, 0.5), observed=[0.1]))
    assert_exact(pmr.razor(model, stats.uniform(0, 3), N[:4]), np.log(2 * (0.5 / 3) ** 2 / (N[:4] + 2)))


def test_a_mixture_as_the_model():
    model = built(lambda: pm.NormalMixture("y", pm.Dirichlet("w", [0.5, 0.5]), [-20.0, 20.0], 1, observed=np.zeros(3)))
    # Components so far apart are a coin.
    assert_exact(pmr.razor(model, pm.NormalMixture.dist([0.3, 0.7], [-20, 20], 1), N), coin_razor((0.3, N)))


def test_zero_inflation():
    model = built(lambda: pm.ZeroInflatedPoisson("y", pm.Beta("psi", 0.5, 0.5), 60.0, observed=np.zeros(3)))
    assert_exact(pmr.razor(model, pm.ZeroInflatedPoisson.dist(0.3, 60.0), N), coin_razor((0.3, N)))


def test_a_likelihood_that_pymc_derives():
    def shifted(start, size):
        return start + pm.Exponential.dist(1, size=size)

    model = built(lambda: pm.CustomDist("y", pm.Uniform("start", -1, 1), dist=shifted, observed=np.ones(2)))
    assert_exact(pmr.razor(model, stats.expon(), N[:3]), np.log(-np.expm1(-N[:3]) / (2 * N[:3])))


def test_censoring():
    model = built(lambda: pm.Censored("y", pm.Exponential.dist(pm.Gamma("rate", 2, 1)), None, 2, observed=[1.0]))
    events = N * (1 - np.exp(-2))
    exact = events + special.gammaln(events + 2) - (events + 2) * np.log(events + 1)
    assert_exact(pmr.razor(model, pm.Censored.dist(pm.Exponential.dist(1), None, 2), N), exact)


def test_angles():
    model = built(lambda: pm.VonMises("y", pm.VonMises("mu", 0, 0.5), 3, observed=[0.0]))
    pull = 3 * N * special.i1(3) / special.i0(3)
    length = np.abs(0.5 + pull * np.exp(3j))
    exact = np.log(special.i0e(length) / special.i0(0.5)) + length - pull
    assert_exact(pmr.razor(model, stats.vonmises(3, loc=3), N), exact)


@pytest.mark.parametrize("dim", [1, 3, 8])
def test_a_regression_repeats_its_design(dim):
    x = np.random.default_rng(0).standard_normal((30, dim))
    mean, n = x.sum(axis=1) + 0.2 * x[:, 0] ** 2, np.geomspace(1, 1e6, 13)
    result = pmr.razor(linear(x), stats.norm(mean), n, random_seed=1)
    (assert_exact if dim <= 3 else assert_sampled)(result, [linear_razor(x, mean, size) for size in n])


def test_a_logistic_regression_whose_volume_was_sampled():
    x = np.linspace(-2, 2, 9)
    p, n = stats.norm.cdf(0.3 + x), np.array([5, 50])
    flat = built(lambda: pm.Bernoulli("y", logit_p=pm.Uniform("a", -6, 6) + pm.Uniform("b", -6, 6) * x, observed=0 * x))

    def log_f(a, b, size):
        eta = a[..., None] + b[..., None] * x
        w = special.expit(eta) * special.expit(-eta)
        divergence = (np.logaddexp(0, eta) - p * eta - stats.bernoulli(p).entropy()).mean(axis=-1)
        return np.log(w.sum(axis=-1) * (w @ x**2) - (w @ x) ** 2) / 2 - size * divergence

    logs = np.array([log_integral(lambda a, b, m=m: log_f(a, b, m), (-6, 6), (-6, 6)) for m in (0, *n)])
    assert_exact(pmr.razor(pmr.jeffreys(flat, random_seed=1), stats.bernoulli(p), n), logs[1:] - logs[0])


@pytest.mark.parametrize("centred", [True, False])
def test_a_hierarchy_keeps_its_groups(centred):
    effects, group, n = np.array([-1, 0.3, 0.5, 1, 2, 0.1]), np.repeat(np.arange(6), 2), np.array([6, 7, 1e6])
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 3), pm.HalfNormal("tau", 2)
        theta = pm.Normal("theta", mu, tau, shape=6) if centred else mu + tau * pm.Normal("z", shape=6)
        pm.Normal("y", theta[group], 1, observed=np.zeros(12))

    def exact(size):
        def density(tau):
            cov = 9 + (tau**2 + 6 / size) * np.eye(6)
            return stats.halfnorm.pdf(tau, scale=2) * stats.multivariate_normal.pdf(effects, cov=cov)

        return np.log(integrate.quad(density, 0, 15, epsabs=0)[0]) + 3 * np.log(2 * np.pi * 6 / size)

    assert_sampled(pmr.razor(model, stats.norm(effects[group]), n, random_seed=1), [exact(size) for size in n])


def test_a_hierarchy_whose_groups_do_not_differ():
    group, n = np.repeat(np.arange(5), 3), 1e4
    model = built(
        lambda: pm.Normal(
            "y", pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=5)[group], observed=0.0 * group
        )
    )

    def log_f(log_tau):
        spread = 1 + n / 5 * np.exp(2 * log_tau)
        return log_tau + stats.halfnorm.logpdf(np.exp(log_tau)) - 2 * np.log(spread) - np.log(spread + n) / 2

    assert_sampled(pmr.razor(model, stats.norm(), n, random_seed=1), log_integral(log_f, (-25, 2)))


def spiked(size, weight, spike):
    return built(
        lambda: pm.Normal(
            "y", pm.NormalMixture("m", [weight, 1 - weight], [0.1, 0], [spike, 2], shape=size), observed=np.zeros(size)
        )
    )


def spiked_razor(size, weight, spike, n):
    each = np.array(n) / size
    parts = weight * stats.norm(0.1, np.hypot(spike, each**-0.5)).pdf(0.15)
    parts += (1 - weight) * stats.norm(0, np.hypot(2, each**-0.5)).pdf(0.15)
    return size * np.log(parts * np.sqrt(2 * np.pi / each))


@pytest.mark.parametrize(("size", "weight", "spike"), [(1, 0.002, 1e-6), (2, 0.3, 1e-4), (3, 0.1, 0.05)])
def test_a_spike_and_a_slab(size, weight, spike):
    n = [20, 1e3, 1e6]
    result = pmr.razor(spiked(size, weight, spike), stats.norm(0.15), n, random_seed=1)
    assert_exact(result, spiked_razor(size, weight, spike, n))


def test_a_spike_that_the_search_misses_is_seen_by_the_priors_draws(monkeypatch):
    monkeypatch.setattr(curve, "Landscape", lambda *given: Landscape(*given[:3], None, *given[4:]))
    monkeypatch.setattr(curve.Curve, "_stretch", None)
    result = pmr.razor(spiked(2, 0.5, 1e-5), stats.norm(0.15), [20])
    assert result["method"].item() != "cubature"
    assert_sampled(result, spiked_razor(2, 0.5, 1e-5, [20]))


def test_the_truths_peak_far_out_in_a_narrow_prior():
    model = built(lambda: pm.Normal("y", pm.StudentT("m", 3, mu=0, sigma=0.01), 1, observed=[0.0]))

    def log_f(m, n):
        return stats.t(3, scale=0.01).logpdf(m) - n * (m - 8) ** 2 / 2

    ranges = [(-5, -0.1), (-0.1, 0.1), (0.1, 2), (2, 14)]
    exact = [special.logsumexp([log_integral(lambda m, n=n: log_f(m, n), r) for r in ranges]) for n in (0.8, 30)]
    assert_exact(pmr.razor(model, stats.norm(8), [0.8, 30]), exact)


def test_a_divergence_that_is_compiled_wrongly_is_compiled_again(monkeypatch):
    def planted(coordinates, graph, *, batched):
        return CompiledDensity(coordinates, graph - 0.01 * batched, batched=batched)

    monkeypatch.setattr(system, "CompiledDensity", planted)
    model = built(lambda: pm.Normal("y", pm.Normal("mu"), 1, observed=[0.0]))
    assert_exact(pmr.razor(model, stats.norm(), [50]), -np.log(51) / 2)


def test_dozens_of_peaks():
    x, n = np.random.default_rng(0).uniform(0, 10, 12), np.array([5, 50, 5000])
    model = built(lambda: pm.Normal("y", pt.sin(pm.Uniform("frequency", 0, 20) * x), observed=0 * x))
    frequency = 1e-4 * (np.arange(200_000) + 0.5)
    divergence = np.mean((np.sin(frequency[:, None] * x) - np.sin(7.3 * x)) ** 2, axis=1) / 2
    exact = special.logsumexp(-n[:, None] * divergence, axis=1) - np.log(len(frequency))
    assert_exact(pmr.razor(model, stats.norm(np.sin(7.3 * x)), n), exact)


def test_a_discrete_parameter_is_summed():
    model = built(lambda: pm.Normal("y", pm.Bernoulli("on", 0.3) * pm.Normal("mu"), 1, observed=[0.0]))
    slab = -np.log1p(N) / 2 - 0.005 * N / (1 + N)
    assert_exact(pmr.razor(model, stats.norm(0.1), N), np.logaddexp(np.log(0.7) - 0.005 * N, np.log(0.3) + slab))


def test_a_ring_of_maxima_is_followed_as_it_thins():
    model = built(lambda: pm.Normal("y", (pm.Normal("a", shape=2) ** 2).sum(), 1, observed=[0.0]))
    n = 1e4
    assert_exact(pmr.razor(model, stats.norm(2), n), np.log(np.pi / (2 * n)) / 2 - 1 + 1 / (8 * n))


def test_a_narrow_peak_far_from_a_broad_one():
    def miss(t, exp):
        return 1.02 - 0.9 * exp(-((t + 1) ** 2) / 2) - 1.02 * exp(-((t - 2.5) ** 2) / 2e-4)

    with pm.Model() as model:
        pm.Normal("y", pt.stack([miss(pm.Uniform("t", -4, 4), pt.exp), pm.Normal("other")]), 1, observed=[0.0, 0.0])
    n, t = N[:4], -4 + 2e-5 * (np.arange(400_000) + 0.5)
    exact = special.logsumexp(-n[:, None] * miss(t, np.exp) ** 2 / 4, axis=1) - np.log(len(t)) - np.log1p(n / 2) / 2
    assert_exact(pmr.razor(model, stats.norm(), n), exact)


def test_a_constraint_counts_as_it_does_in_the_evidence():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("positive", pt.switch(mu > 0, 0, -np.inf))
        pm.Normal("y", mu, 1, observed=[0.0])
    assert_exact(pmr.razor(model, stats.norm(), N), -np.log1p(N) / 2)
    series = pmr.razor(model, stats.norm(1), 400, method="series")
    assert series["log_razor"].item() == pytest.approx(np.log(2) - np.log(401) / 2 - 200 / 401, abs=1e-3)


def test_a_constraint_on_two_parameters():
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=2)
        pm.Potential("order", pt.switch(mu[0] < mu[1], 0, -np.inf))
        pm.Normal("y", mu, 1, observed=np.zeros(2))
    result, means, each = pmr.razor(model, stats.norm([0.0, 0.5]), [4, 400]), np.array([0, 0.5]), np.array([2, 200])
    free = -np.log1p(each) - means @ means * each / (1 + each) / 2
    exact = free + np.log(2) + stats.norm.logcdf(0.5 * each / np.sqrt(2 * (1 + each)))
    assert np.all(np.abs(result["log_razor"] - exact) <= result["error"]) and result["error"].max() < 0.02


def histogram_razor(counts, edges, n):
    """A normal model of the mean, and its ln R. The truth enters only by its entropy, its mean and its variance."""
    shares, widths, middles = counts / np.sum(counts), np.diff(edges), (edges[1:] + edges[:-1]) / 2
    mean = shares @ middles
    variance = shares @ ((middles - mean) ** 2 + widths**2 / 12)
    fit = -special.xlogy(shares, shares / widths).sum() - np.log(8 * np.pi) / 2 - variance / 8
    model = built(lambda: pm.Normal("y", pm.Normal("mu"), 2, observed=[0.0]))
    return model, n * fit - np.log1p(n / 4) / 2 - mean**2 / (2 + 8 / n)


def as_density(counts, edges):
    """A histogram that does not say where its bins are."""
    histogram = stats.rv_histogram((counts, edges), density=False)
    members = {"_pdf": staticmethod(histogram.pdf), "_ppf": staticmethod(histogram.ppf)}
    return type("Steps", (stats.rv_continuous,), members)(a=edges[0], b=edges[-1])


HISTOGRAMS = {
    "uneven": (np.random.default_rng(3).integers(0, 9, 80), np.sort(np.random.default_rng(4).uniform(-3, 5, 81))),
    "a tall spike": (np.array([3, 1, 4, 40, 5, 2, 6]), np.array([-3, -1.7, -0.4, 0.7, 0.70001, 1.9, 3.3, 5])),
    "a light spike": (np.array([3, 1, 5e-7, 4]), np.array([-3, 0, 3.33, 3.330001, 5])),
    "many bins": np.histogram(np.random.default_rng(0).standard_t(3, 50_000), 3000),
}


@pytest.mark.parametrize("name", HISTOGRAMS)
def test_a_histogram_as_the_truth(name):
    (counts, edges), n = HISTOGRAMS[name], np.array([10, 1e6])
    model, exact = histogram_razor(counts, edges / 2 + 1, n)
    assert_exact(pmr.razor(model, stats.rv_histogram((counts, edges), density=False)(loc=1, scale=0.5), n), exact)


@pytest.mark.parametrize("name", ["uneven", "a tall spike"])
def test_a_truth_with_jumps_that_must_be_searched_for(name):
    n = np.array([10, 1e5])
    model, exact = histogram_razor(*HISTOGRAMS[name], n)
    assert_exact(pmr.razor(model, as_density(*HISTOGRAMS[name]), n), exact)


def test_mass_that_no_rule_finds_is_in_the_error_and_then_flagged():
    n = np.array([1e3, 1e8])
    model, exact = histogram_razor(*HISTOGRAMS["a light spike"], n)
    with pytest.warns(pmr.ReliabilityWarning, match="expectation"):
        result = pmr.razor(model, as_density(*HISTOGRAMS["a light spike"]), n)
    assert result["reliable"].values.tolist() == [True, False]
    assert np.all(np.abs(result["log_razor"] - exact) <= result["error"]) and result["error"][0] < 1e-3


def test_too_many_bins_for_the_design_are_refused():
    model = built(lambda: pm.Normal("y", pm.Normal("slope") * np.arange(100), observed=np.zeros(100)))
    with pytest.raises(pmr.UnsupportedModelError, match="fewer bins"):
        pmr.razor(model, stats.rv_histogram(HISTOGRAMS["many bins"], density=False), 100)


def test_a_likelihood_of_spins_under_independent_ones():
    field = pmr.Canonical(lambda s: s[0] * s[1] * s[2], pm.Bernoulli.dist(0.5, shape=3))
    model = built(lambda: pmr.MaxEnt("y", field, multipliers=[pm.Normal("h")], observed=np.zeros((2, 3), int)))
    truth = stats.bernoulli([0.9, 0.6, 0.5])

    def log_f(h):
        return stats.norm.logpdf(h) + 30 * (truth.entropy().sum() + 0.27 * h - np.log(7 + np.exp(h)))

    assert_exact(pmr.razor(model, truth, [30]), log_integral(log_f, (-6, 6)))


@pytest.mark.filterwarnings("ignore:ln Z has an error")
def test_the_error_of_a_likelihoods_own_normaliser_counts(monkeypatch):
    family, moments = pmr.Canonical(lambda k: k, pm.Bernoulli.dist(0.5)), Table.moments

    def rough(self, multipliers, order):
        found = moments(self, multipliers, order)
        return replace(found, error=found.error + 1e-5)

    monkeypatch.setattr(Table, "moments", rough)
    model = built(lambda: pmr.MaxEnt("y", family, multipliers=[pm.Normal("h")], observed=[0, 1]))
    with pytest.warns(pmr.ReliabilityWarning, match="expectation"):
        result = pmr.razor(model, stats.bernoulli(0.7), [1e3, 1e4])
    np.testing.assert_allclose(result["error"], [0.01, 0.1], atol=1e-3)
    assert list(result["reliable"]) == [True, False]


def test_each_observed_variable_has_its_truth():
    with pm.Model() as model:
        p = pm.Beta("p", 0.5, 0.5)
        pm.Bernoulli("u", p, observed=[0])
        pm.Bernoulli("v", p, observed=[0, 0, 0])
    result = pmr.razor(model, {"v": stats.bernoulli(0.2), "u": stats.bernoulli(0.7)}, N)
    assert_exact(result, coin_razor((0.7, N / 4), (0.2, 3 * N / 4)))


def test_a_truth_that_changes():
    truth = [(stats.bernoulli(0.9), 5), (stats.bernoulli(0.2), 1000), (pm.Bernoulli.dist(0.5), 10)]
    exact = coin_razor((0.9, np.minimum(N, 5)), (0.2, np.clip(N - 5, 0, 1000)), (0.5, np.maximum(N - 1005, 0)))
    assert_exact(pmr.razor(coin(), truth, N), exact)


def test_a_model_without_parameters():
    assert_exact(pmr.razor(fair(), stats.bernoulli(0.6), N), -N * stats.entropy([0.6, 0.4], [0.5, 0.5]))


def test_reparametrising_changes_nothing():
    with pm.Model() as other:
        mu = pm.math.sinh(pm.Uniform("u", -np.arcsinh(5), np.arcsinh(5)))
        pm.Normal("y", mu, tau=pm.Uniform("precision", 0.01, 100), observed=np.arange(7.0))
    other, truth, n = pmr.jeffreys(other), stats.laplace(0.5), N[1:]
    assert_exact(pmr.razor(other, truth, n), normal_razor(0.5, 2, truth.entropy(), n))
    first, second = (pmr.razor(model, truth, n[1:], method="series") for model in (normal(), other))
    for term in ("fit", "dimension", "robustness", "volume", "curvature"):
        np.testing.assert_allclose(first[term], second[term], atol=1e-5)


def test_the_result_follows_the_sizes_given_and_not_the_seed():
    with normal():
        first, second = (pmr.razor(None, stats.norm(), [30, 2, 30], random_seed=seed) for seed in (1, 2))
    assert first.identical(second)
    assert first["n"].values.tolist() == [30, 2, 30]
    assert_exact(first, normal_razor(0, 1, stats.norm.entropy(), [30, 2, 30]))


def test_a_seed_repeats_a_sampled_razor():
    x = np.random.default_rng(0).standard_normal((8, 4))
    first, second = (pmr.razor(linear(x), stats.norm(), 50, precision=0.005, random_seed=3) for _ in range(2))
    assert first.identical(second)
    assert_sampled(first, linear_razor(x, np.zeros(8), 50), precision=0.005)


def test_too_few_digits_are_flagged():
    truth, n = stats.t(2.05), [10, 1e6]
    with pytest.warns(pmr.ReliabilityWarning, match="n = 1e.06. expectation"):
        result = pmr.razor(normal(), truth, n)
    assert result["diagnostics"].values.tolist() == ["", "expectation"]
    assert result["reliable"].values.tolist() == [True, False]
    assert np.all(np.abs(result["log_razor"] - normal_razor(0, truth.var(), truth.entropy(), n)) < result["error"])
    assert np.isfinite(result["error"]).all()


def test_an_undefined_likelihood_is_flagged():
    model = built(lambda: pm.Normal("y", pt.sqrt(pm.Normal("a", 1)), 1, observed=[0.0]))
    with pytest.warns(pmr.ReliabilityWarning, match="nan_density"):
        assert not pmr.razor(model, stats.norm(0.2), 5)["reliable"].any()

"""Comparisons under improper priors, by `fraction` and by `shared`."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.model.latent import rules
from tests.judging import METHODS, QUIET, assert_right, log_integral

X = np.linspace(-1, 2, 14)
Y = 0.6 * X + np.random.default_rng(3).normal(size=14)
BLOCKS = [["beta"], ["sigma"]]


def regression(degree, y=Y):
    with pm.Model() as model:
        mean = np.vander(X, degree + 1) @ pm.Flat("beta", shape=degree + 1)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
    return pmr.jeffreys(model, blocks=BLOCKS)


def log_fractional(degree, b):
    """O'Hagan's closed form for a linear model, under the prior 1 / sigma."""
    n, k, squares = len(Y), degree + 1, np.linalg.lstsq(np.vander(X, degree + 1), Y)[1][0]
    gammas = special.gammaln((n - k) / 2) - special.gammaln((n * b - k) / 2)
    return gammas - n * (1 - b) / 2 * np.log(np.pi * squares) + n * b / 2 * np.log(b)


@pytest.mark.parametrize("method", METHODS[:2])
def test_a_fractional_evidence_at_the_least_fraction(method):
    result = pmr.evidence(regression(1), fraction="minimal", method=method, **QUIET)
    assert result.fraction == pytest.approx(3 / 14)
    assert_right(result, log_fractional(1, 3 / 14))


@pytest.mark.slow
def test_the_mouth_of_a_funnel_with_cauchy_tails_is_not_lost():
    model = regression(2)
    results = [pmr.evidence(model, fraction=4 / 14, random_seed=seed, progressbar=False) for seed in range(6)]
    scores = [(result.log_evidence - log_fractional(2, 4 / 14)) / result.error for result in results]
    assert abs(np.mean(scores)) < 3.5 / np.sqrt(6)


def test_a_fractional_evidence_by_the_series():
    counts, b = np.random.default_rng(1).poisson(4, 40), 1 / 40
    with pm.Model() as model:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=counts)
    whole, part = (special.gammaln(f * counts.sum() + 0.5) - (f * counts.sum() + 0.5) * np.log(f * 40) for f in (1, b))
    result = pmr.evidence(pmr.jeffreys(model), fraction="minimal", method="series", **QUIET)
    assert_right(result, whole - part - (1 - b) * special.gammaln(counts + 1).sum())
    assert sum(result.terms.values()) == pytest.approx(result.log_evidence)


def test_the_largest_model_sets_the_fraction_and_it_is_shown():
    table = pmr.compare(
        {degree: regression(int(degree)) for degree in "02"}, fraction="minimal", reference="0", **QUIET
    )
    exact = log_fractional(2, 4 / 14) - log_fractional(0, 4 / 14)
    assert abs(table.loc["2", "log_bf"] - exact) <= 4 * table.loc["2", "log_bf_error"] + 1e-4
    ax = pmr.plot_compare(table)
    assert all("0.28" in text for text in (str(table), pmr.report(table), ax.get_title("right") + ax.get_title()))


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_fractional_bayes_factor_is_the_same_in_two_parametrisations(seed):
    rng = np.random.default_rng(seed)
    y, power, b = rng.gamma(1.5, 2, 12), rng.uniform(0.5, 3), rng.uniform(0.15, 0.5)
    forms, found = [lambda: pm.HalfFlat("a") ** -power, lambda: pm.math.exp(power * pm.Flat("a"))], []
    for form in forms:
        with pm.Model() as first:
            pm.Exponential("y", form(), observed=y)
        with pm.Model() as second:
            pm.HalfNormal("y", form(), observed=y)
        found.append(pmr.bayes_factor(pmr.jeffreys(first), pmr.jeffreys(second), fraction=b, **QUIET))
    assert all(one.reliable for one in found)
    assert abs(found[0].log_bf - found[1].log_bf) <= 4 * np.hypot(found[0].error, found[1].error) + 1e-4


@pytest.mark.parametrize(
    ("fraction", "message"), [(0, "between 0 and 1"), (1.0, "between"), ("least", "between"), (2 / 14, "improper")]
)
def test_bad_fractions_are_refused(fraction, message):
    with pytest.raises(pmr.RazorError, match=message):
        pmr.evidence(regression(1), fraction=fraction, **QUIET)


def test_stored_results_compare_only_with_their_like(tmp_path):
    model = regression(0)
    pmr.evidence(model, fraction=0.5, **QUIET).save(tmp_path / "half.nc")
    stored = pmr.Evidence.from_idata(az.from_netcdf(tmp_path / "half.nc"))
    assert stored.fraction == 0.5
    with pytest.raises(pmr.RazorError, match="fraction"):
        pmr.compare({"a": stored, "b": pmr.evidence(model, fraction=0.4, **QUIET)})


def test_models_with_a_shared_prior_are_fitted_one_at_a_time(tmp_path):
    def t_test(width, form=pm.math.exp):
        with pm.Model() as model:
            sigma = form(pm.Flat("log_sigma"))
            pm.Normal("y", sigma * pm.Normal("effect", 0, width) if width else 0, sigma, observed=Y)
        return model

    for width in (0, 1):
        pmr.evidence(t_test(width), shared=["log_sigma"], **QUIET).save(tmp_path / f"{width}.nc")
    null, effect = (az.from_netcdf(tmp_path / f"{width}.nc") for width in (0, 1))
    found, n = pmr.bayes_factor(effect, null), len(Y)
    exact = -np.log(n + 1) / 2 - n / 2 * np.log1p(-(Y.sum() ** 2) / (n + 1) / (Y @ Y))
    assert abs(found.log_bf - exact) <= 4 * found.error + 1e-4
    with pm.Model() as proper:
        pm.Normal("y", 0, 1, observed=Y)
    with pm.Model() as other:
        pm.Normal("y", 0, pm.HalfFlat("log_sigma"), observed=Y)
    for rival in (pmr.evidence(proper, **QUIET), pmr.evidence(other, shared=["log_sigma"], **QUIET)):
        with pytest.raises(pmr.RazorError, match="log_sigma"):
            pmr.compare({"null": null, "rival": rival})


@pytest.mark.parametrize("form", ["centred", "non-centred"])
def test_a_fraction_is_one_of_the_likelihood_without_the_random_effects(form):
    """The marginal likelihood of a one-way design is normal, and the mean integrates in closed form."""
    y = np.random.default_rng(1).normal(size=(6, 1)) + np.random.default_rng(2).normal(size=(6, 4))
    with pm.Model() as model:
        mu, tau = pm.Flat("mu"), pm.HalfNormal("tau", 2)
        u = pm.Normal("u", mu, tau, shape=(6, 1)) if form == "centred" else mu + tau * pm.Normal("u", shape=(6, 1))
        pm.Normal("y", u, 1, observed=y)
    within, between = y.var(axis=1).sum() * 4, y.mean(axis=1).var() * 24

    def log_z(b):
        def integrand(tau):
            v = 1 + 4 * tau**2
            fit = -12 * np.log(2 * np.pi) - 3 * np.log(v) - (between / v + within) / 2
            return stats.halfnorm.logpdf(tau, 0, 2) + b * fit + np.log(v / b) / 2

        return log_integral(integrand, (0, 20))

    assert_right(pmr.evidence(model, fraction=0.4, **QUIET), log_z(1) - log_z(0.4))


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["groups", "field"])
def test_a_fraction_of_a_likelihood_whose_effects_are_integrated_numerically(rule, monkeypatch):
    monkeypatch.setattr("pymc_razor.model.posterior.marginalising.RULES", [getattr(rules, rule)])
    y, (z, weights) = np.array([0, 3, 1, 9, 2, 0, 5, 1]), np.polynomial.hermite_e.hermegauss(150)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("u", pm.Flat("mu"), 1, shape=8)), observed=y)

    def log_z(b):
        def integrand(mu):
            each = stats.poisson.pmf(y[:, None], np.exp(mu[:, None, None] + z)) @ weights / weights.sum()
            return b * np.log(each).sum(axis=1)

        return log_integral(integrand, (-5, 6))

    assert_right(pmr.evidence(model, fraction=0.25, **QUIET), log_z(1) - log_z(0.25))


def test_a_fraction_of_a_potential_is_announced():
    with pm.Model() as model:
        sigma = pm.HalfFlat("sigma")
        pm.Potential("jeffreys", -pm.math.log(sigma))
        pm.Normal("y", 0, sigma, observed=[1.0, 2, -1, 0.5])
    with pytest.warns(pmr.PriorWarning, match="'jeffreys' counts as likelihood"):
        pmr.evidence(model, fraction=0.9, **QUIET)

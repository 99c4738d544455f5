"""Point nulls and restrictions, against closed forms and against the ratio of two evidences."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.comparison import restriction as restricting
from pymc_razor.estimators.integrate import PosteriorIntegral
from pymc_razor.model.posterior import building
from pymc_razor.model.posterior.posterior import PriorMass
from tests import cases
from tests.judging import QUIET

pytestmark = pytest.mark.slow

MEANS = np.array([0.2, 0.9, 0.7])
SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])


def assert_close(result, exact, error=0.0):
    assert result.reliable, result
    assert result.error <= 0.05
    assert abs(result.log_bf - exact) <= 4 * np.hypot(result.error, error) + 1e-4, (result, exact)


def assert_ratio(result, a, b, **options):
    ratio = pmr.bayes_factor(a, b, **options, **QUIET)
    assert_close(result, ratio.log_bf, ratio.error)


def mean_of(y):
    """With the exact prior and posterior."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=y)
    return model, stats.norm(), stats.norm(np.sum(y) / (len(y) + 1), (len(y) + 1) ** -0.5)


def groups(**options):
    with pm.Model(coords={"dose": ["low", "mid", "high"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="dose", **options), 0.5, observed=MEANS)
    return model


@pytest.mark.parametrize("shift", [0.0, 0.5, 6.0])
def test_a_point_null_at_any_distance_from_the_posterior(shift):
    model, prior, posterior = mean_of(np.random.default_rng(0).normal(shift, 1, 30))
    assert_close(pmr.savage_dickey(model, point={"mu": 0}, **QUIET), posterior.logpdf(0) - prior.logpdf(0))


def test_the_null_is_the_prior_conditioned_on_the_point():
    """Under a normal-inverse-gamma prior, a zero coefficient makes a small variance more likely."""
    design, y = np.split(np.random.default_rng(1).normal(size=(20, 4)), [3], axis=1)
    with pm.Model(coords={"term": ["a", "b", "c"]}) as model:
        sigma = pm.InverseGamma("variance", 3, 2) ** 0.5
        pm.Normal("y", design @ pm.Normal("beta", 0, sigma, dims="term"), sigma, observed=y[:, 0])

    def exact(x, shape):
        return stats.multivariate_t(shape=2 / shape * (np.eye(20) + x @ x.T), df=2 * shape).logpdf(y[:, 0])

    result = pmr.savage_dickey(model, point={"beta[b]": 0}, **QUIET)
    assert_close(result, exact(design[:, [0, 2]], 3.5) - exact(design, 3))
    assert "point null" in result.reading


def test_a_point_null_in_a_hierarchy_is_the_ratio_of_two_evidences():
    full, _ = cases.hierarchy()
    assert_ratio(pmr.savage_dickey(full, point={"mu": 0.0}, **QUIET), pm.do(full, {"mu": 0.0}), full)
    full, _ = cases.hierarchy(centred=False)
    assert_ratio(pmr.savage_dickey(full, point={"tau": 0.0}, **QUIET), pm.do(full, {"tau": 0.0}), full)


def test_one_entry_of_a_positive_vector_and_a_discrete_variable():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, shape=2) * (1 + pm.Bernoulli("on", 0.3)), observed=[3, 8])
    each = stats.nbinom.pmf([[3], [8]], 2, [1 / 2, 1 / 3])
    whole = each.prod(axis=0) @ [0.7, 0.3]
    null = (each[0] * stats.poisson.pmf(8, [2.5, 5])) @ [0.7, 0.3]
    assert_close(pmr.savage_dickey(model, point={"rate[1]": 2.5}, **QUIET), np.log(null / whole))
    assert_close(pmr.savage_dickey(model, point={"on": 1}, **QUIET), np.log(each[:, 1].prod() / whole))


def test_the_usual_t_test_with_an_improper_nuisance_prior():
    def model(effect):
        with pm.Model() as built:
            sigma = pm.math.exp(pm.Flat("log_sigma"))
            pm.Normal("y", effect() * sigma, sigma, observed=SLEEP)
        return built

    full = model(lambda: pm.Cauchy("delta", 0, 0.5**0.5))
    result = pmr.savage_dickey(full, point={"delta": 0}, shared=["log_sigma"], **QUIET)
    # R's BayesFactor::ttestBF gives 17.25888 for these data.
    assert_close(result, -np.log(17.25888))
    positive = pmr.restriction_bayes_factor(full, restriction=full["delta"] > 0, shared=["log_sigma"], **QUIET)
    assert_ratio(positive, model(lambda: pm.HalfCauchy("delta", 0.5**0.5)), full, shared=["log_sigma"])
    with pytest.raises(pmr.ImproperPriorError, match="tied to the shared"):
        pmr.savage_dickey(full, point={"log_sigma": 0}, shared=["log_sigma"])


def test_a_swapped_model_draws_a_warning():
    with pm.Model() as model:
        pm.Multinomial("y", 20, pm.Dirichlet("p", np.ones(3)), observed=[4, 6, 10])
    with pytest.warns(UserWarning, match="not the smaller model's own Jeffreys prior"):
        result = pmr.savage_dickey(pmr.jeffreys(model), point={"p": [1 / 3] * 3}, **QUIET)
    third = np.ones(3) / 3
    assert_close(result, stats.dirichlet.logpdf(third, [4.5, 6.5, 10.5]) - stats.dirichlet.logpdf(third, [0.5] * 3))


@pytest.mark.parametrize("against", ["full", "complement"])
@pytest.mark.parametrize("shift, lower, upper", [(0.2, -0.1, 0.1), (2, -0.1, 0.1), (1, 0, 9), (0.2, -2, 9), (5, 4, 9)])
def test_intervals_that_are_likely_or_rare_before_and_after(shift, lower, upper, against):
    model, prior, posterior = mean_of(np.random.default_rng(0).normal(shift, 1, 30))

    def effect(law):
        inside = special.logsumexp(law.logcdf([upper, lower]), b=[1, -1])
        return inside - (against == "complement") * np.logaddexp(law.logcdf(lower), law.logsf(upper))

    result = pmr.restriction_bayes_factor(
        model, restriction=lambda m: [m["mu"] > lower, m["mu"] < upper], against=against, **QUIET
    )
    assert_close(result, effect(posterior) - effect(prior))


def test_an_order_is_the_ratio_of_two_evidences():
    ordered = groups(transform=pm.distributions.transforms.ordered, initval=[-1.0, 0.0, 1.0])
    model = groups()
    for idata in (None, pmr.evidence(model, **QUIET).idata):
        result = pmr.restriction_bayes_factor(model, idata, restriction=lambda m: m["mu"][:-1] < m["mu"][1:], **QUIET)
        assert_ratio(result, ordered, model)


def test_a_restriction_on_a_deterministic_under_jeffreys_prior():
    with pm.Model() as model:
        p = pm.Uniform("p", shape=2)
        pm.Deterministic("ratio", p[1] / p[0])
        pm.Binomial("y", 20, p, observed=[9, 13])
    u = (np.arange(10_000) + 0.5) / 10_000
    share = stats.beta(13.5, 7.5).sf(stats.beta(9.5, 11.5).ppf(u)).mean()
    result = pmr.restriction_bayes_factor(pmr.jeffreys(model), restriction=lambda m: m["ratio"] > 1, **QUIET)
    assert_close(result, np.log(2 * share))


def test_a_flagged_evidence_flags_the_ratio():
    with pytest.warns(pmr.ReliabilityWarning):
        result = pmr.savage_dickey(groups(), point={"mu[low]": 0}, budget=200, **QUIET)
    assert not result.reliable
    assert "UNRELIABLE" in str(result)


def test_a_doubt_about_the_prior_s_constant_is_reported_once(monkeypatch):
    monkeypatch.setattr(building, "_mass", lambda *_: PriorMass(0.0, 0.5))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=1.0)
    with pytest.warns(pmr.ReliabilityWarning):
        result = pmr.savage_dickey(model, point={"mu": 0}, **QUIET)
    assert [flag.name for flag in result.diagnostics] == ["normaliser"]
    assert result.error == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(
    "point, error, words",
    [
        ({}, TypeError, "must be a dict"),
        ({"mu[lo]": 0}, pmr.RazorError, r"Did you mean 'mu\[low\]'"),
        ({"mu": [0, 1]}, pmr.RazorError, "shape"),
        ({"mu": np.nan}, pmr.RazorError, "cannot take"),
        ({"s": -1}, pmr.RazorError, "inside the support"),
        ({"p[0]": 0.5}, pmr.UnsupportedModelError, "cannot be held alone"),
    ],
)
def test_bad_points(point, error, words):
    with groups() as model:
        pm.HalfNormal("s")
        pm.Dirichlet("p", np.ones(3))
    with pytest.raises(error, match=words):
        pmr.savage_dickey(model, point=point)


@pytest.mark.parametrize(
    "restriction, error, words",
    [
        ("mu > 0", TypeError, "comparisons"),
        (lambda m: m["mu"], TypeError, "comparisons"),
        (lambda m: groups()["mu"] > 0, pmr.RazorError, "own parameters"),
        (lambda m: m["mu"] ** 2 < 0, pmr.RazorError, "fails wherever"),
        (lambda m: m["mu"] ** 2 >= 0, pmr.RazorError, "holds wherever"),
    ],
)
def test_bad_restrictions(restriction, error, words):
    with pytest.raises(error, match=words):
        pmr.restriction_bayes_factor(groups(), restriction=restriction, **QUIET)


def test_an_estimate_of_half_the_prior_is_kept_whichever_way_it_errs(monkeypatch):
    """Taking the other side's in place of each that is too high would leave them low on average."""
    estimates = []

    def too_high(*arguments):
        estimates.append(PosteriorIntegral(np.log(0.51), 0.02))
        return estimates[-1]

    monkeypatch.setattr(restricting, "integrate_part", too_high)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("d"), observed=0.0)
    result = pmr.restriction_bayes_factor(model, restriction=lambda m: m["d"] > 0, **QUIET)
    assert len(estimates) == 1
    assert result.log_bf == pytest.approx(np.log(0.5 / 0.51), abs=4 * result.error)

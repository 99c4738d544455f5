import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.model.swapping.rescaling import rescale_prior
from tests.judging import QUIET

Y = np.array([0.4, 1.3, 0.7, -0.2, 1.9, 0.8])
# Each prior, with the point about which it widens.
PRIORS = {
    "Normal": ({"mu": 1, "tau": 4}, 1),
    "Cauchy": ({"alpha": 1, "beta": 2}, 1),
    "StudentT": ({"nu": 4, "mu": 1, "sigma": 2}, 1),
    "Laplace": ({"mu": 1, "b": 2}, 1),
    "Logistic": ({"mu": 1, "s": 2}, 1),
    "Gumbel": ({"mu": 1, "beta": 2}, 1),
    "Moyal": ({"mu": 1, "sigma": 2}, 1),
    "SkewNormal": ({"mu": 1, "sigma": 2, "alpha": 3}, 1),
    "TruncatedNormal": ({"mu": 1, "sigma": 2, "lower": 1}, 1),
    "Uniform": ({"lower": -1, "upper": 3}, 1),
    "HalfNormal": ({"sigma": 2}, 0),
    "HalfCauchy": ({"beta": 2}, 0),
    "HalfStudentT": ({"nu": 4, "sigma": 2}, 0),
    "Exponential": ({"lam": 2}, 0),
    "Gamma": ({"alpha": 3, "beta": 2}, 0),
    "InverseGamma": ({"alpha": 3, "beta": 2}, 0),
    "Weibull": ({"alpha": 3, "beta": 2}, 0),
    "MvNormal": ({"mu": [1, 1], "cov": np.array([[2, 1], [1, 3.0]])}, 1),
    "MvStudentT": ({"nu": 4, "mu": [1, 1], "scale": np.array([[2, 1], [1, 3.0]])}, 1),
}


def assert_rows(table, exact):
    assert not table["warning"].any()
    assert (np.abs(table["log_evidence"] - exact) <= 4 * table["error"] + 1e-4).all(), (table, exact)


def shifted(y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0.5, 2), 1, observed=y)
    return model


def log_shifted(y, width=2.0):
    return stats.multivariate_normal(np.full(len(y), 0.5), np.eye(len(y)) + width**2).logpdf(y)


@pytest.mark.parametrize("kind", PRIORS)
def test_a_factor_stretches_a_prior_about_its_location(kind):
    (parameters, centre), x = PRIORS[kind], np.array([1.3, 2.1])
    with pm.Model() as model:
        getattr(pm, kind)("x", **parameters, shape=2)
    wide = rescale_prior(model, "x", 3.0)
    before, after = (pm.logp(m["x"], centre + f * (x - centre)).sum() for m, f in ((model, 1), (wide, 3)))
    assert (after - before).eval(mode="FAST_COMPILE") == pytest.approx(-2 * np.log(3))


def test_a_truncated_prior_is_stretched_within_its_cuts():
    with pm.Model() as model:
        pm.Truncated("x", pm.Cauchy.dist(0, 0.7), lower=0, upper=5)
    found, wide = pm.logp(rescale_prior(model, "x", 3.0)["x"], 1.3).eval(mode="FAST_COMPILE"), stats.cauchy(0, 2.1)
    assert found == pytest.approx(wide.logpdf(1.3) - np.log(wide.cdf(5) - 0.5))


def test_prior_sensitivity_has_the_exact_evidences():
    with pm.Model() as null:
        pm.Normal("y", 0, 1, observed=Y)
    table = pmr.prior_sensitivity({"shifted": shifted(), "null": null}, factors=[0.1, 1, 30], **QUIET)
    assert_rows(table.query("model == 'shifted'"), [log_shifted(Y, 2 * factor) for factor in (0.1, 1, 30)])
    assert_rows(table.query("model == 'null'"), stats.norm.logpdf(Y).sum())


def test_a_prior_without_a_scale_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Triangular("mu", -1, 2, 0), observed=Y)
    with pytest.raises(pmr.UnsupportedModelError, match="'mu' have no scale"):
        pmr.prior_sensitivity({"a": model}, **QUIET)


def test_sequential_keeps_the_prior_of_the_whole_sample():
    x = np.linspace(0.5, 3, len(Y))
    with pm.Model() as sloped:
        pm.Normal("y", pm.Flat("slope") * x, 1, observed=Y)
    models = {"shifted": shifted(), "sloped": pmr.jeffreys(sloped, bounds={"slope": (-30, 30)})}
    table = pmr.sequential(models, n=[1, 3, 6], **QUIET)
    assert_rows(table.query("model == 'shifted'"), [log_shifted(Y[:n]) for n in (1, 3, 6)])
    exact = [
        stats.norm.logpdf(y - a * (a @ y) / (a @ a)).sum() + np.log(2 * np.pi / (a @ a)) / 2 - np.log(60)
        for a, y in ((x[:n], Y[:n]) for n in (1, 3, 6))
    ]
    assert_rows(table.query("model == 'sloped'"), exact)


def test_sequential_cuts_a_series():
    with pm.Model() as walk:
        pm.GaussianRandomWalk("y", pm.Normal("mu", 0.5, 2), 1, init_dist=pm.Normal.dist(), observed=Y)
    exact = [stats.norm.logpdf(Y[0]) + log_shifted(np.diff(Y[:n])) for n in (3, 6)]
    assert_rows(pmr.sequential({"walk": walk}, n=[3, 6], **QUIET), exact)


def test_sequential_refuses_other_orders_and_too_many_rows():
    with pytest.raises(pmr.DataMismatchError):
        pmr.sequential({"a": shifted(), "b": shifted(Y[::-1])}, **QUIET)
    with pytest.raises(pmr.RazorError, match="up to 6"):
        pmr.sequential({"a": shifted()}, n=[7], **QUIET)


def assert_factor(found, exact):
    assert found.reliable
    assert abs(found.log_bf - exact) <= 4 * found.error + 1e-4, (found, exact)


@pytest.mark.parametrize("sums_to_zero", [False, True])
def test_a_point_null_on_a_contrast(sums_to_zero):
    y, weights = Y[:3], np.array([2.0, -1, 0])
    with pm.Model() as model:
        means = pm.ZeroSumNormal("means", shape=3) if sums_to_zero else pm.Normal("means", shape=3)
        pm.Deterministic("contrast", means @ weights + 1)
        pm.Normal("y", means, 0.5, observed=y)
    prior = np.eye(3) - sums_to_zero / 3
    gain = prior @ np.linalg.inv(prior + np.eye(3) / 4)
    after = stats.norm(weights @ gain @ y, np.sqrt(weights @ (prior - gain @ prior) @ weights))
    exact = after.logpdf(-0.5) - stats.norm(0, np.sqrt(weights @ prior @ weights)).logpdf(-0.5)
    assert_factor(pmr.savage_dickey(model, point={"contrast": 0.5}, **QUIET), exact)


def test_a_point_null_on_a_difference_of_proportions():
    with pm.Model() as model:
        p = pm.Beta("p", 2, 2, shape=2)
        pm.Deterministic("gap", p[0] - p[1])
        pm.Deterministic("ratio", p[0] / p[1])
        pm.Binomial("y", 20, p, observed=[14, 7])
    after = special.betaln(24, 22) - special.betaln(16, 8) - special.betaln(9, 15)
    exact = after - special.betaln(3, 3) + 2 * special.betaln(2, 2)
    assert_factor(pmr.savage_dickey(model, point={"gap": 0}, **QUIET), exact)
    with pytest.raises(pmr.UnsupportedModelError, match="not linear"):
        pmr.savage_dickey(model, point={"ratio": 1}, **QUIET)

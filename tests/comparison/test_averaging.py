"""Averages and inclusion Bayes factors over the subsets of a regression, where all is in closed form."""

import dataclasses
import itertools

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.compat import arviz_data, arviz_groups
from tests.judging import QUIET

pytestmark = pytest.mark.slow

X = np.random.default_rng(0).normal(size=(15, 2))
Y = X @ [0.6, 0.3] + np.random.default_rng(1).normal(size=15)
SUBSETS = {"+".join(s) or "none": list(s) for n in range(3) for s in itertools.combinations("ab", n)}
PRIOR = {"none": 4, "a": 1, "b": 2, "a+b": 3}


def design(terms):
    return X * [term in terms for term in "ab"]


def regression(terms):
    with pm.Model(coords={"term": terms} if terms else {}) as model:
        mean = X[:, ["ab".index(term) for term in terms]] @ pm.Normal("beta", dims="term") if terms else 0
        pm.Normal("y", mean, 1, observed=Y)
    return model


def log_evidence(terms):
    return stats.multivariate_normal(cov=np.eye(15) + design(terms) @ design(terms).T).logpdf(Y)


WEIGHTS = special.softmax([log_evidence(terms) + np.log(PRIOR[name]) for name, terms in SUBSETS.items()])
MEAN = WEIGHTS @ [np.linalg.solve(np.eye(2) + x.T @ x, x.T @ Y) for x in map(design, SUBSETS.values())]


@pytest.fixture(scope="module")
def models():
    return {name: regression(terms) for name, terms in SUBSETS.items()}


def test_the_averaged_posterior(models):
    result = pmr.average(models, fill=0, prior_probs=PRIOR, **QUIET)
    assert result.reliable
    assert np.all(abs(result.mean["beta"].values - MEAN) < 4 * result.error["beta"].values)
    assert np.all(result.error["beta"] < 0.01)
    beta, source = result.idata["posterior"]["beta"], result.idata["sample_stats"]["model"]
    assert [float((source == name).mean()) for name in SUBSETS] == pytest.approx(WEIGHTS, abs=0.003)
    assert ((beta.sel(term="a") != 0) == source.isin(["a", "a+b"])).all()
    assert az.summary(result.idata)["mean"].astype(float).tolist() == pytest.approx(MEAN, abs=0.03)


def test_the_averaged_predictions(models):
    result = pmr.average(models, group="posterior_predictive", prior_probs=PRIOR, draws=50, **QUIET)
    assert np.all(abs(result.mean["y"].values - X @ MEAN) < 4 * result.error["y"].values)
    assert result.idata["posterior_predictive"]["y"].shape == (4, 50, 15)


def stored(log_evidence, error, mean, rng, name="x", group="predictions"):
    draws = xr.Dataset({name: (("chain", "draw"), rng.normal(mean, 1, (2, 200)))})
    return pmr.Evidence(log_evidence, error, "smc", True, (), {}, "", arviz_data({group: draws}))


@pytest.mark.parametrize("error", [0.001, 0.1])
def test_the_errors_are_calibrated_whether_draws_or_weights_dominate(error):
    rng, means, odds = np.random.default_rng(0), [], []
    for _ in range(60):
        results = {
            name: stored(rng.normal(0, error), error, mean, rng) for name, mean in zip("abc", (0, 3, 9), strict=True)
        }
        found = pmr.average(results, group="predictions", draws=1)
        means.append(float((found.mean["x"] - 4) / found.error["x"]))
        row = pmr.inclusion_bayes_factors(found.table, {"a": ["t"], "b": ["t"], "c": []}).loc["t"]
        odds.append([row["log_bf"] / row["log_bf_error"], (row["posterior"] - 2 / 3) / row["posterior_error"]])
    np.testing.assert_allclose(np.sqrt(np.mean(np.square(np.c_[means, odds]), axis=0)), 1, atol=0.3)


def test_inclusion_is_the_ratio_of_the_evidences_of_two_mixtures(models):
    table = pmr.compare(models, prior_probs=PRIOR, **QUIET)
    found = pmr.inclusion_bayes_factors(table, SUBSETS, prior_probs=PRIOR)

    def mixture(*names):
        shares = np.array([PRIOR[name] for name in names])
        return special.logsumexp([log_evidence(SUBSETS[name]) for name in names], b=shares / shares.sum())

    exact = {"a": mixture("a", "a+b") - mixture("none", "b"), "b": mixture("b", "a+b") - mixture("none", "a")}
    assert all(abs(found.loc[t, "log_bf"] - exact[t]) < 4 * found.loc[t, "log_bf_error"] for t in "ab")
    assert found["prior"].to_dict() == pytest.approx({"a": 0.4, "b": 0.5})
    with pytest.raises(pmr.RazorError, match="prior_probs"):
        pmr.inclusion_bayes_factors(table, SUBSETS)
    with pytest.raises(pmr.RazorError, match="disagree on 'none'"):
        pmr.inclusion_bayes_factors(table, {"a": [], "b": [], "a+b": []})
    with pytest.raises(TypeError, match="list of the terms"):
        pmr.inclusion_bayes_factors(table, dict.fromkeys(SUBSETS, "a"))


def test_huge_odds_stay_in_logs_and_flags_are_passed_on():
    rng = np.random.default_rng(0)
    results = {
        "with": stored(0, 0.1, 0, rng),
        "<without>": dataclasses.replace(stored(-3000, np.inf, 5, rng), reliable=False),
    }
    with pytest.warns(pmr.ReliabilityWarning):
        found = pmr.average(results, group="predictions")
    assert not found.reliable
    assert 'UNRELIABLE</th><td style="text-align: left">the evidence of &lt;without&gt;' in found._repr_html_()
    row = pmr.inclusion_bayes_factors(found.table, {"with": ["t"], "<without>": []}).loc["t"]
    assert (row["log_bf"], row["warning"]) == (3000, True)


def test_what_cannot_be_averaged(models):
    results = {name: pmr.evidence(model, **QUIET) for name, model in models.items() if name != "none"}
    with pytest.raises(pmr.DataMismatchError, match="lacks some entries of 'beta'"):
        pmr.average(results)
    with pytest.raises(pmr.RazorError, match=r"Not every model has 'beta'.*`fill`"):
        pmr.average({"none": models["none"], "a": results["a"]})
    with pytest.raises(pmr.RazorError, match="no 'predictions' draws"):
        pmr.average(results, group="predictions")
    with pytest.raises(pmr.RazorError, match="limit"):
        pmr.average(results, fill=0, draws=10**8)


def test_unlabelled_vectors_of_different_lengths_are_not_matched_by_position(models):
    def unlabelled(name):
        result = pmr.evidence(models[name], **QUIET)
        posterior = arviz_groups(result.idata)["posterior"].rename(term="beta_dim_0")
        posterior["beta_dim_0"] = np.arange(posterior.sizes["beta_dim_0"])
        return dataclasses.replace(result, idata=arviz_data({"posterior": posterior}))

    with pytest.raises(pmr.DataMismatchError, match="`dims` with labels"):
        pmr.average({name: unlabelled(name) for name in ("b", "a+b")}, fill=0)

import dataclasses
import warnings

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.model.posterior import building
from pymc_razor.model.posterior.posterior import PriorMass
from tests import cases
from tests.judging import QUIET, log_integral

# The extra hours of sleep under one drug over another, from Student (1908), Biometrika 6, 1-25.
SLEEP = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])


def test_the_table():
    pairs = {f"sd {sd}": cases.normal_mean(prior_sd=sd) for sd in (100.0, 1.0, 10.0)}
    table = pmr.compare({name: model for name, (model, _) in pairs.items()}, **QUIET)
    assert list(table.columns) == [
        "rank",
        "log_evidence",
        "error",
        "log_bf",
        "log_bf_error",
        "weight",
        "method",
        "warning",
    ]
    assert table["rank"].to_dict() == {"sd 1.0": 0, "sd 10.0": 1, "sd 100.0": 2}
    exact = np.array([pairs[name][1] for name in table.index])
    assert np.all(np.abs(table["log_bf"] - (exact - exact[0])) <= 4 * table["log_bf_error"])
    np.testing.assert_allclose(table["weight"], special.softmax(exact), atol=0.002)
    alone = pmr.compare({"sd 10.0": pairs["sd 10.0"][0]}, **QUIET)
    assert alone.loc["sd 10.0", "log_evidence"] == table.loc["sd 10.0", "log_evidence"]


def test_every_kind_of_entry_and_prior_probabilities():
    model, _ = cases.normal_mean()
    result = pmr.evidence(model, method="series", **QUIET)
    hopeless = dataclasses.replace(result, log_evidence=result.log_evidence - 2000)
    entries = {"hopeless": hopeless, "result": result, "stored": result.idata, "pair": (model, result.idata)}
    table = pmr.compare(entries, prior_probs={"hopeless": 9, "result": 1, "stored": 2, "pair": 5}, **QUIET)
    assert table["weight"].to_dict() == pytest.approx(
        {"pair": 5 / 8, "stored": 2 / 8, "result": 1 / 8, "hopeless": 0}, abs=1e-3
    )
    assert table["fit"].isna().tolist() == [True, False, False, False]
    assert pmr.bayes_factor(result, hopeless).log_bf == pytest.approx(2000)


def test_a_flagged_result_is_marked_and_named():
    with pytest.warns(pmr.ReliabilityWarning, match="'short'.*budget"):
        table = pmr.compare({"short": cases.normal_mean()[0]}, budget=100, **QUIET)
    assert table.loc["short", "warning"]


def test_different_data_are_refused_and_regrouped_data_are_not():
    def model(*groups):
        with pm.Model() as model:
            mu = pm.Normal("mu")
            for i, y in enumerate(groups):
                pm.Normal(f"y{i}", mu, observed=y)
        return model

    with pytest.raises(pmr.DataMismatchError, match=r"'all'.*10 values.*'logged'"):
        pmr.compare({"all": model(SLEEP), "logged": model(np.log1p(SLEEP))})
    assert len(pmr.compare({"all": model(SLEEP), "fewer": model(SLEEP[:4])}, check_data=False, **QUIET)) == 2
    split = pmr.bayes_factor(model(SLEEP), model(SLEEP[4:].astype("float32"), SLEEP[:4]), **QUIET)
    assert abs(split.log_bf) <= 4 * split.error


@pytest.mark.parametrize(
    "models, options, error, message",
    [
        (lambda m: {}, {}, pmr.RazorError, "empty"),
        (lambda m: [m], {}, TypeError, "dict"),
        (lambda m: {"a": 3.0}, {}, TypeError, "'a' must be a model"),
        (lambda m: {"a": m}, {"metod": "smc"}, TypeError, "'metod'"),
        (lambda m: {"a": m}, {"method": "loo"}, pmr.RazorError, "Model 'a'"),
        (lambda m: {"a": m}, {"prior_probs": {"b": 1}}, pmr.RazorError, "'a', 'b'"),
        (lambda m: {"a": m}, {"prior_probs": {"a": -1}}, pmr.RazorError, "negative"),
        (lambda m: {"a": m}, {"shared": ["sigma"]}, pmr.RazorError, "Model 'a'.*'sigma'"),
    ],
)
def test_bad_input(models, options, error, message):
    with pytest.raises(error, match=message):
        pmr.compare(models(cases.normal_mean()[0]), **options)


@pytest.mark.slow
def test_model_probabilities_average_to_the_prior_ones():
    """With data drawn from either model, a right posterior probability has the prior one as its mean."""
    rng, weights = np.random.default_rng(0), []
    models = {}
    for name, (a, b) in {"narrow": (8.0, 8.0), "skewed": (1.0, 3.0)}.items():
        with pm.Model() as models[name]:
            pm.Binomial("y", 6, pm.Beta("p", a, b), observed=pm.Data("heads", 0))
    for heads in range(7):
        for model in models.values():
            model.set_data("heads", np.array(heads))
        table = pmr.compare(models, prior_probs={"narrow": 0.3, "skewed": 0.7}, method="smc", **QUIET)
        weights.append(table.loc["narrow", "weight"])
    size = 10**6
    heads = rng.binomial(6, np.where(rng.random(size) < 0.3, rng.beta(8, 8, size), rng.beta(1, 3, size)))
    assert np.array(weights)[heads].mean() == pytest.approx(0.3, abs=0.002)


def sleep(effect, lower=0.001, upper=100.0, half_width=10.0, **options):
    with pm.Model() as model:
        mu = pm.Flat("mu") if effect else 0
        pm.Normal("y", mu, pm.HalfFlat("sigma"), observed=SLEEP)
    bounds = {"sigma": (lower, upper)} | ({"mu": (-10, half_width)} if effect else {})
    return pmr.jeffreys(model, bounds=bounds, **options)


def sleep_evidence(effect, power, lower=0.001, upper=100.0, mu=(-10.0, 10.0)):
    """Under a prior that is flat in mu and proportional to sigma^-power."""

    def log_joint(log_sigma, mean=0.0):
        fit = -(((SLEEP**2).sum() - 2 * mean * SLEEP.sum() + 10 * mean**2) / (2 * np.exp(2 * log_sigma)))
        return fit - (9 + power) * log_sigma - 5 * np.log(2 * np.pi)

    mass = np.log(upper / lower) if power == 1 else 1 / lower - 1 / upper
    ranges = [(np.log(max(lower, 0.2)), np.log(upper)), *[mu] * effect]
    return log_integral(log_joint, *ranges, nodes=400) - np.log(mass) - effect * np.log(mu[1] - mu[0])


BLOCKS = {"blocks": [["mu"], ["sigma"]]}


def assert_bayes_factor(result, exact):
    assert result.reliable
    assert abs(result.log_bf - exact) <= 4 * result.error + 1e-4


@pytest.mark.slow
def test_a_common_bound_that_decides_the_outcome():
    with pytest.warns(pmr.BoundsWarning, match="lower bound of 'sigma'.*by 2.1.*blocks"):
        result = pmr.bayes_factor(sleep(True), sleep(False), **QUIET)
    assert_bayes_factor(result, sleep_evidence(True, 2) - sleep_evidence(False, 1))
    assert result.reading == "positive evidence for the second model"


@pytest.mark.slow
def test_blocks_and_shared_remove_that_dependence():
    exact = sleep_evidence(True, 1) - sleep_evidence(False, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", pmr.BoundsWarning)
        assert_bayes_factor(pmr.bayes_factor(sleep(True, **BLOCKS), sleep(False), **QUIET), exact)
        models = {"effect": sleep(True, 0, np.inf, **BLOCKS), "none": sleep(False, 0, np.inf)}
        table = pmr.compare(models, shared=["sigma"], **QUIET)
    assert table["log_evidence"].isna().all()
    assert table.loc["none", "log_bf"] == pytest.approx(-exact, abs=4 * table.loc["none", "log_bf_error"])


@pytest.mark.slow
def test_the_paired_t_test():
    """Rouder et al. (2009). R's BayesFactor gives 17.25888 for these data."""

    def model(effect):
        with pm.Model() as model:
            sigma = pm.HalfFlat("sigma")
            pm.Normal("y", (pm.Cauchy("delta", 0, np.sqrt(0.5)) if effect else 0) * sigma, sigma, observed=SLEEP)
        return pmr.jeffreys(model)

    result = pmr.bayes_factor(model(True), model(False), shared=["sigma"], precision=0.001, **QUIET)
    assert_bayes_factor(result, np.log(17.25888))


def test_a_flat_prior_can_be_shared():
    def model(sigma, y=SLEEP):
        with pm.Model() as model:
            pm.Normal("y", pm.Flat("mu"), sigma, observed=y + 1e5)
        return model

    exact = [stats.norm.logpdf(SLEEP, SLEEP.mean(), s).sum() + np.log(s) for s in (1, 2)]
    assert_bayes_factor(pmr.bayes_factor(model(1), model(2), shared=["mu"], **QUIET), exact[0] - exact[1])


@pytest.mark.slow
def test_priors_that_differ_cannot_be_shared():
    with pytest.raises(pmr.ImproperPriorError, match="'sigma' differs between 'a' and 'b'"):
        pmr.bayes_factor(sleep(True, 0, np.inf), sleep(False, 0, np.inf), shared=["sigma"])
    with pytest.raises(pmr.ImproperPriorError, match="differs"):
        pmr.bayes_factor(sleep(False, 0.1, np.inf), sleep(False, 0.01, np.inf), shared=["sigma"])


def test_a_posterior_that_presses_on_a_bound():
    with pytest.warns(pmr.BoundsWarning, match="presses on the upper bound of 'mu'"):
        result = pmr.evidence(sleep(True, half_width=1.5), **QUIET)
    assert result.log_evidence == pytest.approx(sleep_evidence(True, 2, mu=(-10, 1.5)), abs=4 * result.error)


def test_wider_bounds_do_not_depend_on_the_constant_of_the_narrower_ones(monkeypatch):
    """Here that constant is roughly known, and measuring it again moves it by far more than the precision."""
    rough = PriorMass(0.0, 0.004, lambda precision, names: PriorMass(0.1, precision))
    monkeypatch.setattr(building, "_mass", lambda *_: rough)
    with pytest.warns(pmr.BoundsWarning, match="presses"):
        table = pmr.bounds_sensitivity({"a": sleep(False, upper=2.0)}, factors=[10], precision=0.006, **QUIET)
    (row,) = table[table["side"] == "upper"].itertuples()
    assert row.log_evidence == pytest.approx(sleep_evidence(False, 1, upper=20.0), abs=4 * row.error)
    assert row.error < 0.01


@pytest.mark.slow
def test_bounds_sensitivity():
    with pytest.warns(pmr.BoundsWarning, match="presses"):
        table = pmr.bounds_sensitivity(
            {"effect": sleep(True, half_width=2.0), "none": sleep(False)}, factors=[0.1, 10], **QUIET
        )
    assert len(table) == 16
    for row in table.itertuples():
        options = {"lower": 0.001, "upper": 100.0, "mu": (-10.0, 2.0)}
        if row.variable == "sigma":
            options[row.side] *= row.factor if row.side == "upper" else 1 / row.factor
        else:
            options["mu"] = (2 - 12 * row.factor, 2) if row.side == "lower" else (-10, -10 + 12 * row.factor)
        effect = row.model == "effect"
        assert not row.warning
        assert row.log_evidence == pytest.approx(
            sleep_evidence(effect, 1 + effect, **options), abs=4 * row.error + 1e-4
        ), row

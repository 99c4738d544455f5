"""Each diagnostic fires on its planted fault, and other people's draws are checked."""

import warnings
from unittest import mock

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.compat import arviz_data
from pymc_razor.model.posterior import building
from pymc_razor.model.posterior.posterior import PriorMass
from pymc_razor.numerics.core.target import Integral
from pymc_razor.numerics.integration import sampled
from pymc_razor.numerics.integration.weighting import OneStep
from tests import cases
from tests.judging import METHODS, QUIET, assert_right, flags

Y = np.array([0.5, 1.5, 2.0])
MEAN, SD = Y / 2, np.sqrt(0.5)
EXACT = stats.norm.logpdf(Y, 0, np.sqrt(2)).sum()


@pytest.fixture
def model():
    with pm.Model(coords={"site": ["a", "b", "c"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="site"), 1, observed=pm.Data("data", Y))
    return model


def noise(chains=4, draws=500, size=(3,)):
    return np.random.default_rng(0).normal(size=(chains, draws, *size))


def idata(values, name="mu", **statistics):
    dims = ("chain", "draw", "site")[: values.ndim]
    groups = {"posterior": xr.Dataset({name: (dims, values)})}
    if statistics:
        groups["sample_stats"] = xr.Dataset({key: (dims[:2], value) for key, value in statistics.items()})
    return arviz_data(groups)


def log_density(mu, y=Y):
    return (stats.norm.logpdf(mu) + stats.norm.logpdf(y, mu)).sum(axis=-1)


def flagged(*arguments, **options):
    with pytest.warns(pmr.ReliabilityWarning):
        result = pmr.evidence(*arguments, **QUIET | options)
    assert not result.reliable
    return result


@pytest.mark.parametrize("sign", [1, -1], ids=["log density", "potential energy"])
@pytest.mark.parametrize("chains", [1, 4])
def test_exact_draws(model, sign, chains):
    mu = MEAN + SD * noise(chains)
    result = pmr.evidence(model, idata(mu, lp=sign * log_density(mu)), **QUIET)
    assert result.method == "bridge"
    assert_right(result, EXACT)
    np.testing.assert_array_equal(result.idata["posterior"]["mu"], mu)


def test_draws_are_matched_by_dim_and_label(model):
    draws = xr.DataArray(MEAN + SD * noise(), dims=("chain", "draw", "site"), coords={"site": ["a", "b", "c"]})
    shuffled = draws.sel(site=["c", "a", "b"]).transpose("site", "draw", "chain")
    assert_right(pmr.evidence(model, arviz_data({"posterior": shuffled.to_dataset(name="mu")}), **QUIET), EXACT)


def test_draws_that_are_too_few_for_the_precision_are_continued(model):
    result = pmr.evidence(model, idata(MEAN + SD * noise(2, 150)), precision=3e-4, **QUIET)
    assert result.error <= 3e-4
    assert_right(result, EXACT)


@pytest.mark.slow
def test_draws_from_pymcs_own_smc(model):
    draws = pm.sample_smc(500, model=model, chains=2, cores=1, compile_kwargs={"mode": "FAST_COMPILE"}, **QUIET)
    assert_right(pmr.evidence(model, draws, **QUIET), EXACT)
    model.set_data("data", Y + 0.1)
    with pytest.raises(pmr.DataMismatchError, match=r"other values of '(y|data)'"):
        pmr.evidence(model, draws, **QUIET)


def test_draws_of_another_model_are_refused(model):
    mu = MEAN + 0.1 + SD * noise()
    with pytest.raises(pmr.DataMismatchError, match="another model"):
        pmr.evidence(model, idata(mu, lp=log_density(mu, Y + 0.2)), **QUIET)
    with pytest.raises(pmr.DataMismatchError, match="lack the free variable 'mu'"):
        pmr.evidence(model, idata(mu, name="nu"), **QUIET)
    with pytest.raises(pmr.DataMismatchError, match="'mu' have shape"):
        pmr.evidence(model, idata(mu[..., :2]), **QUIET)


@pytest.mark.parametrize("wrong", [lambda z: MEAN + 0.3 + SD * z, lambda z: MEAN + 0.7 * SD * z])
def test_draws_of_another_density_with_no_record_of_it(model, wrong):
    assert "stationarity" in flags(flagged(model, idata(wrong(noise()))))


@pytest.mark.parametrize("spread", [0.9, 0.93, 1.08, 1.1])
def test_draws_that_are_slightly_too_wide_or_narrow_leave_no_unflagged_bias(spread):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("mu", 2, 1), observed=[2] * 5)
    exact = special.gammaln(12) - 12 * np.log(6) - 5 * np.log(2)
    for seed in range(4):
        logs = np.log(np.random.default_rng(seed).gamma(12, 1 / 6, (4, 1000)))
        draws = arviz_data(
            {"posterior": xr.Dataset({"mu": (("chain", "draw"), np.exp(logs.mean() + spread * (logs - logs.mean())))})}
        )
        with warnings.catch_warnings(action="ignore", category=pmr.ReliabilityWarning):
            result = pmr.evidence(model, draws, **QUIET)
        assert not result.reliable or abs(result.log_evidence - exact) < 4 * result.error


def test_r_hat(model):
    assert "r_hat" in flags(flagged(model, idata(MEAN + SD * noise() + np.array([0, 0, 0, 1])[:, None, None])))


def test_effective_draws(model):
    assert "effective_draws" in flags(flagged(model, idata(MEAN + SD * noise(2, 25))))


def test_divergences(model):
    assert flags(flagged(model, idata(MEAN + SD * noise(), diverging=noise(size=()) > 1))) == {"divergences"}


def test_a_few_divergences_are_forgiven_only_if_our_own_chains_confirm_the_estimate(model):
    draws = idata(MEAN + SD * noise(), diverging=noise(size=()) > 2)
    assert pmr.evidence(model, draws, **QUIET).reliable
    wrong = Integral(0.0, 0.01, "bridge", draws=MEAN + SD * noise())
    with mock.patch.object(sampled, "step_bridge", return_value=(OneStep(is_finished=True), wrong)):
        assert flags(flagged(model, draws)) == {"divergences"}


@pytest.mark.slow
def test_overlap(all_sampled):
    with pm.Model() as model:
        pm.Gamma("mu", 0.5, 1, shape=100)
    result = flagged(model, idata(np.random.default_rng(0).gamma(0.5, size=(2, 300, 100))))
    assert "overlap" in flags(result)
    assert result.error == np.inf


@pytest.mark.parametrize("share", [0.0, 0.8], ids=["a mode is missing", "the modes have the wrong weights"])
def test_missed_mass(share):
    with pm.Model() as model:
        pm.NormalMixture("mu", [0.9, 0.1], [3, -3], 0.2)
    centres = np.where(np.random.default_rng(1).random((4, 500)) < share, -3, 3)
    assert "missed_mass" in flags(flagged(model, idata(centres + 0.2 * noise(size=()))))


@pytest.mark.parametrize("method", [*METHODS, "auto"])
@pytest.mark.parametrize("budget", [1, 500, 20_000])
def test_budget(method, budget):
    model, exact = cases.regression()
    result = flagged(model, method=method, budget=budget, precision=1e-4)
    (diagnostic,) = [d for d in result.diagnostics if d.name == "budget"]
    assert diagnostic.value <= diagnostic.threshold == budget
    assert np.isfinite(result.log_evidence)
    if budget < 20_000 or method == "series":
        # Nothing has been sampled, or the series has not been checked, so the error must be withheld.
        assert result.error == np.inf
    else:
        assert abs(result.log_evidence - exact) <= 4 * result.error <= 0.2


@pytest.mark.parametrize("function", [pt.sqrt, pt.log])
def test_nan_density(function):
    with pm.Model() as model:
        pm.Normal("y", function(pm.Normal("x")), 0.3, observed=np.ones(20))
    (diagnostic,) = flagged(model).diagnostics
    assert diagnostic.name == "nan_density"
    assert "x = -" in diagnostic.remedy


def test_an_overflow_far_from_the_posterior_is_no_fault():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1000)
        pm.Potential("likelihood", 5 * pt.log(pt.exp(x) + 0 * x) - pt.exp(x))
    assert_right(pmr.evidence(model, **QUIET), np.log(24) + stats.norm.logpdf(0, 0, 1000))


def test_float_range():
    """Half of this posterior lies below 1e-308."""
    with pm.Model() as model:
        rate = pm.Gamma("rate", 0.001, 0.001)
        pm.Poisson("y", rate, observed=[0, 0])
        pm.Potential("underflows", 1e-6 * pt.log(rate + rate**2))
    assert "float_range" in flags(flagged(model))


def test_normaliser(monkeypatch):
    model, _ = cases.jeffreys_normal()
    monkeypatch.setattr(building, "_mass", lambda *_: PriorMass(0.0, np.inf))
    assert flags(flagged(model)) == {"normaliser"}

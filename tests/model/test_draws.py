"""The draws that a result holds, and those that a user gives."""

import datetime

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.step_methods.arraystep import BlockedStep
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.comparison import averaging
from pymc_razor.compat import arviz_data, arviz_groups
from pymc_razor.model.data import draws
from tests.judging import QUIET, assert_right

pytestmark = pytest.mark.slow

Y = np.array([1.1, 0.2, 1.9])
SAMPLE = {"tune": 300, "chains": 2, "cores": 1, "compute_convergence_checks": False, **QUIET}


def exact(mean=0.0, variance=1.0):
    return stats.multivariate_normal(np.full(3, mean), variance + np.eye(3)).logpdf(Y)


def posterior(result):
    return arviz_groups(result.idata)["posterior"]


def test_what_cannot_be_stored_is_left_out_with_a_message(caplog):
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(3)}) as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=Y)
        pm.Deterministic("noisy", mu + pm.Laplace.dist(0, 1))
        pm.Deterministic("ragged", pt.nonzero(mu < Y)[0])
        pm.Deterministic("huge", pt.full((10**6, 10**6), mu))
        pm.Deterministic("failing", pt.as_tensor(Y).reshape((pt.cast(mu > 9, "int64") + 2,)))
        pmd.Deterministic("labelled", pmd.as_xtensor(mu * Y, dims=("row",)))
        pm.Deterministic("draw", 2 * mu)
        pm.Deterministic("square", mu * np.eye(3), dims=("row", "row"))
    result = pmr.evidence(model, **QUIET)
    assert_right(result, exact())
    assert list(posterior(result)) == ["mu", "draw_", "square"]
    for name in ("noisy", "ragged", "huge", "failing", "labelled"):
        assert f"{name!r} is left out" in caplog.text


def curves(shift, gaps=0):
    with pm.Model() as model:
        mu = pm.Normal("mu", shift)
        pm.Normal("y", mu, observed=np.r_[Y, np.full(gaps, np.nan)])
        for size in (30, 20, 10):
            pm.Deterministic(f"curve_{size}", mu * np.ones(size))
    return model


@pytest.mark.parametrize("gaps, kept", [(2, {"y_unobserved", "y", "curve_10"}), (50, {"curve_10", "curve_20"})])
def test_the_limit_is_on_all_the_numbers(gaps, kept, monkeypatch):
    size = posterior(pmr.evidence(curves(0, gaps), **QUIET))["mu"].size
    monkeypatch.setattr(draws, "MOST_NUMBERS", 35 * size)
    assert set(posterior(pmr.evidence(curves(0, gaps), **QUIET))) == {"mu", *kept}


def test_fill_never_stands_in_for_what_is_left_out(monkeypatch):
    whole = pmr.evidence(curves(0), **QUIET)
    monkeypatch.setattr(draws, "MOST_NUMBERS", 20 * posterior(whole)["mu"].size)
    results = {"whole": whole, "cut": pmr.evidence(curves(1), **QUIET)}
    assert "curve_30" not in pmr.average(results, fill=0, **QUIET).mean
    with pytest.raises(pmr.RazorError, match="'cut' has 'curve_30', but its draws do not"):
        pmr.average(results, fill=0, var_names=["curve_30"], **QUIET)


class Conjugate(BlockedStep):
    """A user's own Gibbs step for `b`."""

    def __init__(self, var, model):
        self.vars, self.rng = [model.rvs_to_values[var]], np.random.default_rng(0)

    def step(self, point):
        return point | {"b": np.array(self.rng.normal((Y - point["a"]).sum() / 4, 0.5))}, []


@pytest.mark.parametrize("step", [pm.Slice, pm.Metropolis, Conjugate])
def test_draws_from_two_step_methods_are_accepted(step):
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 0.5), pm.Normal("b")
        pm.Normal("y", a + b, observed=Y)
        idata = pm.sample(1500, step=[pm.NUTS([a]), step(b, model=model)], **SAMPLE)
    assert_right(pmr.evidence(model, idata, **QUIET), exact(variance=1.25))


def test_draws_with_a_discrete_step_are_accepted_and_still_checked():
    def model(scale):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 0, scale) + pm.Categorical("k", [1 / 3] * 3), observed=Y)
        return model

    idata = pm.sample(1500, model=model(1), **SAMPLE)
    assert_right(pmr.evidence(model(1), idata, **QUIET), special.logsumexp([exact(k) for k in range(3)], b=1 / 3))
    # Without a record of the log density, the bridge's own check must see it.
    with pytest.raises((pmr.DataMismatchError, pmr.ReliabilityWarning), match=r"another model|stationarity"):
        pmr.evidence(model(0.4), idata, **QUIET)


def test_days_are_matched_in_any_form_and_order():
    days = [datetime.date(2021, 3, day) for day in (1, 2, 3)]

    def model(labels):
        with pm.Model(coords={"sample": labels}) as model:
            pm.Normal("y", pm.Normal("mu", dims="sample"), observed=4 * Y)
        return model

    own = pmr.evidence(model(days), **QUIET)
    given = arviz_data({"posterior": posterior(own).assign_coords(sample=days).isel(sample=[2, 0, 1])})
    stamps = model([datetime.datetime(2021, 3, day) for day in (1, 2, 3)])
    mean = pmr.average({"own": own, "given": (model(days), given), "stamps": stamps}, fill=0, **QUIET).mean
    np.testing.assert_allclose(mean["mu"].sel(sample=list(map(str, days))), 2 * Y, atol=0.06)


def test_results_are_averaged_with_a_null_that_has_no_parameters():
    with pm.Model() as null:
        pm.Normal("y", pm.Deterministic("level", pt.as_tensor(0.5)), observed=Y)
    with pm.Model() as bare:
        pm.Normal("y", 0.5, observed=Y)
    with pm.Model() as effect:
        pm.Normal("y", pm.Deterministic("level", 0.5 + pm.Normal("gain")), observed=Y)
    null, bare, effect = (pmr.evidence(model, **QUIET) for model in (null, bare, effect))
    gain = special.expit(exact(0.5) - exact(0.5, 0)) * (Y - 0.5).sum() / 4
    assert pmr.average({"null": null, "effect": effect}, **QUIET).mean["level"] == pytest.approx(0.5 + gain, abs=0.02)
    mean = pmr.average({"null": bare, "effect": effect}, fill=0, **QUIET).mean
    assert mean["gain"] == pytest.approx(gain, abs=0.02)


def test_predictions_are_refused_or_thinned_before_they_are_drawn(monkeypatch):
    sizes, predict = [], pm.sample_posterior_predictive

    def counted(posterior, **options):
        sizes.append(posterior["mu"].size)
        return predict(posterior, **options)

    monkeypatch.setattr(pm, "sample_posterior_predictive", counted)
    monkeypatch.setattr(averaging, "LARGEST_MIXTURE", 3000)
    with pytest.raises(pmr.RazorError, match="12,000 numbers"):
        pmr.average({"only": curves(0)}, group="posterior_predictive", **QUIET)
    assert not sizes
    result = pmr.average({"only": curves(0)}, group="posterior_predictive", draws=100, **QUIET)
    assert 3 * sizes[0] < 3300
    assert np.all(np.abs(result.mean["y"] - Y.sum() / 4) < 4 * result.error["y"])

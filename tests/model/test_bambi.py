import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pymc_razor as pmr
from pymc_razor.compat import arviz_groups
from pymc_razor.model.data.bambi import unwrap_model
from tests.judging import QUIET, assert_right, log_integral

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(10, 1, 48), "kind": list("abc") * 16, "g": np.repeat(list("stuvwxyz"), 6)})
DATA["y"] = 0.5 * DATA["x"] + np.repeat(RNG.normal(size=8), 6) + RNG.normal(size=48)
COLUMNS = np.c_[DATA["x"], DATA["kind"] == "b", DATA["kind"] == "c"]
DESIGN = np.c_[np.ones(48), COLUMNS - COLUMNS.mean(axis=0)]
GROUPS = np.kron(np.eye(8), np.ones((6, 6)))
WIDE = bmb.Prior("Normal", mu=0, sigma=5)


def grouped(**options):
    effect = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("HalfNormal", sigma=1))
    priors = {"Intercept": WIDE, "x": WIDE, "kind": WIDE, "sigma": 1, "1|g": effect}
    return bmb.Model("y ~ x + kind + (1|g)", DATA, priors=priors, **options)


@np.vectorize
def log_joint(spread):
    covariance = 25 * DESIGN @ DESIGN.T + spread**2 * GROUPS + np.eye(48)
    return stats.multivariate_normal(cov=covariance).logpdf(DATA["y"]) + stats.halfnorm.logpdf(spread)


EXACT = log_integral(log_joint, (0, 6), nodes=60)


def test_a_fit_with_group_effects_and_aliases():
    model = grouped()
    model.set_alias({"Intercept": "base", "kind": "sort", "1|g": "site"})
    idata = model.fit(chains=2, cores=1, target_accept=0.95, **QUIET)
    before = arviz_groups(idata)["posterior"].copy(deep=True)
    result = pmr.evidence(model, idata, **QUIET)
    assert_right(result, EXACT)
    assert arviz_groups(result.idata)["posterior"].equals(before)
    assert arviz_groups(idata)["posterior"].equals(before)
    assert pmr.compare({"fit": (model, idata), "alone": model}, **QUIET)["weight"].tolist() == pytest.approx(
        [0.5] * 2, abs=0.03
    )


@pytest.mark.parametrize("noncentered", [True, False])
def test_without_a_fit_the_draws_are_ones_that_bambi_can_predict_from(noncentered, tmp_path):
    model = grouped(noncentered=noncentered)
    result = pmr.evidence(model, **QUIET)
    assert_right(result, EXACT)
    assert not model.built
    result.save(tmp_path / "fit.nc")
    model.build()
    predicted = model.predict(result.idata, data=DATA, inplace=False)
    assert np.abs(predicted["posterior"]["mu"].mean(["chain", "draw"]).values - DATA["y"].values).mean() < 1
    assert_right(pmr.evidence(model, result.idata, **QUIET), EXACT)


def test_the_intercepts_of_a_categorical_response_are_uncentred_one_by_one():
    model = bmb.Model("kind ~ x + y", DATA, family="categorical")
    posterior = arviz_groups(pmr.evidence(model, **QUIET).idata)["posterior"]
    sampled = unwrap_model(model)[1].as_sampled(posterior)
    expected = posterior["Intercept"] + DATA["x"].mean() * posterior["x"] + DATA["y"].mean() * posterior["y"]
    np.testing.assert_allclose(sampled["Intercept"], expected, atol=1e-9)
    assert float(sampled["Intercept"].std()) < 1 < float(posterior["Intercept"].std())


@pytest.mark.parametrize("formula, family", [("y ~ 1", "gaussian"), ("kind ~ x", "cumulative")])
def test_models_whose_deterministics_do_not_fit_their_dims(formula, family):
    model = bmb.Model(formula, DATA.assign(kind=pd.Categorical(DATA["kind"], ordered=True)), family=family)
    model.build()
    result = pmr.evidence(model, **QUIET)
    predicted = model.predict(result.idata, kind="response", inplace=False)["posterior_predictive"][formula.split()[0]]
    assert float(predicted.mean()) == pytest.approx(DATA["y"].mean() if family == "gaussian" else 1, abs=0.1)


def test_jeffreys_takes_flat_priors():
    flat = {"Intercept": bmb.Prior("Flat"), "x": bmb.Prior("Flat"), "sigma": 1}
    swapped = pmr.jeffreys(bmb.Model("y ~ x", DATA, priors=flat), bounds={"Intercept": (-20, 20), "x": (-5, 5)})
    _, (squares,), *_ = np.linalg.lstsq(DESIGN[:, :2], DATA["y"])
    exact = -squares / 2 - 23 * np.log(2 * np.pi) - np.linalg.slogdet(DESIGN[:, :2].T @ DESIGN[:, :2])[1] / 2
    assert_right(pmr.evidence(swapped, **QUIET), exact - np.log(400))

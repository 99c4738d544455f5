"""The series beyond one interior peak."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_razor as pmr
from tests import cases
from tests.judging import QUIET, assert_right, flags, log_integral

Y = np.random.default_rng(0).normal(1, 1, 40)
SERIES = {"method": "series", **QUIET}


def test_an_ordinary_prior_has_four_terms():
    result = pmr.evidence(cases.normal_mean()[0], **SERIES)
    y = np.random.default_rng(0).normal(1, 1, 20)
    mode, precision = y.sum() / (20 + 1 / 9), 20 + 1 / 9
    expected = {
        "fit": stats.norm.logpdf(y, mode).sum(),
        "dimension": -np.log(20) / 2,
        "prior": stats.norm.logpdf(mode, 0, 3) + np.log(2 * np.pi) / 2 - np.log(precision / 20) / 2,
        "curvature": 0,
    }
    assert result.terms == pytest.approx(expected, abs=1e-5)


def test_a_family_that_misses_the_truth_pays_in_robustness():
    """A Cauchy location fitted to values at -1/2 and 1/2 has observed information 0.96, against J = 1/2."""
    with pm.Model() as model:
        pm.Cauchy("y", pm.Uniform("mu", -9, 9), 1, observed=[-0.5, 0.5] * 20)
    terms = pmr.evidence(pmr.jeffreys(model), **SERIES).terms
    assert terms["robustness"] == pytest.approx(np.log(0.5 / 0.96) / 2, abs=1e-5)


@pytest.mark.parametrize("deviations", [-2.5, -1.0, 0.0, 3.0])
@pytest.mark.filterwarnings("ignore::pymc_razor.BoundsWarning")
def test_a_peak_cut_by_a_bound(deviations):
    lower = Y.mean() + deviations / np.sqrt(40)
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", lower, 20), 1, observed=Y)
    result = pmr.evidence(pmr.jeffreys(model), **SERIES)
    whole = stats.norm.logpdf(Y, Y.mean()).sum() + np.log(2 * np.pi / 40) / 2 - np.log(20 - lower)
    assert_right(result, whole + stats.norm.logsf(deviations))
    assert result.terms["boundary"] == pytest.approx(stats.norm.logsf(deviations), abs=0.05)


def test_a_maximum_on_the_edge_of_the_family():
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Uniform("p"), observed=0)
    assert_right(pmr.evidence(pmr.jeffreys(model), **SERIES), stats.betabinom.logpmf(0, 20, 0.5, 0.5))


def test_several_maxima_add():
    model, exact = cases.label_switching()
    result = pmr.evidence(model, precision=0.1, **SERIES)
    assert result.terms["other_maxima"] == pytest.approx(np.log(6), abs=0.02)
    assert result.log_evidence == pytest.approx(exact, abs=4 * result.error)


def test_an_open_ridge():
    model, exact = cases.curved_ridge()
    result = pmr.evidence(model, **SERIES)
    assert_right(result, exact)
    assert "ridge" in result.terms
    assert result.terms["dimension"] == pytest.approx(-np.log(200) / 2)


@pytest.mark.slow
def test_a_ridge_that_is_a_circle():
    y = Y + 3
    with pm.Model() as model:
        pm.Normal("y", pt.sqrt((pm.Normal("x", 0, 3, shape=2) ** 2).sum()), 1, observed=y)
    exact = log_integral(lambda r: stats.rayleigh.logpdf(r, 0, 3) + stats.norm.logpdf(y[:, None], r).sum(0), (2, 6))
    result = pmr.evidence(model, **SERIES)
    assert_right(result, exact)
    assert "ridge" in result.terms


def _kink():
    with pm.Model() as model:
        pm.Laplace("y", pm.Normal("mu", 0, 10), 1, observed=Y[:5])
    return model, None


@pytest.mark.slow
@pytest.mark.parametrize(
    "case, flag",
    [(cases.hierarchy, "no_maximum"), (lambda: cases.hierarchy(centred=False), "truncation"), (_kink, "no_maximum")],
)
def test_where_the_expansion_fails_it_is_flagged(case, flag, all_sampled):
    with pytest.warns(pmr.ReliabilityWarning):
        result = pmr.evidence(case()[0], **SERIES)
    assert flag in flags(result)
    assert sum(result.terms.values()) == pytest.approx(result.log_evidence)


def test_discrete_variables_are_refused():
    with pytest.raises(pmr.UnsupportedModelError, match=r"'k'.*smc"):
        pmr.evidence(cases.change_point()[0], **SERIES)

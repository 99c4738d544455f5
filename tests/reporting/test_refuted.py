"""A model under which the data are impossible has ln Z = -inf, and no weight."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import pymc_razor as pmr
from tests.judging import QUIET


def ravens(p):
    with pm.Model() as model:
        pm.Binomial("black", 12, pm.Uniform("p") if p is None else p, observed=11)
    return model


@pytest.fixture(scope="module")
def results():
    found = {"some": pmr.evidence(ravens(None), method="series", **QUIET), "half": pmr.evidence(ravens(0.5), **QUIET)}
    return {"all": pmr.Evidence(-np.inf, 0.0, "smc", True, (), {}, found["some"].fingerprint), **found}


def test_it_comes_last_with_no_weight(results, tmp_path):
    results["all"].save(tmp_path / "all.nc")
    stored = az.from_netcdf(str(tmp_path / "all.nc"))
    assert pmr.Evidence.from_idata(stored) == results["all"]
    table = pmr.compare(results | {"all": stored})
    assert table.loc["all", ["rank", "log_bf", "log_bf_error", "weight", "warning"]].tolist() == [
        2,
        -np.inf,
        0,
        0,
        False,
    ]
    assert table.loc["some", "weight"] == pytest.approx(1 / (1 + 13 * 12 / 2**12), abs=0.002)
    assert "refuted" in repr(results["all"])


def test_its_bayes_factors_are_infinite(results):
    factor = pmr.bayes_factor(results["half"], results["all"])
    assert (factor.log_bf, factor.error, factor.reading) == (np.inf, 0, "the data refute the second model")
    table = pmr.inclusion_bayes_factors(pmr.compare(results), {"all": ["law"], "some": ["free"], "half": []})
    assert table.loc["law", ["posterior", "posterior_error", "log_bf", "log_bf_error"]].tolist() == [0, 0, -np.inf, 0]
    assert table.loc["free", "log_bf"] == pytest.approx(np.log(2 * 2**12 / (13 * 12)), abs=0.02)


def test_it_takes_no_part_in_an_average(results):
    mean = pmr.average({"all": results["all"], "some": ravens(None)}, **QUIET).mean
    assert mean["p"] == pytest.approx(12 / 14, abs=0.01)


def test_some_model_must_be_left(results):
    with pytest.raises(pmr.RazorError, match="No model is left"):
        pmr.bayes_factor(results["all"], results["all"])
    with pytest.raises(pmr.RazorError, match="No model is left"):
        pmr.compare(results, prior_probs={"all": 1, "some": 0, "half": 0})


def test_plots_label_it_and_take_tuples_as_names(results):
    table = pmr.compare({(name, 1): result for name, result in results.items()})
    assert pmr.plot_compare(table).get_yticklabels()[-1].get_text() == "('all', 1) (refuted)"
    assert [text.get_text() for text in pmr.plot_terms(table).get_legend().texts] == ["('half', 1)"]
    assert "-inf" in pmr.plot_diagnostics(results["all"]).get_title()

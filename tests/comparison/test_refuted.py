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
    return {
        "all": pmr.evidence(ravens(1.0), **QUIET),
        "some": pmr.evidence(ravens(None), method="series", **QUIET),
        "half": pmr.evidence(ravens(0.5), **QUIET),
    }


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


def too_few():
    with pm.Model() as model:
        pm.Binomial("black", 10, pm.Uniform("p"), observed=11)
    return model


def test_the_methods_agree_on_it():
    table = pmr.cross_check(too_few(), **QUIET)
    assert table["agrees"].all() and (table["log_evidence"] == -np.inf).all()
    assert pmr.plot_cross_check(table).get_yticklabels()[0].get_text() == "smc (refuted)"


def test_it_has_no_posterior_to_test_a_null_with():
    with pytest.raises(pmr.RazorError, match="no posterior"):
        pmr.savage_dickey(too_few(), point={"p": 0.5}, **QUIET)
    with pytest.raises(pmr.RazorError, match="no posterior"):
        pmr.restriction_bayes_factor(too_few(), restriction=lambda m: m["p"] > 0.5, **QUIET)


def test_a_point_null_can_be_refuted():
    factor = pmr.savage_dickey(ravens(None), point={"p": 1.0}, **QUIET)
    assert (factor.log_bf, factor.error, factor.reading) == (-np.inf, 0, "the data refute the point null")


def test_it_stays_refuted_as_another_models_bounds_move():
    swapped = pmr.jeffreys(ravens(None), bounds={"p": (0.01, 1)})
    table = pmr.bounds_sensitivity({"all": ravens(1.0), "some": swapped}, factors=[10], **QUIET)
    assert table.groupby("model")["log_bf"].max().to_dict() == {"all": -np.inf, "some": 0}
    assert pmr.plot_sensitivity(table).lines
    with pytest.raises(pmr.RazorError, match="nothing to draw"):
        pmr.plot_sensitivity(table[table["model"] == "all"])

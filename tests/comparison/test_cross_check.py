import dataclasses

import numpy as np
import pytest

import pymc_razor as pmr
from pymc_razor.comparison import cross_check
from pymc_razor.estimators.run import run_request
from tests import cases
from tests.judging import QUIET


def test_a_regular_model_agrees_three_ways():
    model, exact = cases.regression()
    table = pmr.cross_check(model, **QUIET)
    assert table["agrees"].to_dict() == {"smc": True, "bridge": True, "series": True}
    assert np.all(np.abs(table["log_evidence"] - exact) < 4 * table["error"])


@pytest.mark.parametrize("case", [cases.hierarchy, cases.change_point])
def test_a_series_that_fails_or_does_not_exist_does_not_agree(case, all_sampled):
    with pytest.warns(pmr.ReliabilityWarning, match="series"):
        table = pmr.cross_check(case()[0], **QUIET)
    assert table["agrees"].tolist() == [True, True, False]
    assert table["warning"].tolist() == [False, False, True]


def test_a_wrong_estimate_that_passes_its_own_checks_is_caught(monkeypatch):
    def biased(request):
        outcome = run_request(request)
        value = outcome.evidence.log_evidence + (request.options.label == "bridge")
        return dataclasses.replace(outcome, evidence=dataclasses.replace(outcome.evidence, log_evidence=value))

    monkeypatch.setattr(cross_check, "run_request", biased)
    with pytest.warns(pmr.ReliabilityWarning, match="disagree"):
        table = pmr.cross_check(cases.normal_mean()[0], **QUIET)
    assert not table["agrees"].any()
    assert "bridge (disagrees)" in [label.get_text() for label in pmr.plot_cross_check(table).get_yticklabels()]

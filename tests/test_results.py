from pathlib import Path
from xml.etree import ElementTree

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_razor as pmr
from pymc_razor.compat import arviz_data, arviz_groups
from tests import cases
from tests.judging import METHODS, QUIET


@pytest.mark.parametrize("method", METHODS)
def test_a_result_comes_back_whole_from_a_file(method, tmp_path):
    result = pmr.evidence(cases.normal_mean()[0], method=method, **QUIET)
    result.save(tmp_path / "fit.nc")
    stored = az.from_netcdf(str(tmp_path / "fit.nc"))
    assert pmr.Evidence.from_idata(stored) == result
    xr.testing.assert_equal(stored["posterior"]["mu"], result.idata["posterior"]["mu"])


def test_a_flagged_result_stays_flagged(tmp_path):
    with pytest.warns(pmr.ReliabilityWarning):
        result = pmr.evidence(cases.normal_mean()[0], budget=100, **QUIET)
    result.save(tmp_path / "fit.nc")
    back = pmr.Evidence.from_idata(az.from_netcdf(str(tmp_path / "fit.nc")))
    assert back == result
    assert "UNRELIABLE  budget" in str(back)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    result = pmr.Evidence(-1.0, 0.1, "smc", True, (), {}, "0:", arviz_data({"posterior": xr.Dataset({"a": object()})}))
    (tmp_path / "fit.nc").write_text("old")
    with pytest.raises((ValueError, TypeError)):
        result.save(tmp_path / "fit.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_data_that_hold_no_result_or_a_newer_one_are_refused():
    groups = arviz_groups(pmr.evidence(cases.normal_mean()[0], **QUIET).idata)
    with pytest.raises(pmr.RazorError, match="no `evidence` group"):
        pmr.Evidence.from_idata(arviz_data({"posterior": groups["posterior"]}))
    with pytest.raises(pmr.RazorError, match="Upgrade"):
        pmr.Evidence.from_idata(arviz_data({"evidence": groups["evidence"].assign(format_version=99)}))


@pytest.mark.parametrize("writer", ["arviz_0", "arviz_1"])
def test_format_1_opens_whichever_major_wrote_it(writer):
    """These files are never rewritten: they stand for what users have stored."""
    stored = az.from_netcdf(str(Path(__file__).parent / "data" / f"format_1_{writer}.nc"))
    flag = pmr.Diagnostic("truncation", 0.25, 0.05, "Use <another> method.")
    terms = {"fit": -10.0, "dimension": -3.0, "prior": 0.75, "curvature": -0.25}
    result = pmr.Evidence.from_idata(stored)
    assert result == pmr.Evidence(-12.5, 0.25, "series", False, (flag,), terms, "3:0123456789abcdef")
    assert result.idata["posterior"]["beta"].sel(term="âge", chain=1).values.tolist() == [1.75, 2.25, 2.75]
    assert pmr.plot_diagnostics(stored).patches[-1].get_width() == 0.25


def test_any_labels_can_be_saved_even_over_the_open_file(tmp_path):
    coords = {"km/h": ["a/b", "c"], "day": pd.date_range("2020", periods=2), "mixed": [1, "a", None]}
    with pm.Model(coords=coords) as model:
        pm.Deterministic("double", 2 * pm.Normal("x", dims=list(coords)), dims=list(coords))
    pmr.evidence(model, **QUIET).save(tmp_path / "fit.nc")
    pmr.Evidence.from_idata(az.from_netcdf(str(tmp_path / "fit.nc"))).save(tmp_path / "fit.nc")
    posterior = az.from_netcdf(str(tmp_path / "fit.nc"))["posterior"]
    assert posterior["double"].sel(day="2020-01-02", mixed="a").std().item() == pytest.approx(2, abs=0.2)
    assert posterior["km\N{DIVISION SLASH}h"].values.tolist() == ["a/b", "c"]


def test_the_ragged_statistics_of_sample_smc_are_saved(tmp_path):
    stages = np.array([[0.1, 1], [0.2, 0.5, 1]], dtype=object)
    statistics = xr.Dataset({"beta": ("chain", stages), "rate": ("chain", np.array([0.5, 1], dtype=object))})
    pmr.Evidence(-1.0, 0.1, "bridge", True, (), {}, "0:", arviz_data({"sample_stats": statistics})).save(
        tmp_path / "a.nc"
    )
    stored = az.from_netcdf(str(tmp_path / "a.nc"))["sample_stats"]
    np.testing.assert_array_equal(stored["beta"], [[0.1, 1, np.nan], [0.2, 0.5, 1]])
    assert stored["rate"].values.tolist() == [0.5, 1]


def test_summaries_match_digits_to_the_error_and_keep_text_as_text():
    flag = pmr.Diagnostic("nan_density", 3, 0, "At <script>x</script> = 1.")
    result = pmr.Evidence(-118.735412, 0.0123, "series", False, (flag,), {"fit": -118.735412}, "0:")
    assert repr(result).splitlines()[0].split() == ["ln", "Z", "-118.735", "+/-", "0.012"]
    cells = [cell.text for cell in ElementTree.fromstring(result._repr_html_()).iter() if cell.text]
    assert cells[-4:] == ["fit", "-118.735", "UNRELIABLE", str(flag)]

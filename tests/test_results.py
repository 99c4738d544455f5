import arviz as az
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
    assert "UNRELIABLE: budget" in str(back)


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

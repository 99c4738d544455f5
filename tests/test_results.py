import dataclasses
import datetime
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


def saved(path, log_evidence=-1.0, **groups):
    pmr.Evidence(log_evidence, 0.1, "smc", True, (), {}, "0:", arviz_data(groups)).save(path)
    return az.from_netcdf(str(path))


def test_a_full_disk_raises_and_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "fit.nc").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * 10**6, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            saved(tmp_path / "fit.nc", posterior=xr.Dataset({"a": ("draw", np.arange(1e6))}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_save_follows_a_link_and_keeps_the_mode(tmp_path):
    real, link = tmp_path / "real.nc", tmp_path / "link.nc"
    real.touch()
    real.chmod(0o640)
    link.symlink_to(real)
    saved(link, -7.0)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert pmr.Evidence.from_idata(az.from_netcdf(str(real))).log_evidence == -7


def test_a_path_that_cannot_be_a_file_is_refused(tmp_path):
    with pytest.raises(pmr.RazorError, match="not a file"):
        saved(tmp_path)
    with pytest.raises(FileNotFoundError, match="no such folder"):
        saved(tmp_path / "absent" / "fit.nc")


def test_each_opening_of_a_file_keeps_what_it_held_then(tmp_path):
    opened = [saved(tmp_path / "fit.nc", -k, posterior=xr.Dataset({"a": ("draw", [k, k])})) for k in (1.0, 2.0, 3.0)]
    assert [pmr.Evidence.from_idata(idata).log_evidence for idata in opened] == [-1, -2, -3]
    assert [idata["posterior"]["a"].values[0] for idata in opened] == [1, 2, 3]


def test_what_netcdf_cannot_hold_is_saved_as_text(tmp_path):
    coords = {
        "day": [datetime.date(2021, 5, 1), datetime.date(2021, 5, 2)],
        "zoned": pd.date_range("2021", periods=2, tz="UTC"),
        "month": pd.period_range("2021", periods=2, freq="M"),
        "bin": pd.interval_range(0, 2),
        "kind": pd.CategoricalIndex(["x", "y"]),
    }
    attrs = {"done": True, "step": None, "options": {"a": 1}, "tune": 500, "names": ["a", 1]}
    group = xr.Dataset({"a": (list(coords), np.ones((2,) * 5), attrs), "note": ("day", [None, "x"])}, coords, attrs)
    group = group.assign(stacked=xr.DataArray(np.eye(2), {"u": ["p", "q"], "v": [1, 2]}).stack(pair=["u", "v"]))
    group = group.assign(serial=("day", np.array([2**60 + 1, 3], object)))
    stored = saved(tmp_path / "fit.nc", posterior=group)["posterior"]
    assert stored["serial"].values.tolist() == [2**60 + 1, 3]
    assert stored["a"].sel(day="2021-05-02", month="2021-02", kind="y").size == 4
    assert stored["stacked"].sel(pair="('q', 2)") == 1
    assert stored["note"].values[1] == "x"
    assert (stored.attrs["done"], stored.attrs["tune"]) == ("True", 500)


def test_data_that_hold_no_result_or_a_newer_one_are_refused():
    groups = arviz_groups(pmr.evidence(cases.normal_mean()[0], **QUIET).idata)
    with pytest.raises(pmr.RazorError, match="no `evidence` group"):
        pmr.Evidence.from_idata(arviz_data({"posterior": groups["posterior"]}))
    with pytest.raises(pmr.RazorError, match="Upgrade"):
        pmr.Evidence.from_idata(arviz_data({"evidence": groups["evidence"].assign(format_version=99)}))
    with pytest.raises(pmr.RazorError, match="lacks 'error'"):
        pmr.Evidence.from_idata(arviz_data({"evidence": groups["evidence"].drop_vars("error")}))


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


def stored_model(effect):
    """The files of format 2 hold `evidence(stored_model(True))`, with a few of its draws."""
    x, y = np.array([-1.5, -0.5, 0.5, 1.5, 0.0]), np.array([0.1, 0.9, 1.2, 2.4, 0.8])
    with pm.Model() as model:
        mean = pm.Uniform("slope", -20, 20) * x if effect else 0
        pm.Normal("y", 1 + mean, pm.Uniform("sigma", 0.001, 50), observed=y)
    return pmr.jeffreys(model, random_seed=1)


@pytest.mark.parametrize("writer", ["arviz_0", "arviz_1"])
def test_format_2_opens_and_compares_whichever_major_wrote_it(writer):
    stored = az.from_netcdf(str(Path(__file__).parent / "data" / f"format_2_{writer}.nc"))
    with pytest.warns(pmr.BoundsWarning, match="lower bound of 'sigma'"):
        pmr.compare({"stored": stored, "null": stored_model(False)}, **QUIET)
    with pm.Model() as reversed_in_x:
        mean = pm.Normal("slope") * np.array([-1.5, -0.5, 0.5, 1.5, 0.0])
        pm.Normal("y", mean, observed=[0.8, 2.4, 1.2, 0.9, 0.1])
    with pytest.raises(pmr.DataMismatchError, match="predictor"):
        pmr.compare({"stored": stored, "other": reversed_in_x})


def test_format_1_and_missing_fields_compare_with_new_results():
    result = pmr.evidence(stored_model(True), **QUIET)
    assert result.fingerprint == "5:03fdd567fdc6d953"  # As the release that wrote format 1 gives it.
    old = pmr.Evidence.from_idata(az.from_netcdf(str(Path(__file__).parent / "data" / "format_1_arviz_0.nc")))
    old = dataclasses.replace(old, fingerprint=result.fingerprint, reliable=True)
    group = arviz_groups(result.idata)["evidence"]
    bare = arviz_data({"evidence": group.drop_vars([name for name in group if name.startswith(("data_", "bound_"))])})
    assert pmr.compare({"old": old, "bare": bare, "new": result})["weight"].sum() == pytest.approx(1)


def test_any_labels_can_be_saved_even_over_the_open_file(tmp_path):
    coords = {"km/h": ["a/b", "c"], "day": pd.date_range("2020", periods=2), "mixed": [1, "a", None]}
    with pm.Model(coords=coords) as model:
        pm.Deterministic("double", 2 * pm.Normal("x", dims=list(coords)), dims=list(coords))
    pmr.evidence(model, **QUIET).save(tmp_path / "fit.nc")
    pmr.Evidence.from_idata(az.from_netcdf(str(tmp_path / "fit.nc"))).save(tmp_path / "fit.nc")
    posterior = az.from_netcdf(str(tmp_path / "fit.nc"))["posterior"]
    assert posterior["double"].sel(day="2020-01-02", mixed="a").std().item() == pytest.approx(2, abs=0.2)
    assert posterior["km\N{DIVISION SLASH}h"].values.tolist() == ["a/b", "c"]


@pytest.mark.slow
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

import re
import shutil
import subprocess

import numpy as np
import pymc as pm
import pytest

import pymc_razor as pmr
from tests.judging import QUIET

ODD = r"50% of a_b | c & $d$ <i>#1</i> \input{x} β"


def table_of(values):
    results = {name: pmr.Evidence(value, error, "smc", True, (), {}, "") for name, (value, error) in values.items()}
    return pmr.compare(results, reference="null")


@pytest.mark.parametrize(
    ("value", "error", "cells"),
    [
        (np.log(12.3456), 0.03, ["12.3", "3%", "1.092 ± 0.013"]),
        (np.log(0.0456), 0.05, ["0.046", "5%", "-1.34 ± 0.02"]),
        (2000 * np.log(10) + np.log(3.21), 0.02, ["3.21e2000", "2%", "2000.507 ± 0.009"]),
        (np.log(9.999), 0.05, ["10.0", "5%", "1.00 ± 0.02"]),
    ],
)
def test_numbers_have_the_digits_that_their_errors_allow(value, error, cells):
    text = pmr.report(table_of({"null": (0, 0), "other": (value, error)}))
    (row,) = (line for line in text.splitlines() if line.startswith("| other"))
    assert [cell.strip() for cell in row.split("|")[2:5]] == cells


def test_names_stay_text_and_flags_are_shown():
    table = table_of({"null": (0, 0), ODD: (1, 0.01)}).assign(warning=[True, False])
    rows = [line for line in pmr.report(table).splitlines() if line.startswith("|")]
    assert {len(re.split(r"(?<!\\)\|", row)) for row in rows} == {8}
    assert ["unreliable" in row for row in rows] == [False, False, True, False]
    assert not re.search(r"(?<!\\)[<$]", rows[2])
    assert r"\input" not in pmr.report(table, format="latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(tmp_path):
    text = pmr.report(table_of({"null": (0, 0), ODD: (900, 0.01), "[first]": (-3, 0.04)}), format="latex")
    (tmp_path / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{text}\end{{document}}")
    run = subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout
    assert b"Overfull" not in run.stdout


def test_a_report_from_files_is_the_fresh_one(tmp_path):
    az = pytest.importorskip("arviz")
    with pm.Model() as free:
        pm.Poisson("y", pm.HalfFlat("rate"), observed=[2, 0, 3, 1])
    with pm.Model() as informed:
        pm.Poisson("y", pm.Gamma("rate", 3, 2), observed=[2, 0, 3, 1])
    models = {"free": pmr.jeffreys(free, bounds={"rate": (0, 25)}), "informed": informed}
    results = {name: pmr.evidence(model, random_seed=37, progressbar=False) for name, model in models.items()}
    for name, result in results.items():
        result.save(tmp_path / name)
    fresh = pmr.report(pmr.compare(results))
    assert fresh == pmr.report(pmr.compare({name: az.from_netcdf(tmp_path / name) for name in results}))
    assert all(fact in fresh for fact in ("Jeffreys", "25", "Gamma", "seed was 37", pm.__version__, pmr.__version__))


def test_a_model_of_logarithms_compares_through_its_jacobian():
    y = np.array([0.7, 1.9, 3.2, 1.1, 8.5])
    with pm.Model() as plain:
        pm.LogNormal("y", pm.Normal("mu"), 1, observed=y)
    with pm.Model() as logged:
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.log(y))
    with pytest.raises(pmr.DataMismatchError, match="log_jacobians"):
        pmr.compare({"plain": plain, "logged": logged}, **QUIET)
    table = pmr.compare({"plain": plain, "logged": logged}, log_jacobians={"logged": -np.log(y).sum()}, **QUIET)
    assert table["log_bf"].min() > -4 * table["log_bf_error"].max() - 1e-6
    assert "Jacobian" in pmr.report(table)


def test_a_long_table_is_cut_into_parts_that_fit_on_a_page():
    names = [f"a_model_with_a_very_long_name_{i}" for i in range(40)]
    results = {name: pmr.Evidence(-0.1 * i, 0.01, "smc", True, (), {}, "") for i, name in enumerate(names)}
    latex = pmr.report(pmr.compare(results), format="latex")
    parts = latex.split(r"\end{tabular}")[:-1]
    assert len(parts) > 2 and sum(part.count(r"\tabularnewline") - 1 for part in parts) == 40
    assert r"a\_\allowbreak{}model" in latex and "for 40 of the models" in latex

"""The quickstart and the manual's code run, and print what they claim."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.model.posterior.building import posterior_of
from tests.judging import QUIET, assert_right
from tests.latent_cases import components, same

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
CODE = re.compile(r"```(?:python|\{code-cell\})\n(?::tags: .*?\n)?(.*?)```", re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if CODE.search(page.read_text())]
# By two-dimensional quadrature of the closed-form likelihoods and determinants.
BEARINGS = {"gamma": -118.7354, "lognormal": -119.6971, "weibull": -120.1845}


def test_quickstart(capsys):
    scope = runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    assert set(scope["tables"]) == {"smc", "bridge", "series"}
    for table in scope["tables"].values():
        assert list(table.index) == list(BEARINGS)
        assert not table["warning"].any()
        assert ((table["log_evidence"] - list(BEARINGS.values())).abs() <= 4 * table["error"] + 1e-4).all()
    assert not any(posterior_of(model).sampling.joint.program.unbatched for model in scope["models"].values())
    assert re.search("(?s)robustness.*rests on the bounds", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_manual(page, tmp_path, monkeypatch):
    """A line `expression  # about 1.23` must be true to its last digit, give or take five."""
    monkeypatch.chdir(tmp_path)
    code = "\n".join(CODE.findall(page.read_text()))
    claims = []
    code = re.sub(r"^(\S.*?)  # about (-?\d+\.(\d+))$", r"claims.append((\1, \2, len('\3')))", code, flags=re.MULTILINE)
    exec(code, {"claims": claims})
    assert claims
    for value, stated, digits in claims:
        assert value == pytest.approx(stated, abs=5 * 10.0**-digits)


def test_subsets():
    """As a script, because its workers import it. Under its prior the data are multivariate t."""
    path = ROOT / "examples" / "subsets.py"
    scope, printed = runpy.run_path(str(path)), subprocess.check_output([sys.executable, path], text=True)
    rows = re.findall(r"^([a-f +]+?) +\d+ +(\S+) +(\S+) .*False$", printed, re.MULTILINE)
    assert len(rows) == 8
    for name, value, error in rows:
        design = scope["predictors"][name.split(" + ")].to_numpy()
        exact = stats.multivariate_t(shape=np.eye(80) + design @ design.T, df=4).logpdf(scope["response"])
        assert abs(float(value) - exact) <= 4 * float(error) + 0.0025
    assert all(name.startswith("a + b") for name, _, _ in rows)


def test_random_slopes():
    """Given the spreads, the data are multivariate normal."""
    scope = runpy.run_path(str(ROOT / "examples" / "random_slopes.py"), run_name="__main__")
    y, age, boy, child = scope["growth"].to_numpy().T
    design = np.c_[np.full(len(y), 5), age, 3 * boy, 0.5 * age * boy]
    parts = [9 * np.eye(len(y)), 9 * same(child), 0.25 * same(child) * np.outer(age, age)]
    for count, name in enumerate(scope["models"], 1):
        row, exact = scope["table"].loc[name], components(y - 25, design @ design.T, *parts[:count])()
        assert not row["warning"]
        assert abs(row["log_evidence"] - exact) <= 4 * row["error"] + 1e-3


def test_planets():
    """Kepler's equation is solved here by Bessel's series, and the model with one planet finds that planet."""
    scope = runpy.run_path(str(ROOT / "examples" / "planets.py"))
    days, orders = scope["days"], np.arange(1, 60)[:, None]
    mean = 2 * np.pi * days / 17.3 + 2
    anomaly = mean + (2 / orders * special.jv(orders, 0.5 * orders) * np.sin(orders * mean)).sum(axis=0)
    velocity = 4 * (np.cos(2 * np.arctan(3**0.5 * np.tan(anomaly / 2)) + 1) + 0.5 * np.cos(1))
    np.testing.assert_allclose(scope["keplerian"](days, 17.3, 4.0, 0.5, 1.0, 2.0).eval(), velocity, atol=1e-5)
    result = pmr.evidence(scope["star"](days, scope["observed"], scope["errors"], 1), **QUIET)
    # By importance sampling in NumPy, with the mean longitude in place of the phase. Its error is 0.002.
    assert_right(result, -102.411)
    assert result.evaluations < 10**6
    assert np.exp(result.modes["log_period_b"].iloc[0]) == pytest.approx(17.3, abs=0.1)

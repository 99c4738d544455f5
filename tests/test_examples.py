"""The quickstart and the manual's code run, and print what they claim."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from pymc_razor.model.posterior.building import posterior_of

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]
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
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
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

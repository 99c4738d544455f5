"""The quickstart and the manual's code run, and print what they claim."""

import re
import runpy
from pathlib import Path

import pytest

from pymc_razor.graph.density import density_of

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
    assert not any(density_of(model).sampling.joint.program.unbatched for model in scope["models"].values())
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

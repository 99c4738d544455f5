"""The examples run, and show what they claim."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import special

from tests.judging import assert_right, log_integral

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_figures_of_the_paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = runpy.run_path(str(EXAMPLES / "maxent_paper.py"))
    assert len(list(tmp_path.glob("maxent_figure_?.png"))) == 2
    (x, level), (_, spike) = (line.get_data() for line in scope["first"].lines)
    assert level[np.abs(x) < 4.5] == pytest.approx(0.1, rel=0.25)
    assert spike.max() == pytest.approx(50 / np.sqrt(2 * np.pi * 100 / 12), rel=0.1)
    (sums, squares), (narrow, _) = (line.get_data() for line in scope["second"].lines)
    assert scope["second"].get_yscale() == "log"
    assert np.all(squares >= sums**2 / 100)
    assert [sums.std(), narrow.std()] == pytest.approx(np.array([20_000, 2000]) / np.sqrt(12), rel=0.02)


def test_the_discoveries():
    scope = runpy.run_path(str(EXAMPLES / "maxent_discoveries.py"))
    counts, results = scope["counts"], scope["results"]
    assert_right(results["flat"], np.log(special.gammainc(counts + 1, 100) / 100).sum())
    # Each count is geometric once its rate is integrated out.
    exact = log_integral(lambda t: counts.sum() * t - (counts.sum() + 100) * np.logaddexp(0, t), (0, 2.5))
    assert_right(results["hierarchical"], exact - np.log(np.log(1e4)))

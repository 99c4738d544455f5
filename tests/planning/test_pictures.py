"""The plots show the right numbers, and the examples find what they claim."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import pymc_razor as pmr
from tests.planning.families import coin, coin_razor, fair, normal

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
HEADS, N = stats.bernoulli(0.6), np.geomspace(1, 1000, 40)
# The root of the two closed forms' difference.
CROSSING = 132.69


@pytest.fixture(scope="module")
def razors():
    return {"fair": pmr.razor(fair(), HEADS, N), "_biased $": pmr.razor(coin(), HEADS, N[::-1])}


def test_razors_and_where_the_lead_changes(razors):
    ax = plt.subplots()[1]
    assert pmr.plot_razor(razors, ax=ax) is ax
    ax.figure.canvas.draw()
    _, biased, mark = ax.lines
    np.testing.assert_allclose(biased.get_xydata(), np.column_stack([N, coin_razor((0.6, N))]), atol=1e-3)
    assert mark.get_xdata()[0] == pytest.approx(CROSSING, rel=0.01)
    assert len(ax.get_legend().get_texts()) == 2


def test_differences_and_labelled_crossovers(razors):
    ax = pmr.plot_razor(razors, relative_to="fair", crossovers=pmr.crossover(fair(), coin(), HEADS))
    exact = coin_razor((0.6, N)) + N * stats.entropy([0.6, 0.4], [0.5, 0.5])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), exact, atol=1e-3)
    assert [text.get_text() for text in ax.texts] == [f"N = {CROSSING:.0f}"]


def test_flagged_values_leave_the_line():
    with pytest.warns(pmr.ReliabilityWarning):
        result = pmr.razor(coin(), stats.bernoulli(0.05), [2, 2000], method="series", precision=0.001)
    line, crosses = pmr.plot_razor(result).lines
    assert np.isnan(line.get_ydata()).tolist() == [True, False]
    assert (crosses.get_marker(), crosses.get_label(), list(crosses.get_xdata())) == ("x", "flagged", [2])


def test_bad_arguments_of_the_plot(razors):
    with pytest.raises(TypeError, match="result of `razor`"):
        pmr.plot_razor({"coin": coin()})
    with pytest.raises(TypeError, match="result of `crossover`"):
        pmr.plot_razor(razors, crossovers=[100])
    with pytest.raises(pmr.RazorError, match="Did you mean 'fair'"):
        pmr.plot_razor(razors, relative_to="fiar")
    with pytest.raises(pmr.DataMismatchError, match="different sample sizes"):
        pmr.plot_razor(razors | {"short": razors["fair"].isel(n=[0])}, relative_to="fair")


def test_cells_have_their_area_and_follow_the_prior():
    with plt.rc_context({"axes.prop_cycle": plt.cycler(color=["red"])}):
        ax = pmr.plot_cells(normal(), 10, 0.5)
    sigma, (cells,) = ax.lines[0].get_ydata(), ax.collections
    x, y = np.array([path.vertices for path in cells.get_paths()]).T
    areas = np.abs(np.sum(x[:-1] * y[1:] - x[1:] * y[:-1], axis=0)) / 2
    assert len(areas) == round(np.sqrt(2) * 99 * 10 / np.pi)
    np.testing.assert_allclose(areas, np.pi * sigma**2 / (np.sqrt(2) * 10), rtol=0.005)
    # Jeffreys' prior makes 1 / sigma uniform.
    assert np.median(1 / sigma) == pytest.approx(5.05, rel=0.1)
    assert (ax.get_xlabel(), ax.get_ylabel(), tuple(cells.get_edgecolor()[0])) == ("mu", "sigma", (1, 0, 0, 1))


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name):
        scope = runpy.run_path(str(EXAMPLES / f"razor_{name}.py"))
        assert (tmp_path / f"razor_{name}.png").exists()
        return scope

    return run


def test_the_design_example(example):
    scope = example("design")
    # Far from its bounds, a coefficient whose predictor has the residual variance v costs ln(6 sqrt(N v / 2 pi)).
    variance, n = np.var(scope["dose"] ** 2), scope["to_parabola"].item()
    assert n * 0.25**2 * variance / 2 == pytest.approx(np.log(6 * np.sqrt(n * variance / (2 * np.pi))), abs=0.005)


def test_simulated_evidences_exceed_the_razor_by_half_the_dimension(example):
    gaps = np.concatenate(list(example("simulation")["gaps"].values()))
    # Twice the gap is asymptotically chi-squared with one degree of freedom.
    assert abs(gaps.mean() - 0.5) < 3 * np.sqrt(0.5 / len(gaps))


def test_the_transition_example(example):
    result = example("transition")["result"]
    assert result["share"][0, 0] > 0.8 and result["share"][-1, 1] > 0.95
    np.testing.assert_allclose(result["place"][-1, :, 0], [-2, 3], atol=0.01)


def test_the_changing_example(example):
    changes = example("change")["changes"]
    assert changes["favours"].values.tolist() == ["a", "b"]
    first, later = np.minimum(changes.values, 300), np.maximum(changes.values - 300, 0)
    of_fair = -first * stats.entropy([0.65, 0.35], [0.5, 0.5])
    np.testing.assert_allclose(coin_razor((0.65, first), (0.5, later)), of_fair, atol=1e-3)


def test_the_cells_example(example):
    # The trinomials fill an eighth of a sphere of radius 2, and a cell is a disc of radius 1 / sqrt(N).
    assert len(example("cells")["axes"][1].collections[0].get_paths()) == 2 * 60

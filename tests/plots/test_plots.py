import dataclasses
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot

import pymc_razor as pmr
from tests import cases
from tests.judging import METHODS, QUIET

# Matplotlib would read this as broken mathematics, and leave it out of a legend.
ODD = r"_costs $\nothing$"


def result(terms, reliable=True, error=0.1):
    return pmr.Evidence(sum(terms.values()), error, "series", reliable, (), terms, "")


@pytest.fixture
def table():
    results = {
        "best": result({"fit": -3.0, "robustness": 0.5, "volume": -1.5}),
        ODD: result({"fit": -2.0, "robustness": 0.0, "volume": -4.0}, reliable=False, error=np.inf),
        "plain": result({"fit": -5.0, "prior": -2.0}),
    }
    with pytest.warns(pmr.ReliabilityWarning):
        return pmr.compare(results)


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_the_comparison_shows_values_errors_and_flags(table):
    ax = drawn(pmr.plot_compare(table))
    assert ["flagged" in label for label in texts(ax.get_yticklabels())] == [False, True, False]
    sound, flagged = ax.containers
    assert list(sound[0].get_xdata()) == [0, -3]
    assert list(flagged[0].get_xdata()) == [-2]
    assert np.ptp(sound[2][0].get_segments()[1][:, 0]) == pytest.approx(4 * np.hypot(0.1, 0.1))


def test_the_terms_are_differences_from_the_best_model(table):
    ax = drawn(pmr.plot_terms(table))
    assert texts(ax.get_xticklabels()) == ["fit", "prior", "total"]
    assert [[bar.get_height() for bar in bars] for bars in ax.containers] == [[1, -3, -2], [-2, -1, -3]]
    assert ["flagged" in label for label in texts(ax.get_legend().get_texts())] == [True, False]


def test_sensitivity_follows_the_volume():
    with pm.Model() as free:
        pm.Normal("y", pm.Uniform("mu", -10, 10), 1, observed=[2.0, 3.0, 2.5])
    with pm.Model() as fixed:
        pm.Normal("y", 0, 1, observed=[2.0, 3.0, 2.5])
    table = pmr.bounds_sensitivity({ODD: fixed, "free": pmr.jeffreys(free)}, factors=[1, 10], **QUIET)
    table.loc[0, "warning"] = True
    ax = drawn(pmr.plot_sensitivity(table))
    assert [np.diff(line[0].get_ydata())[0] for line in ax.containers] == pytest.approx([np.log(10)] * 2, abs=0.01)
    assert "flagged" in texts(ax.get_legend().get_texts())


@pytest.mark.parametrize("method", METHODS)
def test_each_estimators_diagnostics(method):
    found = pmr.evidence(cases.regression()[0], method=method, **QUIET)
    ax = drawn(pmr.plot_diagnostics(found.idata))
    assert len(ax.lines) >= 8 if method == "smc" else len(ax.patches) >= 5
    assert "flagged" not in ax.get_title()
    doubtful = dataclasses.replace(found, reliable=False, diagnostics=(pmr.Diagnostic("mixing", 2, 1, ""),))
    assert "flagged: mixing" in pmr.plot_diagnostics(doubtful).get_title()


@pytest.mark.parametrize("plot", [pmr.plot_compare, pmr.plot_terms])
def test_plots_take_axes_and_follow_the_style(plot, table):
    with pyplot.style.context({"axes.prop_cycle": pyplot.cycler(color=["#ff00ff", "#00ffff"])}):
        figure, ax = pyplot.subplots()
        assert drawn(plot(table, ax=ax)) is ax
    assert pyplot.get_fignums() == [figure.number]
    assert (np.asarray(figure.canvas.buffer_rgba()) == [255, 0, 255, 255]).all(axis=2).any()


def test_bad_tables_and_a_missing_matplotlib(table, monkeypatch):
    with pytest.raises(TypeError, match="what compare returns"):
        pmr.plot_compare(pd.DataFrame({"elpd": [1.0]}))
    with pytest.raises(pmr.RazorError, match='method="series"'):
        pmr.plot_terms(table.loc[:, :"warning"])
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        pmr.plot_compare(table)

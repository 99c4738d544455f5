"""Draws of a statistic under a prior, and their picture."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from matplotlib import pyplot
from scipy import stats

import pymc_razor as pmr

pytestmark = pytest.mark.slow


def model_of(distribution, *parameters, **options):
    with pm.Model() as model:
        distribution("x", *parameters, **options)
    return model


def area(line, is_log=False):
    x, y = line.get_data()
    return np.trapezoid(y, np.log(x) if is_log else x)


def test_observations_play_no_part_and_seeds_repeat():
    with pm.Model() as model:
        pm.Deterministic("twice", 2 * pm.Normal("y", pm.Normal("mu", 0, 3), 4, observed=[100.0, 101.0]))
        draws = pmr.implied_prior(None, "twice", lambda y: [y[0], y[0] - y[1]], random_seed=1)
    assert draws.sizes == {"draw": 4000, "statistic": 2}
    assert stats.kstest(draws[:, 0], stats.norm(0, 10).cdf).pvalue > 1e-3
    assert stats.kstest(draws[:, 1], stats.norm(0, 8 * np.sqrt(2)).cdf).pvalue > 1e-3
    assert draws.equals(pmr.implied_prior(model, "twice", lambda y: [y[0], y[0] - y[1]], random_seed=1))


def test_a_jeffreys_prior_has_an_implied_prior():
    with pm.Model() as model:
        pm.Binomial("heads", 20, pm.Uniform("p"), observed=14)
    draws = pmr.implied_prior(pmr.jeffreys(model), "p", lambda p: p, random_seed=1)
    assert stats.kstest(draws, stats.beta(0.5, 0.5).cdf).pvalue > 1e-3


def test_what_is_not_finite_is_reported_and_kept():
    with pytest.warns(UserWarning, match=r"not finite in (4[89]|5[01])"):
        draws = pmr.implied_prior(model_of(pm.Normal), "x", pt.log, random_seed=1)
    assert float(np.isnan(draws).mean()) == pytest.approx(0.5, abs=0.03)


def test_what_prior_draws_ignore_is_reported():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered)
        pm.Potential("soft", -x.sum())
    with pytest.warns(UserWarning, match="'soft', 'the transform of x'"):
        pmr.implied_prior(model, "x", pt.mean, draws=10)


def test_a_spread_over_orders_of_magnitude_gets_a_log_axis():
    models = {"flat": model_of(pm.Uniform, 40, 60), "_wide $": model_of(pm.LogNormal, 0, 3)}
    ax = pyplot.subplots()[1]
    assert pmr.plot_implied_prior(models, "x", lambda x: x, random_seed=1, ax=ax) is ax
    assert ax.get_xscale() == "log"
    assert len(ax.get_legend().get_texts()) == 2
    assert [area(line, is_log=True) for line in ax.lines] == pytest.approx([1, 1])
    assert ax.lines[1].get_ydata().max() == pytest.approx(stats.norm(0, 3).pdf(0), rel=0.15)
    assert pmr.plot_implied_prior(models, "x", lambda x: x, log=False, random_seed=1).get_xscale() == "linear"


def test_a_uniform_statistic_keeps_a_linear_axis_and_counts_get_whole_bins():
    assert pmr.plot_implied_prior(model_of(pm.Uniform), "x", lambda x: x, random_seed=1).get_xscale() == "linear"
    x, y = pmr.plot_implied_prior(model_of(pm.Binomial, 4, 0.5), "x", lambda x: x, random_seed=1).lines[0].get_data()
    np.testing.assert_array_equal(x[::2], np.arange(6) - 0.5)
    np.testing.assert_allclose(y[1:-1:2], stats.binom(4, 0.5).pmf(range(5)), atol=0.03)


def test_a_heavy_tail_is_cut_and_the_legend_says_so():
    ax = pmr.plot_implied_prior({"cauchy": model_of(pm.Cauchy, 0, 1)}, "x", lambda x: x, random_seed=1)
    (line,), (text,) = ax.lines, ax.get_legend().get_texts()
    assert area(line) == pytest.approx(np.ptp(stats.cauchy.cdf(line.get_xdata())), abs=0.01)
    assert text.get_text() == f"cauchy ({100 * (1 - area(line)):.2g}% not shown)"


def test_two_statistics_have_an_axis_each():
    model = model_of(pm.Normal, 0, 3, shape=2)
    ax = pmr.plot_implied_prior(model, "x", lambda x: [x[0], pt.exp(x[1])], draws=500, random_seed=1)
    assert (ax.get_xscale(), ax.get_yscale()) == ("linear", "log")
    assert stats.kstest(ax.lines[0].get_ydata(), stats.lognorm(3).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("error", "message", "changed"),
    [
        (TypeError, "dict from labels", {"models": {}}),
        (TypeError, "dict from labels", {"models": {"a": None}}),
        (pmr.RazorError, "In model 'a'.*'y'", {"name": "y"}),
        (pmr.RazorError, "returns 3 values", {"statistic": lambda x: x}),
        (pmr.RazorError, "no log axis", {"log": True}),
        (pmr.RazorError, "each of 1 axes", {"log": [True, False]}),
        (pmr.RazorError, "must be True", {"log": "x"}),
        (pmr.RazorError, "never finite", {"statistic": lambda x: x[0] * np.nan}),
    ],
)
@pytest.mark.filterwarnings("ignore:The statistic")
def test_mistakes_in_a_plot(error, message, changed):
    arguments = {"models": {"a": model_of(pm.Normal, shape=3)}, "name": "x", "statistic": pt.mean, "random_seed": 1}
    with pytest.raises(error, match=message):
        pmr.plot_implied_prior(**arguments | changed)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("log", [False, True])
def test_bins_follow_the_lattice_of_a_proportion(log):
    with pm.Model() as model:
        pm.Binomial("x", 7, 0.4, shape=10)
    ax = pmr.plot_implied_prior(model, "x", lambda x: x.mean() / 7, draws=10_000, log=log, random_seed=1)
    counts = np.arange(1, 71)
    highest = np.max(stats.binom(70, 0.4).pmf(counts) * (counts if log else 70))
    assert ax.lines[0].get_ydata().max() == pytest.approx(highest, rel=0.1)

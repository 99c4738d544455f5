"""Hidden peaks and bent shapes are found and weighed, and a result says what was found."""

from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import signal, stats

import pymc_razor as pmr
from pymc_razor.numerics.integration import straightenings
from tests import search_cases
from tests.judging import QUIET, assert_right, flags, log_integral
from tests.latent_cases import norm
from tests.search_cases import midpoints


def two_roots():
    """The peaks at 2 and -2 have the ratio of the prior's densities there."""
    with pm.Model() as model:
        pm.Normal("square", pm.Normal("x", 0.2) ** 2, 0.1, observed=4)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", [*search_cases.KINDS, search_cases.dated], ids=lambda case: case.__name__)
def test_a_hidden_peak_is_found(case, seed):
    model, exact = case(seed)
    assert_right(pmr.evidence(model, **QUIET), exact())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_far_end_of_a_ridge_that_stays_bent_is_reached(seed):
    """A twentieth of the mass lies where the first coordinates have left their peak, which short chains seldom do."""
    model, exact = search_cases.rosenbrock()
    assert_right(pmr.evidence(model, random_seed=seed, progressbar=False), exact())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "shape"), [("rosenbrock", (7, 4, 80)), ("shells", (12,)), ("spike", (9,)), ("black_box", (4,))]
)
def test_bent_and_nested_shapes(case, shape):
    model, exact = getattr(search_cases, case)(*shape)
    assert_right(pmr.evidence(model, **QUIET), exact())


@pytest.mark.slow
@pytest.mark.usefixtures("all_sampled")
def test_a_second_peak_among_hundreds_of_coordinates():
    """The mirror image of the peak at the initial point holds most of the mass."""
    y = np.random.default_rng(0).normal(size=200)
    with pm.Model() as model:
        pm.Normal("square", pm.Normal("s", -0.5, initval=2.0) ** 2, 0.1, observed=4)
        pm.Normal("y", pm.Normal("x", shape=200), 1, observed=y)
    grid = midpoints(-3, 3, 6000)
    exact = search_cases.log_mean(norm(grid, -0.5) + norm(4, grid**2, 0.1)) + np.log(6) + norm(y, 0, 2**0.5).sum()
    assert_right(pmr.evidence(model, **QUIET), exact)


@pytest.mark.slow
def test_the_lesser_peaks_of_a_faint_period_are_listed():
    """Between them they hold several per cent of the mass, which a sampler would seldom reach by itself."""
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(-400, 400, 40))
    y = 1.5 * np.sin(2 * np.pi * 3.3 * t + 2) + rng.normal(size=40)
    with pm.Model() as model:
        angle, weights = 2 * np.pi * pm.Uniform("frequency", 0, 8) * t, pm.Normal("weights", 0, 2, shape=2)
        pm.Normal("y", weights[0] * pt.sin(angle) + weights[1] * pt.cos(angle), 1, observed=y)
    grid = midpoints(0, 8, 200_000)
    values = search_cases.linear(search_cases.waves(t), y, 2, grid)
    tops = signal.find_peaks(values)[0]
    largest = grid[tops[np.argsort(-values[tops])[:20]]]
    result = pmr.evidence(model, **QUIET)
    assert_right(result, search_cases.log_mean(values))
    np.testing.assert_array_less(np.abs(result.modes["frequency"].values - largest[:, None]).min(axis=1), 2e-4)


def test_a_phase_whose_peak_straddles_the_ends_has_one_peak():
    with pm.Model() as model:
        pm.Potential("pull", 30 * pt.cos(pm.Uniform("phase", 0, 2 * np.pi)))
    result = pmr.evidence(model, **QUIET)
    assert_right(result, np.log(np.i0(30)))
    phases = result.idata["posterior"]["phase"].values
    assert 0 <= phases.min() < phases.max() <= 2 * np.pi
    assert (phases > np.pi).mean() == pytest.approx(0.5, abs=0.06)
    assert result.modes["share"].iloc[0] > 0.99


def test_the_peaks_and_the_route_are_reported_and_stored(tmp_path):
    result = pmr.evidence(two_roots(), **QUIET)
    assert result.modes["x"].tolist() == pytest.approx([2, -2], abs=0.01)
    assert result.modes["share"].iloc[0] == pytest.approx(1 / (1 + np.exp(-0.8)), abs=0.04)
    assert result.evaluations > 1000
    assert "SMC" in result.route[-1]
    assert "x ~ Normal(0.2, 1)" in result.provenance["priors"]
    result.save(tmp_path / "roots.nc")
    back = pmr.Evidence.from_idata(az.from_netcdf(tmp_path / "roots.nc"))
    assert back.modes.equals(result.modes)
    assert (back.route, back.evaluations, back.provenance) == (result.route, result.evaluations, result.provenance)


def test_the_plot_places_each_peak():
    result = pmr.evidence(two_roots(), **QUIET)
    assert pmr.plot_modes(result, "x").lines[0].get_xdata() == pytest.approx([2, -2], abs=0.01)
    assert list(pmr.plot_modes(result).lines[0].get_xdata()) == [1, 2]
    with pytest.raises(pmr.RazorError, match="one of 'x'"):
        pmr.plot_modes(result, "y")


@pytest.mark.parametrize("softplus", [pt.softplus, lambda a: pt.log1p(pt.exp(a)), lambda a: pt.logaddexp(0, a)])
def test_a_needle_that_the_graph_shows_is_found(softplus):
    model, exact = search_cases.needle(0, 1e-3, 4, softplus)
    assert_right(pmr.evidence(model, **QUIET), exact())


@pytest.mark.slow
def test_more_search_finds_a_narrower_needle():
    model, exact = search_cases.needle(0, 2e-5, dim=1)
    assert_right(pmr.evidence(model, search=16, **QUIET), exact())


@pytest.mark.slow
def test_peaks_too_many_to_scan_are_flagged():
    rng = np.random.default_rng(0)
    t = rng.uniform(-1e7, 1e7, 60)
    y = rng.normal(2 * np.sin(3.3 * t), 0.5)
    with pm.Model() as model:
        pm.Normal("y", 2 * pt.sin(pm.Uniform("rate", 0, 10) * t), 0.5, observed=y)
    with pytest.warns(pmr.ReliabilityWarning):
        assert "unfound_peaks" in flags(pmr.evidence(model, **QUIET))
    # No other peak comes within 15 nats of the true one, so its own neighbourhood gives the integral.
    rates = 3.3 + midpoints(-1e-7, 1e-7, 2000)
    exact = search_cases.log_mean(norm(y, 2 * np.sin(np.outer(rates, t)), 0.5).sum(axis=1)) + np.log(2e-8)
    assert_right(pmr.evidence(model, starts=[{"rate": 3.3}], **QUIET), exact)


@pytest.mark.parametrize("options", [{"search": 0}, {"time_limit": -1}, {"search": np.nan}])
def test_bad_options_are_refused(options):
    with pytest.raises(pmr.RazorError, match=next(iter(options))):
        pmr.evidence(two_roots(), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "y, nu, narrow", [([8.512, -1.44], 1.63, 5.41e-4), ([-4.48, -12.2], 3.57, 0.0316), ([6.92, 0.45], 4.42, 0.0815)]
)
def test_one_mean_follows_its_data_and_another_keeps_a_heavy_tail(y, nu, narrow):
    with pm.Model() as model:
        pm.Normal("y", pm.StudentT("b", nu=nu, sigma=narrow, shape=2), 1, observed=y)
    b = narrow * np.sinh(z := midpoints(-12, 12, 20_000))
    logs = stats.t.logpdf(b, nu, 0, narrow) + norm(np.c_[y], b) + np.log(24 * narrow * np.cosh(z))
    assert_right(pmr.evidence(model, **QUIET), sum(map(search_cases.log_mean, logs)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_funnel_whose_neck_ends_at_a_wall(seed):
    with pm.Model() as model:
        v, x = pm.Uniform("v", -4, 4), pm.Uniform("x", -60, 60, shape=13)
        pm.Potential("funnel", norm(v) + pm.logp(pm.Normal.dist(0, pt.exp(v / 2)), x).sum())
    exact = np.log((1 - 2 * stats.norm.sf(4)) / 8) - 13 * np.log(120)
    assert_right(pmr.evidence(model, random_seed=seed, progressbar=False), exact)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.03, 0.1])
def test_data_that_fix_only_a_product_of_three_parameters(noise):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("factors", shape=3).prod(), noise, observed=1.0)

    def given(a, b):
        return stats.norm.logpdf(a) + stats.norm.logpdf(b) + stats.norm.logpdf(1, 0, np.hypot(noise, a * b))

    result = pmr.evidence(model, **QUIET)
    assert_right(result, np.log(4) + log_integral(given, (0, 8), (0, 8), nodes=200))
    signs = result.idata["posterior"]["factors"].values.reshape(-1, 3)[:, :2] > 0
    np.testing.assert_allclose(np.bincount(signs @ [1, 2]) / len(signs), 0.25, atol=0.05)


@pytest.mark.slow
def test_a_box_shaped_signal_is_found_without_a_slope_to_climb():
    model, exact = search_cases.box_transits(0)
    assert_right(pmr.evidence(model, **QUIET), exact())


@pytest.mark.slow
def test_parabolas_are_fitted_again_if_the_first_fit_gains_nothing(monkeypatch):
    fit, misses = straightenings.fit_bend, [0.0, 0.0]

    def poor_at_first(x):
        bend = fit(x)
        return replace(bend, shifts=misses.pop() * bend.shifts) if misses else bend

    def bananas(x):
        z = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0] @ x
        return -((z[::2] ** 2 - z[1::2]) ** 2 / 0.01 + (z[::2] - 1) ** 2).sum()

    monkeypatch.setattr(straightenings, "fit_bend", poor_at_first)
    result = pmr.evidence(search_cases.in_a_box(bananas, 8, 30), **QUIET)
    assert_right(result, 4 * np.log(0.1 * np.pi) - 8 * np.log(60))
    assert "new coordinates that straighten parabolas" in result.route

"""The algorithms on plain functions of arrays."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from pymc_razor.execution.quiet import quietly
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import Mixture, SearchDensity, Student
from pymc_razor.numerics.core.target import Integral, Target
from pymc_razor.numerics.integration.normalise import Options, normalise
from pymc_razor.numerics.laplace.saddle import correction
from pymc_razor.numerics.sampling import smc
from pymc_razor.numerics.sampling.moves import Kernel, Path
from pymc_razor.numerics.search.climbing import batched_bfgs
from pymc_razor.numerics.search.clues import Clues, SearchTask
from pymc_razor.numerics.search.factors import groups
from pymc_razor.numerics.search.modes import Search, find_modes, newton_refine
from pymc_razor.numerics.search.strategies import search
from tests.judging import flags, run_smc


@pytest.fixture(autouse=True)
def _quiet():
    with quietly():
        yield


def normal(centre, sd):
    def gradient(x):
        return stats.norm.logpdf(x, centre, sd).sum(axis=1), (centre - x) / sd**2

    return Target(2, lambda x: gradient(x)[0], gradient)


def log_gammas(shapes, mixing):
    """Logarithms of independent gamma variables, seen through a linear map."""

    def gradient(x):
        u = x @ mixing.T
        return (shapes * u - np.exp(u)).sum(axis=1), (shapes - np.exp(u)) @ mixing

    return Target(len(shapes), lambda x: gradient(x)[0], gradient)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("with_gradient", [True, False])
def test_the_correction_is_stirlings(seed, with_gradient):
    rng = np.random.default_rng(seed)
    shapes, mixing = rng.uniform(2, 9, 4), rng.normal(size=(4, 4)) + 2 * np.eye(4)
    target = log_gammas(shapes, mixing)
    target = target if with_gradient else replace(target, gradient=None)
    mode = newton_refine(target, np.zeros(4), np.eye(4))
    assert correction(target, mode) == pytest.approx((1 / (12 * shapes)).sum(), abs=1e-5 if with_gradient else 1e-3)
    stirling = ((shapes - 0.5) * np.log(shapes) - shapes + np.log(2 * np.pi) / 2).sum()
    assert mode.log_mass == pytest.approx(stirling - np.linalg.slogdet(mixing)[1], abs=1e-4)


@pytest.mark.parametrize("stiffness", [1, 1e6, 1e10, 1e14])
def test_climbs_go_on_along_a_ridge_however_narrow(stiffness):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4)))[0] * np.sqrt([stiffness, 1, 3, 10])
    target = Target(4, None, lambda x: (-((x @ axes) ** 2).sum(axis=1) / 2, -x @ axes @ axes.T))
    heights = batched_bfgs(target, np.random.default_rng(1).normal(size=(24, 4)), np.ones(4))[1]
    assert np.median(heights) > -1e-3


def test_climbs_get_down_an_exponential_wall():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))

    def gradient(x):
        scores = x @ design.T
        return (3 * scores - 3 * np.exp(scores)).sum(axis=1), (3 - 3 * np.exp(scores)) @ design

    with np.errstate(all="ignore"):
        ends = batched_bfgs(Target(12, None, gradient), 3 * rng.normal(size=(24, 12)), np.full(12, 3.0))[0]
    assert np.mean(np.abs(ends).max(axis=1) < 1e-3) > 0.9


@pytest.mark.parametrize("offset", [1e8, 1e9, 1e10])
def test_a_peak_is_found_through_the_rounding_of_a_large_log_density(offset):
    mixing = np.random.default_rng(0).normal(size=(4, 4)) + 2 * np.eye(4)
    target = Target(4, lambda x: -offset - ((x @ mixing) ** 2).sum(axis=1) / 2)
    mode = newton_refine(target, np.full(4, 0.1), np.eye(4))
    assert mode.log_mass + offset == pytest.approx(2 * np.log(2 * np.pi) - np.linalg.slogdet(mixing)[1], abs=0.01)


@pytest.mark.parametrize("discrete_axes, with_gradient", [((), True), ((), False), ((1,), True)])
def test_moves_keep_their_density(discrete_axes, with_gradient):
    rng, shapes = np.random.default_rng(0), np.array([0.7, 3.0])
    target = replace(log_gammas(shapes, np.eye(2)), discrete_axes=discrete_axes)
    path = Path(SearchDensity(np.zeros(2), np.ones(2)), target if with_gradient else replace(target, gradient=None))
    proposal = Mixture((Student(np.ones(2), np.eye(2), 5), Student(-np.ones(2), 2 * np.eye(2), 5)), np.ones(2) / 2)
    kernel = Kernel(1.0, proposal, np.eye(2)[:, : 2 - len(discrete_axes)], np.ones(2), 0.7, 1, np.empty((0, 2)))
    moved = kernel.run(path, path.at(np.log(rng.gamma(shapes, size=(20_000, 2)))), 5, rng).x[:, -1]
    assert all(stats.kstest(moved[:, i], stats.loggamma(shapes[i]).cdf).pvalue > 1e-3 for i in range(2))


def test_the_search_finds_modes_of_very_different_widths():
    centres, widths = np.array([[-3.0, 0], [2, 2], [4, -1]]), np.array([[1.0], [0.01], [0.2]])

    def value(x):
        return special.logsumexp(stats.norm.logpdf(x[:, None], centres, widths).sum(axis=2), axis=1)

    search_density, rng = SearchDensity(np.zeros(2), np.full(2, 3.0)), np.random.default_rng(0)
    task = SearchTask(Target(2, value), search_density, np.array([[2.01, 2.0]]), Clues(), Budget(), rng)
    modes = find_modes(task, Search((), np.zeros(2))).modes
    np.testing.assert_allclose(sorted(mode.shape.centre.tolist() for mode in modes), centres, atol=1e-3)
    np.testing.assert_allclose([mode.log_mass for mode in modes], 0, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_images_of_a_peak_are_all_found_though_each_is_seldom_reached(seed):
    orders = np.array(list(itertools.permutations(range(4))))
    centres = np.vstack([np.array([-3.0, -1, 1, 3])[orders], np.array([-6.0, -4, 4, 6])[orders]])

    def value(x):
        return special.logsumexp(stats.norm.logpdf(x[:, None], centres, 0.2).sum(axis=2), axis=1)

    swaps = [lambda x, order=order: x[:, order] for order in ([1, 0, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2])]
    wide, rng = SearchDensity(np.zeros(4), np.full(4, 4.0)), np.random.default_rng(seed)
    found = search(SearchTask(Target(4, value), wide, np.zeros((1, 4)), Clues(symmetries=swaps), Budget(), rng))
    assert found.complete
    assert found.log_mass == pytest.approx(np.log(48), abs=1e-3)


def test_factors_are_found():
    def value(x):
        return np.sin(x[:, 0] * x[:, 3]) - x[:, 1] ** 2 + np.where(x[:, 2] < x[:, 4] + 0.5, 0, -np.inf)

    found = groups(value, np.random.default_rng(0).normal(size=(64, 5)))
    assert [group.tolist() for group in found] == [[0, 3], [1], [2, 4]]


@pytest.mark.parametrize("power, exact", [(1.0, np.inf), (1.2, np.log(10)), (3.0, 0.0)])
def test_power_tails(power, exact):
    target = Target(1, lambda x: -power * np.log1p(np.abs(x[:, 0])))
    assert normalise(target, np.zeros(1), np.ones(1), np.random.default_rng(0), Options()).log_value == pytest.approx(
        exact, abs=1e-4
    )


PATH = Path(SearchDensity(np.zeros(2), np.full(2, 30.0)), normal(5.0, 1.0))


@pytest.fixture
def plan():
    return smc.pilot(PATH, Budget(), np.random.default_rng(0))


@pytest.mark.slow
def test_frozen_runs_are_unbiased_even_when_tiny(plan):
    rng = np.random.default_rng(1)
    estimates = np.exp(smc._runs(PATH, plan, 4, 300, rng, draws=False)[0][:, -1])
    assert abs(estimates.mean() - 1) < 4 * stats.sem(estimates)


def test_run_spread_is_flagged(plan, monkeypatch):
    """Tempering in one leap leaves each run to its few lucky particles."""
    monkeypatch.setattr(smc, "LARGEST_POPULATION", 1)
    leap = replace(PATH, target=normal(5.0, 0.1)), replace(plan, stages=plan.stages[-1:])
    assert flags(run_smc(*leap, 0.05, np.random.default_rng(1))) == {"run_spread"}


def test_slow_mixing_is_flagged(plan):
    slow = replace(plan, stages=(*plan.stages[:-1], replace(plan.stages[-1], autocorrelation_time=500.0)))
    assert flags(run_smc(PATH, slow, 0.05, np.random.default_rng(1))) == {"mixing"}


@pytest.mark.parametrize("width, expected", [(1.0, []), (1.3, ["drift"])])
def test_particles_that_lag_behind_are_flagged(plan, width, expected):
    rng = np.random.default_rng(1)
    result = Integral(0.0, 0.02, "smc", draws=rng.normal(5, width, (smc.RUNS, smc.DRAWS_PER_RUN, 2)))
    assert [diagnostic.name for diagnostic in smc.drift(PATH, plan, result, Budget(), rng)] == expected


def test_a_climb_moves_the_coordinates_that_are_not_held():
    ends = batched_bfgs(normal(np.array([1.0, 2.0]), 0.5), np.zeros((1, 2)), np.array([0.0, 1.0]))[0]
    np.testing.assert_allclose(ends, [[0, 2]], atol=1e-3)

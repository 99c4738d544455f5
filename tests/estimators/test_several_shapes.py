"""Posteriors that are a sum of lumps with different shapes, which no one change of coordinates suits."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_razor as pmr
from pymc_razor.numerics.integration import checks, sampled, survey, weighting
from pymc_razor.numerics.search.modes import ENOUGH_HITS, with_climbs
from tests import search_cases
from tests.judging import QUIET, assert_right


def normal(u):
    return -(u**2).sum() / 2


def banana(u):
    return normal(pt.set_subtensor(u[1], 5 * (u[1] - u[0] ** 2))) + np.log(5)


def wave(u):
    return normal(pt.set_subtensor(u[0], 10 * (u[0] - pt.sin(1.5 * u[1])))) + np.log(10)


def funnel(u):
    return normal(pt.set_subtensor(u[1:], u[1:] / pt.exp(u[0]))) - (u.size - 1) * u[0]


# Less the constant of a standard normal, which the shapes leave out too.
LOG_PRIORS = {pm.Normal: normal, pm.Laplace: lambda x: (np.log(np.pi / 2) / 2 - abs(x)).sum()}


def disguised_sum(a, b):
    return a + search_cases.disguised_softplus(b - a)


def two_lumps(seed, dim, first, second, share, add=pt.logaddexp, prior=pm.Normal):
    """Each lump is a shape and a width, and is the image of a standard normal, so the evidence is one."""
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        x = prior("x", 0, 1, shape=dim)
        a, b = (
            shape((x - 0.7 * (width < 1) * rng.normal(size=dim)) / width) - dim * np.log(width)
            for shape, width in (first, second)
        )
        pm.Potential("likelihood", add(np.log(share) + a, np.log(1 - share) + b) - LOG_PRIORS[prior](x))
    return model


def test_the_components_of_a_mixture_are_integrated_apart():
    result = pmr.evidence(two_lumps(0, 3, (banana, 0.1), (normal, 1), 0.7), **QUIET)
    assert_right(result, 0)
    assert "component 2 of 2 on its own" in result.route
    assert list(result.modes["share"]) == pytest.approx([0.7, 0.3], abs=0.02)
    # The third coordinate is narrow in the first lump, and a standard normal in the second.
    centre = 0.7 * np.random.default_rng(0).normal(size=3)[2]
    x = result.idata.posterior["x"].values[..., 2]
    assert x.mean() == pytest.approx(0.7 * centre, abs=0.05)
    assert (x**2).mean() == pytest.approx(0.7 * (centre**2 + 0.01) + 0.3, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "smc", "bridge"])
@pytest.mark.parametrize(
    "case",
    [
        (5, (funnel, 0.03), (banana, 0.3), 0.8),
        (2, (wave, 0.03), (banana, 1), 0.2),
        (8, (funnel, 0.3), (wave, 0.05), 0.95),
    ],
)
def test_two_bent_components(case, method):
    """In a funnel's mouth x reaches 1e10, where a normal prior and its negative would leave only rounding."""
    assert_right(pmr.evidence(two_lumps(1, *case, prior=pm.Laplace), method=method, **QUIET), 0)


def test_a_mixture_that_holds_only_in_a_part_of_the_space_is_not_taken_apart():
    """Within a ball the density is the first lump alone, where each component would stand for all of it."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        bent, broad = banana((x - 1) / 0.2) - 2 * np.log(0.2), normal(x + 3)
        pm.Potential(
            "likelihood", pt.switch(((x - 1.2) ** 2).sum() < 0.02, bent, pt.logaddexp(bent, broad)) - normal(x)
        )
    assert_right(result := pmr.evidence(model, **QUIET), np.log(2))
    assert any("do not add up" in step for step in result.route)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_bent_peak_on_a_broad_one_that_the_graph_does_not_show(seed):
    model = two_lumps(seed, 3, (banana, 0.2), (normal, 1), 0.7, disguised_sum)
    assert_right(pmr.evidence(model, **QUIET), 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", [(5, (banana, 0.1), (wave, 0.1), 0.5), (5, (wave, 1), (funnel, 0.3), 0.8)])
def test_two_bent_peaks_that_the_graph_does_not_show(case, seed):
    assert_right(pmr.evidence(two_lumps(seed, *case, disguised_sum), **QUIET), 0)


def test_draws_along_the_ridges_correct_a_sampler_that_loses_mass(monkeypatch):
    step = sampled.step_smc

    def losing(*arguments):
        state, result = step(*arguments)
        return state, replace(result, log_value=result.log_value - 0.15)

    monkeypatch.setattr(sampled, "step_smc", losing)
    monkeypatch.setattr(survey, "covers", lambda *arguments: False)
    monkeypatch.setattr(checks, "missed_mass", lambda *arguments: 0.0)
    monkeypatch.setattr(weighting, "PRIOR_WORK", 0)
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=2)
        lumps = banana(2 * (x - 2)), banana(-2 * (x[::-1] + 2))
        pm.Potential("likelihood", disguised_sum(*lumps) + np.log(4 * 9) - normal(x / 3))
    assert_right(result := pmr.evidence(model, method="smc", **QUIET), np.log(2))
    assert "from the pilot's fit" in result.route[-1]


def test_a_peak_that_only_the_sampler_meets_is_followed(monkeypatch):
    """The search is cut down to climbs from the hints, and so sees only the broad peak."""

    def climb_from_hints(task, found):
        return with_climbs(task.target, found, task.hints, task.search_density.scale / 100, ENOUGH_HITS)

    monkeypatch.setattr("pymc_razor.numerics.search.strategies.STRATEGIES", [climb_from_hints])
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        narrow = normal((x - 1) / 0.03) - 2 * np.log(0.03) - normal(x)
        pm.Potential("likelihood", search_cases.disguised_softplus(narrow))
    assert_right(result := pmr.evidence(model, **QUIET), np.log(2))
    assert "a new search, from a peak that the sampler came upon" in result.route

"""Annealing to and from a fitted normal, on plain functions of arrays."""

import numpy as np
import pytest
from scipy import special

from pymc_razor.execution.quiet import quietly
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.core.whitening import fit_whitening
from pymc_razor.numerics.integration.large import ByAnnealing
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.sampling.annealing import check_crooks
from pymc_razor.numerics.search.clues import Clues


def test_a_few_slanting_axes_are_found_among_more_coordinates_than_draws():
    rng, dim = np.random.default_rng(0), 600
    axes, widths = np.linalg.qr(rng.normal(size=(dim, 4)))[0], np.array([0.02, 0.1, 5, 30])
    factor = np.exp(rng.normal(size=(dim, 1))) * (np.eye(dim) + axes * (widths - 1) @ axes.T)
    e = rng.normal(size=(400, dim))
    whitening = fit_whitening(e @ factor.T, -e @ np.linalg.inv(factor))
    stretches = np.linalg.svd(whitening.whiten(whitening.centre + factor.T), compute_uv=False)
    assert 0.6 < stretches.min() < stretches.max() < 1.6
    assert whitening.log_det == pytest.approx(np.linalg.slogdet(whitening.colour(np.eye(dim)) - whitening.centre)[1])


def standard_error(seed, dim=30, shape=2.0):
    """Log-gamma variables, of which each is added to the next, so that the map keeps volumes."""

    def gradient(x):
        u = np.diff(x, prepend=0)
        return (shape * u - np.exp(u)).sum(axis=1), -np.diff(shape - np.exp(u), append=0)

    budget, broad = Budget(), SearchDensity(np.zeros(dim), np.full(dim, 3.0))
    target = budget.metered(Target(dim, lambda x: gradient(x)[0], gradient))
    survey, route = (
        Survey(target, broad, np.zeros((1, dim)), Clues(), budget, np.random.default_rng(seed)),
        ByAnnealing(),
    )
    with quietly():
        state = route.start(survey, 0.05)
        while not state.is_finished:
            state, result = route.step(survey, state)
    assert not result.diagnostics
    return (result.log_value - dim * special.gammaln(shape)) / result.error


@pytest.mark.slow
def test_the_error_bar_holds():
    errors = np.array([standard_error(seed) for seed in range(16)])
    assert abs(errors.mean()) < 1
    assert 0.5 < np.sqrt((errors**2).mean()) < 1.5


def test_weights_that_break_crookss_identity_are_flagged():
    noise = np.random.default_rng(0).normal(size=(2, 400))
    assert not check_crooks(noise[0] - 0.5, noise[1] + 0.5)
    assert check_crooks(noise[0] - 1.2, noise[1] + 1.2)

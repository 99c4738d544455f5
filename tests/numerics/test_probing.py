"""Filling in a fitted start where the target's draws show it to be thin."""

import numpy as np
from scipy import stats

from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.search.probing import with_thin_parts_filled

START = Mixture((Student(np.zeros(3), np.eye(3), 30.0),), np.ones(1))


def sample(first):
    """Draws whose first coordinate follows `first`, and their log density."""
    rng = np.random.default_rng(0)
    x = np.c_[first.rvs(4000, random_state=rng), rng.normal(size=(4000, 2))]
    return x, first.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1:]).sum(axis=1)


def test_a_long_tail_is_filled_in():
    """Under the target the mean weight is one plus the variance that the weights have under the start."""
    x, log_densities = sample(stats.gumbel_l(0, 1.3))
    filled = with_thin_parts_filled(START, (), x, log_densities - START.value(x))
    assert np.exp(log_densities - START.value(x)).mean() > 100
    assert np.exp(log_densities - filled.value(x)).mean() < 3


def test_a_start_that_covers_the_target_is_left_alone():
    x, log_densities = sample(stats.norm(0.2, 0.9))
    assert with_thin_parts_filled(START, (), x, log_densities - START.value(x)) is None

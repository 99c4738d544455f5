"""What counts as a right answer, and small tools for expected values."""

from collections import Counter

import numpy as np
from scipy import special

from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.sampling.smc import start_smc, step_smc

QUIET = {"random_seed": 1, "progressbar": False}
METHODS = ["smc", "bridge", "series"]


def assert_right(result, exact):
    assert result.reliable, result
    assert result.error <= 0.05, result
    assert abs(result.log_evidence - exact) <= 4 * result.error + 1e-4, (result, exact)


def assert_volume(volume, exact):
    assert volume.error <= 0.01
    assert abs(volume.log_volume - exact) <= 4 * volume.error + 1e-7, (volume, exact)


def flags(result):
    return {diagnostic.name for diagnostic in result.diagnostics}


def log_integral(log_f, *ranges, nodes=200):
    """Gauss-Legendre quadrature of exp(log_f) over a box."""
    x, w = special.roots_legendre(nodes)
    grids = np.meshgrid(*[a + (b - a) * (x + 1) / 2 for a, b in ranges], indexing="ij")
    weights = sum(np.meshgrid(*[np.log(w * (b - a) / 2) for a, b in ranges], indexing="ij"))
    return special.logsumexp(log_f(*grids) + weights)


def run_smc(path, plan, precision, rng):
    state = start_smc(plan, precision, Budget())
    while not state.is_finished:
        state, result = step_smc(path, state, Budget(), rng)
    return result


class LongRun(Counter):
    """The effort of a run in which every program has earned its machine code."""

    def __init__(self, counts=("begun",)):
        super().__init__(counts)

    def __missing__(self, name):
        return 10**12

"""The pictures of priors show the right curves."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pymc_razor as pmr


def normal(**options):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("$mu_"), pm.HalfFlat("sigma"), observed=[1.0, 2.0])
    return pmr.jeffreys(model, **options)


def test_a_marginal_on_a_log_axis_is_the_density_of_the_logarithm():
    ax = pmr.plot_prior(normal(bounds={"$mu_": (-3, 3), "sigma": (0.1, 10)}), ["sigma"])
    sigma, density = ax.lines[0].get_data()
    assert ax.get_xscale() == "log"
    np.testing.assert_allclose(density, 1 / sigma / 9.9, rtol=1e-3)


def test_the_marginal_of_a_simplex_is_a_beta():
    with pm.Model() as model:
        pm.Multinomial("y", 6, pm.Dirichlet("w", np.ones(3)), observed=[1, 2, 3])
    w, density = pmr.plot_prior(pmr.jeffreys(model), ["w[0]"]).lines[0].get_data()
    assert np.median(np.abs(density / stats.beta.pdf(w, 0.5, 1) - 1)) < 0.1


def test_an_infinite_prior_is_drawn_whole_or_not_at_all():
    ax = pmr.plot_prior(swapped := normal())
    ax.figure.canvas.draw()
    assert "not normalised" in ax.figure.axes[1].get_ylabel() and ax.get_xlabel() == r"\$mu_"
    with pytest.raises(pmr.ImproperPriorError, match="no marginal for 'sigma'"):
        pmr.plot_prior(swapped, ["sigma"])
    with pytest.raises(pmr.RazorError, match="no Jeffreys prior"):
        pmr.plot_prior(pm.Model())


def test_the_cells_of_a_coin_are_even_in_the_angle():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    edges = np.array([bar.get_x() for bar in pmr.plot_cells(pmr.jeffreys(model), 100, 0.5).patches])
    np.testing.assert_allclose(np.arcsin(np.sqrt(np.abs(edges))), 0.1 * np.arange(16), atol=0.01)


def test_the_tilt_of_an_exponential_hierarchy():
    with pm.Model() as model:
        positive = pmr.Canonical(lambda x: x, base=pm.HalfFlat.dist())
        pmr.hierarchical_maxent("x", positive, multipliers=-pm.Exponential.dist(1), shape=6)
    t, tilt = pmr.plot_tilt(model, "x").lines[0].get_data()
    np.testing.assert_allclose(tilt, special.gammaln(7) - 7 * np.log1p(6 * t), atol=1e-6)

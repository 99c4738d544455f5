"""Cells of indistinguishability against Eq. 2 worked out by hand."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_razor as pmr
from tests.planning.families import built, coin, normal

pytestmark = pytest.mark.slow


def test_a_cell_is_where_the_divergence_is_small():
    n, kappa, p = 1e6, 2.0, 0.2
    half = pmr.indistinguishable_volume(coin(), {"p": p}, n, kappa) / 2
    assert n * stats.entropy([p, 1 - p], [p + half, 1 - p - half]) == pytest.approx(kappa, rel=0.01)


def test_a_normal_family():
    n = np.array([10, 1000])
    cells = pmr.indistinguishable_volume(normal(), {"mu": 1, "sigma": 3}, n, 0.5)
    np.testing.assert_allclose(cells, np.pi * (3 / np.sqrt(n)) * (3 / np.sqrt(2 * n)))
    np.testing.assert_allclose(pmr.count_distinguishable(normal(), n, 0.5), np.sqrt(2) * 99 * n / np.pi, rtol=1e-6)


def test_a_simplex_is_part_of_a_sphere():
    model = pmr.jeffreys(built(lambda: pm.Categorical("y", pm.Dirichlet("p", np.ones(4)), observed=[0, 1])))
    p, ball = np.array([0.1, 0.2, 0.3, 0.4]), 4 / 3 * np.pi * (2 / 50) ** 1.5
    assert pmr.indistinguishable_volume(model, {"p": p}, 50, 1) == pytest.approx(ball * np.sqrt(p.prod()))
    assert pmr.count_distinguishable(model, 50, 1) == pytest.approx(np.pi**2 / ball, rel=1e-5)


def test_reparametrising_rescales_a_cell_and_keeps_the_count():
    model = pmr.jeffreys(built(lambda: pm.Binomial("y", 7, logit_p=pm.Flat("logit"), observed=3)), n_obs=7)
    assert pmr.indistinguishable_volume(model, {"logit": 0}, 100, 0.5) == pytest.approx(4 * 0.1)
    assert pmr.count_distinguishable(model, 100, 0.5) == pytest.approx(5 * np.pi, rel=1e-5)


def test_latent_variables_are_integrated_out_as_in_the_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("mu", 0, 1) + pm.Normal("z", shape=4), 1, observed=np.zeros(4))
    model = pmr.jeffreys(model, latent=["z"])
    assert pmr.indistinguishable_volume(model, {"mu": 0.5}, 200, 0.5) == pytest.approx(0.2)
    assert pmr.count_distinguishable(model, 200, 0.5) == pytest.approx(5)


def test_a_family_that_is_thinner_than_a_cell():
    model = built(lambda: pm.Normal("y", pm.Uniform("m", 0, [5, 0.01]), 1, observed=np.zeros(2)))
    with pytest.warns(pmr.ReliabilityWarning, match="at n = 100 is too small"):
        pmr.count_distinguishable(pmr.jeffreys(model), [100, 1e9], 0.5)
    assert pmr.count_distinguishable(pmr.jeffreys(model), 1e9, 0.5) == pytest.approx(0.025e9 / np.pi)


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda: pm.Poisson("y", 1 + pm.Uniform("a", -2, 3) ** 2, observed=[1]),
        lambda: pm.Normal("y", pm.Uniform("m", [-3, 1], 3) ** [2, 1], observed=[0, 0]),
    ],
)
def test_a_family_that_holds_distributions_twice(likelihood):
    with pytest.warns(pmr.ReliabilityWarning, match="too large"):
        pmr.count_distinguishable(pmr.jeffreys(built(likelihood), random_seed=1), 1e4, 0.5)

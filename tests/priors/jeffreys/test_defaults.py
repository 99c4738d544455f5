"""What `jeffreys` finds without being told, and what the swapped variables say of themselves."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special

import pymc_razor as pmr
from pymc_razor.model.latent.scaled import scaled_normals
from pymc_razor.model.reading.model_graph import ModelGraph
from tests.judging import QUIET, assert_right, assert_volume

pytestmark = pytest.mark.slow

X, GROUP = np.linspace(-1, 1, 6), np.array([0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize(
    "mean, is_latent",
    [
        (lambda t, z: (t * z)[GROUP], True),
        (lambda t, z: z[GROUP] * X / pt.sqrt(t), True),
        (lambda t, z: pt.exp(pt.dot(np.eye(3)[GROUP] * t, z)), True),
        (lambda t, z: t * (z - z.mean()).cumsum()[GROUP], True),
        (lambda t, z: t + z[GROUP], False),
        (lambda t, z: t * pt.exp(z)[GROUP], False),
        (lambda t, z: t * z.shape[0] + z[GROUP], False),
    ],
)
def test_which_vectors_are_scaled(mean, is_latent):
    with pm.Model() as model:
        t = pm.HalfFlat("t")
        pm.Normal("y", mean(t, pm.Normal("z", shape=3)) + t * pm.Normal("scalar"), t, observed=X)
    assert scaled_normals(ModelGraph(model), ["t"]) == ["z"] * is_latent


def test_non_centred_effects_are_integrated_out_unless_latent_is_empty():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("tau", 0, 3) * pm.Normal("z", shape=6), 1, observed=X)
    assert pmr.fisher_information(model)({"tau": 1.0})[0, 0] == pytest.approx(3)
    assert pmr.fisher_information(model, latent=[])({"tau": 1.0, "z": X})[0, 0] == pytest.approx(X @ X)
    assert_volume(pmr.volume(pmr.jeffreys(model)), np.log(np.log(10) / np.sqrt(2)))


def test_a_refusal_says_how_to_condition_on_the_effects():
    with pm.Model() as model:
        # Every row shares five effects, which is more than a group may have.
        effects = pm.HalfFlat("tau") * pm.Normal("z", shape=5)
        pm.Gamma("y", 2, pt.exp(np.vander(X + 3, 5) / 100 @ effects), observed=X + 2)
    with pytest.raises(pmr.UnsupportedModelError, match=r"latent=\[\] to condition on 'z'"):
        pmr.jeffreys(model)


def test_bambis_group_effects_give_one_prior_in_both_forms():
    bmb, pd = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    priors = {"Intercept": bmb.Prior("Normal", mu=0, sigma=1), "sigma": 1.0}
    priors["1|g"] = bmb.Prior("Normal", mu=0, sigma=bmb.Prior("Uniform", lower=0, upper=2))
    for noncentered in (True, False):
        model = bmb.Model("y ~ (1|g)", pd.DataFrame({"y": X, "g": GROUP}), priors=priors, noncentered=noncentered)
        assert_volume(pmr.volume(pmr.jeffreys(model)), np.log(np.log(9) / 2))


def test_a_constraint_cuts_the_volume_unasked():
    """The kept variable's own constraint is left to `evidence`."""
    with pm.Model() as model:
        rate = pm.Uniform("rate", 0, 9)
        pm.Potential("cut", pt.switch(rate > 4, 0, -np.inf))
        pm.Potential("other", pt.switch(pm.Normal("kept") > 0, 0, -np.inf))
        pm.Poisson("y", rate, observed=[5])
    assert_volume(pmr.volume(pmr.jeffreys(model, random_seed=1)), np.log(2))
    assert_volume(pmr.volume(pmr.jeffreys(model, constraints=[])), np.log(6))


def test_logp_of_the_only_swapped_variable_is_its_density():
    with pm.Model() as model:
        pm.Poisson("y", pm.Uniform("rate", 0, 4), observed=[5])
    found = pm.logp(pmr.jeffreys(model)["rate"], [0.25, 1.0, 5.0]).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(np.exp(found), [0.5, 0.25, 0], rtol=1e-6)


@pytest.mark.parametrize("name, value", [("m", 0.5), ("s", [1.5, 1.7])])
def test_logp_of_one_of_several_is_refused(name, value):
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("m"), pm.Uniform("s", 1, 2), observed=X)
    with pytest.raises(pmr.UnsupportedModelError, match="no density of its own"):
        pm.logp(pmr.jeffreys(model)[name], value)


def test_a_censored_distribution_of_the_users_own():
    """ln y is logistic, and a limit that lets a share F through leaves (1 - (1 - F)^3) / 3 of information."""
    with pm.Model() as model:
        life = pm.CustomDist.dist(pm.Uniform("m", -1, 3), dist=lambda m, size: pt.exp(pm.Logistic.dist(m, size=size)))
        pm.Censored("y", life, None, np.e, observed=[0.4, np.e])
    exact = integrate.quad(lambda m: np.sqrt((1 - special.expit(m - 1) ** 3) / 3), -1, 3)[0]
    assert pmr.volume(pmr.jeffreys(model)).log_volume == pytest.approx(np.log(exact), abs=1e-5)


@pytest.mark.parametrize("changed", ["original", "swapped"])
def test_data_that_a_logp_closes_over_are_part_of_the_prior(changed):
    with pm.Model() as model:
        x = pm.Data("x", 1.0)
        pm.CustomDist("y", pm.Uniform("a", -9, 9), logp=lambda y, a: pm.logp(pm.Normal.dist(a * x), y), observed=[0.0])
    swapped = pmr.jeffreys(model)
    assert_right(pmr.evidence(swapped.copy(), **QUIET), -np.log(18))
    pm.set_data({"x": 2.0}, model=model if changed == "original" else swapped)
    with pytest.raises(pmr.DataMismatchError, match="'x"):
        pmr.evidence(swapped, **QUIET)

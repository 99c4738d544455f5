"""Models off the textbook path get their right evidence, or the right verdict where they have none."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import special, stats

import pymc_razor as pmr
from tests.awkward import CASES, Y, gaussian
from tests.judging import METHODS, QUIET, assert_right, flags

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_awkward_models(name):
    model, exact = CASES[name]()
    assert_right(pmr.evidence(model, **QUIET), exact)


def flagged(model, **options):
    with pytest.warns(pmr.ReliabilityWarning):
        return pmr.evidence(model, **QUIET | options)


def test_data_that_only_a_logp_reads_are_followed():
    with pm.Model() as model:
        noise = pm.Data("noise", 1.0)
        pm.CustomDist("y", pm.Normal("mu"), logp=lambda y, mu: pm.logp(pm.Normal.dist(mu, noise), y), observed=Y)
    pmr.evidence(model, **QUIET)
    model.set_data("noise", 2.0)
    assert_right(pmr.evidence(model, **QUIET), gaussian(Y, 4 * np.eye(5) + 1))


def test_data_that_only_a_transform_reads_are_followed():
    with pm.Model() as model:
        end = pm.Data("end", 1.0)
        cut = transforms.Interval(bounds_fn=lambda *_: (None, end))
        pm.Normal("y", pm.Normal("mu", transform=cut, initval=-3.0), 0.01, observed=-3.0)
    pmr.evidence(model, **QUIET)
    model.set_data("end", -1.0)
    assert_right(pmr.evidence(model, **QUIET), stats.norm.logpdf(-3, 0, np.hypot(1, 0.01)) - stats.norm.logcdf(-1))


def test_an_array_changed_in_place_is_followed():
    x = np.linspace(1, 2, 5)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * x, 1, observed=Y)
    pmr.evidence(model, **QUIET)
    x[:] = np.arange(5)
    assert_right(pmr.evidence(model, **QUIET), gaussian(Y, np.eye(5) + np.outer(x, x)))


REFUTED = {
    "a law without parameters": lambda: pm.Binomial("y", 5, 1.0, observed=4),
    "a negative count": lambda: pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[3, -1]),
    "a negative lifetime": lambda: pm.LogNormal("y", pm.Normal("mu"), pm.HalfNormal("s"), observed=[2.0, -0.5]),
    "beyond every top": lambda: pm.Uniform("y", 0, pm.Uniform("top", 1, 2), observed=[0.5, 2.5]),
    "more successes than trials": lambda: pm.Binomial("y", pm.DiscreteUniform("n", 1, 6), 0.5, observed=8),
}


@pytest.mark.parametrize("name", REFUTED)
def test_a_refuted_model_has_no_evidence(name):
    with pm.Model() as model:
        REFUTED[name]()
    for method in METHODS[: 2 if name.startswith("more") else 3]:
        result = pmr.evidence(model, method=method, **QUIET)
        assert (result.log_evidence, result.error, result.reliable, result.method) == (-np.inf, 0, True, method)


def test_a_model_is_not_called_refuted_because_its_mass_is_hard_to_find():
    with pm.Model() as model:
        centre = pm.Normal("centre")
        pm.Uniform("y", centre - 1e-9, centre + 1e-9, observed=0.7)
    assert flags(flagged(model)) == {"no_mass"}
    assert_right(pmr.evidence(model, starts=[{"centre": 0.7}], **QUIET), stats.norm.logpdf(0.7))


@pytest.mark.parametrize("count", [2, 4])
def test_identical_data_with_a_free_scale_have_an_infinite_evidence(count):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 5), pm.Exponential("s", 1), observed=np.full(count, 1.5))
    result = flagged(model)
    assert "unbounded" in flags(result)
    assert result.error == np.inf


def test_data_on_a_known_mean_have_an_infinite_evidence():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("s"), observed=0.0)
    assert "float_range" in flags(flagged(model))


def test_identical_data_have_an_evidence_if_the_prior_keeps_the_scale_from_zero():
    with pm.Model() as model:
        s = pm.InverseGamma("variance", 2, 0.5) ** 0.5
        pm.Normal("y", pm.Normal("mu", 0, 3 * s), s, observed=np.full(3, 1.5))
    exact = stats.multivariate_t(shape=(np.eye(3) + 9) / 4, df=4).logpdf(np.full(3, 1.5))
    assert_right(pmr.evidence(model, **QUIET), exact)


@pytest.mark.parametrize("table", [[1.0, 5.0], [1, 5]], ids=["floats", "integers"])
def test_an_index_past_the_end_is_flagged_and_does_not_wrap_round(table):
    with pm.Model() as model:
        pm.Normal("y", pt.as_tensor(table)[pm.DiscreteUniform("k", 0, 2)], 1, observed=Y)
    result = flagged(model)
    assert flags(result) == {"nan_density"}
    exact = special.logsumexp(stats.norm.logpdf(Y[:, None], table).sum(axis=0)) - np.log(3)
    assert abs(result.log_evidence - exact) < 4 * result.error <= 0.2


def test_a_constraint_can_be_counted_as_likelihood():
    model, exact = CASES["ordered_by_a_potential"]()
    assert_right(pmr.evidence(model, prior_potentials=[], **QUIET), exact - np.log(6))


def test_a_constraint_beside_a_shared_improper_prior():
    def model_of(cut):
        with pm.Model() as model:
            effect = pm.Normal("effect", 0, 5)
            pm.Potential("sign", pt.switch(effect > cut, 0, -np.inf))
            s = pt.exp(pm.Flat("log_s"))
            pm.Normal("y", effect * s, s, observed=np.tile(Y + 3, 4))
        return model

    result = pmr.bayes_factor(model_of(0), model_of(-100), shared=["log_s"], **QUIET)
    assert result.log_bf == pytest.approx(np.log(2), abs=4 * result.error)


def test_pymc_extras_models():
    extras = pytest.importorskip("pymc_extras")
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.3)
        pm.Normal("y", pm.Normal("a", 2 * z) + pm.Normal("b", z) + pm.Bernoulli("k", 0.5), 1, observed=1.0)
    exact = np.log(np.array([0.35, 0.35, 0.15, 0.15]) @ stats.norm.pdf(1, [0, 1, 3, 4], 3**0.5))
    assert_right(pmr.evidence(extras.marginalize(model, ["z"]), **QUIET), exact)
    with pm.Model() as model:
        start = pm.Categorical.dist(p=[0.5, 0.5])
        extras.DiscreteMarkovChain("states", P=np.array([[0.9, 0.1], [0.4, 0.6]]), init_dist=start, steps=3)
    assert_right(pmr.evidence(model, **QUIET), 0.0)

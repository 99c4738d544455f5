"""The warning that a bound decides a comparison."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_razor as pmr
from pymc_razor.model.posterior import growth
from tests.judging import QUIET, log_integral

pytestmark = pytest.mark.slow

Y = np.array([0.9, 2.1, 1.4, -0.2, 1.7, 0.6, 1.1, 2.6])


def fitted(mean=None, spread="sigma", lower=1e-4, **options):
    with pm.Model() as model:
        mu = pm.Uniform(mean, -8, 8) if mean else 0
        pm.Normal("y", mu, pm.Uniform(spread, lower, 8), observed=Y)
    return pmr.evidence(pmr.jeffreys(model, **options), **QUIET)


def growths(result):
    return {(bound.variable, bound.side): bound.growth for bound in result.bounds}


def warned(models, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        pmr.compare(models, **options, **QUIET)
    return [str(w.message) for w in seen if w.category is pmr.BoundsWarning]


@pytest.fixture(scope="module")
def effect():
    return fitted("mu")


def test_a_result_holds_the_growth_of_its_volume(effect):
    """The prior is flat in mu, and 1 / sigma^2."""
    exact = {("mu", "lower"): np.log(10), ("mu", "upper"): np.log(10), ("sigma", "lower"): np.log(10)}
    assert growths(effect) == pytest.approx(exact | {("sigma", "upper"): 0}, abs=0.01)


def test_the_warning_depends_on_no_name_third_model_or_file(effect, tmp_path):
    effect.save(tmp_path / "effect.nc")
    with pm.Model() as third:
        pm.Normal("y", 1.3, 0.8, observed=Y)
    for null in (fitted(), fitted(spread="noise"), fitted(lower=1e-3)):
        models = {"third": third, "stored": az.from_netcdf(str(tmp_path / "effect.nc")), "null": null}
        (message,) = warned(models)
        assert "lower bound of 'sigma'" in message and "'stored' and 'null' by 2." in message


def test_equal_values_of_unlike_bounds_draw_no_warning():
    """The mean's upper bound is the null's upper bound on the spread."""
    assert not warned({"effect": fitted("mu", blocks=[["mu"], ["sigma"]]), "null": fitted(spread="noise")})


def test_a_bound_of_one_model_must_cost_more_than_a_flat_range_and_change_the_winner():
    with pm.Model() as pair:
        pm.Normal("y", pm.Uniform("mu", -8, 8, shape=2)[np.arange(8) % 2], 1, observed=Y)
    with pm.Model() as single:
        pm.Normal("y", pm.Uniform("m", -7, 7), 1, observed=Y)
    with pm.Model() as null:
        pm.Normal("y", 0, 1, observed=Y)
    pair, single, null = (pmr.evidence(m, **QUIET) for m in (pmr.jeffreys(pair), pmr.jeffreys(single), null))
    assert 0 < pair.log_evidence - null.log_evidence < 2 * np.log(10)
    assert ["by 4.6, and change the winner" in m for m in warned({"pair": pair, "null": null})] == [True, True]
    assert not warned({"pair": pair, "null": null}, prior_probs={"pair": 1000, "null": 1})
    close = {"single": np.exp(1 + null.log_evidence - single.log_evidence), "null": 1}
    assert not warned({"single": single, "null": null}, prior_probs=close)


def test_a_result_says_as_its_model_does_that_it_presses_on_a_bound():
    with pytest.warns(pmr.BoundsWarning, match="presses"):
        result = fitted("mu", bounds={"mu": (-8, 1)})
    assert ["presses on the upper bound of 'mu'" in m for m in warned({"stored": result.idata})] == [True]


@pytest.mark.parametrize("rounds", [growth.MOST_ROUNDS, 1])
def test_lines_that_disagree_give_way_to_sampling_and_that_to_an_integral(rounds, monkeypatch):
    """With two doses the prior is flat in the two arcsines of their probabilities, which a box cuts on the slant."""
    with pm.Model() as model:
        logit = pm.Uniform("a", -1, 1) + pm.Uniform("b", -9, 9) * np.array([1.0, 1.2])
        pm.Binomial("y", 30, logit_p=logit, observed=[14, 16])
    integrals, integrate = [], growth.volume_within
    monkeypatch.setattr(growth, "volume_within", lambda *args: integrals.append(args) or integrate(*args))
    monkeypatch.setattr(growth, "MOST_ROUNDS", rounds)
    with pytest.warns(pmr.BoundsWarning, match="presses"):
        result = pmr.evidence(pmr.jeffreys(model, random_seed=1), **QUIET)

    def log_density(a, b):
        return sum(special.log_expit(s * (a + b * x)) for s in (1, -1) for x in (1.0, 1.2)) / 2

    exact = log_integral(log_density, (-1, 19), (-9, 9)) - log_integral(log_density, (-1, 1), (-9, 9))
    assert growths(result)["a", "upper"] == pytest.approx(exact, abs=0.3)
    assert bool(integrals) == (rounds == 1)


def test_a_vector_grows_into_its_corners():
    """The information of a Poisson regression is X' diag(means) X."""
    design = np.array([[1.0, 1.0], [1.0, -0.5], [0.2, 1.0]])
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(design @ pm.Uniform("b", -0.2, 0.2, shape=2)), observed=[1, 2, 0])
    with pytest.warns(pmr.BoundsWarning, match="presses"):
        found = growths(pmr.evidence(pmr.jeffreys(model, random_seed=1), **QUIET))

    def log_density(u, v):
        means = np.exp(np.stack(np.broadcast_arrays(u, v), axis=-1) @ design.T)
        return np.linalg.slogdet(design.T * means[..., None, :] @ design)[1] / 2

    for side, ends in {"lower": (-3.8, 0.2), "upper": (-0.2, 3.8)}.items():
        exact = log_integral(log_density, ends, ends) - log_integral(log_density, (-0.2, 0.2), (-0.2, 0.2))
        assert found["b", side] == pytest.approx(exact, abs=0.3)


def test_other_bounds_count_beside_a_shared_prior():
    def model(size):
        with pm.Model() as model:
            mu = pm.Uniform("mu", -8, 8, shape=size)
            pm.Normal("y", mu[np.arange(8) % size], pm.HalfFlat("sigma"), observed=Y)
        return pmr.jeffreys(model, blocks=[["mu"], ["sigma"]])

    messages = warned({"one": model(1), "two": model(2)}, shared=["sigma"])
    assert ["bound of 'mu'" in m and "by 2.3" in m for m in messages] == [True, True]

"""What `jeffreys` and `volume` refuse, and what they say."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_razor as pmr

Y = [0.3, 1.2, -0.4]


def normal(y=Y, x=1.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu") * x + pm.Normal("kept"), pm.Uniform("sigma", 0.1, 10), observed=y)
    return model


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"bounds": {"sgima": (1, 2)}}, pmr.RazorError, "'sgima'.*Did you mean 'sigma'"),
        ({"var_names": ["nothing"]}, pmr.RazorError, "'nothing'.*Choose from"),
        ({"var_names": ["y"]}, pmr.RazorError, "'y', which is not a free variable"),
        ({"var_names": []}, pmr.RazorError, "empty"),
        ({"bounds": {"mu": (2, 1)}}, pmr.RazorError, "'mu' are reversed"),
        ({"bounds": {"mu": (np.nan, 1)}}, pmr.RazorError, "'mu'.*NaN"),
        ({"bounds": {"sigma": (1, 20)}}, pmr.RazorError, r"'sigma' reach outside its support, \(0.1, 10\)"),
        ({"bounds": {"mu": ([0, 1], 2)}}, pmr.RazorError, "'mu'.*shape"),
        ({"bounds": {"kept": (0, 1)}}, pmr.RazorError, "'kept'.*var_names"),
        ({"bounds": {"mu": 3}}, TypeError, "'mu' must be a pair"),
        ({"bounds": [(0, 1)]}, TypeError, "must be a dict"),
        ({"var_names": 3}, TypeError, "list of names"),
        ({"n_obs": 0}, pmr.RazorError, "positive"),
        ({"random_seed": "one"}, TypeError, "random_seed"),
        ({"blocks": [["mu"]]}, pmr.RazorError, "leaves out the swapped 'sigma'"),
        ({"constraints": ["mu"]}, pmr.RazorError, "not a Potential"),
        ({"latent": ["mu"]}, pmr.RazorError, "'mu' can be only one"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        pmr.jeffreys(normal(), **options)


@pytest.mark.parametrize(
    "body, options, error, message",
    [
        (lambda: pm.Normal("y", pm.Normal("mu"), observed=Y), {}, pmr.RazorError, "flat.*'mu'.*var_names"),
        (lambda: pm.Normal("y", pm.Flat("mu")), {}, pmr.RazorError, "Nothing is observed"),
        (lambda: pm.Normal("y", pm.Flat("mu"), observed=[1, np.inf]), {}, pmr.RazorError, "'y' hold 1 infinite"),
        (
            lambda: pm.Normal("y", pm.Flat("b") * np.array([1, np.inf, 2]), observed=Y),
            {},
            pmr.RazorError,
            "'y'.*infinite",
        ),
        (
            lambda: pm.Normal("y", pm.Flat("a") + 2 * pm.Flat("b"), observed=Y),
            {},
            pmr.SingularFisherError,
            "a by .1, b by -0.5|a by -1, b by .0.5",
        ),
        (lambda: pm.Normal("y", pm.Flat("b", shape=2)[0], observed=Y), {}, pmr.SingularFisherError, r"b\[1\]"),
        (lambda: pm.Normal("y", pt.floor(pm.Flat("step")), observed=Y), {}, pmr.SingularFisherError, "'step'"),
        (
            lambda: pm.Normal("y", pm.DiscreteUniform("k", 0, 3), observed=Y),
            {"var_names": ["k"]},
            pmr.UnsupportedModelError,
            "'k' is discrete",
        ),
        (
            lambda: pm.Normal("y", pm.Flat("b", shape=300), observed=np.zeros(300)),
            {},
            pmr.UnsupportedModelError,
            "limit is 200",
        ),
        (
            lambda: pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("b") * np.array(Y), observed=[0, 1, 1]),
            {"blocks": [["a"], ["b"]]},
            pmr.UnsupportedModelError,
            "'a' does not factorise from 'b'",
        ),
    ],
)
def test_bad_models(body, options, error, message):
    with pm.Model() as model:
        body()
    with pytest.raises(error, match=message):
        pmr.jeffreys(model, **options)


@pytest.mark.parametrize("function", [pmr.jeffreys, pmr.volume, pmr.fisher_information, pmr.evidence])
def test_something_that_is_not_a_model(function):
    with pytest.raises(TypeError, match="PyMC model, not dict"):
        function({})
    with pytest.raises(TypeError, match="with model"):
        function()


def test_a_model_must_be_swapped_once():
    with pytest.raises(pmr.RazorError, match=r"volume\(jeffreys"):
        pmr.volume(normal())
    with pytest.raises(pmr.RazorError, match="already"):
        pmr.jeffreys(pmr.jeffreys(normal()))


def test_a_potential_that_is_no_constraint_draws_a_warning():
    with normal() as model:
        pm.Potential("penalty", -pt.abs(model["mu"]))
    with pytest.warns(UserWarning, match="'penalty' counts as likelihood"):
        pmr.jeffreys(model, bounds={"mu": (-5, 5)})

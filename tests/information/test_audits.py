"""Wrong shortcuts are planted, and the audits must catch them. Right ones must raise no alarm."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.gradient import zero_grad
from scipy import special

import pymc_razor as pmr
from pymc_razor.information import layers, likelihoods, mixing, random_effects
from pymc_razor.information.terms import Term, scale_terms
from pymc_razor.model.latent import groups

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error:The closed form")]

X, GROUP, ONES = np.linspace(0.5, 3, 8), np.array([0, 0, 1, 1, 1, 2, 3, 3]), np.ones(8)


def information(body, point, **options):
    with pm.Model() as model:
        body()
    return pmr.fisher_information(model, **options)(point)


def plant(monkeypatch, spoil):
    right = likelihoods._closed_terms
    monkeypatch.setattr(
        likelihoods, "_closed_terms", lambda model_graph, rv: spoil(right(model_graph, rv), model_graph)
    )


@pytest.mark.parametrize(
    "spoil",
    [
        lambda terms, _: scale_terms(np.float64(1.25), terms),
        lambda terms, _: terms[:1],
        lambda terms, _: [*terms, Term(0.7, terms[0].x, terms[1].x)],
        lambda terms, model_graph: scale_terms(pt.switch(model_graph.free["m"].symbol < -0.01, 2.0, 1.0), terms),
    ],
    ids=["too large", "a term missing", "a false cross term", "wrong away from the start"],
)
def test_a_wrong_closed_form_gives_way_to_quadrature(spoil, monkeypatch):
    plant(monkeypatch, spoil)
    with pytest.warns(UserWarning, match="closed form.*'y'"):
        found = information(lambda: pm.Normal("y", pm.Flat("m") * X, pm.HalfFlat("s"), observed=X), {"m": -1, "s": 2})
    np.testing.assert_allclose(found, np.diag([X @ X / 4, 4]), atol=1e-6)


def test_a_wrong_closed_form_without_a_slower_route_is_refused(monkeypatch):
    plant(monkeypatch, lambda terms, _: scale_terms(np.float64(1.5), terms))
    with pytest.raises(pmr.UnsupportedModelError, match=r"simulated from 'y' have 0\.6\d* times"):
        information(lambda: pm.MvNormal("y", pm.Flat("m", shape=2), np.eye(2), observed=[1, 2]), {})


def rayleigh(**options):
    def logp(y, s):
        return pt.log(y / s**2) - y**2 / (2 * s**2)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Uniform("s", 0.5, 4), logp=logp, observed=X, **options)
    return model


def test_a_registered_formula_that_is_one_percent_off_does_not_reach_the_prior():
    model = rayleigh()
    pmr.register_information(model["y"])(lambda s: [[4.04 / s**2]])
    with pytest.warns(UserWarning, match="If you registered the formula"):
        swapped = pmr.jeffreys(model)
    assert pmr.volume(swapped).log_volume == pytest.approx(np.log(2 * np.log(8)), abs=1e-5)


def test_a_sampler_that_does_not_follow_its_density_raises_no_alarm():
    model = rayleigh(random=lambda s, rng, size: rng.exponential(s, size))
    pmr.register_information(model["y"])(lambda s: [[4 / s**2]])
    assert pmr.fisher_information(model)({"s": 2.0})[0, 0] == pytest.approx(8, rel=1e-12)


@pytest.mark.parametrize(
    "body, point, exact",
    [
        (lambda: pm.Bernoulli("y", pm.Uniform("t", 0, 1e-7), observed=0 * ONES), 1e-8, 8e8),
        (lambda: pm.Bernoulli("y", logit_p=2e5 * pm.Flat("t"), observed=[1]), 0.0, 1e10),
        (lambda: pm.Cauchy("y", 1e7, pm.HalfFlat("t"), observed=X), 2.0, 1.0),
        (lambda: pm.Gamma("y", pm.Uniform("t", 0, 0.01), 1, observed=X), 0.005, 8 * special.polygamma(1, 0.005)),
    ],
    ids=["rare events", "saturation", "heavy tails far out", "draws that underflow"],
)
def test_extreme_models_raise_no_alarm(body, point, exact):
    assert information(body, {"t": point})[0, 0] == pytest.approx(exact, rel=1e-6)


def test_steps_that_are_lost_in_rounding_refute_nothing():
    def body():
        pm.Normal("y", pm.Uniform("t", 1e12, 2e12), pm.Uniform("s", 0, 1e-3), observed=X)

    assert np.diag(information(body, {"t": 1.5e12, "s": 1e-4})) == pytest.approx([8e8, 16e8])


@pytest.mark.parametrize("m", [[2.0, 3.0, 5.0], [2.0, 0.0, 5.0]])
def test_a_product_of_parameters(m):
    slopes = np.array([m[1] * m[2], m[0] * m[2], m[0] * m[1]])
    found = information(lambda: pm.Normal("y", pm.Flat("m", shape=(1, 3)).prod(axis=1), observed=X), {"m": m})
    np.testing.assert_allclose(found, 8 * np.outer(slopes, slopes))


def normal_logp(mean):
    return lambda y, a, x: pm.logp(pm.Normal.dist(mean(a, x), 1), y)


@pytest.mark.parametrize(
    "body",
    [
        lambda a: pm.Normal("y", a + 2 * zero_grad(a), 1, observed=X),
        lambda a: pm.CustomDist("y", a, X, logp=normal_logp(lambda a, x: a + 2 * zero_grad(a)), observed=X),
        lambda a: pm.Normal("y", pt.set_subtensor(pt.zeros(2)[[1, 0, 1]], a * np.array([7, 6, 6])), observed=[0, 0]),
        lambda a: pm.Normal("y", pt.zeros(2)[[1, 0, 1]].set(a * np.array([7, 0, 6]))[[1, 0, 1]], observed=[0, 0, 0]),
    ],
    ids=["in a parameter", "in a logp", "a repeated index", "a repeated index that is read again"],
)
def test_wrong_derivatives_are_replaced(body):
    assert information(lambda: body(pm.Flat("a")), {"a": 0.3})[0, 0] == pytest.approx(72, rel=1e-6)


@pytest.mark.parametrize(
    "logp, exact",
    [
        (normal_logp(lambda a, x: a * (x - x.mean()) / x.std()), 8),
        (normal_logp(lambda a, x: a * x[::-1] * X), ((X * X[::-1]) ** 2).sum()),
        (normal_logp(lambda a, x: pt.exp(a * X)), ((X * np.exp(0.3 * X)) ** 2).sum()),
        (lambda y, a, x: pm.logp(pm.Normal.dist(a * x, 1), y).sum(), X @ X),
    ],
    ids=["standardises", "indexes", "closes over", "sums"],
)
def test_a_logp_that_treats_its_predictor_as_a_whole(logp, exact):
    found = information(lambda: pm.CustomDist("y", pm.Flat("a"), X, logp=logp, observed=ONES), {"a": 0.3})
    assert found[0, 0] == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("seen", [lambda y: pt.roll(y, 1), lambda y: y.mean(), lambda y: y - y[0]])
def test_a_logp_whose_rows_see_each_other_is_refused(seen):
    def logp(y, a):
        return pm.logp(pm.Normal.dist(a * seen(y), 1), y)

    with pytest.raises(pmr.UnsupportedModelError, match="cannot be drawn"):
        information(lambda: pm.CustomDist("y", pm.Flat("a"), logp=logp, observed=ONES), {})


def spread_information(tau, loadings, same):
    pattern = same * np.outer(loadings, loadings)
    change = np.linalg.solve(np.eye(len(pattern)) + tau**2 * pattern, 2 * tau * pattern)
    return np.trace(change @ change) / 2


@pytest.mark.parametrize(
    "form",
    [
        lambda xp, k: xp.maximum(X - k, 0),
        lambda xp, k: xp.where(k < X, X, 0.0),
        lambda xp, k: (k < X) * 2.0,
        lambda xp, k: xp.exp(-900 * (X - k) ** 2),
    ],
    ids=["knot", "switch", "indicator", "underflow"],
)
def test_groups_hold_wherever_a_knot_is(form):
    """No row has an effect anywhere near the knot's initial value."""

    def body():
        effects = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=4)[GROUP]
        pm.Normal("y", effects * form(pt, pm.Normal("k", 50, 30)), 1, observed=ONES)

    exact = spread_information(0.8, form(np, 1.2), GROUP[:, None] == GROUP)
    assert information(body, {"tau": 0.8, "k": 1.2})[0, 0] == pytest.approx(exact, rel=1e-8)


def test_groups_that_a_variable_chooses():
    def body():
        effects = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=4)
        pm.Normal("y", effects[pm.Categorical("g", np.ones(4) / 4, shape=8)], 1, observed=ONES)

    exact = spread_information(0.8, ONES, GROUP[:, None] == GROUP)
    assert information(body, {"tau": 0.8, "g": GROUP})[0, 0] == pytest.approx(exact, rel=1e-8)


def test_wrong_groups_give_way_to_one_group(monkeypatch):
    right = groups.generic_graphs
    monkeypatch.setattr(groups, "generic_graphs", lambda *given: [right(*given)[0] * (np.arange(8) != 3)])
    found = information(
        lambda: pm.Normal("y", pm.Normal("u", 0, pm.HalfFlat("tau"), shape=4)[GROUP], 1, observed=ONES), {"tau": 0.8}
    )
    assert found[0, 0] == pytest.approx(spread_information(0.8, ONES, GROUP[:, None] == GROUP), rel=1e-8)


@pytest.mark.parametrize("planted", [False, True])
def test_rows_are_merged_only_if_they_are_always_equal(planted, monkeypatch):
    """With a tiny spread, the information on the slope is that of a plain logistic regression."""
    if planted:
        monkeypatch.setattr(random_effects, "generic_graphs", lambda graphs, _: [pt.constant(ONES)])

    def body():
        effects, knot = pm.Normal("u", 0, pm.HalfFlat("tau"), shape=4)[GROUP], pm.Normal("k", 2 if planted else 50)
        pm.Bernoulli("y", logit_p=effects + pm.Flat("b") * pt.maximum(X - knot, 0), observed=ONES)

    after = np.maximum(X - 0.2, 0)
    exact = after**2 @ (special.expit(after) * special.expit(-after))
    assert information(body, {"tau": 1e-4, "b": 1.0, "k": 0.2})[1, 1] == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("planted", [False, True])
def test_a_jump_in_a_latent_variable_is_refused(planted, monkeypatch):
    if planted:
        monkeypatch.setattr(layers, "has_steps", lambda *_: False)

    def body():
        u = pm.Normal("u", pm.Flat("m"), 1, shape=8)
        pm.Normal("y", u + pt.floor(u), 1, observed=ONES)

    with pytest.raises(pmr.UnsupportedModelError, match="joint density" if planted else "linearly.*continuous"):
        information(body, {})


def test_a_coarse_grid_over_the_effects_gives_way_to_a_finer_one(monkeypatch):
    """A normal whose precision has a gamma distribution is Student's t."""
    monkeypatch.setattr(mixing, "_STEP", 0.5)
    monkeypatch.setattr(mixing, "_REACH", 7)
    monkeypatch.setattr(mixing, "LARGEST_GAP", np.inf)
    found = information(
        lambda: pm.Normal("y", 0, pm.Gamma("p", 2, pm.HalfFlat("b"), shape=8) ** -0.5, observed=X), {"b": 1.0}
    )
    assert found[0, 0] == pytest.approx(8 * 2 / 7, rel=1e-4)

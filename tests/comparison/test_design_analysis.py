"""The chance of a decisive study, and the Bayes factors of many data sets at once."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, optimize, special, stats

import pymc_razor as pmr
from pymc_razor.diagnostics import failed
from pymc_razor.planning import data_sets, evidences
from tests.judging import QUIET


def coin(p=None, y=(0,)):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Uniform("p") if p is None else p, observed=y)
    return model


def t_test(has_effect):
    with pm.Model() as model:
        sigma = pt.exp(pm.Flat("log_sigma"))
        pm.Normal("y", sigma * pm.Cauchy("delta", 0, 0.5**0.5) if has_effect else 0, sigma, observed=[0.0, 1.0])
    return model


def assert_chance(plan, name, exact):
    assert (np.abs(plan[name] - exact) < 4 * plan[f"{name}_error"]).all(), (plan[name].values, exact)
    assert (plan[f"{name}_error"] < 0.04).all()


@pytest.fixture
def drawn(monkeypatch):
    """The data sets that the next analysis simulates."""
    found, draw = [], data_sets.ObservedInBoth.draw
    monkeypatch.setattr(data_sets.ObservedInBoth, "draw", lambda *args: found.append(draw(*args)) or found[-1])
    return found


@pytest.mark.parametrize("truth", [stats.bernoulli(0.6), pd.Series([True, True, True, False, False])])
def test_a_coin_has_its_binomial_chances_both_ways(truth):
    plan, heads = pmr.design_analysis(coin(), coin(0.5), truth, 60, log_bf=1, simulations=400, **QUIET), np.arange(61)
    log_bf, chances = special.betaln(heads + 1, 61 - heads) + 60 * np.log(2), stats.binom.pmf(heads, 60, 0.6)
    assert_chance(plan, "for_a", chances[log_bf > 1].sum())
    assert_chance(plan, "for_b", chances[log_bf < -1].sum())
    assert plan["log_razor_bf"].item() == pytest.approx(log_bf[36], abs=1e-3)


@pytest.mark.slow
def test_a_default_t_test_has_the_power_of_the_noncentral_t():
    def log_bf(t, n):
        def integrand(g):
            ratio = (1 + t**2 / (1 + n * g) / (n - 1)) / (1 + t**2 / (n - 1))
            return (1 + n * g) ** -0.5 * ratio ** (-n / 2) * stats.invgamma.pdf(g, 0.5, scale=0.25)

        return np.log(integrate.quad(integrand, 0, np.inf)[0])

    n = np.array([40, 10])
    needed = np.array([optimize.brentq(lambda t, n=size: log_bf(t, n) - np.log(10), 0, 8) for size in n])
    plan = pmr.design_analysis(t_test(True), t_test(False), stats.norm(1.5, 3), n, shared=["log_sigma"], **QUIET)
    assert_chance(plan, "for_a", stats.nct.sf(needed, n - 1, 0.5 * np.sqrt(n)))


def dose_response(has_slope, dose, y):
    with pm.Model() as model:
        level = pm.StudentT("level", 3) + (pm.Laplace("slope", 0, 1) * dose if has_slope else 0)
        pm.NegativeBinomial("y", mu=pt.exp(level), alpha=pm.LogNormal("alpha", 1, 1), observed=y)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("is_pilot", [False, True])
def test_it_agrees_with_a_loop_of_bayes_factors(is_pilot, drawn):
    dose, pilot = np.linspace(-1, 1, 6), np.array([0, 2, 1, 5, 3, 9])
    truth = pilot if is_pilot else pm.Poisson.dist(np.exp(1 + 0.7 * dose))
    plan = pmr.design_analysis(
        *(dose_response(has, dose, pilot) for has in (True, False)), truth, 15, simulations=40, **QUIET
    )
    z = []
    for i in range(8):
        counts = drawn[0].counts[i].astype(int).ravel()
        x, y = np.resize(dose, counts.size).repeat(counts), drawn[0].outcomes[i].ravel().repeat(counts)
        assert len(y) == 15
        one, found = (
            pmr.bayes_factor(dose_response(True, x, y), dose_response(False, x, y), **QUIET),
            plan.isel(n=0, simulation=i),
        )
        z.append(float((found["log_bf"] - one.log_bf) / np.hypot(found["log_bf_error"], one.error)))
    assert plan["reliable"].all() and plan["log_bf_error"].max() < 0.08
    assert np.abs(z).max() < 4


@pytest.mark.slow
def test_a_posterior_with_two_peaks_gets_both(drawn):
    def squared(scale):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("theta", 0.5, scale) ** 2 if scale else 0, 1, observed=[0.0])
        return model

    plan, theta = (
        pmr.design_analysis(squared(2), squared(0), stats.norm(2), 30, simulations=12, **QUIET),
        np.linspace(-3, 3, 6001),
    )
    exponents = (
        np.outer(drawn[0].outcomes.sum(axis=(1, 2)), theta**2) - 15 * theta**4 + stats.norm.logpdf(theta, 0.5, 2)
    )
    exact = special.logsumexp(exponents, axis=1) + np.log(1e-3)
    assert (np.abs(plan["log_bf"] - exact) < 4 * plan["log_bf_error"] + 1e-3).all()
    assert plan["log_bf_error"].max() < 0.06


def test_a_fault_in_the_quick_way_is_caught_and_flags_are_counted(monkeypatch):
    quick, full, calls = evidences.many_integrals, evidences.integrate, []

    def flagging(posterior, options):
        calls.append(found := full(posterior, options))
        return evidences.replace(found, diagnostics=(failed("budget", 1, 0),)) if len(calls) == 4 else found

    monkeypatch.setattr(evidences, "many_integrals", lambda *args: quick(*args) + np.array([[1], [0]]))
    monkeypatch.setattr(evidences, "integrate", flagging)
    with pytest.warns(pmr.ReliabilityWarning, match="1 of the 6 simulations.*'budget'"):
        plan = pmr.design_analysis(coin(), coin(0.5), [1], 3, simulations=6, **QUIET)
    np.testing.assert_allclose(plan["log_bf"], np.log(2), atol=0.05)
    assert plan["flagged"].item() == 1 and plan["for_a_error"].item() > 1 / 6
    assert "flagged" in pmr.plot_design(plan).get_legend_handles_labels()[1]


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"truth": stats.norm()}, pmr.DataMismatchError, "continuous"),
        ({"truth": [0.5, 1]}, pmr.DataMismatchError, "whole numbers"),
        ({"truth": [1, np.nan]}, pmr.RazorError, "missing"),
        ({"truth": [(stats.bernoulli(0.5), 5), (stats.bernoulli(0.6), None)]}, pmr.UnsupportedModelError, "changes"),
        ({"n": 2.5}, pmr.RazorError, "whole"),
        ({"n": 10**7}, pmr.RazorError, "limit of 100,000,000"),
        ({"simulations": 1.5}, TypeError, "whole number"),
        ({"b": lambda: coin(0.5, [0, 1])}, pmr.DataMismatchError, "different designs"),
        (
            {"a": lambda: coin([0.2, 0.4], [0, 1]), "b": lambda: coin(0.5, [0, 1]), "truth": [0, 1, 1]},
            pmr.DataMismatchError,
            "each row",
        ),
    ],
)
def test_bad_input(changes, error, words):
    given = {"a": coin, "b": lambda: coin(0.5), "truth": stats.bernoulli(0.6), "n": 10} | changes
    with pytest.raises(error, match=words):
        pmr.design_analysis(**given | {name: given[name]() for name in "ab"})


def test_both_models_count_in_the_unit_of_a_jeffreys_prior():
    with pm.Model() as flat:
        pm.Binomial("y", 10, pm.Uniform("p"), observed=[0])
    with pm.Model() as fair:
        pm.Binomial("y", 10, 0.5, observed=[0])
    arguments, heads = (fair, pmr.jeffreys(flat, n_obs=10), stats.binom(10, 0.7)), np.arange(41)
    log_bf = special.betaln(heads + 0.5, 40.5 - heads) - np.log(np.pi) + 40 * np.log(2)
    plan = pmr.design_analysis(*arguments, 40, simulations=300, **QUIET)
    assert_chance(plan, "for_b", stats.binom.pmf(heads, 40, 0.7)[log_bf > np.log(10)].sum())
    with pytest.raises(pmr.RazorError, match="counts as 10 observations"):
        pmr.design_analysis(*arguments, 45)


def test_a_part_of_a_design_is_shared_among_its_variables_by_chance(drawn):
    def both(p):
        with pm.Model() as model:
            pm.Bernoulli("few", p, observed=[0])
            pm.Bernoulli("many", 0.5, observed=[0] * 9)
        return model

    truth = dict.fromkeys(["few", "many"], stats.bernoulli(1))
    plan = pmr.design_analysis(both(0.9), both(0.5), truth, 14, log_bf=1, simulations=400, **QUIET)
    assert (drawn[0].counts.sum(axis=(1, 2)) + drawn[1].counts.sum(axis=(1, 2)) == 14).all()
    assert_chance(plan, "for_a", 0.4)


def test_paired_pilot_data_stay_paired():
    """In each row the two differ by 1, which alone decides between these models."""

    def shifted(gap):
        with pm.Model() as model:
            pm.Normal("y", np.array([-gap, gap]) / 2, 1, observed=np.zeros((3, 2)))
        return model

    pilot = np.array([[-5], [0], [1], [8]]) + np.array([0, 1])
    plan = pmr.design_analysis(shifted(1), shifted(0), pilot, 20, simulations=20, **QUIET)
    np.testing.assert_allclose(plan["log_bf"], 10 / 4)

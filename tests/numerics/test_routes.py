"""The loop of routes and checks, on a plain function of arrays."""

import dataclasses
import numbers
import pickle

import numpy as np
import pytest
from scipy import stats

from pymc_razor.diagnostics import failed
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Integral, Target
from pymc_razor.numerics.integration import integrator
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.integration.routes import BY_BRIDGE, BY_SMC
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.integration.weighting import OneStep
from pymc_razor.numerics.search.clues import Clues

LOG_MASS = 3.0
# So near to normal that the routes work in the first coordinates.
SHAPE = 12


def survey_of(seed):
    def value(x):
        return LOG_MASS + stats.loggamma.logpdf(x, SHAPE).sum(axis=1)

    budget, broad = Budget(), SearchDensity(np.zeros(2), np.full(2, 3.0))
    target = budget.metered(Target(2, value, lambda x: (value(x), SHAPE - np.exp(x))))
    return Survey(target, broad, np.zeros((1, 2)), Clues(), budget, np.random.default_rng(seed))


def leaves(thing):
    if dataclasses.is_dataclass(thing):
        thing = tuple(getattr(thing, field.name) for field in dataclasses.fields(thing))
    return [leaf for part in thing for leaf in leaves(part)] if isinstance(thing, tuple) else [thing]


@pytest.mark.parametrize(
    "name",
    ["importance sampling from the peaks", "SMC from the peaks", "SMC from a fitted start", "bridge from the peaks"],
)
def test_a_stored_state_goes_on_in_a_fresh_survey(name):
    (route,) = (route for route in BY_SMC + BY_BRIDGE if route.name == name)
    with np.errstate(all="ignore"):
        state = route.start(first := survey_of(0), 0.003)
        state, result = route.step(first, state)
        assert all(isinstance(leaf, numbers.Number | np.ndarray | np.bool_) for leaf in leaves(state))
        state, second = pickle.loads(pickle.dumps(state)), survey_of(1)
        while not state.is_finished:
            state, result = route.step(second, state)
    assert result.error <= 0.003
    assert result.log_value == pytest.approx(LOG_MASS, abs=4 * result.error)


class Guess:
    """A route that is wrong, and sure of itself."""

    name = "guess"

    def applies(self, survey, earlier):
        return True

    def start(self, survey, precision):
        return OneStep()

    def step(self, survey, state):
        draws = np.log(survey.rng.gamma(SHAPE, size=(4, 500, 2)))
        return OneStep(is_finished=True), Integral(LOG_MASS + 1, 0.001, "guess", draws=draws)


def test_a_new_route_is_taken_until_a_new_check_rejects_it(monkeypatch):
    def check(survey, attempt):
        is_far = attempt.result.log_value > survey.peaks.modes[0].log_mass + 0.5
        return attempt.result.flagged(failed("truncation", 1, 0)) if is_far else attempt.result

    with np.errstate(all="ignore"):
        assert Integrator(survey_of(0)).estimate([Guess(), *BY_SMC], 0.05).method == "guess"
        monkeypatch.setattr(integrator, "CHECKS", [*integrator.CHECKS, check])
        result = Integrator(survey_of(0)).estimate([Guess(), *BY_SMC], 0.05)
    assert (result.method, result.diagnostics) == ("smc", ())
    assert result.log_value == pytest.approx(LOG_MASS, abs=4 * result.error)

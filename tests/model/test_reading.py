"""What kind of thing a variable or a Potential is."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_razor.model.reading.constraints import constraints_of
from pymc_razor.model.reading.model_graph import takes_whole_values

POTENTIALS = {
    "switch": (lambda x, y: pt.switch(x[0] < x[1], 0, -np.inf), True),
    "for each entry": (lambda x, y: pt.where(x < 0, -np.inf, 0.0), True),
    "sums": (lambda x, y: pt.where(x < 0, -np.inf, 0.0).sum() + pt.switch(x[0] < 1, 0, -np.inf), True),
    "logarithm": (lambda x, y: pt.log(pt.switch(pt.all(pt.diff(x) > 0), 1, 0)), True),
    "product of conditions": (lambda x, y: pt.log((x[0] > 0) * (x[1] > 0) * 1.0), True),
    "penalty": (lambda x, y: pt.switch(x[0] < x[1], 0, -1e3), False),
    "soft beyond a point": (lambda x, y: pt.switch(x < 50, 0, -(x**2)), False),
    "count of conditions": (lambda x, y: pt.log((x > 0).sum()), False),
    "reads the data": (lambda x, y: pt.switch(x[0] > y.max(), 0, -np.inf), False),
}


@pytest.mark.parametrize("name", POTENTIALS)
def test_constraints(name):
    potential, expected = POTENTIALS[name]
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Potential("p", potential(x, pm.Normal("y", x, observed=[1.0, 2.0])))
    assert constraints_of(model) == ["p"] * expected


def counts(p):
    return pm.Truncated.dist(pm.Geometric.dist(p), lower=1, upper=9)


def derived(function):
    return pm.CustomDist.dist(2.0, dist=lambda s, size: function(pm.Normal.dist(0, s, size=size)))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: counts(0.5), True),
        (lambda: pm.Mixture.dist([0.5, 0.5], [counts(0.5), counts(0.2)]), True),
        (lambda: pm.Censored.dist(pm.Poisson.dist(3), None, 5), True),
        (lambda: pm.HurdlePoisson.dist(0.5, 3), True),
        (lambda: derived(pt.round), True),
        (lambda: derived(lambda x: pt.floor(x) + 1), True),
        (lambda: derived(lambda x: pt.clip(x, 0, 1)), False),
        (lambda: pm.HurdleGamma.dist(0.5, 3, 1), False),
        (lambda: pm.NormalMixture.dist([0.5, 0.5], [0, 1], 1), False),
    ],
)
def test_whole_values(build, expected):
    assert takes_whole_values(build()) == expected

"""Each mistake gets an error that names it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_razor as pmr
from pymc_razor import Canonical, ImproperPriorError, MaxEnt, RazorError, UnsupportedModelError
from tests.priors.maxent.tools import die, gamma, normal, positive

Normal, Uniform = pm.Normal.dist, pm.Uniform.dist


def same(x):
    return x


def hierarchy(family=positive, **options):
    return pmr.hierarchical_maxent("x", family(), **options)


def match(base, statistic, target):
    return pmr.match_marginal("x", base, statistic, target)


def tilt(means, at):
    MaxEnt("x", die(), means=means)
    return pmr.log_tilt(None, "x", at)


def implied(variable, statistic=same, **options):
    return pmr.implied_prior(None, variable.name, statistic, **options)


MISTAKES = [
    # Families.
    (RazorError, r"dependent: \+1 \* f\[0\] -0.5 \* f\[1\]", lambda: Canonical(lambda x: [x, 2 * x + 1], Normal())),
    (RazorError, "dependent", lambda: Canonical(lambda k: [k, k**2], pm.Bernoulli.dist(0.5))),
    (RazorError, "dependent", lambda: Canonical(lambda x: [pt.sin(x) ** 2, pt.cos(x) ** 2], Uniform())),
    (RazorError, "do not tame", lambda: Canonical(same, pm.Flat.dist())),
    (RazorError, "not finite at", lambda: Canonical(pt.log, Normal())),
    (RazorError, "not finite at", lambda: Canonical(pt.log, pm.Poisson.dist(3))),
    (RazorError, "no mass", lambda: Canonical(same, Normal(0, -1))),
    (RazorError, "unnamed", lambda: Canonical(same, pm.Normal("base"))),
    (TypeError, "PyMC distribution", lambda: Canonical(same, stats.norm())),
    (TypeError, "function of a tensor", lambda: Canonical([same], Normal())),
    (TypeError, "must return a tensor", lambda: Canonical(lambda x: [x, 1.0], Normal())),
    (UnsupportedModelError, "depend on other", lambda: Canonical(same, Normal(pm.Normal("mu")))),
    (UnsupportedModelError, "other than its argument", lambda: Canonical(lambda x: x * pm.Normal("a"), Normal())),
    (UnsupportedModelError, "point masses", lambda: Canonical(same, pm.Censored.dist(Normal(), 0, 1))),
    (UnsupportedModelError, "limit is 32", lambda: Canonical(lambda x: [x] * 33, Normal())),
    (UnsupportedModelError, "1,048,576", lambda: Canonical(lambda s: s[1:] @ s[:-1], pm.Bernoulli.dist(0.5, shape=21))),
    (UnsupportedModelError, "otherwise 3 entries", lambda: Canonical(pt.max, Normal(shape=4))),
    (UnsupportedModelError, "100,000", lambda: Canonical(pt.sum, Normal(shape=10**7))),
    # Parameters.
    (RazorError, "between 1 and 6", lambda: MaxEnt.dist(die(), means=[6])),
    (RazorError, "between 0 and 100", lambda: Canonical(same, Uniform(0, 100)).multipliers([120])),
    (RazorError, "contradict", lambda: normal().multipliers([5, 1])),
    (RazorError, "contradict", lambda: gamma().multipliers([1, 0.1])),
    (RazorError, "heavier tail", lambda: Canonical(same, pm.LogNormal.dist()).multipliers([5])),
    (RazorError, "diverges.*below 0", lambda: positive().log_partition([1])),
    (RazorError, "diverges.*below 2", lambda: Canonical(same, pm.Exponential.dist(2)).means([3])),
    (RazorError, "diverges", lambda: Canonical(pt.sqr, pm.Poisson.dist(1)).log_partition([1e-3])),
    (RazorError, "diverges", lambda: Canonical(pt.prod, pm.Poisson.dist(1, shape=2)).log_partition([0.01])),
    (RazorError, "diverges", lambda: Canonical(lambda x: x.prod() ** 2, Normal(shape=2)).log_partition([1e-4])),
    (RazorError, "diverges.*finite at", lambda: MaxEnt.dist(gamma(), multipliers=[-1, -2])),
    (RazorError, "not finite", lambda: MaxEnt.dist(die(), means=[np.nan])),
    (RazorError, "one for each feature: 2", lambda: MaxEnt.dist(gamma(), means=[1])),
    (RazorError, "exactly one", lambda: MaxEnt.dist(die())),
    (RazorError, "exactly one", lambda: MaxEnt.dist(die(), means=[3], multipliers=[0])),
    (RazorError, "must end in", lambda: MaxEnt.dist(Canonical(pt.sum, Normal(shape=3)), means=[1], shape=4)),
    (TypeError, "numbers or tensors", lambda: MaxEnt.dist(die(), means="three")),
    (TypeError, "must be a Canonical", lambda: MaxEnt.dist(Normal(), means=[1])),
    # Hierarchies.
    (RazorError, "not random", lambda: hierarchy(means=[1.0])),
    (RazorError, "outside the family", lambda: hierarchy(means=Uniform(-2, -1))),
    (RazorError, 'or "jeffreys"', lambda: hierarchy(means="flat")),
    (RazorError, "apply only", lambda: hierarchy(means=Uniform(), bounds=(0, 1))),
    (RazorError, "reversed", lambda: hierarchy(means="jeffreys", bounds=(2, 1))),
    (RazorError, "or 2 of them", lambda: hierarchy(gamma, means="jeffreys", bounds=([1, 2, 3], 9))),
    (RazorError, r"between \[1\] and \[6\]", lambda: hierarchy(die, means="jeffreys", bounds=(0, 5))),
    (RazorError, "Move or widen", lambda: hierarchy(multipliers="jeffreys", bounds=(1, 2))),
    (RazorError, "already has", lambda: (pm.Normal("x_means"), hierarchy(means=Uniform()))),
    (TypeError, "a pair", lambda: hierarchy(means="jeffreys", bounds={"x": (1, 2)})),
    (ImproperPriorError, "lower and upper end", lambda: hierarchy(means="jeffreys")),
    (ImproperPriorError, "corner", lambda: hierarchy(normal, means="jeffreys", bounds=([-5, 1], [5, 30]))),
    (RazorError, "between 1 and 6", lambda: tilt([3], [7])),
    (RazorError, "must be finite", lambda: tilt([3], [np.inf])),
    (UnsupportedModelError, "different multipliers", lambda: tilt([[3], [4]], [3])),
    (RazorError, "maximum-entropy variable", lambda: pmr.log_tilt(None, pm.Normal("x").name, [0])),
    # Marginals.
    (RazorError, "0.0124 of its mass.*between 0 and 1", lambda: match(Uniform(shape=9), pt.mean, Normal(0.5, 0.2))),
    (RazorError, "1.93e-06 of its mass", lambda: match(Uniform(shape=9), pt.mean, Normal(0.5, 0.5 / 4.7608))),
    (RazorError, "0.0124 of its mass.*between 0 and 1", lambda: match(Uniform(shape=5), pt.max, Normal(0.5, 0.2))),
    (RazorError, "from 0 to 9", lambda: match(pm.Bernoulli.dist(0.5, shape=9), pt.sum, pm.Poisson.dist(5))),
    (RazorError, "continuous `target`", lambda: match(pm.Bernoulli.dist(0.5, shape=9), pt.mean, Uniform())),
    (RazorError, "point masses", lambda: match(Normal(shape=3), lambda x: pt.maximum(x.max(), 0), Uniform())),
    (RazorError, "not a whole number", lambda: match(Normal(shape=3), pt.max, pm.Poisson.dist(1))),
    (RazorError, "constant", lambda: match(Normal(shape=9), lambda x: 0 * x.max(), Normal())),
    (RazorError, "describes 1", lambda: match(Normal(shape=9), lambda x: [x.min(), x.max()], Normal())),
    (ImproperPriorError, "total mass", lambda: match(Normal(shape=9), pt.sum, pm.Flat.dist())),
    (UnsupportedModelError, "limit is 2", lambda: match(Normal(shape=3), same, Normal(shape=3))),
    (UnsupportedModelError, "limit is 200", lambda: match(Normal(shape=201), pt.max, Normal())),
    (UnsupportedModelError, "wide bounds", lambda: match(pm.Flat.dist(shape=9), pt.mean, Normal())),
    # Implied priors.
    (ImproperPriorError, "'mu' is improper", lambda: implied(pm.Normal("x", pm.Flat("mu")))),
    (RazorError, "positive whole number", lambda: implied(pm.Normal("x"), draws=0)),
    (RazorError, "Did you mean 'slope'", lambda: (pm.Normal("slope"), pmr.implied_prior(None, "slop", same))),
    (TypeError, "function of a tensor", lambda: implied(pm.Normal("x"), "mean")),
]


@pytest.mark.parametrize(("error", "message", "call"), MISTAKES, ids=[message for _, message, _ in MISTAKES])
def test_a_mistake_is_named(error, message, call):
    with pm.Model(), pytest.raises(error, match=message):
        call()


@pytest.mark.slow
def test_two_targets_that_cannot_hold_together():
    """On (0, 1), the variance is below mean * (1 - mean)."""
    with pm.Model(), pytest.raises(RazorError, match="combinations"):
        match(Uniform(shape=20), lambda x: [x.mean(), x.std()], [Uniform(0.1, 0.9), Uniform(0.1, 0.45)])


def test_a_hyperprior_partly_outside_the_family():
    with pm.Model() as model, pytest.warns(UserWarning, match="outside the family"):
        hierarchy(die, means=Uniform(3, 7), shape=3)
    with pytest.raises(RazorError, match=r"ranges are \(1, 6\)"):
        pmr.implied_prior(model, "x", pt.mean, random_seed=1)

"""Random effects under any likelihood and link, against sums over all outcomes and against normal theory."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from tests.judging import QUIET

X = np.array([-1.0, -0.2, 0.4, 1.0])
GROUPS = 6
GROUP, ROW_X = np.repeat(np.arange(GROUPS), len(X)), np.tile(X, GROUPS)


def normal_grid(dim, count):
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    index = np.array(list(itertools.product(range(count), repeat=dim)))
    return nodes[index], (weights / weights.sum())[index].prod(axis=1)


def summed_information(masses, point):
    slopes = np.array([(masses(point + h) - masses(point - h)) / 2e-5 for h in 1e-5 * np.eye(len(point))])
    return (slopes / masses(point)) @ slopes.T


def simulated(model):
    with pytest.warns(UserWarning, match="estimated by simulation"):
        return pmr.fisher_information(model)


def binary_masses(link, loadings, count=24):
    """From (intercept, slope, spreads...) to the chance of each of a group's outcomes."""
    z, weights = normal_grid(loadings.shape[1], count)
    outcomes = np.array(list(itertools.product([0, 1], repeat=len(X))))

    def masses(t):
        p = link(t[0] + t[1] * X + (z * t[2:]) @ loadings.T)
        return np.where(outcomes[:, None], p, 1 - p).prod(axis=2) @ weights

    return masses


def assert_close(found, exact, error=0.025):
    assert np.abs((found - exact) / np.sqrt(np.outer(np.diag(exact), np.diag(exact)))).max() < error, (found, exact)


@pytest.mark.parametrize(
    ("link", "graph", "effects", "is_centred"),
    [
        (special.ndtr, pm.math.invprobit, 1, True),
        pytest.param(
            lambda x: -np.expm1(-np.exp(x)), lambda x: -pt.expm1(-pt.exp(x)), 1, False, marks=pytest.mark.slow
        ),
        pytest.param(special.expit, pt.sigmoid, 2, False, marks=pytest.mark.slow),
        pytest.param(special.expit, pt.sigmoid, 3, True, marks=pytest.mark.slow),
    ],
)
def test_binary_groups_agree_with_the_sum_over_their_outcomes(link, graph, effects, is_centred):
    loadings = np.vander(X, effects, increasing=True)
    with pm.Model() as model:
        b, tau = pm.Flat("b", shape=2), pm.HalfFlat("tau", shape=effects)
        u = pm.Normal("u", 0, tau if is_centred else 1, shape=(GROUPS, effects)) * (1 if is_centred else tau)
        eta = b[0] + b[1] * ROW_X + (u[GROUP] * np.tile(loadings, (GROUPS, 1))).sum(axis=1)
        pm.Bernoulli("y", graph(eta), observed=ROW_X > 0)
    point = np.array([-0.3, 0.8, 1.3, 0.9, 0.6])[: 2 + effects]
    found = simulated(model)({"b": point[:2], "tau": point[2:]})
    assert_close(found, GROUPS * summed_information(binary_masses(link, loadings, 60 // effects), point))


@pytest.mark.slow
def test_the_errors_of_a_simulated_information_are_those_that_it_makes():
    with pm.Model() as model:
        b, tau = pm.Flat("b", shape=2), pm.HalfFlat("tau", shape=1)
        eta = b[0] + b[1] * ROW_X + pm.Normal("u", 0, tau, shape=GROUPS)[GROUP]
        pm.Bernoulli("y", pm.math.invprobit(eta), observed=ROW_X > 0)
    information, masses, z = simulated(model), binary_masses(special.ndtr, np.ones((len(X), 1)), 60), []
    for point in np.random.default_rng(0).uniform([-1, -1, 0.3], 1.5, (4, 3)):
        named = {"b": point[:2], "tau": point[2:]}
        z.append((information(named) - GROUPS * summed_information(masses, point)) / information.error(named))
    assert np.abs(z).max() < 4
    assert np.sqrt(np.mean(np.square(z))) > 0.4


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0.8, 0.002])
def test_correlated_slopes_under_a_lognormal_have_the_information_of_its_logarithm(sigma):
    """With little noise the data fix the effects, and a score is a small difference of large terms."""
    design = np.vander(X, 2, increasing=True)
    with pm.Model() as model:
        b, tau, rho = pm.Flat("b", shape=2), pm.HalfFlat("tau", shape=2), pm.Uniform("rho", -1, 1)
        u = pm.MvNormal("u", b, pt.outer(tau, tau) * (np.eye(2) + rho * (1 - np.eye(2))), shape=(GROUPS, 2))
        # pm.LogNormal would get the exact rule.
        pm.CustomDist(
            "y",
            u[GROUP, 0] + u[GROUP, 1] * ROW_X,
            pm.HalfFlat("sigma"),
            dist=lambda mean, sigma, size: pt.exp(pm.Normal.dist(mean, sigma, size=size)),
            observed=np.ones(len(GROUP)),
        )

    def cov(t):
        return design @ (np.outer(t[:2], t[:2]) * [[1, t[2]], [t[2], 1]]) @ design.T + t[3] ** 2 * np.eye(len(X))

    point = np.array([1.2, 0.7, 0.4, sigma])
    changes = [np.linalg.solve(cov(point), cov(point + h) - cov(point - h)) / 2e-4 for h in 1e-4 * np.eye(4)]
    exact = np.zeros((6, 6))
    exact[:2, :2], exact[2:, 2:] = (
        design.T @ np.linalg.solve(cov(point), design),
        np.einsum("aij,bji->ab", changes, changes) / 2,
    )
    found = simulated(model)({"b": [0.5, -1], "tau": point[:2], "rho": 0.4, "sigma": sigma})
    assert_close(found, GROUPS * exact, 0.035)


@pytest.mark.slow
def test_the_evidence_of_a_probit_model_with_random_intercepts():
    y = np.array([[0, 0, 0, 1], [1, 1, 1, 1], [0, 0, 0, 0], [0, 1, 1, 1], [1, 0, 1, 1], [0, 0, 0, 0]])
    with pm.Model() as model:
        u = pm.Normal("u", pm.Uniform("b", -2, 2), pm.Uniform("tau", 0, 3), shape=GROUPS)
        pm.Bernoulli("y", pm.math.invprobit(u[GROUP] + 0.5 * ROW_X), observed=y.ravel())
    whole = binary_masses(special.ndtr, np.ones((len(X), 1)), 80)

    def masses(t):
        return whole(np.array([t[0], 0.5, t[1]]))

    nodes, weights = special.roots_legendre(20)
    points = np.array(list(itertools.product(2 * nodes, 1.5 + 1.5 * nodes)))
    prior = (
        3 * np.outer(weights, weights).ravel() * [np.linalg.det(summed_information(masses, t)) ** 0.5 for t in points]
    )
    likelihood = np.array([masses(t)[y @ [8, 4, 2, 1]].prod() for t in points])
    swapped = pmr.jeffreys(model, random_seed=1)
    result, volume = pmr.evidence(swapped, **QUIET), pmr.volume(swapped)
    assert result.reliable
    assert abs(result.log_evidence - np.log(prior @ likelihood / prior.sum())) < 4 * result.error < 0.15
    assert abs(volume.log_volume - np.log(prior.sum() / len(X))) < 4 * volume.error < 0.08
    with pytest.raises(pmr.UnsupportedModelError, match="simulated"):
        pmr.bounds_sensitivity({"probit": swapped})


@pytest.mark.slow
def test_a_series_of_counts_gets_a_smooth_prior_and_needs_bounds():
    """A two-state chain that keeps its state with chance p has the information of as many coin tosses."""

    def logp(y, p):
        return pt.concatenate([np.log([0.5]), pt.log(pt.switch(pt.eq(y[1:], y[:-1]), p, 1 - p))])

    def random(p, rng=None, size=None):
        return (rng.random(size) > np.where(np.arange(size[-1]) > 0, p, 0.5)).cumsum(axis=-1) % 2

    def chain(stay):
        y = [0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 1]
        pm.CustomDist("y", stay, logp=logp, random=random, dtype="int64", observed=y)

    with pm.Model() as model:
        chain(pm.Uniform("p", 0.05, 0.95))
    result, inside = pmr.evidence(pmr.jeffreys(model, random_seed=1), **QUIET), [0.05, 0.95]
    exact = special.betaln(8.5, 3.5) + np.log(np.ptp(stats.beta.cdf(inside, 8.5, 3.5)) / 2)
    exact -= np.log(np.pi * np.ptp(stats.beta.cdf(inside, 0.5, 0.5)))
    assert result.reliable
    assert abs(result.log_evidence - exact) < 4 * result.error < 0.15
    with pm.Model() as model:
        chain(pt.sigmoid(pm.Flat("logit")))
    with pytest.raises(pmr.ImproperPriorError, match="comes from simulations"):
        pmr.evidence(pmr.jeffreys(model, random_seed=1))


def test_crossed_effects_are_refused_with_the_limit():
    with pm.Model() as model:
        tau = pm.HalfFlat("tau")
        eta = pm.Normal("u", 0, tau, shape=GROUPS)[:, None] + pm.Normal("v", 0, tau, shape=4)
        pm.Bernoulli("y", pm.math.invprobit(eta), observed=np.ones((GROUPS, 4)))
    with pytest.raises(pmr.UnsupportedModelError, match="shares 10 latent values, and the limit is 3"):
        pmr.jeffreys(model)

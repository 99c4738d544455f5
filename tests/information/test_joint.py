"""The information of multivariate likelihoods and of time series."""

import itertools

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, stats

import pymc_razor as pmr
from tests.judging import QUIET, log_integral

A, B = np.array([[2.0, 0.6], [0.6, 1.0]]), np.array([[1.0, 0.3, 0.1], [0.3, 2.0, -0.4], [0.1, -0.4, 1.5]])
LINKS = np.array([[0, 1, 0, 0], [1, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]])
POINT = np.array([0.4, 0.3, 1.3])


def found_at(point, likelihood):
    with pm.Model() as model:
        likelihood(pm.Flat("t", initval=point, shape=len(point)))
    return pmr.fisher_information(model)({"t": point})


def slopes(function, point):
    return np.array([(function(point + h) - function(point - h)) / 2e-6 for h in 1e-6 * np.eye(len(point))])


def of_a_normal(moments, point):
    means, covs = (slopes(lambda t, i=i: moments(t)[i], point) for i in (0, 1))
    inverse = np.linalg.pinv(moments(point)[1], 1e-10)
    return means @ inverse @ means.T + np.einsum("aij,bji->ab", inverse @ covs, inverse @ covs) / 2


def autoregression(constant, lags, sigma, mean, cov, length):
    order, steps = len(lags), np.eye(length)
    for row, lag in itertools.product(range(order, length), range(order)):
        steps[row, row - lag - 1] = -lags[lag]
    solve, rest = np.linalg.inv(steps), np.ones(length - order)
    return solve @ np.r_[mean, constant * rest], solve @ linalg.block_diag(cov, np.diag(rest * sigma**2)) @ solve.T


def twice(moments):
    return np.tile(moments[0], 2), np.kron(np.eye(2), moments[1])


STEPS = np.minimum.outer(np.arange(4), np.arange(4))
NORMALS = {
    "AR(1), stationary": (
        lambda t: pm.AR(
            "y", t[:2], t[2], constant=True, observed=np.ones((2, 12)),
            init_dist=pm.Normal.dist(t[0] / (1 - t[1]), t[2] / pt.sqrt(1 - t[1] ** 2)),
        ),
        lambda t: twice(autoregression(t[0], t[1:2], t[2], t[0] / (1 - t[1]), t[2] ** 2 / (1 - t[1] ** 2), 12)),
    ),
    "AR(2)": (
        lambda t: pm.AR("y", t[:2], t[2], init_dist=pm.MvNormal.dist([3, -1], A), observed=np.ones(23)),
        lambda t: autoregression(0, t[:2], t[2], [3, -1], A, 23),
    ),
    "walk": (
        lambda t: pm.GaussianRandomWalk("y", t[0], t[2], init_dist=pm.Normal.dist(t[1], 2), observed=np.ones((2, 4))),
        lambda t: twice((t[1] + t[0] * np.arange(4), 4 + t[2] ** 2 * STEPS)),
    ),
    "vector walk": (
        lambda t: pm.MvGaussianRandomWalk(
            "y", t[:2], cov=t[2] * A, init_dist=pm.MvNormal.dist([0, 0], A), observed=np.ones((4, 2))
        ),
        lambda t: (np.kron(np.arange(4), t[:2]), np.kron(1 + t[2] * STEPS, A)),
    ),
    "CAR": (
        lambda t: pm.CAR("y", t[0] * np.arange(4), LINKS, t[1], t[2], observed=np.ones(4)),
        lambda t: (t[0] * np.arange(4), np.linalg.inv(t[2] * (np.diag(LINKS.sum(0)) - t[1] * LINKS))),
    ),
    "matrix": (
        lambda t: pm.MatrixNormal(
            "y", t[0] * B[:2], rowcov=A + t[1] * np.eye(2), colcov=t[2] * B + t[0] * np.eye(3), observed=B[:2]
        ),
        lambda t: (t[0] * B[:2].ravel(), np.kron(A + t[1] * np.eye(2), t[2] * B + t[0] * np.eye(3))),
    ),
    "Kronecker": (
        lambda t: pm.KroneckerNormal("y", t[0] * np.arange(6), [t[1] * A, B], sigma=t[2], observed=np.ones((2, 6))),
        lambda t: twice((t[0] * np.arange(6), np.kron(t[1] * A, B) + t[2] ** 2 * np.eye(6))),
    ),
    "zero sum": (
        lambda t: pm.ZeroSumNormal("y", t.sum(), n_zerosum_axes=2, observed=np.zeros((2, 3, 4))),
        lambda t: twice((np.zeros(12), t.sum() ** 2 * np.kron(np.eye(3) - 1 / 3, np.eye(4) - 1 / 4))),
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", NORMALS)
def test_what_is_jointly_normal_is_exact(kind):
    likelihood, moments = NORMALS[kind]
    np.testing.assert_allclose(found_at(POINT, likelihood), of_a_normal(moments, POINT), rtol=1e-6, atol=1e-6)


def assert_mean_square(found, scores, error=0.0):
    products = scores[:, None] * scores
    allowed = 4.5 * products.std(axis=-1) / np.sqrt(scores.shape[1]) + error * np.sqrt(np.outer(*[np.diag(found)] * 2))
    assert (np.abs(found - products.mean(axis=-1)) <= allowed).all(), (found, products.mean(axis=-1))


def student(t):
    return stats.multivariate_t(t[0] * np.arange(3), B + t[1] * np.eye(3), 3 * t[2], seed=1)


@pytest.mark.parametrize(
    ("likelihood", "distribution"),
    [
        (
            lambda t: pm.MvStudentT("y", 3 * t[2], mu=t[0] * np.arange(3), scale=B + t[1] * np.eye(3), observed=B[0]),
            student,
        ),
        (
            lambda t: pm.MvStudentTRandomWalk(
                "y",
                nu=3 * t[2],
                mu=t[0] * np.arange(3),
                scale=B + t[1] * np.eye(3),
                init_dist=pm.MvNormal.dist(np.zeros(3), B),
                observed=B[:2],
            ),
            student,
        ),
        (
            lambda t: pm.RandomWalk(
                "y", innovation_dist=pm.Gumbel.dist(t[0], t[1] * t[2]), init_dist=pm.Normal.dist(), observed=A[0]
            ),
            lambda t: stats.gumbel_r(t[0], t[1] * t[2]),
        ),
        (
            lambda t: pm.StickBreakingWeights("y", t.sum(), K=1, observed=[0.3, 0.7]),
            lambda t: stats.beta(1, t.sum()),
        ),
        (
            lambda t: pm.Wishart("y", 4, t[0] * A + t[1] * np.eye(2) + t[2], observed=A),
            lambda t: stats.wishart(4, t[0] * A + t[1] * np.eye(2) + t[2]),
        ),
    ],
)
def test_closed_forms_agree_with_scipys_simulated_scores(likelihood, distribution):
    y = distribution(POINT).rvs(size=40_000, random_state=1)
    y = y[:8000].T if y.ndim == 3 else y
    assert_mean_square(found_at(POINT, likelihood), slopes(lambda t: distribution(t).logpdf(y), POINT))


@pytest.mark.parametrize("size", [1, 300])
def test_the_dirichlet_multinomial_is_its_sum_over_all_outcomes(size):
    exact = 0
    for n in (2, 7):
        y = np.array([(i, j, n - i - j) for i in range(n + 1) for j in range(n + 1 - i)])
        scores = slopes(lambda t, y=y, n=n: stats.dirichlet_multinomial.logpmf(y, size * t, n), POINT)
        exact += (scores * stats.dirichlet_multinomial.pmf(y, size * POINT, n)) @ scores.T
    found = found_at(POINT, lambda t: pm.DirichletMultinomial("y", [2, 7], size * t, observed=[[1, 1, 0], [2, 2, 3]]))
    np.testing.assert_allclose(found, exact, rtol=1e-5)


def garch(t, noise=None, y=None):
    """Simulate from `noise`, or give the log density of `y`."""
    y, variance, total = noise.copy() if y is None else y, 1.0, 0
    for i in range(len(y)):
        y[i] *= 1 if noise is None else np.sqrt(variance)
        total, variance = (
            total - (y[i] ** 2 / variance + np.log(variance)) / 2,
            t[2] + t[0] * y[i] ** 2 + t[1] * variance,
        )
    return total if noise is None else y


def test_garch_agrees_with_scores_simulated_by_hand():
    y = garch(POINT, np.random.default_rng(1).normal(size=(30, 40_000)))
    found = found_at(POINT, lambda t: pm.GARCH11("y", t[2], t[0], t[1], 1.0, observed=y[:, 0]))
    assert_mean_square(found, slopes(lambda t: garch(t, y=y), POINT), 0.01)


def lagged(t, y):
    def logp(y, slope, sigma):
        return pm.logp(pm.Normal.dist(slope * pt.concatenate([[0], y[:-1]]), sigma), y)

    def random(slope, sigma, rng=None, size=None):
        x = rng.normal(0, sigma, size)
        for i in range(1, size[-1]):
            x[..., i : i + 1] += slope * x[..., i - 1 : i]
        return x

    return pm.CustomDist("y", t[0], t[1], logp=logp, random=random, observed=y)


def diffusion(t, y):
    start = pm.Normal.dist(0, t[1])
    return pm.EulerMaruyama("y", 1.0, lambda x, a, s: ((a - 1) * x, s), (t[0], t[1]), init_dist=start, observed=y)


@pytest.mark.parametrize("likelihood", [lagged, diffusion])
def test_a_simulated_series_has_the_information_of_its_autoregression(likelihood):
    exact = of_a_normal(lambda t: autoregression(0, t[:1], t[1], 0, t[1] ** 2, 25), POINT[:2])
    found = found_at(POINT[:2], lambda t: likelihood(t, np.ones(25)))
    np.testing.assert_allclose(found, exact, rtol=0.02, atol=0.01 * np.sqrt(np.diag(exact).prod()))


@pytest.mark.parametrize("is_simulated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_evidence_of_a_series_counts_the_error_of_its_simulations(is_simulated):
    y = np.array([0.3, 1.1, 1.9, 0.8, 1.2, 0.1, -0.9, -1.4, -0.2, -0.8, 0.5, 1.6])
    with pm.Model() as model:
        rho = pm.Uniform("rho", -1, 1)
        if is_simulated:
            diffusion([rho, 1.0], y)
        else:
            pm.AR("y", rho[None], 1.0, init_dist=pm.Normal.dist(), observed=y)

    def root(rho):
        return np.log(np.polyval(np.arange(1, 12), rho**2)) / 2

    joint = log_integral(lambda r: root(r) + stats.norm.logpdf(y, r[:, None] * np.r_[0, y[:-1]]).sum(axis=1), (-1, 1))
    swapped = cloudpickle.loads(cloudpickle.dumps(pmr.jeffreys(model, random_seed=1)))
    result = pmr.evidence(swapped, **QUIET)
    assert result.reliable
    assert (pmr.volume(swapped).error > 5e-4) == is_simulated
    assert abs(result.log_evidence - joint + log_integral(root, (-1, 1))) < 4 * result.error + 1e-4 < 0.1


def test_a_series_that_may_explode_is_refused_by_name():
    with pm.Model() as model:
        pm.AR("y", pm.Flat("rho", shape=2), 1.0, init_dist=pm.Normal.dist(), observed=np.arange(9.0))
    with pytest.raises(pmr.UnsupportedModelError, match="'y' is not stationary at rho"):
        pmr.jeffreys(model, bounds={"rho": (-1, 1)})
    with model:
        pm.Potential("inside", pt.switch(model["rho"][1] < 1 - abs(model["rho"][0]), 0, -np.inf))
    assert np.isfinite(pmr.volume(pmr.jeffreys(model, bounds={"rho": ([-2, -1], [2, 1])}, random_seed=1)).log_volume)


@pytest.mark.parametrize(
    ("random", "message"),
    [(None, "cannot be drawn"), (lambda a, rng=None, size=None: rng.normal(0, 3 * a, size), "do not follow")],
)
def test_a_lagged_density_needs_its_own_sampler(random, message):
    def logp(y, a):
        return pm.logp(pm.Normal.dist(pt.concatenate([[0], y[:-1]]), a), y)

    with pm.Model() as model:
        pm.CustomDist("y", pm.HalfFlat("a"), logp=logp, random=random, observed=np.arange(9.0))
    with pytest.raises(pmr.UnsupportedModelError, match=message):
        pmr.fisher_information(model)


@pytest.mark.parametrize("never", [np.inf, 1e9, np.array([3, 0, 5, 0, 8]) + 1])
def test_limits_that_follow_the_outcomes_are_refused(never):
    times, is_censored = np.array([3.0, 10, 5, 7, 8]), np.array([0, 1, 0, 1, 0], bool)
    with pm.Model() as model:
        life = pm.Exponential.dist(pm.HalfFlat("rate"))
        pm.Censored("t", life, None, np.where(is_censored, times, never), observed=times)
    with pytest.raises(pmr.UnsupportedModelError, match="end of the study"):
        pmr.jeffreys(model, bounds={"rate": (0.01, 1)})

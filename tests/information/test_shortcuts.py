"""Tables and small blocks give the information that the long way does."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.numerics.quadrature.tabulation import Table
from tests.judging import assert_volume


def test_a_table_is_accurate_where_it_answers_and_does_not_depend_on_its_history():
    def function(x):
        return np.column_stack([special.log_ndtr(x[:, 0] / x[:, 1]), np.abs(x[:, 0] - 1.3)])

    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=4000), rng.lognormal(0, 0.5, 4000)])
    found, used = Table(function, 2, 2)(x), Table(function, 2, 2)
    is_known = ~np.isnan(found[:, 0])
    assert 0.95 < is_known.mean() < 1
    np.testing.assert_allclose(found[is_known], function(x[is_known]), rtol=0, atol=1e-7)
    used(3 * x[::-1])
    np.testing.assert_array_equal(used(x), found)


def test_a_table_does_not_chase_the_noise_of_its_function():
    calls = []

    def noisy(x):
        calls.append(len(x))
        return np.log1p(x) + 1e-6 * np.sin(1e9 * x)

    x = np.random.default_rng(0).lognormal(0, 1, (4000, 1))
    np.testing.assert_allclose(Table(noisy, 1, 1)(x), np.log1p(x), rtol=0, atol=1e-4)
    assert len(calls) < 40


def test_a_negative_binomial_regression_has_the_summed_squared_scores():
    x = np.linspace(-2, 2, 50)
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=pt.exp(pm.Flat("slope") * x), alpha=pm.HalfFlat("alpha"), observed=np.ones(50, int))
    mu, y = np.exp(1.2 * x), np.arange(3000)[:, None]
    scores = special.psi(y + 0.8) - special.psi(0.8) - np.log1p(mu / 0.8) + (mu - y) / (mu + 0.8)
    exact = (stats.nbinom.pmf(y, 0.8, 0.8 / (0.8 + mu)) * scores**2).sum()
    assert pmr.fisher_information(model)({"slope": 1.2, "alpha": 0.8})[1, 1] == pytest.approx(exact, rel=1e-7)


@pytest.mark.slow
def test_a_truncated_regression_has_the_variance_of_its_statistics():
    """Its rows are more than quadrature alone is allowed."""
    x = np.linspace(-2, 2, 6000)
    with pm.Model() as model:
        pm.TruncatedNormal("y", pm.Flat("slope") * x, pm.HalfFlat("sigma"), lower=0.5, observed=np.ones(6000))
    a = (0.5 - 0.9 * x) / 1.4
    moments = [np.ones(6000), hazard := stats.norm.pdf(a) / stats.norm.sf(a)]
    for k in (2, 3, 4):
        moments.append((k - 1) * moments[k - 2] + a ** (k - 1) * hazard)
    entries = [
        [x ** (2 - i - j) * (moments[i + j + 2] - moments[i + 1] * moments[j + 1]) for j in (0, 1)] for i in (0, 1)
    ]
    found = pmr.fisher_information(model)({"slope": 0.9, "sigma": 1.4})
    np.testing.assert_allclose(found, np.sum(entries, axis=2) / 1.4**2, rtol=1e-6)


@pytest.mark.slow
def test_groups_with_their_own_mean_and_spread_and_some_with_a_mean_alone():
    sizes, group = np.arange(2, 14), np.repeat(np.arange(12), np.arange(2, 14))
    with pm.Model() as model:
        mean, spread = pm.Uniform("mean", -1, 2, shape=12), pm.Uniform("spread", 0.5, 4, shape=9)
        pm.Gumbel("y", mean[group], pt.concatenate([spread, np.ones(3)])[group], observed=np.zeros(len(group)))
    shares = sizes / sizes.sum()
    exact = np.log(3 * shares[:9] * np.pi / 6**0.5 * (2 - 1 / 4)).sum() + np.log(3 * shares[9:] ** 0.5).sum()
    assert_volume(pmr.volume(pmr.jeffreys(model, random_seed=1)), exact)


@pytest.mark.slow
def test_many_proportions():
    with pm.Model() as model:
        pm.Binomial("y", 20, pm.Uniform("p", shape=200), observed=np.full(200, 7))
    assert_volume(pmr.volume(pmr.jeffreys(model)), 200 * np.log(np.pi * (20 / 200) ** 0.5))

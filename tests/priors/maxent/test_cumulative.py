"""Distribution functions and quantiles, against families that SciPy has."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_razor as pmr
from tests.priors.maxent.tools import gamma, normal, positive, value

CASES = {
    "gamma": (gamma, [-0.5, 3.0], stats.gamma(4, scale=2)),
    "exponential": (positive, [-3.0], stats.expon(scale=1 / 3)),
    "normal": (normal, [2.0, -0.5], stats.norm(2)),
    "shifted": (lambda: pmr.Canonical(lambda x: x, pm.Normal.dist(0, 2)), [-1.0], stats.norm(-4, 2)),
    "power": (lambda: pmr.Canonical(pt.log, pm.Uniform.dist()), [-0.5], stats.powerlaw(0.5)),
    "poisson": (lambda: pmr.Canonical(lambda k: k, pm.Poisson.dist(3)), [np.log(100)], stats.poisson(300)),
    "binomial": (lambda: pmr.Canonical(lambda k: k, pm.Binomial.dist(40, 0.5)), [np.log(3)], stats.binom(40, 0.75)),
}


@pytest.mark.parametrize("name", CASES)
def test_both_tails_and_the_quantiles(name):
    family, multipliers, exact = CASES[name]
    dist, levels = pmr.MaxEnt.dist(family(), multipliers=multipliers), np.array([1e-13, 1e-3, 0.3, 0.5001, 0.9, 0.9999])
    x = exact.ppf(levels)
    np.testing.assert_allclose(
        value(pm.icdf(dist, levels)), x, rtol=1e-3 if name in ("normal", "exponential") else 1e-6
    )
    outside = np.nan_to_num(exact.support(), posinf=x[0], neginf=x[0]) + np.array([-1, 1])
    x = np.r_[x, exact.ppf(1e-40), exact.isf(1e-5 if name == "power" else 1e-14), outside]
    np.testing.assert_allclose(value(pm.logcdf(dist, x)), exact.logcdf(x), atol=1e-6)
    np.testing.assert_allclose(value(pm.logccdf(dist, x)), exact.logsf(x), atol=1e-6)


def test_a_truncated_member_has_a_density_with_a_gradient():
    rate, x = pt.dscalar(), np.array([2.0, 4.5])
    logp = pm.logp(pm.Truncated.dist(pmr.MaxEnt.dist(gamma(), multipliers=[-rate, 2]), 1, 5), x).sum()

    def exact(rate):
        whole = stats.gamma(3, scale=1 / rate)
        return np.sum(whole.logpdf(x) - np.log(whole.cdf(5) - whole.cdf(1)))

    found = [graph.eval({rate: 0.8}, mode="FAST_COMPILE") for graph in (logp, pt.grad(logp, rate))]
    assert found == pytest.approx([exact(0.8), (exact(0.80001) - exact(0.79999)) / 2e-5], abs=1e-5)

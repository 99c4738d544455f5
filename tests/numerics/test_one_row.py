"""The compiled shortcuts of a canonical family, and the lattice on which many tilts are integrated."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_razor as pmr
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.curves.lattice import lattice_integrals
from pymc_razor.numerics.exponential_family import one_row


@pytest.mark.slow
def test_the_shortcut_is_right_or_declines():
    dual, rng, solved = (
        pmr.Canonical(lambda x: [x, pt.log(x)], pm.HalfFlat.dist())._family.dual,
        np.random.default_rng(0),
        0,
    )
    with np.errstate(all="ignore"):
        tables, anchors = dual.measure.laid_out, (dual.anchor_table, dual.anchor_rules)
    for shape, rate in np.exp(rng.uniform([-4, -12], [9, 12], (400, 2))):
        means, multipliers = (
            np.array([shape / rate, special.digamma(shape) - np.log(rate)]),
            np.array([-rate, shape - 1]),
        )
        exact = [
            special.gammaln(shape) - shape * np.log(rate),
            *means,
            shape / rate**2,
            1 / rate,
            1 / rate,
            special.polygamma(1, shape),
        ]
        found, back = one_row.moments(*tables, multipliers), one_row.solve(*tables, *anchors, means)
        assert np.isnan(found).all() or np.allclose(found, exact, 1e-6, 0)
        assert np.isnan(back).all() or np.allclose(back + np.eye(9)[-1], [*exact, -rate, shape], 1e-6, 0)
        solved += np.isfinite(back).all()
    assert solved > 150
    assert np.isnan(one_row.moments(*tables, np.array([0.1, 1.0]))).all()


@pytest.mark.slow
def test_a_compiled_function_falls_back_beyond_the_shortcut_and_draws_quietly():
    gamma, given = pmr.Canonical(lambda x: [x, pt.log(x)], pm.HalfFlat.dist()), pt.tensor(shape=(2,))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        log_z, draws = (
            pm.compile([given], gamma.log_partition(given)),
            pm.draw(pmr.MaxEnt.dist(gamma, multipliers=[-1, 2], size=500), random_seed=1),
        )
    assert not [w for w in caught if "object mode" in str(w.message)]
    assert stats.kstest(draws, stats.gamma(3).cdf).pvalue > 1e-3
    np.testing.assert_allclose([log_z([-1, s - 1]) for s in (3, 1e6)], special.gammaln([3, 1e6]), rtol=1e-9)
    assert log_z([1.0, 1.0]) == np.inf


@pytest.mark.slow
def test_a_samplers_gradient_in_the_means_is_the_gamma_distributions_and_takes_one_op():
    gamma, means = pmr.Canonical(lambda x: [x, pt.log(x)], pm.HalfFlat.dist()), pt.tensor(shape=(2,))
    logp = pm.logp(pmr.MaxEnt.dist(gamma, means=means), 1.3)
    function = pm.compile([means], [logp, pt.grad(logp, means)])
    assert sum(hasattr(node.op, "dual") for node in function.maker.fgraph.apply_nodes) == 1
    for shape, rate in [(3, 2), (0.4, 0.1), (40, 25), (1e6, 1e6 / 1.3)]:
        given = np.array([shape / rate, special.digamma(shape) - np.log(rate)])
        covariance = [[shape / rate**2, 1 / rate], [1 / rate, special.polygamma(1, shape)]]
        value, gradient = function(given)
        np.testing.assert_allclose(value, stats.gamma(shape, scale=1 / rate).logpdf(1.3), rtol=1e-7)
        np.testing.assert_allclose(gradient, np.linalg.solve(covariance, [1.3, np.log(1.3)] - given), rtol=1e-3)
    assert not np.isfinite(function([1.0, 1.0])[0])


@pytest.mark.parametrize("dim", [1, 2])
def test_a_lattice_finds_narrow_peaks_and_gives_up_on_an_endless_integral(dim):
    rng = np.random.default_rng(dim)
    precisions, centres = np.exp(rng.uniform(-1, 8, 20)), rng.normal(0, 2, (20, dim))
    weights = np.vstack([np.c_[np.ones(20), precisions[:, None] * centres, precisions], np.eye(dim + 2)[0]])
    values, errors = lattice_integrals(
        lambda x: np.c_[np.zeros(len(x)), x, -(x**2).sum(axis=1) / 2],
        SearchDensity(np.zeros(dim), np.ones(dim)),
        weights,
        1e-4,
    )
    exact = precisions * (centres**2).sum(axis=1) / 2 + dim / 2 * np.log(2 * np.pi / precisions)
    assert (np.abs(values[:-1] - exact) <= errors[:-1]).all() and errors[:-1].max() < 2e-4
    assert errors[-1] == np.inf

"""Covariances that one basis makes diagonal are not factorised, and all keep their density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import toposort
from scipy import stats

from pymc_razor.compiler.program import Program
from pymc_razor.compiler.rewrites.covariances import diagonalised

RNG = np.random.default_rng(0)
T, Y, NOISE = np.sort(RNG.uniform(0, 30, 25)), RNG.normal(size=(2, 25)), RNG.uniform(0.5, 1, 25)
KERNEL = np.exp(-np.abs(T[:, None] - T))
COVARIANCES = {
    "jitter": (lambda a, b: KERNEL + pt.diag(NOISE + a**2), True),
    "two scales": (lambda a, b: a**2 * KERNEL + pt.exp(b) * pt.eye(25) + 1e-6 * np.eye(25), True),
    "three matrices": (lambda a, b: a**2 * KERNEL + pt.diag(NOISE + b**2), False),
    "a length": (lambda a, b: KERNEL**a + b * np.eye(25), False),
}


@pytest.mark.parametrize("y", [Y[0], Y], ids=["one row", "two rows"])
@pytest.mark.parametrize("name", COVARIANCES)
def test_the_density_is_kept(name, y):
    (covariance, is_diagonal), a, b = COVARIANCES[name], pt.dscalar(), pt.dscalar()
    examples, points = {a: 1.0, b: 1.0}, np.array([[0.3, 2.0], [40.0, 0.01]])
    graph = diagonalised(pm.logp(pm.MvNormal.dist(b * T, covariance(a, b)), y).sum(), examples)
    assert is_diagonal != any("Cholesky" in str(node.op) for node in toposort([graph]))
    normals = [
        stats.multivariate_normal(v * T, pt.as_tensor(covariance(u, v)).eval(mode="FAST_COMPILE")) for u, v in points
    ]
    np.testing.assert_allclose(Program(examples, [graph])(*points.T)[0], [n.logpdf(y).sum() for n in normals], 1e-9)

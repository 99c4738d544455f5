"""What the tests of maximum-entropy priors share."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import pymc_razor as pmr
from pymc_razor.compiler.program import evaluate


def value(tensor):
    """As `tensor.eval()`, with nothing to compile."""
    return evaluate([tensor])[0]


def positive():
    return pmr.Canonical(lambda x: x, base=pm.HalfFlat.dist())


def normal():
    return pmr.Canonical(lambda x: [x, x**2], base=pm.Flat.dist())


def gamma():
    return pmr.Canonical(lambda x: [x, pt.log(x)], base=pm.HalfFlat.dist())


def die():
    return pmr.Canonical(lambda k: k, base=pm.DiscreteUniform.dist(1, 6))


def log_uniform_mixture(n, mean):
    """ln p(x) for n exponentials whose scale is log-uniform on (e^-5, e^5)."""
    mass = special.gammainc(n, n * mean * np.exp(5)) - special.gammainc(n, n * mean * np.exp(-5))
    return special.gammaln(n) - n * np.log(n * mean) + np.log(mass / 10)

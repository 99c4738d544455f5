"""A model without data has ln Z = 0, whatever its priors and transforms."""

import inspect

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import pymc_razor as pmr
from pymc_razor.compat import PYMC_5
from tests.distributions import UNIVARIATE
from tests.judging import METHODS, QUIET, assert_right

pytestmark = pytest.mark.slow

RING = np.roll(np.eye(4), 1, axis=0).astype(int) + np.roll(np.eye(4), -1, axis=0).astype(int)
COV = np.array([[1.0, 0.5], [0.5, 2.0]])
ORDERED = {"transform": transforms.ordered, "initval": np.array([0.1, 0.4, 0.8])}


def scale():
    return pm.LogNormal("s", 0, 0.3)


OTHERS = {
    "MvNormal": lambda: pm.MvNormal("x", [0, 1], COV),
    "MvStudentT": lambda: pm.MvStudentT("x", nu=5, mu=[0, 1], scale=COV),
    "MatrixNormal": lambda: pm.MatrixNormal("x", np.zeros((2, 2)), rowcov=COV, colcov=COV),
    "KroneckerNormal": lambda: pm.KroneckerNormal("x", np.zeros(4), covs=[COV, COV]),
    "Dirichlet": lambda: pm.Dirichlet("x", [0.7, 1, 3], shape=(2, 3)),
    "StickBreakingWeights": lambda: pm.StickBreakingWeights("x", alpha=2.0, K=3),
    "ZeroSumNormal": lambda: pm.ZeroSumNormal("x", scale(), shape=(2, 3), n_zerosum_axes=2),
    "LKJCorr": lambda: pm.LKJCorr("x", n=3, eta=2.0),
    "LKJCholeskyCov": lambda: pm.LKJCholeskyCov("x", n=3, eta=1.5, sd_dist=pm.LogNormal.dist(0, 0.5, shape=3)),
    "LKJCholeskyCov on the line": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=pm.Normal.dist(0.5, 1, shape=2)),
    "CAR": lambda: pm.CAR("x", np.zeros(4), RING, alpha=0.5, tau=scale()),
    "ICAR": lambda: pm.ICAR("x", RING, sigma=scale(), zero_sum_stdev=0.1),
    "GaussianRandomWalk": lambda: pm.GaussianRandomWalk("x", 0.1, scale(), init_dist=pm.Normal.dist(), steps=3),
    "MvGaussianRandomWalk": lambda: pm.MvGaussianRandomWalk(
        "x", np.zeros(2), cov=COV, init_dist=pm.MvNormal.dist(np.zeros(2), COV), steps=1
    ),
    "MvStudentTRandomWalk": lambda: pm.MvStudentTRandomWalk(
        "x", nu=6, mu=np.zeros(2), scale=COV, init_dist=pm.MvNormal.dist(np.zeros(2), COV), steps=1
    ),
    "AR": lambda: pm.AR("x", [0.5], 1.0, init_dist=pm.Normal.dist(), steps=3),
    "EulerMaruyama": lambda: pm.EulerMaruyama(
        "x", 0.1, lambda x, a: (-a * x, 1.0), (2.0,), init_dist=pm.Normal.dist(), steps=3
    ),
    "GARCH11": lambda: pm.GARCH11("x", 0.5, 0.2, 0.3, 1.0, steps=2),
    "OrderedLogistic": lambda: pm.OrderedLogistic("x", scale(), [0, 1]),
    "OrderedProbit": lambda: pm.OrderedProbit("x", scale(), [0, 1]),
    "Interpolated": lambda: pm.Interpolated("x", np.linspace(0, 3, 30), np.linspace(1, 4, 30)),
    "mixture of circles": lambda: pm.Mixture("x", [0.3, 0.7], [pm.VonMises.dist(3, 4), pm.VonMises.dist(0, 1)]),
    "truncated count": lambda: pm.Truncated("x", pm.Geometric.dist(0.3), lower=3),
    "support from a parent": lambda: pm.Uniform("x", 0, scale()),
    "no default transform": lambda: pm.HalfNormal("x", default_transform=None),
    "ordered": lambda: pm.Normal("x", 0, scale(), shape=3, **ORDERED),
    "ordered on an interval": lambda: pm.Beta("x", 2, 3, shape=3, **ORDERED),
    "ordered and not exchangeable": lambda: pm.Normal("x", [1.0, 0.0, 0.5], 1, **ORDERED),
    "cut by log": lambda: pm.Normal("x", scale(), 1, transform=transforms.log),
    "cut by a chained log": lambda: pm.HalfNormal("x", 2, transform=transforms.log, initval=2.0),
    "cut by an interval": lambda: pm.Normal("x", scale(), 1, transform=transforms.Interval(-1, 2), shape=2),
    "cut by logodds": lambda: pm.Normal("x", 0.5, 1, transform=transforms.logodds),
    "cut by softplus": lambda: pm.Laplace("x", 1, 1, transform=transforms.log_exp_m1),
    "cut by a circle": lambda: pm.Normal("x", 0, 2, transform=transforms.circular),
    "cut without a cdf": lambda: pm.SkewNormal("x", mu=1, sigma=1, alpha=-1, transform=transforms.log, initval=1.0),
    "unnormalised logp": lambda: pm.CustomDist("x", logp=lambda x: -(x**4), shape=2),
    "unnormalised about a parent": lambda: pm.CustomDist("x", scale(), logp=lambda x, c: -((x - c) ** 4)),
}
REFUSED = {
    "Censored": (lambda: pm.Censored("x", pm.Normal.dist(), 0, 1), "point masses"),
    "HurdleGamma": (lambda: pm.HurdleGamma("x", 0.5, alpha=2, beta=1), "point masses"),
    "HurdleLogNormal": (lambda: pm.HurdleLogNormal("x", 0.5, 0, 1), "point masses"),
    "DiracDelta": (lambda: pm.DiracDelta("x", 1.5), "point masses"),
    "Flat": (lambda: pm.Flat("x"), "improper"),
    "HalfFlat": (lambda: pm.HalfFlat("x"), "improper"),
    "Multinomial": (lambda: pm.Multinomial("x", 5, [0.3, 0.7]), "sum"),
    "OrderedMultinomial": (lambda: pm.OrderedMultinomial("x", 0.3, [0, 1], n=4), "sum"),
    "DirichletMultinomial": (lambda: pm.DirichletMultinomial("x", 5, [1.0, 2.0]), "sum"),
    "hidden Flat": (lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=3), "inside it"),
    "improper logp": (lambda: pm.CustomDist("x", logp=lambda x: -pt.log1p(pt.abs(x))), "infinite mass"),
    "constant from a parent": (lambda: pm.CustomDist("x", scale(), logp=lambda x, s: -s * x**2), "changes with 's'"),
}


def model_of(body):
    with pm.Model() as model:
        body()
    return model


@pytest.mark.parametrize("name", [name for name in UNIVARIATE if name not in REFUSED and "Ordered" not in name])
def test_univariate_priors(name):
    make, point = UNIVARIATE[name]
    with pm.Model() as model:
        model.register_rv(make(**point), "x")
    assert_right(pmr.evidence(model, **QUIET), 0.0)


@pytest.mark.parametrize("name", OTHERS)
def test_other_priors_and_transforms(name):
    assert_right(pmr.evidence(model_of(OTHERS[name]), **QUIET), 0.0)


@pytest.mark.parametrize("name", REFUSED)
def test_priors_that_are_refused(name):
    body, cause = REFUSED[name]
    with pytest.raises(pmr.RazorError, match=f"'x'.*{cause}"):
        pmr.evidence(model_of(body), **QUIET)


@pytest.mark.filterwarnings("ignore:The Wishart")
def test_wishart():
    model = model_of(lambda: pm.Wishart("x", nu=4, V=COV))
    if PYMC_5:
        with pytest.raises(pmr.UnsupportedModelError, match="LKJCholeskyCov"):
            pmr.evidence(model, **QUIET)
    else:
        assert_right(pmr.evidence(model, **QUIET), 0.0)


def test_no_distribution_is_left_out():
    exported = {n for n, c in vars(pm.distributions).items() if inspect.isclass(c) and hasattr(c, "dist")}
    abstract = {"Continuous", "Discrete", "Distribution", "RandomWalk"}
    elsewhere = {"Wishart", "Simulator", "Lognormal", "DensityDist"}
    assert exported - abstract - elsewhere <= {*UNIVARIATE, *OTHERS, *REFUSED}


@pytest.mark.parametrize("method", METHODS)
def test_potentials_as_prior_are_renormalised(method):
    y = np.array([0.3, 1.1, 0.8])
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("prior", -(mu**2) / 8)
        pm.Normal("y", mu, 1, observed=y)
    exact = stats.multivariate_normal(cov=4 + np.eye(3)).logpdf(y)
    assert_right(pmr.evidence(model, method=method, prior_potentials=["prior"], **QUIET), exact)


def test_a_potential_that_leaves_the_prior_improper():
    with pm.Model() as model:
        pm.Potential("prior", -pt.softplus(pm.Flat("mu")))
    with pytest.raises(pmr.ImproperPriorError, match="'mu'"):
        pmr.evidence(model, prior_potentials=["prior"], **QUIET)

"""Evidences compare only if they are of the same data, each value with a probability or a density in both."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from scipy import sparse

import pymc_razor as pmr
from pymc_razor.comparison.entries import prepare_entries
from tests.judging import QUIET

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(5)
COUNTS = np.array([0, 3, 1, 0, 6, 2, 2, 4])
RAIN = np.array([0.0, 1.3, 0.0, 0.4, 2.5, 2.5, 0.9])
X, Y = RNG.normal(size=(2, 12))
SHUFFLE = RNG.permutation(12)


def model_of(likelihood, *data):
    with pm.Model() as model:
        likelihood(pm.Gamma("m", 2, 1), *data)
    return model


def check(a, b):
    """All that `compare` does before it computes."""
    prepare_entries({"a": a, "b": b}, (), True, QUIET)


def custom(**options):
    return lambda m, y: pm.CustomDist("y", m, observed=y, **options)


def poisson_formula(y, m):
    return y * pt.log(m) - m - pt.gammaln(y + 1)


def cut_short(y, m):
    """A Conway-Maxwell-Poisson, whose normaliser is only a few terms of its series."""
    terms = [k * pt.log(m) - 0.8 * pt.gammaln(k + 1) for k in (y, np.arange(9.0))]
    return terms[0] - pt.logsumexp(terms[1])


def capped(m, size):
    return pt.clip(pm.Normal.dist(m, size=size), -np.inf, 2.5)


def truncated_counts(m, y):
    parts = [pm.Truncated.dist(pm.Poisson.dist(k * m), upper=9.0) for k in (1, 2)]
    pm.Mixture("y", [0.5, 0.5], parts, observed=y)


def spiked(m, y):
    pm.Mixture("y", [0.3, 0.7], [pm.DiracDelta.dist(0.0), pm.Normal.dist(m)], observed=y)


def normal(m, y):
    pm.Normal("y", m, observed=y)


def poisson(m, y):
    pm.Poisson("y", m, observed=y)


def censored(m, y, upper=2.5):
    pm.Censored("y", pm.Normal.dist(m), None, upper, observed=y)


def hurdle(m, y):
    pm.HurdleGamma("y", 0.6, alpha=m, beta=1, observed=y)


# The likelihoods in a list compare with each other, and with those of no other list of the same data.
KINDS = {
    "counts": (
        COUNTS,
        [
            poisson,
            lambda m, y: pm.HurdlePoisson("y", 0.6, m, observed=y),
            lambda m, y: pm.Censored("y", pm.Poisson.dist(m), None, 6.0, observed=y),
            truncated_counts,
            custom(logp=poisson_formula),
            custom(logp=cut_short),
            custom(dist=lambda m, size: pt.round(pm.Normal.dist(m, size=size))),
        ],
        [normal, custom(logp=lambda y, m: -abs(y - m) - np.log(2))],
    ),
    "rain": (
        RAIN,
        [
            normal,
            lambda m, y: censored(m, y, upper=3.0),
            lambda m, y: pm.NormalMixture("y", [0.5, 0.5], [m, -m], 1, observed=y),
            lambda m, y: pm.Truncated("y", pm.Logistic.dist(m), upper=2.5, observed=y),
            custom(dist=lambda m, size: m + 2 * pm.Laplace.dist(0, 1, size=size)),
        ],
        [censored, custom(dist=capped)],
        [hurdle, spiked, lambda m, y: pm.Censored("y", pm.Normal.dist(m), 0, None, observed=y)],
        [lambda m, y: censored(m, y, upper=np.where(y == 1.3, 1.3, np.where(y == 0.9, 0.9, np.inf)))],
    ),
    "gaps": (np.r_[RAIN, np.nan], [normal], [hurdle]),
    "shares": (
        np.array([[0.2, 0.3, 0.5], [0.6, 0.1, 0.3]]),
        [normal],
        [lambda m, y: pm.Dirichlet("y", m * np.ones(3), observed=y)],
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_a_probability_is_never_compared_with_a_density(name):
    data, *kinds = KINDS[name]
    models = [(i, model_of(likelihood, data)) for i, kind in enumerate(kinds) for likelihood in kind]
    for i, first in dict(reversed(models)).items():
        for j, other in models:
            if i == j:
                check(first, other)
            else:
                with pytest.raises(pmr.DataMismatchError, match="a probability to different"):
                    check(first, other)


def regression(m, x, y):
    pm.Normal("y", m * x, observed=y)


def sparse_regression(m, y):
    design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(X[:, None]))
    pm.Normal("y", pytensor.sparse.structured_dot(design, m[None, None])[:, 0], observed=y)


def walk(m, y):
    pm.GaussianRandomWalk("y", 0, m, init_dist=pm.Normal.dist(), observed=y)


def potential(m, y, family=pm.Normal):
    pm.Potential("y", pm.logp(family.dist(m), y))


def survivors(m, y, ends):
    normal(m, y)
    pm.Potential("alive", pm.logcdf(pm.Normal.dist(-m), -ends))


def linear_potential(m, x, y):
    potential(pt.dot(x, m * np.ones(2)) if x.ndim == 2 else 1 + m * x, y)


def cured(m, y, ends):
    normal(m, y)
    pm.Potential("alive", pt.log(0.2 + 0.8 * pt.exp(-m * ends)))


def penalised(m, y, penalty):
    means = pm.Normal("means", m, shape=3)
    normal(means[np.arange(12) % 3], y)
    pm.Potential("smooth", -pt.sum(penalty(means) ** 2))


def overdispersed(m, y):
    pm.Potential("y", pm.logp(pm.NegativeBinomial.dist(mu=pt.exp(m * X[:8]), alpha=m), y))


def in_two(m, y):
    pm.Normal("late", m, observed=pm.Data("kept", y[5:]))
    pm.Normal("early", m, observed=pd.Series(y[:5].astype("float32")))


GROUP = np.repeat([0.0, 1.0], 6)
DIFFERENT = {
    "times": ((normal, 1.6e9 + Y), (normal, 1.6e9 + X)),
    "one time": [(normal, 1e9 + 99_999 * np.arange(12) + late) for late in (0, np.eye(12)[4])],
    "blurred times": ((normal, 1.6e9 + Y), (normal, (1.6e9 + Y).astype("float32"))),
    "shuffled against a predictor": ((regression, X, Y), (regression, X[::-1], Y[SHUFFLE])),
    "shuffled against a factor": ((regression, GROUP, Y), (regression, GROUP, Y[SHUFFLE])),
    "shuffled in time": ((walk, Y), (walk, Y[SHUFFLE])),
    "potentials": ((potential, Y), (potential, X)),
    "rows of a container": [(lambda m, n: potential(m, pm.Data("all", Y)[:n]), n) for n in (7, 9)],
    "single values": ((potential, 0.3), (potential, 0.4)),
    "potentials of counts": ((potential, COUNTS), (potential, COUNTS, pm.Poisson)),
    "potentials with one predictor": ((linear_potential, X, Y), (linear_potential, X, Y + 1)),
    "potentials of labels": [(lambda m, y: pm.Potential("y", pt.log(m * np.ones(7))[y]), COUNTS[:n]) for n in (5, 8)],
    "the cured left out": ((cured, Y, X**2), (normal, Y)),
    "survivors left out": ((survivors, Y, X), (normal, Y)),
}
SAME = {
    "regrouped": ((normal, Y), (in_two, Y)),
    "last digit": ((normal, Y / 10), (normal, Y * 0.1)),
    "one value": ((normal, 0.1), (normal, np.float32(0.1))),
    "whole times": ((normal, 1_600_000_001 + COUNTS), (normal, 1_600_000_001.0 + COUNTS)),
    "rows shuffled": ((regression, X, Y), (regression, X[SHUFFLE], Y[SHUFFLE])),
    "no predictor": ((regression, X, Y), (normal, Y[SHUFFLE])),
    "another predictor": ((regression, X, Y), (regression, X[SHUFFLE], Y)),
    "another factor": ((regression, GROUP, Y), (regression, np.tile([0.0, 1.0], 6), Y[SHUFFLE])),
    "a formula that is summed": ((poisson, COUNTS), (custom(logp=lambda y, m: poisson_formula(y, m).sum()), COUNTS)),
    "a sparse design": ((regression, X, Y), (sparse_regression, Y)),
    "potentials": ((potential, Y), (potential, Y.astype("float32"), pm.Logistic)),
    "a potential with a predictor": ((potential, Y), (linear_potential, X, Y)),
    "a potential with a design": ((potential, Y), (linear_potential, np.c_[X, GROUP], Y)),
    "potentials of counts": ((potential, COUNTS, pm.Poisson), (overdispersed, COUNTS)),
    "a penalty by a matrix": ((normal, Y), (penalised, Y, lambda v: np.diff(np.eye(3), axis=0) @ v)),
    "a penalty by indices": ((normal, Y), (penalised, Y, lambda v: v[[0, 1]] - v[[1, 2]])),
    "survivors": ((survivors, Y, X), (survivors, Y[SHUFFLE], X)),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_different_data_are_refused(name):
    with pytest.raises(pmr.DataMismatchError, match="different data"):
        check(*(model_of(*arguments) for arguments in DIFFERENT[name]))


@pytest.mark.parametrize("name", SAME)
def test_the_same_data_compare(name):
    check(*(model_of(*arguments) for arguments in SAME[name]))


def test_bambi_models_must_keep_the_same_rows():
    """The two rows that are dropped are neighbours with the same outcome, so the outcomes do not show it."""
    data = pd.DataFrame({"u": X, "v": X**2, "y": GROUP.astype(int)})
    data.loc[2, "u"] = data.loc[3, "v"] = np.nan

    def model(term, table, **options):
        return bmb.Model(f"y ~ {term}", table, family="bernoulli", **options)

    with pytest.raises(pmr.DataMismatchError, match="different rows"):
        check(*(model(term, data.set_axis(list("abcdefghijkl")), dropna=True) for term in "uv"))
    with pytest.raises(pmr.DataMismatchError, match="different rows"):
        check(*(model(term, data.dropna(subset=term)) for term in "uv"))
    check(model("u + v", data, dropna=True), model("u", data.dropna().sample(frac=1, random_state=0)))


def test_bambi_models_of_distinct_outcomes_may_number_their_rows_differently():
    data = pd.DataFrame({"x": X, "y": Y})
    check(*(bmb.Model("y ~ x", table[table.x > -1]) for table in (data, data.sort_values("x", ignore_index=True))))


@pytest.mark.parametrize(
    "a, b", [((poisson, COUNTS), (normal, COUNTS)), DIFFERENT["shuffled against a factor"], DIFFERENT["potentials"]]
)
def test_files_are_checked_as_models_are(a, b, tmp_path):
    pmr.evidence(model_of(*a), **QUIET).save(tmp_path / "a.nc")
    stored = az.from_netcdf(str(tmp_path / "a.nc"))
    check(stored, model_of(*a))
    with pytest.raises(pmr.DataMismatchError):
        pmr.bayes_factor(stored, model_of(*b))

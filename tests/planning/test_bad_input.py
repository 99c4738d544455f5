"""Each bad input gets an error that names its cause."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_razor as pmr
from tests.planning.families import built, coin, fair, linear, normal

HEADS = stats.bernoulli(0.6)
MISMATCH, UNSUPPORTED = pmr.DataMismatchError, pmr.UnsupportedModelError


def positive(family, *others):
    return built(lambda: family("y", *others, pm.Exponential("rate", 1), observed=[1]))


def unbounded():
    return pmr.jeffreys(built(lambda: pm.Poisson("y", pm.HalfFlat("rate"), observed=[1])))


def two_variables():
    return built(lambda: [pm.Normal(name, pm.Normal(f"mu_{name}"), observed=[0.0]) for name in "uv"])


def tilted():
    with pm.Model() as model:
        pm.Normal("y", mu := pm.Normal("mu"), observed=[0.0])
        pm.Potential("tilt", -(mu**2))
    return model


def data_in_prior():
    return built(lambda: pm.Normal("mu", pm.Normal("y", observed=1.0)))


def chained():
    return built(lambda: pm.Normal("v", pm.Normal("u", pm.Normal("mu"), observed=0.0), observed=0.0))


def summed_logp():
    return built(
        lambda: pm.CustomDist(
            "y", pm.Normal("mu"), logp=lambda y, mu: -((y - y.mean() - mu) ** 2), observed=[0.0, 1, 3]
        )
    )


RAZORS = {
    "below the support": (lambda: positive(pm.Exponential), stats.norm(30), MISMATCH, "mass where 'y' has none.*lower"),
    "above the support": (coin, stats.poisson(0.001), MISMATCH, "mass where 'y' has none.*upper"),
    "negative counts": (lambda: positive(pm.Poisson), stats.randint(-1, 4), MISMATCH, "mass where 'y' has none"),
    "halves": (lambda: positive(pm.Poisson), stats.poisson(2, loc=0.5), MISMATCH, "whole numbers"),
    "continuous truth": (coin, stats.uniform(), MISMATCH, "truth is continuous and the model discrete"),
    "discrete truth": (normal, HEADS, MISMATCH, "truth is discrete and the model continuous"),
    "an atom": (normal, pm.Censored.dist(pm.Normal.dist(), 0, None), MISMATCH, "point mass at 0"),
    "beyond every end": (
        lambda: built(lambda: pm.Uniform("y", 0, pm.Uniform("end", 1, 2), observed=[0.5])),
        stats.uniform(0, 3),
        MISMATCH,
        "upper end",
    ),
    "an impossible outcome": (lambda: built(lambda: pm.Bernoulli("y", 1.0, observed=[1])), HEADS, MISMATCH, "has none"),
    "too many rows": (normal, stats.norm(np.zeros(4)), MISMATCH, r"shape \(4,\).*design's \(3,\)"),
    "too many axes": (normal, pm.Normal.dist(shape=(2, 3)), MISMATCH, "does not fit the design"),
    "no variance": (normal, stats.cauchy(), pmr.RazorError, "expected log likelihood of 'y' is infinite"),
    "barely no variance": (normal, stats.t(2), pmr.RazorError, "is infinite"),
    "no mean": (lambda: positive(pm.Poisson), stats.zipf(1.9), pmr.RazorError, "is infinite"),
    "infinite volume": (unbounded, stats.poisson(2), pmr.ImproperPriorError, "infinite volume.*'rate'"),
    "flat prior": (
        lambda: built(lambda: pm.Normal("y", pm.Flat("mu"), observed=0.0)),
        stats.norm(),
        pmr.ImproperPriorError,
        "'mu'",
    ),
    "invalid scipy truth": (normal, stats.norm(0, -1), pmr.RazorError, "not valid"),
    "invalid pymc truth": (normal, pm.Normal.dist(0, -1), pmr.RazorError, "valid"),
    "improper truth": (normal, pm.Flat.dist(), pmr.RazorError, "proper"),
    "compound truth": (normal, pm.Normal.dist(pm.Normal.dist()), UNSUPPORTED, "another random variable"),
    "text as pilot data": (normal, np.array(["low", "high", "low"]), TypeError, "array of numbers"),
    "a gap in the pilot data": (normal, np.array([0.2, np.nan, 1.1]), pmr.RazorError, "missing or infinite"),
    "unfrozen truth": (normal, stats.gamma, TypeError, "frozen SciPy"),
    "one truth for two": (two_variables, stats.norm(), MISMATCH, "Give a dict"),
    "one left out": (two_variables, {"u": stats.norm()}, MISMATCH, "no distribution for the observed 'v'"),
    "unknown name": (normal, {"z": stats.norm()}, pmr.RazorError, "'z', which is not an observed"),
    "no stages": (coin, [], TypeError, "pairs"),
    "no counts": (coin, [HEADS, HEADS], TypeError, "pairs"),
    "negative count": (coin, [(HEADS, -1), (HEADS, 1)], pmr.RazorError, "`count` must be positive"),
    "nothing observed": (lambda: built(lambda: pm.Normal("mu")), stats.norm(), pmr.RazorError, "Nothing is observed"),
    "soft potential": (tilted, stats.norm(), UNSUPPORTED, "Potential 'tilt'"),
    "data in the prior": (data_in_prior, stats.norm(), UNSUPPORTED, "prior of 'mu'"),
    "observed parent": (chained, {"u": stats.norm(), "v": stats.norm()}, UNSUPPORTED, "depends on the observed 'u'"),
    "rows that interact": (summed_logp, stats.norm(), UNSUPPORTED, "one term for each"),
    "long design": (lambda: linear(np.arange(6000.0)[:, None]), stats.norm(), UNSUPPORTED, "limit is 5,000"),
}


@pytest.mark.parametrize("case", RAZORS)
def test_models_and_truths(case):
    model, truth, error, cause = RAZORS[case]
    with pytest.raises(error, match=cause):
        pmr.razor(model(), truth, 10)


@pytest.mark.parametrize(
    "n, error, cause",
    [
        (0, pmr.RazorError, "must be positive"),
        ([10, -1], pmr.RazorError, "must be positive.*-1"),
        (np.nan, pmr.RazorError, "must be positive"),
        (np.inf, pmr.RazorError, "finite"),
        (1e13, pmr.RazorError, "limit"),
        ([], pmr.RazorError, "empty"),
        ([[1, 2]], TypeError, "flat list"),
        ("ten", TypeError, "sample size"),
        (True, TypeError, "sample size"),
    ],
)
def test_sample_sizes(n, error, cause):
    for call in (
        lambda: pmr.razor(coin(), HEADS, n),
        lambda: pmr.count_distinguishable(coin(), n, 1),
        lambda: pmr.indistinguishable_volume(coin(), {"p": 0.5}, n, 1),
    ):
        with pytest.raises(error, match=cause):
            call()


def blocked():
    flat = built(lambda: pm.Normal("y", pm.Uniform("mu"), pm.Uniform("sigma", 1, 2), observed=[0.0]))
    return pmr.jeffreys(flat, blocks=[["mu"], ["sigma"]])


def squared():
    return built(lambda: pm.Normal("y", pm.Uniform("a", -1, 1) ** 2, observed=[0.0]))


def switched():
    return built(lambda: pm.Normal("y", pm.Bernoulli("on", 0.5), observed=[0.0]))


def trials():
    return pmr.jeffreys(built(lambda: pm.Bernoulli("y", pm.Uniform("p"), observed=[0, 1])), n_obs=1)


CALLS = {
    "`method` must be": lambda: pmr.razor(coin(), HEADS, 1, method="smc"),
    "`precision` must be positive": lambda: pmr.razor(coin(), HEADS, 1, precision=0),
    "limit is 10,000": lambda: pmr.razor(coin(), HEADS, np.arange(1, 10_002)),
    'discrete .on. lacks. Use method="auto"': lambda: pmr.razor(switched(), stats.norm(), 1, method="series"),
    "`n_max` must be positive": lambda: pmr.crossover(fair(), coin(), HEADS, n_max=-1),
    "`n_max` must be larger": lambda: pmr.crossover(fair(), coin(), HEADS, n_max=1),
    "`log_bf` must be finite": lambda: pmr.crossover(fair(), coin(), HEADS, log_bf=np.nan),
    "same `n_obs`": lambda: pmr.crossover(trials(), coin(), HEADS),
    "`kappa` must be positive": lambda: pmr.count_distinguishable(coin(), 1, 0),
    "infinite volume towards the upper end of 'rate'": lambda: pmr.count_distinguishable(unbounded(), 1, 1),
    r"Pass jeffreys\(model\)": lambda: pmr.count_distinguishable(fair(), 1, 1),
    "`blocks`": lambda: pmr.count_distinguishable(blocked(), 1, 1),
    "cell has infinite volume": lambda: pmr.indistinguishable_volume(squared(), {"a": 0}, 1, 1),
    "'mu' outside its bounds": lambda: pmr.indistinguishable_volume(normal(), {"mu": 6, "sigma": 1}, 1, 1),
    "depends on 'sigma'": lambda: pmr.indistinguishable_volume(normal(), {"mu": 0}, 1, 1),
    "edge of the family|not defined": lambda: pmr.indistinguishable_volume(coin(), {"p": 0}, 1, 1),
    "floating point cannot hold": lambda: pmr.count_distinguishable(normal(), 1e12, 1e-300),
    "no more than 1,000": lambda: pmr.plot_cells(normal(), 1000, 1),
}


@pytest.mark.parametrize("cause", CALLS)
def test_options_and_cells(cause):
    with pytest.raises(pmr.RazorError, match=cause):
        CALLS[cause]()

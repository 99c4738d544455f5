"""The cost of a curve of 50 sample sizes against one size, and of N = 1e6 against N = 100.

python -m tests.benchmarks.razor [MODEL ...]

Each figure is the least CPU time of five whole calls of `razor`, after a first that compiles the prior.
"""

import sys
import time

import numpy as np
import pymc as pm
from scipy import stats

import pymc_razor as pmr

SIZES = {"N = 100": 100, "N = 1e6": 1e6, "50 sizes": np.geomspace(10, 1e6, 50)}


def coin():
    pm.Bernoulli("y", pm.Uniform("p"), observed=[0])
    return stats.bernoulli(0.6)


def normal():
    pm.Normal("y", pm.Uniform("mu", -5, 5), pm.Uniform("sigma", 0.1, 10), observed=[0.0])
    return stats.laplace()


def weibull():
    pm.Weibull("y", pm.Uniform("shape", 0.2, 20), pm.Uniform("scale", 0.1, 100), observed=[1.0])
    return stats.gamma(3)


def logistic():
    x = np.linspace(-2, 2, 20)
    pm.Bernoulli("y", logit_p=pm.Uniform("a", -6, 6) + pm.Uniform("b", -6, 6) * x, observed=np.zeros(20))
    return stats.bernoulli(stats.norm.cdf(0.3 + x))


def regression():
    x = np.linspace(-2, 2, 20)
    mean = pm.Uniform("a", -6, 6) + pm.Uniform("b", -6, 6) * x
    pm.Normal("y", mean, pm.Uniform("sigma", 0.2, 5), observed=np.zeros(20))
    return stats.t(5, x + 0.1 * x**2)


def student():
    nu, mu, sigma = pm.Uniform("nu", 1, 50), pm.Uniform("mu", -5, 5), pm.Uniform("sigma", 0.1, 10)
    pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=[0.0])
    return stats.logistic()


def regression_10():
    x = np.random.default_rng(0).standard_normal((50, 10))
    pm.Normal("y", x @ pm.Uniform("beta", -6, 6, shape=10), 1, observed=np.zeros(50))
    return stats.norm(np.tanh(x).sum(axis=1))


def seconds(model, truth, n, method):
    began = time.process_time()
    result = pmr.razor(model, truth, n, method=method, random_seed=1)
    assert result["reliable"].any()
    return time.process_time() - began


CASES = {
    case.__name__: (case, "auto") for case in (coin, normal, weibull, logistic, regression, student, regression_10)
}
CASES["normal_series"] = normal, "series"

if __name__ == "__main__":
    print(f"{'model':<15}" + "".join(f"{label:>10}" for label in [*SIZES, "1e6 / 100", "50 / 1"]))
    for name in sys.argv[1:] or CASES:
        build, method = CASES[name]
        with pm.Model() as flat:
            truth = build()
        model = pmr.jeffreys(flat, random_seed=1)
        seconds(model, truth, 100, method)
        small, large, curve = np.min([[seconds(model, truth, n, method) for n in SIZES.values()] for _ in range(5)], 0)
        times = "".join(f"{value:>9.2f}s" for value in (small, large, curve))
        print(f"{name:<15}{times}{large / small:>10.2f}{curve / small:>10.2f}", flush=True)

"""Small models whose razors are known, and what counts as getting one right."""

import functools

import numpy as np
import pymc as pm
from scipy import special, stats

import pymc_razor as pmr
from tests.judging import log_integral

SIZES = np.array([1, 10, 300, 1e4, 1e6])


def built(function):
    with pm.Model() as model:
        function()
    return model


def assert_exact(result, exact):
    """The promise for up to three parameters. The slack is the rounding of the formulas themselves."""
    assert result["reliable"].all()
    assert (result["error"] <= 1e-3).all(), result["error"].values
    gaps = np.abs(result["log_razor"].values - exact)
    assert np.all(gaps <= result["error"].values + 1e-13 * result["n"].values + 1e-12), (gaps, result["error"].values)


def assert_sampled(result, exact, precision=0.05):
    assert result["reliable"].all()
    assert (result["error"] <= precision).all()
    assert np.all(np.abs(result["log_razor"].values - exact) <= 4 * result["error"].values)


@functools.cache
def coin():
    return pmr.jeffreys(built(lambda: pm.Bernoulli("y", pm.Uniform("p"), observed=[0, 1])))


@functools.cache
def fair():
    return built(lambda: pm.Bernoulli("y", 0.5, observed=[0, 1]))


def coin_razor(*stages):
    """For (p, count) pairs."""
    heads, tails = sum(p * n for p, n in stages), sum((1 - p) * n for p, n in stages)
    entropy = sum(n * stats.bernoulli(p).entropy() for p, n in stages)
    return entropy + special.betaln(heads + 0.5, tails + 0.5) - np.log(np.pi)


@functools.cache
def normal():
    return pmr.jeffreys(
        built(lambda: pm.Normal("y", pm.Uniform("mu", -5, 5), pm.Uniform("sigma", 0.1, 10), observed=np.zeros(3)))
    )


def normal_razor(mean, variance, entropy, sizes=SIZES):
    """The mean is integrated out exactly, which leaves ln sigma."""

    def at(n):
        def log_f(log_s):
            s = np.exp(log_s)
            inside = stats.norm.cdf(5, mean, s / n**0.5) - stats.norm.cdf(-5, mean, s / n**0.5)
            divergence = log_s + np.log(2 * np.pi) / 2 + variance / (2 * s * s) - entropy
            return -n * divergence + np.log(inside) + np.log(2 * np.pi / n) / 2

        window = np.log(variance) / 2 + np.array([-12, 12]) / n**0.5
        return log_integral(log_f, np.clip(window, np.log(0.1), np.log(10))) - np.log(10 * 9.9)

    return np.array([at(n) for n in sizes])


def linear(x, scale=3.0):
    return built(lambda: pm.Normal("y", x @ pm.Normal("b", 0, scale, shape=x.shape[1]), 1, observed=np.zeros(len(x))))


def linear_razor(x, mean, n, scale=3.0):
    """For a truth of unit variance: a Gaussian integral."""
    precision = n / len(x) * x.T @ x + np.eye(x.shape[1]) / scale**2
    b = np.linalg.solve(precision, n / len(x) * x.T @ mean)
    misfit = n / len(x) * np.sum((mean - x @ b) ** 2) + b @ b / scale**2
    return -(misfit + np.linalg.slogdet(precision * scale**2)[1]) / 2

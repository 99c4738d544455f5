"""Models with a loop in them, each with its evidence from the same recursion in NumPy."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

from tests.latent_cases import components, half_normal, integrate, norm


def log_uniform(u):
    """The density of the log odds of a uniform variable."""
    return special.log_expit(u) + special.log_expit(-u)


def garch(seed=0, steps=500):
    rng, y, variance = np.random.default_rng(seed), np.zeros(steps), 1.0
    for t in range(steps):
        y[t] = rng.normal(0, variance**0.5)
        variance = 0.2 + 0.25 * y[t] ** 2 + 0.5 * variance
    with pm.Model() as model:
        pm.GARCH11("y", pm.HalfNormal("floor"), pm.Uniform("shock", 0, 0.5), 0.5, 1.0, observed=y)

    def log_f(x):
        variance, total = 1.0, half_normal(x[:, 0]) + log_uniform(x[:, 1])
        for value in y:
            total = total + norm(value, 0, variance**0.5)
            variance = np.exp(x[:, 0]) + special.expit(x[:, 1]) / 2 * value**2 + variance / 2
        return total

    return model, lambda: integrate(log_f, [-1.5, 0])


def regimes(seed=0, steps=1200):
    """A hidden chain that is summed in logarithms. It is so long that the probabilities themselves would underflow."""
    rng = np.random.default_rng(seed)
    y = rng.poisson(np.array([1, 5])[np.cumsum(rng.random(steps) < 0.05) % 2])
    with pm.Model() as model:
        change, rates = pm.Uniform("change"), pt.stack([1.0, pm.LogNormal("rate", 1.5, 0.5)])
        moves = pt.log(pt.where(np.eye(2), 1 - change, change))

        def step(count, last, moves, rates):
            return pt.logsumexp(last[:, None] + moves, axis=0) + pm.logp(pm.Poisson.dist(rates), count)

        forward = pytensor.scan(
            step, pt.as_tensor(y), pt.as_tensor(np.log([0.5, 0.5])), [moves, rates], return_updates=False
        )
        pm.Potential("y", pt.logsumexp(forward[-1]))

    def log_f(x):
        change, low, total = special.expit(x[:, 0]), 0.5, log_uniform(x[:, 0]) + norm(x[:, 1], 1.5, 0.5)
        for first, second in zip(stats.poisson.pmf(y, 1), stats.poisson.pmf(y[:, None], np.exp(x[:, 1])), strict=True):
            low = low * (1 - change) + (1 - low) * change
            both = low * first + (1 - low) * second
            low, total = low * first / both, total + np.log(both)
        return total

    return model, lambda: integrate(log_f, [-3, 1.6], 21)


def pendulum(seed=0, steps=150):
    """A damped swing by Verlet's rule, which reads two steps back."""

    def step(older, last, stiffness, damping):
        return 2 * last - older - 0.01 * stiffness * np.sin(last) - 0.1 * damping * (last - older)

    def course(stiffness, damping):
        angles = [1.0 + 0 * stiffness] * 2
        for _ in range(steps):
            angles.append(step(*angles[-2:], stiffness, damping))
        return np.array(angles[2:])

    y = course(2.0, 0.2) + 0.1 * np.random.default_rng(seed).normal(size=steps)
    with pm.Model() as model:
        rates = [pm.LogNormal("stiffness", 0.7, 0.3), pm.HalfNormal("damping")]
        start = {"initial": pt.ones(2), "taps": [-2, -1]}
        pm.Normal("y", pytensor.scan(step, None, start, rates, steps, return_updates=False), 0.1, observed=y)

    def log_f(x):
        return norm(y[:, None], course(*np.exp(x.T)), 0.1).sum(axis=0) + norm(x[:, 0], 0.7, 0.3) + half_normal(x[:, 1])

    return model, lambda: integrate(log_f, [0.7, -1.6], 41)


def kalman(seed=0, steps=80):
    """A level and a trend, filtered with matrices."""
    rng, move = np.random.default_rng(seed), np.array([[1.0, 1], [0, 1]])
    y = np.cumsum(np.cumsum(0.1 * rng.normal(size=steps))) + 0.7 * rng.normal(size=steps)
    with pm.Model() as model:

        def step(value, mean, covariance, drift, noise):
            mean, covariance = move @ mean, move @ covariance @ move.T + drift**2 * np.diag([0.0, 1])
            spread, miss = covariance[0, 0] + noise**2, value - mean[0]
            gain = covariance[0] / spread
            term = pm.logp(pm.Normal.dist(0, pt.sqrt(spread)), miss)
            return mean + gain * miss, covariance - spread * pt.outer(gain, gain), term

        spreads = [pm.HalfNormal("drift"), pm.HalfNormal("noise")]
        terms = pytensor.scan(step, pt.as_tensor(y), [pt.zeros(2), pt.eye(2), None], spreads, return_updates=False)[2]
        pm.Potential("y", terms.sum())
    time = np.arange(1.0, steps + 1)
    reach = np.maximum(time[:, None] - time, 0)
    return model, components(y, 1 + np.outer(time, time), reach @ reach.T, np.eye(steps))


KINDS = [garch, regimes, pendulum, kalman]

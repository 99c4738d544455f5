"""Models with over a thousand parameters of which no rule integrates any out, each with its exact evidence."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

from tests.latent_cases import filtered, norm
from tests.search_cases import log_mean, midpoints


def jumpy_walk(seed=0, steps=1100):
    """A level with heavy-tailed steps, seen through noise of unknown size."""
    rng = np.random.default_rng(seed)
    y = np.cumsum(0.3 * rng.standard_t(8, steps)) + 0.5 * rng.normal(size=steps)
    with pm.Model() as model:
        level = pm.RandomWalk(
            "level", innovation_dist=pm.StudentT.dist(8, sigma=0.3), init_dist=pm.Normal.dist(), steps=steps - 1
        )
        pm.Normal("y", level, pt.exp(pm.Normal("log_noise", -0.7, 0.3)), observed=y)

    def exact():
        grid, logs = np.arange(y.min() - 4, y.max() + 4, 0.08), np.arange(-1, -0.4, 0.015)
        move = stats.t.pdf(grid - grid[:, None], 8, scale=0.3)
        values = [filtered(grid, norm(grid), move, norm(y[:, None], grid, np.exp(s))) for s in logs]
        return special.logsumexp(values + norm(logs, -0.7, 0.3)) + np.log(0.015)

    return model, exact


def wide_regression(seed=0, columns=2500, rows=40):
    """More normal coefficients than a dense factor takes, with a free scale."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) / columns**0.5
    y = x @ rng.normal(0, 2, columns) + 0.5 * rng.normal(size=rows)
    with pm.Model() as model:
        pm.Normal("y", pt.exp(pm.Normal("log_scale", 0.5, 0.3)) * (x @ pm.Normal("z", shape=columns)), 0.5, observed=y)
    spectrum, axes = np.linalg.eigh(x @ x.T)
    logs = midpoints(-1.5, 2.5, 400)
    fits = norm(y @ axes, 0, np.sqrt(np.exp(2 * logs)[:, None] * spectrum + 0.25)).sum(axis=1)
    return model, lambda: log_mean(fits + norm(logs, 0.5, 0.3)) + np.log(4)


def shares(seed=0, categories=1200):
    """A Dirichlet prior on the chances of many categories."""
    counts = np.random.default_rng(seed).poisson(6, categories)
    with pm.Model() as model:
        pm.Multinomial("counts", counts.sum(), pm.Dirichlet("p", np.full(categories, 4.0)), observed=counts)
    return model, lambda: float(stats.dirichlet_multinomial.logpmf(counts, np.full(categories, 4.0), counts.sum()))

"""What flat and hierarchical priors on 100 quantities say about their sums.

Figures 1 and 2 of B. J. Brewer (2026), Bayesian hierarchical models and the maximum entropy principle,
arXiv:2603.10252.
"""

import matplotlib.pyplot as plt
import pymc as pm
import pytensor.tensor as pt

import pymc_razor as pmr

# Figure 1: positive quantities, and their mean.
with pm.Model() as uniform:
    pm.Uniform("x", 0, 100, shape=100)
with pm.Model() as hierarchical:
    exponential = pmr.Canonical(lambda x: x, base=pm.HalfFlat.dist())
    pmr.hierarchical_maxent("x", exponential, means=pt.exp(pm.Uniform.dist(-5, 5)), shape=100)

models = {"hierarchical": hierarchical, "uniform": uniform}
first = pmr.plot_implied_prior(models, "x", lambda x: pt.log(x.mean()), draws=20_000, random_seed=1)
first.set_xlabel("ln(mean of x)")
plt.savefig("maxent_figure_1.png")

# Figure 2: quantities of either sign, their sum and their sum of squares.
with pm.Model() as uniform:
    pm.Uniform("x", -100, 100, shape=100)
with pm.Model() as hierarchical:
    normal = pmr.Canonical(lambda x: [x, x**2], base=pm.Flat.dist())
    mu, sigma = pm.Uniform("mu", -100, 100), pt.exp(pm.Uniform("log_sigma", -5, 5))
    pmr.hierarchical_maxent("x", normal, means=[mu, mu**2 + sigma**2], shape=100)

models = {"hierarchical": hierarchical, "uniform": uniform}
second = pmr.plot_implied_prior(
    models, "x", lambda x: [x.sum(), (x**2).sum()], draws=20_000, log=[False, True], random_seed=1
)
second.set(xlabel="sum of x", ylabel="sum of squares of x")
plt.savefig("maxent_figure_2.png")

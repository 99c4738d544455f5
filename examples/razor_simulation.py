"""The razor beside the evidences of simulated data sets: on average ln Z = ln R - N h + d / 2."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import pymc_razor as pmr

truth, d = stats.expon(scale=2), 1
sizes, repeats = [10, 100, 1000], 40


def waiting_times(data: np.ndarray) -> pm.Model:
    with pm.Model() as model:
        pm.Exponential("wait", pm.Gamma("rate", 1, 0.2), observed=data)
    return model


result = pmr.razor(waiting_times(np.ones(1)), truth, np.geomspace(10, 1000, 21))
# Twice a data set's gap is nearly chi-squared with d degrees of freedom.
error = np.sqrt(d / 2 / repeats)
rng, gaps = np.random.default_rng(1), {}
ax = pmr.plot_razor({"ln R": result})
ax.plot(result["n"], result["log_razor"] + d / 2, linestyle="--", label="ln R + d / 2")
for n in sizes:
    samples = truth.rvs((repeats, n), random_state=rng)
    log_z = np.array([pmr.evidence(waiting_times(y), random_seed=rng).log_evidence for y in samples])
    # The truth's own log likelihood averages -N h. Taking it off leaves out noise that all models share.
    excess = log_z - truth.logpdf(samples).sum(axis=1)
    gaps[n] = excess - result["log_razor"].sel(n=n, method="nearest").item()
    print(f"N = {n:4}: ln Z + N h - ln R averages {gaps[n].mean():.2f} +- {error:.2f}; d / 2 = {d / 2}")
    ax.plot([n] * repeats, excess, ".", color="C2", alpha=0.6, label="ln Z - ln p(data | truth)" * (n == sizes[0]))
    ax.plot(n, excess.mean(), "_", color="C3", markersize=20, label="their mean" * (n == sizes[0]))
ax.set_ylabel("nats")
ax.legend()
plt.savefig("razor_simulation.png")

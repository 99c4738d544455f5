"""A coin that is biased for 300 tosses and fair from then on. The preference follows it, with a long memory."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import pymc_razor as pmr

with pm.Model() as fair:
    pm.Bernoulli("heads", 0.5, observed=[0])
with pm.Model() as biased:
    pm.Bernoulli("heads", pm.Uniform("p"), observed=[0])
biased = pmr.jeffreys(biased)

truth = [(stats.bernoulli(0.65), 300), (stats.bernoulli(0.5), None)]
changes = pmr.crossover(biased, fair, truth)
for change in changes:
    print(f"From N = {change.item():.0f} the {'biased' if change['favours'] == 'a' else 'fair'} coin is preferred.")

n = np.union1d(np.geomspace(1, 30_000, 60), 300)
razors = {"fair": pmr.razor(fair, truth, n), "biased": pmr.razor(biased, truth, n)}
pmr.plot_razor(razors, relative_to="fair", crossovers=changes)
plt.savefig("razor_change.png")

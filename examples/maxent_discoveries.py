"""A rate of discovery for each of 100 years: a flat prior against a hierarchical maximum-entropy one."""

import numpy as np
import pymc as pm

import pymc_razor as pmr

# Great inventions and discoveries in each year from 1860 to 1959. The World Almanac and Book of Facts (1975),
# as `discoveries` in R's datasets package.
# fmt: off
counts = np.array([
    5, 3, 0, 2, 0, 3, 2, 3, 6, 1, 2, 1, 2, 1, 3, 3, 3, 5, 2, 4, 4, 0, 2, 3, 7,
    12, 3, 10, 9, 2, 3, 7, 7, 2, 3, 3, 6, 2, 4, 3, 5, 2, 2, 4, 0, 4, 2, 5, 2, 3,
    3, 6, 5, 8, 3, 6, 6, 0, 5, 2, 2, 2, 6, 3, 4, 4, 2, 2, 4, 7, 5, 3, 3, 0, 2,
    2, 2, 1, 3, 4, 2, 2, 1, 1, 1, 2, 1, 4, 4, 3, 2, 1, 4, 1, 1, 1, 0, 0, 2, 0,
])
# fmt: on
coords = {"year": range(1860, 1960)}

with pm.Model(coords=coords) as flat:
    rate = pm.Uniform("rate", 0, 100, dims="year")
    pm.Poisson("count", rate, observed=counts, dims="year")

with pm.Model(coords=coords) as hierarchical:
    family = pmr.Canonical(lambda rate: rate, base=pm.HalfFlat.dist())
    rate = pmr.hierarchical_maxent("rate", family, means="jeffreys", bounds=(0.01, 100), dims="year")
    pm.Poisson("count", rate, observed=counts, dims="year")

models = {"flat": flat, "hierarchical": hierarchical}
print(f"There were {counts.mean():.1f} discoveries a year. The middle 95% of each prior puts the mean rate:")
for name, model in models.items():
    low, high = pmr.implied_prior(model, "rate", lambda x: x.mean(), random_seed=1).quantile([0.025, 0.975]).values
    print(f"  {name}: between {low:.3g} and {high:.3g}")

results = {name: pmr.evidence(model, random_seed=1) for name, model in models.items()}
table = pmr.compare(results)
print(table.loc[:, "rank":"warning"].to_string(float_format="{:.3f}".format))
print("The flat prior pays for its upper bound once for each year. The hierarchy pays for its range once in all.")

mean_rate = results["hierarchical"].idata["posterior"]["rate_means"]
print(f"Under the hierarchy the expected rate is {float(mean_rate.mean()):.2f} +/- {float(mean_rate.std()):.2f}.")

"""What Jeffreys' prior counts: the distributions that N observations can tell apart."""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_razor as pmr

with pm.Model() as normal:
    pm.Normal("y", pm.Uniform("mu", -2, 2), pm.Uniform("sigma", 0.4, 3), observed=[0.0])
with pm.Model() as trinomial:
    pm.Categorical("y", pm.Dirichlet("p", np.ones(3)), observed=[0])

axes = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")[1]
for model, n, ax in zip([normal, trinomial], [40, 60], axes, strict=True):
    family = pmr.jeffreys(model)
    print(f"{n} observations can tell {pmr.count_distinguishable(family, n, kappa=0.5):.0f} distributions apart.")
    pmr.plot_cells(family, n, kappa=0.5, ax=ax)
plt.savefig("razor_cells.png")

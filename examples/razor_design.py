"""How many observations until a curved dose response is preferred to a straight one?"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import pymc_razor as pmr

dose = np.linspace(-1, 1, 5)
truth = stats.norm(0.5 * dose + 0.25 * dose**2, 1)

models = {}
for degree, name in enumerate(["flat", "line", "parabola"]):
    with pm.Model() as model:
        beta = pm.Uniform("beta", -3, 3, shape=degree + 1)
        # Only the shape of the observed values matters.
        pm.Normal("response", np.vander(dose, degree + 1) @ beta, 1, observed=np.zeros(5))
    models[name] = pmr.jeffreys(model)

n = np.geomspace(1, 3000, 40)
razors = {name: pmr.razor(model, truth, n) for name, model in models.items()}
to_line = pmr.crossover(models["line"], models["flat"], truth, n_max=1e5)
to_parabola = pmr.crossover(models["parabola"], models["line"], truth, n_max=1e5)
tenfold = pmr.crossover(models["parabola"], models["line"], truth, log_bf=np.log(10), n_max=1e5)

print(f"The line passes the flat model at N = {to_line.item():.0f}.")
print(f"The parabola passes the line at N = {to_parabola.item():.0f}, and leads tenfold at N = {tenfold.item():.0f}.")

pmr.plot_razor(razors, relative_to="line", crossovers=[to_line, to_parabola])
plt.savefig("razor_design.png")

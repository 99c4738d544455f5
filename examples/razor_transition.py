"""A phase transition within one model: a broad, less accurate saddle hands over to a narrow, more accurate one."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from scipy import stats

import pymc_razor as pmr

# A spectral line at an unknown place. The truth has a broad band at -2, and a slightly stronger sharp line at 3.
x = np.linspace(-6, 6, 241)


def profile(place: Any, exp: Any = np.exp) -> Any:
    """Lines sharpen towards the right, and all carry the same power."""
    width = 0.5 * exp(-0.4 * place)
    return exp(-(((x - place) / width) ** 2) / 2) / width**0.5


truth = stats.norm(profile(-2.0) + 1.005 * profile(3.0), 1)
with pm.Model() as model:
    pm.Normal("flux", profile(pm.Uniform("place", -4, 4), pm.math.exp), 1, observed=np.zeros_like(x))

result = pmr.razor(model, truth, np.geomspace(300, 30_000, 30), method="series")
print(result[["place", "share"]].isel(n=[0, -1]).to_dataframe().round(3))

ax = plt.subplots(layout="constrained")[1]
for saddle in result["saddle"].values:
    one = result.sel(saddle=saddle)
    ax.semilogx(one["n"], one["share"], label=f"the saddle at {one['place'].values[-1, 0]:.1f}")
ax.set(xlabel="sample size N", ylabel="share of the razor")
ax.legend()
plt.savefig("razor_transition.png")

"""Rank all 64 subsets of six predictors on a pool of processes, and ask which predictors matter.

For a Dask cluster, pass `executor=client.get_executor()` instead. The table is the same.
"""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm

import pymc_razor as pmr

# Generated data, in which only a, b and d have an effect.
rng = np.random.default_rng(1)
predictors = pd.DataFrame(rng.normal(size=(80, 6)), columns=list("abcdef"))
response = predictors.to_numpy() @ [1.0, -0.6, 0, 0.4, 0, 0] + rng.normal(size=80)


def regression(terms: list[str]) -> pm.Model:
    with pm.Model(coords={"term": terms}) as model:
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 2, 2))
        mean = predictors[terms].to_numpy() @ pm.Normal("beta", 0, sigma, dims="term") if terms else 0
        pm.Normal("y", mean, sigma, observed=response)
    return model


# Workers import this file, so they must not run what follows.
if __name__ == "__main__":
    subsets = [list(terms) for size in range(7) for terms in itertools.combinations(predictors, size)]
    terms = {" + ".join(subset) or "nothing": subset for subset in subsets}
    models = {name: regression(subset) for name, subset in terms.items()}

    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        table = pmr.compare(models, executor=pool, random_seed=1)

    print(table.head(8).to_string(float_format="{:.3f}".format))
    print()
    print(pmr.inclusion_bayes_factors(table, terms).to_string(float_format="{:.3f}".format))

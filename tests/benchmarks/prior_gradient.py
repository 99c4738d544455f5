"""The gradient that NUTS uses on a swapped logistic regression, against the same prior written by hand.

python -m tests.benchmarks.prior_gradient
"""

import time
import timeit

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

import pymc_razor as pmr

ROWS, COEFFICIENTS = 1000, 10


def logistic(design, y, by_hand):
    with pm.Model() as model:
        logit = design @ pm.Flat("beta", shape=COEFFICIENTS)
        pm.Bernoulli("y", logit_p=logit, observed=y)
        if by_hand:
            weights = pt.sigmoid(logit) * pt.sigmoid(-logit)
            pm.Potential("jeffreys", pt.log(pt.diagonal(pt.linalg.cholesky((design.T * weights) @ design))).sum())
    return model


def main():
    rng = np.random.default_rng(0)
    design, beta = rng.normal(size=(ROWS, COEFFICIENTS)), rng.normal(0, 0.5, COEFFICIENTS)
    y = rng.random(ROWS) < special.expit(design @ beta)
    began = time.perf_counter()
    swapped = pmr.jeffreys(logistic(design, y, by_hand=False), random_seed=1)
    print(f"jeffreys took {time.perf_counter() - began:.0f} s: {pmr.volume(swapped)}")
    functions = [model.compile_dlogp() for model in (swapped, logistic(design, y, by_hand=True))]
    np.testing.assert_allclose(*(function({"beta": beta}) for function in functions), rtol=1e-7)
    rounds = [[timeit.timeit(lambda f=f: f({"beta": beta}), number=200) / 200 for f in functions] for _ in range(15)]
    ours, by_hand = np.min(rounds, axis=0)
    print(f"swapped {1e6 * ours:.0f} us, by hand {1e6 * by_hand:.0f} us, ratio {ours / by_hand:.2f}")


if __name__ == "__main__":
    main()

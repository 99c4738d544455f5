"""NUTS on the exponential hierarchy of Brewer (2026), against the same model written with pm.Exponential.

python -m tests.benchmarks.maxent
"""

import logging
import time
import timeit

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_razor as pmr

SEEDS = 5
# The closed form is recognised from the graph, so x / 2 reaches the same family through quadrature.
FACTORS = {"pm.Exponential": None, "closed form": 1, "quadrature": 0.5}


def hierarchy(factor, size):
    with pm.Model() as model:
        if factor is None:
            pm.Exponential("x", scale=pt.exp(pm.Uniform("log_mean", -5, 5)), shape=size)
        else:
            family = pmr.Canonical(lambda x: x if factor == 1 else factor * x, base=pm.HalfFlat.dist())
            pmr.hierarchical_maxent("x", family, means=factor * pt.exp(pm.Uniform.dist(-5, 5)), shape=size)
    return model


def gradient(model):
    """The function that NUTS calls, at the initial point."""
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.concatenate([np.ravel(model.initial_point()[value.name]) for value in model.continuous_value_vars])
    rng = np.random.default_rng(0)
    points = iter(point + rng.normal(size=(10_000, 1)))
    return lambda: function(next(points))


def effective_rate(model, seeds):
    """Effective draws of the hyperparameter and of the median entry for each second, tuning included."""
    effective, seconds = np.zeros(2), 0.0
    for seed in range(seeds):
        stamps = []
        idata = pm.sample(
            2000,
            model=model,
            chains=1,
            random_seed=seed,
            progressbar=False,
            compute_convergence_checks=False,
            nuts_sampler="pymc",
            callback=lambda stamps=stamps, **_: stamps.append(time.process_time()),
        )
        sizes = az.ess(idata)
        effective += float(sizes[model.free_RVs[0].name]), float(sizes["x"].median())
        seconds += stamps[-1] - stamps[0]
    return effective / seconds


def main():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print(f"PyMC {pm.__version__}, CPU time")
    for label, factor in FACTORS.items():
        calls = [gradient(hierarchy(factor, size)) for size in (100, 1000)]
        rounds = [[timeit.timeit(call, number=200, timer=time.process_time) / 200 for call in calls] for _ in range(15)]
        small, large = 1e6 * np.min(rounds, axis=0)
        print(f"{label}: gradient {small:.0f} us for 100, {large:.0f} us for 1,000, ratio {large / small:.2f}")
    for label, factor in FACTORS.items():
        rates = effective_rate(hierarchy(factor, 100), 1 if label == "quadrature" else SEEDS)
        print(f"{label}: {rates[0]:.2f} effective draws a second of the mean, {rates[1]:.2f} of an entry", flush=True)


if __name__ == "__main__":
    main()

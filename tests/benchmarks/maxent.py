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
from scipy import stats

import pymc_razor as pmr

# The hyperparameter mixes slowly in this hierarchy, so it takes many chains to measure its effective number.
DRAWS, CHAINS = 2000, {"pm.Exponential": 10, "closed form": 10, "quadrature": 2}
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
    """The function that NUTS calls, at a new point each time."""
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.zeros(sum(value.size for value in model.initial_point().values()))
    rng = np.random.default_rng(0)
    points = iter(point + rng.normal(size=(10_000, 1)))
    return lambda: function(next(points))


def run(model, seed):
    """The effective draws of the hyperparameter and of the median entry, the seconds, and the leapfrog steps."""
    stamps, steps = [], []

    def note(draw, **_):
        stamps.append(time.process_time())
        steps.append(draw.stats[0]["tree_size"])

    idata = pm.sample(
        DRAWS,
        model=model,
        chains=1,
        random_seed=seed,
        progressbar=False,
        compute_convergence_checks=False,
        nuts_sampler="pymc",
        callback=note,
    )
    sizes = az.ess(idata)
    return float(sizes[model.free_RVs[0].name]), float(sizes["x"].median()), stamps[-1] - stamps[0], sum(steps[1:])


def main():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print(f"PyMC {pm.__version__}, CPU time")
    # The models have one density, so their effective draws for each leapfrog step differ only by chance.
    plain, *others = (gradient(hierarchy(factor, 100))() for factor in FACTORS.values())
    for other in others:
        np.testing.assert_allclose(np.hstack(other), np.hstack(plain), rtol=1e-7, atol=1e-7)
    for label, factor in FACTORS.items():
        calls = [gradient(hierarchy(factor, size)) for size in (100, 1000)]
        rounds = [[timeit.timeit(call, number=200, timer=time.process_time) / 200 for call in calls] for _ in range(15)]
        small, large = 1e6 * np.min(rounds, axis=0)
        print(f"{label}: gradient {small:.0f} us for 100, {large:.0f} us for 1,000, ratio {large / small:.1f}")
    for label, factor in FACTORS.items():
        model = hierarchy(factor, 100)
        runs = np.array([run(model, seed) for seed in range(CHAINS[label])])
        rates, (seconds, steps) = runs[:, :2] / runs[:, 2].mean(), runs[:, 2:].sum(axis=0)
        (mean, entry), (mean_error, entry_error) = rates.mean(axis=0), stats.sem(rates)
        print(
            f"{label}: effective draws a second, {mean:.1f} +/- {mean_error:.1f} of the mean and "
            f"{entry:.1f} +/- {entry_error:.1f} of an entry; {1e6 * seconds / steps:.0f} us a step"
        )


if __name__ == "__main__":
    main()

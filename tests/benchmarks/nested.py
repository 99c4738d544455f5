"""Hard shapes, against dynesty and nautilus with their defaults. They get the model's own priors and PyMC's density.

python -m tests.benchmarks.nested [--seconds 120] [--seed 1]
"""

import argparse
import contextlib
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

import pymc_razor as pmr
from tests import search_cases

CASES = {
    "period": lambda: search_cases.phase_and_amplitude(0),
    "spike": search_cases.spike,
    "shells": search_cases.shells,
    "rosenbrock": search_cases.rosenbrock,
    "black box": search_cases.black_box,
}


def on_the_cube(model):
    """The log likelihood of the priors' quantiles, compiled, and their number."""
    cube, values, dim = pt.dvector(), {}, 0
    for variable in model.free_RVs:
        shape = tuple(variable.shape.eval())
        values[variable] = pm.icdf(variable, cube[dim : (dim := dim + int(np.prod(shape)))].reshape(shape))
    terms = [pm.logp(rv, model.rvs_to_values[rv]).sum() for rv in model.observed_RVs] + model.potentials
    function = pm.compile([cube], graph_replace(sum(terms), values))
    function(np.full(dim, 0.5))
    function.trust_input = True
    return function, dim


def dynesty(likelihood, dim, seed):
    import dynesty

    sampler = dynesty.NestedSampler(likelihood, lambda cube: cube, dim, rstate=np.random.default_rng(seed))
    sampler.run_nested(print_progress=False)
    return sampler.results.logz[-1]


def nautilus(likelihood, dim, seed):
    import nautilus

    sampler = nautilus.Sampler(lambda cube: cube, likelihood, n_dim=dim, seed=seed)
    sampler.run(discard_exploration=True)
    return sampler.log_z


def run_peer(peer, model, seed, seconds):
    """ln Z, or NaN if the time runs out, with the seconds and the calls. Compiling is not counted."""
    (function, dim), calls, value = on_the_cube(model), 0, np.nan
    began = time.process_time()

    def likelihood(cube):
        nonlocal calls
        if (calls := calls + 1) % 100 == 0 and time.process_time() - began > seconds:
            raise TimeoutError
        return float(function(cube))

    with contextlib.suppress(TimeoutError), contextlib.redirect_stdout(None), contextlib.redirect_stderr(None):
        value = peer(likelihood, dim, seed)
    return value, time.process_time() - began, calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="after which a peer is stopped")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name, case in CASES.items():
        (model, exact), began = case(), time.process_time()
        result = pmr.evidence(model, random_seed=options.seed, progressbar=False)
        rows = {"ours": (result.log_evidence, time.process_time() - began, result.evaluations)}
        rows |= {peer.__name__: run_peer(peer, model, options.seed, options.seconds) for peer in (dynesty, nautilus)}
        for tool, (value, seconds, calls) in rows.items():
            print(f"{name:12}{tool:10}error {value - exact():+8.3f}{seconds:8.1f} s{calls:12,} calls", flush=True)


if __name__ == "__main__":
    main()

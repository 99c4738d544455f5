"""Both back ends against PyTensor's numba backend in a compiled loop, on a density and its gradient.

python -m tests.benchmarks.compiler
"""

import time
import timeit

import numba
import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt

from pymc_razor.compiler.surgery import stabilise, substitute
from pymc_razor.execution.effort import Effort
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.posterior.building import posterior_of
from pymc_razor.numerics.sampling.smc import ENOUGH_CHAINS
from tests import cases, loop_cases
from tests.judging import LongRun

# A long run of SMC takes its gradients in batches of this size, and its values in larger ones.
BATCH = ENOUGH_CHAINS
MODELS = {
    "normal mean, 20 rows": cases.normal_mean,
    "hierarchy, 10 parameters": cases.hierarchy,
    "logistic, 500 rows": lambda: cases.logistic(rows=500),
    "regression, 101 parameters": lambda: cases.regression(dim=100, rows=300),
    "GARCH, 500 steps": loop_cases.garch,
}


def with_numba(view):
    coordinates, x = view.coordinates, pt.tensor(shape=(view.coordinates.dim,))
    parts = {
        coordinates.inputs[name]: x[axes[0] : axes[-1] + 1].reshape(coordinates.shapes[name])
        for name, axes in coordinates.axes.items()
    }
    (graph,) = stabilise(substitute([view.joint._graph], parts))
    point = pytensor.function([x], pt.concatenate([graph[None], pt.grad(graph, x)]), mode="NUMBA").vm.jit_fn

    @numba.njit
    def loop(points):
        out = np.empty((len(points), points.shape[1] + 1))
        for i in range(len(points)):
            out[i] = point(points[i])[0]
        return out

    return loop


def as_in_a_long_run(view):
    spent = LongRun()

    def gradient(x):
        with Effort(spent):
            return view.joint.gradient(x)

    return gradient


BACK_ENDS = {"NumPy": lambda view: view.joint.gradient, "machine code": as_in_a_long_run, "numba": with_numba}


def main():
    rows = {}
    for name, case in MODELS.items():
        view, rows[name] = posterior_of(case()[0]).own, {}
        points = np.random.default_rng(0).normal(size=(BATCH, view.coordinates.dim))
        for back_end, build in BACK_ENDS.items():
            with quietly(), pytensor.config.change_flags(numba__cache=False):
                began = time.perf_counter()
                function = build(view)
                function(points)
                rows[name]["compiling, s", back_end] = time.perf_counter() - began
                seconds = min(timeit.repeat(lambda f=function, x=points: f(x), number=10, repeat=5))
                rows[name]["a point, us", back_end] = 1e6 * seconds / 10 / BATCH
    print(pd.DataFrame(rows).T.sort_index(axis=1).round(3).to_string())


if __name__ == "__main__":
    main()

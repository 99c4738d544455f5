"""The batched program against PyTensor's numba backend in a compiled loop, on a density and its gradient.

python -m tests.benchmarks.compiler
"""

import time
import timeit

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt

from pymc_razor.compiler.surgery import stabilise, substitute
from pymc_razor.model.posterior.building import posterior_of
from pymc_razor.numerics.core.quiet import quietly
from tests import cases

BATCH = 256
MODELS = {
    "normal mean, 20 rows": cases.normal_mean,
    "hierarchy, 10 parameters": cases.hierarchy,
    "logistic, 500 rows": lambda: cases.logistic(rows=500),
    "regression, 101 parameters": lambda: cases.regression(dim=100, rows=300),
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


def main():
    print(f"{'':<28}{'compile, s':>20}{'a point, us':>20}\n{'':<28}{'ours':>10}{'numba':>10}{'ours':>10}{'numba':>10}")
    for name, case in MODELS.items():
        view = posterior_of(case()[0]).own
        points = np.random.default_rng(0).normal(size=(BATCH, view.coordinates.dim))
        waits, costs = [], []
        for build in (lambda view=view: view.joint.gradient, lambda view=view: with_numba(view)):
            with quietly(), pytensor.config.change_flags(numba__cache=False):
                began = time.perf_counter()
                function = build()
                function(points)
                waits.append(time.perf_counter() - began)
                costs.append(min(timeit.repeat(lambda f=function, x=points: f(x), number=10, repeat=7)) / 10 / BATCH)
        print(f"{name:<28}{waits[0]:>10.1f}{waits[1]:>10.1f}{1e6 * costs[0]:>10.1f}{1e6 * costs[1]:>10.1f}", flush=True)


if __name__ == "__main__":
    main()

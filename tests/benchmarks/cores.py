"""Two cores against one, in wall time, on runs of ten seconds or more. Nothing else may be running.

python -m tests.benchmarks.cores
"""

import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.op import Op

import pymc_razor as pmr
from tests import cases
from tests.judging import QUIET


class Simulator(Op):
    """It takes about a millisecond in Python."""

    itypes, otypes = [pt.dvector], [pt.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] * np.mean([1.0 for _ in range(20_000)])


def simulated():
    with pm.Model() as model:
        pm.Normal("y", Simulator()(pm.Normal("mean", shape=4)), 1, observed=np.ones(4))
    return model


RUNS = {
    "compiled": (lambda: cases.logistic(rows=20_000)[0], {"method": "bridge", "precision": 2e-4}),
    "an Op in Python": (simulated, {}),
}

if __name__ == "__main__":
    pmr.evidence(cases.normal_mean()[0], **QUIET)
    for name, (build, options) in RUNS.items():
        seconds, results = [], []
        for cores in (1, 2):
            model, began = build(), time.perf_counter()
            results.append(pmr.evidence(model, cores=cores, **options, **QUIET))
            seconds.append(time.perf_counter() - began)
        print(
            f"{name}: {seconds[0]:.1f} s, {seconds[0] / seconds[1]:.2f} times as fast, same: {results[0] == results[1]}"
        )

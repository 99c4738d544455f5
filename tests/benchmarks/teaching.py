"""What a class waits for: tilts, the evidence of a hierarchy, the gradient that NUTS takes, and a design analysis.

python -m tests.benchmarks.teaching
"""

import time
import timeit

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import pymc_razor as pmr
from tests.benchmarks.maxent import gradient
from tests.benchmarks.speed import timed
from tests.comparison.test_design_analysis import t_test
from tests.judging import QUIET


def one_feature():
    with pm.Model() as model:
        family = pmr.Canonical(lambda x: x, pm.Uniform.dist(0, 100))
        rate = pmr.hierarchical_maxent("x", family, means=pt.exp(pm.Uniform.dist(-1, 4)), shape=15)
        pm.Poisson("y", rate, observed=[5, 3, 0, 2, 0, 3, 2, 3, 6, 1, 2, 1, 2, 1, 3])
    return model


def two_features(base, kind):
    """On a flat base the family has a closed form."""
    with pm.Model() as model:
        mu, variance = pm.Uniform("mu", -1, 1), pm.Uniform("sigma", 0.1, 3) ** 2
        given = [mu, mu**2 + variance] if kind == "means" else [mu / variance, -0.5 / variance]
        pmr.hierarchical_maxent("x", pmr.Canonical(lambda x: [x, x**2], base), shape=15, **{kind: given})
    return model


def main():
    t, box = np.linspace(1, 9, 50), pm.Uniform.dist(-10, 10)
    print(f"evidence, one feature: {timed(pmr.evidence, one_feature(), **QUIET)[1]:.1f} s")
    print(f"log_tilt at 50 values, one feature: {timed(pmr.log_tilt, one_feature(), 'x', 5 * t[:, None])[1]:.1f} s")
    for kind in ("multipliers", "means"):
        seconds = timed(pmr.log_tilt, two_features(box, kind), "x", np.c_[t / 9 - 0.5, t / 2 + 0.3])[1]
        calls = [gradient(two_features(base, kind)) for base in (box, pm.Flat.dist())]
        rounds = [[timeit.timeit(call, number=200, timer=time.process_time) / 200 for call in calls] for _ in range(15)]
        ours, closed = 1e6 * np.median(rounds, axis=0)
        print(f"two features, by {kind}: log_tilt {seconds:.1f} s, gradient {ours:.0f} us, {ours / closed:.1f} times")
    arguments = t_test(True), t_test(False), stats.norm(0.5), [10, 40, 100]
    print(f"design_analysis: {timed(pmr.design_analysis, *arguments, shared=['log_sigma'], **QUIET)[1]:.1f} s")


if __name__ == "__main__":
    main()

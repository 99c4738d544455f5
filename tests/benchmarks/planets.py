"""No planet and one, on the first data set of the EPRV3 evidence challenge (Nelson et al. 2020, AJ 159, 73).

python -m tests.benchmarks.planets rvs_0001.txt [--seeds 3]
"""

import argparse
import runpy
import time
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_razor as pmr

EXAMPLE = Path(__file__).parents[2] / "examples" / "planets.py"
# The log10 evidences of the challenge's longest runs.
PUBLISHED = {0: -211.977, 1: -193.679}


def challenge(days, observed, errors, planets):
    """The noise has a known quasi-periodic kernel, and a free jitter."""
    lags, velocity = days[:, None] - days, runpy.run_path(str(EXAMPLE))["velocity"]
    kernel = 3 * np.exp(-((np.sin(np.pi * lags / 20) / 0.5) ** 2 + (lags / 50) ** 2) / 2)
    with pm.Model() as model:
        jitter = pt.expm1(pm.Uniform("log1p_jitter", 0, np.log(100)))
        covariance = kernel + pt.diag(errors**2 + jitter**2)
        pm.MvNormal("velocity", velocity(days, planets, 1e4) + 0 * days, covariance, observed=observed)
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the challenge's file of days, velocities and errors")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for planets, published in PUBLISHED.items():
        for seed in range(options.seeds):
            model, began = challenge(*np.loadtxt(options.data).T, planets), time.process_time()
            result = pmr.evidence(model, random_seed=seed, progressbar=False)
            value, error = np.array([result.log_evidence, result.error]) / np.log(10)
            print(f"{planets}: {value:.3f} +/- {error:.3f} against {published}, {time.process_time() - began:.0f} s")


if __name__ == "__main__":
    main()

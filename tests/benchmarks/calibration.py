"""Do the error bars hold? Each run has fresh data and a fresh seed, and its exact answer is known.

python -m tests.benchmarks.calibration [--runs 16] [--methods smc bridge]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import pymc_razor as pmr
from tests import cases, latent_cases

LATENT = {
    "one way": latent_cases.one_way,
    "walk": latent_cases.walk,
    "logistic groups": latent_cases.logistic_groups,
    "proportions": latent_cases.proportions,
    "volatility": lambda seed: latent_cases.series_of("volatility", seed),
    "occupancy": latent_cases.occupancy,
    "hidden states": latent_cases.hidden_states,
}
GROUPS = {
    "regular": {case.__name__: case for case in cases.REGULAR},
    "hard": {case.__name__: case for case in cases.HARD},
    "latent": LATENT,
}


def summary(runs):
    z = runs.loc[runs["reliable"], "z"]
    return pd.Series(
        {
            "runs": len(runs),
            "flagged": (~runs["reliable"]).sum(),
            "within 2": (z.abs() <= 2).mean(),
            "rms z": np.sqrt((z**2).mean()),
            "largest |z|": z.abs().max(),
            "median error": runs["error"].median(),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=16, help="for each kind of model")
    parser.add_argument("--methods", nargs="+", default=["smc", "bridge"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", pmr.ReliabilityWarning)
    rows = []
    for group, kind, case in ((group, *pair) for group, kinds in GROUPS.items() for pair in kinds.items()):
        for seed in range(options.runs):
            model, exact = case(seed)
            exact = exact() if callable(exact) else exact
            for method in options.methods:
                result = pmr.evidence(model, method=method, random_seed=seed, progressbar=False)
                z = (result.log_evidence - exact) / result.error
                rows.append((method, kind, group, result.reliable, result.error, z))
        print(".", end="", flush=True)
    table = pd.DataFrame(rows, columns=["method", "kind", "group", "reliable", "error", "z"])
    for keys in (["method", "kind"], ["method", "group"], ["method"]):
        print("\n", table.groupby(keys, sort=False).apply(summary).sort_index().round(3).to_string())


if __name__ == "__main__":
    main()

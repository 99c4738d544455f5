"""Is hidden mass found? Each problem has a peak at a random place, and its exact answer is known.

python -m tests.benchmarks.search [--runs 34] [--needles 10]
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import pymc_razor as pmr
from tests import search_cases


def judged(case, seed, *arguments):
    model, exact = case(seed, *arguments)
    began = time.process_time()
    result = pmr.evidence(model, random_seed=seed, progressbar=False, time_limit=60)
    seconds, gap = time.process_time() - began, result.log_evidence - exact()
    outcome = "flagged" if not result.reliable else "solved" if abs(gap) <= 4 * result.error + 1e-3 else "wrong"
    if outcome != "solved" and not arguments:
        print(case.__name__, seed, f"{gap:+.4f}", result, flush=True)
    return {"outcome": outcome, "z": gap / result.error if result.reliable else np.nan, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=34, help="for each kind of model")
    parser.add_argument("--needles", type=int, default=10, help="for each dimension and width")
    options = parser.parse_args()
    warnings.simplefilter("ignore", pmr.ReliabilityWarning)
    seeds = range(100, 100 + options.runs)
    runs = pd.DataFrame({"kind": case.__name__} | judged(case, seed) for case in search_cases.KINDS for seed in seeds)
    sizes = runs.groupby("kind").agg(rms_z=("z", lambda z: (z**2).mean() ** 0.5), seconds=("seconds", "median"))
    print(pd.crosstab(runs["kind"], runs["outcome"]).join(sizes).round(2).to_string(), flush=True)
    needles = pd.DataFrame(
        {"dim": dim, "width": width} | judged(search_cases.needle, seed, width, dim)
        for dim in (1, 2, 4, 8)
        for width in (0.1, 0.01, 0.001, 0.0001, 0.00001)
        for seed in range(options.needles)
    )
    lost = needles.assign(lost=needles["outcome"] == "wrong").pivot_table("lost", "dim", "width")
    print("The share of needles that are lost without a flag:", lost.to_string(), sep="\n")


if __name__ == "__main__":
    main()

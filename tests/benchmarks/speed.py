"""Cost to a given accuracy, against the tools that a user would pick instead.

python -m tests.benchmarks.speed [--seeds 6] [--cases FILE] [--only NAME ...] [--peers NAME ...]

The cost is CPU seconds times the mean squared error, with errors under 0.01 nats counted as 0.01. Every run gets a
freshly built model. A first run of each tool warms the disk caches and is not counted.
"""

import argparse
import gc
import logging
import runpy
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
from threadpoolctl import threadpool_limits

import pymc_razor as pmr
from pymc_razor.compat import arviz_groups
from pymc_razor.estimators.integrate import as_rows
from pymc_razor.model.data.draws import draws_of
from pymc_razor.model.posterior.building import posterior_of
from tests import cases
from tests.benchmarks import peers

OWN = {
    "regression, 5": cases.regression,
    "logistic, 500 rows": partial(cases.logistic, rows=500),
    "hierarchy, 10": partial(cases.hierarchy, centred=False),
    "two modes": cases.two_modes,
    "mixture, 3": cases.label_switching,
    "regression, 21": partial(cases.regression, dim=20, rows=100),
    "regression, 101": partial(cases.regression, dim=100, rows=300),
}
# Each peer, with the route of ours that it is set against.
RIVALS = {
    "sample_smc": "smc",
    "dynesty": "auto",
    "blackjax": "auto",
    "bridgesampling": "from draws",
    "sample": "series",
}
# Nested sampling takes hours beyond this, and the series is meant for less.
MOST_PARAMETERS = {"dynesty": 21, "sample": 21}
SMALLEST_ERROR = 0.01


def timed(function, *arguments, **options):
    gc.collect()  # Or one tool would be charged for sweeping up after another.
    began = time.process_time()
    return function(*arguments, **options), time.process_time() - began


def nuts(model, seed):
    return pm.sample(model=model, cores=1, random_seed=seed, progressbar=False)


def attempts(build, seed, chosen):
    """Each tool's ln Z and seconds."""
    quiet, found = {"random_seed": seed, "progressbar": False}, {}
    for method in {RIVALS[peer] for peer in chosen} - {"from draws"}:
        result, seconds = timed(pmr.evidence, build(), method=method, **quiet)
        found[method] = result.log_evidence, seconds
    for peer in {"sample_smc", "dynesty", "blackjax"} & set(chosen):
        found[peer] = timed(getattr(peers, peer), build(), seed, peers.from_the_prior(build(), seed))
    if {"sample", "bridgesampling"} & set(chosen):
        model = build()
        idata, seconds = timed(nuts, model, seed)
        found["sample"] = np.nan, seconds
    if "bridgesampling" in chosen:
        pmr.evidence(model, idata, **quiet)
        result, seconds = timed(pmr.evidence, model, idata, **quiet)
        found["from draws"] = result.log_evidence if result.reliable else np.nan, seconds
        own = posterior_of(model).own.coordinates
        draws = own.unconstrained(as_rows(draws_of(model, own, arviz_groups(idata))), np.random.default_rng(0))
        found["bridgesampling"] = peers.bridgesampling(model, seed, draws)
    return found


def rows_for(name, build, exact, seeds, chosen):
    dim = posterior_of(build()).own.coordinates.dim
    chosen = [peer for peer in chosen if dim <= MOST_PARAMETERS.get(peer, dim)]
    _, *runs = (attempts(build, seed, chosen) for seed in [0, *range(seeds)])
    for peer in chosen:
        row = {"peer": peer, "ours": RIVALS[peer], "model": name}
        for side, tool in (("our", RIVALS[peer]), ("their", peer)):
            values, seconds = np.array([run[tool] for run in runs]).T
            row |= {f"{side} s": seconds.mean(), f"{side} error": np.sqrt(np.nanmean((values - exact) ** 2))}
        squared = np.maximum([row["their error"], row["our error"]], SMALLEST_ERROR) ** 2
        row["time ratio"] = row["their s"] / row["our s"]
        # A peer that is off by more than a nat has failed, and has no cost to compare.
        row["cost ratio"] = row["time ratio"] * squared[0] / squared[1] if squared[0] <= 1 else np.nan
        row["flagged"] = sum(np.isnan(run[RIVALS[peer]][0]) for run in runs)
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--cases", help="a file whose dict CASES holds objects with build() and log_evidence")
    parser.add_argument("--only", nargs="+", help="the names of the cases to run")
    parser.add_argument("--peers", nargs="+", choices=list(RIVALS), default=list(RIVALS))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    if options.cases:
        table = {name: (case.build, case.log_evidence) for name, case in runpy.run_path(options.cases)["CASES"].items()}
    else:
        table = {name: (lambda case=case: case()[0], case()[1]) for name, case in OWN.items()}
    chosen = [peer for peer in options.peers if peers.is_installed(peer)]
    for peer in sorted(set(options.peers) - set(chosen)):
        print(f"Skipping {peer}, which is not installed.")
    rows = []
    with threadpool_limits(1):
        for name in options.only or table:
            rows += rows_for(name, *table[name], options.seeds, chosen)
            print(f"Done with {name}.", flush=True)
    results = pd.DataFrame(rows).set_index(["peer", "ours", "model"]).sort_index(level=0, sort_remaining=False)
    print(results.to_string(float_format="{:.3g}".format))
    print("\nMedians, above 1 where we are ahead:")
    print(results.groupby("peer")[["time ratio", "cost ratio"]].median().to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()

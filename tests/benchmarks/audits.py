"""What the audits add to a default call, on the models of the speed benchmark.

python -m tests.benchmarks.audits [seeds]

Each audit is timed where it runs, and set against the rest of the same call.
"""

import collections
import sys
import time
from contextlib import ExitStack
from unittest import mock

import pandas as pd

import pymc_razor as pmr
from pymc_razor.estimators import checks
from pymc_razor.model.posterior import building, compiled, constants
from pymc_razor.numerics.integration import stretches
from pymc_razor.numerics.sampling import smc
from pymc_razor.numerics.search import far_peaks
from tests.benchmarks.speed import OWN

AUDITS = {
    "density": [
        (compiled.CompiledPosterior, "gap"),
        (compiled.CompiledPosterior, "most_rewritten"),
        (building, "digest_of"),
        (checks, "judge_range"),
    ],
    "gradient": [(compiled, "gradient_holds")],
    "priors": [(compiled, "is_moved"), (constants, "has_mass_one")],
    "search": [(far_peaks, "may_hide_peaks"), (far_peaks, "data_peaks"), (stretches, "heavy_tails")],
    "weights": [(smc, "_last_shape"), (stretches, "seen_tails")],
}


def timed(function, seconds, label):
    def call(*arguments, **options):
        began = time.process_time()
        try:
            return function(*arguments, **options)
        finally:
            seconds[label] += time.process_time() - began

    return call


def main(seeds=4):
    pmr.evidence(next(iter(OWN.values()))()[0], progressbar=False)
    rows = {}
    for name, case in OWN.items():
        seconds = collections.Counter()
        with ExitStack() as stack:
            for label, places in AUDITS.items():
                for owner, attribute in places:
                    stack.enter_context(
                        mock.patch.object(owner, attribute, timed(getattr(owner, attribute), seconds, label))
                    )
            for seed in range(seeds):
                timed(pmr.evidence, seconds, "call")(case(seed)[0], random_seed=seed, progressbar=False)
        audits = sum(seconds[label] for label in AUDITS)
        shares = {label: 100 * seconds[label] / (seconds["call"] - audits) for label in AUDITS}
        rows[name] = {"call, s": seconds["call"] / seeds, **shares, "all, %": sum(shares.values())}
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

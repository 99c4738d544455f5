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
from pymc_razor.estimators import integrate as checked
from pymc_razor.model.posterior import compiled as view
from pymc_razor.model.posterior import constants
from pymc_razor.model.posterior import posterior as density
from pymc_razor.numerics.integration import integrator as integrate
from pymc_razor.numerics.sampling import smc
from pymc_razor.numerics.search import clues
from tests.benchmarks.speed import OWN

AUDITS = {
    "density": [
        (view.CompiledPosterior, "gap"),
        (view.CompiledPosterior, "most_rewritten"),
        (density, "signature"),
        (checked, "judge_range"),
    ],
    "gradient": [(view, "gradient_holds")],
    "priors": [(view, "is_moved"), (constants, "has_mass_one")],
    "search": [(clues, "may_hide_peaks"), (clues, "data_peaks"), (integrate, "heavy_tails")],
    "weights": [(smc, "_last_shape"), (integrate, "seen_tails")],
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

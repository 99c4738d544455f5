"""`effects` against R's BayesFactor and on ten predictors, and a fractional comparison against an ordinary one.

python -m tests.benchmarks.workflow
"""

import subprocess
import tempfile
import warnings

import numpy as np
import pandas as pd
import pymc as pm

import pymc_razor as pmr
from tests.benchmarks.speed import timed
from tests.designs import repeated
from tests.judging import QUIET

IN_R = """
suppressMessages(library(BayesFactor)); data <- read.csv(commandArgs(TRUE), stringsAsFactors = TRUE)
seconds <- system.time(found <- anovaBF(y ~ a * b + id, data, whichRandom = "id", iterations = 1e5, progress = FALSE))
cat(seconds[[1]], sqrt(mean(extractBF(found)$error^2)))
"""
LIVES = [17.9, 28.9, 33.0, 41.5, 42.1, 48.5, 51.8, 55.6, 68.6, 84.1, 105.1, 173.4]


def lives(is_bounded):
    with pm.Model() as weibull:
        pm.Weibull("life", pm.HalfFlat("a"), pm.HalfFlat("b"), observed=LIVES)
    with pm.Model() as lognormal:
        pm.LogNormal("life", pm.Flat("a"), pm.HalfFlat("b"), observed=LIVES)
    bounds = {"a": (0.2, 20), "b": (0.05, 1000)} if is_bounded else {}
    return {"weibull": pmr.jeffreys(weibull, bounds=bounds), "lognormal": pmr.jeffreys(lognormal, bounds=bounds)}


def regressions(is_bounded):
    x, models = np.random.default_rng(0).normal(size=(40, 5)), {}
    for count in (2, 4):
        with pm.Model() as model:
            pm.Normal("y", x[:, :count] @ pm.Flat("b", shape=count), pm.HalfFlat("s"), observed=x[:, 0] + x[:, 4])
        models[count] = pmr.jeffreys(model, bounds={"b": (-5, 5), "s": (0.1, 10)} if is_bounded else {})
    return models


def main():
    warnings.simplefilter("ignore")
    data, formula = repeated(subjects=30), "y ~ a * b + (1|id)"
    pmr.effects(formula, data, **QUIET)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        data.to_csv(file.name)
        theirs, error = map(float, subprocess.check_output(["Rscript", "-e", IN_R, file.name], text=True).split())
    found, ours = timed(pmr.effects, formula, data, precision=error / 2**0.5, **QUIET)
    own = np.sqrt(np.mean(found.table["log_bf_error"].drop("null") ** 2))
    print(f"two factors and subjects: {ours:.1f} s to {own:.4f}; BayesFactor {theirs:.1f} s to {error:.4f}")
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 11)), columns=list("yabcdefghij"))
    print(f"1,024 regressions: {timed(pmr.effects, 'y ~ ' + '+'.join('abcdefghij'), wide, **QUIET)[1]:.1f} s")
    for case in (lives, regressions):
        plain, minimal = (
            timed(lambda case=case, b=b: pmr.compare(case(b is None), fraction=b, **QUIET))[1]
            for b in (None, "minimal")
        )
        print(f"{case.__name__}: ordinary {plain:.1f} s, fractional {minimal:.1f} s, {minimal / plain:.1f} times")


if __name__ == "__main__":
    main()

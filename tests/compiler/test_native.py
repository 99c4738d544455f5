"""Machine code against NumPy and SciPy, and what happens when there is none."""

import logging

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_razor as pmr
from pymc_razor.compiler.native import functions, machine_code
from pymc_razor.compiler.program import Program
from pymc_razor.execution.effort import Effort
from tests import loop_cases
from tests.generators.graphs import in_machine_code
from tests.judging import QUIET, LongRun, assert_right

x = pt.dscalar("x")
SIZES = np.r_[0, 5e-324, 1e-310, np.geomspace(1e-300, 1e300, 301), np.linspace(0, 750, 3001), np.inf, np.nan]
POINTS = np.r_[SIZES, -SIZES, 1 + np.linspace(-1e-3, 1e-3, 101), np.random.default_rng(0).normal(size=2000)]


@pytest.mark.parametrize(
    ("graph", "exact"),
    [
        (pt.exp(x), np.exp),
        (pt.log(x), np.log),
        (pt.log1p(x), np.log1p),
        (pt.softplus(x), lambda x: np.logaddexp(x, 0)),
        (pt.sigmoid(x), special.expit),
        (pt.sign(x), np.sign),
        (pt.maximum(x, 1), lambda x: np.maximum(x, 1)),
        (x**1.7, lambda x: x**1.7),
    ],
)
def test_functions_keep_their_digits_over_the_whole_range(graph, exact):
    with np.errstate(all="ignore"):
        expected = exact(POINTS)
    np.testing.assert_allclose(in_machine_code(Program({x: 1.0}, [graph]), [POINTS])[0], expected, 1e-15, 1e-320)


def fail(*_):
    raise RuntimeError("planted")


@pytest.mark.parametrize(
    "plant",
    [
        lambda patch: patch.setitem(functions.FUNCTIONS, "Exp", functions.log1p),
        lambda patch: patch.setattr(machine_code, "_host", fail),
    ],
    ids=["wrong code", "no code"],
)
def test_a_run_goes_on_with_numpy_if_the_code_fails(plant, monkeypatch, caplog):
    plant(monkeypatch)
    caplog.set_level(logging.INFO, "pymc_razor")
    rows, points = np.linspace(0, 1, 500), np.arange(3.0)
    with Effort(LongRun()):
        (found,) = Program({x: 1.0}, [pt.exp(x * rows).sum()])(points)
    np.testing.assert_allclose(found, np.exp(np.outer(points, rows)).sum(axis=1))
    assert "is not compiled" in caplog.text


@pytest.mark.parametrize(
    "case", [loop_cases.garch, *(pytest.param(case, marks=pytest.mark.slow) for case in loop_cases.KINDS[1:])]
)
def test_a_loop_is_compiled_and_a_second_call_repeats_the_first(case):
    (model, exact), before = case(), set(machine_code._codes)
    result = pmr.evidence(model, **QUIET)
    assert_right(result, exact())
    assert any(step.op == "Loop" for body in set(machine_code._codes) - before for step in body.instructions)
    assert pmr.evidence(model, **QUIET).log_evidence == result.log_evidence

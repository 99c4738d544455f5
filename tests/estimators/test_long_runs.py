"""Expensive likelihoods, time limits and checkpoints."""

import numpy as np
import pymc as pm
import pytest

import pymc_razor as pmr
from tests.judging import QUIET, assert_right, flags
from tests.latent_cases import norm
from tests.search_cases import Simulator


def simulated(fail=lambda calls, x: None):
    simulator = Simulator(lambda x: fail(simulator.calls, x) or norm(x, 0.5, 0.2).sum())
    with pm.Model() as model:
        pm.Potential("likelihood", simulator(pm.Normal("x", shape=3)))
    return model, simulator


def mixture(shift=0.0):
    with pm.Model() as model:
        pm.Normal("square", pm.Normal("x", 0.2, shape=2) ** 2, 0.1, observed=[4 + shift, 1])
    return model


EXACT = 3 * norm(0.5, 0, np.hypot(1, 0.2))


def test_an_expensive_likelihood_is_called_sparingly():
    model, simulator = simulated()
    result = pmr.evidence(model, **QUIET)
    assert_right(result, EXACT)
    assert simulator.calls < 15_000
    assert result.evaluations == pytest.approx(simulator.calls, rel=0.05)


@pytest.mark.parametrize("kind", [KeyError, ValueError])
def test_an_exception_in_an_op_comes_with_its_point(kind):
    def fail(calls, x):
        if 0.6 < x[0] < 0.9:
            raise kind("no table here")

    with pytest.raises(kind, match="no table here") as caught:
        pmr.evidence(simulated(fail)[0], **QUIET)
    assert any(f"x = [0.{digit}" in "".join(caught.value.__notes__) for digit in "678")


def test_a_run_goes_on_after_an_interruption(tmp_path):
    model, whole = simulated()
    unbroken = pmr.evidence(model, precision=0.003, **QUIET)

    def interrupt(calls, x):
        if calls == int(0.8 * whole.calls):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pmr.evidence(simulated(interrupt)[0], precision=0.003, checkpoint=tmp_path, **QUIET)
    for most in (0.5 * whole.calls, 1000):
        model, simulator = simulated()
        result = pmr.evidence(model, precision=0.003, checkpoint=tmp_path, **QUIET)
        assert result.log_evidence == unbroken.log_evidence
        assert simulator.calls < most


@pytest.mark.parametrize("method", ["smc", "bridge", "series"])
def test_a_time_limit_too_short_for_any_estimate_is_flagged_and_loses_nothing(method, tmp_path):
    options = {"method": method, **QUIET}
    with pytest.warns(pmr.ReliabilityWarning):
        assert "time_limit" in flags(pmr.evidence(mixture(), time_limit=1e-9, checkpoint=tmp_path, **options))
    unbroken = pmr.evidence(mixture(), **options).log_evidence
    for _ in range(2):
        assert pmr.evidence(mixture(), checkpoint=tmp_path, **options).log_evidence == unbroken


def test_a_finished_run_without_a_seed_is_returned_again(tmp_path):
    first, again = (pmr.evidence(mixture(), checkpoint=tmp_path, progressbar=False) for _ in range(2))
    assert first.log_evidence == again.log_evidence


def test_a_comparison_keeps_a_checkpoint_for_each_model(tmp_path):
    first, again = (pmr.compare({"a/b": mixture(), "a b": mixture()}, checkpoint=tmp_path, **QUIET) for _ in range(2))
    assert len(list(tmp_path.iterdir())) == 2
    assert first["log_evidence"].equals(again["log_evidence"])


@pytest.mark.parametrize(
    ("shift", "options", "kept", "message"),
    [(0.1, {}, None, "other data"), (0, {"precision": 0.01}, None, "another 'precision'"), (0, {}, 500, "cut short")],
)
def test_a_checkpoint_that_does_not_fit_is_refused_and_left(shift, options, kept, message, tmp_path):
    pmr.evidence(mixture(), checkpoint=tmp_path, **QUIET)
    (path,) = tmp_path.iterdir()
    path.write_bytes(before := path.read_bytes()[:kept])
    with pytest.raises(pmr.RazorError, match=f"{path.name}.*{message}"):
        pmr.evidence(mixture(shift), checkpoint=tmp_path, **options, **QUIET)
    assert path.read_bytes() == before

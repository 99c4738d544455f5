"""One model's points are shared out among workers, and the result stays the same to its last digit."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from scipy import stats

import pymc_razor as pmr
from pymc_razor.execution import workers
from tests import latent_cases, loop_cases
from tests.judging import QUIET, assert_right

EXACT = stats.norm.logpdf(0.7, 0, 2**0.5)


def simulator(visit):
    class Simulator(Op):
        def perform(self, node, inputs, outputs):
            visit()
            outputs[0][0] = np.asarray(inputs[0])

    Simulator.itypes, Simulator.otypes = [pt.dscalar], [pt.dscalar]
    with pm.Model() as model:
        pm.Normal("y", Simulator()(pm.Normal("mean")), 1, observed=0.7)
    return model


def spawned():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.fixture
def eager(monkeypatch):
    """Batches are shared out that would be too quick for it."""
    for name in ("FOR_THREAD", "FOR_PROCESS", "FOR_EXECUTOR"):
        monkeypatch.setattr(workers, name, getattr(workers, name) / 30)


@pytest.mark.slow
@pytest.mark.usefixtures("eager")
def test_a_cluster_gives_the_serial_result():
    from distributed import Client, LocalCluster

    cases = [loop_cases.garch, lambda: latent_cases.one_way(groups=1500), latent_cases.logistic_groups]
    with LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        for case in cases:
            before = sum(client.run(lambda: len(workers._received)).values())
            result = pmr.evidence(case()[0], executor=client.get_executor(), **QUIET)
            assert result == pmr.evidence(case()[0], **QUIET) == pmr.evidence(case()[0], cores=3, **QUIET)
            assert sum(client.run(lambda: len(workers._received)).values()) > before


@pytest.mark.slow
@pytest.mark.usefixtures("eager")
def test_an_op_in_python_is_called_in_other_processes(tmp_path):
    model = simulator(lambda: (tmp_path / str(os.getpid())).touch())
    result = pmr.evidence(model, cores=2, **QUIET)
    assert len(list(tmp_path.iterdir())) > 1
    assert_right(result, EXACT)
    assert result == pmr.evidence(model, **QUIET)


@pytest.mark.slow
def test_a_worker_that_dies_is_named_and_the_checkpoint_is_kept(tmp_path):
    home = os.getpid()
    model = simulator(lambda: time.sleep(2e-4) if os.getpid() == home else os._exit(1))
    with spawned() as pool, pytest.raises(pmr.RazorError, match="A worker died"):
        pmr.evidence(model, executor=pool, checkpoint=tmp_path, **QUIET)
    assert list(tmp_path.iterdir())
    assert_right(pmr.evidence(model, checkpoint=tmp_path, **QUIET), EXACT)


def test_a_model_that_cannot_be_sent_is_refused_before_any_work():
    lock, calls = threading.Lock(), []
    model = simulator(lambda: calls.append(lock))
    with ThreadPoolExecutor(1) as pool, pytest.raises(pmr.RazorError, match="cannot be sent to another process"):
        pmr.evidence(model, executor=pool, **QUIET)
    assert len(calls) < 20

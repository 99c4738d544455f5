import multiprocessing
import os
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_razor as pmr
from tests import cases
from tests.judging import QUIET


@pytest.fixture(scope="module")
def models():
    plain = {f"sd {sd}": cases.normal_mean(prior_sd=sd)[0] for sd in (1.0, 30.0)}
    with pm.Model() as flat:
        y = plain["sd 1.0"].rvs_to_values[plain["sd 1.0"]["y"]].eval()
        pm.StudentT("y", nu=5, mu=pm.Uniform("mu", -5, 5), sigma=pm.Uniform("sigma", 0.1, 9), observed=y)
    result = pmr.evidence(plain["sd 1.0"], **QUIET)
    return plain | {"swapped": pmr.jeffreys(flat), "pair": (plain["sd 1.0"], result.idata), "result": result}


def processes():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def test_threads_give_the_same_table(models):
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(
            pmr.compare(models, executor=pool, **QUIET), pmr.compare(models, **QUIET), check_exact=True
        )


@pytest.mark.slow
def test_a_cluster_gives_the_same_table(models):
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        table = pmr.compare(models, executor=client.get_executor(), **QUIET)
        with pytest.raises(TypeError, match="get_executor"):
            pmr.compare(models, executor=client)
    pd.testing.assert_frame_equal(table, pmr.compare(models, **QUIET), check_exact=True)


@pytest.mark.slow
def test_custom_distributions_reach_a_worker_with_the_data_that_they_have_now():
    with pm.Model() as model:
        shift = pm.Data("shift", 0.0)
        mu = pm.CustomDist("mu", logp=lambda x: pm.logp(pm.Normal.dist(), x))
        pm.CustomDist(
            "y",
            mu,
            dist=lambda mu, size: pm.Normal.dist(mu, size=size),
            logp=lambda y, mu: pm.logp(pm.Normal.dist(mu + shift), y),
            observed=0.7,
        )
    with processes() as pool, ThreadPoolExecutor(1) as threads:
        for value, executor in enumerate([pool, pool, threads, threads]):
            model.set_data("shift", np.array(float(value)))
            row = pmr.compare({"custom": model}, executor=executor, **QUIET).iloc[0]
            assert row.log_evidence == pytest.approx(stats.norm.logpdf(0.7, value, 2**0.5), abs=4 * row.error + 1e-4)


def test_a_task_that_is_cancelled_loses_only_its_own_row(models):
    class ShutDown(ThreadPoolExecutor):
        def submit(self, *args):
            future = Future()
            future.cancel()
            return future

    with pytest.warns(pmr.ReliabilityWarning, match="'late' failed.*cancelled"):
        table = pmr.compare({"late": models["sd 1.0"], "done": models["result"]}, executor=ShutDown(), **QUIET)
    assert table["method"].tolist() == [models["result"].method, "failed"]


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (1,)


@pytest.mark.slow
def test_a_worker_that_dies_loses_only_its_own_model(models):
    doomed = cases.normal_mean()[0]
    doomed.cargo = Fatal()
    with processes() as pool, pytest.warns(pmr.ReliabilityWarning, match="'doomed' failed with BrokenProcessPool"):
        table = pmr.compare(models | {"doomed": doomed}, executor=pool, **QUIET)
    pd.testing.assert_frame_equal(table.iloc[:-1], pmr.compare(models, **QUIET), check_exact=True)
    assert table.loc["doomed", ["method", "warning"]].tolist() == ["failed", True]
    assert np.isnan(table.loc["doomed", "weight"])


def test_a_model_that_fails_is_named_and_raises_if_it_is_alone(models):
    with cases.normal_mean()[0] as impossible:
        pm.Potential("invalid", pm.logp(pm.Normal.dist(0, -pm.math.exp(impossible["mu"])), 1.0))
    with pytest.warns(pmr.ReliabilityWarning, match="'impossible' failed with RazorError: The model's density"):
        table = pmr.compare({"impossible": impossible, "sound": models["result"]}, **QUIET)
    assert table["weight"].fillna(-1).to_dict() == {"sound": 1, "impossible": -1}
    with pytest.raises(pmr.RazorError, match="parameters are invalid"):
        pmr.compare({"impossible": impossible}, **QUIET)

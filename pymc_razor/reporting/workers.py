"""Running the jobs of a comparison, here or through an executor, so that one failure loses nothing else."""

import pickle
import queue
import threading
from collections.abc import Mapping
from concurrent.futures import Executor, Future
from dataclasses import replace

import cloudpickle

from pymc_razor.errors import RazorError
from pymc_razor.estimators.job import Job
from pymc_razor.estimators.outcome import Outcome
from pymc_razor.estimators.progress import progress
from pymc_razor.estimators.running import run
from pymc_razor.reporting.parcels import packed, unpacked

# Warning filters and the number of BLAS threads belong to a whole process, and a job changes both.
_one_at_a_time = threading.Lock()


def _work(parcel: bytes) -> bytes:
    """Only bytes travel, because a process pool's own pickler refuses models and some ArviZ data."""
    with _one_at_a_time:
        return cloudpickle.dumps(run(unpacked(parcel)))


def _spread(jobs: Mapping[str, Job], executor: Executor) -> dict[str, Outcome | Exception]:
    results: dict[str, Outcome | Exception] = {}
    futures: dict[Future[bytes], str] = {}
    # `as_completed` never hears of a future that is cancelled by its executor's shutdown.
    finished: queue.SimpleQueue[Future[bytes]] = queue.SimpleQueue()
    try:
        for name, job in jobs.items():
            try:
                # A copy has no compiled density, which would not travel.
                futures[executor.submit(_work, packed(replace(job, progressbar=False)))] = name
            except Exception as error:
                results[name] = error
        for future in futures:
            future.add_done_callback(finished.put)
        with progress("compare", any(job.progressbar for job in jobs.values())) as report:
            for future in (finished.get() for _ in futures):
                try:
                    if future.cancelled():
                        raise RazorError("The executor cancelled the job. Keep it open until the comparison returns.")
                    results[futures[future]] = pickle.loads(future.result())
                except Exception as error:
                    results[futures[future]] = error
                report(f"{len(results)} of {len(jobs)} models", len(results) / len(jobs))
    finally:
        for future in futures:
            future.cancel()
    return results


def attempted(jobs: Mapping[str, Job], executor: Executor | None) -> dict[str, Outcome | Exception]:
    """Each job's outcome, or what stopped it."""
    if executor is not None:
        return _spread(jobs, executor)
    results: dict[str, Outcome | Exception] = {}
    for name, job in jobs.items():
        try:
            results[name] = run(job, str(name))
        except Exception as error:
            results[name] = error
    return results

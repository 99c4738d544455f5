"""Running the jobs of a comparison, here or through an executor, so that one failure loses nothing else."""

import pickle
import queue
import threading
from collections.abc import Mapping
from concurrent.futures import Executor, Future
from dataclasses import replace

import cloudpickle

from pymc_razor.errors import RazorError
from pymc_razor.estimators.estimate import run
from pymc_razor.estimators.request import EvidenceRequest
from pymc_razor.estimators.run import EvidenceRun
from pymc_razor.execution.parcels import packed, unpacked
from pymc_razor.execution.progress import progress

# Warning filters and the number of BLAS threads belong to a whole process, and a job changes both.
_one_at_a_time = threading.Lock()


def _work(parcel: bytes) -> bytes:
    """Only bytes travel, because a process pool's own pickler refuses models and some ArviZ data."""
    with _one_at_a_time:
        return cloudpickle.dumps(run(unpacked(parcel)))


def _spread(requests: Mapping[str, EvidenceRequest], executor: Executor) -> dict[str, EvidenceRun | Exception]:
    results: dict[str, EvidenceRun | Exception] = {}
    futures: dict[Future[bytes], str] = {}
    # `as_completed` never hears of a future that is cancelled by its executor's shutdown.
    finished: queue.SimpleQueue[Future[bytes]] = queue.SimpleQueue()
    try:
        for name, request in requests.items():
            try:
                # A copy has no compiled density, which would not travel.
                futures[executor.submit(_work, packed(replace(request, progressbar=False)))] = name
            except Exception as error:
                results[name] = error
        for future in futures:
            future.add_done_callback(finished.put)
        with progress("compare", any(request.progressbar for request in requests.values())) as report:
            for future in (finished.get() for _ in futures):
                try:
                    if future.cancelled():
                        raise RazorError("The executor cancelled the job. Keep it open until the comparison returns.")
                    results[futures[future]] = pickle.loads(future.result())
                except Exception as error:
                    results[futures[future]] = error
                report(f"{len(results)} of {len(requests)} models", len(results) / len(requests))
    finally:
        for future in futures:
            future.cancel()
    return results


def attempted(requests: Mapping[str, EvidenceRequest], executor: Executor | None) -> dict[str, EvidenceRun | Exception]:
    """Each job's outcome, or what stopped it."""
    if executor is not None:
        return _spread(requests, executor)
    results: dict[str, EvidenceRun | Exception] = {}
    for name, request in requests.items():
        try:
            results[name] = run(request, str(name))
        except Exception as error:
            results[name] = error
    return results

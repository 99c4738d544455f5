"""Running independent tasks, here or through an executor, so that one failure loses nothing else."""

import pickle
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from typing import TypeVar

import cloudpickle

from pymc_razor.arguments import as_executor
from pymc_razor.errors import RazorError
from pymc_razor.execution.parcels import pack, unpack
from pymc_razor.execution.progress import progress

Result = TypeVar("Result")

# Warning filters and the number of BLAS threads belong to a whole process, and a task may change both.
_one_at_a_time = threading.Lock()


def _work(parcel: bytes) -> bytes:
    """Run a task in a worker. Only bytes travel, because a pool's own pickler refuses models and some ArviZ data."""
    with _one_at_a_time:
        return cloudpickle.dumps(unpack(parcel)())


def run_here(tasks: Mapping[str, Callable[[], Result]]) -> dict[str, Result | Exception]:
    """Call the tasks one after another, and return each one's result or the exception that stopped it."""
    results: dict[str, Result | Exception] = {}
    for name, task in tasks.items():
        try:
            results[name] = task()
        except Exception as error:
            results[name] = error
    return results


def run_on(
    executor: Executor, tasks: Mapping[str, Callable[[], Result]], label: str, progressbar: bool
) -> dict[str, Result | Exception]:
    """Call the tasks through an executor, and return each one's result or the exception that stopped it."""
    as_executor(executor)
    results: dict[str, Result | Exception] = {}
    futures: dict[Future[bytes], str] = {}
    # `as_completed` never hears of a future that is cancelled by its executor's shutdown.
    finished: queue.SimpleQueue[Future[bytes]] = queue.SimpleQueue()
    try:
        for name, task in tasks.items():
            try:
                futures[executor.submit(_work, pack(task))] = name
            except Exception as error:
                results[name] = error
        for future in futures:
            future.add_done_callback(finished.put)
        with progress(label, progressbar) as report:
            for future in (finished.get() for _ in futures):
                try:
                    if future.cancelled():
                        raise RazorError(f"The executor cancelled the task. Keep it open until {label} returns.")
                    results[futures[future]] = pickle.loads(future.result())
                except Exception as error:
                    results[futures[future]] = error
                report(f"{len(results)} of {len(tasks)} done", len(results) / len(tasks))
    finally:
        for future in futures:
            future.cancel()
    return results

"""Sharing the points of a batch out among threads, processes or an executor, without changing the results."""

import contextlib
import hashlib
import importlib
import itertools
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.errors import RazorError, first_line
from pymc_razor.execution.effort import Effort, present_effort
from pymc_razor.execution.parcels import pack, unpack
from pymc_razor.execution.quiet import quietly

# The seconds of work that make a piece worth sending to a thread, to a process of our own, or to an executor.
FOR_THREAD, FOR_PROCESS, FOR_EXECUTOR = 2e-4, 2e-3, 2e-2
# Seconds that one byte takes to reach another process.
PER_BYTE = 5e-9
# An executor does not say how many workers it has.
MOST_PIECES = 64
FUNCTIONS_KEPT = 32

Batched: TypeAlias = Callable[..., list[Array]]
Outcome: TypeAlias = tuple[list[Array], list[tuple[str, int]], float]
"""A piece's results, the work that was counted for it, and its seconds."""


@dataclass
class _Workers:
    cores: int
    executor: Executor | None
    stack: contextlib.ExitStack

    def _own(self, pool: Executor) -> Executor:
        self.stack.callback(pool.shutdown, cancel_futures=True)
        return pool

    @cached_property
    def threads(self) -> Executor:
        return self._own(ThreadPoolExecutor(self.cores - 1))

    @cached_property
    def processes(self) -> Executor:
        return self.executor or self._own(ProcessPoolExecutor(self.cores))


_workers: ContextVar[_Workers | None] = ContextVar("workers", default=None)
_received: dict[bytes, "Divisible"] = {}
_calling_python = threading.RLock()


@contextlib.contextmanager
def workers(cores: int, executor: Executor | None = None) -> Iterator[None]:
    """Let each `Divisible` use an executor inside the block, or else this many cores."""
    with contextlib.ExitStack() as stack:
        stack.callback(
            _workers.reset, _workers.set(_Workers(cores, executor, stack) if executor or cores > 1 else None)
        )
        yield


def _in_worker(digest: bytes, parcel: bytes | None, before: Counter[str], arrays: Sequence[Array]) -> Outcome | None:
    """A piece's outcome, or None if this process has yet to be sent the function."""
    with _calling_python:
        if digest not in _received and parcel:
            # The library loads on first use, and a function may need any of the rules that its modules register.
            importlib.import_module("pymc_razor").evidence  # noqa: B018
            _received[digest] = Divisible(*unpack(parcel))
        if (function := _received.get(digest)) is None:
            return None
        for old in list(_received)[:-FUNCTIONS_KEPT]:
            del _received[old]
    with _calling_python if function.calls_python else contextlib.nullcontext(), quietly():
        return function.piece(before, arrays)


def _part(arrays: Sequence[Array], cut: slice) -> list[Array]:
    return [array if len(array) == 1 else array[cut] for array in arrays]


class Divisible:
    """A function of arrays with a leading axis of points, or of length 1, whose batch may be cut into pieces.

    Its results must be the same wherever the cuts fall, as long as each is at a multiple of `grain`. So the clock may
    decide how many pieces are worth making. Threads are of no use to a function that `calls_python` for each point.
    """

    def __init__(self, function: Batched, grain: int, calls_python: bool = False) -> None:
        self.function, self.grain, self.calls_python = function, grain, calls_python
        self._seconds = 0.0
        """What one point took in the last batch, or zero before the first."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Divisible, (self.function, self.grain, self.calls_python)

    @cached_property
    def _parcel(self) -> tuple[bytes, bytes]:
        parcel = sendable(self.__reduce__()[1])
        return hashlib.sha256(parcel).digest(), parcel

    def piece(self, before: Counter[str], arrays: Sequence[Array]) -> Outcome:
        with workers(1), Effort(before) as effort, np.errstate(all="ignore"):
            began = time.perf_counter()
            return self.function(*arrays), effort.spent, time.perf_counter() - began

    def _elsewhere(self, executor: Executor, before: Counter[str], pieces: Sequence[Sequence[Array]]) -> list[Outcome]:
        (digest, parcel), outcomes, futures = self._parcel, dict[int, Outcome](), {}
        try:
            for sent in (None, parcel):
                waiting = [i for i in range(len(pieces)) if i not in outcomes]
                futures = {i: executor.submit(_in_worker, digest, sent, before, pieces[i]) for i in waiting}
                outcomes |= {i: outcome for i, future in futures.items() if (outcome := future.result())}
        except (BrokenExecutor, CancelledError) as error:
            raise RazorError(
                f"A worker died, or its work was cancelled ({first_line(error)}). It may have run out of memory. "
                "With a `checkpoint`, the same call goes on from where this one was."
            ) from error
        finally:
            for future in futures.values():
                future.cancel()
        return [outcomes[i] for i in range(len(pieces))]

    def __call__(self, *arrays: Array) -> list[Array]:
        if (team := _workers.get()) is None or (
            (size := max(map(len, arrays))) <= self.grain and (self._seconds or not size)
        ):
            return self.function(*arrays)
        if size > self.grain and not self._seconds:
            # A first batch may be the largest, so its first points are timed alone.
            parts = [self(*_part(arrays, cut)) for cut in (slice(self.grain), slice(self.grain, None))]
            return [np.concatenate(pair) for pair in zip(*parts, strict=True)]
        is_near, effort, grains = not team.executor and not self.calls_python, present_effort(), -(-size // self.grain)
        least = FOR_THREAD if is_near else FOR_EXECUTOR if team.executor else FOR_PROCESS
        gain = self._seconds * size - (0 if is_near else PER_BYTE * sum(array.nbytes for array in arrays))
        count = int(np.clip(gain / least, 1, min(grains, MOST_PIECES if team.executor else team.cores)))
        cuts = self.grain * (np.arange(count + 1) * grains // count)
        pieces = [_part(arrays, slice(*ends)) for ends in itertools.pairwise(cuts)]
        if is_near or count == 1:
            futures = [team.threads.submit(self.piece, effort.before, piece) for piece in pieces[1:]]
            outcomes = [self.piece(effort.before, pieces[0]), *(future.result() for future in futures)]
        else:
            outcomes = self._elsewhere(team.processes, effort.before, pieces)
        results, spent, seconds = zip(*outcomes, strict=True)
        effort.spent.extend(itertools.chain(*spent))
        self._seconds = max(sum(seconds) / size, 1e-12)
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def sendable(content: object) -> bytes:
    """A model, or a part of one, as bytes for a worker. One that cannot be pickled is refused."""
    try:
        return pack(content)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
        raise RazorError(
            f"The model cannot be sent to another process ({first_line(error)}). Keep open files, locks and the like "
            "out of its Ops, or leave out `executor` and `cores`."
        ) from error

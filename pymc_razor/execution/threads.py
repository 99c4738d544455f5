"""A pool of threads that the code inside a ``with`` block may share its work between."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Let `map_in_threads` use this many threads inside the block."""
    pool = ThreadPoolExecutor(count) if count > 1 else None
    token = _pool.set(pool)
    try:
        yield
    finally:
        _pool.reset(token)
        if pool:
            pool.shutdown(cancel_futures=True)


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterable[Result]:
    """The function's result for each item, in order. Outside a `threads` block this is the plain `map`."""
    pool = _pool.get()
    return pool.map(function, items) if pool and len(items) > 1 else map(function, items)

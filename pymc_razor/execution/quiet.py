"""The setting in which all numerical work is done."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)


@contextmanager
def quietly() -> Iterator[None]:
    """Overflow is expected far out in the tails, and is dealt with where it matters.

    BLAS gets one thread: small products are slower on several, and their rounding depends on the number.
    """
    with _controller().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield

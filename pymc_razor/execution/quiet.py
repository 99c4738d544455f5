"""The setting in which all numerical work is done."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pytensor
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)


@contextmanager
def quietly() -> Iterator[None]:
    """Overflow is expected far out in the tails, and is dealt with where it matters.

    BLAS gets one thread: small products are slower on several, and their rounding depends on the number.
    PyTensor does not note where each of our own variables was made, which takes a third of the time of making it.
    """
    untraced = pytensor.config.change_flags(traceback__limit=0)
    with _controller().limit(limits=1, user_api="blas"), np.errstate(all="ignore"), untraced:
        yield

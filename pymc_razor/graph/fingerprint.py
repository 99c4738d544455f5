"""What identifies the data of a model."""

import hashlib
from collections.abc import Iterable

import numpy as np

from pymc_razor.compat import Array


def fingerprint(arrays: Iterable[Array]) -> str:
    """Identifies a collection of values in any order and grouping, to single precision."""
    values = np.sort(np.concatenate([np.zeros(0), *(np.ravel(array).astype(float) for array in arrays)]))
    mantissas, exponents = np.frexp(values + 0.0)
    rounded = np.ldexp(mantissas.astype("float32").astype(float), exponents)
    return f"{len(values)}:{hashlib.sha256(rounded.astype('<f8').tobytes()).hexdigest()[:16]}"

"""The names by which annotations tell arrays, graphs and ArviZ data apart, and the cutting and joining of arrays."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any shape and dtype."""
Tensor: TypeAlias = Any
"""A symbolic PyTensor variable."""
ArvizData: TypeAlias = Any
"""An `InferenceData` under ArviZ 0.23 and an xarray `DataTree` under ArviZ 1."""


def cuts_for(sizes: Iterable[int]) -> list[slice]:
    """The slices that cut an axis into parts of these sizes. Taking them is many times quicker than `numpy.split`."""
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def side_by_side(arrays: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """A program's outputs as one array, with these leading axes and one more for all their entries."""
    flat = [array.reshape(*shape, -1) for array in arrays]
    return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=-1)

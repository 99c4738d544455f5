"""The names by which annotations tell arrays, graphs and ArviZ data apart, and the cutting of arrays into parts."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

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

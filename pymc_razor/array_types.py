"""The names by which annotations tell arrays, graphs and ArviZ data apart."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
"""A NumPy array of any shape and dtype."""
Tensor: TypeAlias = Any
"""A symbolic PyTensor variable."""
ArvizData: TypeAlias = Any
"""An `InferenceData` under ArviZ 0.23 and an xarray `DataTree` under ArviZ 1."""

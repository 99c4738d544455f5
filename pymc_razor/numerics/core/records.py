"""A table whose columns are arrays, for the panels and cells of adaptive rules."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from pymc_razor.array_types import Array


class ParallelArrays:
    """The base of a dataclass whose fields are all arrays with the same leading axes."""

    def take(self, *index: Array) -> Self:
        """The same entries of every field."""
        return type(self)(*(field[index] for field in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """The entries of all the parts, one part after another."""
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

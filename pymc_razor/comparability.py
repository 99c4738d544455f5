"""What a result keeps so that `compare` can tell whether it may be set against another."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Checksum:
    """A few numbers that summarise observed values.

    They tell two sets of values apart to twelve digits, unless single precision accounts for the difference.
    """

    sums: tuple[float, ...] = ()
    """Weighted sums of the sorted values, with weights of at most 1."""
    size: float = 0.0
    """The values' Euclidean norm."""
    single: float = 0.0
    """The norm of the arrays which single precision holds exactly, and so may have rounded."""
    spread: float = 0.0
    """The norm of the deviations from each array's median."""

    def agrees(self, other: "Checksum") -> bool:
        rounding, spread = 3e-7 * max(self.single, other.single), max(self.spread, other.spread)
        # Rounding that blurs the differences between the values makes other data of them.
        allowed = 1e-12 * self.size + (min(rounding, 0.02 * spread) if spread else rounding)
        return not any(abs(a - b) > allowed for a, b in zip(self.sums, other.sums, strict=False))


@dataclass(frozen=True)
class Observations:
    """Digests of a model's data, which tell apart data that have one fingerprint. An empty field is unknown."""

    checksum: Checksum = Checksum()
    counted: str = ""
    """The fingerprint of the values that have a probability, and not a density."""
    potentials: str = ""
    """A digest of the data in the Potentials that count as likelihood."""
    order: str = ""
    """A digest of the values in their order."""
    pairings: tuple[str, ...] = ()
    """``key=value``: digests of a predictor, and of which of its values go with which observations."""
    rows: tuple[str, ...] = ()
    """``key=value``: digests of a table, and of the rows that were kept from it."""


@dataclass(frozen=True)
class SharedScale:
    """The improper prior that a result has in common with others, and up to whose constant it holds."""

    names: tuple[str, ...] = ()
    marks: tuple[float, ...] = ()
    """The ends of its support, and its log density at points that those fix."""

    def agrees(self, other: "SharedScale") -> bool:
        is_alike = self.names == other.names and len(self.marks) == len(other.marks)
        return is_alike and np.allclose(self.marks, other.marks, rtol=0, atol=1e-5)


@dataclass(frozen=True)
class Bound:
    """One end of a swapped variable's support, beyond which the family goes on."""

    variable: str
    side: str
    value: str
    growth: float
    """What ln V gains if it is widened tenfold."""
    pressed: bool
    """Whether it cuts into the posterior."""

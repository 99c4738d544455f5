"""Letting an exception from a user's own Op reach them, with the point that raised it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.compiler.rules.opaque import raising
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Target

Result = TypeVar("Result", Array, tuple[Array, Array])

# In widths of the prior. Searches go much further, where an error of arithmetic says nothing about the model.
BULK = 3.0


def with_points_in_errors(target: Target, coordinates: Coordinates, prior: SearchDensity) -> Target:
    """The same target, which raises what the user's Ops do, with a note of the point.

    Only an error of arithmetic or of a value, beyond the bulk of the `prior`, counts as an undefined density.
    """

    def raise_at_first(evaluate: Callable[[Array], object], points: Array) -> None:
        for point in points:
            try:
                evaluate(point[None])
            except Exception as error:
                values = ", ".join(f"{name} = {v[0].tolist()}" for name, v in coordinates.natural(point[None]).items())
                error.add_note(f"The model's density raised this at {values}.")
                raise error from error.__cause__

    def guard(evaluate: Callable[[Array], Result]) -> Callable[[Array], Result]:
        def run(x: Array) -> Result:
            try:
                result = evaluate(x)
            except Exception:
                raise_at_first(evaluate, x)
                raise
            is_undefined = np.isnan(result[0] if isinstance(result, tuple) else result)
            with raising():
                raise_at_first(
                    evaluate, x[is_undefined & (np.abs(x - prior.centre) < BULK * prior.scale).all(axis=1)][:2]
                )
            return result

        return run

    return replace(target, value=guard(target.value), gradient=target.gradient and guard(target.gradient))

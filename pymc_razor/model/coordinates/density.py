"""A scalar graph of the coordinates as a target for the numerical algorithms."""

import math
from functools import cached_property

import numpy as np

from pymc_razor.array_types import Array, Tensor, side_by_side
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import stabilise
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.numerics.core.target import Target


def _spoilt(values: Array, gradients: Array) -> Array:
    return np.isfinite(values) & np.isnan(gradients.sum(axis=1))


class CompiledDensity:
    """A log density and its gradient, as functions of points that are the rows of an array.

    Nothing is compiled until it is first called, so a density whose gradient is never asked for does not pay for one.
    """

    def __init__(self, coordinates: Coordinates, graph: Tensor, *, rewrite: bool = True, batched: bool = True) -> None:
        """`graph` is a scalar of the coordinates' inputs. `rewrite` stabilises it, which is the slowest part."""
        self.coordinates, self._batched = coordinates, batched
        self._graph = stabilise([graph])[0] if rewrite else graph

    @cached_property
    def program(self) -> Program:
        return Program(self.coordinates.examples, [self._graph], batched=self._batched)

    @cached_property
    def _careful(self) -> Program:
        return Program(self.coordinates.examples, [self._graph], gradient="careful", batched=self._batched)

    @cached_property
    def _quick(self) -> Program | None:
        """The program that is tried first for a gradient, or None if the graph has no gradient."""
        examples = self.coordinates.examples
        try:
            program = Program(examples, [self._graph], gradient="quick", batched=self._batched)
        except (TypeError, NotImplementedError):  # PyTensor raises these for a derivative that it lacks.
            return None
        return self._careful if _spoilt(*self._run(program, self.coordinates.initial[None])).any() else program

    def _run(self, program: Program, x: Array) -> tuple[Array, Array]:
        values, *parts = program(*self.coordinates.split(x))
        return values, side_by_side(parts, (len(x),))

    def value(self, x: Array) -> Array:
        return self.program(*self.coordinates.split(x), size=len(x))[0]

    def gradient(self, x: Array) -> tuple[Array, Array]:
        assert self._quick is not None
        values, gradients = self._run(self._quick, x)
        if (
            math.isnan(np.vdot(gradients, gradients))
            and (again := _spoilt(values, gradients)).any()
            and self._quick is not self._careful
        ):
            gradients[again] = self._run(self._careful, x[again])[1]
        return values, gradients

    def overflows(self, point: Array) -> bool:
        return self.program.overflows(*self.coordinates.split(point[None]))

    def target(self, *, gradient: bool = True) -> Target:
        smooth = gradient and len(self.coordinates.discrete_axes) < self.coordinates.dim and self._quick is not None
        return Target(
            self.coordinates.dim, self.value, self.gradient if smooth else None, self.coordinates.discrete_axes
        )

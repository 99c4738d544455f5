"""A scalar graph of the coordinates as a target for the numerical algorithms."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError

from pymc_razor.compat import Array, Tensor
from pymc_razor.graph.batched.program import Program
from pymc_razor.graph.coordinates import Coordinates
from pymc_razor.graph.surgery import stabilised
from pymc_razor.numerics.target import Target


class Compiled:
    """A log density on batches of points. Each program is compiled when it is first needed."""

    def __init__(self, coordinates: Coordinates, graph: Tensor) -> None:
        """`graph` is a function of the coordinates' inputs."""
        self.coordinates = coordinates
        (self._graph,) = stabilised([graph])

    @cached_property
    def program(self) -> Program:
        return Program(self.coordinates.examples, [self._graph])

    @cached_property
    def _gradients(self) -> list[Tensor] | None:
        try:
            return list(pt.grad(self._graph, list(self.coordinates.examples), disconnected_inputs="ignore"))
        except (NullTypeGradError, NotImplementedError):
            return None

    @cached_property
    def _gradient_program(self) -> Program:
        assert self._gradients is not None
        return Program(self.coordinates.examples, stabilised([self._graph, *self._gradients]))

    def value(self, x: Array) -> Array:
        return self.program(*self.coordinates.split(x), size=len(x))[0]

    def gradient(self, x: Array) -> tuple[Array, Array]:
        values, *parts = self._gradient_program(*self.coordinates.split(x))
        return values, np.concatenate([part.reshape(len(x), -1) for part in parts], axis=1)

    def overflows(self, point: Array) -> bool:
        return self.program.overflows(*self.coordinates.split(point[None]))

    def target(self, *, gradient: bool = True) -> Target:
        smooth = gradient and len(self.coordinates.rough) < self.coordinates.dim and self._gradients is not None
        return Target(self.coordinates.dim, self.value, self.gradient if smooth else None, self.coordinates.rough)

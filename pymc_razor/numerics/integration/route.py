"""What a route is: one way from a survey of a target to an estimate of its integral."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pymc_razor.numerics.core.target import Integral
from pymc_razor.numerics.integration.survey import Survey


class State(Protocol):
    """How far a route has come. It holds only numbers, arrays and dataclasses of them, so that it can be stored."""

    @property
    def is_finished(self) -> bool: ...


class Route(Protocol):
    """One way to estimate an integral, as a start and a step that is repeated until its state is finished."""

    @property
    def name(self) -> str:
        """The route in a few words."""

    def applies(self, survey: Survey, earlier: Sequence["Attempt"]) -> bool:
        """Whether the route is worth trying on this target, after the `earlier` attempts have fallen short."""

    def start(self, survey: Survey, precision: float) -> State | None:
        """The state before the first step, or None if a closer look shows that the route does not suit."""

    def step(self, survey: Survey, state: Any) -> tuple[State, Integral]:
        """The next state, and the best estimate so far."""


@dataclass(frozen=True)
class Attempt:
    """A route that was followed to its end, with its last state and its estimate."""

    route: Route
    state: State
    result: Integral

"""A count of each program's work in a run, by which it chooses to compile. Unlike a clock, it repeats exactly."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Effort:
    """Work in operations on array entries, each of which takes about a nanosecond, by the name of the program."""

    before: Counter[str]
    """What the run had done before the present batch. All choices within the batch go by this."""
    spent: list[tuple[str, int]] = field(default_factory=list)
    """What has been done for the batch, in any order."""

    @property
    def after(self) -> Counter[str]:
        result = self.before.copy()
        for name, work in self.spent:
            result[name] += work
        return result


_present: ContextVar[Effort | None] = ContextVar("effort", default=None)


def present_effort() -> Effort:
    """That of the batch in hand. Outside a run, no work has been done and none is counted."""
    return _present.get() or Effort(Counter())


@contextmanager
def counting(before: Counter[str]) -> Iterator[Effort]:
    """A block in which one batch of a run is evaluated."""
    token = _present.set(effort := Effort(before))
    try:
        yield effort
    finally:
        _present.reset(token)

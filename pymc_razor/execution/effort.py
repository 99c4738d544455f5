"""A count of each program's work in a run, by which it chooses to compile. Unlike a clock, it repeats exactly."""

from collections import Counter
from contextvars import ContextVar


class Effort:
    """A block in which one batch of a run is evaluated, with the account of its work by the name of the program.

    Work is in operations on array entries, each of which takes about a nanosecond.
    """

    def __init__(self, before: Counter[str]) -> None:
        self.before = before
        """What the run had done before the present batch. All choices within the batch go by this."""
        self.spent: list[tuple[str, int]] = []
        """What has been done for the batch, in any order."""

    def __enter__(self) -> "Effort":
        self._token = _present.set(self)
        return self

    def __exit__(self, *failure: object) -> None:
        _present.reset(self._token)


_present: ContextVar[Effort | None] = ContextVar("effort", default=None)


def present_effort() -> Effort:
    """That of the batch in hand. Outside a run, no work has been done and none is counted."""
    return _present.get() or Effort(Counter())

"""A progress bar that appears only when work turns out to be long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

Report: TypeAlias = Callable[[str, float], None]
"""A function that takes the current stage of some work, and the fraction of that stage that is done."""
SECONDS_BEFORE_SHOWING = 1.0


@contextmanager
def progress(label: str, enabled: bool) -> Iterator[Report]:
    """Show a bar, and yield the function that moves it."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False)
    task, began = bar.add_task(label, total=1.0), time.monotonic()

    def report(stage: str, fraction: float) -> None:
        bar.update(task, description=f"{label}: {stage}", completed=min(fraction, 0.99))
        if enabled and time.monotonic() - began >= SECONDS_BEFORE_SHOWING:
            bar.start()

    try:
        yield report
        bar.update(task, description=f"{label}: done", completed=1.0)
    finally:
        if bar.live.is_started:
            bar.stop()

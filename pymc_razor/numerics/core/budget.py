"""The account of a run: its evaluations and its time, what it has tried, and the work that it need not repeat."""

import contextlib
import hashlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.execution.checkpoints import Checkpoint
from pymc_razor.execution.effort import Effort
from pymc_razor.execution.progress import Report
from pymc_razor.numerics.core.target import Target

Result = TypeVar("Result")

# NaN points kept for a later look at their cause.
NAN_POINTS_KEPT = 32
# A costly target's batches are cut to this size or this work, whichever is more, so that the clock and the checkpoint
# are seen to in between.
COSTLY_BATCH, BATCH_WORK = 256, 10**7
# Evaluations go into the checkpoint if each of their numbers took this many seconds. Others are quicker to repeat.
WORTH_KEEPING = 5e-6


class BudgetSpent(Exception):
    """The next batch would take a run past its budget, or its time is up."""


@dataclass
class Journal:
    """What lasts for a whole call, over all its attempts at an integral."""

    report: Report = lambda stage, fraction: None
    """A function to tell of the current stage, and of the fraction of it that is done."""
    time_limit: float = np.inf
    checkpoint: Checkpoint | None = None
    began: float = field(default_factory=time.monotonic)
    targets: int = 0
    """It counts the densities that have been metered, whose entries in the checkpoint it keeps apart."""
    evaluations: int = 0
    effort: Counter[str] = field(default_factory=Counter)
    """The work that those took, as `Effort` counts it."""
    route: list[str] = field(default_factory=list)
    """What was tried, in order, and why it was left."""
    estimate: tuple[float, float] | None = None
    """The best estimate of the log integral so far, and its error."""
    log_mass: float = 0.0
    """The log of the prior's mass, which the progress bar takes from that estimate."""
    batches: list[str] = field(default_factory=list)
    """The entries of evaluations in the checkpoint that no finished stage has yet made needless."""

    @property
    def lateness(self) -> Diagnostic:
        """The flag of a run that its time limit has stopped."""
        return failed("time_limit", time.monotonic() - self.began, self.time_limit)

    @property
    def is_late(self) -> bool:
        return time.monotonic() - self.began > self.time_limit

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """A block whose work counts in the run's effort, and which may use the code that this has earned."""
        with Effort(self.effort) as effort:
            yield
        for name, work in effort.spent:
            self.effort[name] += work

    def recalled(self, name: str, evaluate: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
        """`evaluate(x)`, which is taken from the checkpoint if it is there, and is put there if it is slow."""
        key = f"{name} {self.effort.total()} {hashlib.sha256(x.tobytes()).hexdigest():.32}" if self.checkpoint else ""
        if self.checkpoint and key in self.checkpoint.entries:
            found, effort = self.checkpoint.entries[key]
            self.effort = Counter(effort)
        else:
            with self.working():
                began, found = time.monotonic(), evaluate(x)
            if not self.checkpoint or time.monotonic() - began < WORTH_KEEPING * sum(array.size for array in found):
                return found
            self.checkpoint.put(key, (found, self.effort.copy()))
        self.batches.append(key)
        return tuple(array.copy() for array in found)


@dataclass
class Budget:
    """The account of one attempt's density evaluations, which stops it when they reach `limit` or its time is up."""

    limit: float = np.inf
    journal: Journal = field(default_factory=Journal)
    spent: int = 0
    nan_points: list[Array] = field(default_factory=list)
    """Some of the points at which the density was undefined."""
    highest: tuple[float, Array | None] = (-np.inf, None)
    """The largest value so far and its point, which tell of a peak that a sampler has come upon."""

    @property
    def left(self) -> float:
        return self.limit - self.spent

    @property
    def why_spent(self) -> Diagnostic:
        """The flag of a run that this budget has stopped."""
        return self.journal.lateness if self.journal.is_late else failed("budget", self.spent, self.limit)

    def report(self, stage: str, fraction: float) -> None:
        """Tell the progress bar of the current stage and of the estimate so far."""
        if estimate := self.journal.estimate:
            stage += f", ln Z = {estimate[0] - self.journal.log_mass:.3f} +/- {estimate[1]:.2g}"
        self.journal.report(stage, fraction)

    def _screen(self, x: Array, values: Array) -> Array:
        if not (top := values.max(initial=-np.inf)) < np.inf:
            undefined, room = ~(values < np.inf), NAN_POINTS_KEPT - len(self.nan_points)
            self.nan_points.extend(x[undefined & np.isfinite(x).all(axis=1)][: min(room, NAN_POINTS_KEPT // 4)])
            return self._screen(x, np.where(undefined, -np.inf, values))
        if top > self.highest[0]:
            self.highest = float(top), x[np.argmax(values)].copy()
        return values

    @contextlib.contextmanager
    def ignoring_undefined(self) -> Iterator[None]:
        """A context in which the points where the density is undefined are not kept."""
        kept = len(self.nan_points)
        yield
        del self.nan_points[kept:]

    def metered(self, target: Target) -> Target:
        """The target as samplers see it: counted, and zero where it is undefined.

        Undefined points go to `nan_points`, and the caller must judge them.
        """
        raw_gradient, journal = target.gradient, self.journal
        name = journal.targets = journal.targets + 1

        def counted(kind: str, evaluate: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
            # The first batch is never too late, so that there is always some answer.
            if len(x) > self.left or (self.spent and journal.is_late):
                raise BudgetSpent
            if target.cost and len(x) > (most := max(COSTLY_BATCH, BATCH_WORK // target.cost)):
                parts = [counted(kind, evaluate, x[i : i + most]) for i in range(0, len(x), most)]
                return tuple(map(np.concatenate, zip(*parts, strict=True)))
            self.spent += len(x)
            journal.evaluations += len(x)
            return journal.recalled(f"{name} {kind}", evaluate, x)

        def value(x: Array) -> Array:
            return self._screen(x, counted("value", lambda points: (target.value(points),), x)[0])

        def gradient(x: Array) -> tuple[Array, Array]:
            assert raw_gradient is not None
            values, gradients = counted("gradient", raw_gradient, x)
            if not np.isfinite(gradients).all():
                gradients = np.nan_to_num(gradients, nan=0.0, posinf=0.0, neginf=0.0)
            return self._screen(x, values), gradients

        return replace(target, value=value, gradient=gradient if raw_gradient else None)

    def steps(
        self, name: str, rng: np.random.Generator, step: Callable[[Any], Result], is_last: Callable[[Result], bool]
    ) -> Iterator[Result]:
        """The outcomes of `step`, which is given the one before it, or at first None, until one `is_last`.

        The checkpoint holds the latest outcome. A later run that comes here with its generator in the same state goes
        on from that one, so a step must change nothing but the generator and the account.
        """
        journal, checkpoint, outcome = self.journal, self.journal.checkpoint, None
        key, first = f"{journal.targets} {name} {self.spent} {rng.bit_generator.state}", len(journal.batches)
        if checkpoint and key in checkpoint.entries:
            outcome, rng.bit_generator.state, account = checkpoint.entries[key]
            self.spent, journal.evaluations, effort, self.nan_points[:], self.highest = account
            journal.effort = Counter(effort)
            yield outcome
        while outcome is None or not is_last(outcome):
            outcome = step(outcome)
            if checkpoint:
                while len(journal.batches) > first:
                    checkpoint.entries.pop(journal.batches.pop(), None)
                account = self.spent, journal.evaluations, journal.effort.copy(), tuple(self.nan_points), self.highest
                checkpoint.put(key, (outcome, rng.bit_generator.state, account))
            yield outcome

    def once(self, name: str, rng: np.random.Generator, work: Callable[[], Result]) -> Result:
        """The outcome of `work`, as of a single step."""
        return next(self.steps(name, rng, lambda _: work(), lambda _: True))

    def last(self, name: str, rng: np.random.Generator, step: Callable[[Any], Result]) -> Result:
        """The first outcome of such steps whose field `is_finished` is true."""
        return deque(self.steps(name, rng, step, attrgetter("is_finished")), maxlen=1)[0]

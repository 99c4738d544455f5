"""The density of any statistic under a base, by flat-histogram sampling (Berg and Neuhaus 1992).

Chains on the base divided by an estimate of that density spread evenly if the estimate is right. Rounds of
them correct it and push it further into the tails, and a last long run measures what is still wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_razor.array_types import Array
from pymc_razor.numerics.core.target import resample
from pymc_razor.numerics.exponential_family.axes import Surface, Tabulated, places
from pymc_razor.numerics.exponential_family.cells import StatisticGrid, Traffic
from pymc_razor.numerics.exponential_family.statistic_mcmc import Chains, Walk

PRECISION = 0.01
# Evaluations times (entries + OVERHEAD), for exploring and again for measuring: some tens of seconds.
WORK, OVERHEAD = 6e8, 20
CHAINS = {1: 1024, 2: 2048}
REPLICAS = 8
ROUND = 40
# Exploring ends after so many rounds that find no new cell, or fewer if none is missing.
PATIENCE, SETTLING = 12, 4
# The least of the visits that an even spread would give, for a cell to count as reached.
REACHED = 1e-3
POOL = 2**21
"""Numbers in the states that are kept."""


@dataclass(frozen=True, eq=False)
class LocalError:
    """The standard error of the log density at rows of statistics. Beyond the cells it is the largest in any."""

    cells: StatisticGrid
    errors: Array

    def __call__(self, t: Array) -> Array:
        return np.r_[self.errors, self.errors.max()][self.cells.of(t)]


@dataclass(frozen=True)
class SampledDensity:
    """The density of the statistics as sampling found it, and states of the chains from all over their range."""

    log_density: Tabulated
    error: float
    """Of the log density: the root mean square over the target."""
    error_at: LocalError
    unreached: float
    """The share of the target in cells that no chain entered."""
    states: Array


class _Run:
    """The chains, and the current estimate of the log density in each cell."""

    def __init__(self, walk: Walk, cells: StatisticGrid, starts: Array, base: Array, rng: np.random.Generator) -> None:
        self.walk, self.cells, self.rng = walk, cells, rng
        self.values = np.zeros(cells.size)
        own = cells.of(base)
        self._draws, self._base, self._own = len(base), base[own < cells.size], own[own < cells.size]
        starts = starts[cells.of(walk.columns(starts)[:, 1:]) < cells.size]
        self.u = starts[rng.integers(len(starts), size=CHAINS[len(cells.axes)])]
        self.pool: list[Array] = []
        self.values += self.correction([Traffic(np.zeros(cells.size), sparse.csr_array((cells.size,) * 2))])

    def surface(self, values: Array) -> Surface:
        return Surface(self.cells.knots, values.reshape(self.cells.shape))

    def _log_weight(self) -> Callable[[Array], Array]:
        surface, cells = self.surface(self.values), self.cells

        def log_weight(t: Array) -> Array:
            result, inside = np.full(len(t), -np.inf), cells.of(t) < cells.size
            result[inside] = -surface(places(cells.axes, t[inside]))
            return result

        return log_weight

    def correction(self, records: Sequence[Traffic], left_out: int = -1) -> Array:
        """From the records, and from the base's own draws less those of one replica."""
        kept = np.arange(len(self._own)) % REPLICAS != left_out
        own, size = self._own[kept], self.cells.size
        weights = np.bincount(own, np.exp(self._log_weight()(self._base[kept])), size)
        ratios = np.log(weights / (self._draws * kept.mean() * self.cells.widths.prod()))
        return self.cells.correction(
            self.values, sum(records[1:], records[0]), ratios, np.bincount(own, minlength=size)
        )

    def records(self, steps: int) -> list[Traffic]:
        """Move the chains, and keep a record for each replica."""
        chains, size = Chains(self.walk, self.u, self._log_weight()), self.cells.size
        offsets = np.arange(len(self.u)) * REPLICAS // len(self.u) * size
        (here, there), chances = np.empty((2, steps, len(self.u)), int), np.empty((steps, len(self.u)))
        self.visits_within = np.zeros((REPLICAS, size, self.cells.parts))
        for step in range(steps):
            here[step] = self.cells.of(chains.t)
            if step % 4 == 0:
                np.add.at(self.visits_within, (offsets // size, here[step], self.cells.part_of(chains.t)), 1)
            proposed, chances[step] = chains.step(self.rng)
            there[step] = self.cells.of(proposed)
            if step % ROUND == ROUND - 1:
                self.pool.append(chains.u.copy())
        self.u, self.pool = chains.u, self.pool[-max(POOL // chains.u.size, 4) :][-32:]
        crossing = (here != there) & (chances > 0)
        here += offsets
        visits = np.bincount(here.ravel(), minlength=REPLICAS * size).reshape(REPLICAS, size)
        flows = sparse.csr_array((chances[crossing], (here[crossing], there[crossing])), (REPLICAS * size, size))
        return [Traffic(visits[r].astype(float), flows[r * size : (r + 1) * size]) for r in range(REPLICAS)]

    def roughness(self) -> Array:
        """The squared error in each part of each cell that the grid is too coarse to mend, from the last records.

        Where the density jumps or spikes within a cell, the visits there are uneven. Their noise is taken off, so
        some values are negative.
        """
        visits = self.visits_within
        even = visits.mean(axis=2, keepdims=True)
        excess = (visits - even) / np.maximum(even.mean(axis=0), 1e-300)
        return excess.mean(axis=0) ** 2 - excess.var(axis=0, ddof=1) / REPLICAS

    def spread_out(self) -> None:
        """Share the chains evenly between the cells that they are in."""
        own = self.cells.of(self.walk.columns(self.u)[:, 1:])
        order = np.argsort(own, kind="stable")
        self.u = self.u[self.rng.permutation(order[resample(1 / np.bincount(own)[own[order]], len(own), self.rng)])]

    def explore(self, wanted: Array, most: int) -> None:
        seen, idle, steps = np.zeros(self.cells.size, bool), 0, ROUND + self.u.shape[1]
        for _ in range(most // steps):
            records = self.records(steps)
            self.values += self.correction(records)
            self.spread_out()
            visited = sum(record.visits for record in records) > 0
            idle, seen = 0 if np.any(visited & ~seen) else idle + 1, seen | visited
            if idle >= (PATIENCE if np.any(wanted & ~seen) else SETTLING):
                return


def flat_histogram(
    walk: Walk, cells: StatisticGrid, starts: Array, base: Array, target: Array, rng: np.random.Generator
) -> SampledDensity:
    """`starts` are states drawn from the base. `base` and `target` are draws of the statistics."""
    run = _Run(walk, cells, starts, base, rng)
    shares = np.bincount(cells.of(target), minlength=cells.size + 1)[:-1] / len(target)
    most = int(WORK / (starts.shape[1] + OVERHEAD) / len(run.u))
    run.explore(shares > 0, most)

    def typical(squares: Array) -> float:
        return float(np.sqrt(shares @ squares / shares.sum()))

    # Each run is as long as all before it, and the one before shows whether the chains had settled.
    steps, spent = most // 16, 0
    run.values += run.correction(run.records(steps))
    while True:
        records = run.records(steps)
        visits = np.sum([record.visits for record in records], axis=0)
        unreached = float(shares[visits <= REACHED * visits.sum() / cells.allowed.sum()].sum())
        change = run.correction(records)
        others = [run.correction(records[:r] + records[r + 1 :], r) for r in range(REPLICAS)]
        noise = typical(variances := (REPLICAS - 1) * np.var(others, axis=0))
        # The change holds the last run's error too, which was made with half the steps or as many.
        error = max(noise, typical(change**2) / np.sqrt(3 if spent else 2))
        run.values += change
        spent, steps = spent + steps, 2 * steps
        if error < PRECISION or spent + steps > most or unreached > 0.01:
            break
    # Each part of a cell counts by the target's mass in it.
    own = cells.of(target) * cells.parts + cells.part_of(target)
    parts = np.bincount(own, minlength=(cells.size + 1) * cells.parts).reshape(-1, cells.parts)[:-1] + 1e-9
    rough = (run.roughness() * parts).sum(axis=1) / parts.sum(axis=1)
    local = np.sqrt(variances * (error / max(noise, 1e-300)) ** 2 + np.maximum(rough, 0))
    error = float(np.sqrt(error**2 + max(float(shares @ rough / shares.sum()), 0.0)))
    table = Tabulated(cells.axes, run.surface(run.values))
    return SampledDensity(table, error, LocalError(cells, local), unreached, np.vstack(run.pool))

"""A smooth and quick stand-in for a log prior that comes from simulations, and the measure of what it misses.

A simulated information is noisy, slow, and jumps if the data are discrete. So a small network is fitted to it once, and
is the model's prior. An evidence is then corrected by fresh simulations at the posterior's own draws.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends, total
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.information.simulation import simulations_in
from pymc_razor.model.swapping.jeffreys_rv import Emulation, JeffreysRecord
from pymc_razor.numerics.core.regression import Network
from pymc_razor.priors.jeffreys.chart import CANDIDATES, Chart

# After each round of simulations, the power of the prior as fitted so far from which the next points are drawn.
POWERS = (0.4, 1.0, 1.0)
MOVES, MOST_UNITS = 150, 40
# How many scales from the centre an unbounded variable is followed.
REACH = 3.0
# The simulations at a point of a check, as a multiple of those at a point of the design.
SHARPENING = 6
# A check takes batches of points until it has this error, or has taken them all.
BATCH, MOST_POINTS, PRECISION = 24, 288, 0.009
# A check is void if the simulation fails at more than this share of its points.
MOST_FAILURES = 0.02
# Towards an end, the density in the chart must fall by this much for each unit, or the volume counts as infinite.
LEAST_DECAY = 0.12
# Nearer to an end than this share of the range, the stand-in stays as it is.
NEAREST = 1e-8
# A stand-in whose volume is off by more than this has put its mass in the wrong place.
LARGEST_SHIFT = 0.25


@dataclass(frozen=True)
class StandIn:
    """The stand-in for a log prior that is not yet normalised."""

    root: Tensor
    divergent: tuple[tuple[str, int], ...]
    emulation: Emulation


def _log_ratio(emulation: Emulation, draws: Mapping[str, Array]) -> tuple[float, float]:
    """The log of the mean ratio of the simulated prior to its stand-in over some draws, and its error."""
    program = Program({symbol: draws[name][0] for name, symbol in emulation.symbols.items()}, [emulation.gap])
    columns, found = [draws[name] for name in emulation.symbols], np.empty(0)
    order = np.random.default_rng(0).permutation(len(columns[0]))[:MOST_POINTS]
    for start in range(0, len(order), BATCH):
        found = np.r_[found, program(*(column[order[start : start + BATCH]] for column in columns))[0]]
        known = found[np.isfinite(found)]
        if len(found) - len(known) > min(MOST_FAILURES * len(order), len(found) - 2):
            return 0.0, np.inf
        ratios = np.exp(known - known.max())
        error = float(np.hypot(ratios.std(ddof=1) / ratios.mean() / np.sqrt(len(known)), 1 - len(known) / len(found)))
        if error <= PRECISION:
            break
    return float(known.max() + np.log(ratios.mean())), error


def calibrated(emulation: Emulation, draws: Mapping[str, Array]) -> tuple[Emulation, float, float]:
    """From draws of the stand-in: what it leaves out of the log volume, the error of that, and the rest of its gap."""
    shift, error = _log_ratio(emulation, draws)
    error = error if abs(shift) < LARGEST_SHIFT else np.inf
    return replace(emulation, gap=emulation.gap - shift, draws=draws), shift, error


def correction(record: JeffreysRecord | None, draws: Mapping[str, Array]) -> tuple[float, float]:
    """What the stand-in leaves out of the log integral of a posterior that has these draws, and the error of that."""
    if record is None or (emulation := record.emulation) is None:
        return 0.0, 0.0
    if not draws:
        return 0.0, emulation.roughness
    shift, error = _log_ratio(emulation, draws)
    if not record.given:
        return shift, error
    # There is a volume for each value of the kept variables, so it is corrected at those of the posterior.
    own = {name: np.resize(emulation.draws[name], draws[name].shape) for name in record.supports}
    volume_shift, volume_error = _log_ratio(emulation, {**draws, **own})
    return shift - volume_shift, float(np.hypot(error, volume_error))


def _ends(chart: Chart, name: str, values: Array) -> tuple[Array, Array]:
    """The ends of each entry's range. A kept variable has one at zero if its transform keeps it above that."""
    if name in chart.supports:
        return chart.supports[name].lower.ravel(), chart.supports[name].upper.ravel()
    is_positive = (values > 0).all(axis=0).ravel() & (chart.model_graph.free[name].transform is not None)
    return np.where(is_positive, 0.0, -np.inf), np.full(is_positive.shape, np.inf)


def _features(chart: Chart, names: Sequence[str], x: Array) -> tuple[Tensor, int]:
    """What the network reads, scaled to the points `x`, and how many of them its units read.

    Those are the values and their logarithms. The rest are the log distances to the ends, where there may be poles.
    """
    coordinates, natural, read, poles = chart.coordinates, chart.coordinates.natural(x), [], []
    for name in names:
        values = chart.model_graph.free[name].symbol.astype("float64").ravel()
        for i, (lower, upper) in enumerate(zip(*_ends(chart, name, natural[name]), strict=True)):
            ends = {end for end in (lower, upper) if np.isfinite(end)}
            pivots = {0.0} if lower >= 0 else ends if len(ends) == 1 else set()
            floors = dict.fromkeys(pivots, 1e-300) | dict.fromkeys(
                ends if len(ends) > 1 else (), NEAREST * (upper - lower)
            )
            logs = {end: pt.log(pt.abs(values[i] - end) + floor) for end, floor in floors.items()}
            read += [values[i]] * (len(ends) != 1) + [logs[end] for end in pivots]
            poles += [graph for end, graph in logs.items() if end not in pivots]
    features = pt.stack(read + poles)
    (found,) = Program(coordinates.examples, coordinates.express([features]))(*coordinates.split(x))
    low, middle, high = np.nanquantile(found, [0.1, 0.5, 0.9], axis=0)
    scaled = (features - middle) / np.where(high > low, (high - low) / 2.5, 1.0)
    return pt.concatenate([np.ones(1), scaled]), 1 + len(read)


class _Design:
    """Where in the chart a prior is simulated."""

    def __init__(self, chart: Chart, allowed: Tensor) -> None:
        self.chart, self._allowed = chart, allowed
        supports = chart.supports.values()
        self.is_open = np.hstack(
            [[np.isinf(end)[tuple(map(slice, s.free_shape))].ravel() for end in (s.lower, s.upper)] for s in supports]
        )
        """For the lower and the upper side of each axis, whether it is unbounded."""

    def program(self, *graphs: Tensor) -> Callable[[Array], list[Array]]:
        coordinates = self.chart.coordinates
        program = Program(coordinates.examples, coordinates.express(self.chart.fix_others(graphs)))
        return lambda x: program(*coordinates.split(x))

    def broad(self) -> Array:
        """Allowed points that are spread over the whole range, and about the centre."""
        chart, rng, own, count = self.chart, self.chart.rng, self.chart.own, 64 * CANDIDATES
        widths, normal = rng.choice([0.25, 1, 1, 2.5], (count, 1)), rng.standard_normal((count, own))
        near = chart.centre[:own] + chart.scale[:own] * widths * normal * np.where(widths < 1, 1, REACH / 2.5)
        spread = np.where(
            rng.random(near.shape) < 0.1, rng.uniform(-20, 20, near.shape), rng.logistic(0, widths, near.shape)
        )
        x = np.where(self.is_open.any(axis=0) | (widths < 1), near, spread)
        x = np.vstack([chart.centre, np.hstack([x, np.tile(chart.kept_draws, (64, 1))])])
        return np.resize(x[self.program(self._allowed)(x)[0]], (CANDIDATES, x.shape[1]))

    def density(self, root: Tensor) -> Callable[[Array], Array]:
        jacobian = total([self.chart.coordinates.log_jacobians[name] for name in self.chart.supports])
        program = self.program(pt.switch(self._allowed, root + jacobian, -np.inf))
        return lambda x: np.nan_to_num(program(x)[0], nan=-np.inf, neginf=-np.inf)

    def walk(self, density: Callable[[Array], Array], x: Array, power: float) -> Array:
        """Walkers that follow a power of the prior, each with its own kept values, within reach of the centre."""
        chart, rng, own, x = self.chart, self.chart.rng, self.chart.own, x.copy()

        def height(x: Array) -> Array:
            away = (x - chart.centre)[:, :own] / chart.scale[:own]
            is_open = np.where(away < 0, *self.is_open)
            beyond = np.where(is_open, np.abs(away) - REACH, np.abs(x[:, :own]) - 30)
            return power * density(x) - (np.maximum(beyond, 0) ** 2).sum(axis=1)

        heights = height(x)
        for _ in range(MOVES):
            steps = (x[rng.permutation(len(x))] - x[rng.permutation(len(x))])[:, :own]
            trial, is_moved = x.copy(), rng.random(steps.shape) < rng.choice([1.5 / own, 1.0])
            trial[:, :own] += (steps * rng.choice([0.1, 0.4, 1.0]) + 1e-3 * rng.standard_normal(steps.shape)) * is_moved
            new = height(trial)
            accepted = new + rng.standard_exponential(len(x)) > heights
            x[accepted], heights[accepted] = trial[accepted], new[accepted]
        return x

    def divergent(self, density: Callable[[Array], Array], x: Array) -> tuple[tuple[str, int], ...]:
        """The ends that are unbounded, which no simulation can follow, and those where the density does not decay."""
        ends = []
        for axis in range(self.chart.own):
            for side, is_open in zip((-1, 1), self.is_open[:, axis], strict=True):
                near, far = (density(np.where(np.arange(x.shape[1]) == axis, side * far, x)) for far in (8, 16))
                if is_open or np.mean(far > near - 8 * LEAST_DECAY) > 0.5:
                    ends.append((self.chart.coordinates.owner(axis), side))
        return tuple(dict.fromkeys(ends))


def emulate(chart: Chart, root: Tensor, allowed: Tensor) -> StandIn:
    """Fit the stand-in for `root`, which is a log prior wherever `allowed` holds."""
    free, design = chart.model_graph.free, _Design(chart, allowed)
    names = [name for name in chart.coordinates.inputs if name in chart.supports or depends(root, {free[name].symbol})]
    new = design.broad()
    features, read = _features(chart, names, new)
    simulated, size = design.program(features, root), design.program(features)(new[:1])[0].shape[1]
    network, x, y = (
        Network.random(read, size, min(8 + 4 * read, MOST_UNITS), chart.rng),
        np.empty((0, size)),
        np.empty(0),
    )
    level = 0.0
    for power in POWERS:
        inputs, values = simulated(new)
        is_known = np.isfinite(values) & np.isfinite(inputs).all(axis=1)
        x, y = np.vstack([x, inputs[is_known]]), np.r_[y, values[is_known]]
        if len(y) < CANDIDATES // 4:
            raise UnsupportedModelError(
                f"The information about {quoted(chart.supports)} comes from simulations, which overflow or tell "
                "nothing on most of the range. Narrow the `bounds` to the values that are plausible."
            )
        level = level or float(np.median(y))
        network = network.fitted(x, y - level)
        fitted = level + network(features, pt.softplus)
        new = design.walk(density := design.density(fitted), new, power)
    for rule in simulations_in(root):
        rule.sharpen(SHARPENING)
    roughness = float(1.5 * np.median(np.abs(y - level - network(x))))
    emulation = Emulation({name: free[name].symbol for name in names}, root - fitted, roughness, {})
    return StandIn(pt.switch(allowed, fitted, np.float64(-np.inf)), design.divergent(density, new[:32]), emulation)

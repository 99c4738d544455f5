"""How much each bound of a Jeffreys prior weighs: the growth of the volume when it is widened."""

import weakref
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from scipy import special

from pymc_razor.compat import Array
from pymc_razor.graph.batched.program import Program
from pymc_razor.graph.batched.rule import Unbatchable
from pymc_razor.graph.density import Density
from pymc_razor.graph.fingerprint import hashed
from pymc_razor.graph.rebounding import SIDES, continued, is_pressed, moved, volume_within
from pymc_razor.graph.support import Support
from pymc_razor.graph.surgery import substitute
from pymc_razor.results import Bound

WIDENING = 10.0
LINES = 16
DRAWS = 512
# A warning's threshold is 1, so a tenth is exact enough.
PRECISION = 0.1
LARGEST_SHORTFALL = 0.4
# The tanh-sinh rule on (0, 1), which bears a singularity at either end.
_STEPS = np.linspace(-2.8, 2.8, 33)
_NODES = special.expit(np.pi * np.sinh(_STEPS))
_LOG_WEIGHTS = np.log(np.pi * np.cosh(_STEPS) * _NODES * _NODES[::-1] * (_STEPS[1] - _STEPS[0]))
# Stands in for an infinite end of a positive variable, as a multiple of the other end.
_FAR = 1e12


def _extrapolated(draws: Array, other: float, end: float, far: float) -> float:
    """The growth from `end` to `far`, if the draws go on thinning out as they do in the last quarters before it."""
    scale = np.log if min(other, end) > 0 else np.positive
    width = abs(scale(end) - scale(min(other, end * _FAR) if end > 0 else other))
    outer, inner = np.histogram(np.abs(scale(draws) - scale(end)) / width, [0, 0.25, 0.5])[0] / len(draws)
    quarters = np.arange(1, 1 + min(np.ceil(4 * abs(scale(far) - scale(end)) / width), 1000))
    return float(np.log1p(outer * np.sum((outer / max(inner, outer)) ** quarters))) if outer else 0.0


class _Lines:
    """Integrals of Jeffreys' density along single entries, through a few of its own draws."""

    def __init__(self, density: Density) -> None:
        assert density.record is not None
        reading, record = density.reading, density.record
        self.swapped = [reading.free[name] for name in record.supports]
        kept = [reading.free[name] for name in record.given]
        graphs = substitute([continued(reading, record)], {v.symbol: v.initial for v in kept})
        self.program = Program({v.symbol: v.initial for v in self.swapped}, graphs)
        joint = substitute([v.rv for v in self.swapped], {v.rv: v.initial for v in kept})
        draws = Program({}, joint, np.random.default_rng(0))(size=DRAWS)
        self.draws = dict(zip(record.supports, draws, strict=True))

    def _log_mass(self, name: str, entry: int, lower: float, upper: float) -> Array:
        """A value for each draw, and a second row by half the nodes."""
        if lower > 0:
            width = np.log((upper if upper < np.inf else lower * _FAR) / lower)
            x = lower * np.exp(width * _NODES)
            log_weights = _LOG_WEIGHTS + np.log(width * x)
        else:
            x, log_weights = lower + (upper - lower) * _NODES, _LOG_WEIGHTS + np.log(upper - lower)
        points = {other: np.repeat(draws[:LINES], len(x), axis=0) for other, draws in self.draws.items()}
        points[name].reshape(LINES * len(x), -1)[:, entry] = np.tile(x, LINES)
        terms = self.program(*points.values())[0].reshape(LINES, -1) + log_weights
        terms = np.where(np.isnan(terms), -np.inf, terms)
        return np.array([np.logaddexp.reduce(terms[:, ::step], axis=1) + np.log(step) for step in (1, 2)])

    def growth(self, name: str, old: Support, new: Support) -> float:
        """NaN unless the lines agree with each other, with the coarser rule, and with the trend of the draws."""
        growth, trend = np.zeros((2, LINES)), 0.0
        for entry in range(old.lower.size):
            ends = old.lower.item(entry), old.upper.item(entry)
            for side, far in enumerate((new.lower.item(entry), new.upper.item(entry))):
                if far != ends[side]:
                    added = self._log_mass(name, entry, *sorted((ends[side], far)))
                    growth += np.logaddexp(0, added - self._log_mass(name, entry, *ends))
                    trend += _extrapolated(
                        self.draws[name].reshape(DRAWS, -1)[:, entry], ends[1 - side], ends[side], far
                    )
        fine, coarse = np.logaddexp.reduce(growth, axis=1) - np.log(LINES)
        error = np.exp(growth[0] - fine).std() / np.sqrt(LINES)
        # Lines miss a ridge that leaves the box on the slant, and up to half of a vector's growth in its corners.
        # There are neither if they all give the same.
        shortfall = max(trend - fine, fine if old.size > 1 else 0.0)
        may_miss = np.ptp(growth[0]) > 1e-3 * fine and shortfall > LARGEST_SHORTFALL
        return float(fine) if np.hypot(error, fine - coarse) <= 2 * PRECISION and not may_miss else np.nan


class _Widening:
    def __init__(self, density: Density) -> None:
        self.density = density

    @cached_property
    def lines(self) -> _Lines | None:
        assert self.density.record is not None
        try:
            return None if self.density.record.divergent else _Lines(self.density)
        except (Unbatchable, NotImplementedError):
            return None

    @cached_property
    def log_volume(self) -> float:
        return volume_within(self.density, {}, PRECISION).log_value if self.density.shared else 0.0

    def growth(self, name: str, old: Support, new: Support) -> float:
        quick = self.lines.growth(name, old, new) if self.lines else np.nan
        if not np.isnan(quick):
            return quick
        return volume_within(self.density, {name: new}, PRECISION).log_value - self.log_volume


_growths: weakref.WeakKeyDictionary[object, dict[tuple[str, str], float]] = weakref.WeakKeyDictionary()


def _value(support: Support, side: str) -> str:
    """The same for bounds that are the same and widen in the same way, whatever their shapes."""
    ends = np.unique(getattr(support, side))
    return (
        f"{'ratio' if np.all(support.lower >= 0) else 'width'} {f'{ends[0]:.7g}' if len(ends) == 1 else hashed(ends)}"
    )


def bounds_of(density: Density, values: Mapping[str, Array]) -> tuple[Bound, ...]:
    """The bounds beyond which the family goes on. `values` are posterior draws, if there are any."""
    if density.record is None:
        return ()
    widening, known = _Widening(density), _growths.setdefault(density.record, {})
    found = []
    for name, support in density.record.supports.items():
        for side in SIDES:
            if (wider := moved(support, side, WIDENING)) is None:
                continue
            is_shared = density.shared is not None and name in density.shared.supports
            if not is_shared and (name, side) not in known:
                known[name, side] = widening.growth(name, support, wider)
            growth = 0.0 if is_shared or np.isnan(known[name, side]) else known[name, side]
            pressed = name in values and is_pressed(density, name, side, values)
            if growth or pressed:
                found.append(Bound(name, side, _value(support, side), float(growth), pressed))
    return tuple(found)

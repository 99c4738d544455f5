"""How much each bound of a Jeffreys prior weighs: the growth of the volume when it is widened."""

import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from pymc_razor.array_types import Array
from pymc_razor.comparability import Bound
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import substitute, total
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.data.fingerprint import short_hash
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.posterior.rebounding import SIDES, continued, is_pressed, moved, volume_within
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.core.fitting import covariance_factor
from pymc_razor.numerics.core.proposals import Mixture, Student
from pymc_razor.numerics.core.target import effective_count, log_mean_exp, normalised

WIDENING = 10.0
# A warning's thresholds are 1 and 3, so this is exact enough.
PRECISION = 0.15
# Beyond this growth an error of a twentieth will do.
VAST = 20.0
LINES = 4
MOST_ROUNDS = 12
# The evaluations that one widened volume may take. It serves only a warning, which must not outlast the evidence.
BUDGET = 30_000
# The tanh-sinh rule on (0, 1), which bears a singularity at either end.
_STEPS = np.linspace(-2.8, 2.8, 33)
_NODES = special.expit(np.pi * np.sinh(_STEPS))
_LOG_WEIGHTS = np.log(np.pi * np.cosh(_STEPS) * _NODES * _NODES[::-1] * (_STEPS[1] - _STEPS[0]))
# Stands in for an infinite end of a positive variable, as a multiple of the other end.
_FAR = 1e12


class _Widening:
    """Rough integrals of Jeffreys' density, with kept and shared variables held."""

    def __init__(self, posterior: Posterior) -> None:
        assert posterior.record is not None
        self.posterior, self.record, self.rng = posterior, posterior.record, np.random.default_rng(0)
        shared = posterior.shared.supports if posterior.shared else ()
        self.names = [name for name in self.record.supports if name not in shared]

    @cached_property
    def program(self) -> Program:
        free = self.posterior.model_graph.free
        held = {v.symbol: v.initial for name, v in free.items() if name not in self.names}
        graphs = substitute([continued(self.posterior.model_graph, self.record)], held)
        return Program({free[name].symbol: free[name].initial for name in self.names}, graphs)

    def _heights(self, values: Mapping[str, Array]) -> Array:
        (log_densities,) = self.program(*values.values())
        return np.where(log_densities < np.inf, log_densities, -np.inf)

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.posterior.model_graph, self.names)

    @cached_property
    def chart(self) -> Program:
        """The natural values of points in the coordinates, and the log Jacobian."""
        own = self.coordinates
        values = own.express([variable.symbol for variable in own.variables])
        return Program(own.examples, [*values, total(list(own.log_jacobians.values()))])

    def _natural(self, x: Array) -> tuple[dict[str, Array], Array]:
        *values, log_jacobian = self.chart(*self.coordinates.split(x), size=len(x))
        return dict(zip(self.names, values, strict=True)), log_jacobian

    @cached_property
    def points(self) -> dict[str, Array]:
        """A few, scattered over the support."""
        return self._natural(self.coordinates.initial + self.rng.standard_normal((LINES, self.coordinates.dim)))[0]

    def _along(self, name: str, entry: int, lower: float, upper: float) -> Array:
        """The log mass on a line through each point, and in a second row by half the nodes."""
        if lower > 0:
            width = np.log((upper if upper < np.inf else lower * _FAR) / lower)
            x = lower * np.exp(width * _NODES)
            log_weights = _LOG_WEIGHTS + np.log(width * x)
        else:
            x, log_weights = lower + (upper - lower) * _NODES, _LOG_WEIGHTS + np.log(upper - lower)
        values = {other: np.repeat(points, len(x), axis=0) for other, points in self.points.items()}
        values[name].reshape(LINES * len(x), -1)[:, entry] = np.tile(x, LINES)
        terms = self._heights(values).reshape(LINES, -1) + log_weights
        return np.array([np.logaddexp.reduce(terms[:, ::step], axis=1) + np.log(step) for step in (1, 2)])

    def _by_lines(self, name: str, new: Support) -> float:
        """NaN unless all lines give the same, as they do for a factor of the density, and so does the coarser rule."""
        old, growth = self.record.supports[name], np.zeros((2, LINES))
        for entry in range(old.lower.size):
            ends = old.lower.item(entry), old.upper.item(entry)
            for end, far in zip(ends, (new.lower.item(entry), new.upper.item(entry)), strict=True):
                if far != end:
                    gain = self._along(name, entry, *sorted((end, far))) - self._along(name, entry, *ends)
                    growth += np.logaddexp(0, gain)
                    if not (np.ptp(gain[0]) < 1e-3 or np.all(gain == -np.inf)):
                        return np.nan
        return float(growth[0, 0]) if np.ptp(growth) <= max(PRECISION, growth[0, 0] / VAST) else np.nan

    def _beyond(self, x: Array, supports: Mapping[str, Support]) -> Array:
        """The log density in the coordinates, stretched to cover `supports`, without what their old boxes hold."""
        values, log_jacobian = self._natural(x)
        for name, new in supports.items():
            old = self.record.supports[name]
            stretch = np.nan_to_num((new.upper - new.lower) / (old.upper - old.lower), nan=1.0)
            values[name] = np.where(old.lower > -np.inf, new.lower + (values[name] - old.lower) * stretch, values[name])
            is_old = ((values[name] >= old.lower) & (values[name] <= old.upper)).reshape(len(x), -1).all(axis=1)
            log_jacobian = np.where(is_old, -np.inf, log_jacobian + np.log(stretch).sum())
        return self._heights(values) + log_jacobian

    def _by_sampling(self, supports: Mapping[str, Support], known: float) -> float:
        """The log mass `known` together with what `supports` add. NaN if the weights stay uneven."""
        dim, centre = self.coordinates.dim, self.coordinates.initial.copy()
        for name in supports:
            centre[self.coordinates.axes[name]] = 0
        proposal, found = Student(centre, 1.5 * np.eye(dim), 4.0), np.nan
        for _ in range(MOST_ROUNDS):
            mixture = Mixture((proposal,), np.ones(1))
            x = mixture.sample(64 * (2 + dim // 2), self.rng)
            log_weights = np.nan_to_num(self._beyond(x, supports) - mixture.value(x), nan=-np.inf, neginf=-np.inf)
            if not (is_known := np.isfinite(log_weights)).any():
                return np.nan
            if is_known.sum() <= 4 * dim:
                # Most of a wide box can lie beyond floating point.
                proposal = Student(x[is_known].mean(axis=0), 0.7 * proposal.factor, 4.0)
                continue
            before, found = found, float(np.logaddexp(known, log_mean_exp(log_weights)))
            # Even weights can have missed a ridge, so two rounds must agree.
            error = max(-np.expm1(known - found) / np.sqrt(effective_count(log_weights)), abs(found - before) / 2)
            if not np.isnan(before) and error <= (PRECISION if found - known < VAST or not supports else 1):
                return found
            # Flattened weights move the proposal part of the way when too few points carry them.
            while effective_count(log_weights) < 4 * dim:
                log_weights = 0.7 * log_weights
            weights = normalised(log_weights)
            proposal = Student(weights @ x, covariance_factor(x - weights @ x, weights), 4.0)
        return np.nan

    @cached_property
    def log_volume(self) -> float:
        if not self.posterior.shared:
            return 0.0
        found = self._by_sampling({}, -np.inf)
        return volume_within(self.posterior, {}, PRECISION).log_value if np.isnan(found) else found

    def growth(self, name: str, side: str, new: Support) -> float:
        if not np.isnan(found := self._by_lines(name, new)):
            return found
        end = getattr(self.record.supports[name], side)
        slab = replace(new, upper=end) if side == "lower" else replace(new, lower=end)
        is_interval = new.size == 1 and np.isfinite(new.upper - new.lower).all()
        if np.isnan(found := self._by_sampling({name: slab if is_interval else new}, self.log_volume)):
            found = volume_within(self.posterior, {name: new}, PRECISION, BUDGET).log_value
        return found - self.log_volume


_growths: weakref.WeakKeyDictionary[object, dict[tuple[str, str], float]] = weakref.WeakKeyDictionary()


def _value(support: Support, side: str) -> str:
    """The same for bounds that are the same and widen in the same way, whatever their shapes."""
    ends = np.unique(getattr(support, side))
    value = f"{ends[0]:.7g}" if len(ends) == 1 else short_hash(ends)
    return f"{'ratio' if np.all(support.lower >= 0) else 'width'} {value}"


def bounds_of(posterior: Posterior, values: Mapping[str, Array]) -> tuple[Bound, ...]:
    """The bounds beyond which the family goes on. `values` are posterior draws, if there are any."""
    if posterior.record is None:
        return ()
    widening, known = _Widening(posterior), _growths.setdefault(posterior.record, {})
    found = []
    for name, support in posterior.record.supports.items():
        for side in SIDES:
            if (wider := moved(support, side, WIDENING)) is None:
                continue
            is_shared = posterior.shared is not None and name in posterior.shared.supports
            if not is_shared and (name, side) not in known:
                known[name, side] = widening.growth(name, side, wider)
            growth = 0.0 if is_shared or np.isnan(known[name, side]) else known[name, side]
            pressed = name in values and is_pressed(posterior, name, side, values)
            if growth or pressed:
                found.append(Bound(name, side, _value(support, side), float(growth), pressed))
    return tuple(found)

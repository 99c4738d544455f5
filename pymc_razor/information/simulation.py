"""The last resort: the information of a likelihood from the scores of seeded simulations."""

import threading
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.instructions import Unbatchable
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import depends, freeze_data, substitute
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.information.general import rules_in
from pymc_razor.information.probes import Probes
from pymc_razor.information.squares import ExpectedSquares, InformationRule
from pymc_razor.information.terms import Term, argument_of, is_selection
from pymc_razor.numerics.quadrature.expectation import ScoreMoments

MOST_NUMBERS = 12
# The scores that are averaged at each point, the fewest that will do, and the most values that are simulated for them.
SCORES, FEWEST_SCORES, MOST_VALUES = 2**12, 64, 2**17
VALUES_AT_ONCE = 2**21
# The root-mean-square change in a log density over which its score is taken.
CHANGE = 1e-6
AUDITED_SETS, REFUTED = 512, 5.0
_TURNS = threading.Lock()


class CannotSimulate(Exception):
    """Simulation cannot find a likelihood's information. Carries the reason."""


@dataclass(eq=False)
class SimulatedRule(InformationRule):
    """The mean square of the scores of `pieces`, each the log density of some of the data given those before them."""

    parameters: Tensor
    example: Array
    draws: Sequence[Tensor]
    data: Sequence[Tensor]
    """The symbols by which `pieces` reads the `draws`."""
    pieces: Tensor
    sets: int
    """The number of data sets at each point."""

    def __post_init__(self) -> None:
        self.varying = range(len(self.example))
        # Which of the independent series of random numbers is used.
        self.stream = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def sharpen(self, factor: int) -> None:
        """From now on, spend about `factor` times the work on each point."""
        self.sets *= factor

    @property
    def size(self) -> int:
        """The numbers that one data set takes."""
        return sum(int(np.prod(y.type.shape)) for y in self.data)

    @property
    def examples(self) -> dict[Tensor, Array]:
        return {self.parameters: self.example} | {y: np.zeros(y.type.shape, y.dtype) for y in self.data}

    @cached_property
    def _programs(self) -> tuple[np.random.Generator, Program, Program]:
        rng = np.random.default_rng(0)
        return rng, Program({self.parameters: self.example}, self.draws, rng), Program(self.examples, [self.pieces])

    def simulate(self, a: Array) -> list[Array]:
        """The data sets of each row of parameters, one after another."""
        rng, draw, _ = self._programs
        with _TURNS:
            # A single row always gets the same random numbers, and each batch gets its own.
            rng.bit_generator.state = np.random.PCG64(zlib.crc32(a[1:].tobytes(), self.stream)).state
            found = draw.at_once(np.repeat(a, self.sets, axis=0))
        return [x.reshape(len(a) * self.sets, *y.type.shape) for x, y in zip(found, self.data, strict=True)]

    def differences(self, a: Array, data: Sequence[Array]) -> Array:
        """The slopes of the pieces, with axes for the row, the data set, the piece and the parameter."""

        def pieces(rows: Array, shift: Any) -> Array:
            own = (rows[:, None] * self.sets + np.arange(self.sets)).ravel()
            (values,) = self._programs[2](np.repeat(a[rows] + shift, self.sets, axis=0), *(y[own] for y in data))
            return values.reshape(len(rows), self.sets, -1)

        centre = pieces(np.arange(len(a)), 0.0)
        result = np.empty((len(self.example), *centre.shape))
        for column, unit, found in zip(a.T, np.eye(a.shape[1]), result, strict=True):
            rows, step = np.arange(len(a)), CHANGE * np.where(column == 0, 1e-3, np.abs(column))
            for _ in range(4):
                step = column[rows] + step - column[rows]
                change = pieces(rows, step[:, None] * unit) - centre[rows]
                found[rows], size = change / step[:, None, None], np.sqrt((change**2).mean(axis=(1, 2)))
                # A step that is lost in rounding, or too long, is taken again. One that leaves the family turns round.
                factor = np.where(np.isfinite(size), CHANGE / np.maximum(size, CHANGE**2), -1.0)
                is_poor = ((factor > 1e3) | (factor < 1e-2)) & np.isfinite(centre[rows]).all(axis=(1, 2))
                longest = 1e-3 * (1 + np.abs(column[rows]))
                rows, step = rows[is_poor], np.clip(step * factor, -longest, longest)[is_poor]
                if not rows.size:
                    break
        return np.moveaxis(result, 0, -1)

    def scores(self, a: Array, data: Sequence[Array]) -> Array:
        """The pieces' scores, in the shape of `differences`."""
        return self.differences(a, data)

    def _mean_squares(self, a: Array) -> Array:
        try:
            data = self.simulate(a)
        except (ValueError, OverflowError):
            # A generator refuses a whole batch for one impossible row.
            if len(a) == 1:
                return np.full((1, a.size, a.size), np.nan)
            return np.concatenate([self._mean_squares(half) for half in np.array_split(a, 2)])
        scores = self.scores(a, data).reshape(len(a), -1, a.shape[1])
        return scores.mT @ scores / self.sets

    def moments(self, a: Array) -> ScoreMoments:
        parts = np.array_split(a, min(len(a), 1 + len(a) * self.sets * self.size // VALUES_AT_ONCE))
        return ScoreMoments(np.ones(len(a)), np.zeros(a.shape), np.concatenate([*map(self._mean_squares, parts)]))


def simulations_in(graph: Tensor) -> list[SimulatedRule]:
    """The simulations that a graph relies on."""
    return [rule for rule in rules_in(graph) if isinstance(rule, SimulatedRule)]


class ParameterVector:
    """The free variables on which a log density depends, as one vector."""

    def __init__(self, probes: Probes, logp: Tensor) -> None:
        parents = [v for v in probes.model_graph.free.values() if depends(logp, {v.symbol})]
        ends = np.cumsum([0, *(v.initial.size for v in parents)])
        if any(v.is_discrete for v in parents):
            raise CannotSimulate("one of its parameters is discrete")
        if ends[-1] > MOST_NUMBERS:
            raise CannotSimulate(f"it has {ends[-1]} parameters, and the limit is {MOST_NUMBERS}")
        self.symbol = pt.tensor(dtype="float64", shape=(int(ends[-1]),))
        self.example = np.concatenate([v.initial.ravel() for v in parents]).astype(float)
        self.points = np.array([np.concatenate([point[v.symbol].ravel() for v in parents]) for point in probes.points])
        self._values = pt.concatenate([v.symbol.astype("float64").ravel() for v in parents])
        self._parts = {
            v.symbol: self.symbol[start:end].reshape(v.initial.shape).astype(v.symbol.dtype)
            for v, start, end in zip(parents, ends, ends[1:], strict=False)
        }

    def express(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        return freeze_data(substitute(graphs, self._parts))

    def terms(self, rule: SimulatedRule) -> list[Term]:
        information = ExpectedSquares(rule)(pt.specify_shape(self._values, self.symbol.type.shape))
        return [Term(information, self._values[:, None], self._values[None, :], axes=2)]


def distance_from_zero(x: Array) -> float:
    """In standard errors, how far from zero the mean of any column is."""
    return float(np.nan_to_num(np.abs(x.sum(axis=0)) / np.linalg.norm(x, axis=0)).max())


def trial_scores(rule: SimulatedRule, points: Array) -> list[tuple[Array, list[Array], Array]]:
    """For each of the points where that works: the point, data simulated there, and the slopes of the pieces."""
    found = []
    for point in points[:, None]:
        try:
            data = rule.simulate(point)
        except (ValueError, OverflowError):
            continue
        except (Unbatchable, NotImplementedError, TypeError, IndexError) as error:
            raise CannotSimulate("it cannot be drawn from, as when a CustomDist has no `random` or `dist`") from error
        if np.isfinite(slopes := rule.differences(point, data)[0]).all():
            found.append((point, data, slopes))
    if not found:
        raise CannotSimulate("its `logp` is not finite or not smooth at its own draws")
    if np.median([distance_from_zero(slopes.sum(axis=1)) for *_, slopes in found]) > REFUTED:
        raise CannotSimulate("its draws do not follow its `logp`, or that is not normalised")
    return found


def _summands(logp: Tensor) -> list[Tensor]:
    """The arrays whose entries add up to a log density, as far as its graph shows them."""
    op = logp.owner.op if logp.owner else None
    if is_kind(op, "Sum", "CheckParameterValue"):
        return _summands(logp.owner.inputs[0]) if logp.ndim == 0 or not is_kind(op, "Sum") else [logp.owner.inputs[0]]
    is_added = logp.ndim <= 1 and argument_of("Add", logp) is not None and not is_selection(logp)
    if is_added and any(part.owner and is_kind(part.owner.op, "Sum") for part in logp.owner.inputs):
        return [summand for part in logp.owner.inputs for summand in _summands(part)]
    return [logp]


def _finest_rule(vector: ParameterVector, draw: Tensor, y: Tensor, logp: Tensor, data: Array) -> SimulatedRule:
    """The rule with the most pieces whose scores are uncorrelated, and so can be squared one by one."""
    for summands in (_summands(logp), [logp], [logp.sum()]):
        own, pieces = vector.express([draw, pt.concatenate([summand.ravel() for summand in summands])])
        count = evaluate([pieces], {vector.symbol: vector.example, y: data})[0].size
        sets = min(-(-SCORES // count), MOST_VALUES // data.size)
        if sets * count < FEWEST_SCORES:
            raise CannotSimulate(
                f"it has {data.size:,} values, and the limit is {MOST_VALUES * count // FEWEST_SCORES:,}"
            )
        rule = SimulatedRule(vector.symbol, vector.example, [own], [y], pieces, sets)
        trials = trial_scores(replace(rule, sets=min(AUDITED_SETS, 32 * MOST_VALUES // data.size)), vector.points)
        if np.median([distance_from_zero(s.sum(axis=1) ** 2 - (s**2).sum(axis=1)) for *_, s in trials]) < REFUTED:
            break
    return rule


def simulated_terms(probes: Probes, name: str, rv: Tensor, data: Array) -> list[Term]:
    """The terms of the information in the whole of `rv`, whose values have the shape of `data`."""
    y, data = pt.tensor(dtype=rv.dtype, shape=data.shape), data.astype(rv.dtype)
    logp = probes.log_density(rv, y, data)
    try:
        if data.size > MOST_VALUES // 4:
            raise CannotSimulate(f"it has {data.size:,} values, and the limit is {MOST_VALUES // 4:,}")
        vector = ParameterVector(probes, logp)
        with np.errstate(all="ignore"):
            return vector.terms(_finest_rule(vector, probes.alone(rv), y, logp, data))
    except CannotSimulate as reason:
        raise UnsupportedModelError(
            f"The Fisher information of {name!r} is not known. It has no closed form, its draws are not independent "
            f"scalars, and simulation cannot find it, because {reason}. Write it with univariate distributions or "
            "MvNormal, with any earlier observations as plain data, or give its parameters proper priors."
        ) from None

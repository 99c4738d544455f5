"""The last resort: the information of a likelihood from the scores of simulations whose noise is fixed.

Every point gets the same random numbers, so the estimate is a smooth function of the parameters.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.instructions import Unbatchable
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends, freeze_data, substitute
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.information.probes import Probes
from pymc_razor.information.squares import ExpectedSquares, InformationRule
from pymc_razor.information.terms import Term, argument_of, is_selection
from pymc_razor.numerics.quadrature.expectation import ScoreMoments

MOST_NUMBERS = 12
# The scores that are averaged at each point, and the most values that may be simulated for them.
SCORES, MOST_VALUES = 2**14, 2**17
VALUES_AT_ONCE = 2**21
# The root-mean-square change in a log density over which its score is taken.
CHANGE = 1e-6
AUDITED_SETS, REFUTED = 512, 5.0
_TURNS = threading.Lock()


class _Repeating(np.random.Generator):
    """A generator that repeats its normal noise along the first axis, so that many points are simulated at once."""

    repeats = 1

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:  # type: ignore[override]
        if self.repeats == 1:
            return super().normal(loc, scale, size)
        noise = self.standard_normal((size[0] // self.repeats, *size[1:]))
        return loc + scale * np.broadcast_to(noise, (self.repeats, *noise.shape)).reshape(size)


@dataclass(eq=False)
class SimulatedRule(InformationRule):
    """The mean square of the scores of `pieces`, each the log density of some of `y` given those before them."""

    parameters: Tensor
    example: Array
    draw: Tensor
    y: Tensor
    pieces: Tensor
    sets: int
    """The number of data sets at each point."""
    is_batched: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        self.varying = range(len(self.example))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_programs"}

    @cached_property
    def _programs(self) -> tuple[_Repeating, Program, Program]:
        rng, examples = _Repeating(np.random.PCG64()), {self.parameters: self.example}
        data = {self.y: np.zeros(self.y.type.shape, self.y.dtype)}
        return rng, Program(examples, [self.draw], rng), Program(examples | data, [self.pieces])

    def simulate(self, a: Array) -> Array:
        """The data sets of each row of parameters, one after another."""
        (rng, draw, _), found = self._programs, []
        with _TURNS:
            for rows in [a] if self.is_batched else a[:, None]:
                rng.bit_generator.state, rng.repeats = np.random.PCG64(self.seed).state, len(rows)
                try:
                    found.append(draw.at_once(np.repeat(rows, self.sets, axis=0))[0])
                except (ValueError, OverflowError):
                    if len(rows) > 1:
                        raise
                    found.append(np.full((self.sets, *self.y.type.shape), np.nan))
        return np.concatenate(found).reshape(len(a), self.sets, *self.y.type.shape)

    def scores(self, a: Array) -> Array:
        """By forward differences, with axes for the row, the data set, the piece and the parameter."""
        data, density = self.simulate(a), self._programs[2]

        def pieces(rows: Array, shift: Any) -> Array:
            y = data[rows].reshape(-1, *self.y.type.shape).astype(self.y.dtype)
            return density(np.repeat(a[rows] + shift, self.sets, axis=0), y)[0].reshape(len(rows), self.sets, -1)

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

    def moments(self, a: Array) -> ScoreMoments:
        count, found = max(1, VALUES_AT_ONCE // (self.sets * int(np.prod(self.y.type.shape)))), []
        for start in range(0, len(a), count):
            scores = self.scores(a[start : start + count])
            flat = scores.reshape(len(scores), -1, scores.shape[-1])
            found.append(flat.swapaxes(1, 2) @ flat / self.sets)
        return ScoreMoments(np.ones(len(a)), np.zeros(a.shape), np.concatenate(found))


def _summands(logp: Tensor) -> list[Tensor]:
    """The arrays whose entries add up to a log density, as far as its graph shows them."""
    op = logp.owner.op if logp.owner else None
    if is_kind(op, "Sum", "CheckParameterValue"):
        return _summands(logp.owner.inputs[0]) if logp.ndim == 0 or not is_kind(op, "Sum") else [logp.owner.inputs[0]]
    is_added = logp.ndim <= 1 and argument_of("Add", logp) is not None and not is_selection(logp)
    if is_added and any(part.owner and is_kind(part.owner.op, "Sum") for part in logp.owner.inputs):
        return [summand for part in logp.owner.inputs for summand in _summands(part)]
    return [logp]


def _distances(scores: Array) -> tuple[float, float]:
    """In standard errors, how far the pieces' scores are from having mean zero, and from being uncorrelated."""
    totals = scores.sum(axis=1)
    products = totals**2 - (scores**2).sum(axis=1)
    first, second = (np.nan_to_num(np.abs(x.sum(axis=0)) / np.linalg.norm(x, axis=0)).max() for x in (totals, products))
    return float(first), float(second)


def _audited(rules: Sequence[SimulatedRule], points: Array, name: str) -> SimulatedRule:
    """The first of the rules whose pieces are uncorrelated, once its draws are seen to be fit for the purpose."""
    for rule in rules:
        scores = replace(rule, sets=AUDITED_SETS).scores(points)
        if not (is_usable := np.isfinite(scores).all(axis=(1, 2, 3))).any():
            raise _refusal(name, "its `logp` is not finite or not smooth at its own draws")
        bias, correlation = np.median([_distances(each) for each in scores[is_usable]], axis=0)
        if max(bias, correlation) < REFUTED:
            break
    if bias > REFUTED:
        raise _refusal(name, "its draws do not follow its `logp`, or that is not normalised")
    point = points[is_usable][0]
    line = point + np.linspace(0, 1e-3, 5)[:, None] * np.abs(point)
    data = rule.simulate(line)
    if np.abs(np.diff(data, 2, axis=0)).max() > 0.5 * np.abs(np.diff(data, axis=0)).max() + 1e-9 * np.abs(data).max():
        raise _refusal(name, "its draws jump as the parameters change, so they would give a prior without a gradient")
    try:
        is_same = np.allclose((batched := replace(rule, is_batched=True)).simulate(line), data, rtol=1e-9, atol=0)
    except (ValueError, TypeError, IndexError):
        # Any user's `random` may be behind this.
        return rule
    return batched if is_same else rule


def _refusal(name: str, reason: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The Fisher information of {name!r} is not known. It has no closed form, its draws are not independent "
        f"scalars, and simulation cannot find it, because {reason}. Write it with univariate distributions or "
        "MvNormal, with any earlier observations as plain data, or give its parameters proper priors."
    )


def simulated_terms(probes: Probes, name: str, rv: Tensor, data: Array) -> list[Term]:
    """The terms of the information in the whole of `rv`, whose values have the shape of `data`."""
    y, draw = pt.tensor(dtype=rv.dtype, shape=data.shape), probes.alone(rv)
    logp = probes.log_density(rv, y, data.astype(rv.dtype))
    parents = [v for v in probes.model_graph.free.values() if depends(logp, {v.symbol})]
    ends = np.cumsum([0, *(v.initial.size for v in parents)])
    if not rv.dtype.startswith("float") or any(v.is_discrete for v in parents):
        raise _refusal(name, "it or one of its parameters is discrete, so its draws would give a prior with jumps")
    if ends[-1] > MOST_NUMBERS or data.size > MOST_VALUES // 4:
        limits = f"{MOST_NUMBERS} and {MOST_VALUES // 4:,}"
        raise _refusal(name, f"it has {ends[-1]} parameters and {data.size:,} values, and the limits are {limits}")
    a = pt.tensor(dtype="float64", shape=(int(ends[-1]),))
    parts = {
        v.symbol: a[start:end].reshape(v.initial.shape).astype(v.symbol.dtype)
        for v, start, end in zip(parents, ends, ends[1:], strict=False)
    }
    points = np.array([np.concatenate([point[v.symbol].ravel() for v in parents]) for point in probes.points])
    example, rules = np.concatenate([v.initial.ravel() for v in parents]), []
    for summands in (_summands(logp), [logp], [logp.sum()]):
        pieces = pt.concatenate([summand.ravel() for summand in summands])
        own, pieces = freeze_data(substitute([draw, pieces], parts))
        count = Program({a: example, y: data.astype(rv.dtype)}, [pieces])(example[None], data[None])[0].size
        sets = int(np.clip(SCORES // count, 4, MOST_VALUES // data.size))
        rules.append(SimulatedRule(a, example, own, y, pieces, sets))
    try:
        with np.errstate(all="ignore"):
            rule = _audited(rules, points, name)
    except (Unbatchable, NotImplementedError, TypeError, IndexError) as error:
        raise _refusal(name, "it cannot be drawn from, as when a CustomDist has no `random` or `dist`") from error
    values = pt.concatenate([v.symbol.astype("float64").ravel() for v in parents])
    information = ExpectedSquares(rule)(pt.specify_shape(values, a.type.shape))
    return [Term(information, values[:, None], values[None, :], axes=2)]

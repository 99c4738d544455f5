"""Point nulls on Deterministics that are linear in the free variables, as slices of a posterior."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as pt
from scipy import linalg

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.model.coordinates.coordinates import image, is_elementwise, steps_of
from pymc_razor.model.latent.gaussian import degree_of, is_unbounded
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.reading.model_graph import Free, ModelGraph


@dataclass(frozen=True)
class Slice:
    """The part of a model's space on which a point null holds."""

    point: Mapping[str, Array]
    """The values at which entries of free variables are held, with NaN in the others."""
    moves: Mapping[Tensor, Tensor]
    """What stands for each of the variables that move so as to keep the contrasts at their values."""
    term: Tensor
    """What makes the integral over the slice a density of the null's quantities."""
    names: tuple[str, ...]
    """The variables that the null is about."""

    def of(self, posterior: Posterior) -> Posterior:
        if not self.moves:
            return replace(posterior, point=self.point)
        prior = dict(
            zip(posterior.prior_terms, substitute(list(posterior.prior_terms.values()), self.moves), strict=True)
        )
        moved = posterior.with_prior(prior).with_likelihood(
            *substitute(posterior.likelihood_terms, self.moves), self.term
        )
        return replace(moved, point=self.point)


def _slopes(model_graph: ModelGraph, gaps: Tensor, count: int, variables: list[Free]) -> dict[str, Array]:
    """The slopes of `gaps` in each variable, with a row for each gap. None are returned unless they are constant."""
    symbols, weights, rng = [v.symbol for v in variables], pt.dvector(), np.random.default_rng(0)
    if any(v.is_discrete for v in variables) or degree_of([gaps], symbols) != 1:
        return {}
    examples = {v.symbol: v.initial for v in variables} | {weights: np.ones(count)}
    program = Program(examples, [(gaps * weights).sum()], gradient="quick", of=symbols)
    points = [[rng.normal(0, spread, (count, *v.initial.shape)) for v in variables] for spread in (1, 100)]
    here, there = (program(*point, np.eye(count))[1:] for point in points)
    is_constant = all(np.allclose(a, b) for a, b in zip(here, there, strict=True))
    return {v.name: slopes for v, slopes in zip(variables, here, strict=True) if is_constant}


def _can_move(model_graph: ModelGraph, variable: Free) -> bool:
    """Whether no variable's range depends on this one."""
    plain = [v for v in model_graph.free.values() if all(is_elementwise(s, v.rv) for s in steps_of(v.transform))]
    ends = model_graph.bind([end for v in plain if v.transform for end in image(v.transform, v.rv, v.initial.shape)])
    return not any(depends(end, {variable.symbol}) for end in ends)


def _by_holding(
    variables: list[Free], slopes: Mapping[str, Array], gaps: Tensor, point: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[Tensor, Tensor], Tensor] | None:
    """One entry for each contrast is held at an idle value, and the terms see in its place the one that solves it."""
    entries = [
        (v, i)
        for v in variables
        if all(is_elementwise(step, v.rv) for step in steps_of(v.transform))
        for i in np.flatnonzero(np.isnan(point.get(v.name, np.full(v.initial.shape, np.nan))))
    ]
    count = len(next(iter(slopes.values())))
    matrix = np.array([slopes[v.name].reshape(count, -1)[:, i] for v, i in entries]).reshape(-1, count).T
    if not entries or np.linalg.matrix_rank(matrix) < count:
        return None
    chosen = linalg.qr(matrix, pivoting=True)[2][:count]
    held, moves = {name: values.copy() for name, values in point.items()}, dict[Tensor, Tensor]()
    for (v, i), row in zip((entries[k] for k in chosen), np.linalg.inv(matrix[:, chosen]), strict=True):
        held.setdefault(v.name, np.full(v.initial.shape, np.nan)).flat[i] = v.initial.flat[i]
        unit = (np.arange(v.initial.size) == i).reshape(v.initial.shape)
        moves[v.symbol] = moves.get(v.symbol, v.symbol) - unit * (gaps * row).sum()
    return held, moves, pt.constant(-np.linalg.slogdet(matrix[:, chosen])[1])


def _by_projecting(
    variables: list[Free], slopes: Mapping[str, Array], gaps: Tensor, point: Mapping[str, Array]
) -> tuple[dict[str, Array], dict[Tensor, Tensor], Tensor] | None:
    """For vectors that sum to zero. The terms see the nearest point of the slice, and a normal takes the way there."""
    rows = {v: slopes[v.name] for v in variables if v.transform and is_unbounded(v) and v.name not in point}
    for v in rows:
        for axis in v.transform.zerosum_axes:
            rows[v] = rows[v] - rows[v].mean(axis=axis, keepdims=True)
    count = len(next(iter(slopes.values())))
    matrix = np.hstack([np.empty((count, 0)), *(own.reshape(count, -1) for own in rows.values())])
    if not rows or np.linalg.matrix_rank(matrix, 1e-9 * max(np.abs(s).max() for s in slopes.values())) < count:
        return None
    steps = np.linalg.inv(matrix @ matrix.T) @ gaps
    moves = {v.symbol: v.symbol - pt.tensordot(steps, own, 1) for v, own in rows.items()}
    constant = np.linalg.slogdet(2 * np.pi * matrix @ matrix.T)[1]
    return dict(point), moves, -((gaps * steps).sum() + constant) / 2


def slice_at(model_graph: ModelGraph, values: Mapping[str, Array]) -> Slice:
    """The slice on which free variables and Deterministics have these values, where they are not NaN."""
    point = {name: array for name, array in values.items() if name in model_graph.free}
    if not (derived := {name: array.ravel() for name, array in values.items() if name not in point}):
        return Slice(point, {}, pt.constant(0.0), tuple(point))
    graphs = model_graph.bind([model_graph.deterministics[name] for name in derived])
    wanted = np.concatenate(list(derived.values()))
    rows = np.flatnonzero(~np.isnan(wanted))
    gaps = pt.concatenate([graph.ravel() for graph in graphs])[rows] - wanted[rows]
    involved = [v for v in model_graph.free.values() if depends(gaps, {v.symbol})]
    if not (slopes := _slopes(model_graph, gaps, len(rows), involved)):
        raise UnsupportedModelError(
            f"{quoted(derived)} is not linear in the free variables. Reparametrise so that it is, as by centring a "
            "hierarchy, or test an interval around the point with restriction_bayes_factor."
        )
    movable = [v for v in involved if _can_move(model_graph, v)]
    if not (found := _by_holding(movable, slopes, gaps, point) or _by_projecting(movable, slopes, gaps, point)):
        raise UnsupportedModelError(
            f"{quoted(derived)} cannot be held at this point. Its entries depend on each other, or its variables are "
            "ordered, on a simplex or the ends of another's range. Name fewer entries, or write the null as a model."
        )
    return Slice(*found, tuple(dict.fromkeys([*point, *(v.name for v in involved)])))

"""Coordinates that straighten the funnel of a hierarchy.

A variable whose spread is itself a parameter is written as m + s z. Here m and s are the mean and
standard deviation that it would have if its prior were normal, and its children were one normal
observation of it. Weak data then make it non-centred and strong data centred, entry by entry. Standard
effects that the model itself multiplies by a spread get the same coordinates. The choice changes how
fast samplers mix, and never the integral.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends, total
from pymc_razor.model.coordinates.coordinates import Coordinates, steps_of
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.coordinates.spreads import spreads
from pymc_razor.model.reading.model_graph import Free, ModelGraph
from pymc_razor.model.swapping.support import Sticks
from pymc_razor.numerics.core.target import values_along


def _log_gamma_spread(*shapes: Tensor) -> Tensor:
    return pt.sqrt(sum(1 / shape + 1 / shape**2 for shape in shapes))


# For each distribution and its transform: roughly its mean and spread in unconstrained coordinates.
_MOMENTS: dict[tuple[str, ...], Callable[..., tuple[Tensor, Tensor]]] = {
    ("NormalRV",): lambda mu, sigma: (mu, sigma),
    ("LaplaceRV",): lambda mu, b: (mu, b),
    ("LogisticRV",): lambda mu, s: (mu, s),
    ("CauchyRV",): lambda alpha, beta: (alpha, beta),
    ("StudentTRV",): lambda nu, mu, sigma: (mu, sigma),
    ("MvNormalRV",): lambda mu, cov: (mu, pt.sqrt(pt.diagonal(cov, axis1=-2, axis2=-1))),
    ("LogNormalRV", "LogTransform"): lambda mu, sigma: (mu, sigma),
    ("GammaRV", "LogTransform"): lambda alpha, scale: (pt.log(alpha * scale), _log_gamma_spread(alpha)),
    ("ExponentialRV", "LogTransform"): lambda scale: (pt.log(scale), pt.constant(np.sqrt(2))),
    ("BetaRV", "LogOddsTransform"): lambda a, b: (pt.log(a / b), _log_gamma_spread(a, b)),
    ("ZeroSumNormalRV", "ZeroSumTransform"): lambda sigma, _: (pt.zeros(()), sigma.mean()),
}


class Recentred(Transform):
    """The map u = m + s z, for a prior with `mean` and `spread` and one observation `seen` with `precision`."""

    name = "recentred"
    ndim_supp = 0

    def __init__(self, mean: Tensor, spread: Tensor, seen: Array, precision: Array | Tensor) -> None:
        ratio = precision * spread**2
        self.scale = spread / pt.sqrt(1 + ratio)
        self.centre = mean / (1 + ratio) + seen * (1 - 1 / (1 + ratio))

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return self.centre + self.scale * value

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value - self.centre) / self.scale

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.log(self.scale) + pt.zeros_like(value)


class Increments(Transform):
    """The map from a random walk's first value and steps to its values."""

    name = "increments"
    ndim_supp = 1

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value.cumsum(axis=-1)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.concatenate([value[:1], value[1:] - value[:-1]])

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.zeros(())


class RowScaled(Transform):
    """A packed Cholesky factor with a log diagonal, whose other entries are in units of their row's diagonal."""

    name = "row_scaled"
    ndim_supp = 1

    def __init__(self, size: int) -> None:
        rows, columns = np.tril_indices(int(np.sqrt(2 * size)))
        self.diagonal, self.is_below = rows * (rows + 3) // 2, columns < rows

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * pt.exp(value[self.diagonal] * self.is_below)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return value * pt.exp(-value[self.diagonal] * self.is_below)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (value[self.diagonal] * self.is_below).sum()


def rough_moments(rv: Tensor, steps: Sequence[Any]) -> tuple[Tensor, ...] | None:
    """A distribution's mean and spread in the coordinates that these transforms give, if they are known."""
    parts = [rv.owner.op, *steps]
    for kinds, formula in _MOMENTS.items():
        if len(kinds) == len(parts) and all(map(is_kind, parts, kinds)):
            return formula(*(p.astype("float64") for p in parts[0].dist_params(rv.owner)))
    return None


def _is_walk(variable: Free) -> bool:
    return is_kind(variable.rv.owner.op, "RandomWalkRV") and variable.rv.ndim == 1 and variable.transform is None


def _moments(model_graph: ModelGraph, variable: Free) -> tuple[Tensor, ...] | None:
    """The mean and the spread, if they are known and the spread is free."""
    found = rough_moments(variable.rv, steps_of(variable.transform))
    if _is_walk(variable) and (steps := rough_moments(variable.rv.owner.inputs[1], [])):
        is_step = np.arange(variable.initial.size) > 0
        first = rough_moments(variable.rv.owner.inputs[0], []) or (0.0, 1.0)
        found = tuple(pt.switch(is_step, a, b) for a, b in zip(steps, first, strict=True))
    return found if found and depends(model_graph.bind([found[1]])[0], model_graph.examples) else None


def _pull_of_children(
    own: Coordinates, terms: Sequence[tuple[str, Tensor]], name: str, point: Array, spread: Array
) -> tuple[Array, Array]:
    """The normal observation that has the same slope and curvature at `point` as the variable's children."""
    symbol, axes = own.model_graph.free[name].symbol, own.axes[name]
    children = [term for owner, term in terms if owner != name and depends(term, {symbol})]
    step = 1e-3 * np.minimum(
        np.broadcast_to(spread, own.shapes[name]).ravel(), np.abs(point[axes]) + 1e-3 * spread.min()
    )
    density = CompiledDensity(own, total(own.express(children)), rewrite=False)
    values = density.value(point[None])
    ahead, behind = (values_along(density.value, point, axes, point[axes] + s) - values[0] for s in (step, -step))
    precision, slope = -(ahead + behind) / step**2, (ahead - behind) / (2 * step)
    # A Newton step of many standard deviations means that the curvature says little.
    usable = (
        np.isfinite(precision + slope)
        & (ahead + behind < -1e-13 * (1 + np.abs(values[0])))
        & (slope**2 < 100 * precision)
    )
    seen = np.where(usable, point[axes] + slope / precision, 0.0)
    return seen.reshape(own.shapes[name]), np.where(usable, precision, 0.0).reshape(own.shapes[name])


def _transforms(own: Coordinates, pull: Callable[[str, Tensor], tuple[Array, Array]]) -> dict[str, Any]:
    result = {}
    for variable in own.variables:
        if moments := _moments(own.model_graph, variable):
            steps, (seen, precision) = steps_of(variable.transform), pull(variable.name, moments[1])
            if _is_walk(variable):
                steps = [Increments()]
                if precision.ndim:
                    # A step is seen through the values at both of its ends.
                    seen, precision = np.diff(seen, prepend=0), 1 / (1 / precision + np.r_[0, 1 / precision[:-1]])
            result[variable.name] = [*steps, Recentred(moments[0], moments[1], seen, precision)]
        elif is_kind(variable.transform, "CholeskyCovPacked") and variable.initial.ndim == 1:
            result[variable.name] = [variable.transform, RowScaled(variable.initial.size)]
        elif is_kind(variable.transform, "SimplexTransform") and variable.initial.shape[-1] > 2:
            # PyMC's coordinates all move with the smallest share, where a Dirichlet's sticks are independent.
            result[variable.name] = [Sticks(variable.initial.shape[-1])]
    return result


def non_centring(own: Coordinates) -> dict[str, Any]:
    """Transforms for the variables that have a free spread, as if there were no data."""
    return _transforms(own, lambda *_: (np.zeros(()), np.zeros(())))


def spike_opening(model_graph: ModelGraph, names: Sequence[str]) -> dict[str, Any]:
    """Non-centring for heavy-tailed effects, whose shrinking spread leaves a spike beside the peak that data give."""
    return {
        # The unit stops shrinking well before its sum with the mean would round to the mean.
        name: [Recentred(moments[0], moments[1] + 1e-6 * pt.abs(moments[0]), np.zeros(()), np.zeros(()))]
        for name in names
        if is_kind((variable := model_graph.free[name]).rv.owner.op, "StudentTRV", "CauchyRV", "LaplaceRV")
        if (moments := _moments(model_graph, variable))
    }


def centring(own: Coordinates, energy: Tensor, x: Array) -> dict[str, Any]:
    """Transforms for the standard effects that `energy` scales, as if endless data fixed their products."""
    return {
        name: [*steps_of(own.transforms[name]), Recentred(pt.zeros(()), 1 / spread, np.zeros(()), np.zeros(()))]
        for name, spread in spreads(own, [energy], x).items()
    }


def recentring(
    own: Coordinates,
    terms: Sequence[tuple[str, Tensor]],
    high_point: Callable[[Mapping[str, Any]], Mapping[str, Array]],
) -> dict[str, Any]:
    """Transforms for the variables that have a free spread.

    `terms` are those of the log density, each with the name of the variable whose prior it is, if any.
    `high_point` finds natural values at which the density is high, under the transforms it is given.
    """
    model_graph, plain = own.model_graph, non_centring(own)
    scaled = spreads(own, [term for _, term in terms], own.initial + np.linspace(-2, 2, 5)[:, None])
    if not scaled and not any(isinstance(steps[-1], Recentred) for steps in plain.values()):
        return plain
    # Fully non-centred, the density peaks where the spreads are large and each entry follows its own data.
    values = high_point(plain)
    there = model_graph.examples | {model_graph.free[name].symbol: value[0] for name, value in values.items()}

    def pull(name: str, spread: Tensor) -> tuple[Array, Array]:
        return _pull_of_children(own, terms, name, point, evaluate(model_graph.bind([spread]), there)[0])

    with np.errstate(all="ignore"):
        point = own.unconstrained(values, np.random.default_rng(0))[0]
        result = _transforms(own, pull)
        for name, spread in scaled.items():
            if moments := rough_moments(model_graph.free[name].rv, steps := steps_of(own.transforms[name])):
                (mean, width), (seen, precision), (size,) = moments, pull(name, moments[1]), evaluate([spread], there)
                # The data see the effects times `gain`. That may be zero, so their pull moves the mean instead.
                gain = spread * np.where(size != 0, 1 / size, 0.0)
                pulled = mean + precision * seen * width**2 * gain
                result[name] = [*steps, Recentred(pulled, width, np.zeros(()), precision * gain**2)]
    return result

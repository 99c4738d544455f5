"""Reading `truth`: SciPy's and PyMC's distributions as laws of arrays."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from scipy import stats

from pymc_razor.arguments import as_names, as_positive
from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import SCIPY_DISTRIBUTION, histogram_edges, is_kind, scipy_kind
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.rewrites.widening import widen_dtypes
from pymc_razor.compiler.surgery import freeze_data, stabilise
from pymc_razor.errors import DataMismatchError, RazorError, UnsupportedModelError, quoted
from pymc_razor.information.rows import NotRowwise, Row, anatomy
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.numerics.quadrature import vector_laws
from pymc_razor.numerics.quadrature.laws import LogDensity, ScalarLaw
from pymc_razor.numerics.quadrature.vector_laws import VectorQuadrature
from pymc_razor.priors.maxent.functions import is_random

Shape = tuple[int, ...]


@dataclass(frozen=True)
class ScalarTruth:
    """A truth whose entries are independent."""

    shape: Shape
    """As the user gave it."""
    varies: Shape
    """The same, with 1 along the axes where all rows are known to be alike."""
    law: Callable[[Shape], ScalarLaw]
    """For rows of a shape to which `varies` broadcasts, raveled."""
    is_discrete: bool
    dist: Any = None
    """The user's own object."""


@dataclass(frozen=True)
class VectorTruth:
    """A truth whose outcomes are vectors."""

    shape: Shape
    varies: Shape
    """Without the last axis of `shape`, which is that of one outcome."""
    is_discrete: bool
    quadrature: Callable[[Shape], VectorQuadrature]
    dist: Any = None


@dataclass(frozen=True)
class PilotTruth:
    """Data that stand for the distribution from which they came. Each row is as likely as any other."""

    data: Array

    def varies(self, design: Shape) -> Shape:
        """The shape of one replicate, of which a design of this shape may have one or several."""
        return design if self.data.shape[1:] == design and self.data.ndim > 1 and np.prod(design) > 1 else ()

    def outcomes(self, design: Shape, kept: Shape, is_discrete: bool) -> Array:
        """The outcomes along a first axis, for the rows of a design that are `kept` to stand for the others."""
        data = self.data
        if is_discrete and np.any(data % 1):
            raise DataMismatchError("The pilot data are not whole numbers, and the model is of counts.")
        if data.ndim == len(design) and all(k == 1 or k == size for k, size in zip(kept, data.shape, strict=True)):
            alike = [axis for axis, k in enumerate(kept) if k == 1]
            return np.moveaxis(data, alike, range(len(alike))).reshape(-1, *kept)
        if data.shape[1:] == kept or (data.ndim == 1 and np.prod(kept) == 1):
            return data.reshape(-1, *kept)
        raise DataMismatchError(
            f"The pilot data have shape {data.shape}, and the rows of the design, of shape {design}, differ from each "
            "other. Give a value for each row, or several such arrays along a first axis."
        )


Truth = ScalarTruth | VectorTruth | PilotTruth


def _ravel(values: Any, shape: Shape, core: Shape = ()) -> Array:
    return np.broadcast_to(np.asarray(values, float), shape + core).reshape(-1, *core)


def _stack(arrays: Sequence[Any], shape: Shape) -> Array:
    return np.array([_ravel(array, shape) for array in arrays]).reshape(len(arrays), int(np.prod(shape)))


def _invalid() -> RazorError:
    return RazorError("The truth's parameters are not valid: its density is NaN or zero everywhere. Correct them.")


def _from_scipy(dist: Any) -> ScalarTruth:
    family = getattr(dist, "dist", dist)
    is_discrete = isinstance(family, stats.rv_discrete) or scipy_kind(dist, "DiscreteDistribution")
    lower, upper, median = np.broadcast_arrays(*dist.support(), dist.median())
    if np.isnan(lower + median).any():
        raise _invalid()
    if isinstance(family, type(stats.vonmises)) and np.isinf(lower).all():
        # SciPy repeats this density along the whole line. One turn, as PyMC places it, holds its mass.
        lower, upper = np.full(median.shape, -np.pi), np.full(median.shape, np.pi)
    table = [x + lower - family.xk[0] for x in family.xk] if hasattr(family, "xk") else []
    bins = histogram_edges(family)
    breaks = [lower + (x - bins[0]) * ((upper - lower) / (bins[-1] - bins[0])) for x in bins[1:-1]]

    def law(shape: Shape) -> ScalarLaw:
        def density(part: Any) -> LogDensity:
            function = part.logpmf if is_discrete else part.logpdf
            return lambda y: np.reshape(function(y.reshape(y.shape[:-1] + shape)), y.shape)

        parts = [] if table else getattr(dist, "components", [dist])
        guesses = _stack([median, *(part.median() for part in parts[1:])], shape)
        ends, humps = _stack([lower, upper], shape), [density(part) for part in parts]
        atoms, jumps = _stack(table, shape), list(_stack(breaks, shape))
        return ScalarLaw(density(dist), ends[0], ends[1], is_discrete, atoms, guesses, humps, jumps)

    return ScalarTruth(median.shape, median.shape, law, is_discrete)


def _is_random(graph: Tensor) -> bool:
    return any(map(is_random, ancestors([graph])))


def _compound() -> UnsupportedModelError:
    return UnsupportedModelError(
        "The truth depends on another random variable, or PyMC cannot derive its density. Give one distribution "
        "with numbers as its parameters, such as pm.Normal.dist(0, 1)."
    )


def _from_pymc(rv: Tensor) -> ScalarTruth:
    row, y = Row(ModelGraph(pm.Model(model=None))), pt.dscalar()
    try:
        scalar = row.of(rv)
        parts = anatomy(scalar)
        dists = [scalar, *(parts.humps if parts.humps != [scalar] else [])]
        graphs = [pm.logp(dist, y.astype(dist.dtype), warn_rvs=False) for dist in dists]
    except (NotRowwise, NotImplementedError) as error:
        raise _compound() from error
    if any(map(_is_random, graphs)):
        raise _compound()
    columns = np.broadcast_arrays(*evaluate(row.values)) if row.values else []
    examples = {symbol: column.flat[0] for symbol, column in zip(row.symbols, columns, strict=True)}
    programs = [Program(examples | {y: 0.0}, stabilise(widen_dtypes(freeze_data([graph])))) for graph in graphs]
    is_discrete = not any(part.dtype.startswith("float") for part in parts.humps or [scalar])
    lower = parts.lower if parts.is_known else pt.constant(-np.inf)
    constants = [v for v in ancestors([scalar]) if v.owner is None and v.type == y.type and v not in examples]
    places = [v.astype("float64") for v in (lower, parts.upper, *parts.points, *row.symbols, *constants)]
    layout = Program(examples, places)

    def law(shape: Shape) -> ScalarLaw:
        table = _stack(columns, shape)

        def density(program: Program) -> LogDensity:
            return lambda y: program(*(np.broadcast_to(a, y.shape).ravel() for a in (*table, y)))[0].reshape(y.shape)

        found, count = np.array(layout(*table, size=table.shape[1])), 2 + len(parts.points)
        humps = [density(program) for program in programs[1:] or programs[: len(parts.humps)]]
        return ScalarLaw(density(programs[0]), found[0], found[1], is_discrete, found[2:count], found[count:], humps)

    return ScalarTruth(_shape_of(rv), columns[0].shape if columns else (), law, is_discrete)


def _shape_of(rv: Tensor) -> Shape:
    known = rv.type.shape
    return tuple(map(int, rv.shape.eval(mode="FAST_COMPILE") if None in known else known))


def _elliptical(mean: Any, scale: Any, dof: Any = np.inf) -> VectorTruth:
    size, varies = np.shape(scale)[-1], np.broadcast_shapes(np.shape(mean)[:-1], np.shape(scale)[:-2])
    if not (np.isfinite(mean).all() and np.isfinite(scale).all() and np.all(np.linalg.eigvalsh(scale) > 0)):
        raise _invalid()
    if np.ptp(np.nan_to_num(dof)) or not np.all(dof > 0):
        raise UnsupportedModelError("A multivariate t truth needs the same positive degrees of freedom in all rows.")

    def quadrature(shape: Shape) -> VectorQuadrature:
        means, scales = _ravel(mean, shape, (size,)), _ravel(scale, shape, (size, size))
        return vector_laws.elliptical(means, scales, float(np.max(dof)))

    return VectorTruth((*varies, size), varies, False, quadrature)


def _multinomial(total: Any, p: Any) -> VectorTruth:
    size, varies = np.shape(p)[-1], np.broadcast_shapes(np.shape(total), np.shape(p)[:-1])
    if not (np.all(p >= 0) and np.all(total >= 0) and np.allclose(p.sum(axis=-1), 1)):
        raise _invalid()
    p = p / p.sum(axis=-1, keepdims=True)
    return VectorTruth(
        (*varies, size), varies, True, lambda s: vector_laws.multinomial(_ravel(total, s), _ravel(p, s, (size,)))
    )


def _dirichlet(alpha: Array) -> VectorTruth:
    if not np.all(alpha > 0):
        raise _invalid()
    core = alpha.shape[-1:]
    return VectorTruth(alpha.shape, alpha.shape[:-1], False, lambda s: vector_laws.dirichlet(_ravel(alpha, s, core)))


_PYMC_VECTORS: dict[str, Callable[..., VectorTruth]] = {
    "MvNormalRV": _elliptical,
    "MvStudentTRV": lambda dof, mean, scale: _elliptical(mean, scale, dof),
    "MultinomialRV": _multinomial,
    "DirichletRV": _dirichlet,
}
_SCIPY_VECTORS: dict[str, Callable[[Any], VectorTruth]] = {
    "multivariate_normal_frozen": lambda dist: _elliptical(dist.mean, dist.cov),
    "multivariate_t_frozen": lambda dist: _elliptical(dist.loc, dist.shape, dist.df),
    "multinomial_frozen": lambda dist: _multinomial(dist.n, dist.p),
    "dirichlet_frozen": lambda dist: _dirichlet(dist.alpha),
}


def _distribution(dist: Any) -> ScalarTruth | VectorTruth:
    """One distribution, of either library."""
    op = getattr(getattr(dist, "owner", None), "op", None)
    for kind, make in _PYMC_VECTORS.items():
        if is_kind(op, kind):
            parameters = list(dist.owner.op.dist_params(dist.owner))
            if any(map(_is_random, parameters)):
                raise _compound()
            return replace(make(*evaluate(parameters)), shape=_shape_of(dist))
    for kind, make in _SCIPY_VECTORS.items():
        if scipy_kind(dist, kind):
            return make(dist)
    if getattr(op, "ndim_supp", 0) or scipy_kind(dist, "multi_rv_frozen"):
        raise UnsupportedModelError(
            "A multivariate truth must be a normal, a t, a multinomial or a Dirichlet distribution. Write this one "
            "as one of those, or as independent entries."
        )
    if op is not None and _is_random(dist):
        return _from_pymc(dist)
    if scipy_kind(dist, "rv_frozen", SCIPY_DISTRIBUTION) or getattr(dist, "numargs", None) == 0:
        return _from_scipy(dist)
    raise TypeError(
        "`truth` must be a frozen SciPy distribution such as stats.gamma(2), an unnamed PyMC one such as "
        f"pm.Gamma.dist(2, 1), an array of pilot data, a dict of them, or a list of (distribution, count) pairs, "
        f"not {type(dist).__name__}."
    )


def _is_data(given: Any) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(item, numbers.Real) or _is_data(item) for item in given)
    return hasattr(given, "__array__") and not hasattr(given, "owner")


def as_truth(given: Any) -> Truth:
    if not _is_data(given):
        return replace(_distribution(given), dist=given)
    try:
        data = np.ma.filled(np.ma.array(given, dtype=float, ndmin=1), np.nan)
    except (TypeError, ValueError):
        raise TypeError("Pilot data must be an array of numbers, without missing values.") from None
    if not (data.size and np.isfinite(data).all()):
        raise RazorError("The pilot data are empty, or have missing or infinite values. Leave those rows out.")
    return PilotTruth(data)


def draw(truth: ScalarTruth | VectorTruth, count: int, rng: np.random.Generator) -> Array:
    """So many draws, each of the truth's own shape."""
    dist = truth.dist
    if hasattr(dist, "owner"):
        try:
            return Program({}, freeze_data([dist]), rng)(size=count)[0]
        except NotImplementedError:
            raise UnsupportedModelError("The truth cannot be drawn from. Give its CustomDist a `random`.") from None
    if isinstance(truth, VectorTruth):
        return dist.rvs((count, *truth.varies), random_state=rng)
    return (
        dist.rvs(size=(count, *truth.shape), random_state=rng) if hasattr(dist, "rvs") else dist.sample(count, rng=rng)
    )


def _by_name(truth: Any, names: Sequence[str]) -> dict[str, Truth]:
    if not isinstance(truth, Mapping):
        if len(names) > 1:
            as_truth(truth)
            raise DataMismatchError(
                f"The model observes {quoted(names)}, and `truth` is one distribution. Give a dict with one for each."
            )
        return {names[0]: as_truth(truth)}
    as_names("truth", truth, names, "an observed variable")
    if missing := [name for name in names if name not in truth]:
        raise DataMismatchError(f"`truth` has no distribution for the observed {quoted(missing)}. Give one for each.")
    return {name: as_truth(truth[name]) for name in names}


def as_stages(truth: Any, names: Sequence[str]) -> tuple[list[dict[str, Truth]], Array]:
    """A truth for each observed variable in each stage, and how long each stage lasts. The last never ends."""
    if not isinstance(truth, list | tuple) or _is_data(truth):
        return [_by_name(truth, names)], np.array([np.inf])
    if not truth or not all(isinstance(stage, list | tuple) and len(stage) == 2 for stage in truth):
        raise TypeError("A `truth` that changes must be a list of (distribution, count) pairs, with at least one.")
    counts = [count for _, count in truth]
    ended = counts[:-1] if counts[-1] is None or counts[-1] == np.inf else counts
    lengths = [as_positive("count", count) for count in ended]
    return [_by_name(dist, names) for dist, _ in truth], np.array([*lengths[: len(counts) - 1], np.inf])

"""Choosing how to sum or integrate over a base."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point

from pymc_razor.compat import Array, Tensor
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.graph.batched.program import evaluate
from pymc_razor.graph.support import Support
from pymc_razor.numerics.tilting.measure import Measure
from pymc_razor.numerics.tilting.space import Space
from pymc_razor.numerics.tilting.sums import Part, Sums
from pymc_razor.numerics.tilting.table import Growing, Table
from pymc_razor.priors.maxent.additive import Kind, NotAdditive, kinds_of
from pymc_razor.priors.maxent.functions import Function, Law
from pymc_razor.priors.maxent.scalars import MOST_OUTCOMES, integer_ends, scalar_measure

MOST_JOINT_ENTRIES = 3
# Each kind of entry in a sum has its own quadrature.
MOST_KINDS = 200


@dataclass(frozen=True)
class Measured:
    measure: Measure
    support: Support


def summed(kinds: Sequence[Kind], offset: Array, law: Law) -> Measured:
    """The measure of a base whose features are sums."""
    parts, ends = [], np.empty((2, law.size))
    for kind in kinds:
        measure, ends[0, kind.entries], ends[1, kind.entries] = scalar_measure(kind.columns, law.is_discrete)
        loadings, which = np.unique(kind.loadings, axis=0, return_inverse=True)
        parts.append(Part(measure, kind.entries, loadings, which.ravel()))
    return Measured(Sums(parts, offset), Support(ends[0].reshape(law.shape), ends[1].reshape(law.shape)))


def _counted_ends(law: Law) -> Array:
    """The ends for the entries of a multivariate count, whose total is fixed if it is multinomial."""
    total = float(evaluate([support_point(law.rv).sum()])[0])
    ends = np.array([np.zeros(law.size), np.full(law.size, total)])
    if law.columns()(np.where(np.eye(law.size), total + 1, 0))[:, 0].max() > -np.inf:
        raise UnsupportedModelError("The support of this multivariate `base` is not known. Use independent entries.")
    return ends


def support_of(law: Law) -> Support:
    """The box or the simplex that holds a vector base."""
    if law.is_simplex:
        return Support(np.zeros(law.shape), np.ones(law.shape), simplex=True)
    if law.log_densities.ndim < len(law.shape):
        ends = _counted_ends(law) if law.is_discrete else np.array([[-np.inf], [np.inf]]).repeat(law.size, axis=1)
        return Support(ends[0].reshape(law.shape), ends[1].reshape(law.shape))
    try:
        return summed(*kinds_of(law, [law.x.sum()], MOST_KINDS), law).support
    except NotAdditive:
        pass
    # Each entry's density is then read from the whole vector's, with all entries equal.
    ends, t = np.empty((2, law.size)), pt.dscalar()
    (densities,) = Function(law.x, [law.log_densities.ravel()]).of(pt.full(law.shape, t))
    for entry in range(law.size):
        columns = Function(t, [densities[entry], t])
        ends[:, entry] = integer_ends(columns) if law.is_discrete else scalar_measure(columns, False)[1:]
    return Support(ends[0].reshape(law.shape), ends[1].reshape(law.shape))


def count_outcomes(support: Support) -> float:
    return float(np.prod(support.upper - support.lower + 1))


def _box(columns: Function, support: Support, side: float) -> tuple[Array, Array, Array]:
    """The outcomes with up to `side` values of each entry, their columns, and which are on a rim that cuts."""
    lower, upper = support.lower.ravel(), support.upper.ravel()
    low = np.where(np.isfinite(lower), lower, np.minimum(upper + 1 - side, -side // 2))
    high = np.minimum(upper, low + side - 1)
    small = np.min_scalar_type(-int(np.abs([low, high, high - low]).max()) - 1)
    outcomes = np.indices((high - low + 1).astype(int), small).reshape(len(low), -1).T + low.astype(small)
    rim = np.any((outcomes == high) & (high < upper) | (outcomes == low) & (low > lower), axis=1)
    outcomes = outcomes.reshape(-1, *support.shape)
    return outcomes, np.vstack([columns(part) for part in np.array_split(outcomes, len(outcomes) // 2**15 + 1)]), rim


def _rays(columns: Function, support: Support) -> Array:
    """The columns far out along the axes and diagonals on which counts have no end."""
    lower, upper = support.lower.ravel(), support.upper.ravel()
    directions = np.indices([3] * len(lower)).reshape(len(lower), -1).T - 1.0
    is_open = np.where(directions > 0, np.isinf(upper), np.isinf(lower) | (directions == 0))
    directions = directions[is_open.all(axis=1) & directions.any(axis=1)]
    far = np.clip(1, lower, upper) + np.multiply.outer(2.0 ** np.arange(20, 53, 8), directions)
    return columns(far.reshape(-1, len(lower))).reshape(*far.shape[:2], len(columns.graphs))


def enumerated(columns: Function, support: Support) -> Table:
    return Table(*_box(columns, support, np.max(support.upper - support.lower) + 1)[:2])


def entries_of(argument: Tensor, result: Tensor) -> Function:
    """A function of arrays that gives `result` raveled."""
    return Function(argument, [result.ravel()])


def unconstrained(columns: Function, support: Support) -> tuple[Function, Tensor]:
    """The columns in unconstrained coordinates, and the outcome as a graph of those."""
    v, transform = pt.tensor(dtype="float64", shape=support.free_shape), support.transform()
    x = pt.specify_shape(v if transform is None else transform.backward(v), support.shape)
    log_base, *features = columns.of(x)
    return Function(v, [log_base if transform is None else log_base + transform.log_jac_det(v).sum(), *features]), x


def measure_of(law: Law, features: Sequence[Tensor]) -> Measured:
    """By the most exact means that the base and the features allow."""
    columns = law.columns(features)
    if not law.shape:
        measure, lower, upper = scalar_measure(columns, law.is_discrete)
        return Measured(measure, Support(np.array(lower), np.array(upper)))
    try:
        return summed(*kinds_of(law, features, MOST_KINDS), law)
    except NotAdditive:
        pass
    is_small = law.size - law.is_simplex <= MOST_JOINT_ENTRIES
    if is_small and not law.is_discrete:
        support = support_of(law)
        in_space, x = unconstrained(columns, support)
        return Measured(Space(in_space, entries_of(in_space.x, x), np.zeros(support.size)), support)
    if law.is_discrete and law.size <= np.log2(MOST_OUTCOMES):
        support = support_of(law)
        if count_outcomes(support) <= MOST_OUTCOMES:
            return Measured(enumerated(columns, support), support)
        if is_small:
            sides = [np.floor((MOST_OUTCOMES / share) ** (1 / law.size) + 1e-9) for share in (256, 16, 1)]
            boxes = [functools.partial(_box, columns, support, side) for side in sides]
            return Measured(Growing(boxes, _rays(columns, support)), support)
    raise UnsupportedModelError(
        f"`base` has {law.size} entries, too many to sum or integrate jointly. The limit is {MOST_OUTCOMES:,} "
        f"outcomes for a discrete base, and otherwise {MOST_JOINT_ENTRIES} entries. Beyond that the entries must be "
        f"independent, and each feature a sum of functions of single entries, of at most {MOST_KINDS} kinds."
    )

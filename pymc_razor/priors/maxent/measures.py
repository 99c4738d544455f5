"""Choosing how to sum or integrate over a base."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from scipy import special

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.exponential_family.dual import Dual
from pymc_razor.numerics.exponential_family.measure import Measure, whole_line
from pymc_razor.numerics.exponential_family.space import PROBES, Space
from pymc_razor.numerics.exponential_family.sums import EntryGroup, Sums
from pymc_razor.numerics.exponential_family.table import Growing, Table
from pymc_razor.numerics.quadrature.rules import compositions, tensor_grid
from pymc_razor.priors.maxent.additive import NotAdditive
from pymc_razor.priors.maxent.functions import Function, Law
from pymc_razor.priors.maxent.kinds import Kind, kinds_of
from pymc_razor.priors.maxent.sampling import base_draws
from pymc_razor.priors.maxent.scalars import MOST_OUTCOMES, integer_ends, scalar_measure

MOST_JOINT_ENTRIES = 3
# Each kind of entry in a sum has its own quadrature.
MOST_KINDS = 200
# Outcomes times entries in a table.
MOST_TABULATED = 2**25
# Of the log of a base's mass, beyond the error that its integral states.
MASS_TOLERANCE = 1e-5


def box_between(ends: Any, shape: tuple[int, ...]) -> Support:
    """The support with these lower and upper ends, which are raveled."""
    lower, upper = ends
    return Support(np.reshape(lower, shape), np.reshape(upper, shape))


def measure_of_sums(kinds: Sequence[Kind], offset: Array, law: Law) -> tuple[Sums, Support]:
    """The measure of a base whose features are sums, and its support."""
    parts, ends = [], np.empty((2, law.size))
    for kind in kinds:
        measure, ends[0, kind.entries], ends[1, kind.entries] = scalar_measure(kind.columns, law.is_discrete)
        loadings, which = np.unique(kind.loadings, axis=0, return_inverse=True)
        parts.append(EntryGroup(measure, kind.entries, loadings, which.ravel()))
    return Sums(parts, offset), box_between(ends, law.shape)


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
        return box_between(_counted_ends(law) if law.is_discrete else whole_line(law.size), law.shape)
    try:
        return measure_of_sums(*kinds_of(law, [law.x.sum()], MOST_KINDS), law)[1]
    except NotAdditive:
        pass
    # Each entry's density is then read from the whole vector's, with all entries equal.
    ends, t = np.empty((2, law.size)), pt.dscalar()
    (densities,) = Function(law.x, [law.log_densities.ravel()]).of(pt.full(law.shape, t))
    for entry in range(law.size):
        columns = Function(t, [densities[entry], t])
        ends[:, entry] = integer_ends(columns) if law.is_discrete else scalar_measure(columns, False)[1:]
    return box_between(ends, law.shape)


def _has_fixed_total(law: Law) -> bool:
    return is_kind(law.rv.owner.op, "MultinomialRV", "DirichletMultinomialRV") and len(law.shape) == 1


def count_outcomes(law: Law, support: Support) -> float:
    if _has_fixed_total(law):
        return float(special.comb(support.upper[0] + law.size - 1, law.size - 1))
    return float(np.prod(support.upper - support.lower + 1))


def _in_batches(columns: Function, outcomes: Array) -> Array:
    return np.vstack([columns(part) for part in np.array_split(outcomes, outcomes.size // 2**19 + 1)])


def _box(columns: Function, support: Support, side: float) -> tuple[Array, Array, Array]:
    """The outcomes with up to `side` values of each entry, their columns, and which are on a rim that cuts."""
    lower, upper = support.lower.ravel(), support.upper.ravel()
    low = np.where(np.isfinite(lower), lower, np.minimum(upper + 1 - side, -side // 2))
    high = np.minimum(upper, low + side - 1)
    small = np.min_scalar_type(-int(np.abs([low, high, high - low]).max()) - 1)
    outcomes = np.indices((high - low + 1).astype(int), small).reshape(len(low), -1).T + low.astype(small)
    rim = np.any((outcomes == high) & (high < upper) | (outcomes == low) & (low > lower), axis=1)
    outcomes = outcomes.reshape(-1, *support.shape)
    return outcomes, _in_batches(columns, outcomes), rim


def _rays(columns: Function, support: Support) -> Array:
    """The columns far out along the axes and diagonals on which counts have no end."""
    lower, upper = support.lower.ravel(), support.upper.ravel()
    directions = tensor_grid([[-1.0, 0, 1]] * len(lower))
    is_open = np.where(directions > 0, np.isinf(upper), np.isinf(lower) | (directions == 0))
    directions = directions[is_open.all(axis=1) & directions.any(axis=1)]
    far = np.clip(1, lower, upper) + np.multiply.outer(2.0 ** np.arange(20, 53, 8), directions)
    return columns(far.reshape(-1, len(lower))).reshape(*far.shape[:2], len(columns.graphs))


def is_enumerable(law: Law, support: Support) -> bool:
    count = count_outcomes(law, support)
    return count <= MOST_OUTCOMES and count * law.size <= MOST_TABULATED


def table_of(law: Law, columns: Function, support: Support) -> Table:
    if _has_fixed_total(law):
        outcomes = compositions(int(support.upper[0]), law.size)
        return Table(outcomes, _in_batches(columns, outcomes))
    return Table(*_box(columns, support, np.max(support.upper - support.lower) + 1)[:2])


def entries_of(argument: Tensor, result: Tensor) -> Function:
    """A function of arrays that gives `result` raveled."""
    return Function(argument, [result.ravel()])


def coordinates_of(law: Law, support: Support, outcomes: Array) -> Array:
    """The unconstrained coordinates of those outcomes that have any."""
    transform = support.transform()
    graph = pt.specify_shape(transform.forward(law.x), support.free_shape) if transform else law.x
    u = entries_of(law.x, graph)(outcomes).reshape(len(outcomes), support.size)
    return u[np.isfinite(u).all(axis=1)]


def unconstrain(columns: Function, support: Support) -> tuple[Function, Tensor]:
    """The columns in unconstrained coordinates, and the outcome as a graph of those."""
    v, transform = pt.tensor(dtype="float64", shape=support.free_shape), support.transform()
    x = pt.specify_shape(v if transform is None else transform.backward(v), support.shape)
    log_base, *features = columns.of(x)
    return Function(v, [log_base if transform is None else log_base + transform.log_jac_det(v).sum(), *features]), x


def refuse_missing_mass(law: Law, dual: Dual) -> None:
    """The audit of how a base was read: without a tilt, Z is its mass."""
    if law.is_normalised:
        found = dual.moments(np.zeros((1, dual.count)))
        if abs(log_mass := found.cumulants[0][0]) > MASS_TOLERANCE + 10 * found.error[0]:
            raise UnsupportedModelError(
                f"The density of `base` adds up to {np.exp(log_mass):.6g}, not 1. It has point masses, or peaks too "
                "narrow to be found, or PyMC leaves out its constant. Use a base with a plain density or plain counts."
            )


def measure_of(law: Law, features: Sequence[Tensor]) -> tuple[Measure, Support]:
    """The measure of a base with its features, and its support, by the most exact means that they allow."""
    columns = law.columns(features)
    if not law.shape:
        measure, *ends = scalar_measure(columns, law.is_discrete)
        return measure, box_between(ends, ())
    try:
        return measure_of_sums(*kinds_of(law, features, MOST_KINDS), law)
    except NotAdditive:
        pass
    is_small = law.size - law.is_simplex <= MOST_JOINT_ENTRIES
    if is_small and not law.is_discrete:
        support = support_of(law)
        in_space, x = unconstrain(columns, support)
        draws = coordinates_of(law, support, base_draws(law, PROBES, np.random.default_rng(0)))
        return Space(in_space, entries_of(in_space.x, x), np.zeros(support.size), draws), support
    if law.is_discrete and (law.size <= np.log2(MOST_OUTCOMES) or _has_fixed_total(law)):
        support = support_of(law)
        if is_enumerable(law, support):
            return table_of(law, columns, support), support
        if is_small and not _has_fixed_total(law):
            sides = [np.floor((MOST_OUTCOMES / share) ** (1 / law.size) + 1e-9) for share in (256, 16, 1)]
            boxes = [functools.partial(_box, columns, support, side) for side in sides]
            return Growing(boxes, _rays(columns, support)), support
    raise UnsupportedModelError(
        f"`base` has {law.size} entries, too many to sum or integrate jointly. The limit is {MOST_OUTCOMES:,} "
        f"outcomes for a discrete base, and otherwise {MOST_JOINT_ENTRIES} entries. Beyond that the entries must be "
        f"independent, and each feature a sum of functions of single entries, of at most {MOST_KINDS} kinds."
    )

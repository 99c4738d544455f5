"""The kinds of latent structure that are looked for, in order. Each rule picks its variables and reduces them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from pymc_razor.errors import quoted
from pymc_razor.model.coordinates.coordinates import fixed_range, is_elementwise, is_periodic, steps_of
from pymc_razor.model.latent.conjugate import DirichletIntegral, counted_by
from pymc_razor.model.latent.degrees import linear_predictors, without_checks
from pymc_razor.model.latent.gaussian import FieldIntegral, GaussianIntegral, degree_of, is_unbounded
from pymc_razor.model.latent.hidden_chain import ChainSum
from pymc_razor.model.latent.independent import MOST_EFFECTS, CountSum, GroupIntegral, GroupSum
from pymc_razor.model.latent.part import Candidates, LatentPart, Reduction, Unsuitable
from pymc_razor.model.latent.rows import Rows
from pymc_razor.model.reading.model_graph import Free
from pymc_razor.numerics.laplace.sparsity import TooDense

# With fewer values than this a rule that is not exact is slower than sampling them, as is any rule for coefficients.
FEWEST_VALUES = 12
FEWEST_DISCRETE = 4
# Without a gradient, so many parameters may remain: one for every four latent values, within these limits.
MOST_LEFT = (12, 40)
# Quadrature is preferred to annealing if it leaves no more parameters than the first, and used up to the second.
MOST_LEFT_BY_GROUPS = (25, 200)
# The dependence of rows on discrete values is looked for at this many random states.
DISCRETE_TRIALS = 6
# Random effects that stay among the parameters make a funnel, unless each is fixed by so many observations.
ROWS_PER_LEVEL = 100
# Up to this size a field is annealed in less time than groups of two or three take by quadrature.
SMALL_FIELD = 400
# A model of this size is sampled whole sooner than more than the fewest of `MOST_LEFT` parameters are beside a field.
SMALL_MODEL = 250

Kind = TypeVar("Kind", bound=Reduction)


def _grow(candidates: Candidates, variables: Sequence[Free], admits: Callable[[list[str], str], bool]) -> list[str]:
    """The names of as many of `variables` as can be taken together, the larger first and children before parents."""
    chosen: list[str] = []
    waiting = [variable.name for variable in variables]
    while name := next((name for name in waiting if candidates.is_closed([*chosen, name])), None):
        waiting.remove(name)
        chosen += [name] * admits(chosen, name)
    return chosen


def _is_quadratic(candidates: Candidates, names: Sequence[str], *, in_prior: bool = False) -> bool:
    free = candidates.model_graph.free
    # The check that a ZeroSumNormal sums to zero always holds in its coordinates.
    terms = [
        without_checks([term])[0] if owner in names and free[owner].transform else term
        for owner, term in candidates.terms
        if owner or not in_prior
    ]
    return degree_of(terms, [free[name].symbol for name in names]) == 2


def _refuse_unless_worthwhile(candidates: Candidates, names: Sequence[str], fewest: int, most_left: float) -> None:
    if candidates.size(names) < fewest:
        raise Unsuitable("")
    if (left := candidates.left_by(names)) > most_left:
        raise Unsuitable(
            f"integrating {quoted(names)} out would leave {left:,} parameters, and the limit is {most_left}"
        )


def _fewest_if_exact(candidates: Candidates, names: Sequence[str]) -> int:
    return 2 if set(names) & set(candidates.effects) else FEWEST_VALUES


def _most_without_gradient(candidates: Candidates, names: Sequence[str]) -> int:
    return int(np.clip(candidates.size(names) // 4, *MOST_LEFT))


def _reduce(make: Callable[[LatentPart], Kind], candidates: Candidates, names: Sequence[str]) -> Kind:
    try:
        return make(LatentPart(candidates, names))
    except Unsuitable as reason:
        raise Unsuitable(f"for the values of {quoted(names)}, {reason}") from None


def gaussian(candidates: Candidates) -> Reduction:
    """The variables in which the whole log density is quadratic."""
    unbounded = [variable for variable in candidates.variables if is_unbounded(variable)]
    names = _grow(candidates, unbounded, lambda chosen, name: _is_quadratic(candidates, [*chosen, name]))
    fewest = _fewest_if_exact(candidates, names)
    _refuse_unless_worthwhile(candidates, names, fewest, _most_without_gradient(candidates, names))
    return _reduce(GaussianIntegral, candidates, names)


def dirichlet(candidates: Candidates) -> Reduction:
    """The simplexes that are seen only through multinomial or categorical data."""
    names = [variable.name for variable in candidates.variables if counted_by(candidates, variable)]
    _refuse_unless_worthwhile(candidates, names, _fewest_if_exact(candidates, names), np.inf)
    return DirichletIntegral(candidates, names)


def discrete(candidates: Candidates) -> Reduction:
    """The largest discrete variables, if they fall into small independent groups or into chains."""
    ranges = {
        v.name: found
        for v in candidates.variables
        if v.is_discrete and (found := fixed_range(candidates.model_graph, v))
    }
    largest = max((len(lowest) for lowest, _ in ranges.values()), default=0)
    alike = [v for v in candidates.variables if v.name in ranges and 4 * v.initial.size > largest]
    names = _grow(candidates, alike, lambda chosen, name: True)
    _refuse_unless_worthwhile(candidates, names, FEWEST_DISCRETE, np.inf)
    lowest, counts = np.hstack([ranges[name] for name in names])
    rng = np.random.default_rng(0)
    starts, shifts = np.floor(rng.random((2, DISCRETE_TRIALS, len(counts))) * [[counts], [counts - 1]])

    def make(part: LatentPart) -> Reduction:
        with suppress(TooDense):
            rows = Rows(part, lowest + starts, lowest + (starts + 1 + shifts) % counts, 8)
            with suppress(TooDense):
                return GroupSum(rows, lowest, counts)
            return ChainSum(rows, lowest, counts)
        raise Unsuitable("they fall neither into small independent groups nor into chains")

    return _reduce(make, candidates, names)


def counts(candidates: Candidates) -> Reduction:
    """The largest vector of counts without an upper end, such as the animals at each site, if they are independent."""
    endless = [v.name for v in candidates.variables if v.is_discrete and not fixed_range(candidates.model_graph, v)]
    names = [name for name in endless if candidates.is_closed([name])]
    _refuse_unless_worthwhile(candidates, names[:1], FEWEST_DISCRETE, np.inf)

    def make(part: LatentPart) -> Reduction:
        # The initial counts may be impossible ones, as they are if more were seen.
        starts = part.coordinates.initial + np.floor(np.geomspace(1, 1000, DISCRETE_TRIALS))[:, None] - 1
        with suppress(TooDense):
            return CountSum(Rows(part, starts, starts + 1, 1))
        raise Unsuitable("they are not independent given the rest")

    return _reduce(make, candidates, names[:1])


def _groups(candidates: Candidates, most_left: int) -> GroupIntegral:
    vectors = [
        variable
        for variable in candidates.variables
        if not variable.is_discrete and variable.initial.size >= candidates.fewest_groups
        if not is_periodic(variable.transform)
        and all(is_elementwise(s, variable.rv) for s in steps_of(variable.transform))
    ]
    alike = [variable for variable in vectors if MOST_EFFECTS * variable.initial.size >= vectors[0].initial.size]
    _refuse_unless_worthwhile(candidates, [variable.name for variable in alike], 1, most_left)
    found: list[GroupIntegral] = []
    reasons: list[Unsuitable] = []

    def admits(chosen: list[str], name: str) -> bool:
        try:
            found.append(_reduce(GroupIntegral, candidates, [*chosen, name]))
        except Unsuitable as reason:
            reasons.append(reason)
            return False
        return True

    if not (names := _grow(candidates, alike, admits)):
        raise next(iter(reasons), Unsuitable(""))
    _refuse_unless_worthwhile(candidates, names, 1, most_left)
    return found[-1]


def groups(candidates: Candidates) -> Reduction:
    """The largest continuous vectors, if they fall into independent groups, and annealing would not be quicker."""
    reduction = _groups(candidates, MOST_LEFT_BY_GROUPS[0])
    others = candidates.size([name for name in candidates.effects if name not in reduction.part.names])
    if others * ROWS_PER_LEVEL > candidates.model_graph.n_obs or (
        reduction.effects > 1 and reduction.part.size <= SMALL_FIELD
    ):
        raise Unsuitable("")
    return reduction


def groups_after_all(candidates: Candidates) -> Reduction:
    """The same, if annealing does not suit. Many parameters may remain if there were too many to sample before."""
    return _groups(candidates, MOST_LEFT_BY_GROUPS[candidates.left_by([]) > 2 * MOST_LEFT_BY_GROUPS[1]])


def field(candidates: Candidates) -> Reduction:
    """The variables with a Gaussian prior that the likelihood sees through the same linear predictors."""
    free = candidates.model_graph.free
    likelihood = without_checks([term for owner, term in candidates.terms if not owner])

    def count(names: Sequence[str]) -> int:
        return len(linear_predictors(likelihood, [free[name].symbol for name in names], is_quadratic=False))

    def admits(chosen: list[str], name: str) -> bool:
        names = [*chosen, name]
        is_large = free[name].initial.size >= candidates.fewest_groups
        if not chosen:
            return is_large and name in candidates.effects and _is_quadratic(candidates, names, in_prior=True)
        return _is_quadratic(candidates, names, in_prior=True) and (is_large or count(names) <= count(chosen))

    names = _grow(candidates, [variable for variable in candidates.variables if is_unbounded(variable)], admits)
    is_small = candidates.left_by([]) <= SMALL_MODEL
    _refuse_unless_worthwhile(
        candidates, names, 1, MOST_LEFT[0] if is_small else _most_without_gradient(candidates, names)
    )
    return _reduce(FieldIntegral, candidates, names)


RULES: list[Callable[[Candidates], Reduction]] = [
    discrete,
    counts,
    gaussian,
    dirichlet,
    groups,
    field,
    groups_after_all,
]
"""Each returns a reduction or raises `Unsuitable`. The first whose reduction passes its audit is used."""

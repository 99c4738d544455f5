"""Columns for the terms of a formula that depend neither on units nor on a reference level."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from pymc_razor.array_types import Array
from pymc_razor.errors import RazorError, quoted
from pymc_razor.formulas.terms import Formula, Predictor, Term

# A column of which the earlier ones leave less than this share is taken to be made of them.
ALIASED = 1e-7
MOST_COLUMNS = 500


def contrasts(predictors: Sequence[Predictor]) -> Array:
    """Orthonormal contrasts that sum to zero along each factor, with a row for each cell."""
    return functools.reduce(np.kron, [linalg.helmert(len(predictor.levels)).T for predictor in predictors])


def _own_columns(predictor: Predictor) -> Array:
    if predictor.levels:
        return contrasts([predictor])[predictor.values]
    centred = predictor.values - predictor.values.mean(axis=0)
    return centred / np.maximum(centred.std(axis=0), 1e-300)


def columns(term: Term) -> Array:
    """The products, row by row, of its factors' contrasts and its standardised numbers."""
    result = np.ones((len((*term.predictors, *term.groups)[0].values), 1))
    for predictor in term.predictors:
        result = (result[:, :, None] * _own_columns(predictor)[:, None]).reshape(len(result), -1)
    return result - result.mean(axis=0) if term.is_numeric else result


def groups_of(term: Term) -> tuple[Array, list[str]]:
    """The number of each row's group, and the groups' names."""
    cells, codes = np.unique(np.column_stack([factor.values for factor in term.groups]), axis=0, return_inverse=True)
    return codes.ravel(), [":".join(f.levels[i] for f, i in zip(term.groups, cell, strict=True)) for cell in cells]


def sparse_columns(term: Term) -> sparse.csr_array:
    """The `columns`, which a group term has once for each group."""
    own = columns(term)
    codes = groups_of(term)[0] if term.groups else np.zeros(len(own), int)
    places = codes[:, None] * own.shape[1] + np.arange(own.shape[1])
    return sparse.csr_array((own.ravel(), places.ravel(), np.arange(len(own) + 1) * own.shape[1]))


def _refuse_empty_cell(term: Term) -> None:
    factors = [predictor for predictor in term.predictors if predictor.levels]
    seen = set(zip(*(factor.values for factor in factors), strict=True))
    for cell in itertools.product(*(range(len(factor.levels)) for factor in factors)) if factors else ():
        if cell not in seen:
            where = " and ".join(f"{f.name} = {f.levels[i]!r}" for f, i in zip(factors, cell, strict=True))
            raise RazorError(
                f"No row has {where}, so the interaction {term.name!r} cannot be estimated. Leave it out, or merge or "
                "drop levels."
            )


def refuse_unidentified(formula: Formula) -> None:
    """Refuse terms that the data cannot tell from the intercept or from each other."""
    count, earlier = len(formula.data), list[Term]()
    basis, width = np.full((count, 1), count**-0.5), 1
    for term in sorted(formula.common, key=lambda term: len(term.predictors)):
        width += math.prod(len(p.levels) - 1 if p.levels else p.values.shape[1] for p in term.predictors)
        if width > min(MOST_COLUMNS, count - 1):
            raise RazorError(
                f"With {term.name!r} the formula has {width:,} coefficients, for {count:,} rows. They must be fewer "
                f"than the rows, and at most {MOST_COLUMNS}. If it holds numbers as text, convert them. If it tells "
                f"subjects apart, write (1|{term.name})."
            )
        _refuse_empty_cell(term)
        own = columns(term)
        rest, root = np.linalg.qr(own - basis @ (basis.T @ own))
        if not own.size or (np.abs(np.diag(root)) <= ALIASED * np.linalg.norm(own, axis=0)).any():
            others = f", or a combination of {quoted(t.name for t in earlier)}" if earlier else ""
            raise RazorError(
                f"The term {term.name!r} is constant{others}, so its effect cannot be told apart. Leave it out."
            )
        basis = np.hstack([basis, rest])
        earlier.append(term)

"""The terms of a formula as Bambi's parser reads them, and the sub-models that can be made of them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pymc_razor.array_types import Array
from pymc_razor.errors import RazorError, first_line, quoted
from pymc_razor.formulas.frames import plain_frame

NULL = "null"


@dataclass(frozen=True, eq=False)
class Predictor:
    """A factor, or one or more columns of numbers."""

    name: str
    source: str
    """As a formula spells it."""
    values: Array
    """For a factor the number of each row's level, and otherwise the columns."""
    levels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Term:
    """A product of predictors, which has its own coefficients in each of the `groups` if there are any."""

    name: str
    predictors: tuple[Predictor, ...]
    groups: tuple[Predictor, ...] = ()

    @property
    def is_numeric(self) -> bool:
        return not self.groups and not all(predictor.levels for predictor in self.predictors)

    @property
    def source(self) -> str:
        own, groups = (":".join(predictor.source for predictor in some) for some in (self.predictors, self.groups))
        return f"({f'0 + {own}' if own else 1} | {groups})" if groups else own

    def contains(self, other: "Term") -> bool:
        return {p.name for p in other.predictors} < {p.name for p in self.predictors}


@dataclass(frozen=True)
class Formula:
    """A formula with its data."""

    data: pd.DataFrame
    response: str
    """As the formula spells it."""
    outcomes: Array | None
    """The response, if it is one column of numbers."""
    common: tuple[Term, ...]
    grouped: tuple[Term, ...]
    offsets: tuple[Predictor, ...]
    namespace: dict[str, Any]
    """The user's own functions and arrays that it names."""


def _predictor(component: Any) -> Predictor:
    source = component.name
    for name in sorted((name for name in component.var_names if name and not name.isidentifier()), key=len)[::-1]:
        source = source.replace(name, f"`{name}`")
    if component.kind != "categoric":
        values = np.asarray(component.value, float)
        if not np.isfinite(values).all():
            raise RazorError(
                f"{component.name!r} is infinite or undefined in some rows. Drop them, or change the term."
            )
        return Predictor(component.name, source, values.reshape(len(values), -1))
    marks = np.random.default_rng(0).normal(size=component.value.shape[1])
    codes = np.abs((component.value @ marks)[:, None] - component.contrast_matrix.matrix @ marks).argmin(axis=1)
    used, codes = np.unique(codes, return_inverse=True)
    return Predictor(component.name, source, codes, tuple(str(component.levels[i]) for i in used))


def _refuse_unnested(terms: Sequence[Any]) -> None:
    known = {frozenset(part.name for part in term.components) for term in terms}
    for term in terms:
        names = [part.name for part in term.components]
        lower = itertools.combinations(names, len(names) - 1)
        if lacking := [":".join(some) for some in lower if some and frozenset(some) not in known]:
            raise RazorError(
                f"The formula has the interaction {term.name!r} without {quoted(lacking)}, so its meaning would depend "
                f"on reference levels. Write {' * '.join(names)}."
            )


def read_formula(formula: object, data: object, scope: dict[str, Any]) -> Formula:
    """Parse a formula. `scope` holds the names that are known where the user wrote it."""
    try:
        import formulae
        from bambi.transformations import transformations_namespace
    except ImportError as error:
        raise ImportError(
            '`effects` needs Bambi. Run `pip install bambi`, or `pip install ".[bambi]"` in a clone.'
        ) from error
    if not isinstance(formula, str):
        raise TypeError(f"`formula` must be text such as 'y ~ a * b', not {type(formula).__name__}.")
    try:
        parsed = formulae.model_description(formula)
    except Exception as error:  # The parser's errors have no common class.
        raise RazorError(
            f"The formula cannot be read ({first_line(error)}). Name every term, put names with spaces in "
            "`backticks`, and write a power as I(x**2)."
        ) from error
    terms = [term for term in parsed.common_terms if term.name != "Intercept"]
    if parsed.response is None or len(terms) == len(parsed.common_terms):
        raise RazorError("The formula needs a response and an intercept, as in 'y ~ a * b'.")
    _refuse_unnested(terms)
    frame = plain_frame(data, parsed.var_names, parsed.response.var_names)
    namespace = {name: value for name, value in scope.items() if name in formula and name not in frame}
    for name in (name for name in frame if frame[name].nunique() < 2):
        raise RazorError(f"The column {name!r} is constant, so it has no effect to test. Leave it out of the formula.")
    try:
        design = formulae.design_matrices(formula, frame, "error", 0, namespace | transformations_namespace)
    except (KeyError, ValueError, TypeError) as error:
        raise RazorError(
            f"The formula cannot be evaluated ({type(error).__name__}: {first_line(error)}). The columns of `data` are "
            f"{quoted(getattr(data, 'columns', ()))}."
        ) from error

    def predictors(term: Any) -> tuple[Predictor, ...]:
        return tuple(map(_predictor, getattr(term, "components", ())))

    common, response = [t for t in design.common.terms.values() if t.name != "Intercept"], design.response
    is_plain = response.kind == "numeric" and np.size(response.design_matrix) == len(frame)
    return Formula(
        frame,
        formula.partition("~")[0].strip(),
        np.asarray(response.design_matrix, float).ravel() if is_plain else None,
        tuple(Term(t.name, predictors(t)) for t in common if t.kind != "offset"),
        tuple(
            Term(t.name, predictors(t.expr), predictors(t.factor)) for t in getattr(design.group, "terms", {}).values()
        ),
        tuple(predictors(t)[0] for t in common if t.kind == "offset"),
        namespace,
    )


def _closed_sets(terms: Sequence[Term], chosen: tuple[Term, ...]) -> Iterator[tuple[Term, ...]]:
    """`terms` come in rising order of interaction."""
    if not terms:
        yield chosen
        return
    first, rest = terms[0], terms[1:]
    yield from _closed_sets([term for term in rest if not term.contains(first)], chosen)
    yield from _closed_sets(rest, (*chosen, first))


def sub_models(tested: Sequence[Term], most: int) -> dict[str, tuple[Term, ...]]:
    """Each set of the terms that keeps the main effects of its interactions, by its name, the smallest first."""
    ordered = sorted(tested, key=lambda term: len(term.predictors))
    found = list(itertools.islice(_closed_sets(ordered, ()), most + 1))
    if len(found) > most:
        raise RazorError(
            f"These {len(tested)} terms make more than {most:,} sub-models, which is the limit. Name the terms that "
            "are not in question in `keep`, or leave some out."
        )
    if any(term.name == NULL for term in tested):
        raise RazorError(f"A term is called {NULL!r}, which is the name of the model without terms. Rename the column.")
    return {" + ".join(term.name for term in some) or NULL: some for some in sorted(found, key=len)}

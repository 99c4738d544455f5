"""The posterior of a model's first few observations, under the same prior."""

from functools import partial

import numpy as np
import pymc as pm

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.interpreter import UNDEFINED
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import substitute
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.reading.model_graph import SERIES, ModelGraph, Observed


def _is_series(seen: Observed) -> bool:
    return is_kind(seen.rv.owner.op, *SERIES) and seen.data.ndim == seen.rv.owner.op.ndim_supp


def count_rows(posterior: Posterior) -> int:
    """The length of the first axis that all the data have in common. Data that have none are refused."""
    model_graph = posterior.model_graph
    terms = [model_graph.terms[seen.name] for seen in model_graph.observed]
    others = [name for name in model_graph.potentials if model_graph.terms[name] in posterior.likelihood_terms]
    whole = [
        seen.name for seen, term in zip(model_graph.observed, terms, strict=True) if not (term.ndim or _is_series(seen))
    ]
    cuts = posterior.record.constraints if posterior.record else ()
    if whole := [name for name in whole + others if name not in cuts]:
        raise UnsupportedModelError(
            f"The likelihood of {quoted(whole)} does not come row by row, so it has no first rows. Write it as an "
            "observed variable with one row for each observation."
        )
    if len(counts := {len(seen.data) for seen in model_graph.observed}) != 1 or len(posterior.likelihood_terms) > len(
        terms + others
    ):
        raise UnsupportedModelError(
            "The observed variables, "
            f"{quoted(seen.name for seen in model_graph.observed) or 'of which there are none'}, do not have the same "
            "independent rows. Put the observations into one variable, in the order in which they came."
        )
    return counts.pop()


def _first(model_graph: ModelGraph, seen: Observed, count: int) -> Tensor:
    if not _is_series(seen):
        return model_graph.terms[seen.name][:count]
    (alone,) = substitute([seen.rv], {v.rv: v.symbol for v in model_graph.free.values()})
    if is_kind(alone.owner.op, "RandomWalkRV"):  # Its density is tied to its number of steps.
        start, steps = map(
            partial(pm.logp, warn_rvs=False), alone.owner.inputs[:2], [seen.data[:1], np.diff(seen.data, axis=0)]
        )
        return model_graph.bind([start.sum() + steps[: count - 1].sum()])[0]
    try:
        (term,) = model_graph.bind([pm.logp(alone, seen.data[:count], warn_rvs=False)])
        np.asarray(evaluate([term], model_graph.examples)[0])
    except (TypeError, *UNDEFINED):
        raise UnsupportedModelError(
            f"The series {seen.name!r} has no density for its first {count} values alone. Start `n` after its initial "
            "values, or write it as a regression on its past, with a row for each time."
        ) from None
    return term


def first_rows(posterior: Posterior, count: int) -> Posterior:
    model_graph = posterior.model_graph
    cut = {model_graph.terms[seen.name]: _first(model_graph, seen, count) for seen in model_graph.observed}
    return posterior.with_likelihood(*(cut.get(term, term) for term in posterior.likelihood_terms))

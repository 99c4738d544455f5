"""One normal random intercept under a Poisson, Bernoulli or binomial likelihood, by quadrature per group."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate, fold
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.information.layers import NotThisLayer, standardise
from pymc_razor.information.probes import Probes
from pymc_razor.information.squares import ArrayRule, ExpectedSquares
from pymc_razor.information.terms import Source, Term, argument_of, is_selection, log, matrix_terms
from pymc_razor.model.latent.groups import Groups, find_groups
from pymc_razor.model.latent.patterns import generic_graphs
from pymc_razor.model.reading.model_graph import Observed
from pymc_razor.numerics.laplace.random_intercept import binomial_moments, poisson_moments

# The outcomes that one group of binomial rows can have. Each is a term of a sum.
MOST_OUTCOMES = 4096


def _log_rate(rate: Tensor) -> Tensor:
    """The logarithm of a rate, in which an exposure that multiplies the rate becomes an offset."""
    op = rate.owner.op if rate.owner else None
    if is_selection(rate):
        return rate.owner.op(_log_rate(rate.owner.inputs[0]), *rate.owner.inputs[1:])
    if is_kind(getattr(op, "scalar_op", None), "Mul"):
        return pt.add(*map(_log_rate, rate.owner.inputs))
    if is_kind(getattr(op, "scalar_op", None), "TrueDiv"):
        return pt.sub(*map(_log_rate, rate.owner.inputs))
    return log(rate.astype("float64"))


def _poisson_terms(groups: Groups, offsets: Tensor, tau: Tensor) -> list[Term]:
    """The total is Poisson-lognormal, and its split between the rows is multinomial whatever the effect."""
    log_rates = offsets[groups.rows] + np.where(groups.present, 0.0, -1e4)
    log_total = pt.logsumexp(log_rates, axis=1) if groups.rows.shape[1] > 1 else log_rates[:, 0]
    information = ExpectedSquares(ArrayRule(poisson_moments, [0, 1]))(pt.stack([log_total, tau], axis=1))
    expected = pt.exp(log_rates + tau[:, None] ** 2 / 2)
    return [
        *matrix_terms(lambda i, j: information[:, i, j], [log_total, tau]),
        *[Term(expected, offsets[groups.rows] - log_total[:, None], axes=1)] * (groups.rows.shape[1] > 1),
    ]


def _merge_rows(groups: Groups, offsets: Array, counts: Array) -> Array:
    """Merge the rows of a group that have equal `offsets`, which make one binomial row.

    Returns a table of each merged row's first member, and one of its sums for each line of `counts`.
    """
    lines = []
    for rows, present in zip(groups.rows, groups.present, strict=True):
        own = rows[present]
        _, first, labels = np.unique(offsets[own], return_index=True, return_inverse=True, equal_nan=False)
        lines.append([own[first], *(np.bincount(labels, column[own]) for column in counts)])
    table = np.zeros((1 + len(counts), len(lines), max(len(line[0]) for line in lines)), int)
    for i, line in enumerate(lines):
        table[:, i, : len(line[0])] = line
    return table


def _binomial_terms(rows: Array, trials: Array, offsets: Tensor, tau: Tensor) -> list[Term]:
    if (outcomes := np.prod(trials + 1.0, axis=1).max()) > MOST_OUTCOMES:
        raise NotThisLayer(f"a group has {outcomes:,.0f} outcomes to sum over")
    parameters = pt.concatenate([offsets[rows], tau[:, None]], axis=1)
    rule = ArrayRule(binomial_moments, list(range(rows.shape[1] + 1)))
    information = ExpectedSquares(rule)(pt.concatenate([parameters, trials.astype(float)], axis=1))
    return [Term(1.0, parameters, parameters, 1, None, lambda dx: (information * dx[:, None, :]).sum(axis=-1))]


def random_effect_source(
    probes: Probes, latent: Sequence[str], observed: Sequence[Observed], *, shortcuts: bool
) -> Source:
    """The information in counts, with a random intercept integrated out. Without `shortcuts` no rows are merged."""
    model_graph, seen, op = probes.model_graph, observed[0], observed[0].rv.owner.op
    if len(observed) > 1 or not is_kind(op, "PoissonRV", "BernoulliRV", "BinomialRV"):
        raise NotThisLayer("they do not feed a single Poisson, Bernoulli or binomial likelihood")
    layer, y = standardise(model_graph, latent), seen.data.ravel().astype(float)
    *counts, mean = model_graph.bind(op.dist_params(seen.rv.owner))
    predictor = _log_rate(mean) if is_kind(op, "PoissonRV") else argument_of("Sigmoid", mean)
    if predictor is None or any(depends(count, model_graph.examples) for count in counts):
        raise NotThisLayer("the link is not the logarithm or the logit, with fixed numbers of trials")
    offsets, change, tangent = layer.linear(pt.broadcast_to(predictor, seen.data.shape).ravel())
    groups = find_groups(model_graph, change, tangent, len(y))
    (loadings,) = fold(substitute([change], {tangent: pt.constant(layer.zeros + 1)}), model_graph.examples)
    # Where nothing can be told, no two rows are alike.
    offset_values, loading_values = (
        evaluate(generic_graphs([x], model_graph.examples) or [pt.constant(np.arange(len(y)))])[0]
        for x in (offsets, loadings)
    )
    same = np.isclose(loading_values[groups.rows], loading_values[groups.rows[:, :1]], rtol=1e-12, atol=0)
    if groups.entries.shape[1] > 1 or not np.all(same | ~groups.present):
        raise NotThisLayer("a group of rows has more than one random intercept, or a random slope")
    scale = loadings[groups.rows[:, 0]]
    effects = scale[:, None] * layer.at(groups.entries)
    if is_kind(op, "PoissonRV"):
        eta = offsets[groups.rows] + effects
        layer.audit(probes, observed, pt.switch(groups.present, y[groups.rows] * eta - pt.exp(eta), 0).sum())
        return Source(seen.name, (len(groups.rows),), _poisson_terms(groups, offsets, pt.abs(scale)))
    each = np.broadcast_to(evaluate(counts)[0] if counts else 1, seen.data.shape).ravel()
    rows, trials, successes = _merge_rows(
        groups, offset_values if shortcuts else np.arange(len(y)), np.array([each, y])
    )
    eta = offsets[rows] + effects
    layer.audit(probes, observed, (successes * eta - trials * pt.softplus(eta)).sum())
    return Source(seen.name, (len(groups.rows),), _binomial_terms(rows, trials, offsets, pt.abs(scale)))

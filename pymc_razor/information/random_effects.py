"""One normal random intercept under a Poisson, Bernoulli or binomial likelihood, by quadrature per group."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from pymc_razor.compat import Array, Tensor, is_kind, pushforward
from pymc_razor.errors import UnsupportedModelError
from pymc_razor.graph.batched.program import evaluate, fold
from pymc_razor.graph.reading import Observed, Reading
from pymc_razor.graph.surgery import depends, substitute
from pymc_razor.information.gaussian_layers import NotLinearGaussian, standardised
from pymc_razor.information.groups import Groups, find_groups, generic_values
from pymc_razor.information.squares import ArrayRule, ExpectedSquares
from pymc_razor.information.terms import Source, Term, argument_of
from pymc_razor.numerics.mixed import binomial_moments, poisson_moments

# The outcomes that one group of binomial rows can have. Each is a term of a sum.
MOST_OUTCOMES = 4096


class NotOneEffect(Exception):
    """Carries the reason."""


def _poisson_terms(groups: Groups, offsets: Tensor, tau: Tensor) -> list[Term]:
    """The total is Poisson-lognormal, and its split between the rows is multinomial whatever the effect."""
    log_rates = offsets[groups.rows] + np.where(groups.present, 0.0, -1e4)
    log_total = pt.logsumexp(log_rates, axis=1) if groups.rows.shape[1] > 1 else log_rates[:, 0]
    information = ExpectedSquares(ArrayRule(poisson_moments, [0, 1]))(pt.stack([log_total, tau], axis=1))
    expected = pt.exp(log_rates + tau[:, None] ** 2 / 2)
    return [
        Term(information[:, 0, 0], log_total),
        Term(2 * information[:, 0, 1], log_total, tau),
        Term(information[:, 1, 1], tau),
        *[Term(expected, offsets[groups.rows] - log_total[:, None], axes=1)] * (groups.rows.shape[1] > 1),
    ]


def _merged(groups: Groups, offsets: Array, trials: Array) -> tuple[Array, Array]:
    """Rows of a group that always have the same logit are one binomial row."""
    lines = []
    for rows, present in zip(groups.rows, groups.present, strict=True):
        _, first, labels = np.unique(offsets[rows[present]], return_index=True, return_inverse=True)
        lines.append((rows[present][first], np.bincount(labels, trials[rows[present]])))
    table = np.zeros((2, len(lines), max(len(rows) for rows, _ in lines)), int)
    for i, line in enumerate(lines):
        table[:, i, : len(line[0])] = line
    return table[0], table[1]


def _binomial_terms(name: str, rows: Array, trials: Array, offsets: Tensor, tau: Tensor) -> list[Term]:
    if (outcomes := np.prod(trials + 1.0, axis=1).max()) > MOST_OUTCOMES:
        raise UnsupportedModelError(
            f"One group of {name!r} has {outcomes:,.0f} possible outcomes to sum over, and the limit is "
            f"{MOST_OUTCOMES:,}. Use `outcomes` for the prior of the latent layer alone, or proper priors."
        )
    parameters = pt.concatenate([offsets[rows], tau[:, None]], axis=1)
    rule = ArrayRule(binomial_moments, list(range(rows.shape[1] + 1)))
    information = ExpectedSquares(rule)(pt.concatenate([parameters, trials.astype(float)], axis=1))
    return [Term(1.0, parameters, parameters, 1, None, lambda dx: (information * dx[:, None, :]).sum(axis=-1))]


def random_effect_source(reading: Reading, latent: Sequence[str], observed: Sequence[Observed]) -> Source:
    seen, op = observed[0], observed[0].rv.owner.op
    if len(observed) > 1 or not is_kind(op, "PoissonRV", "BernoulliRV", "BinomialRV"):
        raise NotOneEffect("they do not feed a single Poisson, Bernoulli or binomial likelihood")
    try:
        noise, zeros, values = standardised(reading, latent)
    except NotLinearGaussian as reason:
        raise NotOneEffect(reason) from None
    *counts, mean = reading.close(op.dist_params(seen.rv.owner))
    predictor = argument_of("Exp" if is_kind(op, "PoissonRV") else "Sigmoid", mean)
    if predictor is None or any(depends(count, reading.examples) for count in counts):
        raise NotOneEffect("the link is not the logarithm or the logit, with fixed numbers of trials")
    examples, tangent = reading.examples | {noise: zeros}, noise.type()
    (predictor,) = fold(substitute([pt.broadcast_to(predictor, seen.data.shape).ravel()], values), examples)
    (change,) = fold([pushforward(predictor, [noise], [tangent])], examples | {tangent: zeros})
    if depends(change, {noise}):
        raise NotOneEffect("they do not enter the predictor linearly")
    groups = find_groups(reading, change, {tangent: zeros}, tangent)
    graphs = substitute([predictor, change], {noise: pt.constant(zeros), tangent: pt.constant(zeros + 1)})
    offsets, loadings = fold(graphs, reading.examples)
    offset_values, loading_values = evaluate([offsets, loadings], generic_values(reading, np.random.default_rng(0)))
    same = np.isclose(loading_values[groups.rows], loading_values[groups.rows[:, :1]], rtol=1e-12, atol=0)
    if groups.entries.shape[1] > 1 or not np.all(same | ~groups.present):
        raise NotOneEffect("a group of rows has more than one random intercept, or a random slope")
    tau = pt.abs(loadings[groups.rows[:, 0]])
    if is_kind(op, "PoissonRV"):
        return Source(seen.name, (len(groups.rows),), _poisson_terms(groups, offsets, tau))
    trials = np.broadcast_to(evaluate(counts)[0] if counts else 1, seen.data.shape).ravel()
    terms = _binomial_terms(seen.name, *_merged(groups, offset_values, trials), offsets, tau)
    return Source(seen.name, (len(groups.rows),), terms)

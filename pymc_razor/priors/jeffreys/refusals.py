"""Models that have an information matrix, but whose Jeffreys prior would not be the one that their authors mean."""

from collections.abc import Sequence

import numpy as np

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import depends
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.information.series import is_explosive, lag_weights
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.priors.jeffreys.chart import CANDIDATES, Chart


def refuse_explosive(chart: Chart, is_allowed: Tensor) -> None:
    """Refuse a support on which a series is not stationary. Nearly all of the prior's mass would lie at its edge."""
    model_graph, coordinates = chart.model_graph, chart.coordinates
    for seen in model_graph.observed:
        if (weights := lag_weights(model_graph, seen.rv)) is None:
            continue
        if not (names := [name for name in chart.supports if depends(weights, {model_graph.free[name].symbol})]):
            continue
        steps = np.random.default_rng(0).logistic(size=(CANDIDATES, chart.own)) * np.resize([[1], [3]], (CANDIDATES, 1))
        x = np.hstack([coordinates.initial[: chart.own] + steps, chart.kept_draws])
        program = Program(coordinates.examples, coordinates.express(chart.fix_others([weights, is_allowed])))
        values, is_inside = program(*coordinates.split(x))
        if (is_bad := is_explosive(values) & is_inside).any():
            point = coordinates.natural(x[is_bad][:1])
            where = ", ".join(f"{name} = {np.array2string(point[name][0], precision=2)}" for name in names)
            raise UnsupportedModelError(
                f"The series {seen.name!r} is not stationary at {where}. Its information explodes there, so Jeffreys' "
                f"prior would lie at the edge of the range. Keep {quoted(names)} to the stationary values, with "
                "`bounds` such as (-1, 1) for one lag, or with a Potential that is -inf outside them."
            )


def refuse_limits_from_outcomes(model_graph: ModelGraph, names: Sequence[str]) -> None:
    """Refuse censoring limits that were given only to the rows that turned out to be censored.

    The likelihood is right, but the information averages over data that might have been, and needs every row's limit.
    """
    for seen in model_graph.observed:
        if not is_kind(seen.rv.owner.op, "CensoredRV") or set(names).isdisjoint(model_graph.parents(seen.name)):
            continue
        for side, limit in zip(("lower", "upper"), model_graph.bind(seen.rv.owner.inputs[1:3]), strict=True):
            values = np.broadcast_to(evaluate([limit], model_graph.examples)[0], seen.data.shape)
            is_censored = values == seen.data
            distances = np.abs(values - seen.data)[~is_censored]
            if not (is_censored.any() and distances.size):
                continue
            # A huge number, or one that follows each outcome at a fixed distance, may stand for infinity.
            is_endless = distances.min() > 100 * np.ptp(seen.data)
            is_tied = np.unique(seen.data[~is_censored]).size > 2 and distances.max() < (1 + 1e-9) * distances.min()
            if is_endless or is_tied:
                raise UnsupportedModelError(
                    f"Only the censored rows of {seen.name!r} have a real `{side}` limit, so Jeffreys' prior would "
                    "depend on the outcomes. Give every row the limit that it would have had, such as the end of the "
                    f"study: `{side}=limits`. If that is not known for a row that was observed, use the furthest "
                    "limit of the study. Neither changes the likelihood."
                )

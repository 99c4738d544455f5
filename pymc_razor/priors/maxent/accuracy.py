"""What the numerical normalisers of a model's maximum-entropy distributions add to the error of its integral."""

from collections.abc import Mapping

import numpy as np
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array
from pymc_razor.compiler.program import Program
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.priors.maxent.distribution import MaxEntRV
from pymc_razor.priors.maxent.marginal import MatchedRV

# Draws at which the error is looked at.
DRAWS = 12


def numerical_errors(model_graph: ModelGraph, values: Mapping[str, Array]) -> dict[str, float]:
    """For each variable that has any, the mean error of its whole log density at these draws of the free ones.

    Entries with like multipliers have like errors of ln Z, so those are added as they stand.
    """
    sizes = {v.rv: v.initial.size for v in model_graph.free.values()} | {
        v.rv: v.data.size for v in model_graph.observed
    }
    count = len(next(iter(values.values()))) if values else 1
    some = np.linspace(0, count - 1, min(count, DRAWS)).astype(int)
    arrays = [
        values[name][some] if name in values else np.broadcast_to(v.initial, (len(some), *v.initial.shape))
        for name, v in model_graph.free.items()
    ]
    errors: dict[str, float] = {}
    for rv, size in sizes.items():
        others = [other for other in sizes if other is not rv]
        for node in (v.owner for v in ancestors([rv], blockers=others) if v.owner and v not in others):
            # A truncated distribution takes the inputs of the one that it truncates.
            if isinstance(op := getattr(node.op, "base_rv_op", node.op), MaxEntRV):
                multipliers = Program(model_graph.examples, model_graph.bind([node.inputs[2]]))(
                    *arrays, size=len(some)
                )[0]
                rows = np.unique(np.reshape(multipliers, (-1, op.family.count)), axis=0)
                found = op.family.dual.moments(rows[:: 1 + len(rows) // (4 * DRAWS)].astype(float))
                each = found.error[np.isfinite(found.cumulants[0])]
                total = each.mean() * size / np.prod(op.family.shape) if each.size else 0.0
                errors[rv.name] = errors.get(rv.name, 0.0) + float(total)
    for name, op in ((name, model_graph.free[name].rv.owner.op) for name in values):
        if isinstance(op, MatchedRV):
            # The Op states its error over the target, and the draws may lie where it is larger.
            local = op.matched.errors(op.matched.columns(values[name])[:, 1:])
            errors[name] = float(np.sqrt(max(np.mean(local**2) - op.normaliser_error**2, 0)))
    return errors


def numerical_error(model_graph: ModelGraph, values: Mapping[str, Array]) -> float:
    """Of the log of the model's evidence, if the draws are from its posterior."""
    return sum(numerical_errors(model_graph, values).values())

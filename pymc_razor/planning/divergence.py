"""D(truth || theta) for each observation, as a graph of the model's variables, with a check of its digits."""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.surgery import total
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.planning.truths import Truth
from pymc_razor.planning.variable_divergence import MOST_SUMMED, VariableDivergence


class Divergence:
    """The divergence for each observation, in one stage of the truth.

    Parameters
    ----------
    count
        The number of observations in the design.
    candidates
        Points from all over the prior, as rows of raveled natural values.
    tolerance
        For each observation, at the point that fits best.
    """

    def __init__(
        self,
        model_graph: ModelGraph,
        names: Sequence[str],
        truths: Mapping[str, Truth],
        count: float,
        candidates: Array,
        tolerance: float,
    ) -> None:
        self.count, self.tolerance = count, tolerance
        self.parts = [
            VariableDivergence(model_graph, names, seen, truths[seen.name])
            for seen in model_graph.observed
            if seen.data.size
        ]
        self._probes = [part.usable(candidates) for part in self.parts]
        self._points, self._tolerances, self._rounds = candidates[:0], np.zeros(0), 0
        self._adapt()

    def _adapt(self) -> None:
        rows = sum(part.rows * part.likelihood.copies for part in self.parts)
        for part, probes in zip(self.parts, self._probes, strict=True):
            tolerance = np.r_[np.full(len(probes), self.tolerance), self._tolerances] * self.count / rows
            part.adapt(np.vstack([probes, self._points]), tolerance, may_relax=len(probes), may_thin=self._rounds < 2)

    def refine(self, points: Array, tolerances: Array) -> None:
        """Be accurate at these points too."""
        self._points, self._tolerances = np.vstack([self._points, points]), np.r_[self._tolerances, tolerances]
        self._rounds += 1
        self._adapt()

    def graph(self) -> Tensor:
        return total([part.graph() for part in self.parts]) / np.float64(self.count)

    def errors(self, points: Array) -> Array:
        step = max(1, MOST_SUMMED // max(part.check.nodes.size for part in self.parts))
        chunks = np.array_split(points, np.arange(step, len(points), step))
        return np.abs(np.concatenate([sum(part.errors(some) for part in self.parts) for some in chunks])) / self.count

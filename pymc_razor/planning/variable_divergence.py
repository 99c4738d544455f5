"""One observed variable's divergence from its truth: the outcomes to sum over, the graph, and its error."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import stats

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.errors import DataMismatchError, RazorError, UnsupportedModelError
from pymc_razor.model.reading.model_graph import ModelGraph, Observed
from pymc_razor.numerics.core.thinning import thin
from pymc_razor.numerics.quadrature.laws import ROUNDING, OutcomeQuadrature, OutcomeRule, ScalarQuadrature
from pymc_razor.numerics.quadrature.panels import LARGEST_INTEGER
from pymc_razor.numerics.quadrature.vector_laws import MOST_OUTCOMES, NoRule, VectorQuadrature, independent, product
from pymc_razor.planning.likelihood import OutcomeLikelihood
from pymc_razor.planning.truths import PilotTruth, ScalarTruth, Shape, Truth

# Rows with their own truth or parameters, unless the truth has few outcomes.
MOST_ROWS = 5000
MOST_SUMMED = 1_000_000
# The bins of a histogram times those rows. Each is a panel, and more would take gigabytes.
MOST_BINS = 40_000
PROBES = 16
# No exponential family in use has more sufficient statistics.
MOST_STATISTICS = 8
# A point that is further from the truth than the best by D matters only up to about 10 / D observations.
RELATIVE_TOLERANCE = 1e-6
# An expectation is infinite if most of it comes from outcomes as rare as this.
RARE = 1e-30
# The weight at which a power law's density underflows.
RAREST = 1e-200
# A rule that misses more of the truth than this may have missed a hump.
MASS_TOLERANCE = 1e-6
# Outcomes with less weight than this are in the truth's tails.
BULK = 1e-4


class _Split(Op):
    """From the places of a likelihood's kinks to the nodes and the weights of a rule that is cut there."""

    takes_batches = True

    def __init__(self, scalars: ScalarQuadrature, rule: OutcomeRule) -> None:
        self.scalars, self.rule = scalars, rule

    def _both(self, kinks: Array) -> Array:
        rule = self.scalars.split(self.rule, kinks.reshape(-1, *kinks.shape[-2:]))
        return np.stack([rule.nodes, rule.weights], axis=1).reshape(*kinks.shape[:-2], 2, -1, kinks.shape[-1])

    def make_node(self, kinks: Tensor) -> Apply:
        shape = self._both(np.zeros(kinks.type.shape)).shape
        return Apply(self, [kinks], [pt.tensor(dtype="float64", shape=shape)])

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: Any) -> None:
        outputs[0][0] = self._both(inputs[0])


def _fitting(seen: Observed, truth: Truth) -> Shape:
    """The shape along which the truth varies, among the rows of the design."""
    shape, core = seen.data.shape, getattr(seen.rv.owner.op, "ndim_supp", None) or 0
    if is_kind(seen.rv.owner.op, "PartialObservedRV"):
        raise UnsupportedModelError(
            f"{seen.name!r} comes from data with missing values. The razor reads only their shape, so fill them in."
        )
    if isinstance(truth, PilotTruth):
        return truth.varies(shape)[: len(shape) - core]
    fits = len(truth.shape) <= len(shape) and all(
        a in (1, b) for a, b in zip(truth.shape[::-1], shape[::-1], strict=False)
    )
    if not fits or (not isinstance(truth, ScalarTruth) and truth.shape[-1:] != shape[-1:]):
        raise DataMismatchError(
            f"The truth of {seen.name!r} has shape {truth.shape}, which does not fit the design's {shape}. Give one "
            "distribution for all rows, or one with a row for each."
        )
    if core > 1 or (core == 0 and not isinstance(truth, ScalarTruth)):
        raise UnsupportedModelError(
            f"The outcomes of {seen.name!r} are {'matrices' if core else 'scalars, and those of its truth vectors'}. "
            "Write the likelihood for vectors, as pm.MvNormal with a diagonal covariance does for independent normals."
        )
    return truth.varies[:-1] if core and isinstance(truth, ScalarTruth) else truth.varies


def _no_mass(name: str, how: str) -> DataMismatchError:
    return DataMismatchError(
        f"The truth has mass where {name!r} has none: {how}. So the divergence is infinite, and the model loses at "
        "every sample size. Use a truth within the model's support, or a model that covers the truth's."
    )


def outcome_likelihood(
    model_graph: ModelGraph, names: Sequence[str], seen: Observed, truth: Truth, varies: Shape = ()
) -> OutcomeLikelihood:
    """The likelihood of the rows that differ in the model, in the truth, or along the axes of `varies`."""
    return OutcomeLikelihood(model_graph, names, seen, np.broadcast_shapes(_fitting(seen, truth), varies))


def refuse_other_kind(likelihood: OutcomeLikelihood, is_discrete: bool) -> None:
    if is_discrete != likelihood.is_discrete:
        kinds = ("discrete", "continuous") if is_discrete else ("continuous", "discrete")
        raise _no_mass(likelihood.name, "the truth is {} and the model {}".format(*kinds))


def _pilot_quadrature(likelihood: OutcomeLikelihood, truth: PilotTruth) -> VectorQuadrature:
    """The data themselves. Counts have the entropy of their pooled frequencies, and other data none."""
    rows, core = int(np.prod(likelihood.rows)), likelihood.core
    nodes = truth.outcomes(likelihood.seen.data.shape, likelihood.rows + core, likelihood.is_discrete)
    if nodes.size > MOST_SUMMED:
        raise RazorError(f"The pilot data have {nodes.size:,} values, and the limit is {MOST_SUMMED:,}. Take a sample.")
    counts = np.unique(nodes.reshape(-1, *core), axis=0, return_counts=True)[1]
    entropy = rows * float(stats.entropy(counts)) * likelihood.is_discrete
    rule = OutcomeRule(nodes.reshape(-1, rows, *core), np.full((len(nodes), rows), 1 / len(nodes)), entropy)
    return VectorQuadrature(lambda: iter([rule, rule]))


class VariableDivergence:
    """One observed variable's divergence from one truth, summed over the design."""

    def __init__(self, model_graph: ModelGraph, names: Sequence[str], seen: Observed, truth: Truth) -> None:
        self.likelihood = likelihood = outcome_likelihood(model_graph, names, seen, truth)
        self.name, self.rows = seen.name, int(np.prod(likelihood.rows))
        self.quadrature: OutcomeQuadrature
        if isinstance(truth, ScalarTruth):
            self.quadrature = self._scalars(truth)
        elif isinstance(truth, PilotTruth):
            self.quadrature = _pilot_quadrature(likelihood, truth)
        else:
            refuse_other_kind(likelihood, truth.is_discrete)
            self.quadrature = truth.quadrature(likelihood.rows)

    def _scalars(self, truth: ScalarTruth) -> OutcomeQuadrature:
        likelihood = self.likelihood
        law = truth.law(likelihood.rows + likelihood.core)
        refuse_other_kind(likelihood, law.is_discrete)
        if len(law.lower) > (MOST_SUMMED // 64 if law.is_discrete else MOST_ROWS):
            raise UnsupportedModelError(
                f"{self.name!r} has {len(law.lower):,} rows with their own parameters or truth, and the limit is "
                f"{MOST_SUMMED // 64 if law.is_discrete else MOST_ROWS:,}. Use a shorter design, which `n` repeats."
            )
        if len(law.breaks) * len(law.lower) > MOST_BINS:
            raise UnsupportedModelError(
                f"The truth of {self.name!r} has more than {MOST_BINS:,} bins over all the rows that have their own "
                "parameters or truth. Use fewer bins, or a shorter design, which `n` repeats."
            )
        scalars = ScalarQuadrature(law)
        crude = scalars.crude
        if not np.all(crude.weights.sum(axis=0) > 0):
            raise RazorError(
                f"The truth of {self.name!r} has no mass anywhere. Check that it is proper and its parameters valid."
            )
        if not np.all(crude.weights.sum(axis=0) < 2):
            self._check_mass(crude)
        if law.is_discrete and np.any(crude.nodes % 1):
            raise _no_mass(self.name, "some of its outcomes are not whole numbers")
        if not law.is_discrete and len(law.atoms):
            matched = (law.atoms[:, None] == likelihood.atoms()).any(axis=1) if not likelihood.core else np.False_
            if (stray := law.atoms[~matched & (law.log_density(law.atoms) > -np.inf)]).size:
                raise _no_mass(self.name, f"it has a point mass at {stray[0]:.6g}")
        if not likelihood.core:
            return scalars
        if law.is_discrete:
            return self._counts(scalars)
        centre = (crude.weights * crude.nodes).sum(axis=0)
        if self._diverges(crude, (crude.nodes - centre)[None] ** 2)[0]:
            raise self._infinite()
        no_kinks = np.empty((2, 0, len(centre)))
        _, rule = scalars.rules(lambda y: np.array([y - centre, (y - centre) ** 2]), no_kinks, np.zeros(2))
        self._check_mass(rule)
        mean = centre + (rule.weights * (rule.nodes - centre)).sum(axis=0)
        spread = np.sqrt((rule.weights * (rule.nodes - mean) ** 2).sum(axis=0))
        return independent(mean.reshape(self.rows, -1), spread.reshape(self.rows, -1), rule.entropy)

    def _counts(self, scalars: ScalarQuadrature) -> OutcomeQuadrature:
        """Vectors of independent counts."""
        if is_kind(self.likelihood.seen.rv.owner.op, "MultinomialRV", "DirichletMultinomialRV"):
            raise _no_mass(self.name, "independent counts have no fixed total")
        rule = self._check_mass(scalars.crude)
        shape = (len(rule.nodes), self.rows, -1)
        try:
            return product(rule.nodes.reshape(shape), rule.weights.reshape(shape), rule.entropy)
        except NoRule:
            raise UnsupportedModelError(
                f"The truth of the multivariate {self.name!r} has more than {MOST_OUTCOMES:,} vectors of counts, over "
                "all its rows, and they are summed one by one. Use shorter vectors, or counts with fewer values."
            ) from None

    def _check_mass(self, rule: OutcomeRule) -> OutcomeRule:
        masses = rule.weights.sum(axis=0)
        if not np.abs(masses - 1).max() < MASS_TOLERANCE:
            raise RazorError(
                f"The truth of {self.name!r} has a total mass of {masses[np.abs(masses - 1).argmax()]:.8g}, not 1. "
                "Use a proper distribution, and write one with separate peaks as a mixture."
            )
        return rule

    def _infinite(self) -> RazorError:
        return RazorError(
            f"The expected log likelihood of {self.name!r} is infinite wherever it was tried: the truth's tails are "
            "too heavy for the model, as a Cauchy's are for a normal. Use a model with heavier tails, or truncate "
            "the truth."
        )

    def _diverges(self, rule: OutcomeRule, values: Array) -> Array:
        terms, is_rare = np.abs(rule.weights * values), np.abs(rule.weights) < RARE
        is_finite = terms < np.inf
        terms = np.where(is_finite, terms, 0)
        from_rare = 2 * (terms * is_rare).sum(axis=1) > terms.sum(axis=1)
        from_rare |= np.isinf(self._beyond(rule, terms))
        return (~is_finite & (np.abs(rule.weights) > np.sqrt(RARE))).any(axis=(1, 2)) | from_rare.any(axis=1)

    def _beyond(self, rule: OutcomeRule, terms: Array) -> Array:
        """For each point and row, what lies past floating point's last outcome if the tail goes on as a power."""
        if rule.nodes.ndim > 2:
            return np.zeros(terms.shape[::2])
        if self.likelihood.is_discrete:
            depth = np.log(np.abs(rule.nodes) + 1) / np.log(LARGEST_INTEGER)
        else:
            depth = np.log(np.abs(rule.weights)) / np.log(RAREST)
        near, far = ((terms * band).sum(axis=1) for band in ((depth > 0.5) & (depth <= 0.75), depth > 0.75))
        ratio = np.where(near > 0, far / near, 0)
        return np.where(
            (ratio < 0.75) | (far < 1e-20), far * np.minimum(ratio, 0.75) / (1 - np.minimum(ratio, 0.75)), np.inf
        )

    def usable(self, points: Array) -> Array:
        """The first few points at which the divergence is finite."""
        crude, extremes = self.quadrature.crude, self.quadrature.extremes
        excluded = self.likelihood.excludes(points, extremes)
        if excluded.any(axis=1).all():
            if not isinstance(self.quadrature, ScalarQuadrature):
                raise _no_mass(self.name, "their supports or their totals differ")
            side = "upper" if excluded[:, 1].sum() > excluded[:, 0].sum() else "lower"
            raise _no_mass(self.name, f"it goes beyond the {side} end of the model's support")
        points, is_impossible = points[~excluded.any(axis=1)], True
        found: list[Array] = []
        for some in np.array_split(points, np.arange(PROBES, len(points), PROBES)):
            values = self.likelihood.values(some, crude.nodes)
            is_impossible &= bool((~np.isfinite(values) & (crude.weights > BULK)).any(axis=(1, 2)).all())
            found.extend(some[~self._diverges(crude, values)])
            if len(found) >= PROBES:
                break
        if not found:
            raise _no_mass(self.name, "some likely outcomes are impossible") if is_impossible else self._infinite()
        return np.array(found[:PROBES])

    def _thin(self, rule: OutcomeRule, values: Array) -> OutcomeRule | None:
        terms = rule.weights * np.concatenate(
            [np.ones((1, *values.shape[1:])), np.where(np.isfinite(values), values, 0)]
        )
        terms /= np.maximum(np.abs(terms).sum(axis=1, keepdims=True), 1e-300)
        found = thin(terms.transpose(2, 1, 0), min(MOST_STATISTICS, len(values) // 2, len(rule.nodes) - 1))
        return found and rule.select(*found)

    def adapt(self, points: Array, tolerance: Array, *, may_relax: int, may_thin: bool) -> None:
        """Choose outcomes that give each point its tolerance, or less for the first `may_relax` if they fit badly."""
        likelihood, crude = self.likelihood, self.quadrature.crude
        values = likelihood.values(points, crude.nodes)
        finite = ~self._diverges(crude, values)
        excess = crude.divergence(np.where(np.isfinite(values), values, 0)) / self.rows
        excess = np.where(np.arange(len(points)) < may_relax, excess - excess[finite].min(), 0)[finite]
        points, tolerance = points[finite], tolerance[finite]
        may_thin = may_thin and likelihood.kinks is None and self._thin(crude, values[finite]) is not None
        # Few of an exponential family's nodes are kept, so they may as well be exact.
        tolerance = 0 * tolerance if may_thin else tolerance + RELATIVE_TOLERANCE * excess
        try:
            rule, check = self.quadrature.rules(
                lambda nodes: likelihood.values(points, nodes), likelihood.kinks_at(points), tolerance
            )
        except NoRule:
            raise UnsupportedModelError(
                f"The expected log likelihood of the multivariate {self.name!r} is infinite or has no rule here. It "
                "needs a normal likelihood, one of the truth's own family, two entries under a normal or t truth, or "
                f"at most {MOST_OUTCOMES:,} vectors of counts."
            ) from None
        self.rule, self.check = rule, self._check_mass(check)
        if not self._is_split:
            values = likelihood.values(points, rule.nodes)
            self.rule = (self._thin(rule, values) if may_thin else None) or self._prune(rule, values, tolerance)

    def _prune(self, rule: OutcomeRule, values: Array, tolerance: Array) -> OutcomeRule:
        """Without the nodes that are too light to matter, and are where a formula is most likely to overflow."""
        terms = np.abs(rule.weights) * (1 + np.abs(np.where(np.isfinite(values), values, 0)))
        matters = (terms > 1e-3 * np.maximum(tolerance, 1e-14)[:, None, None]).any(axis=0)
        order = np.argsort(-np.abs(rule.weights) * matters, axis=0, kind="stable")[: matters.sum(axis=0).max()]
        kept = np.take_along_axis(matters, order, axis=0)
        return rule.select(np.where(kept, order, order[0]), kept)

    @property
    def _is_split(self) -> bool:
        return self.likelihood.kinks is not None and self.rule.edges is not None

    def graph(self) -> Tensor:
        likelihood, nodes, weights = self.likelihood, self.rule.nodes, self.rule.weights
        if self._is_split:
            assert isinstance(self.quadrature, ScalarQuadrature)
            # Moving a cut does not change the integral, so the gradient may ignore it.
            kinks = pt.specify_shape(likelihood.kinks, likelihood.kinks_at(self._origin).shape[1:])
            both = disconnected_grad(_Split(self.quadrature, self.rule)(kinks))
            nodes, weights = both[0], both[1]
        expected = likelihood.expectation(nodes, weights, self.quadrature.extremes)
        return -likelihood.copies * (expected + np.float64(self.rule.entropy))

    @property
    def _origin(self) -> Array:
        return np.concatenate([np.zeros(0), *(v.initial.ravel() for v in self.likelihood.variables)])[None]

    def _unseen(self, rule: OutcomeRule, values: Array) -> Array | float:
        """For each point, what a narrow part of the truth could add that both rules miss, and only their mass shows.

        That mass is taken to lie where the truth and the model differ most, within the truth's bulk.
        """
        missed = np.maximum(np.abs(self.check.weights.sum(axis=0) - 1) - ROUNDING, 0)
        if not isinstance(self.quadrature, ScalarQuadrature) or not missed.any():
            return 0.0
        ratios = np.abs(self.quadrature.law.log_density(rule.nodes) - values)
        return (1 + ratios.max(axis=1, initial=0, where=(rule.weights > BULK) & (ratios < np.inf))) @ missed

    def errors(self, points: Array) -> Array:
        """Of the divergence at each point. The better rule is taken to have at most half the other's error."""
        results = []
        for rule in (self.rule, self.check):
            if self._is_split:
                assert isinstance(self.quadrature, ScalarQuadrature)
                rule = self.quadrature.split(rule, self.likelihood.kinks_at(points))
            values = self.likelihood.values(points, rule.nodes)
            overflows = ~np.isfinite(values) & (np.abs(rule.weights) < np.sqrt(RARE))
            results.append(rule.divergence(np.where(overflows, 0, values)))
        # A point whose natural values have rounded to the edge of the family says nothing.
        lost = self._beyond(rule, np.abs(rule.weights * np.where(np.isfinite(values), values, 0))).sum(axis=1)
        errors = 2 * (np.abs(results[1] - results[0]) + lost + self._unseen(rule, values))
        return self.likelihood.copies * np.where(np.isfinite(results[0]), errors, 0)

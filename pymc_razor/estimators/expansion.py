"""The named terms of the series, for each kind of maximum. `docs/mathematics.md` defines them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt

from pymc_razor.array_types import Array
from pymc_razor.compiler.surgery import total
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.model.posterior.posterior import Posterior
from pymc_razor.model.posterior.rebounding import continued
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.differences import quadratic_at
from pymc_razor.numerics.core.target import Target, log_sum_exp
from pymc_razor.numerics.laplace.ridge import along_ridge
from pymc_razor.numerics.laplace.saddle import correction
from pymc_razor.numerics.search.modes import Mode, Search, newton_refine

# A boundary counts when it cuts off more than this share of the peak.
CUT_SHARE = 5e-4
CUT_DRAWS = 8192
# The likelihood is a ridge if it gives less than this share of the posterior's curvature in some direction.
RIDGE_SHARE = 0.02

Terms = dict[str, float]


@dataclass(frozen=True)
class Saddle:
    """The expansion about one maximum."""

    terms: Terms
    place: dict[str, Array]
    """The natural values of the variables there."""


def _place(compiled: CompiledPosterior, point: Array) -> dict[str, Array]:
    return {name: values[0] for name, values in compiled.coordinates.natural(point[None]).items()}


def sum_saddles(saddles: list[Saddle]) -> Terms:
    """The terms of the first saddle, and one more for all the others."""
    sums = np.array([sum(saddle.terms.values()) for saddle in saddles])
    return saddles[0].terms | ({"other_maxima": float(log_sum_exp(sums) - sums[0])} if len(saddles) > 1 else {})


class Expansion:
    """The series of the evidence. A subclass with its own `likelihood` and `posterior` expands another energy."""

    def __init__(self, density: Posterior, budget: Budget, rng: np.random.Generator) -> None:
        self.density, self.budget, self.rng = density, budget, rng
        self.compiled, self.record = density.own, density.record
        self.dim = self.compiled.coordinates.dim
        self.log_count = np.log(self.record.n_obs if self.record else max(density.model_graph.n_obs, 1))

    def likelihood(self, compiled: CompiledPosterior) -> Target:
        return compiled.likelihood.target()

    @property
    def posterior(self) -> Target:
        return self.budget.metered(self.compiled.target)

    def leading_terms(self, point: Array) -> Terms:
        return {
            "fit": float(self.likelihood(self.compiled).value(point[None])[0]),
            "dimension": -self.dim / 2 * self.log_count,
        }

    def _about_posterior(self, point: Array, log_mass: float, curvature: float) -> Terms:
        terms = self.leading_terms(point)
        return terms | {"prior": log_mass - sum(terms.values()), "curvature": curvature}

    def _about_likelihood(self, compiled: CompiledPosterior, top: Mode) -> Terms:
        assert self.record is not None
        prior = compiled.prior.target(gradient=False)
        log_root_det_j = prior.value(top.shape.centre[None])[0] + self.record.log_volume
        return {
            "fit": top.log_density,
            "dimension": -self.dim / 2 * self.log_count,
            "robustness": log_root_det_j + top.shape.log_det + self.dim / 2 * self.log_count,
            "volume": self.dim / 2 * np.log(2 * np.pi) - self.record.log_volume,
            "curvature": correction(self.budget.metered(self.likelihood(compiled)), top, prior),
        }

    @cached_property
    def _unbounded(self) -> tuple[CompiledPosterior, CompiledDensity]:
        """The family continued past its bounds, on the natural scale, and a test for being within them."""
        assert self.record is not None
        model_graph, supports = self.density.model_graph, self.record.supports
        coordinates = Coordinates(
            model_graph, self.density.names, {n: None for n, s in supports.items() if not s.simplex}
        )
        symbols = [model_graph.free[name].symbol for name in supports]
        prior = [continued(model_graph, self.record)]
        inside = [pt.switch(s.holds(x), 0.0, -np.inf) for s, x in zip(supports.values(), symbols, strict=True)]
        return CompiledPosterior(coordinates, prior, self.density.likelihood_terms), CompiledDensity(
            coordinates, total(coordinates.express(inside))
        )

    def _jeffreys(self, peak: Mode, cut_value: float) -> Saddle | None:
        """About the maximum of the likelihood next to `peak`. `cut_value` allows for the bounds."""
        compiled, inside = self._unbounded
        step = 1e-4
        near = peak.shape.centre + np.vstack([np.zeros(self.dim), step * peak.shape.factor.T])
        start, *others = compiled.coordinates.unconstrained(self.compiled.coordinates.natural(near), self.rng)
        top = newton_refine(self.budget.metered(self.likelihood(compiled)), start, (others - start).T / step)
        if top is None or not np.isfinite(compiled.prior.value(top.shape.centre[None])[0]):
            return None
        x = top.shape.centre + np.random.default_rng(0).standard_normal((CUT_DRAWS, self.dim)) @ top.shape.factor.T
        outside = x[inside.value(x) < 0]
        # Past the family's own edge, such as p = 0, there is nothing to cut off.
        some = outside[:256]
        in_family = (
            np.isfinite(compiled.prior.value(some) + self.likelihood(compiled).value(some)).mean() if len(some) else 0
        )
        if len(outside) * in_family > CUT_SHARE * CUT_DRAWS:
            terms = self._about_likelihood(compiled, top)
            return Saddle(terms | {"boundary": cut_value - sum(terms.values())}, _place(compiled, top.shape.centre))
        # The terms are the same in any coordinates, and their differences are more exact in unconstrained ones.
        top = newton_refine(self.budget.metered(self.likelihood(self.compiled)), peak.shape.centre, peak.shape.factor)
        return (
            Saddle(self._about_likelihood(self.compiled, top), _place(self.compiled, top.shape.centre)) if top else None
        )

    def at_peak(self, peak: Mode) -> Saddle:
        general = self._about_posterior(peak.shape.centre, peak.log_mass, correction(self.posterior, peak))
        record = self.record
        if (
            record
            and record.is_joint
            and record.dim == self.dim
            and not (self.density.prior_potentials or self.density.improper)
        ):
            saddle = self._jeffreys(peak, sum(general.values()))
            # A correction as large as this belongs to a maximum that is not quadratic, or is at infinity.
            if saddle and np.isfinite(list(saddle.terms.values())).all() and abs(saddle.terms["curvature"]) < self.dim:
                return saddle
        terms = general | {"curvature": np.nan_to_num(general["curvature"])}
        return Saddle(terms, _place(self.compiled, peak.shape.centre))

    def _is_ridge(self, peak: Mode) -> bool:
        """Whether the likelihood is flat in exactly one direction."""
        likelihood = self.budget.metered(self.likelihood(self.compiled))
        curvature = quadratic_at(likelihood, peak.shape.centre, peak.shape.factor, 1e-3, 1e-4).curvature
        return bool(np.sum(np.abs(np.linalg.eigvalsh(curvature)) < RIDGE_SHARE) == 1)

    def _on_ridge(self, point: Array) -> Saddle | None:
        found = along_ridge(self.posterior, point, self.compiled.search_density.scale)
        if found is None:
            return None
        point, log_section, log_length, curvature = found
        terms = self._about_posterior(point, log_section - self.log_count / 2, curvature)
        # The data do not narrow the direction along the ridge, so it is not counted as a dimension.
        terms["dimension"] += self.log_count / 2
        return Saddle(terms | {"ridge": log_length}, _place(self.compiled, point))

    def saddles(self, search: Search) -> list[Saddle]:
        """One for each of the search's peaks, or one for a ridge."""
        modes = search.smooth_peaks
        may_be_ridge = self.dim > 1 and self.density.model_graph.n_obs
        if may_be_ridge and (not modes or (len(modes) == 1 and self._is_ridge(modes[0]))):
            ridge = self._on_ridge(modes[0].shape.centre if modes else search.highest)
            if ridge is not None:
                return [ridge]
        return [self.at_peak(mode) for mode in modes]

    def terms(self, search: Search) -> Terms | None:
        """None if there is nothing smooth to expand about."""
        saddles = self.saddles(search)
        return {name: float(value) for name, value in sum_saddles(saddles).items()} if saddles else None

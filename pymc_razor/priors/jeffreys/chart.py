"""Coordinates for the swapped variables, and a regular point from which to explore them."""

from collections.abc import Mapping, Sequence

import numpy as np

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.surgery import depends, stabilise, substitute, total
from pymc_razor.errors import RazorError, SingularFisherError, quoted
from pymc_razor.information.matrix import ILL_CONDITIONED, SMALLEST_EIGENVALUE, Information, correlation_spectrum
from pymc_razor.model.coordinates.coordinates import Coordinates
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.coordinates.prior_draws import prior_draws
from pymc_razor.model.reading.model_graph import ModelGraph
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.integration.normalise import probes
from pymc_razor.numerics.search.climbing import batched_bfgs

CANDIDATES = 512
BATCH = 8


def _entry_names(supports: Mapping[str, Support]) -> list[str]:
    return [
        f"{name}{list(index) if index else ''}"
        for name, support in supports.items()
        for index in np.ndindex(support.free_shape)
    ]


def _singular_error(matrix: Array, entries: Sequence[str]) -> SingularFisherError:
    values, vectors = correlation_spectrum(matrix)
    if unused := [entry for entry, value in zip(entries, np.diag(matrix), strict=True) if not value > 0]:
        return SingularFisherError(
            f"The likelihood does not change smoothly with {quoted(unused)} at any point that was tried, so "
            "Jeffreys' prior is zero. Give it a proper prior and leave it out of `var_names`, or, if it matters "
            "only in some range, give `bounds` or an `initval` there."
        )
    null = vectors[:, : max(1, np.sum(values < SMALLEST_EIGENVALUE * len(values)))]
    involved = np.flatnonzero(np.linalg.norm(null, axis=1) > 1e-4).tolist()
    direction = null[:, 0] / np.sqrt(np.diag(matrix))
    direction /= direction[involved][np.argmax(np.abs(direction[involved]))]
    step = ", ".join(f"{entries[i]} by {direction[i]:+.3g}" for i in involved if abs(null[i, 0]) > 1e-4)
    return SingularFisherError(
        f"The data cannot tell {quoted(entries[i] for i in involved)} apart: moving {step} leaves the likelihood "
        "unchanged, so Jeffreys' prior is zero. Remove or fix one of them, give it a proper prior, or centre "
        "predictors that are nearly collinear."
    )


class Chart:
    """The swapped variables' coordinates, followed by those of the kept variables that matter to them.

    Attributes
    ----------
    own : int
        The number of coordinates that belong to swapped variables.
    centre : array
        A point at which the information is regular, near the posterior's mode if one is found.
    scale : array
        For each coordinate, a distance over which the information may change.
    """

    def __init__(
        self,
        model_graph: ModelGraph,
        supports: Mapping[str, Support],
        information: Information,
        allowed: Tensor,
        rng: np.random.Generator,
    ) -> None:
        self.model_graph, self.supports, self.rng = model_graph, supports, rng
        matrix = information.matrix(list(supports))
        kept = [n for n, v in model_graph.free.items() if n not in supports and depends(matrix + allowed, {v.symbol})]
        needed = model_graph.with_parents(kept)
        self.kept = [name for name in model_graph.free if name in needed and name not in supports]
        transforms = {name: support.transform() for name, support in supports.items()}
        self.coordinates = Coordinates(model_graph, [*supports, *self.kept], transforms)
        self.own = sum(support.size for support in supports.values())
        self.kept_draws = self._kept_draws()
        self._program = Program(self.coordinates.examples, stabilise(self.coordinates.express([matrix, allowed])))
        self.centre = self._regular_point()
        self.scale = np.ones(self.coordinates.dim)

    def _kept_draws(self) -> Array:
        if not self.kept:
            return np.empty((CANDIDATES, 0))
        x = self.coordinates.unconstrained(prior_draws(self.model_graph, CANDIDATES, self.rng), self.rng)[:, self.own :]
        x = np.where(np.isfinite(x), x, self.coordinates.initial[self.own :])
        # A variable without a sampler is tried around its initial value.
        return x + (np.ptp(x, axis=0) == 0) * self.rng.standard_normal(x.shape)

    def _regular_point(self) -> Array:
        initial = self.coordinates.initial
        # The first candidates are near the initial point; the later ones try every order of magnitude.
        reach = np.linspace(0, 1, CANDIDATES)[:, None] * self.rng.uniform(-10, 6, (CANDIDATES, self.own))
        x = np.hstack([initial[: self.own] + 10**reach * self.rng.standard_normal(reach.shape), self.kept_draws])
        x[0], x[1:BATCH, self.own :] = initial, initial[self.own :]
        best: tuple[tuple[int, float], Array, Array] | None = None
        for batch in np.split(x, CANDIDATES // BATCH):
            for point, matrix, is_allowed in zip(batch, *self._program(*self.coordinates.split(batch)), strict=True):
                if is_allowed and np.isfinite(matrix).all():
                    values = correlation_spectrum(np.where(np.abs(matrix) > 1e-250, matrix, 0))[0]
                    if values[0] > ILL_CONDITIONED:
                        return point
                    merit = (int(np.sum(values > SMALLEST_EIGENVALUE * self.own)), float(values[0]))
                    best = (merit, point, matrix) if best is None or merit > best[0] else best
        if best is None:
            raise RazorError(
                f"No values of {quoted(self.supports)} were found at which the likelihood is defined and the "
                f"constraints hold. At the initial point {self.model_graph.explain_impossible({}) or 'they do not'}. "
                "Check that the data are finite, or give an `initval` or `bounds` in the allowed region."
            )
        if best[0][0] < self.own:
            raise _singular_error(best[2], _entry_names(self.supports))
        return best[1]

    def values(self, point: Array) -> dict[Tensor, Array]:
        """The symbols' values at a point, and the initial ones for variables outside the chart."""
        natural = self.coordinates.natural(point[None])
        return self.model_graph.examples | {
            self.model_graph.free[name].symbol: value[0] for name, value in natural.items()
        }

    def fix_others(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """Put every variable that is outside the chart at its initial value."""
        others = [v for v in self.model_graph.free.values() if v.name not in self.coordinates.inputs]
        return substitute(graphs, {v.symbol: v.initial for v in others})

    def density(self, graph: Tensor, names: Sequence[str]) -> Tensor:
        """Express a log density of these variables as one of their coordinates."""
        return total([*self.coordinates.express([graph]), *(self.coordinates.log_jacobians[name] for name in names)])

    def recentre(self, log_posterior: Tensor | None) -> None:
        """Move to the mode of `log_posterior` over the swapped variables, and take the scales there."""
        own = np.arange(self.own)
        if log_posterior is not None:
            graph = self.density(self.fix_others([log_posterior])[0], list(self.supports))
            target = Budget().metered(CompiledDensity(self.coordinates, graph).target().restricted(own, self.centre))
            starts = self.centre[own] + np.vstack([np.zeros(self.own), self.rng.standard_normal((3, self.own))])
            points, log_densities, _ = batched_bfgs(target, starts, self._scales())
            # A posterior without a peak, as from a single observation, is no guide.
            moved = np.r_[points[np.argmax(log_densities)], self.centre[self.own :]]
            if np.isfinite(log_densities.max()) and np.all(np.abs(moved[own][~self._unbounded_axes()]) < 100):
                self.centre = moved
        self.scale[own] = self._scales()

    def _unbounded_axes(self) -> Array:
        """Which coordinates are natural values themselves, and not logarithms or logits."""
        flags = []
        for support in self.supports.values():
            flag = (np.isinf(support.lower) & np.isinf(support.upper))[tuple(map(slice, support.free_shape))]
            if support.order:
                flag = flag & (np.arange(support.shape[-1]) == 0)
            flags.append(np.ravel(flag))
        return np.concatenate(flags)

    def _scales(self) -> Array:
        """On an unbounded axis, the distance that one observation can resolve."""
        matrix = self._program(*self.coordinates.split(self.centre[None]))[0][0]
        resolved = np.sqrt(max(self.model_graph.n_obs, 1) / np.diag(matrix))
        return np.where(self._unbounded_axes() & np.isfinite(resolved) & (resolved > 0), resolved, 1.0)

    def probes(self) -> Array:
        """Points about the centre, with the kept variables drawn from their priors."""
        x = probes(self.centre[: self.own], self.scale[: self.own], self.rng)
        return np.hstack([x, self.kept_draws[: len(x)]])

"""ln R at any sample sizes: by cubature in few dimensions, and otherwise by sampling."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import Diagnostic, failed
from pymc_razor.estimators.checks import Sample, check_sample
from pymc_razor.estimators.integrate import as_rows, integrate
from pymc_razor.estimators.methods import Options
from pymc_razor.model.audits.density import TOLERANCE as GAP
from pymc_razor.model.coordinates.prior_draws import PriorSampler
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.statistics import effective_size
from pymc_razor.numerics.core.stretching import Stretch
from pymc_razor.numerics.core.target import log_sum_exp, normalised, resample
from pymc_razor.numerics.curves.cubature import MOST_DIMENSIONS
from pymc_razor.numerics.curves.estimates import DRAWS, Estimate, Points, mean_energy
from pymc_razor.numerics.curves.family import log_integrand, weighted_sum
from pymc_razor.numerics.curves.landscape import Landscape
from pymc_razor.numerics.curves.sweep import by_cubature, by_importance, reweighted
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.planning.constant import prior_constant
from pymc_razor.planning.problem import AtOneSize, RazorProblem, nowhere
from pymc_razor.priors.maxent.accuracy import numerical_errors

# What the cubature aims at. The other errors must fit beside it within the 1e-3 that is promised.
TOLERANCE = 7e-4
# Values of the discrete variables that are summed one by one, with and without continuous ones beside them.
MOST_BRANCHES = 128
MOST_TERMS = 4096
REFINEMENTS = 3
# Draws of the prior that audit an integral, the highest few of which are cut down, and what approximate draws may add.
AUDITED, CLIPPED, DRAWS_ERROR = 1024, 32, 0.01
# Standard errors that count as a bound.
SURE = 3.0
# The divergence's digits are checked at sample sizes this ratio apart, on so many points each.
CHECK_RATIO = 10.0
CHECKED = 8
# Of N D, for each observation.
ROUNDING = 4e-15
# A point has run out of digits if moving a coordinate by this share of itself changes nothing.
FRAYED = 3e-4


@dataclass(frozen=True)
class Value:
    """ln R at one sample size."""

    log_value: float
    error: float
    method: str
    diagnostics: tuple[Diagnostic, ...] = ()
    is_bounded: bool = False
    """Whether `error` is a bound, and not a standard error."""
    energy: tuple[float, float] = (np.nan, np.nan)
    """The mean of -N D under the normalised integrand, and its error."""


def _rungs(sizes: Array) -> Array:
    """The first and last of the ascending `sizes`, and enough between them."""
    steps = np.floor(np.log(sizes / sizes[0]) / np.log(CHECK_RATIO))
    return np.union1d(sizes[np.unique(steps, return_index=True)[1]], sizes[-1:])


class Curve:
    """One problem's razor, for sample sizes within the range of the ascending `sizes`.

    Errors beyond `precision` are flagged. Sampling goes on to the smaller error `aim`, if that is given.
    """

    def __init__(
        self, problem: RazorProblem, sizes: Array, precision: float, rng: np.random.Generator, aim: float | None = None
    ) -> None:
        self.problem, self.precision = problem, precision
        self.log_mass, self._mass_error, self._is_mass_bounded = prior_constant(problem.posterior)
        self._aim = aim or np.sqrt(precision**2 - min(self._mass_error, 0.8 * precision) ** 2)
        self._sizes, self._hints = sizes, problem.coordinates.initial[None]
        self._smooth = np.setdiff1d(np.arange(problem.dim), problem.coordinates.discrete_axes)
        self._most = MOST_BRANCHES if self._smooth.size else MOST_TERMS
        self._is_small = len(self._smooth) <= MOST_DIMENSIONS and problem.branches(self._most) is not None
        # In few dimensions the result never depends on the seed, even if the cubature has to give up.
        self.rng = np.random.default_rng(0) if self._is_small else rng
        self._refinements, self.typical = 0, self._hints
        """Points that are typical of the sizes that were last asked for."""
        while not problem.coordinates.discrete_axes and self._refine(*self._about_peaks()):
            pass

    @cached_property
    def landscape(self) -> Landscape:
        compiled = self.problem.compiled
        return Landscape(
            self.problem.family, compiled.search_density, self._hints, compiled.clues.draws, self._sizes, self.rng
        )

    @cached_property
    def _branches(self) -> list[tuple[Landscape | None, Array, float]]:
        """Without a landscape where nothing is left to integrate."""
        problem, axes = self.problem, self._smooth
        if axes.size and not problem.coordinates.discrete_axes and not self._stretch:
            return [(self.landscape, problem.coordinates.initial, 0.0)]
        branches = problem.branches(self._most) or []
        if not axes.size:
            return [(None, point, log_weight) for _, point, log_weight in branches]
        search_density, hints = (
            SearchDensity(problem.compiled.search_density.centre[axes], problem.compiled.search_density.scale[axes]),
            self._hints[:, axes],
        )
        draws = problem.compiled.clues.restricted(axes, problem.coordinates.initial).draws
        if stretch := self._stretch:
            branches = [(family.stretched(stretch), point, log_weight) for family, point, log_weight in branches]
            search_density, hints, draws = (
                stretch.search_density(search_density),
                stretch.forward(hints),
                stretch.forward(np.asarray(draws)),
            )
        return [
            (Landscape(family, search_density, hints, draws, self._sizes, self.rng), point, log_weight)
            for family, point, log_weight in branches
        ]

    @cached_property
    def _stretch(self) -> Stretch | None:
        """For the cubature, of the smooth coordinates. A spike in one of them is a thin sheet across the others."""
        spikes = self.problem.compiled.clues.spikes if self._smooth.size else None
        return spikes and spikes.restricted(self._smooth)

    def _about_peaks(self) -> tuple[Array, Array]:
        """Points at which the divergence matters, and the sample size at which each does."""
        if not self.problem.dim:
            return self._hints[:1], self._sizes[-1:]
        offsets = np.vstack(
            [np.zeros(self.problem.dim), np.random.default_rng(0).normal(0, 1.5, (3, self.problem.dim))]
        )
        found = [
            (shape.centre + offsets @ shape.factor.T, np.full(len(offsets), n))
            for n in _rungs(self._sizes)[::-2]
            for shape in list(self.landscape.shapes(float(n)).values())[:4]
        ]
        x, sizes = map(np.concatenate, zip(*found, strict=True))
        # Where there is no mass, an error in the divergence is harmless.
        log_densities = np.array(
            [self.landscape.target(n).value(point[None])[0] for point, n in zip(x, sizes, strict=True)]
        )
        tops = log_densities[:: len(offsets)].repeat(len(offsets))
        if not np.isfinite(tops).any():
            raise nowhere(self.problem)
        matters = log_densities > tops - 10 - 3 * self.problem.dim
        return x[matters], sizes[matters]

    def _refine(self, x: Array, sizes: Array) -> bool:
        if self._refinements == REFINEMENTS or not self.problem.refine(x, sizes):
            return False
        self._refinements += 1
        self._hints = np.vstack([self._hints[:1], x[:: max(1, len(x) // 8)]])
        self._forget()
        return True

    def _forget(self) -> None:
        for name in ("landscape", "_branches", "_from_prior"):
            vars(self).pop(name, None)

    @cached_property
    def _from_prior(self) -> Array:
        """The fits at draws of the prior itself, if there are any."""
        problem, rng = self.problem, np.random.default_rng(0)
        sampler = PriorSampler(problem.posterior.model_graph, problem.posterior.names)
        x = problem.coordinates.unconstrained(sampler(AUDITED, rng), rng) if self._smooth.size else np.empty((0, 0))
        if not sampler.is_complete or not len(x := x[np.isfinite(x).all(axis=1)]):
            return np.empty((len(problem.lengths), 0))
        prior, fits = problem.family.parts(x)
        return np.nan_to_num(fits[:, prior > -np.inf], nan=-np.inf, neginf=-np.inf)

    def _misses_mass(self, n: float, estimate: Estimate) -> bool:
        """The audit of a rule about the known peaks: whether the prior's own draws show more mass than it found."""
        fits = self._from_prior
        if fits.shape[1] < 8 * CLIPPED:
            return False
        log_densities = log_integrand(np.zeros(fits.shape[1]), fits, self.problem.family.loads(np.array([n])))[0]
        # Cutting the highest few down makes the mean too small, and its error dependable.
        weights = np.exp(np.minimum(log_densities - (top := np.sort(log_densities)[-CLIPPED]), 0))
        least = top + np.log(weights.mean() - 5 * weights.std() / np.sqrt(len(weights))) - DRAWS_ERROR
        return bool(least > estimate.log_value - self.log_mass + 4 * (estimate.error + self._mass_error))

    def _in_full(self, points: Points, branch: Array) -> tuple[Points, float]:
        """With the discrete variables' values in `branch`, and the mass so near a bound that few digits are left.

        About as much as that is lost beyond it.
        """

        def embed(x: Array) -> Array:
            full = np.tile(branch, (len(x), 1))
            full[:, self._smooth] = self._stretch.backward(x) if self._stretch else x
            return full

        frayed = 0.0
        if points.fringe:
            x, shares = embed(points.fringe[0]), points.fringe[1]
            steps = FRAYED * np.eye(self.problem.dim)[self._smooth, None] * np.maximum(np.abs(x), 1)
            values = self.problem.raveled(np.vstack([x, *(x + steps)])).reshape(1 + len(steps), len(x), -1)
            frayed = float(shares @ (values[1:] == values[0]).all(axis=2).any(axis=0))
        return Points(embed(points.draws), embed(points.undefined)), frayed

    def _by_cubature(self, sizes: Array) -> dict[float, Estimate]:
        """Summed over the values of the discrete variables. Sizes at which it falls short are left out."""
        parts: dict[float, list[Estimate]] = {float(n): [] for n in sizes}
        for landscape, point, log_weight in self._branches:
            if landscape is None:
                prior, fits = self.problem.family.parts(point[None])
                log_densities = log_integrand(prior, fits, self.problem.family.loads(sizes))[:, 0]
                only = Points(np.empty((1, 0)), np.empty((0, 0)))
                found = {
                    n: Estimate(float(h), 0.0, only, (h - prior[0], 0.0))
                    for n, h in zip(parts, log_densities, strict=True)
                }
            else:
                found = by_cubature(landscape, sizes, min(TOLERANCE, 0.7 * self._aim))
            shared = {points: self._in_full(points, point) for points in {part.points for part in found.values()}}
            for n, part in found.items():
                points, frayed = shared[part.points]
                parts[n].append(Estimate(part.log_value + log_weight, part.error + frayed, points, part.energy))
        results = {n: _sum_estimates(some) for n, some in parts.items()}
        return {n: result for n, result in results.items() if result and result.error <= self.precision}

    def _integrate(self, n: float, precision: float) -> tuple[Estimate, Value, Array]:
        """As the evidence is estimated. The last result is its chains."""
        problem = self.problem
        is_ridged = (
            not problem.coordinates.discrete_axes and self.landscape.is_smooth and not self.landscape.is_regular(n)
        )
        peak = next(iter(self.landscape.shapes(n).values())).centre if is_ridged else None
        peaks = [] if problem.coordinates.discrete_axes else self.landscape.massive(n).values()
        hints = np.vstack([self._hints, *(mode.shape.centre for mode in peaks)])
        starts = problem.coordinates.natural(hints[1:]) if len(hints) > 1 else {}
        result = integrate(problem.posterior_at(n, peak), Options(precision, self.rng, starts=starts, most_draws=8192))
        if result.log_value == -np.inf:
            raise nowhere(problem)
        x = problem.coordinates.unconstrained(as_rows(result.draws), self.rng) if result.draws else hints
        # The errors of the constants are added later, in proportion to the sample size.
        chains = x.reshape(max(map(len, result.draws.values()), default=1), -1, problem.dim)
        points = Points(self.rng.permutation(x)[:DRAWS], x[:0])
        estimate = Estimate(result.log_value, result.sampling_error, points, self._energy(n, chains, np.zeros(len(x))))
        return estimate, Value(result.log_value, result.sampling_error, result.method, result.diagnostics), chains

    def _energy(self, n: float, chains: Array, log_weights: Array) -> tuple[float, float]:
        family = self.problem.family
        energies = weighted_sum(family.fits, list(family.loads(n))).value(chains.reshape(-1, self.problem.dim))
        mean, error = mean_energy(log_weights, energies)
        if not error > 0:
            return mean, 0.0 if len(energies) > DRAWS else np.inf
        return mean, error * np.sqrt(max(len(energies) / effective_size(energies.reshape(chains.shape[:2])), 1))

    def _by_sampling(self, sizes: Array) -> dict[float, tuple[Estimate, Value]]:
        """Importance sampling, if the evidence's estimators confirm it at both ends, and those estimators elsewhere."""
        problem, precision = self.problem, self._aim
        quick: dict[float, Estimate] = {}
        if (
            len(sizes) > 2
            and not problem.coordinates.discrete_axes
            and not self._stretch
            and self.landscape.is_complete
        ):
            quick = by_importance(self.landscape, sizes, min(precision, 0.02), self.rng)
        full = {n: self._integrate(n, precision) for n in dict.fromkeys([*quick][:1] + [*quick][-1:])}
        results = {}
        if all(
            not check.diagnostics
            and abs(check.log_value - quick[n].log_value) < 4 * np.hypot(check.error, quick[n].error)
            for n, (_, check, _) in full.items()
        ):
            sound = {
                n: found for n, found in quick.items() if found.error <= precision and not self._misses_mass(n, found)
            }
            results = self._judge(sound, "importance")
        home = None
        for n in (n for n in map(float, sizes) if n not in results):
            if home is not None and n not in full and not full[home][1].diagnostics:
                estimate, value, chains = full[home]
                steps = problem.family.loads(n) - problem.family.loads(home)
                x = chains.reshape(-1, problem.dim)
                ratios = sum(step * fit.value(x) for step, fit in zip(steps, problem.family.fits, strict=True) if step)
                near = reweighted(estimate, chains, ratios := np.where(np.isnan(ratios), -np.inf, ratios), self.rng)
                if near and near.error <= precision and n < 2 * home:
                    near = replace(near, energy=self._energy(n, chains, ratios))
                    results[n] = near, replace(value, log_value=near.log_value, error=near.error)
                    continue
            has_neighbour = np.any((sizes > n) & (sizes < 2 * n))
            home, full[n] = n, full.get(n) or self._integrate(n, precision * (0.6 if has_neighbour else 1))
            results[n] = full[n][:2]
        return results

    def _judge(self, found: dict[float, Estimate], method: str) -> dict[float, tuple[Estimate, Value]]:
        """Each estimate with its value, which has the flags of its points. Without parameters there are none."""
        sizes = {estimate.points: n for n, estimate in found.items() if self.problem.dim}
        flags = {
            points: check_sample(Sample(AtOneSize(self.problem, n), points.draws[None], list(points.undefined)))
            for points, n in sizes.items()
        }
        return {
            n: (one, Value(one.log_value, one.error, method, flags.get(one.points, ()))) for n, one in found.items()
        }

    def _slips(self, x: Array, at: Array, sizes: Array) -> Array:
        """The error in N D at `sizes`, from points `x` that are typical of the sizes `at`."""
        rungs, errors = np.unique(at), self.problem.errors(x)
        means = np.array([errors[at == n].mean(axis=0) for n in rungs])
        above = np.searchsorted(rungs, sizes)
        nearby = np.maximum(means[above], means[np.where(rungs[above] == sizes, above, above - 1)])
        loads = self.problem.family.loads(sizes)
        return np.where(loads > 0, loads * (nearby + ROUNDING), 0).sum(axis=1)

    def __call__(self, sizes: Array) -> list[Value]:
        """At the ascending `sizes`."""
        exact = self._by_cubature(sizes) if self._is_small else {}
        if self._is_small and not self._smooth.size and not exact:
            raise nowhere(self.problem)
        exact = {n: estimate for n, estimate in exact.items() if not self._misses_mass(n, estimate)}
        found = self._judge(exact, "cubature")
        found |= self._by_sampling(np.array([n for n in sizes if n not in exact]))
        typical = {n: found[n][0].points.draws[:CHECKED] for n in _rungs(sizes)}
        x, at = np.vstack(list(typical.values())), np.repeat(list(typical), [len(x) for x in typical.values()])
        if (gap := self.problem.gap(x[[0, -1]])) and self.problem.take_literally():
            self._forget()
            return self(sizes)
        if gap:
            flag = failed("density", gap, GAP)
            found = {n: (a, replace(b, diagnostics=(*b.diagnostics, flag))) for n, (a, b) in found.items()}
        slips = self._slips(x, at, sizes)
        wanted = np.array([max(found[n][1].error / 3, 1e-4) for n in sizes])
        if not np.all(slips <= wanted + ROUNDING * sizes) and self._refine(x, at):
            return self(sizes)
        slips += self._from_normalisers(x, at, sizes)
        self.typical = x
        return [self._complete(*found[n], slip) for n, slip in zip(sizes, slips, strict=True)]

    def _from_normalisers(self, x: Array, at: Array, sizes: Array) -> Array:
        """The error that maximum-entropy distributions bring, from points `x` that are typical of the sizes `at`."""
        model_graph, errors = self.problem.posterior.model_graph, np.zeros(len(sizes))
        for n in np.unique(at):
            values = self.problem.coordinates.natural(x[at == n]) if self.problem.dim else {}
            found = numerical_errors(model_graph, values).items()
            each = [error * (1 if name in model_graph.free else sizes / self.problem.count) for name, error in found]
            is_near = np.abs(np.log(sizes / n)) <= np.log(CHECK_RATIO)
            errors = np.maximum(errors, is_near * sum(each))
        return errors

    def _complete(self, estimate: Estimate, value: Value, slip: float) -> Value:
        """With the errors of the divergence and of the prior's constant."""
        constant, flags = self._mass_error, value.diagnostics
        if not slip <= self.precision:
            flags += (failed("expectation", slip, self.precision),)
        if not constant <= (limit := min(0.8 * self.precision, LARGEST_ERROR)):
            flags += (failed("normaliser", constant, limit),)
        if is_bounded := value.method == "cubature":
            error = value.error + constant * (1 if self._is_mass_bounded else SURE)
        else:
            error = np.hypot(value.error, constant)
        error += slip + ROUNDING * abs(value.log_value)
        error, energy = float(error) if error >= 0 else np.inf, (estimate.energy[0], estimate.energy[1] + slip)
        return Value(value.log_value - self.log_mass, error, value.method, flags, is_bounded, energy)


def _sum_estimates(parts: list[Estimate]) -> Estimate | None:
    parts = [part for part in parts if part.log_value > -np.inf]
    if len(parts) < 2:
        return next(iter(parts), None)
    logs, rng = np.array([part.log_value for part in parts]), np.random.default_rng(0)
    shares = normalised(logs)
    chosen = rng.permutation(resample(shares, DRAWS, rng))
    draws = np.array([parts[i].points.draws[k % len(parts[i].points.draws)] for k, i in enumerate(chosen)])
    error = sum(share * part.error for share, part in zip(shares, parts, strict=True) if share > 1e-12)
    means, errors = np.array([part.energy for part in parts]).T
    mean, spread = mean_energy(logs, means, error)
    points = Points(draws, parts[int(shares.argmax())].points.undefined)
    return Estimate(
        float(log_sum_exp(logs)), float(error), points, (mean, spread + shares[shares > 0] @ errors[shares > 0])
    )

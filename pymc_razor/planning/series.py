"""The razor's series (Balasubramanian 1997, Eq. 12), about each saddle, checked against the integral."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_razor.array_types import Array
from pymc_razor.diagnostics import failed
from pymc_razor.estimators.expansion import Expansion, Saddle, Terms, sum_saddles
from pymc_razor.model.posterior.compiled import CompiledPosterior
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.target import Target, normalised
from pymc_razor.numerics.curves.family import weighted_sum
from pymc_razor.numerics.search.modes import Search
from pymc_razor.planning.curve import Curve, Value
from pymc_razor.planning.design import entry_names

ORDER = ("fit", "dimension", "robustness", "volume", "prior", "curvature", "boundary", "ridge", "other_maxima")
PLAIN = ("fit", "dimension", "robustness", "volume", "curvature")
# Saddles without mass are reported too, as long as there are no more than this in all.
FEW_SADDLES = 8


class _RazorExpansion(Expansion):
    """The expansion of the evidence, with -N D in place of the log likelihood."""

    def __init__(self, curve: Curve) -> None:
        super().__init__(curve.problem.posterior, Budget(), curve.rng)
        self.curve, self.compiled, self.n = curve, curve.problem.compiled, 1.0
        self._plain: tuple[float, Saddle] | None = None
        self._fits = {self.compiled: list(curve.problem.family.fits)}

    def likelihood(self, compiled: CompiledPosterior) -> Target:
        if compiled not in self._fits:
            self._fits[compiled] = self.curve.problem.fits(compiled)
        return weighted_sum(self._fits[compiled], list(self.curve.problem.family.loads(self.n)))

    @property
    def posterior(self) -> Target:
        return self.curve.landscape.target(self.n)

    def at(self, n: float) -> tuple[Terms, dict[int, Saddle]]:
        """The terms, and the saddles under their numbers, of which there may be none. Calls must have ascending n."""
        self.n, self.log_count = n, np.log(n)
        if not self.dim:
            fit = float(self.likelihood(self.compiled).value(np.empty((1, 0)))[0])
            terms = {"fit": fit, "dimension": 0.0, "robustness": 0.0, "volume": 0.0, "curvature": 0.0}
            return terms, {0: Saddle(terms, {})}
        landscape = self.curve.landscape
        if self._plain and landscape.is_simple and len(landscape.family.fits) == 1:
            return self._rescale(*self._plain)
        massive, highest = landscape.massive(n), next(iter(landscape.shapes(n).values())).centre
        found = dict(zip(massive or [0], self.saddles(Search(tuple(massive.values()), highest)), strict=False))
        if not found:
            return self.leading_terms(highest), {}
        if len(peaks := landscape.peaks(n)) <= FEW_SADDLES:
            found |= {i: self._faint(self.at_peak(peak)) for i, peak in peaks.items() if i not in massive}
        distinct: dict[int, Saddle] = {}
        for i, saddle in found.items():
            # Two peaks of the posterior may lie beside one maximum of the likelihood.
            if not any(np.allclose(_place(saddle), _place(other), 1e-7, 1e-9) for other in distinct.values()):
                distinct[i] = saddle
        if [tuple(saddle.terms) for saddle in distinct.values()] == [PLAIN]:
            self._plain = n, next(iter(distinct.values()))
        return sum_saddles(sorted(distinct.values(), key=lambda saddle: -sum(saddle.terms.values()))), distinct

    def _rescale(self, smaller: float, saddle: Saddle) -> tuple[Terms, dict[int, Saddle]]:
        """Under Jeffreys' prior a saddle stays where it is, and once it is clear of the bounds its terms only scale."""
        terms, ratio = dict(saddle.terms), self.n / smaller
        terms["fit"] *= ratio
        terms["dimension"] = -self.dim / 2 * self.log_count
        terms["curvature"] /= ratio
        return terms, {0: replace(saddle, terms=terms)}

    def _faint(self, saddle: Saddle) -> Saddle:
        """A peak that is about to vanish has an endless correction, which must not give it mass."""
        is_wild = abs(saddle.terms["curvature"]) > self.dim
        return replace(saddle, terms=saddle.terms | {"curvature": 0.0}) if is_wild else saddle


def _place(saddle: Saddle) -> Array:
    return np.concatenate([np.zeros(0), *map(np.ravel, saddle.place.values())])


def _check(terms: Terms, has_saddle: bool, check: Value, precision: float) -> Value:
    log_value = float(sum(terms.values()))
    if not has_saddle:
        return Value(log_value, np.inf, "series", (failed("no_maximum", 0, 1),))
    gap = abs(log_value - check.log_value)
    error = gap + check.error if check.is_bounded else float(np.hypot(gap, check.error))
    flags = () if error <= precision else (failed("truncation", error, precision),)
    return Value(log_value, error, "series", check.diagnostics + flags)


def series(curve: Curve, sizes: Array, checks: list[Value], precision: float) -> tuple[list[Value], xr.Dataset]:
    """The series at the ascending `sizes`, and along `n` its terms and each saddle's place and share.

    Saddles are numbered in the order in which they come to lead, or else by share.
    """
    expansion = _RazorExpansion(curve)
    terms, saddles = zip(*((dict(row), some) for row, some in map(expansion.at, sizes.tolist())), strict=True)
    for row in terms if curve.problem.posterior.prior_potentials else ():
        key = "volume" if "volume" in row else "prior"
        row[key] = row.get(key, 0.0) - curve.log_mass
    numbers = sorted({i for some in saddles for i in some})
    labels = [label for v in curve.problem.coordinates.variables for label in entry_names(v.name, v.initial.shape)]
    share, place = np.zeros((len(sizes), len(numbers))), np.full((len(sizes), len(numbers), len(labels)), np.nan)
    for row, some in enumerate(saddles):
        if columns := [numbers.index(i) for i in some]:
            share[row, columns] = normalised(np.array([sum(saddle.terms.values()) for saddle in some.values()]))
            place[row, columns] = [_place(saddle) for saddle in some.values()]
    leaders = [int(row.argmax()) for row in share if row.any()]
    order = list(dict.fromkeys([*leaders, *map(int, np.argsort(-share.max(axis=0), kind="stable"))]))
    details = xr.Dataset(
        {name: ("n", [row.get(name, 0.0) for row in terms]) for name in ORDER if any(name in row for row in terms)}
        | {"share": (("n", "saddle"), share[:, order]), "place": (("n", "saddle", "parameter"), place[:, order])},
        coords={"saddle": np.arange(len(order)), "parameter": np.array(labels, dtype=str)},
    )
    return [_check(*row, precision) for row in zip(terms, map(bool, saddles), checks, strict=True)], details

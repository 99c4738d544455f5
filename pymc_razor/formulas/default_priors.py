"""Linear models under the default priors of Rouder et al. (2012): their evidences, and the same as PyMC models.

Given its g's a model is Gaussian, and all its coefficients and its noise integrate in closed form. The rows are reduced
to their products once for all sub-models, and only the few g's of each are integrated numerically.
"""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse, special

from pymc_razor.array_types import Array, Tensor
from pymc_razor.comparison.averaging import as_auxiliary
from pymc_razor.errors import RazorError, quoted
from pymc_razor.formulas.coding import columns, contrasts, groups_of, sparse_columns
from pymc_razor.formulas.terms import Formula, Term
from pymc_razor.model.posterior.sharing import share_by_default
from pymc_razor.numerics.core.budget import Budget
from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Integral, Target
from pymc_razor.numerics.integration.integrator import Integrator
from pymc_razor.numerics.integration.routes import automatic
from pymc_razor.numerics.integration.survey import Survey
from pymc_razor.numerics.laplace.banded import BandFactor
from pymc_razor.numerics.laplace.ordering import BandLayout
from pymc_razor.numerics.quadrature.line import quadrature
from pymc_razor.numerics.search.clues import Clues

SCALES = {"factors": 1 / 2, "groups": 1.0, "numeric": 2**0.5 / 4}
SHARED = ("intercept_z", "log_sigma_z")
# The first panels for a lone g, in ln(g / r^2). Below them its prior has no mass, and above them the likelihood none.
EDGES = np.array([-5.5, -3, -1, 1, 3, 6, 10, 16, 24, 40, 60])
# Numbers in the matrices of one batch of points.
LARGEST_BATCH = 2**21
# Coefficients outside the largest group term, which make a dense matrix.
MOST_DENSE = 2000


def _as_scales(scales: object, terms: Sequence[Term]) -> dict[str, float]:
    """The r of each term. That of the numeric ones is the same for all."""
    given = {} if scales is None else scales
    if not isinstance(given, Mapping) or not all(
        isinstance(r, numbers.Real) and 0 < float(r) < np.inf for r in given.values()
    ):
        raise RazorError("`scales` must be a dict of positive numbers, such as {'factors': 1.0}.")
    known = [*SCALES, *(term.name for term in terms if not term.is_numeric)]
    if unknown := [name for name in given if name not in known]:
        raise RazorError(
            f"`scales` names {quoted(unknown)}. Choose from {quoted(known)}. Numeric terms have one scale."
        )
    kinds = {term.name: "groups" if term.groups else "numeric" if term.is_numeric else "factors" for term in terms}
    return {name: float(given.get(name, given.get(kind, SCALES[kind]))) for name, kind in kinds.items()}


def _safe(name: str) -> str:
    """PyMC takes no slash in a name, and reads two colons as the mark of a nested model. Our own names are taken."""
    name = name.replace("/", "\N{DIVISION SLASH}").replace("::", ":")
    return f"{name}_column" if name in ("sigma", "Intercept", "intercept", "log_sigma", "numeric", *SHARED) else name


@dataclass(frozen=True)
class _Block:
    """Coefficients that share one g."""

    places: Array
    precision: Array
    """That of their prior, where g and sigma are 1. A vector stands for a diagonal."""
    scale: float


class DefaultPriors:
    """All the linear models that can be made of a formula's terms."""

    def __init__(self, formula: Formula, scales: object) -> None:
        self.formula, terms = formula, (*formula.common, *formula.grouped)
        if formula.outcomes is None or not np.isfinite(formula.outcomes).all():
            raise RazorError(
                f"The response {formula.response!r} is not a finite number in every row. For other outcomes give a "
                "`family`, with `priors`."
            )
        self.scales = _as_scales(scales, terms)
        self._offset = sum(offset.values[:, 0] for offset in formula.offsets) + np.zeros(len(formula.data))
        y = formula.outcomes - self._offset
        self._mean, self._spread = y.mean(), y.std()
        z = (y - self._mean) / self._spread
        fixed = np.hstack([np.ones((len(y), 1)), *map(columns, formula.common)])
        if not np.std(z - fixed @ np.linalg.lstsq(fixed, np.nan_to_num(z))[0]) > 1e-6:
            raise RazorError(
                f"The terms give the response {formula.response!r} without any noise, so the evidence is infinite. "
                "Check that no predictor is made from the response."
            )
        parts = [np.ones((len(y), 1)), *map(sparse_columns, terms)]
        ends = np.cumsum([part.shape[1] for part in parts])
        self._places = {
            term.name: np.arange(start, end) for term, start, end in zip(terms, ends, ends[1:], strict=False)
        }
        design = sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
        self._products, self._pulls = sparse.csr_array(design.T @ design), design.T @ z
        if len(self._pulls) - len(self._band) > MOST_DENSE:
            raise RazorError(
                f"Beside its largest group term the formula has {len(self._pulls) - len(self._band):,} coefficients, "
                f"and the limit is {MOST_DENSE:,}. Leave out a group term, or write the models in PyMC."
            )

    @cached_property
    def _band(self) -> Array:
        """The coefficients of the largest term that has one for each group, whose products make a diagonal."""
        single = [self._places[term.name] for term in self.formula.grouped if columns(term).shape[1] == 1]
        return max(single, key=len, default=np.zeros(0, int))

    def _blocks(self, terms: Sequence[Term]) -> list[_Block]:
        own = [(self._places[t.name], self.scales[t.name]) for t in terms if not t.is_numeric]
        blocks = [_Block(places, np.ones(len(places)), scale) for places, scale in own]
        if numeric := [term.name for term in terms if term.is_numeric]:
            places = np.concatenate([self._places[name] for name in numeric])
            precision = self._products[np.ix_(places, places)].toarray() / len(self._offset)
            blocks.append(_Block(places, precision, self.scales[numeric[0]]))
        return blocks

    def _target(self, blocks: Sequence[_Block]) -> Target:
        """The prior of each ln(g / r^2), times the Bayes factor given those against the intercept alone."""
        count, band = len(self._offset), self._band
        border = np.setdiff1d(np.concatenate([[0], *(block.places for block in blocks)]), band)
        order, layout = np.r_[band, border], BandLayout(np.arange(len(band) + len(border)), len(band), 1)
        sides = self._products[border]
        products = np.r_[
            self._products.diagonal()[band], sides[:, band].toarray().ravel(), sides[:, border].toarray().ravel()
        ]
        priors, constant = np.zeros((len(blocks), layout.size)), np.log(count) / 2
        for row, block in zip(priors, blocks, strict=True):
            ranks, is_full = np.argsort(order)[np.searchsorted(np.sort(order), block.places)], block.precision.ndim == 2
            row[layout.places(ranks[:, None] if is_full else ranks, ranks)] = block.precision
            constant += np.linalg.slogdet(block.precision)[1] / 2 if is_full else 0
        sizes, squares = np.array([(len(block.places), block.scale**2) for block in blocks]).T

        def value(x: Array) -> Array:
            if len(x) > 1 and len(x) * layout.size > LARGEST_BATCH:
                return np.concatenate([value(half) for half in np.array_split(x, 2)])
            factor = BandFactor(layout, products + np.exp(-x) / squares @ priors)
            explained = (factor.whiten(np.tile(self._pulls[order], (len(x), 1))) ** 2).sum(axis=1) / count
            log_bf = (
                constant - (x + np.log(squares)) @ sizes / 2 - factor.log_det - (count - 1) / 2 * np.log1p(-explained)
            )
            return log_bf - (x + np.exp(-x) + np.log(2 * np.pi)).sum(axis=1) / 2

        return Target(len(blocks), value, cost=30 * layout.size + 10_000)

    def integral(self, terms: Sequence[Term], precision: float, budget: Budget, rng: np.random.Generator) -> Integral:
        """The log evidence of the model with these terms, under the scale that `model` gives the improper priors."""
        count, blocks = len(self._offset), self._blocks(terms)
        found = Integral(0.0, 0.0, "quadrature")
        if len(blocks) == 1:
            target = self._target(blocks)
            line = quadrature(lambda x: target.value(x[:, None]), EDGES)
            found = Integral(line.log_value, line.error, "quadrature")
        elif blocks:
            target, broad = (
                budget.metered(self._target(blocks)),
                SearchDensity(np.ones(len(blocks)), np.full(len(blocks), 2.0)),
            )
            integrator = Integrator(
                Survey(target, broad, np.zeros((1, len(blocks))), Clues(work=target.cost), budget, rng)
            )
            found = integrator.within_budget(lambda: integrator.estimate(automatic, precision))
        null = special.gammaln((count - 1) / 2) - (count - 1) / 2 * np.log(np.pi * count) - np.log(4 * count) / 2
        return Integral(
            found.log_value + null - count * np.log(self._spread), found.error, found.method or "smc", found.diagnostics
        )

    def _coefficients(self, name: str, scale: float, sigma: Tensor, shape: tuple[int, ...]) -> Tensor:
        g = as_auxiliary(pm.InverseGamma(f"g_{name}", 0.5, scale**2 / 2))
        return pt.sqrt(g) * sigma * as_auxiliary(pm.Normal(f"{name}_z", shape=shape))

    def _effect(self, model: pm.Model, term: Term, sigma: Tensor) -> Tensor:
        """What a term that has its own g adds to each row. Its effects become a Deterministic with labels."""
        own, name = columns(term), _safe(term.name)
        codes, labels = groups_of(term) if term.groups else (np.zeros(len(own), int), [""])
        coefficients = self._coefficients(name, self.scales[term.name], sigma, (len(labels), own.shape[1]))
        if term.groups and not term.predictors:
            model.add_coord(f"{name}_group", labels)
            pm.Deterministic(name, coefficients[:, 0], dims=f"{name}_group")
        elif not term.groups:
            levels = {f"{_safe(factor.name)}_level": factor.levels for factor in term.predictors}
            model.add_coords(levels)
            cells = contrasts(term.predictors) @ coefficients[0]
            pm.Deterministic(name, cells.reshape(tuple(map(len, levels.values()))), dims=tuple(levels))
        return (coefficients[codes] * own).sum(axis=1)

    def _slopes(self, terms: Sequence[Term], sigma: Tensor) -> Tensor:
        """What the numeric terms add to each row. Their slopes become Deterministics, in the predictors' own units."""
        parts = [columns(term) for term in terms]
        axes, root = np.linalg.qr(np.hstack(parts) / np.sqrt(len(self._offset)))
        coefficients = self._coefficients("numeric", self.scales[terms[0].name], sigma, (len(root),))
        slopes, ends = np.linalg.inv(root) @ coefficients, np.cumsum([part.shape[1] for part in parts])
        for term, part, end in zip(terms, parts, ends, strict=True):
            units: Array = np.ones(1)
            for p in term.predictors:
                units = np.kron(units, np.ones(len(p.levels) - 1) if p.levels else p.values.std(axis=0))
            pm.Deterministic(_safe(term.name), (slopes[end - part.shape[1] : end] / units).squeeze())
        return np.sqrt(len(self._offset)) * axes @ coefficients

    def model(self, terms: Sequence[Term]) -> pm.Model:
        """The model with these terms. Its two improper priors are in units of the response's own spread."""
        with pm.Model(model=None) as model:
            intercept, log_sigma = (share_by_default(as_auxiliary(pm.Flat(name))) for name in SHARED)
            sigma = pm.Deterministic("sigma", self._spread * pt.exp(log_sigma))
            mean = pm.Deterministic("Intercept", self._mean + self._spread * intercept) + self._offset
            mean += sum(self._effect(model, term, sigma) for term in terms if not term.is_numeric)
            if numeric := [term for term in terms if term.is_numeric]:
                mean += self._slopes(numeric, sigma)
            pm.Normal(_safe(self.formula.response.strip("`")), mean, sigma, observed=self.formula.outcomes)
        return model

    def in_words(self) -> str:
        terms = (*self.formula.common, *self.formula.grouped)
        scales = {"the numeric terms" if term.is_numeric else term.name: self.scales[term.name] for term in terms}
        return (
            "the default ones of Rouder et al. (2012): flat on the intercept and on the logarithm of the noise, and "
            "Cauchy on the standardised effects, with a scale of "
            + ", ".join(f"{scale:.3g} for {name}" for name, scale in scales.items())
        )

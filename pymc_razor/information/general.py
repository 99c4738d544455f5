"""The general rule: the information of any univariate likelihood, from its own `logp`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind, kind_names, real_valued_logp
from pymc_razor.compiler.program import Program, evaluate
from pymc_razor.compiler.surgery import depends, freeze_data, stabilise
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.information.derivatives import STEPS, derivative, difference, is_contradicted
from pymc_razor.information.elementwise import as_elementwise
from pymc_razor.information.matrix import differ
from pymc_razor.information.mixing import marginaliser
from pymc_razor.information.probes import FailedAudit, Probes
from pymc_razor.information.rows import Anatomy, NotRowwise, Row, anatomy
from pymc_razor.information.squares import ExpectedSquares, GraphRule, InformationRule, OutcomeGraphs, TabulatedRule
from pymc_razor.information.terms import Term, matrix_terms
from pymc_razor.model.reading.model_graph import Free, ModelGraph, Observed
from pymc_razor.numerics.quadrature.expectation import INTEGERS, MASS_TOLERANCE, NODES

# Distinct rows of one likelihood. Each takes a quadrature of 100 nodes or more for each evaluation.
MOST_ROWS = 5000
FEWEST_TABULATED = 8
TRIAL_ROWS = 24
# Rows that an audit compares at each point: by quadrature, and by their densities alone.
INTEGRATED_ROWS, COMPARED_ROWS = 16, 256
# The supports that a `logp` of the user's own is tried on, if the data lie inside.
_SUPPORTS = [
    (0, 1),
    (-1, 1),
    (-np.pi, np.pi),
    (0, 2 * np.pi),
    (1, np.inf),
    (0, np.inf),
    (-np.inf, 0),
    (-np.inf, np.inf),
]


def _logp(rv: Tensor, y: Tensor) -> Tensor:
    """The log density, between the integers too where its formula allows, since long sums are done as integrals."""
    if rv.dtype.startswith("int") and not is_kind(rv.owner.op, "CensoredRV", "Elemwise"):
        try:
            return real_valued_logp(rv, y)
        except (TypeError, IndexError):
            pass
    return pm.logp(rv, y.astype(rv.dtype), warn_rvs=False)


def _graphs(
    logp: Callable[[Tensor], Tensor], shape: tuple[int, ...], score: Callable[..., list[Tensor]]
) -> OutcomeGraphs:
    y = pt.tensor(dtype="float64", shape=(None,) * len(shape))
    (value,) = stabilise(freeze_data([logp(y)]))
    scores = score(value, {y: np.zeros(shape)})
    return OutcomeGraphs(y, shape, stabilise([value, *scores]) if scores else [value])


def _layout(parts: Anatomy, rv: Tensor, symbols: Sequence[Tensor]) -> list[Tensor]:
    """Where quadrature should look: the two ends, the point masses, and guesses at the bulk.

    A location is nearly always one of the parameters, so they are the guesses.
    """
    constants = [v for v in ancestors([rv]) if v.owner is None and getattr(v, "dtype", "") == "float64" and v.ndim == 0]
    guesses = list(dict.fromkeys([*symbols, *(v for v in constants if hasattr(v, "data") and np.isfinite(v.data))]))
    points = pt.stack([point.astype("float64") for point in parts.points] or [np.float64(np.nan)])
    return [parts.lower.astype("float64"), parts.upper.astype("float64"), points, pt.stack(guesses[:16])]


def _trial_rows(model_graph: ModelGraph, table: Tensor) -> Array:
    """Rows of parameters at the initial point and at some draws from around it."""
    rng, rows = np.random.default_rng(0), []
    for factor in (0, 0.1, 0.1, 0.3):
        point = {
            v.symbol: v.initial if v.is_discrete else v.initial * np.exp(factor * rng.standard_normal(v.initial.shape))
            for v in model_graph.free.values()
        }
        found = np.unique(evaluate([table], point)[0].reshape(-1, table.type.shape[-1]), axis=0)
        rows.append(found[:: max(1, 4 * len(found) // TRIAL_ROWS)])
    return np.vstack(rows)


def _find_support(rule: GraphRule, name: str, trials: Array, data: Array) -> GraphRule:
    """Cut the rule to the support on which a `logp` of unknown support has mass one."""
    hump = rule.family.components[0]

    def is_natural(ends: tuple[float, float]) -> bool:
        outside = [end + side * 0.01 for end, side in zip(ends, (-1, 1), strict=True) if np.isfinite(end)]
        return not any(np.isfinite(hump(trials, np.full(len(trials), y))).any() for y in outside)

    possible = [ends for ends in _SUPPORTS if ends[0] <= data.min() and data.max() <= ends[1]]
    natural = next((ends for ends in possible if is_natural(ends)), _SUPPORTS[-1])
    masses = []
    for ends in [natural, *reversed(possible)]:
        cut = [
            pt.maximum(rule.layout[0], np.float64(ends[0])),
            pt.minimum(rule.layout[1], np.float64(ends[1])),
        ]
        candidate = replace(rule, layout=[*cut, *rule.layout[2:]])
        masses.append(candidate.moments(trials).mass)
        if np.mean(np.abs(masses[-1] - 1) < MASS_TOLERANCE) > 0.5:
            return candidate
    raise _mass_error(name, masses[0])


def _mass_error(name: str, masses: Array) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The likelihood of {name!r} has a total mass of {np.median(masses):.5g}, not 1, so its Fisher information "
        "is unknown. Make its `logp` normalised, and -inf outside its support. If it is, give an `initval` at "
        "which it is less extreme."
    )


def _moving_support_error(name: str, movers: Sequence[str]) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The support of {name!r} moves with {quoted(movers)}, so there is no Fisher information about it. Give it "
        "a proper prior and leave it out of `var_names`."
    )


@dataclass(frozen=True)
class RowQuadrature:
    """A likelihood whose information comes from quadrature, one row at a time.

    `rule` integrates one row, and `table` has each row's parameters on its last axis. `values` are its columns.
    """

    name: str
    rule: GraphRule
    values: Sequence[Tensor]
    table: Tensor
    tabulated: TabulatedRule | None
    """The quicker rule, if the rows are many and differ in one or two numbers."""

    def some_rows(self, rng: np.random.Generator) -> Array:
        """Choose a few rows of the table at random, as a mask."""
        shape = self.table.type.shape[:-1]
        return rng.permutation(int(np.prod(shape))).reshape(shape) < INTEGRATED_ROWS

    def terms(self, rows: Array | None = None) -> list[Term]:
        """The terms of the information. With a mask of `rows`, they are right only in those rows."""
        table = self.table
        if rows is not None:
            table = pt.switch(rows[..., None], table, table[np.unravel_index(rows.argmax(), rows.shape)])
        elif (count := int(np.prod(table.type.shape[:-1]))) > MOST_ROWS and not self.tabulated:
            raise UnsupportedModelError(
                f"{self.name!r} has no closed form for its information, and {count:,} rows with their own "
                f"parameters. The limit is {MOST_ROWS:,}. Register a closed form with register_information, or use "
                "proper priors."
            )
        information = ExpectedSquares(self.tabulated if self.tabulated and rows is None else self.rule)(table)
        return matrix_terms(lambda i, j: information[..., i, j], [self.values[i] for i in self.rule.varying])


class _RowLikelihood:
    """A likelihood read as independent rows. `latent` has an entry for each of them, and is integrated out."""

    def __init__(self, probes: Probes, name: str, rv: Tensor, latent: Free | None, fineness: int) -> None:
        model_graph = probes.model_graph
        self.probes, self.name, self.latent, self.fineness = probes, name, latent, fineness
        row = self.row = Row(model_graph, latent.symbol if latent else None)
        self.scalar = row.of(rv)
        self.prior = row.of(latent.rv) if latent else None
        self.marginal = marginaliser(row, latent, self.prior, fineness) if latent else lambda logp: logp
        self.parts = anatomy(self.scalar)
        self.varying = [i for i in range(len(row.symbols)) if self.movers([i])]
        edges = pt.stack([end.astype("float64") for end in (self.parts.lower, self.parts.upper, *self.parts.points)])
        if moving := self.movers([i for i in self.varying if depends(edges, {row.symbols[i]})]):
            raise _moving_support_error(name, moving)
        if not self.varying or depends(edges, {row.effect}):
            raise NotRowwise
        table = pt.stack(pt.broadcast_arrays(*row.values), axis=-1)
        self.table = pt.specify_shape(table, np.shape(evaluate([table], model_graph.examples)[0]))
        self.trials = _trial_rows(model_graph, self.table)
        self.examples = dict(zip(row.symbols, self.trials[0], strict=True))

    def movers(self, columns: Sequence[int]) -> list[str]:
        """The variables of interest on which these columns of the table depend."""
        free, values = self.probes.model_graph.free, self.row.values
        return [n for n in self.probes.names if any(depends(values[i], {free[n].symbol}) for i in columns)]

    def rule(self, *, by_differences: bool) -> GraphRule:
        parts, one = self.parts, pt.constant(np.float64(1))

        def scores(logp: Tensor, outcomes: dict[Tensor, Array]) -> list[Tensor]:
            return [
                difference(logp, symbol, one)
                if by_differences
                else derivative(logp, symbol, one, self.examples | outcomes)
                for symbol in (self.row.symbols[i] for i in self.varying)
            ]

        def graphs(rv: Tensor, shape: tuple[int, ...]) -> OutcomeGraphs:
            return _graphs(lambda y: self.marginal(_logp(rv, y)), shape, scores if shape else lambda *_: [])

        atoms = INTEGERS if parts.is_discrete else len(parts.points)
        try:
            return GraphRule(
                symbols=self.row.symbols,
                example=self.trials[0],
                varying=self.varying,
                layout=_layout(parts, self.scalar, self.row.symbols),
                humps=[graphs(hump, ()) for hump in parts.humps],
                body=graphs(parts.body, (NODES,)),
                atoms=graphs(self.scalar, (atoms,)) if atoms else None,
                is_discrete=parts.is_discrete,
            )
        except (NullTypeGradError, NotImplementedError) as error:
            raise UnsupportedModelError(
                f"The `logp` of {self.name!r} has no derivative with respect to {quoted(self.movers(self.varying))}. "
                "Write it with differentiable Ops, or register its information with register_information."
            ) from error

    def audit_rows(self, rv: Tensor, data: Array) -> tuple[Array, Array]:
        """Check the rows' densities against the model's own, on the data and on others near them.

        Returns some rows of parameters, and outcomes for each.
        """
        probes, rng, latent = self.probes, self.probes.rng, self.latent
        noise = rng.standard_normal((4, *data.shape))
        is_count = self.parts.is_discrete
        outcomes = np.abs(data + np.sign(noise) * (noise**2 > 0.5)) if is_count else data * np.exp(noise / 9)
        outcomes[0], outcomes[1] = data, outcomes[1] + (data == 0) * (not is_count) * rng.random(data.shape)
        outcomes = outcomes.astype(rv.dtype)
        whole, y = pt.tensor(dtype=rv.dtype, shape=data.shape), pt.dvector()
        own, rows = probes.log_density(rv, whole, outcomes[0]), freeze_data([_logp(self.scalar, y)])[0]
        if depends(rows, probes.model_graph.rvs):
            raise FailedAudit("its `logp` reads a variable that is not one of its parameters")
        if latent:
            own += probes.model_graph.terms[latent.name]
            rows += pm.logp(self.prior, self.row.effect)
        chosen = rng.permutation(data.size)[:COMPARED_ROWS]
        effects = latent.symbol if latent else np.float64(0)
        columns = [pt.broadcast_to(x, data.shape).ravel()[chosen] for x in (*self.row.values, effects)]
        table = probes.program([pt.stack(columns, axis=-1)])(probes.points)[0]
        table, tried = table.reshape(-1, len(columns)), outcomes.reshape(len(outcomes), -1).T[chosen].astype(float)
        tried = np.tile(tried, (len(probes.points), 1))

        def differs(own: Tensor, rows: Tensor) -> bool:
            examples = self.examples | {self.row.effect: table[0, -1], y: tried[0]}
            (found,) = Program(examples, [rows])(*table.T, tried)
            points = [point | {whole: outcome} for point in probes.points for outcome in outcomes]
            (exact,) = probes.program([own], {whole: outcomes[0]})(points)
            if found.shape != tried.shape or exact.shape[1:] not in (data.shape, ()):
                return True
            found = found.reshape(len(probes.points), len(chosen), len(outcomes)).mT
            if exact.size == len(points):
                found, exact = found.sum(axis=-1), exact.reshape(found.shape[:-1])
                if len(chosen) < data.size:
                    return True
            else:
                exact = exact.reshape(*found.shape[:-1], -1)[..., chosen]
            # Far in a tail, two forms of one density may round differently.
            allowed = np.where(exact > -20, 1e-5, 0.05) * (1 + np.abs(exact))
            return bool(np.any((np.abs(found - exact) > allowed) & np.isfinite(found)))

        if differs(own, rows) and differs(*stabilise([own, rows])):
            raise FailedAudit("its `logp` does not treat each observation on its own")
        some = rng.permutation(np.flatnonzero(np.isfinite(table[:, self.varying]).all(axis=1)))[:INTEGRATED_ROWS]
        return table[some, :-1], tried[some]

    def tabulated(self, rule: GraphRule) -> TabulatedRule | None:
        """The rule as a table, unless the rows are few or differ in more than two numbers, or in whole ones."""
        examples = self.probes.model_graph.examples
        rows = evaluate([self.table], examples)[0].reshape(-1, len(self.row.values))
        is_free = np.array([depends(value, examples) for value in self.row.values])
        differs = (rows != rows[0]).any(axis=0)
        if (
            len(rows) < FEWEST_TABULATED
            or (is_free | differs).sum() > 2
            or (differs & ~is_free & (rows % 1 == 0).all(axis=0)).any()
        ):
            return None
        return TabulatedRule(rule, rows[0], np.flatnonzero(is_free | differs).tolist())

    def check_mass(self, rule: GraphRule, data: Array) -> GraphRule:
        """Check the rule's mass and its mean score, and return it on the right support."""
        is_known, trials = self.parts.is_known, self.trials
        rule = rule if is_known or rule.is_discrete else _find_support(rule, self.name, trials, data)
        found = rule.moments(trials)
        holds = np.abs(found.mass - 1) < MASS_TOLERANCE
        if not is_known and not holds.any():
            raise _mass_error(self.name, found.mass)
        # Scores average to zero unless mass flows through a moving edge.
        rounding = 1e-20 / (1 + trials[holds][:, self.varying] ** 2)
        bias = found.score[holds] ** 2 > 1e-4 * np.einsum("rjj->rj", found.information[holds]) + rounding
        if bias.size and (moving := self.movers(np.compress(bias.mean(axis=0) > 0.5, self.varying).tolist())):
            raise _moving_support_error(self.name, moving)
        return rule


def _has_wrong_scores(rule: GraphRule, rows: Array, outcomes: Array) -> bool:
    scored, width = (rule.family.atoms, INTEGERS) if rule.is_discrete else (rule.family.body, NODES)
    assert scored is not None
    y = np.tile(outcomes, (len(STEPS), width // outcomes.shape[1]))
    for place, column in enumerate(rule.varying if len(rows) else ()):
        moved = np.tile(rows, (len(STEPS), 1, 1))
        moved[..., column] *= 1 + STEPS[:, None]
        values, scores = scored(moved.reshape(len(y), -1), y)
        values = np.where(values > -20, values, np.nan).reshape(len(STEPS), len(rows), -1)
        if is_contradicted(scores[place, : len(rows)] * rows[:, [column]], values):
            return True
    return False


def _audit(likelihood: _RowLikelihood, rv: Tensor, data: Array) -> RowQuadrature:
    """Build the rule for a likelihood, and check its densities, its scores and its mass against the model."""
    rows, outcomes = likelihood.audit_rows(rv, data)
    # PyMC has no derivative for Polya and Gamma's density.
    for by_differences in (is_kind(rv.owner.op, "PolyaGammaRV"), True):
        rule = likelihood.rule(by_differences=by_differences)
        if not _has_wrong_scores(rule, rows, outcomes):
            break
    else:
        raise FailedAudit("neither the derivatives of its `logp` nor differences give its scores")
    rule = likelihood.check_mass(rule, data)
    if likelihood.latent and len(rows):
        shifted = np.column_stack([rows[:, :-1], np.full(len(rows), 0.37)])
        first, second = rule.information(np.stack([rows[:6], shifted[:6]]))
        is_coarse = likelihood.fineness == 1 and np.isnan(first).mean() > 0.5
        if is_coarse or differ(first, second, rows[:6, rule.varying]):
            raise FailedAudit("the result depends on where the nodes for the effect lie")
    return RowQuadrature(likelihood.name, rule, likelihood.row.values, likelihood.table, likelihood.tabulated(rule))


def quadrature(probes: Probes, name: str, rv: Tensor, data: Array) -> RowQuadrature:
    """Build and audit the general rule for `rv`, whose values are `data`."""
    ops = [v.owner.op for v in ancestors([probes.alone(rv)]) if v.owner]
    is_custom = any(not kind_names(op) or is_kind(op, "CustomDistRV", "CustomSymbolicDistRV") for op in ops)
    with np.errstate(all="ignore"):
        try:
            return _audit(_RowLikelihood(probes, name, rv, None, 1), rv, data)
        except (FailedAudit, NotRowwise, TypeError, ValueError, IndexError, AssertionError) as error:
            # A user's `logp` may fail in any way on a single row.
            if isinstance(error, UnsupportedModelError) or not (is_custom or isinstance(error, FailedAudit)):
                raise
            if isinstance(error, NotRowwise) and getattr(rv.owner.op, "ndim_supp", None):
                raise
        try:
            return _audit(_RowLikelihood(probes, name, as_elementwise(probes, rv, data), None, 1), rv, data)
        except FailedAudit:
            raise NotRowwise from None


def quadrature_over(probes: Probes, seen: Observed, latent: Free, *, shortcuts: bool) -> RowQuadrature:
    """Build the general rule with a latent effect for each row. Without `shortcuts` the effects' grid is finer."""
    with np.errstate(all="ignore"):
        return _audit(_RowLikelihood(probes, seen.name, seen.rv, latent, 1 if shortcuts else 6), seen.rv, seen.data)


def rules_in(graph: Tensor) -> list[InformationRule]:
    """The quadratures that a graph relies on."""
    return [v.owner.op.rule for v in ancestors([graph]) if v.owner and isinstance(v.owner.op, ExpectedSquares)]

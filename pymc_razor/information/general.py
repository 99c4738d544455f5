"""The general rule: the information of any univariate likelihood, from its own `logp`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import ancestors

from pymc_razor.compat import Array, Tensor, is_kind, pushforward, real_valued_logp
from pymc_razor.errors import UnsupportedModelError, quoted
from pymc_razor.graph.batched.program import evaluate
from pymc_razor.graph.reading import Free, Reading
from pymc_razor.graph.surgery import depends, frozen, stabilised, substitute
from pymc_razor.information.mixing import marginaliser
from pymc_razor.information.rows import Anatomy, NotRowwise, Row, anatomy
from pymc_razor.information.squares import ExpectedSquares, GraphRule, Graphs, Rule
from pymc_razor.information.terms import Term
from pymc_razor.numerics.expectation import INTEGERS, MASS_TOLERANCE, NODES

# Distinct rows of one likelihood. Each takes a quadrature of 100 nodes or more for each evaluation.
MOST_ROWS = 5000
TRIAL_ROWS = 24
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
    """Between the integers too, where the formula allows, since long sums are done as integrals."""
    if rv.dtype.startswith("int") and not is_kind(rv.owner.op, "CensoredRV", "Elemwise"):
        try:
            return real_valued_logp(rv, y)
        except (TypeError, IndexError):
            pass
    return pm.logp(rv, y.astype(rv.dtype), warn_rvs=False)


def _score(rv: Tensor, logp: Tensor, symbol: Tensor) -> Tensor:
    if not is_kind(rv.owner.op, "PolyaGammaRV"):
        return pushforward(logp, [symbol], [pt.constant(np.float64(1))])
    # PyMC has no derivative for this density. Its parameters are pure numbers, so one step suits them.
    step = 1e-5 * pt.maximum(pt.abs(symbol), 0.1)
    ahead, behind = (substitute([logp], {symbol: symbol + shift})[0] for shift in (step, -step))
    return (ahead - behind) / (2 * step)


def _graphs(rv: Tensor, shape: tuple[int, ...], wrt: Sequence[Tensor], marginal: Callable[[Tensor], Tensor]) -> Graphs:
    y = pt.tensor(dtype="float64", shape=(None,) * len(shape))
    (logp,) = stabilised(frozen([marginal(_logp(rv, y))]))
    scores = [_score(rv, logp, symbol) for symbol in wrt]
    return Graphs(y, shape, stabilised([logp, *scores]) if scores else [logp])


def _layout(parts: Anatomy, rv: Tensor, symbols: Sequence[Tensor]) -> list[Tensor]:
    """A location is nearly always one of the parameters, so they are the guesses at the bulk."""
    constants = [v for v in ancestors([rv]) if v.owner is None and getattr(v, "dtype", "") == "float64" and v.ndim == 0]
    guesses = list(dict.fromkeys([*symbols, *(v for v in constants if hasattr(v, "data") and np.isfinite(v.data))]))
    points = pt.stack([point.astype("float64") for point in parts.points] or [np.float64(np.nan)])
    return [parts.lower.astype("float64"), parts.upper.astype("float64"), points, pt.stack(guesses[:16])]


def _trial_rows(reading: Reading, table: Tensor) -> Array:
    """Rows of parameters at the initial point and at some draws from around it."""
    rng, rows = np.random.default_rng(0), []
    for factor in (0, 0.1, 0.1, 0.3):
        point = {
            v.symbol: v.initial if v.is_discrete else v.initial * np.exp(factor * rng.standard_normal(v.initial.shape))
            for v in reading.free.values()
        }
        found = np.unique(evaluate([table], point)[0].reshape(-1, table.type.shape[-1]), axis=0)
        rows.append(found[:: max(1, 4 * len(found) // TRIAL_ROWS)])
    return np.vstack(rows)


def _with_support(rule: GraphRule, name: str, trials: Array, data: Array) -> GraphRule:
    """The rule on the support where a `logp` of unknown support has mass one."""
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
    raise _unnormalised(name, masses[0])


def _unnormalised(name: str, masses: Array) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The likelihood of {name!r} has a total mass of {np.median(masses):.5g}, not 1, so its Fisher information "
        "is unknown. Make its `logp` normalised, and -inf outside its support. If it is, give an `initval` at "
        "which it is less extreme."
    )


def _moving_support(name: str, movers: Sequence[str]) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The support of {name!r} moves with {quoted(movers)}, so there is no Fisher information about it. Give it "
        "a proper prior and leave it out of `var_names`."
    )


def general_terms(
    reading: Reading, name: str, rv: Tensor, data: Array, names: Sequence[str], latent: Free | None = None
) -> list[Term]:
    """The terms for `rv`, whose values are `data`, with scores for all that depends on `names`.

    `latent` has an entry for each of the data, and is integrated out.
    """
    row = Row(reading, latent.symbol if latent else None)
    scalar = row.of(rv)
    marginal = marginaliser(row, latent) if latent else lambda logp: logp
    parts = anatomy(scalar)

    def movers(symbols: Sequence[int]) -> list[str]:
        return [n for n in names if any(depends(row.values[i], {reading.free[n].symbol}) for i in symbols)]

    varying = [i for i in range(len(row.symbols)) if movers([i])]
    edges = pt.stack([end.astype("float64") for end in (parts.lower, parts.upper, *parts.points)])
    if moving := movers([i for i in varying if depends(edges, {row.symbols[i]})]):
        raise _moving_support(name, moving)
    if not varying or depends(edges, {row.effect}):
        raise NotRowwise
    table = pt.stack(pt.broadcast_arrays(*row.values), axis=-1)
    table = pt.specify_shape(table, np.shape(evaluate([table], reading.examples)[0]))
    trials = _trial_rows(reading, table)
    if (count := int(np.prod(table.type.shape[:-1]))) > MOST_ROWS:
        raise UnsupportedModelError(
            f"{name!r} has no closed form for its information, and {count:,} rows with their own parameters. The "
            f"limit is {MOST_ROWS:,}. Register a closed form with register_information, or use proper priors."
        )
    # Censoring or truncating a count can give it a float's dtype.
    is_discrete = not any(hump.dtype.startswith("float") for hump in parts.humps)
    wrt = [row.symbols[i] for i in varying]
    try:
        rule = GraphRule(
            symbols=row.symbols,
            example=trials[0],
            varying=varying,
            layout=_layout(parts, scalar, row.symbols),
            humps=[_graphs(hump, (), [], marginal) for hump in parts.humps],
            body=_graphs(parts.body, (NODES,), wrt, marginal),
            atoms=_graphs(scalar, (INTEGERS if is_discrete else len(parts.points),), wrt, marginal)
            if is_discrete or parts.points
            else None,
            is_discrete=is_discrete,
        )
    except (NullTypeGradError, NotImplementedError) as error:
        raise UnsupportedModelError(
            f"The `logp` of {name!r} has no derivative with respect to {quoted(movers(varying))}. Write it with "
            "differentiable Ops, or register its information with register_information."
        ) from error
    with np.errstate(all="ignore"):
        rule = rule if parts.is_known or is_discrete else _with_support(rule, name, trials, data)
        found = rule.moments(trials)
        holds = np.abs(found.mass - 1) < MASS_TOLERANCE
        if not parts.is_known and not holds.any():
            raise _unnormalised(name, found.mass)
        # Scores average to zero unless mass flows through a moving edge.
        bias = found.score[holds] ** 2 > 1e-4 * np.einsum("rjj->rj", found.information[holds]) + 1e-300
    if bias.size and (
        moving := movers([i for i, biased in zip(varying, bias.mean(axis=0) > 0.5, strict=True) if biased])
    ):
        raise _moving_support(name, moving)
    information = ExpectedSquares(rule)(table)
    return [
        Term(
            (1 if i == j else 2) * information[..., i, j],
            row.values[first],
            None if i == j else row.values[second],
        )
        for i, first in enumerate(varying)
        for j, second in enumerate(varying)
        if i <= j
    ]


def rules_in(graph: Tensor) -> list[Rule]:
    """The quadratures that a graph relies on."""
    return [v.owner.op.rule for v in ancestors([graph]) if v.owner and isinstance(v.owner.op, ExpectedSquares)]

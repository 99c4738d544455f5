"""The normalised Jeffreys prior of one block of variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compiler.program import Program, evaluate, fold
from pymc_razor.compiler.surgery import depends, substitute, total
from pymc_razor.errors import ImproperPriorError, UnsupportedModelError, quoted
from pymc_razor.information.general import rules_in
from pymc_razor.model.coordinates.density import CompiledDensity
from pymc_razor.model.swapping.jeffreys_rv import Emulation
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.integration.normalise import BUDGET, SCORES, Factor, Options, normalise
from pymc_razor.numerics.search.clues import Clues
from pymc_razor.numerics.search.factors import groups, interacts, usable_pairs
from pymc_razor.priors.jeffreys.chart import Chart
from pymc_razor.priors.jeffreys.conditional import choose_grid, draw_from, on_grid
from pymc_razor.priors.jeffreys.emulation import calibrated, emulate
from pymc_razor.priors.jeffreys.predictors import linear_predictors

CHECKED_DRAWS = 512
# Evaluations times rows times parameters that one factor of the volume may take: a minute or two.
WORK = 4e9


@dataclass(frozen=True)
class Block:
    """The Jeffreys prior of some swapped variables, with its volume and a way to draw from it."""

    log_density: Tensor
    """A graph of the block's symbols and of kept ones. It is normalised if the volume is finite."""
    log_volume: float
    error: float
    divergent: tuple[tuple[str, int], ...]
    """The variables, each with a side, towards which the volume is infinite."""
    varies_with: tuple[str, ...]
    """The other variables on which the volume depends."""
    draws: Sequence[tuple[Array, Tensor]]
    """Axes of the chart, each with a random graph for their coordinates."""
    emulation: Emulation | None = None


def _draws(factors: Sequence[Factor], axes: Array) -> list[tuple[Array, Tensor]]:
    """Build random graphs for the factors: a quantile function for one coordinate, a pick from a pool for several."""
    draws = [
        (axes[f.axes], pt.constant(f.table)[pm.DiscreteUniform.dist(0, len(f.table) - 1)])
        for f in factors
        if len(f.axes) > 1
    ]
    if lines := [f for f in factors if len(f.axes) == 1]:
        table, columns = pt.constant(np.hstack([f.table for f in lines])), np.arange(len(lines))
        place = pt.clip((pm.Normal.dist(size=len(lines)) - SCORES[0]) / (SCORES[1] - SCORES[0]), 0, len(SCORES) - 1.001)
        row = pt.floor(place).astype("int64")
        values = table[row, columns] + (place - row) * (table[row + 1, columns] - table[row, columns])
        draws.append((axes[[f.axes[0] for f in lines]], values))
    return draws


def _axes_that_react(chart: Chart, target: Target, axes: Array, others: Mapping[str, Array]) -> dict[str, Array]:
    """For each of the other variables, the block's axes whose density it changes in shape."""
    a, b = usable_pairs(target.value, chart.probes())
    masks = np.eye(chart.coordinates.dim, dtype=bool)
    if not len(a):
        return dict.fromkeys(others, axes)
    found = {
        name: axes[interacts(target.value, a, b, masks[axes], np.tile(masks[own].any(axis=0), (len(axes), 1)))]
        for name, own in others.items()
    }
    return {name: reacting for name, reacting in found.items() if reacting.size}


def _check_quadratures(chart: Chart, root: Tensor, target: Target, factors: Sequence[Factor], axes: Array) -> None:
    """Raise if a quadrature fails where the prior has mass, because a failure counts as no information."""
    rules = rules_in(root)
    if not rules or not factors:
        return
    x = np.empty((CHECKED_DRAWS, target.dim))
    for factor in factors:
        x[:, factor.axes] = factor.sample(CHECKED_DRAWS, chart.rng)
    before = sum(rule.failures for rule in rules)
    x += 0.5 * chart.scale[axes] * chart.rng.standard_normal(x.shape)
    undefined = np.isnan(target.value(x))
    if sum(rule.failures for rule in rules) > before and undefined.sum() > 1:
        point = chart.centre.copy()
        point[axes] = x[undefined][0]
        values = chart.coordinates.natural(point[None])
        where = ", ".join(f"{name} = {np.array2string(value[0], precision=3)}" for name, value in values.items())
        raise UnsupportedModelError(
            f"The quadrature for the Fisher information does not find a total mass of 1 at {where}. Check that "
            "the likelihood is normalised there, or narrow the `bounds` to leave such values out."
        )


def normalised_block(chart: Chart, names: Sequence[str], root: Tensor, constraints: Sequence[Tensor]) -> Block:
    """The prior that is proportional to exp(root) in `names`, for each value of all other variables."""
    coordinates, free = chart.coordinates, chart.model_graph.free
    axes = np.concatenate([coordinates.axes[name] for name in names])
    compiled = CompiledDensity(coordinates, chart.density(root, names))
    target = compiled.target()
    others = {n: own for n, own in coordinates.axes.items() if n not in names and depends(root, {free[n].symbol})}
    reacting = _axes_that_react(chart, target, axes, others)
    joined = []
    for constraint in constraints:
        involved = [name for name in coordinates.axes if depends(constraint, {free[name].symbol})]
        joined.append(np.flatnonzero([coordinates.owner(axis) in involved for axis in axes]))
        reacting |= {name: np.union1d(axes[joined[-1]], reacting.get(name, [])) for name in involved if name in others}
    if crossing := [name for name in reacting if name in chart.supports]:
        raise UnsupportedModelError(
            f"The information about the block {quoted(names)} does not factorise from {quoted(crossing)}, so it "
            "has no prior of its own. Put them in one block."
        )

    # Factors in other variables alone drop out of a normalised density, so any value of those will do.
    reference = chart.values(chart.centre)
    idle = {free[name].symbol: reference[free[name].symbol] for name in others if name not in reacting}
    (density,) = fold(substitute([root], idle), chart.model_graph.examples)
    log_density = target.value(chart.centre[None])[0]
    draws, errors, plain = [], [], np.ones(len(axes), bool)
    if reacting:
        touched = np.isin(axes, np.concatenate(list(reacting.values())))
        own = target.restricted(axes, chart.centre)
        parts = [part for part in groups(own.value, chart.probes()[:, axes], joined) if touched[part].any()]
        in_chart = total(
            [
                substitute([density], {free[n].symbol: coordinates.express([free[n].symbol])[0] for n in names})[0],
                *(coordinates.log_jacobians[name] for name in names),
            ]
        )
        at_centre = dict(zip(coordinates.examples, (x[0] for x in coordinates.split(chart.centre[None])), strict=True))
        (kept_part,) = fold(substitute([in_chart], at_centre), chart.model_graph.examples)
        for part in parts:
            grid = choose_grid(chart, target, axes[part], list(reacting))
            log_masses = on_grid(chart, in_chart, grid)
            density -= pt.logsumexp(log_masses)
            draws.append((axes[part], draw_from(grid, log_masses)))
            errors.append(grid.error)
            plain[part] = False
        # Each sum holds the other factors' values at the centre, which must be taken out only once.
        density = density + (len(parts) - 1) * kept_part if len(parts) > 1 else density

    log_volume = log_density
    divergent: tuple[tuple[str, int], ...] = ()
    if plain.any():
        rest, places = axes[plain], np.cumsum(plain) - 1
        together = [places[group] for group in joined if plain[group].all()]
        options = Options(
            budget=float(np.clip(WORK / (max(chart.model_graph.n_obs, 1) * len(axes)), BUDGET / 20, BUDGET)),
            joined=together,
            predictors=lambda some: linear_predictors(chart, root, rest[some]),
            clues=Clues(work=compiled.program.work),
        )
        found = normalise(
            target.restricted(rest, chart.centre), chart.centre[rest], chart.scale[rest], chart.rng, options
        )
        log_volume = found.log_value
        divergent = tuple(dict.fromkeys((coordinates.owner(rest[axis]), side) for axis, side in found.divergent))
        draws += _draws(found.factors, rest)
        errors.append(found.error)
        _check_quadratures(chart, root, target.restricted(rest, chart.centre), found.factors, rest)
    if np.isfinite(log_volume):
        density -= np.float64(log_volume - log_density * bool(reacting))
    varies_with = [name for name in others if name in reacting or _scales_volume(chart, target, others[name])]
    # The factors in other blocks' variables are left out by taking them at 1, or at 0 if they can be negative.
    units = {free[n].symbol: 1.0 * (chart.supports[n].lower >= 0) for n in varies_with if n in chart.supports}
    here, there = (evaluate([root], reference | changed)[0] for changed in ({}, units))
    if np.isfinite(there):
        log_volume, varies_with = log_volume + there - here, [n for n in varies_with if n not in chart.supports]
    return Block(density, log_volume, float(np.linalg.norm(errors)), divergent, tuple(varies_with), draws)


def joint_draw(blocks: Sequence[Block]) -> Tensor:
    """A random graph for the swapped variables' coordinates."""
    axes, parts = zip(*(draw for block in blocks for draw in block.draws), strict=True)
    return pt.concatenate(parts)[np.argsort(np.concatenate(axes))]


def simulated_block(chart: Chart, root: Tensor, allowed: Tensor, constraints: Sequence[Tensor]) -> Block:
    """The block of all the swapped variables, if their information comes from simulations."""
    stand_in, coordinates = emulate(chart, root, allowed), chart.coordinates
    if stand_in.divergent:
        if kept := [name for name in stand_in.emulation.symbols if name not in chart.supports]:
            raise ImproperPriorError(
                f"The information is simulated and depends on the kept {quoted(kept)}, so the volume must be finite. "
                f"Give {quoted(dict(stand_in.divergent))} narrower `bounds`, or swap {quoted(kept)} too."
            )
        return Block(stand_in.root, np.inf, 0.0, stand_in.divergent, (), (), stand_in.emulation)
    block = normalised_block(chart, list(chart.supports), stand_in.root, constraints)
    if not np.isfinite(block.log_volume):
        return replace(block, emulation=stand_in.emulation)
    x = np.hstack([np.zeros((len(chart.kept_draws), chart.own)), chart.kept_draws])
    draw = Program(coordinates.examples, coordinates.express([joint_draw([block])]), chart.rng)
    (x[:, : chart.own],) = draw(*coordinates.split(x))
    emulation, shift, error = calibrated(stand_in.emulation, coordinates.natural(x))
    error = float(np.hypot(block.error, error))
    return replace(block, log_volume=block.log_volume + shift, error=error, emulation=emulation)


def _scales_volume(chart: Chart, target: Target, axes: Array) -> bool:
    """Whether the block's unnormalised density changes with these coordinates of another variable."""
    x = np.tile(chart.centre, (16, 1))
    x[1:, axes] = chart.probes()[:15, axes]
    values = target.value(x)
    return bool(np.any(np.abs(values - values[0])[np.isfinite(values)] > 1e-6))

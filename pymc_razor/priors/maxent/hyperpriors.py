"""Putting a hyperprior into a model: a random expression, or Jeffreys' prior of the family."""

import itertools
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.type import RandomType

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import (
    LKJ_CHOLESKY_RV,
    MIXTURE_RV,
    is_kind,
    register_default_transform,
    register_logp,
    register_support_point,
)
from pymc_razor.compiler.surgery import substitute
from pymc_razor.errors import ImproperPriorError, RazorError, UnsupportedModelError
from pymc_razor.execution.quiet import quietly
from pymc_razor.model.swapping.jeffreys_rv import JeffreysRecord
from pymc_razor.model.swapping.support import Support
from pymc_razor.numerics.exponential_family.measure import whole_line
from pymc_razor.numerics.integration.normalise import LARGEST_ERROR
from pymc_razor.priors.jeffreys.jeffreys import jeffreys
from pymc_razor.priors.maxent.distribution import MaxEntRV
from pymc_razor.priors.maxent.family import Family, Parameter, format_row
from pymc_razor.priors.maxent.functions import is_random
from pymc_razor.priors.maxent.variables import make_variable, transform_for

# The distributions among these Ops' inputs are their parts, and not their parameters.
_COMPOUNDS = (MIXTURE_RV, "CensoredRV", "RandomWalkRV", "AutoRegressiveRV", LKJ_CHOLESKY_RV)
# The corners of `bounds` are tried this share of its width inside, since an end itself may be open.
INSET = 1e-3


def register_hyperprior(model: pm.Model, name: str, expression: Tensor) -> Tensor:
    """The expression as `name`, with copies of its unnamed distributions as the model's free variables."""
    named = list(model.named_vars.values())
    compounds = [v for v in ancestors([expression], named) if v.owner and is_kind(v.owner.op, *_COMPOUNDS)]
    reached = set(ancestors([expression], named + compounds))
    unnamed = [v for node in toposort([expression], named) for v in node.outputs if v in reached and is_random(v)]
    unnamed = [v for v in unnamed if v not in named]
    if foreign := [v.name for v in unnamed if v.name]:
        raise RazorError(f"The hyperprior uses {foreign[0]!r} from another model. Use `.dist`, or this model's own.")
    new = {v: pytensor.shared(np.random.default_rng()) for v in ancestors([expression], named) if _is_generator(v)}
    for i, rv in enumerate(unnamed):
        (copy,) = substitute([rv], new)
        new[rv] = model.register_rv(copy, name if rv is expression else f"{name}_source_{i}")
    return new[expression] if expression in unnamed else pm.Deterministic(name, substitute([expression], new)[0], model)


def _is_generator(variable: Tensor) -> bool:
    return variable.owner is None and isinstance(variable.type, RandomType)


class HyperpriorRV(pm.SymbolicRandomVariable):
    """Jeffreys' prior of a family. It belongs to the family alone, so no data can make it stale."""

    __props__ = ("record",)
    name = "jeffreys"
    _print_name = ("Jeffreys", "\\operatorname{Jeffreys}")
    record: JeffreysRecord

    @property
    def support(self) -> Support:
        return next(iter(self.record.supports.values()))

    @property
    def normaliser_error(self) -> float:
        return self.record.error

    def do_constant_folding(self, *args: Any) -> bool:
        return False


@register_logp(HyperpriorRV)
def _logp(op: HyperpriorRV, values: Sequence[Tensor], draw: Tensor, **_: Any) -> Tensor:
    (log_density,) = substitute([op.record.log_density], {op.record.symbols[0]: values[0]})
    return pt.switch(pt.all(op.support.holds(values[0])), log_density, np.float64(-np.inf))


@register_support_point(HyperpriorRV)
def _start(op: HyperpriorRV, *_: Tensor) -> Tensor:
    return pt.constant(next(iter(op.record.start.values())))


@register_default_transform(HyperpriorRV)
def _transform(op: HyperpriorRV, rv: Tensor) -> Any:
    return transform_for(op.support)


def _ends(family: Family, kind: Parameter, bounds: Any) -> Array:
    limits = family.dual.measure.ranges if kind == "means" else whole_line(family.count)
    if bounds is None:
        return limits
    if isinstance(bounds, str | dict) or not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise TypeError(f"`bounds` must be a pair (lower, upper), not {bounds!r}.")
    try:
        pairs = zip(bounds, limits, strict=True)
        ends = np.array(
            [own if end is None else np.broadcast_to(np.asarray(end, float), own.shape) for end, own in pairs]
        )
    except (TypeError, ValueError) as error:
        raise RazorError(f"Each end of `bounds` must be a number, or {family.count} of them.") from error
    if not np.all(ends[0] < ends[1]):
        raise RazorError(f"`bounds` are reversed, equal or NaN: {bounds!r}. Give (lower, upper).")
    ends = np.where(np.isinf(ends), limits, ends)
    if np.any((ends[0] < limits[0]) | (ends[1] > limits[1])):
        raise RazorError(
            f"`bounds` reach means that no distribution on the base has. Keep them between {format_row(limits[0])} and "
            f"{format_row(limits[1])}."
        )
    return ends


def _inside(family: Family, kind: Parameter, ends: Array) -> Array:
    """Parameters between the ends that some distribution has."""
    multipliers, found = family.dual.anchors
    points = np.random.default_rng(0).uniform(size=(32, family.count)) * (ends[1] - ends[0]) + ends[0]
    points = np.vstack([ends.mean(axis=0), found.cumulants[1] if kind == "means" else multipliers, points])
    points = points[np.all((points > ends[0]) & (points < ends[1]), axis=1)][:64]
    if not len(points) or (lacking := family.lacks(kind, points)).all():
        raise RazorError(f"No distribution of the family was found with {kind} inside `bounds`. Move or widen them.")
    return points[~lacking][0]


def _refuse_overhang(family: Family, kind: Parameter, ends: Array) -> None:
    """A continuous family ends where it becomes a point or infinitely wide, and that is infinitely far away."""
    if family.count == 1 or family.is_discrete or not np.isfinite(ends).all():
        return
    sides = np.array(list(itertools.islice(itertools.product([INSET, 1 - INSET], repeat=family.count), 64)))
    corners = ends[0] + sides * (ends[1] - ends[0])
    if (lacking := family.lacks(kind, corners)).any():
        raise ImproperPriorError(
            f"A corner of `bounds` lies outside the family. {family.explain(kind, corners[lacking][0])} Jeffreys' "
            "prior may have infinite volume where a family ends, so narrow `bounds`, or give an explicit hyperprior."
        )


@contextmanager
def _without_logging() -> Iterator[None]:
    """What `jeffreys` logs is advice about a model that the user never sees."""
    logger, thread = logging.getLogger("pymc_razor"), threading.get_ident()
    logger.addFilter(is_from_elsewhere := lambda record: record.thread != thread)
    try:
        yield
    finally:
        logger.removeFilter(is_from_elsewhere)


def jeffreys_hyperprior(family: Family, kind: Parameter, bounds: Any, name: str) -> Tensor:
    """sqrt(det J) / V for the family's own parameters, as an unnamed variable."""
    shape = () if family.count == 1 else (family.count,)
    with quietly():
        ends = _ends(family, kind, bounds)
        _refuse_overhang(family, kind, ends)
        start = _inside(family, kind, ends)
    with pm.Model(model=None) as layer:
        rows = pt.atleast_1d(pm.Flat(name, shape=shape, initval=start.reshape(shape)))
        multipliers = family.formulas.multipliers(rows) if kind == "means" else rows
        layer.register_rv(make_variable(MaxEntRV(family), [multipliers]), "outcome")
        pm.Potential("exists", pt.switch(family.formulas.exists(multipliers), 0.0, -np.inf))
    cut = {name: tuple(ends.reshape(2, *shape))}
    with _without_logging():
        swapped = jeffreys(
            layer, var_names=[name], bounds=cut, constraints=["exists"], outcomes=["outcome"], random_seed=0
        )
    record, draw = swapped[name].owner.op.record, swapped[name].owner.inputs[0]
    if record.divergent:
        sides = " and ".join("upper" if side > 0 else "lower" for _, side in record.divergent)
        raise ImproperPriorError(
            f"Jeffreys' prior on {name!r} has infinite volume towards its {sides} end. Pass bounds=(lower, upper), "
            "clear of where the family ends. None are chosen for you, because Bayes factors depend on them."
        )
    if not record.error <= LARGEST_ERROR:
        raise UnsupportedModelError(
            f"The volume of Jeffreys' prior on {name!r} could not be computed, and may be infinite. Give `bounds` "
            "that are clear of where the family ends."
        )
    inner, core = draw.type(), "(k)" if shape else "()"
    op = HyperpriorRV([inner], [inner.copy()], extended_signature=f"{core}->{core}")
    op.record = record
    return op(draw)

"""One row of a univariate likelihood, as a distribution of a few scalar parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size, rv_size_is_none
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_razor.array_types import Tensor
from pymc_razor.compat import MIXTURE_RV, default_transform, inner_graph, is_kind
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.model.coordinates.coordinates import image
from pymc_razor.model.latent.patterns import is_step
from pymc_razor.model.reading.model_graph import ModelGraph

MOST_COMPONENTS = 12


class NotRowwise(Exception):
    """The distribution is not a set of independent scalar draws whose parameters can be told apart."""


@dataclass
class Row:
    """A builder of one row's scalar distribution, which records what each of its parameters stands for."""

    model_graph: ModelGraph
    latent: Tensor | None = None
    """The symbol of a latent variable with an entry for each row."""
    effect: Tensor = field(default_factory=pt.dscalar)
    """Stands for this row's entry of it."""
    symbols: list[Tensor] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)
    """For each symbol, a graph of the model's variables that broadcasts against the rows."""

    def _is_random(self, variable: Tensor) -> bool:
        named = self.model_graph.rvs
        shapes = [v for v in ancestors([variable], named) if v.owner and is_kind(v.owner.op, "Shape", "Shape_i")]
        found = (v for v in ancestors([variable], named + shapes) if v.owner and v not in named)
        return any(is_kind(v.owner.op, "RandomVariable", "SymbolicRandomVariable") for v in found)

    def _scalar(self, value: Tensor) -> Tensor:
        if value is self.latent:
            return self.effect
        if self.latent is not None and depends(value, {self.latent}):
            # A grid over the effect cannot follow a jump.
            if not is_kind(value.owner.op, "Elemwise") or is_step(value.owner):
                raise NotRowwise
            return value.owner.op(*map(self._scalar, value.owner.inputs))
        if not depends(value, self.model_graph.examples):
            (array,) = evaluate([value])
            if array.size and np.all(array == array.flat[0]):
                return pt.constant(np.asarray(array.flat[0], "int64" if array.dtype.kind in "iub" else float))
        return self.symbol_for(value)

    def symbol_for(self, value: Tensor) -> Tensor:
        """Add a scalar parameter that stands for this row's entry of `value`."""
        self.symbols.append(pt.dscalar())
        self.values.append(value.astype("float64"))
        return self.symbols[-1] if value.dtype.startswith("float") else self.symbols[-1].astype("int64")

    def _parameter(self, variable: Tensor, core: int, pick: Callable[[Tensor], Tensor]) -> Tensor:
        if self._is_random(variable):
            return self.of(variable, pick)
        (value,) = self.model_graph.bind([variable])
        if core == 0:
            return self._scalar(pick(value))
        shape = np.shape(evaluate([value], self.model_graph.examples)[0])[value.ndim - core :]
        if core > 1 or shape[0] > 4 * MOST_COMPONENTS:
            raise NotRowwise
        return pt.stack([self._scalar(pick(value[..., k])) for k in range(shape[0])])

    def _part(self, rv: Tensor, pick: Callable[[Tensor], Tensor]) -> Tensor:
        """The scalar version as a distribution, which PyMC needs it to be to censor, truncate or mix it."""
        scalar = self.of(rv, pick)
        if not is_kind(scalar.owner.op, "Elemwise"):
            return scalar
        symbols = [symbol for symbol in (*self.symbols, self.effect) if depends(scalar, {symbol})]

        def resize(x: Tensor, size: Tensor) -> Tensor:
            if not self._is_random(x):
                return x
            if is_kind(x.owner.op, "Elemwise"):
                return x.owner.op(*(resize(v, size) for v in x.owner.inputs))
            return x if rv_size_is_none(size) else change_dist_size(x, size)

        def dist(*arguments: Tensor) -> Tensor:
            return resize(substitute([scalar], dict(zip(symbols, arguments, strict=False)))[0], arguments[-1])

        return pm.CustomDist.dist(*symbols, dist=dist)

    def _mixture(self, node: Apply, pick: Callable[[Tensor], Tensor]) -> Tensor:
        _, weights, *components = node.inputs
        weights = self._parameter(weights, 1, pick)
        if len(components) > 1:
            rows = [self._part(component, pick) for component in components]
        elif (count := weights.type.shape[0]) > MOST_COMPONENTS:
            raise NotRowwise
        else:

            def picker(k: int) -> Callable[[Tensor], Tensor]:
                def entry(x: Tensor) -> Tensor:
                    length = np.shape(evaluate([x], self.model_graph.examples)[0])[-1:]
                    return pick(x[..., k % length[0]] if length else x)

                return entry

            rows = [self._part(components[0], picker(k)) for k in range(count)]
        # Normalised, so that each weight can be varied alone.
        return type(node.op).rv_op(weights / weights.sum(), *rows)

    def of(self, rv: Tensor, pick: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        """The scalar version of `rv`. `pick` selects a mixture's component from its parameters."""
        node, op = rv.owner, rv.owner.op
        if is_kind(op, "Elemwise"):
            return op(*(self._parameter(v, 0, pick) for v in node.inputs))
        if is_kind(op, "DimShuffle", "SpecifyShape", "ViewOp"):
            return self.of(node.inputs[0], pick)
        if getattr(op, "ndim_supp", None) != 0:
            raise NotRowwise
        if is_kind(op, MIXTURE_RV):
            return self._mixture(node, pick)
        if is_kind(op, "CensoredRV"):
            return pm.Censored.dist(
                self._part(node.inputs[0], pick), *(self._parameter(v, 0, pick) for v in node.inputs[1:])
            )
        if is_kind(op, "TruncatedRV"):
            ends = [self._parameter(v, 0, pick) for v in node.inputs[-2:]]
            return type(op).rv_op(self._part(base_of(rv), pick), *ends, op.max_n_steps)
        if is_kind(op, "CustomSymbolicDistRV") and op.inline_logprob:
            return self.of(inner_graph(node)[rv.index], pick)
        given = op.dist_params(node)
        parameters = [self._parameter(v, core, pick) for v, core in zip(given, op.ndims_params, strict=True)]
        if isinstance(op, RandomVariable):
            return op.make_node(node.inputs[0], None, *parameters).default_output()
        if not is_kind(op, "CustomSymbolicDistRV"):
            return op.rv_op(*parameters)
        # Only its `logp` is ever asked for, and that does not look at the Op's own input types.
        inputs = [node.inputs[0], *parameters, *node.inputs[1 + len(parameters) :]]
        return Apply(op, inputs, [pt.scalar(dtype=rv.dtype) if v is rv else v.type() for v in node.outputs]).outputs[
            rv.index
        ]


def base_of(truncated: Tensor) -> Tensor:
    """The distribution that a truncated variable cuts."""
    return truncated.owner.op.base_rv_op.make_node(*truncated.owner.inputs[:-2]).default_output()


@dataclass(frozen=True)
class Anatomy:
    """Where a scalar distribution has its mass."""

    lower: Tensor
    upper: Tensor
    body: Tensor
    """A distribution with the same density between the ends, which may be cheaper."""
    humps: list[Tensor]
    """The plain distributions that it is made of, such as the components of a mixture."""
    points: list[Tensor]
    """The places of its point masses."""
    is_known: bool = True
    """False if the ends had to be assumed."""

    @property
    def is_discrete(self) -> bool:
        """Whether it is a count. Its own dtype cannot tell, because censoring or truncating can make that a float."""
        return not any(hump.dtype.startswith("float") for hump in self.humps)


def anatomy(rv: Tensor) -> Anatomy:
    """Find the support, the continuous parts and the point masses of a scalar distribution."""
    op, inputs = rv.owner.op, rv.owner.inputs
    if is_kind(op, "CensoredRV", "TruncatedRV"):
        base = anatomy(inputs[0] if is_kind(op, "CensoredRV") else base_of(rv))
        ends = pt.maximum(base.lower, inputs[-2]), pt.minimum(base.upper, inputs[-1])
        if is_kind(op, "TruncatedRV"):
            return Anatomy(*ends, rv, base.humps, base.points, base.is_known)
        points = [
            pt.switch(inputs[1] > base.lower, inputs[1], np.nan),
            pt.switch(inputs[2] < base.upper, inputs[2], np.nan),
        ]
        return Anatomy(*ends, base.body, base.humps, base.points + points, base.is_known)
    if is_kind(op, MIXTURE_RV):
        parts = [anatomy(component) for component in inputs[2:]]
        lower, upper = pt.min([p.lower for p in parts]), pt.max([p.upper for p in parts])
        humps, points = [h for p in parts for h in p.humps], [x for p in parts for x in p.points]
        return Anatomy(lower, upper, rv, humps, points, all(p.is_known for p in parts))
    if is_kind(op, "DiracDeltaRV"):
        return Anatomy(inputs[-1].astype("float64"), inputs[-1].astype("float64"), rv, [], [inputs[-1]])
    is_known = is_kind(op, "RandomVariable", "SymbolicRandomVariable")
    is_known &= not is_kind(op, "CustomDistRV", "CustomSymbolicDistRV")
    ends = (
        pt.constant(np.float64(-np.inf if rv.dtype.startswith("float") else 0)),
        pt.constant(np.float64(np.inf)),
    )
    if is_kind(op, "BinomialRV", "BetaBinomialRV"):
        ends = (ends[0], op.dist_params(rv.owner)[0].astype("float64"))
    elif is_kind(op, "DiscreteUniformRV"):
        ends = tuple(end.astype("float64") for end in op.dist_params(rv.owner))
    elif is_known and (transform := default_transform(rv)) is not None:
        ends = image(transform, rv, ())
        if is_kind(op, "WaldRV"):
            ends = (inputs[-1] + ends[0], ends[1])
    return Anatomy(ends[0], ends[1], rv, [rv], [], is_known)

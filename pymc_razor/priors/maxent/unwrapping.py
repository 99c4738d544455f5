"""Statistics that are one-to-one functions of sums, such as the log of a mean, or a mean and a variance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import evaluate, fold
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.priors.maxent.additive import Form, NotAdditive, form_of
from pymc_razor.priors.maxent.functions import Function

_NAN = np.float64(np.nan)
# From a result, the place of the unknown argument, and the other arguments, to the unknown one.
_INVERSES: dict[str, Callable[[Tensor, int, Sequence[Tensor]], Tensor]] = {
    "Log": lambda t, i, others: pt.exp(t),
    "Log2": lambda t, i, others: pt.exp(t * np.log(2)),
    "Log10": lambda t, i, others: pt.exp(t * np.log(10)),
    "Log1p": lambda t, i, others: pt.expm1(t),
    "Exp": lambda t, i, others: pt.log(t),
    "Sqrt": lambda t, i, others: pt.switch(t >= 0, t**2, _NAN),
    "Pow": lambda t, i, others: pt.log(t) / pt.log(others[0]) if i else pt.switch(t >= 0, t ** (1 / others[0]), _NAN),
    "Neg": lambda t, i, others: -t,
    "Cast": lambda t, i, others: t,
    "Add": lambda t, i, others: t - sum(others),
    "Sub": lambda t, i, others: others[0] - t if i else t + others[0],
    "Mul": lambda t, i, others: t / pt.prod(pt.stack(others)),
    "TrueDiv": lambda t, i, others: others[0] / t if i else t * others[0],
}


@dataclass(frozen=True)
class Unwrapped:
    """The sums inside some statistics, and the maps between the two."""

    sums: list[Tensor]
    """Graphs of the outcome."""
    inverse: Function
    """From the statistics to the sums, and then the log of that map's Jacobian."""
    forward: Function
    """From the sums to the statistics."""
    is_alone: list[bool]
    """Whether each statistic is a function of its own sum only."""


def _is_square(node: Tensor) -> bool:
    op = getattr(node.op, "scalar_op", None)
    is_second_power = is_kind(op, "Pow") and isinstance(node.inputs[1], Constant) and np.all(node.inputs[1].data == 2)
    return bool(is_second_power or is_kind(op, "Sqr"))


def _expand_squares(graphs: Sequence[Tensor], x: Tensor) -> list[Tensor]:
    """With each sum of (a - m)^2, for a scalar m such as the mean, written in sums of a and a^2."""
    new = {}
    for node in toposort(graphs):
        square = node.inputs[0].owner if is_kind(node.op, "Sum") and node.outputs[0].ndim == 0 else None
        difference = square.inputs[0].owner if square and _is_square(square) else None
        if difference and is_kind(getattr(difference.op, "scalar_op", None), "Sub"):
            a, m = difference.inputs
            if all(m.type.broadcastable) and depends(m, {x}):
                m = m.squeeze()
                new[node.outputs[0]] = (a**2).sum() - m * (2 * a.sum() - m * a.size)
    return fold(substitute(graphs, new), {x: np.zeros(x.type.shape)})


def _bare(graph: Tensor) -> Tensor:
    """Without the reshaping of one number."""
    while graph.owner and is_kind(graph.owner.op, "DimShuffle", "SpecifyShape", "Reshape"):
        graph = graph.owner.inputs[0]
    return graph


class _SumFinder:
    """Finds the sum inside each statistic in turn. `s` stands for those found so far."""

    def __init__(self, x: Tensor) -> None:
        self.x, self.s = x, pt.dscalars(2)
        self.forms: list[Form] = []

    def form(self, graph: Tensor) -> Form | None:
        try:
            return form_of(graph, self.x)
        except NotAdditive:
            return None

    def in_sums(self, graph: Tensor) -> Tensor | None:
        """The graph as a function of the sums that are found so far, if it is one."""
        graph = _bare(graph)
        if not depends(graph, {self.x}):
            return graph.astype("float64").reshape(())
        if (form := self.form(graph)) is not None:
            for other, s in zip(self.forms, self.s, strict=False):
                ratios = np.array([form.terms.get(key, np.nan) / value for key, value in other.terms.items()])
                if len(form.terms) == len(ratios) and np.allclose(ratios, ratios[0], rtol=1e-12, atol=0):
                    return ratios[0] * (s - np.float64(other.constant)) + np.float64(form.constant)
            return None
        if not is_kind(graph.owner.op, "Elemwise"):
            return None
        arguments = [self.in_sums(argument) for argument in graph.owner.inputs]
        return None if any(argument is None for argument in arguments) else graph.owner.op(*arguments)

    def unwrap(self, graph: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """The new sum inside a statistic, and its value when the statistic is t."""
        graph = _bare(graph)
        if (form := self.form(graph)) is not None:
            if not form.terms or self.in_sums(graph) is not None:
                raise NotAdditive
            self.forms.append(form)
            return graph.sum().astype("float64"), t
        op = getattr(graph.owner.op, "scalar_op", None) if is_kind(graph.owner.op, "Elemwise") else None
        if type(op).__name__ not in _INVERSES or graph.dtype != "float64":
            raise NotAdditive
        arguments = [self.in_sums(argument) for argument in graph.owner.inputs]
        unknown = [i for i, argument in enumerate(arguments) if argument is None]
        others = [argument for argument in arguments if argument is not None]
        # A factor that varies could change sign.
        if len(unknown) != 1 or (is_kind(op, "Mul", "TrueDiv", "Pow") and any(depends(v, self.s) for v in others)):
            raise NotAdditive
        # Only a fractional power rules out a negative sum.
        if is_kind(op, "Pow") and unknown == [0] and float(evaluate(others)[0]).is_integer():
            raise NotAdditive
        return self.unwrap(graph.owner.inputs[unknown[0]], _INVERSES[type(op).__name__](t, unknown[0], others))


def _in_order(graphs: Sequence[Tensor], x: Tensor, order: Sequence[int]) -> Unwrapped:
    reader, t, s = _SumFinder(x), *(pt.tensor(dtype="float64", shape=(len(graphs),)) for _ in range(2))
    values: dict[int, Tensor] = {}
    sums, log_jacobian = {}, pt.constant(np.float64(0))
    for i in order:
        own = pt.dscalar()
        sums[i], value = reader.unwrap(graphs[i], own)
        earlier = {own: t[i]} | dict(zip(reader.s, values.values(), strict=False))
        values[i], slope = substitute([value, pt.grad(value, own)], earlier)
        log_jacobian += pt.log(pt.abs(slope))
    forward = [reader.in_sums(graph) for graph in graphs]
    is_alone = [sum(depends(graph, {symbol}) for symbol in reader.s) == 1 for graph in forward]
    forward = substitute(forward, {symbol: s[i] for i, symbol in zip(order, reader.s, strict=False)})
    inverse = Function(t, [*(values[i] for i in sorted(order)), log_jacobian])
    return Unwrapped([sums[i] for i in sorted(order)], inverse, Function(s, forward), is_alone)


def unwrap_sums(graphs: Sequence[Tensor], x: Tensor) -> Unwrapped:
    """Each statistic may use the other's sum, but must bring one of its own."""
    graphs = _expand_squares(graphs, x)
    try:
        return _in_order(graphs, x, range(len(graphs)))
    except NotAdditive:
        if len(graphs) == 1:
            raise
        return _in_order(graphs, x, [1, 0])

"""Forward derivatives: PyTensor's, where differences of the values confirm them."""

import math
from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import inner_graph, is_kind, pushforward
from pymc_razor.compiler.program import evaluate, fold
from pymc_razor.compiler.rules.reductions import reduced_axes
from pymc_razor.compiler.surgery import depends, substitute
from pymc_razor.information.probes import FailedAudit, Probes

# Multiples of a direction that is as long as the point is far from zero.
STEPS = np.array([0, 1e-5, -1e-5, 2e-6, -2e-6, 1e-2, -1e-2])
CHECKED_ENTRIES = 4096


def _multiply_out(node: Apply, examples: Mapping[Tensor, Array]) -> Tensor:
    """Rewrite a Prod, which has no forward derivative, as repeated products of halves."""
    x, axes = node.inputs[0].astype(node.outputs[0].dtype), reduced_axes(node.op, node.inputs[0].ndim)
    shape = np.shape(evaluate([x], examples)[0])
    count, rest = math.prod(shape[axis] for axis in axes), [n for axis, n in enumerate(shape) if axis not in axes]
    x = pt.moveaxis(x, axes, tuple(range(len(axes)))).reshape((count, *rest))
    product = pt.ones(rest, x.dtype)
    while count:
        count, is_odd = divmod(count, 2)
        product = product * x[2 * count] if is_odd else product
        x = x[:count] * x[count : 2 * count]
    return product


def replace_awkward_ops(x: Tensor, examples: Mapping[Tensor, Array]) -> Tensor:
    """Rewrite a graph without the Ops that PyTensor differentiates or rewrites wrongly, or cannot batch."""
    for node in toposort([x]):
        if is_kind(node.op, "IfElse"):
            condition, *branches = node.inputs
            pairs = zip(node.outputs, branches, branches[len(node.outputs) :], strict=False)
            new = {
                old: pt.switch(condition, first, second)
                for old, first, second in pairs
                if len({np.shape(value) for value in evaluate([first, second], examples)}) == 1
            }
        elif is_kind(node.op, "AdvancedIncSubtensor", "AdvancedIncSubtensor1") and node.op.set_instead_of_inc:
            if any(depends(index, examples) for index in node.inputs[2:]):
                continue
            # Where an index repeats, only the last value is set, and only it has an effect.
            old, given = evaluate(node.inputs[:2], examples)
            places = [np.arange(old.size).reshape(old.shape), old.size + np.arange(given.size).reshape(given.shape)]
            (sources,) = evaluate([node.op(*map(pt.constant, places), *node.inputs[2:])])
            both = pt.concatenate([part.ravel() for part in node.inputs[:2]])
            new = {node.outputs[0]: both[sources.ravel()].reshape(old.shape).astype(node.outputs[0].dtype)}
        elif is_kind(node.op, "Einsum", "KroneckerProduct"):
            new = dict(zip(node.outputs, inner_graph(node), strict=True))
        elif is_kind(node.op, "Prod") and node.outputs[0].dtype.startswith("float"):
            new = {node.outputs[0]: _multiply_out(node, examples)}
        else:
            continue
        if new:
            return replace_awkward_ops(substitute([x], new)[0], examples)
    return x


def derivative(x: Tensor, symbol: Tensor, tangent: Tensor, examples: Mapping[Tensor, Array]) -> Tensor:
    """The change in x as `symbol` moves along `tangent`."""
    return pushforward(replace_awkward_ops(x, examples), [symbol], [tangent])


def difference(x: Tensor, symbol: Tensor, tangent: Tensor) -> Tensor:
    """The change in x along `tangent` by central differences, which need nothing of an Op but its values."""
    step = 1e-5 * pt.maximum(pt.abs(symbol * tangent).sum(), 0.1)
    ahead, behind = (substitute([x], {symbol: (symbol + s * tangent).astype(symbol.dtype)})[0] for s in (step, -step))
    return (ahead - behind) / (2 * step)


def is_contradicted(slope: Array, values: Array) -> bool:
    """Whether the `values` at STEPS, along a first axis, agree on a slope that is not the given one.

    Kinks, curvature and rounding make them disagree among themselves, and then they prove nothing.
    """
    with np.errstate(all="ignore"):
        slopes = (values[1:] - values[0]) / STEPS[1:].reshape(-1, *(1,) * np.ndim(slope))
        near, far = slopes[:4].mean(axis=0), slopes[4:].mean(axis=0)
        doubt = 30 * np.ptp(slopes[:4], axis=0) + 2 * np.abs(far - near) + 1e-3 * np.abs(near)
        return bool(np.any(np.abs(slope - near) > doubt + 1e-6 * (1 + np.abs(values[0]))))


def _passes_audit(probes: Probes, x: Tensor, change: Tensor, name: str, tangent: Tensor) -> bool:
    symbol, basis = probes.model_graph.free[name].symbol, probes.tangents[name]
    graphs, size = [x, change], np.size(evaluate([x], probes.model_graph.examples)[0])
    if size > CHECKED_ENTRIES:
        some = probes.rng.choice(size, CHECKED_ENTRIES, replace=False)
        graphs = [graph.ravel()[some] for graph in graphs]
    points = []
    for point in probes.points:
        direction = np.tensordot(probes.sizes(name, point) * probes.rng.uniform(0.5, 1, len(basis)), basis, 1)
        points += [point | {symbol: point[symbol] + step * direction, tangent: direction} for step in STEPS]
    values, slopes = (
        found.reshape(len(probes.points), len(STEPS), -1).swapaxes(0, 1)
        for found in probes.program(graphs, {tangent: basis[0]})(points)
    )
    return not is_contradicted(slopes[0], values)


def audited_derivative(probes: Probes, x: Tensor, name: str, tangent: Tensor) -> Tensor:
    """The change in x as a variable of the model moves along `tangent`.

    It is PyTensor's derivative if the values of x confirm that, and central differences if not.
    """
    symbol, examples = probes.model_graph.free[name].symbol, probes.model_graph.examples
    if x is symbol:
        return tangent
    with_tangent = examples | {tangent: probes.tangents[name][0]}
    (change,) = fold([derivative(x, symbol, tangent, examples)], with_tangent)
    if not _passes_audit(probes, x, change, name, tangent):
        change = difference(x, symbol, tangent)
        if not _passes_audit(probes, x, change, name, tangent):
            raise FailedAudit(f"neither its derivative nor differences give the way in which {name!r} changes it")
    return change

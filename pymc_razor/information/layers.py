"""Normal latent variables as functions of standard noise, and the audit of what is read from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind
from pymc_razor.compiler.program import fold
from pymc_razor.compiler.surgery import depends, stabilise, substitute, total
from pymc_razor.information.derivatives import derivative
from pymc_razor.information.probes import FailedAudit, Probes
from pymc_razor.information.terms import argument_of, is_selection
from pymc_razor.model.latent.patterns import has_steps
from pymc_razor.model.latent.scaled import is_normal
from pymc_razor.model.reading.model_graph import Free, ModelGraph, Observed

# The sizes of the noise at which the joint density is tried. The first is the reference.
SPREADS = np.array([0, 0.3, 1, 1, 1, 2, 2, 4])
TOLERANCE = 1e-5


class NotThisLayer(Exception):
    """The latent variables are not of the kind that a rule integrates. Carries the reason."""


@dataclass(frozen=True)
class Layer:
    """Normal latent variables, written as functions of one vector of standard normal noise."""

    model_graph: ModelGraph
    names: Sequence[str]
    noise: Tensor
    """One vector for all the latent variables."""
    zeros: Array
    values: dict[Tensor, Tensor]
    """Each latent variable's symbol as a graph of the noise."""
    log_prior: Tensor
    """What their log density then is, up to a term without the noise."""

    def linear(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split a vector that is linear in the noise.

        Returns its value without noise, its change along a tangent of the noise, and that tangent's symbol.
        """
        examples, tangent = self.model_graph.examples | {self.noise: self.zeros}, self.noise.type()
        (x,) = fold(substitute([x], self.values), examples)
        (change,) = fold([derivative(x, self.noise, tangent, examples)], examples | {tangent: self.zeros})
        if depends(change, {self.noise}):
            # The derivative of a sum of sums reads the noise for its shape alone.
            (change,) = fold(stabilise([change]), examples | {tangent: self.zeros})
        if depends(change, {self.noise}) or has_steps(x, self.noise):
            raise NotThisLayer("they do not enter the predictor linearly")
        return fold(substitute([x], {self.noise: pt.constant(self.zeros)}), examples)[0], change, tangent

    def at(self, entries: Array) -> Tensor:
        """The noise at a table of entries, and zero where that has -1."""
        return self.noise[np.maximum(entries, 0)] * (entries >= 0)

    def audit(self, probes: Probes, observed: Sequence[Observed], log_likelihood: Tensor) -> None:
        """Check the model's joint density against one in which the likelihood is this graph of the noise."""
        terms = [self.model_graph.terms[name] for name in [*self.names, *(seen.name for seen in observed)]]
        graphs = [substitute([total(terms)], self.values)[0], self.log_prior + log_likelihood]
        noises = [spread * probes.rng.standard_normal(len(self.zeros)) for spread in SPREADS]
        points = [point | {self.noise: s * noise} for point in probes.points for s in (1, -1) for noise in noises]

        def differ(graphs: Sequence[Tensor]) -> bool:
            values = np.reshape(probes.program(graphs, {self.noise: self.zeros})(points), (2, -1, len(SPREADS)))
            with np.errstate(all="ignore"):
                joint, factorised = values - values[..., :1]
                allowed = TOLERANCE * (1 + np.abs(joint)) + 1e-11 * np.abs(values[0])
                return bool(np.any((np.abs(joint - factorised) > allowed) & np.isfinite(factorised)))

        # PyMC's density may lose its digits in a tail until it is rewritten, which takes longer.
        if differ(graphs) and differ(stabilise(_with_softplus(graphs))):
            raise FailedAudit("the joint density is not that of independent groups with linear normal effects")


def _with_softplus(graphs: Sequence[Tensor]) -> list[Tensor]:
    """Mend what PyTensor's stabilising rewrites miss: a sigmoid behind an index, and Bernoulli's ln(1 - sigmoid)."""
    logits = {v: argument_of("Sigmoid", v) for v in ancestors(graphs) if is_selection(v)}
    graphs = substitute(graphs, {v: pt.sigmoid(x) for v, x in logits.items() if x is not None})
    found = {v: v for v in ancestors(graphs)}
    for kind in ("Log1p", "Neg", "Sigmoid"):
        found = {v: inner for v, x in found.items() if (inner := argument_of(kind, x)) is not None}
    return substitute(graphs, {v: -pt.softplus(x) for v, x in found.items()})


def _from_noise(model_graph: ModelGraph, variable: Free, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Write a variable as a function of its parents and of noise. Also return the part of the noise that it uses."""
    op, node = variable.rv.owner.op, variable.rv.owner
    if not is_normal(variable):
        raise NotThisLayer(f"{variable.name!r} is not an untransformed normal variable")
    if is_kind(op, "NormalRV"):
        mu, sigma = model_graph.bind(op.dist_params(node))
        return mu + sigma * noise, noise
    if is_kind(op, "MvNormalRV"):
        mu, cov = model_graph.bind(op.dist_params(node))
        return mu + (pt.linalg.cholesky(cov) @ noise[..., None])[..., 0], noise
    if is_kind(op, "ZeroSumNormalRV"):
        for axis in range(-op.ndim_supp, 0):
            noise = noise - noise.mean(axis=axis, keepdims=True)
        return model_graph.bind(op.dist_params(node)[:1])[0] * noise, noise
    (start, first), (drift, step) = (model_graph.bind(v.owner.op.dist_params(v.owner)) for v in node.inputs[:2])
    # The parts of a walk have time on their first axis.
    noise = pt.moveaxis(noise, -1, 0)
    steps = pt.concatenate([start + first * noise[:1], drift + step * noise[1:]])
    return pt.moveaxis(steps.cumsum(axis=0), 0, -1), noise


def standardise(model_graph: ModelGraph, latent: Sequence[str]) -> Layer:
    """Write the `latent` variables as functions of standard noise, or raise NotThisLayer."""
    variables = [v for v in model_graph.in_order if v.name in latent]
    size = sum(v.initial.size for v in variables)
    noise, start, squares = pt.tensor(dtype="float64", shape=(size,)), 0, []
    values: dict[Tensor, Tensor] = {}
    for variable in variables:
        own = noise[start : start + variable.initial.size].reshape(variable.initial.shape)
        value, used = _from_noise(model_graph, variable, own)
        (values[variable.symbol],) = substitute([value], values)
        start += variable.initial.size
        squares.append(used**2)
    return Layer(model_graph, latent, noise, np.zeros(size), values, -total(squares) / 2)

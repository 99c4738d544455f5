"""Keeping probabilities in logarithms, so that one which would round to 0 or 1 does not become a false wall.

PyMC takes ln p and ln(1 - p) of a p that it has already computed. Here each such logarithm is followed back through
indexing and arithmetic to the function that made the tail, such as a normal integral, and is taken there.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.traversal import toposort

from pymc_razor.array_types import Array, Tensor
from pymc_razor.compat import is_kind, kind_names
from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.surgery import substitute

_ARITHMETIC = ("Add", "Sub", "Neg", "Mul", "TrueDiv", "Cast", "Identity")
_MOVES = ("DimShuffle", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape", "Alloc", "SpecifyShape")
# A longer sum of tails has no end that is zero.
MOST_TAILS = 4


def _log_normal_cdf(z: Tensor) -> Tensor:
    # A switch in place of abs, whose derivative at 0 is 0.
    size = pt.switch(z < 0, -z, z)
    smaller = pt.log(pt.erfcx(size / np.sqrt(2)) / 2) - pt.sqr(z) / 2
    return pt.switch(z < 0, smaller, pt.log1p(-pt.exp(smaller)))


def _log_sigmoid(z: Tensor) -> Tensor:
    return -pt.softplus(-z)


# Each function runs from its first number to its second along a symmetric distribution function of a multiple of x.
_SIGMOIDS: dict[str, tuple[float, float, Callable[[Tensor], Tensor], float]] = {
    "Sigmoid": (0, 1, _log_sigmoid, 1),
    "Tanh": (-1, 1, _log_sigmoid, 2),
    "Erf": (-1, 1, _log_normal_cdf, np.sqrt(2)),
    "Erfc": (2, 0, _log_normal_cdf, np.sqrt(2)),
}


def _kind(x: Tensor) -> str:
    """The name of the elementwise function that made `x`."""
    return next(iter(kind_names(x.owner.op.scalar_op)), "") if x.owner and is_kind(x.owner.op, "Elemwise") else ""


def _through_selection(
    x: Tensor, better: Callable[[Tensor], Tensor | None], plain: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """If `x` only selects entries, the same selection from a function of them, where there is a `better` form."""
    op, inputs = x.owner.op, x.owner.inputs
    if is_kind(op, *_MOVES, "CheckAndRaise", "ViewOp"):
        data = [0]
    elif _kind(x) == "Switch" or is_kind(op, "Join", "MakeVector"):
        data = [i for i, v in enumerate(inputs) if v.ndim == inputs[-1].ndim and (i or not _kind(x))]
    else:
        return None
    found = {i: better(inputs[i]) for i in data}
    if all(graph is None for graph in found.values()):
        return None
    return op(*(v if i not in found else plain(v) if found[i] is None else found[i] for i, v in enumerate(inputs)))


class _Rewriter:
    """Finds accurate forms of logarithms. Each method returns None if it knows none better than the plain formula."""

    def __init__(self, examples: Mapping[Tensor, Array]) -> None:
        self.rng = rng = np.random.default_rng(0)
        self.probe = {
            variable: (value + rng.uniform(0.1, 0.3, np.shape(value))).astype(variable.dtype)
            for variable, value in examples.items()
        }
        self._known: dict[tuple[Tensor, bool], Tensor | None] = {}
        self._odds = functools.cache(self._log_odds)

    def log(self, x: Tensor, flip: bool = False) -> Tensor | None:
        """ln x, or ln(1 - x) if `flip`."""
        if (x, flip) not in self._known:
            self._known[x, flip] = self._log(x, flip) if x.owner and x.dtype == "float64" else None
        return self._known[x, flip]

    def _any_log(self, x: Tensor, flip: bool = False) -> Tensor:
        found = self.log(x, flip)
        return found if found is not None else pt.log1p(-x.astype("float64")) if flip else pt.log(x.astype("float64"))

    def _log(self, x: Tensor, flip: bool) -> Tensor | None:
        kind, inputs = _kind(x), x.owner.inputs
        if kind == "Exp":
            return self._any_complement(inputs[0]) if flip else inputs[0]
        if kind in ("GammaInc", "GammaIncC") and flip:
            return pt.log((pt.gammaincc if kind == "GammaInc" else pt.gammainc)(*inputs))
        if kind == "BetaInc" and flip:
            return pt.log(pt.betainc(inputs[1], inputs[0], 1 - inputs[2]))
        if is_kind(x.owner.op, "Softmax") and not flip:
            return pt.special.log_softmax(inputs[0], axis=x.owner.op.axis)
        if kind not in (*_ARITHMETIC, *_SIGMOIDS, "Expm1"):
            return _through_selection(x, lambda v: self.log(v, flip), lambda v: self._any_log(v, flip))
        if (odds := self._odds(x)) is not None:
            return _log_sigmoid(-odds if flip else odds)
        if (found := self._through_arithmetic(x, flip)) is not None:
            return found
        if kind == "Sub" and not flip and all(self.log(v) is not None for v in inputs):
            upper, lower = map(self.log, inputs)
            return upper + pt.log1mexp(lower - upper)  # type: ignore[operator]
        return None

    def _log_odds(self, x: Tensor) -> Tensor | None:
        """The log odds of `x` if it is a ratio a / (a + b), as a logistic function is when it is written out."""
        part, whole = x.owner.inputs if _kind(x) == "TrueDiv" else (x, x)
        terms = whole.owner.inputs if whole is not x and _kind(whole) == "Add" else []
        if len(terms) == 2 and any(_kind(term) == "Exp" for term in terms):
            for a, b in (terms, terms[::-1]):
                is_same = equal_computations([a], [part]) or (_is_constant(a) and self._is_zero(a - part))
                if is_same and all(np.all(value > 0) for value in evaluate(terms, self.probe)):
                    return self._any_log(a) - self._any_log(b)
        return None

    def _is_zero(self, x: Tensor) -> bool:
        """Whether arithmetic alone makes `x` zero, whatever values the functions in it take.

        Each of those gets a random value, because at any one point of the model some may underflow.
        """
        leaves = list(dict.fromkeys(_leaves(x)))
        shapes = map(np.shape, evaluate(leaves, self.probe))
        values = {leaf: self.rng.uniform(0.2, 0.8, shape) for leaf, shape in zip(leaves, shapes, strict=True)}
        return not np.any(evaluate([x], values)[0])

    def _tails(self, x: Tensor) -> list[Tensor]:
        """The variables from which arithmetic alone makes `x`."""
        if _kind(x) not in _ARITHMETIC or self._odds(x) is not None:
            return [x] if x.owner else []
        return [tail for v in x.owner.inputs[: 1 if _kind(x) == "TrueDiv" else None] for tail in self._tails(v)]

    def _at(self, x: Tensor, tail: Tensor, value: float) -> Tensor:
        """`x` with a number in place of `tail`. A denominator is left alone, since `x` is not linear in that."""
        if x is tail:
            return pt.constant(np.full((1,) * x.ndim, value, float))
        if tail not in self._tails(x):
            return x
        count = 1 if _kind(x) == "TrueDiv" else len(x.owner.inputs)
        return x.owner.op(*(self._at(v, tail, value) for v in x.owner.inputs[:count]), *x.owner.inputs[count:])

    def _ends(self, tail: Tensor) -> tuple[float, float, Callable[[bool], Tensor | None]]:
        """The values between which `tail` runs, and the log of the share of the way that it has gone or has left."""
        kind = _kind(tail)
        if kind in _SIGMOIDS:
            low, high, log_cdf, rate = _SIGMOIDS[kind]
            z = tail.owner.inputs[0] if rate == 1 else rate * tail.owner.inputs[0]
            return low, high, lambda left: log_cdf(-z if left else z)
        if kind == "Expm1":
            return -1, 0, lambda left: self.log(pt.exp(tail.owner.inputs[0]), left)
        return 0, 1, lambda left: self.log(tail, left)

    def _through_arithmetic(self, x: Tensor, flip: bool) -> Tensor | None:
        """A linear function of a tail that is zero at one of the tail's ends is a multiple of that tail."""
        tails = self._tails(x)
        for tail in tails if len(tails) <= 2 * MOST_TAILS else ():
            *ends, log_share = self._ends(tail)
            if tails.count(tail) > 1 or (log_share(False) is None and log_share(True) is None):
                continue
            graphs = [1 - self._at(x, tail, end) if flip else self._at(x, tail, end) for end in ends]
            for left in (False, True):
                zero, factor = graphs[left], graphs[not left]
                if log_share(left) is None or not self._is_zero(zero):
                    continue
                (value,) = evaluate([factor], self.probe)
                if _is_constant(factor) and value.size == 1 and value.item() == 1:
                    return log_share(left)
                if np.all(value >= 0):
                    return self._any_log(factor) + log_share(left)
        return None

    def complement(self, u: Tensor) -> Tensor | None:
        """ln(1 - e^u), for a `u` that is the log of a probability."""
        if u.owner is None:
            return None
        kind, inputs = _kind(u), u.owner.inputs
        if kind == "Log1mexp":
            return inputs[0]
        if kind == "Log":
            return self.log(inputs[0], True)
        if kind == "Log1p":
            return self._any_log(-inputs[0])
        if kind == "Neg" and _kind(inputs[0]) == "Softplus":
            return _log_sigmoid(inputs[0].owner.inputs[0])
        return _through_selection(u, self.complement, self._any_complement)

    def _any_complement(self, u: Tensor) -> Tensor:
        found = self.complement(u)
        return pt.log1mexp(u.astype("float64")) if found is None else found

    def better(self, x: Tensor) -> Tensor | None:
        """A more accurate form of `x`, if it is a logarithm or a test for zero."""
        kind, inputs = _kind(x), x.owner.inputs
        if kind == "Log":
            return self.log(inputs[0])
        if kind == "Log1p":
            return self.log(inputs[0].owner.inputs[0], True) if _kind(inputs[0]) == "Neg" else self.log(1 + inputs[0])
        if kind == "Log1mexp":
            return self.complement(inputs[0])
        # PyMC 5 asks whether a probability is 0 before it takes its logarithm.
        if kind == "EQ" and isinstance(inputs[1], Constant) and not np.any(inputs[1].data):
            found = self.log(inputs[0])
            return None if found is None else pt.eq(found, inputs[1] - np.float64(np.inf))
        return None


def _leaves(x: Tensor) -> list[Tensor]:
    """The variables, other than constants, that `x` is made from by arithmetic and broadcasting."""
    if _kind(x) in _ARITHMETIC or (x.owner and is_kind(x.owner.op, "DimShuffle")):
        return [leaf for v in x.owner.inputs for leaf in _leaves(v)]
    return [] if isinstance(x, Constant) else [x]


def _is_constant(x: Tensor) -> bool:
    return not _leaves(x)


def in_logarithms(outputs: Sequence[Tensor], examples: Mapping[Tensor, Any]) -> list[Tensor]:
    """The graphs, whose inputs are those of `examples`, with their logarithms taken in the tails."""
    rewriter = _Rewriter(examples)
    new: dict[Tensor, Tensor] = {}
    for node in toposort(outputs):
        if (found := rewriter.better(node.outputs[0])) is not None:
            (new[node.outputs[0]],) = substitute([found.astype(node.outputs[0].dtype)], new)
    return substitute(outputs, new)

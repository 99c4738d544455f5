"""Random graphs over the Ops and dtypes that the batched compiler has rules for, against PyTensor's own values.

python -m tests.generators.graphs [cases] [first seed]
"""

import collections
import sys
import warnings
from unittest import mock

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import Assert
from scipy import sparse

from pymc_razor.compat import kind_names
from pymc_razor.compiler.interpreter import Interpreter, other_rounding
from pymc_razor.compiler.native.fusing import fused
from pymc_razor.compiler.numpy_backend import NumpyFunction
from pymc_razor.compiler.program import Program, fold
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.rewrites.widening import widen_dtypes
from pymc_razor.compiler.surgery import stabilise, with_safe_powers

DTYPES = ["float64", "float64", "float32", "int64", "int32", "int8", "uint8", "bool", "complex128"]
SHAPES = [(), (1,), (3,), (4,), (3, 4), (4, 4), (1, 4), (3, 1), (2, 3, 4), (40,), (40, 4), (0,)]
POINTS = 3

UNARY = [
    *(
        pt.neg,
        pt.abs,
        pt.sign,
        pt.sqr,
        pt.exp,
        pt.expm1,
        pt.sin,
        pt.cos,
        pt.tanh,
        pt.arctan,
        pt.arcsinh,
        pt.erf,
        pt.erfc,
    ),
    *(pt.erfcx, pt.sigmoid, pt.softplus, pt.floor, pt.ceil, pt.trunc, pt.round, pt.invert, pt.isnan, pt.isinf, pt.real),
    *(pt.imag, pt.conj, pt.log, pt.log1p, pt.sqrt, pt.reciprocal, pt.gammaln, pt.psi, pt.tri_gamma, pt.log1mexp, pt.i0),
    *(pt.round_half_away_from_zero, pt.ones_like, pytensor.gradient.zero_grad, pytensor.gradient.disconnected_grad),
    lambda x: pt.log(pt.sigmoid(x)),
    lambda x: pt.log(1 - pt.erfc(x) / 2),
    lambda x: pt.log1p(-pt.exp(-pt.exp(x))),
    lambda x: pt.log(0.3 - 0.3 * pt.tanh(x)),
    lambda x: pt.log1mexp(pt.log(1 / (1 + pt.exp(x)))),
    lambda x: pt.gammainc(pt.exp(pt.sin(x)), 1.5),
    lambda x: pt.betainc(2.0, 1.5, pt.sigmoid(x)),
    lambda x: x**2,
    lambda x: pt.exp(1j * x),
    lambda x: x.copy(),
]
BINARY = [
    *(pt.add, pt.add, pt.sub, pt.sub, pt.mul, pt.mul, pt.true_div, pt.int_div, pt.mod, pt.pow, pt.maximum, pt.minimum),
    *(pt.lt, pt.le, pt.gt, pt.ge, pt.eq, pt.neq, pt.and_, pt.or_, pt.xor, pt.arctan2, pt.logaddexp, pt.second),
    *(pt.dot, pt.matmul, pt.outer),
    lambda x, y: pt.log(x * pt.sigmoid(y)),
    lambda x, y: pt.log(pt.sigmoid(x + pt.exp(y)) - pt.sigmoid(x)),
]
TERNARY = [pt.add, pt.mul, pt.switch, pt.clip, lambda c, x, y: pt.switch(c > 0, x, y), lambda c, x, y: x + y * c]
REDUCTIONS = [pt.sum, pt.sum, pt.prod, pt.max, pt.min, pt.all, pt.any, pt.mean, pt.var, pt.logsumexp, pt.argmax]
ALONG = [pt.cumsum, pt.cumprod, pt.sort, pt.argsort, pt.special.softmax, pt.special.log_softmax, pt.diff, pt.flip]


def disturbed(direction):
    """An interpreter whose results differ in their last digits and in the signs of their zeros."""
    perturb = other_rounding(direction, 0)

    def rounding(node, inputs, value):
        value = perturb(node, inputs, value)
        is_float = getattr(value, "dtype", np.dtype(bool)).kind == "f"
        return np.where(value == 0, np.copysign(value, direction), value).astype(value.dtype) if is_float else value

    return Interpreter(rounding)


class Builder:
    """Grows a graph one Op at a time, and keeps each step that has a definite value in PyTensor at every point.

    A step at a jump has none: two correct programs may round to different sides, as in float32(x) // x.
    """

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        shapes = [(), (4,), (3, 4)]
        self.points = {pt.tensor(shape=shape): rng.normal(size=(POINTS, *shape)) for shape in shapes}
        self.reals = list(self.points)
        self.index = pt.lscalar()
        self.points[self.index] = rng.integers(-3, 3, POINTS)
        # The values at each point: first as they are, and then disturbed in either direction.
        self.known = [{v: values[i] for v, values in self.points.items()} for i in list(range(POINTS)) * 3]
        self.pool = list(self.points)

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def constant(self, shape=None):
        shape = self.choose(SHAPES) if shape is None else shape
        dtype = self.choose(DTYPES[:-1])
        values = self.rng.normal(size=shape) if dtype.startswith("float") else self.rng.integers(0, 3, shape)
        return pt.constant(np.asarray(values).astype(dtype))

    def varying(self):
        return self.pool[-1] if self.rng.random() < 0.5 else self.choose(self.pool)

    def operands(self, count):
        chosen = [self.varying()] + [
            self.varying() if self.rng.random() < 0.6 else self.constant() for _ in range(count - 1)
        ]
        return [chosen[i] for i in self.rng.permutation(count)]

    def shape(self, x):
        return np.shape(self.known[0][x])

    def key(self, x):
        def entry(length):
            several = self.rng.integers(-length, length, 3)
            options = [slice(None), slice(1, None), slice(None, None, -2), int(several[0]), several, self.index]
            return self.choose([*options, self.rng.random(length) < 0.6, self.index + np.array([0, 0, 0]), None])

        return tuple(entry(length) for length in self.shape(x)[: self.rng.integers(1, 4)])

    def matrix(self):
        rows = self.reals[2] * self.varying().real.astype("float64").mean()
        return rows @ rows.T + pt.eye(3)

    def loop(self, x):
        """A scan with a sequence, one or two states of which one may be read two steps back, and a plain output."""
        rng, unary, binary = self.rng, self.choose(UNARY), self.choose(BINARY[:8])
        x, rows = x.real.astype("float64"), self.choose([self.reals[1], self.reals[2][:, 0], self.constant((4,))])
        taps, with_count = self.choose([[-1], [-2, -1], [-2]]), bool(rng.integers(2))

        def step(row, *values):
            *pasts, count, other = values if with_count else (*values[:-1], 1, values[-1])
            new = pt.tanh(binary(pasts[0], row) + count * unary(pasts[-1]) * other).real
            return [new, *[count + 1] * with_count, (new * row).sum()]

        first = x if taps == [-1] else {"initial": pt.stack([x, x / 2]), "taps": taps}
        states = [first, *[pt.constant(np.int64(0))] * with_count, None]
        options = {"go_backwards": bool(rng.integers(2)), "return_updates": False}
        outputs = pytensor.scan(step, rows, states, self.varying().real.astype("float64").mean(), **options)
        return self.choose([outputs[0], outputs[0][-1], outputs[-1]])

    def step(self):
        rng, x, linalg = self.rng, self.varying(), pt.linalg
        axis = int(rng.integers(-x.ndim, x.ndim)) if x.ndim else None
        kind = self.choose(["unary"] * 3 + ["binary"] * 4 + ["ternary", "cast", "cast", "reduce", "along"] + [None] * 6)
        if kind in ("unary", "binary", "ternary"):
            table, count = {"unary": (UNARY, 1), "binary": (BINARY, 2), "ternary": (TERNARY, 3)}[kind]
            return self.choose(table)(*self.operands(count))
        if kind == "cast":
            dtype = self.choose(DTYPES)
            return (abs(x) if dtype == "uint8" else x).astype(dtype)
        if kind == "reduce":
            return self.choose(REDUCTIONS)(x, axis=self.choose([axis, None]), keepdims=bool(rng.integers(2)))
        if kind == "along":
            return self.choose(ALONG)(x, axis=axis)
        lower, rows = bool(rng.integers(2)), rng.normal(size=(40, 4))
        thin = pytensor.sparse.as_sparse_variable(sparse.random(5, 4, 0.5, "csr", random_state=1))
        others = [
            *[lambda: x[self.key(x)], lambda: self.loop(x)] * 2,
            lambda: self.choose([pt.set_subtensor, pt.inc_subtensor])(x[self.key(x)], self.operands(2)[0]),
            lambda: self.constant((4,))[self.index] * x,
            lambda: x.dimshuffle(*rng.permutation(x.ndim).tolist(), *["x"] * int(rng.integers(2))),
            lambda: x.reshape(self.choose([(-1,), (2, -1), (-1, 1)])),
            lambda: pt.broadcast_to(x, (2, *self.shape(x))),
            lambda: pt.concatenate([x, self.constant(self.shape(x)), x * 2], axis=axis),
            lambda: pt.stack(self.operands(2)),
            lambda: pt.split(x, [1, self.shape(x)[axis] - 1], n_splits=2, axis=axis)[int(rng.integers(2))],
            lambda: pt.repeat(x, self.choose([2, rng.integers(0, 3, self.shape(x)[axis])]), axis=axis),
            lambda: self.choose([pt.diag, pt.diagonal, pt.tril, lambda m: pt.fill_diagonal(m, self.reals[0])])(x),
            lambda: pt.specify_shape(x, self.shape(x)) * x.size,
            lambda: Assert()(x, self.reals[0] < 9),
            lambda: pytensor.ifelse(self.choose([self.reals[0] > 0, pt.constant(np.int8(1))]), x, x * x),
            lambda: OpFromGraph([y := x.type()], [y * 2 + y.sum()], inline=lower)(x),
            lambda: linalg.cholesky(self.matrix(), lower=lower),
            lambda: linalg.solve_triangular(self.matrix(), x, lower=lower, unit_diagonal=bool(rng.integers(2))),
            lambda: linalg.solve(self.matrix(), x, assume_a=self.choose(["gen", "sym", "pos"]), lower=lower),
            lambda: linalg.cho_solve((linalg.cholesky(self.matrix(), lower=lower), lower), self.reals[2]),
            lambda: self.choose([linalg.inv, linalg.det, lambda m: linalg.slogdet(m)[1]])(self.matrix()),
            lambda: vectorize_graph(
                linalg.cholesky(self.matrix()), {self.reals[2]: pt.stack([self.reals[2]] * 2) * x.sum()}
            ),
            lambda: self.choose([pytensor.sparse.dot, pytensor.sparse.structured_dot])(thin, x),
            lambda: pytensor.sparse.dot(x, thin.T),
            lambda: ((rows[:, 0] * 3 + 5 - rows @ self.reals[1] - x.sum()) / pt.exp(self.reals[0])) ** 2,
            lambda: (self.reals[1][rng.integers(0, 4, 40)] * x.mean() - rows[:, 1]) ** 2,
            lambda: pt.switch(rows[:, 0] > 0, -pt.softplus(-(eta := rows @ x)), -pt.softplus(eta)),
        ]
        return self.choose(others)()

    def grow(self):
        try:
            new = pt.as_tensor(self.step())
            interpreters = np.repeat([Interpreter(), disturbed(1), disturbed(-1)], POINTS)
            values = [interpreter([new], known)[0] for interpreter, known in zip(interpreters, self.known, strict=True)]
            plain, *others = np.split(np.array(values, complex), 3)
            is_tame = np.all(np.abs(plain) < 50) and values[0].size < 500 and np.allclose(others, plain, 1e-3, 1e-3)
            # The Softmax of PyTensor 2 declares integers for integers, and returns floats.
            is_tame &= values[0].dtype.kind != "f" or new.dtype.startswith("float")
        except Exception:  # PyTensor refuses many random combinations, in as many ways.
            return
        if is_tame and new.owner:
            self.pool.append(new)
            for known, value in zip(self.known, values, strict=True):
                known[new] = value

    def scalar(self):
        wanted = len(self.pool) + self.rng.integers(3, 9)
        while len(self.pool) < wanted:
            self.grow()
        parts = [abs(x) if x.dtype.startswith("complex") else x for x in self.pool[len(self.points) :]]
        # Plain sums meet the compiler's algebra, and weighted ones show entries that are out of place.
        weighted = [(x * self.rng.normal(size=self.shape(y))).sum() for x, y in zip(parts, self.pool[4:], strict=True)]
        return sum(part.astype("float64").sum() for part in parts[-2:]) + sum(weighted)


def reference(builder, outputs):
    """From each Op's own Python implementation, with no rewrite."""
    interpreter = Interpreter()
    rows = [interpreter(outputs, {v: values[i] for v, values in builder.points.items()}) for i in range(POINTS)]
    return [np.array(column, float) for column in zip(*rows, strict=True)]


def in_machine_code(program, arrays):
    """With all fused that can be, and without the audit, which would hide a fault by leaving the graph to NumPy."""
    with mock.patch("pymc_razor.compiler.native.fusing._is_worth_fusing", return_value=True):
        return NumpyFunction(fused(program._block))(np.empty(len(arrays[0])), *arrays)


class LeftToPyTensor(Exception):
    """The compiler gave the whole graph up, so there is nothing of its own to check."""


@mock.patch("pymc_razor.compiler.lowering._whole_graph", mock.Mock(side_effect=LeftToPyTensor))
def check(seed):
    """The names of the comparisons that fail, and the graph."""
    builder = Builder(seed)
    graph, arrays = builder.scalar(), list(builder.points.values())
    examples = {variable: values[0] for variable, values in builder.points.items()}
    is_single = any(getattr(v.type, "dtype", "") in ("float16", "float32", "complex64") for v in ancestors([graph]))
    (expected,) = reference(builder, [graph])
    tolerance = {"rtol": 2e-3, "atol": 2e-3} if is_single else {"rtol": 1e-7, "atol": 1e-7}
    reals = {v: examples[v] for v in builder.reals}
    read = fold(with_safe_powers(widen_dtypes([graph])), examples)
    found = {
        "value": (program := Program(examples, [graph]))(*arrays)[0],
        "machine code": in_machine_code(program, arrays)[0],
        "rewritten": Program(examples, stabilise(in_logarithms(read, examples)))(*arrays)[0],
    }
    failures = [name for name, value in found.items() if not np.allclose(value, expected, **tolerance)]
    try:
        slopes = reference(builder, pt.grad(graph, list(reals), disconnected_inputs="ignore"))
    except Exception:  # PyTensor has no derivative to compare with.
        return failures, graph
    try:
        program = Program(examples, [graph], gradient="careful")
    except (NotImplementedError, TypeError):  # The samplers then do without a gradient.
        return failures, graph
    for name, own in {"gradient": program(*arrays), "its machine code": in_machine_code(program, arrays)}.items():
        pairs = zip(own[1:4], slopes, strict=True)
        failures += [name] * (not all(np.allclose(a[np.isfinite(b)], b[np.isfinite(b)], **tolerance) for a, b in pairs))
    return failures, graph


def main(cases=2000, first=0):
    warnings.simplefilter("ignore")
    counts, kinds = collections.Counter(), set()
    for seed in range(first, first + cases):
        try:
            failures, graph = check(seed)
            kinds.update(name for v in ancestors([graph]) if v.owner for name in kind_names(v.owner.op)[:1])
        except LeftToPyTensor:
            counts["left to PyTensor"] += 1
            continue
        except Exception as error:
            failures = [f"{type(error).__name__}: {str(error)[:80]!r}"]
        counts["wrong" if failures else "right"] += 1
        if failures:
            print(seed, failures, flush=True)
    print(dict(counts), f"over {len(kinds)} kinds of Op")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

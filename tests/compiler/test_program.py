"""The batched compiler against PyTensor's own evaluation, point by point."""

from collections import Counter

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import SplineWrapper
from pytensor.graph.replace import vectorize_graph
from scipy.interpolate import InterpolatedUnivariateSpline

from pymc_razor.compiler.interpreter import Interpreter
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.rewrites.logarithms import in_logarithms
from pymc_razor.compiler.surgery import stabilise
from pymc_razor.execution.effort import Effort
from pymc_razor.execution.workers import workers
from tests.judging import LongRun

x, m, k = pt.dvector("x"), pt.dmatrix("m"), pt.lscalar("k")
DESIGN = np.random.default_rng(0).normal(size=(6, 4))
ROWS, GROUPS = np.random.default_rng(1).normal(size=(80, 4)), np.arange(80) % 4
SPD = m @ m.T + pt.eye(4)
LOWER = pt.linalg.cholesky(SPD)
GRAPHS = {
    "elementwise": pt.switch(x > 0, pt.softplus(x) ** 2, pt.sigmoid(x)) + pt.log1mexp(-pt.exp(x)) + pt.clip(x, -1, 1),
    "integers": x * pt.log(k.astype("int8") + 2).astype("float64") + ((x > 0) + (x > 1)) + (k // 2) % 2,
    "special": pt.gammaln(x**2) + pt.erfc(x) + pt.psi(pt.exp(x)),
    "scalar loops": pt.gammainc(pt.exp(x), 1.5) + pt.betainc(pt.exp(x), 2.0, 0.3),
    "reductions": pt.prod(m, axis=0) + pt.max(m, axis=1) + pt.logsumexp(m, axis=0) + pt.cumsum(x) + pt.min(x),
    "softmax": pt.special.softmax(m, axis=0) + pt.special.log_softmax(m, axis=1),
    "slices": m[1:, ::-1][:, 0].sum() + x[-1] + m[[0, 0, 2], [1, 1, 3]] + x[np.array([True, False, True, True])],
    "moving index": m[k] + m[:, k] + x[k] + m[[0, 1, 1, 2], k],
    "scatter": pt.inc_subtensor(x[[0, 0, 2]], m[0, :3]) + pt.set_subtensor(m[1:3], x)[1] + pt.inc_subtensor(x[k], 1),
    "joins": pt.concatenate([m, DESIGN, x[None]]).T.reshape((2, -1))[0] + pt.stack([x[0], 2.0]).repeat(11),
    "eigensystem": pt.linalg.eigh(SPD)[0] + pt.linalg.eigh(SPD)[1] ** 2,
    "spline": SplineWrapper(InterpolatedUnivariateSpline(np.arange(-4, 5), np.cos(np.arange(9))))(m),
    "diagonals": pt.diag(x) + pt.diagonal(m) + pt.tril(m),
    "products": DESIGN @ x + (DESIGN @ m @ x) + x @ x + pt.outer(pt.constant(DESIGN[:, 0]), x) @ x,
    "factorisations": pt.linalg.solve_triangular(LOWER, x, lower=True),
    "solves": pt.linalg.solve(m, x) + pt.linalg.inv(SPD) @ x + pt.linalg.det(m) + pt.linalg.slogdet(SPD)[1],
    "sums": (2 * (m - x[0]) ** 2 / x[1] - pt.log(x[2] ** 2) + 1).sum() + (-m * x * x[3]).sum() + (m * m.T).sum(),
    "sums of branches": pt.switch(x[0] > 0, m * x[1], 3.0).sum() + pt.switch(x > 0, m, x[0]).sum() + m.sum(axis=1),
    "squares": (((ROWS[:, 3] - x[0] - ROWS @ m[0] - x[GROUPS] * ROWS[:, 0] * x[2]) / pt.exp(x[1])) ** 2).sum() / 500,
    "squares of a table": ((ROWS.reshape(-1, 4)[:, None] * x[0] - m[:2]) ** 2).sum() / 500,
    "squares that are not linear": ((ROWS[:, 0] - pt.exp(ROWS[:, 1] * x[0] / 4)) ** 2).sum() / 100,
    "constant masks": pt.switch(GROUPS > 1, -pt.softplus(-(ROWS @ x)), -pt.softplus(ROWS @ x)),
    "checks that hold": pt.switch((pt.sigmoid(x) >= 0) & (pt.sigmoid(x) <= 1) & (x > 0), x, m[0]),
    "blocked gradients": x * pytensor.gradient.zero_grad(x) + pytensor.gradient.disconnected_grad(m[0]) * m[1],
    "inner graphs": pt.logsumexp(m, axis=1) + pt.einsum("ij,j->i", m, x) + pt.logaddexp(x, m[1]),
    "blockwise": vectorize_graph(pt.linalg.solve_triangular(LOWER, x[[1, 0, 3, 3]], lower=True), {x: m * x[0]}),
}


def check(graph):
    rng = np.random.default_rng(1)
    points = rng.normal(size=(5, 4)), rng.normal(size=(5, 4, 4)), rng.integers(4, size=5)
    outputs = [graph, *pt.grad(pt.sin(graph).sum(), [x, m], disconnected_inputs="ignore")]
    program = Program({v: values[0] for v, values in zip((x, m, k), points, strict=True)}, outputs)
    plain = pytensor.function([x, m, k], outputs, mode=pytensor.compile.Mode("py", "merge"), on_unused_input="ignore")
    for point, *found in zip(zip(*points, strict=True), *program(*points), strict=True):
        for value, expected in zip(found, plain(*point), strict=True):
            np.testing.assert_allclose(value, expected, rtol=1e-6, atol=1e-6)
    scalar = pt.sin(graph).sum()
    for care in ("quick", "careful"):
        own = Program({x: points[0][0], m: points[1][0], k: points[2][0]}, [scalar], gradient=care)(*points)
        for value, expected in zip(own[1:3], program(*points)[1:], strict=True):
            np.testing.assert_allclose(value, expected, rtol=1e-6, atol=1e-6)
    return program


# PyTensor compiles code for these.
SLOW = dict.fromkeys(("inner graphs", "reductions", "softmax"), pytest.mark.slow)


@pytest.mark.parametrize("name", [pytest.param(name, marks=SLOW.get(name, ())) for name in GRAPHS])
def test_values_and_gradients_with_no_call_per_point(name):
    assert not check(GRAPHS[name]).unbatched


def test_an_op_without_a_rule_runs_point_by_point():
    assert check(pt.linalg.svd(SPD, compute_uv=False) + x).unbatched


@pytest.mark.slow
def test_a_shape_that_varies_runs_point_by_point():
    assert check(x[: k + 1].sum() + m.sum()).unbatched


def test_a_matrix_that_is_not_positive_spoils_its_own_point_only():
    (factors,) = Program({m: np.eye(2)}, [pt.linalg.cholesky(m)])(np.array([4 * np.eye(2), -np.eye(2)]))
    np.testing.assert_array_equal(factors[0], 2 * np.eye(2))
    assert np.isnan(factors[1]).all()


def test_solving_with_a_cholesky_factor():
    """Apart from the others, because PyTensor 2 has no gradient for it."""
    points = np.random.default_rng(0).normal(size=(5, 4))
    program = Program({x: points[0]}, [pt.linalg.cho_solve((np.linalg.cholesky(np.eye(4) + 1), True), x)])
    np.testing.assert_allclose(program(points)[0] @ (np.eye(4) + 1), points)


def test_a_careful_gradient_ignores_the_branch_not_taken():
    program = Program({x: np.ones(2)}, [pt.switch(x > 0, pt.sqrt(x), 3 * x).sum()], gradient="careful")
    np.testing.assert_array_equal(program(np.array([[4.0, -1.0]]))[1], [[0.25, 3.0]])


def test_a_sum_of_squares_keeps_its_digits_far_from_the_origin():
    noise = np.random.default_rng(0).integers(-3, 4, 1000)
    program = Program({x: np.zeros(2)}, [((1e8 + noise + np.arange(1000) - x[0] - x[1] * np.arange(1000)) ** 2).sum()])
    assert program(np.array([[1e8, 1.0]]))[0] == pytest.approx((noise**2).sum(), rel=1e-7)


def test_a_term_that_underflows_at_one_point_is_not_taken_for_zero():
    graph = pt.log(pt.exp(-1e6 * x**2) + pt.exp(-(x**2) - 1))
    (rewritten,) = in_logarithms([graph], {x: np.ones(1)})
    assert Program({x: np.ones(1)}, [rewritten])(np.zeros((1, 1)))[0] == pytest.approx(np.log1p(np.exp(-1)))


def test_a_guard_against_zero_is_kept():
    (rewritten,) = in_logarithms([pt.log(pt.sigmoid(x) + 1e-20)], {x: np.ones(1)})
    assert Program({x: np.ones(1)}, [rewritten])(np.full((1, 1), -500.0))[0] == pytest.approx(np.log(1e-20))


@pytest.mark.parametrize("zero", [0, 0.0])
def test_rewriting_does_not_turn_a_count_of_conditions_into_one_condition(zero):
    (rewritten,) = stabilise([zero + (x > 0) + (x > 1)])
    np.testing.assert_array_equal(Program({x: np.ones(3)}, [rewritten])(np.array([[-1, 0.5, 2]]))[0], [[0, 1, 2]])


@pytest.mark.parametrize("effort", [Counter(), LongRun()], ids=["NumPy", "machine code"])
def test_chunks_and_threads_change_nothing(effort):
    rows = np.linspace(0, 1, 20_000)
    points = np.random.default_rng(0).normal(size=(43, 1))
    program = Program({x: points[0]}, [pt.exp(x * rows).sum()])
    with Effort(effort):
        with workers(2):
            # The first batch shows that it is worth sharing out.
            shared = [program(points)[0] for _ in range(2)][1]
        np.testing.assert_array_equal(shared, program(points)[0])
    np.testing.assert_allclose(shared, np.exp(points * rows).sum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("taps", [[-1], [-2, -1], [-3, -1]], ids=str)
def test_the_loops_that_pytensor_makes_for_derivatives_are_batched(taps):
    def step(row, *past):
        return pt.tanh(past[0] * x[0]) + x[1] * past[-1] + row

    start = {"initial": x[: -taps[0]] if len(taps) > 1 else x[2], "taps": taps}
    path = pytensor.scan(step, sequences=[x[2] * np.arange(5.0)], outputs_info=[start], return_updates=False)
    first = pt.grad((path**2).sum(), x)
    graphs, points = [first, pt.grad(first @ x, x)], np.random.default_rng(0).normal(size=(3, 3))
    program = Program({x: points[0]}, graphs)
    assert not program.unbatched
    # PyTensor 2 crashes when it compiles the second of these graphs, so its Python implementations run them.
    expected = [Interpreter()(graphs, {x: point}) for point in points]
    np.testing.assert_allclose(np.swapaxes(program(points), 0, 1), expected, rtol=1e-9)

"""Instructions are data that others can read, and an Op's rules can be registered from outside the compiler."""

import pickle

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pymc_razor.compiler.lowering import lower
from pymc_razor.compiler.numpy_backend import KERNELS, NumpyFunction, kernel
from pymc_razor.compiler.passes.differentiation import DERIVATIVES, derivative
from pymc_razor.compiler.program import Program
from pymc_razor.compiler.tracing import TRANSLATIONS, translation

x, m = pt.dvector("x"), pt.dmatrix("m")
POINTS = np.random.default_rng(0).normal(size=(5, 4))


class Rotate(Op):
    """Moves a vector's entries round by some places. PyTensor knows no gradient for it."""

    __props__ = ("places",)

    def __init__(self, places):
        self.places = places

    def make_node(self, vector):
        return Apply(self, [vector], [vector.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.roll(inputs[0], self.places)


@pytest.fixture
def rules_for_rotate():
    @translation(Rotate)
    def _(tape, node, inputs):
        return tape.emit("Rotate", (node.op.places,), inputs)

    @kernel("Rotate")
    def _(inputs, places):
        return lambda batch: np.roll(batch, places, axis=1)

    @derivative("Rotate")
    def _(backward, instruction, i, adjoint):
        whole = backward.tape.broadcast(adjoint, instruction.outputs[0].shape)
        return backward.tape.emit("Rotate", (-instruction.attributes[0],), [whole])[0]

    yield
    del TRANSLATIONS[Rotate], KERNELS["Rotate"], DERIVATIVES["Rotate"]


def test_an_op_with_rules_from_outside_is_batched_and_differentiated(rules_for_rotate):
    program = Program({x: POINTS[0]}, [(Rotate(1)(x) * x**2).sum()], gradient="quick")
    values, slopes = program(POINTS)
    before, after = np.roll(POINTS, 1, axis=1), np.roll(POINTS, -1, axis=1)
    assert not program.unbatched
    np.testing.assert_allclose(values, (before * POINTS**2).sum(axis=1))
    np.testing.assert_allclose(slopes, 2 * before * POINTS + after**2)


def test_an_op_without_rules_is_carried_whole():
    (instruction,) = lower({x: POINTS[0]}, [Rotate(1)(x)]).instructions
    assert (instruction.op, instruction.node.op) == ("Pointwise", Rotate(1))
    np.testing.assert_array_equal(Program({x: POINTS[0]}, [Rotate(1)(x)])(POINTS)[0], np.roll(POINTS, 1, axis=1))


def test_a_block_lists_only_what_is_needed_with_shapes_and_dtypes():
    block = lower({x: POINTS[0]}, [(pt.exp(x[:3]) + pt.exp(x[0]) * x.shape[0]).argsort()[:2].shape[0] * (x > 0).any()])
    found = [(step.op, step.outputs[0].shape, step.outputs[0].dtype) for step in block.instructions]
    assert found == [("Elementwise", (4,), bool), ("Any", (), bool), ("Mul", (), np.int64)]


def test_a_block_holds_no_closure_and_so_can_be_pickled():
    rows = np.random.default_rng(1).normal(size=(80, 4))
    graph = ((rows @ x - 1) ** 2).sum() + pt.logsumexp(x[[0, 0, 1]]) + pt.linalg.det(pt.diag(x))
    block = pickle.loads(pickle.dumps(lower({x: POINTS[0]}, [graph], gradient="quick")))
    values, _ = NumpyFunction(block).run(5, [POINTS])
    exact = ((POINTS @ rows.T - 1) ** 2).sum(1) + np.log(np.exp(POINTS[:, :2]) @ [2, 1]) + POINTS.prod(1)
    np.testing.assert_allclose(values, exact)


def test_two_draws_with_the_same_parameters_are_not_merged():
    rng = pt.random.type.random_generator_type()
    draws = [pt.random.normal(x, rng=rng) for _ in range(2)]
    first, second = Program({x: POINTS[0]}, draws, np.random.default_rng(0))(POINTS)
    assert np.all(first != second)


def test_a_singular_matrix_spoils_its_own_point_only():
    matrices = np.array([2 * np.eye(2), np.ones((2, 2))])
    for result in Program({m: np.eye(2)}, [pt.linalg.inv(m), pt.linalg.solve(m, np.eye(2))])(matrices):
        np.testing.assert_array_equal(result, [np.eye(2) / 2, np.full((2, 2), np.nan)])


def test_an_index_out_of_range_spoils_its_own_point_only():
    k = pt.lscalar()
    for graph, first in [(x[k], POINTS[0, 1]), (pt.constant(np.arange(4))[k] * 1.0, 1)]:
        (values,) = Program({x: POINTS[0], k: 0}, [graph])(POINTS[:2], np.array([1, 4]))
        np.testing.assert_array_equal(values, [first, np.nan])

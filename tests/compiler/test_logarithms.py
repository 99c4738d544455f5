"""The rewrite that takes small probabilities in logarithms."""

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import special

from pymc_razor.compiler.program import evaluate
from pymc_razor.compiler.rewrites.logarithms import in_logarithms


@pytest.mark.parametrize("flip", [False, True])
def test_a_tail_that_is_also_in_the_denominator(flip):
    x = pt.tensor(dtype="float64", shape=(3,))
    a, b, c = (pt.exp(x[i]) for i in range(3))
    share, point = a / (a + b + c), {x: np.array([0.3, -1.0, 2.0])}
    (found,) = evaluate(in_logarithms([pt.log1p(-share) if flip else pt.log(share)], point), point)
    exact = special.softmax(point[x])[0]
    assert found == pytest.approx(np.log(1 - exact if flip else exact))

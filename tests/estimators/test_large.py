"""Over a thousand parameters that cannot be integrated out are annealed."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_razor as pmr
from tests import unreduced_cases as cases
from tests.judging import QUIET, assert_right, flags

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("all_sampled")]


@pytest.mark.parametrize("case", [cases.wide_regression, cases.shares])
def test_the_evidence_is_right_and_the_draws_are_sound(case):
    model, exact = case()
    result = pmr.evidence(model, **QUIET)
    assert_right(result, exact())
    assert max(float(values.max()) for values in az.rhat(result.idata).data_vars.values()) <= 1.01


@pytest.mark.parametrize(("start", "flag"), [(0.0, "r_hat"), (5.0, "unfound_peaks")])
def test_a_second_peak_is_flagged_whether_or_not_a_chain_enters_it(start, flag):
    with pm.Model() as model:
        pm.Normal("square", pm.Normal("s", 0, 3, initval=start) ** 2, 1, observed=25)
        pm.Normal("y", pm.Normal("x", shape=1001), 1, observed=np.zeros(1001))
    with pytest.warns(pmr.ReliabilityWarning):
        assert flag in flags(pmr.evidence(model, **QUIET))


def test_so_many_with_a_discrete_one_are_refused():
    with pm.Model() as model:
        pm.Normal("y", pt.tanh(pm.Normal("x", shape=1001)) * pm.Poisson("k", 2), 1, observed=np.zeros(1001))
    with pytest.raises(pmr.UnsupportedModelError, match="limit is 1,000 if some are discrete"):
        pmr.evidence(model, **QUIET)

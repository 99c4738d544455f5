"""Random walks that are written as running totals, against the normal density of their observations."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_razor as pmr
from pymc_razor.model.posterior.building import posterior_of
from tests.judging import QUIET

STEPS = 60
GAPS = np.random.default_rng(0).uniform(0.2, 2, STEPS)
# Each takes NumPy or PyTensor, a spread and standard normal steps.
BANDED = {
    "scaled steps": lambda xp, s, z: xp.cumsum(s * z),
    "a scaled total": lambda xp, s, z: s * z.cumsum(),
    "a drift": lambda xp, s, z: xp.cumsum(0.1 * s + s * z),
    "uneven gaps": lambda xp, s, z: xp.cumsum(s * GAPS**0.5 * z),
    "a first value": lambda xp, s, z: xp.concatenate([np.ones(1), z / s]).cumsum()[1:],
    "two series": lambda xp, s, z: xp.cumsum(z * s ** np.array([1, 2]), axis=0).ravel(),
}
DENSE = {
    "a power of the gaps": lambda xp, s, z: xp.cumsum(z * GAPS**s),
    "reversed steps": lambda xp, s, z: xp.cumsum(s * z[::-1]),
    "steps that are left out": lambda xp, s, z: xp.cumsum(s * z * (GAPS > 0.5)),
    "steps about their mean": lambda xp, s, z: xp.cumsum(s * (z - z.mean())),
    "a total of totals": lambda xp, s, z: xp.cumsum(xp.cumsum(0.1 * s * z)),
}


@pytest.mark.parametrize("name", BANDED | DENSE)
def test_the_reduced_density_is_that_of_the_observations(name):
    walk, shape = (BANDED | DENSE)[name], (STEPS // 2, 2) if name == "two series" else (STEPS,)
    y = np.random.default_rng(1).normal(size=STEPS).cumsum()
    with pm.Model() as model:
        pm.Normal("y", walk(pt, pm.LogNormal("s"), pm.Normal("z", shape=shape)), 0.5, observed=y)
    reduced, logs = posterior_of(model).marginalised(), np.array([-3.0, 0.2, 1.0])
    for log, found in zip(logs, reduced.own.joint.value(logs[:, None]), strict=True):
        mean = walk(np, np.exp(log), np.zeros(shape))
        design = np.array([walk(np, np.exp(log), z.reshape(shape)) - mean for z in np.eye(STEPS)])
        expected = stats.multivariate_normal.logpdf(y, mean, design.T @ design + np.eye(STEPS) / 4)
        assert found == pytest.approx(expected + stats.norm.logpdf(log), rel=1e-7)
    layout = reduced.reduction.field.assembly.layout
    assert (layout.width + layout.border == 2) == (name in BANDED)


def test_thousands_of_steps_come_back_as_steps():
    """With so little noise the walk is the data, and its steps are their differences."""
    steps = np.random.default_rng(0).normal(size=3000)
    with pm.Model() as model:
        pm.Normal("y", (2 * pm.Normal("z", shape=3000)).cumsum(), 1e-5, observed=2 * steps.cumsum())
    result = pmr.evidence(model, **QUIET)
    assert result.reliable
    assert result.log_evidence == pytest.approx(stats.norm.logpdf(2 * steps, 0, 2).sum(), abs=0.01)
    np.testing.assert_allclose(result.idata.posterior["z"].values[0, 0], steps, atol=1e-4)

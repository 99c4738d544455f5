"""The moves that are fitted to a population must keep their target."""

import numpy as np
import pytest
from scipy import stats

from pymc_razor.numerics.core.proposals import SearchDensity
from pymc_razor.numerics.core.target import Target
from pymc_razor.numerics.sampling import tuning
from pymc_razor.numerics.sampling.moves import Path


@pytest.mark.parametrize("seed", range(3))
def test_no_proposal_collapses_on_the_copies_of_a_stuck_particle(seed, monkeypatch):
    monkeypatch.setattr(tuning, "GOOD_ACCEPTANCE", 1.0)
    rng, centres = np.random.default_rng(seed), np.array([[-4.0], [4.0]])

    def two_peaks(x):
        return np.logaddexp(*stats.norm.logpdf(x[:, 0], centres)) + stats.norm.logpdf(x[:, 1:]).sum(axis=1)

    x = rng.standard_normal((2048, 4))
    x[:, 0] += rng.choice(centres.ravel(), len(x))
    x[:200] = [4.3, 3.1, -2.7, 2.9]
    path, weights = Path(SearchDensity(np.zeros(4), np.full(4, 3.0)), Target(4, two_peaks)), np.full(len(x), 1 / len(x))
    stage, _ = tuning.tune(path, 1.0, path.at(x), weights, chains=256, modes=(), rng=rng)
    parts = stage.kernel.proposal.parts
    assert len(parts) > 1 and min(np.linalg.svd(part.factor)[1].min() for part in parts) > 0.01

"""The first few cases of two generators, whose long runs are benchmarks."""

import contextlib

import pytest

from tests.generators import evidences, graphs

pytestmark = pytest.mark.slow


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_graphs(first):
    failures = {}
    for seed in range(first, first + 10):
        with contextlib.suppress(graphs.LeftToPyTensor):
            failures[seed] = graphs.check(seed)[0]
    assert len(failures) > 5
    assert not any(failures.values()), failures


@pytest.mark.parametrize("seed", range(len(evidences.KINDS)))
def test_random_models(seed):
    verdict, _, story = evidences.trial(seed)
    assert verdict == "right", story

"""A few of the random likelihoods and hierarchies."""

import pytest

from tests.generators.information import trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(20))
def test_the_information_is_right(seed):
    is_regular, outcome, story = trial(seed)
    assert outcome == "right" or (outcome == "refused" and not is_regular), story

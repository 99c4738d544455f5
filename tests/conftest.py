import gc

import matplotlib
import pytensor
import pytest
from matplotlib import pyplot

matplotlib.use("Agg")
# Much of the time would go to noting where each node of a graph was made, and to collecting garbage.
pytensor.config.traceback__limit = 0
gc.set_threshold(50_000)


def pytest_configure(config):
    """Plain `pytest` runs the quick suite. With `-m` in `addopts`, a slow test would not run even when it is named."""
    has_marks = any(argument.startswith("-m") for argument in config.invocation_params.args)
    if config.args_source is not pytest.Config.ArgsSource.ARGS and not has_marks:
        config.option.markexpr = "not slow"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture
def all_sampled(monkeypatch):
    """No latent value is integrated out, so that a hierarchy tests the samplers."""
    monkeypatch.setattr("pymc_razor.model.posterior.marginalising.RULES", [])
